"""The group conv-grad."""

from typing import Any

import torch

from .contest import Peer, Problem, in_full_precision
from .method import Tensors
from .results import ROOT


def gradient(shape: tuple[int, int, int, int], of: str, taps: int, stride: int, device: str = "cuda") -> Problem:
    """The shape is (batch, the input's side, its channels, the output's channels). `of` is "input" or "filter"."""
    batch, side, channels, filters = shape
    shapes = {
        "dY": (batch, side // stride, side // stride, filters),
        "X": (batch, side, side, channels),
        "F": (filters, taps, taps, channels),
    }
    t = {name: torch.randn(each, dtype=torch.bfloat16, device=device) for name, each in shapes.items()}
    t |= {"dX": torch.empty_like(t["X"])} if of == "input" else {"dF": torch.empty_like(t["F"])}
    wanted = [of == "input", of == "filter", False]
    torch.backends.cudnn.benchmark = True

    def backward(t: Tensors) -> Any:
        operands = [t[name].permute(0, 3, 1, 2) for name in shapes]
        geometry = [stride] * 2, [taps // 2] * 2, [1, 1], False, [0, 0], 1
        found = torch.ops.aten.convolution_backward(*operands, None, *geometry, wanted)
        return found[wanted.index(True)].permute(0, 2, 3, 1)

    def expected() -> Any:
        with in_full_precision():
            return backward({name: t[name].float() for name in shapes})

    file, kernel = ROOT / "benchmarks/conv_gradients.hd", f"{of}_{taps}x{taps}" + "_strided" * (stride > 1)
    operations = 2 * t["dY"].numel() * taps * taps * channels
    return Problem(file, t, expected, 0.006, [Peer("cuDNN", backward)], operations, {"kernel": kernel}, by_row=False)
