"""The group kernelbench: a program's tensors, its right result and its peers."""

import math
from collections.abc import Mapping
from typing import Any

import torch

import heddle

from ..contest import Peer, Problem, in_full_precision
from .equivalents import EQUIVALENTS
from .table import PROGRAMS, Program

TYPES = {"bf16": torch.bfloat16, "i64": torch.int64}
#: An input's mean and deviation by its name. The others are standard normal.
SPREADS = {"bias": (0, 0.1), "shift": (0, 0.25), "gain": (1, 0.25), "factor": (1, 0.25)}
#: PyTorch may keep a scan's running value in bf16, which strays further than any useful tolerance.
DRIFTING = ("1/90", "1/93")


def _input(program: Program, parameter: heddle.Parameter, sizes: Mapping[str, int], device: str) -> Any:
    shape = [int(each) if each.isdigit() else sizes[each] for each in parameter.shape]
    if parameter.type == "bool":
        return torch.randint(2, shape, dtype=torch.bool, device=device)
    mean, deviation = {**SPREADS, **program.spreads}.get(parameter.name, (0, 1))
    if parameter.name == "F":
        deviation = (math.prod(shape) / sizes.get("K", shape[0])) ** -0.5
    return torch.empty(shape, dtype=TYPES[parameter.type], device=device).normal_(mean, deviation)


def problem_at(program: Program, sizes: Mapping[str, int], device: str) -> Problem:
    """The first peer is PyTorch eager."""
    kernel = heddle.Kernel.from_file(program.file, kernel=program.kernel, cache=":none:")
    *parameters, output = kernel.parameters
    inputs = {each.name: _input(program, each, sizes, device) for each in parameters}
    shape = kernel.output_shapes(**inputs)[output.name]
    tensors = {**inputs, output.name: torch.empty(shape, dtype=TYPES[output.type], device=device)}
    eager = EQUIVALENTS[program.key]

    def expected() -> Any:
        with in_full_precision():
            return eager(*(each.float() for each in inputs.values())).float()

    is_checked = program.key not in DRIFTING
    peers = [Peer("PyTorch eager", lambda t: eager(*(t[name] for name in inputs)), is_checked)]
    if device == "cuda":
        # Problems share functions, and after a few shapes one would silently run uncompiled.
        torch.compiler.reset()
        compiled = torch.compile(eager, dynamic=False)
        peers.append(Peer("torch.compile", lambda t: compiled(*(t[name] for name in inputs)), is_checked))
    tolerance = 0.01 if output.type == "bf16" else 0
    return Problem(program.file, tensors, expected, tolerance, peers, options={"kernel": program.kernel}, by_row=False)


def problem(key: str) -> Problem:
    torch.backends.cudnn.benchmark = True
    return problem_at(PROGRAMS[key], PROGRAMS[key].sizes, "cuda")
