"""The planner's choices, and what `explain` says of the time that is left."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import pytest
from catalogue import Sizes
from tool import Tool, ToolError

ToolFor = Callable[[str], Tool]
MATMUL = "kernel f(A: bf16[M, K], B: bf16[N, K]) -> (Y: bf16[M, N]) {\n  Y[m, n] = sum[k](A[m, k] * B[n, k])\n}"


@dataclass
class Slow:
    kind: str
    line: int
    source: str
    sizes: Sizes
    flags: tuple[str, ...] = ()


# When one of these becomes fast, write a program that still has its cause.
SLOW = [
    Slow(
        "tensor-cores",
        2,
        """kernel f(A: bf16[M, K], B: bf16[N, K]) -> (Y: f32[M, N]) {
          Y[m, n] = sum[k where (m * n + k) % 64 != 0](A[m, k] * B[n, k])
        }""",
        {"M": 2048, "N": 2048, "K": 2048},
    ),
    Slow(
        "masked-terms",
        3,
        """kernel f(Q: bf16[B, S, D], K: bf16[B, S, D], V: bf16[B, S, D]) -> (O: bf16[B, S, D]) {
          s[b, i, j] = sum[d](Q[b, i, d] * K[b, j, d])
          O[b, i, d] = sum[j](bf16(softmax[j where (i + j) % 16 == 0](s[b, i, j])) * V[b, j, d])
        }""",
        {"B": 32, "S": 4096, "D": 128},
    ),
    Slow(
        "threads",
        2,
        """kernel f(x: f32[N]) -> (y: f32[N]) {
          y[t] = tanh(x[t] + (y[t - 1] ?? 0))
        }""",
        {"N": 100_000},
    ),
    Slow("copy", 2, MATMUL, {"M": 8, "N": 16384, "K": 8191}),
    Slow(
        "temporary",
        2,
        """kernel f(Q: bf16[B, S, 16], K: bf16[B, S, 16], V: bf16[B, S, D]) -> (O: bf16[B, S, D]) {
          s[b, i, j] = sum[d](Q[b, i, d] * K[b, j, d])
          O[b, i, d] = sum[j](bf16(softmax[i](s[b, i, j]) + softmax[j](s[b, i, j])) * V[b, j, d])
        }""",
        {"B": 8, "S": 4096, "D": 528},
    ),
    Slow(
        "spills",
        2,
        """kernel f(x: f64[R, C], g: f64[R, C], h: f64[R, C]) -> (y: f64[R, C]) {
          y[r, c] = (x[r, c] + g[r, c] * h[r, c]) / sum[j](x[r, j] * g[r, j] + h[r, j])
        }""",
        {"R": 4096, "C": 32768},
        ("--config", "tile=1x32768 warps=32 cluster=1x1"),
    ),
]


def causes_in(plan: Any) -> list[Any]:
    return [cause for launch in plan["launches"] for cause in launch["causes"]]


@pytest.mark.parametrize("slow", SLOW, ids=lambda slow: slow.kind)
def test_a_cause_is_named_at_its_place(tool_for: ToolFor, slow: Slow) -> None:
    tool = tool_for(slow.source)
    plan = tool.explain(slow.sizes, *slow.flags)
    cause = next(cause for cause in causes_in(plan) if cause["kind"] == slow.kind)
    assert (cause["file"], cause["line"]) == (str(tool.file), slow.line)
    assert cause["seconds"] > 10e-6 and cause["slowdown"] > 1.1
    assert all(0 < launch["least_seconds"] < launch["predicted_seconds"] for launch in plan["launches"])


@pytest.mark.parametrize("slow", [slow for slow in SLOW if slow.kind != "temporary"], ids=lambda slow: slow.kind)
def test_a_large_cause_is_refused(tool_for: ToolFor, slow: Slow) -> None:
    tool = tool_for(slow.source)
    with pytest.raises(ToolError, match=rf"program.hd:{slow.line}:\d+: error: a fast form is required.* times as slow"):
        tool.call("compile", slow.sizes, "--require-fast", "-o", str(tool.folder / "f.cubin"), *slow.flags)


def test_a_cause_that_costs_microseconds_is_not_refused(tool_for: ToolFor) -> None:
    assert ".entry" in tool_for(SLOW[0].source).call("compile", {"M": 64, "N": 64, "K": 64}, "--require-fast")


def test_a_condition_on_data_is_named_with_no_price(tool_for: ToolFor) -> None:
    tool = tool_for("""kernel f(x: f32[R, C], keep: i32[R, C]) -> (y: f32[R]) {
      y[r] = sum[c where keep[r, c] > 0](x[r, c])
    }""")
    (cause,) = causes_in(tool.explain({"R": 8192, "C": 8192}, "--require-fast"))
    assert (cause["kind"], cause["line"], cause["seconds"]) == ("unbounded-where", 2, 0)


def test_a_plain_product_has_no_cause(tool_for: ToolFor) -> None:
    (launch,) = tool_for(MATMUL).explain({"M": 8192, "N": 8192, "K": 8192})["launches"]
    assert launch["causes"] == []
    assert launch["least_seconds"] == pytest.approx(2 * 8192**3 / 850e12, rel=0.2)
    assert launch["predicted_seconds"] < 1.5 * launch["least_seconds"]


def test_swiglu_backward_stores_its_operands(tool_for: ToolFor, device: str) -> None:
    tool = tool_for("""kernel f(x: bf16[M, E], Wg: bf16[F, E], Wu: bf16[F, E], g: bf16[M, F], u: bf16[M, F],
                                dh: bf16[M, F]) -> (dx: bf16[M, E], dWg: bf16[F, E], dWu: bf16[F, E]) {
      s[m, f] = sigmoid(g[m, f])
      dg[m, f] = bf16(dh[m, f] * u[m, f] * s[m, f] * (1 + g[m, f] * (1 - s[m, f])))
      du[m, f] = bf16(dh[m, f] * g[m, f] * s[m, f])
      dx[m, e] = sum[f](dg[m, f] * Wg[f, e]) + sum[f](du[m, f] * Wu[f, e])
      dWg[f, e] = sum[m](dg[m, f] * x[m, e])
      dWu[f, e] = sum[m](du[m, f] * x[m, e])
    }""")
    launches = tool.explain({"M": 8192, "E": 4096, "F": 14336})["launches"]
    assert [launch["form"] for launch in launches] == ["elementwise", "product", "product", "product"]
    assert [launch["equations"] for launch in launches[1:]] == [["dx"], ["dWg"], ["dWu"]]
    assert not any(launch["spill_store_bytes"] for launch in launches)
    tool.verify(device, {"M": 72, "E": 40, "F": 136})


def test_an_epilogue_that_loads_whole_tiles_hardly_spills(tool_for: ToolFor, device: str) -> None:
    tool = tool_for("""kernel f(dy: bf16[M, K], W: bf16[K, N], g: bf16[M, N], u: bf16[M, N])
        -> (du: bf16[M, N], dg: bf16[M, N]) {
      dh[m, n] = bf16(sum[k](dy[m, k] * W[k, n]))
      du[m, n] = dh[m, n] * silu(g[m, n])
      dg[m, n] = dh[m, n] * u[m, n] * sigmoid(g[m, n]) * (1 + g[m, n] * (1 - sigmoid(g[m, n])))
    }""")
    (launch,) = tool.explain({"M": 16384, "N": 8192, "K": 2048})["launches"]
    assert launch["spill_store_bytes"] < 64
    tool.verify(device, {"M": 140, "N": 200, "K": 72}, "--config", "tile=128x192x64 warps=4")


def test_small_temporaries_share_the_room_of_a_large_one(tool_for: ToolFor) -> None:
    tool = tool_for("""kernel f(x: f32[T, 4 * E], W: f32[4 * E, 4 * E]) -> (y: f32[T, E]) {
      a[t, e] = relu(sum[k](x[t, k] * W[e, k]))
      b[t, e] = relu(sum[k](a[t, k] * W[e, k]))
      c[t, e < E] = relu(sum[k](b[t, k] * W[e, k]))
      d[t, e < E] = relu(sum[k](b[t, k] * W[k, e]) * sum[k < E](c[t, k] * W[k, e]))
      y[t, e < E] = sum[k < E](c[t, k] * W[e, k]) * sum[k < E](d[t, k] * W[e, k]) }""")
    assert tool.explain({"T": 8192, "E": 1024})["workspace_bytes"] == 2 * 8192 * 4096 * 4
    tool.verify("emulator", {"T": 8, "E": 64})


def test_a_scatter_does_not_take_in_a_chain_of_residual_sums(tool_for: ToolFor) -> None:
    body = "".join(
        f"a{n}[t, e] = sum[k](r{n}[t, k] * W[e, k])  b{n}[t, e] = sum[k](r{n}[t, k] * W[k, e])"
        f"  r{n + 1}[t, e] = bf16(r{n}[t, e] + a{n}[t, e] * b{n}[t, e])\n"
        for n in range(12)
    )
    tool = tool_for(f"""kernel f(r0: bf16[T, E], W: bf16[E, E], token: i32[T]) -> (y: f32[V, E]) {{
      {body} y[v, e] = sum[t where token[t] == v](r12[t, e]) }}""")
    assert tool.explain({"T": 4096, "E": 1024, "V": 999})["workspace_bytes"] <= 4 * 4096 * 1024 * 4


def layers(count: int) -> str:
    weights = "".join(f", W{n}: bf16[E, E], a{n}: f32 = {n + 1}" for n in range(count))
    body = "".join(f"h{n + 1}[m, n] = bf16(tanh(a{n} * sum[k](h{n}[m, k] * W{n}[n, k]) / 8))\n" for n in range(count))
    return f"kernel f(h0: bf16[M, E]{weights}) -> (y: f32[M]) {{\n{body}y[m] = sum[n](h{count}[m, n]) }}"


def test_like_launches_share_one_entry(tool_for: ToolFor, device: str) -> None:
    sizes = {"M": 72, "E": 528}
    few, many = (tool_for(layers(count)).call("compile", sizes).count(".entry") for count in (3, 8))
    assert few == many
    tool = tool_for(layers(8))
    tool.verify(device, sizes)
    assert tool.call("compile", sizes, "--config", "4.stages=2").count(".entry") == many + 1


@pytest.mark.parametrize(
    ("sample", "line"),
    [
        ("linear", r"read W: n, k in a ring of \d+ shared tiles"),
        ("histogram", r"bins: \d+ in each block's shared memory"),
        ("smith_waterman", r"columns: [ij], \d+ in each of \d+ lanes"),
        ("floyd_warshall", r"in order: k"),
    ],
)
def test_a_mapping_can_be_printed(tool_for: ToolFor, request: pytest.FixtureRequest, sample: str, line: str) -> None:
    source = (request.config.rootpath / "samples" / f"{sample}.hd").read_text()
    sizes = {"BINS": 256} if sample == "histogram" else {}
    assert re.search(line, tool_for(source).call("compile", sizes, "--emit", "mapping"))
