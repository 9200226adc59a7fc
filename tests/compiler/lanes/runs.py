"""Runs a program on the GPU, or else the emulator, and holds it to the reference evaluator."""

import json
import shlex
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

Arrays = Mapping[str, Any]


def integers(low: int, high: int, *shape: int, dtype: type = np.int32) -> Any:
    """From `low` to `high`, and the same for the same arguments."""
    return np.random.default_rng([high - low, *shape]).integers(low, high + 1, shape).astype(dtype)


class Program:
    """It writes its files to the current folder."""

    def __init__(self, root: Path, source: str | Path, inputs: Arrays, flags: str = "") -> None:
        self.tool = root / "bin/heddle"
        text = source if isinstance(source, str) else source.read_text()
        Path("program.hd").write_text(text)
        self.flags = ["--cache", ":none:", *shlex.split(flags)]
        for name, array in inputs.items():
            np.save(f"{name}.npy", array)
            self.flags += ["--in", f"{name}={name}.npy"]

    def command(self, verb: str, *more: str) -> str:
        done = subprocess.run([self.tool, verb, "program.hd", *self.flags, *more], capture_output=True, text=True)
        assert done.returncode == 0, f"{more}: {done.stderr}"
        return done.stdout

    def forms(self) -> list[str]:
        return [launch["form"] for launch in json.loads(self.command("explain", "--json"))["launches"]]

    def run(self, output: str, *more: str) -> Any:
        self.command("run", "--out", f"{output}=out.npy", *more)
        return np.load("out.npy")

    def check(self, outputs: str, *configurations: str) -> None:
        """The results must be exact, so floating-point inputs should be small whole numbers."""

        def results(*more: str) -> list[Any]:
            self.command("run", *(f"--out={name}={name}.out.npy" for name in outputs.split()), *more)
            return [np.load(f"{name}.out.npy") for name in outputs.split()]

        expected = results("--device", "reference")
        for configuration in configurations or [""]:
            for got, want in zip(results("--config", configuration), expected, strict=True):
                np.testing.assert_array_equal(got, want, err_msg=configuration)
