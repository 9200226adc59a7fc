"""`heddle probe`, and the occupancy that `heddle explain` gives."""

import json
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path
from typing import Any

import pytest

import heddle

pytestmark = pytest.mark.usefixtures("folder")
needs_gpu = pytest.mark.skipif(not heddle.has_gpu(), reason="no GPU")


def run(root: Path, line: str, status: int = 0) -> subprocess.CompletedProcess[str]:
    done = subprocess.run([root / "bin/heddle", *line.split()], capture_output=True, text=True)
    assert done.returncode == status, done.stderr
    return done


def report_of(root: Path, line: str) -> Any:
    return json.loads(run(root, line + " --json").stdout)


def test_every_kernel_gives_the_right_result(root: Path) -> None:
    report = report_of(root, "probe --check --device emulator")
    assert len(report["groups"]) == 9
    for name, group in report["groups"].items():
        assert group["checked"] > 0 and not group["failure"] and not group["tables"], name
    assert not report["rates"] and not report["stored"]


def test_what_an_older_card_lacks_is_said(root: Path) -> None:
    text = run(root, "probe wgmma cluster reduction --check --arch sm_80 --report page.html -o out.json").stdout
    assert "wgmma needs sm_90a" in text and "wgmma needs sm_90a" in Path("page.html").read_text()
    groups = json.loads(Path("out.json").read_text())["groups"]
    assert {name: bool(group["lack"]) for name, group in groups.items()} == {
        "cluster": True,
        "reduction": False,
        "wgmma": True,
    }


def test_refusals(root: Path) -> None:
    assert "colour" in run(root, "probe colour", status=2).stderr
    assert "measures no time" in run(root, "probe --device emulator", status=1).stderr
    assert "missing/out.json" in run(root, "probe transfers --check -o missing/out.json", status=1).stderr
    if not heddle.has_gpu():
        assert "--check" in run(root, "probe", status=1).stderr


def test_dpx_is_used_only_where_it_is_meant_to_be(root: Path) -> None:
    wheels = ":".join(str(Path(folder) / "nvidia/cu13/bin") for folder in sys.path)
    ptxas, nvdisasm = (shutil.which(tool, path=wheels) or shutil.which(tool) for tool in ("ptxas", "nvdisasm"))
    if not (ptxas and nvdisasm):
        pytest.skip("no ptxas or nvdisasm")
    run(root, "probe dpx --check --device emulator --ptx kernels")
    kernels = sorted(Path("kernels").glob("dpx_*.ptx"))
    assert len(kernels) == 15
    for kernel in kernels:
        subprocess.run([ptxas, "-arch=sm_90a", kernel, "-o", "k.cubin"], check=True)
        code = subprocess.run([nvdisasm, "k.cubin"], check=True, capture_output=True, text=True).stdout
        fused = [line for line in code.splitlines() if any(op in line for op in ("VIADDMNMX", "VIMNMX3", ".RELU"))]
        assert len(fused) == 0 if "apart" in kernel.name else len(fused) >= 48, kernel.name
        assert all(("S16x2" in line) == ("packed" in kernel.name) for line in fused), kernel.name


@needs_gpu
def test_a_measured_rate_becomes_the_ceiling(root: Path, samples: Path) -> None:
    assert not report_of(root, "probe memory --quick")["stored"]
    report = report_of(root, "probe memory")
    with closing(sqlite3.connect("cache.sqlite")) as cache:
        stored = dict(cache.execute("SELECT name, value FROM rates"))
    assert report["stored"] and stored == pytest.approx(report["rates"])
    shutil.copy(samples / "transpose.hd", ".")
    timed = report_of(root, "bench transpose.hd -D R=4096 -D C=4096 --time 100ms")
    ceiling = timed["bytes"] / timed["seconds"] / timed["memory_share"]
    assert ceiling == pytest.approx(stored["memory_bytes_per_second"], rel=1e-4)


def test_occupancy(root: Path) -> None:
    Path("k.hd").write_text(
        "kernel product(A: bf16[M, K], B: bf16[N, K]) -> (C: f32[M, N]) { C[m, n] = sum[k](A[m, k] * B[n, k]) }\n"
        "kernel double(x: f32[N]) -> (y: f32[N]) { y[i] = 2 * x[i] }"
    )
    (product,) = report_of(root, "explain k.hd -k product --arch sm_90a")["launches"]
    assert product["shared_bytes"] > 114 << 10
    assert product["occupancy"]["blocks_per_sm"] == 1 and "shared memory" in product["occupancy"]["limited_by"]
    for arch, warps in {"sm_80": 64, "sm_86": 48}.items():
        (small,) = report_of(root, f"explain k.hd -k double --arch {arch} --config warps=8 -D N=65536")["launches"]
        assert small["occupancy"]["warps_per_sm"] == small["occupancy"]["most_warps_per_sm"] == warps
        assert "warps" in small["occupancy"]["limited_by"]
    assert "limited by" in run(root, "explain k.hd -k double").stdout
