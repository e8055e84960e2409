"""The preload library under a C++ program and real BLASes."""

import signal

import pytest
from conftest import FAULTY_BLAS, PRELOAD, PROGRAMS, execute

CLIENT = PROGRAMS / "blas_client"
OPENBLAS = {"LD_PRELOAD": "libopenblas.so.0"}


@pytest.mark.parametrize("library", ["libopenblas.so.0", "libblis.so.4", FAULTY_BLAS])
def test_every_form_is_verified_once_and_unchanged(work, library):
    plain = execute(CLIENT, "forms", env={"LD_PRELOAD": library})
    assert (plain.returncode, plain.stderr) == (0, "")
    run = work.run([CLIENT, "forms"], env={"LD_PRELOAD": library})
    assert run.stdout == plain.stdout
    assert (run.report["calls"], run.report["checked_by"]) == (24, {"verified": 24})
    assert run.report["findings"] == []


@pytest.mark.parametrize("fault", ["block", "element", "swapped_columns", "unwritten_edge"])
def test_a_fault_is_caught_in_every_form(work, fault):
    run = work.run([CLIENT, "forms"], env={"FAULT": fault})
    assert run.report["wrong_calls"] == 24


def test_reading_c_although_beta_is_zero_is_a_wrong_result(work):
    assert work.run([CLIENT, "once"]).report["findings"] == []
    run = work.run([CLIENT, "once"], env={"FAULT": "reads_c"})
    assert run.findings("kind", "got", "expected") == [("wrong_result", "nan", 43)]


def test_errno_and_the_floating_point_state_stay_the_programs(work):
    plain = execute(CLIENT, "state")
    run = work.run([CLIENT, "state"])
    assert len(plain.stdout.splitlines()) == 2
    assert run.stdout == plain.stdout
    assert run.findings("call", "kind") == [(2, "nan")]


def test_a_forked_child_counts_from_one(work):
    run = work.run([CLIENT, "fork"])
    assert (run.report["calls"], len(run.report["processes"])) == (4, 2)
    assert run.findings("call", "origin") == [(2, "A")]


def test_threads_lose_no_count(work):
    run = work.run([CLIENT, "threads"], env=OPENBLAS)
    assert (run.report["calls"], run.report["checked"], run.report["findings"]) == (3200, 3200, [])


def test_a_fork_during_a_call_blocks_no_child(work):
    run = work.run([CLIENT, "forks"])
    assert (run.stdout, len(run.report["processes"])) == ("0" * 40, 41)


def test_exec_keeps_both_programs_calls(work):
    run = work.run([CLIENT, "exec"], status=-signal.SIGKILL)
    assert (run.report["calls"], run.findings("call")) == (3, [(2,)])


def test_a_finding_survives_sigkill(work):
    run = work.run([CLIENT, "die"], status=-signal.SIGKILL)
    assert (run.report["calls"], run.findings("call", "kind")) == (2, [(2, "nan")])


def test_repeats_are_counted_and_not_listed(work):
    run = work.run([CLIENT, "flood"])
    assert run.findings("call") == [(call,) for call in range(1, 11)]
    assert (run.report["nan_calls"], run.report["unlisted_findings"]) == (1000, 990)
    assert run.stderr.count("truegemm: call ") == 1
    assert "(1000 calls in all)" in run.stderr


def test_an_illegal_argument_reaches_the_librarys_own_handler(work):
    plain = execute(CLIENT, "illegal", env=OPENBLAS)
    run = work.run([CLIENT, "illegal"], env=OPENBLAS)
    assert "illegal value" in plain.stdout
    assert run.stdout == plain.stdout
    assert run.report["unchecked"] == {"not_understood": 1}


def test_no_check_only_counts(work):
    run = work.run([CLIENT, "flood"], "--no-check")
    assert (run.report["unchecked"], run.report["findings"]) == ({"checks_off": 1000}, [])


def test_the_preload_alone_only_forwards(tmp_path):
    done = execute(CLIENT, "flood", env={"LD_PRELOAD": PRELOAD}, cwd=tmp_path)
    assert (done.returncode, done.stderr, list(tmp_path.iterdir())) == (0, "", [])


def test_the_preload_with_a_variable_watches(work):
    env = {"LD_PRELOAD": PRELOAD, "TRUEGEMM_OUT": work.out, "TRUEGEMM_FASST": 1}
    done = execute(CLIENT, "once", env=env)
    assert "TRUEGEMM_FASST is not a setting; did you mean TRUEGEMM_FAST?" in done.stderr
    assert "1 call, 1 checked: no findings" in done.stderr
    assert work.report()["calls"] == 1


def test_the_c_api_checks_only_when_watched(work):
    plain = execute(PROGRAMS / "api_client")
    assert (plain.stdout, plain.stderr) == ("23 34 31 46\n", "")
    run = work.run([PROGRAMS / "api_client"])
    assert run.stdout == plain.stdout
    assert run.findings("call", "kind", "origin") == [(2, "nan", "A")]
