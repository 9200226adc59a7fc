"""A call's order with other libraries' work, and where its workspace comes from.

Stand-ins for those libraries run on the emulator, and show what each is told. The real ones need a GPU.
"""

import contextlib
import ctypes
import sys
from types import SimpleNamespace
from typing import Any

import numpy as np
import pytest

import heddle
from heddle._arguments import _capsule_pointer
from heddle._library import handle_from, library

pytestmark = pytest.mark.usefixtures("folder")
needs_gpu = pytest.mark.skipif(not heddle.has_gpu(), reason="no GPU")

DOUBLE = "kernel double(x: f32[N]) -> (y: f32[N]) { y[i] = 2 * x[i] }"
# In place, it reads a copy in the workspace.
REVERSE = "kernel reverse(x: f32[N]) -> (y: f32[N]) { y[i] = x[N - 1 - i] }"
DLPACK_CUDA, EMULATOR = 2, 2
# The only handles that are streams of the emulator without being made.
LEGACY, PER_THREAD = 1, 2


class Array:
    """Memory of the emulator, which says through DLPack that it is a GPU's."""

    def __init__(self, values: Any) -> None:
        self.buffer = handle_from(library.heddle_buffer_create, EMULATOR, ctypes.c_size_t(4 * len(values)))
        library.heddle_buffer_data.restype = ctypes.POINTER(ctypes.c_float)
        self.values = np.ctypeslib.as_array(library.heddle_buffer_data(self.buffer), (len(values),))
        self.values[:] = values
        self.ptr, self.shape = self.values.ctypes.data, self.values.shape
        self.told: dict[str, Any] = {}

    def __del__(self) -> None:
        library.heddle_buffer_free(self.buffer)

    def __dlpack_device__(self) -> tuple[int, int]:
        return DLPACK_CUDA, 0

    def __dlpack__(self, **options: Any) -> Any:
        self.told = options
        capsule = self.values.__dlpack__()
        ctypes.c_int32.from_address(_capsule_pointer(capsule, b"dltensor") + 8).value = DLPACK_CUDA
        return capsule


