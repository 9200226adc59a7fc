"""A schedule changes speed and never meaning, and one that cannot be built is refused with its reason."""

import re
from collections.abc import Callable
from pathlib import Path

import pytest
from catalogue import parse_sizes
from sample_sizes import SIZES
from tool import Tool, ToolError


def traits_of(schedule: str) -> set[str]:
    """Its fields, with a tile's sides told apart only by whether they are powers of two."""
    traits = set(re.sub(r"\S*tile=\S+", "", schedule).split())
    for tile in re.findall(r"tile=(\S+)", schedule):
        traits |= {f"side {place}: {int(side).bit_count() == 1}" for place, side in enumerate(tile.split("x"))}
    return traits


def covering(schedules: list[str], pairs: bool) -> list[str]:
    """A few schedules that have every trait among them, or every pair of traits."""
    traits = {each: {(a, b) for a in traits_of(each) for b in traits_of(each) if pairs or a == b} for each in schedules}
    missing, chosen = set().union(*traits.values()), []
    while missing:
        chosen.append(max(schedules, key=lambda each: len(traits[each] & missing)))
        missing -= traits[chosen[-1]]
    return chosen


@pytest.mark.parametrize(
    "sample",
    [
        pytest.param(each, marks=pytest.mark.spread(1 if each in ("matmul", "attention_causal") else 5))
        for each in SIZES
    ],
)
def test_every_kind_of_schedule(
    tool_for: Callable[[Path], Tool], samples: Path, pytestconfig: pytest.Config, device: str, sample: str
) -> None:
    tool, sizes = tool_for(samples / f"{sample}.hd"), parse_sizes(SIZES[sample])
    # A program's launches depend on the number of SMs, and the emulator has few.
    schedules = tool.configs(sizes, *(["--max-sms", "4"] if device == "emulator" else []))
    if not pytestconfig.getoption("every_schedule"):
        schedules = covering(schedules, pairs=pytestconfig.getoption("thorough"))
    for schedule in schedules:
        tool.verify(device, sizes, "--config", schedule)


@pytest.mark.parametrize(
    ("sample", "fields"),
    [
        ("matmul", "stages=1"),
        ("matmul", "stages=1 pingpong=1 swap=1"),
        ("matmul", "tile=64x24x16 stages=12 group=3"),
        ("matmul", "tile=192x104x48 warps=12 cluster=2x2 persistent=0"),
        ("matmul", "tile=64x64x64 cluster=4x2 chain=0"),
        ("matmul", "mma=sync copy=async stages=1 swap=1"),
        ("matmul", "mma=wgmma copy=async"),
        ("matmul", "tile=128x88x64 swap=1 cluster=4x1"),
        ("matmul_fp8_blocks", "tile=64x80x128"),
        ("swiglu", "tile=128x40x32 cluster=1x4"),
        ("matmul_fp8", "tile=64x72x96 stages=1"),
        ("attention_causal", "stages=1 pingpong=1"),
        ("attention_causal", "tile=192x64x48 warps=12 pingpong=1 overlap=1 cluster=2x1"),
        ("attention_causal", "mma=sync copy=async stages=1 persistent=0"),
        ("softmax", "tile=1x96 warps=1"),
        ("softmax", "tile=4x1000 warps=8 cluster=1x3"),
        ("transpose", "tile=8x24 warps=2"),
    ],
)
def test_schedules_that_are_not_listed(
    tool_for: Callable[[Path], Tool], samples: Path, device: str, sample: str, fields: str
) -> None:
    tool_for(samples / f"{sample}.hd").verify(device, parse_sizes(SIZES[sample]), "--config", fields)


@pytest.mark.parametrize("fields", ["repack=1", "repack=0", "repack=0 pingpong=1", "repack=0 mma=sync"])
@pytest.mark.parametrize(("sample", "k"), [("matmul", 130), ("matmul", 132), ("matmul_int8", 260)])
def test_operands_that_are_poorly_aligned(
    tool_for: Callable[[Path], Tool], samples: Path, device: str, sample: str, k: int, fields: str
) -> None:
    tool_for(samples / f"{sample}.hd").verify(device, {"M": 150, "N": 170, "K": k}, "--config", fields)


