"""The programs of the catalogue: right at awkward sizes and in any layout, and fast at large sizes."""

import re
import zlib
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pytest
from catalogue import PROGRAMS, Program, Sizes
from tool import Tool
from views import Caller

pytestmark = pytest.mark.parametrize("program", PROGRAMS, ids=lambda program: program.name)


@pytest.fixture
def tool(tool_for: Callable[[str], Tool], program: Program) -> Tool:
    return tool_for(program.source)


@pytest.fixture
def random(program: Program) -> np.random.Generator:
    return np.random.default_rng(zlib.crc32(program.name.encode()))


def inputs_for(program: Program, tool: Tool, sizes: Sizes) -> dict[str, Any]:
    random = np.random.default_rng(0)
    return {
        name: random.integers(low, high + 1, tool.shape_of(name, sizes)) for name, (low, high) in program.ranges.items()
    }


def test_values(program: Program, tool: Tool, device: str) -> None:
    sizes = program.small[0]
    tool.verify(device, sizes, inputs=inputs_for(program, tool, sizes))
    # The tool makes up subscripts and lengths that are in range. These are not, and overflow nothing.
    integers = re.findall(r"(\w+): ([iu])(?:8|16|32|64)\[[^]]*](?! sparse)", program.source.split("->")[0])
    if small := {name: (-8, 7) if sign == "i" else (0, 15) for name, sign in integers if name not in program.ranges}:
        tool.verify(device, sizes, inputs=inputs_for(replace(program, ranges=program.ranges | small), tool, sizes))


@pytest.mark.spread(8)
def test_values_at_degenerate_sizes(program: Program, tool: Tool, device: str) -> None:
    for sizes in program.small[1:]:
        tool.verify(device, sizes, inputs=inputs_for(program, tool, sizes))


@pytest.mark.spread(8)
@pytest.mark.parametrize("arch", ["sm_80", "sm_100", "sm_120"])
def test_values_on_other_cards(program: Program, tool: Tool, device: str, arch: str) -> None:
    if device == "gpu" and arch != "sm_80":
        pytest.skip("only the emulator runs every architecture's code")
    sizes = program.small[0]
    tool.verify(device, sizes, "--arch", arch, inputs=inputs_for(program, tool, sizes))


@pytest.mark.spread(12)
def test_views_and_run_time_sizes(program: Program, tool: Tool, device: str, random: np.random.Generator) -> None:
    caller = Caller(tool, device)
    for sizes in program.small[:3]:
        caller.check(sizes, ["padded"], program.ranges, random)
    caller.check(program.small[0], caller.layouts, program.ranges, random)


@pytest.mark.spread(16)
def test_compiles_ahead_of_time_with_open_sizes(program: Program, tool: Tool) -> None:
    tool.call("compile", {}, "-o", "kernel.cubin")
    assert (tool.folder / "kernel.cubin").read_bytes().startswith(b"\x7fELF")


def test_takes_a_fast_form(program: Program, tool: Tool, request: pytest.FixtureRequest) -> None:
    if program.misses:
        request.applymarker(pytest.mark.xfail(reason=program.misses, strict=True))
    for sizes in program.large:
        plan = tool.explain(sizes, "--arch", "sm_90a", "--require-fast")
        forms = [launch["form"] for launch in plan["launches"]]
        assert program.form in [*forms, "any"]
        assert len(forms) <= program.launches
        assert len(forms) > 1 or plan["workspace_bytes"] == 0
