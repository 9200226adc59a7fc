"""Turns Python values into an array of `HeddleArgument`.

PyTorch's tensors are read directly, which is several times quicker than DLPack and also serves
tensors that require gradients. PyTorch is never imported here: a caller who has its tensors has
imported it already.
"""

import ctypes
import functools
import math
import numbers
import struct
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ._library import Error, c_string, check, library

# In the order of `HeddleType`.
_ELEMENT_BITS = dict(f64=64, f32=32, tf32=32, f16=16, bf16=16, e4m3=8, e5m2=8)
_ELEMENT_BITS |= dict(i64=64, i32=32, i16=16, i8=8, u8=8, bool=8, i4=4, u4=4, b1=1)
TYPES = list(_ELEMENT_BITS)
_TORCH_TYPES = {
    "torch.float64": "f64",
    "torch.float32": "f32",
    "torch.float16": "f16",
    "torch.bfloat16": "bf16",
    "torch.float8_e4m3fn": "e4m3",
    "torch.float8_e5m2": "e5m2",
    "torch.int64": "i64",
    "torch.int32": "i32",
    "torch.int16": "i16",
    "torch.int8": "i8",
    "torch.uint8": "u8",
    "torch.bool": "bool",
}

_TENSOR, _INTEGER, _REAL = range(3)
_STRIDED, _HOST = 1, 2
_MAX_RANK = 8
_DLPACK_CUDA = (2, 13)

# `HeddleArgument`, with padding in place of the dimensions that a rank does not use.
_TENSOR_LAYOUTS = [struct.Struct(f"=Q4iQ{r}q{64 - 8 * r}x{r}q{80 - 8 * r}x") for r in range(_MAX_RANK + 1)]
_SCALAR_LAYOUT = struct.Struct("=Qi148xqd")

# Type, flags, address, shape and strides.
_Tensor = tuple[int, int, int, Sequence[int], Sequence[int]]

_capsule_is_valid = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_IsValid", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


@dataclass(frozen=True)
class Parameter:
    name: str
    type: str
    shape: tuple[str, ...]
    is_output: bool
    is_sparse: bool
    default: int | float | None


@dataclass(frozen=True)
class View:
    """A tensor's memory under another type. `view` makes one."""

    tensor: Any
    type: str
    shape: tuple[int, ...] | None


def view(tensor: Any, type: str, shape: Sequence[int] | None = None) -> View:
    """Passes a tensor's memory as a type that its library lacks.

    Without `shape` the two types have one width, as for bf16 in a NumPy `int16`. With it, the tensor
    is contiguous and holds the bytes of a tensor of that shape, such as a packed or sparse one.
    """
    if type not in TYPES:
        raise Error(f"unknown type '{type}': choose one of {', '.join(TYPES)}")
    return View(tensor, type, None if shape is None else tuple(shape))


@functools.cache
def _stored_name(name: str) -> tuple[int, Any]:
    """The address of a C string, and the object that keeps it alive."""
    text = ctypes.create_string_buffer(c_string(name))
    return ctypes.addressof(text), text


@functools.cache
def _torch_type(dtype: object) -> int:
    if str(dtype) not in _TORCH_TYPES:
        raise Error(f"Heddle has no type for {dtype}")
    return TYPES.index(_TORCH_TYPES[str(dtype)])


def _contiguous_bytes(tensor: _Tensor) -> int:
    type, flags, _, shape, strides = tensor
    elements = 1
    for size, stride in zip(reversed(shape), reversed(strides), strict=True):
        if flags & _STRIDED and size > 1 and stride != elements and 0 not in shape:
            raise Error("it must be contiguous")
        elements *= size
    return elements * _ELEMENT_BITS[TYPES[type]] // 8


def _compressed_bytes(type: int, shape: Sequence[int]) -> int:
    size = ctypes.c_size_t()
    check(library.heddle_sparsify(_pack_tensor(0, (type, _HOST, 0, shape, shape)), False, None, size))
    return size.value


def _pack_tensor(name: int, tensor: _Tensor) -> bytes:
    type, flags, address, shape, strides = tensor
    rank = len(shape)
    if rank > _MAX_RANK:
        raise Error(f"it has {rank} dimensions, and a tensor has at most {_MAX_RANK}")
    return _TENSOR_LAYOUTS[rank].pack(name, _TENSOR, type, rank, flags, address, *shape, *strides)


