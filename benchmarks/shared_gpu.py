"""Times PyTorch's products beside a kernel that holds some SMs, plainly and under `run --fast`.

The program that is timed knows nothing of truegemm. CuPy supplies its cotenant.
"""

import argparse
import csv
import json
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import cupy
import torch

ROOT = Path(__file__).resolve().parent.parent
SHARED_BYTES = 200 * 1024
COTENANT = """
extern "C" __global__ void hold(volatile int* leave) {
  for (long long start = clock64(); *leave == 0 && clock64() - start < 60000000000;)
    __nanosleep(10000);
}"""


@contextmanager
def cotenant(sms: int) -> Iterator[None]:
    kernel = cupy.RawKernel(COTENANT, "hold")
    kernel.max_dynamic_shared_size_bytes = SHARED_BYTES
    leave = torch.zeros(1, dtype=torch.int32, device="cuda")
    torch.cuda.synchronize()
    with cupy.cuda.Stream(non_blocking=True):
        if sms > 0:
            kernel((sms,), (1,), (leave.data_ptr(),), shared_mem=SHARED_BYTES)
    yield
    leave.fill_(1)
    torch.cuda.synchronize()


def time_us(x: torch.Tensor, w: torch.Tensor, d: torch.Tensor, calls: int) -> float:
    start, stop = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    # Lets the host get ahead, at 40 us for each call.
    torch.cuda._sleep(calls * 80_000)
    start.record()
    for _ in range(calls):
        torch.mm(x, w.T, out=d)
    stop.record()
    stop.synchronize()
    return float(1000 * start.elapsed_time(stop) / calls)


def serve(sms: int) -> None:
    """Answers each line of sizes on stdin with a time."""
    for line in sys.stdin:
        m, n, k = json.loads(line)
        x, w = (torch.randn(rows, k, dtype=torch.bfloat16, device="cuda") for rows in (n, m))
        d = torch.empty(n, m, dtype=torch.bfloat16, device="cuda")
        # This also loads the kernels, which would otherwise wait for the cotenant.
        calls = min(100, 2 + int(5000 / min(time_us(x, w, d, 2) for _ in range(2))))
        with cotenant(sms):
            for _ in range(8):
                time_us(x, w, d, max(calls, 8))
            took = statistics.median(time_us(x, w, d, calls) for _ in range(5))
        exact = x[:64].double() @ w.double().T
        assert (d[:64] - exact).norm() < 0.01 * exact.norm()
        print(took, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sms", type=int, help="that the cotenant holds")
    parser.add_argument("--serve", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.serve:
        serve(args.sms)
        return
    with (ROOT / "benchmarks/shapes/hopper.csv").open() as file:
        rows = [row for row in csv.reader(file) if row[0] == "contention"]
    with tempfile.TemporaryDirectory() as out:
        fast = [str(ROOT / "build/bin/truegemm"), "run", "--out", out, "--fast", "--no-check", "--"]
        program = [sys.executable, __file__, str(args.sms), "--serve"]
        pair = [
            subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
            for command in (program, fast + program)
        ]
        ratios = []
        for row in rows:
            plain, ours = (ask(process, [int(size) for size in row[1:4]]) for process in pair)
            ratios.append(plain / ours)
            print(f"{'x'.join(row[1:4]):<18} {plain:8.1f} us {ours:8.1f} us {ratios[-1]:6.2f}x")
        for process in pair:
            process.communicate()
    print(f"{torch.cuda.get_device_name()}: geometric mean {statistics.geometric_mean(ratios):.3f}x")


def ask(process: subprocess.Popen[str], sizes: list[int]) -> float:
    assert process.stdin
    assert process.stdout
    print(json.dumps(sizes), file=process.stdin, flush=True)
    return float(process.stdout.readline())


if __name__ == "__main__":
    main()
