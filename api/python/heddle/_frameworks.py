"""What a call owes to each array library beyond DLPack: its stream, its allocator and its autograd.

No library is imported here: a caller who has its tensors has imported it already.
"""

import functools
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

from ._library import Error, is_capturing

DLPACK_CUDA = (2, 13)
_PER_THREAD_STREAM = 2


class Framework:
    """A library that is known only through DLPack, and the base of those that are known better."""

    #: A call takes the stream and the allocator of its highest library. 0 for one that has neither.
    rank = 0

    def is_on_gpu(self, tensor: Any) -> bool:
        if not hasattr(tensor, "__dlpack__"):
            raise Error(f"expected a number or a tensor that speaks DLPack, not {type(tensor).__name__}")
        return tensor.__dlpack_device__()[0] in DLPACK_CUDA

    def current_stream(self, tensor: Any) -> int | None:
        """Where the library's next work on this GPU tensor would go, if it tells."""
        return None

    def admit(self, tensor: Any, is_output: bool, stream: Any) -> None:
        """Readies a tensor for a launch with that `stream=`, or refuses one that would lead to a wrong result."""

    def mark_written(self, tensor: Any) -> None:
        """Follows the launch, for each output."""

    def lend(self, tensor: Any, size: int, stream: int) -> AbstractContextManager[int | None]:
        """The address of memory beside `tensor` for work that the block puts on `stream`, if there is any."""
        return nullcontext()


class Jax(Framework):
    def admit(self, tensor: Any, is_output: bool, stream: Any) -> None:
        if is_output and getattr(tensor, "_npy_value", None) is not None:
            raise Error("JAX has kept a copy of it on the host, and would go on showing that; pass a new array")


class CuPy(Framework):
    rank = 1

    def __init__(self, cupy: Any) -> None:
        self._cuda = cupy.cuda

    def current_stream(self, tensor: Any) -> int:
        return int(self._cuda.get_current_stream().ptr)

    @contextmanager
    def lend(self, tensor: Any, size: int, stream: int) -> Iterator[int | None]:
        # Its pool serves only the current stream, and would hand out again what a graph still uses.
        if stream != self.current_stream(tensor) or is_capturing(stream):
            yield None
            return
        memory = self._cuda.alloc(size)
        yield memory.ptr


class PyTorch(Framework):
    rank = 2

    def __init__(self, torch: Any) -> None:
        self._torch = torch
        self._forward_ad = torch.autograd.forward_ad

    def is_on_gpu(self, tensor: Any) -> bool:
        return tensor.is_cuda  # type: ignore[no-any-return]

    def current_stream(self, tensor: Any) -> int:
        # The public call makes a `Stream`, which takes longer than a launch.
        return self._torch._C._cuda_getCurrentRawStream(tensor.get_device())  # type: ignore[no-any-return]

    def admit(self, tensor: Any, is_output: bool, stream: Any) -> None:
        if tensor.requires_grad and self._torch.is_grad_enabled():
            raise Error(
                "it requires a gradient, and this call records none; call the kernel under torch.no_grad(),"
                " pass the tensor's detach(), or wrap the call in a custom operator that has a gradient"
            )
        if self._forward_ad._current_level >= 0 and self._forward_ad.unpack_dual(tensor).tangent is not None:
            raise Error("it carries a forward-mode gradient, which this call would drop; pass its detach()")
        # Only PyTorch's own streams are sure to last until the tensor is freed.
        if stream is not None and type(stream) is self._torch.cuda.Stream and tensor.is_cuda:
            tensor.record_stream(stream)

    def mark_written(self, tensor: Any) -> None:
        self._torch.autograd.graph.increment_version(tensor)

    @contextmanager
    def lend(self, tensor: Any, size: int, stream: int) -> Iterator[int | None]:
        # It keeps memory for a graph only if the capture is its own, and takes one handle for one stream.
        if stream == _PER_THREAD_STREAM or (stream != self.current_stream(tensor) and is_capturing(stream)):
            yield None
            return
        address = self._torch.cuda.caching_allocator_alloc(size, tensor.get_device(), stream)
        try:
            yield address
        finally:
            self._torch.cuda.caching_allocator_delete(address)


_OTHER, _JAX = Framework(), Jax()
_pytorch, _cupy = functools.cache(PyTorch), functools.cache(CuPy)


def framework_of(kind: type) -> Framework:
    if (torch := sys.modules.get("torch")) and issubclass(kind, torch.Tensor):
        return _pytorch(torch)
    if (cupy := sys.modules.get("cupy")) and issubclass(kind, cupy.ndarray):
        return _cupy(cupy)
    return _JAX if kind.__module__.partition(".")[0] in ("jax", "jaxlib") else _OTHER
