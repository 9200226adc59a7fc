"""The pairs of kernels by which a kernel's calls are differentiated."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from ._arguments import TENSOR, VIEW, Parameter, kind_of
from ._library import Error

if TYPE_CHECKING:
    from ._kernel import Gradient, Kernel
    from ._launcher import Launcher

#: By name. It is a list, since a size may share its name with a tensor.
Arguments = list[tuple[str, Any]]

_FLOATS = ("f64", "f32", "tf32", "f16", "bf16", "e4m3", "e5m2")


@dataclass(frozen=True)
class Pair:
    #: None for the kernel itself.
    forward: "Launcher | None"
    backward: "Launcher"
    #: The inputs whose gradients `backward` gives, in order.
    wrt: tuple[str, ...]
    #: For each output, the parameter of `backward` that takes its gradient.
    seeds: Mapping[str, str]
    #: The scalars and sizes that `backward` knows, or None for all.
    numbers: frozenset[str] | None = None
    #: A backward kernel that needs less memory, and the saved tensor that each of its further outputs overwrites.
    reusing: "tuple[Launcher, Mapping[str, str]] | None" = None


class Gradients:
    def __init__(
        self,
        parameters: Sequence[Parameter],
        derive: Callable[[Sequence[str], bool], "Gradient"],
        by_hand: "Kernel | None",
    ) -> None:
        self._parameters, self._derive = parameters, derive
        self.defaults = {each.name: each.default for each in parameters if each.default is not None}
        self._outputs = [each.name for each in parameters if each.is_output and each.type in _FLOATS]
        self._by_hand = self._match(by_hand) if by_hand else None
        self._derived: dict[tuple[str, ...], Pair] = {}

    def pair(self, key: str, wrt: tuple[str, ...]) -> Pair:
        """For the kernel with this key. With no names, for all that has a gradient."""
        if self._by_hand:
            if lacking := set(wrt) - set(self._by_hand.wrt):
                name, kernel = min(lacking), self._by_hand.backward.signature.name
                raise Error(f"'{name}' requires a gradient, but '{kernel}' has no output 'd{name}'")
            return self._by_hand
        if wrt not in self._derived:
            gradient = self._derive(wrt, False)
            forward, backward = gradient.forward._launcher, gradient.backward._launcher
            # A graph that another process compiled must find them.
            forward.rename(f"{key}/forward/{','.join(wrt)}")
            backward.rename(f"{key}/backward/{','.join(wrt)}")
            inputs = [each.name for each in gradient.backward.parameters if not each.is_output]
            seeds = dict(zip(self._outputs, inputs[-len(self._outputs) :], strict=True))
            reusing = None
            if gradient.reusable:
                frugal = self._derive(wrt, True).backward
                heirs = [each.name for each in frugal.parameters[-len(gradient.reusable) :]]
                reusing = frugal._launcher, dict(zip(heirs, gradient.reusable, strict=True))
            self._derived[wrt] = Pair(forward, backward, gradient.wrt, seeds, reusing=reusing)
        return self._derived[wrt]

    def named(self, values: Sequence[Any], names: Sequence[str]) -> Arguments | None:
        """The last values have these names. The others get theirs as in the library, or None if they cannot."""
        count = len(values) - len(names)
        arguments = list(zip(names, values[count:], strict=True))
        rest = iter(self._parameters)
        for value in values[:count]:
            parameter = next(rest, None)
            while (
                parameter
                and is_tensor(value)
                and not parameter.shape
                and (parameter.name in names or parameter.default is not None)
            ):
                parameter = next(rest, None)
            if not parameter or bool(parameter.shape) != is_tensor(value):
                return None
            arguments.append((parameter.name, value))
        return arguments

    def _match(self, backward: "Kernel") -> Pair:
        """A hand-written kernel's parameters go by their names."""
        own = {each.name for each in self._parameters}
        seeds = {name: f"d{name}" for name in self._outputs}
        inputs = {f"d{each.name}": each.name for each in self._parameters if each.shape and not each.is_output}
        for each in backward.parameters:
            if each.is_output and each.name not in inputs:
                raise Error(f"the output '{each.name}' of '{backward.name}' must be one of {', '.join(inputs)}")
            if not each.is_output and each.name not in {*own, *seeds.values()} and each.default is None:
                raise Error(
                    f"the input '{each.name}' of '{backward.name}' must have the name of a parameter of the kernel,"
                    f" or be one of {', '.join(seeds.values())}"
                )
        numbers = {each.name for each in backward.parameters if not each.shape}
        numbers |= set(re.findall(r"\w+", " ".join(extent for each in backward.parameters for extent in each.shape)))
        wrt = tuple(inputs[each.name] for each in backward.parameters if each.is_output)
        return Pair(None, backward._launcher, wrt, seeds, frozenset(numbers))


def is_tensor(value: Any) -> bool:
    """A symbolic number has a `node`."""
    return kind_of(type(value)) in (TENSOR, VIEW) and not hasattr(value, "node")
