"""Checks a derived gradient against finite differences, in f64 on the reference evaluator."""

import json
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
from catalogue import Sizes
from tool import Tool, ToolError

import heddle

REALS = ("f64", "f32", "tf32", "f16", "bf16", "e4m3", "e5m2")
RANGES = {"bool": (0, 1), "b1": (0, 1), "i4": (-8, 7), "u4": (0, 15), "u8": (0, 7)}
Arrays = dict[str, Any]


def in_f64(source: str) -> str:
    return re.sub(rf"\b({'|'.join(REALS)})\b", "f64", source).replace("] sparse", "]")


def derive(tool: Tool, *flags: str) -> tuple[Tool, dict[str, Any]]:
    """The tool on the derived file, and the report."""
    report = json.loads(tool.call("grad", {}, "--json", *flags))
    (file := tool.folder / "derived.hd").write_text(report["source"])
    return Tool(tool.binary.parents[1], tool.folder, file), report


def parameters_of(tool: Tool, kernel: str = "") -> list[heddle.Parameter]:
    return heddle.Kernel.from_file(tool.file, kernel=kernel).parameters


def evaluate(tool: Tool, kernel: str, sizes: Sizes, given: Arrays) -> Arrays:
    parameters = parameters_of(tool, kernel)
    inputs = {each.name: np.atleast_1d(given[each.name]) for each in parameters if each.shape and not each.is_output}
    scalars = {each.name: 2 for each in parameters if not (each.shape or each.is_output) and each.default is None}
    outputs = [each.name for each in parameters if each.is_output]
    return tool.run("reference", scalars | sizes, inputs, outputs, *(["-k", kernel] if kernel else []))


def inputs_for(tool: Tool, sizes: Sizes, ranges: Mapping[str, tuple[int, int]], is_positive: bool) -> Arrays:
    random, inputs = np.random.default_rng(0), {}
    for each in parameters_of(tool):
        shape = [eval(extent, {}, dict(sizes)) for extent in each.shape]
        low, high = ranges.get(each.name, RANGES.get(each.type, (-1, 12)))
        if each.is_output or not shape:
            continue
        if each.type not in REALS:
            inputs[each.name] = random.integers(low, high + 1, shape)
        else:
            # Small, so that long chains of products stay smooth.
            inputs[each.name] = random.uniform(0.25, 0.75, shape) if is_positive else random.normal(0, 0.4, shape)
        if each.is_sparse:
            inputs[each.name] *= np.arange(shape[-1]) % 4 < 2
    return inputs


def shrunk(tool: Tool, sizes: Sizes) -> Sizes:
    """The evaluator has no tiles, so small sizes tell as much, unless the program refuses them."""
    small = {name: min(size, 12 + size % 8) for name, size in sizes.items()}
    try:
        tool.call("check", small)
    except ToolError:
        return sizes
    return small


def check_against_differences(tool: Tool, sizes: Sizes, ranges: Mapping[str, tuple[int, int]] | None = None) -> None:
    """Along a random direction for each input. Those that get no gradient must not move the outputs."""
    derived, report = derive(tool)
    print(report["source"])
    sizes = shrunk(tool, sizes)
    for is_positive in (False, True):
        inputs = inputs_for(tool, sizes, ranges or {}, is_positive)
        outputs = evaluate(tool, "", sizes, inputs)
        if not any(np.isnan(each).any() for each in outputs.values()):
            break
    saved = evaluate(derived, report["forward"], sizes, inputs)
    for name, want in outputs.items():
        np.testing.assert_allclose(saved[name], want, rtol=1e-12, atol=1e-12, err_msg=name)

    random = np.random.default_rng(1)
    weights = {
        name: random.normal(size=each.shape) * np.isfinite(each)
        for name, each in outputs.items()
        if each.dtype.kind == "f"
    }
    seeds = [each.name for each in parameters_of(derived, report["backward"]) if not each.is_output][-len(weights) :]
    results = evaluate(
        derived, report["backward"], sizes, inputs | saved | dict(zip(seeds, weights.values(), strict=True))
    )
    gradients = dict(zip(report["wrt"], results.values(), strict=True))

    def difference(name: str, direction: Any, step: float) -> float:
        up, down = (evaluate(tool, "", sizes, inputs | {name: inputs[name] + by * direction}) for by in (step, -step))
        with np.errstate(invalid="ignore"):
            return sum(np.sum((up[out] - down[out]) * w, where=w != 0) for out, w in weights.items()) / (2 * step)

    noise = 1e-7 * sum(np.linalg.norm(outputs[name][w != 0]) for name, w in weights.items())
    for name, values in inputs.items():
        if values.dtype.kind != "f":
            continue
        direction = random.normal(size=values.shape)
        terms = gradients.get(name, 0) * direction
        assert np.isfinite(terms).all(), name
        errors = []
        # A step that crosses a kink is wrong, and a shorter one is less likely to.
        for step in (1e-6, 1e-8):
            errors.append(abs(difference(name, direction, step) - terms.sum()))
            if errors[-1] <= 1e-5 * np.linalg.norm(terms) + noise:
                break
        else:
            raise AssertionError(f"the gradient of {name} is {terms.sum()} along a direction, and off by {errors}")
