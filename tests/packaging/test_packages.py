"""Each package does the main job outside the checkout. CTest sets the environment."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

BUILD = Path(os.environ["HEDDLE_ROOT"])
CUDA_INCLUDE = os.environ["HEDDLE_CUDA_INCLUDE_DIR"]


def run(*command: str | Path, **environment: str) -> str:
    done = subprocess.run(command, env=os.environ | environment, cwd="/", capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def build(source: Path, folder: Path, prefix: Path, *options: str, **environment: str) -> None:
    run("cmake", "-G", "Ninja", "-S", source, "-B", folder, f"-DCMAKE_PREFIX_PATH={prefix}", *options)
    run("cmake", "--build", folder, **environment)


def do_the_main_job(prefix: Path) -> None:
    sizes = ["-D", "M=64", "-D", "N=64", "-D", "K=64"]
    run(prefix / "bin/heddle", "run", prefix / "share/heddle/samples/linear.hd", *sizes, "--verify")
    assert f"{prefix}/bin/../lib/libheddle.so" in run("ldd", prefix / "bin/heddle")
    assert os.access(prefix / "bin/heddle-worker", os.X_OK)


@pytest.fixture(scope="module")
def prefix(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """An installed copy that has since been moved, to a path with a space."""
    folder = tmp_path_factory.mktemp("installed")
    run("cmake", "--install", BUILD, "--prefix", folder / "first")
    return (folder / "first").rename(folder / "moved here")


def test_the_installed_tool_and_python_package(prefix: Path) -> None:
    do_the_main_job(prefix)
    script = "import heddle; print(open('/proc/self/maps').read())"
    loaded = run(sys.executable, "-c", script, PYTHONPATH=str(prefix / "lib/python3/dist-packages"))
    assert str(prefix / "lib/libheddle.so") in loaded


def test_it_loads_on_older_systems(prefix: Path) -> None:
    """The bounds are those of manylinux_2_34."""
    for file in ("lib/libheddle.so", "bin/heddle", "bin/heddle-worker"):
        needs = run("objdump", "-p", prefix / file)
        assert max(map(int, re.findall(r"GLIBC_2\.(\d+)", needs))) <= 34
        assert max(map(int, re.findall(r"GLIBCXX_3\.4\.(\d+)", needs))) <= 29
        allowed = {"ld-linux-x86-64", "libc", "libgcc_s", "libheddle", "libm", "libstdc++", "libz"}
        assert set(re.findall(r"NEEDED +([^.]+)", needs)) <= allowed


def test_find_package(prefix: Path, tmp_path: Path) -> None:
    samples = prefix / "share/heddle/samples"
    build(samples / "cpp", tmp_path, prefix)
    assert ": 0 of " in run(tmp_path / "heddle-sample-linear", samples / "linear.hd")


def test_pkg_config(prefix: Path, tmp_path: Path) -> None:
    source = tmp_path / "version.c"
    source.write_text("#include <heddle/heddle_c.h>\n#include <stdio.h>\nint main(void) { puts(heddle_version()); }\n")
    search = {"PKG_CONFIG_PATH": str(prefix / "lib/pkgconfig")}
    flags = shlex.split(run("pkg-config", "--cflags", "--libs", "heddle", **search))
    run(os.environ["CC"], "-std=c99", source, *flags, "-o", tmp_path / "version")
    version = run(tmp_path / "version", LD_LIBRARY_PATH=str(prefix / "lib"))
    assert version == run("pkg-config", "--modversion", "heddle", **search)


def test_a_c_program_needs_only_the_driver(prefix: Path, tmp_path: Path) -> None:
    # The emulator stands in for the driver, and takes PTX.
    (tmp_path / "FindCUDAToolkit.cmake").write_text(f"""
        add_library(CUDA::cuda_driver SHARED IMPORTED)
        set_target_properties(CUDA::cuda_driver PROPERTIES INTERFACE_INCLUDE_DIRECTORIES "{CUDA_INCLUDE}"
                              IMPORTED_LOCATION "{BUILD}/tests/packaging/driver/libcuda.so.1")""")
    options = [f"-DCMAKE_MODULE_PATH={tmp_path}", "-DCMAKE_C_FLAGS=-pedantic -Wall -Werror"]
    build(prefix / "share/heddle/samples/c", tmp_path / "build", prefix, *options, HEDDLE_PTXAS="none")
    program = tmp_path / "build/heddle-sample-ahead-of-time"
    assert ": 0 of " in run(program)
    assert "libheddle" not in run("ldd", program)


def test_a_header_is_made_again_when_an_import_changes(prefix: Path, tmp_path: Path) -> None:
    (tmp_path / "CMakeLists.txt").write_text("""cmake_minimum_required(VERSION 3.25)
        project(Imports C)
        find_package(Heddle REQUIRED)
        heddle_add_kernel(scale SOURCE top.hd)""")
    (tmp_path / "top.hd").write_text('import "my part.hd" kernel top(x: f32[N]) -> (y: f32[N]) { y[i] = scaled(x[i]) }')
    run("cmake", "-G", "Ninja", "-S", tmp_path, "-B", tmp_path / "build", f"-DCMAKE_PREFIX_PATH={prefix}")
    headers = []
    for factor in (3, 5):
        (tmp_path / "my part.hd").write_text(f"def scaled(v) = {factor} * v")
        run("ninja", "-C", tmp_path / "build", "scale-header")
        headers.append((tmp_path / "build/heddle-kernels/scale/scale.h").read_text())
    assert headers[0] != headers[1]
    assert "no work to do" in run("ninja", "-C", tmp_path / "build", "scale-header")


def test_the_tarball(tmp_path: Path) -> None:
    run("cpack", "--config", BUILD / "CPackConfig.cmake", "-G", "TGZ", "-B", tmp_path)
    (archive,) = tmp_path.glob("*.tar.gz")
    run("tar", "-xf", archive, "-C", tmp_path)
    do_the_main_job(tmp_path / archive.name.removesuffix(".tar.gz"))


@pytest.mark.skipif(not shutil.which("dpkg-shlibdeps"), reason="needs Debian's packaging tools")
def test_the_debian_package(tmp_path: Path) -> None:
    run("cpack", "--config", BUILD / "CPackConfig.cmake", "-G", "DEB", "-B", tmp_path)
    (package,) = tmp_path.glob("*.deb")
    needs = run("dpkg-deb", "--field", package, "Depends")
    assert "libstdc++6" in needs
    assert "llvm" not in needs
    run("dpkg-deb", "--extract", package, tmp_path / "root")
    do_the_main_job(tmp_path / "root/usr")


def test_fetch_content_configures(tmp_path: Path) -> None:
    """Building it would compile all of Heddle again, so this only asks what would be built."""
    cuda = [f"-D{name}={os.environ[name]}" for name in ("HEDDLE_CUDA_INCLUDE_DIR", "HEDDLE_LIBDEVICE")]
    run("cmake", "-G", "Ninja", "-S", Path(__file__).parent / "fetch", "-B", tmp_path, *cuda)
    commands = run("ninja", "-C", tmp_path, "-t", "commands", "consumer", "layer-header")
    assert "heddle-worker" in commands
    assert "--emit header" in commands
    assert "-Werror" not in commands
