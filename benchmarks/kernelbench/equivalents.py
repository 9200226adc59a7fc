"""Each program in PyTorch, a call for each layer. The arguments are the kernel's inputs, in its order."""

from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional as nn


def _by_channel(vector: Any) -> Any:
    return vector[:, None, None, None]


def _batch_norm(x: Any, gain: Any, shift: Any) -> Any:
    return nn.batch_norm(x, None, None, gain, shift, training=True)


def _group_norm(x: Any, channels_a_group: int, gain: Any, shift: Any) -> Any:
    return nn.group_norm(x, x.shape[1] // channels_a_group, gain, shift)


def _doubled(x: Any, f: Any, bias: Any, output_padding: int) -> Any:
    layer = nn.conv_transpose2d if x.dim() == 4 else nn.conv_transpose3d
    return layer(x, f, bias, stride=2, padding=1, output_padding=output_padding)


def _conv3d_pools_sum(x: Any, f: Any, bias: Any, shift: Any) -> Any:
    pooled = nn.max_pool3d(nn.conv3d(x, f, bias) / 2, 2)
    return (nn.adaptive_avg_pool3d(pooled, 1).flatten(1) + shift).sum(1)


def _conv3d_transposed_residuals(x: Any, f: Any, bias: Any, shift: Any) -> Any:
    conv = _doubled(x, f, bias, 1)
    return (conv + _by_channel(shift) + conv) * conv + conv


def _linear_instance_norm(x: Any, f: Any, bias: Any, other: Any) -> Any:
    return (nn.instance_norm(nn.linear(x, f, bias)[:, None])[:, 0] + other) * other


def _linear_residual(x: Any, f: Any, bias: Any) -> Any:
    linear = nn.linear(x, f, bias)
    return linear * 0.5 + linear


def _conv3d_tanh_sigmoid(x: Any, f: Any, bias: Any, gain: Any, factor: Any) -> Any:
    return ((nn.conv3d(x, f, bias) * _by_channel(gain)).tanh() * _by_channel(factor)).sigmoid()


def _linear_logsumexp(x: Any, f: Any, bias: Any) -> Any:
    total = nn.linear(x, f, bias).logsumexp(1)
    return nn.gelu(nn.gelu(nn.leaky_relu(nn.leaky_relu(total))))


def _conv3d_transposed_batch_norm(x: Any, f: Any, bias: Any, gain: Any, shift: Any) -> Any:
    return nn.avg_pool3d(nn.avg_pool3d(_batch_norm(_doubled(x, f, bias, 0), gain, shift), 2), 2)


def _linear_max_gelu(x: Any, f: Any, bias: Any) -> Any:
    top = nn.linear(x, f, bias).amax(1, keepdim=True)
    return nn.gelu(top - top.mean(1, keepdim=True))


def _linear_batch_norm_softmax(x: Any, f: Any, bias: Any, gain: Any, shift: Any, factor: Any) -> Any:
    return (_batch_norm(nn.linear(x, f, bias), gain, shift) * factor).softmax(1)


def _linear_group_norm(x: Any, f: Any, bias: Any, gain: Any, shift: Any, factor: Any) -> Any:
    return nn.silu(nn.silu(_group_norm(nn.linear(x, f, bias), 32, gain, shift)) * factor)


def _conv_group_norm_logsumexp(x: Any, f: Any, bias: Any, gain: Any, shift: Any) -> Any:
    conv = nn.conv2d(x, f, bias)
    return (conv + nn.hardswish(_group_norm(conv, 4, gain, shift).tanh())).logsumexp(1)


def _conv3d_transposed_pools(x: Any, f: Any, bias: Any) -> Any:
    pooled = nn.max_pool3d(_doubled(x, f, bias, 0) * 0.5, 2)
    return nn.adaptive_avg_pool3d(pooled, 1).flatten(1).clamp(0, 1)


EQUIVALENTS: dict[str, Callable[..., Any]] = {
    "1/3": lambda a, b: a @ b,
    "1/6": lambda a, b: a @ b,
    "1/9": lambda a, b: a @ b,
    # Our program scales rows, so the peer is spared the dense product too.
    "1/12": lambda a, b: a[:, None] * b,
    "1/15": lambda a, b: (a @ b).tril(),
    "1/18": lambda a, b: a.T @ b.T,
    "1/21": lambda x: x.sigmoid(),
    "1/24": lambda x: x.log_softmax(1),
    "1/27": lambda x: nn.selu(x),
    "1/30": lambda x: nn.softsign(x),
    "1/33": _batch_norm,
    "1/36": lambda x: x / (x.square().mean(1, keepdim=True) + 1e-5).sqrt(),
    "1/39": lambda x: x / torch.linalg.vector_norm(x, dim=1, keepdim=True),
    "1/42": lambda x: nn.max_pool2d(x, 4, stride=1, padding=1),
    "1/45": lambda x: nn.avg_pool2d(x, 11),
    "1/48": lambda x: x.mean(1),
    "1/51": lambda x: x.argmax(1),
    "1/54": lambda x, f: nn.conv3d(x, f),
    "1/57": lambda x, f: nn.conv_transpose2d(x, f),
    "1/60": lambda x, f: nn.conv3d(x, f),
    "1/63": lambda x, f: nn.conv2d(x, f),
    "1/66": lambda x, f: nn.conv3d(x, f),
    "1/69": lambda x, f: nn.conv_transpose2d(x, f),
    "1/72": lambda x, f: nn.conv_transpose3d(x, f, stride=2, padding=(1, 2, 3), output_padding=1, groups=4),
    "1/75": lambda x, f: nn.conv_transpose2d(x, f, stride=(2, 3), padding=(1, 2), dilation=(2, 1), groups=4),
    "1/78": lambda x, f: nn.conv_transpose2d(x, f, padding=(1, 3)),
    "1/81": lambda x, f: nn.conv_transpose2d(x, f, stride=5, padding=1, dilation=2),
    "1/84": lambda x, f: nn.conv2d(x, f, groups=x.shape[1]),
    "1/87": lambda x, f: nn.conv2d(x, f),
    "1/90": lambda x: x.cumprod(1),
    "1/93": lambda x, mask: (x * mask).cumsum(1),
    "1/96": lambda x, target: nn.smooth_l1_loss(x, target),
    "1/99": lambda x, like, unlike: nn.triplet_margin_loss(x, like, unlike),
    "2/4": lambda x, f, bias: nn.mish(nn.mish(nn.conv2d(x, f, bias))),
    "2/8": _conv3d_pools_sum,
    "2/12": lambda x, f, bias: nn.leaky_relu(nn.linear(x, f, bias) * 2, 0.1),
    "2/16": lambda x, f, bias: nn.hardtanh(nn.mish(_doubled(x, f, bias, 1)) + 0.5) * 2,
    "2/20": _conv3d_transposed_residuals,
    "2/24": lambda x, f, bias: nn.conv3d(x, f, bias).amin(2).softmax(1),
    "2/28": _linear_instance_norm,
    "2/32": lambda x, f, bias: (nn.conv2d(x, f, bias) * 2).amin(1),
    "2/36": lambda x, f, bias, shift: nn.gelu(_doubled(x, f, bias, 1).amin(1).sum(1)) + shift,
    "2/40": _linear_residual,
    "2/44": lambda x, f, bias: (_doubled(x, f, bias, 1) * 0.5).mean((2, 3), keepdim=True).mean((2, 3)),
    "2/48": _conv3d_tanh_sigmoid,
    "2/52": lambda x, f, bias, gain, shift: _batch_norm(nn.mish(nn.conv2d(x, f, bias)), gain, shift),
    "2/56": lambda x, f, bias: nn.linear(x, f, bias).sigmoid().sum(1),
    "2/60": lambda x, f, bias, gain, shift: nn.hardswish(_group_norm(nn.silu(_doubled(x, f, bias, 0)), 4, gain, shift)),
    "2/64": _linear_logsumexp,
    "2/68": lambda x, f, bias, limit: torch.minimum(nn.linear(x, f, bias), limit) - limit,
    "2/72": _conv3d_transposed_batch_norm,
    "2/76": lambda x, f, shift: (nn.linear(x, f) + shift).relu(),
    "2/80": _linear_max_gelu,
    "2/84": _linear_batch_norm_softmax,
    "2/88": _linear_group_norm,
    "2/92": _conv_group_norm_logsumexp,
    "2/96": _conv3d_transposed_pools,
    "2/100": lambda x, f, bias: _doubled(x, f, bias, 0).clamp(min=-1) / 2,
}
