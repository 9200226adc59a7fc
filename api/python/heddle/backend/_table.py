"""Which operators have a lowering, and which are decomposed into those."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import _decomp

from ._rules import RULES, WRITING

#: Takes the program, what PyTorch says of the result, and the operator's arguments.
Lowering = Callable[..., Any]
_Function = TypeVar("_Function", bound=Lowering)

#: By an operator's name, as `aten.sum`, or an overload's, as `aten.sum.dim_IntList`.
LOWERINGS: dict[str, Lowering] = {}


def lowers(names: str) -> Callable[[_Function], _Function]:
    def register(function: _Function) -> _Function:
        for name in names.split():
            LOWERINGS[name if name.startswith("prims.") else f"aten.{name}"] = function
        return function

    return register


def lowering_of(operator: Any) -> Lowering | None:
    if not isinstance(operator, torch._ops.OpOverload) or any(each.is_out for each in operator._schema.arguments):
        return None
    return LOWERINGS.get(str(operator)) or LOWERINGS.get(str(operator.overloadpacket))


@functools.cache
def decompositions() -> dict[Any, Any]:
    """Whatever draws random numbers, but for dropout, stays whole and so keeps eager's values."""
    table = {**_decomp.decomposition_table, **_decomp.core_aten_decompositions()}

    def is_wanted(operator: Any) -> bool:
        is_random = torch.Tag.nondeterministic_seeded in operator.tags
        return not (
            lowering_of(operator) or is_random or operator.is_view or operator.overloadpacket.__name__ in WRITING
        )

    wanted = {
        operator: rule
        for operator, rule in table.items()
        if isinstance(operator, torch._ops.OpOverload) and operator.namespace == "aten" and is_wanted(operator)
    }
    return wanted | RULES
