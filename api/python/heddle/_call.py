"""One call: its arguments matched to the kernel's parameters, checked, and packed."""

import ctypes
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
    kind_of,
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
from ._signature import WORKSPACE, Place, Signature, places_of
from ._streams import Stream


class _Layout:
    """What follows from the names and types of a call's arguments alone."""

    def __init__(self, signature: Signature, places: Sequence[Place], values: Sequence[Any]) -> None:
        #: For each number: its index, C name, kind and label.
        self.numbers: list[tuple[int, int, int, int | str]] = []
        #: PyTorch's tensors, which are packed at once; and the rest, which may need to know the stream.
        self.direct: list[tuple[Operand, PyTorch]] = []
        self.exported: list[tuple[Operand, Parameter, Framework]] = []
        self.outputs: list[tuple[int, Framework]] = []
        libraries: dict[Framework, list[Operand]] = {}
        kinds = [kind_of(type(value)) for value in values]
        matched = signature.match(places, [kind in (INTEGER, REAL) for kind in kinds])
        for index, (place, value, parameter) in enumerate(zip(places, values, matched, strict=True)):
            name = stored_name(place)[0] if isinstance(place, str) else 0
            if not parameter:
                self.numbers.append((index, name, kinds[index], place or index))
                continue
            framework = framework_of(type(unviewed(value)))
            operand = Operand(index, name, parameter.name or place or index, parameter.is_output)
            libraries.setdefault(framework, []).append(operand)
            if parameter.is_output:
                self.outputs.append((index, framework))
            if isinstance(framework, PyTorch) and place is not None and type(value) is not View:
                self.direct.append((operand, framework))
            else:
                self.exported.append((operand, parameter, framework))
        self.libraries = sorted(libraries.items(), key=lambda each: -each[0].rank)


class Call:
    """The packed arguments of one call, its stream, and what must stay alive while it is made."""

    __slots__ = ("_capsules", "_layout", "_tensors", "count", "data", "stream", "workspace")

    def __init__(
        self,
        signature: Signature,
        values: Sequence[Any],
        names: Sequence[Place],
        stream: Any = None,
        workspace: Any = None,
        launches: bool = False,
    ) -> None:
        """The last of `values` have the `names`. A call that `launches` ends with `finish`."""
        self.count = len(values)
        if workspace is not None:
            names, values = (*names, None), (*values, workspace)
        tensors, key = values, (*names, *map(type, values))
        if View in key:
            tensors = tuple(map(unviewed, values))
            key = (*key, *map(type, tensors))
        if not (layout := signature.layouts.get(key)):
            layout = signature.layouts[key] = _Layout(signature, places_of(len(values), names), values)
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
            for operand, pytorch in layout.direct:
                label = operand.label
                packed[operand.index] = pack_torch(operand.name, values[operand.index], pytorch.types)
            for operand, parameter, framework in layout.exported:
                label = operand.label
                memory = self._export(values[operand.index], framework, parameter)
                if parameter is WORKSPACE:
                    self.workspace = memory[2], contiguous_bytes(memory)
                else:
                    packed[operand.index] = pack_tensor(operand.name, memory)
        # PyTorch raises `RuntimeError` for a tensor that has no plain memory, such as a sparse one.
        except (RuntimeError, BufferError, struct.error) as fault:
            raise blame(label, fault) from None
        self.data = b"".join(packed)

    @classmethod
    def of(
        cls, signature: Signature, positional: Sequence[Any], named: Mapping[str, Any], stream: Any = None
    ) -> "Call":
        """For work that launches nothing."""
        return cls(signature, (*positional, *named.values()), (*named,), stream)

    def finish(self) -> None:
        """Tells the tensors' libraries what was launched."""
        for index, framework in self._layout.outputs:
            framework.mark_written(self._tensors[index])
        self.stream.hand_back()

    def _export(self, value: Any, framework: Framework, parameter: Parameter) -> Tensor:
        if type(value) is View:
            return viewed(self._export(value.tensor, framework, parameter), value, parameter)
        if isinstance(framework, PyTorch):
            return unpack_tensor(pack_torch(0, value, framework.types))
        options = {"stream": self.stream.dlpack_number} if framework.is_on_gpu(value) else {}
        tensor, capsule = from_dlpack(value, parameter.is_output, options)
        self._capsules.append(capsule)
        return tensor


def sparsify(dense: Any, prune: bool = False) -> bytearray:
    """Compresses a tensor in host memory to the layout of a `sparse` parameter.

    With `prune` it keeps the two largest of each four. Pass a tensor of the result's bytes to a
    kernel as `view(tensor, type, dense.shape)`.
    """
    call = Call.of(Signature(), (), {"dense": dense})
    size = ctypes.c_size_t()
    check(library.heddle_sparsify(call.data, prune, None, ctypes.byref(size)))
    result = bytearray(size.value)
    check(library.heddle_sparsify(call.data, prune, (ctypes.c_char * len(result)).from_buffer(result), size))
    return result
