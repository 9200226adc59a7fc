"""Operators that only move elements, which become subscripts."""

import itertools
from collections.abc import Sequence
from typing import Any

from ._program import Program
from ._sizes import Index, Size, Unsupported, at_most, product, quotient, text_of
from ._table import lowers
from ._values import Factors, Meta, Point, Value, constant, factors_of, finest, plain


def replaced(items: Sequence[Any], place: int, *others: Any) -> list[Any]:
    """With `others` in place of one."""
    place %= len(items)
    return [*items[:place], *others, *items[place + 1 :]]


def _regrouped(factors: Sequence[Size], shape: Sequence[Size]) -> Sequence[Factors]:
    """The same factors under another shape, as far as it cuts between them or within one."""
    left, dimensions = list(factors), []
    for size in shape:
        taken = []
        while size != 1:
            if left and (rest := quotient(size, left[0])) is not None:
                taken.append(left.pop(0))
                size = rest
            elif left and (rest := quotient(left[0], size)) is not None:
                taken.append(size)
                left[0], size = rest, 1
            else:
                return plain(shape)
        dimensions.append(tuple(taken))
    return dimensions


def reshaped(x: Value, shape: Sequence[Size]) -> Value:
    if tuple(shape) == x.shape:
        return x

    def source(point: Point) -> Point:
        # Each run of dimensions is taken by itself, or a subscript out of range would carry into the others.
        found, new, old = [], list(zip(point, shape, strict=True)), [size for size in x.shape if size != 1]
        while old:
            runs = itertools.product(range(1, len(new) + 1), range(1, len(old) + 1))
            alike = ((n, o) for n, o in runs if product(size for _, size in new[:n]) == product(old[:o]))
            n, o = next(alike, (len(new), len(old)))
            found += Index.joined([i for i, _ in new[:n]], [size for _, size in new[:n]]).digits(old[:o])
            del new[:n], old[:o]
        digits = iter(found)
        return [Index() if size == 1 else next(digits) for size in x.shape]

    return x.viewed(_regrouped(list(itertools.chain(*x.dimensions)), shape), source)


@lowers(
    "view.default _reshape_alias squeeze unsqueeze alias detach lift_fresh view_copy.default prims.view_of"
    " prims.reshape prims.squeeze prims.split_dim prims.collapse_view prims.collapse"
)
def _reshape(p: Program, out: Meta, x: Value, *_: Any) -> Value:
    return reshaped(x, out.shape)


@lowers("_unsafe_view")
def _reshape_copy(p: Program, out: Meta, x: Value, *_: Any) -> Value:
    """What cuts an image into windows, or puts it together, would pass their short indices on to all that follows."""
    x = reshaped(x, out.shape)
    joined = [each[-1] for each in x.dimensions[-3:-1] if len(each) > 1]
    if not (len(joined) == 2 and isinstance(joined[1], int) and joined[1] < 16):
        return x
    batch = (*x.dimensions[0][:1], *factors_of(product(x.dimensions[0][1:])))
    return x.viewed([batch, *plain(out.shape[1:])], lambda point: point)


@lowers("permute prims.transpose")
def _permute(p: Program, out: Meta, x: Value, order: Sequence[int]) -> Value:
    order = [d % len(order) for d in order]
    return x.viewed([x.dimensions[d] for d in order], lambda at: [at[order.index(d)] for d in range(len(order))])


@lowers("transpose.int t")
def _transpose(p: Program, out: Meta, x: Value, a: int = 0, b: int = -1) -> Value:
    if not (order := list(range(len(x.shape)))):
        return x
    order[a], order[b] = order[b], order[a]
    return _permute(p, out, x, order)


@lowers("expand")
def _expand(p: Program, out: Meta, x: Value, *_: Any, implicit: bool = False) -> Value:
    return x.broadcast(out.shape)


@lowers("prims.broadcast_in_dim")
def _broadcast(p: Program, out: Meta, x: Value, _: Any, places: Sequence[int]) -> Value:
    shape = [x.shape[places.index(d)] if d in places else 1 for d in range(len(out.shape))]
    return reshaped(x, shape).broadcast(out.shape)


def from_start(place: Size, size: Size) -> Size:
    """Where Python's indexing would begin."""
    if at_most(0, place):
        return place
    if at_most(place, -1) and at_most(0, place + size):
        return place + size
    if at_most(place + size, 0):
        return 0
    raise Unsupported


def _first_of(count: Size, size: Size, start: Size, end: Size, step: Size) -> Size:
    """Where a slice of `count` begins. One that reaches the end needs no sign of a symbolic start."""
    reaches_end = step == 1 and (end is None or at_most(2**62, end))
    return size - count if reaches_end else from_start(start or 0, size)


@lowers("slice.Tensor")
def _slice(p: Program, out: Meta, x: Value, d: int = 0, start: Size = None, end: Size = None, step: Size = 1) -> Value:
    if out.shape == x.shape:
        return x
    first = _first_of(out.shape[d], x.shape[d], start, end, step)
    return x.viewed(
        replaced(x.dimensions, d, factors_of(out.shape[d])), lambda at: replaced(at, d, at[d] * step + first)
    )


@lowers("select.int")
def _select(p: Program, out: Meta, x: Value, d: int, place: Size) -> Value:
    d, first = d % len(x.shape), place + x.shape[d] if at_most(place, -1) else from_start(place, x.shape[d])
    return x.viewed(replaced(x.dimensions, d), lambda at: [*at[:d], Index({}, first), *at[d:]])


@lowers("split.Tensor split_with_sizes unsafe_split.Tensor unsafe_split_with_sizes")
def _split(p: Program, out: Sequence[Meta], x: Value, _: Any, dim: int = 0) -> list[Value]:
    starts = itertools.accumulate((each.shape[dim] for each in out), initial=0)
    return [_slice(p, each, x, dim, start, 0) for each, start in zip(out, starts, strict=False)]


