"""PyTorch's fused attention operators, as equations. Its variants differ only in the names and order of arguments."""

from collections.abc import Callable, Sequence
from typing import Any

from ._pointwise import kept
from ._program import Program
from ._reductions import HEAVY
from ._sizes import Index, Unsupported, quotient, text_of
from ._table import lowers
from ._values import Factors, Point, Value, bare, constant, factors_of, literal, plain

_VARIANTS = ["flash_attention", "flash_attention_for_cpu", "efficient_attention", "cudnn_attention"]


class _Attention:
    """A score's point is (batch, head, query, key)."""

    def __init__(self, p: Program, given: dict[str, Any], seed: Value | None) -> None:
        self.p, self.seed, self.rate, self.is_causal = p, seed, given["dropout_p"], given["is_causal"]
        p.stem, p.strides = "attention", ()
        self.q, self.k, self.v = (p.stored(given[name], name) for name in ("query", "key", "value"))
        if len(self.q.shape) != 4 or 0 in (*self.k.shape, *self.q.shape) or self.q.shape[0] != self.k.shape[0]:
            raise Unsupported
        self.group = quotient(self.q.shape[1], self.k.shape[1])
        self.shape = (*self.q.shape[:3], self.k.shape[2])
        self.type, self.wide = self.q.type, "f64" if self.q.type == "f64" else "f32"
        self.scale = f"/ sqrt({text_of(self.q.shape[3])})" if given["scale"] is None else f"* {literal(given['scale'])}"
        bias = given.get("attn_bias") or given.get("attn_mask")
        self.mask: Value | None = bias.broadcast(self.shape) if bias and bias.type == "bool" else None
        bias = None if self.mask else bias

        def score(at: Point) -> str:
            text = f"{self.along_depth(self.q.rounded, self.k, at)} {self.scale}"
            return f"{text} + {bias.broadcast(self.shape).at(at)}" if bias else text

        self.scores = self.define(score, "scores")

    def define(self, at: Callable[[Point], str], stem: str) -> Value:
        dimensions = (*plain(self.shape[:3]), (self.shape[3],))
        return self.p.define(Value(dimensions, self.wide, at), stem, is_rounded=False)

    def shared(self, point: Point, j: Index, d: Index) -> Point:
        """The point of a key or a value."""
        return [point[0], divmod(point[1], self.group)[0], j, d]

    def along_depth(self, rows: Callable[[Point], str], columns: Value, point: Point) -> str:
        def term(d: Point) -> tuple[str, str]:
            return "", f"{rows([*point[:3], d[0]])} * {columns.rounded(self.shared(point, point[3], d[0]))}"

        return self.p.reduce("sum", plain(columns.shape[3:]), term)

    def where(self, point: Point) -> str:
        conditions = [f"{point[3]} <= {point[2]}"] * self.is_causal
        return " and ".join(conditions + ([self.mask.at(point)] if self.mask else []))

    def dropped(self, text: str, point: Point) -> str:
        return f"(if {kept(self.seed, point, self.shape, self.rate)} then {text} else 0)" if self.seed else text

    def along_keys(self, weights: Callable[[Point], str], columns: Value, scale: str = "") -> Value:
        def at(point: Point) -> str:
            def term(j: Point) -> tuple[str, str]:
                score = [*point[:3], j[0]]
                return self.where(score), f"{weights(score)} * {columns.rounded(self.shared(point, j[0], point[3]))}"

            return self.narrow(f"{self.p.reduce('sum', [(self.shape[3],)], term)}{scale}")

        return Value(plain([*self.shape[:3], columns.shape[3]]), self.type, at, HEAVY, True)

    def along_queries(self, weights: Callable[[Point], str], rows: Value, scale: str = "") -> Value:
        def at(point: Point) -> str:
            def term(inner: Point) -> tuple[str, str]:
                score = [point[0], point[1] * self.group + inner[0], inner[1], point[2]]
                return self.where(score), f"{weights(score)} * {rows.rounded([*score[:3], point[3]])}"

            over: list[Factors] = [factors_of(self.group), (self.shape[2],)]
            return self.narrow(f"{self.p.reduce('sum', over, term)}{scale}")

        return Value(plain([*self.k.shape[:3], rows.shape[3]]), self.type, at, HEAVY, True)

    def narrow(self, text: str) -> str:
        return f"{self.type}({bare(text)})"

    def growth(self) -> str:
        return f" * {1 / (1 - self.rate) if self.rate < 1 else 0}" if self.seed else ""


