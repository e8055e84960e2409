"""Compares a part of an operator's output with the same part computed in f64."""

from __future__ import annotations

import random
from typing import Any, NamedTuple

import torch

from .tensors import TYPE_NAMES

# One line in this many is recomputed, so that a tile of this size cannot be missed.
TILE = 64
# It is our own, because the program's random numbers must not change.
RANDOM = random.Random()


class CannotJudge(Exception):
    pass


class Mismatch(NamedTuple):
    name: str
    output: torch.Tensor
    place: int  # The flat index in `output` of the element that is furthest wrong.
    got: float
    expected: float
    bound: float
    elements: int


def roundoff(dtype: torch.dtype) -> float:
    if dtype not in TYPE_NAMES:
        raise CannotJudge
    return float(torch.finfo(dtype).eps) / 2


def roundoff_of_sums(dtype: torch.dtype) -> float:
    """PyTorch sums 16-bit values in f32. It may round f32 inputs, if the program allows that."""
    if dtype == torch.float32:
        library = torch.backends.mkldnn
        parts = [library, getattr(library, "conv", None), getattr(library, "matmul", None)]
        modes = {getattr(each, "fp32_precision", "none") for each in parts}
        if modes - {"none", "ieee"}:
            raise CannotJudge
    # The f64 result has errors of its own.
    return 2 * roundoff(dtype) if dtype == torch.float64 else roundoff(torch.float32)


def sampled_lines(count: int) -> torch.Tensor:
    """The last line is always there, so that a tile across two matrices is not missed."""
    lines = {*range(RANDOM.randrange(min(TILE, count)), count, TILE), count - 1}
    return torch.tensor(sorted(lines), device="cpu")


def compare(
    name: str, output: torch.Tensor, part: Any, exact: torch.Tensor, bound: torch.Tensor
) -> Mismatch | None:
    """Compares output[part]. Where the bound or the exact value is not finite, it passes."""
    limits = torch.finfo(output.dtype)
    got = output[part].double()
    # A kernel may flush subnormal numbers to 0, except in f16, which it computes in f32.
    bound = bound + (limits.tiny * limits.eps if output.dtype == torch.float16 else 1e-30)
    # An output that is not finite may be an overflow on the way, which the tracer explains.
    is_judged = (exact.abs() + bound < limits.max) & got.isfinite()
    excess = torch.where(is_judged, (got - exact).abs() / bound, 0).reshape(-1)
    worst = int(excess.argmax())
    if excess[worst] <= 1:
        return None
    indices = torch.arange(output.numel(), device="cpu").reshape(output.shape)[part]
    index, *values = (each.reshape(-1)[worst].item() for each in (indices, got, exact, bound))
    return Mismatch(name, output, index, values[0], values[1], values[2], int((excess > 1).sum()))
