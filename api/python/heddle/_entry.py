"""The C functions that launch a kernel or a plan."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ._library import Handle, check, library


@dataclass(frozen=True)
class Entry:
    handle: Handle
    is_plan: bool

    def function(self, has_workspace: bool) -> Any:
        """Takes the handle, the arguments, their count, the stream and the workspace. Unless it gives 0, `resume`."""
        if self.is_plan:
            return library.heddle_plan_launch
        return library.heddle_kernel_call if has_workspace else library.heddle_kernel_try_call

    def resume(
        self, status: int, has_workspace: bool, launch: tuple[bytes, int, int], allocate: Callable[[int], Any]
    ) -> None:
        """Goes on from a first try that failed, or that lacked a workspace of `status` bytes."""
        # A search on another thread may change the code between two tries.
        while status > 0 and not (self.is_plan or has_workspace):
            if (memory := allocate(status)) is None:
                return check(library.heddle_kernel_call(self.handle, *launch, None, 0))
            status = library.heddle_kernel_try_call(self.handle, *launch, memory.ptr, status)
        check(status)
