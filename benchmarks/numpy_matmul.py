"""Times NumPy's `@` on the shapes of shapes/cpu.csv, plainly and under `run --fast --no-check`.

Both processes stay alive and take turns on each shape, so that they meet the same noise.
"""

import argparse
import csv
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parent.parent
ROUND_SECONDS = 0.02
# OpenBLAS's threads spin for this long after a call, on the cores that the other process needs.
SETTLE_SECONDS = 0.1


def serve() -> None:
    """For each shape on stdin, prints the seconds that one product takes."""
    random = np.random.default_rng(0)
    last = ""
    for line in sys.stdin:
        if line != last:
            last = line
            shape = json.loads(line)
            m, n, k = (int(shape[side]) for side in "mnk")
            dtype = np.float64 if shape["type"] == "f64" else np.float32
            # The shapes are column-major, so NumPy computes the transpose.
            b = random.standard_normal((n, k)).astype(dtype)
            a = random.standard_normal((k, m)).astype(dtype)
            a = np.asfortranarray(a) if shape["trans_a"] == "T" else a
            d = np.empty((n, m), dtype)
            exact = b[-1].astype(np.longdouble) @ a[:, -8:].astype(np.longdouble)
        np.matmul(b, a, out=d)
        if not np.all(abs(d[-1, -8:] - exact) <= 8 * k * np.finfo(dtype).eps):
            sys.exit(f"a wrong result for {line}")
        start, calls = time.perf_counter(), 0
        while time.perf_counter() - start < ROUND_SECONDS:
            np.matmul(b, a, out=d)
            calls += 1
        print((time.perf_counter() - start) / calls, flush=True)


def ask(server: "subprocess.Popen[str]", shape: dict[str, str]) -> float:
    assert server.stdin is not None
    assert server.stdout is not None
    time.sleep(SETTLE_SECONDS)
    print(json.dumps(shape), file=server.stdin, flush=True)
    return float(server.stdout.readline())


def compare(rounds: int) -> None:
    with (ROOT / "benchmarks/shapes/cpu.csv").open() as file:
        shapes = [row for row in csv.DictReader(file) if row["group"] != "small"]
    command = [sys.executable, __file__, "--serve"]
    ratios = []
    with tempfile.TemporaryDirectory() as out:
        run = [str(ROOT / "build/bin/truegemm"), "run", "--out", out, "--fast", "--no-check", "--"]
        plain, fast = (
            subprocess.Popen(
                prefix + command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
            )
            for prefix in ([], run)
        )
        with plain, fast:
            for shape in shapes:
                ratios.append(
                    statistics.median(ask(plain, shape) / ask(fast, shape) for _ in range(rounds))
                )
                print(f"{' '.join(shape.values()):50} {ratios[-1]:.2f}x", flush=True)
    print(f"NumPy {np.__version__}: geometric mean {statistics.geometric_mean(ratios):.3f}x")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--serve", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.serve:
        serve()
    else:
        compare(args.rounds)


if __name__ == "__main__":
    main()
