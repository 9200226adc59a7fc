"""The recurrent programs in PyTorch, and inputs for them. The tests use these too."""

from typing import Any

import torch

from .method import Tensors


def _normal(device: str, *shape: int, scale: float = 1) -> Any:
    return (torch.randn(shape, device=device) * scale).bfloat16()


def selective_scan_tensors(batch: int, steps: int, channels: int, states: int, device: str) -> dict[str, Any]:
    """A state decays over anything from one step to hundreds."""
    return {
        "x": _normal(device, batch, steps, channels),
        "dt": torch.empty(batch, steps, channels, device=device).uniform_(0.001, 0.1).bfloat16(),
        "A": torch.empty(channels, states, device=device).uniform_(-3, 3).exp().neg(),
        "U": _normal(device, batch, steps, states),
        "C": _normal(device, batch, steps, states),
    }


def selective_scan(t: Tensors) -> Any:
    h, y = 0, torch.empty_like(t["x"])
    for step in range(y.shape[1]):
        x, dt = t["x"][:, step, :, None], t["dt"][:, step, :, None]
        h = (dt * t["A"]).exp() * h + dt * t["U"][:, step, None] * x
        y[:, step] = (h * t["C"][:, step, None]).sum(-1)
    return y


def lstm_tensors(steps: int, batch: int, features: int, width: int, device: str) -> dict[str, Any]:
    return {
        "X": _normal(device, steps, batch, features),
        "Wx": _normal(device, 4, width, features, scale=features**-0.5),
        "Wh": _normal(device, 4, width, width, scale=width**-0.5),
        "bias": _normal(device, 4, width, scale=0.5).float(),
    }


def lstm_layer(t: Tensors, dtype: Any) -> Any:
    _, width, features = t["Wx"].shape
    layer = torch.nn.LSTM(features, width, device=t["X"].device, dtype=dtype).requires_grad_(False).eval()
    layer.weight_ih_l0.copy_(t["Wx"].flatten(0, 1))
    layer.weight_hh_l0.copy_(t["Wh"].flatten(0, 1))
    layer.bias_ih_l0.copy_(t["bias"].flatten())
    layer.bias_hh_l0.zero_()
    return layer


def bisection(x: Any, keep: int = 50) -> Any:
    low, high = x.amin(1), x.amax(1)
    for _ in range(24):
        middle = (low + high) * 0.5
        is_enough = (x >= middle[:, None]).sum(1) >= keep
        low, high = torch.where(is_enough, middle, low), torch.where(is_enough, high, middle)
    return low
