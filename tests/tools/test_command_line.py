"""The `heddle` tool, as a script would use it."""

import json
import os
import re
import resource
import shlex
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest
from command import Tool

import heddle as package

needs_gpu = pytest.mark.skipif(not package.has_gpu(), reason="no GPU")
needs_no_gpu = pytest.mark.skipif(package.has_gpu(), reason="there is a GPU")
on_each_device = pytest.mark.parametrize("device", ["reference", "emulator", pytest.param("gpu", marks=needs_gpu)])

SIZES = "-D M=512 -D N=512 -D K=512"


COMMANDS = ["check", "compile", "run", "tune", "bench", "explain", "configs", "cache", "sparsify", "probe"]
COMMANDS += [f"cache {verb}" for verb in ("list", "export", "import", "prune", "clear")]


@pytest.mark.parametrize("command", COMMANDS)
def test_help_has_an_example(heddle: Tool, command: str) -> None:
    assert f"Example:\n  heddle {command}" in heddle(f"{command} --help").stdout


def test_version(heddle: Tool) -> None:
    assert re.match(r"heddle [\d.]+\nLLVM [\d.]+\nptxas .*\ndriver .", heddle("--version").stdout)
    assert heddle.json("--version")["heddle"] == package.__version__


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("", 2, "a command is needed"),
        ("frobnicate", 2, "frobnicate"),
        ("check", 2, "file"),
        ("check axpy.hd --nope", 2, "--nope"),
        ("check axpy.hd -D N", 2, "N=4096"),
        ("check axpy.hd -D N=4k", 2, "'4k' is not a number"),
        ("check axpy.hd -D N=1,", 2, "not a number"),
        ("check axpy.hd -D N=1 -D N=2", 2, "twice"),
        ("check axpy.hd -D N=1,2", 2, "tune"),
        ("compile axpy.hd --arch sm_70", 2, "sm_80"),
        ("compile axpy.hd --arch sm_80,sm_90 -o a.cubin", 1, "only a header"),
        ("compile axpy.hd --emit cubin", 2, "-o"),
        ("run axpy.hd --device cpu", 2, "emulator"),
        ("tune axpy.hd --budget soon", 2, "10s"),
        ("tune axpy.hd --shard 2/2", 2, "I/N"),
        ("cache", 2, "subcommand"),
        ("cache prune --max-size lots", 2, "100M"),
        ("check missing.hd", 1, "missing.hd"),
        ("check .", 1, "folder|directory"),
        ("check /dev/zero", 1, "/dev/zero"),
        ("check axpy.hd -D Q=1", 1, "'Q'.*N, a"),
        ("check axpy.hd -D N=-1", 1, "negative"),
        ("check axpy.hd -D N=1.5", 1, "1.5"),
        ("check both.hd -D Q=1", 1, "'Q'"),
        ("explain both.hd", 1, "axpy.*product"),
        ("run axpy.hd -D N=4", 1, "-D a="),
        ("run axpy.hd -D a=1 -D N=4 --in x=x.npy", 1, "5.*4"),
        ("run axpy.hd -D a=1 --in y=x.npy", 1, "no input named 'y'"),
        ("run axpy.hd -D a=1 --in x=axpy.hd", 1, "axpy.hd"),
        ("run axpy.hd -D a=1 -D N=1 --out z=z.npy", 1, "no output named 'z'"),
        ("run axpy.hd -D a=1 -D N=1 --out y=z.npy --out total=z.npy", 1, "both"),
        ("run axpy.hd -D a=1 -D N=1 --device reference --out y=no/z.npy", 1, "no/z.npy"),
        ("run product.hd -D M=2000000000 -D N=1 -D K=1000000 --device reference", 1, "memory"),
        ("compile axpy.hd -o no/a.ptx", 1, "no/a.ptx"),
        ("explain product.hd --config colour=red", 1, "colour"),
        ("cache import x.npy", 1, "x.npy"),
    ],
)
def test_faults_have_a_message_and_a_status(heddle: Tool, line: str, status: int, message: str) -> None:
    assert re.search(message, heddle(line, status).stderr, re.DOTALL)


