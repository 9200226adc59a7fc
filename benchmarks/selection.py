"""The group select: ranks and random numbers."""

import dataclasses
from typing import Any

import torch
from torch.nn import functional

from .contest import Peer, Problem, empty, normal
from .method import Tensors

#: The samples' defaults.
TEMPERATURE, TOP_P, RATE = 0.8, 0.9, 0.1


def _uniform(count: int) -> Any:
    """`random(0, i)`: Philox4x32-10, in words of 32 bits that are held in 64."""
    low = 0xFFFFFFFF
    block = torch.arange((count + 3) // 4, device="cuda")
    words = [block, block * 0, block * 0, block * 0]
    for turn in range(10):
        a, b = words[0] * 0xD2511F53, words[2] * 0xCD9E8D57
        keys = (turn * 0x9E3779B9, turn * 0xBB67AE85)
        words = [(b >> 32 ^ words[1] ^ keys[0]) & low, b & low, (a >> 32 ^ words[3] ^ keys[1]) & low, a & low]
    return ((torch.stack(words, 1).flatten()[:count] >> 9) + 0.5) / 2**23


def top_k(shape: tuple[int, int, int]) -> Problem:
    """The shape is (rows, columns, k). The peer may break ties otherwise, so only our places are checked."""
    rows, columns, k = shape
    x = normal(rows, columns, dtype=torch.float32)
    t = {"x": x, "values": empty(rows, k, dtype=torch.float32), "places": empty(rows, k, dtype=torch.int32)}
    peer = Peer("torch.topk", lambda t: t["x"].topk(k).indices, is_checked=False)
    return Problem("top_k", t, lambda: x.sort(descending=True, stable=True).indices[:, :k].double(), 0, [peer])


def sort(shape: tuple[int, int]) -> Problem:
    peer = Peer("torch.sort", lambda t: t["x"].sort(descending=True).indices, is_checked=False)
    return dataclasses.replace(top_k((*shape, shape[1])), sample="sort", peers=[peer])


def sampling(shape: tuple[int, int, int]) -> Problem:
    """The shape is (batch, vocabulary, k)."""
    batch, words, k = shape
    t = {"logits": normal(batch, words, dtype=torch.float32, scale=3), "token": empty(batch, dtype=torch.int32)}

    def expected() -> Any:
        values, tokens = t["logits"].topk(k)
        p = (values.double() / TEMPERATURE).softmax(-1)
        before = p.cumsum(-1) - p
        draw = _uniform(batch)[:, None] * (p * (before < TOP_P)).sum(-1, keepdim=True)
        return tokens.gather(1, (before <= draw).sum(-1, keepdim=True) - 1)[:, 0].double()

    def step(t: Tensors) -> Any:
        values, tokens = (t["logits"] / TEMPERATURE).sort(descending=True)
        p = values.masked_fill(values < values[:, k - 1, None], -torch.inf).softmax(-1)
        p = p.masked_fill(p.cumsum(-1) - p >= TOP_P, 0)
        return tokens.gather(1, (p / torch.empty_like(p).exponential_()).argmax(-1, keepdim=True))

    peer = Peer("PyTorch's sort, cumsum and draw", step, is_checked=False)
    return Problem("sampling", t, expected, 0, [peer], options={"fixed": {"K": k}})


def dropout(shape: tuple[int]) -> Problem:
    x = normal(*shape)
    peer = Peer("F.dropout", lambda t: functional.dropout(t["x"], RATE), is_checked=False)
    return Problem(
        "dropout",
        {"x": x, "y": empty(*shape)},
        lambda: x.float() * (_uniform(*shape) >= RATE) / (1 - RATE),
        0.006,
        [peer],
    )
