"""Calls under `torch.compile`, with no wrapper."""

import copy
import gc
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest

import heddle

torch = pytest.importorskip("torch")
testing = pytest.importorskip("torch._dynamo.testing")
pytestmark = pytest.mark.usefixtures("folder")
needs_gpu = pytest.mark.skipif(not (heddle.has_gpu() and torch.cuda.is_available()), reason="no GPU")
on_each_device = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])

AXPY = "kernel axpy(x: f32[N], a: f32 = 2, b: i32 = 0) -> (y: f32[N]) { y[i] = a * x[i] + b }"
STEP = """kernel step(x: f32[B, D], pos: i32[B], K0: f32[B, T, D]) -> (K: f32[B, T, D], total: f32[B]) {
  K[b, t, d] = if t == pos[b] then x[b, d] else K0[b, t, d]
  total[b] = sum[t, d](K[b, t, d])
}"""
# In place, it reads a copy in the workspace.
REVERSE = "kernel reverse(x: f32[N]) -> (y: f32[N]) { y[i] = x[N - 1 - i] }"


@pytest.fixture(autouse=True)
def fresh_compiler(folder: Path, monkeypatch: pytest.MonkeyPatch) -> Iterator[None]:
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(folder / "inductor"))
    yield
    torch.compiler.reset()


def compiled(function: Any, **options: Any) -> tuple[Any, Any]:
    """Also gives what counts its compiles."""
    counter = testing.CompileCounterWithBackend("aot_eager")
    return torch.compile(function, backend=counter, **{"fullgraph": True, **options}), counter


@on_each_device
def test_one_graph_serves_every_size(device: str, samples: Path) -> None:
    linear = heddle.Kernel.from_file(samples / "linear.hd")
    w, b = torch.randint(-1, 2, (8, 16), device=device).bfloat16(), torch.ones(8, device=device)
    function, counter = compiled(lambda x: linear(x, w, b) + 1, dynamic=True)
    for rows in (3, 5, 20):
        x = torch.randint(-1, 2, (rows, 16), device=device).bfloat16()
        assert torch.equal(function(x), linear(x, w, b) + 1)
    assert counter.frame_count == 1


def test_sizes_stay_symbols_through_arithmetic() -> None:
    source = "kernel f(x: f32[N + 1]) -> (half: i32[(N + 1) // 2], grid: i32[N % K + 2, K]) {"
    kernel = heddle.Kernel.from_source(source + " half[i] = i  grid[i, k] = i + k }")

    def both(x: Any, k: int) -> Any:
        outputs = kernel(x, K=k)
        return outputs, outputs.half.new_ones(outputs.grid.shape)

    function, counter = compiled(both, dynamic=True)
    for size, k in [(8, 3), (13, 5), (20, 4)]:
        (outputs, ones), expected = function(torch.zeros(size), k), kernel(torch.zeros(size), K=k)
        assert type(outputs) is type(expected) and all(map(torch.equal, outputs, expected))
        assert ones.shape == expected.grid.shape
    assert counter.frame_count == 1


def test_scalars() -> None:
    axpy, x = heddle.Kernel.from_source(AXPY), torch.arange(4.0)
    function, counter = compiled(lambda x, b: axpy(x, 0.5, b), dynamic=True)
    assert all(torch.equal(function(x, b), x / 2 + b) for b in (2, 3, -7)) and counter.frame_count == 1
    function, _ = compiled(lambda x, a: axpy(x, a=a, b=True))
    assert all(torch.equal(function(x, a), a * x + 1) for a in (0.5, 1.5, 2.5, 3))


def test_a_passed_output_is_a_mutation() -> None:
    axpy, x, y = heddle.Kernel.from_source(AXPY), torch.arange(3.0), torch.ones(2, 3)

    def function(x: Any, y: Any) -> Any:
        before = y.sum()
        assert axpy(x, y[1]) is None
        axpy(x=x, a=3, y=(z := torch.empty_like(x)))
        return before, y.sum(), z

    before, after, z = compiled(function)[0](x, y)
    assert (before, after) == (6, 9) and y.tolist() == [[1, 1, 1], [0, 2, 4]] and torch.equal(z, 3 * x)


