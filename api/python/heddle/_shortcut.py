"""A route for calls whose tensors are all PyTorch's, where the host's time matters most.

It is generated for each way of calling, since loops over the arguments would take longer than the launch. A call that
is in any way unusual or wrong goes on to the general route, before anything is enqueued. One with arguments of
other types gets `NotImplemented`, so the latest route can be tried without a search.
"""

import ctypes
import functools
import struct
from collections.abc import Callable, Sequence
from types import NoneType
from typing import Any

from ._arguments import (
    HOST,
    STRIDED,
    TENSOR,
    TORCH_TYPES,
    kind_of,
    number_format,
    pack_header,
    stored_name,
    tensor_format,
)
from ._entry import Entry
from ._frameworks import PyTorch
from ._library import unconverted
from ._outputs import DIVISIONS, NewOutputs, Source, tuple_type
from ._signature import Place
from ._streams import Stream

# The argument at index 2 is `a2`. If it is a tensor, its sizes are `n2_0`, `n2_1`, ... and its strides `s2_0`, ...
# Reading those is most of the work, so the first few layouts are remembered, and one call into PyTorch knows them.
_ROUTE = """
def route(stream, workspace, {arguments}):
    try:
        for is_alike, layout in layouts:
            if is_alike({tensors}){are_numbers_alike}:
                [is_tracked, device, headers, {layout}] = layout
                break
        else:
            if list(map(type, [{arguments}])) != types:
                return NotImplemented
            is_tracked = {any_requires_grad}
            if {any_is_negated} or not ({all_are_cuda} or (stream is None and {all_are_cpu})):
                raise ValueError
            device = {first}.get_device()
            headers = host_headers if device < 0 else gpu_headers
            {reading}
            if len(layouts) < 4:
                layouts.append((Guards({tensors}).check, (is_tracked, device, headers, {layout})))
        if forward_ad._current_level >= 0 or (is_tracked and is_grad_enabled()):
            raise ValueError
        handle = 0 if device < 0 else native._cuda_getCurrentRawStream(device)
        {steps}
    except (ArithmeticError, KeyError, RuntimeError, TypeError, ValueError, struct.error):
        pass
    else:
        if status := launch(target, data, count, pointer(handle), {memory}):
            allocate = partial(pytorch.allocate, {first}, stream=handle)
            entry.resume(status, workspace is not None, (data, {count}, handle), allocate)
        {marking}
        return {result}
    return general(stream, workspace, {arguments})
"""


