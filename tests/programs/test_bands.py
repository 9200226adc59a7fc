"""Bounds on a product's terms keep just the terms that they name, and each tile of rows is computed once."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pytest
from tool import Tool

ToolFor = Callable[[str], Tool]


def check(tool_for: ToolFor, device: str, where: str, keep: Any, config: str, **limits: Any) -> None:
    """The values are small and whole, so the result is exact."""
    declared = "".join(f", {name}: i{8 * each.itemsize}[S]" for name, each in limits.items())
    tool = tool_for(f"""kernel f(Q: bf16[S, 32], K: bf16[T, 32], V: bf16[T, 32]{declared}) -> (O: f32[S, 32]) {{
      O[i, e] = sum[j where {where}](bf16(sum[d](Q[i, d] * K[j, d])) * V[j, e]) }}""")
    chance = np.random.default_rng(0)
    q, k, v = (chance.integers(-2, 3, (rows, 32)).astype(np.float32) for rows in (*keep.shape, keep.shape[1]))
    got = tool.run(device, {}, {"Q": q, "K": k, "V": v, **limits}, ["O"], "--config", config)["O"]
    np.testing.assert_array_equal(got, (q @ k.T * keep) @ v)


@pytest.mark.parametrize(
    ("where", "integer", "config"),
    [
        ("low[i] <= j < high[i]", np.int32, "tile=64x32x64"),
        ("low[i] < j <= high[i]", np.int32, "tile=64x32x176"),
        ("low[i] < j - 70 <= high[i]", np.int32, "tile=64x32x192"),
        ("low[i] <= j + 5 < high[i]", np.int64, "tile=64x32x128"),
        ("low[i] < j <= high[i]", np.int64, "tile=64x32x64 mma=sync"),
    ],
)
def test_each_row_has_its_own_band(tool_for: ToolFor, device: str, where: str, integer: Any, config: str) -> None:
    least, most = np.iinfo(integer).min, np.iinfo(integer).max
    ends = np.array([least, least + 1, *range(-72, 303), most - 1, most], integer)
    low = np.concatenate([ends, np.full_like(ends, least), ends[:-2] // 2])
    high = np.concatenate([np.full_like(ends, most), ends, ends[2:]])
    _, above, *term, below, _ = where.split()
    keep = eval(
        f"(low {above} {' '.join(term)}) & ({' '.join(term)} {below} high)",
        {"low": low[:, None], "high": high[:, None], "j": np.arange(300)},
    )
    check(tool_for, device, where, keep, config, low=low, high=high)


@pytest.mark.parametrize("persistent", [0, 1])
@pytest.mark.parametrize("rows", [60, 128, 150, 320])
@pytest.mark.parametrize(("where", "triangle"), [("j <= i", np.tril), ("i <= j", np.triu)])
def test_uneven_tiles(tool_for: ToolFor, device: str, where: str, triangle: Any, rows: int, persistent: int) -> None:
    check(tool_for, device, where, triangle(np.ones((rows, rows))), f"tile=64x32x64 persistent={persistent}")
