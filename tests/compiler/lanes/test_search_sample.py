"""The sample that searches a FASTA file."""

import gzip
import subprocess
from pathlib import Path

import pytest

# The scores are those of Biopython's local aligner, with BLOSUM62 and gaps of 11 and 1.
QUERY = ">query\nMKTAYIAKQRQISFVKSHFSRQ\n"
DATABASE = ">gapped one\nMKTAYIAKQRGGQIS\nFVKSHFSRQ\n>empty\n>other\nWWHEAGAWGHEE\n>same\nMKTAYIAKQRQISFVKSHFSRQ\n"
HITS = "query\tsame\t22\t109\nquery\tgapped\t24\t97\nquery\tother\t12\t8\nquery\tempty\t0\t0\n"


def search(root: Path, samples: Path, folder: Path, database: bytes) -> subprocess.CompletedProcess[str]:
    (folder / "query.fasta").write_text(QUERY)
    (folder / "db.fasta").write_bytes(database)
    command = [root / "bin/heddle-sample-search", Path("query.fasta"), Path("db.fasta"), samples]
    return subprocess.run(command, capture_output=True, text=True)


def test_files_as_people_save_them(root: Path, samples: Path, folder: Path) -> None:
    windows = "\ufeff; notes\n" + DATABASE.lower().replace("\n", " \r\n\r\n").rstrip()
    numbered = DATABASE.replace("\nFVKS", "\n  16 FV--KS ").replace("\n", "\r")
    for text in (DATABASE, windows, numbered):
        assert search(root, samples, folder, text.encode()).stdout == HITS


@pytest.mark.parametrize(
    ("database", "message"),
    [
        (b"", "db.fasta holds no sequence"),
        (b"MKT\n", "db.fasta:1: a FASTA file starts with"),
        (b">a\nMKT\n\nMK?T\n", "db.fasta:4: '?' is no amino acid"),
        (DATABASE.encode("utf-16"), "UTF-16"),
        (gzip.compress(DATABASE.encode(), mtime=0), "gunzip"),
    ],
)
def test_refusals(root: Path, samples: Path, folder: Path, database: bytes, message: str) -> None:
    done = search(root, samples, folder, database)
    assert (done.returncode, done.stdout) == (1, "")
    assert message in done.stderr
