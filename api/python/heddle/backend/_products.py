"""Matrix products and convolutions."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import torch

from ._pointwise import pointwise
from ._program import Program
from ._reductions import HEAVY, reduced
from ._sizes import Index, Size, Unsupported, quotient
from ._table import lowers
from ._values import Meta, Point, Value, bare, factors_of, finest, is_real, plain, wrapped
from ._views import reshaped


def multiplied(p: Program, type: str, settings: Any) -> Callable[[str, str], str]:
    """The term of a product. `settings` are PyTorch's for its kind."""
    if type == "f32" and p.device.type == "cuda" and settings.fp32_precision == "tf32":
        return lambda a, b: f"tf32({bare(a)}) * tf32({bare(b)})"
    return lambda a, b: f"{a} * {b}"


@lowers("mm.default bmm.default _int_mm")
def _multiply(p: Program, out: Meta, a: Value, b: Value) -> Value:
    a, b = p.stored(a, "left"), p.stored(b, "right")
    depth, term = max(a.dimensions[-1], b.dimensions[-2], key=len), multiplied(p, a.type, torch.backends.cuda.matmul)

    def at(point: Point) -> str:
        *batch, m, n = point
        total = p.reduce("sum", [depth], lambda k: ("", term(a.rounded([*batch, m, *k]), b.rounded([*batch, *k, n]))))
        return total if is_real(out.type) else wrapped(total, out.type)

    return Value((*finest([a, b])[:-2], a.dimensions[-2], b.dimensions[-1]), out.type, at, HEAVY)


@lowers("_grouped_mm")
def _multiply_groups(
    p: Program, out: Meta, a: Value, b: Value, offs: Value | None = None, bias: Any = None, out_dtype: Any = None
) -> Value:
    """`offs` has the ends of the groups along a matrix's own dimension, or along the sum if both are matrices."""
    if bias:
        raise Unsupported
    if not offs:
        return _multiply(p, out, a, b)
    a, b, end = p.stored(a, "left"), p.stored(b, "right"), p.padded(offs, "ends")
    depth = [(a.shape[-1],)]

    def of_terms(point: Point) -> str:
        g, m, n = point

        def term(k: Point) -> tuple[str, str]:
            return f"{end([g - 1], '0')} <= {k[0]} < {end([g], '0')}", f"{a.rounded([m, *k])} * {b.rounded([*k, n])}"

        return p.reduce("sum", depth, term)

    if len(a.shape) == len(b.shape):
        return Value(plain(out.shape), out.type, of_terms, HEAVY)

    def group_of(place: Point) -> str:
        return p.reduce("sum", offs.dimensions, lambda g: ("", f"{end(g, '0')} <= {place[0]}"))

    side = len(a.shape) - 2
    groups = p.define(Value(plain([out.shape[side]]), "i32", group_of), "group")

    def of_rows(point: Point) -> str:
        m, n, g = *point, Index.of(groups.at([point[side]]))
        left, right = ([g, m], []) if side else ([m], [g])
        return p.reduce("sum", depth, lambda k: ("", f"{a.rounded([*left, *k])} * {b.rounded([*right, *k, n])}"))

    return Value(plain(out.shape), out.type, of_rows, HEAVY)


@lowers("addmm.default baddbmm.default")
def _multiply_and_add(p: Program, out: Meta, bias: Value, a: Value, b: Value, beta: Any = 1, alpha: Any = 1) -> Value:
    total = p.define(_multiply(p, out, a, b), "product", is_rounded=False)
    total = total if alpha == 1 else pointwise(p, out, "x * y", total, alpha)
    if beta == 0:
        return total.viewed(total.dimensions, lambda point: point)
    return pointwise(p, out, "x + y", total, bias if beta == 1 else pointwise(p, out, "x * y", bias, beta))


