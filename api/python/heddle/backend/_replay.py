"""CUDA graphs, through PyTorch's own manager, which knows when an earlier replay's outputs may be overwritten."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._dynamo.backends.cudagraphs import find_input_mutations, get_stack_traces
from torch._inductor import cudagraph_trees
from torch._inductor.cudagraph_utils import get_placeholder_info
from torch._inductor.utils import count_tangents
from torch.utils import _pytree

#: Of the operators that run in eager, these are known not to wait for the GPU, which a capture forbids.
_DRAWS = tuple(
    f"aten.{name}."
    for name in ("rand", "randn", "randint", "rand_like", "randn_like", "uniform", "normal_functional", "exponential")
)


class Replayer:
    """For the passes of one graph."""

    def __init__(self) -> None:
        self.forward_device: int | None = None

    def wrap(self, run: Callable[..., Any], module: Any, examples: Sequence[Any], stage: str, eager: set[str]) -> Any:
        may_replay = all(each.startswith(_DRAWS) for each in eager)
        # A recording would keep a float's first value.
        may_replay &= not any(isinstance(each, (float, torch.SymFloat)) for each in examples)
        values = _pytree.tree_leaves([node.meta.get("val") for node in module.graph.nodes])
        devices = {each.device for each in values if isinstance(each, torch.Tensor)}
        if stage == "backward":
            static = list(range(count_tangents(module)))
            may_replay &= self.forward_device is not None
        else:
            static = torch._guards.TracingContext.get().fw_metadata.static_input_indices
        mutated = find_input_mutations(module.graph)
        # An input whose address may change is copied in, so a write to it would be lost.
        if not (may_replay and len(devices) == 1 and min(devices).type == "cuda" and mutated <= set(static)):
            return self._unreplayed_backward(run) if stage == "backward" and self.forward_device is not None else run
        self.forward_device = min(devices).index
        replay = cudagraph_trees.cudagraphify_impl(
            run,
            list(examples),
            static,
            device_index=self.forward_device,
            is_backward=stage == "backward",
            is_inference=stage == "inference",
            stack_traces=get_stack_traces(module),
            placeholders=tuple(get_placeholder_info(module.graph)),
            mutated_input_idxs=tuple(mutated),
        )
        replay._boxed_call = True
        return replay

    def _unreplayed_backward(self, run: Callable[..., Any]) -> Any:
        def backward(inputs: list[Any]) -> Any:
            cudagraph_trees.get_manager(self.forward_device).set_to_running_backward()
            return run(inputs)

        backward._boxed_call = True  # type: ignore[attr-defined]
        return backward
