"""Keeps `scaled_dot_product_attention` whole where PyTorch has no kernel for it.

For an odd mask, depth or rank, PyTorch writes it out in f32, and f32 weights cannot stay in registers.
"""

from typing import Any

import torch
from torch import fx
from torch.fx.experimental.symbolic_shapes import guard_or_true
from torch.nn.functional import scaled_dot_product_attention
from torch.utils._python_dispatch import TorchDispatchMode

from ._sizes import Unsupported
from ._values import Meta


class _Choice(TorchDispatchMode):  # type: ignore[misc]
    is_written_out = False

    def __torch_dispatch__(self, operator: Any, types: Any, arguments: Any = (), options: Any = None) -> Any:
        self.is_written_out |= operator is torch.ops.aten._safe_softmax.default
        return operator(*arguments, **options or {})


def _can_be_read(x: Any) -> bool:
    """Else the fused operator would be left to eager, which has no kernel for it."""
    try:
        Meta.of(x)
    except Unsupported:
        return False
    return not guard_or_true(x.numel() == 0)


def _attend(
    query: Any,
    key: Any,
    value: Any,
    attn_mask: Any = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    **options: Any,
) -> Any:
    with _Choice() as choice:
        theirs = scaled_dot_product_attention(query, key, value, attn_mask, dropout_p, is_causal, **options)
    is_wanted = choice.is_written_out and theirs.element_size() == 2 and theirs.dim() <= 4
    if not (is_wanted and all(map(_can_be_read, (query, key, value)))):
        return theirs
    batch, heads, queries, _ = [1, 1, *theirs.shape][-4:]

    def spread(x: Any) -> Any:
        if options.get("enable_gqa"):
            x = x.repeat_interleave(heads // x.shape[-3], -3)
        return x.to(theirs.dtype).expand(batch, heads, -1, -1)

    if attn_mask is not None:
        bias = torch.where(attn_mask, 0.0, -torch.inf) if attn_mask.dtype == torch.bool else attn_mask
        attn_mask = bias.expand(batch, heads, queries, key.shape[-2])
    fused = torch.ops.aten._scaled_dot_product_efficient_attention(
        *map(spread, (query, key, value)), attn_mask, True, dropout_p, is_causal, scale=options.get("scale")
    )
    return fused[0].contiguous().view(theirs.shape)


def keep_attention_whole(module: Any) -> None:
    for each in module.modules():
        if isinstance(each, fx.GraphModule):
            for node in each.graph.find_nodes(op="call_function", target=scaled_dot_product_attention):
                node.target = _attend
            each.recompile()
