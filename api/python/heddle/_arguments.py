"""Turns Python values into an array of `HeddleArgument`.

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

from ._frameworks import Framework, Operand, PyTorch, blame, framework_of
from ._library import Error, c_string, check, library
from ._streams import Stream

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
_DLPACK_READ_ONLY, _DLPACK_COPIED = 1, 2

# `HeddleArgument`, with padding in place of the dimensions that a rank does not use.
_TENSOR_LAYOUTS = [struct.Struct(f"=Q4iQ{r}q{64 - 8 * r}x{r}q{80 - 8 * r}x") for r in range(_MAX_RANK + 1)]
_SCALAR_LAYOUT = struct.Struct("=Qi148xqd")

# An argument's position or name, or None for the workspace.
_Place = int | str | None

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


_WORKSPACE = Parameter("workspace", "u8", ("bytes",), is_output=True, is_sparse=False, default=None)
# For a tensor that matches nothing, which the library refuses.
_UNDECLARED = Parameter("", "u8", (), is_output=False, is_sparse=False, default=None)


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


def _pack_scalar(name: int, kind: int, value: Any) -> bytes:
    if kind == _INTEGER:
        return _SCALAR_LAYOUT.pack(name, kind, int(value), 0)
    return _SCALAR_LAYOUT.pack(name, kind, 0, float(value))


@functools.cache
def _packer(rank: int) -> Callable[..., bytes]:
    if rank > _MAX_RANK:
        raise Error(f"it has {rank} dimensions, and a tensor has at most {_MAX_RANK}")
    return _TENSOR_LAYOUTS[rank].pack


def _pack_tensor(name: int, tensor: _Tensor) -> bytes:
    type, flags, address, shape, strides = tensor
    return _packer(len(shape))(name, _TENSOR, type, len(shape), flags, address, *shape, *strides)


def _unpack_tensor(packed: bytes) -> _Tensor:
    _, _, type, rank, flags, data, *dims = _TENSOR_LAYOUTS[_MAX_RANK].unpack(packed)
    return type, flags, data, dims[:rank], dims[_MAX_RANK : _MAX_RANK + rank]


class _Layout:
    """What follows from the names and types of a call's arguments alone."""

    def __init__(self, parameters: Sequence[Parameter], places: Sequence[_Place], values: Sequence[Any]) -> None:
        #: For each number: its index, C name, kind and label.
        self.numbers: list[tuple[int, int, int, int | str]] = []
        #: PyTorch's tensors, which are packed at once; and the rest, which may need to know the stream.
        self.direct: list[Operand] = []
        self.exported: list[tuple[Operand, Parameter, Framework]] = []
        self.outputs: list[tuple[int, Framework]] = []
        libraries: dict[Framework, list[Operand]] = {}
        in_order, by_name = iter(parameters), {each.name: each for each in parameters}
        for index, (place, value) in enumerate(zip(places, values, strict=True)):
            name = _stored_name(place)[0] if isinstance(place, str) else 0
            if place is None:
                parameter = _WORKSPACE
            elif isinstance(value, numbers.Real):
                self.numbers.append((index, name, _INTEGER if isinstance(value, numbers.Integral) else _REAL, place))
                continue
            else:
                parameter = by_name.get(place, _UNDECLARED) if isinstance(place, str) else next(in_order, _UNDECLARED)
            framework = framework_of(type(_unviewed(value)))
            operand = Operand(index, name, parameter.name or place or index, parameter.is_output)
            libraries.setdefault(framework, []).append(operand)
            if parameter.is_output:
                self.outputs.append((index, framework))
            if isinstance(framework, PyTorch) and place is not None and type(value) is not View:
                self.direct.append(operand)
            else:
                self.exported.append((operand, parameter, framework))
        self.libraries = sorted(libraries.items(), key=lambda each: -each[0].rank)


class Signature:
    """A kernel's tensors, and a layout for each way in which it has been called."""

    def __init__(self, parameters: Sequence[Parameter] = ()) -> None:
        self.tensors = [each for each in parameters if each.shape or each.is_output]
        self.layouts: dict[tuple[object, ...], _Layout] = {}

    def __deepcopy__(self, _: object) -> "Signature":
        return self


