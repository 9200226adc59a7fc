"""Division and untyped integers, bit for bit against NumPy, on each device and in the reference."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pytest
from tool import Tool

f32, i32 = np.float32, np.int32
Check = Callable[[str, dict[str, Any], dict[str, Any]], None]


@pytest.fixture
def check(tool_for: Callable[[str], Tool], device: str) -> Check:
    def compare(source: str, inputs: dict[str, Any], expected: dict[str, Any]) -> None:
        for each in (device, "reference"):
            for name, got in tool_for(source).run(each, {}, inputs, list(expected)).items():
                want = np.asarray(expected[name])
                np.testing.assert_array_equal(got, want, err_msg=f"{name} on {each}")
                assert (np.signbit(got) == np.signbit(want))[want == 0].all(), f"the zeros of {name} on {each}"

    return compare


def test_quotients_that_are_shown_or_decide(check: Check) -> None:
    source = """kernel f(x: f32[R, C], s: f32[R]) -> (
        shown: f32[R, C], low: bf16[R, C], byte: u8[R, C], power: f32[R, C], hits: i32[R], average: f32[R]) {
      shown[r, c] = x[r, c] / s[r]
      low[r, c] = floor(x[r, c] / s[r])
      byte[r, c] = u8(x[r, c] / max[j](x[r, j]) * 255)
      power[r, c] = floor(sqrt(x[r, c] / s[r]))
      hits[r] = sum[c where x[r, c] / s[r] == c](1)
      average[r] = mean[c](x[r, c]) }"""
    # The last two divisors have no finite reciprocal.
    s = np.array([*range(1, 128), 41 * 2.0**-145, 2.0**-149], f32)
    whole = np.tile(np.arange(41, dtype=f32), (len(s), 1))
    x = whole * s[:, None]
    expected = {"shown": whole, "low": whole, "byte": (whole / f32(40) * f32(255)).astype(np.uint8)}
    expected |= {"power": np.floor(np.sqrt(whole)), "hits": np.full(len(s), 41), "average": 20 * s}
    check(source, {"x": x, "s": s}, expected)


def test_a_quotient_by_the_root_of_a_subnormal(tool_for: Callable[[str], Tool], device: str) -> None:
    source = "kernel f(x: f32[N]) -> (sign: bf16[N]) { sign[i] = x[i] / sqrt(x[i] * x[i]) }"
    x = f32([2.0**-70, -(2.0**-64), 3, -1e10])
    np.testing.assert_array_equal(tool_for(source).run(device, {}, {"x": x}, ["sign"])["sign"], np.sign(x))


def test_quotients_after_a_product_and_through_a_stored_temporary(check: Check) -> None:
    source = """kernel f(A: bf16[N, N], B: bf16[N, N]) -> (C: i32[N, N]) {
      q[m, n] = sum[k](A[m, k] * B[k, n]) / 41
      C[m, n] = i32(q[m, n]) + sum[k](i32(q[k, m]) * (k == n)) }"""
    a, b = (np.random.default_rng(seed).integers(0, 4, (64, 64)) for seed in (0, 1))
    check(source, {"A": f32(a * 41), "B": f32(b)}, {"C": a @ b + (a @ b).T})


def test_quotients_in_a_recurrence_and_a_scatter(check: Check) -> None:
    source = """kernel f(x: f32[N]) -> (total: f32[N], count: i32[N]) {
      total[i] = (total[i - 1] ?? 0) + floor(x[i] / 41)
      count[b] = sum[i where i32(x[i] / 41) == b](1) }"""
    whole = np.arange(300)
    check(source, {"x": f32(41 * whole)}, {"total": np.cumsum(whole), "count": np.ones(300)})


@pytest.mark.parametrize(("type", "dtype"), [("f32", np.float32), ("f64", np.float64)])
def test_real_floor_division_and_remainder(check: Check, type: str, dtype: Any) -> None:
    source = f"""kernel f(x: {type}[N]) -> (q: {type}[N, N], r: {type}[N, N]) {{
      q[i, j] = x[i] // x[j]
      r[i, j] = x[i] % x[j] }}"""
    magnitudes = dtype([0, 1e-42, 1e-20, 0.01, 0.1, 0.3, 0.7, 1, 2, 3, 4.9, 41, 1e6, 2**24 - 1, 1e9, 3e38, np.inf])
    x = np.concatenate([magnitudes, -magnitudes, dtype([np.nan])])
    with np.errstate(all="ignore"):
        check(source, {"x": x}, {"q": x[:, None] // x, "r": x[:, None] % x})


def test_untyped_integers_wrap_and_compare_exactly(check: Check) -> None:
    n = np.array([-(2**31), -7, 0, 1, 12345, 2**31 - 1], i32)
    v, wide = (np.arange(12)[:, None] - 5) * 1103515245, n.astype(np.int64)
    low = v.astype(i32)
    rules = {
        "v + n": low + n,
        "n * v": n * low,
        "(v ^ n) >> 16": (low ^ n) >> 16,
        "n - (if n > 0 then v else 1)": n - np.where(n > 0, low, i32(1)),
        "n + size * 1103515245": n + np.int64(6 * 1103515245).astype(i32),
        "n + i32(v)": n + v.clip(-(2**31), 2**31 - 1).astype(i32),
        "v == n": v == wide,
        "v <= n": v <= wide,
        "n <= v": wide <= v,
        "(v + n) * (n < v)": (low + n) * (wide < v),
        "n < 5000000000": True,
        "min(v, n)": np.minimum(v, wide),
        "max(n, v, 0)": np.maximum(v, wide).clip(0),
        "clamp(v, n, 7)": np.minimum(np.maximum(v, wide), 7),
        "max(v, n) + n": np.maximum(v, wide).astype(i32) + n,
    }
    defs = "".join(f"def rule{k}(v, n, size) = {rule}\n" for k, rule in enumerate(rules))
    outputs = ", ".join(f"y{k}: i64[12, N]" for k in range(len(rules)))
    body = "".join(f"y{k}[i, j] = rule{k}((i - 5) * 1103515245, x[j], N)\n" for k in range(len(rules)))
    expected = {f"y{k}": np.broadcast_to(want, (12, 6)).astype(np.int64) for k, want in enumerate(rules.values())}
    check(f"{defs}kernel f(x: i32[N]) -> ({outputs}) {{\n{body}}}", {"x": n}, expected)


def test_whole_powers_are_whole(check: Check) -> None:
    source = """kernel f(x: f64[M], y: f64[N]) -> (wide: i64[M, N], narrow: i64[M, N], real: f64[M]) {
      wide[m, n] = i64(x[m] ** y[n])
      narrow[m, n] = i64(f32(x[m]) ** f32(y[n]))
      real[m] = (x[m] * 0 + 2) ** (y[0] - 2) }"""
    x, y = np.arange(-9.0, 10), np.arange(6.0)
    check(source, {"x": x, "y": y}, {"wide": x[:, None] ** y, "narrow": x[:, None] ** y, "real": np.full(len(x), 0.25)})
