"""The samples at the sizes of the benchmarks, as far as `ptxas` can judge them."""

import os
import re
import shutil
import subprocess
import sysconfig
from collections.abc import Callable
from pathlib import Path

import pytest
from catalogue import Sizes, sizes_for
from tool import Tool, ToolError

SAMPLES = sorted(path.stem for path in (Path(__file__).parents[2] / "samples").glob("*.hd"))
# The first entry that starts a sample's name applies.
SIZES = {
    "adamw": f"N={2**26}",
    "attention_latent": "B=32 H=128 T=4096",
    "attention_packed": "N=16384 H=32 G=8 D=128 B=16",
    "attention_grouped": "B=4 H=32 G=8 S=4096 D=128",
    "attention_paged": "B=32 H=8 G=4 D=128 P=8192 PAGE=16 M=256",
    "attention_decode": "B=8 H=8 G=4 T=8192 D=128",
    "attention_swin": "W=4096 P=64 H=4 S=49 D=32",
    "attention": "B=4 H=16 S=4096 T=4096 D=128",
    "conv_transposed": "N=64 C=128 H=48 W=48 K=128",
    "cross_entropy": "R=4096 C=131072",
    "cumsum": "R=32768 T=32768",
    "decode_layer": "B=32 E=4096 H=8 G=4 D=128 T=4096 F=14336",
    "embedding_gradient": "R=8192 V=8192 E=4096",
    "experts": "T=4096 A=8 X=64 E=2048 F=1024",
    "linear_cross_entropy": "R=4096 E=4096 C=128256",
    "llama_layer": "B=4 S=512 E=4096 H=32 D=128 F=11008",
    "lstm": "T=256 B=128 E=1024 H=1024",
    "matmul_grouped": "M=32768 G=64 N=1024 K=2048",
    "matmul_int4_weights": "M=16 N=8192 K=8192",
    "sampling": "B=32 V=128256 K=50",
    "selective_scan": "B=4 T=2048 E=4096 N=16",
    "sum": f"N={2**27}",
    "swiglu": "M=2048 N=11008 K=4096",
    "swin_block": "B=64 H=56 W=56 C=128 A=4 D=32 F=512",
    "top_k": "R=32 C=128256 K=50",
    "transpose": "R=8192 C=8192",
    "viterbi": "B=1024",
    "": "M=4096 N=4096 K=4096 R=32768 C=4096",
}


def benchmark_sizes(sample: str, tool: Tool) -> Sizes:
    """`explain` takes a size that is left out to be large."""
    return sizes_for(tool.source, next(sizes for start, sizes in SIZES.items() if sample.startswith(start)))[0]


@pytest.mark.parametrize(
    "sample",
    SAMPLES,
)
def test_assembles_without_a_spill_or_a_warning(tool_for: Callable[[Path], Tool], samples: Path, sample: str) -> None:
    tool = tool_for(samples / f"{sample}.hd")
    for launch in tool.explain(benchmark_sizes(sample, tool), "--arch", "sm_90a", "--require-fast")["launches"]:
        assert launch["registers"], "there is no ptxas"
        assert launch["spill_store_bytes"] == 0, launch["configuration"]
        assert not [note for note in launch["notes"] if note.startswith("ptxas")], launch["configuration"]


@pytest.mark.spread(6)
@pytest.mark.parametrize("arch", ["sm_80", "sm_86", "sm_89", "sm_100", "sm_120"])
@pytest.mark.parametrize("sample", SAMPLES)
def test_assembles_for_other_cards(tool_for: Callable[[Path], Tool], samples: Path, sample: str, arch: str) -> None:
    tool = tool_for(samples / f"{sample}.hd")
    plan = tool.explain(benchmark_sizes(sample, tool), "--arch", arch, "--require-fast")
    assert all(launch["registers"] for launch in plan["launches"])
    assert not [note for launch in plan["launches"] for note in launch["notes"] if "setmaxnreg" in note]


@pytest.mark.parametrize(
    ("sample", "arch", "version"),
    [
        ("matmul", "sm_80", "8.0"),
        ("attention", "sm_90a", "8.0"),
        ("matmul_sparse", "sm_90a", "8.2"),
        ("linear_fp8", "sm_89", "8.4"),
    ],
)
def test_ptx_asks_for_no_newer_driver_than_it_needs(
    tool_for: Callable[[Path], Tool], samples: Path, sample: str, arch: str, version: str
) -> None:
    tool = tool_for(samples / f"{sample}.hd")
    assert re.findall(r"\.version (\S+)", tool.call("compile", benchmark_sizes(sample, tool), "--arch", arch)) == [
        version
    ]


def test_a_wavefront_lacks_threads_only_beyond_its_chain(tool_for: Callable[[Path], Tool], samples: Path) -> None:
    tool = tool_for(samples / "smith_waterman.hd")
    assert tool.explain({"M": 90, "N": 150, "B": 7, "A": 20}, "--require-fast")["launches"][0]["form"] == "wavefront"
    with pytest.raises(ToolError, match="too few"):
        tool.explain({"M": 9000, "N": 15000, "B": 7, "A": 20}, "--require-fast")


def test_the_product_has_hopper_instructions(tool_for: Callable[[Path], Tool], samples: Path) -> None:
    wheels = Path(sysconfig.get_path("purelib"), "nvidia/cu13/bin")
    disassembler = shutil.which("nvdisasm", path=os.pathsep.join([str(wheels), *os.get_exec_path()]))
    if not disassembler:
        pytest.skip("there is no nvdisasm")
    tool = tool_for(samples / "matmul.hd")
    tool.call("compile", benchmark_sizes("matmul", tool), "--arch", "sm_90a", "-o", "matmul.cubin")
    code = subprocess.run([disassembler, "matmul.cubin"], capture_output=True, text=True, check=True).stdout
    assert all(instruction in code for instruction in ("HGMMA", "UTMALDG", "UTMASTG"))


def test_masked_terms_are_not_counted_as_work(tool_for: Callable[[Path], Tool], samples: Path) -> None:
    def operations(sample: str, **more: int) -> float:
        tool = tool_for(samples / f"{sample}.hd")
        return float(tool.explain(benchmark_sizes(sample, tool) | more)["launches"][0]["operations"])

    full = operations("attention")
    assert full == 4 * 4 * 16 * 4096 * 4096 * 128
    assert operations("attention_causal") / full == pytest.approx(0.5, abs=0.03)
    assert operations("attention_window", window=1024) / full == pytest.approx(7 / 32, abs=0.03)
