"""Everything that format 1 stored can still be read. The samples must never be regenerated."""

import csv
import json

import numpy as np
from conftest import FAULTY_BLAS, ROOT, TRUEGEMM, execute

import truegemm

TWO_PROCESSES = ROOT / "tests/fixtures/run-format-1"
EVERY_FILE = ROOT / "tests/fixtures/run-format-1-every-file"
WITH_ROUTINES = ROOT / "tests/fixtures/run-with-problems-format-2"
REVISION_2 = ROOT / "tests/fixtures/run-revision-2"
OF_OPERATOR = ROOT / "tests/fixtures/run-with-capture-format-3"
WRONG, NAN = sorted(EVERY_FILE.glob("*.safetensors"))

# This program makes the calls of EVERY_FILE. Without a planted fault, the second gives another
# result.
PROGRAM = f"""
    import ctypes
    ctypes.CDLL("{FAULTY_BLAS}", ctypes.RTLD_GLOBAL)
    from routines import call, np

    a, b, d = np.arange(15.0), np.arange(12.0), np.zeros(20)
    for step in range(4):
        a[6] = np.nan if step == 3 else 6
        call("dgemm", "N", "N", 5, 4, 3, 1.0, a, 5, b, 3, 0.0, d, 5)
"""


def json_of(*arguments):
    return json.loads(execute(TRUEGEMM, *arguments, "--json").stdout)


def test_findings_and_counts():
    report = json_of("report", TWO_PROCESSES)
    assert (report["calls"], report["checked"], report["warnings"]) == (4, 4, [])
    assert (report["wrong_calls"], report["nan_calls"], len(report["processes"])) == (2, 1, 2)
    found = [(each["kind"], each.get("origin"), each["m"]) for each in report["findings"]]
    assert found == [("wrong_result", None, 37), ("nan", "A", 37), ("wrong_result", None, 37)]


def test_findings_of_revision_1_are_folded():
    report = json_of("report", EVERY_FILE)
    assert [(each["kind"], each["calls"]) for each in report["incidents"]] == [
        ("wrong_result", 1),
        ("nan", 1),
    ]
    assert [each["calls"] for each in json_of("report", TWO_PROCESSES)["incidents"]] == [2, 1]


def test_stacks_trends_repeats_and_suppressions_of_revision_2():
    report = json_of("report", REVISION_2)
    assert (report["warnings"], report["suppressed_findings"]) == ([], 1)
    assert [(each["kind"], each["calls"]) for each in report["incidents"]] == [("inf", 15)]
    first = report["findings"][0]
    assert [each["source"] for each in first["stack"]] == ["return x @ scale", "x = step(x)"]
    assert (first["trend"]["from_call"], first["framework"]) == (11, "numpy")
    assert sum(each.get("repeats", 0) for each in report["findings"]) == 4
    rules = json_of("report", EVERY_FILE, "--suppressions", REVISION_2 / "suppressions.csv")
    assert (rules["nan_calls"], rules["suppressed_findings"]) == (0, 1)


def test_the_profile_and_the_log_of_calls(tmp_path):
    report = json_of("report", EVERY_FILE, "--trace", tmp_path / "trace.json")
    assert report["warnings"] == []
    found = [(each["line"], each["capture"]) for each in report["findings"]]
    assert found == [(10, WRONG.name), (10, NAN.name)]
    (row,) = report["profile"]
    assert [row[key] for key in ("m", "n", "k", "timed_calls", "bytes")] == [5, 4, 3, 4, 376]
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert [each["args"]["call"] for each in events if each["ph"] == "X"] == [1, 2, 3, 4]


def test_a_nan_placed_between_layers():
    (nan,) = json_of("report", EVERY_FILE)["layer_nans"]
    assert (nan["last_clean"], nan["first_bad"], nan["pid"]) == ("Net.0", "Net.1", 29987)


def test_stored_hashes_compare_with_new_ones(work):
    work.run(work.script(PROGRAM), "--hash")
    first = json_of("diff", EVERY_FILE, work.out)["first"]
    assert (first["call"], first["differs"]) == (2, "output")


def test_the_list_of_problems():
    quick = ["--rounds", 1, "--round-ms", 0, "--backends", "cpu", "--csv"]
    done = execute(TRUEGEMM, "bench", "--from", EVERY_FILE, *quick)
    assert [row["problem"] for row in csv.DictReader(done.stdout.splitlines())] == ["5x4x3 NN f64"]


def test_the_list_of_problems_in_format_2():
    quick = ["--rounds", 1, "--round-ms", 0, "--backends", "cpu", "--csv"]
    done = execute(TRUEGEMM, "bench", "--from", WITH_ROUTINES, *quick)
    assert [row["problem"] for row in csv.DictReader(done.stdout.splitlines())] == [
        "110x110x90 NN f64",
        "110x1x90 NN f32",
        "110x110x90 NT f64 lower",
        "110x110x90 NT c128 hermitian lower",
    ]


def test_the_saving():
    saving = json_of("report", WITH_ROUTINES)["saving"]
    assert saving["seconds"] == saving["by"]["timed"] > 0
    assert json_of("report", EVERY_FILE)["saving"] is None


def test_captures(tmp_path):
    capture = truegemm.load_capture(WRONG)
    a, b, d = (capture.tensors[name] for name in "ABD")
    assert np.array_equal(a, np.arange(15).reshape(3, 5).T)
    assert np.argwhere(d != a @ b).tolist() == [[4, 3]]
    assert (capture.finding["got"], capture.call["k"]) == (281, 3)
    assert capture.environment["libraries"] == ["./libfaulty_blas.so"]
    assert "[4, 3] is 281" in json_of("diagnose", WRONG, "--out", tmp_path)["evidence"][0]
    assert json_of("diagnose", NAN, "--out", tmp_path)["verdict"] == "bad_input"


def test_an_operators_finding_and_its_capture_of_format_3(tmp_path):
    report = json_of("report", OF_OPERATOR)
    (found,) = report["findings"]
    assert (report["warnings"], report["operators"]["scanned"]) == ([], 8)
    fields = [found[name] for name in ("operator", "phase", "line", "step", "cause")]
    assert fields == ["aten::log", "forward", 5, 0, "log_of_zero"]
    capture = truegemm.load_capture(OF_OPERATOR / found["capture"])
    assert capture.tensors["self"].tolist() == [[[1, 2, 0], [4, 5, 6]]]
    assert np.argwhere(np.isinf(capture.tensors["output"])).tolist() == [[0, 0, 2]]
    assert json_of("diagnose", OF_OPERATOR, "--out", tmp_path)["verdict"] == "bad_input"
