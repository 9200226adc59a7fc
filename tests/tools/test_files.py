"""What the tool's outputs may replace, and the archives that it reads and adds to."""

import json
import os
import resource
import subprocess
import zipfile
from pathlib import Path

import numpy as np
import pytest
from command import Tool

DOUBLE = "run axpy.hd -D a=2 --device reference"
DOUBLED = [0, 2, 4, 6, 8]
TUNE = "tune axpy.hd -D a=2 -D N=8 --exhaustive"
PROBE = "probe transfers --check --device emulator"
# Each writes the file that follows it.
WRITERS = {
    "y.npy": f"{DOUBLE} --in x=x.npy --out y=",
    "y.npz": f"{DOUBLE} --in x=x.npy --out y=",
    "y.safetensors": f"{DOUBLE} --in x=x.npy --out y=",
    "k.cubin": "compile axpy.hd -o ",
    "k.h": "compile axpy.hd -o ",
    "k.ptx": "compile axpy.hd -o ",
    "k.ll": "compile axpy.hd -o ",
    "k.tile": "compile axpy.hd --emit tile -o ",
    "k.expr": "compile axpy.hd --emit expr -o ",
    "export.json": "cache export ",
    "sparse.npy": "sparsify x.npy --type f16 --prune ",
    "tuning.html": f"{TUNE} --report ",
    "search.txt": f"{TUNE} --record ",
    "probe.json": f"{PROBE} -o ",
    "probe.html": f"{PROBE} --report ",
}
STRANGERS = {
    ".json": '{"model": {"format": "heddle-manifest"}}',
    ".h": "/* The kernel that I wrote. */\nint f(void);\n",
    ".html": "<!doctype html><title>Mine</title>",
}


def contents() -> dict[Path, bytes]:
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def refusal(heddle: Tool, line: str) -> str:
    """The message of a command that fails, and leaves every file as it was: even the cache, so it did no work."""
    before = contents()
    message = heddle(line, 1).stderr
    assert contents() == before
    return message


@pytest.mark.parametrize("name", WRITERS)
def test_an_output_replaces_only_its_own_kind(heddle: Tool, name: str, request: pytest.FixtureRequest) -> None:
    line, path = WRITERS[name] + name, Path(name)
    if line.startswith("tune"):
        request.getfixturevalue("pretend_gpu")
    if name == "k.cubin" and not heddle.json("--version")["ptxas"]:
        pytest.skip("no ptxas")
    path.write_text(STRANGERS.get(path.suffix, "// My notes\n"))
    assert "another kind" in refusal(heddle, line)

    path.write_text("")
    heddle(line)
    first = path.stat()
    heddle(line)
    assert first.st_size > 0 and path.stat().st_ino != first.st_ino


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("compile axpy.hd -o axpy.hd", "the program's source"),
        ("compile axpy.hd -o sub/../link.hd", "the program's source"),
        ("compile link.hd --emit ptx -o hard.hd", "the program's source"),
        ("compile axpy.hd -o product.hd", "another kind"),
        ("compile axpy.hd -o config.cubin", "manifest to 'config.json'"),
        ("compile axpy.hd -o sub", "folder"),
        ("compile axpy.hd --cache new.ptx -o here/new.ptx", "it is the cache"),
        ("cache export cache.sqlite", "it is the cache"),
        ("cache export other.sqlite", "SQLite database"),
        ("run axpy.hd -D a=1 -D N=1 --out y=axpy.hd", "the program's source"),
        ("run axpy.hd -D a=1 -D N=1 --out y=dangling", "it is the cache"),
        ("run axpy.hd -D a=1 -D N=1 --out y=y.npy --out total=here/y.npy", "both"),
        ("run axpy.hd -D a=1 -D N=1 --out y=a.npz --out total=./a.npz:y", "both"),
        ("run axpy.hd -D a=1 -D N=1 --out y=no/y.npy --out total=t.npy", "no/y.npy"),
        ("run axpy.hd -D a=1 -D N=1 --out y=model.npz", "PyTorch checkpoint"),
        ("run axpy.hd -D a=1 -D N=1 --out y=cut.npz", "cut short"),
        ("run axpy.hd -D a=1 --in x=cut.npz", "cut short"),
        ("run axpy.hd -D a=1 --in x=model.npz", "PyTorch checkpoint"),
        ("run axpy.hd -D a=1 --in x=two.npz", "one of: a, b"),
        ("run axpy.hd -D a=1 --in x=two.npz:c", "no tensor 'c', only: a, b"),
        (f"{TUNE} --report r --record ./r", "both"),
        (f"{PROBE} --ptx sub", "sub/mine.ptx"),
    ],
)
def test_refusals_come_first_and_lose_nothing(heddle: Tool, line: str, words: str) -> None:
    Path("sub").mkdir()
    for name in ("config.json", "sub/mine.ptx"):
        Path(name).write_text('{"layers": 2}')
    for link, target in {"link.hd": "axpy.hd", "here": ".", "dangling": "cache.sqlite"}.items():
        os.symlink(target, link)
    os.link("axpy.hd", "hard.hd")
    Path("other.sqlite").write_bytes(b"SQLite format 3\0")
    np.savez("two.npz", a=[1], b=[2])
    Path("cut.npz").write_bytes(Path("two.npz").read_bytes()[:-30])
    with zipfile.ZipFile("model.npz", "w") as model:
        model.writestr("model/data.pkl", "")
    assert words in refusal(heddle, line)


