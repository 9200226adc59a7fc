"""The group serving: attention over requests of different lengths, at Llama-3-8B's sizes."""

import itertools
import math
import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

from .attention import TOLERANCE
from .contest import Peer, Problem, against_copy, empty, normal
from .method import Tensors

HIDDEN, KEY_HEADS, GROUP, HEAD, INNER = 4096, 8, 4, 128, 14336
PREFILLS = (37, 4096, 512, 1300, 88, 2048, 700, 256, 3000, 150, 1024, 333, 1800, 64, 900, 76)
#: Heddle's own bf16 product at 8192 cubed, in docs/performance.md.
PRODUCT_RATE = 734e12


def _integers(values: Sequence[int]) -> Any:
    return torch.tensor(values, dtype=torch.int32, device="cuda")


def _attend(q: Any, k: Any, v: Any, scale: float, is_causal: bool = False) -> Any:
    scores = q.float() @ k.float().mT * scale
    if is_causal:
        scores.masked_fill_(torch.ones_like(scores[0], dtype=torch.bool).triu(1), -math.inf)
    return scores.softmax(-1) @ v.float()


def _decode_layer(t: Tensors) -> Any:
    x, pos = t["X"], t["pos"].long()
    normed = functional.rms_norm(x, x.shape[1:], t["gain1"], 1e-6)
    qkv = functional.linear(normed, t["Wqkv"].flatten(0, 2)).unflatten(-1, t["Wqkv"].shape[:3])
    first, second = qkv[:, :, :-1].chunk(2, -1)
    turned = torch.cat([-second, first], -1) * t["sin"][pos, None, None]
    qk = (qkv[:, :, :-1] * t["cos"][pos, None, None] + turned).to(x.dtype)
    requests = torch.arange(len(x), device=x.device)
    t["K0"][requests, :, pos] = qk[:, :, -1]
    t["V0"][requests, :, pos] = qkv[:, :, -1]
    # All requests are at their last position, so the peer needs no mask.
    o = functional.scaled_dot_product_attention(
        qk[:, :, :-1].flatten(1, 2)[:, :, None], t["K0"], t["V0"], enable_gqa=True
    )
    x = x + functional.linear(o.flatten(1), t["Wo"].flatten(1))
    normed = functional.rms_norm(x, x.shape[1:], t["gain2"], 1e-6)
    gated = functional.silu(functional.linear(normed, t["Wgate"])) * functional.linear(normed, t["Wup"])
    return x + functional.linear(gated, t["Wdown"])


