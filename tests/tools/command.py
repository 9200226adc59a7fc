"""Runs the `heddle` tool."""

import json
import shlex
import subprocess
from pathlib import Path
from typing import Any


class Tool:
    def __init__(self, path: Path) -> None:
        self.path = path

    def __call__(self, line: str, status: int = 0, **options: Any) -> subprocess.CompletedProcess[str]:
        options.setdefault("stdout", subprocess.PIPE)
        done = subprocess.run([self.path, *shlex.split(line)], stderr=subprocess.PIPE, text=True, **options)
        assert done.returncode == status, done.stderr
        return done

    def json(self, line: str) -> Any:
        return json.loads(self(line + " --json").stdout)