@pytest.mark.parametrize("large", ["old.npy", "old.npz", "old.safetensors"])
def test_a_failure_half_way_replaces_no_output(heddle: Tool, large: str) -> None:
    line = f"{DOUBLE} --out total=a.npy --out y={large} -D N="
    heddle(line + "5")
    before = contents()
    done = heddle(line + "9999", 1, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (9000, 9000)))
    assert f"{large}': File too large" in done.stderr and contents() == before


def test_streams_are_written_in_place(heddle: Tool) -> None:
    heddle(f"{DOUBLE} -D N=1 --out y=/dev/null --out total=/dev/null")
    os.symlink("/dev/stdout", "out.npz")
    with open("caught", "wb") as caught:
        heddle(f"{DOUBLE} --in x=x.npy --out y=out.npz --out total=out.npz", stdout=caught)
        assert os.fstat(caught.fileno()).st_nlink == 1
    assert np.load("caught")["y"].tolist() == DOUBLED

    np.savez_compressed("x.npz", é=[3, 4])
    with subprocess.Popen(["cat", "x.npz"], stdout=subprocess.PIPE) as pipe:
        assert "= 6 8" in heddle(f"{DOUBLE} --in x=/dev/stdin", stdin=pipe.stdout).stdout


def test_parallel_runs_fill_one_archive(heddle: Tool) -> None:
    os.symlink("p.npz", "link.npz")
    lines = [
        f"run axpy.hd -D a={i} --device reference --in x=x.npy"
        f" --out y={'link' if i % 2 else 'p'}.npz:t{i} --out total=p.safetensors:t{i}"
        for i in range(8)
    ]
    runs = [subprocess.Popen([heddle.path, *line.split()]) for line in lines]
    assert [run.wait() for run in runs] == [0] * 8
    assert {name: y[1] for name, y in np.load("p.npz").items()} == {f"t{i}": i for i in range(8)}
    stored = Path("p.safetensors").read_bytes()
    header, totals = json.loads(stored[8:-32]), np.frombuffer(stored[-32:], np.float32)
    assert [totals[header[f"t{i}"]["data_offsets"][0] // 4] for i in range(8)] == [10] * 8


@pytest.mark.parametrize("is_zip64", [False, True])
@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_an_npz_keeps_its_other_members(
    heddle: Tool, method: int, is_zip64: bool, monkeypatch: pytest.MonkeyPatch
) -> None:
    save = np.savez if method == zipfile.ZIP_STORED else np.savez_compressed
    with monkeypatch.context() as patch:
        if is_zip64:
            patch.setattr(zipfile, "ZIP64_LIMIT", 0)
        save("data.npz", y=[9], été=np.arange(5, dtype=">i2"), labels=np.array(["a", None]), none=np.zeros(0))
    with zipfile.ZipFile("data.npz", "a", method) as archive:
        archive.writestr("notes/", "")
        for name in ("notes/README", "back\\slash.npy", "e\u0301.npy"):
            archive.writestr(name, "mine")
        kept = {name: archive.read(name) for name in archive.namelist()[1:]}

    heddle(f"{DOUBLE} --in x=data.npz:été --out y=data.npz --out total=./data.npz:sum")
    with np.load("data.npz") as data:
        assert data["y"].tolist() == DOUBLED and data["sum"] == 10
    with zipfile.ZipFile("data.npz") as archive:
        assert archive.namelist() == ["y.npy", *kept, "sum.npy"]
        assert {name: archive.read(name) for name in kept} == kept
        assert {member.compress_type for member in archive.infolist() if not member.is_dir()} == {method}


def test_a_changed_byte_in_an_npz_is_noticed(heddle: Tool) -> None:
    np.savez("x.npz", x=np.frombuffer(b"abcd", np.uint8))
    Path("x.npz").write_bytes(Path("x.npz").read_bytes().replace(b"abcd", b"abce"))
    assert "CRC" in refusal(heddle, f"{DOUBLE} --in x=x.npz")
    assert "CRC" in refusal(heddle, f"{DOUBLE} --in x=x.npy --out y=x.npz")


def test_the_declared_type_settles_raw_bytes(heddle: Tool) -> None:
    np.savez("raw.npz", A=np.array([[0x3F80, 0xC000]], np.uint16).view("V2"))
    assert "C: bf16[1, 1] = 5" in heddle("run product.hd --in A=raw.npz --in B=raw.npz --device reference").stdout
    assert "declared as bf16, not f32" in refusal(heddle, f"{DOUBLE} --in x=raw.npz")
    assert heddle.json("sparsify raw.npz w.npz --type bf16")["shape"] == [1, 2]
    assert list(np.load("w.npz")) == ["tensor"]
