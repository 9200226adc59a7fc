"""Recurrences that are no wavefronts."""

import json
from pathlib import Path

import pytest
from runs import Program, integers

pytestmark = pytest.mark.usefixtures("folder")

SCHEDULES = ["tile=1x64 persistent=1", "tile=4x8 persistent=1", "tile=1x128 persistent=0"]


def test_floyd_warshall_keeps_two_steps(root: Path, samples: Path) -> None:
    Program(root, samples / "floyd_warshall.hd", {"W": integers(1, 99, 13, 13)}).check("dist", *SCHEDULES)
    plan = json.loads(Program(root, samples / "floyd_warshall.hd", {}, "-D N=1024").command("explain", "--json"))
    assert plan["workspace_bytes"] == 2 * 4 * 1024**2


def test_viterbi(root: Path, samples: Path) -> None:
    inputs = {"start": integers(-9, 0, 7), "move": integers(-9, 0, 7, 7), "emit": integers(-9, 0, 5, 12, 7)}
    program = Program(root, samples / "viterbi.hd", inputs)
    assert program.forms().count("stepwise") == 2
    program.check("likelihood path", "", *(" ".join(f"1.{field}" for field in each.split()) for each in SCHEDULES))


@pytest.mark.parametrize("length", [1, 8, 29])
def test_scans_that_look_far_back_and_keep_only_their_end(root: Path, length: int) -> None:
    source = """kernel f(x: i32[B, N]) -> (last: i32[B], first: i32[B], narrow: u8[B, N]) {
      a[b, i] = (a[b, i - 1] ?? 1) + (c[b, i - 11] ?? i) + x[b, i]
      c[b, i] = a[b, i] ^ (c[b, i - 2] ?? 0)
      last[b] = c[b, N - 1] + (a[b, N - 3] ?? 7)
      d[b, i] = 3 * (d[b, i + 1] ?? 0) - x[b, i]
      first[b] = d[b, 0]
      narrow[b, i] = (narrow[b, i - 1] ?? 100) + x[b, i]
    }"""
    Program(root, source, {"x": integers(-99, 99, 35, length)}).check("last first narrow")


def test_a_recurrent_network(root: Path) -> None:
    source = """kernel f(x: f32[T, B, S], W: f32[S, S]) -> (y: f32[B, S]) {
      h[t, b, s] = clamp(x[t, b, s] + sum[p]((h[t - 1, b, p] ?? 0) * W[p, s]), -5, 5)
      y[b, s] = h[T - 1, b, s]
    }"""
    Program(root, source, {"x": integers(-3, 3, 6, 5, 19), "W": integers(-1, 1, 19, 19)}).check("y", *SCHEDULES)


def test_a_knapsack_reads_where_the_data_says(root: Path) -> None:
    source = """kernel f(weight: i32[N], value: i32[N]) -> (best: i32[C]) {
      K[n, c < C] = max(K[n - 1, c] ?? 0, if c < weight[n] then 0 else (K[n - 1, c - weight[n]] ?? 0) + value[n])
      best[c] = K[N - 1, c]
    }"""
    inputs = {"weight": integers(1, 30, 12), "value": integers(1, 99, 12)}
    Program(root, source, inputs, "-D C=150").check("best", *SCHEDULES)


def test_three_sweeps(root: Path) -> None:
    source = """kernel f(x: i32[L, M, N]) -> (y: i32[M, N]) {
      s[k, i, j] = max(s[k - 1, i + 1, j] ?? 0, s[k, i - 1, N - 1 - j] ?? 0, s[k, i, j + 1] ?? 0) + x[k, i, j]
      y[i, j] = s[L - 1, i, j]
    }"""
    Program(root, source, {"x": integers(-9, 9, 4, 5, 6)}).check("y", "", "tile=1x32 persistent=0")


# Of member `k`, which may read the one before it, the one after it, and one far away.
LONG_CYCLES = {
    "same point": "(t{before}[b, i - ({k} == 0)] ?? 0) + x[b, i] * {k}",
    "steps back": "(t{before}[b, i - 1] ?? {k}) ^ (t{far}[b, i - 3] ?? 1) + x[b, i] // 3",
    "two sweeps": "max(t{before}[b - 1, i] ?? 0, t{after}[b, i - 1] ?? {k}) + x[b, i]",
    "reductions": "max[j]((t{before}[b - 1, j] ?? {k}) - x[b, j] * i) + (t{far}[b - 1, i] ?? 0)",
}


def long_cycle(shape: str, length: int) -> str:
    equations = [
        f"t{k}[b, i] = "
        + LONG_CYCLES[shape].format(k=k, before=(k - 1) % length, after=(k + 1) % length, far=(k + 50) % length)
        for k in range(length)
    ]
    return "kernel f(x: i32[B, N]) -> (y: i32[B, N]) {\n" + "\n".join(equations) + "\ny[b, i] = t40[b, i] }"


@pytest.mark.parametrize("shape", LONG_CYCLES)
def test_a_long_cycle(root: Path, shape: str) -> None:
    schedules = SCHEDULES if shape == "reductions" else [""]
    Program(root, long_cycle(shape, 140), {"x": integers(-9, 9, 5, 7)}).check("y", *schedules)


def test_a_cycle_with_a_thousand_tensors_assembles(root: Path, tmp_path: Path) -> None:
    cubin = tmp_path / "cycle.cubin"
    Program(root, long_cycle("same point", 1000), {}).command("compile", "--arch", "sm_90a", "-o", str(cubin))
    assert cubin.read_bytes().startswith(b"\x7fELF")


@pytest.mark.parametrize("shape", LONG_CYCLES)
def test_the_parts_of_a_long_cycle_share_their_code(root: Path, shape: str) -> None:
    ptx = Program(root, long_cycle(shape, 1000), {}).command("compile", "--arch", "sm_90a", "--emit", "ptx")
    assert ptx.count("call.uni") == 32
    assert ptx.count("\n.func") <= 6
