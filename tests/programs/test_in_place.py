"""An output overwrites an input, and every read still sees what was there before the call."""

from collections.abc import Callable

import numpy as np
import pytest
from tool import Tool, ToolError

ToolFor = Callable[[str], Tool]
SIZES = {"B": 5, "S": 3, "T": 70, "D": 40}
LARGE = {"B": 32, "S": 4, "T": 8192, "D": 1024}
SIGNATURE = """kernel f(new: bf16[B, S, D], pos: i32[B], n: u8[B], W: bf16[D, D], old: f32[B, T, D])
    -> (y: f32[B, T, D], z: f32[B, D]) {{ {}\n{} }}"""
READS_NEW = "z[b, d] = sum[j](y[b, j, d])"
READS_NEITHER = "z[b, d] = new[b, 0, d]"
# These touch far less than the whole tensor.
FEW = {
    "one place": "y[b, j, d] = if j == pos[b] then new[b, 0, d] else old[b, j, d]",
    "the other way round": "y[b, j, d] = if pos[b] + 2 != j then old[b, j, d] else new[b, 1, d]",
    "a shifted index": "y[b, j, d] = if j - 1 == pos[b] and n[b] > 2 then new[b, 0, d] else old[b, j, d]",
    "added to": "y[b, j, d] = if j == pos[b] then old[b, j, d] + new[b, 0, d] else old[b, j, d]",
    "two indices": "y[b, j, d] = if j == pos[b] and d == n[b] then 1 else old[b, j, d]",
    "a range": "y[b, j, d] = if pos[b] <= j < pos[b] + S then (new[b, j - pos[b], d] ?? 0) else old[b, j, d]",
    "a range backwards": "y[b, j, d] = if pos[b] - 5 < j <= pos[b] then f32(j) else old[b, j, d]",
    "a fixed range": "y[b, j, d] = if 3 <= j < 6 then (new[b, j - 3, d] ?? 0) else old[b, j, d]",
    "a guarded read": "y[b, j, d] = new[b, j - pos[b], d] ?? old[b, j, d]",
    "a product": """k[b, s, d] = sum[e](new[b, s, e] * W[d, e])
        y[b, j, d] = k[b, j - pos[b], d] ?? old[b, j, d]""",
    "pages": """who[p < B, j < T] = max[b where 3 * pos[b] == p * T + j](i32(b))
        y[p, j, d] = new[who[p, j], 0, d] ?? old[p, j, d]""",
    "keys": "y[b, j, d] = old[b, j, d] + sum[s where pos[b] + s // 2 == j](new[b, s, d])",
    "greatest by key": "y[b, j, d] = max(max[s where pos[b] + s == j](f32(new[b, s, d])), old[b, j, d])",
}
# These need no copy.
WHOLE = {
    "a range from data": "y[b, j, d] = if pos[b] <= j < pos[b] + n[b] then 7 else old[b, j, d]",
    "elementwise": "y[b, j, d] = 0.5 * old[b, j, d] + pos[b]",
    "a residual": "y[b, j, d] = old[b, j, d] + sum[e](bf16(j % 3 - e % 2) * W[d, e])",
    "a scan": "y[b, j, d] = 0.5 * (y[b, j - 1, d] ?? 0) + old[b, j, d]",
}
COPIED = {
    "reversed": "y[b, j, d] = old[b, T - 1 - j, d]",
    "moved": "y[b, j, d] = if j == pos[b] then old[b, 0, D - 1 - d] else old[b, j, d]",
    "normed": "y[b, j, d] = old[b, j, d] - mean[e](old[b, j, e])",
    "pages added to": """who[p < B, j < T] = max[b where pos[b] == p * T + j](i32(b))
        y[p, j, d] = if who[p, j] >= 0 then old[p, j, d] + 1 else old[p, j, d]""",
    "stepwise": "y[b, j, d] = abs(y[b, j - 1, D - 1 - d] ?? 0) / 2 - old[b, j, d]",
}
ALL = FEW | WHOLE | COPIED
POSITIONS = [[0, 69, 68, -1, 70], [9, 9, -2, 2**31 - 2, -(2**31)]]


@pytest.mark.parametrize("update", ALL)
def test_values(tool_for: ToolFor, device: str, update: str) -> None:
    for positions, other in zip(
        POSITIONS, [READS_NEW, "z[b, d] = old[b, T - 2, d] + old[b, 9, D - 1 - d]"], strict=True
    ):
        tool = tool_for(SIGNATURE.format(ALL[update], other))
        inputs = {"pos": np.int32(positions), "n": np.uint8([3, 0, 39, 200, 5])}
        tool.verify(device, SIZES, "--in-place", "old=y", inputs=inputs)


def test_an_input_that_is_needed_beside_its_update_is_copied(tool_for: ToolFor, device: str) -> None:
    tool = tool_for(SIGNATURE.format(FEW["one place"], "z[b, d] = sum[j](y[b, j, d] * old[b, j, d])"))
    tool.verify(device, SIZES, "--in-place", "old=y", inputs={"pos": np.int32(POSITIONS[0])})


@pytest.mark.parametrize("update", ALL)
def test_traffic(tool_for: ToolFor, update: str) -> None:
    plan = tool_for(SIGNATURE.format(ALL[update], READS_NEITHER)).explain(LARGE, "--in-place", "old=y")
    tensor = 4 * LARGE["B"] * LARGE["T"] * LARGE["D"]
    causes = [cause["message"] for launch in plan["launches"] for cause in launch["causes"] if cause["kind"] == "copy"]
    assert any("keeps 'old'" in cause for cause in causes) == (update in COPIED)
    assert (plan["workspace_bytes"] >= tensor) == (update in COPIED)
    if update in FEW:
        assert sum(launch["bytes"] for launch in plan["launches"]) < tensor / 50


@pytest.mark.parametrize(
    ("pair", "words"),
    [("new=y", "one shape"), ("z=y", "no input named 'z'"), ("old=q", "no output named 'q'"), ("old", "K0=K")],
)
def test_pairs_that_cannot_be(tool_for: ToolFor, pair: str, words: str) -> None:
    with pytest.raises(ToolError, match=words):
        tool_for(SIGNATURE.format(WHOLE["elementwise"], READS_NEITHER)).explain(SIZES, "--in-place", pair)
