"""Compares split f32 and complex64 products with cuBLAS's on a Hopper GPU, in speed and in error.

It fails if an error is over twice cuBLAS's, and also over 8 u |A||B|.
"""

import argparse
import csv
import statistics
import sys
from collections.abc import Callable
from functools import partial
from importlib import import_module, util
from pathlib import Path

import f32_data
import torch
from torch import Tensor

import truegemm

Product = Callable[[Tensor, Tensor], Tensor]
ROUNDS = 3
ROUND_MS = 15
WAIT_CYCLES_PER_CALL = 400_000


def split(a: Tensor, b: Tensor) -> Tensor:
    with truegemm.backend("hopper"):
        return truegemm.matmul(a, b)


def milliseconds(run: Callable[[], object], count: int) -> float:
    start, stop = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    run()
    # The GPU waits while the host enqueues the calls, or Python would bound the shorter ones.
    torch.cuda._sleep(count * WAIT_CYCLES_PER_CALL)
    start.record()
    for _ in range(count):
        run()
    stop.record()
    stop.synchronize()
    return float(start.elapsed_time(stop)) / count


def teraflops(a: Tensor, b: Tensor, products: list[Product]) -> list[float]:
    """Times the products by turns."""
    runs = [partial(product, a, b) for product in products]
    counts = [max(1, round(ROUND_MS / milliseconds(run, 1))) for run in runs]
    rounds = [list(map(milliseconds, runs, counts)) for _ in range(ROUNDS)]
    flops = (8 if a.is_complex() else 2) * a.numel() * b.shape[1]
    return [flops / statistics.median(times) / 1e9 for times in zip(*rounds, strict=True)]


def is_exact_enough(vendors: float, own: float) -> bool:
    return own <= max(2 * vendors, 8)


def compare(label: str, a: Tensor, b: Tensor, products: list[Product]) -> tuple[float, bool]:
    """Prints a row of the table. Returns our speed over cuBLAS's, and whether the error is fine."""
    speeds = teraflops(a, b, products)
    errors = f32_data.largest_errors(a[:256], b, *(product(a, b)[:256] for product in products))
    cells = (f"{speed:7.1f} {error:9.3g}" for speed, error in zip(speeds, errors, strict=True))
    print(f"{label:40} {speeds[1] / speeds[0]:5.2f}x", *cells)
    return speeds[1] / speeds[0], is_exact_enough(*errors[:2])


def print_heading(names: list[str]) -> None:
    print(f"\n{'TFLOP/s and largest error':47}", *(f"{name:>17}" for name in names))


def kinds_of_data() -> bool:
    products: dict[str, Product] = {"cuBLAS": torch.matmul, "hopper": split}
    if util.find_spec("flashlib"):
        products["flashlib"] = import_module("flashlib.linalg.gemm").gemm_fp16_x3_kahan
    print_heading(list(products))
    passed = True
    for name, kind in f32_data.KINDS.items():
        a, b = kind(4096, 4096, 4096)
        b = b.T.contiguous().T  # flashlib would otherwise make this copy.
        passed &= compare(name, a, b, list(products.values())[: 2 if a.is_complex() else None])[1]
    return passed


def training_shapes() -> bool:
    with (Path(__file__).parent / "shapes/hopper.csv").open() as file:
        shapes = [row for row in csv.DictReader(file) if row["group"] == "training"]
    passed = True
    for kind in (f32_data.normal, f32_data.at_random):
        print_heading(["cuBLAS", "hopper"])
        ratios = []
        for row in shapes:
            # PyTorch's row-major product is cuBLAS's with the operands swapped.
            a, b = kind(int(row["n"]), int(row["m"]), int(row["k"]))
            a = a.T.contiguous().T if row["trans_b"] == "T" else a
            b = b.T.contiguous().T if row["trans_a"] == "T" else b
            label = "{m}x{n}x{k} {trans_a}{trans_b} ".format(**row) + kind.__name__
            ratio, fine = compare(label, a, b, [torch.matmul, split])
            ratios.append(ratio)
            passed &= fine
        print(f"{'geometric mean':40} {statistics.geometric_mean(ratios):5.2f}x")
    return passed


def complex_cubes() -> bool:
    print_heading(["cuBLAS", "hopper"])
    results = [
        compare(f"complex64 {side}^3", *f32_data.complex_normal(*[side] * 3), [torch.matmul, split])
        for side in (2048, 4096, 8192)
    ]
    return all(fine for _, fine in results)


def lengths() -> bool:
    ks = (16, 64, 256, 4096, 65536)
    print(f"\n{'largest error, cuBLAS / hopper':30}", *(f"{f'k = {k}':>19}" for k in ks))
    passed = True
    for name, kind in f32_data.KINDS.items():
        pairs = (kind(512, 512, k) for k in ks)
        errors = [f32_data.largest_errors(a, b, a @ b, split(a, b)) for a, b in pairs]
        print(f"{name:30}", *(f"{f'{vendors:.3g} / {own:.3g}':>19}" for vendors, own in errors))
        passed &= all(is_exact_enough(*pair) for pair in errors)
    return passed


def main() -> int:
    tables = {
        table.__name__: table for table in (kinds_of_data, training_shapes, complex_cubes, lengths)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", nargs="+", choices=tables, default=list(tables))
    args = parser.parse_args()
    torch.manual_seed(0)
    print(torch.cuda.get_device_name())
    with torch.device("cuda"):
        results = [tables[name]() for name in args.tables]
    if not all(results):
        print("AN ERROR IS TOO LARGE")
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
