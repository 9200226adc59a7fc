"""Turns a Python value into a `HeddleArgument`.

PyTorch's tensors are read directly, which is several times quicker than DLPack and also serves
tensors that require gradients.
"""

import ctypes
import functools
import math
import numbers
import struct
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ._library import Error, c_string, check, library

# In the order of `HeddleType`.
_ELEMENT_BITS = dict(f64=64, f32=32, tf32=32, f16=16, bf16=16, e4m3=8, e5m2=8)
_ELEMENT_BITS |= dict(i64=64, i32=32, i16=16, i8=8, u8=8, bool=8, i4=4, u4=4, b1=1)
TYPES = list(_ELEMENT_BITS)
PACKED_TYPES = ("i4", "u4", "b1")
# What the libraries call each type. They all agree on those that they have.
NUMPY_TYPES = dict(f64="float64", f32="float32", tf32="float32", f16="float16")
NUMPY_TYPES |= dict(i64="int64", i32="int32", i16="int16", i8="int8", u8="uint8", bool="bool")
TORCH_TYPES = NUMPY_TYPES | dict(bf16="bfloat16", e4m3="float8_e4m3fn", e5m2="float8_e5m2")

# `HeddleKind`, and a tensor that is passed as a `View`.
TENSOR, INTEGER, REAL, VIEW = range(4)
STRIDED, HOST = 1, 2
_MAX_RANK = 8
_DLPACK_READ_ONLY, _DLPACK_COPIED = 1, 2


def tensor_format(rank: int, header: str = "24s") -> str:
    """`HeddleArgument`, with padding in place of the dimensions that a rank does not use."""
    return f"{header}Q{rank}q{64 - 8 * rank}x{rank}q{80 - 8 * rank}x"


def number_format(kind: int) -> str:
    """`HeddleArgument`, from a name, a kind and a value."""
    return "Qi148xq8x" if kind == INTEGER else "Qi156xd"


pack_header = struct.Struct("=Q4i").pack
_TENSOR_LAYOUTS = [struct.Struct(tensor_format(rank, "=Q4i")) for rank in range(_MAX_RANK + 1)]
_NUMBER_LAYOUTS = {kind: struct.Struct("=" + number_format(kind)) for kind in (INTEGER, REAL)}

# Type, flags, address, shape and strides.
Tensor = tuple[int, int, int, Sequence[int], Sequence[int]]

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
def stored_name(name: str) -> tuple[int, Any]:
    """The address of a C string, and the object that keeps it alive."""
    text = ctypes.create_string_buffer(c_string(name))
    return ctypes.addressof(text), text


def kind_of(value_type: type) -> int:
    if issubclass(value_type, numbers.Real):
        return INTEGER if issubclass(value_type, numbers.Integral) else REAL
    return VIEW if value_type is View else TENSOR


def contiguous_bytes(tensor: Tensor) -> int:
    type, flags, _, shape, strides = tensor
    elements = 1
    for size, stride in zip(reversed(shape), reversed(strides), strict=True):
        if flags & STRIDED and size > 1 and stride != elements and 0 not in shape:
            raise Error("it must be contiguous")
        elements *= size
    return elements * _ELEMENT_BITS[TYPES[type]] // 8


def _compressed_bytes(type: int, shape: Sequence[int]) -> int:
    size = ctypes.c_size_t()
    check(library.heddle_sparsify(pack_tensor(0, (type, HOST, 0, shape, shape)), False, None, size))
    return size.value


def pack_scalar(name: int, kind: int, value: Any) -> bytes:
    return _NUMBER_LAYOUTS[kind].pack(name, kind, int(value) if kind == INTEGER else float(value))


@functools.cache
def _packer(rank: int) -> Callable[..., bytes]:
    if rank > _MAX_RANK:
        raise Error(f"it has {rank} dimensions, and a tensor has at most {_MAX_RANK}")
    return _TENSOR_LAYOUTS[rank].pack


def pack_tensor(name: int, tensor: Tensor) -> bytes:
    type, flags, address, shape, strides = tensor
    return _packer(len(shape))(name, TENSOR, type, len(shape), flags, address, *shape, *strides)


def unpack_tensor(packed: bytes) -> Tensor:
    _, _, type, rank, flags, data, *dims = _TENSOR_LAYOUTS[_MAX_RANK].unpack(packed)
    return type, flags, data, dims[:rank], dims[_MAX_RANK : _MAX_RANK + rank]


def pack_torch(name: int, tensor: Any, types: Mapping[Any, int]) -> bytes:
    if tensor.is_cuda:
        flags = STRIDED
    elif tensor.is_cpu:
        flags = STRIDED | HOST
    else:
        raise Error(f"it is on the device '{tensor.device}'")
    if tensor.is_neg():
        raise Error("it is negated lazily; pass its resolve_neg()")
    if (type := types.get(tensor.dtype)) is None:
        raise Error(f"Heddle has no type for {tensor.dtype}")
    address, strides = tensor.data_ptr(), tensor.stride()
    rank = len(strides)
    return _packer(rank)(name, TENSOR, type, rank, flags, address, *tensor.shape, *strides)


def from_dlpack(value: Any, is_output: bool, options: Mapping[str, int]) -> tuple[Tensor, object]:
    """Also gives the capsule, which is borrowed and not consumed, so its own destructor releases the tensor."""
    try:
        capsule = value.__dlpack__(max_version=(1, 1), **({"copy": False} if is_output else {}), **options)
    except TypeError:
        capsule = value.__dlpack__(**options)
    if _capsule_is_valid(capsule, b"dltensor_versioned"):
        header = _capsule_pointer(capsule, b"dltensor_versioned")
        flags = ctypes.c_uint64.from_address(header + 24).value
        if is_output and flags & _DLPACK_READ_ONLY:
            raise Error("an output must be writable")
        if is_output and flags & _DLPACK_COPIED:
            raise Error("its library gave a copy of it, in which the result would be lost")
        address = header + 32
    else:
        address = _capsule_pointer(capsule, b"dltensor")
    argument = ctypes.create_string_buffer(_TENSOR_LAYOUTS[0].size)
    check(library.heddle_argument_from_dlpack(address, argument))
    return unpack_tensor(argument.raw), capsule


def unviewed(value: Any) -> Any:
    return unviewed(value.tensor) if type(value) is View else value


def viewed(tensor: Tensor, view: View, parameter: Parameter) -> Tensor:
    type, flags, address, shape, strides = tensor
    bits = _ELEMENT_BITS[view.type]
    if view.shape is None:
        if _ELEMENT_BITS[TYPES[type]] != bits:
            raise Error(f"to view {TYPES[type]} as {view.type}, give a shape")
        return TYPES.index(view.type), flags, address, shape, strides
    *outer, columns = view.shape or (1,)
    if parameter.is_sparse:
        needed = _compressed_bytes(TYPES.index(view.type), view.shape)
    else:
        needed = math.prod(outer) * ((columns * bits + 7) // 8)
    held = contiguous_bytes(tensor)
    if held != needed:
        raise Error(f"it has {held} bytes, but {view.type}{list(view.shape)} takes {needed}")
    return TYPES.index(view.type), flags & HOST, address, view.shape, view.shape
