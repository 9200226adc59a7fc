"""The `heddle` tool, as these tests call it."""

import json
import re
import shlex
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from catalogue import Sizes


class ToolError(AssertionError):
    """The tool did not exit with 0. The text has the command, to run again."""

    def __init__(self, result: subprocess.CompletedProcess[str]) -> None:
        super().__init__(f"exit {result.returncode}: {shlex.join(result.args)}\n{result.stderr}{result.stdout[-600:]}")
        self.status = result.returncode
        self.message = result.stderr


class Tool:
    """Commands on one program, given as text or as a file, with their files in `folder`."""

    def __init__(self, root: Path, folder: Path, source: str | Path) -> None:
        self.binary = root / "bin" / "heddle"
        self.folder = folder
        if isinstance(source, Path):
            self.source, self.file = source.read_text(), source
        else:
            self.source, self.file = source, folder / "program.hd"
            self.file.write_text(source)

    def call(self, command: str, sizes: Sizes, *flags: str) -> str:
        defines = [f"-D{name}={value}" for name, value in sizes.items()]
        cache = [] if command in ("check", "grad") else ["--cache", ":none:"]
        words = [str(self.binary), command, str(self.file), *cache, *defines, *flags]
        result = subprocess.run(words, capture_output=True, text=True, timeout=900)
        if result.returncode:
            raise ToolError(result)
        return result.stdout

    def explain(self, sizes: Sizes, *flags: str) -> Any:
        return json.loads(self.call("explain", sizes, "--json", *flags))

    def configs(self, sizes: Sizes, *flags: str) -> list[str]:
        return self.call("configs", sizes, *flags).splitlines()

    def save(self, inputs: Mapping[str, Any]) -> list[str]:
        for name, values in inputs.items():
            np.save(self.folder / f"{name}.npy", values)
        return [f"--in={name}={self.folder / name}.npy" for name in inputs]

    def verify(self, device: str, sizes: Sizes, *flags: str, inputs: Mapping[str, Any] | None = None) -> None:
        """Runs on the device, and fails unless each output is within the reference's bound."""
        assert "verified" in self.call("run", sizes, "--device", device, "--verify", *flags, *self.save(inputs or {}))

    def reference(self, sizes: Sizes, inputs: Mapping[str, Any], outputs: list[str]) -> dict[str, Any]:
        return self.run("reference", sizes, inputs, outputs)

    def run(
        self, device: str, sizes: Sizes, inputs: Mapping[str, Any], outputs: list[str], *more: str
    ) -> dict[str, Any]:
        files = {name: self.folder / f"{name}.npy" for name in outputs}
        flags = [f"--out={name}={file}" for name, file in files.items()]
        self.call("run", sizes, "--device", device, *flags, *more, *self.save(inputs))
        return {name: np.load(file) for name, file in files.items()}

    def shape_of(self, tensor: str, sizes: Sizes) -> tuple[int, ...]:
        """A size is written as in Python."""
        declaration = re.search(rf"\b{tensor}: \w+(\[.*?\])?", self.source)
        assert declaration
        return tuple(eval(declaration[1] or "[]", {}, dict(sizes)))
