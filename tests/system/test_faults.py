"""Every kind of fault in every routine: caught, captured and repaired, with no false alarm."""

import csv
import json
import os
import stat
import sysconfig

import numpy as np
import pytest
from conftest import BUILD, FAULTY_BLAS, PROGRAMS, TRUEGEMM, execute
from safetensors import safe_open

FAULTY = {"LD_PRELOAD": FAULTY_BLAS}
MANY_CALLS = PROGRAMS / "many_calls"
REFERENCE_BLAS = f"/usr/lib/{sysconfig.get_config_var('MULTIARCH')}/blas/libblas.so.3"

# For each fault, the arguments of a call that shows it.
FAULTS = {
    "element": "3, 2",
    "short_tail": "21, 17",
    "lost_alpha": "21, 17",
    "half_summed": "21, 17",
    "unwritten_edge": "21, 17",
    "ignores_k_zero": "21, 0",
    "reads_c": "21, 17, beta=0, alter=lambda a, c: c.fill(np.nan)",
    "leaks_nan": "21, 17, alter=lambda a, c: a[3].fill(np.nan)",
    "nan": "21, 17",
    "tf32": "21, 17",
    "half_accumulator": "21, 128",
}


@pytest.mark.parametrize("repair", [False, True])
@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_is_caught_at_its_first_call_in_every_routine(work, fault, repair):
    run = work.run(
        work.script(f"""
            import os
            import numpy as np
            from routines import ROUTINES, multiply

            for routine in ROUTINES:
                # BLAS has gemv leave y alone when there are no terms.
                if "{fault}" == "ignores_k_zero" and "gemv" in routine:
                    continue
                os.environ["FAULT"] = ""
                assert multiply(routine, 21, 17)
                os.environ["FAULT"] = "{fault}"
                assert multiply(routine, {FAULTS[fault]}) == {repair}, routine
        """),
        *["--repair"] * repair,
        env=FAULTY,
    )
    bad_calls = range(2, run.report["calls"] + 1, 2)
    assert len(bad_calls) >= 10
    assert run.findings("call", "kind", "repaired") == [
        (call, "wrong_result", repair) for call in bad_calls
    ]
    assert run.report["repaired_calls"] == repair * len(bad_calls)


@pytest.mark.parametrize("fault", ["tf32", "half_accumulator"])
def test_lowered_precision_is_flagged_where_the_bound_is_blind(work, fault):
    run = work.run(
        work.script("""
            from routines import multiply
            for routine, m in [("sgemm", 16), ("sgemv", 64), ("cgemm", 16)]:
                multiply(routine, m, 4096)
        """),
        "--fail",
        "--repair",
        env={**FAULTY, "FAULT": fault},
    )
    assert run.findings("call", "kind") == [(call, "precision_suspect") for call in (1, 2, 3)]
    assert run.report["repaired_calls"] == 0


@pytest.mark.parametrize("library", ["libopenblas.so.0", "libblis.so.4", REFERENCE_BLAS])
def test_no_false_alarm(work, library):
    count = int(os.environ.get("SOAK_CALLS", "20000"))
    run = work.run([MANY_CALLS, "legitimate", count], env={"LD_PRELOAD": library})
    assert (run.report["wrong_calls"], run.report["precision_suspect_calls"]) == (0, 0)
    assert run.report["calls"] == count
    assert run.report["checked"] > 0.99 * count
    assert set(run.report["unchecked"]) <= {"inputs_changed", "output_overlaps"}
    assert run.stderr.count("overlaps one of its inputs, which is the caller's error") > 0


def test_numpys_products_are_all_verified(work):
    run = work.run(
        work.script("""
            import numpy as np
            from routines import DTYPES, matrix

            for dtype in DTYPES.values():
                a, v = matrix(40, 30, dtype), matrix(60, 1, dtype)[::2, 0]
                a @ v, v @ a.T, a @ a.T, a.T @ a, a @ a.T.conj().copy()
        """)
    )
    assert (run.report["checked_by"], run.report["findings"]) == ({"verified": 20}, [])


def open_capture(work, finding):
    with safe_open(work.out / finding["capture"], "np") as file:
        metadata = file.metadata()
        assert metadata["format"] == "1"
        notes = {name: json.loads(metadata[name]) for name in ("call", "finding", "environment")}
        return {name: file.get_tensor(name) for name in file.keys()}, notes  # noqa: SIM118


