"""The peer of the selective scan: a plain loop over time, with the state of a block of channels in registers."""

from typing import Any

import triton
import triton.language as tl

from .method import Tensors


@triton.jit  # type: ignore[untyped-decorator]
def _scan(
    x: tl.tensor,
    dt: tl.tensor,
    a: tl.tensor,
    u: tl.tensor,
    c: tl.tensor,
    y: tl.tensor,
    steps: tl.tensor,
    channels: tl.tensor,
    states: tl.constexpr,
    block: tl.constexpr,
) -> None:
    e = tl.program_id(0) * block + tl.arange(0, block)
    n = tl.arange(0, states)
    rates = tl.load(a + e[:, None] * states + n[None, :])
    h = tl.zeros((block, states), dtype=tl.float32)
    for t in range(steps):
        row = tl.program_id(1) * steps + t
        step = tl.load(dt + row * channels + e).to(tl.float32)
        fed = step * tl.load(x + row * channels + e).to(tl.float32)
        into = tl.load(u + row * states + n).to(tl.float32)
        out = tl.load(c + row * states + n).to(tl.float32)
        h = tl.exp(step[:, None] * rates) * h + fed[:, None] * into[None, :]
        tl.store(y + row * channels + e, tl.sum(h * out[None, :], axis=1).to(tl.bfloat16))


def selective_scan(t: Tensors, block: int, warps: int) -> Any:
    """The block must divide the channels."""
    batch, steps, channels = t["x"].shape
    tensors = [t[name] for name in ("x", "dt", "A", "U", "C", "y")]
    _scan[channels // block, batch](*tensors, steps, channels, t["A"].shape[1], block, num_warps=warps)
    return t["y"]
