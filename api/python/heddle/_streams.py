"""Chooses a call's stream, and orders the call with the work of its tensors' libraries."""

from collections.abc import Sequence
from typing import Any

from ._frameworks import Framework, PyTorch
from ._library import check, library

_LEGACY_STREAM = 1


class Stream:
    """The stream of one call: the given one, else its highest library's current one, else the default.

    It waits for each library's earlier work. Unless it was given, their later work waits for it too. That
    matters for inputs as well, which a library may overwrite or free.
    """

    __slots__ = ("_is_given", "_on_gpu", "handle")

    def __init__(self, given: Any, on_gpu: Sequence[tuple[Framework, Any]]) -> None:
        """`on_gpu` has each library whose tensors are on a GPU, highest first, with one of those."""
        self._is_given, self._on_gpu = given is not None, on_gpu
        self.handle = 0 if given is None else _handle_of(given)
        if on_gpu:
            lead, tensor = on_gpu[0]
            if given is None:
                self.handle = lead.current_stream(tensor) or 0
            # The others are told through DLPack.
            elif isinstance(lead, PyTorch):
                _wait(self.handle, lead.current_stream(tensor))

    @property
    def dlpack_number(self) -> int:
        return self.handle or _LEGACY_STREAM

    def allocate(self, size: int) -> Any:
        """As `Framework.allocate`, from the highest library, in whose cache all the card's free memory may be."""
        if not self._on_gpu:
            return None
        lead, tensor = self._on_gpu[0]
        return lead.allocate(tensor, size, self.handle)

    def hand_back(self) -> None:
        """Follows the launch."""
        if self._is_given or not self._on_gpu:
            return
        for framework, tensor in self._on_gpu[1:] if self._on_gpu[0][0].rank else self._on_gpu:
            if (current := framework.current_stream(tensor)) is None:
                check(library.heddle_stream_synchronize(self.handle))
            else:
                _wait(current, self.handle)


def _wait(waiter: int, awaited: int) -> None:
    if (waiter or _LEGACY_STREAM) != (awaited or _LEGACY_STREAM):
        check(library.heddle_stream_wait(waiter, awaited))


def _handle_of(stream: Any) -> int:
    if hasattr(stream, "__cuda_stream__"):
        return int(stream.__cuda_stream__()[1])
    return int(getattr(stream, "cuda_stream", getattr(stream, "ptr", stream)))
