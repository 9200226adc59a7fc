"""The group costs: time spent on the host."""

import json
import os
import time
from collections.abc import Callable

import torch

import heddle

from . import products, triton_product, triton_sum
from .contest import Ours, check
from .programs import output_of
from .results import Measure, Result, Settings, result_of

_ADD = "kernel add(a: f32[N], b: f32[N]) -> (c: f32[N]) { c[i] = a[i] + b[i] }"
#: Few enough that the launch queue never fills, so the GPU's speed does not show.
_CALLS_IN_BATCH = 200


def cold_compile() -> Measure:
    """From source to a first finished call, with nothing cached, in a process that has compiled before."""

    def measure(name: str, settings: Settings) -> Result:
        problem = products.plain(4096, 4096, 4096)
        t, want = problem.tensors, problem.expected()

        def timed(call: Callable[[], object]) -> float:
            t["Y"].zero_()
            torch.cuda.synchronize()
            start = time.perf_counter()
            call()
            torch.cuda.synchronize()
            seconds = time.perf_counter() - start
            check(t["Y"], want, problem.tolerance)
            return seconds

        ours, theirs = [], []
        os.environ["TRITON_CACHE_DIR"] = f"{settings.scratch}/triton"
        for _ in range(1 + min(settings.rounds, 5)):
            theirs.append(timed(lambda: triton_product.compile_and_run(t["X"], t["W"], t["Y"])))
            ours.append(timed(lambda: Ours(problem, settings).kernel(**t)))
        return result_of(name, "Triton", Ours(problem, settings).configuration(), ours[1:], theirs[1:])

    return measure


def host_time() -> Measure:
    def measure(name: str, settings: Settings) -> Result:
        output = output_of("heddle-host-time", f"{settings.samples}/matmul.hd", f"{settings.scratch}/host.sqlite")
        rounds = [json.loads(line) for line in output.splitlines()]
        ours, theirs = [each["heddle"] for each in rounds], [each["driver"] for each in rounds]
        return result_of(name, "a bare driver launch", "", ours, theirs)

    return measure


def python_time() -> Measure:
    """A warm call on PyTorch's tensors. Both sides are given their output, and Triton its grid."""

    def measure(name: str, settings: Settings) -> Result:
        os.environ["TRITON_CACHE_DIR"] = f"{settings.scratch}/triton"
        a, b, c = (torch.randn(triton_sum.BLOCK, device="cuda") for _ in range(3))
        add = heddle.Kernel.from_source(_ADD, cache=f"{settings.scratch}/python.sqlite")

        def our_batch(calls: int) -> None:
            for _ in range(calls):
                add(a, b, c)

        def their_batch(calls: int) -> None:
            triton_sum.run(a, b, c, calls)

        def timed(batch: Callable[[int], None]) -> float:
            start = time.perf_counter()
            batch(_CALLS_IN_BATCH)
            seconds = time.perf_counter() - start
            torch.cuda.synchronize()
            return seconds / _CALLS_IN_BATCH

        for batch in (our_batch, their_batch):
            c.zero_()
            timed(batch)
            if not torch.equal(c, a + b):
                raise ValueError(f"{batch.__name__} gave a wrong result")
        ours, theirs = [], []
        for _ in range(settings.rounds):
            times = [timed(batch) for batch in (their_batch, our_batch, our_batch, their_batch)]
            ours.append((times[1] + times[2]) / 2)
            theirs.append((times[0] + times[3]) / 2)
        return result_of(name, "Triton", "", ours, theirs)

    return measure
