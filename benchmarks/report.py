"""python3 -m benchmarks.report results.json... --page docs/performance.md --chart docs/performance.svg"""

import argparse
import html
import json
import math
import os
import statistics
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from .catalogue import TARGETS, Target
from .results import VERSION, Result, Run, speed_text, title_of

Results = Mapping[str, Result]

BEGIN, END = "<!-- benchmarks.report: begin -->", "<!-- benchmarks.report: end -->"
FASTER, SLOWER, INK, RULE = "#1b6ca8", "#c8501e", "#222", "#ddd"


def ratio_of(result: Result) -> float | None:
    return result["entries"][0]["ratio"] if "entries" in result else None


def ratio_text(ratio: float) -> str:
    """Rounded down, so that a loss never prints as a tie."""
    return f"{math.floor(ratio * 100 + 1e-9) / 100:.2f}"


def _with_budget(name: str, budget: float | None) -> str:
    return name if budget is None else f"{name}, {budget:g} s" if budget else f"{name}, untuned"


def collect(runs: Sequence[Run]) -> Results:
    """Each row under its name, and again with its run's budget, unless configurations were chosen for it."""
    results = {}
    for run in runs:
        settings = run["settings"]
        for budget in (None,) if settings["configs"] or settings["top"] else (None, settings["budget"]):
            for result in run["rows"]:
                named = result.copy()
                named["name"] = _with_budget(result["name"], budget)
                results[named["name"]] = named
    return results


def measured(target: Target, results: Results) -> list[Result]:
    names = (_with_budget(row.name, target.budget) for row in target.rows)
    return [results[name] for name in names if name in results]


def verdict(target: Target, results: Results) -> tuple[str, str]:
    """What was measured, and whether that meets the target."""
    rows = measured(target, results)
    ratios = [ratio for row in rows if (ratio := ratio_of(row)) is not None]
    parts = []
    if len(ratios) > 1:
        parts.append(f"geomean {ratio_text(statistics.geometric_mean(ratios))}, lowest {ratio_text(min(ratios))}")
    elif ratios:
        parts.append(ratio_text(ratios[0]))
    if failed := len(rows) - len(ratios):
        parts.append(f"{failed} failed")
    if rows and len(rows) < len(target.rows):
        parts.append(f"{len(rows)} of {len(target.rows)} rows run")
    if failed or any(ratio < (target.floor or 0) for ratio in ratios):
        outcome = "**missed**"
    elif len(rows) < len(target.rows):
        outcome = "incomplete" if rows else "not run"
    elif not (target.floor or target.geomean):
        outcome = "no target"
    else:
        outcome = "met" if statistics.geometric_mean(ratios) >= (target.geomean or 0) else "**missed**"
    return "; ".join(parts), outcome


def _table_row(*cells: str) -> str:
    texts = (html.escape(" ".join(cell.split()), quote=False).replace("|", "\\|") for cell in cells)
    return f"| {' | '.join(texts)} |"


def _method(run: Run) -> str:
    settings = run["settings"]
    machine = "; ".join(value if key == "card" else f"{key} {value}" for key, value in run["machine"].items())
    tuning = f"{settings['budget']:g} s of tuning a row" if settings["budget"] else "no tuning in the run"
    if settings["configs"] or settings["top"]:
        tuning += ", the best of the configurations raced"
    if any("shape" in each for each in run["rows"]):
        tuning += f"; seed {settings['seed']}"
    timing = f"{settings['rounds']} rounds of {settings['slice_seconds'] * 1e3:g} ms slices"
    return f"- `{run['command']}`: {machine}; {tuning}; {settings['heat_seconds']:g} s of heating, then {timing}."


def summary_table(results: Results) -> Iterator[str]:
    yield "| Group | Rows | Geometric mean | Lowest | Targets met | Missed |\n|---|---|---|---|---|---|"
    for group in dict.fromkeys(each.group for each in TARGETS):
        targets = [each for each in TARGETS if each.group == group]
        ratios = [ratio for each in targets for row in measured(each, results) if (ratio := ratio_of(row))]
        outcomes = {each.work: verdict(each, results)[1] for each in targets if each.floor or each.geomean}
        if ratios:
            figures = map(ratio_text, (statistics.geometric_mean(ratios), min(ratios)))
            met = f"{[*outcomes.values()].count('met')} of {len(outcomes)}" * bool(outcomes)
            missed = "; ".join(work for work, outcome in outcomes.items() if outcome == "**missed**")
            yield _table_row(group, str(len(ratios)), *figures, met, missed)


def targets_table(results: Results) -> Iterator[str]:
    yield "| Group | Work | Target | Measured | Outcome |\n|---|---|---|---|---|"
    for target in TARGETS:
        bounds = (("geomean", target.geomean), ("each" if len(target.rows) > 1 else "", target.floor))
        wanted = ", ".join(f"{label} ≥ {bound:.2f}" for label, bound in bounds if bound)
        yield _table_row(target.group, target.work, wanted, *verdict(target, results))


