"""Reductions keyed by data."""

from pathlib import Path

import numpy as np
import pytest
from runs import Program, integers

pytestmark = pytest.mark.usefixtures("folder")

SCHEDULES = ["warps=2 bins=shared", "warps=2 bins=global"]
CLUSTER = "warps=2 cluster=1x2 bins=shared"


@pytest.mark.parametrize("bins", [3, 1000, 130001])
@pytest.mark.parametrize("skew", [0, 0.5, 1])
def test_histograms(root: Path, samples: Path, bins: int, skew: float) -> None:
    x = np.where(integers(0, 99, 9001) < 100 * skew, bins - 1, integers(-2, bins + 1, 9001))
    program = Program(root, samples / "histogram.hd", {"x": x}, f"-D BINS={bins}")
    for schedule in (*SCHEDULES, CLUSTER):
        want = np.bincount(x[(x >= 0) & (x < bins)], minlength=bins)
        np.testing.assert_array_equal(program.run("count", "--config", schedule), want, err_msg=schedule)


def test_two_keys_with_weights_a_batch_and_a_condition(root: Path) -> None:
    source = """kernel f(x: u8[B, N], y: i64[B, N], w: i64[N]) -> (h: i64[P, B, Q]) {
      h[p, b, q] = sum[i where x[b, i] // 16 == p and q - 2 == y[b, i] and i % 3 != 0](w[i] * (p + 1))
    }"""
    y = integers(-4, 6, 3, 2000, dtype=np.int64)
    y[:, ::7] += 2**32
    inputs = {"x": integers(0, 255, 3, 2000), "y": y, "w": integers(0, 2**40, 2000, dtype=np.int64)}
    program = Program(root, source, inputs, "-D P=13 -D Q=7")
    assert "scatter" in program.forms()
    program.check("h", *SCHEDULES)


@pytest.mark.parametrize("kind", ["i32", "i64", "f32"])
@pytest.mark.parametrize(
    ("position", "is_scatter"),
    [
        ("(z * H + y) * W + x", True),
        ("x * D * H + z + D * y - 7", True),
        ("y * W + x", True),
        ("y * (W + 1) + x", False),
        ("y * W - x", False),
        ("y + x", False),
    ],
)
def test_a_key_that_counts_through_several_indices(root: Path, kind: str, position: str, is_scatter: bool) -> None:
    source = f"""kernel f(key: {kind}[N], v: i32[N]) -> (h: i32[D, H, W]) {{
      h[z, y, x] = sum[i where key[i] == {position}](v[i] + x * y)
    }}"""
    key = integers(-20, 130, 2000, dtype=np.int64)
    if kind == "i64":
        key[::7] += 5 * 7 * 2**32
    inputs = {"key": key / 2 if kind == "f32" else key, "v": integers(1, 99, 2000)}
    program = Program(root, source, inputs, "-D D=3 -D H=5 -D W=7")
    assert ("scatter" in program.forms()) == is_scatter
    program.check("h")


@pytest.mark.parametrize("kind", ["i32", "i64", "f32", "f64"])
def test_extremes(root: Path, kind: str) -> None:
    source = f"""kernel f(key: f32[N], x: {kind}[N]) -> (low: {kind}[S], high: {kind}[S]) {{
      low[s] = min[i where key[i] == s](x[i])
      high[s] = max[i where key[i] == s](x[i])
    }}"""
    key, x = integers(-2, 600, 1500) / 2, integers(-999, 999, 1500, dtype=float)
    key[5] = np.nan
    if kind.startswith("f"):
        x[:300:50], x[1:300:50], x[2:300:50], x[3:300:50] = np.nan, -np.nan, np.inf, -np.inf
    program = Program(root, source, {"key": key, "x": x}, "-D S=310")
    assert program.forms().count("scatter") == 2
    program.check("low high", *SCHEDULES)
    if kind.endswith("32"):
        program.check("low high", CLUSTER)
    else:
        with pytest.raises(AssertionError, match="a cluster can share only 32-bit"):
            program.run("low", "--config", CLUSTER)


def test_segment_sums_and_means(root: Path, samples: Path) -> None:
    inputs = {"x": integers(-9, 9, 300, 37), "segment": integers(-1, 12, 300)}
    Program(root, samples / "segment_sum.hd", inputs, "-D S=11").check("y", *SCHEDULES)
    source = """kernel f(x: f32[N, D], segment: i32[N]) -> (y: bf16[S, D], place: i32[S, D]) {
      y[s, d] = mean[i where segment[i] == s](x[i, d])
      place[s, d] = argmax[i where segment[i] == s](x[i, d])
    }"""
    program = Program(root, source, inputs, "-D S=15")
    assert program.forms().count("scatter") == 3
    program.command("run", "--verify")


@pytest.mark.parametrize(("kind", "dtype"), [("f32", np.float32), ("f64", np.float64)])
def test_deterministic_sums_do_not_depend_on_the_order(root: Path, kind: str, dtype: type) -> None:
    source = f"kernel f(key: i32[N], x: {kind}[N]) -> (y: {kind}[S]) {{ y[s] = sum[i where key[i] == s](x[i]) }}"
    random, limits = np.random.default_rng(1), np.finfo(dtype)
    key = integers(0, 8, 3000)
    scales = np.array([1, 1e-20, 1e20, limits.tiny * 2**10, limits.max / 2**14, 1, 1, 1, 1])
    x = (random.standard_normal(3000) * scales[key]).astype(dtype)
    key[:5], x[:5] = [5, 6, 7, 7, 8], [np.inf, -np.inf, np.inf, -np.inf, np.nan]
    want = np.zeros(10, np.longdouble)
    with np.errstate(invalid="ignore"):
        np.add.at(want, key, x)

    results = []
    for schedule in SCHEDULES:
        order = random.permutation(3000)
        program = Program(root, source, {"key": key[order], "x": x[order]}, "-D S=10 --deterministic")
        results.append(program.run("y", "--config", schedule))
    assert len({result.tobytes() for result in results}) == 1
    np.testing.assert_allclose(results[0], want.astype(dtype), rtol=2 * float(limits.eps))
