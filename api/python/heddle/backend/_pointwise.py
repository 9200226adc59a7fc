"""Operators on each element, and those that make a tensor from nothing."""

import re
from collections.abc import Sequence
from typing import Any

from ._program import Program
from ._sizes import Index
from ._table import lowers
from ._values import Meta, Point, Value, bare, constant, finest, is_real, literal, plain, wrapped

# Each is in the result's type. A formula that repeats an operand becomes a `def`.
_ARITHMETIC = {
    "mul": "x * y",
    "neg": "-x",
    "abs": "abs(x)",
    "maximum clamp_min": "max(x, y)",
    "minimum clamp_max": "min(x, y)",
    "fmax": "if isnan(x) then y else if isnan(y) then x else max(x, y)",
    "fmin": "if isnan(x) then y else if isnan(y) then x else min(x, y)",
    "relu": "relu(x)",
    "pow.Tensor_Scalar": "x ** y",
    # In f32 a whole power could fall just short of its whole result.
    "pow.Tensor_Tensor pow.Scalar": "f64(x) ** y",
    "hypot": "sqrt(f64(x) ** 2 + f64(y) ** 2)",
    "reciprocal": "1 / x",
    "bitwise_and": "x & y",
    "bitwise_or": "x | y",
    "bitwise_xor": "x ^ y",
    "bitwise_not": "~x",
    "bitwise_left_shift shift_left": "x << y",
    "bitwise_right_shift shift_right_arithmetic": "x >> y",
    **{name: f"{name}(x)" for name in ("exp", "exp2", "expm1", "log", "log2", "log1p", "sqrt", "rsqrt")},
    **{name: f"{name}(x)" for name in ("sin", "cos", "tanh", "erf", "sigmoid", "silu")},
    "log10": "log(x) * 0.4342944819032518",
    "erfc": "1 - erf(x)",
    "tan": "sin(x) / cos(x)",
    "sinh": "(expm1(x) - expm1(-x)) / 2",
    "cosh": "(exp(x) + exp(-x)) / 2",
    "asinh": "(if x < 0 then -1 else 1) * (if abs(x) > 1e9 then log(abs(x)) + 0.6931471805599453"
    " else log1p(abs(x) + x * x / (1 + sqrt(x * x + 1))))",
    "acosh": "log(x + sqrt(x - 1) * sqrt(x + 1))",
    "atan": "arctangent(x)",
    "asin": "arctangent(x / sqrt((1 - x) * (1 + x)))",
    "acos": "2 * arctangent(sqrt((1 - x) / (1 + x)))",
    "atan2": "(if x == 0 then x else if min(abs(x), abs(y)) == inf then arctangent(clamp(x, -1, 1) * clamp(y, -1, 1))"
    " else arctangent(x / y)) + (if y < 0 or 1 / y < 0 then (if x < 0 or 1 / x < 0 then -1 else 1) else 0)"
    " * 3.141592653589793",
    "atanh": "(log1p(x) - log1p(-x)) / 2",
}
# Four halvings of the angle leave a short series.
_ARCTANGENT = """def halved(t) = t / (1 + sqrt(1 + t * t))
def series(t, u) = t * (1 - u * (1 / 3 - u * (1 / 5 - u * (1 / 7 - u * (1 / 9 - u * (1 / 11 - u / 13))))))
def small_angle(t) = series(t, t * t)
def arctangent(x) = 16 * small_angle(halved(halved(halved(halved(clamp(x, -1e18, 1e18))))))"""
# These have steps, so their operands are rounded as eager would have stored them.
_STEPS = {
    "floor": "floor(x)",
    "ceil": "ceil(x)",
    "round.default": "round(x)",
    "trunc": "if x < 0 then ceil(x) else floor(x)",
    "sign": "(x > 0) - (x < 0)",
    "remainder": "x % y",
    "fmod": "if x < 0 then -(abs(x) % abs(y)) else abs(x) % abs(y)",
    "floor_divide": "x // y",
}
# These are in the type that their operands promote to.
_TESTS = {
    **{name: f"x {symbol} y" for name, symbol in dict(eq="==", ne="!=", lt="<", le="<=", gt=">", ge=">=").items()},
    "isnan": "isnan(x)",
    "isinf": "abs(x) == inf",
    "isfinite": "abs(x) < inf",
    "signbit": "x < 0 or 1 / x < 0 and x == 0",
    "logical_and": "x and y",
    "logical_or": "x or y",
    "logical_xor": "(x != 0) != (y != 0)",
    "logical_not": "not x",
}


