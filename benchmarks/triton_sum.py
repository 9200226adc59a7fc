"""Triton's side of the row for a Python call's host time: the sum of two vectors."""

from typing import Any

import triton
import triton.language as tl

BLOCK = 1024


@triton.jit  # type: ignore[untyped-decorator]
def _add(a: tl.tensor, b: tl.tensor, c: tl.tensor, size: tl.tensor, block: tl.constexpr) -> None:
    i = tl.program_id(0) * block + tl.arange(0, block)
    inside = i < size
    tl.store(c + i, tl.load(a + i, mask=inside) + tl.load(b + i, mask=inside), mask=inside)


def run(a: Any, b: Any, c: Any, calls: int) -> None:
    size = a.numel()
    grid = (triton.cdiv(size, BLOCK),)
    for _ in range(calls):
        _add[grid](a, b, c, size, BLOCK)
