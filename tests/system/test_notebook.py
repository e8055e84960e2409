"""watch() as a context manager, and in a real Jupyter kernel."""

import os
import sys

import pytest
from package import FOLDER, python, run

START = """
        import numpy as np, truegemm
        one, nan = np.ones((8, 8)), np.full((8, 8), np.nan)
"""


def test_a_block_raises_its_own_findings_and_then_stops_watching():
    done = python(
        START
        + """
        with truegemm.watch(raises=True) as clean:
            one @ one.copy()
        nan @ one
        try:
            with truegemm.watch(raises=True):
                for _ in range(3):
                    nan @ one
        except truegemm.FindingError as error:
            print([(each.call, each.line) for each in error.findings], clean.findings)
            assert str(error).count("gave NaN") == 1 and "3 findings in all" in str(error)
        nan @ one, truegemm.matmul(nan, one)
        print(len(truegemm.findings()))
        """
    )
    assert done.stdout == "[(2, 11), (3, 11), (4, 11)] []\n3\n"


def test_the_blocks_own_exception_is_not_replaced():
    source = """
        try:
            with truegemm.watch(raises=True):
                nan @ one, 1 / 0
        except ZeroDivisionError:
            print(len(truegemm.findings()))
    """
    assert python(START + source).stdout == "1\n"


@pytest.mark.parametrize("outer", ["watch", "run"])
def test_a_block_does_not_end_an_outer_watch(tmp_path, outer):
    source = f"""
        {"truegemm.watch()" * (outer == "watch")}
        nan @ one
        with truegemm.watch(raises=True):
            one @ one.copy()
        nan @ one
        truegemm.unwatch()
        nan @ one
        truegemm.watch()
        nan @ one
        print([each.call for each in truegemm.findings()])
    """
    assert (
        python(START + source, *(run(tmp_path) if outer == "run" else [])).stdout == "[1, 3, 4]\n"
    )


def test_clearing_the_findings_lets_new_ones_be_printed(tmp_path):
    source = """
        truegemm.watch()
        for clear in [False] * 20 + [True] * 20:
            truegemm.findings(clear=clear)
            nan @ one
        print(truegemm.findings()[0].line)
    """
    done = python(START + source, env={"TRUEGEMM_OUT": tmp_path})
    assert (done.stdout, done.stderr.count("gave NaN, brought")) == ("8\n", 21)


@pytest.fixture
def kernel(tmp_path):
    """Yields a function that runs a cell, and returns its outputs by their type."""
    manager = pytest.importorskip("jupyter_client").KernelManager(
        transport="ipc", ip=str(tmp_path / "k")
    )
    manager.kernel_spec.argv[0] = sys.executable
    env = os.environ | {"PYTHONPATH": str(FOLDER.parent), "IPYTHONDIR": str(tmp_path)}
    # ipykernel does not forward descriptor 2 if it believes that it runs under pytest.
    del env["PYTEST_CURRENT_TEST"]
    manager.start_kernel(env=env, cwd=tmp_path)
    client = manager.client()
    client.start_channels()
    client.wait_for_ready(timeout=120)

    def run_cell(source, until=""):
        outputs = {"stderr": ""}

        def keep(message):
            content = message["content"]
            if message["msg_type"] == "stream":
                outputs[content["name"]] = outputs.get(content["name"], "") + content["text"]
            outputs.update(content.get("data", {}))
            outputs.update({name: content[name] for name in ("ename", "evalue") if name in content})

        client.execute_interactive(source, output_hook=keep, timeout=120)
        # A thread of the kernel forwards descriptor 2, and may do so after the cell has ended.
        while until not in outputs["stderr"]:
            keep(client.get_iopub_msg(timeout=60))
        return outputs

    yield run_cell
    client.stop_channels()
    manager.shutdown_kernel(now=True)


def test_a_finding_in_jupyter_names_its_cell_and_displays_as_text(kernel):
    kernel(
        "import numpy as np, truegemm\n"
        "def layer(x):\n"
        "    return x @ np.ones((8, 8))  # <script>alert(1)</script>\n"
    )
    kernel("truegemm.watch()")
    bad = "x = np.full((8, 8), np.nan)\ny = layer(x)"
    printed = kernel(bad, until="seterr")["stderr"]
    assert "at cell In[1], line 3\n" in printed
    assert "called from cell In[3], line 2\n" in printed
    assert "2 | y = layer(x)" in printed
    assert "called from cell In[4], line 2\n" in kernel(bad, until="seterr")["stderr"]

    shown = kernel("f = truegemm.findings()[0]\nprint(f.cell, f.line, f.source[:10])\nf")
    assert shown["stdout"] == "In[1] 3 return x @\n"
    assert shown["text/plain"].startswith("<Finding: call 1 gave NaN")
    assert ("&lt;script&gt;" in shown["text/html"], "<script" in shown["text/html"]) == (
        True,
        False,
    )

    raised = kernel("with truegemm.watch(raises=True):\n    x @ x.copy()")
    assert (raised["ename"], "cell In[6], line 2" in raised["evalue"]) == ("FindingError", True)
    assert kernel("truegemm.unwatch(); layer(x); len(truegemm.findings())")["text/plain"] == "3"
