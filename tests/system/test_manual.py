"""The manual's commands work, and its links lead somewhere."""

import re
import sys

import numpy as np
import pytest
from conftest import BUILD, ROOT, execute
from safetensors.numpy import save_file

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]
# The commands of these pages build the project or measure it.
FOR_DEVELOPERS = {"README", "CONTRIBUTING", "architecture", "performance"}
# These commands need a cluster, a program of the reader's or another build.
NOT_HERE = re.compile(r"torchrun| \./|fuzz")
TRAIN = """
import numpy as np

x = np.ones((48, 48), "f")
for step in range(6):
    x[0, 0] = np.nan if step == {bad_step} else 1
    x @ x.copy()
"""


def commands_of(page):
    blocks = re.findall(r"^```sh\n(.*?)^```", page.read_text(), re.M | re.S)
    lines = "".join(blocks).splitlines()
    return [line.removeprefix("srun ") for line in lines if not NOT_HERE.search(line)]


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if page.stem not in FOR_DEVELOPERS and commands_of(page)],
    ids=lambda page: page.stem,
)
def test_the_commands_of_a_page(page, tmp_path):
    has_nan = page.stem in ("nan", "scanner")
    (tmp_path / "train.py").write_text(TRAIN.format(bad_step=4 if has_nan else None))
    (tmp_path / "build").symlink_to(BUILD)
    a, b = np.random.default_rng(0).random((2, 20, 20), np.float32)
    for name, array in {"a": a, "b": b, "baseline": a @ b, "mine": a @ b}.items():
        np.save(tmp_path / name, array)
    np.save(tmp_path / "softmax_f64", np.exp(a.astype("d")))
    save_file({"out": np.exp(a)}, tmp_path / "mine.safetensors")

    # `diagnose` exits with 1 when it finds a fault.
    script = [
        re.sub(r"^(truegemm diagnose[^#]*)", r"\1 || test $? = 1 ", c) for c in commands_of(page)
    ]
    script = [line.replace(" python", f" {sys.executable}") for line in script]
    start = f"PATH={BUILD}/bin:$PATH; set -eux"
    env = {"TRUEGEMM_TUNING_FILE": tmp_path / "tuning.csv"}
    done = execute("bash", "-c", "\n".join([start, *script]), cwd=tmp_path, env=env)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "saw no matrix multiply" not in done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_the_links_of_a_page(page):
    for name, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings], name
