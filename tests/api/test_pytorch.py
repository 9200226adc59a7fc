"""The Python package in one process with PyTorch: on the emulator for its CPU tensors, and on the GPU."""

from typing import Any

import pytest

import heddle

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.usefixtures("folder")
needs_gpu = pytest.mark.skipif(not (heddle.has_gpu() and torch.cuda.is_available()), reason="no GPU")
on_each_device = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])

DOUBLE = "kernel double(x: f32[M, N]) -> (y: f32[M, N]) { y[i, j] = 2 * x[i, j] }"


class Foreign:
    """Shows nothing of a tensor but DLPack."""

    def __init__(self, tensor: Any) -> None:
        self.__dlpack__, self.__dlpack_device__ = tensor.__dlpack__, tensor.__dlpack_device__


@on_each_device
@pytest.mark.parametrize(
    ("ours", "theirs"),
    [("bf16", "bfloat16"), ("e4m3", "float8_e4m3fn"), ("e5m2", "float8_e5m2"), ("bool", "bool"), ("tf32", "float32")],
)
def test_types(device: str, ours: str, theirs: str) -> None:
    kernel = heddle.Kernel.from_source(DOUBLE.replace("x: f32", f"x: {ours}"))
    x = torch.randint(-3, 4, (7, 5), device=device).float().to(getattr(torch, theirs)).T
    for given in (x, Foreign(x)):
        y = torch.zeros(5, 7, device=device)
        kernel(given, y)
        assert torch.equal(y, 2 * x.float())


@on_each_device
def test_as_a_custom_operator(device: str) -> None:
    kernel = heddle.Kernel.from_source(DOUBLE)

    def double(x: torch.Tensor) -> torch.Tensor:  # type: ignore[name-defined]
        y = x.new_empty(kernel.output_shapes(x)["y"])
        kernel(x, y)
        return y

    operator = torch.library.custom_op(f"heddle_test::double_{device}", double, mutates_args=())
    operator.register_fake(lambda x: x.new_empty(x.shape))
    operator.register_autograd(lambda _, gradient: operator(gradient))
    x = torch.randn(6, 10, device=device, requires_grad=True)
    y = torch.compile(lambda x: operator(x + 1), backend="aot_eager", fullgraph=True)(x)
    y.sum().backward()
    assert torch.equal(y, 2 * (x + 1)) and (x.grad == 2).all()


@needs_gpu
def test_the_current_stream_and_graphs() -> None:
    kernel = heddle.Kernel.from_source(DOUBLE)
    x, y = torch.zeros(2, 64, 64, device="cuda")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        kernel(x, y)
    x.fill_(3)
    graph.replay()
    assert (y == 6).all()
    with pytest.raises(heddle.Error, match=r"'x'.*host"):
        kernel(x.cpu(), y)


@needs_gpu
def test_tuning_leaves_a_tensor_that_is_updated_in_place() -> None:
    kernel = heddle.Kernel.from_source(DOUBLE)
    x = torch.ones(512, 512, device="cuda")
    result = kernel.tune(x=x, y=x, budget=2)
    assert result["seconds"] > 0 and (x == 1).all()
    assert kernel.explain(x)["configuration"] == result["configuration"]


@needs_gpu
def test_beside_tritons_own_llvm() -> None:
    pytest.importorskip("triton")
    x, y = torch.randn(2, 33, 65, device="cuda")
    heddle.Kernel.from_source(DOUBLE)(x, y)
    assert torch.equal(torch.compile(lambda x: x * 2)(x), y)
    heddle.Kernel.from_source(DOUBLE.replace("2 *", "4 *"))(x, y)
    assert torch.equal(4 * x, y)