def pointwise(
    p: Program, out: Meta, formula: str, *operands: Any, name: str = "", inner: str = "", rounds: bool = False
) -> Value:
    """The formula calls its operands x, y and z. They are converted to `inner`, by default the result's type."""
    type, names, is_widened = inner or out.type, "xyz"[: len(operands)], "f64(" in formula
    wide = "f32" if type in ("f16", "bf16") and not rounds else type
    values = [each.broadcast(out.shape) for each in operands if isinstance(each, Value)]
    cost = sum(each.cost for each in values) + 1
    if "arctangent" in formula:
        p.defs["arctangent"] = _ARCTANGENT
    if name and any(len(re.findall(rf"\b{each}\b", formula)) > 1 for each in names):
        p.defs[name] = f"def aten_{name}({', '.join(names)}) = {formula}"
        formula = f"aten_{name}({', '.join(names)})"

    def text_at(operand: Any, point: Point) -> str:
        if not isinstance(operand, Value):
            is_plain = values and is_real(wide) and not rounds
            return literal(operand) if is_plain else constant(operand, wide).at(point)
        operand = operand.broadcast(out.shape)
        if operand.type != wide and not (operand.type in ("f16", "bf16") and wide == "f32"):
            operand = operand.converted(wide)
        return str(operand.rounded(point) if rounds else operand.at(point))

    def at(point: Point) -> str:
        texts = {each: text_at(operand, point) for each, operand in zip(names, operands, strict=True)}
        text = re.sub(r"\b[xyz]\b", lambda found: texts[found[0]], formula)
        text = text if re.fullmatch(r"\w+\([xyz, ]*\)", formula) else f"({text})"
        if is_real(out.type) or (out.type == "bool" and inner):
            return f"{wide}({bare(text)})" if is_widened else text
        return f"bool({bare(text)})" if out.type == "bool" else text if out.type == "i32" else wrapped(text, out.type)

    is_rounded = (out.type == "bool" and bool(inner)) or out.type in ("u8", "i8", "i16")
    return Value(finest(values) if values else plain(out.shape), out.type, at, cost, is_rounded)


def _promoted(operands: Sequence[Any]) -> str:
    """A number, or a tensor of no dimensions, counts only if it is of a higher kind."""
    order = ["bool", "u8", "i8", "i16", "i32", "i64", "f16", "bf16", "f32", "f64"]
    widened = {frozenset(["u8", "i8"]): "i16", frozenset(["f16", "bf16"]): "f32"}

    def rank(operand: Any) -> tuple[int, int, str]:
        if not isinstance(operand, Value):
            type = "bool" if isinstance(operand, bool) else "f32" if isinstance(operand, float) else "i64"
        else:
            type = operand.type
        kind = 2 if is_real(type) else int(type != "bool")
        return kind, isinstance(operand, Value) and 1 + bool(operand.shape), type

    ranks = list(map(rank, operands))
    types = frozenset(each[2] for each in ranks if each[:2] == max(ranks)[:2])
    return widened.get(types) or max(types, key=order.index)


def _register(table: dict[str, str], rounds: bool = False, promotes: bool = False) -> None:
    for names, formula in table.items():

        def lower(p: Program, out: Meta, *operands: Any, names: str = names, formula: str = formula) -> Value:
            if out.type == "bool" and formula == "~x":
                return pointwise(p, out, "not x", *operands)
            if not is_real(out.type) and formula.startswith("f64(x) **"):
                return pointwise(p, out, "x ** y", *operands)
            inner = _promoted(operands) if promotes else ""
            # A number that an integer type lacks is still compared as it is.
            if inner and not is_real(inner) and not all(isinstance(each, Value) for each in operands):
                inner = "i64"
            return pointwise(
                p, out, formula, *operands, name=names.split()[0].replace(".", "_"), inner=inner, rounds=rounds
            )

        lowers(" ".join(f"{each} prims.{each.partition('.')[0]}" for each in names.split()))(lower)


_register(_ARITHMETIC)
_register(_STEPS, rounds=True)
_register(_TESTS, rounds=True, promotes=True)


@lowers("add prims.add")
def _add(p: Program, out: Meta, x: Any, y: Any, alpha: Any = 1) -> Value:
    return pointwise(p, out, "x + y", x, y) if alpha == 1 else pointwise(p, out, "x + y * z", x, y, alpha)


@lowers("sub prims.sub")
def _subtract(p: Program, out: Meta, x: Any, y: Any, alpha: Any = 1) -> Value:
    return pointwise(p, out, "x - y", x, y) if alpha == 1 else pointwise(p, out, "x - y * z", x, y, alpha)


# PyTorch's rules for these two compare, which would keep every division before them exact, and so slow.
@lowers("clamp")
def _clamp(p: Program, out: Meta, x: Value, min: Any = None, max: Any = None) -> Value:
    for formula, bound in (("max(x, y)", min), ("min(x, y)", max)):
        x = x if bound is None else pointwise(p, out, formula, x, bound)
    return x