@lowers("unbind.int")
def _unbind(p: Program, out: Sequence[Meta], x: Value, dim: int = 0) -> list[Value]:
    return [_select(p, each, x, dim, place) for place, each in enumerate(out)]


@lowers("diagonal.default")
def _diagonal(p: Program, out: Meta, x: Value, offset: int = 0, a: int = 0, b: int = 1) -> Value:
    shifts = {a % len(x.shape): max(-offset, 0), b % len(x.shape): max(offset, 0)}

    def source(point: Point) -> Point:
        others = iter(point)
        return [point[-1] + shifts[d] if d in shifts else next(others) for d in range(len(x.shape))]

    return x.viewed(plain(out.shape), source)


@lowers("unfold")
def _unfold(p: Program, out: Meta, x: Value, d: int, _: int, step: int) -> Value:
    if not x.shape:
        return x.broadcast(out.shape)
    return x.viewed(plain(out.shape), lambda at: replaced(at[:-1], d, at[:-1][d] * step + at[-1]))


@lowers("flip prims.rev")
def _flip(p: Program, out: Meta, x: Value, dims: Sequence[int]) -> Value:
    flipped = {d % max(len(x.shape), 1) for d in dims}
    return x.viewed(
        x.dimensions, lambda at: [i * -1 + (x.shape[d] - 1) if d in flipped else i for d, i in enumerate(at)]
    )


@lowers("repeat")
def _repeat(p: Program, out: Meta, x: Value, counts: Sequence[Size]) -> Value:
    x = reshaped(x, [*[1] * (len(counts) - len(x.shape)), *x.shape])
    dimensions = [(*factors_of(count), *each) for count, each in zip(counts, x.dimensions, strict=True)]
    return x.viewed(dimensions, lambda at: [divmod(i, size)[1] for i, size in zip(at, x.shape, strict=True)])


@lowers("constant_pad_nd")
def _pad(p: Program, out: Meta, x: Value, pads: Sequence[Size], value: Any = 0) -> Value:
    if all(each == 0 for each in pads):
        return x.viewed(x.dimensions, lambda point: point)
    before = [*[0] * (len(x.shape) - len(pads) // 2), *pads[-2::-2]]
    read, fill = p.padded(x, "unpadded"), constant(value, out.type).at(())
    dimensions = [own if a == b else factors_of(b) for own, a, b in zip(x.dimensions, x.shape, out.shape, strict=True)]
    return Value(
        tuple(dimensions), out.type, lambda at: read([i - by for i, by in zip(at, before, strict=True)], fill), 1, True
    )


@lowers("cat prims.cat")
def _concatenate(p: Program, out: Meta, parts: Sequence[Value], dim: int = 0) -> Value:
    parts = [each.converted(out.type) for each in parts if 0 not in each.shape]
    starts = list(itertools.accumulate((each.shape[dim] for each in parts), initial=0))

    def chosen(point: Point, first: int, end: int) -> str:
        if end - first == 1:
            return parts[first].rounded(replaced(point, dim, point[dim] - starts[first]))
        middle, bounds = (first + end) // 2, point[dim].bounds()
        if bounds and at_most(bounds[1], starts[middle] - 1):
            return chosen(point, first, middle)
        if bounds and at_most(starts[middle], bounds[0]):
            return chosen(point, middle, end)
        sides = chosen(point, first, middle), chosen(point, middle, end)
        return "(if {} < {} then {} else {})".format(point[dim], text_of(starts[middle]), *sides)

    dimensions = replaced(finest(parts), dim, factors_of(out.shape[dim]))
    return Value(
        tuple(dimensions), out.type, lambda at: chosen(at, 0, len(parts)), sum(each.cost + 1 for each in parts), True
    )


@lowers("slice_scatter")
def _slice_scatter(
    p: Program, out: Meta, x: Value, part: Value, d: int = 0, start: Size = None, end: Size = None, step: Size = 1
) -> Value:
    first, new = _first_of(part.shape[d], x.shape[d], start, end, step), part.converted(out.type)
    if part.shape == x.shape or 0 in part.shape:
        return (x if 0 in part.shape else new).viewed(x.dimensions, lambda point: point)

    def at(point: Point) -> str:
        place, rest = divmod(point[d] - first, step)
        inside = f"{text_of(first)} <= {point[d]} < {text_of(first + part.shape[d] * step)}"
        inside += f" and {rest} == 0" * (step != 1)
        return f"(if {inside} then {new.rounded(replaced(point, d, place))} else {x.rounded(point)})"

    return Value(x.dimensions, out.type, at, x.cost + new.cost + 1, True)


@lowers("select_scatter")
def _select_scatter(p: Program, out: Meta, x: Value, part: Value, d: int, place: Size) -> Value:
    return _slice_scatter(p, out, x, reshaped(part, replaced(x.shape, d, 1)), d, place, 0)


@lowers("as_strided_scatter.default")
def _scatter_over_all(
    p: Program, out: Meta, x: Value, part: Value, shape: Sequence[Size], strides: Sequence[Size], offset: Size = None
) -> Value:
    """Only where it covers a vector, as the gradient of an `as_strided` that restrides ones does."""
    dense = [product(shape[d + 1 :]) for d in range(len(shape))]
    is_dense = all(size == 1 or a == b for size, a, b in zip(shape, strides, dense, strict=True))
    if offset != 0 or not is_dense or x.shape != (product(shape),) or out.strides != (1,):
        raise Unsupported
    return reshaped(part.viewed(part.dimensions, lambda point: point), out.shape)
