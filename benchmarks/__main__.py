"""python3 -m benchmarks gemm fused -o results.json"""

import argparse
import dataclasses
import json
import random
import shlex
import sys
import tempfile
from pathlib import Path

from . import catalogue
from .report import measured, verdict
from .results import VERSION, Result, Run, Settings, speed_text, title_of
from .supervisor import supervise


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python3 -m benchmarks", description="Races Heddle against its peers.")
    add = parser.add_argument
    add(
        "rows",
        nargs="*",
        help="groups, rows or shell patterns (default: all but kernelbench, networks, generation, tuner)",
    )
    add("-o", "--output", type=Path, default=Path("benchmarks.json"), help="rewritten after each row")
    add("--list", action="store_true", help="print the rows' names and stop")
    add("--budget", type=float, help="seconds of tuning a row, 0 for none (default: 10; 0 with the next three)")
    add("--config", action="append", default=[], metavar="TEXT", help="pin these fields; repeat to race several")
    add("--top", type=int, default=0, metavar="N", help="race the cost model's first N configurations")
    add("--seed", type=int, default=random.randrange(10**6), help="for the drawn shapes (default: a new one)")
    add("--quick", action="store_true", help="0.25 s of heating and three rounds of 10 ms slices")
    add("--cache", default="", metavar="PATH", help="keep tuning results here (default: start from none)")
    add("--samples", default=Settings.samples, metavar="FOLDER", help="where the .hd files are")
    add("--timeout", type=float, metavar="SECONDS", help="give up on a row after this long")
    arguments = parser.parse_args()
    long = ("kernelbench/", "networks/", "generation/", "tuner/")
    everything = [name for name in catalogue.ROWS if arguments.list or not name.startswith(long)]
    try:
        arguments.rows = catalogue.select(arguments.rows) or everything
    except ValueError as error:
        parser.error(str(error))
    if arguments.budget is None:
        arguments.budget = 0 if arguments.config or arguments.top or arguments.quick else Settings.budget
    if not arguments.budget >= 0 or arguments.top < 0:
        parser.error("--budget and --top cannot be negative")
    if not arguments.output.parent.is_dir():
        parser.error(f"there is no folder {arguments.output.parent}")
    return arguments


def show(result: Result) -> None:
    if "error" in result:
        print(f"{title_of(result)}: FAILED: {result['error']}")
    else:
        print(f"{title_of(result)}: {result['peer']} {speed_text(result, result['peer_seconds'])}")
    for entry in result.get("entries", []):
        spread = f"({entry['lowest_ratio']:.3f} to {entry['highest_ratio']:.3f})"
        print(f"  {entry['ratio']:.3f} {spread}  {speed_text(result, entry['seconds'])}  {entry['configuration']}")
    for label, (ours, theirs) in result.get("costs", {}).items():
        print(f"  {label}: {ours:.1f} against {theirs:.1f}")
    for note in result.get("notes", []):
        print(f"  note: {note}")
    sys.stdout.flush()


def main() -> int:
    arguments = parse_arguments()
    if arguments.list:
        print("\n".join(arguments.rows))
        return 0
    with tempfile.TemporaryDirectory(prefix="heddle-benchmarks-") as scratch:
        settings = Settings(
            scratch,
            arguments.budget,
            arguments.cache,
            arguments.config,
            arguments.top,
            arguments.seed,
            samples=arguments.samples,
        )
        if arguments.quick:
            settings = dataclasses.replace(settings, heat_seconds=0.25, rounds=3, slice_seconds=0.01)
        paths = ("scratch", "cache", "samples")
        run = Run(
            version=VERSION,
            command=shlex.join(["python3", "-m", "benchmarks", *sys.argv[1:]]),
            machine={},
            settings={key: value for key, value in dataclasses.asdict(settings).items() if key not in paths},
            rows=[],
        )
        contenders = max(1, len(settings.configs) + settings.top)

        def timeout_of(name: str) -> float:
            usual = (
                1800
                if name.startswith(("networks/", "generation/", "tuner/"))
                else 240 + contenders * (settings.budget + 5)
            )
            return float(arguments.timeout or usual)

        runner = [sys.executable, "-m", "benchmarks.runner", json.dumps(dataclasses.asdict(settings))]
        for result in supervise(runner, arguments.rows, timeout_of, run["machine"]):
            show(result)
            run["rows"].append(result)
            arguments.output.write_text(json.dumps(run, indent=1) + "\n")
    results = {each["name"]: each for each in run["rows"]}
    for target in catalogue.TARGETS:
        if target.rows[0].draw and measured(target, results):
            print(f"{target.work}, seed {settings.seed}: {verdict(target, results)[0]}")
    return int(any("error" in result for result in run["rows"]))


if __name__ == "__main__":
    try:
        sys.exit(main())
    except RuntimeError as fault:
        sys.exit(f"error: {fault}")
    except KeyboardInterrupt:
        sys.exit("interrupted; the rows that finished are in the output file")
