"""Each way of finding ranks gives NumPy's answer, on ties, NaN, signed zeros and the ends of each type."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pytest
from tool import Tool

TYPES = {"f32": np.float32, "f16": np.float16, "f64": np.float64, "i8": np.int8, "i32": np.int32, "i64": np.int64}
# Counted, sorted by one block, and sorted by digits.
LENGTHS = [50, 2500, pytest.param(9000, marks=pytest.mark.spread(3))]


def values(type: str, length: int) -> Any:
    random, kind = np.random.default_rng(length), TYPES[type]
    if type.startswith("i"):
        ends = np.iinfo(kind)
        pool = np.concatenate([[ends.min, ends.max, 0, -1] * 9, random.integers(ends.min, ends.max, length // 4)])
    else:
        special = [np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, np.finfo(kind).smallest_subnormal]
        pool = np.concatenate([special * 2, random.normal(size=length // 4)])
    return random.choice(pool.astype(kind), (2, length))


def ranks(x: Any, keep: Any) -> Any:
    falling = ~x if x.dtype.kind == "i" else -np.nan_to_num(x, nan=0, posinf=np.inf, neginf=-np.inf)
    return np.where(keep, np.lexsort((falling, x == x, ~keep)).argsort(-1), x.shape[-1])


@pytest.mark.parametrize("length", LENGTHS)
@pytest.mark.parametrize("type", TYPES)
def test_ranks(tool_for: Callable[[str], Tool], device: str, type: str, length: int) -> None:
    tool = tool_for(f"""kernel f(x: {type}[R, C], keep: bool[R, C]) -> (y: i32[R, C]) {{
        y[r, c] = rank[c where keep[r, c]](x[r, c]) }}""")
    inputs = {"x": values(type, length), "keep": np.random.default_rng(0).random((2, length)) < 0.8}
    for where in (device, "reference"):
        np.testing.assert_array_equal(tool.run(where, {}, inputs, ["y"])["y"], ranks(*inputs.values()))


@pytest.mark.parametrize(
    ("question", "length", "sorts"),
    [
        ("rank < 20", 9000, 3),
        ("20 < rank", 9000, 3),
        ("rank <= k[r]", 9000, 0),
        ("k[r] <= rank", 300, 1),
        ("rank < k[r]", 300, 1),
    ],
)
def test_bounds_on_a_rank(tool_for: Callable[[str], Tool], device: str, question: str, length: int, sorts: int) -> None:
    test = question.replace("rank", "rank[c where keep[r, c]](x[r, c])")
    tool = tool_for(f"kernel f(x: f32[R, C], keep: bool[R, C], k: i32[R]) -> (y: bool[R, C]) {{ y[r, c] = {test} }}")
    assert [each["form"] for each in tool.explain({"R": 2, "C": length})["launches"]].count("sort") == sorts
    x, keep = values("f32", length), np.random.default_rng(0).random((2, length)) < [[0.8], [0.002]]
    for k in np.int32([[length // 3, 8], [-1, 2**31 - 1]]):
        want = eval(question, {"rank": ranks(x, keep), "k": k.astype(np.int64)[:, None], "r": ...})
        np.testing.assert_array_equal(tool.run(device, {}, {"x": x, "keep": keep, "k": k}, ["y"])["y"], want)


@pytest.mark.parametrize("length", [5, 64, 100, pytest.param(9000, marks=pytest.mark.spread(2))])
@pytest.mark.parametrize(("type", "sign"), [("f32", ""), ("f32", "-"), ("i32", ""), ("i32", "~"), ("i8", "")])
def test_a_sort_keeps_each_value(
    tool_for: Callable[[str], Tool], device: str, type: str, sign: str, length: int
) -> None:
    tool = tool_for(f"""kernel f(x: {type}[R, C]) -> (y: {type}[R, C]) {{
        y[r, n] = max[c where rank[c]({sign}x[r, c]) == n](x[r, c]) }}""")
    x = np.tile(values(type, length), (1 if length > 100 else 19, 1))
    want = np.take_along_axis(x, ranks(eval(f"{sign}x"), np.ones(x.shape, bool)).argsort(-1), -1)
    got = tool.run(device, {}, {"x": x}, ["y"])["y"]
    np.testing.assert_array_equal(got, want)
    assert (np.signbit(got) == np.signbit(want))[want == 0].all()
