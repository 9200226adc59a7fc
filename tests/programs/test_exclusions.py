"""An excluded term has no effect, whatever it holds and whichever path computes it. The answers are NumPy's."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pytest
from tool import Tool

ToolFor = Callable[[str], Tool]
PATHS = ["", "--arch sm_80"]


def whole(*shape: int) -> Any:
    """Values that every type holds, so that products are exact."""
    return np.random.default_rng(sum(shape)).integers(-3, 4, shape).astype(np.float32)


def weighted(weights: Any, keep: Any, values: Any) -> Any:
    """The sum over j of weights[..., i, j] * values[..., j, d], where keep[..., i, j]."""
    with np.errstate(invalid="ignore"):
        terms = weights[..., None] * values[..., None, :, :].astype(np.float64)
        return np.where(np.broadcast_to(keep, weights.shape)[..., None], terms, 0).sum(-2)


def softmax(scores: Any, keep: Any = True) -> Any:
    scores = np.where(keep, scores, -np.inf)
    top = scores.max(-1, keepdims=True)
    powers = np.exp(scores - np.where(np.isfinite(top), top, 0))
    return powers / np.maximum(powers.sum(-1, keepdims=True), 1)


def check(tool: Tool, device: str, flags: str, inputs: dict[str, Any], want: Any, tolerance: float = 0) -> None:
    words = [word for flag in flags.split("--")[1:] for word in f"--{flag.strip()}".split(" ", 1)]
    tool.call("run", {}, "--device", device, f"--out=O={tool.folder}/O.npy", *words, *tool.save(inputs))
    np.testing.assert_allclose(np.load(tool.folder / "O.npy"), want, rtol=0, atol=tolerance)


def attention(where: str, more: str = "", of: str = "bf16", weight: str = "bf16(p[b, i, j])") -> str:
    return f"""kernel f(Q: {of}[B, S, D], K: {of}[B, T, D], V: {of}[B, T, E]{more}) -> (O: f32[B, S, E]) {{
      p[b, i, j] = softmax[j where {where}](sum[d](Q[b, i, d] * K[b, j, d]) / 16)
      O[b, i, e] = sum[j]({weight} * V[b, j, e]) }}"""


ENDS = np.int32([37, 150])
ROW, KEY, END = np.arange(140)[:, None], np.arange(300), ENDS[:, None, None]
HOLES = np.random.default_rng(0).random((2, 300)) < 0.7
MASKS = {
    "length": ("j < n[b]", KEY < END),
    "left padding": ("n[b] <= j", KEY >= END),
    "holes": ("used[b, j]", HOLES[:, None]),
    "causal": ("j <= i", KEY <= ROW),
    "causal in a cache": ("j <= n[b] + i", KEY <= END + ROW),
    "window": ("i - 50 < j <= i", (ROW - 50 < KEY) & (KEY <= ROW)),
}


def check_attention(tool_for: ToolFor, device: str, flags: str, mask: str, width: int = 64, **spelling: str) -> None:
    where, keep = MASKS[mask]
    keep = np.broadcast_to(keep, (2, 140, 300))
    q, k, v = whole(2, 140, 32), whole(2, 300, 32), whole(2, 300, width)
    weights = softmax(q @ k.swapaxes(1, 2) / 16, keep)
    k[~keep.any(1)], v[~keep.any(1)] = np.nan, np.nan
    v[0, 30, 5], v[1, 100, 9] = np.inf, np.nan
    tool = tool_for(attention(where, ", n: i32[B], used: bool[B, T]", **spelling))
    check(tool, device, flags, {"Q": q, "K": k, "V": v, "n": ENDS, "used": HOLES}, weighted(weights, keep, v), 0.03)


@pytest.mark.parametrize("flags", PATHS)
@pytest.mark.parametrize("mask", MASKS)
def test_attention(tool_for: ToolFor, device: str, flags: str, mask: str) -> None:
    check_attention(tool_for, device, flags, mask)


@pytest.mark.parametrize(
    "fields",
    [
        "pingpong=1 overlap=1 warps=8",
        "pingpong=1 overlap=0 warps=8 cluster=2x1",
        "tile=192x64x48 warps=12 pingpong=1 overlap=1",
        "mma=sync copy=tma",
        "mma=wgmma copy=async",
    ],
)
@pytest.mark.parametrize("mask", ["holes", "causal in a cache"])
def test_attention_under_each_kind_of_pipeline(tool_for: ToolFor, device: str, mask: str, fields: str) -> None:
    check_attention(tool_for, device, f"--config {fields}", mask)


@pytest.mark.parametrize(
    "spelling",
    [
        {"weight": "p[b, i, j]"},
        {"weight": "p[b, i, j]", "of": "f32"},
        {"weight": "bf16(-p[b, i, j] * 2) / -2"},
        {"weight": "bf16(p[b, i, j] ?? 0)"},
        {"width": 264},
    ],
    ids=str,
)
@pytest.mark.parametrize("mask", ["length", "causal"])
def test_weights_however_they_are_spelled(tool_for: ToolFor, device: str, mask: str, spelling: Any) -> None:
    check_attention(tool_for, device, "", mask, **spelling)


@pytest.mark.parametrize("mask", MASKS)
def test_the_reference_agrees(tool_for: ToolFor, mask: str) -> None:
    check_attention(tool_for, "reference", "", mask)


@pytest.mark.parametrize("flags", PATHS)
@pytest.mark.parametrize("of", ["bf16", "tf32", "f32", "f64", "e4m3"])
@pytest.mark.parametrize(("a", "b"), [("m, k", "k, n"), ("k, m", "n, k")])
def test_both_operands_are_unused_outside_a_range(
    tool_for: ToolFor, device: str, flags: str, of: str, a: str, b: str
) -> None:
    tool = tool_for(f"""kernel f(A: {of}[G, {a.upper()}], B: {of}[G, {b.upper()}], ends: i32[G]) -> (O: f32[G, M, N]) {{
      O[g, m, n] = sum[k where 11 <= k < ends[g]](A[g, {a}] * B[g, {b}]) }}""")
    x, y, keep = whole(2, 80, 208), whole(2, 208, 96), (np.arange(208) >= 11) & (np.arange(208) < END)
    want = weighted(x, keep, y)
    x.swapaxes(1, 2)[~keep[:, 0]], y[~keep[:, 0]] = np.nan, np.nan
    x, y = (x, y) if a == "m, k" else (x.swapaxes(1, 2), y.swapaxes(1, 2))
    check(tool, device, flags, {"A": x, "B": y, "ends": ENDS}, want)


def test_a_range_from_data_copies_no_operand(tool_for: ToolFor) -> None:
    tool = tool_for("""kernel f(A: bf16[G, M, K], B: bf16[G, K, N], ends: i32[G]) -> (O: f32[G, M, N]) {
      O[g, m, n] = sum[k where k < ends[g]](A[g, m, k] * B[g, k, n]) }""")
    assert tool.explain({"G": 8, "M": 2048, "N": 2048, "K": 2048}, "--arch", "sm_90a")["workspace_bytes"] == 0


@pytest.mark.parametrize("flags", PATHS)
@pytest.mark.parametrize(
    ("of", "rows", "terms"),
    [("bf16", 150, 150), ("f32", 150, 150), ("f64", 70, 70), ("bf16", 3, 9000), ("f32", 2, 5), ("bf16", 70, 74)],
    ids=str,
)
@pytest.mark.parametrize(
    "term",
    [
        "sum[j where (i + j) % 3 > 0](L[i, j] * X[j, n])",
        "sum[j](if (i + j) % 3 == 0 then 0 else X[j, n] * L[i, j])",
    ],
)
def test_a_mask_that_varies_by_row(
    tool_for: ToolFor, device: str, flags: str, of: str, rows: int, terms: int, term: str
) -> None:
    tool = tool_for(f"kernel f(L: {of}[M, K], X: {of}[K, N]) -> (O: f32[M, N]) {{ O[i, n] = {term} }}")
    a, x, keep = whole(rows, terms), whole(terms, 40), (np.arange(rows)[:, None] + np.arange(terms)) % 3 > 0
    a[a == 0], a[~keep], x[1, 3], x[-1, 7] = 1, np.nan, np.inf, np.nan
    check(tool, device, flags, {"L": a, "X": x}, weighted(a, keep, x))


@pytest.mark.parametrize("scale", ["/ n[g]", "* (1 / n[g])", "/ sum[t < K where t < n[g]](1.0)"])
@pytest.mark.parametrize("product", ["A[g, m, k] * B[g, k, c]", "A[g, m, k] + 0 * c"])
def test_an_empty_sum_is_zero(tool_for: ToolFor, device: str, scale: str, product: str) -> None:
    tool = tool_for(f"""kernel f(A: bf16[G, M, K], B: bf16[G, K, N], n: i32[G]) -> (O: f32[G, M, N]) {{
      O[g, m, c] = sum[k where k < n[g]](({product}) {scale}) }}""")
    inputs = {"A": np.ones((2, 70, 64), np.float32), "B": np.ones((2, 64, 40), np.float32), "n": np.int32([0, 32])}
    check(tool, device, "", inputs, np.ones((2, 70, 40)) * [[[0]], [[1]]])


def test_a_masked_product_of_zeros_is_not_empty(tool_for: ToolFor, device: str) -> None:
    tool = tool_for("""kernel f(A: bf16[G, M, K], B: bf16[G, K, N], n: i32[G], s: f32[G]) -> (O: f32[G, M, N]) {
      O[g, m, c] = sum[k where k < n[g]](A[g, m, k] * B[g, k, c] / s[g]) }""")
    inputs = {"A": np.zeros((2, 70, 64), np.float32), "B": np.ones((2, 64, 40), np.float32)}
    inputs |= {"n": np.int32([0, 32]), "s": np.float32([0, 0])}
    check(tool, device, "", inputs, np.ones((2, 70, 40)) * [[[0]], [[np.nan]]])


@pytest.mark.parametrize("term", ["A[m, k] * 0 * A[c, k] / (K - 64)", "exp(A[c, k] - 1000) / sum[j](A[m, j] - 1)"])
def test_zeros_over_a_divisor_of_zero(tool_for: ToolFor, device: str, term: str) -> None:
    tool = tool_for(f"""kernel f(A: bf16[M, K], n: i32[M]) -> (O: f32[M, M]) {{
      O[m, c] = sum[k where k < n[m]]({term}) }}""")
    inputs = {"A": np.ones((2, 64), np.float32), "n": np.int32([0, 32])}
    check(tool, device, "", inputs, np.array([[0, 0], [np.nan, np.nan]]))


def test_a_sum_of_empty_means_is_not_a_number(tool_for: ToolFor, device: str) -> None:
    tool = tool_for("""kernel f(X: f32[M, J, B], n: i32[M]) -> (O: f32[M]) {
      O[m] = sum[b where b < n[m]](mean[j where j < m % 2](X[m, j, b])) }""")
    inputs = {"X": np.ones((4, 8, 3), np.float32), "n": np.int32([0, 0, 2, 2])}
    check(tool, device, "", inputs, np.array([0, 0, np.nan, 2]))


@pytest.mark.parametrize("flags", PATHS)
@pytest.mark.parametrize("stride", [2, 3])
def test_taps_that_a_stride_excludes(tool_for: ToolFor, device: str, flags: str, stride: int) -> None:
    tool = tool_for(f"""kernel f(X: bf16[C, W], F: bf16[C, K, 3]) -> (O: f32[K, {stride} * W]) {{
      O[k, x] = sum[c, s where (x - s) % {stride} == 0]((X[c, (x - s) // {stride}] ?? 0) * F[c, k, s]) }}""")
    x, f = whole(32, 70), whole(32, 24, 3)
    x[3, 20], f[5, 7, 1] = np.nan, np.nan
    want = np.zeros((24, stride * 70 + 2))
    for tap in range(3):
        want[:, tap : tap + stride * 70 : stride] += f[:, :, tap].T @ x
    check(tool, device, flags, {"X": x, "F": f}, want[:, :-2])


def test_a_sum_over_no_extent_is_zero(tool_for: ToolFor, device: str) -> None:
    tool = tool_for(
        "kernel f(A: bf16[M, K], B: bf16[K, N]) -> (O: f32[M, N]) { O[m, n] = sum[k](A[m, k] * B[k, n] / K) }"
    )
    check(tool, device, "", {"A": whole(70, 0), "B": whole(0, 40)}, np.zeros((70, 40)))


@pytest.mark.parametrize("flags", PATHS)
@pytest.mark.parametrize("offset", [0, 90, 1e3, -1e4, 8e6, 2.0**40, -(2.0**100), 3e38])
def test_exponentials_of_scores_of_any_size(tool_for: ToolFor, device: str, flags: str, offset: float) -> None:
    tool = tool_for("""kernel f(X: bf16[M, K], W: bf16[N, K]) -> (O: f32[M]) {
      z[m, n] = sum[k](X[m, k] * W[n, k])
      O[m] = sum[n](exp(z[m, n] - max[t](z[m, t]))) }""")
    x, w = whole(70, 32) % 2, whole(300, 32) % 2
    # Beside a huge offset nothing else counts, and the scores are equal.
    x[:, 1:] *= abs(offset) < 1e7
    x[:, 0], w[:, 0] = (np.float32(offset).view(np.uint32) & 0xFFFF0000).view(np.float32), 1
    z = x.astype(np.float64) @ w.T
    want = np.exp(z - z.max(1, keepdims=True)).sum(1)
    check(tool, device, flags, {"X": x, "W": w}, want, 2e-5 * want.max())


@pytest.mark.parametrize("of", ["f32", "i32"])
@pytest.mark.parametrize("second", ["A[k, i] * B[k, j]", "A[i, k] * B[j, k]", "A[k, i] * B[j, k]"])
def test_products_that_read_an_axis_in_two_ways(tool_for: ToolFor, device: str, of: str, second: str) -> None:
    tool = tool_for(f"""kernel f(A: {of}[N, N], B: {of}[N, N]) -> (O: {of}[N, N]) {{
      O[i, j] = sum[k](A[i, k] * B[j, k] * 2) - sum[k](A[i, k] * B[k, j]) * sum[k]({second}) }}""")
    a, b = (whole(72, n)[:, :72].astype(np.int32 if of == "i32" else np.float32) for n in (72, 73))
    other = (a.T if "A[k" in second else a) @ (b.T if "B[j" in second else b)
    check(tool, device, "", {"A": a, "B": b}, 2 * a @ b.T - (a @ b) * other)


def test_a_tile_that_serves_many_steps_is_cleared_between_them(tool_for: ToolFor, device: str) -> None:
    tool = tool_for("""kernel f(X: e4m3[M, N], W: e4m3[K, H, N]) -> (Y: f32[M, K]) {
      Y[m, k] = sum[h, n where n % 3 == 1](X[m, n] * W[k, h, n]) }""")
    tool.verify(device, {"M": 200, "N": 48, "K": 16, "H": 5}, "--config", "tile=128x16x64 warps=8")


def test_an_empty_sum_fetches_nothing_of_an_empty_tensor(tool_for: ToolFor, device: str) -> None:
    tool = tool_for("""kernel f(X: f16[M, J], W: f16[N, J, H]) -> (Y: bf16[N, M]) {
      Y[n, m] = sum[h, j]((X[m + h, j] ?? 0) * (W[n, 0, h] ?? 0)) }""")
    tool.verify(device, {"M": 136, "N": 264, "H": 4, "J": 0})


@pytest.mark.parametrize("expert", ["key[m]", "0", "T - 1"])
def test_an_empty_tensor_gives_its_default(tool_for: ToolFor, device: str, expert: str) -> None:
    tool = tool_for(f"""kernel f(key: i32[M], X: bf16[M, K], W: bf16[E, K, N], bias: f32[T]) -> (O: f32[M, N]) {{
      O[m, n] = sum[k](X[m, k] * (W[{expert}, k, n] ?? 0)) + bias[0] }}""")
    inputs = {"key": np.zeros(136, np.int32), "X": whole(136, 48), "W": whole(0, 48, 131), "bias": np.float32([7])}
    check(tool, device, "", inputs, np.full((136, 131), 7))


def test_an_operand_that_sizes_exclude_whole(tool_for: ToolFor, device: str) -> None:
    tool = tool_for("""kernel f(X: f64[M, H, K], by: i64[M], W: bf16[N, H, K]) -> (Y: f64[M, N]) {
      rounded[m, h, k] = f64(bf16(X[m, h, k]))
      Y[m, n] = sum[h, k]((rounded[m + by[m], h, k] ?? 0) * W[n, h, k]) }""")
    tool.verify(device, {"M": 264, "N": 128, "H": 0, "K": 0})


@pytest.mark.parametrize("flags", PATHS)
@pytest.mark.parametrize("of", ["f32", "bf16"])
def test_a_tile_that_one_step_excludes_serves_the_next(tool_for: ToolFor, device: str, flags: str, of: str) -> None:
    tool = tool_for(f"""kernel f(X: {of}[M, K], W: {of}[H, N, K]) -> (O: f32[M, N]) {{
      O[m, n] = sum[h, k]((if h % 2 == 1 then X[m, k] else 0) * W[h, n, k]) }}""")
    x, w = whole(70, 16), whole(4, 24, 16)
    check(tool, device, flags, {"X": x, "W": w}, x @ w[1::2].sum(0).T)
