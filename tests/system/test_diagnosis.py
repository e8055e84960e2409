"""From a finding, or from nothing, to a cause: `diagnose` and `doctor`."""

import json
import os
import re
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from conftest import FAULTY_BLAS, PROGRAMS, TRUEGEMM, execute
from safetensors import safe_open
from safetensors.numpy import save_file

CORES = sorted(os.sched_getaffinity(0))
needs_two_cores = pytest.mark.skipif(len(CORES) < 2, reason="one core cannot be told from the rest")


def verdict(*words, env=None, status=1):
    done = execute(TRUEGEMM, *words, "--json", env=env)
    assert done.returncode == status, done.stdout + done.stderr
    return json.loads(done.stdout)


def doctor(env, seconds=1, *options):
    found = verdict("doctor", "--blas", FAULTY_BLAS, "--seconds", seconds, *options, env=env)
    [library] = found["libraries"]
    assert library["verdict"] == found["verdict"]
    return library


def capture_of(work, run):
    return work.out / run.report["findings"][0]["capture"]


def calling(work, routine="sgemm", arguments="21, 17"):
    """A program that says whether it got the right result."""
    return work.script(f"""
        import numpy as np
        from routines import multiply
        print(multiply("{routine}", {arguments}))
    """)


def planted(work, fault, *call):
    return capture_of(work, work.run(calling(work, *call), env=fault | {"LD_PRELOAD": FAULTY_BLAS}))


def reproduce(found, env=None, processes=3):
    """Runs the steps of the bug report, as its reader would."""
    report = Path(found["bug_report"])
    commands = re.search(r"```sh\n(.*?)```", report.read_text(), re.S)[1]
    commands = commands.replace("seq 50", f"seq {processes}")
    return execute("sh", "-ec", commands, env=env, cwd=report.parent)


def after(export, command, env):
    return execute("sh", "-c", f'{export}; exec "$@"', "sh", *command, env=env).stdout


