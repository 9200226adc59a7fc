"""The layer samples give what PyTorch does in f32: small on the emulator, and at a real size on a GPU."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest

import heddle

torch = pytest.importorskip("torch")
models = pytest.importorskip("benchmarks.models")
recurrent = pytest.importorskip("benchmarks.recurrent")
functional = torch.nn.functional
pytestmark = pytest.mark.usefixtures("folder")

TYPES = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}
Tensors = dict[str, Any]


class Case:
    def __init__(self, samples: Path, device: str) -> None:
        self.samples, self.device = samples, device

    def sized(self, small: tuple[int, ...], real: tuple[int, ...]) -> tuple[int, ...]:
        return real if self.device == "cuda" else small

    def normal(self, *shape: int, type: str = "bf16", scale: float = 1) -> Any:
        return (torch.randn(shape, device=self.device) * scale).to(TYPES[type])

    def weights(self, *shape: int, terms: int, type: str = "bf16") -> Any:
        return self.normal(*shape, type=type, scale=terms**-0.5)

    def vectors(self, **lengths: int) -> Tensors:
        return {name: self.normal(length, type="f32", scale=0.5) for name, length in lengths.items()}

    def compare(self, sample: str, inputs: Tensors, expected: Tensors, tolerance: float) -> None:
        """The tolerance is for the error's root mean square, as a part of the result's; no element may be off by
        more than 15 times that."""
        kernel = heddle.Kernel.from_file(self.samples / f"{sample}.hd")
        outputs = {
            each.name: torch.full(expected[each.name].shape, torch.nan, dtype=TYPES[each.type], device=self.device)
            for each in kernel.parameters
            if each.is_output
        }
        kernel(**inputs, **outputs)
        for name, want in expected.items():
            error = (outputs[name].float() - want).abs() / want.square().mean().sqrt()
            typical, worst = error.square().mean().sqrt().item(), error.max().item()
            print(f"{sample} {name}: typical error {typical:.2g}, worst {worst:.2g}")
            assert typical <= tolerance and worst <= 15 * tolerance, name


@pytest.fixture(params=["cpu", "cuda"], ids=["emulator", "gpu"])
def case(request: pytest.FixtureRequest, samples: Path, monkeypatch: pytest.MonkeyPatch) -> Case:
    if request.param == "cuda" and not (heddle.has_gpu() and torch.cuda.is_available()):
        pytest.skip("there is no GPU")
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    torch.manual_seed(0)
    return Case(samples, request.param)


def gradients(layer: Callable[..., Any], t: Tensors, *names: str) -> Tensors:
    leaves = [t[name].detach().float().requires_grad_() for name in names]
    found = torch.autograd.grad(layer(*leaves), leaves, t["dY"].float())
    return {f"d{name}": gradient for name, gradient in zip(names, found, strict=True)}


@pytest.mark.parametrize("sample", ["conv", "conv_grouped", "conv_backward"])
def test_convolutions(case: Case, sample: str) -> None:
    *pixels, channels = case.sized((2, 9, 14, 32), (16, 56, 56, 128))
    seen = 4 if sample == "conv_grouped" else channels
    t = {"X": case.normal(*pixels, channels, type="f16")}
    t["F"] = case.weights(channels, 3, 3, seen, terms=9 * seen, type="f16")
    if sample == "conv_backward":
        t["dY"] = case.normal(*pixels, channels, type="f16")
        case.compare(sample, t, gradients(models.convolution, t, "X", "F"), 4e-4)
    else:
        case.compare(sample, t, {"Y": models.convolution(t["X"].float(), t["F"].float())}, 4e-4)


def test_transposed_convolution(case: Case) -> None:
    n, c, h, w, k = case.sized((2, 24, 5, 9, 40), (16, 128, 48, 48, 128))
    t = {"X": case.normal(n, c, h, w), "F": case.weights(c, k, 4, 4, terms=4 * c)}
    expected = functional.conv_transpose2d(t["X"].float(), t["F"].float(), stride=2, padding=1)
    case.compare("conv_transposed", t, {"Y": expected}, 3e-3)


def test_running_sum(case: Case) -> None:
    x = case.normal(*case.sized((3, 5001), (300, 100003)), type="f32")
    case.compare("cumsum", {"x": x}, {"y": x.double().cumsum(1)}, 2e-5)


def test_selective_scan(case: Case) -> None:
    t = recurrent.selective_scan_tensors(*case.sized((2, 70, 40, 16), (4, 2048, 1024, 16)), case.device)
    case.compare("selective_scan", t, {"y": recurrent.selective_scan(models.widened(t))}, 4e-3)


def test_lstm(case: Case) -> None:
    t = recurrent.lstm_tensors(*case.sized((5, 20, 40, 72), (256, 128, 512, 1024)), case.device)
    case.compare("lstm", t, {"h": recurrent.lstm_layer(t, torch.float32)(t["X"].float())[0]}, 4e-3)


def test_resnext_block(case: Case) -> None:
    *pixels, wide, narrow = case.sized((2, 7, 9, 64, 32), (16, 56, 56, 256, 128))
    t = {"X": case.normal(*pixels, wide, type="f16"), **case.vectors(b1=narrow, b2=narrow, b3=wide)}
    t["F1"] = case.weights(narrow, wide, terms=wide, type="f16")
    t["F2"] = case.weights(narrow, 3, 3, 4, terms=36, type="f16")
    t["F3"] = case.weights(wide, narrow, terms=narrow, type="f16")
    case.compare("resnext_block", t, {"Y": models.resnext_block(models.widened(t))}, 1e-3)


@pytest.mark.parametrize("is_fp8", [False, True], ids=["bf16", "fp8"])
def test_llama_layer(case: Case, is_fp8: bool) -> None:
    t = models.llama_tensors(*case.sized((2, 40, 2, 64, 208), (4, 512, 32, 128, 11008)), case.device)
    if is_fp8:
        t = models.llama_in_fp8(t)
        case.compare("llama_layer_fp8", t, {"Y": models.llama_layer_fp8(t)}, 0.03)
    else:
        case.compare("llama_layer", t, {"Y": models.llama_layer(models.widened(t))}, 6e-3)


@pytest.mark.parametrize("is_delayed", [False, True], ids=["own scale", "delayed scale"])
def test_linear_layers_in_fp8(case: Case, is_delayed: bool) -> None:
    m, n, k = case.sized((70, 136, 160), (2048, 4096, 1024))
    t = {"X": case.normal(m, k, scale=3000), "W": models.to_e4m3(case.normal(n, k, scale=100))}
    t |= {"ws": torch.tensor([1e-6], device=case.device), **case.vectors(bias=n)}
    t["X"][-1, 5] = -models.untied_maximum(t["X"])
    amax = t["X"].abs().max().float()
    if is_delayed:
        # This is too low, so the largest inputs saturate.
        t["earlier"] = torch.tensor([9001.0], device=case.device)
        case.compare("linear_fp8_delayed", t, {"amax": amax, "Y": models.linear_fp8(t, t["earlier"])}, 4e-3)
    else:
        case.compare("linear_fp8", t, {"Y": models.linear_fp8(t, amax)}, 4e-3)


def test_norm_and_mlp_in_fp8(case: Case) -> None:
    m, e, f = case.sized((70, 128, 208), (2048, 1024, 4096))
    t = {"X": case.normal(m, e) + 3, **case.vectors(gain=e, bias=e, b1=f, b2=e)}
    t |= {"W1": models.to_e4m3(case.normal(f, e, scale=100)), "W2": models.to_e4m3(case.normal(e, f, scale=100))}
    t |= {"ws": torch.tensor([e**-0.5, f**-0.5], device=case.device) / 100}
    t |= {"xs": torch.tensor([0.013, 0.011], device=case.device)}
    w = models.widened(t)
    normed = functional.layer_norm(w["X"], [e], w["gain"], w["bias"])
    normed = models.rounded_to_e4m3(normed, w["xs"][0])
    hidden = functional.gelu(functional.linear(normed, w["W1"] * w["ws"][0], w["b1"]))
    hidden = models.rounded_to_e4m3(hidden, w["xs"][1])
    case.compare("layernorm_mlp_fp8", t, {"Y": functional.linear(hidden, w["W2"] * w["ws"][1], w["b2"])}, 6e-3)


@pytest.mark.parametrize("shift", [0, 3])
def test_swin_block(case: Case, shift: int) -> None:
    *pixels, heads = case.sized((1, 14, 21, 2), (16, 56, 56, 3))
    c, f = 32 * heads, 128 * heads
    t = {"X": case.normal(*pixels, c), **case.vectors(gain1=c, bias1=c, bo=c, gain2=c, bias2=c, b1=f, b2=c)}
    t |= {"Wqkv": case.weights(3, heads, 32, c, terms=c), "bqkv": case.normal(3, heads, 32, type="f32")}
    t |= {"relative": case.normal(heads, 13, 13, type="f32"), "Wo": case.weights(c, heads, 32, terms=c)}
    t |= {"W1": case.weights(f, c, terms=c), "W2": case.weights(c, f, terms=f)}
    case.compare("swin_block", {**t, "shift": shift}, {"Y": models.swin_block(models.widened(t), shift)}, 5e-3)
