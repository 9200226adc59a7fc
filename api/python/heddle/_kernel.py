"""Kernels, and plans that launch them."""

from __future__ import annotations

import ctypes
import dataclasses
import functools
import os
import signal
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Literal, TypedDict

from . import _library
from ._arguments import Parameter
from ._call import Call
from ._entry import Entry
from ._gradients import Gradients
from ._launcher import Launchable, Launcher
from ._library import Error, Handle, c_string, handle_from, library, report_from
from ._signature import Signature

if TYPE_CHECKING:
    from typing import Unpack

_DEVICES = (None, "gpu", "emulator")


class Options(TypedDict, total=False):
    """As `heddle::Options` in C++."""

    kernel: str
    fixed: Mapping[str, int]
    config: str
    arch: str
    device: Literal["gpu", "emulator"] | None
    cache: str | os.PathLike[str] | None
    fast_accum: bool
    deterministic: bool
    require_fast: bool
    max_sms: int
    persist: str
    #: A kernel that autograd calls in place of the derived one.
    backward: Kernel


class TuneResult(TypedDict):
    configuration: str
    seconds: float
    default_seconds: float
    measured: int
    failed: int


class Statistics(TypedDict):
    compiles: int
    cache_hits: int
    variants: int


class Kernel(Launchable):
    """A checked kernel, which compiles as calls need it to.

    Arguments go by position (inputs, then outputs) or by name; sizes go by name. A parameter that
    shares its name with a keyword of a method, such as `stream`, goes by position.
    """

    def __init__(self, make: Any, text: bytes, options: Options) -> None:
        """Use `from_file` or `from_source`."""
        if unknown := options.keys() - Options.__annotations__.keys():
            raise TypeError(f"unknown option '{min(unknown)}': choose from {', '.join(Options.__annotations__)}")
        if options.get("device") not in _DEVICES:
            raise Error(f"unknown device '{options['device']}': choose gpu or emulator")
        fixed = Call.of(Signature(), (), options.get("fixed") or {})
        settings = _library.Options(
            size=ctypes.sizeof(_library.Options),
            kernel=c_string(options.get("kernel") or ""),
            configuration=c_string(options.get("config") or ""),
            arch=c_string(options.get("arch") or ""),
            cache=c_string(os.fspath(options.get("cache") or "")),
            fixed=fixed.data,
            fixedCount=fixed.count,
            device=_DEVICES.index(options.get("device")),
            fastAccum=options.get("fast_accum", False),
            deterministic=options.get("deterministic", False),
            requireFast=options.get("require_fast", False),
            persist=c_string(options.get("persist") or ""),
            # ctypes would wrap a larger number round.
            maxSms=max(min(options.get("max_sms") or 0, 2**31 - 1), -(2**31)),
        )
        by_hand = options.get("backward")
        if by_hand is not None and not isinstance(by_hand, Kernel):
            raise TypeError(f"backward= takes a heddle.Kernel, not {type(by_hand).__name__}")
        handle = Handle(library.heddle_kernel_free, handle_from(make, text, settings))
        self._adopt(handle, options.get("fixed"), (text, options, by_hand and by_hand._key), by_hand)

    def _adopt(
        self, handle: Handle, fixed: Mapping[str, int] | None, origin: object, by_hand: Kernel | None = None
    ) -> None:
        self._handle = handle
        signature = report_from(library.heddle_kernel_signature, handle)
        self.name: str = signature["name"]
        self.parameters = [Parameter(**{**each, "shape": tuple(each["shape"])}) for each in signature["parameters"]]
        self._signature = Signature(self.name, self.parameters, fixed)
        # It must not hold this object, whose code is freed as soon as it is dropped.
        self._derive = functools.partial(_derive, handle, self._signature.fixed, origin)
        gradients = Gradients(self.parameters, self._derive, by_hand)
        super().__init__(Launcher(Entry(handle, is_plan=False), self._signature, origin, gradients))

    @classmethod
    def from_file(cls, path: str | os.PathLike[str], **options: Unpack[Options]) -> Kernel:
        """Parses and checks a `.hd` file. Needs no GPU."""
        return cls(library.heddle_kernel_from_file, c_string(os.fspath(path)), options)

    @classmethod
    def from_source(cls, source: str, **options: Unpack[Options]) -> Kernel:
        """Parses and checks a program. Needs no GPU."""
        return cls(library.heddle_kernel_from_source, c_string(source), options)

    def __repr__(self) -> str:
        return f"<heddle.Kernel {self.name}({', '.join(each.name for each in self.parameters)})>"

    def prepare(self, /, *arguments: Any, stream: Any = None, **named: Any) -> Plan:
        """Compiles and loads now. Outputs that are left out are taken to be dense and aligned."""
        call = Call.of(self._signature, arguments, named, stream)
        made = handle_from(library.heddle_kernel_prepare, self._handle, call.data, call.count, call.stream.handle)
        return Plan(Handle(library.heddle_plan_free, made), self._launcher, self.output_shapes(*arguments, **named))

    def tune(
        self,
        /,
        *arguments: Any,
        budget: float = 10,
        objective: Literal["time", "energy"] = "time",
        exhaustive: bool = False,
        fresh: bool = False,
        progress: Callable[[float, float], object] | None = None,
        stream: Any = None,
        **named: Any,
    ) -> TuneResult:
        """Searches for `budget` seconds on copies of the inputs, and stores the winner.

        `progress` is told the fraction done and the best time so far. Ctrl-C stops the search,
        keeps its best so far, and then raises `KeyboardInterrupt`.
        """
        if objective not in ("time", "energy"):
            raise Error(f"unknown objective '{objective}': choose time or energy")
        if not budget > 0:
            raise Error(f"the budget must be a positive number of seconds, not {budget}")
        call = Call.of(self._signature, arguments, named, stream)
        with _deferred_exceptions() as raised:

            def on_progress(_: object, fraction: float, best_seconds: float) -> bool:
                try:
                    if progress:
                        progress(fraction, best_seconds)
                except BaseException as fault:
                    raised.append(fault)
                return not raised

            settings = _library.TuneOptions(
                size=ctypes.sizeof(_library.TuneOptions),
                budgetSeconds=budget,
                stream=call.stream.handle,
                exhaustive=exhaustive,
                fresh=fresh,
                forEnergy=objective == "energy",
                progress=_library.Progress(on_progress),
            )
            result: TuneResult = report_from(library.heddle_kernel_tune, self._handle, call.data, call.count, settings)
        return result

    def output_shapes(self, /, *arguments: Any, **named: Any) -> dict[str, tuple[int, ...]]:
        """The shape of each output. Here and in the next two, sizes may stand in for tensors."""
        shapes = self._report(library.heddle_kernel_output_shapes, arguments, named)
        outputs = (each.name for each in self.parameters if each.is_output)
        return dict(zip(outputs, map(tuple, shapes), strict=True))

    def explain(self, /, *arguments: Any, **named: Any) -> dict[str, Any]:
        """What `heddle explain --json` prints."""
        return dict(self._report(library.heddle_kernel_explain, arguments, named))

    def configs(self, /, *arguments: Any, **named: Any) -> list[str]:
        """The legal configurations, best guess first."""
        return list(self._report(library.heddle_kernel_configurations, arguments, named))

    def gradient(self, *wrt: str, reuse: bool = False) -> Gradient:
        """Derives the gradients of these inputs, or of all input tensors that have one. Needs no GPU."""
        return self._derive(wrt, reuse)

    def statistics(self) -> Statistics:
        """How often this kernel has compiled, and how much code it holds."""
        result: Statistics = report_from(library.heddle_kernel_statistics, self._handle)
        return result

    def _report(self, function: Any, arguments: tuple[Any, ...], named: dict[str, Any]) -> Any:
        call = Call.of(self._signature, arguments, named)
        return report_from(function, self._handle, call.data, call.count)


