"""What a CI job needs: an exit status, JUnit XML and suppressions."""

import sys
from xml.etree import ElementTree

import pytest
from conftest import FAULTY_BLAS, TRUEGEMM, execute

TWO_NANS = """
    import numpy as np, sys
    one, nan = np.ones((8, 8)), np.full((8, 8), np.nan)
    def multiply(x):
        return x @ one
    for _ in range(25): multiply(nan)
    one.copy() @ one
    nan.astype("f") @ one.astype("f")
    print("finished")
    sys.exit(int(sys.argv[-1]) if sys.argv[1:] else 0)
"""
CLEAN = "import numpy as np; np.ones((8, 8)) @ np.ones((8, 8))"


def report(work, *options, **more):
    return execute(TRUEGEMM, "report", work.out, *options, **more)


@pytest.mark.parametrize(
    ("source", "options", "status", "of_report"),
    [
        pytest.param(CLEAN, [], 0, 0, id="clean"),
        pytest.param(CLEAN + "; exit(5)", [], 5, 0, id="clean, but it fails"),
        pytest.param(TWO_NANS, [], 42, 42, id="a finding"),
        pytest.param("pass", [], 42, 42, id="no call"),
        pytest.param("exit(5)", [], 5, 42, id="it fails before a call"),
        pytest.param(CLEAN, ["--no-check"], 42, 42, id="no check"),
        pytest.param(TWO_NANS, ["--fail"], 3, 42, id="--fail"),
    ],
)
def test_the_error_status(work, source, options, status, of_report):
    run = work.run(work.script(source), "--error-exitcode", 42, *options, status=status)
    assert ("finished" in run.stdout) == (source == TWO_NANS and not options)
    assert ("as --error-exitcode asks" in run.stderr) == (status == 42)
    assert report(work, "--error-exitcode", 42).returncode == of_report
    assert report(work).returncode == 0


def test_a_finding_before_a_restart_or_on_another_rank_counts(work):
    bad = " ".join(map(str, work.script(TWO_NANS)))
    restart = f"{bad}; TORCHELASTIC_RESTART_COUNT=1 {sys.executable} -c '{CLEAN}'"
    work.run(["sh", "-c", restart], "--error-exitcode", 42, status=42)
    rank = {"RANK": 1, "WORLD_SIZE": 2, "TRUEGEMM_RUN_ID": "job"}
    work.run(["true"], "--error-exitcode", 42, env=rank, status=0)
    work.run(bad.split(), "--error-exitcode", 42, env=rank, status=42)


def junit_of(work):
    path = work.folder / "junit.xml"
    assert report(work, "--junit", path, errors="replace").returncode == 0
    suite = ElementTree.parse(path).find("testsuite")
    failures = suite.findall("testcase/failure")
    assert (int(suite.get("tests")), int(suite.get("failures"))) == (
        len(suite.findall("testcase")),
        len(failures),
    )
    return suite, failures


def test_junit_has_a_failure_for_each_incident(work):
    work.run(work.script(TWO_NANS))
    suite, failures = junit_of(work)
    assert [each.get("line") for each in suite.findall("testcase[failure]")] == ["5", "8"]
    assert "25 calls in all" in failures[0].text
    work.run(work.script(CLEAN))
    assert junit_of(work)[1] == []
    work.run(["true"])
    assert [each.get("message") for each in junit_of(work)[1]] == ["no call was checked"]


def test_the_users_text_stays_text_in_the_xml(work):
    script = work.folder / "a&b<c>\"'.py"
    hostile = "</failure>]]><x y='&amp;'/>"
    line = f"x @ x.copy()  # {hostile} \x1b \xe9 \xef\xbf\xbf".encode("latin-1")
    script.write_bytes(
        b"# coding: latin-1\nimport numpy; x = numpy.full((4, 4), numpy.nan)\n" + line
    )
    done = execute(
        TRUEGEMM, "run", "--out", work.out, sys.executable, script, "\x01", errors="replace"
    )
    assert done.returncode == 0, done.stderr
    suite, (failure,) = junit_of(work)
    assert (hostile in failure.text, list(failure)) == (True, [])
    assert suite.find("testcase[failure]").get("file") == str(script)


