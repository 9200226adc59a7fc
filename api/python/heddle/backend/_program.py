"""The text of one kernel, as it grows."""

import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import sympy

from ._sizes import Index, Size, text_of
from ._values import Factors, Meta, Point, Value, bare, plain

_RESERVED = {"if", "then", "else", "and", "or", "not", "where", "inf", "true", "false"}
_MOST_DIMENSIONS = 8


@dataclass(eq=False)
class Tensor:
    name: str
    type: str
    dimensions: tuple[Factors, ...]
    #: The dimensions as they lie, the densest last.
    order: Sequence[int]
    #: An input that lies in memory, and so has a dimension at least.
    is_input: bool = False

    def sizes(self) -> list[Size]:
        return [size for d in self.order for size in self.dimensions[d]] or [1] * self.is_input

    def declaration(self) -> str:
        sizes = ", ".join(bare(text_of(size)) for size in self.sizes())
        return f"{self.name}: {self.type}" + (f"[{sizes}]" if sizes else "")

    def read(self, point: Point, fill: str | None = None) -> str:
        """Without `fill`, the value outside the tensor is of no use to the caller."""
        subscripts = [digit for d in self.order for digit in point[d].digits(self.dimensions[d])]
        subscripts = subscripts or [Index()] * self.is_input
        text = self.name + (f"[{', '.join(bare(str(each)) for each in subscripts)}]" if subscripts else "")
        if not all(each.is_below(size) for each, size in zip(subscripts, self.sizes(), strict=True)):
            text = f"({text} ?? {fill or 0})"
        dropped = [f"{i} == 0" for i, each in zip(point, self.dimensions, strict=True) if not (each or i.is_below(1))]
        return f"(if {' and '.join(dropped)} then {bare(text)} else {fill})" if fill and dropped else text


