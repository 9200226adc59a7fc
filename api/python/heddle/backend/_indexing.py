"""Operators whose subscripts are tensors. Each has the call fail if a user's is out of range."""

from collections.abc import Callable, Sequence
from typing import Any

from ._pointwise import pointwise
from ._program import Program
from ._reductions import HEAVY
from ._sizes import Index, Size, Unsupported, product, text_of
from ._table import lowers
from ._values import Factors, Meta, Point, Value, bare, constant, finest, is_real, plain, wrapped
from ._views import replaced, reshaped


def _checked(p: Program, places: Value, size: Size, may_be_negative: bool = False) -> Value:
    if places.type in ("bool", "u8"):
        raise Unsupported
    places = p.stored(places, "places")
    # PyTorch's own rules for resizing and padding read with this one, at places that they have clamped.
    if str(p.operator) != "aten._unsafe_index.Tensor":
        p.require_range(places, -size if may_be_negative else 0, size)
    if not may_be_negative:
        return places
    formula = f"if x < 0 then x + {text_of(size)} else x"
    return p.define(pointwise(p, Meta(places.shape, "i64", ()), formula, places), "places")


def _gathered(x: Value, dimensions: Sequence[Factors], source: Callable[[Point], Point]) -> Value:
    return Value(tuple(dimensions), x.type, lambda point: x.at(source(point)), x.cost + 1, x.is_rounded)


class _Subscripts:
    """What `x[:, a, b]` makes of its subscripts. Adjacent tensors keep their place, and others go first."""

    def __init__(self, p: Program, x: Value, given: Sequence[Value | None], may_be_negative: bool = True) -> None:
        places = {d: _checked(p, each, x.shape[d], may_be_negative) for d, each in enumerate(given) if each}
        self.rank, rank = len(x.shape), max(len(each.shape) for each in places.values())
        shapes = [(*[1] * (rank - len(each.shape)), *each.shape) for each in places.values()]
        self.shape = [next((size for size in sizes if size != 1), 1) for sizes in zip(*shapes, strict=True)]
        self.places = {d: each.broadcast(self.shape) for d, each in places.items()}
        self.first = min(places) if max(places) - min(places) < len(places) else 0
        self.inner = finest(list(self.places.values()))
        self.dimensions = self.joined(x.dimensions, self.inner)

    def joined(self, own: Sequence[Any], inner: Sequence[Any]) -> list[Any]:
        others = [each for d, each in enumerate(own) if d not in self.places]
        return [*others[: self.first], *inner, *others[self.first :]]

    def source(self, point: Point) -> Point:
        end = self.first + len(self.shape)
        others, inner = iter([*point[: self.first], *point[end:]]), point[self.first : end]
        return [Index.of(self.places[d].rounded(inner)) if d in self.places else next(others) for d in range(self.rank)]


@lowers("index.Tensor _unsafe_index.Tensor")
def _index(p: Program, out: Meta, x: Value, given: Sequence[Value | None], may_be_negative: bool = True) -> Value:
    subscripts = _Subscripts(p, x, given, may_be_negative)
    return _gathered(x, subscripts.dimensions, subscripts.source)


@lowers("embedding")
def _embedding(p: Program, out: Meta, table: Value, tokens: Value, *_: Any) -> Value:
    return _index(p, out, table, [tokens], may_be_negative=False)


@lowers("index_select.default")
def _index_select(p: Program, out: Meta, x: Value, d: int, places: Value) -> Value:
    x = reshaped(x, x.shape or (1,))
    return reshaped(_index(p, out, x, [*[None] * (d % len(x.shape)), places], may_be_negative=False), out.shape)


@lowers("gather.default")
def _gather(p: Program, out: Meta, x: Value, d: int, places: Value, sparse_grad: bool = False) -> Value:
    x, places = (reshaped(each, each.shape or (1,)) for each in (x, places))
    places = _checked(p, places, x.shape[d])
    return reshaped(
        _gathered(x, places.dimensions, lambda at: replaced(at, d, Index.of(places.rounded(at)))), out.shape
    )


