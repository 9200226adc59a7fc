"""The group grad: derived backward passes. Only whole layers are timed with their forward pass."""

import atexit
import dataclasses
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch._functorch import config
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

import heddle

from . import attention as forwards
from . import models
from .contest import Peer, Problem, compete, normal
from .method import Step, Tensors
from .results import ROOT, Measure, Result, Settings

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
    sample: str,
    inputs: Tensors,
    plain: Callable[..., Any],
    peer: tuple[str, Callable[..., Any]],
    operations: float = 0,
    constants: Tensors | None = None,
) -> Problem:
    """Each gradient is checked as a whole, and that of the last input point by point."""
    pair = heddle.Kernel.from_file(ROOT / "samples" / f"{sample}.hd", cache=":none:").gradient(*inputs)
    (file := Path(_folder.name, f"{sample}.hd")).write_text(pair.source)
    results = pair.forward(**inputs, **(constants or {}))
    outputs = [each.name for each in pair.forward.parameters if each.is_output]
    saved = dict(zip(outputs, results if len(outputs) > 1 else [results], strict=True))
    seed = f"d{outputs[0]}"
    t = {**inputs, **(constants or {}), **saved, seed: torch.randn_like(saved[outputs[0]])}
    t |= {f"d{name}": torch.empty_like(each) for name, each in inputs.items()}

    def expected() -> Any:
        leaves = [each.detach().float().requires_grad_() for each in inputs.values()]
        with torch.enable_grad():
            wanted = torch.autograd.grad(plain(*leaves), leaves, t[seed].float())
        given = {each.name: t[each.name] for each in pair.backward.parameters if each.name in t and not each.is_output}
        for name, got, want in zip(inputs, pair.backward(**given), wanted, strict=True):
            if not torch.dist(got.float(), want) <= 0.1 * want.norm():
                raise ValueError(f"wrong result: the gradient of {name}")
        return wanted[-1]

    peers = [Peer(peer[0], _backward_of(peer[1], list(inputs), seed))]
    return Problem(file, t, expected, 0.03, peers, operations, {"kernel": pair.backward.name})


