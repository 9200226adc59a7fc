"""How two kernels are timed against each other.

The card is power-limited, so whatever runs first looks best. It is heated first; then each round
runs peer, ours, ours, peer without a pause, and only ratios within a round count. Calls are replayed
from a graph, so that the host's time does not show, on buffers that rotate through twice the L2.
"""

import math
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from .results import Settings

Tensors = Mapping[str, Any]
#: One call on one set of buffers. It returns its result.
Step = Callable[[Tensors], Any]

GRAPH_SECONDS = 0.002
GRAPH_CALLS = 400


def rotation(tensors: Tensors, bytes_a_call: float) -> list[Tensors]:
    """Enough copies that a buffer has left the L2 before its next turn."""
    copies = math.ceil(2 * torch.cuda.get_device_properties(0).L2_cache_size / bytes_a_call)
    return [tensors, *({name: each.clone() for name, each in tensors.items()} for _ in range(copies - 1))]


def _mark() -> Any:
    event = torch.cuda.Event(enable_timing=True)
    event.record()
    return event


class Replay:
    """A graph of calls that goes round the buffers a whole number of times."""

    def __init__(self, step: Step, sets: Sequence[Tensors]) -> None:
        self.step, self.sets = step, sets
        self.capture(len(sets))
        laps = min(math.ceil(GRAPH_SECONDS / self.graph_seconds), GRAPH_CALLS // len(sets))
        if laps > 1:
            self.capture(laps * len(sets))

    def capture(self, calls: int) -> None:
        self.calls = calls
        self.graph = torch.cuda.CUDAGraph()
        stream = torch.cuda.Stream()
        torch.cuda.synchronize()
        with torch.cuda.stream(stream):
            self.step(self.sets[0])  # Libraries set up for each stream, which they cannot do in a capture.
            stream.synchronize()
            torch.cuda.empty_cache()  # A capture has a pool of its own, and cannot reclaim what the others hold.
            # A peer that allocates its results must rotate through them too.
            held: deque[object] = deque(maxlen=len(self.sets))
            self.graph.capture_begin(capture_error_mode="relaxed")
            try:
                for call in range(calls):
                    held.append(self.step(self.sets[call % len(self.sets)]))
            finally:
                self.graph.capture_end()
        self.graph.replay()
        start = _mark()
        self.graph.replay()
        end = _mark()
        end.synchronize()
        self.graph_seconds: float = max(start.elapsed_time(end) / 1e3, 1e-6)

    def enqueue(self, seconds: float) -> int:
        """Returns the number of calls."""
        replays = max(1, round(seconds / self.graph_seconds))
        for _ in range(replays):
            self.graph.replay()
        return replays * self.calls


class Loop:
    """Calls that cannot be captured, since they replay graphs of their own."""

    def __init__(self, call: Callable[[], object]) -> None:
        self.call = call
        call()
        start = _mark()
        call()
        end = _mark()
        end.synchronize()
        self.call_seconds: float = start.elapsed_time(end) / 1e3

    def enqueue(self, seconds: float) -> int:
        # A single call would show the host's time, which the next hides.
        calls = max(2, round(seconds / self.call_seconds))
        for _ in range(calls):
            self.call()
        return calls


def race(replays: Sequence[Replay | Loop], settings: Settings) -> list[list[float]]:
    """For each contender, its seconds a call in each round. A round runs them there and back."""
    for turn in range(math.ceil(settings.heat_seconds / settings.slice_seconds)):
        replays[turn % len(replays)].enqueue(settings.slice_seconds)
    order = [*range(len(replays)), *reversed(range(len(replays)))]
    slices = []
    start = _mark()
    for turn in range(settings.rounds):
        for position in order:
            calls = replays[position].enqueue(settings.slice_seconds)
            end = _mark()
            slices.append((position, turn, calls, start, end))
            start = end
    torch.cuda.synchronize()
    seconds = [[0.0] * settings.rounds for _ in replays]
    for position, turn, calls, start, end in slices:
        seconds[position][turn] += start.elapsed_time(end) / 1e3 / calls / 2
    return seconds