class TestDiagnose:
    @pytest.mark.parametrize(
        ("fault", "routine", "arguments", "shape", "smallest"),
        [
            ("lost_alpha", "sgemm", "21, 17", "in whole rows", (9, 1, 1)),
            ("short_tail", "zherk", "21, 17", "the sum stops after 16 terms", (1, 1, 1)),
            ("unwritten_edge", "dsyrk", "21, 17, beta=0", "at an edge", (1, 1, 1)),
            ("tf32", "cgemv", "21, 17", "by lost precision", (1, 1, 1)),
            (
                "leaks_nan",
                "dgemm",
                "21, 17, alter=lambda a, c: a[3].fill(np.nan)",
                "NaN",
                (5, 1, 1),
            ),
        ],
    )
    def test_a_library_bug(self, work, fault, routine, arguments, shape, smallest):
        env = {"FAULT": fault}
        found = verdict(
            "diagnose", planted(work, env, routine, arguments), "--blas", FAULTY_BLAS, env=env
        )
        assert found["verdict"] == "library_bug"
        assert shape in found["evidence"][0]
        assert tuple(found["smallest"][side] for side in "mnk") == smallest
        assert reproduce(found, env).stdout.endswith("wrong elements\n")
        assert reproduce(found).stdout == "right\n" * 3

    def test_the_printed_export_cures_the_program(self, work):
        env = {"FAULT": "block"}
        capture = planted(work, env)
        env["LD_PRELOAD"] = FAULTY_BLAS
        said = execute(TRUEGEMM, "diagnose", capture, "--blas", FAULTY_BLAS, env=env).stdout
        assert "in 1 tile of 8x8" in said
        assert "every trial gave the same bits" in said
        assert after("true", calling(work), env) == "False\n"
        assert after(re.search("export .*", said)[0], calling(work), env) == "True\n"

    def test_a_fault_that_needs_concurrent_callers(self, work):
        capture = planted(work, {"FAULT": "block"})
        env = {"FAULT": "block", "FAULT_IF": "shared"}
        found = verdict("diagnose", capture, "--blas", FAULTY_BLAS, "--seconds", 3, env=env)
        assert found["verdict"] == "threading_bug"
        assert found["workarounds"][0]["advice"] == "make one call at a time"

    def test_a_crash_and_a_hang_are_results(self, work):
        capture = planted(work, {"FAULT": "block"}, "sgemm", "2, 2")
        for fault, count, limit in (("crash", "crashes", 20), ("hang", "hangs", 0.1)):
            found = verdict(
                *("diagnose", capture, "--blas", FAULTY_BLAS, "--timeout", limit, "--seconds", 1),
                env={"FAULT": fault},
            )
            assert found["verdict"] == "library_bug"
            assert found["experiments"][0][count] == found["experiments"][0]["trials"] > 0

    def test_a_healthy_library_does_not_reproduce_it(self, work):
        capture = planted(work, {"FAULT": "block"})
        found = verdict("diagnose", capture, "--blas", "libopenblas.so.0", "--seconds", 2, status=0)
        assert found["verdict"] == "not_reproduced"
        assert any("and the replay in OpenBLAS" in line for line in found["unproven"])

    def test_a_strangers_capture_loads_and_sets_nothing(self, work):
        with safe_open(planted(work, {"FAULT": "block"}), "np") as file:
            metadata = file.metadata()
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        foreign = str(shutil.copy(FAULTY_BLAS, work.folder / "libgomp.so.1"))
        variables = {"LD_PRELOAD": foreign, "FAULT": "crash", "OMP_TOOL_LIBRARIES": foreign}
        for field, changes in (
            ("finding", {"library": foreign, "routine": "\x1b[2J"}),
            ("environment", {"libraries": [foreign], "variables": variables}),
        ):
            metadata[field] = json.dumps(json.loads(metadata[field]) | changes)
        capture = work.folder / "foreign.safetensors"
        save_file(tensors, capture, metadata)
        env = {"LD_DEBUG": "files", "LD_DEBUG_OUTPUT": work.folder / "loads"}

        alone = execute(TRUEGEMM, "diagnose", capture, env=env)
        assert (alone.returncode, "\x1b" in alone.stdout) == (1, False)
        assert "not_reproduced: the call was not replayed" in alone.stdout
        found = verdict(
            "diagnose", capture, "--blas", FAULTY_BLAS, "--seconds", 0.5, env=env, status=0
        )
        assert any("were not set" in line and "FAULT" in line for line in found["unproven"])
        loads = "".join(path.read_text() for path in work.folder.glob("loads.*"))
        assert str(FAULTY_BLAS) in loads
        assert foreign not in loads

    def test_bad_input(self, work):
        program = work.script("""
            import numpy as np
            a = np.ones((30, 20))
            a[7, 3] = np.nan
            a @ np.ones((20, 10))
        """)
        found = verdict("diagnose", capture_of(work, work.run(program)))
        assert found["verdict"] == "bad_input"
        assert found["summary"].startswith("A held a NaN")
        assert "with 1 NaN and 0 Inf, the first at [7, 3]" in found["evidence"][0]

    def test_overflow(self, work):
        program = work.script("""
            import numpy as np
            np.full((30, 16), 2.0**70, "f") @ np.full((16, 10), 2.0**60, "f")
        """)
        found = verdict("diagnose", capture_of(work, work.run(program)))
        assert found["verdict"] == "overflow"
        assert "reaches 2.1778e+40, and f32 ends at 3.4028e+38" in found["summary"]
        assert [each["advice"].split(",")[0] for each in found["workarounds"]] == [
            "compute it in f64",
            "scale A by 2^-8",
        ]

    def test_a_damaged_or_foreign_file(self, work):
        whole = planted(work, {"FAULT": "block"}).read_bytes()
        path = work.folder / "file"
        save_file({"x": np.ones(1)}, path)
        for contents, cause in (
            (path.read_bytes(), "not a capture"),
            (whole[:-1], "cut short"),
            (whole[:100], "cut short"),
            (b"\xff" * 8 + whole[8:], "too large"),
            (whole.replace(b'"format":"1"', b'"format":"4"'), "it has format 4"),
            (whole.replace(b'"format":"1"', b'"format":"3"'), "is damaged"),
            (whole.replace(b'"format":"1"', b'"format":"2"'), "is damaged"),
            (b"some text of another kind", "not a safetensors file"),
            (b"", "empty"),
        ):
            path.write_bytes(contents)
            done = execute(TRUEGEMM, "diagnose", path)
            assert (done.returncode, cause in done.stderr) == (2, True), done.stderr