@lowers("leaky_relu")
def _leaky_relu(p: Program, out: Meta, x: Value, negative_slope: Any = 0.01) -> Value:
    return pointwise(p, out, "max(x, 0) + y * min(x, 0)", x, negative_slope, name="leaky_relu")


@lowers("div true_divide")
def _divide(p: Program, out: Meta, x: Any, y: Any, rounding_mode: str | None = None) -> Value:
    if rounding_mode is None:
        return pointwise(p, out, "x / y", x, y)
    if rounding_mode == "floor":
        return pointwise(p, out, "x // y", x, y, rounds=True)
    if is_real(out.type):
        return pointwise(p, out, _STEPS["trunc"], pointwise(p, out, "x / y", x, y), name="trunc", rounds=True)
    return pointwise(p, out, "x // y + (x % y != 0 and (x < 0) != (y < 0))", x, y, name="trunc_divide")


@lowers("prims.div")
def _divide_as_c_does(p: Program, out: Meta, x: Any, y: Any) -> Value:
    return _divide(p, out, x, y, None if is_real(out.type) else "trunc")


@lowers("gelu")
def _gelu(p: Program, out: Meta, x: Value, approximate: str = "none") -> Value:
    return pointwise(p, out, "gelu_tanh(x)" if approximate == "tanh" else "gelu(x)", x)


@lowers("where.self prims.where")
def _where(p: Program, out: Meta, condition: Value, x: Value, y: Value) -> Value:
    values = [each.broadcast(out.shape) for each in (condition, x.converted(out.type), y.converted(out.type))]
    return Value(
        finest(values),
        out.type,
        lambda point: "(if {} then {} else {})".format(*(each.at(point) for each in values)),
        sum(each.cost for each in values) + 1,
        values[1].is_rounded and values[2].is_rounded,
    )


@lowers("clone prims.clone lift_fresh_copy _to_copy prims.convert_element_type")
def _convert(p: Program, out: Meta, x: Value, *_: Any, **options: Any) -> Value:
    return x.converted(out.type).viewed(x.dimensions, lambda point: point)


@lowers("copy.default")
def _copy(p: Program, out: Meta, _: Value, source: Value, non_blocking: bool = False) -> Value:
    return _convert(p, out, source.broadcast(out.shape))


@lowers("full full_like prims.full")
def _full(p: Program, out: Meta, _: Any, value: Any, **options: Any) -> Value:
    return constant(value, out.type, out.shape)


@lowers("scalar_tensor prims.scalar_tensor")
def _scalar(p: Program, out: Meta, value: Any, **options: Any) -> Value:
    return _full(p, out, (), value, **options)


@lowers("empty empty_like empty_strided empty_permuted new_empty new_empty_strided prims.empty_strided")
def _empty(p: Program, out: Meta, *_: Any, **options: Any) -> Value:
    return _full(p, out, (), 0, **options)


@lowers("prims.iota")
def _iota(p: Program, out: Meta, _: Any, start: Any, step: Any, **options: Any) -> Value:
    return Value(plain(out.shape), out.type, lambda at: f"{out.type}({at[0] * step + start})", is_rounded=True)


@lowers("eye")
def _eye(p: Program, out: Meta, *_: Any, **options: Any) -> Value:
    """PyTorch's own rule counts in `uint16`, which not even eager can."""
    return Value(plain(out.shape), out.type, lambda at: f"{out.type}({at[0]} == {at[1]})", 1, True)


def kept(seed: Value, point: Point, shape: Sequence[Any], rate: float) -> str:
    """Whether dropout keeps a point."""
    return f"(random({bare(seed.at([Index()] * len(seed.shape)))}, {Index.joined(point, shape)}) >= {rate})"


@lowers("native_dropout")
def _dropout(p: Program, out: Sequence[Meta], x: Value, rate: float, is_training: bool | None) -> list[Value]:
    if is_training is False or rate == 0:
        return [_convert(p, out[0], x), constant(True, "bool", x.shape)]
    seed = p.new_seed()
    mask = p.define(Value(x.dimensions, "bool", lambda at: kept(seed, at, x.shape, rate), is_rounded=True), "kept")
    return [pointwise(p, out[0], "x * y * z", x, mask, 1 / (1 - rate) if rate < 1 else 0), mask]


@lowers("bernoulli.p")
def _bernoulli(p: Program, out: Meta, _: Value, rate: float) -> Value:
    """What stochastic depth and the dropout of whole channels draw."""
    seed = p.new_seed()
    drawn = Value(plain(out.shape), "bool", lambda at: kept(seed, at, out.shape, 1 - rate), is_rounded=True)
    return p.define(drawn, "drawn").converted(out.type)
