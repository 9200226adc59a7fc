"""The group dynamic: alignment in cells a second, and min-plus products in terms a second."""

from typing import Any

import numpy as np
import torch

from .contest import Problem, empty
from .results import ROOT

OPEN, EXTEND = 11, 1
AMINO_ACIDS = 20
#: The database repeats this many sequences in a random order, so that PyTorch can check all its scores.
DISTINCT = 4096


def _local_scores(query: Any, subjects: Any, lengths: Any, score: Any) -> Any:
    """A row at a time. Gaps along the row are a running maximum."""
    place = torch.arange(subjects.shape[1], device="cuda", dtype=torch.int32)
    above = torch.zeros_like(subjects, dtype=torch.int32)
    down, best, letters = above.clone(), above.clone(), subjects.long()

    def shifted(row: Any) -> Any:
        return torch.nn.functional.pad(row, (1, -1))

    for scores in score.int()[query.long()]:
        down = torch.maximum(down - EXTEND, above - OPEN)
        row = torch.maximum(down, shifted(above) + scores[letters]).clamp_min(0)
        across = shifted((row + place * EXTEND).cummax(1).values) - OPEN - (place - 1) * EXTEND
        above = torch.maximum(row, across)
        best = torch.maximum(best, above)
    return (best * (place < lengths[:, None])).amax(1)


def smith_waterman(shape: tuple[int, int, int], *, is_mixed: bool) -> Problem:
    """Mixed lengths are log-normal about 400, as those of proteins roughly are, and not sorted."""
    letters, sequences, longest = shape
    table = np.loadtxt(ROOT / "samples/blosum62.txt", np.int8, skiprows=2, usecols=range(1, 25))
    score = torch.from_numpy(table).cuda()
    query = torch.randint(AMINO_ACIDS, (letters,), dtype=torch.uint8, device="cuda")
    subjects = torch.randint(AMINO_ACIDS, (DISTINCT, longest), dtype=torch.uint8, device="cuda")
    subjects[::64, 10:210] = query[300:500]
    lengths = torch.full((DISTINCT,), longest, dtype=torch.int32, device="cuda")
    if is_mixed:
        lengths = (400 * (0.6 * torch.randn(DISTINCT, device="cuda")).exp()).clamp_max(longest).int()
    order = torch.randint(DISTINCT, (sequences,), device="cuda")
    tensors = {"q": query, "db": subjects[order], "len": lengths[order], "score": score}
    return Problem(
        "smith_waterman",
        {**tensors, "best": empty(sequences, dtype=torch.int32)},
        lambda: _local_scores(query, subjects, lengths, score)[order].double(),
        tolerance=0,
        peers=[],
        operations=letters * int(tensors["len"].sum()),
        published=("CUDASW++ 4.0, as published for an H100", 5.71e12),
    )


def min_plus(shape: tuple[int, int, int], is_narrow: bool) -> Problem:
    m, n, k = shape
    dtype, high = (torch.uint8, 256) if is_narrow else (torch.int32, 1 << 20)
    a, b = (torch.randint(high, size, device="cuda", dtype=dtype) for size in ((m, k), (k, n)))

    def expected() -> Any:
        wide = b.int()
        return torch.cat([(rows.int()[:, :, None] + wide).amin(1) for rows in a.split(16)]).double()

    return Problem(
        "min_plus_u8" if is_narrow else "min_plus",
        {"A": a, "B": b, "C": empty(m, n, dtype=torch.int32)},
        expected,
        tolerance=0,
        peers=[],
        operations=m * n * k,
        published=("the DPX ceiling of an H100", 33.4e12 if is_narrow else 16.7e12),
    )
