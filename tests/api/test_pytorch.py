"""The Python package in one process with PyTorch: on the emulator for its CPU tensors, and on the GPU."""

import pickle
import weakref
from pathlib import Path
from typing import Any

import pytest

import heddle

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.usefixtures("folder")
needs_gpu = pytest.mark.skipif(not (heddle.has_gpu() and torch.cuda.is_available()), reason="no GPU")
on_each_device = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])

DOUBLE = "kernel double(x: f32[M, N]) -> (y: f32[M, N]) { y[i, j] = 2 * x[i, j] }"
# In place, it reads a copy in the workspace.
REVERSE = "kernel reverse(x: f32[N]) -> (y: f32[N]) { y[i] = x[N - 1 - i] }"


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


@on_each_device
def test_the_manuals_operator_takes_a_models_weights(device: str, root: Path, samples: Path) -> None:
    manual = next(docs for docs in (samples.parent / "docs", root / "share/heddle/docs") if docs.exists())
    recipe = (manual / "python.md").read_text().rpartition("```python")[2].partition("```")[0]
    names = {"torch": torch, "linear": heddle.Kernel.from_file(samples / "linear.hd")}
    exec(recipe.replace("mine::linear", f"heddle_test::linear_{device}"), names)
    x, w = torch.randint(-1, 2, (2, 8, 16), device=device).bfloat16()
    w, b = torch.nn.Parameter(w), torch.nn.Parameter(torch.zeros(8, device=device))
    expected = torch.nn.functional.gelu((x @ w.T).float()).bfloat16()
    y = names["fused_linear"](x, w, b)
    torch.testing.assert_close(y, expected, atol=1e-3, rtol=0.02)
    with pytest.raises(RuntimeError, match="no autograd formula"):
        y.sum().backward()
    with torch.no_grad():
        assert torch.equal(torch.compile(names["fused_linear"], backend="aot_eager", fullgraph=True)(x, w, b), y)


@on_each_device
def test_a_gradient_is_never_dropped(device: str) -> None:
    kernel = heddle.Kernel.from_source(DOUBLE)
    w, y = torch.nn.Parameter(torch.ones(2, 3, device=device)), torch.zeros(2, 3, device=device)
    assert kernel.output_shapes(w) == {"y": (2, 3)}
    for launch in (kernel, kernel.prepare(w, y)):
        for name, arguments in [("x", (w, y)), ("x", (heddle.view(w + 1, "f32"), y)), ("y", (y, w))]:
            with pytest.raises(heddle.Error, match=f"'{name}'.*requires a gradient.*no_grad"):
                launch(*arguments)
    with torch.autograd.forward_ad.dual_level(), pytest.raises(heddle.Error, match=r"'x'.*forward-mode"):
        kernel(torch.autograd.forward_ad.make_dual(w.detach(), y + 1), y)
    assert (y == 0).all() and (w == 1).all()

    with torch.no_grad():
        kernel(w, w)
    with torch.inference_mode():
        kernel(w, z := torch.empty_like(y))
    kernel(w.detach(), y)
    assert (y == 4).all() and (z == 4).all()


@on_each_device
def test_a_remembered_layout_serves_only_its_like(device: str) -> None:
    kernel, whole = heddle.Kernel.from_source(DOUBLE), torch.arange(36.0, device=device).view(6, 6)
    views = [whole[:3, :3], whole[3:, 3:], whole[:3, :3].T, whole[:2, :3], whole[::2, :3], whole[:3, :1], whole]
    for x in views * 2:
        assert torch.equal(kernel(x), 2 * x)
    for x, message in ((views[0].view(torch.int32), "i32"), (torch._neg_view(views[0]), "neg")):
        with pytest.raises(heddle.Error, match=message):
            kernel(x)


@on_each_device
def test_in_an_autograd_function(device: str) -> None:
    kernel = heddle.Kernel.from_source(DOUBLE)

    def double(_: object, x: Any) -> Any:
        kernel(x, y := x.new_empty(x.shape))
        return y

    steps = dict.fromkeys(("forward", "backward", "jvp"), staticmethod(double))
    function: Any = type("Double", (torch.autograd.Function,), steps)
    w = torch.ones(2, 3, device=device, requires_grad=True)
    (function.apply(w) + w).sum().backward()
    assert (w.grad == 3).all()
    with torch.autograd.forward_ad.dual_level():
        y = function.apply(torch.autograd.forward_ad.make_dual(w.detach(), w.grad))
        assert (torch.autograd.forward_ad.unpack_dual(y).tangent == 6).all()


@on_each_device
@pytest.mark.parametrize("way", ["position", "name", "view", "slice", "plan", "workspace"])
def test_overwriting_a_saved_tensor_is_noticed(device: str, way: str) -> None:
    kernel = heddle.Kernel.from_source(DOUBLE.replace("]) ->", "], unused: f32 = 0) ->"))
    w, x, saved = (torch.ones(2, 3, device=device) for _ in range(3))
    w.requires_grad_()
    reads_input, reads_output = (w * x).sum(), (w * saved).sum()
    ways: dict[str, Any] = {
        "position": lambda: kernel(x, 1, saved),
        "name": lambda: kernel(x, y=saved),
        "view": lambda: kernel(x, heddle.view(saved, "f32")),
        "slice": lambda: kernel(x[:1], saved[1:]),
        "plan": lambda: kernel.prepare(x)(x, saved),
        "workspace": lambda: kernel(x, torch.empty_like(x), workspace=saved),
    }
    ways[way]()
    reads_input.backward()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        reads_output.backward()


