"""An installation, moved from where it was made, and the examples built against it."""

import re
import shutil
import sys

import pytest
from conftest import BUILD, ROOT, execute, needs_gpu

EXAMPLES = ROOT / "examples/api"
PRODUCT = "58 64\n139 154\n"
needs_nvcc = pytest.mark.skipif(not shutil.which("nvcc"), reason="there is no nvcc on the path")


def succeed(*command, **options):
    done = execute(*command, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("install")
    succeed("cmake", "--install", BUILD, "--prefix", folder / "first")
    return (folder / "first").rename(folder / "moved")


@pytest.fixture(scope="module")
def examples(prefix, tmp_path_factory):
    folder = tmp_path_factory.mktemp("examples")
    shutil.copytree(EXAMPLES, folder / "source")
    strict = "-Wall -Wextra -Werror"
    succeed(
        *("cmake", "-S", folder / "source", "-B", folder, "-GNinja"),
        f"-DCMAKE_PREFIX_PATH={prefix}",
        env={"CFLAGS": strict, "CXXFLAGS": strict, "CUDAFLAGS": "-Werror all-warnings"},
    )
    succeed("cmake", "--build", folder)
    return folder


def assert_runs_from(prefix, folder):
    script = (
        "import numpy as np; a = np.ones((8, 8)); a[1, 2] = np.nan; a @ np.ones((8, 8))\n"
        "print(open('/proc/self/maps').read())"
    )
    command = [prefix / "bin/truegemm", "run", "--layers", "--", sys.executable, "-c", script]
    done = execute(*command, cwd=folder)
    assert done.returncode == 0, done.stderr
    assert "call 1 gave NaN, brought in by A" in done.stderr
    assert set(re.findall(r"/\S*libtruegemm\S*", done.stdout)) == {
        f"{prefix}/lib/libtruegemm.so.1",
        f"{prefix}/lib/libtruegemm_preload.so",
    }


def test_the_command_uses_the_installed_libraries(prefix, tmp_path):
    assert_runs_from(prefix, tmp_path)
    built = {path.name for path in BUILD.glob("lib/*.so*")}
    assert {path.name for path in prefix.glob("lib/*.so*")} == built


def test_a_cmake_project_links_it_and_multiplies(prefix, examples):
    assert f"{prefix}/lib/libtruegemm.so.1" in succeed("ldd", examples / "multiply")
    assert succeed(examples / "multiply") == PRODUCT
    output = succeed(examples / "checked_plan")
    assert output.startswith("y[0] = 60\ncall 2 gave NaN, brought in by A")


@needs_nvcc
def test_the_cuda_examples_build_and_say_when_they_have_no_gpu(examples):
    for name in ("in_a_stream", "from_cublaslt"):
        done = execute(examples / name, env={"CUDA_VISIBLE_DEVICES": ""})
        assert done.returncode == 1
        assert "CUDA" in done.stderr


@needs_gpu
@needs_nvcc
def test_the_cuda_examples_multiply(examples):
    assert succeed(examples / "in_a_stream") == "d[0] = 128\n"
    assert succeed(examples / "from_cublaslt") == "0 of 131072 elements differ\n"


@pytest.mark.skipif(not shutil.which("pkg-config"), reason="there is no pkg-config")
def test_pkg_config_gives_the_flags(prefix, tmp_path):
    search = {"PKG_CONFIG_PATH": prefix / "lib/pkgconfig"}
    flags = succeed("pkg-config", "--cflags", "--libs", "truegemm", env=search).split()
    succeed("cc", EXAMPLES / "multiply.c", *flags, "-o", tmp_path / "multiply")
    assert succeed(tmp_path / "multiply", env={"LD_LIBRARY_PATH": prefix / "lib"}) == PRODUCT


@pytest.mark.skipif(not shutil.which("dpkg-shlibdeps"), reason="there is no dpkg-dev")
def test_the_deb_holds_an_installation(tmp_path):
    succeed("cpack", "--config", BUILD / "CPackConfig.cmake", "-B", tmp_path)
    [package] = tmp_path.glob("truegemm_*.deb")
    assert re.fullmatch(r"libc6 \(>= [\d.]+\)\n", succeed("dpkg-deb", "-f", package, "Depends"))
    succeed("dpkg-deb", "--raw-extract", package, tmp_path / "root")
    assert "ldconfig" in (tmp_path / "root/DEBIAN/postinst").read_text()
    assert (tmp_path / "root/usr/include/truegemm/truegemm.hpp").is_file()
    assert_runs_from(tmp_path / "root/usr", tmp_path)
