"""What a call owes to each array library beyond DLPack: its stream, its allocators and its autograd.

No library is imported here: a caller who has its tensors has imported it already.
"""

import functools
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ._arguments import NUMPY_TYPES, TORCH_TYPES, TYPES, Parameter, unviewed
from ._library import Error, is_capturing

_DLPACK_CUDA = (2, 13)
_PER_THREAD_STREAM = 2

NEEDS_GRADIENT = (
    "it requires a gradient, which only a kernel's call without outputs, stream= or workspace= records;"
    " leave those out, call the kernel under torch.no_grad(), or pass the tensor's detach()"
)


@dataclass(frozen=True, slots=True)
class Operand:
    """A tensor's part in a call."""

    #: Among the call's arguments.
    index: int
    #: The address of its name as a C string, or 0 if it goes by position.
    name: int
    #: What a message calls it.
    label: int | str
    is_output: bool


def blame(label: int | str, fault: object) -> Error:
    return Error(f"argument {label!r}: {fault}")


class Framework:
    """A library that is known only through DLPack, and the base of those that are known better."""

    #: A call takes the stream and the allocator of its highest library. 0 for one that has neither.
    rank = 0

    def is_on_gpu(self, tensor: Any) -> bool:
        if not hasattr(tensor, "__dlpack__"):
            raise Error(f"expected a number or a tensor that speaks DLPack, not {type(tensor).__name__}")
        return tensor.__dlpack_device__()[0] in _DLPACK_CUDA

    def current_stream(self, tensor: Any) -> int | None:
        """Where the library's next work on this GPU tensor would go, if it tells."""
        return None

    def admit(self, operands: Sequence[Operand], arguments: Sequence[Any], stream: Any) -> None:
        """Readies its tensors for a launch with that `stream=`, or refuses one that would lead to a wrong result."""

    def mark_written(self, tensor: Any) -> None:
        """Follows the launch, for each output."""

    def allocate(self, tensor: Any, size: int, stream: int) -> Any:
        """None, or memory beside `tensor` for the work put on `stream` while the result lives. Its address is `ptr`."""
        return None

    def empty(self, tensor: Any, output: Parameter, shape: Sequence[int]) -> Any:
        """A new, dense output on the device of `tensor`."""
        kind = type(tensor).__name__
        if not hasattr(tensor, "__dlpack__"):
            raise Error(f"the first tensor must speak DLPack, and {kind} does not")
        raise Error(
            f"the output '{output.name}' must be passed: new ones come from the first tensor's library,"
            f" and {kind} is not a tensor of PyTorch, NumPy, CuPy or JAX"
        )


def _dtype_of(output: Parameter, library: str, types: Mapping[str, str]) -> str:
    if output.type not in types:
        raise Error(
            f"{library} has no type for the output '{output.name}', which is {output.type}:"
            f' pass it as heddle.view(array, "{output.type}"), with an array of integers of that width'
        )
    return types[output.type]


class NumPy(Framework):
    def __init__(self, numpy: Any) -> None:
        self._numpy = numpy

    def empty(self, tensor: Any, output: Parameter, shape: Sequence[int]) -> Any:
        return self._numpy.empty(shape, _dtype_of(output, "NumPy", NUMPY_TYPES))


class Jax(Framework):
    def __init__(self, jax: Any) -> None:
        self._jax = jax

    def empty(self, tensor: Any, output: Parameter, shape: Sequence[int]) -> Any:
        dtype = getattr(self._jax.numpy, TORCH_TYPES[output.type]).dtype
        if self._jax.dtypes.canonicalize_dtype(dtype) != dtype:
            raise Error(f"JAX has no type for the output '{output.name}', which is {output.type}: set jax_enable_x64")
        return self._jax.numpy.empty(shape, dtype, device=tensor.device)

    def admit(self, operands: Sequence[Operand], arguments: Sequence[Any], stream: Any) -> None:
        for operand in operands:
            if operand.is_output and getattr(arguments[operand.index], "_npy_value", None) is not None:
                raise blame(operand.label, "JAX would go on showing its copy of it on the host; pass a new array")


