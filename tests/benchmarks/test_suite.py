"""The parts of the benchmark suite that need no GPU. The figures here are made up."""

import json
import os
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from benchmarks import catalogue, report
from benchmarks.results import ROOT, VERSION, Result, Run, entry_of
from benchmarks.supervisor import supervise

CHILD = """
import json, os, sys, time
print(json.dumps({"card": "none"}), flush=True)
for name in sys.argv[1:]:
    if name == "crash":
        os.kill(os.getpid(), 9)
    if name == "hang":
        time.sleep(600)
    print(json.dumps({"name": name}), flush=True)
    if name == "lost context":
        break
"""


def result(name: str, ratio: float) -> Result:
    entries = [entry_of("stages=4", [1e-4], [1e-4 * ratio])]
    return Result(name=name, peer="a | <peer>", peer_seconds=1e-4 * ratio, entries=entries)


def test_rows_are_chosen_by_group_name_or_pattern() -> None:
    assert len(catalogue.select(["gemm"])) == 33
    assert catalogue.select(["rows/sum", "rows/sum/*"]) == ["rows/sum/134217728"]
    with pytest.raises(ValueError, match="no row matches 'gem'"):
        catalogue.select(["gem"])


def test_every_row_has_its_recipe() -> None:
    for row in catalogue.ROWS.values():
        module, function = row.recipe.rsplit(".", 1)
        assert f"\ndef {function}(" in (ROOT / "benchmarks" / f"{module.replace('.', '/')}.py").read_text()


@pytest.mark.parametrize("group", ["gemm", "attention", "conv"])
def test_a_seed_draws_twenty_different_shapes(group: str) -> None:
    def shapes(seed: int) -> list[str]:
        return [catalogue.ROWS[name].for_seed(seed).shape() for name in catalogue.select([f"{group}/drawn"])]

    assert len(set(shapes(1))) == 20
    assert shapes(1) == shapes(1) != shapes(2)


def test_ratios_are_taken_within_rounds() -> None:
    entry = entry_of("", ours=[1, 2, 4], peers=[2, 2, 6])
    assert (entry["lowest_ratio"], entry["ratio"], entry["highest_ratio"]) == (1, 1.5, 2)


def test_a_row_that_crashes_or_hangs_does_not_stop_the_rest() -> None:
    names = ["a", "crash", "lost context", "b", "hang", "c"]
    machine: dict[str, str] = {}
    results = list(supervise([sys.executable, "-c", CHILD], names, lambda name: 0.2 if name == "hang" else 60, machine))
    assert [each["name"] for each in results] == names
    errors = {each["name"]: each["error"] for each in results if "error" in each}
    assert errors == {"crash": "the process ended with signal 9", "hang": "no answer after 0.2 s"}
    assert machine == {"card": "none"}


def test_a_runner_that_cannot_start_is_reported_once() -> None:
    with pytest.raises(RuntimeError, match="cannot start"):
        list(supervise([sys.executable, "-c", "exit(1)"], ["a", "b"], lambda _: 60, {}))


@pytest.mark.parametrize(
    ("ratios", "outcome"),
    [
        ([1.1] * 8, "met"),
        ([1.089] * 8, "**missed**"),
        ([2.0] * 7 + [0.9], "**missed**"),
        ([2.0] * 7, "incomplete"),
        ([], "not run"),
    ],
)
def test_a_target_is_met_only_by_all_its_rows(ratios: list[float], outcome: str) -> None:
    target = catalogue.TARGETS[0]
    results = {row.name: result(row.name, ratio) for row, ratio in zip(target.rows, ratios, strict=False)}
    assert report.verdict(target, results)[1] == outcome


def test_a_target_with_a_budget_counts_only_runs_with_that_budget() -> None:
    untuned, tuned = (each for each in catalogue.TARGETS if each.group == "kernelbench")

    def outcomes(*runs: tuple[float, int, float]) -> list[str]:
        made = []
        for budget, top, ratio in runs:
            rows = [result(row.name, ratio) for row in tuned.rows]
            settings = {"budget": budget, "configs": [], "top": top}
            made.append(Run(version=VERSION, command="", machine={}, settings=settings, rows=rows))
        return [report.verdict(target, report.collect(made))[1] for target in (untuned, tuned)]

    assert outcomes((0, 0, 1.2), (3, 0, 1.2)) == ["met", "**missed**"]
    assert outcomes((0, 0, 1.1), (3, 0, 1.4)) == ["**missed**", "met"]
    assert outcomes((10, 0, 2), (0, 5, 2)) == ["not run", "not run"]


def test_the_page_shows_losses_and_keeps_its_own_text(tmp_path: Path) -> None:
    win, loss, broken = catalogue.select(["gemm"])[:3]
    settings = {"budget": 10, "configs": [], "top": 0, "rounds": 9, "slice_seconds": 0.025, "heat_seconds": 0.75}
    rows = [result(win, 1.5), result(loss, 0.999), Result(name=broken, error="wrong\nresult")]
    run, page, chart = tmp_path / "run.json", tmp_path / "page.md", tmp_path / "chart.svg"
    run.write_text(json.dumps({"version": VERSION, "command": "c", "machine": {}, "settings": settings, "rows": rows}))
    page.write_text(f"# Mine\n\n{report.BEGIN}\nstale\n{report.END}\n\nMine too.\n")
    command = [sys.executable, "-m", "benchmarks.report", str(run), "--page", str(page), "--chart", str(chart)]
    subprocess.run(command, cwd=ROOT, check=True)

    text = page.read_text()
    assert text.startswith("# Mine\n") and text.endswith("\nMine too.\n") and "stale" not in text
    assert "| gemm | 2 | 1.22 | 0.99 | 0 of 6 | bf16 products |" in text
    for part in ("(chart.svg)", "| 1.50 |", "0.99 **slower**", "**failed**: wrong result", "a \\| &lt;peer&gt;"):
        assert part in text
    labels = [each.text for each in ElementTree.parse(chart).iter()]
    assert "0.99  a | <peer>" in labels and "failed" in labels


def test_the_slurm_script_gives_each_task_its_share(tmp_path: Path) -> None:
    tool = tmp_path / "heddle"
    tool.write_text('#!/bin/sh\nprintf "%s\\n" "$@"\n')
    tool.chmod(0o755)
    array = {"JOB_ID": "77", "TASK_ID": "3", "TASK_MIN": "1", "TASK_MAX": "4", "TASK_COUNT": "4"}
    environment = {f"SLURM_ARRAY_{name}": value for name, value in array.items()}
    environment["PATH"] = f"{tmp_path}:{os.environ['PATH']}"
    script = ROOT / "tuner/tune-sweep.sbatch"
    if not script.exists():
        pytest.skip("this is not a checkout")
    done = subprocess.run([script, "my file.hd"], env=environment, capture_output=True, text=True, check=True)
    assert done.stdout.splitlines() == ["tune", "my file.hd", "--shard", "2/4", "--cache", "heddle-shards-77/2.sqlite"]
