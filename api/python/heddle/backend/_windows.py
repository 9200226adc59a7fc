"""Pooling, and its gradients."""

from collections.abc import Sequence
from typing import Any

from ._products import Window
from ._program import Program
from ._reductions import HEAVY
from ._sizes import Index, Size, Unsupported, product, text_of
from ._table import lowers
from ._values import Meta, Point, Value, is_real, plain


def _window(count: int, sizes: Any, strides: Any, pads: Any, dilations: Any = (1,)) -> tuple[list[Size], Window]:
    return list(sizes) * (count // len(sizes)), Window.of(count, strides or sizes, pads, dilations)


def _sides(source: Sequence[Size], result: Sequence[Size], count: int) -> list[tuple[int, int]]:
    sides = list(zip(source[-count:], result[-count:], strict=True))
    if not all(isinstance(size + parts, int) for size, parts in sides):
        raise Unsupported
    return sides


def _over_spans(p: Program, reducer: str, out: Meta, x: Value, count: int) -> Value:
    """With both stretched to one length in their last dimensions, each result reduces the points that it overlaps."""
    sides = _sides(x.shape, out.shape, count)
    widths = [size // parts + 2 * (size % parts > 0) for size, parts in sides]

    def at(point: Point) -> str:
        def term(taps: Point) -> tuple[str, str]:
            source, tests = [], []
            for i, tap, (size, parts) in zip(point[-count:], taps, sides, strict=True):
                source.append(divmod(i * size, parts)[0] + tap)
                tests += [f"{source[-1] * parts} < {(i + 1) * size}"] * (size % parts > 0)
            return " and ".join(tests), x.at([*point[:-count], *source])

        return p.reduce(reducer, plain(widths), term)

    return Value(plain(out.shape), out.type, at, HEAVY)


def _register(count: int) -> None:
    @lowers(f"max_pool{count}d_with_indices.default")
    def maximum(
        p: Program, out: Sequence[Meta], x: Value, sizes: Any, strides: Any = (), pads: Any = (0,), *more: Any
    ) -> list[Value]:
        taps, window = _window(count, sizes, strides, pads, *more[:1])
        read, lowest = p.padded(x, "image"), "-inf" if is_real(x.type) else "-9223372036854775808"

        def best(point: Point) -> str:
            return p.reduce(
                "max", plain(taps), lambda at: ("", read([*point[:-count], *window.source(point[-count:], at)], lowest))
            )

        def tap(point: Point) -> str:
            def term(at: Point) -> tuple[str, str]:
                source = window.source(point[-count:], at[0].digits(taps))
                inside = (
                    f"0 <= {i} < {text_of(size)}"
                    for i, size in zip(source, x.shape[-count:], strict=True)
                    if not i.is_below(size)
                )
                return " and ".join(inside), read([*point[:-count], *source], "0")

            return p.reduce("argmax", [(product(taps),)], term)

        chosen = p.define(Value(plain(out[1].shape), "i32", tap), "tap")

        def place(point: Point) -> str:
            source = window.source(point[-count:], Index.of(chosen.at(point)).digits(taps))
            return f"i64({Index.joined(source, x.shape[-count:])})"

        return [Value(chosen.dimensions, x.type, best, HEAVY), Value(chosen.dimensions, "i64", place, 1, True)]

    @lowers(f"max_pool{count}d_with_indices_backward.default")
    def maximum_backward(p: Program, out: Meta, dy: Value, x: Value, *settings: Any) -> Value:
        taps, window = _window(count, *settings[:4])
        read, read_place = p.padded(dy, "gradient"), p.padded(settings[-1], "places")

        def at(point: Point) -> str:
            def term(tap: Point) -> tuple[str, str]:
                where, places = window.reader(point[-count:], tap)
                places = [*point[:-count], *places]
                is_best = f"{read_place(places, '-1')} == {Index.joined(point[-count:], x.shape[-count:])}"
                return where, f"(if {is_best} then {read(places, '0')} else 0)"

            return p.reduce("sum", plain(taps), term)

        return Value(plain(out.shape), out.type, at, HEAVY)

    def divisor(places: Point, shape: Sequence[Size], taps: Sequence[Size], window: Window, *settings: Any) -> str:
        rounds_up, counts_pads, override = list(settings) + [False, True, None][len(settings) :]
        if override or not (rounds_up or (any(window.pads) and not counts_pads)):
            return text_of(override or product(taps))
        spans = []
        for start, size, width, pad in zip(
            window.source(places, [Index()] * count), shape, taps, window.pads, strict=True
        ):
            low, high = (-pad, size + pad) if counts_pads else (0, size)
            spans.append(f"max(min({start + width}, {text_of(high)}) - max({start}, {text_of(low)}), 1)")
        return f"({' * '.join(spans)})"

    @lowers(f"avg_pool{count}d.default")
    def average(p: Program, out: Meta, x: Value, sizes: Any, strides: Any = (), pads: Any = (0,), *more: Any) -> Value:
        if not is_real(x.type):
            raise Unsupported
        (taps, window), read = _window(count, sizes, strides, pads), p.padded(x, "image")

        def at(point: Point) -> str:
            places = point[-count:]
            total = p.reduce(
                "sum", plain(taps), lambda at: ("", read([*point[:-count], *window.source(places, at)], "0"))
            )
            return f"({total} / {divisor(places, x.shape[-count:], taps, window, *more)})"

        return Value(plain(out.shape), out.type, at, HEAVY)

    @lowers(f"avg_pool{count}d_backward.default")
    def average_backward(p: Program, out: Meta, dy: Value, x: Value, *settings: Any) -> Value:
        (taps, window), read = _window(count, *settings[:3]), p.padded(dy, "gradient")

        def at(point: Point) -> str:
            def term(tap: Point) -> tuple[str, str]:
                where, places = window.reader(point[-count:], tap)
                share = divisor(places, x.shape[-count:], taps, window, *settings[3:])
                return where, f"{read([*point[:-count], *places], '0')} / {share}"

            return p.reduce("sum", plain(taps), term)

        return Value(plain(out.shape), out.type, at, HEAVY)

    @lowers(f"_adaptive_avg_pool{count}d.default")
    def adaptive(p: Program, out: Meta, x: Value, _: Any) -> Value:
        return _over_spans(p, "mean", out, p.stored(x, "image"), count)

    @lowers(f"_adaptive_avg_pool{count}d_backward.default")
    def adaptive_backward(p: Program, out: Meta, dy: Value, x: Value) -> Value:
        sides = _sides(x.shape, dy.shape, count)
        if any(size % parts for size, parts in sides):

            def share(point: Point) -> str:
                places = zip(point[-count:], sides, strict=True)
                spans = (
                    divmod((i + 1) * size - 1, parts)[0] - divmod(i * size, parts)[0] for i, (size, parts) in places
                )
                return f"({dy.at(point)} / ({' * '.join((each + 1).primary() for each in spans)}))"

            shares = p.define(Value(dy.dimensions, dy.type, share), "shares", is_rounded=False)
            return _over_spans(p, "sum", out, shares, count)
        widths = [size // parts for size, parts in sides]

        def at(point: Point) -> str:
            places = [divmod(i, width)[0] for i, width in zip(point[-count:], widths, strict=True)]
            return f"({dy.at([*point[:-count], *places])} / {product(widths)})"

        return Value(plain(out.shape), out.type, at, dy.cost + 1)


_register(2)
_register(3)
