"""The C++ samples on images and on the memory system's controls."""

import subprocess
from pathlib import Path
from typing import Any

import numpy as np
import pytest

import heddle

pytestmark = pytest.mark.usefixtures("folder")

AVERAGE, DEVIATION = np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], np.float32)


def resized_and_normalised(image: Any, rows: int, columns: int) -> Any:
    def resize(line: Any, size: int) -> Any:
        return np.interp((np.arange(size) + 0.5) * len(line) / size - 0.5, np.arange(len(line)), line)

    resized = np.apply_along_axis(resize, 1, np.apply_along_axis(resize, 0, image, rows), columns)
    return ((resized / 255 - AVERAGE) / DEVIATION).transpose(2, 0, 1)


@pytest.mark.parametrize("shape", [(37, 50), (5, 3), (1, 1)])
def test_the_resizing_kernel(samples: Path, shape: tuple[int, int]) -> None:
    image = np.random.default_rng(0).integers(0, 256, (*shape, 3), np.uint8)
    planes = np.full((3, 16, 24), np.nan, np.float32)
    heddle.Kernel.from_file(samples / "resize_normalise.hd")(image, AVERAGE, DEVIATION, planes)
    np.testing.assert_allclose(planes, resized_and_normalised(image, 16, 24), atol=1e-4)


@pytest.mark.skipif(not heddle.has_gpu(), reason="no GPU")
def test_jpeg(root: Path, samples: Path) -> None:
    pillow = pytest.importorskip("PIL.Image")
    command: list[str | Path] = [root / "bin/heddle-sample-jpeg", samples / "resize_normalise.hd", "in.jpg", "out.f32"]
    if not (root / "bin/heddle-sample-jpeg").exists():
        pytest.skip("built without nvJPEG")
    y, x = np.mgrid[:375, :501]
    pixels = 127 + 120 * np.stack([np.sin(x / 9), np.cos(y / 13), np.sin((x + y) / 31)], axis=2)
    pillow.fromarray(pixels.astype(np.uint8)).save("in.jpg", quality=95, subsampling=0)
    subprocess.run(command, check=True)
    # Decoders may differ by a few levels of 255.
    expected = resized_and_normalised(np.asarray(pillow.open("in.jpg")), 224, 224)
    np.testing.assert_allclose(np.fromfile("out.f32", np.float32).reshape(3, 224, 224), expected, atol=4 / 255 / 0.224)

    Path("in.jpg").write_text("no image")
    refused = subprocess.run(command, capture_output=True, text=True)
    assert refused.returncode == 1 and "in.jpg as a JPEG" in refused.stderr


def test_memory_controls_change_no_result(root: Path) -> None:
    done = subprocess.run([root / "bin/heddle-sample-memory-controls"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "noise" in done.stdout
