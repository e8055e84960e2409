"""`diff` on runs with --hash."""

import json

import pytest
from conftest import FAULTY_BLAS, TRUEGEMM, Workspace, execute

CHAIN = f"""
    import ctypes, os
    ctypes.CDLL("{FAULTY_BLAS}", ctypes.RTLD_GLOBAL)
    from routines import call, matrix, np

    x, w = matrix(24, 24, np.float64), matrix(24, 24, np.float64)
    for step in range(1, int(os.environ.get("STEPS", 9)) + 1):
        if step == int(os.environ.get("NUDGE", 0)):
            w[3, 5] = np.nextafter(w[3, 5], 9)
        # Neither C, with a beta of 0, nor the padding is an input.
        y = np.asfortranarray(np.random.rand(30, 24))
        n = 23 if step == int(os.environ.get("NARROW", 0)) else 24
        call("dgemm", "N", "N", 24, n, 24, 0.2, x, 24, w, 24, 0.0, y, 30)
        x = np.asfortranarray(y[:24])
"""


@pytest.fixture
def diff(work):
    def after(env, *options):
        command = work.script(CHAIN)
        other = Workspace(work.folder / "other")
        work.run(command, "--hash", *options)
        other.run(command, "--hash", *options, env=env)
        said = execute(TRUEGEMM, "diff", work.out, other.out)
        found = json.loads(execute(TRUEGEMM, "diff", work.out, other.out, "--json").stdout)
        assert said.returncode == int(found["first"] is not None)
        return found["first"], said.stdout

    return after


@pytest.mark.parametrize("options", [[], ["--no-check"]])
def test_equal_runs_agree(diff, options):
    assert diff({}, *options) == (None, "the runs agree in 9 calls\n")


def test_one_bit_of_an_input(diff):
    first, said = diff({"NUDGE": 6})
    assert [first[key] for key in ("call", "differs", "operands")] == [6, "inputs", ["B"]]
    assert "call 5 was the last to agree" in said
    assert ("numpy.random.seed" in said, "torch" in said) == (True, False)


def test_an_output_that_the_inputs_do_not_explain(diff):
    first, said = diff({"FAULT": "element", "FAULT_CALL": 4})
    assert (first["call"], first["differs"]) == (4, "output")
    assert "dgemm 24x24x24 NN f64 at " in said
    assert "OMP_NUM_THREADS=1" in said


@pytest.mark.parametrize(
    ("env", "call", "differs"), [({"NARROW": 3}, 3, "problem"), ({"STEPS": 7}, 8, "length")]
)
def test_other_calls(diff, env, call, differs):
    first, _ = diff(env)
    assert (first["call"], first["differs"]) == (call, differs)


def test_a_log_that_a_crash_cut_short_is_read_as_far_as_it_goes(work, diff):
    diff({})
    (log,) = work.out.glob("*/*.calls")
    log.write_bytes(log.read_bytes()[:-20])
    done = execute(TRUEGEMM, "diff", work.out, work.folder / "other/out")
    assert (done.returncode, "call 9 of rank 0" in done.stdout) == (1, True)


def test_it_needs_two_runs_with_hashes(work):
    other = Workspace(work.folder / "other")
    work.run(work.script(CHAIN), "--hash")
    for option, message in [("--profile", "no call has hashes"), ("--fail", "needs run --hash")]:
        other.run(work.script(CHAIN), option)
        done = execute(TRUEGEMM, "diff", work.out, other.out)
        assert (done.returncode, message in done.stderr) == (2, True)
    assert "both name the run" in execute(TRUEGEMM, "diff", work.out, work.out).stderr
