"""Launches that need nothing of each other run side by side, or as one. The emulator faults where two would race."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from catalogue import parse_sizes
from tool import Tool

import heddle

ToolFor = Callable[[str | Path], Tool]

FORK = """kernel k(x: f32[M, N], w: f32[M, N]) -> (y: f32[M, N], z: f32[N]) {
  rows[i] = sum[j](x[i, j])
  columns[j] = sum[i](w[i, j])
  z[j] = max[i](w[i, j] * rows[i])
  y[i, j] = x[i, j] + columns[j] + sum[k](z[k])
}"""


def launches_of(tool: Tool, sizes: str, *flags: str) -> list[Any]:
    return list(tool.explain(parse_sizes(sizes), "--arch", "sm_90a", *flags)["launches"])


def are_beside(launches: list[Any]) -> list[bool]:
    return ["may run beside the launch before it" in launch["notes"] for launch in launches]


@pytest.mark.parametrize("sizes", ["M=300 N=200", "M=0 N=200", "M=300 N=0"])
def test_a_fork_is_right(tool_for: ToolFor, device: str, sizes: str) -> None:
    tool = tool_for(FORK.replace("max[i]", "sum[i]"))
    assert any(are_beside(launches_of(tool, "M=300 N=200")))
    tool.verify(device, parse_sizes(sizes))


def test_a_writer_stays_behind_the_reader_of_what_it_overwrites(tool_for: ToolFor, device: str) -> None:
    tool = tool_for("""kernel k(x: f32[M, N]) -> (z: f32[N - 1], y: f32[M, N]) {
      z[j] = sum[i](x[i, j + 1])
      y[i, j] = 2 * x[i, j]
    }""")
    assert are_beside(launches_of(tool, "M=300 N=200")) == [False, True]
    assert are_beside(launches_of(tool, "M=300 N=200", "--in-place=x=y")) == [False, False]
    tool.verify(device, parse_sizes("M=300 N=200"), "--in-place=x=y")


@pytest.mark.skipif(not heddle.has_gpu(), reason="there is no GPU")
@pytest.mark.parametrize("side", [300, 3000])
def test_calls_in_a_row_see_no_stale_value(side: int) -> None:
    torch = pytest.importorskip("torch")
    kernel = heddle.Kernel.from_source(FORK, cache=":none:")
    x, w = (torch.randint(-1, 2, (200, side, side // 10), device="cuda").float() for _ in range(2))
    y, z = torch.empty_like(x), torch.empty_like(x[:, 0])
    graph = torch.cuda.CUDAGraph()
    kernel(x[0], w[0], y[0], z[0])
    with torch.cuda.graph(graph):
        for each in zip(x, w, y, z, strict=True):
            kernel(*each)
    graph.replay()
    assert torch.equal(z, (w * x.sum(2, keepdim=True)).amax(1))
    assert torch.equal(y, x + w.sum(1, keepdim=True) + z.sum(1)[:, None, None])


@pytest.mark.parametrize("sizes", ["M=8 N=5", "M=2 N=70", "M=0 N=5", "M=8 N=0"])
def test_small_neighbours_share_a_launch(tool_for: ToolFor, device: str, sizes: str) -> None:
    tool = tool_for("""kernel k(a: f32[M, 4], b: f32[N], c: i32[3, N]) -> (A: bf16[M, 4], B: f32[N], C: i32[N]) {
      A[i, j] = a[i, j] * j
      B[k] = b[k] + 1
      C[k] = max[r](c[r, k])
    }""")
    assert len(launches_of(tool, sizes, "--in-place=b=B")) == 1
    tool.verify(device, parse_sizes(sizes), "--in-place=b=B")


@pytest.mark.parametrize("slots", [[70], [-1], [70, 3, 70]])
def test_a_few_tokens_are_appended_by_one_small_launch(
    tool_for: ToolFor, samples: Path, device: str, slots: list[int]
) -> None:
    tool, flags = tool_for(samples / "generate/llama.hd"), ("-k", "append", "--in-place=old=cache")
    [launch] = launches_of(tool, f"N={len(slots)} H=2 D=64 P=9999 PAGE=64", *flags)
    assert launch["clusters"] <= 2 * len(slots)
    sizes = parse_sizes(f"N={len(slots)} H=2 D=64 P=3 PAGE=64")
    tool.verify(device, sizes, *flags, inputs={"slot": np.array(slots, np.int32)})
