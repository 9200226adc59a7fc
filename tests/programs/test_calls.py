"""Kernels that call kernels, and files that import files."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import pytest
from tool import Tool, ToolError

import heddle

PARTS = """
def twice(v) = 2 * v
kernel scale(x: f32[N], by: f32 = 3) -> (y: f32[N], total: f32) {
  y[i] = by * x[i]
  total = sum[i](y[i]) }
kernel window(x: f32[N], start: i32) -> (y: f32[K]) { y[i] = x[start + i] }
kernel steps(x: f32[N + 1]) -> (y: f32[N]) { y[i < N] = twice(x[i + 1] - x[i]) }
"""
X = np.float32([1, 2, 4, 8, 16])


def program(body: str, outputs: str = "y: f32[N]") -> str:
    return f'import "parts.hd"\nkernel f(x: f32[N], n: i32 = 1) -> ({outputs}) {{\n{body}\n}}'


@pytest.fixture(autouse=True)
def parts(folder: Path) -> None:
    (folder / "parts.hd").write_text(PARTS)


@pytest.mark.parametrize(
    ("body", "outputs", "want"),
    [
        ("y, _ = scale(x)", "y: f32[N]", 3 * X),
        ("_, y = scale(by = n + N, x = x)", "y: f32", 6 * X.sum()),
        ("y, _ = scale(t, s)  t, s = scale(x, 1)", "y: f32[N]", X * X.sum()),
        ("y, _ = scale(x, max[i](x[i]));", "y: f64[N]", 16 * X),
        ("y = window(x, n)", "y: f32[N - 2]", X[1:4]),
        ("w = window(x, 2, K = 2)  y = w[0] + twice(w[1])", "y: f32", 20),
        ("d = steps(x)  y = steps(d)", "y: f32[N - 2]", 4 * X[:3]),
        ("ones[i] = 1.0  t, _ = scale(ones)  y[i] = t[i] * x[i]", "y: f32[N]", 3 * X),
        ("y = twice(n)", "y: f32", 2),
    ],
)
def test_values(tool_for: Callable[[str], Tool], device: str, body: str, outputs: str, want: object) -> None:
    tool = tool_for(program(body, outputs))
    for where in (device, "reference"):
        np.testing.assert_array_equal(tool.run(where, {}, {"x": X}, ["y"])["y"], want)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("y = scale(x)", "3:5: error: 'scale' gives 2 results, not 1"),
        ("y, _ = scal(x)", "unknown kernel 'scal'.*did you mean 'scale'"),
        ("y, _ = twice(x)", "'twice' is a function"),
        ("y[i] = 1 + steps(x[i])", "'steps' is a kernel"),
        ("y[i] = 1 + steps(x)", "'steps' is a kernel"),
        ("t[i, j] = x[i] * x[j]  y, _ = scale(t)", r"'t' has 2 dimensions, but 'x' is f32\[N\]"),
        ("t[i] = bf16(x[i])  y, _ = scale(t)", "'t' is bf16, but 'x' of 'scale' is f32.*cast it"),
        ("y, _ = scale(2 * x)", "must be a tensor's bare name"),
        ("y, _ = scale(x, 1, 2)", "takes 2 arguments, not 3"),
        ("y, _ = scale(x, 1, by = 2)", "'by' is given twice"),
        ("y, _ = scale(x, bye = 2)", "no input or size named 'bye'.*did you mean 'by'"),
        ("y = window(x)", "needs an argument for 'start: i32'"),
        ("y = window(x, 0.5)", "'start' is i32, but its argument is floating point"),
        ("w = window(x, 0)  y[i] = x[i] + w[0]", "nothing gives the size 'K' of 'window' a value"),
        (
            "y = window(x, 1)",
            r"parts.hd:6:\d+: error: this read of 'x' can be out of range.*3:5: note: in this call",
        ),
        ("y = window(x, i32(x[0]))", "'start' keeps a read of 'window' in range"),
        ("y = steps(x)", "dimension 0 of 'y' is N, but must be N - 1"),
        ("t[i] = x[i] + y[i]  y, _ = scale(t)", "passes through a call"),
        ("y = f(x)", "'f' calls itself"),
        ("x, _ = scale(x)  y[i] = 1", "'x' is an input"),
    ],
)
def test_bad_calls(tool_for: Callable[[str], Tool], body: str, message: str) -> None:
    with pytest.raises(ToolError, match="(?s)" + message):
        tool_for(program(body)).call("check", {"N": 5})


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({}, r"program.hd:1:8: error: .*a.hd.*No such file"),
        ({"a.hd/b.hd": ""}, "not a plain file"),
        ({"a.hd": 'import "b.hd"', "b.hd": 'import "./a.hd"'}, r"b.hd:1:8: .*cycle.*a.hd:1:8: note: imported here"),
        ({"a.hd": 'import "heddle/n.hd"'}, "has no file 'heddle/n.hd'.*it has heddle/nn.hd"),
        ({"a.hd": 'import "b.hd'}, "not closed"),
        ({"a.hd": PARTS}, r"two imports define 'scale'.*a.hd:3:8: note.*parts.hd:3:8: note"),
    ],
)
def test_bad_imports(tool_for: Callable[[str], Tool], folder: Path, files: dict[str, str], message: str) -> None:
    for name, text in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)
    with pytest.raises(ToolError, match="(?s)" + message):
        tool_for('import "a.hd"\n' + program("y, _ = scale(x)")).call("check", {})


def test_calls_that_double_at_each_level_are_refused(tool_for: Callable[[str], Tool]) -> None:
    head = "(x: f32[N]) -> (y: f32[N])"
    levels = [f"kernel k{n + 1}{head} {{ t = k{n}(x)  y = k{n}(t) }}" for n in range(50)]
    with pytest.raises(ToolError, match="too many equations once calls are inlined"):
        tool_for("\n".join([f"kernel k0{head} {{ y[i] = x[i] + 1 }}", *levels])).call("check", {})


def test_imports_are_relative_read_once_and_yield_to_the_importer(
    tool_for: Callable[[str], Tool], folder: Path
) -> None:
    (folder / "my parts").mkdir()
    (folder / "my parts/a.hd").write_bytes(b'\xef\xbb\xbfimport "../parts.hd"\r\ndef four(v) = twice(twice(v))\r\n')
    tool = tool_for(
        'import "my parts/a.hd"\ndef twice(v) = -v\n' + program("t, _ = scale(x)  y[i] = twice(four(t[i]))")
    )
    np.testing.assert_array_equal(tool.reference({}, {"x": X}, ["y"])["y"], -12 * X)


def test_a_changed_import_is_not_served_from_the_cache(folder: Path) -> None:
    (folder / "top.hd").write_text(program("y, _ = scale(x)"))
    for factor in (3, 5):
        (folder / "parts.hd").write_text(PARTS.replace("= 3", f"= {factor}"))
        np.testing.assert_array_equal(heddle.Kernel.from_file(folder / "top.hd")(X), factor * X)


def test_calls_cost_nothing(tool_for: Callable[[str], Tool]) -> None:
    called = tool_for(program("t, _ = scale(x)  y, _ = scale(t, 5)")).call("compile", {"N": 4096})
    assert called == tool_for(program("t[i] = 3 * x[i]  y[i] = 5 * t[i]")).call("compile", {"N": 4096})


def test_a_depfile_lists_the_imports(tool_for: Callable[[str], Tool], folder: Path) -> None:
    (folder / "parts.hd").rename(folder / "my $ #parts.hd")
    tool = tool_for('import "heddle/nn.hd"\n' + program("y, _ = scale(x)").replace("parts", "my $ #parts"))
    for _ in range(2):
        tool.call("compile", {}, "-o", "f.ptx", "--depfile", "f.d")
    assert (folder / "f.d").read_text().splitlines() == [
        f"{folder}/f.ptx: \\",
        f"  {folder}/program.hd \\",
        f"  {folder}/my\\ $$\\ \\#parts.hd",
    ]
    (folder / "Makefile").write_text("all: \\\n  f.ptx\n\ttouch all\n")
    with pytest.raises(ToolError, match="would replace a file of another kind"):
        tool.call("compile", {}, "-o", "f.ptx", "--depfile", "Makefile")


@pytest.mark.parametrize("body", ["len[b] = cu[b + 1] - cu[b]", "len[r] = n[r]\n n[b] = cu[b + 1] - cu[b]"])
def test_the_hint_for_offsets_shows_the_cure(tool_for: Callable[[str], Tool], body: str) -> None:
    source = f"kernel f(cu: i32[B + 1]) -> (len: i32[B]) {{ {body} }}"
    with pytest.raises(ToolError, match="to use only the first B of 'cu', write 'b < B'"):
        tool_for(source).call("check", {})
    cured = tool_for(source.replace("[b] =", "[b < B] ="))
    assert cured.reference({}, {"cu": np.int32([0, 3, 7])}, ["len"])["len"].tolist() == [3, 4]