def test_a_warm_call_is_checked_as_the_first_was() -> None:
    kernel, x, y = heddle.Kernel.from_source(DOUBLE), torch.ones(2, 2), torch.zeros(2, 2)
    kernel(x, y, workspace=torch.zeros(8))
    kernel(x, y)
    for given, message in [
        (x.clone().requires_grad_(), "requires a gradient"),
        (torch.complex(x, x).conj().imag, "negated"),
        (x.to("meta"), "'meta'"),
        (x.half(), "f16"),
        (x[0], "rank 1"),
    ]:
        with pytest.raises(heddle.Error, match=f"'x'.*{message}"):
            kernel(given, y)
    with pytest.raises(heddle.Error, match=r"'workspace'.*contiguous"):
        kernel(x, y, workspace=torch.zeros(8)[::2])
    assert (y == 2).all()


def test_a_kernel_that_has_been_called_is_freed_at_once() -> None:
    kernel = heddle.Kernel.from_source(DOUBLE)
    kernel(torch.ones(2, 2))
    handle = weakref.ref(kernel._handle)
    with pytest.raises(TypeError, match="source"):
        pickle.dumps(kernel)
    del kernel
    assert handle() is None


def test_a_tensor_without_plain_memory_is_named() -> None:
    with pytest.raises(heddle.Error, match="'x'"):
        heddle.Kernel.from_source(DOUBLE)(torch.eye(2).to_sparse(), torch.eye(2))


@needs_gpu
def test_a_graph_outlives_its_kernel_and_keeps_its_workspace() -> None:
    x, y, z = torch.arange(3 * 1024.0, device="cuda").view(3, 1, 1024)
    before = z.clone()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        heddle.Kernel.from_source(DOUBLE)(x, y)
        heddle.Kernel.from_source(REVERSE)(z[0], z[0])
    sevenfold = heddle.Kernel.from_source(DOUBLE.replace("2 *", "7 *"))
    sevenfold(x, other := torch.empty_like(x))
    bystanders = [torch.ones(1100, device="cuda") for _ in range(8)]
    graph.replay()
    assert torch.equal(y, 2 * x) and torch.equal(other, 7 * x) and torch.equal(z, before.flip(1))
    assert all((each == 1).all() for each in bystanders)


@needs_gpu
@pytest.mark.parametrize("is_given", [False, True], ids=["current stream", "given stream"])
def test_a_workspace_on_a_card_whose_free_memory_is_cached(is_given: bool) -> None:
    reverse = heddle.Kernel.from_source(REVERSE)
    x = torch.zeros(2**28, device="cuda")
    x[0] = 1
    stream = torch.cuda.Stream() if is_given else None
    reverse.prepare(x, x)
    torch.cuda.empty_cache()
    torch.empty(torch.cuda.mem_get_info()[0] - 2**28, dtype=torch.uint8, device="cuda")
    held = torch.cuda.memory_allocated()
    try:
        reverse(x, x, stream=stream)
        torch.cuda.synchronize()
        assert torch.cuda.memory_allocated() == held
    finally:
        torch.cuda.empty_cache()
    assert x[-1] == 1 and x[0] == 0


@needs_gpu
def test_a_given_stream_waits_for_its_inputs_and_holds_them() -> None:
    kernel, stream = heddle.Kernel.from_source(DOUBLE), torch.cuda.Stream()
    x, y = torch.zeros(2, 2**14, 2**14, device="cuda")
    for value in range(1, 6):
        torch.cuda._sleep(10**7)
        kernel(x + value, y, stream=stream)
        torch.full_like(x, -1)
        stream.synchronize()
        assert (y == 2 * value).all()


@needs_gpu
def test_a_given_stream_holds_a_new_output() -> None:
    kernel, stream = heddle.Kernel.from_source(DOUBLE), torch.cuda.Stream()
    x = torch.ones(1024, 1024, device="cuda")
    assert (kernel(x) == 2).all()
    with torch.cuda.stream(stream):
        torch.cuda._sleep(10**8)
    kernel(x, stream=stream)
    bystander = torch.zeros_like(x)
    torch.cuda.synchronize()
    assert not bystander.any()


@needs_gpu
def test_a_foreign_tensor_before_pytorchs_is_told_its_stream() -> None:
    x, y = torch.ones(2, 4, 4, device="cuda")
    foreign, told = Foreign(x), []
    foreign.__dlpack__ = lambda **options: told.append(options["stream"]) or x.__dlpack__(**options)  # type: ignore[func-returns-value]
    torch.cuda.synchronize()
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        heddle.Kernel.from_source(DOUBLE)(foreign, y)
    assert told == [stream.cuda_stream] and (y == 2).all()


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
    result = kernel.tune(x=x, y=x, exhaustive=True)
    assert result["seconds"] > 0 and (x == 1).all()
    assert kernel.explain(x=x, y=x)["configuration"] == result["configuration"]


@needs_gpu
def test_beside_tritons_own_llvm() -> None:
    pytest.importorskip("triton")
    x, y = torch.randn(2, 33, 65, device="cuda")
    heddle.Kernel.from_source(DOUBLE)(x, y)
    assert torch.equal(torch.compile(lambda x: x * 2)(x), y)
    heddle.Kernel.from_source(DOUBLE.replace("2 *", "4 *"))(x, y)
    assert torch.equal(4 * x, y)
