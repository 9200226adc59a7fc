"""Shapes from real models, drawn by a seed, so that no schedule is fitted to the suite's own. Plain data."""

import random
from collections.abc import Callable
from typing import Any

COUNT = 20
Draw = Callable[[random.Random], dict[str, Any]]

#: Each model's hidden size, inner size, query heads, key heads and head size.
_TRANSFORMERS = {
    "BERT-base": (768, 3072, 12, 12, 64),
    "ViT-L": (1024, 4096, 16, 16, 64),
    "GPT-2 XL": (1600, 6400, 25, 25, 64),
    "Llama-3.2-1B": (2048, 8192, 32, 8, 64),
    "Llama-3.2-3B": (3072, 8192, 24, 8, 128),
    "Qwen2.5-7B": (3584, 18944, 28, 4, 128),
    "Llama-3-8B": (4096, 14336, 32, 8, 128),
    "Llama-2-13B": (5120, 13824, 40, 40, 128),
    "Llama-3-70B": (8192, 28672, 64, 8, 128),
}
#: The side and the channels of each stage of 3x3 convolutions.
_CONVOLUTIONAL = {
    "ResNet": [(56, 64), (28, 128), (14, 256), (7, 512)],
    "Wide ResNet": [(56, 128), (28, 256), (14, 512), (7, 1024)],
    "VGG": [(112, 128), (56, 256), (28, 512), (14, 512)],
    "Stable Diffusion's U-Net": [(64, 320), (32, 640), (16, 1280), (8, 1280)],
}


def product(chance: random.Random) -> dict[str, Any]:
    hidden, inner, heads, key_heads, size = chance.choice([*_TRANSFORMERS.values()])
    layers = [((heads + 2 * key_heads) * size, hidden), (hidden, heads * size), (inner, hidden), (hidden, inner)]
    n, k = chance.choice(layers)
    return {"m": round(2 ** chance.uniform(7, 13)), "n": n, "k": k}


def attention(chance: random.Random) -> dict[str, Any]:
    _, _, heads, _, size = chance.choice([*_TRANSFORMERS.values()])
    length = 8 * round(2 ** chance.uniform(6, 10))
    batch = min(max(chance.choice([4096, 8192, 16384]) // length, 1), 16)
    return {"shape": (batch, heads, length, size), "is_causal": chance.random() < 0.5}


def convolution(chance: random.Random) -> dict[str, Any]:
    side, channels = chance.choice(chance.choice([*_CONVOLUTIONAL.values()]))
    return {"shape": (chance.choice([8, 16, 32, 64]), side, side, channels)}


def drawn(draw: Draw, seed: int, place: int) -> dict[str, Any]:
    """The arguments of one row. Those of a seed's rows all differ."""
    chance = random.Random(seed)
    found: list[dict[str, Any]] = []
    while len(found) <= place:
        if (arguments := draw(chance)) not in found:
            found.append(arguments)
    return found[place]
