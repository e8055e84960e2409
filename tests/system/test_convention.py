"""The calling convention and the import tables, on this processor and on an emulated Arm."""

import json
import os

import pytest
from conftest import BUILD, execute


@pytest.fixture(params=["native", "arm"])
def machine(request):
    """Returns the build's folder, and the command that runs one of its programs."""
    if request.param == "native":
        return BUILD, []
    if "QEMU_LD_PREFIX" not in os.environ:
        pytest.skip("scripts/test-arm runs it")
    return BUILD / "arm", ["qemu-aarch64"]


def report_of(machine, work):
    build, emulator = machine
    return json.loads(
        execute(*emulator, build / "bin/truegemm", "report", work.out, "--json").stdout
    )


@pytest.mark.parametrize(
    ("options", "fault", "counts"),
    [
        ([], "", {"wrong_calls": 0, "nan_calls": 1}),
        (["--fast"], "", {"routed_calls": 5, "nan_calls": 1}),
        (["--repair"], "element", {"wrong_calls": 5, "repaired_calls": 5}),
    ],
)
def test_a_watched_c_program(machine, work, options, fault, counts):
    build, emulator = machine
    run = [*emulator, build / "bin/truegemm", "run", "--out", work.out, *options]
    env = {"FAULT": fault, "TRUEGEMM_BACKEND": "cpu", "TRUEGEMM_TUNING_FILE": work.tuning_file}
    done = execute(*run, *emulator, build / "tests/programs/convention_client", env=env)
    assert (done.returncode, done.stdout) == (0, "0 wrong\n"), done.stderr
    report = report_of(machine, work)
    expected = {"calls": 5, "checked": 5} | counts
    assert {name: report[name] for name in expected} == expected


def test_a_program_whose_imports_are_rewritten(machine, work):
    build, emulator = machine
    program = [build / "tests/programs/convention_client", build / "lib/libtruegemm_preload.so"]
    done = execute(*emulator, *program, env={"TRUEGEMM_OUT": work.out})
    assert (done.returncode, done.stdout) == (0, "0 wrong\n"), done.stderr
    report = report_of(machine, work)
    assert (report["calls"], report["checked"], report["nan_calls"]) == (5, 5, 1)
