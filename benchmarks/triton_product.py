"""Triton's side of the compile-time row: a plain bf16 product for sizes that its tiles divide."""

import itertools
from typing import Any

import triton
import triton.language as tl

_unseen = itertools.count()


@triton.jit  # type: ignore[untyped-decorator]
def _product(x: tl.tensor, w: tl.tensor, y: tl.tensor, columns: tl.tensor, size: tl.tensor, salt: tl.constexpr) -> None:
    m = tl.program_id(0) * 128 + tl.arange(0, 128)
    n = tl.program_id(1) * 256 + tl.arange(0, 256)
    k = tl.arange(0, 64)
    total = tl.zeros((128, 256), dtype=tl.float32)
    for start in range(0, size, 64):
        a = tl.load(x + m[:, None] * size + start + k[None, :])
        b = tl.load(w + n[None, :] * size + start + k[:, None])
        total = tl.dot(a, b, total)
    tl.store(y + m[:, None] * columns + n[None, :], total.to(tl.bfloat16))


def compile_and_run(x: Any, w: Any, y: Any) -> None:
    """Each call has a new constant, so Triton's caches miss."""
    rows, columns = y.shape
    _product[rows // 128, columns // 256](x, w, y, columns, x.shape[1], next(_unseen), num_warps=8, num_stages=3)
