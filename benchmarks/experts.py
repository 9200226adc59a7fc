"""The group serving: products whose weights the data chooses. Each token takes 8 of 64 experts."""

import itertools
from typing import Any

import torch
from torch.nn import functional

from .contest import Peer, Problem, empty, normal
from .method import Tensors
from .products import BF16

EXPERTS, CHOSEN, WIDTH, INNER = 64, 8, 2048, 1024


def _choices(tokens: int) -> Any:
    return torch.rand(tokens, EXPERTS, device="cuda").topk(CHOSEN).indices.int()


def _sorted_rows(tokens: int) -> tuple[dict[str, Any], list[slice]]:
    ends = _choices(tokens).flatten().bincount(minlength=EXPERTS).cumsum(0).int()
    groups = [slice(*pair) for pair in itertools.pairwise([0, *ends.tolist()])]
    return {"X": normal(tokens * CHOSEN, WIDTH), "ends": ends}, groups


def grouped(tokens: int) -> Problem:
    t, groups = _sorted_rows(tokens)
    t |= {"W": normal(EXPERTS, INNER, WIDTH), "Y": empty(tokens * CHOSEN, INNER)}

    def expected() -> Any:
        return torch.cat([t["X"][rows].float() @ w.float().t() for rows, w in zip(groups, t["W"], strict=True)])

    peer = Peer("torch._grouped_mm", lambda t: torch._grouped_mm(t["X"], t["W"].mT, offs=t["ends"]))
    return Problem("matmul_grouped", t, expected, BF16, [peer], 2 * t["Y"].numel() * WIDTH)


def gradient(tokens: int) -> Problem:
    t, groups = _sorted_rows(tokens)
    t |= {"dY": normal(tokens * CHOSEN, INNER), "dW": empty(EXPERTS, INNER, WIDTH)}

    def expected() -> Any:
        return torch.stack([t["dY"][rows].float().t() @ t["X"][rows].float() for rows in groups])

    peer = Peer("torch._grouped_mm", lambda t: torch._grouped_mm(t["dY"].t(), t["X"], offs=t["ends"]))
    return Problem("matmul_grouped_gradient", t, expected, BF16, [peer], 2 * t["dY"].numel() * WIDTH)


def layer(tokens: int) -> Problem:
    t = {"x": normal(tokens, WIDTH), "expert": _choices(tokens), "share": normal(tokens, CHOSEN).float().softmax(-1)}
    t |= {name: normal(EXPERTS, INNER, WIDTH, scale=WIDTH**-0.5) for name in ("Wgate", "Wup")}
    t |= {"Wdown": normal(EXPERTS, WIDTH, INNER, scale=INNER**-0.5), "Y": empty(tokens, WIDTH)}
    numbers = torch.arange(EXPERTS, dtype=torch.int32, device="cuda")

    def expected() -> Any:
        y = torch.zeros_like(t["Y"], dtype=torch.float32)
        for number in range(EXPERTS):
            token, choice = torch.where(t["expert"] == number)
            x, gate, up, down = (
                each.float() for each in (t["x"][token], *(t[w][number] for w in ("Wgate", "Wup", "Wdown")))
            )
            y[token] += t["share"][token, choice, None] * ((functional.silu(x @ gate.t()) * (x @ up.t())) @ down.t())
        return y

    def step(t: Tensors) -> Any:
        keys, order = t["expert"].flatten().sort()
        ends = torch.searchsorted(keys, numbers, right=True, out_int32=True)
        rows = t["x"][order // CHOSEN]
        gate, up = (torch._grouped_mm(rows, t[name].mT, offs=ends) for name in ("Wgate", "Wup"))
        results = torch._grouped_mm(functional.silu(gate) * up, t["Wdown"].mT, offs=ends)
        results = torch.empty_like(results).index_copy_(0, order, results).view(tokens, CHOSEN, WIDTH)
        return (t["share"].bfloat16()[:, None] @ results)[:, 0]

    peer = Peer("sort and torch._grouped_mm", step)
    return Problem("experts", t, expected, 0.02, [peer], 6 * tokens * CHOSEN * WIDTH * INNER)
