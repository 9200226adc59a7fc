"""Derived gradients: right against finite differences, right once compiled, and refused where there is none."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from catalogue import PROGRAMS, Program, parse_sizes
from differences import REALS, check_against_differences, derive, evaluate, in_f64, inputs_for
from generator import generate
from sample_sizes import SIZES
from tool import Tool, ToolError

ToolFor = Callable[[str | Path], Tool]
SOURCES = Path(__file__).parents[2]
NO_GRADIENT = "has no gradient(: it reaches|: no output|, since it is sparse)|no floating-point input"


def is_real(source: str) -> bool:
    """Whether a floating-point tensor goes in, and a value comes out."""
    inputs, outputs = re.findall(r"kernel \w+\((.*?)\)\s*-> \((.*?)\) {", source, re.DOTALL)[0]
    return all(re.search(rf": ({'|'.join(REALS)}){end}", part) for part, end in ((inputs, r"\["), (outputs, "")))


SAMPLES = [name for name in SIZES if is_real((SOURCES / "samples" / f"{name}.hd").read_text())]
# The evaluator tries each term of a keyed sum at each point.
SMALLER = {"attention_paged": "P=9 M=3 D=16", "attention_paged_fp8": "P=9 M=3 D=16"}
CATALOGUE = [
    pytest.param(each, id=each.name) for each in PROGRAMS if is_real(each.source) and "bits(" not in each.source
]


def sizes_of(sample: str) -> dict[str, int]:
    return parse_sizes(f"{SIZES[sample]} {SMALLER.get(sample, '')}")


def differentiable(tool: Tool) -> Tool:
    try:
        derive(tool)
    except ToolError as fault:
        if re.search(NO_GRADIENT, fault.message):
            pytest.skip("it has no gradient")
    return tool


def check_compiled(tool: Tool, device: str, sizes: dict[str, int], ranges: dict[str, tuple[int, int]]) -> None:
    """In the program's own types. The backward kernel gets what the forward one saves."""
    derived, report = derive(tool)
    inputs = inputs_for(tool, sizes, ranges, is_positive=False)
    saved = evaluate(derived, report["forward"], sizes, inputs)
    for name, want in evaluate(tool, "", sizes, inputs).items():
        np.testing.assert_array_equal(saved[name], want, err_msg=name)
    derived.verify(device, sizes, "-k", report["forward"], inputs=inputs)
    given = inputs | {name: np.atleast_1d(saved[name]) for name in report["saved"]}
    derived.verify(device, sizes, "-k", report["backward"], inputs=given)


@pytest.mark.spread(2)
@pytest.mark.parametrize("sample", SAMPLES)
def test_sample_against_differences(tool_for: ToolFor, folder: Path, sample: str) -> None:
    for path in [*(SOURCES / "samples").glob("*.hd"), SOURCES / "library/nn.hd"]:
        (folder / path.name).write_text(in_f64(path.read_text()).replace("heddle/nn.hd", "nn.hd"))
    check_against_differences(tool_for(folder / f"{sample}.hd"), sizes_of(sample))


@pytest.mark.spread(4)
@pytest.mark.parametrize("program", CATALOGUE)
def test_catalogue_against_differences(tool_for: ToolFor, program: Program) -> None:
    check_against_differences(differentiable(tool_for(in_f64(program.source))), program.small[0], program.ranges)


def test_generated_against_differences(tool_for: ToolFor, seed: int) -> None:
    source, sizes = generate(seed)
    print(source)
    check_against_differences(differentiable(tool_for(in_f64(source))), sizes)


@pytest.mark.spread(5)
@pytest.mark.parametrize("sample", SAMPLES)
def test_sample_compiled(tool_for: ToolFor, samples: Path, device: str, sample: str) -> None:
    check_compiled(tool_for(samples / f"{sample}.hd"), device, sizes_of(sample), {})


@pytest.mark.spread(12)
@pytest.mark.parametrize("program", CATALOGUE)
def test_catalogue_compiled(tool_for: ToolFor, device: str, program: Program) -> None:
    check_compiled(differentiable(tool_for(program.source)), device, program.small[0], program.ranges)


def gradient_of(tool_for: ToolFor, body: str, x: list[float], output: str = "y: f32[N]") -> Any:
    derived, report = derive(tool_for(f"kernel f(x: f32[N]) -> ({output}) {{ {body} }}"))
    given = {"x": np.float32(x)}
    given |= evaluate(derived, report["forward"], {}, given)
    return evaluate(derived, report["backward"], {}, given | {"dy": np.ones_like(given["y"])})["dx"]


NAN, INF = np.nan, np.inf


