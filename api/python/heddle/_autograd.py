"""Calls that PyTorch's autograd records. Only a call with a tensor that requires a gradient imports this."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from ._arguments import View, unviewed
from ._frameworks import blame
from ._gradients import Arguments, Pair, is_tensor
from ._launcher import Launcher
from ._library import Error


class Caller:
    """Makes calls that record nothing."""

    def may_overwrite(self) -> bool:
        """Whether this backward pass is the last to need what was saved."""
        return not torch.is_grad_enabled() and not torch._C._autograd._get_current_graph_task_keep_graph()

    def call(self, launcher: Launcher, arguments: Arguments) -> Any:
        names, values = zip(*arguments, strict=True)
        return launcher[(*names, *map(type, (None, None, *values)))](None, None, *values)

    def expect(self, launcher: Launcher, arguments: Arguments) -> None:
        """Hears of a call that the backward pass may make."""


def record(launcher: Launcher, arguments: Arguments, caller: Caller) -> tuple[Any, ...]:
    """Returns all outputs."""
    wrt = []
    for name, value in arguments:
        if is_tensor(value) and not isinstance(unviewed(value), torch.Tensor):
            raise blame(name, "in a call that records a gradient, all tensors must be PyTorch's")
        if is_tensor(value) and unviewed(value).requires_grad:
            if type(value) is View:
                raise blame(name, "it requires a gradient, which a heddle.view cannot have; pass the tensor itself")
            wrt.append(name)
    assert launcher.gradients
    # The numbers and views, with None for each tensor.
    forms = [(name, _with_tensor(value, None) if is_tensor(value) else value) for name, value in arguments]
    recording = _Recording(launcher, launcher.gradients.pair(launcher.key, tuple(sorted(wrt))), forms, caller)
    outputs: tuple[Any, ...] = _Function.apply(
        recording, *(unviewed(value) for _, value in arguments if is_tensor(value))
    )
    return outputs


def _with_tensor(form: Any, tensor: Any) -> Any:
    return dataclasses.replace(form, tensor=_with_tensor(form.tensor, tensor)) if type(form) is View else tensor


def _outputs_of(launcher: Launcher, result: Any) -> dict[str, Any]:
    names = [each.name for each in launcher.signature.tensors if each.is_output]
    return dict(zip(names, result if isinstance(result, tuple) else (result,), strict=True))


@dataclass(frozen=True)
class _Recording:
    launcher: Launcher
    pair: Pair
    forms: Arguments
    caller: Caller

    def arguments(self, tensors: Sequence[Any]) -> Arguments:
        rest = iter(tensors)
        return [(name, _with_tensor(form, next(rest)) if is_tensor(form) else form) for name, form in self.forms]

    def run(self, launcher: Launcher, arguments: Arguments) -> dict[str, Any]:
        """While a backward pass builds a graph, for a second derivative, this is recorded in turn."""
        if torch.is_grad_enabled():
            assert launcher.gradients
            used = launcher.gradients.pair(launcher.key, ()).wrt
            arguments = [
                (name, value.detach() if isinstance(value, torch.Tensor) and name not in used else value)
                for name, value in arguments
            ]
            if any(isinstance(value, torch.Tensor) and value.requires_grad for _, value in arguments):
                return _outputs_of(launcher, record(launcher, arguments, self.caller))
        return _outputs_of(launcher, self.caller.call(launcher, arguments))

    def forward(self, tensors: Sequence[Any]) -> dict[str, Any]:
        return self.run(self.launcher if self.pair.forward is None else self.pair.forward, self.arguments(tensors))

    def backward_arguments(self, tensors: Sequence[Any], more: Mapping[str, Any]) -> Arguments:
        known = {each.name: each for each in self.pair.backward.signature.tensors if not each.is_output}
        arguments = [
            (name, value)
            for name, value in self.arguments(tensors)
            if (name in known if is_tensor(value) else self.pair.numbers is None or name in self.pair.numbers)
        ]
        if self.pair.numbers is not None and self.launcher.gradients:
            defaults = self.launcher.gradients.defaults.items()
            arguments += [each for each in defaults if each[0] in self.pair.numbers - dict(arguments).keys()]
        # An input without dimensions would be a scalar.
        return arguments + [(name, torch.atleast_1d(value)) for name, value in more.items() if name in known]


class _Function(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, recording: _Recording, *tensors: Any) -> tuple[Any, ...]:
        results, pair = recording.forward(tensors), recording.pair
        needed = [each.name for each in pair.backward.signature.tensors]
        saved = {name: value for name, value in results.items() if name in needed}
        ctx.recording, ctx.saved_names = recording, list(saved)
        ctx.save_for_backward(*tensors, *saved.values())
        ctx.output_names = [each.name for each in recording.launcher.signature.tensors if each.is_output]
        seeds = {seed: results[name] for name, seed in pair.seeds.items()}
        recording.caller.expect(pair.backward, recording.backward_arguments(tensors, saved | seeds))
        return tuple(results[name] for name in ctx.output_names)

    @staticmethod
    def backward(ctx: Any, *incoming: Any) -> tuple[Any, ...]:
        recording: _Recording = ctx.recording
        kept, pair = ctx.saved_tensors, recording.pair
        count = len(kept) - len(ctx.saved_names)
        tensors, saved = kept[:count], dict(zip(ctx.saved_names, kept[count:], strict=True))
        if torch.is_grad_enabled() and saved and pair.forward is not None:
            # What was saved has no history.
            again = recording.forward(tensors)
            saved = {name: again[name] for name in saved}
        given = dict(zip(ctx.output_names, incoming, strict=True))
        # That of a sum has strides of 0, which would keep a product from the copy engine.
        seeds = {seed: given[name].contiguous() for name, seed in pair.seeds.items()}
        arguments = recording.backward_arguments(tensors, saved | seeds)
        if pair.reusing and recording.caller.may_overwrite():
            launcher, heirs = pair.reusing
            results = recording.caller.call(launcher, arguments + [(heir, saved[old]) for heir, old in heirs.items()])
        else:
            results = tuple(recording.run(pair.backward, arguments).values())
        gradients = dict(zip(pair.wrt, results if isinstance(results, tuple) else (results,), strict=True))
        return None, *(gradients.get(name) for name, form in recording.forms if is_tensor(form))

    @staticmethod
    def jvp(*_: Any) -> Any:
        raise Error("a kernel has no forward-mode gradient; pass its tensors' detach()")
