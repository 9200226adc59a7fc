"""Each layer of the built-in library gives what PyTorch's does, and has its gradients."""

import re
from collections.abc import Callable
from typing import Any

import pytest

import heddle

torch = pytest.importorskip("torch")
nn = torch.nn.functional
pytestmark = pytest.mark.usefixtures("folder")

IMAGE, WINDOW = (2, 8, 9, 10), {"STRIDE": 2, "PAD": 1}
HEADS = [(1, 4, 5, 16), (1, 2, 7, 16), (1, 2, 7, 16)]


def attend(q: Any, k: Any, v: Any, shift: int = 99) -> Any:
    return nn.scaled_dot_product_attention(q, k, v, torch.ones(5, 7, dtype=torch.bool).tril(shift), enable_gqa=True)


def channels_last(x: Any, f: Any) -> Any:
    return nn.conv2d(x.movedim(3, 1), f.movedim(3, 1), None, 2, 1).movedim(1, 3)


# The inputs, or their shapes; the sizes that are named; and PyTorch's layer.
LAYERS: dict[str, tuple[list[Any], dict[str, int], Callable[..., Any]]] = {
    "linear": ([(5, 16), (7, 16)], {}, nn.linear),
    "linear_bias": ([(5, 16), (7, 16), (7,)], {}, nn.linear),
    "swiglu": ([(5, 16), (7, 16), (7, 16)], {}, lambda x, g, u: nn.silu(x @ g.T) * (x @ u.T)),
    "embedding": ([torch.tensor([3, 0, 3]).int(), (4, 8)], {}, nn.embedding),
    "rms_norm": ([(3, 20), (20,)], {}, lambda x, g: nn.rms_norm(x, [20], g, 1e-6)),
    "layer_norm": ([(3, 20), (20,), (20,)], {}, lambda x, g, b: nn.layer_norm(x, [20], g, b)),
    "group_norm": ([IMAGE, (8,), (8,)], {"GROUPS": 2}, lambda x, g, b: nn.group_norm(x, 2, g, b)),
    "batch_norm": ([IMAGE, (8,), (8,)], {}, lambda x, g, b: nn.batch_norm(x, None, None, g, b, True)),
    "max_pool2d": ([IMAGE], {"SIZE": 3, **WINDOW}, lambda x: nn.max_pool2d(x, 3, 2, 1)),
    "avg_pool2d": ([IMAGE], {"SIZE": 3, **WINDOW}, lambda x: nn.avg_pool2d(x, 3, 2, 1)),
    "global_avg_pool": ([IMAGE], {}, lambda x: x.mean((2, 3))),
    "conv1d": ([(2, 8, 11), (4, 8, 3)], WINDOW, lambda x, f: nn.conv1d(x, f, None, 2, 1)),
    "conv2d": ([IMAGE, (4, 8, 3, 2)], WINDOW, lambda x, f: nn.conv2d(x, f, None, 2, 1)),
    "conv2d_channels_last": ([(2, 9, 10, 8), (4, 3, 2, 8)], WINDOW, channels_last),
    "conv2d_dilated": ([IMAGE, (4, 8, 3, 2)], {"DILATION": 2, **WINDOW}, lambda x, f: nn.conv2d(x, f, None, 2, 1, 2)),
    "conv2d_grouped": ([IMAGE, (6, 4, 3, 2)], WINDOW, lambda x, f: nn.conv2d(x, f, None, 2, 1, 1, 2)),
    "conv2d_depthwise": ([IMAGE, (8, 1, 3, 2)], WINDOW, lambda x, f: nn.conv2d(x, f, None, 2, 1, 1, 8)),
    "conv_transpose2d": ([IMAGE, (8, 4, 3, 4)], WINDOW, lambda x, f: nn.conv_transpose2d(x, f, None, 2, 1)),
    "conv3d": ([(1, 4, 5, 6, 7), (3, 4, 2, 3, 3)], WINDOW, lambda x, f: nn.conv3d(x, f, None, 2, 1)),
    "rotary": (
        [(1, 2, 3, 8), torch.rand(3, 8), torch.rand(3, 8)],
        {},
        lambda x, cos, sin: x * cos + torch.cat([-x[..., 4:], x[..., :4]], -1) * sin,
    ),
    "attention": (HEADS, {}, attend),
    "causal_attention": (HEADS, {}, lambda q, k, v: attend(q, k, v, 2)),
    "cross_entropy": (
        [(3, 50), torch.tensor([7, -100, 49]).int()],
        {},
        lambda x, target: nn.cross_entropy(x, target.long(), reduction="none"),
    ),
    "mean_squared_error": ([(3, 50), (3, 50)], {}, nn.mse_loss),
}


def layer(samples: Any, name: str, type: str, **sizes: int) -> heddle.Kernel:
    """A kernel that does nothing but call the layer."""
    head = re.search(rf"kernel {name}(\(.*?) {{", (samples.parent / "library/nn.hd").read_text(), re.DOTALL)[1].replace(
        "bf16", type
    )
    inputs, outputs = (", ".join(re.findall(r"(\w+):", each)) for each in head.split("->"))
    named = "".join(f", {size} = {value}" for size, value in sizes.items())
    for size, value in sizes.items():
        head = head.replace(size, str(value))
    library = "nn" if type == "bf16" else f"nn_{type}"
    return heddle.Kernel.from_source(
        f'import "heddle/{library}.hd" kernel top{head} {{ {outputs} = {name}({inputs}{named}) }}'
    )


@pytest.mark.parametrize(
    ("name", "type"), [*((name, "bf16") for name in LAYERS), ("linear", "f16"), ("attention", "f32")]
)
def test_layer(samples: Any, name: str, type: str) -> None:
    torch.manual_seed(0)
    shapes, sizes, theirs = LAYERS[name]
    dtype = {"bf16": torch.bfloat16, "f16": torch.float16, "f32": torch.float32}[type]
    inputs = [torch.randn(each).to(dtype) if isinstance(each, tuple) else each for each in shapes]
    got = layer(samples, name, type, **sizes)(*inputs)
    want = theirs(*(each.float() if each.is_floating_point() else each for each in inputs))
    tolerance = 2 * torch.finfo(dtype).eps + 1e-5
    torch.testing.assert_close(
        (got[0] if isinstance(got, tuple) else got).float(), want, rtol=tolerance, atol=tolerance
    )


@pytest.mark.parametrize("name", LAYERS)
def test_gradient(samples: Any, name: str) -> None:
    torch.manual_seed(0)
    shapes, sizes, theirs = LAYERS[name]
    inputs = [torch.randn(each, requires_grad=True) if isinstance(each, tuple) else each for each in shapes]
    learned = [each for each in inputs if each.requires_grad]
    got, want = layer(samples, name, "f32", **sizes)(*inputs), theirs(*inputs)
    seed = torch.randn_like(want)
    torch.testing.assert_close(
        torch.autograd.grad(got[0] if isinstance(got, tuple) else got, learned, seed),
        torch.autograd.grad(want, learned, seed),
        rtol=1e-4,
        atol=1e-4,
    )


def test_dropout_keeps_its_share_and_follows_the_seed(samples: Any) -> None:
    dropout, x = layer(samples, "dropout", "f32"), torch.ones(50, 200)
    y = dropout(x, 0.75, 1)
    assert y.unique().tolist() == [0, 4]
    assert y.mean().item() == pytest.approx(1, abs=0.06)
    assert torch.equal(y, dropout(x, 0.75, 1))
    assert not torch.equal(y, dropout(x, 0.75, 2))