def rows_table(runs: Sequence[Run], results: Results) -> Iterator[str]:
    yield "A ratio is Heddle's speed over the peer's, so below 1 Heddle is slower. The figures come from:\n"
    yield from map(_method, runs)
    yield "\n| Row | Heddle | Peer | Peer's figure | Ratio | Range of rounds |\n|---|---|---|---|---|---|"
    rows = [each for target in TARGETS for each in measured(target, results)]
    for result in rows:
        if "entries" not in result:
            yield _table_row(title_of(result), f"**failed**: {result['error'][:120]}", "", "", "", "")
            continue
        best = result["entries"][0]
        yield _table_row(
            title_of(result),
            speed_text(result, best["seconds"]),
            result["peer"],
            speed_text(result, result["peer_seconds"]),
            ratio_text(best["ratio"]) + (" **slower**" if best["ratio"] < 1 else ""),
            f"{ratio_text(best['lowest_ratio'])} to {ratio_text(best['highest_ratio'])}",
        )
    if costs := [(each["name"], label, pair) for each in rows for label, pair in each.get("costs", {}).items()]:
        yield "\n| Row | Cost | Heddle | Peer |\n|---|---|---|---|"
        yield from (_table_row(name, label, f"{ours:.2f}", f"{theirs:.2f}") for name, label, (ours, theirs) in costs)


def chart(results: Results, groups: Sequence[str]) -> Iterator[str]:
    """Bars run left or right from 1 on a logarithmic scale, so a loss is as long as the equal win."""
    rows = [(target, each) for target in TARGETS if target.group in groups for each in measured(target, results)]
    rows = [(target, each) for target, each in rows if not target.rows[0].draw]
    bounds = [value for target, each in rows for value in (ratio_of(each), target.floor) if value]
    low, high = min([0.5, *bounds]), max([2.0, *bounds])
    left, width, top, step = 290, 380, 48, 17
    bottom = top + step * len(rows)

    def x(ratio: float) -> float:
        return round(left + width * math.log(ratio / low) / math.log(high / low), 1)

    def text(at: float, y: float, words: str, anchor: str = "start", colour: str = INK) -> str:
        return f'<text x="{at}" y="{y}" text-anchor="{anchor}" fill="{colour}">{html.escape(words)}</text>'

    size = f'width="880" height="{bottom + 12}"'
    yield f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="11">'
    yield f'<rect {size} fill="white"/>'
    yield text(440, 16, "Heddle's speed over the peer's: left of 1 is slower. Black marks are targets.", "middle")
    for tick in (2.0**power for power in range(math.ceil(math.log2(low)), math.floor(math.log2(high)) + 1)):
        yield f'<path d="M{x(tick)} {top - 4}V{bottom}" stroke="{INK if tick == 1 else RULE}"/>'
        yield text(x(tick), top - 9, f"{tick:g}" if tick >= 1 else f"1/{1 / tick:g}", "middle")
    for position, (target, result) in enumerate(rows):
        y = top + step * position
        yield text(left - 10, y + 12, result["name"], "end")
        ratio = ratio_of(result)
        if ratio is None:
            yield text(left + width + 12, y + 12, "failed", colour=SLOWER)
            continue
        colour = FASTER if ratio >= 1 else SLOWER
        yield f'<path d="M{x(1)} {y + 8}H{x(ratio)}" stroke="{colour}" stroke-width="11"/>'
        yield text(left + width + 12, y + 12, f"{ratio_text(ratio)}  {result['peer']}", colour=colour)
        if target.floor:
            yield f'<path d="M{x(target.floor)} {y + 1}v14" stroke="black" stroke-width="2"/>'
    yield "</svg>"


def with_tables(page: str, generated: str) -> str:
    """Replaces what an earlier run generated, and keeps the text around it."""
    before, _, rest = page.partition(BEGIN)
    after = rest.partition(END)[2]
    return f"{before.rstrip()}\n\n{BEGIN}\n{generated}\n{END}" + (after or "\n")


def _update(page: Path, title: str, generated: str) -> None:
    page.write_text(with_tables(page.read_text() if page.exists() else title, generated))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python3 -m benchmarks.report", description="Makes tables and a chart.")
    parser.add_argument("runs", nargs="+", type=Path, help="JSON from the suite; of equal rows the last counts")
    parser.add_argument("--page", type=Path, help="the Markdown file to update (default: standard output)")
    parser.add_argument("--rows", type=Path, help="the Markdown file for the rows (default: the page)")
    parser.add_argument("--chart", type=Path, help="the SVG file to write")
    parser.add_argument("--chart-groups", nargs="+", default=[each.group for each in TARGETS if each.group != "tuner"])
    arguments = parser.parse_args()
    runs: list[Run] = []
    for path in arguments.runs:
        try:
            run = json.loads(path.read_text())
        except (OSError, ValueError) as fault:
            parser.exit(1, f"error: cannot read {path}: {fault}\n")
        if not isinstance(run, dict) or run.get("version") != VERSION or "rows" not in run:
            parser.exit(1, f"error: {path} is not a result of this suite, version {VERSION}\n")
        runs.append(Run(**run))  # type: ignore[typeddict-item]
    results = collect(runs)
    generated = "\n".join(summary_table(results))
    rows = "\n".join([*targets_table(results), "", *rows_table(runs, results)])
    if arguments.rows:
        _update(arguments.rows, "# Benchmark rows", rows)
    else:
        generated += f"\n\n{rows}"
    if arguments.chart:
        arguments.chart.write_text("\n".join(chart(results, arguments.chart_groups)) + "\n")
        link = os.path.relpath(arguments.chart, arguments.page.parent if arguments.page else ".")
        generated = f"![Heddle's speed over each peer's]({link})\n\n{generated}"
    if arguments.page:
        _update(arguments.page, "# Performance", generated)
    else:
        print(generated)


if __name__ == "__main__":
    main()
