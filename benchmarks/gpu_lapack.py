"""Prints what verifying adds to the time of PyTorch's solves and factorisations on a GPU.

A plain process and a watched one take turns, and a figure is the median of the turns.
"""

import statistics
import sys

from whole_programs import PROGRAMS, median_ratio, started

TURNS = 9
# The order of the matrices, and their number.
SIZES = [(200, 1), (2000, 1), (8000, 1), (32, 1000)]


def main() -> None:
    command = [sys.executable, str(PROGRAMS / "torch_linalg.py")]
    print("| Function | Size | f32: time, added | f64: time, added |\n|---|---|---|---|")
    with started(command, "plain", {}) as plain, started(command, "watched", {}) as ours:
        for name in ("solve", "cholesky", "solve_triangular"):
            for order, batch in SIZES:
                cells = []
                for dtype in ("float32", "float64"):
                    step = {"name": name, "order": order, "batch": batch, "type": dtype}
                    turns = [(plain.time_of(step), ours.time_of(step)) for _ in range(TURNS)]
                    theirs, own = (list(times) for times in zip(*turns, strict=True))
                    added = median_ratio(own, theirs) - 1
                    cells.append(f"{1e3 * statistics.median(theirs):.2f} ms, {added:.0%}")
                size = f"{batch} of {order}" if batch > 1 else order
                print(f"| `{name}` | {size} | {' | '.join(cells)} |", flush=True)
        report = ours.report()
    if report["checked_by"] != {"verified": report["calls"]} or report["findings"]:
        sys.exit(f"not every call was verified and found right: {report['checked_by']}")


if __name__ == "__main__":
    main()