class Program:
    def __init__(self, device: Any) -> None:
        self.device = device
        self.equations: list[str] = []
        self.defs: dict[str, str] = {}
        #: The operator at hand, and its result's name and layout, which new tensors take.
        self.operator: Any = None
        self.stem = "t"
        self.strides: Sequence[Size] = ()
        #: Tensors that are true unless an index is out of range.
        self.checks: list[str] = []
        #: Each with its node of the graph, or None for a seed.
        self.inputs: dict[Tensor, Any] = {}
        self._names: set[str] = set()
        self._indices: Iterator[str] = iter(())

    def name(self, stem: str) -> str:
        stem = re.sub(r"\W", "_", stem, flags=re.ASCII)
        stem += "_" * (stem in _RESERVED or re.fullmatch(r"[a-z]\d*", stem) is not None)
        name = next(each for n in itertools.count(1) if (each := stem if n == 1 else f"{stem}_{n}") not in self._names)
        self._names.add(name)
        return name

    def input(self, stem: str, meta: Meta, source: Any) -> Value:
        """It is declared with the dimensions that its readers have indices for, if need be in several ways."""
        views: dict[tuple[Factors, ...], Tensor] = {}

        def read(point: Point, fill: str | None = None) -> str:
            dimensions = tuple(index.factors(size) for index, size in zip(point, meta.shape, strict=True))
            if sum(map(len, dimensions)) > _MOST_DIMENSIONS:
                dimensions = plain(meta.shape)
            if dimensions not in views:
                views[dimensions] = Tensor(self.name(stem), meta.type, dimensions, range(len(point)), is_input=True)
                self.inputs[views[dimensions]] = source
            return views[dimensions].read(point, fill)

        return Value(plain(meta.shape), meta.type, read, is_rounded=True, read=read)

    def scalar(self, stem: str, type: str, source: Any) -> Value:
        """An input that is passed by value."""
        tensor = Tensor(self.name(stem), type, (), ())
        self.inputs[tensor] = source
        return Value((), type, tensor.read, is_rounded=True)

    def over(self, dimensions: Sequence[Factors]) -> tuple[list[list[str]], list[Index]]:
        """New indices: how each dimension lists its own, and the point that they make."""
        binders, point = [], []
        for factors in dimensions:
            names = [next(self._indices) for _ in factors]
            binders.append([f"{name} < {bare(text_of(size))}" for name, size in zip(names, factors, strict=True)])
            point.append(Index.joined(list(map(Index.of, names, factors)), factors))
        return binders, point

    def reduce(self, reducer: str, dimensions: Sequence[Factors], term: Callable[[Point], tuple[str, str]]) -> str:
        """`term` gives a condition or "", and the term."""
        binders, point = self.over(dimensions if any(dimensions) else [(1,), *dimensions])
        where, text = term(point[len(point) - len(dimensions) :])
        listed = ", ".join(itertools.chain(*binders))
        return f"{reducer}[{listed}{f' where {where}' if where else ''}]({bare(text)})"

    def define(self, value: Value, stem: str = "", is_rounded: bool = True) -> Value:
        """Gives a value an equation."""
        dimensions, order = value.dimensions, list(range(len(value.dimensions)))
        if sum(map(len, dimensions)) > _MOST_DIMENSIONS:
            dimensions = plain(value.shape)
        if len(self.strides) == len(order) and all(isinstance(each, int) and each > 0 for each in self.strides):
            order.sort(key=lambda d: -self.strides[d])
        tensor = Tensor(self.name(f"{self.stem}_{stem}" if stem else self.stem), value.type, dimensions, order)
        self._indices = (f"{name}{turn or ''}" for turn in itertools.count() for name in "ijklmnpqr")
        binders, point = self.over([dimensions[d] for d in order])
        point = [point[order.index(d)] for d in range(len(order))]
        left = tensor.name + (f"[{', '.join(itertools.chain(*binders))}]" if any(binders) else "")
        self.equations.append(f"{left} = {bare(value.rounded(point) if is_rounded else value.at(point))}")
        return Value(dimensions, value.type, tensor.read, 0, is_rounded or value.is_rounded, tensor, tensor.read)

    def stored(self, value: Value, stem: str) -> Value:
        """The value as a read, for a reduction that would repeat it."""
        return self.define(value, stem) if value.cost else value

    def padded(self, value: Value, stem: str) -> Callable[[Point, str], str]:
        """Reads the value, or a fill outside it."""
        if 0 in value.shape:
            return lambda _, fill: fill
        read = (value if value.read and value.is_rounded else self.define(value, stem)).read
        assert read
        return read

    def require_range(self, indices: Value, low: Size, high: Size) -> None:
        def term(point: Point) -> tuple[str, str]:
            return "", f"{text_of(low)} <= {indices.rounded(point)} < {text_of(high)}"

        if 0 not in indices.shape:
            check = Value((), "bool", lambda _: f"({self.reduce('min', indices.dimensions, term)} > 0)")
            self.checks.append(self.define(check, "in_range", is_rounded=False).tensor.name)

    def new_seed(self) -> Value:
        """Each is a tensor of its own, so that like layers make like launches."""
        return self.input("seed", Meta((), "i64", ()), None)

    def source(self, name: str, outputs: Sequence[Tensor], sizes: Sequence[Any]) -> str:
        head, tail = (",\n    ".join(each.declaration() for each in tensors) for tensors in (self.inputs, outputs))
        # A size that stands only in a value would be unknown.
        bounds = [f"has_{size}[i < {size}] = 0" for size in sorted(map(str, sizes))]
        body = "".join(f"  {each}\n" for each in [*self.equations, *bounds])
        return (
            "".join(f"{each}\n" for each in self.defs.values())
            + f"kernel {name}(\n    {head})\n-> ({tail}) {{\n{body}}}\n"
        )


def symbols_in(*sizes: Size) -> set[Any]:
    return {symbol for size in sizes if isinstance(size, sympy.Basic) for symbol in size.free_symbols}
