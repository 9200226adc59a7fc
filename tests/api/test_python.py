"""The Python package on NumPy's arrays, which run on the emulator, and the library as a file."""

import copy
import gc
import pickle
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pytest

import heddle
from heddle._library import library

pytestmark = pytest.mark.usefixtures("folder")

AXPY = "kernel axpy(x: f32[M, N], a: f32 = 2) -> (y: f32[M, N]) { y[i, j] = a * x[i, j] + 1 }"
PRODUCT = "kernel product(A: f16[M, K], B: f16[N, K]) -> (C: f32[M, N]) { C[m, n] = sum[k](A[m, k] * B[n, k]) }"


def whole(*shape: int, dtype: Any = np.float32) -> Any:
    return np.random.default_rng(sum(shape)).integers(-3, 4, shape).astype(dtype)


def test_arguments_go_by_position_or_name() -> None:
    axpy = heddle.Kernel.from_source(AXPY)
    x, y = whole(3, 5), whole(3, 5)
    axpy(x, y)
    assert (y == 2 * x + 1).all()
    axpy(x, np.float32(3), y)
    assert (y == 3 * x + 1).all()
    axpy(y=y, a=-1, x=x)
    assert (y == 1 - x).all()
    assert axpy.statistics() == {"compiles": 1, "cache_hits": 0, "variants": 1}
    assert axpy.parameters[1] == heddle.Parameter("a", "f32", (), False, False, 2)


def test_views_of_arrays() -> None:
    axpy = heddle.Kernel.from_source(AXPY)
    x, y = whole(8, 6), np.zeros((6, 9), np.float32)
    axpy(x.T[:, ::-2], y[:, 1:5])
    assert (y[:, 1:5] == 2 * x.T[:, ::-2] + 1).all() and not y[:, 5:].any() and not y[:, 0].any()
    expected = 2 * x + 1
    axpy(x, x)
    assert (x == expected).all()


def test_a_size_may_share_a_tensors_name() -> None:
    kernel = heddle.Kernel.from_source("kernel f(B: i32[B]) -> (s: i32) { s = sum[i](B[i]) }")
    total = np.zeros((), np.int32)
    kernel(B=np.arange(5, dtype=np.int32), s=total)
    assert total == 10
    assert kernel.explain(B=7)["sizes"] == {"B": 7}


def test_types_that_numpy_lacks() -> None:
    kernel = heddle.Kernel.from_source("kernel f(x: bf16[N], q: u4[N]) -> (y: f32[N]) { y[i] = x[i] * q[i] }")
    x, q, y = whole(4), np.array([0x21, 0x43], np.uint8), whole(4)
    halves = heddle.view((x.view(np.int32) >> 16).astype(np.int16), "bf16")
    for packed in (q, heddle.view(q, "u4", (4,))):
        y[:] = 9
        kernel(halves, packed, y)
        assert (y == x * [1, 2, 3, 4]).all()
    with pytest.raises(heddle.Error, match=r"'q'.*bytes"):
        kernel(halves, heddle.view(q[:1], "u4", (4,)), y)


def test_sparse_operands() -> None:
    kernel = heddle.Kernel.from_source(PRODUCT.replace("f16[M, K]", "f16[M, K] sparse"))
    a, b, c = np.tile(np.array([1, -3, 0, 2], np.float16), (4, 2)), whole(3, 8, dtype=np.float16), whole(4, 3)
    with pytest.raises(heddle.Error, match="row 0"):
        heddle.sparsify(a)
    compressed = np.frombuffer(heddle.sparsify(a, prune=True), np.uint8)
    for given in (compressed.reshape(4, -1), heddle.view(compressed, "f16", a.shape)):
        c[:] = 99
        kernel(given, b, c)
        assert (c == np.where(a == 1, 0, a) @ b.T).all()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"x": [[1.0]]}, "'x'.*DLPack.*list"),
        ({"x": whole(2, 2, dtype=np.float64)}, "'x'.*f64"),
        ({"x": whole(2, 2, dtype=np.complex64)}, "'x'.*no type"),
        ({"x": whole(2, 2, dtype=">f4")}, "'x'"),
        ({"x": whole(2, 3)}, "'y'.*2.*3"),
        ({"y": np.broadcast_to(whole(2, 2), (2, 2))}, "'y'.*(writable|read)"),
        ({"a": 2**70}, "'a'"),
        ({"z": 1}, "'z'"),
        ({"z": whole(2)}, "no tensor named 'z'"),
        ({"workspace": 256}, "'workspace'.*number"),
        ({"workspace": whole(8)[::2]}, "'workspace'.*contiguous"),
    ],
)
def test_faults_are_exceptions(arguments: dict[str, Any], message: str) -> None:
    with pytest.raises(heddle.Error, match=message):
        heddle.Kernel.from_source(AXPY)(**{"x": whole(2, 2), "y": whole(2, 2), **arguments})


