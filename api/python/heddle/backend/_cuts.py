"""Where one kernel of a graph ends and the next begins."""

from collections.abc import Callable
from typing import Any

import torch
from torch import fx

#: The first is enough for a kernel. The second is so far under the language's limit that one more operator's
#: equations and a kernel's outputs do not pass that.
_MANY_EQUATIONS, _MOST_EQUATIONS = 400, 600
_LEAST_BYTES = 1 << 28
#: Their operands are stored anyway, so a cut in front of one costs little.
_PRODUCTS = ("aten.mm.", "aten.addmm.", "aten.convolution")


def _bytes_of(value: Any) -> int:
    is_static = isinstance(value, torch.Tensor) and all(isinstance(each, int) for each in value.shape)
    return value.numel() * value.element_size() if is_static else 0


class Cuts:
    """A kernel has all its inputs, outputs and workspace from its start to its end. Memory peaks between the two
    passes, where all that the forward pass saves is held, so the kernels on both sides of that are kept short."""

    def __init__(self, graph: fx.Graph, stage: str, readers_of: Callable[[fx.Node], list[fx.Node]]) -> None:
        places = {node: place for place, node in enumerate(graph.nodes)}
        #: The bytes of the saved tensors that each node makes, or is the last to read.
        self.saved = dict.fromkeys(places, 0)
        for node in graph.nodes:
            if stage == "inference" or node.name.startswith("primals") or not (readers := readers_of(node)):
                continue
            last = max(readers, key=places.__getitem__)
            if stage == "backward" and node.op == "placeholder":
                self.saved[last] += _bytes_of(node.meta.get("val"))
            elif stage == "forward" and last.op == "output":
                self.saved[node] += _bytes_of(node.meta.get("val"))
        total = sum(self.saved.values())
        shares = (1 / 8, 1 / 2) if stage == "backward" else (2 / 3,)
        self.limits = [share * total for share in shares if total > _LEAST_BYTES]
        self.passed = 0

    def comes_before(self, node: fx.Node, equations: int) -> bool:
        """For each node in turn, given the equations that the open kernel has."""
        is_due = equations > _MANY_EQUATIONS or any(self.passed > limit for limit in self.limits)
        cuts = equations > _MOST_EQUATIONS or (is_due and str(node.target).startswith(_PRODUCTS))
        if cuts:
            self.limits = [limit for limit in self.limits if limit >= self.passed]
        self.passed += self.saved.pop(node, 0)
        return cuts
