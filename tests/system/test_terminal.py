"""The command line as a person uses it: short forms, slips, colour and progress bars."""

import os
import pty
import re
import subprocess
import sys
from contextlib import suppress

import pytest
from conftest import FAULTY_BLAS, TRUEGEMM, execute

NAN = "import numpy as np; np.full((8, 8), np.nan) @ np.ones((8, 8))"
COLOUR = re.compile(r"\x1b\[[\d;]*m")
BAR = re.compile(r"\r\x1b\[K\[[#-]{24}\] +(\d+)%[^\r\n]*")


def on_terminal(*arguments, env=None):
    """Returns all that truegemm writes to a pseudo-terminal."""
    ours, theirs = pty.openpty()
    variables = {name: value for name, value in os.environ.items() if name != "NO_COLOR"}
    variables |= {"TERM": "xterm"} | {name: str(value) for name, value in (env or {}).items()}
    command = [TRUEGEMM, *map(str, arguments)]
    written = b""
    with subprocess.Popen(command, stdout=theirs, stderr=theirs, env=variables):
        os.close(theirs)
        with suppress(OSError):  # Linux ends a terminal's output with EIO.
            while block := os.read(ours, 4096):
                written += block
    os.close(ours)
    return written.decode().replace("\r\n", "\n")


@pytest.mark.parametrize(
    "options", [[], ["--"], ["--fast"], ["--budget", "5%"], ["--budget=5%", "--error-exitcode", 0]]
)
def test_run_needs_no_dashes_and_leaves_the_programs_options_alone(work, options):
    words = ["--fail", "--", "--help", "-x"]
    done = execute(TRUEGEMM, "run", "--out", work.out, *options, "printf", "%s ", *words)
    assert (done.returncode, done.stdout.split()) == (0, words)


def test_help():
    assert execute(TRUEGEMM, "help").stdout == execute(TRUEGEMM, "--help").stdout != ""
    for command in ("run", "diagnose"):
        done = execute(TRUEGEMM, "help", command)
        assert (done.returncode, done.stdout) == (0, execute(TRUEGEMM, command, "--help").stdout)


@pytest.mark.parametrize(
    ("words", "hint"),
    [
        (["reprot"], "did you mean 'report'?"),
        (["rnu", "ls"], "did you mean 'run'?"),
        (["help", "docter"], "did you mean 'doctor'?"),
        (["run", "--repiar", "ls"], "did you mean --repair?"),
        (["report", "--htlm", "x"], "did you mean --html?"),
        (["python", "my train.py"], "truegemm run python 'my train.py'"),
    ],
)
def test_a_slip_gets_a_suggestion(words, hint):
    done = execute(TRUEGEMM, *words)
    assert (done.returncode, done.stdout, hint in done.stderr) == (2, "", True), done.stderr


def test_diagnose_finds_the_first_capture_of_the_newest_run(work):
    def diagnose(*arguments):
        done = execute(TRUEGEMM, "diagnose", *arguments, cwd=work.folder)
        return done.returncode, done.stdout + done.stderr

    assert diagnose()[0] == 2
    work.out = work.folder / "truegemm-out"
    older = work.run(work.script(NAN)).report["run"]
    work.run(work.script(NAN.replace("8", "6") + "; " + NAN))
    assert "call 1, nan: dgemm 6x6x6" in diagnose()[1]
    assert "call 1, nan: dgemm 8x8x8" in diagnose(work.out / older)[1]
    work.run(["true"])
    status, said = diagnose(work.out)
    assert (status, "has no findings" in said) == (2, True)


def test_colour_follows_the_terminal_and_no_color(work):
    run = ["run", "--out", work.out, sys.executable, "-c", NAN]
    assert "\x1b[1;31mcall 1 gave NaN" in on_terminal(*run)
    plain = execute(TRUEGEMM, "report", work.out).stdout
    coloured = on_terminal("report", work.out)
    assert COLOUR.sub("", coloured) == plain != coloured
    assert on_terminal("report", work.out, env={"NO_COLOR": ""}) == coloured
    assert "\x1b" not in on_terminal("report", work.out, "--json")
    for env in ({"NO_COLOR": 1}, {"TERM": "dumb"}):
        assert "\x1b" not in on_terminal(*run, env=env) + on_terminal("report", work.out, env=env)


@pytest.mark.parametrize("command", ["doctor", "diagnose", "bench", "tune"])
def test_a_progress_bar_shows_only_on_a_terminal_and_leaves_nothing_behind(work, command):
    (shapes := work.folder / "shapes.csv").write_text("m,n,k\n8,8,8\n9,9,9\n")
    fault = {"FAULT": "element"} if command == "diagnose" else {}
    if fault:
        work.run(work.script(NAN.replace("np.nan", "1.0")), env=fault | {"LD_PRELOAD": FAULTY_BLAS})
    arguments = {
        "doctor": ["--blas", FAULTY_BLAS, "--seconds", 1],
        "diagnose": [work.out, "--blas", FAULTY_BLAS, "--seconds", 1],
        "bench": ["--from", shapes, "--cpu", "--backends", "cpu", "--rounds", 1],
        "tune": ["--from", shapes, "--cpu", "--out", work.tuning_file],
    }[command]
    written = on_terminal(command, *arguments, env=fault)
    shares = [int(share) for share in BAR.findall(written)]
    assert (shares[0], shares) == (0, sorted(shares))
    assert shares[-1] > 0 or command == "diagnose"
    # What stays on the screen is the end of each line, after the last carriage return.
    screen = [line.rpartition("\r\x1b[K")[2] for line in written.split("\n")]
    assert len(screen) > 3
    assert not any(re.match(r"\[[#-]{24}", line) for line in screen)
    piped = execute(TRUEGEMM, command, *arguments, env=fault)
    assert not re.search("[\r\x1b]", piped.stdout + piped.stderr)
