"""The settings of a run and the JSON that it writes."""

import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypedDict

VERSION = 1
ROOT = Path(__file__).resolve().parent.parent


@dataclass(frozen=True)
class Settings:
    #: A folder of this run's own.
    scratch: str
    budget: float = 10
    cache: str = ""
    #: Each is pinned in a contender of its own, as are the model's first `top` configurations.
    configs: list[str] = field(default_factory=list)
    top: int = 0
    #: For the rows whose shapes are drawn.
    seed: int = 0
    heat_seconds: float = 0.75
    rounds: int = 9
    slice_seconds: float = 0.025
    samples: str = str(ROOT / "samples")


class Entry(TypedDict):
    """One of our contenders. A ratio is the peer's time over its own, within one round."""

    configuration: str
    seconds: float
    ratio: float
    lowest_ratio: float
    highest_ratio: float


class Result(TypedDict, total=False):
    """Has a name, and either `error` or a peer and entries, the fastest first."""

    name: str
    #: What a drawn row was given.
    shape: str
    error: str
    peer: str
    peer_seconds: float
    entries: list[Entry]
    #: What one call does, in the row's unit: "operations" or "bytes".
    work: float
    unit: str
    #: Other figures by their names, ours and then the peer's.
    costs: dict[str, tuple[float, float]]
    #: Contenders that dropped out, and why.
    notes: list[str]


#: A row that times itself, given its name.
Measure = Callable[[str, Settings], Result]


class Run(TypedDict):
    version: int
    command: str
    machine: dict[str, str]
    settings: dict[str, Any]
    rows: list[Result]


def entry_of(configuration: str, ours: Sequence[float], peers: Sequence[float]) -> Entry:
    """From both sides' seconds in each round."""
    ratios = [peer / own for own, peer in zip(ours, peers, strict=True)]
    return Entry(
        configuration=configuration,
        seconds=statistics.median(ours),
        ratio=statistics.median(ratios),
        lowest_ratio=min(ratios),
        highest_ratio=max(ratios),
    )


def result_of(name: str, peer: str, configuration: str, ours: Sequence[float], theirs: Sequence[float]) -> Result:
    entry = entry_of(configuration, ours, theirs)
    return Result(name=name, peer=peer, peer_seconds=statistics.median(theirs), entries=[entry])


def speed_text(result: Result, seconds: float) -> str:
    time = f"{seconds * 1e6:.1f} µs" if seconds < 1e-3 else f"{seconds * 1e3:.2f} ms"
    if result.get("unit") == "operations":
        rate = result["work"] / seconds / 1e12
        return f"{time}, {rate:.{0 if rate >= 50 else 2}f} T/s"
    if result.get("unit") == "bytes":
        return f"{time}, {result['work'] / seconds / 1e9:.0f} GB/s"
    return time


def title_of(result: Result) -> str:
    return f"{result['name']}: {result['shape']}" if "shape" in result else result["name"]
