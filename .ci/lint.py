"""Checks the format, lint and types of all code. Run it as `./dev lint`.

clang-tidy takes minutes over the whole tree, so a pass is remembered under a digest of all that it
read: the tool, its settings, the compile command, the source and every header that this includes.
"""

import argparse
import functools
import hashlib
import json
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
BUILD = ROOT / "build"
PASSES = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "heddle-lint"
DAYS_REMEMBERED = 30
TIDY = "clang-tidy-22"


@dataclass
class Check:
    command: list[str]
    digest: str | None = None

    def is_remembered(self) -> bool:
        return self.digest is not None and (PASSES / self.digest).exists()

    def passes(self) -> bool:
        done = subprocess.run(self.command, cwd=ROOT, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        if done.returncode != 0:
            print(f"FAILED: {' '.join(self.command)[:100]}\n{done.stdout}", flush=True)
        elif self.digest:
            with suppress(OSError):
                PASSES.mkdir(parents=True, exist_ok=True)
                (PASSES / self.digest).touch()
        return done.returncode == 0


def output_of(*command: str) -> str:
    return subprocess.run(command, cwd=ROOT, check=True, stdout=subprocess.PIPE, text=True).stdout


def list_files(paths: list[str]) -> list[str]:
    names = output_of("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", "--", *paths)
    return sorted({name for name in names.split("\0") if (ROOT / name).is_file()})


@functools.cache
def fingerprint(path: str) -> bytes:
    return hashlib.sha256(Path(path).read_bytes()).digest()


def inputs_of_objects() -> dict[str, list[str]]:
    """The files that the compiler read for each object, as Ninja recorded them."""
    inputs = {}
    for block in output_of("ninja", "-C", str(BUILD), "-t", "deps").split("\n\n"):
        head, *paths = block.strip().split("\n")
        if head.endswith("(VALID)"):
            inputs[head.partition(": ")[0]] = [os.path.normpath(BUILD / path.strip()) for path in paths]
    return inputs


def tidy_checks(files: list[str]) -> list[Check]:
    inputs = inputs_of_objects()
    settings = output_of(TIDY, "--version").partition("Host CPU")[0]
    settings += "".join((ROOT / name).read_text() for name in list_files(["*.clang-tidy"]))
    digests: dict[str, str] = {}
    included: set[str] = set()
    for entry in json.loads((BUILD / "compile_commands.json").read_text()):
        read = inputs.get(entry["command"].rpartition(" -o ")[2].split()[0])
        if read:
            included.update(read)
            digest = hashlib.sha256((settings + entry["command"].replace(str(ROOT), "")).encode())
            digest.update(b"".join(map(fingerprint, read)))
            digests[entry["file"]] = digest.hexdigest()

    # A header is checked along with the sources that include it, or alone if none does.
    sources = [name for name in files if name.endswith((".c", ".cpp"))]
    sources += [name for name in files if name.endswith(".h") and str(ROOT / name) not in included]
    sources.sort(key=lambda name: -(ROOT / name).stat().st_size)
    return [Check([TIDY, "--quiet", "-p", "build", name], digests.get(str(ROOT / name))) for name in sources]


def is_shell_script(name: str) -> bool:
    with (ROOT / name).open("rb") as file:
        first = file.readline(80)
    return name.endswith(".sh") or (first.startswith(b"#!") and first.rstrip().endswith(b"sh"))


def other_checks(files: list[str], fix: bool) -> list[Check]:
    tools = Path(sys.executable).parent
    ruff, mypy = str(tools / "ruff"), str(tools / "mypy")
    native = [name for name in files if name.endswith((".c", ".cpp", ".h"))]
    python = [name for name in files if name.endswith(".py")]
    typed = [name for name in python if not name.startswith("tests/")]
    commands = [
        (["clang-format-22", *(["-i"] if fix else ["--dry-run", "-Werror"])], native),
        ([ruff, "check", *(["--fix"] if fix else [])], python),
        ([ruff, "format", "--force-exclude", *([] if fix else ["--diff"])], python),
        ([mypy], typed),
        (["shellcheck"], [name for name in files if is_shell_script(name)]),
    ]
    return [Check(command + names) for command, names in commands if names]


def forget_old_passes() -> None:
    with suppress(OSError):
        for stamp in PASSES.iterdir():
            if time.time() - stamp.stat().st_mtime > DAYS_REMEMBERED * 86400:
                stamp.unlink()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="*", help="files or folders (default: all)")
    parser.add_argument("--fix", action="store_true", help="reformat, and apply ruff's fixes")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    arguments = parser.parse_args()

    files = list_files(arguments.paths)
    if not files:
        parser.error("no file of the project has such a path")
    forget_old_passes()
    # These are quick, and may rewrite the files that clang-tidy reads.
    results = [check.passes() for check in other_checks(files, arguments.fix)]
    tidy = tidy_checks(files)
    needed = [check for check in tidy if not check.is_remembered()]
    print(f"lint: clang-tidy on {len(needed)} files; {len(tidy) - len(needed)} are as when they passed", flush=True)
    with ThreadPoolExecutor(arguments.jobs) as pool:
        results += pool.map(Check.passes, needed)
    print("lint: clean" if all(results) else f"lint: faults in {results.count(False)} of {len(results)} checks")
    return int(not all(results))


if __name__ == "__main__":
    sys.exit(main())
