"""The exported API only grows. The files tests/fixtures/abi-*.c are what it must keep."""

import re

import pytest
from conftest import BUILD, ROOT, execute

HEADER = (ROOT / "include/truegemm/truegemm.h").read_text()
# The newest fixture, which includes the earlier ones.
PROMISES = ROOT / "tests/fixtures/abi-1-test-frameworks.c"
LIBRARY = BUILD / "lib/libtruegemm.so"


def build_against(folder, header=HEADER, library=LIBRARY):
    (folder / "truegemm").mkdir()
    (folder / "truegemm/truegemm.h").write_text(header)
    return execute("cc", "-I", folder, PROMISES, library, "-o", folder / "program")


def changed(old, new):
    assert old in HEADER
    return HEADER.replace(old, new, 1)


def test_the_api_keeps_what_its_soname_promises(tmp_path):
    assert "[libtruegemm.so.1]" in execute("readelf", "--dynamic", LIBRARY).stdout
    built = build_against(tmp_path)
    assert built.returncode == 0, built.stderr


def test_every_function_and_constant_is_promised():
    declared = set(re.findall(r"(TRUEGEMM_\w+) = ", HEADER))
    declared |= set(re.findall(r"^(?!static|typedef)\w[\w *]* (truegemm_\w+)\(", HEADER, re.M))
    fixtures = "".join(path.read_text() for path in PROMISES.parent.glob("abi-*.c"))
    promised = re.findall(r"^(?:CONSTANT|FUNCTION)\((\w+),", fixtures, re.M)
    assert declared == set(promised)


@pytest.mark.parametrize(
    ("old", "new", "named"),
    [
        ("TRUEGEMM_BF16 = 4", "TRUEGEMM_BF16 = 11", "TRUEGEMM_BF16"),
        ("int64_t m, n, k;", "int64_t n, m, k;", "truegemm_problem.m"),
        ("double beta;", "int64_t beta;", "truegemm_arguments.beta"),
        ("} truegemm_solution;", "int64_t more; } truegemm_solution;", "truegemm_solution"),
        ("int32_t truegemm_op;", "uint32_t truegemm_op;", "truegemm_problem.op_a"),
        ("(double timeout_seconds)", "(float timeout_seconds)", "truegemm_drain"),
        ("const char* truegemm_version(void);", "", "truegemm_version"),
    ],
)
def test_an_incompatible_change_is_noticed(tmp_path, old, new, named):
    built = build_against(tmp_path, changed(old, new))
    assert built.returncode != 0
    assert named in built.stderr


def test_a_lost_export_is_noticed(tmp_path):
    built = build_against(tmp_path, library=BUILD / "lib/libtruegemm_preload.so")
    assert built.returncode != 0
    assert "undefined reference to `truegemm_gemm'" in built.stderr


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("TRUEGEMM_GELU = 2", "TRUEGEMM_GELU = 2, TRUEGEMM_ANOTHER = 99"),
        ("} truegemm_options;", "int64_t more; } truegemm_options; int truegemm_more(void);"),
    ],
)
def test_an_addition_passes(tmp_path, old, new):
    built = build_against(tmp_path, changed(old, new))
    assert built.returncode == 0, built.stderr
