"""`heddle run --verify` and the tuner on long programs, with a driver that spoils what one launch writes."""

import itertools
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from command import Tool

LAYER = "-D B=1 -D S=40 -D E=128 -D H=2 -D D=64 -D F=192"
SAMPLES = ["llama_layer", "llama_layer_fp8"]
Spoil = Callable[[str, str], None]


@pytest.fixture
def spoil(root: Path, monkeypatch: pytest.MonkeyPatch) -> Spoil:
    """Gives the launches whose entries match a pattern one of the faults of FaultyGpu.cpp."""
    driver = root / "tests/tools/faulty-driver"
    if not driver.exists():
        pytest.skip("this is not a build tree")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(driver))
    monkeypatch.setenv("HEDDLE_PTXAS", "none")

    def choose(entries: str, fault: str) -> None:
        monkeypatch.setenv("FAULTY_ENTRY", entries)
        monkeypatch.setenv("FAULT", fault)

    return choose


def checks_of(report: Any) -> dict[str, Any]:
    return dict(report["temporaries"], Y=report["outputs"]["Y"]["verify"])


@pytest.mark.parametrize("sample", SAMPLES)
def test_a_layer_is_checked_launch_by_launch(heddle: Tool, samples: Path, sample: str) -> None:
    checks = checks_of(heddle.json(f"run {samples / sample}.hd {LAYER} --verify"))
    assert len(checks) > 4
    for check in checks.values():
        assert check["verdict"] == "verified" and check["unbounded"] < check["checked"] / 10


@pytest.mark.parametrize("sample", SAMPLES)
def test_one_wrong_value_in_a_layer_is_found(heddle: Tool, samples: Path, spoil: Spoil, sample: str) -> None:
    case = f"{samples / sample}.hd {LAYER}"
    entries = [launch["entry"] for launch in heddle.json(f"explain {case}")["launches"]]
    clean = checks_of(heddle.json(f"run {case} --verify"))
    for (name, check), fault in zip(clean.items(), itertools.cycle(["exponent", "nan"])):
        spoil(entries[check.get("launch", 0) - 1], fault)
        done = heddle(f"run {case} --verify --json", 1)
        assert f"'{name}' differs from the reference" in done.stderr
        checks = checks_of(json.loads(done.stdout))
        assert 1 <= checks[name]["wrong"] <= 2, "16 bits may be two values"
        assert checks["Y"]["verdict"] == "wrong" and not checks["Y"]["correct"]


def test_a_fault_of_the_whole_call_alone_is_found(heddle: Tool, samples: Path, spoil: Spoil) -> None:
    case = f"{samples}/llama_layer.hd {LAYER}"
    spoil(heddle.json(f"explain {case}")["launches"][-1]["entry"], "overlap")
    assert "\nWRONG: Y" in heddle(f"run {case} --verify", 1).stdout


def test_the_tuner_does_not_trust_its_baseline(heddle: Tool, spoil: Spoil) -> None:
    Path("two.hd").write_text("""kernel two(x: f32[M, N]) -> (y: f32[N]) {
      top[m] = max[n](x[m, n])
      y[n] = sum[m](x[m, n] * top[m] * top[M - 1 - m]) }""")
    spoil("heddle_*", "exponent")
    assert "the first with: top" in heddle("tune two.hd -D M=24 -D N=40 --exhaustive", 1).stderr
    spoil("heddle_*", "overlap")
    assert "back to back" in heddle("tune two.hd -D M=24 -D N=40 --exhaustive --fresh", 1).stderr


def test_what_has_no_bound_is_not_verified(heddle: Tool) -> None:
    Path("chaos.hd").write_text("kernel f(x: f32[B]) -> (y: f32[B, T]) { y[b, t] = 9 * sin(y[b, t - 1] ?? x[b]) }")
    done = heddle("run chaos.hd -D B=4 -D T=200 --verify", 1)
    assert "\nnot verified: y[" in done.stdout and "'y' is not verified" in done.stderr
    assert "\nverified: y[" in heddle("run chaos.hd -D B=4 -D T=3 --verify").stdout


def test_a_tie_leaves_the_other_points_to_check(heddle: Tool) -> None:
    Path("tie.hd").write_text("kernel f(x: f32[R, C]) -> (y: i32[R]) { y[r] = argmax[c](exp(x[r, c])) }")
    np.save("x.npy", np.array([[1, 1, 0], [0, 2, 1], [0, 1, 3]], np.float32))
    check = heddle.json("run tie.hd --in x=x.npy --verify")["outputs"]["y"]["verify"]
    assert (check["verdict"], check["checked"], check["unbounded"]) == ("verified", 3, 1)


def test_atomic_sums_may_differ_between_runs(heddle: Tool) -> None:
    Path("bins.hd").write_text("""kernel f(x: f32[N], key: i32[N]) -> (y: f32[N]) {
      total[k < 8] = sum[i where key[i] == k](x[i])
      y[i] = x[i] - (total[key[i]] ?? 0) }""")
    assert heddle.json("run bins.hd -D N=3000 --verify")["temporaries"]
