"""The wheel that scripts/wheel has left in dist/, installed as a new user would."""

import re
import sys
import zipfile

import pytest
from conftest import ROOT, execute
from packaging.tags import sys_tags
from packaging.utils import parse_wheel_filename

WHEELS = sorted(ROOT.glob("dist/*.whl"))
pytestmark = pytest.mark.skipif(not WHEELS, reason="scripts/wheel has not been run")

SCRIPT = """
import numpy as np, truegemm
a, b = np.ones((16, 24)), np.ones((24, 8))
print(truegemm.matmul(a, b)[0, 0])
a[3, 5] = np.nan
a @ b
print([(finding.call, finding.kind) for finding in truegemm.findings()])
"""


def test_it_reports_a_planted_nan_from_a_new_environment(tmp_path):
    if all(parse_wheel_filename(wheel.name)[3].isdisjoint(sys_tags()) for wheel in WHEELS):
        pytest.skip("dist/ has no wheel for this Python")
    # A space must not cut LD_PRELOAD in two.
    programs = tmp_path / "new environment/bin"
    assert execute(sys.executable, "-m", "venv", programs.parent).returncode == 0
    pip = [programs / "python", "-m", "pip", "install", "--only-binary=:all:"]
    for arguments in (
        ["numpy", "ml_dtypes", "pytest"],
        ["--no-index", "-f", ROOT / "dist", "truegemm"],
    ):
        done = execute(*pip, *arguments, env={"PYTHONPATH": ""})
        assert done.returncode == 0, done.stderr

    (tmp_path / "script.py").write_text(SCRIPT)
    command = ["truegemm", "run", "--layers", "--", "python", "script.py"]
    done = execute("env", "-i", f"PATH={programs}", *command, cwd=tmp_path)
    assert (done.returncode, done.stdout) == (0, "24.0\n[(2, 'nan')]\n"), done.stderr
    assert "call 2 gave NaN, brought in by A: dgemm 16x8x24 at " in done.stderr
    assert "script.py:6" in done.stderr

    (tmp_path / "test_it.py").write_text("def test_it(): import script")
    done = execute(
        "env", "-i", f"PATH={programs}", "python", "-m", "pytest", "--truegemm", cwd=tmp_path
    )
    assert (done.returncode, "6 | a @ b" in done.stdout) == (1, True), done.stdout


def test_it_has_the_kernels_and_searches_no_folder_but_its_own(tmp_path):
    zipfile.ZipFile(WHEELS[-1]).extractall(tmp_path)
    package = tmp_path / "truegemm"
    assert (package / "lib/libtruegemm_cuda.so").is_file()
    assert len(list(package.glob("share/doc/truegemm/third-party/*"))) == 5
    dynamic = execute("readelf", "--dynamic", package / "bin/truegemm", *package.rglob("*.so*"))
    assert re.findall(r"PATH\).*\[(.*)\]", dynamic.stdout) == ["$ORIGIN/lib"]
