"""Operators along a dimension: reductions, softmax, scans and sorting."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

from ._pointwise import pointwise
from ._program import Program
from ._sizes import Index, Unsupported, product, text_of
from ._table import lowers
from ._values import Meta, Point, Value, bare, constant, factors_of, is_real, literal, plain, wrapped
from ._views import replaced, reshaped

#: The cost of a value that holds a reduction, and so gets an equation at once.
HEAVY = 1000


def _places(x: Value, dims: Any) -> list[int]:
    dims = [dims] if isinstance(dims, int) else dims
    return sorted({d % len(x.shape) for d in dims}) if dims and x.shape else list(range(len(x.shape)))


def reduced(p: Program, reducer: str, x: Value, dims: Any, type: str, form: str = "{}") -> Value:
    """It keeps each dimension, with size 1. `form` holds the reduction."""
    places = _places(x, dims)
    # These have one index, which must run as PyTorch's does.
    is_search = reducer.startswith("arg")
    over = [factors_of(product(x.shape[d] for d in places))] if is_search else [x.dimensions[d] for d in places]

    def at(point: Point) -> str:
        def term(inner: Point) -> tuple[str, str]:
            inner = inner[0].digits([x.shape[d] for d in places]) if is_search else inner
            where = dict(zip(places, inner, strict=True))
            return "", (x.at if reducer in ("sum", "mean") else x.rounded)(
                [where.get(d, i) for d, i in enumerate(point)]
            )

        text = form.format(p.reduce(reducer, over, term))
        return text if is_real(type) or type == "bool" else wrapped(text, type)

    return Value(tuple(() if d in places else each for d, each in enumerate(x.dimensions)), type, at, HEAVY)


def _register(names: str, reducer: str, form: str = "{}", keeps_type: bool = False) -> None:
    @lowers(names)
    def lower(p: Program, out: Meta, x: Value, dim: Any = None, keepdim: bool = False, **_: Any) -> Value:
        x = x if keeps_type else x.converted(out.type)
        whole = reduced(p, reducer, x, dim, out.type, "({} > 0)" if out.type == "bool" else form)
        return reshaped(whole, out.shape)


_register("sum prims.sum", "sum")
_register("mean", "mean")
_register("prod prims.prod", "prod")
_register("amax max.default any prims.amax", "max")
_register("amin min.default all prims.amin", "min")
_register("argmax", "argmax", keeps_type=True)
_register("argmin", "argmin", keeps_type=True)
_register("logsumexp", "logsumexp")


def _register_extreme(reducer: str) -> None:
    @lowers(f"{reducer}.dim")
    def lower(p: Program, out: Sequence[Meta], x: Value, dim: int, keepdim: bool = False) -> list[Value]:
        x = p.stored(x, "terms")
        parts = reduced(p, reducer, x, dim, x.type), reduced(p, f"arg{reducer}", x, dim, "i64")
        return [reshaped(each, out[0].shape) for each in parts]


_register_extreme("max")
_register_extreme("min")


@lowers("var_mean.correction")
def _variance_and_mean(
    p: Program, out: Sequence[Meta], x: Value, dim: Any = None, correction: Any = None, keepdim: bool = False
) -> list[Value]:
    x = p.stored(x, "terms")
    mean = p.define(reduced(p, "mean", x, dim, x.type), "mean", is_rounded=False)
    squares = pointwise(p, Meta(x.shape, x.type, ()), "(x - y) ** 2", x, mean)
    count = text_of(product(x.shape[d] for d in _places(x, dim)))
    if correction == 0:
        variance = reduced(p, "mean", squares, dim, x.type)
    else:
        divisor = f"max({count} - {literal(1 if correction is None else correction)}, 0)"
        variance = reduced(p, "sum", squares, dim, x.type, f"({{}} / {divisor})")
    return [reshaped(each, out[0].shape) for each in (variance, mean)]


@lowers("var.correction prims.var")
def _variance(p: Program, out: Meta, x: Value, dim: Any = None, correction: Any = None, **_: Any) -> Value:
    return _variance_and_mean(p, [out], x, dim, correction)[0]


def along(p: Program, x: Value, d: int, type: str, stem: str, text: Callable[[Point, str], str]) -> Value:
    """An equation in which one dimension has a single index. `text` gets the point and that index."""
    shape = x.shape or (1,)
    dimensions = replaced(reshaped(x, shape).dimensions, d, (shape[d],))
    made = p.define(Value(tuple(dimensions), type, lambda at: text(at, str(at[d]))), stem, is_rounded=False)
    return made.viewed(x.dimensions, lambda at: at or [Index()])


def _at(x: Value, point: Point) -> str:
    return x.rounded(point[: len(x.shape)])


@lowers("_safe_softmax")
def _safe_softmax(p: Program, out: Meta, x: Value, d: int, _: Any = None) -> Value:
    x = x.converted(out.type)
    return along(p, x, d, out.type, "", lambda at, j: f"softmax[{j}]({bare(x.at(at[: len(x.shape)]))})")


@lowers("_softmax")
def _softmax(p: Program, out: Meta, x: Value, d: int, _: bool) -> Value:
    # Written out, since a row with nothing above -inf is NaN here.
    x = x.converted(out.type)
    # The maximum must see the very terms that the powers do, to share their pass.
    x = dataclasses.replace(p.define(x, "terms", is_rounded=False) if x.cost else x, is_rounded=True)
    top = p.define(reduced(p, "max", x, d, out.type), "max", is_rounded=False)
    powers = p.define(pointwise(p, out, "exp(x - y)", x, top), "exp", is_rounded=False)
    return pointwise(p, out, "x / y", powers, p.define(reduced(p, "sum", powers, d, out.type), "sum", False))


def _register_scan(name: str, reducer: str) -> None:
    @lowers(f"{name}.default")
    def lower(p: Program, out: Meta, x: Value, d: int, dtype: Any = None) -> Value:
        x = p.stored(x.converted(out.type), "terms")

        def text(at: Point, last: str) -> str:
            over = [((x.shape or (1,))[d],)]
            total = p.reduce(reducer, over, lambda j: (f"{j[0]} <= {last}", _at(x, replaced(at, d, j[0]))))
            return total if is_real(out.type) or out.type == "bool" else wrapped(total, out.type)

        return along(p, x, d, out.type, "", text)


_register_scan("cumsum", "sum")
_register_scan("cumprod", "prod")
_register_scan("logcumsumexp", "logsumexp")


@lowers("topk")
def _top(p: Program, out: Sequence[Meta], x: Value, _: Any, d: int = -1, largest: bool = True, *__: Any) -> list[Value]:
    if not x.shape:
        return [x.viewed((), lambda point: point), constant(0, "i64")]
    if x.type == "f64" and not largest:
        raise Unsupported
    key = "{}"
    if not largest:
        # NaN must come last, where a negation would leave it first.
        p.defs["falling"] = (
            "def falling(x) = if isnan(x) then -2147483648 else ~(bits(x + 0.0) ^ (bits(x + 0.0) >> 31 & 0x7fffffff))"
        )
        key = "falling({})" if is_real(x.type) else "~i32({})" if x.type == "bool" else "~{}"
    x = p.stored(x, "terms")
    rank = along(p, x, d, "i32", "rank", lambda at, j: f"rank[{j}]({key.format(x.rounded(at))})")

    def place(point: Point) -> str:
        return p.reduce("argmax", [(x.shape[d],)], lambda j: ("", f"{rank.at(replaced(point, d, j[0]))} == {point[d]}"))

    places = p.define(Value(plain(out[1].shape), "i64", place), "places")
    values = x.viewed(places.dimensions, lambda at: replaced(at, d, Index.of(places.at(at))))
    return [values, places]


@lowers("sort.default")
def _sort(p: Program, out: Sequence[Meta], x: Value, dim: int = -1, descending: bool = False, **_: Any) -> list[Value]:
    return _top(p, out, x, None, dim, descending)


lowers("sort.stable")(_sort)
