"""One row: tune our kernel, check every contender's result, and race them."""

import dataclasses
import importlib
import math
import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

import heddle

from .catalogue import Row
from .method import Replay, Step, Tensors, race, rotation
from .results import Result, Settings, entry_of

#: Elements. A result can take several GB, and the check makes several temporaries of what it compares.
CHECKED_AT_ONCE = 2**26
#: Numbers this small have lost their precision, or are sums of those that have.
SUBNORMAL = 1e-35


@dataclass(frozen=True)
class Peer:
    name: str
    #: A PyTorch call, or another of our own kernels.
    step: "Step | Problem"
    #: False for a ceiling, or whatever else does not compute our result.
    is_checked: bool = True


@dataclass(frozen=True)
class Problem:
    #: A sample's name, or the path of another file.
    sample: str | Path
    #: The kernel's arguments by name, and any others that the peers need.
    tensors: Tensors
    #: The right result, in a wider type than ours.
    expected: Callable[[], Any]
    #: Of each element's magnitude plus the root mean square of its row.
    tolerance: float
    #: The fastest is raced against.
    peers: Sequence[Peer]
    #: 0 for work that is measured in bytes.
    operations: float = 0
    options: Mapping[str, Any] = field(default_factory=dict)
    #: For a parameter whose tensor has another name or is passed as a view of its bytes.
    adapters: Mapping[str, Callable[[Tensors], Any]] = field(default_factory=dict)
    #: In place of peers: the source of a figure, and its operations a second.
    published: tuple[str, float] | None = None
    #: False takes the root mean square of the whole result, for one whose rows may be short or nearly all 0.
    by_row: bool = True
    #: For an update in place: puts back what a call changes, before a result is checked.
    restore: Callable[[Tensors], object] | None = None
    #: What runs before each call, and is timed with it.
    first: Callable[[Tensors], object] | None = None


def follow(row: Row) -> Any:
    """Calls the row's recipe."""
    module, function = row.recipe.rsplit(".", 1)
    return getattr(importlib.import_module(f"{__package__}.{module}"), function)(**row.arguments)


def normal(*shape: int, dtype: Any = torch.bfloat16, scale: float = 1) -> Any:
    return (torch.randn(shape, device="cuda") * scale).to(dtype)


def empty(*shape: int, dtype: Any = torch.bfloat16) -> Any:
    return torch.empty(shape, dtype=dtype, device="cuda")


def in_full_precision() -> Any:
    """A context for the right result: cuDNN would use TF32, and search for a kernel that runs only once."""
    return torch.backends.cudnn.flags(enabled=True, benchmark=False, allow_tf32=False)


def bytes_of(tensors: Tensors) -> int:
    return sum(each.numel() * each.element_size() for each in tensors.values())


def against_copy(sample: str, tensors: Tensors, expected: Callable[[], Any], tolerance: float) -> Problem:
    """The peer moves as many bytes as the kernel must, half read and half written."""
    words = bytes_of(tensors) // 8 // 4096 * 4096
    buffers = {"source": normal(words, dtype=torch.float32), "sink": empty(words, dtype=torch.float32)}
    peers = [
        Peer("copy kernel", lambda t: torch.neg(t["source"], out=t["sink"]), is_checked=False),
        Peer("memcpy", lambda t: t["sink"].copy_(t["source"]), is_checked=False),
    ]
    return Problem(sample, {**tensors, **buffers}, expected, tolerance, peers)


def describe_fault(fault: Exception) -> str:
    text = str(fault) if isinstance(fault, heddle.Error | ValueError) else f"{type(fault).__name__}: {fault}"
    return text.strip()[:1000]


