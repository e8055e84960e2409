"""What `report` says of a run's time: the profile, the trace and the NVTX ranges."""

import csv
import json
import shlex
import sys

import pytest
from conftest import BUILD, FAULTY_BLAS, PROGRAMS, TRUEGEMM, execute

PRODUCTS = """
    import numpy as np

    a, x, tiny = np.ones((300, 300), "f"), np.ones(300, "f"), np.ones((4, 4))
    for _ in range(3):
        a @ a.copy()
        a @ x
    for _ in range(50):
        tiny @ tiny.copy()
"""
HOSTILE = "=<img src=x id=injected>'\"$(true),"
LABELLED = f"""
    import ctypes
    ctypes.CDLL("{FAULTY_BLAS}", ctypes.RTLD_GLOBAL)
    from routines import multiply

    ctypes.CDLL("{BUILD}/lib/libtruegemm.so").truegemm_set_label({HOSTILE.encode()!r})
    for _ in range(2):
        multiply("sgemm", 64, 32)
"""


def rows_of(report):
    return {row["routine"]: row for row in report["profile"]}


def test_each_problem_has_its_calls_time_and_place_on_the_roofline(work):
    rows = rows_of(work.run(work.script(PRODUCTS)).report)
    assert {name: row["calls"] for name, row in rows.items()} == {
        "sgemm": 3,
        "sgemv": 3,
        "dgemm": 50,
    }
    gemm = rows["sgemm"]
    assert (gemm["bytes"], gemm["intensity"], gemm["first_call"]) == (3 * 4 * 300**2, 50, 1)
    assert gemm["tflops"] == pytest.approx(3 * 2 * 300**3 / gemm["seconds"] / 1e12)
    assert (rows["sgemv"]["bound"], gemm["roofline_share"] > 0) == ("memory", True)
    assert "sgemm 300x300x300 NN f32" in execute(TRUEGEMM, "report", work.out).stdout


def test_it_says_when_it_lacks_calls_that_were_not_checked(work):
    work.run(work.script(PRODUCTS), "--no-check")
    assert "of 56 calls; run --profile adds" in execute(TRUEGEMM, "report", work.out).stdout
    profile = work.run(work.script(PRODUCTS), "--no-check", "--profile").report["profile"]
    assert sum(row["calls"] for row in profile) == 56


class TestAdvice:
    """Uses stored figures, for a GPU that does 600 TFLOP/s in bf16 and moves 3 TB/s."""

    @pytest.fixture
    def advice(self, work, monkeypatch):
        work.run([PROGRAMS / "blas_client", "once"])
        (path,) = work.out.glob("*/*.profile")
        (stored,) = csv.DictReader(path.read_text().splitlines())
        cache = work.folder / "cache/truegemm"
        cache.mkdir(parents=True)
        monkeypatch.setenv("XDG_CACHE_HOME", str(cache.parent))
        rates = {"bytes": 3, "bf16 operations in f32": 600}
        rates |= {"f32 operations in f32": 50, "f32 operations in tf32": 300}
        (cache / "roofline.csv").write_text(
            "".join(f"1,G: {what},{rate * 10**6}\n" for what, rate in rates.items())
        )

        def given(us, gflop, **fields):
            row = stored | {"on_gpu": 1, "device": "G", "type": "bf16", "compute": "f32"}
            row |= {"calls": 100, "timed_calls": 10, "timed_ns": 10_000 * us}
            row |= {"flops": int(gflop * 1e9), "bytes": 1000} | fields
            path.write_text(f"{','.join(row)}\n{','.join(map(str, row.values()))}\n")
            found = work.report()["profile"][0]["advice"]
            return found and (found["kind"], round(found["saves_seconds"] * 1000, 1))

        return given

    def test_none_near_the_roof(self, advice):
        assert advice(1100, 480, misaligned=1) is None

    def test_misaligned(self, advice):
        assert advice(5000, 480, misaligned=1) == ("misaligned", 400)

    def test_tune(self, advice):
        assert advice(5000, 480) == ("tune", 400)

    def test_tf32(self, advice):
        assert advice(5000, 240, type="f32") == ("tf32_off", 400)

    def test_only_a_loop_should_be_batched(self, advice):
        assert advice(10, 0.48, repeats=95) == ("should_be_batched", 0.9)
        assert advice(10, 0.48, repeats=0) is None


def test_the_trace_has_each_call_and_finding(work):
    trace = work.folder / "trace.json"
    work.run(work.script(LABELLED))
    assert "needs run --profile" in execute(TRUEGEMM, "report", work.out, "--trace", trace).stderr
    work.run(work.script(LABELLED), "--profile", env={"FAULT": "block", "FAULT_CALL": 2})
    assert execute(TRUEGEMM, "report", work.out, "--trace", trace).returncode == 0
    events = json.loads(trace.read_text())["traceEvents"]
    first, second = (event for event in events if event["ph"] == "X")
    assert (first["name"], first["args"]["label"]) == ("sgemm 64x64x32 NN f32", HOSTILE)
    assert first["ts"] < first["ts"] + first["dur"] <= second["ts"]
    assert [event["name"] for event in events if event["ph"] == "i"] == ["wrong_result in call 2"]
    (log,) = work.out.glob("*/*.calls")
    assert {row["label"] for row in csv.DictReader(log.read_text().splitlines())} == {"'" + HOSTILE}


def test_the_profilers_commands_keep_the_programs_words(work):
    command = [sys.executable, "-c", "pass", HOSTILE]
    work.run(command)
    nsys, ncu = execute(TRUEGEMM, "report", work.out, "--call", 7).stdout.splitlines()
    assert shlex.split(nsys)[-4:] == shlex.split(ncu)[-4:] == command
    assert "--nvtx-include truegemm_call_7/" in ncu


def test_a_profiler_gets_a_range_for_each_call(work):
    tool = PROGRAMS / "libnvtx_tool.so"
    if not tool.exists():
        pytest.skip("NVTX comes with the CUDA toolkit")
    run = work.run(work.script(LABELLED), "--no-check", env={"NVTX_INJECTION64_PATH": tool})
    assert run.stdout == "".join(f"(sgemm 64x64x32 NN f32(truegemm_call_{n}))" for n in (1, 2))
