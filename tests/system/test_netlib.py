"""netlib's level 2 and 3 testers, from Debian's libblas-test, over its reference BLAS."""

import re
import sysconfig
from pathlib import Path

import pytest
from conftest import TRUEGEMM, execute

FOLDER = Path("/usr/lib", sysconfig.get_config_var("MULTIARCH") or "", "blas")
pytestmark = pytest.mark.skipif(not (FOLDER / "xblat3s").exists(), reason="needs libblas-test")


@pytest.mark.parametrize("letter", "sdcz")
@pytest.mark.parametrize("level", [2, 3])
@pytest.mark.parametrize("names", [("xblat{1}{0}", "{0}blat{1}.in"), ("x{0}cblat{1}", "{0}in{1}")])
def test_they_pass_plain_watched_and_fast(work, names, level, letter):
    program, script = (FOLDER / name.format(letter, level) for name in names)

    def verdicts(*prefix):
        summary = work.folder / f"{letter}blat{level}.out"
        summary.unlink(missing_ok=True)
        env = {"LD_LIBRARY_PATH": FOLDER}
        done = execute(*prefix, program, input=script.read_text(), env=env, cwd=work.folder)
        assert done.returncode == 0, done.stderr
        # They exit with 0 whatever they find.
        said = done.stdout + (summary.read_text() if summary.exists() else "")
        return re.findall(r".*(?:PASSED|FAILED|SUSPECT|FATAL|\*\*\*\*).*", said)

    plain = verdicts()
    assert sum("PASSED" in line for line in plain) >= 12
    for options in ([], ["--fast"]):
        assert verdicts(TRUEGEMM, "run", "--out", work.out, *options, "--") == plain
        report = work.report()
        assert (report["findings"], report["checked"] > 1000) == ([], True)
        assert report["checked_share"] == 1
