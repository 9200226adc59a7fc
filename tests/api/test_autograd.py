"""Calls that return their outputs record gradients, compiled or not."""

import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pytest

import heddle

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.usefixtures("folder")
needs_gpu = pytest.mark.skipif(not (heddle.has_gpu() and torch.cuda.is_available()), reason="no GPU")
on_each_device = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])

LAYER = """kernel layer(x: f64[M, K], scale: f64 = 2, w: f64[N, K], label: i32[M])
    -> (loss: f64, best: i32[M], z: f64[M, N]) {
  z[m, n] = tanh(scale * sum[k](x[m, k] * w[n, k]))
  best[m] = argmax[n](z[m, n])
  loss = mean[m](logsumexp[n](z[m, n]) - (z[m, label[m]] ?? 0))
}"""
CUBE = "kernel cube(x: f32[N], a: f32 = 1) -> (y: f32[N]) { y[i] = a * x[i] ** 3 }"


@pytest.fixture(autouse=True)
def fresh_compiler(folder: Path, monkeypatch: pytest.MonkeyPatch) -> Iterator[None]:
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(folder / "inductor"))
    torch.manual_seed(0)
    yield
    torch.compiler.reset()


def layer_in_pytorch(x: Any, w: Any, label: Any, scale: float = 2) -> Any:
    z = torch.tanh(scale * x @ w.T)
    return torch.nn.functional.cross_entropy(z, label.long()), z.argmax(1), z


def inputs_of_layer(device: str, rows: int = 5) -> tuple[Any, Any, Any]:
    x, w = (torch.randn(count, 3, dtype=torch.float64, device=device).div(2).requires_grad_() for count in (rows, 4))
    return x, w, torch.randint(4, (rows,), dtype=torch.int32, device=device)


def gradients(layer: Callable[..., Any], x: Any, w: Any, label: Any, **options: Any) -> Any:
    loss, _, z = layer(x, w, label, scale=0.7)
    return torch.autograd.grad(loss + z.sum(), [each for each in (x, w) if each.requires_grad], **options)


@on_each_device
def test_gradients_are_pytorch_s(device: str) -> None:
    layer, (x, w, label) = heddle.Kernel.from_source(LAYER), inputs_of_layer(device)
    for inputs in ((x, w, label), (x.detach(), w, label), (x, w.detach(), label)):
        torch.testing.assert_close(gradients(layer, *inputs), gradients(layer_in_pytorch, *inputs))
    for outputs in (layer(x, 0.5, w, label), layer(label=label, w=w, x=x, scale=0.5)):
        assert not outputs.best.requires_grad
        want = layer_in_pytorch(x, w, label, 0.5)[0]
        torch.testing.assert_close(torch.autograd.grad(outputs.loss, x), torch.autograd.grad(want, x))


@on_each_device
def test_a_second_derivative(device: str) -> None:
    layer, (x, w, label) = heddle.Kernel.from_source(LAYER), inputs_of_layer(device)

    def second(function: Callable[..., Any]) -> Any:
        penalty = sum(each.square().sum() for each in gradients(function, x, w, label, create_graph=True))
        return torch.autograd.grad(penalty, [x, w])

    torch.testing.assert_close(second(layer), second(layer_in_pytorch))


@on_each_device
def test_compiled_with_symbolic_shapes(device: str) -> None:
    layer = heddle.Kernel.from_source(LAYER)
    counter = pytest.importorskip("torch._dynamo.testing").CompileCounterWithBackend("aot_eager")
    function = torch.compile(
        lambda x, w, label, scale: layer(2 * x / 2, w, label, scale=0.7), backend=counter, fullgraph=True, dynamic=True
    )
    for rows in (5, 9):
        inputs = inputs_of_layer(device, rows)
        torch.testing.assert_close(gradients(function, *inputs), gradients(layer_in_pytorch, *inputs))
    assert counter.frame_count == 1


@on_each_device
def test_a_graph_from_inductor_s_cache_finds_its_kernels(device: str) -> None:
    script = f"""if True:
        import heddle, torch
        cube, x = heddle.Kernel.from_source({CUBE!r}), torch.full((3,), 2.0, device={device!r}, requires_grad=True)
        torch.compile(lambda x: cube(x), fullgraph=True)(x).sum().backward()
        print(x.grad.tolist(), torch._dynamo.utils.counters["aot_autograd"]["autograd_cache_hit"])
    """
    environment = {**os.environ, "PYTHONPATH": str(Path(heddle.__file__).parents[1])}
    for hits in (0, 1):
        done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
        assert done.stdout == f"[12.0, 12.0, 12.0] {hits}\n", done.stderr


