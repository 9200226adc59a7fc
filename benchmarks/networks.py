"""The group networks: whole models from torchvision and transformers, under both back ends of torch.compile."""

import copy
import os
import time
from collections.abc import Callable
from typing import Any

import torch
import torchvision
import transformers
from torch._inductor.utils import fresh_cache
from torch.nn import functional

from .contest import normal
from .generation import SHAPES
from .method import Loop, race
from .results import Measure, Result, Settings, result_of

_TRACING_ALONE = "aot_eager_decomp_partition"
_TEXT: dict[str, Callable[[], Any]] = {
    "bert": lambda: transformers.BertForMaskedLM(transformers.BertConfig()),
    "gpt2": lambda: transformers.GPT2LMHeadModel(transformers.GPT2Config(use_cache=False)),
    "llama": lambda: transformers.LlamaForCausalLM(transformers.LlamaConfig(**SHAPES["1b"], use_cache=False)),
}


class _Job:
    """A model with random weights, and one batch for it."""

    def __init__(self, name: str, shape: tuple[int, ...], trains: bool) -> None:
        self.trains, self.is_text = trains, name in _TEXT
        with torch.device("cuda"):
            model = _TEXT[name]() if self.is_text else torchvision.models.get_model(name)
        self.model = model.to(torch.bfloat16, memory_format=torch.channels_last).train(trains)
        if self.is_text:
            self.batch = self.labels = torch.randint(model.config.vocab_size, shape, device="cuda")
        else:
            self.batch = normal(*shape).contiguous(memory_format=torch.channels_last)
            self.labels = torch.randint(1000, shape[:1], device="cuda")
            # A head that starts at 0 would hide every fault before it.
            torch.nn.init.normal_([*model.parameters()][-2], std=0.02)

    def step(self, model: Any, batch: Any) -> list[Any]:
        """Gives the logits, or in training the gradients."""
        torch.compiler.cudagraph_mark_step_begin()
        if not self.trains:
            return [model(batch).logits if self.is_text else model(batch)]
        model.zero_grad()
        with torch.enable_grad():
            if self.is_text:
                model(batch, labels=self.labels).loss.backward()
            else:
                functional.cross_entropy(model(batch), self.labels).backward()
        return [each.grad for each in model.parameters()]

    def checker(self) -> Callable[[list[Any]], None]:
        """A result may be twice as far from that in f32 as eager's is, which also allows for dropout."""
        wide = self.batch if self.is_text else self.batch.float()
        want = [each.bfloat16() for each in self.step(copy.deepcopy(self.model).float(), wide)]

        def distance(got: list[Any]) -> float:
            return float(torch.stack([torch.dist(a, b).float() for a, b in zip(got, want, strict=True)]).norm())

        of_eager = distance(self.step(self.model, self.batch))

        def check(got: list[Any]) -> None:
            if not distance(got) <= 2 * of_eager:
                raise ValueError(f"wrong result: {distance(got) / of_eager:.3g} times as far off as eager's")

        return check


class _Compiled:
    def __init__(self, job: _Job, **options: Any) -> None:
        self.job, self.model = job, torch.compile(job.model, dynamic=False, **options)
        start = time.perf_counter()
        self()
        torch.cuda.synchronize()
        self.compile_seconds = time.perf_counter() - start

    def __call__(self) -> list[Any]:
        return self.job.step(self.model, self.job.batch)

    def peak_bytes(self) -> int:
        """Of the second call, which records a graph."""
        self.job.model.zero_grad()
        torch.cuda.reset_peak_memory_stats()
        self()
        return int(torch.cuda.max_memory_allocated())


def _compile_again(job: _Job, **options: Any) -> float:
    torch.compiler.reset()
    return _Compiled(job, **options).compile_seconds


def network(model: str, shape: tuple[int, ...], trains: bool) -> Measure:
    def measure(name: str, settings: Settings) -> Result:
        torch.compiler.reset()
        torch.backends.cudnn.benchmark = True
        os.environ["HEDDLE_CACHE"] = settings.cache or f"{settings.scratch}/{model}-{trains}.sqlite"
        job = _Job(model, shape, trains)
        check = job.checker()
        mode = "max-autotune" if settings.budget else "reduce-overhead"
        options = {"mode": mode, "fallback": False, "budget": settings.budget}
        with fresh_cache():
            # Else the first back end would pay for what PyTorch sets up once in a process.
            _compile_again(job, backend=_TRACING_ALONE)
            torch.compiler.reset()
            ours = _Compiled(job, backend="heddle", options=options)
            our_peak = ours.peak_bytes()
            check(ours())
            theirs = _Compiled(job, mode=mode)
            their_peak = theirs.peak_bytes()
            their_times, our_times = race([Loop(theirs), Loop(ours)], settings)
            warm = _compile_again(job, backend="heddle", options=options | {"budget": 0})
            tracing = _compile_again(job, backend=_TRACING_ALONE)
        costs = {
            "Cold compile, s": (ours.compile_seconds, theirs.compile_seconds),
            "Warm compile beyond tracing, beside Inductor's cold one, s": (warm - tracing, theirs.compile_seconds),
            "Peak memory, GB": (our_peak / 1e9, their_peak / 1e9),
        }
        return result_of(name, "Inductor", mode, our_times, their_times) | Result(costs=costs)

    return measure
