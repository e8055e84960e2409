"""Hashes, times and CUDA's own errors, under PyTorch on a GPU."""

import json
import re

from conftest import GPU_PYTHON, TRUEGEMM, Workspace, execute, needs_gpu

pytestmark = needs_gpu


def test_diff_and_the_trace(work):
    source = """
        import os, torch

        torch.manual_seed(0)
        x, w = (torch.randn(512, 512, device="cuda").bfloat16() / 20 for _ in range(2))
        for step in range(1, 10):
            if step == int(os.environ["NUDGE"]):
                w.view(torch.int16)[300, 77] ^= 1
            x = torch.nn.functional.linear(x, w, w[0])
    """
    other, command = Workspace(work.folder / "other"), work.script(source, GPU_PYTHON)
    (row,) = work.run(command, "--hash", env={"NUDGE": 0}).report["profile"]
    assert (row["calls"], row["timed_calls"], row["roofline_share"] > 0) == (9, 8, True)
    other.run(command, "--hash", "--no-check", env={"NUDGE": 6})
    found = json.loads(execute(TRUEGEMM, "diff", work.out, other.out, "--json").stdout)
    assert (found["equal_calls"], found["first"]["operands"]) == (5, ["A"])

    trace = work.folder / "trace.json"
    assert execute(TRUEGEMM, "report", work.out, "--trace", trace).returncode == 0
    slices = [event for event in json.loads(trace.read_text())["traceEvents"] if event["ph"] == "X"]
    assert (len(slices), len({event["tid"] for event in slices})) == (18, 2)


def test_an_illegal_address_lists_the_calls_in_flight(work):
    source = """
        import ctypes, torch

        a = torch.ones(64, 64, device="cuda")
        a @ a
        torch.cuda.synchronize()
        one, far = torch.ones(1), 1 << 30
        words = [torch.cuda.current_blas_handle(), 0, 0, 64, 64, 64, one.data_ptr()]
        words += [a.data_ptr(), far, a.data_ptr(), 64, one.data_ptr(), (a + 1).data_ptr(), 64]
        ctypes.CDLL("libcublas.so.13").cublasSgemm_v2(*map(ctypes.c_int64, words))
        torch.cuda.synchronize()
    """
    run = work.run(work.script(source, GPU_PYTHON), status=1)
    # Which error it is depends on what lies at that address.
    assert re.search(r"a kernel failed .* see truegemm explain 7\d\d\n", run.stderr), run.stderr
    assert "call 2: cublasSgemm" in run.stderr
    assert "A overruns its allocation" in run.stderr
    assert "call 1:" not in run.stderr