class CuPy(Framework):
    rank = 1

    def __init__(self, cupy: Any) -> None:
        self._cupy, self._cuda = cupy, cupy.cuda

    def is_on_gpu(self, tensor: Any) -> bool:
        return True

    def current_stream(self, tensor: Any) -> int:
        return int(self._cuda.get_current_stream().ptr)

    def allocate(self, tensor: Any, size: int, stream: int) -> Any:
        # Its pool serves only the current stream, and would hand out again what a graph still uses.
        if stream != self.current_stream(tensor) or is_capturing(stream):
            return None
        return self._cuda.alloc(size)

    def empty(self, tensor: Any, output: Parameter, shape: Sequence[int]) -> Any:
        with tensor.device:
            return self._cupy.empty(tuple(shape), _dtype_of(output, "CuPy", NUMPY_TYPES))


class PyTorch(Framework):
    """It calls `torch._C` where the public wrapper alone would take longer than a launch."""

    rank = 2

    def __init__(self, torch: Any) -> None:
        self.torch = torch
        #: The `HeddleType` of each dtype.
        self.types = {getattr(torch, name): TYPES.index(ours) for ours, name in TORCH_TYPES.items() if ours != "tf32"}
        self._forward_ad = torch.autograd.forward_ad
        self._increment_version = torch.autograd.graph.increment_version

    def is_on_gpu(self, tensor: Any) -> bool:
        return tensor.is_cuda  # type: ignore[no-any-return]

    def current_stream(self, tensor: Any) -> int:
        return self.torch._C._cuda_getCurrentRawStream(tensor.get_device())  # type: ignore[no-any-return]

    def admit(self, operands: Sequence[Operand], arguments: Sequence[Any], stream: Any) -> None:
        may_be_dual = self._forward_ad._current_level >= 0
        # Only PyTorch's own streams are sure to last until a tensor is freed.
        is_side_stream = stream is not None and type(stream) is self.torch.cuda.Stream
        for operand in operands:
            tensor = arguments[operand.index]
            if tensor.requires_grad and self.torch.is_grad_enabled():
                raise blame(operand.label, NEEDS_GRADIENT)
            if may_be_dual and self._forward_ad.unpack_dual(tensor).tangent is not None:
                raise blame(operand.label, "this call would drop its forward-mode gradient; pass its detach()")
            if is_side_stream and tensor.is_cuda:
                tensor.record_stream(stream)

    def mark_written(self, tensor: Any) -> None:
        self._increment_version(tensor)

    def allocate(self, tensor: Any, size: int, stream: int) -> Any:
        # Its allocator takes each handle for one stream, and keeps memory only for graphs of its own.
        if stream == _PER_THREAD_STREAM or (stream != self.current_stream(tensor) and is_capturing(stream)):
            return None
        native = self.torch._C
        if tensor.get_device() != native._cuda_getDevice():
            return None
        return _Block(native._cuda_cudaCachingAllocator_raw_alloc(size, stream), native)

    def empty(self, tensor: Any, output: Parameter, shape: Sequence[int]) -> Any:
        return self.torch.empty(shape, dtype=getattr(self.torch, TORCH_TYPES[output.type]), device=tensor.device)


class _Block:
    """Memory of PyTorch's allocator. Unlike a tensor's, it may be for any stream."""

    def __init__(self, ptr: int, native: Any) -> None:
        self.ptr, self._free = ptr, native._cuda_cudaCachingAllocator_raw_delete

    def __del__(self) -> None:
        self._free(self.ptr)


_OTHER = Framework()
_pytorch, _cupy, _numpy, _jax = map(functools.cache, (PyTorch, CuPy, NumPy, Jax))


def framework_of(kind: type) -> Framework:
    if (torch := sys.modules.get("torch")) and issubclass(kind, torch.Tensor):
        return _pytorch(torch)
    if (cupy := sys.modules.get("cupy")) and issubclass(kind, cupy.ndarray):
        return _cupy(cupy)
    if (numpy := sys.modules.get("numpy")) and issubclass(kind, numpy.ndarray):
        return _numpy(numpy)
    if (jax := sys.modules.get("jax")) and kind.__module__.partition(".")[0] in ("jax", "jaxlib"):
        if issubclass(kind, jax.core.Tracer):
            raise Error("a kernel needs arrays that have memory, so it cannot be called under jax.jit, grad or vmap")
        return _jax(jax)
    return _OTHER


def needs_gradient(values: Sequence[Any]) -> bool:
    if not (torch := sys.modules.get("torch")) or not torch.is_grad_enabled():
        return False
    return any(isinstance(each, torch.Tensor) and each.requires_grad for each in map(unviewed, values))
