"""Has the backward pass of written-out attention compute its scores again, as that of the fused operator does."""

import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import fx
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.utils.checkpoint import CheckpointPolicy

aten = torch.ops.aten

#: In the meta of a step towards the scores. Both passes must find the very same values, so neither rounds them.
IS_SCORE = "heddle_score"


def _is_copy(node: fx.Node) -> bool:
    is_view = isinstance(node.target, torch._ops.OpOverload) and node.target.is_view
    copies = (aten._unsafe_view.default, aten.clone.default, aten._to_copy.default)
    return (is_view or node.target in copies) and torch.is_tensor(node.meta.get("val"))


def _count(node: fx.Node) -> str:
    return str(node.meta["val"].numel())


def _steps_to(node: Any, count: str) -> list[fx.Node]:
    """The elementwise steps from a batch of products to this node, with both; none if there is no such way."""
    if not isinstance(node.target, torch._ops.OpOverload) or not torch.is_tensor(node.meta.get("val")):
        return []
    is_step = _is_copy(node) or torch.Tag.pointwise in node.target.tags
    if _count(node) != count or not is_step:
        return [node] * (node.target is aten.bmm.default and _count(node) == count)
    earlier = next(filter(None, (_steps_to(each, count) for each in node.all_input_nodes)), [])
    return earlier and [*earlier, node]


def _steps_from(node: fx.Node) -> list[fx.Node]:
    """The steps that take weights, as they are but for dropout, to the left of a batch of products, with that."""
    for user in node.users:
        if user.target is aten.bmm.default and user.args[0] is node:
            return [user]
        is_first = user.target is operator.getitem and user.args[1] == 0
        is_dropout = user.target is aten.native_dropout.default or is_first
        is_kept = _is_copy(user) and _count(user) == _count(node)
        if (is_dropout or is_kept) and (later := _steps_from(user)):
            return [user, *later]
    return []


def _builder(before: fx.Node, made: list[fx.Node]) -> Callable[..., fx.Node]:
    def build(target: Any, *arguments: Any, **options: Any) -> fx.Node:
        with before.graph.inserting_before(before):
            node = before.graph.call_function(target, arguments, options)
        with before.meta["val"].fake_mode:
            value = target(*fx.node.map_arg(arguments, lambda each: each.meta["val"]), **options)
        node.meta = {key: each for key, each in before.meta.items() if key != "tensor_meta"} | {"val": value}
        made.append(node)
        return node

    return build


def _shorten_row_sum(softmax: fx.Node, product: fx.Node, weighting: list[fx.Node]) -> None:
    """Softmax's gradient has the sum of each weight times its gradient, which is that of each result times its own."""

    def of(forward: fx.Node, target: Any) -> list[fx.Node]:
        nodes = forward.graph.find_nodes(op="call_function", target=target)
        return [each for each in nodes if each.meta.get("seq_nr", -1) == forward.meta.get("seq_nr") and each > product]

    sums, numbers = of(softmax, aten.sum.dim_IntList), {each.meta.get("seq_nr") for each in (softmax, *weighting)}
    node = sums[0].args[0] if len(sums) == 1 else softmax
    while node.meta.get("seq_nr") in numbers and (_is_copy(node) or node.target is aten.mul.Tensor):
        node = node.args[0]
    values = [each.meta["val"] for each in (softmax, *weighting) if torch.is_tensor(each.meta["val"])]
    keeps_rows = all(each.is_contiguous() for each in values) and str(values[0].shape[-1]) == str(values[-1].shape[-1])
    if keeps_rows and node in of(product, aten.bmm.default):
        build, wide = _builder(sums[0], []), sums[0].meta["val"].dtype
        terms = build(aten.mul.Tensor, *(build(aten._to_copy.default, x, dtype=wide) for x in (node.args[0], product)))
        rows = build(aten.sum.dim_IntList, terms, [-1])
        sums[0].replace_all_uses_with(build(aten.view.default, rows, _sizes(sums[0], build)))


def _sizes(node: fx.Node, build: Callable[..., fx.Node]) -> list[Any]:
    """Those of a sum along the last dimension."""
    shape = enumerate(node.meta["val"].shape)
    return [size if isinstance(size, int) else build(aten.sym_size.int, node.args[0], d) for d, size in shape]


def _recompute(softmax: fx.Node, scoring: list[fx.Node], weighting: list[fx.Node], product: fx.Node) -> None:
    made: list[fx.Node] = []
    build, dtype = _builder(softmax, made), softmax.meta["val"].dtype
    scores = build(aten._to_copy.default, softmax.args[0], dtype=torch.promote_types(dtype, torch.float32))
    top = build(aten.amax.default, scores, [-1], True)
    powers = build(aten.exp.default, build(aten.sub.Tensor, scores, top))
    total = build(aten.sum.dim_IntList, powers, [-1], True)
    softmax.replace_all_uses_with(build(aten._to_copy.default, build(aten.div.Tensor, powers, total), dtype=dtype))
    _shorten_row_sum(softmax, product, weighting)

    for node in weighting:
        # What is drawn cannot be drawn again, so dropout's mask is saved and applied again.
        if node.target is operator.getitem:
            dropout = node.args[0]
            weights, rate, is_training = dropout.args
            mask = next((each for each in dropout.users if each.args[1] == 1), None)
            if mask is not None and is_training is not False and rate < 1:
                build = _builder(node, made)
                node.prepend(mask)
                node.replace_all_uses_with(
                    build(aten.mul.Tensor, build(aten.mul.Tensor, weights, mask), 1 / (1 - rate))
                )
        elif node.target is not aten.native_dropout.default:
            made.append(node)
    for node in scoring:
        node.meta[IS_SCORE] = True
    for node in (*scoring, *made):
        policy = CheckpointPolicy.MUST_SAVE if node in (top, total) else CheckpointPolicy.MUST_RECOMPUTE
        node.meta |= {"recompute": policy, "ac_graph_id": 0}


def recompute_scores(joint: fx.Graph) -> None:
    for softmax in joint.find_nodes(op="call_function", target=aten._softmax.default):
        shape = softmax.meta["val"].shape
        scoring, later = _steps_to(softmax.args[0], _count(softmax)), _steps_from(softmax)
        if not (scoring and later and softmax.args[1] in (-1, len(shape) - 1)) or "recompute" in softmax.meta:
            continue
        # An operator and its gradient have one number.
        numbers = {each.meta.get("seq_nr") for each in (softmax, *later)} - {None}
        users = [user for each in (softmax, *later[:-1]) for user in each.users]
        # Weights are better saved if something else reads them, or if they are hardly larger than the queries.
        is_small = statically_known_true(shape[-1] < 2 * scoring[0].args[0].meta["val"].shape[-1])
        if all(each.meta.get("seq_nr") in numbers for each in users) and not is_small:
            _recompute(softmax, scoring, later[:-1], later[-1])
    joint.eliminate_dead_code()
