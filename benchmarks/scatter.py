"""The group scatter: histograms, beside CUB's."""

import ctypes
import functools
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import torch

from .contest import Peer, Problem, empty
from .method import Tensors


@functools.cache
def _cub() -> ctypes.CDLL:
    nvcc = shutil.which("nvcc") or shutil.which("nvcc", path="/usr/local/cuda/bin")
    if not nvcc:
        raise ValueError("nvcc was not found: put the CUDA toolkit on PATH")
    with tempfile.TemporaryDirectory() as folder:
        source, library = Path(__file__).with_name("cub_histogram.cu"), f"{folder}/cub.so"
        command = [nvcc, "-O3", "-arch=native", "-shared", "-Xcompiler=-fPIC", str(source), "-o", library]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        if done.returncode:
            raise ValueError(f"nvcc failed: {done.stderr}")
        return ctypes.CDLL(library)


def _cub_histogram(t: Tensors) -> Any:
    keys, totals = (ctypes.c_void_p(t[name].data_ptr()) for name in ("x", "count"))
    stream, size = ctypes.c_void_p(torch.cuda.current_stream().cuda_stream), ctypes.c_size_t()

    def call(scratch: int | None) -> None:
        arguments = (ctypes.byref(size), keys, t["x"].numel(), totals, t["count"].numel(), stream)
        if status := _cub().histogram(ctypes.c_void_p(scratch), *arguments):
            raise ValueError(f"CUB gave the CUDA error {status}")

    call(None)
    scratch = empty(size.value, dtype=torch.uint8)
    call(scratch.data_ptr())
    return t["count"]


def histogram(shape: tuple[int, int], skew: float = 0) -> Problem:
    """`skew` is the share of the keys, at random places, that are all the same."""
    count, bins = shape
    x = torch.randint(bins, (count,), dtype=torch.int32, device="cuda")
    x.masked_fill_(torch.rand(count, device="cuda") < skew, bins // 3)
    return Problem(
        "histogram",
        {"x": x, "count": empty(bins, dtype=torch.int32)},
        lambda: torch.bincount(x, minlength=bins).double(),
        tolerance=0,
        peers=[Peer("CUB", _cub_histogram)],
    )