@pytest.fixture
def cupy(monkeypatch: pytest.MonkeyPatch) -> Any:
    """A CuPy with a current stream and an allocator. Its `waits` are those that calls ask the driver for."""
    state = SimpleNamespace(ptr=PER_THREAD, waits=[], lent=[], is_capturing=False)

    def allocate(size: int) -> Array:
        state.lent.append(Array(np.zeros(size // 4)))
        return state.lent[-1]  # type: ignore[no-any-return]

    module = type(sys)("cupy")
    vars(module).update(
        ndarray=type("ndarray", (Array,), {"device": contextlib.nullcontext()}),
        empty=lambda shape, dtype: module.ndarray(np.zeros(shape, dtype)),
        cuda=SimpleNamespace(get_current_stream=lambda: state, alloc=allocate),
    )
    state.array = module.ndarray
    monkeypatch.setitem(sys.modules, "cupy", module)
    monkeypatch.setattr(library, "heddle_stream_synchronize", lambda stream: state.waits.append(("host", stream)))
    monkeypatch.setattr(library, "heddle_stream_wait", lambda *streams: state.waits.append(streams))
    monkeypatch.setattr(
        library, "heddle_stream_is_capturing", lambda _, answer: setattr(answer, "value", state.is_capturing)
    )
    return state


def emulated(source: str) -> heddle.Kernel:
    return heddle.Kernel.from_source(source, device="emulator")


def test_a_librarys_current_stream_is_used_and_nothing_waits(cupy: Any) -> None:
    x, y = cupy.array([1, 2]), cupy.array([0, 0])
    emulated(DOUBLE)(x, y)
    assert list(y.values) == [2, 4] and cupy.waits == []
    assert x.told == {"stream": PER_THREAD, "max_version": (1, 1)} and y.told == {**x.told, "copy": False}


def test_a_given_stream_follows_the_allocation_of_a_new_output(cupy: Any) -> None:
    y = emulated(DOUBLE)(cupy.array([1, 2]), stream=LEGACY)
    assert type(y) is cupy.array and list(y.values) == [2, 4] and y.told["stream"] == LEGACY


def test_a_producer_is_told_the_stream_of_a_later_tensor(cupy: Any) -> None:
    x, y = Array([1, 2]), cupy.array([0, 0])
    emulated(DOUBLE)(heddle.view(x, "f32"), y)
    assert x.told["stream"] == PER_THREAD and cupy.waits == [("host", PER_THREAD)]


def test_a_library_without_a_stream_is_waited_for_unless_one_is_given(cupy: Any) -> None:
    x, y = Array([1, 2]), Array([0, 0])
    double = emulated(DOUBLE)
    for launch in (double, double.prepare(x, y)):
        cupy.waits.clear()
        launch(x=x, y=y)
        assert y.told["stream"] == LEGACY and y.told["copy"] is False and cupy.waits == [("host", 0)]
        launch(x, y, stream=PER_THREAD)
        assert y.told["stream"] == PER_THREAD and len(cupy.waits) == 1


@pytest.mark.parametrize("case", ["current stream", "other stream", "capture"])
def test_a_workspace_is_the_librarys_where_that_is_safe(cupy: Any, case: str) -> None:
    x = cupy.array([1, 2, 3])
    cupy.is_capturing = case == "capture"
    emulated(REVERSE)(x, x, stream=LEGACY if case == "other stream" else None)
    assert list(x.values) == [3, 2, 1]
    assert [list(each.values[:3]) for each in cupy.lent] == ([[1, 2, 3]] if case == "current stream" else [])


@pytest.fixture
def torch_on_gpu(cupy: Any, monkeypatch: pytest.MonkeyPatch) -> Any:
    """PyTorch with tensors that say they are a GPU's, and that must take the quick route."""
    torch = pytest.importorskip("torch")
    state = SimpleNamespace(waits=cupy.waits, lent=cupy.lent, freed=[], held=[])

    class Tensor(torch.Tensor):  # type: ignore[misc, name-defined]
        is_cuda = True

        def get_device(self) -> int:
            return 0

        def record_stream(self, stream: object) -> None:
            state.held.append(self.data_ptr())

    def tensor(values: Any) -> Any:
        array = Array(values)
        made = torch.from_numpy(array.values).as_subclass(Tensor)
        made.array = array
        return made

    state.tensor, state.Stream = tensor, type("Stream", (), {"cuda_stream": PER_THREAD})
    allocate = sys.modules["cupy"].cuda.alloc
    native = {
        "getCurrentRawStream": lambda _: LEGACY,
        "getDevice": lambda: 0,
        "cudaCachingAllocator_raw_alloc": lambda size, _: allocate(size).ptr,
        "cudaCachingAllocator_raw_delete": state.freed.append,
    }
    for name, function in native.items():
        monkeypatch.setattr(torch._C, f"_cuda_{name}", function, raising=False)
    monkeypatch.setattr(torch.cuda, "Stream", state.Stream)
    monkeypatch.setattr(torch, "empty", lambda size, **_: tensor(np.zeros(size)))
    monkeypatch.delattr("heddle._launcher.Call")
    return state


def test_pytorch_lends_a_workspace_unless_one_is_given(torch_on_gpu: Any) -> None:
    reverse, x = emulated(REVERSE), torch_on_gpu.tensor([1, 2, 3])
    reverse(x, x)
    assert x.tolist() == [3, 2, 1] and torch_on_gpu.freed == [each.ptr for each in torch_on_gpu.lent] != []
    reverse(x, x, workspace=(workspace := torch_on_gpu.tensor(np.zeros(256))))
    assert x.tolist() == [1, 2, 3] and workspace.tolist()[:3] == [3, 2, 1] and len(torch_on_gpu.lent) == 1
    for launch, options in [(reverse, {"workspace": x}), (reverse.prepare(x, x), {})]:
        with pytest.raises(heddle.Error, match=r"workspace.* bytes"):
            launch(x, x, **options)
    assert torch_on_gpu.waits == []


def test_a_given_stream_follows_pytorchs_and_holds_new_outputs(torch_on_gpu: Any) -> None:
    double, x = emulated(DOUBLE), torch_on_gpu.tensor([1, 2])
    assert double(x, stream=PER_THREAD).tolist() == [2, 4] and torch_on_gpu.held == []
    y = double(x, stream=torch_on_gpu.Stream())
    assert y.tolist() == [2, 4] and torch_on_gpu.held == [x.data_ptr(), y.data_ptr()]
    assert torch_on_gpu.waits == [(PER_THREAD, LEGACY)] * 2


def test_an_output_is_never_a_copy() -> None:
    class Copying(np.ndarray[Any, Any]):
        def __dlpack__(self, /, **options: Any) -> Any:
            return np.asarray(self).__dlpack__(**{**options, "copy": True})

    x, y = np.ones(3, np.float32), np.zeros(3, np.float32)
    emulated(DOUBLE)(x.view(Copying), y)
    assert (y == 2).all()
    with pytest.raises(heddle.Error, match=r"'y'.*copy"):
        emulated(DOUBLE)(x, y.view(Copying))


# So many that a read which does not wait comes first.
LARGE = 2**28


@needs_gpu
def test_cupy_in_a_stream_that_does_not_block() -> None:
    cupy = pytest.importorskip("cupy")
    double = heddle.Kernel.from_source(DOUBLE)
    with cupy.cuda.Stream(non_blocking=True):
        x, y = cupy.zeros((2, LARGE), cupy.float32)
        for value in range(1, 10):
            x.fill(value)
            double(x, y)
            assert float(y[-1]) == 2 * value


@needs_gpu
def test_a_cupy_graph_keeps_its_workspace() -> None:
    cupy = pytest.importorskip("cupy")
    reverse = heddle.Kernel.from_source(REVERSE)
    with cupy.cuda.Stream(non_blocking=True) as stream:
        x = cupy.arange(1000, dtype=cupy.float32)
        reverse(x, x)
        stream.begin_capture()
        reverse(x, x)
        graph = stream.end_capture()
        del reverse
        bystander = cupy.ones(1100, cupy.float32)
        graph.launch()
        assert (x == cupy.arange(1000)).all() and (bystander == 1).all()


@pytest.fixture
def jnp(monkeypatch: pytest.MonkeyPatch) -> Any:
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    if pytest.importorskip("jax").default_backend() != "gpu":
        pytest.skip("JAX has no GPU")
    return pytest.importorskip("jax.numpy")


@needs_gpu
def test_jax_reads_the_result(jnp: Any) -> None:
    double = heddle.Kernel.from_source(DOUBLE)
    y = jnp.zeros(LARGE, jnp.float32)
    for value in range(1, 21):
        double(jnp.full(LARGE, value, jnp.float32), y)
        assert float(y[-1]) == 2 * value


@needs_gpu
def test_jax_never_shows_an_old_copy_of_an_output(jnp: Any) -> None:
    double = heddle.Kernel.from_source(DOUBLE)
    y = jnp.zeros(4, jnp.float32)
    double(jnp.ones(4, jnp.float32), y)
    assert y.tolist() == [2] * 4
    with pytest.raises(heddle.Error, match=r"'y'.*new array"):
        double(y + 1, y)


@needs_gpu
@pytest.mark.parametrize("writes_torch", [False, True])
def test_cupy_and_pytorch_each_on_its_own_stream(writes_torch: bool) -> None:
    cupy, torch = pytest.importorskip("cupy"), pytest.importorskip("torch")
    double = heddle.Kernel.from_source(DOUBLE)
    with cupy.cuda.Stream(non_blocking=True), torch.cuda.stream(torch.cuda.Stream()):
        x, y = torch.zeros(LARGE, device="cuda"), cupy.zeros(LARGE, cupy.float32)
        if writes_torch:
            x, y = y, x
        for value in range(1, 10):
            x += 1
            double(x, y)
            x *= -1
            assert float(y[-1]) == 2 * value
            x *= -1
