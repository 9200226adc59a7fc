"""Reads the programs of catalogue/*.hd.

Blank lines part the programs. Lines that start with `#:` say how to test the program below them, or, in a
paragraph of their own, all that follow:

    #: small M=150 N=136; N=1     sizes to run at; each set after the first changes the first
    #: large M=4096 N=4096        sizes at which the next two hold
    #: form product               a launch has this form (`any` for no demand), and none is plain
    #: launches 2                 at most this many; by default one, and then no workspace
    #: misses two passes          it is known to miss those two, for this reason
    #: input len -5 210           whole numbers from this range, in place of the tool's random values
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

Sizes = dict[str, int]


@dataclass(frozen=True)
class Program:
    name: str
    source: str
    small: list[Sizes]
    large: list[Sizes]
    form: str
    launches: int
    misses: str
    ranges: dict[str, tuple[int, int]]


def parse_sizes(text: str) -> Sizes:
    return {name: int(value) for name, value in re.findall(r"(\w+)=(-?\d+)", text)}


def sizes_for(source: str, text: str) -> list[Sizes]:
    """The sets of sizes in `text`, each cut to the names that the program's parameters and extents have."""
    dimensions = " ".join(re.findall(r": \w+\[(.*?)\]", source) + re.findall(r"\w < ([A-Z]+)\]", source))
    sets = [parse_sizes(each) for each in text.split(";")]
    found: list[Sizes] = []
    for changes in sets:
        sizes = {name: value for name, value in (sets[0] | changes).items() if re.search(rf"\b{name}\b", dimensions)}
        if sizes not in found:
            found.append(sizes)
    return found


def read(path: Path) -> Iterator[Program]:
    shared = {"launches": "1", "misses": ""}
    for paragraph in path.read_text().split("\n\n"):
        directives = re.findall(r"^#: (\w+) (.*)", paragraph, re.MULTILINE)
        kernel = re.search(r"^kernel (\w+)", paragraph, re.MULTILINE)
        if not kernel:
            shared.update(directives)
            continue
        settings = shared | dict(directives)
        inputs = [value.split() for key, value in directives if key == "input"]
        yield Program(
            name=f"{path.stem}.{kernel[1]}",
            source=paragraph,
            small=sizes_for(paragraph, settings["small"]),
            large=sizes_for(paragraph, settings["large"]),
            form=settings["form"],
            launches=int(settings["launches"]),
            misses=settings["misses"],
            ranges={name: (int(low), int(high)) for name, low, high in inputs},
        )


PROGRAMS = [each for path in sorted(Path(__file__).with_name("catalogue").glob("*.hd")) for each in read(path)]