class Call:
    """The packed arguments of one call, its stream, and what must stay alive while it is made."""

    __slots__ = ("_capsules", "_layout", "_tensors", "count", "data", "stream", "workspace")

    def __init__(
        self,
        signature: Signature,
        positional: Sequence[Any],
        named: Mapping[str, Any],
        stream: Any = None,
        workspace: Any = None,
        launches: bool = False,
    ) -> None:
        """A call that `launches` ends with `finish`."""
        names: tuple[_Place, ...] = (*named,)
        values = (*positional, *named.values())
        self.count = len(values)
        if workspace is not None:
            names, values = (*names, None), (*values, workspace)
        tensors, key = values, (*names, *map(type, values))
        if View in key:
            tensors = tuple(map(_unviewed, values))
            key = (*key, *map(type, tensors))
        if not (layout := signature.layouts.get(key)):
            places = [*range(len(positional)), *names]
            layout = signature.layouts[key] = _Layout(signature.tensors, places, values)
        self._layout, self._tensors = layout, tensors
        self._capsules: list[object] = []
        self.workspace: tuple[int | None, int] = (None, 0)
        if launches:
            for framework, operands in layout.libraries:
                framework.admit(operands, tensors, stream)

        packed = [b""] * self.count
        on_gpu = []
        try:
            # One tensor speaks for its library, since those on the host and on a GPU cannot be mixed.
            for framework, operands in layout.libraries:
                label, tensor = operands[0].label, tensors[operands[0].index]
                if framework.is_on_gpu(tensor):
                    on_gpu.append((framework, tensor))
            label = "stream"
            self.stream = Stream(stream, on_gpu)
            for index, name, kind, label in layout.numbers:  # noqa: B007
                packed[index] = _pack_scalar(name, kind, values[index])
            for operand in layout.direct:
                label = operand.label
                packed[operand.index] = _pack_torch(operand.name, values[operand.index])
            for operand, parameter, framework in layout.exported:
                label = operand.label
                memory = self._export(values[operand.index], framework, parameter)
                if parameter is _WORKSPACE:
                    self.workspace = memory[2], _contiguous_bytes(memory)
                else:
                    packed[operand.index] = _pack_tensor(operand.name, memory)
        # PyTorch raises `RuntimeError` for a tensor that has no plain memory, such as a sparse one.
        except (RuntimeError, BufferError, struct.error) as fault:
            raise blame(label, fault) from None
        self.data = b"".join(packed)

    def finish(self) -> None:
        """Tells the tensors' libraries what was launched."""
        for index, framework in self._layout.outputs:
            framework.mark_written(self._tensors[index])
        self.stream.hand_back()

    def _export(self, value: Any, framework: Framework, parameter: Parameter) -> _Tensor:
        if type(value) is View:
            return _viewed(self._export(value.tensor, framework, parameter), value, parameter)
        if isinstance(framework, PyTorch):
            return _unpack_tensor(_pack_torch(0, value))
        options = {"stream": self.stream.dlpack_number} if framework.is_on_gpu(value) else {}
        return self._from_dlpack(value, parameter.is_output, options)

    def _from_dlpack(self, value: Any, is_output: bool, options: Mapping[str, int]) -> _Tensor:
        try:
            capsule = value.__dlpack__(max_version=(1, 1), **({"copy": False} if is_output else {}), **options)
        except TypeError:
            capsule = value.__dlpack__(**options)
        # The capsule is borrowed, not consumed, so its own destructor releases the tensor.
        self._capsules.append(capsule)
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
        argument = ctypes.create_string_buffer(_SCALAR_LAYOUT.size)
        check(library.heddle_argument_from_dlpack(address, argument))
        return _unpack_tensor(argument.raw)


def _pack_torch(name: int, tensor: Any) -> bytes:
    if tensor.is_cuda:
        flags = _STRIDED
    elif tensor.is_cpu:
        flags = _STRIDED | _HOST
    else:
        raise Error(f"it is on the device '{tensor.device}'")
    if tensor.is_neg():
        raise Error("it is negated lazily; pass its resolve_neg()")
    type, address, strides = _torch_type(tensor.dtype), tensor.data_ptr(), tensor.stride()
    rank = len(strides)
    return _packer(rank)(name, _TENSOR, type, rank, flags, address, *tensor.shape, *strides)


def _unviewed(value: Any) -> Any:
    return _unviewed(value.tensor) if type(value) is View else value


def _viewed(tensor: _Tensor, view: View, parameter: Parameter) -> _Tensor:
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
    held = _contiguous_bytes(tensor)
    if held != needed:
        raise Error(f"it has {held} bytes, but {view.type}{list(view.shape)} takes {needed}")
    return TYPES.index(view.type), flags & _HOST, address, view.shape, view.shape


def sparsify(dense: Any, prune: bool = False) -> bytearray:
    """Compresses a tensor in host memory to the layout of a `sparse` parameter.

    With `prune` it keeps the two largest of each four. Pass a tensor of the result's bytes to a
    kernel as `view(tensor, type, dense.shape)`.
    """
    call = Call(Signature(), (), {"dense": dense})
    size = ctypes.c_size_t()
    check(library.heddle_sparsify(call.data, prune, None, ctypes.byref(size)))
    result = bytearray(size.value)
    check(library.heddle_sparsify(call.data, prune, (ctypes.c_char * len(result)).from_buffer(result), size))
    return result
