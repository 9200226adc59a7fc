"""Two-dimensional recurrences, under schedules that take each path of the generator."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from runs import Program, integers

pytestmark = pytest.mark.usefixtures("folder")

# One pass and several, with and without pairs, rounds and steps that are written out.
PLAIN = ["tile=8x12x2 warps=2 pack=0", "tile=4x4 warps=1 group=2 pack=0"]
PACKED = ["tile=32x4 warps=2 group=3 pack=1", "tile=2x8 warps=2 pack=1", "tile=8x4x4 warps=1 group=2 pack=1"]


def letters(*shape: int) -> Any:
    return integers(0, 5, *shape, dtype=np.uint8)


def database(query: int = 45, count: int = 21, longest: int = 50) -> dict[str, Any]:
    """Some letters have no score, and some lengths are outside the rows."""
    lengths = integers(1, longest, count)
    lengths[4:20] = integers(longest * 3 // 4, longest, len(lengths[4:20]))
    lengths[:4] = [0, longest, -3, longest + 9][:count]
    score = integers(-4, 2, 5, 5, dtype=np.int8) + 6 * np.eye(5, dtype=np.int8)
    return {"q": letters(query), "db": letters(count, longest), "len": lengths, "score": score}


@pytest.mark.parametrize(("sample", "output"), [("smith_waterman", "best"), ("needleman_wunsch", "total")])
def test_alignments(root: Path, samples: Path, sample: str, output: str) -> None:
    program = Program(root, samples / f"{sample}.hd", database())
    assert "wavefront" in program.forms()
    program.check(output, *PLAIN, *PACKED)
    Program(root, samples / f"{sample}.hd", database(), "--arch sm_80").check(output)


@pytest.mark.parametrize("sizes", [(0, 3, 5), (1, 1, 1), (7, 0, 5), (7, 3, 0)])
def test_tiny_and_empty_sizes(root: Path, samples: Path, sizes: tuple[int, int, int]) -> None:
    inputs = database(sizes[0], sizes[1], max(sizes[2], 1))
    Program(root, samples / "smith_waterman.hd", {**inputs, "db": letters(*sizes[1:])}).check("best")


def test_edit_distance_and_time_warping(root: Path, samples: Path) -> None:
    words = {"a": letters(9, 30), "c": letters(9, 37)}
    Program(root, samples / "edit_distance.hd", words).check("distance", *PLAIN, *PACKED)
    Program(root, samples / "time_warping.hd", {"x": words["a"], "y": words["c"]}).check("cost", *PLAIN)


def test_a_stored_matrix_with_long_steps_in_both_directions(root: Path) -> None:
    source = """kernel f(x: i32[M, B, N]) -> (S: i64[M, B, N], total: i64[B]) {
      S[i, b, j] = ((S[i + 2, b, j - 1] ?? j) + (S[i, b, j - 3] ?? 1) * (S[i + 1, b, j] ?? 0) + x[i, b, j]) % 1009
      total[b] = sum[i, j where i != j](S[i, b, j])
    }"""
    program = Program(root, source, {"x": integers(-9, 9, 11, 5, 35)})
    assert program.forms() == ["wavefront"]
    program.check("S total", *PLAIN)


def test_readers_of_a_row_a_column_and_a_cell(root: Path) -> None:
    source = """kernel f(x: i8[B, C, M, N], m: i32[B]) -> (row: i32[B, C], column: i32[B, C], cell: i32[B, C]) {
      H[b, c, i, j] = max(H[b, c, i - 1, j] ?? -5, H[b, c, i, j - 1] ?? -7) + x[b, c, i, j]
      row[b, c] = max[j](H[b, c, M - 1, j])
      column[b, c] = min[i where i < m[b]](H[b, c, i, N - 1] + 3)
      cell[b, c] = H[b, c, m[b], 2] ?? 99
    }"""
    inputs = {"x": integers(-128, 127, 4, 3, 9, 21), "m": np.array([0, 9, 4, -1])}
    Program(root, source, inputs).check("row column cell", *PLAIN, *PACKED)


@pytest.mark.parametrize("sign", [1, -1])
def test_packing_is_exact_around_the_ends_of_16_bits(root: Path, sign: int) -> None:
    """Each problem climbs to another height, on either side of the limit, and comes back."""
    source = """kernel f(x: i8[B, M], y: i8[B, N]) -> (last: i32[B], high: i32[B], low: i32[B]) {
      H[b, i, j] = EXTREME((H[b, i - 1, j] ?? 0) + x[b, i], (H[b, i, j - 1] ?? 0) + y[b, j])
      last[b] = H[b, M - 1, N - 1]
      high[b] = max[i, j](H[b, i, j])
      low[b] = min[i, j](H[b, i, j])
    }""".replace("EXTREME", "max" if sign > 0 else "min")
    heights = [100, 24000, 25000, *range(32765, 32771), 33000, 5]
    climb = np.diff(np.minimum(127 * np.arange(261), np.array(heights)[:, None]))
    long, short = sign * np.hstack([climb, -climb[:, :20]]), np.zeros((len(heights), 6), np.int8)
    for x, y in ((long, short), (short, long)):
        program = Program(root, source, {"x": x, "y": y})
        program.check(
            "last high low", "tile=32x8 warps=1 pack=1", "tile=2x4 warps=1 pack=1", "tile=8x4x4 warps=1 pack=1"
        )
        assert list(sign * program.run("high" if sign > 0 else "low")) == heights


def test_costs_too_large_for_16_bits_are_not_packed(root: Path, samples: Path) -> None:
    program = Program(root, samples / "needleman_wunsch.hd", database(), "-D gap=40000")
    assert "pack=1" not in program.command("configs")
    program.check("total")


def test_scores_equal_biopythons(root: Path, samples: Path) -> None:
    align = pytest.importorskip("Bio.Align")
    blosum = pytest.importorskip("Bio.Align.substitution_matrices").load("BLOSUM62")
    query, subjects = integers(0, 23, 70), integers(0, 23, 12, 90)
    subjects[1, 5:35], subjects[1, 42:82], subjects[2, :60] = query[:30], query[30:], np.delete(query, range(20, 30))
    lengths = np.array([1, 90, 90, *integers(1, 90, 9)])
    inputs = {"q": query, "db": subjects, "len": lengths, "score": np.array(blosum)}

    def scores(mode: str, first: int, further: int) -> list[float]:
        aligner = align.PairwiseAligner(
            mode=mode, substitution_matrix=blosum, open_gap_score=-first, extend_gap_score=-further
        )
        alphabet = np.array(list(blosum.alphabet))
        return [
            aligner.score("".join(alphabet[query]), "".join(alphabet[subject[:length]]))
            for subject, length in zip(subjects, lengths, strict=True)
        ]

    assert list(Program(root, samples / "smith_waterman.hd", inputs).run("best")) == scores("local", 11, 1)
    assert list(Program(root, samples / "needleman_wunsch.hd", inputs).run("total")) == scores("global", 4, 4)


def test_the_disassembly_has_dpx_instructions(root: Path, samples: Path) -> None:
    folders = [str(folder) for folder in Path(sys.prefix).glob("lib/*/site-packages/nvidia/cu13/bin")]
    disassembler = shutil.which("nvdisasm", path=":".join(folders)) or shutil.which("nvdisasm")
    if not disassembler:
        pytest.skip("no nvdisasm")
    program = Program(root, samples / "smith_waterman.hd", {}, "-D M=1024 -D B=262144 -D N=512 -D A=24 --arch sm_90a")
    program.command("compile", "-o", "align.cubin")
    code = subprocess.run([disassembler, "align.cubin"], capture_output=True, text=True, check=True).stdout
    for instruction in (r"VIADDMNMX\.U16x2", r"VIMNMX3\.U16x2", r"VIADDMNMX R", r"VIMNMX3?\.RELU"):
        assert re.search(instruction, code), instruction
    assert json.loads(program.command("explain", "--json"))["workspace_bytes"] < 2**26
