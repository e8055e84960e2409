"""Adds `--truegemm` to pytest. docs/testing.md is the manual.

pytest loads this module in every run, so it imports nothing of truegemm unless the option is given.
"""

import pytest

ALLOW_NAN = "truegemm_allow_nan"


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("truegemm").addoption(
        "--truegemm",
        action="store_true",
        help="fail each test in which a matrix routine gives a NaN, an Inf or a wrong result",
    )


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers", f"{ALLOW_NAN}: under --truegemm, this test may make a NaN or an Inf"
    )
    if config.getoption("truegemm"):
        from pytest_truegemm._checker import Checker

        config.pluginmanager.register(Checker(), "truegemm-checker")
