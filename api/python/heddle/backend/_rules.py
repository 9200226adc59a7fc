"""Operators in terms of others, where PyTorch has no rule that a graph can use."""

from collections.abc import Callable
from typing import Any

import torch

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
    if values.numel() == 0:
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
