"""The group grad: derived backward passes. Each side is timed without its forward pass."""

import atexit
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch._functorch import config
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

import heddle

from .contest import Peer, Problem, normal
from .method import Step, Tensors
from .results import ROOT

_folder = tempfile.TemporaryDirectory(prefix="heddle-gradients-")
atexit.register(_folder.cleanup)


def _backward_of(function: Callable[..., Any], names: Sequence[str], seed: str) -> Step:
    """Autograd goes back on the stream that it came by, so each stream needs a forward pass of its own."""
    graphs: dict[int, Any] = {}

    def step(t: Tensors) -> Any:
        stream = torch.cuda.current_stream().cuda_stream
        with torch.enable_grad(), config.patch(donated_buffer=False):
            if stream not in graphs:
                leaves = [t[name].detach().requires_grad_() for name in names]
                graphs[stream] = function(*leaves), leaves
            return torch.autograd.grad(*graphs[stream], t[seed], retain_graph=True)[-1]

    return step


def _problem(
    sample: str, inputs: Tensors, plain: Callable[..., Any], peer: tuple[str, Callable[..., Any]], operations: float = 0
) -> Problem:
    """The gradient of the last input is checked."""
    pair = heddle.Kernel.from_file(ROOT / "samples" / f"{sample}.hd", cache=":none:").gradient()
    (file := Path(_folder.name, f"{sample}.hd")).write_text(pair.source)
    results = pair.forward(**inputs)
    outputs = [each.name for each in pair.forward.parameters if each.is_output]
    saved = dict(zip(outputs, results if len(outputs) > 1 else [results], strict=True))
    seed = f"d{outputs[0]}"
    t = {**inputs, **saved, seed: torch.randn_like(saved[outputs[0]])}
    t |= {f"d{name}": torch.empty_like(each) for name, each in inputs.items()}

    def expected() -> Any:
        *others, last = (each.float() for each in inputs.values())
        with torch.enable_grad():
            return torch.autograd.grad(plain(*others, last.requires_grad_()), last, t[seed].float())[0]

    peers = [Peer(peer[0], _backward_of(peer[1], list(inputs), seed))]
    return Problem(file, t, expected, 0.03, peers, operations, {"kernel": pair.backward.name})


def attention(shape: tuple[int, int, int, int], is_causal: bool) -> Problem:
    def by(backend: Any) -> Callable[..., Any]:
        def attend(q: Any, k: Any, v: Any) -> Any:
            with sdpa_kernel(backend):
                return functional.scaled_dot_product_attention(q, k, v, is_causal=is_causal)

        return attend

    inputs = {name: normal(*shape) for name in "QKV"}
    operations = 10 * inputs["Q"].numel() * shape[2] / (1 + is_causal)
    sample, peer = "attention" + "_causal" * is_causal, ("cuDNN", by(SDPBackend.CUDNN_ATTENTION))
    return _problem(sample, inputs, by(SDPBackend.EFFICIENT_ATTENTION), peer, operations)


def _against_compile(sample: str, inputs: Tensors, plain: Callable[..., Any], operations: float = 0) -> Problem:
    return _problem(sample, inputs, plain, ("torch.compile", torch.compile(plain, dynamic=False)), operations)


def rmsnorm(shape: tuple[int, int]) -> Problem:
    inputs = {"x": normal(*shape), "gain": normal(shape[1])}
    return _against_compile("rmsnorm", inputs, lambda x, gain: functional.rms_norm(x, shape[1:], gain, 1e-6))


def layernorm(shape: tuple[int, int]) -> Problem:
    inputs = {"x": normal(*shape)} | {name: normal(shape[1], dtype=torch.float32) for name in ("gain", "bias")}
    return _against_compile(
        "layernorm", inputs, lambda x, gain, bias: functional.layer_norm(x.float(), shape[1:], gain, bias).to(x.dtype)
    )


def swiglu(shape: tuple[int, int, int]) -> Problem:
    m, n, k = shape
    inputs = {"X": normal(m, k)} | {name: normal(n, k, scale=k**-0.5) for name in "GU"}
    return _against_compile("swiglu", inputs, lambda x, g, u: functional.silu(x @ g.T) * (x @ u.T), 8 * m * n * k)
