"""The routines of cuBLAS and cuSOLVER that are not products, in the real libraries."""

import json
from pathlib import Path

import numpy as np
import pytest
from conftest import BUILD, GPU_PYTHON, PROGRAMS, needs_gpu
from safetensors.numpy import load_file
from test_diagnosis import verdict
from test_gpu_faults import alarms

pytestmark = needs_gpu
FAULTY_LIBRARY = PROGRAMS / "libfaulty_gpu_routines.so"
CLIENT = BUILD / "bin/gpu_routines_client"


def faulty(fault):
    return {"LD_PRELOAD": FAULTY_LIBRARY, "FAULT": fault}


def program(name):
    return [GPU_PYTHON, Path(__file__).with_name("gpu_linalg.py"), name]


def calls_of(run):
    """Returns the name of each of the client's calls, and `right` or `wrong`."""
    calls = [line.rsplit(maxsplit=1) for line in run.stdout.splitlines()]
    assert len(calls) == run.report["calls"] > 100
    return calls


@pytest.mark.parametrize("sizes", [(37, 34, 70, 24), (700, 520, 300, 1)])
def test_every_function_is_verified(work, sizes):
    run = work.run([CLIENT, *sizes])
    assert run.report["findings"] == []
    assert [name for name, result in calls_of(run) if result != "right"] == []
    assert run.report["checked_by"] == {"verified": run.report["calls"]}


@pytest.mark.parametrize(
    ("sizes", "repair"),
    [((3, 3, 3, 1), True), ((70, 45, 33, 1), True), ((1000, 1000, 1000, 1), False)],
)
def test_an_element_that_is_off_by_one_percent_is_caught(work, sizes, repair):
    limits = {"TRUEGEMM_GPU_CHECK_MB": 256}
    run = work.run([CLIENT, *sizes], *["--repair"] * repair, env=faulty("element") | limits)
    caught = {number for number, kind in run.findings("call", "kind") if kind == "wrong_result"}
    calls = dict(enumerate(calls_of(run), 1))
    missed = [name for number, (name, _) in calls.items() if number not in caught]
    print(f"missed {len(missed)} of {len(calls)}: {missed}")
    assert len(missed) <= len(calls) / 100
    if repair:
        # A dot product that has been returned to the host is out of the GPU's reach.
        dots = {number for number, (name, _) in calls.items() if "dot" in name}
        assert {number for number in caught if calls[number][1] != "right"} == dots
        assert {number for number, done in run.findings("call", "repaired") if not done} == dots


@pytest.mark.parametrize(
    ("framework", "routines"),
    [
        (
            "pytorch",
            ["getrf", "getrs", "potrf", "potrs", "trsm", "dot", "getrfBatched", "potrfBatched"],
        ),
        ("cupy", ["getrf", "getrs", "potrf", "trsm", "getrsBatched"]),
        ("jax", ["getrf", "potrf", "trsm"]),
    ],
)
def test_hard_matrices_raise_no_false_alarm(work, framework, routines):
    run = work.run(program(f"with_{framework}"))
    seen = " ".join(sorted({row["routine"] for row in run.report["profile"]}))
    print(seen, run.report["checked_by"], run.report["unchecked"], run.stderr[-700:], sep="\n")
    assert alarms(run) == []
    assert [name for name in routines if name not in seen] == []
    assert set(run.report["unchecked"]) <= {"call_failed"}
    assert ("unseen_cusolver" in run.report["blind_spots"]) == (framework != "jax")
    assert run.report["checked_by"]["verified"] > run.report["calls"] / 2


def test_pytorch_gets_repaired_results(work):
    run = work.run(program("faults"), "--repair", env=faulty(""))
    print(run.stderr[:2500])
    assert json.loads(run.stdout) == [True] * 12
    assert run.findings("kind", "repaired") == [("wrong_result", True)] * 12
    assert {finding["file"] for finding in run.report["findings"]} == {str(program("")[1])}


def test_a_capture_is_diagnosed(work):
    source = "import torch; torch.linalg.cholesky(torch.eye(20, device='cuda') + 0.5)"
    run = work.run([GPU_PYTHON, "-c", source], env=faulty("gross"))
    [finding] = run.report["findings"]
    assert finding["library"].startswith("cuSOLVER")
    capture = work.out / finding["capture"]
    tensors = load_file(capture)
    assert np.array_equal(tensors["A"], np.eye(20) + 0.5)
    assert not np.allclose(tensors["factor_out"] @ tensors["factor_out"].T, tensors["A"], atol=1e-3)

    assert verdict("diagnose", capture, "--seconds", 1, status=0)["verdict"] == "not_reproduced"
    found = verdict(
        "diagnose", capture, "--blas", FAULTY_LIBRARY, "--seconds", 4, env={"FAULT": "gross"}
    )
    print(found["evidence"], found["unproven"])
    assert found["verdict"] == "library_bug"


@pytest.mark.parametrize(
    ("library", "routine"), [("cusolver.so.12", "potrs"), ("cublas.so.13", "trsm")]
)
def test_doctor_tries_the_routines(library, routine):
    [found] = verdict("doctor", "--blas", f"lib{library}", "--seconds", 8, status=0)["libraries"]
    print([(cell["name"], cell["trials"]) for cell in found["cells"]], found["unproven"])
    assert any(cell["name"].startswith(routine) and cell["trials"] for cell in found["cells"])


def test_a_graph_is_checked_at_each_replay_and_no_call_waits(work):
    run = work.run(program("graph"))
    assert run.findings("call", "kind", "origin") == [(2, "nan", "B")]
    assert (run.report["graph_replays"], run.stdout) == (2, "did not wait\n")


def test_a_budget_leaves_calls_out(work):
    run = work.run([CLIENT, 9, 9, 9, 8], "--budget", "0.1%")
    assert run.report["checked"] > 0
    assert set(run.report["unchecked"]) == {"not_sampled"}
