"""Runs programs that use the Python package: the built one, or else one that is installed."""

import json
import sys
import textwrap
from pathlib import Path

from conftest import execute

import truegemm

FOLDER = Path(truegemm.__file__).parent
COMMAND = FOLDER / "bin/truegemm"


def python(source, *before, env=None, cwd=None):
    """Runs the source, behind the words `before`, with the path that these tests have."""
    path = ":".join([str(FOLDER.parent), *filter(None, sys.path)])
    command = [*before, sys.executable, "-c", textwrap.dedent(source)]
    done = execute(*command, env={"PYTHONPATH": path, **(env or {})}, cwd=cwd)
    assert done.returncode == 0, done.stderr
    return done


def run(folder, *options):
    """The words that put a program under `truegemm run`."""
    return [COMMAND, "run", "--out", folder, *options, "--"]


def findings_in(folder, *fields):
    report = json.loads(execute(COMMAND, "report", folder, "--json").stdout)
    return [tuple(finding.get(field) for field in fields) for finding in report["findings"]]
