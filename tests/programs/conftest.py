"""Options and fixtures of the tests that put whole programs through the compiler.

By default they take a spread of their cases, in a few minutes. For more:

    pytest tests/programs --thorough --seeds 2000 --shard 3/16
"""

import zlib
from collections.abc import Callable
from pathlib import Path

import pytest
from tool import Tool

import heddle


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--thorough", action="store_true", help="take every case, and not a spread")
    parser.addoption("--every-schedule", action="store_true", help="take all of a sample's schedules, not each kind")
    parser.addoption("--seeds", default="24", help="the generated programs: COUNT, or FIRST-LAST")
    parser.addoption("--shard", default="0/1", help="I/N takes every Nth test, from the Ith, counted from 0")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "spread(n): about one case in n runs, unless --thorough is given")


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if "seed" in metafunc.fixturenames:
        first, _, last = metafunc.config.getoption("seeds").rpartition("-")
        metafunc.parametrize("seed", range(int(first), int(last) + 1) if first else range(int(last)))


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    def is_in_spread(item: pytest.Item) -> bool:
        spread = item.get_closest_marker("spread")
        # Both devices get the same cases.
        case = item.name.replace("emulator", "gpu")
        return not spread or config.getoption("thorough") or zlib.crc32(case.encode()) % spread.args[0] == 0

    def rank(item: pytest.Item) -> bool:
        """Keeps a device's tests together, or the even shards would get only one device."""
        return "emulator" in item.name

    shard, shards = map(int, config.getoption("shard").split("/"))
    kept = set(sorted(filter(is_in_spread, items), key=rank)[shard::shards])
    config.hook.pytest_deselected(items=[item for item in items if item not in kept])
    items[:] = [item for item in items if item in kept]


@pytest.fixture(params=["emulator", "gpu"])
def device(request: pytest.FixtureRequest) -> str:
    if request.param == "gpu" and not heddle.has_gpu():
        pytest.skip("there is no GPU")
    return str(request.param)


@pytest.fixture
def tool_for(root: Path, folder: Path) -> Callable[[str | Path], Tool]:
    return lambda source: Tool(root, folder, source)