@dataclasses.dataclass(frozen=True)
class Gradient:
    """As `heddle::Gradient` in C++."""

    forward: Kernel
    backward: Kernel
    wrt: tuple[str, ...]
    saved: tuple[str, ...]
    reusable: tuple[str, ...]
    source: str


def _derive(handle: Handle, fixed: Mapping[str, int], origin: object, wrt: Sequence[str], reuse: bool) -> Gradient:
    names = (ctypes.c_char_p * len(wrt))(*map(c_string, wrt))
    made = ctypes.c_void_p(), ctypes.c_void_p()
    report = report_from(library.heddle_kernel_gradient, handle, names, len(wrt), reuse, *made)
    forward, backward = Kernel.__new__(Kernel), Kernel.__new__(Kernel)
    for kernel, pointer, role in zip((forward, backward), made, ("forward", "backward"), strict=True):
        kernel._adopt(Handle(library.heddle_kernel_free, pointer), fixed, (origin, report[role], report["source"]))
    inputs, saved, reusable = (tuple(report[field]) for field in ("wrt", "saved", "reusable"))
    return Gradient(forward, backward, inputs, saved, reusable, report["source"])


class Plan(Launchable):
    """A kernel made ready for one set of sizes and strides. `Kernel.prepare` makes one.

    A call of it never compiles, and allocates nothing but the outputs that are left out.
    """

    def __init__(self, handle: Handle, kernel: Launcher, shapes: dict[str, tuple[int, ...]]) -> None:
        self.output_shapes = shapes
        self.workspace_bytes: int = library.heddle_plan_workspace_bytes(handle)
        tensors = [
            dataclasses.replace(each, shape=tuple(map(str, shapes[each.name]))) if each.is_output else each
            for each in kernel.signature.tensors
        ]
        signature = Signature(kernel.signature.name, tensors)
        super().__init__(Launcher(Entry(handle, is_plan=True), signature, (kernel.key, shapes)))


@contextmanager
def _deferred_exceptions() -> Iterator[list[BaseException]]:
    """Holds Ctrl-C and what is appended until the block ends: ctypes would drop them in a callback."""
    raised: list[BaseException] = []
    is_main = threading.current_thread() is threading.main_thread()
    takes_over = is_main and signal.getsignal(signal.SIGINT) is signal.default_int_handler
    if takes_over:
        signal.signal(signal.SIGINT, lambda *_: raised.append(KeyboardInterrupt()))
    try:
        yield raised
    finally:
        if takes_over:
            signal.signal(signal.SIGINT, signal.default_int_handler)
        if raised:
            raise raised[0]
