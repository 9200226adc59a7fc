"""The group tuner: the default and what a search finds, against the winner of an exhaustive search."""

import shutil

from .catalogue import Row
from .contest import Contest, Ours, follow
from .results import Measure, Result, Settings

SEARCH_SECONDS = 3
#: A shape's two rows come from one race.
_held: dict[str, dict[str, Result]] = {}


def _hold(row: Row, settings: Settings) -> dict[str, Result]:
    problem = follow(row)
    contest = Contest(row.name, problem, settings)
    cache = settings.cache or f"{settings.scratch}/cache.sqlite"
    searched = Ours(problem, settings, cache=cache)
    searched.tune(SEARCH_SECONDS)
    # It goes on from where the search stopped, in a copy, so that no later search learns from it.
    best = Ours(problem, settings, cache=shutil.copy(cache, f"{settings.scratch}/exhaustive.sqlite"))
    best.tune(SEARCH_SECONDS, exhaustive=True)

    entrants = {"default": contest.untuned, "search": searched}
    peer = ("exhaustive search", contest.enter_ours(best))
    result = contest.hold([peer], [(kind, contest.enter_ours(ours)) for kind, ours in entrants.items()])
    result["notes"] = [f"the exhaustive search chose {best.configuration()}"]
    results: dict[str, Result] = {}
    for entry in result["entries"]:
        kind = entry["configuration"]
        results[kind] = {**result, "entries": [{**entry, "configuration": entrants[kind].configuration()}]}
    return results


def against_exhaustive(row: Row, kind: str) -> Measure:
    def measure(name: str, settings: Settings) -> Result:
        if row.name not in _held:
            _held[row.name] = _hold(row, settings)
        return {**_held[row.name][kind], "name": name}

    return measure
