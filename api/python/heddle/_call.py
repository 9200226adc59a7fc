"""One call: its arguments matched to the kernel's parameters, checked, and packed."""

import ctypes
import numbers
import struct
from collections.abc import Mapping, Sequence
from typing import Any

from ._arguments import (
    INTEGER,
    REAL,
    Parameter,
    Tensor,
    View,
    contiguous_bytes,
    from_dlpack,
    pack_scalar,
    pack_tensor,
    pack_torch,
    stored_name,
    unpack_tensor,
    unviewed,
    viewed,
)
from ._frameworks import Framework, Operand, PyTorch, blame, framework_of
from ._library import check, library
from ._streams import Stream

# An argument's position or name, or None for the workspace.
_Place = int | str | None

_WORKSPACE = Parameter("workspace", "u8", ("bytes",), is_output=True, is_sparse=False, default=None)
# For a tensor that matches nothing, which the library refuses.
_UNDECLARED = Parameter("", "u8", (), is_output=False, is_sparse=False, default=None)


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
            name = stored_name(place)[0] if isinstance(place, str) else 0
            if place is None:
                parameter = _WORKSPACE
            elif isinstance(value, numbers.Real):
                self.numbers.append((index, name, INTEGER if isinstance(value, numbers.Integral) else REAL, place))
                continue
            else:
                parameter = by_name.get(place, _UNDECLARED) if isinstance(place, str) else next(in_order, _UNDECLARED)
            framework = framework_of(type(unviewed(value)))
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
            tensors = tuple(map(unviewed, values))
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
                packed[index] = pack_scalar(name, kind, values[index])
            for operand in layout.direct:
                label = operand.label
                packed[operand.index] = pack_torch(operand.name, values[operand.index])
            for operand, parameter, framework in layout.exported:
                label = operand.label
                memory = self._export(values[operand.index], framework, parameter)
                if parameter is _WORKSPACE:
                    self.workspace = memory[2], contiguous_bytes(memory)
                else:
                    packed[operand.index] = pack_tensor(operand.name, memory)
        # PyTorch raises `RuntimeError` for a tensor that has no plain memory, such as a sparse one.
        except (RuntimeError, BufferError, struct.error) as fault:
            raise blame(label, fault) from None
        self.data = b"".join(packed)

    def finish(self) -> None:
        """Tells the tensors' libraries what was launched."""
        for index, framework in self._layout.outputs:
            framework.mark_written(self._tensors[index])
        self.stream.hand_back()

    def _export(self, value: Any, framework: Framework, parameter: Parameter) -> Tensor:
        if type(value) is View:
            return viewed(self._export(value.tensor, framework, parameter), value, parameter)
        if isinstance(framework, PyTorch):
            return unpack_tensor(pack_torch(0, value))
        options = {"stream": self.stream.dlpack_number} if framework.is_on_gpu(value) else {}
        tensor, capsule = from_dlpack(value, parameter.is_output, options)
        self._capsules.append(capsule)
        return tensor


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
