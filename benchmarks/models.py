"""Samples written in PyTorch, for any device and floating-point type: peers, and expected results."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch.nn import functional

Tensors = Mapping[str, Any]

LARGEST_E4M3 = 448
LLAMA_WEIGHTS = ("Wqkv", "Wo", "Wgate", "Wup", "Wdown")


def to_e4m3(values: Any) -> Any:
    """PyTorch's own conversion does not saturate."""
    return values.clamp(-LARGEST_E4M3, LARGEST_E4M3).to(torch.float8_e4m3fn)


def rounded_to_e4m3(values: Any, scale: Any) -> Any:
    return to_e4m3(values / scale).to(values.dtype) * scale


def untied_maximum(values: Any) -> Any:
    """A bf16 value above all others. Its digits are a prime, so a scale made from it puts no value on a tie."""
    return 251 * torch.exp2((values.abs().max().float() / 251).log2().ceil())


def convolution(x: Any, filters: Any) -> Any:
    """3 x 3, with the channels last in all three tensors. A filter with fewer channels than `x` is grouped."""
    groups = x.shape[-1] // filters.shape[-1]
    return functional.conv2d(x.permute(0, 3, 1, 2), filters.permute(0, 3, 1, 2), None, 1, 1, 1, groups).movedim(1, -1)


def llama_tensors(batch: int, length: int, heads: int, head: int, inner: int, device: str) -> dict[str, Any]:
    hidden = heads * head

    def normal(*shape: int, scale: float = 1) -> Any:
        return (torch.randn(shape, device=device) * scale).bfloat16()

    rates = 10000 ** -(torch.arange(0, head, 2, device=device) / head)
    angles = torch.outer(torch.arange(length, device=device), rates).repeat(1, 2)
    return {
        "X": normal(batch, length, hidden),
        "gain1": 1 + normal(hidden, scale=0.1),
        "Wqkv": normal(3, heads, head, hidden, scale=hidden**-0.5),
        "cos": angles.cos(),
        "sin": angles.sin(),
        "Wo": normal(hidden, heads, head, scale=hidden**-0.5),
        "gain2": 1 + normal(hidden, scale=0.1),
        "Wgate": normal(inner, hidden, scale=hidden**-0.5),
        "Wup": normal(inner, hidden, scale=hidden**-0.5),
        "Wdown": normal(hidden, inner, scale=inner**-0.5),
    }


def llama_layer(t: Tensors, operand: Callable[[int, Any], Any] = lambda _, values: values) -> Any:
    """The four activations that meet a weight pass through `operand`, with their numbers."""
    x = t["X"]
    _, heads, head, hidden = t["Wqkv"].shape

    def rotated(part: Any) -> Any:
        first, second = part.chunk(2, -1)
        return (part * t["cos"] + torch.cat([-second, first], -1) * t["sin"]).to(x.dtype)

    normed = operand(0, functional.rms_norm(x, [hidden], t["gain1"], 1e-6))
    qkv = functional.linear(normed, t["Wqkv"].flatten(0, 2)).unflatten(-1, (3, heads, head))
    q, k, v = qkv.permute(2, 0, 3, 1, 4)
    attended = functional.scaled_dot_product_attention(rotated(q), rotated(k), v, is_causal=True)
    x = x + functional.linear(operand(1, attended.transpose(1, 2).flatten(2)), t["Wo"].flatten(1))
    normed = operand(2, functional.rms_norm(x, [hidden], t["gain2"], 1e-6))
    gated = functional.silu(functional.linear(normed, t["Wgate"])) * functional.linear(normed, t["Wup"])
    return x + functional.linear(operand(3, gated), t["Wdown"])


def widened(t: Tensors) -> dict[str, Any]:
    return {name: each.float() for name, each in t.items()}


def llama_in_fp8(t: Tensors) -> dict[str, Any]:
    """The arguments of llama_layer_fp8.hd, calibrated on the layer's own input."""
    maxima = []

    def observe(_: int, values: Any) -> Any:
        maxima.append(values.abs().max().float())
        return values

    llama_layer(widened(t), observe)
    scales = torch.stack([t[name].abs().max().float() for name in LLAMA_WEIGHTS]) / LARGEST_E4M3
    weights = {name: to_e4m3(t[name].float() / scale) for name, scale in zip(LLAMA_WEIGHTS, scales, strict=True)}
    return {**t, **weights, "ws": scales, "xs": torch.stack(maxima) / LARGEST_E4M3}


def llama_layer_fp8(t: Tensors) -> Any:
    wide = widened(t)
    wide |= {name: wide[name] * scale for name, scale in zip(LLAMA_WEIGHTS, t["ws"], strict=True)}
    return llama_layer(wide, lambda number, values: rounded_to_e4m3(values, t["xs"][number]))


def linear_fp8(t: Tensors, amax: Any) -> Any:
    x = rounded_to_e4m3(t["X"].float(), amax.float() / LARGEST_E4M3)
    return functional.linear(x, t["W"].float() * t["ws"], t["bias"])


def swin_block(t: Tensors, shift: int = 3) -> Any:
    """As Swin's authors compute it: roll, cut into windows, and mask by the nine regions of the rolled image."""
    batch, height, width, channels = t["X"].shape
    _, heads, head, _ = t["Wqkv"].shape

    def windows(image: Any) -> Any:
        return image.unflatten(2, (-1, 7)).unflatten(1, (-1, 7)).transpose(2, 3).flatten(3, 4).flatten(1, 2)

    def bands(size: int) -> Any:
        places = torch.arange(size, device=t["X"].device)
        return (places >= size - 7).long() + (places >= size - shift)

    regions = windows((3 * bands(height)[:, None] + bands(width))[None, :, :, None])
    patches = torch.arange(49, device=t["X"].device)
    place = torch.stack([patches // 7, patches % 7], 1)
    apart = place[:, None] - place + 6
    bias = t["relative"][:, apart[..., 0], apart[..., 1]]
    mask = torch.where((regions == regions.transpose(2, 3))[:, :, None], bias, -torch.inf)

    normed = functional.layer_norm(t["X"], [channels], t["gain1"], t["bias1"]).roll((-shift, -shift), (1, 2))
    qkv = functional.linear(windows(normed), t["Wqkv"].flatten(0, 2), t["bqkv"].flatten())
    q, k, v = qkv.unflatten(-1, (3, heads, head)).permute(3, 0, 1, 4, 2, 5)
    attended = (q @ k.mT / head**0.5 + mask).softmax(-1) @ v
    update = functional.linear(attended.transpose(2, 3).flatten(3), t["Wo"].flatten(1), t["bo"])
    update = update.reshape(batch, height // 7, width // 7, 7, 7, channels).transpose(2, 3).reshape(t["X"].shape)
    mid = t["X"] + update.roll((shift, shift), (1, 2))
    hidden = functional.linear(functional.layer_norm(mid, [channels], t["gain2"], t["bias2"]), t["W1"], t["b1"])
    return mid + functional.linear(functional.gelu(hidden), t["W2"], t["b2"])


def resnext_block(t: Tensors) -> Any:
    mixed = (convolution(functional.linear(t["X"], t["F1"], t["b1"]).relu(), t["F2"]) + t["b2"]).relu()
    return (t["X"] + functional.linear(mixed, t["F3"], t["b3"])).relu()
