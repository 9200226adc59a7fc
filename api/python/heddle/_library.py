"""Loads libheddle, and declares what heddle_c.h declares."""

import ctypes
import json
import weakref
from ctypes import POINTER, c_char_p, c_double, c_int, c_int32, c_int64, c_size_t, c_void_p
from pathlib import Path
from typing import Any, NoReturn


class Error(RuntimeError):
    """A fault in a program, its data or the device."""

    __module__ = "heddle"


class Options(ctypes.Structure):
    _fields_ = [
        ("size", c_size_t),
        ("kernel", c_char_p),
        ("configuration", c_char_p),
        ("arch", c_char_p),
        ("cache", c_char_p),
        ("fixed", c_char_p),
        ("fixedCount", c_size_t),
        ("device", c_int32),
        ("fastAccum", c_int32),
        ("deterministic", c_int32),
        ("requireFast", c_int32),
        ("persist", c_char_p),
        ("maxSms", c_int32),
    ]


Progress = ctypes.CFUNCTYPE(c_int, c_void_p, c_double, c_double)


class TuneOptions(ctypes.Structure):
    _fields_ = [
        ("size", c_size_t),
        ("budgetSeconds", c_double),
        ("stream", c_void_p),
        ("exhaustive", c_int32),
        ("fresh", c_int32),
        ("forEnergy", c_int32),
        ("progress", Progress),
        ("user", c_void_p),
    ]


def _load() -> ctypes.CDLL:
    package = Path(__file__).resolve().parent
    folders = [package, package / "lib"]
    folders += [parent / "lib" for parent in package.parents[1:4]]
    found = (folder / name for folder in folders for name in ("libheddle.so.0", "libheddle.so"))
    path = next((str(file) for file in found if file.exists()), "libheddle.so.0")
    try:
        return ctypes.CDLL(path)
    except OSError as fault:
        raise ImportError(f"cannot load Heddle's library for {package}: {fault}") from None


library = _load()

_OUT = POINTER(c_void_p)
_CALL = [c_void_p, c_char_p, c_size_t]
_LAUNCH = [*_CALL, c_void_p, c_void_p, c_size_t]
_FUNCTIONS: dict[str, tuple[Any, list[Any]]] = {
    "version": (c_char_p, []),
    "last_error": (c_char_p, []),
    "text_free": (None, [c_void_p]),
    "has_gpu": (c_int, []),
    "argument_from_dlpack": (c_int, [c_void_p, c_void_p]),
    "kernel_from_file": (c_int, [c_char_p, POINTER(Options), _OUT]),
    "kernel_from_source": (c_int, [c_char_p, POINTER(Options), _OUT]),
    "kernel_free": (None, [c_void_p]),
    "kernel_signature": (c_int, [c_void_p, _OUT]),
    "kernel_statistics": (c_int, [c_void_p, _OUT]),
    "kernel_gradient": (c_int, [c_void_p, POINTER(c_char_p), c_size_t, c_int, _OUT, _OUT, _OUT]),
    "kernel_call": (c_int, _LAUNCH),
    "kernel_try_call": (c_int64, _LAUNCH),
    "kernel_tune": (c_int, [*_CALL, POINTER(TuneOptions), _OUT]),
    "kernel_prepare": (c_int, [*_CALL, c_void_p, _OUT]),
    "kernel_output_shapes": (c_int, [*_CALL, _OUT]),
    "kernel_explain": (c_int, [*_CALL, _OUT]),
    "kernel_configurations": (c_int, [*_CALL, _OUT]),
    "plan_workspace_bytes": (c_size_t, [c_void_p]),
    "plan_launch": (c_int, _LAUNCH),
    "plan_free": (None, [c_void_p]),
    "stream_wait": (c_int, [c_void_p, c_void_p]),
    "stream_synchronize": (c_int, [c_void_p]),
    "stream_is_capturing": (c_int, [c_void_p, POINTER(c_int)]),
    "sparsify": (c_int, [c_char_p, c_int, c_void_p, POINTER(c_size_t)]),
}
for _name, (_result, _parameters) in _FUNCTIONS.items():
    _function = getattr(library, f"heddle_{_name}")
    _function.restype, _function.argtypes = _result, _parameters

version: str = library.heddle_version().decode()


def has_gpu() -> bool:
    """Whether there is a driver, and a GPU that Heddle supports."""
    return bool(library.heddle_has_gpu())


def check(status: int) -> None:
    if status:
        raise Error(library.heddle_last_error().decode(errors="replace"))


def unconverted(function: Any) -> Any:
    """The function without the time that ctypes takes to convert its arguments, which the caller must do."""
    bare = library[function.__name__]
    bare.restype = function.restype
    return bare


def is_capturing(stream: int) -> bool:
    answer = c_int()
    check(library.heddle_stream_is_capturing(stream, answer))
    return bool(answer)


def handle_from(function: Any, *arguments: object) -> c_void_p:
    """Calls a function whose last parameter receives a pointer."""
    result = c_void_p()
    check(function(*arguments, ctypes.byref(result)))
    return result


class Handle(c_void_p):
    """Owns an object of the library. Copies of its holder share it, as copies of a kernel do in C++."""

    def __init__(self, free: Any, pointer: c_void_p) -> None:
        super().__init__(pointer.value)
        # At exit the driver may be gone already, and the process frees everything anyway.
        weakref.finalize(self, free, self.value).atexit = False

    def __deepcopy__(self, _: object) -> "Handle":
        return self

    def __reduce__(self) -> NoReturn:
        raise TypeError("a kernel or plan cannot be pickled: pass its source, and make it again")


def report_from(function: Any, *arguments: object) -> Any:
    """Calls a function whose last parameter receives JSON."""
    text = handle_from(function, *arguments)
    try:
        return json.loads(ctypes.string_at(text))
    finally:
        library.heddle_text_free(text)


def c_string(text: str) -> bytes:
    if "\0" in text:
        raise Error(f"a NUL character at offset {text.index(chr(0))} is not allowed")
    return text.encode(errors="surrogateescape")
