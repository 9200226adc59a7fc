"""Every operator, function and cast, in every type, on the values where they go wrong."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pytest
from tool import Tool

REALS = ["f64", "f32", "tf32", "f16", "bf16", "e4m3", "e5m2"]
RANGES = {"i64": (-(2**63), 2**63 - 1), "i32": (-(2**31), 2**31 - 1), "i16": (-32768, 32767), "i8": (-128, 127)}
RANGES |= {"u8": (0, 255), "bool": (0, 1), "i4": (-8, 7), "u4": (0, 15), "b1": (0, 1)}
STORED = [*REALS, "i64", "i32", "i16", "i8", "u8", "bool"]

# Ties and near-ties of each narrow type, the ends of ranges, and subnormals.
MAGNITUDES = [0, 0.3, 0.5, 1, 1.0625, 1.125, 1.5, 2, 2.5, 3, 1 + 2**-8, 1 + 2**-8 + 2**-40, 1 + 2**-11, 7, 88.5, 127.5]
MAGNITUDES += [255.9, 448, 465, 32767.5, 57344, 61440, 65520, 2**31, 2**63, 3e37, 1e300, 2**-10, 2**-17, 2**-25, np.inf]
WHOLE = [0, 1, 2, 3, 7, 8, 31, 32, 33, 63, 64, 127, 128, 255, 256, 257, 2049, 32767, 32768, 65520, 2**24 + 2**16 + 1]
WHOLE += [2**31 - 1, 2**31, 2**32 + 1, 2**53 + 1, 2**62 + 2**54 + 1, 2**63 - 1, 2**63]

COMPARISONS = ["a < b", "a <= b", "a == b", "a != b", "a > b or not b >= 1", "if a < 0 then a else b"]
SHARED = ["a + b", "a - b", "a * b", "a // b", "a % b", "-a", "abs(a)", "min(a, b)", "max(a, b)", "clamp(a, b, 7)"]
SHARED += [
    "a ** b",
    "a ** 2",
    "a ** 3",
    "a // 4",
    "a % 4",
    "a // -3",
    "a % -3",
    "a * 0",
    "a + 0",
    "a + (i - j)",
    *COMPARISONS,
]
FUNCTIONS = (
    "exp exp2 log log2 log1p sqrt rsqrt sin cos tanh erf floor ceil round isnan relu sigmoid silu gelu gelu_tanh"
)
OF_REALS = [*SHARED, "a / b", "a / 3", "a ** 0.5", "a ** -1", "2 ** a", *(f"{name}(a)" for name in FUNCTIONS.split())]
OF_INTEGERS = [*SHARED, "a & b", "a | b", "a ^ b", "~(a + 0)", "a << b", "a >> b", "a << 31", "a >> 70", "popcount(a)"]
OF_INTEGERS += ["round(a)", "relu(a)", "(a + j) // (i + 1)", "(i - j) % (b + 0)", "(i - 9) // 4 + (j - 9) % 4"]


def corners(type: str) -> Any:
    if type in REALS:
        return np.array([*MAGNITUDES, *(-float(each) for each in MAGNITUDES), np.nan])
    low, high = RANGES[type]
    return np.array([each for each in sorted({*WHOLE, *(-each for each in WHOLE)}) if low <= each <= high])


def program(type: str, equations: list[tuple[str, str]], indices: str) -> str:
    """`equations` are the outputs' types and values, over `a` at `i` and `b` at `j`."""
    shape = ", ".join("N" for _ in indices.split(","))
    outputs = ", ".join(f"y{n}: {result}[{shape}]" for n, (result, _) in enumerate(equations))
    defs = "".join(f"def rule{n}(a, b, i, j) = {value}\n" for n, (_, value) in enumerate(equations))
    last = indices[-1]
    body = "".join(f"  y{n}[{indices}] = rule{n}(x[i], x[{last}], i, {last})\n" for n in range(len(equations)))
    return f"{defs}kernel corners(x: {type}[N]) -> ({outputs}) {{\n{body}}}\n"


@pytest.mark.parametrize("arch", ["sm_90a", "sm_80"])
@pytest.mark.parametrize("type", [*REALS, *RANGES])
def test_casts(tool_for: Callable[[str], Tool], device: str, type: str, arch: str) -> None:
    equations = [(result, f"{result}(a)") for result in STORED]
    equations += [("f64", f"{middle}(a)") for middle in STORED]
    tool_for(program(type, equations, "i")).verify(device, {}, "--arch", arch, inputs={"x": corners(type)})


@pytest.mark.parametrize(
    ("type", "result"),
    [("f64", "f64"), ("f32", "f32"), ("bf16", "bf16"), ("e5m2", "f16"), ("i64", "i64"), ("i32", "i64"), ("u8", "i16")],
)
def test_operators_and_functions(tool_for: Callable[[str], Tool], device: str, type: str, result: str) -> None:
    equations = [(result, value) for value in (OF_REALS if type in REALS else OF_INTEGERS)]
    tool_for(program(type, equations, "i, j")).verify(device, {}, inputs={"x": corners(type)})


@pytest.mark.parametrize("length", [2, 70])
@pytest.mark.parametrize("type", ["f64", "f32", "f16", "i64", "i32", "u8", "b1"])
def test_reducers(tool_for: Callable[[str], Tool], device: str, type: str, length: int) -> None:
    """Each row is mostly 1, with two corners in it. Its mask keeps all, some or none."""
    result = "f64" if type in REALS else "i64"
    reducers = dict.fromkeys(["sum", "prod", "max", "min"], result) | {"mean": "f64", "argmax": "i32", "argmin": "i32"}
    outputs = ", ".join(f"{name}s: {each}[R]" for name, each in reducers.items())
    body = "".join(f"  {name}s[r] = {name}[c where keep[r, c]](x[r, c])\n" for name in reducers)
    body += "  y[r, c] = softmax[c where keep[r, c]](x[r, c])\n"
    tool = tool_for(f"kernel reducers(x: {type}[R, C], keep: bool[R, C]) -> ({outputs}, y: f32[R, C]) {{\n{body}}}\n")
    random, rows = np.random.default_rng(0), 200
    values = corners(type)
    # The order of a sum or a product decides whether it overflows.
    values = values[~((abs(values) > 1e18) & np.isfinite(values))] if type in REALS else values
    x = np.ones((rows, length), values.dtype)
    for _ in range(2):
        x[np.arange(rows), random.integers(length, size=rows)] = random.choice(values, rows)
    keep = random.random(x.shape) < random.choice([0, 0.5, 1, 1], (rows, 1))
    tool.verify(device, {}, inputs={"x": x, "keep": keep})
