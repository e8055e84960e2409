"""The host's side of a GPU routine that is not a product, against the stand-in CUDA driver."""

import pytest
from conftest import PROGRAMS, ROOT
from test_diagnosis import verdict
from test_stand_in_gpu import CUBLAS, driver_environment, in_graph, read_steps
from test_stand_in_gpu import pytestmark as pytestmark

CHECK = "truegemm_check_routine"
TRSM = "trsm 512 64 512"


def run_steps(work, steps, *options, env=None):
    log = work.folder / "driver.log"
    variables = driver_environment(log) | {"STAND_IN_SCAN_KERNEL": CHECK} | (env or {})
    variables["TRUEGEMM_EXIT_WAIT_S"] = 1
    run = work.run([PROGRAMS / "gpu_client", *steps], *options, env=variables)
    assert "violation" not in log.read_text()
    return run, read_steps(log)


@pytest.mark.parametrize("options", [[], ["--repair"], ["--fast"]])
def test_a_kernel_runs_on_each_side_of_the_call_and_nothing_waits(work, options):
    # The last B is too large for the memory that was reserved.
    calls = [TRSM, TRSM, "trsm 4096 4096 4096"]
    run, steps = run_steps(work, [*calls, "synchronize"], *options)
    assert [step.kernels for step in steps[1:3]] == [[CHECK, CUBLAS, CHECK]] * 2
    assert [step.waits for step in steps[1:3]] == [[], []]
    assert run.report["checked_by"] == {"verified": 3}
    assert {row["routine"] for row in run.report["profile"]} == {"cublasStrsm"}


def test_a_call_whose_arithmetic_is_unknown_is_only_scanned(work):
    run, _ = run_steps(work, ["math_mode 1", TRSM, "synchronize"])
    assert run.report["checked_by"] == {"scanned": 1}


@pytest.mark.parametrize("options", [[], ["--repair"], ["--budget", "1%"]])
def test_every_capture_has_the_same_nodes_even_when_memory_runs_out(work, options):
    _, steps = run_steps(work, in_graph(TRSM) * 40, *options, env={"TRUEGEMM_GPU_CHECK_MB": 12})
    assert len({tuple(end.values("node", "name")) for end in steps[2::3]}) == 1


def test_an_illegal_call_is_a_finding(work):
    run, steps = run_steps(work, ["trsm 512 64 100"])
    assert run.findings("kind", "routine", "argument") == [("illegal_call", "cublasStrsm", "lda")]
    assert steps[0].status == 7


def test_a_gpu_program_is_not_warned_of_a_lapack_that_it_has_only_loaded(work):
    run, _ = run_steps(work, [TRSM, "synchronize"], env={"LD_PRELOAD": "libopenblas.so.0"})
    assert run.report["blind_spots"] == []


def test_a_capture_from_cusolver_opens_without_a_gpu():
    capture = ROOT / "tests/fixtures/capture-format-2-on-gpu.safetensors"
    found = verdict("diagnose", capture, "--seconds", 1, env={"CUDA_VISIBLE_DEVICES": ""})
    assert "cuSOLVER 12.0.4 is not installed here, or there is no GPU" in found["summary"]
