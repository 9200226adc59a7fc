"""Runs rows in a child process, so that a kernel that faults or hangs costs one row.

The child takes the rows' names as its last arguments. It prints one line of JSON about the machine
and then one for each row, and may stop after any of them; a new child takes up the rest.
"""

import json
import os
import queue
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from .results import ROOT, Result

START_SECONDS = 300


class Child:
    def __init__(self, command: Sequence[str]) -> None:
        path = os.pathsep.join([str(ROOT), *filter(None, sys.path)])
        self.process = subprocess.Popen(command, stdout=subprocess.PIPE, env={**os.environ, "PYTHONPATH": path})
        self.lines: queue.Queue[bytes] = queue.Queue()
        threading.Thread(target=self.pump, daemon=True).start()

    def pump(self) -> None:
        assert self.process.stdout
        with self.process.stdout as lines:
            for line in lines:
                self.lines.put(line)
        self.lines.put(b"")

    def read(self, seconds: float) -> Any:
        """Returns None once the child has stopped by its own choice."""
        try:
            line = self.lines.get(timeout=seconds)
        except queue.Empty:
            raise RuntimeError(f"no answer after {seconds:g} s") from None
        if line:
            return json.loads(line)
        if status := self.process.wait():
            raise RuntimeError(f"the process ended with {'signal' if status < 0 else 'status'} {abs(status)}")
        return None

    def stop(self) -> None:
        self.process.kill()
        self.process.wait()


def supervise(
    command: Sequence[str], names: Sequence[str], timeout_of: Callable[[str], float], machine: dict[str, str]
) -> Iterator[Result]:
    """Yields a result for each name, in order, and fills in `machine`."""
    left = list(names)
    while left:
        child = Child([*command, *left])
        try:
            try:
                machine.update(child.read(START_SECONDS) or {})
            except RuntimeError as fault:
                raise RuntimeError(f"the suite cannot start: {fault}") from None
            is_first = True
            while left:
                try:
                    result = child.read(timeout_of(left[0]))
                    if result is None and is_first:
                        raise RuntimeError("the process ended without an answer")
                except RuntimeError as fault:
                    yield Result(name=left.pop(0), error=str(fault))
                    break
                if result is None:
                    break
                is_first = False
                del left[0]
                yield result
        finally:
            child.stop()
