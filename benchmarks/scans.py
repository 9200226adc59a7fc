"""The group scan."""

from functools import partial
from typing import Any

import torch

from . import recurrent, triton_scan
from .contest import Peer, Problem, empty, in_full_precision, normal
from .models import widened
from .results import ROOT


def cumsum(shape: tuple[int, int]) -> Problem:
    x = normal(*shape, dtype=torch.float32)
    peers = [Peer("torch.cumsum", lambda t: torch.cumsum(t["x"], 1, out=t["y"]))]
    return Problem("cumsum", {"x": x, "y": torch.empty_like(x)}, lambda: x.double().cumsum(1), 2e-4, peers)


def selective_scan(shape: tuple[int, int, int, int]) -> Problem:
    """The shape is (batch, steps, channels, states)."""
    t = {**recurrent.selective_scan_tensors(*shape, "cuda"), "y": empty(*shape[:3])}
    peers = [
        Peer(f"Triton, {block} channels a block", partial(triton_scan.selective_scan, block=block, warps=warps))
        for block, warps in ((8, 1), (16, 1), (32, 1), (64, 4))
    ]
    return Problem("selective_scan", t, lambda: recurrent.selective_scan(widened(t)), 0.006, peers)


def lstm(shape: tuple[int, int, int]) -> Problem:
    """The shape is (steps, batch, width). Both sides project the input."""
    steps, batch, width = shape
    t = {**recurrent.lstm_tensors(steps, batch, width, width, "cuda"), "h": empty(*shape)}
    t["X16"] = t["X"].half()
    # PyTorch packs the weights for cuDNN ahead of the call in f16, but may not in bf16.
    in_bf16, in_f16 = recurrent.lstm_layer(t, torch.bfloat16), recurrent.lstm_layer(t, torch.float16)
    peers = [Peer("cuDNN", lambda t: in_bf16(t["X"])[0]), Peer("cuDNN f16", lambda t: in_f16(t["X16"])[0])]

    def expected() -> Any:
        with in_full_precision():
            return recurrent.lstm_layer(t, torch.float32)(t["X"].float())[0]

    return Problem("lstm", t, expected, 0.02, peers, 16 * steps * batch * width**2)


def bisection(shape: tuple[int, int]) -> Problem:
    x = normal(*shape, dtype=torch.float32)
    compiled = torch.compile(recurrent.bisection, dynamic=False)
    t = {"x": x, "threshold": empty(shape[0], dtype=torch.float32)}
    peers = [Peer("torch.compile", lambda t: compiled(t["x"]))]
    return Problem(ROOT / "benchmarks/bisection.hd", t, lambda: recurrent.bisection(x.double()), 1e-6, peers)
