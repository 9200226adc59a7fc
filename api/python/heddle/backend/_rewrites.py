"""Undoes what PyTorch has made of a model for the sake of its own kernels."""

import math
from typing import Any

import torch
from torch import fx
from torch._subclasses.fake_tensor import unset_fake_temporarily

aten = torch.ops.aten

_CONVERSIONS = (aten._to_copy.default, torch.ops.prims.convert_element_type.default, aten.expand.default)


def _source(node: fx.Node) -> fx.Node:
    """Looks through conversions, and through padding that is cut off again."""
    if node.target in _CONVERSIONS:
        return _source(node.args[0])
    if node.target is aten.slice.Tensor and (padded := node.args[0]).target is aten.constant_pad_nd.default:
        inner, pads = padded.args[:2]
        if pads[0] == 0 and len(pads) == 2 and node.args[2:3] == (0,) and _shape(inner) == _shape(node):
            return _source(inner)
    return node


def _shape(node: fx.Node) -> str:
    return str(node.meta["val"].shape)


def _number(node: fx.Node) -> Any:
    node = _source(node)
    places = {aten.scalar_tensor.default: 0, aten.full.default: 1}
    return node.args[places[node.target]] if node.target in places else None


def restore_masks(graph: fx.Graph) -> None:
    """Attention's mask comes as a bias, but only a mask can bound a loop."""
    for node in graph.nodes:
        if "scaled_dot_product" not in str(node.target) or not isinstance(node.target, torch._ops.OpOverload):
            continue
        names = [each.name for each in node.target._schema.arguments]
        given = dict(zip(names, node.args, strict=False)) | node.kwargs
        bias = given.get("attn_bias") or given.get("attn_mask")
        query, key = (given[name].meta["val"] for name in ("query", "key"))
        # Eager, which is left the odd cases, takes no mask here.
        if bias is None or query.dim() != 4 or 0 in (query.numel(), key.numel()) or len(query) != len(key):
            continue
        choice = _source(bias)
        # For cuDNN, the least f16 stands in for -inf.
        biases = [[0, -math.inf], *[[0, -65504]] * ("cudnn" in str(node.target))]
        if choice.target is aten.where.self and list(map(_number, choice.args[1:])) in biases:
            node.replace_input_with(bias, choice.args[0])
    graph.eliminate_dead_code()


def restore_numbers(module: Any) -> None:
    """A number that is assigned to a slice comes as a tensor on the CPU."""
    for node in module.graph.find_nodes(op="call_function", target=aten.lift_fresh_copy.default):
        devices = {each.device for user in node.users if isinstance(each := user.meta.get("val"), torch.Tensor)}
        if node.args[0].op == "get_attr" and node.meta["val"].dim() == 0 and len(devices) == 1:
            with unset_fake_temporarily():
                number = getattr(module, node.args[0].target).item()
            node.target, node.args = aten.full.default, ([], number)
            node.kwargs = {"dtype": node.meta["val"].dtype, "device": (device := devices.pop())}
            node.meta["val"] = node.meta["val"].new_empty((), device=device)
    module.graph.eliminate_dead_code()


def restore_roots(graph: fx.Graph) -> None:
    """A batch norm's rule divides by a root, where eager's kernel takes `rsqrt`. Before a comparison that is slow."""
    for node in graph.find_nodes(op="call_function", target=aten.reciprocal.default):
        if "batch_norm" in str(node.meta.get("original_aten")) and (root := node.args[0]).target is aten.sqrt.default:
            node.target, node.args = aten.rsqrt.default, root.args
    graph.eliminate_dead_code()


def show_views(graph: fx.Graph) -> None:
    """The partitioner would take these for operators whose inputs must be saved."""
    for node in graph.find_nodes(op="call_function", target=aten.detach.default):
        node.target = aten.alias.default
    for node in graph.find_nodes(op="call_function", target=aten.transpose.int):
        source, a, b = node.args
        if order := list(range(node.meta["val"].dim())):
            order[a], order[b] = order[b], order[a]
        node.target, node.args = aten.permute.default, (source, order)


def drop_clones(graph: fx.Graph) -> None:
    """A dropout with a rate of 0 leaves one, which would be saved beside its source."""

    def is_returned(node: fx.Node) -> bool:
        return any(
            user.op == "output" or (getattr(user.target, "is_view", False) and is_returned(user)) for user in node.users
        )

    for node in graph.find_nodes(op="call_function", target=aten.clone.default):
        source = node.args[0]
        # An input, or a view of one, may be overwritten.
        is_own = source.op == "call_function" and not getattr(source.target, "is_view", True)
        if is_own and str(source.meta["val"].stride()) == str(node.meta["val"].stride()) and not is_returned(node):
            node.replace_all_uses_with(source)
            graph.erase_node(node)
