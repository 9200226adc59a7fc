"""Calls under `torch.compile`. Only its tracer imports this.

Each way of calling a kernel becomes an operator, which returns the outputs that are left out and mutates those that
are passed. An input that is also an output needs no more than that: where the compiler updates it in place, the
library sees one buffer, as in a plain call.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch._higher_order_ops.auto_functionalize import get_base
from torch._subclasses.functional_tensor import FunctionalTensor
from torch.fx.experimental.symbolic_shapes import statically_known_true

from ._arguments import INTEGER, REAL, TENSOR, VIEW, View, unviewed
from ._autograd import Caller, record
from ._frameworks import NEEDS_GRADIENT, needs_gradient
from ._gradients import Arguments
from ._launcher import Launcher, digest_of, launchers
from ._library import Error, version
from ._outputs import NewOutputs, tuple_type
from ._signature import Place, places_of

# An argument's kind, and for a view its type and whether it has a shape.
_Form = tuple[int, str, bool]

_operators = torch.library.Library("heddle", "FRAGMENT")


def trace(
    kernel: Any, key: str, positional: Sequence[Any], named: Mapping[str, Any], stream: Any, workspace: Any
) -> Any:
    """The tracer follows this function, with symbols for tensors and numbers."""
    names: tuple[Place, ...] = (*named,)
    values = (*positional, *named.values())
    if workspace is not None:
        names, values = (*names, None), (*values, workspace)
    forms = tuple(_form_of(value) for value in values)
    if stream is not None or None in forms:
        fault = "it joins a graph only with PyTorch's tensors and Python's numbers, and without stream="
    else:
        fault, name, unrecorded, new = _operator_for(key, names, forms)
        for label, value in zip(unrecorded, values, strict=False):
            if label and torch.is_grad_enabled() and unviewed(value).requires_grad:
                fault = f"argument '{label}': {NEEDS_GRADIENT}"
    if fault:
        # `fullgraph` reports this. Otherwise the plain call runs, or raises its own error.
        torch._dynamo.graph_break(msg=f"a call of a Heddle kernel: {fault}")
        return _outside_graph(kernel, positional, named, stream, workspace)

    result = getattr(torch.ops.heddle, name)(key, *_operands_of(values))
    return _tuple_type(new)(*result) if len(new) > 1 else result


class _InGraph(Caller):
    """Calls the operators of a kernel's forward and backward passes."""

    def may_overwrite(self) -> bool:
        return False  # The graph that is traced now may be run twice.

    def call(self, launcher: Launcher, arguments: Arguments) -> Any:
        operator = getattr(torch.ops.heddle, self._name_for(launcher, arguments))
        return operator(launcher.key, *_operands_of([value for _, value in arguments]))

    def expect(self, launcher: Launcher, arguments: Arguments) -> None:
        # A backward graph from PyTorch's cache is not traced again, and needs its operator.
        self._name_for(launcher, arguments)

    @staticmethod
    def _name_for(launcher: Launcher, arguments: Arguments) -> str:
        names, values = zip(*arguments, strict=True)
        fault, name, *_ = _operator_for(launcher.key, names, tuple(map(_form_of, values)))
        if fault:
            raise Error(fault)
        return str(name)


def _operands_of(values: Sequence[Any]) -> list[Any]:
    operands = []
    for value in values:
        operands.append(int(value) if isinstance(value, bool) else unviewed(value))
        if isinstance(value, View) and value.shape is not None:
            operands.append(list(value.shape))
    return operands


def _form_of(value: Any) -> _Form | None:
    if isinstance(value, View):
        return (VIEW, value.type, value.shape is not None) if isinstance(value.tensor, torch.Tensor) else None
    if isinstance(value, torch.Tensor):
        return TENSOR, "", False
    if isinstance(value, (int, torch.SymInt)):
        return INTEGER, "", False
    return (REAL, "", False) if isinstance(value, (float, torch.SymFloat)) else None


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _outside_graph(
    kernel: Any, positional: Sequence[Any], named: Mapping[str, Any], stream: Any, workspace: Any
) -> Any:
    return kernel(*positional, **named, stream=stream, workspace=workspace)


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _tuple_type(names: tuple[str, ...]) -> Any:
    return tuple_type(names)


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _operator_for(
    key: str, names: tuple[Place, ...], forms: tuple[_Form, ...]
) -> tuple[str, str, tuple[str, ...], tuple[str, ...]]:
    """A fault or "", the operator's name, the tensors that may not require a gradient, and the new outputs."""
    signature = launchers[key].signature
    try:
        outputs = NewOutputs(signature, places_of(len(forms), names), [kind for kind, _, _ in forms])
    except Error as fault:
        return str(fault), "", (), ()
    if not signature.fits(outputs.matched):
        tensors = ", ".join(each.name for each in signature.tensors)
        return f"the tensors of this call do not match those of '{signature.name}': {tensors}", "", (), ()
    # PyTorch's caches know an operator by its name, so that must settle its schema and its shapes.
    name = f"{signature.name}_{digest_of((version, signature, names, forms))}"
    if not hasattr(torch.ops.heddle, name):
        _define(name, names, forms, outputs)
    unrecorded = () if launchers[key].records(outputs) else outputs.matched
    return "", name, tuple(each.name if each else "" for each in unrecorded), outputs.names


