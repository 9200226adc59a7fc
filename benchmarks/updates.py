"""The group serving: updates in place."""

import operator
from typing import Any

import torch

from .contest import Peer, Problem, empty, normal
from .method import Tensors


def adamw(shape: tuple[int]) -> Problem:
    t = {name: normal(*shape, dtype=torch.float32) for name in ("p0", "g", "m0", "v0")}
    before = t["v0"].abs_().clone()
    t |= {name: t[f"{name}0"] for name in "pmv"}
    first = torch.ones((), device="cuda")
    settings = {"lr": 1e-3, "beta1": 0.9, "beta2": 0.999, "weight_decay": 0.01, "eps": 1e-8}

    def step(t: Tensors) -> Any:
        lists = ([t[name]] for name in ("p0", "g", "m0", "v0"))
        torch._fused_adamw_(*lists, [], [first], **settings, amsgrad=False, maximize=False)
        return t["v0"]

    return Problem(
        "adamw",
        t,
        lambda: 0.999 * before.double() + 0.001 * t["g"].double().square(),
        1e-5,
        [Peer("PyTorch's fused AdamW", step)],
        adapters={name: operator.itemgetter(f"{name}0") for name in "pmv"},
        restore=lambda t: t["v0"].copy_(before),
    )


def embedding_gradient(shape: tuple[int, int, int], accumulates: bool) -> Problem:
    """The shape is (tokens, vocabulary, width)."""
    tokens, words, width = shape
    rows, token = normal(tokens, width), torch.randint(words, (tokens,), dtype=torch.int32, device="cuda")
    table = empty(words, width, dtype=torch.float32)

    def expected() -> Any:
        return torch.full_like(table, accumulates).index_add_(0, token, rows.float())

    if not accumulates:
        peers = [
            Peer("ATen", lambda t: torch.ops.aten.embedding_dense_backward(t["x"], t["segment"], words, -1, False)),
            Peer("index_add_", lambda t: t["y"].zero_().index_add_(0, t["segment"], t["x"])),
        ]
        return Problem("segment_sum", {"x": rows.float(), "segment": token, "y": table}, expected, 1e-5, peers)
    return Problem(
        "embedding_gradient",
        {"dY": rows, "token": token, "old": table, "dW": table},
        expected,
        1e-5,
        [Peer("index_add_", lambda t: t["old"].index_add_(0, t["token"], t["dY"].float()))],
        adapters={"dW": operator.itemgetter("old")},
        restore=lambda t: t["old"].fill_(1),
    )
