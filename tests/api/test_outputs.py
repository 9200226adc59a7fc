"""Calls that allocate and return their outputs, in each library."""

import pickle
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pytest

import heddle

pytestmark = pytest.mark.usefixtures("folder")
needs_gpu = pytest.mark.skipif(not heddle.has_gpu(), reason="no GPU")

SCALE = "kernel scale(x: f32[M, N], a: f32 = 2) -> (y: f32[M, N]) { y[i, j] = a * x[i, j] }"
SUMS = """kernel sums(x: f32[M, N]) -> (rows: f32[M], columns: i32[N], all: f32) {
  rows[i] = sum[j](x[i, j])
  columns[j] = i32(sum[i](x[i, j]))
  all = sum[i, j](x[i, j])
}"""
COUNT = "kernel count(x: i32[N]) -> (counts: i32[BINS]) { counts[b] = sum[i where x[i] == b](1) }"
X = np.arange(6, dtype=np.float32).reshape(2, 3)

Convert = Callable[[Any], Any]


def converter(library: str, monkeypatch: pytest.MonkeyPatch) -> Convert:
    """From NumPy to that library. JAX takes its default device."""
    if library == "numpy":
        return np.array
    if library == "jax":
        monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
        return pytest.importorskip("jax.numpy").array  # type: ignore[no-any-return]
    if library == "cupy":
        return pytest.importorskip("cupy").array  # type: ignore[no-any-return]
    torch = pytest.importorskip("torch")
    return lambda values: torch.tensor(values, device="cuda" if library == "cuda" else "cpu")


@pytest.fixture(params=["numpy", "torch"])
def host(request: pytest.FixtureRequest, monkeypatch: pytest.MonkeyPatch) -> Convert:
    """PyTorch's tensors take a route of their own."""
    return converter(request.param, monkeypatch)


@pytest.mark.parametrize(
    "library", ["numpy", "torch", "jax", pytest.param("cuda", marks=needs_gpu), pytest.param("cupy", marks=needs_gpu)]
)
def test_outputs_are_of_the_first_tensors_library(library: str, monkeypatch: pytest.MonkeyPatch) -> None:
    x = converter(library, monkeypatch)(X)
    sums = heddle.Kernel.from_source(SUMS)
    first, second = sums(x), sums(x + 1)
    assert first._fields == ("rows", "columns", "all")
    assert all(type(each) is type(x) and each.device == x.device for each in first)
    assert [each.tolist() for each in first] == [[3, 12], [3, 5, 7], 15] and "int32" in str(first.columns.dtype)
    assert [each.tolist() for each in second] == [[6, 15], [5, 7, 9], 21]


def test_one_output_is_returned_alone_and_dense(host: Convert) -> None:
    scale, x = heddle.Kernel.from_source(SCALE), host(X)
    for y in (scale(x.T, 3), scale(a=3.0, x=x.T), scale(heddle.view(x.T, "f32"), 3), scale.prepare(x.T)(x.T, 3)):
        assert y.tolist() == (3 * X.T).tolist() and np.asarray(y).flags.c_contiguous
    assert scale(x[:0]).shape == (0, 3)


def test_only_the_outputs_that_are_left_out_are_returned(host: Convert) -> None:
    sums, x = heddle.Kernel.from_source(SUMS), host(X)
    rows, columns, total = host(np.zeros(2, np.float32)), host(np.zeros(3, np.int32)), host(np.zeros((), np.float32))
    rest = sums(x, columns=columns)
    assert rest._fields == ("rows", "all") and rest.all == 15 and columns.tolist() == [3, 5, 7]
    assert sums(x, rows, all=total).tolist() == [3, 5, 7] and rows.tolist() == [3, 12] and total == 15
    assert sums(x, rows, columns, total) is None


def test_the_first_tensor_is_the_first_declared() -> None:
    torch = pytest.importorskip("torch")
    add = heddle.Kernel.from_source("kernel add(a: f32[N], b: f32[N]) -> (c: f32[N]) { c[i] = a[i] + b[i] }")
    assert torch.equal(add(b=X[0], a=torch.ones(3)), torch.tensor([1.0, 2, 3]))
    assert type(add(b=torch.ones(3), a=X[0])) is np.ndarray


def test_a_size_that_no_input_settles(host: Convert) -> None:
    count, x = heddle.Kernel.from_source(COUNT), host(np.array([0, 2, 2], np.int32))
    fixed = heddle.Kernel.from_source(COUNT, fixed={"BINS": 4})
    for counts in (count(x, BINS=4), count(x, BINS=np.int8(4)), fixed(x), count.prepare(x, BINS=4)(x)):
        assert counts.tolist() == [1, 0, 2, 0]
    faults: list[tuple[dict[str, Any], str]] = [
        ({}, "'counts' depends on the size BINS.*BINS=256"),
        ({"BINS": 2.5}, "BINS.*integer"),
        ({"BINS": -1}, "'counts', BINS, would be -1"),
        ({"BINS": 2**70}, "'counts'.*limit"),
    ]
    for sizes, message in faults:
        with pytest.raises(heddle.Error, match=message):
            count(x, **sizes)


LONG = " + ".join(f"{'N' * 40} // {divisor}" for divisor in (2, 3, 5))


