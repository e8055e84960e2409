"""A real bug: MKL 2020.4 beside GCC's OpenMP gives wrong products, with no NaN and no error."""

import os
import shutil
from pathlib import Path

import pytest
from conftest import MKL, ROOT, execute
from test_diagnosis import after, capture_of, reproduce, verdict

pytestmark = [
    pytest.mark.alone,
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


def build(folder, name):
    program = folder / "client"
    source = ROOT / "tests/programs" / name
    # GCC's own OpenMP must come first: the one beside MKL is an alias of MKL's, and does not clash.
    gomp = Path(execute("gcc", "-print-file-name=libgomp.so.1").stdout.strip()).parent
    link = [MKL, f"-Wl,-rpath,{gomp}:{MKL.parent}", "-lm"]
    built = execute("gcc", "-O1", "-fopenmp", source, "-o", program, *link)
    assert built.returncode == 0, built.stderr
    return program


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    return build(tmp_path_factory.mktemp("mkl"), "mkl_client.c")


def run_until_the_bug_shows(work, program, *options):
    """The bug is a race, which a busy machine sometimes escapes. Each run must be told truly."""
    for _ in range(10):
        shutil.rmtree(work.out, ignore_errors=True)
        run = work.run([program], *options, env=TWO_THREADS)
        residuals = [float(word) for word in run.stdout.split()]
        unrepaired = run.findings("kind", "repaired").count(("wrong_result", False))
        assert unrepaired == sum(not residual < 1e-10 for residual in residuals)
        if len(run.report["findings"]) == len(residuals):
            return run
    pytest.fail("the bug did not show in 10 runs")


def test_the_bug_is_caught_and_repaired_in_symm_and_trsm(work):
    program = build(work.folder, "mkl_structured_client.c")
    for options, repaired in (([], False), (["--repair"], True)):
        run = run_until_the_bug_shows(work, program, *options)
        assert [float(residual) < 1e-10 for residual in run.stdout.split()] == [repaired] * 2
        assert run.findings("kind", "routine", "repaired") == [
            ("wrong_result", routine, repaired) for routine in ("dsymm", "dtrsm")
        ]


def test_the_bug_is_a_wrong_result(work, client):
    run = run_until_the_bug_shows(work, client)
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
    capture = capture_of(work, run_until_the_bug_shows(work, client))
    found = verdict("diagnose", capture, env={"TRUEGEMM_LIBRARIES": MKL})
    assert found["verdict"] == "threading_bug"
    assert "libgomp" in found["summary"]
    exports = [each["command"] for each in found["workarounds"]]
    assert exports[0] == "export MKL_THREADING_LAYER=GNU"
    for export in exports:
        assert float(after(export, [client], TWO_THREADS)) < 1e-10, export
    assert reproduce(found, processes=50).stdout.endswith("wrong elements\n")