@dataclasses.dataclass(frozen=True)
class Window:
    """For each dimension that it slides along."""

    strides: Sequence[Size]
    pads: Sequence[Size]
    dilations: Sequence[Size]

    @staticmethod
    def of(count: int, *lists: Sequence[Size]) -> "Window":
        return Window(*(list(each) * (count // len(each)) for each in lists))

    def source(self, places: Point, taps: Point) -> list[Index]:
        parts = zip(places, taps, self.strides, self.pads, self.dilations, strict=True)
        return [place * stride + tap * dilation - pad for place, tap, stride, pad, dilation in parts]

    def reader(self, places: Point, taps: Point) -> tuple[str, list[Index]]:
        """Whether a window has this tap at this place of its source, and which."""
        tests, found = [], []
        for place, tap, stride, pad, dilation in zip(
            places, taps, self.strides, self.pads, self.dilations, strict=True
        ):
            start = place + pad - tap * dilation
            tests += [f"{start.primary()} % {stride} == 0"] * (stride != 1)
            found.append(start if stride == 1 else Index.of(f"({start.primary()} // {stride})"))
        return " and ".join(tests), found


def _channel(own: Index, own_count: Size, other: Index, other_count: Size, groups: Size) -> tuple[Index, Index]:
    """A channel's place in its group, and the channel of the other side that has the place `other` there."""
    group, place = divmod(own, own_count) if groups != 1 else (Index(), own)
    return place, group * other_count + other


def _convolve(p: Program, out: Meta, x: Value, f: Value, window: Window, is_transposed: bool, groups: Size) -> Value:
    read, f = p.padded(x, "image"), p.stored(f, "filter")
    term = multiplied(p, x.type, torch.backends.cudnn.conv)
    inputs, outputs = quotient(x.shape[1], groups), quotient(out.shape[1], groups)
    if inputs is None or outputs is None:
        raise Unsupported

    def at(point: Point) -> str:
        n, k, *places = point

        def product(inner: Point) -> tuple[str, str]:
            c, *taps = inner
            place, channel = _channel(k, outputs, c, inputs, groups)
            where, source = window.reader(places, taps) if is_transposed else ("", window.source(places, taps))
            weight = f.rounded([channel, place, *taps] if is_transposed else [k, c, *taps])
            return where, term(read([n, channel, *source], "0"), weight)

        return p.reduce("sum", [factors_of(inputs), *plain(f.shape[2:])], product)

    return Value(plain(out.shape), out.type, at, HEAVY)


@lowers("convolution.default")
def _convolution(p: Program, out: Meta, x: Value, f: Value, bias: Value | None, *settings: Any) -> Value:
    *lists, is_transposed, _, groups = settings
    total = _convolve(p, out, x, f, Window.of(len(out.shape) - 2, *lists), is_transposed, groups)
    if bias is None:
        return total
    bias = reshaped(bias, [*bias.shape, *[1] * (len(out.shape) - 2)])
    return pointwise(p, out, "x + y", p.define(total, "product", is_rounded=False), bias)


def _filter_gradient(p: Program, out: Meta, near: Value, far: Value, window: Window, groups: Size) -> Value:
    """The windows lie on `far`, and there is one for each point of `near`."""
    read, near = p.padded(far, "image"), p.stored(near, "gradient")
    term = multiplied(p, near.type, torch.backends.cudnn.conv)

    def at(point: Point) -> str:
        k, c, *taps = point
        channel = _channel(k, quotient(out.shape[0], groups), c, out.shape[1], groups)[1]

        def product(inner: Point) -> tuple[str, str]:
            n, *places = inner
            return "", term(near.rounded([n, k, *places]), read([n, channel, *window.source(places, taps)], "0"))

        return p.reduce("sum", plain([near.shape[0], *near.shape[2:]]), product)

    return Value(plain(out.shape), out.type, at, HEAVY)


@lowers("convolution_backward")
def _convolution_backward(p: Program, out: Sequence[Any], dy: Value, x: Value, f: Value, *settings: Any) -> list[Any]:
    _, *lists, is_transposed, _, groups, _ = settings
    window, dy = Window.of(len(x.shape) - 2, *lists), dy if dy.read else p.define(dy, "gradient")
    return [
        out[0] and _convolve(p, out[0], dy, f, window, not is_transposed, groups),
        out[1] and _filter_gradient(p, out[1], *((x, dy) if is_transposed else (dy, x)), window, groups),
        out[2] and reshaped(reduced(p, "sum", dy, [0, *range(2, len(x.shape))], dy.type), out[2].shape),
    ]
