"""A tensor of the graph, as the text of its element at any point."""

import dataclasses
import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from .._arguments import TORCH_TYPES
from ._sizes import Index, Size, Unsupported, product, size_of, text_of

Point = Sequence[Index]
#: A dimension, as the sizes that a reshape has joined into it. An equation keeps an index for each.
Factors = tuple[Size, ...]

TYPES = {getattr(torch, name): ours for ours, name in TORCH_TYPES.items() if ours not in ("tf32", "e4m3", "e5m2")}
_WIDTHS = {"i8": 8, "i16": 16, "i32": 32}


@dataclass(frozen=True)
class Meta:
    """What PyTorch says of a result."""

    shape: tuple[Size, ...]
    type: str
    strides: tuple[Size, ...]

    @staticmethod
    def of(tensor: Any) -> "Meta":
        # Attention keeps its seed in a uint64, of which only the bits matter.
        type = "i64" if tensor.dtype == torch.uint64 else TYPES.get(tensor.dtype)
        if not type or tensor.layout != torch.strided or tensor.dim() > 8 or tensor.is_neg():
            raise Unsupported
        meta = Meta(tuple(map(size_of, tensor.shape)), type, tuple(map(size_of, tensor.stride())))
        for size, stride in zip(meta.shape, meta.strides, strict=True):
            text_of(size, is_extent=True), text_of(stride)
        return meta


@dataclass(frozen=True)
class Value:
    dimensions: tuple[Factors, ...]
    type: str
    at: Callable[[Point], str]
    #: The operations that `at` writes out. 0 for a read or a constant.
    cost: int = 0
    #: The text has this very type, and is not wider.
    is_rounded: bool = False
    #: The equation's tensor that it is all of.
    tensor: Any = None
    #: For that, or an input: reads it, or a fill outside it.
    read: Callable[[Point, str], str] | None = None

    @property
    def shape(self) -> tuple[Size, ...]:
        return tuple(map(product, self.dimensions))

    def rounded(self, point: Point) -> str:
        return self.at(point) if self.is_rounded else f"{self.type}({bare(self.at(point))})"

    def viewed(self, dimensions: Sequence[Factors], source: Callable[[Point], Point]) -> "Value":
        return dataclasses.replace(
            self, dimensions=tuple(dimensions), at=lambda point: self.at(source(point)), tensor=None, read=None
        )

    def broadcast(self, shape: Sequence[Size]) -> "Value":
        if tuple(shape) == self.shape:
            return self
        own = [*[()] * (len(shape) - len(self.dimensions)), *self.dimensions]
        # What is small can afford divisions, and must not pass its factors on to what is large.
        return self.viewed(
            plain(shape),
            lambda point: [i if each else Index() for i, each in zip(point, own, strict=True)][
                len(own) - len(self.dimensions) :
            ],
        )

    def converted(self, type: str) -> "Value":
        if type == self.type:
            return self
        if self.type in ("f16", "bf16") and type == "f32":
            return Value(self.dimensions, type, self.rounded, self.cost)
        return Value(
            self.dimensions, type, lambda point: convert(self.rounded(point), self.type, type), self.cost + 1, True
        )


def factors_of(size: Size) -> Factors:
    return () if size == 1 else (size,)


def plain(shape: Sequence[Size]) -> tuple[Factors, ...]:
    return tuple(map(factors_of, shape))


def finest(values: Sequence[Value]) -> tuple[Factors, ...]:
    """Of values of one shape."""
    return tuple(max(each, key=len) for each in zip(*(value.dimensions for value in values), strict=True))


def is_real(type: str) -> bool:
    return "f" in type


def bare(text: str) -> str:
    """Without the parentheses around all of it."""
    depth = 0
    for found in re.finditer(r"[()]", text if text.startswith("(") else ""):
        depth += 1 if found[0] == "(" else -1
        if depth == 0:
            return text[1:-1] if found.end() == len(text) else text
    return text


def wrapped(text: str, type: str) -> str:
    """An integer's low bits. A cast would saturate."""
    if type == "u8":
        return f"u8({text} & 255)"
    return f"{type}(i64({bare(text)}) << {64 - _WIDTHS[type]} >> {64 - _WIDTHS[type]})" if type in _WIDTHS else text


def convert(text: str, source: str, type: str) -> str:
    if type == "bool" or is_real(type) or type == "i64" or source == "bool":
        return f"{type}({bare(text)})"
    return wrapped(f"i64({bare(text)})" if is_real(source) else text, type)


def literal(number: Any) -> str:
    """Of a Python number, or a size."""
    if isinstance(number, complex):
        raise Unsupported
    if isinstance(number, float) and math.isnan(number):
        return "(inf - inf)"
    text = str(number).lower() if isinstance(number, (bool, float)) else text_of(number)
    return f"({text})" if text.startswith("-") else text


def constant(number: Any, type: str, shape: Sequence[Size] = ()) -> Value:
    if isinstance(number, int) and (type in _WIDTHS or type == "u8"):
        lowest = -(1 << _WIDTHS[type] - 1) if type in _WIDTHS else 0
        number = (number - lowest) % (1 << _WIDTHS.get(type, 8)) + lowest
    text = f"{type}({bare(literal(number))})"
    return Value(plain(shape), type, lambda _: text, is_rounded=True)
