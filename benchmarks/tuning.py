"""The group tuner: what a budget finds, against the winner of an exhaustive search."""

from collections.abc import Callable

from .catalogue import Row
from .contest import Contest, Ours, follow
from .results import Result, Settings


def against_exhaustive(row: Row, budget: float) -> Callable[[str, Settings], Result]:
    def measure(name: str, settings: Settings) -> Result:
        problem = follow(row)
        contest = Contest(name, problem, settings)
        # Both rows of a shape share one exhaustive search, which the budgeted one must not see.
        best = Ours(problem, settings, cache=settings.cache or f"{settings.scratch}/exhaustive.sqlite")
        best.tune(settings.budget or 10, exhaustive=True)
        ours = Ours(problem, settings)
        if budget:
            ours.tune(budget)
        peer = ("exhaustive search", contest.enter_ours(best))
        result = contest.hold([peer], [(ours.configuration(), contest.enter_ours(ours))])
        result["notes"] = [f"the exhaustive search chose {best.configuration()}"]
        return result

    return measure