@pytest.mark.parametrize(("routine", "limit"), [("sgemm", 64), ("zherk", 64), ("dgemm", 1)])
def test_a_capture_proves_the_fault(work, routine, limit):
    run = work.run(
        work.script(f"from routines import multiply; assert multiply('{routine}', 300, 200)"),
        "--repair",
        env={**FAULTY, "FAULT": "element", "TRUEGEMM_CAPTURE_MB": limit, "MY_SECRET": "x"},
    )
    [finding] = run.report["findings"]
    assert (finding["rows"], finding["columns"]) == ([299, 300], [299, 300])
    status = (work.out / finding["capture"]).stat()
    assert stat.S_IMODE(status.st_mode) == 0o600
    assert status.st_size < limit * 2**20 + 10_000

    tensors, notes = open_capture(work, finding)
    if routine == "zherk":
        tensors = {name: each.view(complex)[..., 0] for name, each in tensors.items()}
    call = notes["call"]
    exact = call["alpha"][0] * tensors["A"] @ tensors["B"] + call["beta"][0] * tensors["C"]
    wrong = np.argwhere(abs(tensors["D"] - exact) > 0.01)
    assert (wrong + [call["rows"][0], call["columns"][0]]).tolist() == [[299, 299]]  # noqa: RUF005
    assert call["whole"] == (limit == 64)
    assert notes["finding"]["call"] == 1
    assert str(FAULTY_BLAS) in notes["environment"]["libraries"]
    assert {"TRUEGEMM_REPAIR", "MY_SECRET"} & set(notes["environment"]["variables"]) == {
        "TRUEGEMM_REPAIR"
    }


def test_a_large_c_is_copied_once_its_problem_has_been_flagged(work):
    run = work.run(
        work.script("from routines import multiply; [multiply('sgemm', 20, 9) for _ in 'ab']"),
        env={**FAULTY, "FAULT": "element", "TRUEGEMM_COPY_LIMIT_MB": 0},
    )
    assert run.report["checked_by"] == {"partly_verified": 1, "verified": 1}
    assert run.findings("call") == [(2,)]


def test_the_history_shows_a_blow_up_coming(work):
    run = work.run(
        work.script("""
            import numpy as np
            x, w = np.ones((4, 3), "f"), np.eye(3, dtype="f")
            for step in range(5128):
                x = x @ (w * 2 if step >= 5000 else w)
        """)
    )
    [finding] = run.report["findings"]
    assert (finding["call"], finding["origin"]) == (5128, "overflow")
    rows = list(csv.DictReader((work.out / finding["history"]).open()))
    assert (len(rows), rows[-1]["outcome"]) == (4096, "inf")
    assert [float(row["largest_d"]) for row in rows[-129:-124]] == [1, 2, 4, 8, 16]


def test_a_nan_from_an_input_is_called_a_symptom(work):
    run = work.run([PROGRAMS / "blas_client", "die"], status=-9)
    assert run.findings("call", "last_clean_call") == [(2, 1)]
    for words in ("first visible symptom", "last clean call was 1", "a division by 0"):
        assert words in run.stderr
    assert np.isnan(open_capture(work, run.report["findings"][0])[0]["A"][0, 0])


@pytest.mark.parametrize(("mode", "env"), [("flood", {}), ("forms", {"FAULT": "element"})])
def test_fail_ends_the_program_at_the_first_finding(work, mode, env):
    run = work.run([PROGRAMS / "blas_client", mode], "--fail", env=env, status=3)
    assert (run.report["calls"], run.findings("call")) == (1, [(1,)])
    assert run.report["findings"][0]["capture"]