def attention(shape: tuple[int, int, int, int], is_causal: bool, group: int = 1) -> Problem:
    """`group` query heads share each head of keys."""

    def attend(q: Any, k: Any, v: Any) -> Any:
        with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
            return functional.scaled_dot_product_attention(q, k, v, is_causal=is_causal, enable_gqa=group > 1)

    def plain(q: Any, k: Any, v: Any) -> Any:
        with sdpa_kernel(SDPBackend.EFFICIENT_ATTENTION):
            k, v = k.repeat_interleave(group, 1), v.repeat_interleave(group, 1)
            return functional.scaled_dot_product_attention(q, k, v, is_causal=is_causal)

    inputs = {"Q": normal(*shape)} | {name: normal(shape[0], shape[1] // group, *shape[2:]) for name in "KV"}
    operations = 10 * inputs["Q"].numel() * shape[2] / (1 + is_causal)
    sample = "attention_grouped" if group > 1 else "attention" + "_causal" * is_causal
    return _problem(sample, inputs, plain, ("cuDNN", attend), operations)


def variant(shape: tuple[int, int, int, int], kind: str) -> Problem:
    """The forward benchmark's window, ALiBi or soft cap."""
    forward = getattr(forwards, kind)(shape)
    inputs = {name: forward.tensors[name] for name in "QKV"}
    constants = {name: each for name, each in forward.tensors.items() if name == "slope"}

    def flex(q: Any, k: Any, v: Any) -> Any:
        return forward.peers[0].step({"Q": q, "K": k, "V": v})

    def plain(q: Any, k: Any, v: Any) -> Any:
        return flex(q.bfloat16(), k.bfloat16(), v.bfloat16()).float()

    problem = _problem(f"attention_{kind}", inputs, plain, ("FlexAttention", flex), 2.5 * forward.operations, constants)
    # The reference is the peer, which rounds as much as we do.
    return dataclasses.replace(problem, tolerance=0.06)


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


def _peak_gigabytes(function: Callable[..., Any], inputs: Tensors) -> float:
    """Of both passes through autograd, beyond the inputs. The first run compiles."""
    for _ in range(2):
        leaves = [each.detach().requires_grad_() for each in inputs.values()]
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        with torch.enable_grad():
            torch.autograd.grad(function(*leaves).sum(), leaves)
    return float(torch.cuda.max_memory_allocated() - before) / 1e9


def cross_entropy(shape: tuple[int, int, int]) -> Measure:
    tokens, classes, width = shape
    inputs = {"X": normal(tokens, width), "W": normal(classes, width, scale=width**-0.5)}
    label = torch.randint(classes, (tokens,), device="cuda", dtype=torch.int32)

    def plain(x: Any, w: Any) -> Any:
        return functional.cross_entropy((x @ w.T).float(), label.long(), reduction="none")

    peer = ("torch.compile", torch.compile(plain, dynamic=False))
    problem = _problem("linear_cross_entropy", inputs, plain, peer, 4 * tokens * classes * width, {"label": label})

    def measure(name: str, settings: Settings) -> Result:
        kernel = heddle.Kernel.from_file(ROOT / "samples/linear_cross_entropy.hd", cache=":none:")
        peaks = _peak_gigabytes(lambda x, w: kernel(x, w, label), inputs), _peak_gigabytes(peer[1], inputs)
        # The race goes back through one graph many times, which a graph that overwrites what it saved refuses.
        torch.compiler.reset()
        # The reference does not round the logits.
        result = compete(name, dataclasses.replace(problem, tolerance=0.06), settings)
        return result | Result(costs={"Peak memory, GB": peaks})

    return measure


def _whole(sample: str, t: Tensors, plain: Callable[[Tensors], Any], constants: Sequence[str] = ()) -> Problem:
    """Both passes. The peer has autocast, since biases are kept in f32."""
    inputs = {name: each for name, each in t.items() if name not in constants}
    fixed = {name: t[name] for name in constants}

    def layer(*values: Any) -> Any:
        with torch.autocast("cuda", t["X"].dtype, enabled=values[0].dtype != torch.float32):
            return plain(dict(zip(inputs, values, strict=True)) | fixed).to(values[0].dtype)

    compiled = torch.compile(layer, dynamic=False)
    backward = _problem(sample, inputs, layer, ("", layer), constants=fixed)
    forward = heddle.Kernel.from_file(backward.sample, kernel=f"{sample}_forward", cache=":none:")
    names = [each.name for each in forward.parameters if each.shape or each.is_output]

    def step(t: Tensors) -> Any:
        with torch.enable_grad():
            leaves = [t[name].detach().requires_grad_() for name in inputs]
            return torch.autograd.grad(compiled(*leaves), leaves, t["dY"])[-1]

    def first(t: Tensors) -> None:
        forward(**{name: t[name] for name in names})

    return dataclasses.replace(backward, peers=[Peer("torch.compile", step)], first=first, tolerance=0.06)


def _vectors(**lengths: int) -> Tensors:
    return {name: normal(length, dtype=torch.float32, scale=0.5) for name, length in lengths.items()}


def llama(shape: tuple[int, int, int, int]) -> Problem:
    batch, length, hidden, inner = shape
    t = models.llama_tensors(batch, length, hidden // 128, 128, inner, "cuda")
    return _whole("llama_layer", t, models.llama_layer, ("cos", "sin"))


def resnext(shape: tuple[int, int, int, int]) -> Problem:
    c, k, half = shape[-1], shape[-1] // 2, torch.float16
    t = {"X": normal(*shape, dtype=half), "F1": normal(k, c, dtype=half, scale=c**-0.5), **_vectors(b1=k)}
    t |= {"F2": normal(k, 3, 3, 4, dtype=half, scale=1 / 6), **_vectors(b2=k)}
    t |= {"F3": normal(c, k, dtype=half, scale=k**-0.5), **_vectors(b3=c)}
    return _whole("resnext_block", t, models.resnext_block)


def swin(shape: tuple[int, int, int, int]) -> Problem:
    c, heads, single = shape[-1], shape[-1] // 32, torch.float32
    t = {"X": normal(*shape), **_vectors(gain1=c, bias1=c), "Wqkv": normal(3, heads, 32, c, scale=c**-0.5)}
    t |= {"bqkv": normal(3, heads, 32, dtype=single), "relative": normal(heads, 13, 13, dtype=single)}
    t |= {"Wo": normal(c, heads, 32, scale=c**-0.5), **_vectors(bo=c, gain2=c, bias2=c)}
    t |= {"W1": normal(4 * c, c, scale=c**-0.5), **_vectors(b1=4 * c)}
    t |= {"W2": normal(c, 4 * c, scale=(4 * c) ** -0.5), **_vectors(b2=c)}
    return _whole("swin_block", t, models.swin_block)
