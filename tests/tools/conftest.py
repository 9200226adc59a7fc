from pathlib import Path

import numpy as np
import pytest
from command import Tool

AXPY = "kernel axpy(a: f32, x: f32[N]) -> (y: f32[N], total: f32) { y[i] = a * x[i]  total = sum[i](x[i]) }\n"
PRODUCT = "kernel product(A: bf16[M, K], B: bf16[N, K]) -> (C: bf16[M, N]) { C[m, n] = sum[k](A[m, k] * B[n, k]) }\n"


@pytest.fixture
def heddle(root: Path, folder: Path) -> Tool:
    for name, source in {"axpy": AXPY, "product": PRODUCT, "both": AXPY + PRODUCT}.items():
        (folder / f"{name}.hd").write_text(source)
    np.save("x.npy", np.arange(5, dtype=np.int64))
    return Tool(root / "bin/heddle")


@pytest.fixture
def pretend_gpu(root: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    """The emulator as the driver, with a clock by which blocks of fewer threads are faster."""
    driver = root / "tests/tools/driver"
    if not driver.exists():
        pytest.skip("this is not a build tree")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(driver))
    monkeypatch.setenv("HEDDLE_PTXAS", "none")