class TestSuppressions:
    @pytest.fixture
    def rules(self, work):
        def write(contents):
            path = work.folder / "rules.csv"
            path.write_bytes(contents if isinstance(contents, bytes) else contents.encode())
            return path

        return write

    @pytest.mark.parametrize(
        ("contents", "suppressed"),
        [
            ("kind\nnan", 26),
            ("kind\ninf\nwrong_result", 0),
            ("routine\nSGEMM", 1),
            ("kind,routine\nnan,?gemm", 26),
            ("file,line\nprogram.py,5", 25),
            ("file,line\nprogram.py,6", 25),
            ("file\nprogram.py:8", 1),
            ("file\n*/prog*.py", 26),
            ("file\ngram.py", 0),
            ("operator\naten::mm", 0),
            ("\ufeff# Expected\r\nLine;File;Comment\r\n8.0;./program.py;a, b\r\n;;\r\n", 1),
            ("file\tline\r\nprogram.py\t8\r\n".encode("utf-16"), 1),
        ],
    )
    def test_a_rule_matches_alike_in_run_and_in_report(self, work, rules, contents, suppressed):
        def counts(found):
            return found["suppressed_findings"], found["nan_calls"]

        command, path = work.script(TWO_NANS), rules(contents)
        status = 0 if suppressed == 26 else 9
        run = work.run(command, "--suppressions", path, "--error-exitcode", 9, status=status)
        assert counts(run.report) == (suppressed, 26 - suppressed)
        work.run(command)
        later = report(work, "--suppressions", path, "--error-exitcode", 9)
        assert later.returncode == status
        assert (f"\n{suppressed} finding" in later.stdout) == (suppressed > 0)

    def test_report_writes_rules_for_what_it_found_and_no_more(self, work):
        script = work.folder / "=test [1], x.py"
        script.write_text(work.script(TWO_NANS)[1].read_text())
        work.run([sys.executable, script])
        path = work.folder / "known.csv"
        assert report(work, "--write-suppressions", path, cwd=work.folder).returncode == 0
        written = path.read_text()
        assert (len(written.splitlines()), str(work.folder) in written) == (3, False)
        assert ',"=' not in written
        run = work.run([sys.executable, script], "--suppressions", path, "--fail")
        assert ("26 findings suppressed" in run.stderr, "gave NaN" in run.stderr) == (True, False)
        assert not list(work.out.glob(f"{run.report['run']}/*.safetensors"))
        wrong = {"LD_PRELOAD": FAULTY_BLAS, "FAULT": "element", "FAULT_CALL": 26}
        work.run([sys.executable, script], "--suppressions", path, "--fail", env=wrong, status=3)
        again = report(work, "--write-suppressions", path)
        assert (again.returncode, "exists already" in again.stderr) == (2, True)
        assert path.read_text() == written

    @pytest.mark.parametrize(
        ("contents", "cause"),
        [
            ("nan,dgemm", "line 1: 'nan' is not a column"),
            ("kind\n\nnans", "line 3: 'nans' is not one of the kinds"),
            ("kind,line\nnan,4", "line 2: the line '4' needs"),
            ("file,line\na.py,four", "line 2: the line 'four' needs"),
            ("kind,comment\n,everything", "line 2 has no kind, routine, operator or file"),
            ("kind\nnan,dgemm", "line 2: 'dgemm' is in no named column"),
            ("format,kind\n2,nan", "line 2 has format '2'"),
        ],
    )
    def test_a_bad_file_is_refused_before_the_program_starts(self, work, rules, contents, cause):
        done = execute(TRUEGEMM, "run", "--suppressions", rules(contents), "echo", "started")
        assert (done.returncode, done.stdout, f"rules.csv: {cause}" in done.stderr) == (2, "", True)
