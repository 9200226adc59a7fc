"""What a release stored opens whole in every later one.

Each `version` folder holds files as they were first written, and is never changed. The times in them come from the
made-up clock of tests/tools/PretendGpu.cpp. The manifest is read by tests/runtime/launch/LaunchTest.cpp.
"""

import json
import shlex
import sqlite3
import subprocess
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
import pytest

VERSION_1 = Path(__file__).parent / "version1"
CASES = json.loads((VERSION_1 / "export.json").read_text())["cases"]
PROGRAMS = {case["kernel"]: case for case in CASES if not case["program"].startswith("launch ")}

Heddle = Callable[..., Any]


@pytest.fixture
def heddle(root: Path, folder: Path, monkeypatch: pytest.MonkeyPatch) -> Heddle:
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")  # A real card would take only its own results.

    def call(line: str, *words: str | Path) -> Any:
        done = subprocess.run([root / "bin/heddle", *shlex.split(line), *words, "--json"], capture_output=True)
        assert (done.returncode, done.stderr) == (0, b"")
        return json.loads(done.stdout)

    return call


@pytest.fixture(params=["opened", "imported", "export"])
def filled_cache(heddle: Heddle, folder: Path, request: pytest.FixtureRequest) -> None:
    old = folder / ("cache.sqlite" if request.param == "opened" else "old.sqlite")
    with closing(sqlite3.connect(old)) as database:
        database.executescript((VERSION_1 / "cache.sql").read_text())
    if request.param != "opened":
        heddle("cache import", old if request.param == "imported" else VERSION_1 / "export.json")


def is_within(old: Any, new: Any) -> bool:
    """Whether `new` has all of `old`, perhaps with further fields and in another order."""
    if isinstance(old, dict):
        return all(key in new and is_within(value, new[key]) for key, value in old.items())
    if isinstance(old, list):
        return len(old) == len(new) and all(any(is_within(each, other) for other in new) for each in old)
    return bool(old == new)


def assert_is_served(heddle: Heddle, file: Path, kernel: str, case: Any, origin: str) -> None:
    (result,) = case["results"]
    sizes = [f"-D{size}" for size in result["sizes"].split()]
    report = heddle(f"explain -k {kernel} --arch {case['arch']} --max-sms {case['sm_count']}", file, *sizes)
    assert report["configuration_origin"] == origin
    assert set(result["configuration"].split()) <= set(report["configuration"].split())


@pytest.mark.usefixtures("filled_cache")
def test_no_result_or_measurement_is_lost(heddle: Heddle) -> None:
    heddle("cache export now.json")
    assert is_within(CASES, json.loads(Path("now.json").read_text())["cases"])


@pytest.mark.usefixtures("filled_cache")
@pytest.mark.parametrize("kernel", PROGRAMS)
def test_a_result_still_serves_its_program(heddle: Heddle, kernel: str) -> None:
    assert_is_served(heddle, VERSION_1 / "kernels.hd", kernel, PROGRAMS[kernel], "tuned")


@pytest.mark.usefixtures("filled_cache")
def test_a_write_migrates_and_loses_nothing(heddle: Heddle, folder: Path) -> None:
    heddle("cache prune")
    with closing(sqlite3.connect(folder / "cache.sqlite")) as database:
        assert database.execute("PRAGMA user_version").fetchone() == (2,)
    test_no_result_or_measurement_is_lost(heddle)
    assert_is_served(heddle, VERSION_1 / "kernels.hd", "histogram", PROGRAMS["histogram"], "tuned")


@pytest.mark.usefixtures("filled_cache")
def test_a_launch_still_serves_other_programs(heddle: Heddle) -> None:
    other = Path("other.hd")
    other.write_text((VERSION_1 / "kernels.hd").read_text().replace("kernel product", "kernel renamed"))
    assert_is_served(heddle, other, "renamed", PROGRAMS["product"], "shared")


@pytest.mark.parametrize("name", ["sparse.npy", "sparse.safetensors"])
@pytest.mark.parametrize("device", ["reference", "emulator"])
def test_a_sparse_tensor_keeps_its_values(heddle: Heddle, name: str, device: str) -> None:
    Path("dense.hd").write_text("kernel dense(W: f16[N, K] sparse) -> (y: f32[N, K]) { y[n, k] = W[n, k] }")
    heddle(f"run dense.hd --device {device} --out y=y.npy", f"--in=W={VERSION_1 / name}")
    assert np.load("y.npy").tolist() == [[0, 1, 0, 2, 3, 4, 0, 0], [0, 0, 0, -5, 0, 0, 0, 0]]
