"""Finds the built product for the Python tests, and gives each test a folder and a cache of its own."""

import os
import sys
from pathlib import Path

import pytest

SOURCES = Path(__file__).resolve().parents[1]
# A build tree, or an unpacked archive.
ROOT = Path(os.environ.get("HEDDLE_ROOT") or (SOURCES if (SOURCES / "bin").exists() else SOURCES / "build")).resolve()
sys.path[:0] = [str(ROOT / "python"), str(ROOT / "lib/python3/dist-packages")]


@pytest.fixture
def root() -> Path:
    return ROOT


@pytest.fixture
def samples() -> Path:
    return SOURCES / "samples"


@pytest.fixture
def folder(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Path:
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HEDDLE_CACHE", str(tmp_path / "cache.sqlite"))
    return tmp_path
