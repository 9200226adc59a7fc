"""The group attention. Shapes are (batch, heads, sequence, head size)."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

from .contest import Peer, Problem, against_copy, empty, normal
from .method import Tensors

Shape = tuple[int, int, int, int]
#: As FlexAttention's `score_mod`: of the scaled score, batch, head, query and key.
Score = Callable[[Any, Any, Any, Any, Any], Any]

#: The probabilities are rounded to bf16, and then so is the result.
TOLERANCE = 0.02
#: The samples' defaults.
WINDOW, CAP = 1024, 30.0


def _tensors(shape: Shape) -> dict[str, Any]:
    return {"Q": normal(*shape), "K": normal(*shape), "V": normal(*shape), "O": empty(*shape)}


def _expected(t: Tensors, score: Score | None = None) -> Any:
    """In f32, a head at a time."""
    batch, heads, queries, size = t["Q"].shape
    i = torch.arange(queries, device="cuda")[:, None]
    j = torch.arange(t["K"].shape[2], device="cuda")[None, :]
    result = empty(*t["O"].shape, dtype=torch.float32)
    for b in range(batch):
        for h in range(heads):
            scores = t["Q"][b, h].float() @ t["K"][b, h].float().t() / math.sqrt(size)
            result[b, h] = (score(scores, b, h, i, j) if score else scores).softmax(-1) @ t["V"][b, h].float()
    return result


def _problem(sample: str, t: Tensors, score: Score | None, peer: Peer, keys_a_query: float) -> Problem:
    return Problem(sample, t, lambda: _expected(t, score), TOLERANCE, [peer], 4 * t["Q"].numel() * keys_a_query)


def _flex(**options: Any) -> Peer:
    torch.compiler.reset()
    compiled = torch.compile(flex_attention, dynamic=False)
    return Peer("FlexAttention", lambda t: compiled(t["Q"], t["K"], t["V"], **options))


def standard(shape: Shape, is_causal: bool) -> Problem:
    def step(t: Tensors) -> Any:
        with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
            return functional.scaled_dot_product_attention(t["Q"], t["K"], t["V"], is_causal=is_causal)

    def causal(scores: Any, _b: Any, _h: Any, i: Any, j: Any) -> Any:
        return scores.masked_fill(j > i, -math.inf)

    if is_causal:
        return _problem("attention_causal", _tensors(shape), causal, Peer("cuDNN", step), shape[2] / 2)
    return _problem("attention", _tensors(shape), None, Peer("cuDNN", step), shape[2])


def on_sm80(shape: Shape) -> Problem:
    """Against PyTorch's flash back end, which uses `mma.sync` too."""

    def step(t: Tensors) -> Any:
        with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
            return functional.scaled_dot_product_attention(t["Q"], t["K"], t["V"])

    problem = _problem("attention", _tensors(shape), None, Peer("FlashAttention-2", step), shape[2])
    return dataclasses.replace(problem, options={"arch": "sm_80"})


def window(shape: Shape) -> Problem:
    def is_visible(_b: Any, _h: Any, i: Any, j: Any) -> Any:
        return (j <= i) & (j > i - WINDOW)

    def masked(scores: Any, b: Any, h: Any, i: Any, j: Any) -> Any:
        return scores.masked_fill(~is_visible(b, h, i, j), -math.inf)

    length = shape[2]
    peer = _flex(block_mask=create_block_mask(is_visible, None, None, length, length, device="cuda"))
    keys = sum(min(i + 1, WINDOW) for i in range(length)) / length
    return _problem("attention_window", _tensors(shape), masked, peer, keys)


def alibi(shape: Shape) -> Problem:
    slope = torch.exp2(-8 * torch.arange(1, shape[1] + 1, device="cuda") / shape[1])

    def biased(scores: Any, _b: Any, h: Any, i: Any, j: Any) -> Any:
        return scores + slope[h] * (j - i)

    return _problem("attention_alibi", {**_tensors(shape), "slope": slope}, biased, _flex(score_mod=biased), shape[2])


def softcap(shape: Shape) -> Problem:
    def capped(scores: Any, _b: Any, _h: Any, _i: Any, _j: Any) -> Any:
        return CAP * torch.tanh(scores / CAP)

    return _problem("attention_softcap", _tensors(shape), capped, _flex(score_mod=capped), shape[2])


def decode(shape: tuple[int, int, int, int, int]) -> Problem:
    """Here the shape is (batch, key heads, query heads on each, keys, head size)."""
    batch, heads, group, keys, size = shape
    t = {"Q": normal(batch, heads, group, size), "O": empty(batch, heads, group, size)}
    t |= {"K": normal(batch, heads, keys, size), "V": normal(batch, heads, keys, size)}
    return against_copy("attention_decode", t, lambda: _expected(t), TOLERANCE)
