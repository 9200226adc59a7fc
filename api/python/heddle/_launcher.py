"""Calls of a kernel or a plan: each way of calling gets a route, which later calls look up."""

import hashlib
import itertools
import sys
import weakref
from collections.abc import Callable, Sequence
from types import NoneType
from typing import Any

from ._arguments import kind_of
from ._call import Call
from ._entry import Entry
from ._frameworks import PyTorch, framework_of, needs_gradient
from ._gradients import Gradients
from ._outputs import NewOutputs
from ._shortcut import shortcut
from ._signature import Place, Signature, places_of

#: Takes the stream, the workspace, and the arguments with the named ones last.
Route = Callable[..., Any]

#: By their keys, which is how a compiled graph refers to them.
launchers: "weakref.WeakValueDictionary[str, Launcher]" = weakref.WeakValueDictionary()
_serials = itertools.count()


class Launcher(dict[tuple[Any, ...], Route]):
    """The routes of a kernel or a plan, by the names and then the types of what they take."""

    def __init__(self, entry: Entry, signature: Signature, origin: object, gradients: Gradients | None = None) -> None:
        self.entry, self.signature, self.gradients = entry, signature, gradients
        self.shortcuts: set[Route] = set()
        #: By the number of arguments, the latest of those that took a call with nothing named.
        self.latest: dict[int, Route] = {}
        # The digest keeps a graph that another process saved from finding some other kernel.
        self.rename(f"{digest_of(origin)}-{next(_serials)}")

    def rename(self, key: str) -> None:
        self.key = key
        launchers[key] = self

    def __deepcopy__(self, _: object) -> "Launcher":
        return self

    def __reduce__(self) -> Any:
        return self.entry.handle.__reduce__()

    def records(self, outputs: NewOutputs) -> bool:
        """Whether such a call can have a gradient: one that is given only inputs."""
        return bool(self.gradients and outputs.names) and not any(each and each.is_output for each in outputs.matched)

    def __missing__(self, key: tuple[Any, ...]) -> Route:
        names: list[Place] = [each for each in key if isinstance(each, str)]
        stream_type, workspace_type, *types = key[len(names) :]
        places = places_of(len(types), names)
        if workspace_type is not NoneType:
            places, types = [*places, None], [*types, workspace_type]
        outputs = NewOutputs(self.signature, places, [kind_of(each) for each in types])
        route = _general_route(self.entry, self.signature, names, outputs)
        if self.records(outputs) and stream_type is NoneType:
            route = _recording_route(weakref.ref(self), key[: len(names)], outputs, route)
        libraries = {framework_of(each) for each, parameter in zip(types, outputs.matched, strict=True) if parameter}
        if (
            len(libraries) == 1
            and isinstance(only := libraries.pop(), PyTorch)
            and self.signature.fits(outputs.matched)
        ):
            route = shortcut(self.entry, only, stream_type, places, types, outputs, route)
            self.shortcuts.add(route)
        self[key] = route
        return route


class Launchable:
    """What a kernel and a plan have in common."""

    def __init__(self, launcher: Launcher) -> None:
        self._launcher = launcher
        # `torch.compile` reads this alone, and so guards nothing else.
        self._key = launcher.key

    def __call__(self, /, *arguments: Any, **named: Any) -> Any:
        """Enqueues the kernel, in order with the work of its tensors' libraries, or on `stream=`.

        Allocates and returns the outputs that are left out: None, one tensor, or a named tuple. It also allocates
        its temporaries, unless `workspace=` is given.
        """
        if "torch" in sys.modules and sys.modules["torch"].compiler.is_dynamo_compiling():
            from ._operator import trace

            stream, workspace = named.pop("stream", None), named.pop("workspace", None)
            return trace(self, self._key, arguments, named, stream, workspace)
        launcher = self._launcher
        if named:
            values = (named.pop("stream", None), named.pop("workspace", None), *arguments, *named.values())
            return launcher[(*named, *map(type, values))](*values)
        route = launcher.latest.get(len(arguments))
        if route is None or (result := route(None, None, *arguments)) is NotImplemented:
            route = launcher[(NoneType, NoneType, *map(type, arguments))]
            if route in launcher.shortcuts:
                launcher.latest[len(arguments)] = route
            return route(None, None, *arguments)
        return result


def digest_of(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:16]


def _general_route(entry: Entry, signature: Signature, names: Sequence[Place], outputs: NewOutputs) -> Route:
    """Takes the tensors of any library, and explains every fault."""
    names = (*names, *outputs.names)

    def route(stream: Any, workspace: Any, *values: Any) -> Any:
        # First, so that the call is ordered after their allocation as it is after the inputs.
        new = outputs.allocate((*values, workspace))
        call = Call(signature, (*values, *new), names, stream, workspace, launches=True)
        launch = call.data, call.count, call.stream.handle
        if status := entry.function(workspace is not None)(entry.handle, *launch, *call.workspace):
            entry.resume(status, workspace is not None, launch, call.stream.allocate)
        call.finish()
        return outputs.result(new)

    return route


def _recording_route(owner: "weakref.ref[Launcher]", names: Sequence[str], outputs: NewOutputs, plain: Route) -> Route:
    def route(stream: Any, workspace: Any, *values: Any) -> Any:
        launcher = owner()
        assert launcher is not None and launcher.gradients
        if needs_gradient(values) and (arguments := launcher.gradients.named(values, names)):
            from ._autograd import Caller, record

            return outputs.result(record(launcher, arguments, Caller()))
        return plain(stream, workspace, *values)

    return route