class Call:
    """The packed arguments of one call, its stream, and what must stay alive while it is made."""

    __slots__ = ("_capsules", "_parameters", "_place", "_positional", "_torch", "count", "data", "stream")

    def __init__(
        self,
        positional: Sequence[Any],
        named: Mapping[str, Any],
        stream: Any = None,
        parameters: Sequence[Parameter] = (),
    ) -> None:
        self.stream: int | None = None if stream is None else _stream_handle(stream)
        self._capsules: list[object] = []
        self._torch: Any = sys.modules.get("torch")
        self._parameters, self._positional = parameters, positional
        self._place: int | str = ""
        packed = []
        try:
            for self._place, value in enumerate(positional):
                packed.append(self._pack(0, value))
            for self._place, value in named.items():
                packed.append(self._pack(_stored_name(self._place)[0], value))
        except (Error, BufferError, struct.error) as fault:
            declared = self._declared()
            raise Error(f"argument {declared.name if declared else self._place!r}: {fault}") from None
        self._place = ""
        self.data = b"".join(packed)
        self.count = len(packed)

    def _declared(self) -> Parameter | None:
        """The parameter for the tensor that is being packed. Only rare paths need it."""
        tensors = [each for each in self._parameters if each.shape or each.is_output]
        if isinstance(self._place, str):
            return next((each for each in tensors if each.name == self._place), None)
        *earlier, is_tensor = (not isinstance(each, numbers.Real) for each in self._positional[: self._place + 1])
        return tensors[sum(earlier)] if is_tensor and sum(earlier) < len(tensors) else None

    def memory(self, value: Any) -> tuple[int | None, int]:
        """The address and size of a contiguous tensor that serves as a workspace."""
        if value is None:
            return None, 0
        try:
            tensor = self._tensor(value)
            return tensor[2], _contiguous_bytes(tensor)
        except (Error, BufferError) as fault:
            raise Error(f"the workspace: {fault}") from None

    def _pack(self, name: int, value: Any) -> bytes:
        if self._torch and isinstance(value, self._torch.Tensor):
            return _pack_tensor(name, self._from_torch(value))
        if isinstance(value, numbers.Integral):
            return _SCALAR_LAYOUT.pack(name, _INTEGER, int(value), 0)
        if isinstance(value, numbers.Real):
            return _SCALAR_LAYOUT.pack(name, _REAL, 0, float(value))
        return _pack_tensor(name, self._tensor(value))

    def _tensor(self, value: Any) -> _Tensor:
        if self._torch and isinstance(value, self._torch.Tensor):
            return self._from_torch(value)
        if isinstance(value, View):
            return self._from_view(value)
        if hasattr(value, "__dlpack__"):
            return self._from_dlpack(value)
        raise Error(f"expected a number or a tensor that speaks DLPack, not {type(value).__name__}")

    def _from_torch(self, tensor: Any) -> _Tensor:
        flags = _STRIDED
        if tensor.is_cuda:
            if self.stream is None:
                self.stream = self._torch._C._cuda_getCurrentRawStream(tensor.get_device())
        elif tensor.is_cpu:
            flags |= _HOST
        else:
            raise Error(f"it is on the device '{tensor.device}'")
        if tensor.is_neg():
            raise Error("it is negated lazily; pass its resolve_neg()")
        return _torch_type(tensor.dtype), flags, tensor.data_ptr(), tensor.shape, tensor.stride()

    def _from_view(self, value: View) -> _Tensor:
        tensor = self._tensor(value.tensor)
        type, flags, address, shape, strides = tensor
        bits = _ELEMENT_BITS[value.type]
        if value.shape is None:
            if _ELEMENT_BITS[TYPES[type]] != bits:
                raise Error(f"to view {TYPES[type]} as {value.type}, give a shape")
            return TYPES.index(value.type), flags, address, shape, strides
        *outer, columns = value.shape or (1,)
        if (declared := self._declared()) and declared.is_sparse:
            needed = _compressed_bytes(TYPES.index(value.type), value.shape)
        else:
            needed = math.prod(outer) * ((columns * bits + 7) // 8)
        held = _contiguous_bytes(tensor)
        if held != needed:
            raise Error(f"it has {held} bytes, but {value.type}{list(value.shape)} takes {needed}")
        return TYPES.index(value.type), flags & _HOST, address, value.shape, value.shape

    def _from_dlpack(self, value: Any) -> _Tensor:
        options = {}
        if value.__dlpack_device__()[0] in _DLPACK_CUDA:
            options["stream"] = self.stream or 1  # DLPack's number for the default stream
        try:
            capsule = value.__dlpack__(max_version=(1, 1), **options)
        except TypeError:
            capsule = value.__dlpack__(**options)
        # The capsule is borrowed, not consumed, so its own destructor releases the tensor.
        self._capsules.append(capsule)
        if _capsule_is_valid(capsule, b"dltensor_versioned"):
            header = _capsule_pointer(capsule, b"dltensor_versioned")
            is_read_only = ctypes.c_uint64.from_address(header + 24).value & 1
            if is_read_only and (declared := self._declared()) and declared.is_output:
                raise Error("an output must be writable")
            address = header + 32
        else:
            address = _capsule_pointer(capsule, b"dltensor")
        argument = ctypes.create_string_buffer(_SCALAR_LAYOUT.size)
        check(library.heddle_argument_from_dlpack(address, argument))
        _, _, type, rank, flags, data, *dims = _TENSOR_LAYOUTS[_MAX_RANK].unpack(argument.raw)
        return type, flags, data, dims[:rank], dims[_MAX_RANK : _MAX_RANK + rank]


def _stream_handle(stream: Any) -> int:
    if hasattr(stream, "__cuda_stream__"):
        return int(stream.__cuda_stream__()[1])
    return int(getattr(stream, "cuda_stream", getattr(stream, "ptr", stream)))


def sparsify(dense: Any, prune: bool = False) -> bytearray:
    """Compresses a tensor in host memory to the layout of a `sparse` parameter.

    With `prune` it keeps the two largest of each four. Pass a tensor of the result's bytes to a
    kernel as `view(tensor, type, dense.shape)`.
    """
    call = Call((), {"dense": dense})
    size = ctypes.c_size_t()
    check(library.heddle_sparsify(call.data, prune, None, ctypes.byref(size)))
    result = bytearray(size.value)
    check(library.heddle_sparsify(call.data, prune, (ctypes.c_char * len(result)).from_buffer(result), size))
    return result
