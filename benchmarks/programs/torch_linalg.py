"""For each line on stdin, prints the seconds of one call of torch.linalg on the GPU.

A line is JSON with the function's `name`, the matrices' `order`, their `batch` and their `type`.
"""

import functools
import json
import sys
import time
from collections.abc import Callable

import torch


@functools.cache
def prepared(name: str, order: int, batch: int, dtype: str) -> Callable[[], object]:
    shape = (batch, order, order) if batch > 1 else (order, order)
    a = torch.randn(shape, dtype=getattr(torch, dtype), device="cuda")
    b = torch.randn_like(a)
    if name != "solve":
        a.diagonal(dim1=-2, dim2=-1).add_(3 * order**0.5 + 3)
    calls: dict[str, Callable[[], object]] = {
        "solve": lambda: torch.linalg.solve_ex(a, b[..., :1]),
        "cholesky": lambda: torch.linalg.cholesky_ex(a),
        "solve_triangular": lambda: torch.linalg.solve_triangular(a, b, upper=False),
    }
    return calls[name]


def main() -> None:
    print("ready", flush=True)
    for line in sys.stdin:
        step = json.loads(line)
        call = prepared(step["name"], step["order"], step["batch"], step["type"])
        torch.cuda.synchronize()
        start = time.perf_counter()
        call()
        torch.cuda.synchronize()
        print(time.perf_counter() - start, flush=True)


if __name__ == "__main__":
    main()