def test_faults_in_programs_and_options(folder: Path) -> None:
    (folder / "bad.hd").write_text(AXPY.replace("+ 1", "+"))
    with pytest.raises(heddle.Error, match=r"bad.hd:1:\d+: error"):
        heddle.Kernel.from_file(folder / "bad.hd")
    with pytest.raises(heddle.Error, match="NUL"):
        heddle.Kernel.from_source(AXPY + "\0")
    with pytest.raises(TypeError, match="fastaccum"):
        heddle.Kernel.from_source(AXPY, fastaccum=True)  # type: ignore[call-arg]
    with pytest.raises(heddle.Error, match=r"'x'.*host"):
        heddle.Kernel.from_source(AXPY, device="gpu")(whole(1, 1), whole(1, 1))
    with pytest.raises(heddle.Error, match="needs a GPU"):
        heddle.Kernel.from_source(AXPY).tune(whole(1, 1))


def test_a_listed_configuration_can_be_pinned() -> None:
    a, b, c = whole(130, 64, dtype=np.float16), whole(70, 64, dtype=np.float16), whole(130, 70)
    product = heddle.Kernel.from_source(PRODUCT, device="emulator", require_fast=True)
    configs = product.configs(a, b)
    assert product.explain(a, b)["configuration"] == configs[0] != configs[-1]
    pinned = heddle.Kernel.from_source(PRODUCT, config=configs[-1], fixed={"K": 64}, device="emulator")
    assert pinned.explain(a, b)["configuration"] == configs[-1]
    pinned(a, b, c)
    assert (c == a @ b.T).all()


def test_a_plan_from_several_threads() -> None:
    plan = heddle.Kernel.from_source(AXPY).prepare(x := whole(4, 4))
    assert plan.output_shapes == {"y": (4, 4)} and plan.workspace_bytes == 0
    outputs = [whole(4, 4) for _ in range(8)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda a: plan(x, a, outputs[a]), range(8)))
    assert all((y == a * x + 1).all() for a, y in enumerate(outputs))


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy])
def test_a_copy_outlives_its_original(duplicate: Any) -> None:
    x, y = whole(4, 4), whole(4, 4)
    kernel = duplicate(heddle.Kernel.from_source(AXPY))
    plan = duplicate(heddle.Kernel.from_source(AXPY).prepare(x))
    gc.collect()
    heddle.Kernel.from_source(AXPY.replace("+ 1", "+ 7")).prepare(x)(x, y)
    for a, launch in enumerate((kernel, plan)):
        launch(x, a, y)
        assert (y == a * x + 1).all()
        with pytest.raises(TypeError, match="source"):
            pickle.dumps(launch)


def test_the_last_copy_frees_the_kernel(monkeypatch: pytest.MonkeyPatch) -> None:
    freed: list[None] = []
    free = library.heddle_kernel_free
    monkeypatch.setattr(library, "heddle_kernel_free", lambda handle: freed.append(free(handle)))
    kernel = copy.copy(heddle.Kernel.from_source(AXPY))
    assert not freed
    del kernel
    assert len(freed) == 1


def test_the_library_exports_only_its_own_names(root: Path) -> None:
    def run(*command: str) -> str:
        return subprocess.run([*command, root / "lib/libheddle.so.0"], capture_output=True, text=True).stdout

    names = [line.split(maxsplit=2)[2] for line in run("nm", "-DC", "--defined-only").splitlines()]
    assert "heddle_kernel_call" in names
    assert [name for name in names if not name.rpartition(" for ")[2].startswith(("heddle_", "heddle::"))] == []
    assert [name for name in names if "llvm" in name or "mlir" in name] == []
    assert [name for name in ("LLVM", "MLIR", "sqlite", "libcuda") if name in run("readelf", "-d")] == []


def test_the_cpp_sample(root: Path, samples: Path) -> None:
    done = subprocess.run([root / "bin/heddle-sample-linear", samples / "linear.hd"], capture_output=True, text=True)
    assert done.returncode == 0 and ": 0 of " in done.stdout, done.stdout + done.stderr


def test_the_copy_of_an_overwritten_input_is_explained() -> None:
    source = "kernel shift(x: f32[N]) -> (y: f32[N]) { y[i] = x[i - 1] ?? 0 }"
    x = np.zeros(1 << 24, np.float32)
    shift = heddle.Kernel.from_source(source)
    assert shift.explain(x, np.empty_like(x))["workspace_bytes"] == 0
    plan = shift.explain(x, x)
    assert plan["workspace_bytes"] >= x.nbytes
    assert [cause["kind"] for cause in plan["launches"][0]["causes"]] == ["copy"]


def test_a_slow_copy_is_refused_if_speed_is_required() -> None:
    source = "kernel first(x: f32[N]) -> (y: f32[N]) { y[i] = x[0] }"
    first = heddle.Kernel.from_source(source, require_fast=True)
    small = np.arange(1, 9, dtype=np.float32)
    first(small, small)
    assert (small == 1).all()
    large = np.zeros(1 << 24, np.float32)
    with pytest.raises(heddle.Error, match=r"a copy of 67.1 MB keeps 'x'"):
        first(large, large)
