"""The group generation: a whole Llama on random weights, with 128 tokens in and 128 out."""

import functools
import json
import statistics
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
import transformers

from .contest import empty
from .method import Replay, race
from .programs import output_of
from .results import Measure, Result, Settings, result_of

_TOKENS = 128
_LLAMA_3 = {"vocab_size": 128256, "num_key_value_heads": 8}
SHAPES: dict[str, dict[str, Any]] = {
    "1b": {**_LLAMA_3, "hidden_size": 2048, "intermediate_size": 8192, "num_hidden_layers": 16},
    "8b": {**_LLAMA_3, "intermediate_size": 14336},
    "7b": {},
}
SHAPES["1b"]["tie_word_embeddings"] = True
#: The paper's test.
_BATCH, _SAMPLING = 8, {"temperature": 1.0, "top_k": 50}


def _config(model: str) -> Any:
    return transformers.LlamaConfig(**SHAPES[model], eos_token_id=None)


def _sample(model: str, settings: Settings, batch: int = 1, flags: Sequence[str] = ()) -> dict[str, Any]:
    _config(model).save_pretrained(folder := Path(settings.scratch, model))
    prompts = ["--tokens", ",".join(map(str, range(_TOKENS)))] * batch
    flags = [*flags, "--random-weights", "--new", str(_TOKENS), "--json", *["--tune"] * bool(settings.budget)]
    report: dict[str, Any] = json.loads(output_of("heddle-sample-generate", str(folder), *prompts, *flags))
    if any(len(each) != _TOKENS for each in report["tokens"]):
        raise ValueError("the sample stopped early")
    return report


def _step_seconds(model: str, settings: Settings, *flags: str) -> float:
    return float(_sample(model, settings, flags=flags)["decode_seconds"] / (_TOKENS - 1))


def _bytes_of_step(model: str) -> int:
    """Every matrix but the embedding table, and the cache at its mean length."""
    c = _config(model)
    heads = c.head_dim * (c.num_attention_heads + c.num_key_value_heads)
    layer = c.hidden_size * (2 * heads + 3 * c.intermediate_size) + 3 * _TOKENS * c.num_key_value_heads * c.head_dim
    return int(2 * (c.num_hidden_layers * layer + c.vocab_size * c.hidden_size))


def step(model: str) -> Measure:
    def measure(name: str, settings: Settings) -> Result:
        t = {each: empty(2**28, dtype=torch.float32).normal_() for each in ("source", "sink")}
        copies = [lambda t: torch.neg(t["source"], out=t["sink"]), lambda t: t["sink"].copy_(t["source"])]
        seconds = min(map(statistics.median, race([Replay(each, [t]) for each in copies], settings)))
        ceiling = seconds * _bytes_of_step(model) / (2 * t["sink"].nbytes)
        result = result_of(name, "the copy ceiling", "", [_step_seconds(model, settings)], [ceiling])
        return result | Result(work=_bytes_of_step(model), unit="bytes")

    return measure


def fp8(model: str) -> Measure:
    def measure(name: str, settings: Settings) -> Result:
        ours, theirs = (_step_seconds(model, settings, "--weights", each) for each in ("fp8", "bf16"))
        return result_of(name, "our bf16", "", [ours], [theirs])

    return measure


@functools.cache
def _generate_seconds(model: str, backend: str) -> float:
    """With a static cache. transformers compiles the steps, and leaves the prefill to eager."""
    torch.compiler.reset()
    with torch.device("cuda"):
        llama = transformers.AutoModelForCausalLM.from_config(_config(model), dtype=torch.bfloat16).eval()
        prompts = torch.arange(_TOKENS).repeat(_BATCH, 1)
    options = {"max_new_tokens": _TOKENS, "do_sample": True, "cache_implementation": "static", **_SAMPLING}
    compiling = transformers.CompileConfig(backend=backend, mode="reduce-overhead")
    times = []
    for _ in range(4):
        start = time.perf_counter()
        llama.generate(prompts, attention_mask=torch.ones_like(prompts), compile_config=compiling, **options).cpu()
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:])


def against_transformers(model: str, uses_backend: bool) -> Measure:
    def measure(name: str, settings: Settings) -> Result:
        if uses_backend:
            ours = _generate_seconds(model, "heddle")
        else:
            flags = [f"--{key.replace('_', '-')}={value}" for key, value in _SAMPLING.items()]
            report = _sample(model, settings, _BATCH, flags)
            ours = report["prefill_seconds"] + report["decode_seconds"]
        return result_of(name, "`generate` under Inductor", "", [ours], [_generate_seconds(model, "inductor")])

    return measure
