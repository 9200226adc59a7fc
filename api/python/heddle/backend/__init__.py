"""`torch.compile(model, backend="heddle")`. PyTorch finds this by its entry point.

It only writes ATen graphs out as `.hd` text. What to fuse, store and tile is the compiler's to decide.
"""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any

from functorch.compile import min_cut_rematerialization_partition
from torch._dynamo.backends.common import aot_autograd
from torch._dynamo.backends.debugging import boxed_nop

from .._library import Error
from . import _attention, _indexing, _pointwise, _products, _reductions, _views, _windows  # noqa: F401 (the table)
from ._graph import translate
from ._launch import Settings
from ._replay import Replayer
from ._rewrites import drop_clones, restore_masks, restore_numbers, restore_roots, show_views
from ._scores import recompute_scores
from ._table import decompositions
from ._unfused import keep_attention_whole

#: For each mode, whether it replays CUDA graphs and whether it tunes.
_MODES = {
    "default": (False, False),
    "reduce-overhead": (True, False),
    "max-autotune": (True, True),
    "max-autotune-no-cudagraphs": (False, True),
}


def _partition(joint: Any, *arguments: Any, **options: Any) -> Any:
    restore_masks(joint.graph)
    recompute_scores(joint.graph)
    drop_clones(joint.graph)
    show_views(joint.graph)
    return min_cut_rematerialization_partition(joint, *arguments, **options)


def compile(
    graph: Any, inputs: Sequence[Any], mode: str | None = None, options: Mapping[str, Any] | None = None
) -> Any:
    options = dict(options or {})
    # PyTorch refuses a mode beside options.
    mode = options.pop("mode", mode) or "default"
    if mode not in _MODES:
        raise Error(f"unknown mode '{mode}': choose from {', '.join(_MODES)}")
    known = ["mode", *(each.name for each in dataclasses.fields(Settings))]
    if unknown := options.keys() - set(known):
        raise Error(f"unknown option '{min(unknown)}': choose from {', '.join(known)}")
    replays, tunes = _MODES[mode]
    settings = Settings(**{"budget": 30 * tunes, **options})
    replayer = Replayer() if replays else None

    def compile_pass(stage: str, module: Any, examples: Sequence[Any]) -> Any:
        restore_masks(module.graph)
        restore_numbers(module)
        restore_roots(module.graph)

        translated, fallbacks = translate(module, stage, settings)
        # It empties its list of inputs, so that each is freed after its last use. A replay insists on that.
        run = boxed_nop(translated, list(examples))
        return replayer.wrap(run, module, examples, stage, fallbacks) if replayer else run

    keep_attention_whole(graph)
    return aot_autograd(
        fw_compiler=functools.partial(compile_pass, "forward"),
        bw_compiler=functools.partial(compile_pass, "backward"),
        inference_compiler=functools.partial(compile_pass, "inference"),
        decompositions=decompositions(),
        partition_fn=_partition,
        keep_inference_input_mutations=True,
    )(graph, inputs)