def _named(operator: Any, arguments: Sequence[Any], options: dict[str, Any]) -> dict[str, Any]:
    declared = operator._schema.arguments
    names = [each.name.rstrip("_") for each in declared]
    return (
        {name: each.default_value for name, each in zip(names, declared, strict=True)}
        | dict(zip(names, arguments, strict=False))
        | options
    )


@lowers(" ".join(f"_scaled_dot_product_{each}" for each in _VARIANTS))
def _forward(p: Program, out: Sequence[Any], *arguments: Any, **options: Any) -> list[Any]:
    given = _named(p.operator, arguments, options)
    if given.get("return_debug_mask"):
        raise Unsupported
    seed = p.new_seed() if given["dropout_p"] else None
    a = _Attention(p, given, seed)

    def weight(at: Point) -> str:
        return f"softmax[{at[3]}{f' where {a.where(at)}' * bool(a.where(at))}]({a.scores.at(at)})"

    def log_sum(at: Point) -> str:
        def term(j: Point) -> tuple[str, str]:
            return a.where([*at[:3], j[0]]), a.scores.at([*at[:3], j[0]])

        # It is finite, so that a row with no weights keeps none.
        return f"max({p.reduce('logsumexp', [(a.shape[3],)], term)}, -3e38)"

    weights = a.define(weight, "weights")
    sums = p.define(Value(plain(a.shape[:3]), a.wide, log_sum), "log_sum")
    results = [a.along_keys(lambda at: a.narrow(a.dropped(weights.at(at), at)), a.v, a.growth())]
    # Some pad the queries, or add a dimension.
    results.append(
        out[1] and (sums if out[1].shape == sums.shape else sums.viewed(plain(out[1].shape), lambda at: at[:3]))
    )
    for declared, meta in zip(p.operator._schema.returns[2:], out[2:], strict=True):
        is_seed = seed and declared.name in ("philox_seed", "rng_state")
        results.append(
            meta and (seed.broadcast(meta.shape) if seed and is_seed else constant(0, meta.type, meta.shape))
        )
    return results


@lowers(" ".join(f"_scaled_dot_product_{each}_backward" for each in _VARIANTS))
def _backward(p: Program, out: Sequence[Any], *arguments: Any, **options: Any) -> list[Any]:
    given = _named(p.operator, arguments, options)
    a = _Attention(p, given, given["philox_seed"] if given["dropout_p"] else None)
    do, o, sums = p.stored(given["grad_out"], "gradient"), given["out"], given["logsumexp"]

    def mean(at: Point) -> str:
        return p.reduce("sum", plain(o.shape[3:]), lambda d: ("", f"{do.at([*at, *d])} * {o.at([*at, *d])}"))

    def slope(at: Point) -> str:
        change = a.dropped(f"{changes.at(at)}{a.growth()}", at)
        return a.narrow(f"{weights.at(at)} * ({change} - {means.at(at[:3])})")

    weights = a.define(
        lambda at: f"exp({a.scores.at(at)} - {sums.at([*at[:3], Index()][: len(sums.shape)])})", "weights"
    )
    means = p.define(Value(plain(a.shape[:3]), a.wide, mean), "mean")
    changes = a.define(lambda at: a.along_depth(do.rounded, a.v, at), "changes")
    slopes = a.define(slope, "slopes")
    results = [
        a.along_keys(slopes.at, a.k, f" {a.scale}"),
        a.along_queries(slopes.at, a.q, f" {a.scale}"),
        a.along_queries(lambda at: a.narrow(a.dropped(weights.at(at), at)), do, a.growth()),
    ]

    def masked(at: Point) -> str:
        return f"(if {a.where(at) or 'true'} then {slopes.at(at)} else 0)"

    return results + [meta and Value(plain(meta.shape), meta.type, masked, 1) for meta in out[3:]]