@on_each_device
@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_an_update_in_place(device: str, backend: str, monkeypatch: pytest.MonkeyPatch) -> None:
    step = heddle.Kernel.from_source(STEP)

    def layers(x: Any, pos: Any, cache: Any, stacked: Any) -> Any:
        return step(x, pos, K0=cache, K=cache), step(x, pos, K0=stacked[1], K=stacked[1])

    function = torch.compile(layers, backend=backend, fullgraph=True, dynamic=True)
    for length in (5, 7):
        x, pos = torch.ones(2, 4, device=device), torch.tensor([1, 3], dtype=torch.int32, device=device)
        caches = torch.ones(2, length, 4, device=device) * 2, torch.ones(3, 2, length, 4, device=device) * 3
        expected = [each.clone() for each in caches]
        with torch.compiler.set_stance("default" if length == 5 else "fail_on_recompile"):
            assert all(map(torch.equal, function(x, pos, *caches), layers(x, pos, *expected)))
        assert all(map(torch.equal, caches, expected)) and caches[0][1, 3, 0] == 1

    if backend == "inductor":
        launches = []
        for key, route in step._launcher.items():

            def watched(*values: Any, route: Any = route) -> Any:
                launches.append([each.data_ptr() for each in values[-2:]])
                return route(*values)

            monkeypatch.setitem(step._launcher, key, watched)
        function(x, pos, *caches)
        assert sorted(launches) == sorted([each.data_ptr()] * 2 for each in (caches[0], caches[1][1]))


@on_each_device
def test_inductor_updates_a_view_of_a_view(device: str) -> None:
    reverse = heddle.Kernel.from_source(REVERSE)

    def function(rows: Any) -> Any:
        before = rows.clone()
        reverse(rows[1], rows[1])
        return before + rows

    actual, expected = (torch.arange(20.0, device=device).view(5, 4) for _ in range(2))
    assert torch.equal(torch.compile(function, fullgraph=True)(actual[1:4]), function(expected[1:4]))
    assert torch.equal(actual, expected)


def test_overwriting_a_saved_tensor_is_noticed() -> None:
    axpy, w, saved = heddle.Kernel.from_source(AXPY), torch.ones(2, 3, requires_grad=True), torch.ones(2, 3)
    loss = (w * saved).sum()
    compiled(lambda saved: axpy(saved[0], saved[1]))[0](saved)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_views_plans_and_workspaces() -> None:
    unpack = heddle.Kernel.from_source("kernel unpack(q: u4[N]) -> (y: f32[N]) { y[i] = q[i] }")
    reverse, q = heddle.Kernel.from_source(REVERSE), torch.tensor([0x21, 0x43], dtype=torch.uint8)
    y = torch.zeros(4)
    plan = reverse.prepare(y, y)

    def function(q: Any, workspace: Any) -> Any:
        y = unpack(heddle.view(q, "u4", (2 * len(q),)))
        plan(y, y, workspace=workspace)
        return y, reverse(heddle.view(y.view(torch.int32), "f32"))

    reversed_once, twice = compiled(function)[0](q, torch.empty(plan.workspace_bytes, dtype=torch.uint8))
    assert reversed_once.tolist() == [4, 3, 2, 1] and twice.tolist() == [1, 2, 3, 4]


def test_kernels_of_one_signature_are_told_apart() -> None:
    class Layer(torch.nn.Module):  # type: ignore[misc, name-defined]
        def __init__(self, source: str) -> None:
            super().__init__()
            self.kernel = heddle.Kernel.from_source(source)

        def forward(self, x: Any) -> Any:
            return self.kernel(x)

    function, x = compiled(lambda layer, x: layer(x))[0], torch.ones(2)
    for factor in (1, 2, 3):
        layer = copy.deepcopy(Layer(AXPY.replace("a * x", f"{factor} * x")))
        gc.collect()
        assert (function(layer, x) == factor).all()


