"""`pytest --truegemm`, in a pytest of its own."""

import re
import sys
import textwrap

import pytest
from conftest import FAULTY_BLAS, ROOT, execute
from package import FOLDER, run

SUITE = """
    import unittest
    import numpy as np, pytest
    one, nan = np.ones((8, 8)), np.full((8, 8), np.nan)

    def multiply(x):
        return x @ one

    def test_clean():
        multiply(one.copy())

    def test_nan():
        for _ in range(3000):
            multiply(nan)

    def test_the_same_line_again():
        multiply(nan)

    @pytest.mark.truegemm_allow_nan
    def test_on_purpose():
        assert np.isnan(multiply(nan)).all()

    def test_clean_afterwards():
        multiply(one.copy())

    def test_fails_by_itself():
        assert multiply(nan)[0, 0] == 8

    @pytest.fixture
    def bad_fixture():
        return multiply(nan)

    def test_with_a_bad_fixture(bad_fixture):
        pass

    class Old(unittest.TestCase):
        def test_in_a_class(self):
            multiply(nan)
"""
FAILING = {"nan", "the_same_line_again", "fails_by_itself", "with_a_bad_fixture", "in_a_class"}


@pytest.fixture
def run_suite(tmp_path):
    """The plugin is found as the wheel's is, through the entry point in pyproject.toml."""
    pattern = r'\[project.entry-points.pytest11\]\n(\w+) = "(.*)"'
    name, module = re.search(pattern, (ROOT / "pyproject.toml").read_text()).groups()
    metadata = tmp_path / "site/plugin-1.dist-info"
    metadata.mkdir(parents=True)
    (metadata / "METADATA").write_text("Name: plugin\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text(f"[pytest11]\n{name} = {module}\n")

    def start(source, *options, before=(), env=None):
        (tmp_path / "test_it.py").write_text(textwrap.dedent(source))
        command = [*before, sys.executable, "-m", "pytest", "--strict-markers", *options]
        path = {"PYTHONPATH": f"{FOLDER.parent}:{metadata.parent}"}
        return execute(*command, cwd=tmp_path, env=path | (env or {}))

    return start


@pytest.mark.parametrize("options", [[], ["-n", 2]], ids=["alone", "xdist"])
def test_it_fails_the_tests_that_made_a_finding_and_shows_it_there(run_suite, options):
    done = run_suite(SUITE, "--truegemm", *options)
    assert (done.returncode, done.stderr) == (1, "")
    assert set(re.findall(r"^FAILED .*::test_(\w+)", done.stdout, re.M)) == FAILING
    assert "5 failed, 3 passed" in done.stdout
    # In CI, pytest's summary repeats each message in full.
    failures = done.stdout.partition("short test summary info")[0]
    _, *parts = re.split(r"^_+ (?:Old.)?test_(\w+) _+$", failures, flags=re.M)
    for name, shown in zip(parts[::2], parts[1::2], strict=True):
        assert shown.count("7 | return x @ one") == 1, name
        assert ("AssertionError" in shown) == (name == "fails_by_itself")
    assert "3007 of 3007 calls checked; findings that were allowed or suppressed: 1" in done.stdout


def test_without_the_option_it_does_nothing(run_suite):
    done = run_suite(
        SUITE + "    def test_absent(): assert 'truegemm' not in __import__('sys').modules"
    )
    assert "1 failed, 8 passed" in done.stdout


def test_the_marker_does_not_allow_a_wrong_result(run_suite):
    source = """
        import numpy as np, pytest
        @pytest.mark.truegemm_allow_nan
        def test_it():
            np.ones((20, 20)) @ np.ones((20, 20))
    """
    done = run_suite(source, "--truegemm", env={"LD_PRELOAD": FAULTY_BLAS, "FAULT": "element"})
    assert (done.returncode, "gave a wrong result" in done.stdout) == (1, True)


def test_an_allowed_nan_does_not_end_a_run_under_fail(run_suite, tmp_path):
    before = run(tmp_path / "out", "--fail")
    done = run_suite(SUITE, "--truegemm", "-k", "purpose or clean", before=before)
    assert (done.returncode, "1 finding suppressed" in done.stderr) == (0, True)


def test_what_belongs_to_no_test_or_may_be_a_loss_scalers_is_a_warning(run_suite):
    source = """
        import numpy as np, truegemm
        np.full((8, 8), np.nan) @ np.ones((8, 8))
        def test_overflow():
            large = np.full((16, 16), 1000, "f2")
            truegemm.matmul(large, large)
        def test_next():
            pass
    """
    done = run_suite(source, "--truegemm")
    assert (done.returncode, "while the tests were collected" in done.stdout) == (0, True)
    assert re.search(r"::test_overflow\n.*before a loss scaler", done.stdout)


def test_it_says_when_it_saw_nothing(run_suite):
    assert "nothing was checked" in run_suite("def test_it(): pass", "--truegemm").stdout