def check(got: Any, want: Any, tolerance: float, by_row: bool = True) -> None:
    got, want = torch.atleast_1d(got), torch.atleast_1d(want)
    if got.shape != want.shape:
        raise ValueError(f"wrong result: shape {tuple(got.shape)}, expected {tuple(want.shape)}")
    width = want.shape[-1]
    gots, wants = (each.reshape(-1, width).split(max(1, CHECKED_AT_ONCE // width)) for each in (got, want))
    overall = 0 if by_row else math.sqrt(sum(float(each.double().square().sum()) for each in wants) / want.numel())
    count, first, start = 0, 0, 0
    for ours, right in zip(gots, wants, strict=True):
        typical = right.double().square().mean(-1, keepdim=True).sqrt() if by_row else overall
        is_wrong = ~((ours.to(right.dtype) - right).abs() <= tolerance * (right.abs() + typical) + SUBNORMAL)
        if not count:
            first = start + int(is_wrong.flatten().to(torch.uint8).argmax())
        count += int(is_wrong.sum())
        start += right.numel()
    if count:
        at = tuple(int(each) for each in torch.unravel_index(torch.tensor(first), want.shape))
        raise ValueError(
            f"wrong result at {count} of {want.numel()} elements: {list(at)} is {got[at].item():g},"
            f" expected {want[at].item():g}"
        )


class Ours:
    """A sample, called as a user would. Without `cache` it knows nothing of earlier searches and compiles."""

    def __init__(self, problem: Problem, settings: Settings, config: str = "", cache: str = "") -> None:
        self.problem = problem
        options: Any = {**problem.options, "config": config, "cache": cache or ":none:"}
        file = problem.sample if isinstance(problem.sample, Path) else Path(settings.samples) / f"{problem.sample}.hd"
        self.kernel = heddle.Kernel.from_file(file, **options)
        self.names = [each.name for each in self.kernel.parameters if each.shape or each.is_output]

    def arguments(self, tensors: Tensors) -> dict[str, Any]:
        adapters = self.problem.adapters
        return {name: adapters[name](tensors) if name in adapters else tensors[name] for name in self.names}

    def tune(self, budget: float, *, exhaustive: bool = False) -> None:
        self.kernel.tune(**self.arguments(self.problem.tensors), budget=budget, exhaustive=exhaustive)

    def configuration(self) -> str:
        return str(self.kernel.explain(**self.arguments(self.problem.tensors))["configuration"])

    def step(self) -> Step:
        plan = self.kernel.prepare(**self.arguments(self.problem.tensors))
        workspace = empty(plan.workspace_bytes, dtype=torch.uint8) if plan.workspace_bytes else None

        def call(tensors: Tensors) -> Any:
            if self.problem.first:
                self.problem.first(tensors)
            arguments = self.arguments(tensors)
            plan(**arguments, workspace=workspace)
            return arguments[self.names[-1]]

        return call


def tuned(problem: Problem, settings: Settings, config: str = "") -> Ours:
    cache = settings.cache or (f"{settings.scratch}/cache.sqlite" if settings.budget else "")
    ours = Ours(problem, settings, config, cache)
    if settings.budget:
        ours.tune(settings.budget)
    return ours


class Contest:
    def __init__(self, name: str, problem: Problem, settings: Settings) -> None:
        self.name, self.problem, self.settings = name, problem, settings
        self.untuned = Ours(problem, settings)
        self.bytes = bytes_of({name: problem.tensors[name] for name in self.untuned.names})
        self.sets = rotation(problem.tensors, self.bytes)
        self.want = problem.expected()

    def enter(self, step: Step, tolerance: float | None) -> Replay:
        if tolerance is not None:
            output = self.problem.tensors[self.untuned.names[-1]]
            output.fill_(math.nan if output.is_floating_point() else 0x5A5A5A5A)
            if self.problem.restore:
                self.problem.restore(self.problem.tensors)
            check(step(self.problem.tensors), self.want, tolerance, self.problem.by_row)
        return Replay(step, self.sets)

    def enter_ours(self, ours: Ours) -> Replay:
        return self.enter(ours.step(), self.problem.tolerance)

    def enter_peer(self, peer: Peer) -> Replay:
        step = tuned(peer.step, self.settings).step() if isinstance(peer.step, Problem) else peer.step
        # Peers round between their steps, where a fused kernel need not.
        return self.enter(step, 4 * self.problem.tolerance if peer.is_checked else None)

    def fastest(self, peers: Sequence[tuple[str, Replay]]) -> tuple[str, Replay]:
        if len(peers) == 1:
            return peers[0]
        brief = dataclasses.replace(self.settings, heat_seconds=0.05, rounds=3, slice_seconds=0.005)
        times = [statistics.median(each) for each in race([replay for _, replay in peers], brief)]
        return peers[times.index(min(times))]

    def hold(self, peers: Sequence[tuple[str, Replay]], entrants: Sequence[tuple[str, Replay]]) -> Result:
        replays = [replay for _, replay in entrants]
        if self.problem.published:
            peer_name, rate = self.problem.published
            theirs, ours = [self.problem.operations / rate] * self.settings.rounds, race(replays, self.settings)
        else:
            peer_name, peer = self.fastest(peers)
            theirs, *ours = race([peer, *replays], self.settings)
        entries = [entry_of(label, each, theirs) for (label, _), each in zip(entrants, ours, strict=True)]
        return Result(
            name=self.name,
            peer=peer_name,
            peer_seconds=statistics.median(theirs),
            entries=sorted(entries, key=lambda entry: -entry["ratio"]),
            work=self.problem.operations or self.bytes,
            unit="operations" if self.problem.operations else "bytes",
        )


def compete(name: str, problem: Problem, settings: Settings) -> Result:
    contest = Contest(name, problem, settings)
    configs = list(settings.configs)
    if settings.top:
        configs += contest.untuned.kernel.configs(**contest.untuned.arguments(problem.tensors))[: settings.top]

    notes, entrants, peers = [], [], []
    for config in configs or [""]:
        try:
            ours = tuned(problem, settings, config)
            entrants.append((ours.configuration(), contest.enter_ours(ours)))
        except Exception as fault:
            notes.append(f"{config or contest.untuned.kernel.name}: {describe_fault(fault)}")
            try:
                torch.cuda.synchronize()
            except Exception:
                return Result(name=name, error="; ".join(notes))
    for peer in problem.peers if entrants else ():
        try:
            peers.append((peer.name, contest.enter_peer(peer)))
        except Exception as fault:
            notes.append(f"{peer.name}: {describe_fault(fault)}")
    if not (peers or (entrants and problem.published)):
        return Result(name=name, error="; ".join(notes))
    result = contest.hold(peers, entrants)
    if notes:
        result["notes"] = notes
    return result