def test_a_graph_says_that_its_kernel_is_gone() -> None:
    kernels, graphs = [heddle.Kernel.from_source(AXPY)], []

    def keep(graph: Any, _: object) -> Any:
        graphs.append(graph)
        return graph

    assert (torch.compile(lambda x: kernels[0](x), backend=keep, fullgraph=True)(torch.ones(2)) == 2).all()
    kernels.clear()
    torch.compiler.reset()
    gc.collect()
    with pytest.raises(heddle.Error, match="no longer exists"):
        graphs[0](torch.ones(2))


def test_a_gradient_is_never_dropped() -> None:
    axpy, w = heddle.Kernel.from_source(AXPY), torch.nn.Parameter(torch.ones(3))
    with torch.no_grad():
        assert (compiled(lambda: axpy(w))[0]() == 2).all()
    with torch.inference_mode():
        assert (compiled(lambda: axpy(w + 1))[0]() == 4).all()
    compiled(lambda: (axpy(w.detach()) * w).sum())[0]().backward()
    assert (w.grad == 2).all()
    with pytest.raises(RuntimeError, match=r"'x'.*requires a gradient"):
        compiled(lambda: axpy(w, y=torch.empty(3)))[0]()
    with pytest.raises(heddle.Error, match=r"'x'.*requires a gradient"):
        compiled(lambda: axpy(w + 1, y=torch.empty(3)), fullgraph=False)[0]()


def test_in_an_autograd_function() -> None:
    axpy = heddle.Kernel.from_source(AXPY)

    class Double(torch.autograd.Function):  # type: ignore[misc, name-defined]
        @staticmethod
        def forward(context: object, x: Any) -> Any:
            return axpy(x)

        @staticmethod
        def backward(context: object, gradient: Any) -> Any:
            return axpy(gradient)

    w = torch.ones(3, requires_grad=True)
    compiled(lambda w: Double.apply(w).square().sum())[0](w).backward()
    assert (w.grad == 8).all()


@pytest.mark.parametrize("fullgraph", [True, False])
def test_faults_name_their_cause(fullgraph: bool) -> None:
    axpy, x, y = heddle.Kernel.from_source(AXPY), torch.ones(2), torch.ones(3)
    iota = heddle.Kernel.from_source("kernel iota(x: f32[N]) -> (y: i32[M]) { y[i] = i }")
    for function, message in [
        (lambda: axpy(x.double()), "'x' has the type f64"),
        (lambda: axpy(x[None]), "'x' has rank 2"),
        (lambda: axpy(x, y), "dimension 0 of 'y' is 3"),
        (lambda: axpy(X=x), "do not match those of 'axpy': x, y" if fullgraph else "no tensor named 'X'"),
        (lambda: iota(x), "depends on the size M"),
    ]:
        with pytest.raises(RuntimeError, match=message):
            compiled(function, fullgraph=fullgraph)[0]()


def test_other_calls_run_between_graphs() -> None:
    axpy, x, y = heddle.Kernel.from_source(AXPY), torch.ones(2), torch.zeros(2)

    def function(x: Any) -> Any:
        axpy(x + 1, y, stream=0)
        return torch.from_numpy(axpy(y.numpy())) + 1

    with pytest.raises(RuntimeError, match="without stream="):
        compiled(function)[0](x)
    assert (compiled(function, fullgraph=False)[0](x) == 9).all()


@needs_gpu
def test_in_the_compilers_cuda_graphs() -> None:
    axpy, reverse = heddle.Kernel.from_source(AXPY), heddle.Kernel.from_source(REVERSE)

    def function(x: Any) -> Any:
        y = axpy(x + 1)
        reverse(y, y)
        return y + 1

    graphed = torch.compile(function, mode="reduce-overhead", fullgraph=True)
    for start in range(4):
        x = torch.arange(start, start + 1000.0, device="cuda")
        assert torch.equal(graphed(x), 2 * x.flip(0) + 3)
