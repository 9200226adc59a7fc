"""Plans that only pay at size: each is really taken, and is right."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from catalogue import Sizes, parse_sizes
from tool import Tool

SAMPLES = Path(__file__).parents[2] / "samples"
ToolFor = Callable[[str], Tool]


def launches_of(tool: Tool, sizes: Sizes, *flags: str) -> list[Any]:
    return list(tool.explain(sizes, "--arch", "sm_90a", "--max-sms", "4", *flags)["launches"])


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
    launches = launches_of(tool, sizes)
    assert launches[0]["form"] == "totals" and len(launches) == 2
    tool.verify(device, sizes)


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
