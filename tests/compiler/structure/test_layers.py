"""No include runs upward, in the order of docs/architecture.md."""

import re
from pathlib import Path

COMPILER = Path(__file__).parents[3] / "compiler"
LAYERS = ["assembler", "frontend", "reference", "gradient", "targets", "analysis", "equations", "mapping"]
LAYERS += ["planning", "lanes", "tiles", "nvvm"]


def layer_of(path: str) -> int:
    folder, _, rest = path.partition("/")
    return LAYERS.index(folder) if rest else len(LAYERS)


def test_no_include_runs_upward() -> None:
    includes = [
        (str(path.relative_to(COMPILER)), included)
        for path in COMPILER.rglob("*")
        if path.suffix in (".cpp", ".h")
        for included in re.findall(r'#include "compiler/(.*)"', path.read_text())
    ]
    assert len(includes) > 100
    assert [(path, included) for path, included in includes if layer_of(included) > layer_of(path)] == []
