"""The group rows: work that can go no faster than a copy."""

from typing import Any

import torch

from .contest import Problem, against_copy, empty, normal


def softmax(shape: tuple[int, int]) -> Problem:
    x = normal(*shape)
    return against_copy("softmax", {"x": x, "y": empty(*shape)}, lambda: x.float().softmax(-1), 0.006)


def rmsnorm(shape: tuple[int, int]) -> Problem:
    x, gain = normal(*shape), normal(shape[1])

    def expected() -> Any:
        return x.float() * torch.rsqrt(x.float().square().mean(-1, keepdim=True) + 1e-6) * gain.float()

    return against_copy("rmsnorm", {"x": x, "gain": gain, "y": empty(*shape)}, expected, 0.006)


def transpose(shape: tuple[int, int]) -> Problem:
    x = normal(*shape, dtype=torch.float32)
    return against_copy("transpose", {"x": x, "y": empty(*reversed(shape), dtype=torch.float32)}, x.t, 0)


def total(shape: tuple[int]) -> Problem:
    x = normal(*shape, dtype=torch.float32)
    return against_copy("sum", {"x": x, "total": empty(dtype=torch.float32)}, lambda: x.double().sum(), 2e-4)
