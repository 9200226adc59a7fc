"""Calls a kernel through the Python package, with run-time sizes and with tensors laid out as views are."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import pytest
from catalogue import Sizes
from tool import Tool

import heddle

STORAGE = dict(f64="f8", f32="f4", tf32="f4", f16="f2", bf16="i2", e4m3="u1", e5m2="u1")
STORAGE |= dict(i64="i8", i32="i4", i16="i2", i8="i1", u8="u1", bool="?")
PACKED_BITS = dict(i4=4, u4=4, b1=1)
# An error of a few units in the last place of the largest value. Some operand is nearly always rounded to 16 bits.
TOLERANCES = dict(f64=0.02, f32=0.02, tf32=0.02, f16=0.02, bf16=0.02, e4m3=0.13, e5m2=0.26)
# Fills what lies between a view's elements. It is a NaN in every floating-point type.
MARKER = 0xFF
LAYOUTS = ["dense", "padded", "odd strides", "shifted", "permuted", "stepped", "reversed"]


def values_of_bytes(type: str) -> Any:
    """The value of each code of an FP8 type."""
    codes = np.arange(256, dtype=np.uint16)
    if type == "e5m2":
        return np.where(codes & 0x7F > 0x7C, 0x7E00, codes << 8).view(np.float16)
    halves = ((codes & 0x80) << 8 | (codes & 0x7F) << 7).view(np.float16)
    return np.where(codes & 0x7F == 0x7F, np.nan, 256 * halves)


def encode(values: Any, type: str) -> Any:
    """Of values that the type holds exactly."""
    if type == "bf16":
        return (values.astype(np.float32).view(np.int32) >> 16).astype(np.int16)
    if type in ("e4m3", "e5m2"):
        return (values[..., None] == values_of_bytes(type)).argmax(-1).astype(np.uint8)
    if type in PACKED_BITS:
        bits = (values[..., None] >> np.arange(PACKED_BITS[type]) & 1).astype(np.uint8)
        return np.packbits(bits.reshape(*values.shape[:-1], values.shape[-1] * PACKED_BITS[type]), -1, "little")
    return values.astype(STORAGE[type])


def decode(stored: Any, type: str) -> Any:
    if type == "bf16":
        return (stored.astype(np.int32) << 16).view(np.float32)
    return values_of_bytes(type)[stored] if type in ("e4m3", "e5m2") else stored


@dataclass
class Placement:
    """Where a tensor's elements lie in a buffer of their own, counted in elements."""

    shape: tuple[int, ...]
    strides: list[int]
    offset: int
    length: int

    @classmethod
    def choose(cls, shape: tuple[int, ...], layout: str, random: np.random.Generator) -> "Placement":
        order = random.permutation(len(shape)) if layout == "permuted" else reversed(range(len(shape)))
        strides, length = [0] * len(shape), 2 if layout == "stepped" else 1
        for dimension in order:
            strides[dimension] = length
            length *= max(shape[dimension], 1)
            length += {"padded": 16 + -length % 16, "odd strides": 1 + length % 2}.get(layout, 0)
        offset = 129 if layout == "shifted" else 128
        if layout == "reversed" and shape:
            dimension = random.integers(len(shape))
            offset += strides[dimension] * max(shape[dimension] - 1, 0)
            strides[dimension] *= -1
        return cls(shape, strides, offset, length + 256)

    def within(self, buffer: Any) -> Any:
        size = buffer.itemsize
        return np.ndarray(self.shape, buffer.dtype, buffer, self.offset * size, [each * size for each in self.strides])


def marked_buffer(length: int, dtype: Any) -> Any:
    """Aligned as device memory is."""
    size = length * np.dtype(dtype).itemsize
    memory = np.full(size + 256, MARKER, np.uint8)
    return memory[-memory.ctypes.data % 256 :][:size].view(dtype)


def whole_numbers(type: str, shape: tuple[int, ...], random: np.random.Generator) -> Any:
    low, high = (0, 1) if type in ("bool", "b1") else (0, 3) if type[0] == "u" else (-2, 2)
    return random.integers(low, high + 1, shape)