@pytest.mark.parametrize(
    "extent",
    [
        "2 * M * lambda + 1",
        "(M - 9) // 2 + 9",
        "(M - 9) % 4",
        "M // lambda + M % lambda",
        "9 - M // 2",
        pytest.param(f"(({LONG}) // 2) * (({LONG}) // 2 + 1)", id="a long part twice"),
    ],
)
def test_shapes_are_the_librarys(host: Convert, extent: str) -> None:
    source = f"kernel f(x: f32[M + 1, lambda - 1, {'N' * 40}], z: f32[K]) -> (y: i32[{extent}]) {{ y[i] = i }}"
    for declared, columns in [(source, 2), (source.replace("lambda - 1", "lambda"), 0)]:
        kernel = heddle.Kernel.from_source(declared)
        arguments = host(np.zeros((5, columns, 7), np.float32)), host(X[0])
        assert kernel(*arguments).tolist() == list(range(*kernel.output_shapes(*arguments)["y"]))


def test_names_that_python_or_a_size_has_taken(host: Convert) -> None:
    source = "kernel f(x: f32[M, N]) -> (B: i32[B], in: i32[B], count: i32) { B[i] = i  in[i] = 2 * i  count = B }"
    outputs = heddle.Kernel.from_source(source)(host(X), B=2)
    for each in (outputs, pickle.loads(pickle.dumps(outputs))):
        assert (each.B.tolist(), each[1].tolist(), each.count) == ([0, 1], [0, 2], 2)


def test_a_row_of_bytes_settles_no_size(host: Convert) -> None:
    unpack = heddle.Kernel.from_source("kernel unpack(q: u4[N]) -> (y: i32[N]) { y[i] = q[i] }")
    q = host(np.array([0x21, 0x03], np.uint8))
    assert unpack(heddle.view(q, "u4", (3,))).tolist() == unpack(q, N=3).tolist() == [1, 2, 3]
    with pytest.raises(heddle.Error, match="depends on the size N"):
        unpack(q)


def test_faults_name_their_cause(host: Convert) -> None:
    scale, x = heddle.Kernel.from_source(SCALE), host(X)
    faults: list[tuple[Callable[[], object], str]] = [
        (lambda: scale(x[0]), "'x' has rank 1"),
        (lambda: scale(a=1), "input 'x' is missing"),
        (lambda: scale(x, Y=x), "no tensor named 'Y'"),
        (lambda: scale([[1.0]]), "'x'.*DLPack.*list"),
        (lambda: scale(host(X.astype(np.float64))), "'x'.*f64"),
        (lambda: scale(host(X.astype(np.complex64))), "'x'.*no type"),
        (lambda: scale(x, 2**70), "argument 1"),
        (lambda: scale.prepare(x)(x.T), "'x'"),
        (lambda: heddle.Kernel.from_source("kernel f() -> (y: i32[N]) { y[i] = i }")(N=3), "no argument is a tensor"),
    ]
    for call, message in faults:
        with pytest.raises(heddle.Error, match=message):
            call()


def test_a_type_that_the_library_lacks() -> None:
    kernel = heddle.Kernel.from_source(SCALE.replace("y: f32", "y: bf16"))
    with pytest.raises(heddle.Error, match=r"NumPy has no type for the output 'y'.*heddle.view\(array, \"bf16\"\)"):
        kernel(X)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [("bf16", "bfloat16"), ("e4m3", "float8_e4m3fn"), ("e5m2", "float8_e5m2"), ("tf32", "float32")],
)
def test_pytorchs_types(ours: str, theirs: str) -> None:
    torch = pytest.importorskip("torch")
    y = heddle.Kernel.from_source(SCALE.replace("y: f32", f"y: {ours}"))(torch.tensor(X))
    assert y.dtype == getattr(torch, theirs) and y.float().tolist() == (2 * X).tolist()


def test_what_jax_has_and_lacks(monkeypatch: pytest.MonkeyPatch) -> None:
    x = converter("jax", monkeypatch)(X)
    narrow = heddle.Kernel.from_source(SCALE.replace("y: f32", "y: bf16"))
    assert narrow(x).dtype == "bfloat16" and narrow(x).tolist() == (2 * X).tolist()
    with pytest.raises(heddle.Error, match=r"'y'.*f64.*jax_enable_x64"):
        heddle.Kernel.from_source(SCALE.replace("y: f32", "y: f64"))(x)
    with pytest.raises(heddle.Error, match=r"jax\.jit"):
        sys.modules["jax"].jit(lambda x: narrow(x))(x)


def test_an_unknown_library_may_give_any_tensor_but_the_first() -> None:
    class Foreign:
        __dlpack__, __dlpack_device__ = X[1].__dlpack__, X[1].__dlpack_device__

    outer = heddle.Kernel.from_source("kernel f(a: f32[M], b: f32[N]) -> (c: f32[M, N]) { c[i, j] = a[i] * b[j] }")
    assert (outer(X[0], Foreign()) == np.outer(X[0], X[1])).all()
    with pytest.raises(heddle.Error, match=r"'c' must be passed.*Foreign"):
        outer(Foreign(), X[0])


def test_no_library_is_imported_for_a_call() -> None:
    script = f"""
import sys
sys.path.insert(0, {str(Path(heddle.__file__).parents[1])!r})
import heddle
assert not {{"numpy", "torch"}} & sys.modules.keys()
import numpy
print(heddle.Kernel.from_source({SCALE!r})(numpy.ones((1, 1), "float32")), "torch" in sys.modules)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout == "[[2.]] False\n", done.stderr
