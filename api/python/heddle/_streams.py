"""Chooses a call's stream, and orders the call with the work of its tensors' libraries."""

from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from ._frameworks import Framework, PyTorch
from ._library import check, library

_LEGACY_STREAM = 1


class Stream:
    """The stream of one call: the given one, else its highest library's current one, else the default.

    It waits for each library's earlier work. Unless it was given, their later work waits for it too. That
    matters for inputs as well, which a library may overwrite or free.
    """

    __slots__ = ("_is_given", "_lead", "_on_gpu", "handle")

    def __init__(self, given: Any, on_gpu: Mapping[Framework, Any]) -> None:
        """`on_gpu` has a tensor of each library that has any on a GPU."""
        self._is_given, self._on_gpu = given is not None, on_gpu
        self._lead = lead = None
        for framework in on_gpu:
            if lead is None or framework.rank > lead.rank:
                self._lead = lead = framework
        current = lead and lead.current_stream(on_gpu[lead])
        self.handle = (current or 0) if given is None else _handle_of(given)
        # The others are told through DLPack.
        if given is not None and isinstance(lead, PyTorch):
            _wait(self.handle, current or 0)

    @property
    def dlpack_number(self) -> int:
        return self.handle or _LEGACY_STREAM

    def lend(self, size: int) -> AbstractContextManager[int | None]:
        """Memory from the leading library, in whose cache the card's free memory may all be."""
        return self._lead.lend(self._on_gpu[self._lead], size, self.handle) if self._lead else nullcontext()

    def hand_back(self) -> None:
        """Follows the launch."""
        if self._is_given:
            return
        for framework, tensor in self._on_gpu.items():
            if framework is self._lead and framework.rank:
                continue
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
