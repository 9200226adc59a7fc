"""Inputs that have no file are filled by what the program uses them for."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from command import Tool

Filled = Callable[..., Any]


@pytest.fixture
def filled(heddle: Tool) -> Filled:
    def values(source: str, name: str, kind: str = "i64", **sizes: int) -> Any:
        """Adds an output that copies the input, which is no use of it."""
        declared = re.search(rf"\b{name}: \w+\[(.*?)\]", source)
        assert declared
        indices = ", ".join(f"i{d}" for d in range(declared[1].count(",") + 1))
        head, _, tail = source.rpartition("}")
        head = re.sub(r"->\s*\(", f"-> (copy: {kind}[{declared[1]}], ", head)
        Path("copy.hd").write_text(f"{head}\ncopy[{indices}] = {name}[{indices}] }}{tail}")
        defines = " ".join(f"-D {size}={value}" for size, value in sizes.items())
        heddle(f"run copy.hd {defines} --device reference --out copy=copy.npy")
        return np.load("copy.npy")

    return values


def over(inputs: str, value: str) -> str:
    return f"kernel f(x: f32[N], {inputs}) -> (y: f32[B]) {{ {value} }}"


@pytest.mark.parametrize("sample", ["smith_waterman", "needleman_wunsch"])
def test_alignments(filled: Filled, samples: Path, sample: str) -> None:
    source, sizes = (samples / f"{sample}.hd").read_text(), {"M": 3, "B": 40, "N": 80, "A": 20}
    assert set(filled(source, "len", **sizes)) <= set(range(70, 81))
    assert set(filled(source, "db", **sizes).flat) == set(range(20))
    assert abs(filled(source, "score", **sizes)).max() <= 8


def test_keys(filled: Filled, samples: Path) -> None:
    assert set(filled((samples / "histogram.hd").read_text(), "x", N=2000, BINS=100)) == set(range(100))


def test_pages(filled: Filled) -> None:
    source = """kernel f(K: f32[P, 16], table: i32[B, M], len: i32[B]) -> (y: f32[B]) {
      s[b, j < M * 16] = K[table[b, j // 16], j % 16] ?? 0
      y[b] = sum[j where j < len[b]](s[b, j]) }"""
    pages = filled(source, "table", P=60, B=6, M=10).flatten()
    assert sorted(pages) == list(range(60)) != list(pages)
    assert set(filled(source, "len", P=60, B=6, M=10)) <= set(range(140, 161))


@pytest.mark.parametrize(
    ("equations", "low", "high"),
    [
        ("y[b] = sum[j where j <= n[b]](x[j])", 700, 799),
        ("y[b] = sum[j](if j >= n[b] then 0 else x[j]) + sum[j where j < n[b]](x[j])", 700, 800),
        ("y[b] = sum[j where j < 8 * n[b]](x[j])", 87, 100),
        ("y[b] = sum[i < 101, j where j <= i + n[b]](x[j])", 612, 699),
        ("m[b] = min(n[b], 9999) - 1\n y[b] = sum[j where j <= m[b]](x[j])", 700, 800),
        ("y[b] = sum[j where j >= n[b]](x[j])", 0, 100),
        ("y[b] = x[n[b] // 4] ?? 0", 0, 3199),
        ("y[b] = sum[j < 301](x[n[b] + j] ?? 0)", 0, 499),
        ("s[b] = (s[b - 1] ?? 0) + n[b]\n y[b] = sum[j where s[b] - n[b] <= j < s[b]](x[j])", 14, 16),
        ("y[b] = x[0] * n[b] + (n[b] > 3)", -8, 7),
    ],
)
def test_ranges(filled: Filled, equations: str, low: int, high: int) -> None:
    values = filled(over("n: i32[B]", equations), "n", N=800, B=50)
    assert low <= values.min() and values.max() <= high and np.ptp(values) >= (high - low) * 0.7


@pytest.mark.parametrize(
    ("shape", "equations"),
    [
        ("B + 1", "y[b < B] = sum[j where n[b] <= j < n[b + 1]](x[j])"),
        ("B", "y[b] = sum[j where (n[b - 1] ?? 0) <= j < n[b]](x[j])"),
        ("B + 1", "s[j < N] = max[b where n[b] <= j](n[b])\n y[b] = sum[i, j where s[i] <= j <= i](x[j])"),
        ("B + 1", "y[b < B] = sum[j < 120 where j < n[b + 1] - n[b]](x[n[b] + j] ?? 0)"),
    ],
)
def test_offsets(filled: Filled, shape: str, equations: str) -> None:
    offsets = filled(over(f"n: i32[{shape}]", equations), "n", N=800, B=8)
    lengths = np.diff(offsets, prepend=0) if shape == "B" else np.diff(offsets)
    assert lengths.sum() == offsets[-1] and 680 <= offsets[-1] <= 800
    assert lengths.min() > 50 and len(set(lengths)) > 1


@pytest.mark.parametrize(
    ("kind", "value"),
    [("i32", "(n[b] >> 4 * (j % 8)) & 15"), ("u8", "n[b] // 16 % 16"), ("i8", "n[b]"), ("u8", "n[b] - 128")],
)
def test_packed_and_quantised_weights(filled: Filled, kind: str, value: str) -> None:
    values = filled(over(f"n: {kind}[B]", f"y[b] = sum[j](x[j] * ({value}))"), "n", N=8, B=400)
    assert all(150 < (values >> bit & 1).sum() < 250 for bit in range(int(kind[1:])))
    assert len(set(values)) > 150


@pytest.mark.parametrize(("factor", "deviation"), [("tanh(x[j])", 1 / 20), ("x[j]", 1)])
def test_later_weights_keep_values_at_their_size(filled: Filled, factor: str, deviation: float) -> None:
    weights = filled(over("W: f32[B, N]", f"y[b] = sum[j]({factor} * W[b, j])"), "W", "f32", N=400, B=5)
    assert weights.std() == pytest.approx(deviation, rel=0.1)
