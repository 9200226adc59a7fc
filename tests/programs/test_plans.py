"""Plans that only pay at size: each is really taken, and is right."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from catalogue import Sizes, parse_sizes
from tool import Tool, ToolError

SAMPLES = Path(__file__).parents[2] / "samples"
ToolFor = Callable[[str], Tool]
#: What pays on a whole card at large sizes pays here at small ones.
SMALL_CARD = ("--max-sms", "4")


def launches_of(tool: Tool, sizes: Sizes, *flags: str, card: tuple[str, str] = SMALL_CARD) -> list[Any]:
    return list(tool.explain(sizes, "--arch", "sm_90a", *card, *flags)["launches"])


def count_notes(launches: list[Any], start: str) -> int:
    return sum(note.startswith(start) for launch in launches for note in launch["notes"])


DECODE = """kernel k(Q: bf16[B, G, D], K: bf16[B, T, D], V: bf16[B, T, D], first: i32[B], end: i64[B])
    -> (O: bf16[B, G, D]) {
  p[b, g, j] = softmax[j where first[b] <= j < end[b]](sum[d](Q[b, g, d] * K[b, j, d]) / sqrt(D))
  O[b, g, d] = sum[j](bf16(p[b, g, j]) * V[b, j, d])
}"""


@pytest.mark.parametrize(
    ("first", "end"),
    [
        ([0, 0, 0], [2100, 3, 700]),
        ([5, 2000, -(2**31)], [0, 2**62, -7]),
        ([0, 0, 0], [0, 0, 0]),
        ([1, 2, 3], [2100] * 3),
    ],
)
def test_a_work_list_takes_any_lengths(tool_for: ToolFor, device: str, first: list[int], end: list[int]) -> None:
    tool, sizes = tool_for(DECODE), parse_sizes("B=3 G=2 D=32 T=2100")
    assert count_notes(launches_of(tool, sizes), "deals the parts") == 1
    tool.verify(device, sizes, inputs={"first": np.array(first), "end": np.array(end)})


@pytest.mark.parametrize("flags", [(), ("--config", "pingpong=1"), ("--config", "copy=async")])
def test_latent_attention_has_one_tile_for_keys_and_values(tool_for: ToolFor, device: str, flags: tuple[str]) -> None:
    tool, sizes = tool_for((SAMPLES / "attention_latent.hd").read_text()), parse_sizes("B=2 H=70 T=200")
    flags = ("--config", " ".join(["tile=64x512x64", *flags[1:]]))
    assert "read C: j, d in the tile of another read" in tool.call("compile", sizes, "--emit", "mapping", *flags)
    tool.verify(device, sizes, *flags, inputs={"len": np.array([200, 77])})


MASKED = """kernel k(Q: bf16[H, S, D], K: bf16[H, T, D], V: bf16[H, T, D], mask: bool[S, T], used: bool[T])
    -> (O: bf16[H, S, D], P: bf16[H, S, D]) {
  p[h, i, j] = softmax[j where mask[i, j] and used[j]](sum[d](Q[h, i, d] * K[h, j, d]) / sqrt(D))
  O[h, i, d] = sum[j](bf16(p[h, i, j]) * V[h, j, d])
  q[h, i, j] = softmax[j where mask[i, j] and used[j]](sum[d](O[h, i, d] * K[h, j, d]) / sqrt(D))
  P[h, i, d] = sum[j](bf16(q[h, i, j]) * V[h, j, d])
}"""


@pytest.mark.parametrize("pattern", ["causal", "band", "random", "none"])
def test_a_mask_in_memory_bounds_the_loop(tool_for: ToolFor, device: str, pattern: str) -> None:
    tool, sizes = tool_for(MASKED), parse_sizes("H=8 S=330 T=400 D=64")
    # Both layers use the same two tables.
    assert count_notes(launches_of(tool, sizes), "finds the steps") == 2
    i, j = np.ogrid[:330, :400]
    random = np.random.default_rng(0)
    masks = {"causal": j <= i, "band": (abs(j - i) < 150) & (j != 201), "none": i + j < 0}
    mask = masks.get(pattern, random.random((330, 400)) < 0.5)
    v = random.standard_normal((8, 400, 64))
    v[:, 390:] = np.nan
    tool.verify(device, sizes, inputs={"mask": mask, "used": np.arange(400) < 390, "V": v.astype(np.float32)})


NORM = """kernel k(X: f32[R, C]) -> (var: f32[C], Y: f32[R, C]) {
  mu[c] = mean[r](X[r, c])
  var[c] = mean[r]((X[r, c] - mu[c]) ** 2)
  Y[r, c] = (X[r, c] - mu[c]) * rsqrt(var[c] + 1e-5)
}"""


def test_a_variance_shares_the_pass_of_its_mean(tool_for: ToolFor, device: str) -> None:
    tool, sizes = tool_for(NORM), parse_sizes("R=40000 C=8")
    assert ".f64" in tool.call("compile", sizes, "--emit", "ptx", "--max-sms", "4")
    x = np.random.default_rng(0).standard_normal((40000, 8)).astype(np.float32)
    x[:, 0] += 300
    x[:, 1], x[0, 2], x[5, 3] = 0.5, 1e6, np.inf
    got = tool.run(device, sizes, {"X": x}, ["var", "Y"])["var"]
    with np.errstate(invalid="ignore"):
        np.testing.assert_allclose(got, x.astype(np.float64).var(0), rtol=1e-5)


BACKWARD = """kernel k(X: bf16[R, C], dY: bf16[R, C], gain: f32[C], scale: f32[R])
    -> (dX: bf16[R, C], dgain: f32[C], dbias: f32[C]) {
  along[r] = mean[c](dY[r, c] * gain[c] * X[r, c])
  dX[r, c] = (dY[r, c] * gain[c] - X[r, c] * along[r]) * scale[r]
  dgain[c] = sum[r](dY[r, c] * X[r, c] * scale[r])
  dbias[c] = sum[r](dX[r, c])
}"""


@pytest.mark.parametrize("shape", ["R=3001 C=768", "R=700 C=4096", "R=9000 C=100"])
def test_one_launch_reduces_along_both_axes(tool_for: ToolFor, device: str, shape: str) -> None:
    tool, sizes = tool_for(BACKWARD), parse_sizes(shape)
    assert "totals" in [launch["form"] for launch in launches_of(tool, sizes)]
    tool.verify(device, sizes, *SMALL_CARD)


def test_rescaling_may_lag_behind_the_maximum(tool_for: ToolFor, device: str) -> None:
    source = """kernel k(Q: bf16[S, D], K: bf16[T, D], V: bf16[T, D], rise: f32[T])
        -> (top: f32[S], total: f32[S], O: bf16[S, D]) {
      s[i, j] = sum[d](Q[i, d] * K[j, d]) / 8 + rise[j]
      top[i] = max[j](s[i, j])
      total[i] = sum[j](exp(s[i, j] - top[i]))
      O[i, d] = sum[j](bf16(softmax[j](s[i, j])) * V[j, d])
    }"""
    for slope in (0.004, 0.03, -0.03):
        rise = np.arange(900, dtype=np.float32) * slope
        tool_for(source).verify(device, parse_sizes("S=70 T=900 D=32"), inputs={"rise": rise})


ONE_SM = ("--max-sms", "1")
ATTEND = """kernel k(Q: bf16[H * G, S, D], K: bf16[H, T, D], V: bf16[H, T, D], first: i32[S])
    -> (O: bf16[H * G, S, D]) {{
  s[h, i, j] = sum[d](Q[h, i, d] * K[h // G, j, d]) / sqrt(D)
  p[h, i, j] = softmax[j{where}]({score})
  O[h, i, d] = sum[j](bf16(p[h, i, j]) * V[h // G, j, d])
}}"""


def backward_of(tool_for: ToolFor, where: str, score: str, sizes: Sizes) -> tuple[Tool, dict[str, Any]]:
    """The derived pair, and inputs for its second kernel that agree with each other."""
    tool = tool_for(tool_for(ATTEND.format(where=where and f" where {where}", score=score)).call("grad", {}))
    random = np.random.default_rng(0)
    inputs = {name: random.standard_normal(tool.shape_of(name, sizes)).astype(np.float32) for name in "QKV"}
    inputs["first"] = (np.arange(sizes["S"]) // 1400 * 1400).astype(np.int32)
    saved = tool.run("emulator", sizes, inputs, ["O", "p_lse"], "-k", "k_forward", *ONE_SM)
    given = tool.source.split("kernel k_backward")[1].split("->")[0]
    return tool, {name: value for name, value in (inputs | saved).items() if f"{name}:" in given}


@pytest.mark.parametrize(
    ("where", "score", "shape"),
    [
        ("", "s[h, i, j]", "H=2 G=1 S=700 T=630 D=128"),
        ("", "30 * tanh(s[h, i, j] / 30)", "H=1 G=1 S=640 T=768 D=128"),
        ("j <= i + T - S", "s[h, i, j]", "H=1 G=2 S=1900 T=2040 D=128"),
        ("i - 1900 < j <= i", "s[h, i, j] + (j - i) / 64", "H=1 G=1 S=2040 T=2040 D=128"),
        ("first[i] <= j <= i", "s[h, i, j]", "H=1 G=1 S=2040 T=2040 D=128"),
    ],
)
def test_three_sums_share_their_scores(tool_for: ToolFor, device: str, where: str, score: str, shape: str) -> None:
    sizes = parse_sizes(shape)
    tool, inputs = backward_of(tool_for, where, score, sizes)
    launches = launches_of(tool, sizes, "-k", "k_backward", card=ONE_SM)
    assert any({"dQ", "dK", "dV"} <= set(launch["equations"]) for launch in launches)
    tool.verify(device, sizes, "-k", "k_backward", *ONE_SM, inputs=inputs)


def test_a_sum_across_blocks_leaves_out_what_is_excluded(tool_for: ToolFor, device: str) -> None:
    sizes = parse_sizes("H=2 G=1 S=2040 T=2040 D=128")
    tool, inputs = backward_of(tool_for, "j <= i", "s[h, i, j]", sizes)
    inputs["dO"] = inputs["Q"][::-1]
    assert count_notes(launches_of(tool, sizes, "-k", "k_backward", card=ONE_SM), "looks for factors") == 2

    def run() -> Any:
        return tool.run(device, sizes, inputs, ["dQ"], "-k", "k_backward", *ONE_SM)["dQ"]

    clean = run()
    inputs["K"][1, 2030] = np.nan
    spoilt = run()
    np.testing.assert_array_equal(spoilt[0], clean[0])
    np.testing.assert_allclose(spoilt[1, :2030], clean[1, :2030], rtol=0.01, atol=0.002)
    assert np.isnan(spoilt[1, 2030:]).all()


@pytest.mark.parametrize(
    ("counter", "is_shared"),
    [("i * 256 + j", True), ("j * 256 + i", True), ("i * 255 + j", False), ("j * 256 + i + 2", False)],
)
def test_lanes_share_blocks_of_random_numbers(tool_for: ToolFor, device: str, counter: str, is_shared: bool) -> None:
    tool = tool_for(f"""kernel k(A: bf16[M, K], B: bf16[N, K], V: bf16[N, K]) -> (Y: f32[M, K]) {{
      kept[i, j] = bf16(if random(7, {counter}) < 0.5 then sum[k](A[i, k] * B[j, k]) else 0)
      Y[i, k] = sum[j](kept[i, j] * V[j, k])
    }}""")
    sizes = parse_sizes("M=150 N=200 K=16")
    assert ("shfl.sync.bfly" in tool.call("compile", sizes, "--emit", "ptx")) == is_shared
    tool.verify(device, sizes)


@pytest.mark.parametrize("config", ["2.repack=0 5.repack=1", "2.repack=1 5.repack=0", "copy=async"])
def test_a_launch_that_skips_its_copy_leaves_another_s(tool_for: ToolFor, device: str, config: str) -> None:
    tool = tool_for("""kernel k(A: f16[K, M], W: f16[K, N], Y: f16[N, M]) -> (P: f16[K, M], Q: f16[K, N]) {
      P[k, m] = sum[n](Y[n, m] * W[k, n])
      Q[k, n] = sum[m](Y[n, m] * A[k, m])
    }""")
    tool.verify(device, parse_sizes("M=150 N=136 K=200"), *SMALL_CARD, "--config", config)


def test_too_long_a_box_is_refused(tool_for: ToolFor) -> None:
    tool = tool_for("""kernel k(X: f16[H, 2 * M + 1, K], W: f16[K, K, 2]) -> (Y: f32[H, M, K]) {
      Y[h, m, n] = sum[k, r](X[h, 2 * m + r, k] * W[n, k, r])
    }""")
    with pytest.raises(ToolError, match="256 elements of a TMA box"):
        tool.explain(parse_sizes("H=2 M=264 K=16"), "--config", "tile=256x16x16 warps=8 swap=0")


def test_a_matrix_times_a_vector_needs_no_tensor_cores(tool_for: ToolFor, device: str) -> None:
    tool, sizes = tool_for((SAMPLES / "swiglu.hd").read_text()), parse_sizes("M=1 N=1100 K=520")
    assert [launch["form"] for launch in launches_of(tool, sizes)] == ["rows"]
    tool.verify(device, sizes)


@pytest.mark.parametrize("dtype", ["bf16", "f64"])
def test_mma_sync_carries_fragments_into_the_next_step(tool_for: ToolFor, device: str, dtype: str) -> None:
    tool = tool_for(
        f"kernel k(X: {dtype}[M, K], W: {dtype}[N, K]) -> (Y: {dtype}[M, N]) {{ Y[m, n] = sum[k](X[m, k] * W[n, k]) }}"
    )
    for sizes in ("M=70 N=72 K=200", "M=70 N=72 K=8"):
        tool.verify(device, parse_sizes(sizes), "--config", "mma=sync tile=64x64x32 overlap=1")


def test_wide_values_keep_within_a_box_of_the_copy_engine(tool_for: ToolFor, device: str) -> None:
    tool = tool_for("""kernel k(X: bf16[M, 96], A: bf16[F, 96], B: bf16[384, F]) -> (Y: bf16[M, 384]) {
  h[m, f] = bf16(gelu(sum[c](X[m, c] * A[f, c])))
  Y[m, n] = sum[f](h[m, f] * B[n, f])
}""")
    tool.verify(device, parse_sizes("M=700 F=768"))


def test_one_tile_writes_what_all_have(tool_for: ToolFor, device: str) -> None:
    tool = tool_for("""kernel k(X: bf16[M, C], P: f32[N, C]) -> (Y: bf16[M, C], half: bf16[C], total: f32[C]) {
  total[c] = sum[n](P[n, c])
  half[c] = total[c]
  Y[m, c] = X[m, c] * total[c]
}""")
    sizes = parse_sizes("M=20000 C=136 N=7000")
    last = launches_of(tool, sizes, card=("--max-sms", "132"))[-1]
    assert (last["form"], last["equations"]) == ("elementwise", ["half", "Y"])
    tool.verify(device, sizes)


def test_a_variance_is_not_left_to_a_products_threads(tool_for: ToolFor) -> None:
    tool = tool_for("""kernel k(X: bf16[M, C], A: bf16[C, C], B: bf16[N, C], gain: f32[C], bias: f32[C])
    -> (H: bf16[M, C], Y: bf16[M, N], centre: f32[M]) {
  H[m, n] = sum[c](X[m, c] * A[n, c])
  centre[m] = mean[c](H[m, c])
  spread[m] = mean[c]((H[m, c] - centre[m]) ** 2)
  normed[m, c] = bf16((H[m, c] - centre[m]) * rsqrt(spread[m] + 1e-5) * gain[c] + bias[c])
  Y[m, n] = sum[c](normed[m, c] * B[n, c])
}""")
    launches = launches_of(tool, parse_sizes("M=200000 C=96 N=288"), card=("--max-sms", "132"))
    assert [launch["form"] for launch in launches if "spread" in launch["equations"]] == ["rows"]


@pytest.mark.parametrize(("rows", "columns", "groups"), [(8, 4, 16), (4, 6, 24)])
def test_tiny_products_come_from_a_diagonal(
    tool_for: ToolFor, device: str, rows: int, columns: int, groups: int
) -> None:
    tool = tool_for(f"""kernel k(D: bf16[N, H, W, {groups * rows}], X: bf16[N, H, W, {groups * columns}])
    -> (F: f32[{groups * rows}, 3, 3, {columns}]) {{
  F[k, r, s, g] = sum[n, y, x](D[n, y, x, k] * (X[n, y + r - 1, x + s - 1, k // {rows} * {columns} + g] ?? 0))
}}""")
    sizes = parse_sizes("N=3 H=30 W=32")
    assert count_notes(launches_of(tool, sizes), "takes the blocks") == 1
    tool.verify(device, sizes, *SMALL_CARD)


def test_a_product_of_two_triangles_does_not_spill(tool_for: Callable[[str], Tool]) -> None:
    tool = tool_for("""kernel f(A: bf16[N, N], B: bf16[N, N]) -> (C: bf16[N, N]) {
      C[m, n] = sum[k where n <= k <= m](A[m, k] * B[k, n]) }""")
    assert {launch["spill_store_bytes"] for launch in tool.explain({"N": 4096})["launches"]} == {0}


def test_a_large_convolution_does_not_take_tiles_that_the_l2_cannot_feed(tool_for: Callable[[Path], Tool]) -> None:
    (launch,) = tool_for(SAMPLES / "conv.hd").explain(parse_sizes("N=64 H=7 W=7 C=1024 K=1024"))["launches"]
    assert "tile=128x256x64" in launch["configuration"]


def test_a_copy_that_is_shared_may_have_views(tool_for: ToolFor) -> None:
    tool = tool_for("""kernel f(X: bf16[K, M, B], F: bf16[M, B, B, B]) -> (Y: f32[M, K]) {
      Y[m, k] = logsumexp[n](sum[r < B, s < B, c < B where (k - r) % 2 == 0 and (m - s) % 1 == 0](
        (X[(k - r) // 2, (m - s) // 1, c] ?? 0) * F[n, c, r, s])) }""")
    tool.verify("emulator", {"B": 3, "K": 16, "M": 264}, "--max-sms", "3")