def _define(name: str, names: Sequence[Place], forms: Sequence[_Form], outputs: NewOutputs) -> None:
    """Defines the operator, and the one that it decomposes to, which takes each output as a part of its base."""
    schema, written = [], []
    for index, ((kind, _, has_shape), parameter) in enumerate(zip(forms, outputs.matched, strict=True)):
        if not parameter:
            schema.append(f"{'SymInt' if kind == INTEGER else 'float'} a{index}")
        elif parameter.is_output:
            written.append(len(schema))
            schema.append(f"Tensor(a{index}!) a{index}")
        else:
            schema.append(f"Tensor a{index}")
        if has_shape:
            schema.append(f"SymInt[] shape{index}")
    keywords = [each for each in names if isinstance(each, str)]

    def launcher_of(key: str) -> Launcher:
        if (launcher := launchers.get(key)) is None:
            raise Error(f"the kernel that this graph calls as heddle::{name} no longer exists")
        return launcher

    def decompose(key: str, *given: Any) -> Any:
        launcher = launcher_of(key)
        if needs_gradient(given) and launcher.gradients and launcher.records(outputs):
            if not (arguments := launcher.gradients.named(values_of(given), keywords)):
                raise Error(f"the arguments of this call do not match the parameters of '{launcher.signature.name}'")
            results = record(launcher, arguments, _InGraph())
            return results if len(results) > 1 else results[0]
        operands, parts = list(given), []
        for index in written:
            operands[index], part = _as_part(operands[index])
            parts.append(part)
        result = getattr(torch.ops.heddle, f"{name}_launch")(key, *operands, *parts)
        for index, part in zip(written, parts, strict=True):
            if not part and operands[index] is not given[index]:
                given[index].copy_(operands[index])
        return result

    def values_of(given: Sequence[Any]) -> list[Any]:
        operands = list(given)
        for index, part in zip(written, given[len(schema) :], strict=True):
            if part:
                operands[index] = _part_of(operands[index], part)
        rest = iter(operands)
        return [
            View(next(rest), type, tuple(next(rest)) if has_shape else None) if kind == VIEW else next(rest)
            for kind, type, has_shape in forms
        ]

    def launch(key: str, *operands: Any) -> Any:
        launcher, values = launcher_of(key), values_of(operands)
        workspace = values.pop() if None in names else None
        return launcher[(*keywords, *map(type, (None, workspace, *values)))](None, workspace, *values)

    def fake(_: str, *operands: Any) -> Any:
        new = outputs.allocate(values_of(operands))
        return tuple(new) if len(new) > 1 else outputs.result(new)

    returns = ", ".join(["Tensor"] * len(outputs.names))
    with_parts = [*schema, *(f"SymInt[] part{index}" for index in written)]
    _operators.define(f"{name}(str key, {', '.join(schema)}) -> ({returns})")
    _operators.impl(name, decompose, "CompositeImplicitAutograd")
    _operators.define(f"{name}_launch(str key, {', '.join(with_parts)}) -> ({returns})")
    _operators.impl(f"{name}_launch", launch, "CompositeExplicitAutograd")
    torch.library.register_fake(f"heddle::{name}_launch", fake, lib=_operators)


def _as_part(output: Any) -> tuple[Any, list[Any]]:
    """The tensor to write for an output and, if it is only a part of that, its offset, sizes and strides there.

    Inductor 2.11 gives wrong results, with no error, for a mutated view such as `cache[layer]`. It loses a symbolic
    offset, so the operator takes the base. It misplaces a copy of a base that has an offset, so that is staged.
    """
    if not isinstance(output, FunctionalTensor) or (base := get_base(output)) is None:
        return output, []
    if base.dtype != output.dtype or not statically_known_true(base.storage_offset() == 0):
        return output.new_empty_strided(output.shape, output.stride()), []
    # Inductor gets the offset right as a difference.
    return base, [output.storage_offset() - base.storage_offset(), *output.shape, *output.stride()]


def _part_of(base: Any, part: Sequence[Any]) -> Any:
    rank = len(part) // 2
    return base.as_strided(part[1 : rank + 1], part[rank + 1 :], base.storage_offset() + part[0])