def shortcut(
    entry: Entry,
    pytorch: PyTorch,
    stream_type: type,
    places: Sequence[Place],
    types: Sequence[type],
    outputs: NewOutputs,
    general: Callable[..., Any],
) -> Callable[..., Any]:
    torch, has_workspace = pytorch.torch, None in places
    count = len(places) - has_workspace
    variables = [f"a{index}" for index in range(count)] + ["workspace"] * has_workspace
    passed = {variable: each for variable, each in zip(variables, outputs.matched, strict=True) if each}
    new = [f"a{count + index}" for index in range(len(outputs.names))]
    first = variables[outputs.first]

    packing = _Packing(pytorch)
    for index in range(count):
        if parameter := outputs.matched[index]:
            packing.add_tensor(index, places[index], len(parameter.shape))
        else:
            packing.add_number(index, places[index], kind_of(types[index]))
    reading, layout = packing.steps, ", ".join(packing.layout)
    steps = packing.steps = []
    steps += [f"{size} = {_size_text(source)}" for size, source in outputs.sizes.items()]
    for index, (parameter, formulas) in enumerate(zip(outputs.parameters, outputs.formulas, strict=True), count):
        sizes = [f"n{index}_{dimension}" for dimension in range(len(formulas))]
        steps += [f"{size} = {formula}" for size, formula in zip(sizes, formulas, strict=True)]
        dtype = f"torch.{TORCH_TYPES[parameter.type]}"
        steps.append(f"a{index} = torch.empty({', '.join(sizes) or '()'}, dtype={dtype}, device={first}.device)")
        packing.add_tensor(index, parameter.name, len(sizes), is_new=True)
    steps.append(f"data = pack({', '.join(packing.fields)})")
    if has_workspace:
        steps.append("if not workspace.is_contiguous(): raise ValueError")
        steps.append("memory, room = pointer(workspace.data_ptr()), length(workspace.nbytes)")
    if stream_type is not NoneType:
        steps.append(f"handle = Stream(stream, [(pytorch, {first})]).handle")
    if stream_type is torch.cuda.Stream:
        steps += [f"{tensor}.record_stream(stream)" for tensor in (*passed, *new)]

    written = "".join(f"{tensor}, " for tensor, parameter in passed.items() if parameter.is_output)
    source = _ROUTE.format(
        arguments=", ".join(variables[:count]),
        first=first,
        tensors=", ".join(passed),
        layout=layout,
        reading="\n            ".join(reading),
        are_numbers_alike="".join(
            f" and type(a{index}) is types[{index}]" for index in range(count) if not outputs.matched[index]
        ),
        any_is_negated=" or ".join(f"{tensor}.is_neg()" for tensor in passed),
        any_requires_grad=" or ".join(f"{tensor}.requires_grad" for tensor in passed),
        all_are_cuda=" and ".join(f"{tensor}.is_cuda" for tensor in passed),
        all_are_cpu=" and ".join(f"{tensor}.is_cpu" for tensor in passed),
        steps="\n        ".join(steps),
        memory="memory, room" if has_workspace else "None, no_room",
        count=count + len(new),
        marking=f"increment_versions(({written}))" if written else "",
        result=f"Outputs({', '.join(new)})" if len(new) > 1 else "".join(new),
    )
    pointer, length = ctypes.c_void_p.from_param, ctypes.c_size_t.from_param
    scope: dict[str, Any] = {
        **DIVISIONS,
        "torch": torch,
        "native": torch._C,
        "forward_ad": torch.autograd.forward_ad,
        "is_grad_enabled": torch.is_grad_enabled,
        "increment_versions": torch._C._increment_version,
        "pytorch": pytorch,
        "layouts": [],
        "types": list(types[:count]),
        "partial": functools.partial,
        "Guards": functools.partial(
            torch._C._dynamo.guards.TensorGuards, dynamic_dims_sizes=None, dynamic_dims_strides=None
        ),
        "Stream": Stream,
        "Outputs": tuple_type(outputs.names),
        "gpu_headers": packing.headers[STRIDED],
        "host_headers": packing.headers[STRIDED | HOST],
        "struct": struct,
        "pack": struct.Struct(packing.format).pack,
        "entry": entry,
        "launch": unconverted(entry.function(has_workspace)),
        "pointer": pointer,
        "length": length,
        "target": pointer(entry.handle.value),
        "count": length(count + len(new)),
        "no_room": length(0),
        "general": general,
    }
    exec(compile(source, "<heddle>", "exec"), scope)
    # Left in its own scope, it would keep the kernel until the collector runs.
    route: Callable[..., Any] = scope.pop("route")
    return route


class _Packing:
    """The statements that read a call's arguments, and the format and fields that pack them all at once."""

    def __init__(self, pytorch: PyTorch) -> None:
        self._types = pytorch.types
        self.steps: list[str] = []
        #: The variables that they set.
        self.layout: list[str] = []
        self.format = "="
        self.fields: list[str] = []
        #: By flags, tensor and dtype: the fields before the address.
        self.headers: dict[int, list[dict[Any, bytes]]] = {STRIDED: [], STRIDED | HOST: []}

    def add_number(self, index: int, place: Place, kind: int) -> None:
        self.format += number_format(kind)
        self.fields += [str(_name_at(place)), str(kind), f"a{index}"]

    def add_tensor(self, index: int, place: Place, rank: int, is_new: bool = False) -> None:
        sizes, strides = ([f"{letter}{index}_{dimension}" for dimension in range(rank)] for letter in "ns")
        # Another rank fails to unpack.
        if not is_new:
            self.steps.append(f"[{', '.join(sizes)}] = a{index}.shape")
        self.steps.append(f"[{', '.join(strides)}] = a{index}.stride()")
        self.format += tensor_format(rank)
        self.steps.append(f"h{index} = headers[{len(self.headers[STRIDED])}][a{index}.dtype]")
        self.layout += [f"h{index}", *sizes, *strides]
        self.fields += [f"h{index}", f"a{index}.data_ptr()", *sizes, *strides]
        for flags, headers in self.headers.items():
            name = _name_at(place)
            headers.append({dtype: pack_header(name, TENSOR, type, rank, flags) for dtype, type in self._types.items()})


def _name_at(place: Place) -> int:
    return stored_name(place)[0] if isinstance(place, str) else 0


def _size_text(source: int | Source) -> str:
    if isinstance(source, int):
        return str(source)
    if source.dimension is None:
        return f"int(a{source.index})"
    return f"n{source.index}_{source.dimension}" + (f" - {source.offset}" if source.offset else "")
