"""Checks 16-bit and grouped products, by recomputing a sample of their rows."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import torch

from .comparison import Mismatch, compare, roundoff, roundoff_of_sums, sampled_lines
from .operator import Call

# A kernel may round its sum to the output's type once for each block of this many terms.
_TERMS_PER_ROUNDING = 1024


def _check_rows(
    output: torch.Tensor,
    matrix: tuple[Any, ...],
    first_row: int,
    factors: tuple[torch.Tensor, torch.Tensor],
    addend: torch.Tensor | None = None,
    alpha: float = 1,
) -> Mismatch | None:
    """`matrix` indexes the axes of the output before its rows, and then its columns."""
    left, right = factors
    if left.numel() == 0 or right.numel() == 0:
        return None
    rows, terms = sampled_lines(left.shape[-2]), left.shape[-1]
    a, b = alpha * left[..., rows, :].double(), right.double()
    exact, size = a @ b, a.abs() @ b.abs()
    if addend is not None:
        added = addend[..., rows, :]
        exact, size = exact + added, size + added.abs()
    error = (terms + 4) * roundoff_of_sums(left.dtype)
    error += (2 + terms / _TERMS_PER_ROUNDING) * roundoff(output.dtype)
    part = (*matrix[:-1], first_row + rows, matrix[-1])
    return compare("output", output, part, exact, error * size)


def check_product(call: Call) -> Mismatch | None:
    """For mm, addmm, bmm and baddbmm."""
    *others, left, right = (v for v in call.arguments.values() if isinstance(v, torch.Tensor))
    beta = call.arguments.get("beta", 1)
    addend = (beta * others[0].double()).expand_as(call.result) if others and beta != 0 else None
    alpha = call.arguments.get("alpha", 1)
    return _check_rows(call.result, (..., slice(None)), 0, (left, right), addend, alpha)


def _groups(
    a: torch.Tensor, b: torch.Tensor, ends: list[int]
) -> Iterator[tuple[tuple[Any, ...], int, tuple[torch.Tensor, torch.Tensor]]]:
    """The offsets divide whichever axis a two-dimensional factor has in place of the groups."""
    everything = slice(None)
    for i, (start, end) in enumerate(zip([0, *ends], ends, strict=False)):
        if b.dim() == 3:
            yield (everything,), start, (a[start:end], b[i])
        elif a.dim() == 3:
            yield (slice(start, end),), 0, (a[i], b[:, start:end])
        else:
            yield (i, everything), 0, (a[:, start:end], b[start:end])


def check_grouped_product(call: Call) -> Mismatch | None:
    a, b, offsets = (call.arguments.get(name) for name in ("self", "mat2", "offs"))
    if offsets is None:
        return _check_rows(call.result, (..., slice(None)), 0, (a, b))
    found = (_check_rows(call.result, *group) for group in _groups(a, b, offsets.tolist()))
    return next(filter(None, found), None)