@pytest.mark.parametrize(
    ("body", "x", "want"),
    [
        ("y[i] = if x[i] > 0 then log(x[i]) else 0", [0, -1, 2, NAN], [0, 0, 0.5, 0]),
        ("t[i] = sqrt(x[i])  u[i] = 2 * t[i]  y[i] = if x[i] > 0 then u[i] else 0", [0, -1, 4], [0, 0, 0.5]),
        (
            "t[i] = 1 / x[i]  y[i] = (if i == 0 then t[i] else 0) + (if i == 1 then t[i] else 0)",
            [1, 2, 0],
            [-1, -0.25, 0],
        ),
        ("t[j] = log(x[j])  y[i] = sum[j where j < i](t[j])", [1, 2, 0], [2, 0.5, 0]),
        ("y[i] = sum[j where j < 2](x[j] * x[j])", [1, 2, NAN], [6, 12, 0]),
        ("y[i] = log(x[i + 1] ?? 1)", [0, 2, 4], [0, 0.5, 0.25]),
        ("y[i] = x[i + 2] ?? (3 * x[i])", [1, 1, 1], [0, 3, 4]),
        ("y[i] = max[j](x[j])", [1, 3, 3], [0, 3, 0]),
        ("y[i] = min[j where j > 5](x[j])", [1, 3], [0, 0]),
        ("y[i] = max[a < 2, b < 2](x[2 * a + b])", [1, 5, 5, 0], [0, 4, 0, 0]),
        ("y[i] = max(x[i], 1) + 10 * min(1, x[i])", [0, 1, 2], [10, 1, 1]),
        ("y[i] = prod[j](x[j]) / N", [2, 0, 5], [0, 10, 0]),
        ("y[i] = prod[j](x[j]) / N", [2, 0, 0], [0, 0, 0]),
        ("y[i] = prod[j](x[j]) / N", [2, 4, 5], [20, 10, 8]),
        ("y[i] = sigmoid(x[i]) + silu(x[i]) + softplus(x[i]) + 3 / (2 + exp(-x[i]))", [-200, 200], [0, 2]),
        ("y[i] = gelu(x[i]) + gelu_tanh(x[i]) + abs(x[i])", [-1e6, 0, 1e6], [-1, 1, 3]),
        ("y[i] = x[i] ** 2.5 + x[i] ** (0 * x[i]) + x[i] % 3 + floor(x[i])", [0, 4], [1, 21]),
        ("y[i] = sum[j](softmax[j](x[j]) * j)", [-INF, -INF], [0, 0]),
    ],
)
def test_edges(tool_for: ToolFor, body: str, x: list[float], want: list[float]) -> None:
    np.testing.assert_allclose(gradient_of(tool_for, body, x), want, atol=1e-5)


@pytest.mark.parametrize("cast", ["f64", "f32"])
def test_a_recurrence_keeps_the_type_that_a_cast_gave_it(tool_for: ToolFor, cast: str) -> None:
    body = f"h[i] = 1001 * (h[i - 1] ?? 1) + {cast}(n[i] + 1)  y[i] = h[i] / 1e27 + x[i]"
    check_against_differences(tool_for(f"kernel f(x: f64[N], n: i32[N]) -> (y: f64[N]) {{ {body} }}"), {"N": 9})


def test_a_long_or_much_shared_expression_stays_short(tool_for: ToolFor) -> None:
    defs = "def f0(v) = sin(v) * v\n" + "".join(f"def f{n + 1}(v) = f{n}(f{n}(v))\n" for n in range(6))
    tool = tool_for(defs + "kernel f(x: f64[N]) -> (y: f64[N]) { y[i] = f6(x[i])" + " + x[i] * x[i]" * 3000 + " }")
    assert len(derive(tool)[1]["source"]) < 200_000
    check_against_differences(tool, {"N": 5})


def test_attention_saves_only_a_log_sum(tool_for: ToolFor, samples: Path) -> None:
    derived, report = derive(tool_for(samples / "attention_causal.hd"))
    assert (report["wrt"], report["saved"]) == (["Q", "K", "V"], ["O", "p_lse"])
    assert "dQ[b, h, i, d] = sum[j where j <= i + T - S](" in report["source"]
    sizes = {"B": 4, "H": 16, "S": 4096, "T": 4096, "D": 128}
    assert len(derived.explain(sizes, "-k", report["forward"], "--require-fast")["launches"]) == 1
    # There is room for the totals of dQ, and not for the scores.
    assert derived.explain(sizes, "-k", report["backward"], "--require-fast")["workspace_bytes"] < 2**27 + 2**24


def test_only_what_is_asked_for(tool_for: ToolFor, samples: Path) -> None:
    derived, report = derive(tool_for(samples / "rmsnorm.hd"), "--wrt", "eps,gain")
    assert "-> (deps: f32, dgain: bf16[C])" in derived.source
    assert report["wrt"] == ["eps", "gain"]


@pytest.mark.parametrize(
    ("body", "wrt", "message"),
    [
        ("y[i] = floor(x[i])", "", "2:8: error: 'x' has no gradient: it reaches the outputs only through steps"),
        ("y[i] = w[i] * (x[i] > 0)", "x", "2:21: error: 'x' has no gradient"),
        ("y[i] = x[i] * n[i]", "n", "2:15: error: 'n' has no gradient, since it is i32"),
        ("y[i] = x[i]", "w", "'w' has no gradient: no output of 'f' depends on it"),
        ("y[i] = x[i] + from_bits(bits(x[i]) & 255)", "", "2:15: error: a value that is made of another's bits"),
        ("y[i] = x[i]", "X", "no input named 'X'; did you mean 'x'"),
        ("y[i] = x[i]", "y", "no input named 'y'"),
        ("y[i] = x[i]", "x,x", "asked for twice"),
    ],
)
def test_refusals(tool_for: ToolFor, body: str, wrt: str, message: str) -> None:
    tool = tool_for(f"kernel f(x: f32[N], w: f32[N], n: i32[N]) -> (y: f32[N]) {{\n{body} }}")
    with pytest.raises(ToolError, match=message):
        derive(tool, *(["--wrt", wrt] if wrt else []))


@pytest.mark.parametrize(("function", "saved"), [("relu", "bool"), ("gelu", "bf16")])
def test_a_product_is_not_saved_wide(tool_for: ToolFor, function: str, saved: str) -> None:
    tool = tool_for(f"""kernel f(X: bf16[M, K], W: bf16[N, K], b: f32[N]) -> (Y: bf16[M, N]) {{
  Y[m, n] = {function}(sum[k](X[m, k] * W[n, k]) + b[n])
}}""")
    source = derive(tool)[0].source
    assert "f32[M, N]" not in source
    assert re.search(rf"Y_sum\w+: {saved}\[M, N\]", source)
