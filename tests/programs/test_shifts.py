"""Attention is right wherever its highest scores come, though most steps do not look for them."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pytest
from tool import Tool

SOURCE = """kernel f(Q: bf16[S, D], K: bf16[T, D], V: {0}[T, D]) -> (O: f32[S, D], L: f32[S]) {{
  s[i, j] = sum[d](Q[i, d] * K[j, d]) / 4
  p[i, j] = softmax[j](s[i, j])
  O[i, d] = sum[j]({0}(p[i, j]) * V[j, d])
  L[i] = {1}
}}"""
KEY = np.arange(700)
#: The scores of the first row. Other rows have multiples of them, some negative.
SCORES = {
    "level": KEY % 3,
    "climbing": KEY // 32,
    "a peak that overflows f16": np.where(KEY == 400, 16, 0),
    "a peak that overflows f32": np.where(KEY == 650, 512, KEY % 2),
    "huge ties, far apart": np.where(KEY % 300 == 299, 2.0**100, 1),
    "a start far below": np.where(KEY < 300, -(2.0**100), KEY % 5),
    "all far from 0": 192 + KEY % 4,
}


def scores_as_product(first_row: Any) -> tuple[dict[str, Any], Any]:
    q, k = np.zeros((70, 64), np.float32), np.zeros((len(KEY), 64), np.float32)
    q[:, 0], k[:, 0] = np.resize([4, 2, -4, 0, 1], 70), first_row
    v = np.random.default_rng(0).integers(-3, 4, k.shape).astype(np.float32)
    return {"Q": q, "K": k, "V": v}, q.astype(np.float64) @ k.T / 4


@pytest.mark.parametrize("shape", SCORES)
@pytest.mark.parametrize(
    ("weights", "flags"), [("bf16", []), ("f16", ["--config=overlap=0"]), ("bf16", ["--arch=sm_80"])]
)
def test_results_and_log_sums(
    tool_for: Callable[[str], Tool], device: str, shape: str, weights: str, flags: list[str]
) -> None:
    inputs, scores = scores_as_product(SCORES[shape])
    tool = tool_for(SOURCE.format(weights, "logsumexp[j](s[i, j])"))
    got = tool.run(device, {}, inputs, ["O", "L"], "--max-sms=1", *flags)
    top = scores.max(1, keepdims=True)
    powers = np.exp(scores - top)
    np.testing.assert_allclose(got["O"], powers @ inputs["V"] / powers.sum(1, keepdims=True), atol=0.02)
    np.testing.assert_allclose(got["L"], top[:, 0] + np.log(powers.sum(1)), rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("factor", [0, 0.5])
def test_a_maximum_that_is_read_is_the_true_one(tool_for: Callable[[str], Tool], device: str, factor: float) -> None:
    inputs, scores = scores_as_product(KEY // 300)
    top = scores.max(1)
    total = "log(sum[j](exp(s[i, j] - max[k](s[i, k]))))"
    tool = tool_for(SOURCE.format("bf16", f"max[j](s[i, j]) + {factor} * {total}"))
    want = top + factor * np.log(np.exp(scores - top[:, None]).sum(1))
    np.testing.assert_allclose(tool.run(device, {}, inputs, ["L"], "--max-sms=1")["L"], want, rtol=1e-5, atol=1e-5)