def test_a_backward_kernel_by_hand() -> None:
    def cube_with(backward: str) -> heddle.Kernel:
        return heddle.Kernel.from_source(CUBE, backward=heddle.Kernel.from_source(backward))

    x = torch.full((3,), 2.0, requires_grad=True)
    cube = cube_with("kernel back(dy: f32[N], y: f32[N], a: f32) -> (dx: f64[N]) { dx[i] = a * dy[i] + y[i] }")
    for function in (cube, torch.compile(lambda x, a: cube(x, 5), backend="aot_eager", fullgraph=True)):
        assert (torch.autograd.grad(function(x, 5).sum(), x)[0] == 45).all()
    assert (torch.autograd.grad(cube(x).sum(), x)[0] == 9).all()
    with pytest.raises(heddle.Error, match="the input 'g' of 'back' must have the name of"):
        cube_with("kernel back(g: f32[N]) -> (dx: f32[N]) { dx[i] = g[i] }")
    with pytest.raises(heddle.Error, match="the output 'g' of 'back' must be one of dx"):
        cube_with("kernel back(dy: f32[N]) -> (g: f32[N]) { g[i] = dy[i] }")


def test_nothing_gets_a_silent_zero() -> None:
    x = torch.ones(3, requires_grad=True)
    with pytest.raises(heddle.Error, match="1:46: error: 'x' has no gradient"):
        heddle.Kernel.from_source("kernel f(x: f32[N]) -> (y: f32[N]) { y[i] =  floor(x[i]) }")(x)
    cube = heddle.Kernel.from_source(CUBE)
    with pytest.raises(heddle.Error, match=r"'x'.*heddle.view"):
        cube(heddle.view(x, "f32"))
    with pytest.raises(heddle.Error, match=r"'x'.*requires a gradient"):
        cube.prepare(x)(x)
    y = cube(doubled := 2 * x)
    doubled += 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


def test_the_pair_as_kernels() -> None:
    pair = heddle.Kernel.from_source(CUBE).gradient("x", "a")
    assert (pair.wrt, pair.saved, pair.forward.name) == (("x", "a"), (), "cube_forward")
    assert "kernel cube_backward(" in pair.source
    dx, da = pair.backward(np.float32([1, 2]), np.float32([1, 10]), a=2)
    assert (dx.tolist(), da) == ([6, 240], 81)


CLASSIFIER = """kernel classifier(X: f64[R, E], W: f64[C, E], label: i32[R]) -> (loss: f64[R]) {
  logits[r, c] = sum[e](X[r, e] * W[c, e])
  loss[r] = logsumexp[c](logits[r, c]) - (logits[r, label[r]] ?? 0)
}"""


@on_each_device
def test_the_last_backward_pass_overwrites_what_was_saved(device: str) -> None:
    kernel, (x, w, label) = heddle.Kernel.from_source(CLASSIFIER), inputs_of_layer(device)
    want = torch.autograd.grad(torch.nn.functional.cross_entropy(x @ w.T, label.long(), reduction="sum"), (x, w))
    loss = kernel(x, w, label)
    (logits,) = (each for each in loss.grad_fn.saved_tensors if each.shape == (5, 4))
    for keeps in (True, True, False):
        torch.testing.assert_close(logits, x @ w.T)
        torch.testing.assert_close(torch.autograd.grad(loss.sum(), (x, w), retain_graph=keeps), want)
    torch.testing.assert_close(logits, (x @ w.T).softmax(1) - torch.nn.functional.one_hot(label.long(), 4))


def test_only_a_temporary_that_would_be_stored_reuses_memory() -> None:
    kernel = heddle.Kernel.from_source(CLASSIFIER)
    assert kernel.gradient().reusable == ("logits",)
    assert kernel.gradient("X").reusable == ()
    # Its product is an output, which the caller may still need.
    assert heddle.Kernel.from_source(LAYER).gradient().reusable == ()
