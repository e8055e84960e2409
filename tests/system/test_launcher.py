"""The command that a wheel puts on the path, in each layout that installers make."""

import shutil

import pytest
from conftest import BUILD, execute

import truegemm

LAUNCHER = BUILD / "python/launcher/truegemm"


@pytest.fixture
def command(tmp_path):
    path = tmp_path / "a [prefix]/bin/truegemm"
    path.parent.mkdir(parents=True)
    return shutil.copy(LAUNCHER, path)


def install(command, place, version=truegemm.__version__):
    folder = command.parents[1] / place
    (folder / f"truegemm-{version}.dist-info").mkdir(parents=True)
    (folder / "truegemm").symlink_to(BUILD / "python/truegemm")
    return folder


@pytest.mark.parametrize(
    "place",
    [
        "lib/python3.12/site-packages",
        "lib64/python3.13t/site-packages",
        "lib/python3/dist-packages",
        ".",
        "..",
    ],
)
def test_it_becomes_the_real_command(tmp_path, command, place):
    install(command, place)
    (tmp_path / "link").symlink_to(command)
    program = ["sh", "-c", 'echo "$0"; exit 7', "two words"]
    done = execute(tmp_path / "link", "run", "--out", tmp_path / "out", "--", *program)
    assert (done.returncode, done.stdout) == (7, "two words\n"), done.stderr


def test_it_takes_no_other_version(command):
    install(command, "lib/python3.10/site-packages", "0.0.1")
    done = execute(command, "info")
    assert done.returncode == 127
    assert f"no package of version {truegemm.__version__} is installed under" in done.stderr


def test_it_names_a_command_that_is_gone(command):
    folder = install(command, "lib/python3.12/site-packages")
    (folder / "truegemm").unlink()
    done = execute(command, "info")
    assert done.returncode == 126
    assert f"{folder}/truegemm/bin/truegemm: No such file" in done.stderr
