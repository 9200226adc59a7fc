"""The examples of the manual."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import heddle

SOURCES = Path(__file__).resolve().parents[2]
PAGES = [SOURCES / "README.md", *sorted((SOURCES / "docs").glob("*.md"))]
on_each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
pytestmark = pytest.mark.usefixtures("folder")


def blocks_of(page: Path) -> list[tuple[str, str]]:
    """The language and the text of each fenced block."""
    return re.findall(r"^```(\w*)\n(.*?)^```$", page.read_text(), re.MULTILINE | re.DOTALL)


@on_each_page
def test_programs_are_valid(page: Path) -> None:
    for language, text in blocks_of(page):
        if not language and not text.startswith("# slip.hd"):
            for name in re.findall(r"^kernel (\w+)\(", text, re.MULTILINE):
                assert heddle.Kernel.from_source(text, kernel=name).name == name


@on_each_page
def test_command_lines_are_understood(page: Path, root: Path) -> None:
    """The files that they name are not here, so they stop early, but not with the status of a wrong command line."""
    for language, text in blocks_of(page):
        for line in re.findall(r"^heddle (?!probe)([^|>\n]*)", text.replace("\\\n", " "), re.MULTILINE):
            if language == "sh":
                command = [str(root / "bin/heddle"), *shlex.split(line, comments=True)]
                done = subprocess.run(command, capture_output=True, text=True, timeout=60)
                assert done.returncode in (0, 1), f"heddle {line}\n{done.stderr}"


def test_the_tutorial_runs(root: Path) -> None:
    """A block that starts by naming a file is saved as that file. Without a GPU, nothing is timed."""
    headers = [SOURCES / "api/include", SOURCES / "runtime/include"]
    Path("heddle.pc").write_text(
        f"Name: heddle\nDescription: the build tree\nVersion: 0\n"
        f"Cflags: {' '.join(f'-I{each}' for each in headers)}\nLibs: -L{root}/lib -Wl,-rpath,{root}/lib -lheddle\n"
    )
    path = os.pathsep.join([str(root / "bin"), str(Path(sys.executable).parent), os.environ["PATH"]])
    environment = os.environ | {"PATH": path, "PKG_CONFIG_PATH": os.getcwd()}
    environment["PYTHONPATH"] = str(Path(heddle.__file__).parents[1])
    printed = ""
    for language, text in blocks_of(SOURCES / "docs/tutorial.md"):
        if file := re.match(r"(?:#|//) (\w+\.\w+)\n", text):
            Path(file[1]).write_text(text)
        elif language == "sh":
            script = text if heddle.has_gpu() else re.sub(r"^heddle (tune|bench) .*", "", text, flags=re.MULTILINE)
            script = script.replace("c++ ", os.environ.get("CXX", "c++") + " ")
            done = subprocess.run(
                ["bash", "-ec", script], env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
            )
            printed = done.stdout
            assert done.returncode == 0, script + printed
        else:
            for line in text.splitlines():
                assert line in printed, "the page shows what the commands above it do not print"
