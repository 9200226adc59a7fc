"""The suite's own programs give what PyTorch does, at small sizes on the emulator."""

import re
from typing import Any

import pytest

import heddle
from benchmarks.catalogue import ROWS
from benchmarks.kernelbench.table import PROGRAMS
from benchmarks.results import ROOT

torch = pytest.importorskip("torch")
contest = pytest.importorskip("benchmarks.contest")
conv_gradients = pytest.importorskip("benchmarks.conv_gradients")
recipe = pytest.importorskip("benchmarks.kernelbench.recipe")
recurrent = pytest.importorskip("benchmarks.recurrent")
pytestmark = pytest.mark.usefixtures("folder")

GRADIENTS = {
    (row.arguments["of"], row.arguments["taps"], row.arguments["stride"])
    for name, row in ROWS.items()
    if name.startswith("conv-grad/")
}


@pytest.fixture(autouse=True)
def seeded() -> None:
    torch.manual_seed(0)


def check_ours(problem: Any) -> None:
    kernel = heddle.Kernel.from_file(problem.sample, **problem.options)
    arguments = [problem.tensors[each.name] for each in kernel.parameters]
    arguments[-1].fill_(torch.nan if arguments[-1].is_floating_point() else -1)
    kernel(*arguments)
    contest.check(arguments[-1], problem.expected(), problem.tolerance, problem.by_row)


def test_the_table_has_each_problem_of_the_sample() -> None:
    assert list(PROGRAMS) == [f"{level}/{n}" for level, step in ((1, 3), (2, 4)) for n in range(step, 101, step)]
    source = "".join(file.read_text() for file in sorted({each.file for each in PROGRAMS.values()}))
    assert re.findall(r"^kernel (\w+)", source, re.MULTILINE) == [each.kernel for each in PROGRAMS.values()]


@pytest.mark.parametrize("key", PROGRAMS)
def test_kernelbench(key: str) -> None:
    check_ours(recipe.problem_at(PROGRAMS[key], PROGRAMS[key].small, "cpu"))


@pytest.mark.parametrize(("of", "taps", "stride"), sorted(GRADIENTS))
def test_gradients(of: str, taps: int, stride: int) -> None:
    check_ours(conv_gradients.gradient((2, 6, 3 if taps == 7 else 16, 24), of, taps, stride, "cpu"))


def test_bisection() -> None:
    x, threshold = torch.randn(3, 300), torch.full((3,), torch.nan)
    heddle.Kernel.from_file(ROOT / "benchmarks/bisection.hd")(x=x, threshold=threshold)
    assert threshold.tolist() == recurrent.bisection(x).tolist()
    assert (x >= threshold[:, None]).sum(1).tolist() == [50] * 3


@pytest.mark.parametrize("by_row", [True, False])
def test_the_check_finds_faults_in_any_chunk(monkeypatch: pytest.MonkeyPatch, by_row: bool) -> None:
    monkeypatch.setattr(contest, "CHECKED_AT_ONCE", 8)
    want = torch.ones(3, 5, 4)
    got = want * 1.01
    contest.check(got, want, 0.01, by_row)
    got[1, 3, 2], got[2, 4, 3] = 2, torch.nan
    with pytest.raises(ValueError, match=r"at 2 of 60 elements: \[1, 3, 2\] is 2, expected 1"):
        contest.check(got, want, 0.01, by_row)
