"""Runs programs under the built truegemm, as a user would."""

import contextlib
import fcntl
import importlib.util
import json
import os
import shutil
import subprocess
import sys
import textwrap
import time
from dataclasses import dataclass
from pathlib import Path

import pytest
from forbid_skips import (  # noqa: F401 (pytest finds hooks by their names in this file)
    pytest_addoption,
    pytest_make_collect_report,
    pytest_runtest_makereport,
)

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / "build"
TRUEGEMM = BUILD / "bin/truegemm"
PRELOAD = BUILD / "lib/libtruegemm_preload.so"
PROGRAMS = BUILD / "tests/programs"
FAULTY_BLAS = PROGRAMS / "libfaulty_blas.so"
MKL = BUILD / "mkl/lib/libmkl_rt.so"
needs_mkl = pytest.mark.skipif(not MKL.exists(), reason="scripts/test needs micromamba for MKL")

# No test may use or add to the user's own tuning results.
os.environ["XDG_CACHE_HOME"] = str(BUILD / "test-cache")


def execute(*command, env=None, **options):
    return subprocess.run(
        [str(word) for word in command],
        env={**os.environ, **{name: str(value) for name, value in (env or {}).items()}},
        capture_output=True,
        text=True,
        timeout=300,
        check=False,
        **options,
    )


def wait_until(attempt, seconds=60):
    """Returns the first result that is true. A server that does not answer yet is tried again."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with contextlib.suppress(OSError):
            if result := attempt():
                return result
        time.sleep(0.1)
    raise TimeoutError(f"nothing happened in {seconds} s")


# This is the user's own interpreter, since the tests' environment has no PyTorch.
GPU_PYTHON = "python3"
CAPABILITY = execute(
    GPU_PYTHON, "-c", "import torch; print(torch.cuda.get_device_capability())"
).stdout

# These are named markers and not skipif, so that -m and --forbid-skips can select by them.
needs_gpu = pytest.mark.gpu
needs_pytorch = pytest.mark.pytorch


def pytest_collection_modifyitems(items):
    has_pytorch = importlib.util.find_spec("torch") is not None
    for item in items:
        if item.get_closest_marker("gpu") and not CAPABILITY:
            item.add_marker(pytest.mark.skip(reason="python3 has no PyTorch, or there is no GPU"))
        if item.get_closest_marker("pytorch") and not has_pytorch:
            item.add_marker(pytest.mark.skip(reason="no PyTorch; scripts/test-pytorch runs it"))


@dataclass
class Run:
    status: int
    stdout: str
    stderr: str
    report: dict

    def findings(self, *fields):
        return [
            tuple(finding.get(field) for field in fields) for finding in self.report["findings"]
        ]


class Workspace:
    def __init__(self, folder):
        self.folder = folder
        self.out = folder / "out"
        self.tuning_file = folder / "tuning.csv"

    def script(self, source, python=sys.executable):
        """Returns the command that runs this Python source."""
        path = self.folder / "program.py"
        path.write_text(textwrap.dedent(source))
        for helper in ("routines.py", "lapack_calls.py"):
            shutil.copy(Path(__file__).with_name(helper), self.folder)
        return [python, path]

    def run(self, command, *options, env=None, status=0):
        # What --fast learns in one test must not change where another's calls go.
        if "--fast" in options:
            env = {"TRUEGEMM_TUNING_FILE": self.tuning_file} | (env or {})
        done = execute(TRUEGEMM, "run", "--out", self.out, *options, "--", *command, env=env)
        assert done.returncode == status, done.stderr
        return Run(done.returncode, done.stdout, done.stderr, self.report())

    def report(self):
        done = execute(TRUEGEMM, "report", self.out, "--json")
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)


@pytest.fixture(autouse=True)
def _cores(request, tmp_path_factory):
    """Under xdist, a test that is marked `alone` waits until no other test runs."""
    if "PYTEST_XDIST_WORKER" not in os.environ:
        yield
        return
    with (tmp_path_factory.getbasetemp().parent / "cores.lock").open("w") as lock:
        is_alone = request.node.get_closest_marker("alone") is not None
        fcntl.flock(lock, fcntl.LOCK_EX if is_alone else fcntl.LOCK_SH)
        yield


@pytest.fixture
def work(tmp_path):
    return Workspace(tmp_path)