class Caller:
    """One kernel object, which keeps the code of earlier calls, and so must tell which of it a call may use."""

    def __init__(self, tool: Tool, device: Any, **options: Any) -> None:
        self.tool = tool
        self.torch = pytest.importorskip("torch") if device == "gpu" else None
        self.kernel = heddle.Kernel.from_source(tool.source, device=device, cache=":none:", **options)
        # PyTorch has no negative strides.
        self.layouts = [each for each in LAYOUTS if each != "reversed" or not self.torch]

    def check(
        self, sizes: Sizes, layouts: list[str], ranges: dict[str, tuple[int, int]], random: np.random.Generator
    ) -> None:
        """Gives each tensor one of the layouts, and compares with the reference. No other byte may change."""
        tensors = [each for each in self.kernel.parameters if each.shape or each.is_output]
        shapes = {each.name: self.tool.shape_of(each.name, sizes) for each in tensors}
        inputs = {
            each.name: whole_numbers(each.type, shapes[each.name], random) for each in tensors if not each.is_output
        }
        inputs |= {name: random.integers(low, high + 1, shapes[name]) for name, (low, high) in ranges.items()}
        sparse = re.findall(r"(\w+): \w+\[[^]]*\] sparse", self.tool.source)
        for name in sparse:
            inputs[name] *= (np.arange(shapes[name][-1]) + random.integers(4, size=(*shapes[name][:-1], 1))) % 4 < 2
        expected = self.tool.reference(sizes, inputs, [each.name for each in tensors if each.is_output])

        arguments, places, buffers, chosen = {}, {}, {}, {}
        for each in tensors:
            name, is_packed = each.name, each.type in PACKED_BITS or each.name in sparse
            stored = encode(inputs.get(name, np.zeros(shapes[name])), each.type)
            if name in sparse:
                stored = np.frombuffer(heddle.sparsify(heddle.view(stored, each.type)), np.uint8)
            chosen[name] = "dense" if is_packed else str(random.choice(layouts))
            place = places[name] = Placement.choose(stored.shape, chosen[name], random)
            buffers[name] = marked_buffer(place.length, stored.dtype)
            if not each.is_output:
                place.within(buffers[name])[...] = stored
            if self.torch:
                buffers[name] = self.torch.from_numpy(buffers[name]).cuda()
                view = buffers[name].as_strided(place.shape, place.strides, place.offset)
            else:
                view = place.within(buffers[name])
            arguments[name] = heddle.view(view, each.type, shapes[name] if is_packed else None)
        self.kernel(**arguments, **{name: value for name, value in sizes.items() if name not in arguments})

        for each in (each for each in tensors if each.is_output):
            buffer = buffers[each.name].cpu().numpy() if self.torch else buffers[each.name]
            view, wanted = places[each.name].within(buffer), expected[each.name].astype(np.float64)
            largest = abs(wanted[np.isfinite(wanted)]).max(initial=0.01)
            got, tolerance = decode(view, each.type).astype(np.float64), TOLERANCES.get(each.type, 0) * largest
            # A value that is cast to FP8 on the way may lie at a tie, and move the few results that it is in.
            casts = [TOLERANCES[type] for type in ("e4m3", "e5m2") if f"{type}(" in self.tool.source]
            if tolerance and (~np.isclose(got, wanted, 0, tolerance, equal_nan=True)).sum() <= got.size // 200:
                tolerance = max([tolerance, *(share * largest for share in casts)])
            case = f"{each.name} at {sizes} with {chosen}"
            np.testing.assert_allclose(got, wanted, 0, tolerance, err_msg=case)
            marker = marked_buffer(1, buffer.dtype).view(f"u{buffer.itemsize}")
            places[each.name].within(buffer.view(marker.dtype))[...] = marker[0]
            assert (buffer.view(np.uint8) == MARKER).all(), f"bytes outside {case} changed"
