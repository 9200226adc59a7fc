"""Operators in terms of others, where PyTorch has no rule that a graph can use."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import guard_or_true

aten = torch.ops.aten
RULES: dict[Any, Callable[..., Any]] = {}
#: PyTorch's rules for these write into tensors, which a traced graph may not.
WRITING = ("complex", "polar", "as_strided_scatter")


def _rule(*operators: Any) -> Callable[[Callable[..., Any]], None]:
    return lambda function: RULES.update(dict.fromkeys(operators, function))


@_rule(aten.take.default)
def _take(x: Any, places: Any) -> Any:
    return x.flatten()[places.flatten()].view(places.shape)


@_rule(aten.put.default)
def _put(x: Any, places: Any, values: Any, accumulate: bool = False) -> Any:
    return x.flatten().index_put([places.flatten()], values.flatten(), accumulate).view(x.shape)


@_rule(aten.diagonal_scatter.default)
def _diagonal_scatter(x: Any, values: Any, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Any:
    moved, steps = x.movedim((dim1, dim2), (-2, -1)), torch.arange(values.shape[-1], device=x.device)
    places = [*[None] * (x.dim() - 2), steps + max(-offset, 0), steps + max(offset, 0)]
    return aten.index_put(moved, places, values).movedim((-2, -1), (dim1, dim2))


@_rule(aten.masked_scatter.default)
def _masked_scatter(x: Any, mask: Any, values: Any) -> Any:
    x, mask = torch.broadcast_tensors(x, mask)
    if guard_or_true(values.numel() == 0):
        return NotImplemented
    places = (mask.flatten().cumsum(0) - 1).clamp(min=0)
    return torch.where(mask, values.flatten()[places].view(x.shape), x)


@_rule(aten.addbmm.default)
def _add_products(x: Any, a: Any, b: Any, beta: Any = 1, alpha: Any = 1) -> Any:
    return torch.addmm(x, a.transpose(0, 1).flatten(1), b.flatten(0, 1), beta=beta, alpha=alpha)


@_rule(aten.scatter_reduce.two)
def _scatter_reduce(x: Any, dim: int, places: Any, values: Any, reduce: str, include_self: bool = True) -> Any:
    if (include_self and reduce != "mean") or x.dtype == torch.bool:
        return NotImplemented
    counts = torch.zeros_like(x, dtype=torch.int64).scatter_add(dim, places, torch.ones_like(places))
    ends = (-torch.inf, torch.inf) if x.is_floating_point() else (torch.iinfo(x.dtype).min, torch.iinfo(x.dtype).max)
    neutral = {"prod": 1, "amax": ends[0], "amin": ends[1]}.get(reduce, 0)
    start = x if include_self else torch.where(counts > 0, neutral, x)
    total = start.scatter_reduce(dim, places, values, "sum" if reduce == "mean" else reduce)
    if reduce != "mean":
        return total
    return total.div((counts + include_self).clamp(min=1), rounding_mode=None if x.is_floating_point() else "floor").to(
        x.dtype
    )


@_rule(aten.index_reduce.default)
def _index_reduce(x: Any, dim: int, places: Any, values: Any, reduce: str, include_self: bool = True) -> Any:
    if x.dim() == 0:
        return NotImplemented
    places = places.long().view(-1, *[1] * (x.dim() - 1 - dim % x.dim())).expand(values.shape)
    return x.scatter_reduce(dim, places, values, reduce, include_self=include_self)


@_rule(aten.kthvalue.default)
def _kth_value(x: Any, k: int, dim: int = -1, keepdim: bool = False) -> Any:
    if x.dim() == 0:
        return NotImplemented
    return tuple(
        each.narrow(dim, k - 1, 1).clone() if keepdim else each.select(dim, k - 1).clone() for each in x.sort(dim)
    )


@_rule(aten.histc.default)
def _histogram(x: Any, bins: int = 100, min: Any = 0, max: Any = 0) -> Any:
    """As an expert layer counts its tokens. Without a range, or in 16 bits, the bins are eager's to find."""
    is_real = x.is_floating_point()
    if not (-math.inf < min < max < math.inf and (x.element_size() > 2 if is_real else isinstance(max - min, int))):
        return NotImplemented
    values = x.flatten() if is_real else x.flatten().long()
    places = ((values - min) * bins).div(max - min, rounding_mode="trunc").long().clamp(0, bins - 1)
    is_inside = (min <= values) & (values <= max)
    return x.new_zeros(bins, dtype=torch.int32).scatter_add(0, places, is_inside.int()).to(x.dtype)


@_rule(aten._weight_norm_interface_backward.default)
def _weight_norm_backward(dw: Any, v: Any, g: Any, norms: Any, dim: int) -> Any:
    shape = [size if d == dim else 1 for d, size in enumerate(v.shape)]
    dw, norms = dw.to(torch.promote_types(dw.dtype, torch.float32)), norms.reshape(shape)
    dg = (dw * v).sum_to_size(shape) / norms
    return ((dw - v * (dg / norms)) * g.reshape(shape) / norms).to(v.dtype), dg.reshape(g.shape).to(g.dtype)


@_rule(*(getattr(aten, f"replication_pad{count}d_backward").default for count in (1, 2, 3)))
def _replication_backward(dy: Any, x: Any, pads: Any) -> Any:
    total = dy.to(torch.promote_types(dy.dtype, torch.float32))
    for d, before in enumerate(pads[::2], 1):
        places = (torch.arange(dy.shape[-d], device=x.device) - before).clamp(0, x.shape[-d] - 1)
        total = total.new_zeros(*total.shape[:-d], *x.shape[-d:]).index_add(-d, places, total)
    return total.to(dy.dtype)


@_rule(aten.adaptive_max_pool2d.default)
def _adaptive_maximum(x: Any, counts: Any) -> Any:
    sides = list(zip(x.shape[-2:], counts, strict=True))
    if not all(isinstance(size, int) and parts and size % parts == 0 for size, parts in sides):
        return NotImplemented
    return aten.max_pool2d_with_indices(x, [size // parts for size, parts in sides])


@_rule(aten.adaptive_max_pool2d_backward.default)
def _adaptive_maximum_backward(dy: Any, x: Any, places: Any) -> Any:
    return torch.zeros_like(x).flatten(-2).scatter_add(-1, places.flatten(-2), dy.flatten(-2)).view(x.shape)