def _scatter(
    p: Program,
    old: Value,
    over: Sequence[Factors],
    keyed: Sequence[int],
    where: Callable[[Point, Point], str],
    new: Value,
    source: Callable[[Point, Point], Point],
    reducer: str | None,
) -> Value:
    """Each point of `over` has a new value for where the condition holds, which varies only in the `keyed` dimensions.

    These are the forms that the compiler updates in place. Of several values for one point, the last stays.
    """
    new, shape = p.stored(new.converted(old.type), "values"), list(map(product, over))

    def combined(point: Point) -> str:
        total = p.reduce(reducer or "", over, lambda at: (where(point, at), new.rounded(source(point, at))))
        form = {"sum": "({} + {})", "prod": "({} * {})"}.get(reducer or "", f"{reducer}({{}}, {{}})")
        text = form.format(old.rounded(point), total)
        return text if is_real(old.type) or old.type == "bool" else wrapped(text, old.type)

    if reducer:
        return Value(old.dimensions, old.type, combined, HEAVY)
    if not any(over):
        only = [Index()] * len(over)
        form = "(if {} then {} else {})"
        return Value(
            old.dimensions,
            old.type,
            lambda at: form.format(where(at, only), new.rounded(source(at, only)), old.rounded(at)),
            HEAVY,
            True,
        )

    def writer(point: Point) -> str:
        return p.reduce("max", over, lambda at: (where(point, at), f"i32({Index.joined(at, shape)})"))

    who = p.define(
        Value(tuple(each if d in keyed else () for d, each in enumerate(old.dimensions)), "i32", writer), "writer"
    )
    read = p.padded(new, "values")

    def chosen(point: Point) -> str:
        last = Index.of(who.at(point))
        if len(over) == 1:
            return read(source(point, [last]), f"({bare(old.rounded(point))})")
        return f"(if {last} >= 0 then {new.rounded(source(point, last.digits(shape)))} else {old.rounded(point)})"

    return Value(old.dimensions, old.type, chosen, HEAVY, True)


@lowers("index_put.default _unsafe_index_put")
def _index_put(p: Program, out: Meta, x: Value, given: Sequence[Any], values: Value, accumulate: bool = False) -> Value:
    if [each.type for each in given if each] == ["bool"] and given[0] and set(values.shape) <= {1}:
        mask = reshaped(given[0], [*given[0].shape, *[1] * (len(x.shape) - len(given[0].shape))])
        formula = "if x then y + z else y" if accumulate else "if x then z else y"
        return pointwise(p, out, formula, mask, x, reshaped(values, ()))
    subscripts = _Subscripts(p, x, given)
    if 0 in subscripts.shape:
        return x.viewed(x.dimensions, lambda point: point)
    shape = subscripts.joined(x.shape, subscripts.shape)
    values = reshaped(values, values.shape[max(len(values.shape) - len(shape), 0) :]).broadcast(shape)

    def where(point: Point, at: Point) -> str:
        return " and ".join(f"{each.rounded(at)} == {point[d]}" for d, each in subscripts.places.items())

    reducer = "sum" if accumulate else None
    return _scatter(p, x, subscripts.inner, list(subscripts.places), where, values, subscripts.joined, reducer)


@lowers("scatter.src scatter.value scatter.reduce scatter.value_reduce")
def _scatter_along(
    p: Program, out: Meta, x: Value, d: int, places: Value, new: Any, reduce: str | None = None
) -> Value:
    if 0 in places.shape:
        return x.viewed(x.dimensions, lambda point: point)
    new = new if isinstance(new, Value) else constant(new, x.type, places.shape)
    x, places, new = (reshaped(each, each.shape or (1,)) for each in (x, places, new))
    places, d = _checked(p, places, x.shape[d]), d % len(x.shape)

    def source(point: Point, at: Point) -> Point:
        return replaced(point, d, at[0])

    def where(point: Point, at: Point) -> str:
        sides = enumerate(zip(point, places.shape, x.shape, strict=True))
        inside = [f"{i} < {text_of(size)}" for e, (i, size, whole) in sides if e != d and size != whole]
        return " and ".join([f"{places.rounded(source(point, at))} == {point[d]}", *inside])

    reducer = reduce and {"add": "sum", "multiply": "prod", "amax": "max", "amin": "min"}.get(reduce, reduce)
    return reshaped(
        _scatter(p, x, plain([places.shape[d]]), range(len(x.shape)), where, new, source, reducer), out.shape
    )


@lowers("scatter_add.default")
def _scatter_add(p: Program, out: Meta, x: Value, d: int, places: Value, new: Value) -> Value:
    return _scatter_along(p, out, x, d, places, new, "sum")


@lowers("scatter_reduce.two")
def _scatter_reduce(
    p: Program, out: Meta, x: Value, d: int, places: Value, new: Value, reduce: str, include_self: bool = True
) -> Value:
    if reduce == "mean" or not include_self:
        raise Unsupported
    return _scatter_along(p, out, x, d, places, new, reduce)