def decode_layer(shape: tuple[int, int]) -> Problem:
    """The shape is (batch, keys)."""
    batch, keys = shape
    angles = torch.rand(keys, HEAD // 2, device="cuda").repeat(1, 2) * 6
    t = {"X": normal(batch, HIDDEN), "pos": _integers([keys - 1] * batch), "cos": angles.cos(), "sin": angles.sin()}
    t |= {name: normal(batch, KEY_HEADS, keys, HEAD) for name in ("K0", "V0")}
    t |= {name: 1 + normal(HIDDEN, scale=0.1) for name in ("gain1", "gain2")}
    shapes: dict[str, tuple[int, ...]] = {
        "Wqkv": (KEY_HEADS, GROUP + 2, HEAD, HIDDEN),
        "Wo": (HIDDEN, KEY_HEADS, GROUP, HEAD),
    }
    shapes |= {"Wgate": (INNER, HIDDEN), "Wup": (INNER, HIDDEN), "Wdown": (HIDDEN, INNER)}
    t |= {name: normal(*sides, scale=(INNER if name == "Wdown" else HIDDEN) ** -0.5) for name, sides in shapes.items()}
    inputs = list(t)
    t |= {"K": t["K0"], "V": t["V0"], "Y": empty(batch, HIDDEN)}
    compiled = torch.compile(_decode_layer, dynamic=False)

    def step(t: Tensors) -> Any:
        with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
            return compiled({name: t[name] for name in inputs})

    def expected() -> Any:
        return _decode_layer({name: t[name].float() if t[name].is_floating_point() else t[name] for name in inputs})

    aliases = {"K": operator.itemgetter("K0"), "V": operator.itemgetter("V0")}
    return Problem("decode_layer", t, expected, 0.03, [Peer("torch.compile", step)], adapters=aliases)


def paged(lengths: Sequence[int], page: int, is_fp8: bool = False) -> Problem:
    """The cache has just the pages in use, in random order."""
    counts = [math.ceil(length / page) for length in lengths]
    owned = torch.randperm(sum(counts), device="cuda").int().split(counts)
    queries = (len(lengths), KEY_HEADS, GROUP, HEAD)
    dtype = torch.float8_e4m3fn if is_fp8 else torch.bfloat16
    t = {name: normal(sum(counts), page, KEY_HEADS, HEAD, dtype=dtype) for name in "KV"}
    t |= {"Q": normal(*queries), "O": empty(*queries), "len": _integers(lengths)}
    t["table"] = torch.nn.utils.rnn.pad_sequence(list(owned), batch_first=True)

    def expected() -> Any:
        k, v = t["K"].bfloat16(), t["V"].bfloat16()
        results = []
        for q, pages, length in zip(t["Q"], owned, lengths, strict=True):
            keys, values = (each[pages.long()].flatten(0, 1)[:length].transpose(0, 1) for each in (k, v))
            results.append(_attend(q, keys, values, HEAD**-0.5))
        return torch.stack(results)

    return against_copy("attention_paged" + "_fp8" * is_fp8, t, expected, TOLERANCE)


def packed(lengths: Sequence[int] = PREFILLS) -> Problem:
    tokens, longest = sum(lengths), max(lengths)
    t = {"Q": normal(tokens, KEY_HEADS * GROUP, HEAD), "first": _integers([0, *itertools.accumulate(lengths)])}
    t |= {"K": normal(tokens, KEY_HEADS, HEAD), "V": normal(tokens, KEY_HEADS, HEAD), "O": torch.empty_like(t["Q"])}

    def expected() -> Any:
        results = []
        for q, k, v in zip(*(t[name].transpose(0, 1).split(list(lengths), 1) for name in "QKV"), strict=True):
            k, v = k.repeat_interleave(GROUP, 0), v.repeat_interleave(GROUP, 0)
            results.append(_attend(q, k, v, HEAD**-0.5, is_causal=True))
        return torch.cat(results, 1).transpose(0, 1)

    def flash(t: Tensors) -> Any:
        bounds = (t["first"], t["first"], longest, longest)
        return torch.ops.aten._flash_attention_forward(t["Q"], t["K"], t["V"], *bounds, 0.0, True, False)[0]

    def cudnn(t: Tensors) -> Any:
        """A call for each request, since PyTorch 2.11 keeps its packed form switched off."""
        with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
            results = [
                functional.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)
                for q, k, v in zip(
                    *(t[name].transpose(0, 1)[None].split(list(lengths), 2) for name in "QKV"), strict=True
                )
            ]
        return torch.cat([each[0].transpose(0, 1) for each in results])

    start = t["first"][:-1].repeat_interleave(_integers(lengths))
    mask = create_block_mask(lambda _b, _h, i, j: (start[i] <= j) & (j <= i), None, None, tokens, tokens, device="cuda")
    compiled = torch.compile(flex_attention, dynamic=False)

    def flex(t: Tensors) -> Any:
        q, k, v = (t[name].transpose(0, 1)[None] for name in "QKV")
        return compiled(q, k, v, block_mask=mask, enable_gqa=True)[0].transpose(0, 1)

    peers = [Peer("FlashAttention", flash), Peer("FlexAttention", flex), Peer("cuDNN", cudnn)]
    operations = 2 * KEY_HEADS * GROUP * HEAD * sum(length**2 for length in lengths)
    return Problem("attention_packed", t, expected, TOLERANCE, peers, operations)


def latent(shape: tuple[int, int, int]) -> Problem:
    """The shape is (batch, heads, keys). Few heads are held to a copy, and many to a large product."""
    batch, heads, keys = shape
    t = {"Q": normal(batch, heads, 576), "C": normal(batch, keys, 576), "len": _integers([keys] * batch)}
    t["O"] = empty(batch, heads, 512)

    def expected() -> Any:
        return _attend(t["Q"], t["C"], t["C"][..., :512], 0.0417)

    if heads < 64:
        return against_copy("attention_latent", t, expected, TOLERANCE)
    operations = 2 * batch * heads * keys * (576 + 512)
    return Problem(
        "attention_latent",
        t,
        expected,
        TOLERANCE,
        [],
        operations,
        published=("Heddle's large product on an H100", PRODUCT_RATE),
    )
