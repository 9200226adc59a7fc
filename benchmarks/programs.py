"""Runs the C++ programs that some rows time."""

import os
import shutil
import subprocess

from .results import ROOT


def output_of(name: str, *arguments: str) -> str:
    folders = [str(ROOT / folder) for folder in ("build/bin", "bin")]
    program = shutil.which(name, path=os.pathsep.join([*folders, os.environ.get("PATH", "")]))
    if not program:
        raise ValueError(f"{name} was not found: build it, or put it on PATH")
    done = subprocess.run([program, *arguments], capture_output=True, text=True, check=False)
    if done.returncode:
        raise ValueError(done.stderr or f"{name} ended with status {done.returncode}")
    return done.stdout
