"""Scans, and recurrences whose step is made of ordinary launches."""

import json
from pathlib import Path

import numpy as np
import pytest
from runs import Program, integers

pytestmark = pytest.mark.usefixtures("folder")

GROWTH = "kernel f(x: f32[T], rate: f32[T]) -> (y: f32[T]) { y[t] = rate[t] * (y[t - 1] ?? 0) + x[t] }"


def test_a_scan_in_parts_gives_the_same_bits_on_every_run(root: Path, samples: Path) -> None:
    x = np.random.default_rng(0).standard_normal((1, 300_000), np.float32)
    program = Program(root, samples / "cumsum.hd", {"x": x})
    assert program.forms() == ["rows", "scan", "scan"]
    first = program.run("y")
    np.testing.assert_allclose(first, x.astype(np.float64).cumsum(1), atol=2e-3)
    for _ in range(3):
        np.testing.assert_array_equal(program.run("y"), first)


@pytest.mark.parametrize("length", [700, 100_000])
def test_a_growth_that_overflows_leaves_a_state_of_zero(root: Path, length: int) -> None:
    x = np.zeros(length, np.float32)
    x[-3] = 1
    y = Program(root, GROWTH, {"x": x, "rate": np.full(length, 4, np.float32)}).run("y")
    np.testing.assert_array_equal(y, [0] * (length - 3) + [1, 4, 16])


@pytest.mark.parametrize("length", [700, 100_000])
def test_a_nan_reaches_neither_earlier_points_nor_the_next_segment(root: Path, length: int) -> None:
    source = """kernel f(x: f32[T], starts: bool[T]) -> (y: f32[T]) {
      y[t] = if starts[t] then x[t] else (y[t - 1] ?? 0) + x[t]
    }"""
    x, steps = np.ones(length, np.float32), np.arange(length)
    x[333] = np.nan
    expected = np.where(steps < 333, steps + 1, np.where(steps < 601, np.nan, steps - 600))
    np.testing.assert_array_equal(Program(root, source, {"x": x, "starts": steps == 601}).run("y"), expected)


def test_every_way_to_share_the_steps(root: Path) -> None:
    source = "kernel f(x: i32[B, T]) -> (y: i32[B, T]) { y[b, t] = 3 * (y[b, t + 1] ?? b) + x[b, t] }"
    tiles = ["128x1x1 warps=4", "32x16x16 warps=1", "4x256x8 warps=4", "1x1024x4 warps=8", "8x64x4 warps=2"]
    Program(root, source, {"x": integers(-99, 99, 9, 777)}).check("y", *(f"tile={tile}" for tile in tiles))


def test_the_launches_of_a_step_are_interleaved_in_the_manifest(root: Path) -> None:
    source = """kernel f(x: i32[T, V]) -> (top: i32[T]) {
      state[t, v] = x[t, v] + (state[t - 1, v] ?? 0) - (top[t - 1] ?? 0)
      middle[t] = sum[v < V](state[t, V - 1 - v]) // V
      top[t] = max[v](abs(state[t, v] - middle[t])) % 7
    }"""
    Program(root, source, {"x": integers(-99, 99, 6, 5000)}).check("top")
    Program(root, source, {}, "-D V=16777216").command("compile", "-o", "steps.cubin")
    manifest = Path("steps.json").read_text()
    assert json.loads(manifest)["version"] == 2
    assert '"interleaved": true' in manifest