def test_check_shows_the_place(heddle: Tool) -> None:
    Path("bad.hd").write_text("kernel f(x: f32[N]) -> (y: f32[N]) {\n  y[i] = sqr(x[i])\n}\n")
    assert re.match(r"bad.hd:2:10: error: .*\n.*sqr\(x\[i\]\)\n *\^", heddle("check bad.hd", 1).stderr)
    assert [each["name"] for each in heddle.json("check -D K=4 -D a=1 both.hd")["kernels"]] == ["axpy", "product"]


@on_each_device
def test_run_on_files(heddle: Tool, device: str) -> None:
    line = f"run both.hd -k axpy -D a=0.5 --in x=x.npy --out y=y.npy --out total=t.npy --verify --device {device}"
    report = heddle.json(line)
    assert (np.load("y.npy") == [0, 0.5, 1, 1.5, 2]).all()
    assert np.load("t.npy").shape == () and np.load("t.npy") == 10
    assert report["sizes"] == {"N": 5} and report["outputs"]["y"]["verify"]["correct"]

    heddle(f"run axpy.hd -D a=4 --in x=y.npy --out y=o.safetensors --out total=o.safetensors --device {device}")
    assert "y: f32[5] = 0 2 4 6 8" in heddle(f"run axpy.hd -D a=1 --in x=o.safetensors:y --device {device}").stdout


def test_run_says_what_it_chose(heddle: Tool) -> None:
    line = "run product.hd -D M=9 -D N=8 -D K=16 --verify"
    done = heddle(line)
    assert "A, B with random values" in done.stderr and ("GPU (" if package.has_gpu() else "emulator") in done.stderr
    assert re.search("verified.*error.*bound", done.stdout)
    assert heddle(line).stdout == done.stdout != heddle(line + " --seed 1").stdout
    assert "verified" in heddle(line + " --arch sm_80").stdout


def test_output_that_cannot_be_written_is_no_signal(heddle: Tool) -> None:
    reader, writer = os.pipe()
    os.close(reader)
    heddle("--help", stdout=writer)
    os.close(writer)
    with open("/dev/full", "w") as full:
        assert "No space" in heddle("--help", 1, stdout=full).stderr

    def limit_files() -> None:
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))

    kept = Path("x.npy").read_bytes()
    heddle("run axpy.hd -D a=1 -D N=999 --device reference --out y=x.npy", 1, preexec_fn=limit_files)
    assert Path("x.npy").read_bytes() == kept


def test_deep_nesting_needs_no_large_stack_limit(heddle: Tool) -> None:
    Path("deep.hd").write_text("kernel f(x: f32) -> (y: f32) { y = " + "abs(" * 250 + "x" + ")" * 250 + " }")

    def limit_stack() -> None:
        resource.setrlimit(resource.RLIMIT_STACK, (128 << 10, 128 << 10))

    assert "= 3" in heddle("run deep.hd -D x=-3 --device reference", preexec_fn=limit_stack).stdout


@pytest.mark.parametrize(
    ("emit", "text"),
    [
        ("ptx", ".target sm_90a"),
        ("llvm", "define "),
        ("tile", "tile."),
        ("expr", "expr."),
        ("header", "cuLaunchKernel"),
    ],
)
def test_compile_to_text(heddle: Tool, emit: str, text: str) -> None:
    assert text in heddle(f"compile product.hd -D K=64 --arch sm_90a --emit {emit}").stdout


def test_compile_to_a_cubin_and_its_manifest(heddle: Tool) -> None:
    if not heddle.json("--version")["ptxas"]:
        pytest.skip("no ptxas")
    assert heddle.json("compile product.hd -D K=64 -o p.cubin")["files"] == ["p.cubin", "p.json"]
    assert Path("p.cubin").read_bytes().startswith(b"\x7fELF")
    assert json.loads(Path("p.json").read_text())["fixed"] == {"K": 64}
    assert heddle.json("explain product.hd")["launches"][0]["registers"] > 0