class TestDoctor:
    def test_an_intermittent_fault_in_one_process_of_three(self, work):
        env = {
            "FAULT": "half_summed",
            "FAULT_IF": "intermittent",
            "FAULT_COUNTER": work.folder / "count",
        }
        library = doctor(env, 8, "--out", work.out)
        assert library["verdict"] == "threading_bug"
        bad = [cell for cell in library["cells"] if cell["bad_trials"]]
        assert {(cell["threads"] >= 4, cell["type"]) for cell in bad} == {(True, "f32")}
        assert all(cell["control"]["bad_trials"] == 0 for cell in bad)
        assert library["workarounds"][0]["variables"]["OMP_NUM_THREADS"] in ("2", "3")
        assert "compute it in f64" in [each["advice"] for each in library["workarounds"]]
        assert reproduce(library, env).stdout.endswith("wrong elements\n")

    def test_a_deterministic_fault(self):
        library = doctor({"FAULT": "short_tail"})
        assert library["verdict"] == "library_bug"
        assert library["workarounds"][0]["command"].startswith("export ")

    @needs_two_cores
    @pytest.mark.parametrize(
        ("library", "env", "ending"),
        [
            (
                "libopenblas.so.0",
                {"LD_PRELOAD": PROGRAMS / "libbad_core.so"},
                ", through every backend",
            ),
            (FAULTY_BLAS, {"FAULT": "element", "FAULT_IF": "core"}, ""),
        ],
    )
    def test_a_fault_that_follows_a_core(self, library, env, ending):
        env = env | {"FAULT_CORE": CORES[1]}
        [found] = verdict("doctor", "--blas", library, "--seconds", 2, env=env)["libraries"]
        assert found["verdict"] == "hardware_suspect"
        assert found["summary"] == f"the fault follows core {CORES[1]}{ending}"
        assert found["workarounds"][0]["command"].startswith(f"taskset -c {CORES[0]}")

    def test_healthy_libraries(self):
        found = verdict(
            *("doctor", "--blas", "libopenblas.so.0", "--blas", "libblis.so.4"),
            *("--python", sys.executable, "--seconds", 6),
            status=0,
        )
        assert found["verdict"] == "clean"
        debian, blis, *wheels = found["libraries"]
        assert [each["library"].split()[0] for each in (debian, blis)] == ["OpenBLAS", "BLIS"]
        [wheel] = [each for each in wheels if "numpy.libs" in each["path"]]
        tried = {(c["routine"], c["type"], c["threads"]) for c in wheel["cells"] if c["trials"]}
        assert {("gemm", "f32", 4), ("gesv", "f64", 1), ("potrf", "f32", 2)} <= tried
        assert any("lacks them" in line and "gesv" in line for line in blis["unproven"])

    @pytest.mark.parametrize(
        ("option", "value", "cause"),
        [
            ("--blas", "libnone.so", "cannot open"),
            ("--blas", "libm.so.6", "has no dgemm_"),
            ("--python", "true", "did not answer as a Python does"),
        ],
    )
    def test_what_cannot_be_tried_is_no_clean_verdict(self, option, value, cause):
        done = execute(TRUEGEMM, "doctor", option, value)
        assert (done.returncode, cause in done.stderr) == (2, True), done.stderr