# The program makes f16 products through the C API. `overflow` and `nan` are the bad products of a
# training step.
F16_PROGRAM = f"""
    import ctypes
    import numpy as np

    gemm = ctypes.CDLL("{BUILD}/lib/libtruegemm.so").truegemm_gemm
    pointer, size, real = ctypes.c_void_p, ctypes.c_int64, ctypes.c_double
    gemm.argtypes = [ctypes.c_int] * 4 + [size] * 3 + [real, pointer, size, pointer, size]
    gemm.argtypes += [real, pointer, size, pointer]

    def multiply(first=1.0, m=8):
        a, b, c = (np.full((8, 8), value, np.float16) for value in (1, 4, 0))
        a[0, 0] = first
        at_a, at_b, at_c = (each.ctypes.data for each in (a, b, c))
        assert gemm(0, 3, 0, 0, m, 8, 8, 1, at_a, 8, at_b, 8, 0, at_c, 8, 0) == 0

    def step(overflows):
        multiply(m=7)
        multiply(60000 if overflows else 1)
        multiply(np.nan if overflows else 1, m=6)
"""


def test_a_real_nan_leads_after_a_thousand_recovered_overflows(work):
    source = """
    for _ in range(1000):
        step(True), step(False)
    """
    run = work.run(work.script(F16_PROGRAM + source), "--fail")
    assert (run.report["recovered_episodes"], run.report["recovered_calls"]) == (1000, 2000)
    assert (run.report["nan_calls"], run.report["inf_calls"], run.report["findings"]) == (0, 0, [])
    assert list(work.out.glob("*/*call*")) == []

    run = work.run(work.script(F16_PROGRAM + source + "multiply(np.nan); step(False)"))
    assert run.findings("call", "kind", "origin") == [(6001, "nan", "A")]
    assert np.isnan(open_capture(work, run.report["findings"][0])[0]["A"][0, 0])


@pytest.mark.parametrize(
    ("ending", "status"), [("while True: multiply(np.nan)", 3), ("import os; os.abort()", -6)]
)
def test_an_overflow_that_does_not_recover_is_reported(work, ending, status):
    source = f"{F16_PROGRAM}\n    step(False), step(True)\n    {ending}"
    run = work.run(work.script(source), "--fail", status=status)
    assert run.findings("call", "origin")[:2] == [(5, "overflow"), (6, "A")]
    assert run.report["findings"][0]["capture"]


@pytest.mark.parametrize("mode", ["tiny", "shapes", "nans"])
def test_memory_and_the_folder_stay_bounded(work, mode):
    count = int(os.environ.get("SOAK_CALLS", "100000"))
    env = {"LD_PRELOAD": "libopenblas.so.0", "TRUEGEMM_LOG_MASK": 128}
    plain_kib = int(execute(MANY_CALLS, mode, count, env=env).stdout)
    run = work.run([MANY_CALLS, mode, count], env={**env, "TRUEGEMM_LOG_FILE": work.folder / "log"})
    assert run.report["checked"] == count
    extra, stored = int(run.stdout) - plain_kib, sum(f.stat().st_size for f in work.out.glob("*/*"))
    print(f"{mode}: {extra} KiB more memory, {stored} bytes stored")
    assert extra < 32_000
    assert stored < 4e6  # Most of it is the list of up to 4096 problems.


def test_a_full_disk_gets_one_warning(work):
    limited = ["prlimit", "--fsize=8000", PROGRAMS / "blas_client", "flood"]
    run = work.run(limited)
    assert run.stderr.count("cannot write") == 1
    assert run.stderr.count("truegemm: call 1 gave NaN, brought in by A") == 1
    assert list(work.out.glob("*/*.tmp")) == []
    assert run.findings("call", "capture")[0] == (1, None)


@pytest.mark.parametrize("budget", ["1", "0%", "101%", "much"])
def test_a_bad_budget_is_bad_usage(work, budget):
    done = execute(TRUEGEMM, "run", "--out", work.out, "--budget", budget, "--", "true")
    assert (done.returncode, "such as 1% or 0.01" in done.stderr) == (2, True)


def test_a_budget_checks_first_calls_and_then_a_few(work):
    run = work.run([MANY_CALLS, "tiny", 300_000], "--budget", "1%")
    assert 2 < run.report["checked"] < 30_000
    assert run.report["unchecked"] == {"not_sampled": 300_000 - run.report["checked"]}
    assert work.run([MANY_CALLS, "shapes", 500], "--budget", "1%").report["checked"] == 500
    run = work.run(
        [MANY_CALLS, "tiny", 9000], "--budget=1%", env={"TRUEGEMM_CHECK_NUMERICS": "warn"}
    )
    assert run.report["checked"] == 9000
    assert run.report["checked_by"]["scanned"] > 8000
