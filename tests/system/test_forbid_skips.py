"""scripts/run-tests --gpu and scripts/test-pytorch do not let a skipped test pass."""

import os
import shutil
import sys
import textwrap

import pytest
from conftest import BUILD, ROOT, execute

RAN = '<testcase classname="Scan" name="Runs" result="completed"/>'
DISABLED = '<testcase classname="Scan" name="DISABLED_Off" result="suppressed"/>'
PASSING = """
    @pytest.mark.gpu
    def test_runs(): pass

    @pytest.mark.gpu
    @pytest.mark.xfail
    def test_is_expected_to_fail(): assert False

    @pytest.mark.skip(reason="something else is missing")
    def test_needs_no_gpu(): pass
"""
SKIPPING = """
    @pytest.mark.gpu
    @pytest.mark.skip(reason="no Hopper GPU")
    def test_by_a_marker(): pass

    @pytest.fixture
    def library(): pytest.importorskip("not_installed")

    @pytest.mark.gpu
    def test_by_a_fixture(library): pass

    @pytest.mark.gpu
    def test_by_itself(): pytest.skip("no plugin")
"""


class Project:
    """A copy of the scripts, with small suites in place of the real ones and a fake nvidia-smi."""

    def __init__(self, root):
        self.root = root
        shutil.copytree(ROOT / "scripts", root / "scripts")
        shutil.copy(ROOT / "pyproject.toml", root)
        self.write("tests/system/conftest.py", "from forbid_skips import *")
        shutil.copy(ROOT / "tests/system/forbid_skips.py", root / "tests/system")
        self.program("path/nvidia-smi", "echo 'GPU 0: a fake one'")
        self.program("scripts/build", "echo building; exit 1")
        self.program("build/bin/unit_tests", "echo the unit tests ran")
        self.gpu_tests(RAN)
        self.system_tests(PASSING)

    def write(self, name, text):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    def program(self, name, commands):
        self.write(name, f"#!/bin/bash\n{commands}\n").chmod(0o755)

    def gpu_tests(self, cases, status=0):
        report = f"<testsuites>{cases}</testsuites>"
        self.program("build/bin/gpu_tests", f"echo '{report}' >\"${{2#*xml:}}\"; exit {status}")

    def system_tests(self, source):
        self.write("tests/system/test_it.py", "import pytest\n" + textwrap.dedent(source))

    def run(self, script, *arguments):
        env = {"PATH": f"{self.root}/path:{os.environ['PATH']}", "TEST_PYTHON": sys.executable}
        return execute(self.root / "scripts" / script, *arguments, env=env)


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


def failures(done):
    lines = [line.split() for line in done.stdout.splitlines()]
    return {words[1].split("::")[-1] for words in lines if words[:1] in (["FAILED"], ["ERROR"])}


@pytest.mark.parametrize(
    "command", [["test", "--gpu"], ["run-tests", "--gpu"], ["run-tests", "--only-gpu"]], ids=str
)
def test_without_a_gpu_it_fails_before_doing_anything(project, command):
    project.program("path/nvidia-smi", "echo 'No devices were found'; exit 6")
    done = project.run(*command)
    assert (done.returncode, done.stdout) == (1, "")
    assert "finds no GPU" in done.stderr


def test_it_passes_if_every_gpu_test_runs(project):
    done = project.run("run-tests", "--gpu")
    assert done.returncode == 0, done.stdout + done.stderr
    assert "the unit tests ran" in done.stdout
    assert "1 passed, 1 skipped, 1 xfailed" in done.stdout


def test_it_can_be_limited_to_some_gpu_tests(project):
    done = project.run("run-tests", "--only-gpu", "-k", "not expected")
    assert done.returncode == 0, done.stdout + done.stderr
    assert "the unit tests ran" not in done.stdout
    assert "1 passed, 2 deselected" in done.stdout


def test_each_skipped_system_test_is_named_with_its_reason(project):
    project.system_tests(PASSING + SKIPPING)
    assert project.run("run-tests").returncode == 0
    done = project.run("run-tests", "--gpu")
    assert done.returncode == 1
    assert failures(done) == {"test_by_a_marker", "test_by_a_fixture", "test_by_itself"}
    for reason in ("no Hopper GPU", "could not import 'not_installed'", "no plugin"):
        assert f"It may not be skipped: {reason}" in done.stdout


def test_a_file_may_not_skip_itself(project):
    project.write("tests/system/test_file.py", "import pytest\npytest.importorskip('not_there')")
    done = project.run("run-tests", "--gpu")
    assert done.returncode == 1
    assert failures(done) == {"tests/system/test_file.py"}


def test_each_skipped_kernel_test_is_named(project):
    # This is the real program, so the report is the one that GoogleTest writes.
    real = f"CUDA_VISIBLE_DEVICES= {BUILD}/bin/gpu_tests --gtest_filter='Scan.*'"
    project.program("build/bin/gpu_tests", f'{real} "$@"')
    names = execute("bash", "-c", f"{real} --gtest_list_tests").stdout.split("Scan.\n")[1].split()
    assert names
    assert project.run("run-tests").returncode == 0
    done = project.run("run-tests", "--gpu")
    assert done.returncode == 1
    assert [name for name in names if f"Scan.{name} may not be skipped: " not in done.stderr] == []
    assert "These suites failed: GPU\n" in done.stderr


@pytest.mark.parametrize(
    ("cases", "status", "message"),
    [
        ("", 0, "No test was run."),
        (RAN + DISABLED, 0, "Scan.DISABLED_Off may not be skipped: it is disabled"),
        (RAN, 1, "These suites failed: GPU"),
    ],
    ids=["none", "disabled", "failed"],
)
def test_kernel_tests_that_are_absent_disabled_or_failing_fail_it(project, cases, status, message):
    project.gpu_tests(cases, status)
    done = project.run("run-tests", "--only-gpu")
    assert done.returncode == 1
    assert message in done.stderr


def test_failing_unit_tests_fail_it_after_the_other_suites_have_run(project):
    project.program("build/bin/unit_tests", "exit 1")
    done = project.run("run-tests")
    assert done.returncode == 1
    assert "1 passed" in done.stdout
    assert "These suites failed: unit\n" in done.stderr


def test_a_pytorch_test_may_not_be_skipped_in_its_own_environment(project):
    version = "{}.{}".format(*sys.version_info)
    # With its last package in place, the script does not install the environment.
    project.write(f"build/pytorch/lib/python{version}/site-packages/transformers/__init__.py", "")
    project.program("build/pytorch/bin/python", f'exec {sys.executable} "$@"')
    project.system_tests(SKIPPING.replace("mark.gpu", "mark.pytorch") + PASSING)
    done = project.run("test-pytorch")
    assert done.returncode == 1
    assert failures(done) == {"test_by_a_marker", "test_by_a_fixture", "test_by_itself"}
