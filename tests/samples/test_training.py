"""The samples that are trained have the gradients that PyTorch's autograd gives."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest

import heddle

torch = pytest.importorskip("torch")
nn = torch.nn.functional
pytestmark = pytest.mark.usefixtures("folder")
needs_gpu = pytest.mark.skipif(not (heddle.has_gpu() and torch.cuda.is_available()), reason="no GPU")


def attend(q: Any, k: Any, v: Any, change: Callable[[Any, Any], Any] = lambda s, _: s) -> Any:
    """`change` takes the scores, and how far each key lies ahead of its query."""
    queries, keys = (torch.arange(each.shape[-2], device=q.device) for each in (q, k))
    return change(q @ k.mT / q.shape[-1] ** 0.5, keys - queries[:, None]).softmax(-1) @ v


def causal(q: Any, k: Any, v: Any) -> Any:
    return attend(q, k, v, lambda s, ahead: s.masked_fill(ahead > 0, -torch.inf))


def packed(q: Any, k: Any, v: Any, first: Any) -> Any:
    parts = (
        each.repeat_interleave(4 // each.shape[1], 1).transpose(0, 1).split(first.diff().tolist(), 1)
        for each in (q, k, v)
    )
    return torch.cat(list(map(causal, *parts)), 1).transpose(0, 1)


def convolve(x: Any, f: Any) -> Any:
    groups = x.shape[3] // f.shape[3]
    return nn.conv2d(x.movedim(3, 1), f.movedim(3, 1), padding=1, groups=groups).movedim(1, 3)


def experts(x: Any, expert: Any, share: Any, gate: Any, up: Any, down: Any) -> Any:
    gated, raised = (torch.einsum("te,tafe->taf", x, each[expert]) for each in (gate, up))
    return torch.einsum("ta,taf,taef->te", share, nn.silu(gated) * raised, down[expert])


def lstm(x: Any, wx: Any, wh: Any, bias: Any) -> Any:
    zeros = x.new_zeros(1, x.shape[1], wh.shape[1])
    weights = [wx.flatten(0, 1), wh.flatten(0, 1), bias.flatten(), 0 * bias.flatten()]
    return torch.lstm(x, (zeros, zeros), weights, True, 1, 0, True, False, False)[0]


def selective_scan(x: Any, dt: Any, a: Any, u: Any, c: Any) -> Any:
    h, ys = 0, []
    for t in range(x.shape[1]):
        h = (dt[:, t, :, None] * a).exp() * h + (dt * x)[:, t, :, None] * u[:, t, None]
        ys.append((h * c[:, t, None]).sum(-1))
    return torch.stack(ys, 1)


def llama(x: Any, gain1: Any, qkv: Any, cos: Any, sin: Any, out: Any, gain2: Any, gate: Any, up: Any, down: Any) -> Any:
    q, k, v = torch.einsum("bie,thde->tbhid", nn.rms_norm(x, gain1.shape, gain1, 1e-6), qkv)
    q, k = (each * cos + torch.cat([-each[..., 8:], each[..., :8]], -1) * sin for each in (q, k))
    x = x + torch.einsum("bhid,ehd->bie", causal(q, k, v), out)
    normed = nn.rms_norm(x, gain2.shape, gain2, 1e-6)
    return x + (nn.silu(normed @ gate.T) * (normed @ up.T)) @ down.T


HEADS = "B=1 H=2 S=70 T=70 D=32"
# The sizes, PyTorch's function, and any integer input.
SAMPLES: dict[str, tuple[str, Callable[..., Any], Any]] = {
    "attention": (HEADS, attend, None),
    "attention_causal": (HEADS, causal, None),
    "attention_alibi": (HEADS, lambda q, k, v, m: attend(q, k, v, lambda s, ahead: s + m[:, None, None] * ahead), None),
    "attention_softcap": (HEADS, lambda q, k, v: attend(q, k, v, lambda s, _: 30 * (s / 30).tanh()), None),
    "attention_packed": ("N=90 H=4 G=2 D=32", packed, [0, 7, 60, 90]),
    "conv": ("N=2 H=5 W=7 C=16 K=24", convolve, None),
    "conv_grouped": ("N=2 H=5 W=7 C=16 G=4", convolve, None),
    "conv_transposed": ("N=2 C=16 H=3 W=5 K=8", lambda x, f: nn.conv_transpose2d(x, f, None, 2, 1), None),
    "cross_entropy": ("R=3 C=300", lambda x, y: nn.cross_entropy(x, y.long(), reduction="none"), [7, -100, 299]),
    "cumsum": ("R=3 T=300", lambda x: x.cumsum(1), None),
    "experts": ("T=20 A=2 X=3 E=32 F=24", experts, [[n % 3, n // 7] for n in range(20)]),
    "layernorm": ("R=9 C=200", lambda x, g, b: nn.layer_norm(x, g.shape, g, b), None),
    "linear": ("M=40 N=24 K=56", lambda x, w, b: nn.gelu(nn.linear(x, w, b)), None),
    "llama_layer": ("B=2 S=20 E=32 H=2 D=16 F=40", llama, None),
    "lstm": ("T=4 B=3 E=16 H=24", lstm, None),
    "rmsnorm": ("R=9 C=200", lambda x, g: nn.rms_norm(x, g.shape, g, 1e-6), None),
    "selective_scan": ("B=2 T=9 E=8 N=4", selective_scan, None),
    "softmax": ("R=9 C=200", lambda x: x.softmax(1), None),
    "swiglu": ("M=40 N=24 K=56", lambda x, g, u: nn.silu(x @ g.T) * (x @ u.T), None),
}


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])
@pytest.mark.parametrize("sample", SAMPLES)
def test_gradients(samples: Path, sample: str, device: str) -> None:
    torch.manual_seed(0)
    kernel, (text, theirs, integers) = heddle.Kernel.from_file(samples / f"{sample}.hd"), SAMPLES[sample]
    sizes = eval(f"dict({text.replace(' ', ',')})")
    types = {"bf16": torch.bfloat16, "f16": torch.float16, "f32": torch.float32}
    inputs = [
        (torch.randn([eval(extent, sizes) for extent in each.shape]) / 3).to(device, types[each.type]).requires_grad_()
        if each.type in types
        else torch.tensor(integers, dtype=torch.int32, device=device)
        for each in kernel.parameters
        if each.shape and not each.is_output
    ]
    wide = [each.detach().double().requires_grad_() if each.requires_grad else each for each in inputs]
    got = kernel(*inputs)
    seed = torch.randn(got.shape).to(got)
    got.backward(seed)
    theirs(*wide).backward(seed.double())
    for ours, right in zip(inputs, wide, strict=True):
        if ours.requires_grad:
            # A slope's is a sum over all scores that nearly cancels, and keeps the rounding of the saved result.
            share = 0.12 if sample == "attention_alibi" and ours.ndim == 1 else 0.04
            assert (ours.grad - right.grad).norm() < share * right.grad.norm()