@pytest.mark.parametrize(
    ("sample", "fields", "reason"),
    [
        (
            "matmul",
            "tile=128x256x64 warps=8 stages=5",
            r"needs \d+ bytes of shared memory, and the limit is \d+; lower",
        ),
        ("matmul", "tile=256x256x64 warps=4", "registers"),
        ("matmul", "tile=100x128x64", "rows must be"),
        ("matmul", "tile=128x100x64", "columns must be"),
        ("matmul", "tile=128x128", "three numbers"),
        ("matmul", "warps=5", "warps must be"),
        ("matmul", "cluster=3x1", "cluster"),
        ("matmul", "copy=async cluster=2x1", "needs copy=tma"),
        ("matmul", "mma=fma", "cannot multiply"),
        ("matmul", "mma=wgmma overlap=1", "overlap"),
        ("matmul", "stages=0", "positive"),
        ("matmul", "2.stages=2", "no launch"),
        ("matmul", "tiles=64", "unknown field"),
        ("matmul_fp8", "tile=64x64x256 warps=4", "every 128 terms"),
        ("attention", "tile=64x64x256", "registers"),
        ("attention", "overlap=1 stages=1", "two stages"),
        ("softmax", "tile=64x8192 warps=1", "lower tile"),
        ("transpose", "cluster=1x2", "cluster"),
    ],
)
def test_illegal_schedules(
    tool_for: Callable[[Path], Tool], samples: Path, sample: str, fields: str, reason: str
) -> None:
    tool = tool_for(samples / f"{sample}.hd")
    with pytest.raises(ToolError) as refusal:
        tool.call("compile", parse_sizes(SIZES[sample]), "--arch", "sm_90a", "--config", fields)
    assert refusal.value.status == 1
    assert re.search(reason, refusal.value.message)


@pytest.mark.parametrize(("varies", "swap"), [("m", 0), ("n", 1)])
def test_a_norm_s_channels_become_the_rows(tool_for: Callable[[str], Tool], varies: str, swap: int) -> None:
    """A thread holds few rows and many columns, so it has less to work out for the former."""
    tool = tool_for(f"""kernel f(X: bf16[M, K], W: bf16[N, K], P: bf16[4, {varies.upper()}]) -> (Y: bf16[M, N]) {{
        s[m, n] = (sum[k](X[m, k] * W[n, k]) - P[0, {varies}]) / sqrt(P[1, {varies}] + 1e-5)
        Y[m, n] = relu(s[m, n] * P[2, {varies}] + P[3, {varies}]) }}""")
    assert f"swap={swap}" in tool.explain({"M": 100352, "N": 128, "K": 512}, "--arch", "sm_90a")["configuration"]


def test_a_window_takes_its_own_listed_schedules(tool_for: Callable[[str], Tool]) -> None:
    tool = tool_for("""kernel f(X: f16[J, M], F: f16[J, J, 3]) -> (Y: bf16[M, J]) {
        Y[m, n] = sum[j, t]((X[j, m - t + 2] ?? 0) * F[n, j, t]) }""")
    sizes = {"M": 1, "J": 24}
    assert tool.explain(sizes, "--config", tool.configs(sizes)[1])["launches"][0]["form"] == "window"


def test_the_plain_form_is_right_and_says_why(tool_for: Callable[[str], Tool], device: str) -> None:
    tool = tool_for("""kernel two(A: f32[M, K], B: f32[N, K], C: f32[M, J], D: f32[N, J]) -> (Y: f32[M, N]) {
        Y[m, n] = sum[k](abs(A[m, k] - B[n, k])) + max[j](C[m, j] * D[n, j])
    }""")
    sizes = {"M": 40, "N": 50, "K": 100, "J": 70}
    assert [launch["form"] for launch in tool.explain(sizes)["launches"]] == ["plain"]
    tool.verify(device, sizes)
    with pytest.raises(ToolError, match="reads its inputs again for many results"):
        tool.call("compile", sizes, "--require-fast")