def test_a_missing_or_old_assembler(heddle: Tool, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("HEDDLE_PTXAS", "none")
    assert "--emit ptx" in heddle("compile axpy.hd -o a.cubin", 1).stderr
    assert heddle.json("explain axpy.hd")["launches"][0]["registers"] is None

    Path("ptxas").write_text("""#!/bin/sh
[ "$1" = --version ] && exec echo "Cuda compilation tools, release 11.4, V11.4.120"
echo "ptxas a.ptx, line 5; fatal   : Unsupported .version 8.0; current version is '7.4'" >&2
exit 255
""")
    Path("ptxas").chmod(0o755)
    monkeypatch.setenv("HEDDLE_PTXAS", str(Path("ptxas").resolve()))
    assert re.search(r"8\.0.*7\.4|7\.4.*8\.0", heddle("compile axpy.hd -o a.cubin", 1).stderr, re.DOTALL)
    assert not Path("a.cubin").exists()


def test_explain_and_configs_agree(heddle: Tool) -> None:
    case = f"product.hd {SIZES} --arch sm_90a"
    lines = heddle(f"configs {case}").stdout.splitlines()
    assert len(set(lines)) == len(lines) > 1 and heddle.json(f"configs {case}") == lines
    plan = heddle.json(f"explain {case}")
    assert (plan["configuration"], plan["configuration_origin"]) == (lines[0], "default")
    assert any(name.startswith("wgmma") for name in plan["launches"][0]["instructions"])
    assert lines[-1] in heddle(f"explain {case} --config '{lines[-1]}'").stdout
    assert heddle.json("explain product.hd -D N=8")["assumed_sizes"] == ["M", "K"]


@pytest.mark.parametrize("name", ["w.npy", "w.safetensors"])
def test_sparsify(heddle: Tool, name: str) -> None:
    np.save("dense.npy", np.array([[0, 1, 0, 2], [4, -5, 3, 0]], np.float32))
    assert re.search("row 1.*--prune", heddle(f"sparsify dense.npy {name} --type f16", 1).stderr, re.DOTALL)
    assert heddle.json(f"sparsify dense.npy {name} --type f16 --prune")["pruned"] == 1
    Path("rows.hd").write_text("kernel rows(W: f16[N, K] sparse) -> (y: f32[N]) { y[n] = sum[k](W[n, k]) }")
    assert "= 3 -1" in heddle(f"run rows.hd --in W={name}").stdout


def test_the_cache_holds_compiled_kernels(heddle: Tool) -> None:
    assert heddle.json("cache list")["kernels"] == 0
    heddle("run product.hd -D M=1 -D N=1 -D K=1 --cache other.sqlite")
    assert heddle.json("cache list --cache other.sqlite")["kernels"] == 1
    assert heddle.json("cache list")["kernels"] == 0
    assert heddle.json("cache --cache other.sqlite prune --max-size 0")["kernels"] == 1
    heddle("run product.hd -D M=1 -D N=1 -D K=1")
    assert heddle.json("cache clear")["kernels"] == 1


@needs_no_gpu
@pytest.mark.parametrize("command", ["tune", "bench"])
def test_measuring_without_a_gpu(heddle: Tool, command: str) -> None:
    assert re.search("GPU.*driver.*heddle configs", heddle(f"{command} product.hd {SIZES}", 1).stderr, re.DOTALL)


@needs_gpu
def test_a_tuning_result_serves_every_command(heddle: Tool) -> None:
    sweep = "tune product.hd -D M=16,512,64 -D N=512 -D K=512 --shard 1/2 --budget 3s"
    (tuned,) = heddle.json(sweep + " --report r.html")["cases"]
    assert tuned["sizes"]["M"] == 512 and tuned["stored"] and "<html" in Path("r.html").read_text()
    assert "cache hit" in heddle(sweep).stdout

    heddle("cache export all.json")
    heddle("cache clear")
    assert heddle.json("cache import all.json")["results"] == 2, "the program's and its launch's"
    near = "product.hd -D M=500 -D N=512 -D K=512"
    for report in (heddle.json(f"explain {near}"), heddle.json(f"bench {near} --time 200ms")):
        assert (report["configuration"], report["configuration_origin"]) == (tuned["configuration"], "tuned")
    assert tuned["configuration"] in heddle(f"compile {near} --emit header").stdout
    assert "verified" in heddle(f"run {near} --verify").stdout


@pytest.mark.parametrize("device", ["pretend_gpu", pytest.param("gpu", marks=needs_gpu)])
def test_an_interrupted_search_keeps_its_best(heddle: Tool, device: str, request: pytest.FixtureRequest) -> None:
    if device != "gpu":
        request.getfixturevalue(device)
    command = [
        str(heddle.path),
        *shlex.split("tune product.hd -D M=128 -D N=128 -D K=128 --budget 60s --jobs 1 --json"),
    ]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as search:
        assert search.stderr and any("best" in line for line in search.stderr)
        search.send_signal(signal.SIGINT)
        (case,) = json.loads(search.communicate()[0])["cases"]
    assert search.returncode == 0 and case["ending"] == "interrupted" and case["stored"]


@pytest.mark.usefixtures("pretend_gpu")
def test_shards_of_a_sweep_are_searched_and_joined(heddle: Tool) -> None:
    sweep = "tune axpy.hd -D a=2 -D N=500,2000,8000 --exhaustive"
    first = heddle.json(f"{sweep} --shard 0/2 --cache 0.sqlite --report r.html")["cases"]
    (second,) = heddle.json(f"{sweep} --shard 1/2 --cache 1.sqlite --record r.txt")["cases"]
    assert [case["sizes"]["N"] for case in [*first, second]] == [500, 8000, 2000]
    assert second["measured"] == second["legal"] and second["failed"] == 0
    assert second["seconds"] < second["default_seconds"]
    assert Path("r.html").read_text().count("<h1>axpy") == 2
    assert len(Path("r.txt").read_text().splitlines()) == 2 + second["legal"]

    heddle("cache import 0.sqlite 1.sqlite")
    assert heddle(sweep).stdout.count("cache hit") == 3
    report = heddle.json("bench axpy.hd -D a=2 -D N=1990 --time 10ms")
    assert (report["configuration"], report["configuration_origin"]) == (second["configuration"], "tuned")
    assert "verified" in heddle("run axpy.hd -D a=2 -D N=1990 --device gpu --verify").stdout


@pytest.mark.usefixtures("pretend_gpu")
def test_each_launch_of_a_search_serves_other_programs(heddle: Tool) -> None:
    turn, total = "y[j, i] = x[i, j]", "total = sum[i, j](x[i, j] ** 2)"
    Path("two.hd").write_text(f"kernel two(x: f32[M, N]) -> (y: f32[N, M], total: f32) {{ {turn} {total} }}")
    Path("one.hd").write_text(f"kernel one(x: f32[M, N]) -> (y: f32[N, M]) {{ {turn} }}")
    search = heddle("tune two.hd -D M=16 -D N=32 --exhaustive --json")
    assert "measured, best" in search.stderr and "\r" not in search.stderr
    fields = json.loads(search.stdout)["cases"][0]["configuration"].split()
    listed = heddle("configs two.hd -D M=16 -D N=32").stdout
    for launch in "12":
        fewest = min(map(int, re.findall(rf"{launch}\.warps=(\d+)", listed)))
        assert f"{launch}.warps={fewest}" in fields
    report = heddle.json("explain one.hd -D M=16 -D N=32")
    assert report["configuration_origin"] == "shared"
    assert all(f"1.{field}" in fields for field in report["configuration"].split())
