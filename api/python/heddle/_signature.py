"""A kernel's parameters, and how a call's arguments match them."""

from collections.abc import Mapping, Sequence
from typing import Any

from ._arguments import Parameter

# An argument's position or name, or None for the workspace.
Place = int | str | None

WORKSPACE = Parameter("workspace", "u8", ("bytes",), is_output=True, is_sparse=False, default=None)
# For a tensor that matches nothing, which the library refuses.
UNDECLARED = Parameter("", "u8", (), is_output=False, is_sparse=False, default=None)


class Signature:
    """A kernel's tensors and fixed sizes, and a layout for each way in which it has been called."""

    def __init__(
        self, name: str = "", parameters: Sequence[Parameter] = (), fixed: Mapping[str, int] | None = None
    ) -> None:
        self.name = name
        self.tensors = [each for each in parameters if each.shape or each.is_output]
        self.fixed = {size: int(value) for size, value in (fixed or {}).items()}
        self.layouts: dict[tuple[object, ...], Any] = {}

    def __repr__(self) -> str:
        return f"Signature({self.name!r}, {self.tensors}, {self.fixed})"

    def __deepcopy__(self, _: object) -> "Signature":
        return self

    def match(self, places: Sequence[Place], are_numbers: Sequence[bool]) -> list[Parameter | None]:
        """Each tensor's parameter, and None for each number."""
        in_order, by_name = iter(self.tensors), {each.name: each for each in self.tensors}

        def parameter_at(place: Place, is_number: bool) -> Parameter | None:
            if place is None:
                return WORKSPACE
            if is_number:
                return None
            return by_name.get(place, UNDECLARED) if isinstance(place, str) else next(in_order, UNDECLARED)

        return list(map(parameter_at, places, are_numbers))

    def fits(self, matched: Sequence[Parameter | None]) -> bool:
        """Whether each tensor has a parameter, and each input a tensor. If not, the library says what is wrong."""
        return UNDECLARED not in matched and all(each.is_output or each in matched for each in self.tensors)


def places_of(count: int, names: Sequence[Place]) -> list[Place]:
    """For `count` arguments, of which the last have these names."""
    return [*range(count - len(names)), *names]
