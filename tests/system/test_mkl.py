"""A real bug: MKL 2020.4 beside GCC's OpenMP gives wrong products, with no NaN and no error."""

import os
from pathlib import Path

import pytest
from conftest import MKL, ROOT, execute
from test_diagnosis import after, capture_of, reproduce, verdict

pytestmark = [
    pytest.mark.skipif(
        not MKL.exists() and "CI" not in os.environ,
        reason="scripts/test needs micromamba to install MKL 2020.4",
    ),
    pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="the bug needs two cores"),
]
TWO_THREADS = {"OMP_NUM_THREADS": 2, "MKL_NUM_THREADS": 2, "MKL_THREADING_LAYER": "INTEL"}
# On Intel's processors MKL has other kernels, which get this product right.
if "GenuineIntel" in Path("/proc/cpuinfo").read_text():
    TWO_THREADS["MKL_CBWR"] = "COMPATIBLE"


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    program = tmp_path_factory.mktemp("mkl") / "client"
    source = ROOT / "tests/programs/mkl_client.c"
    # GCC's own OpenMP must come first: the one beside MKL is an alias of MKL's, and does not clash.
    gomp = Path(execute("gcc", "-print-file-name=libgomp.so.1").stdout.strip()).parent
    link = [MKL, f"-Wl,-rpath,{gomp}:{MKL.parent}", "-lm"]
    built = execute("gcc", "-O1", "-fopenmp", source, "-o", program, *link)
    assert built.returncode == 0, built.stderr
    return program


def test_the_bug_is_a_wrong_result(work, client):
    run = work.run([client], env=TWO_THREADS)
    assert float(run.stdout) > 1
    assert run.findings("kind", "call", "routine", "m") == [("wrong_result", 1, "dgemm", 256)]
    assert run.report["findings"][0]["library"].startswith("MKL 2020")


@pytest.mark.parametrize(
    "cure", [{"MKL_THREADING_LAYER": "GNU"}, {"OMP_NUM_THREADS": 1, "MKL_NUM_THREADS": 1}]
)
def test_the_control_reports_nothing(work, client, cure):
    run = work.run([client], env=TWO_THREADS | cure)
    assert float(run.stdout) < 1e-10
    assert (run.report["calls"], run.report["checked"], run.report["findings"]) == (1, 1, [])


def test_diagnose_finds_the_clash_and_its_cures(work, client):
    capture = capture_of(work, work.run([client], env=TWO_THREADS))
    found = verdict("diagnose", capture, env={"TRUEGEMM_LIBRARIES": MKL})
    assert found["verdict"] == "threading_bug"
    assert "libgomp" in found["summary"]
    exports = [each["command"] for each in found["workarounds"]]
    assert exports[0] == "export MKL_THREADING_LAYER=GNU"
    for export in exports:
        assert float(after(export, [client], TWO_THREADS)) < 1e-10, export
    assert reproduce(found).stdout.endswith("wrong elements\n")
