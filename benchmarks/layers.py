"""The groups conv, layer and fp8-gain."""

from typing import Any

import torch
from torch.nn import functional

from . import models
from .contest import Peer, Problem, empty, in_full_precision, normal
from .method import Tensors


def convolution(shape: tuple[int, int, int, int], groups: int = 1) -> Problem:
    """The shape is (batch, height, width, channels), of both input and output."""
    channels, seen = shape[-1], shape[-1] // groups
    filters = normal(channels, 3, 3, seen, dtype=torch.float16, scale=(9 * seen) ** -0.5)
    t = {"X": normal(*shape, dtype=torch.float16), "F": filters, "Y": empty(*shape, dtype=torch.float16)}
    torch.backends.cudnn.benchmark = True

    def expected() -> Any:
        with in_full_precision():
            return models.convolution(t["X"].float(), filters.float())

    peers = [Peer("cuDNN", lambda t: models.convolution(t["X"], t["F"]))]
    if groups > 1:
        return Problem("conv_grouped", t, expected, 0.002, peers)
    return Problem("conv", t, expected, 0.002, peers, 2 * t["Y"].numel() * 9 * seen)


def llama(shape: tuple[int, int, int], inner: int, is_fp8: bool) -> Problem:
    """The shape is (batch, sequence, hidden size). The peer is the layer in bf16, also where ours is in FP8."""
    batch, length, hidden = shape
    plain = models.llama_tensors(batch, length, hidden // 128, 128, inner, "cuda")
    operations = 2 * batch * length * hidden * (4 * hidden + 3 * inner + length)
    compiled = torch.compile(models.llama_layer, dynamic=False)
    peers = [Peer("torch.compile", lambda t: compiled({**plain, "X": t["X"]}), is_checked=not is_fp8)]
    if not is_fp8:
        t = {**plain, "Y": empty(*shape)}
        return Problem("llama_layer", t, lambda: models.llama_layer(models.widened(plain)), 0.03, peers, operations)
    t = {**models.llama_in_fp8(plain), "Y": empty(*shape)}
    # An activation that lies near a tie may round the other way, which moves it by up to an eighth.
    return Problem("llama_layer_fp8", t, lambda: models.llama_layer_fp8(t), 0.2, peers, operations)


def fp8_gain(size: int, is_delayed: bool) -> Problem:
    """A square linear layer in FP8, its quantisation included, against the same in bf16."""
    x, weights, bias = normal(size, size), normal(size, size, scale=size**-0.5), normal(size)
    scale = weights.abs().max().float().reshape(1) / models.LARGEST_E4M3
    x[0, 0] = models.untied_maximum(x)
    amax = x.abs().max().float()
    t = {"X": x, "W": models.to_e4m3(weights / scale), "ws": scale, "bias": bias.float(), "Y": empty(size, size)}
    t |= {"earlier": amax.reshape(1), "amax": torch.empty_like(amax), "weights": weights, "bias16": bias}

    def in_bf16(t: Tensors) -> Any:
        return functional.linear(t["X"], t["weights"], t["bias16"])

    sample = "linear_fp8_delayed" if is_delayed else "linear_fp8"
    peers = [Peer("cuBLAS bf16", in_bf16, is_checked=False)]
    return Problem(sample, t, lambda: models.linear_fp8(t, amax), 0.05, peers, 2 * size**3)
