"""Checks the results of the operators that never reach a BLAS, and runs some others twice."""

from __future__ import annotations

import time
from collections import Counter

import torch

from .arrivals import role_at
from .attention import check_attention, check_attention_backward
from .comparison import CannotJudge, Mismatch
from .convolution import check_convolution, check_convolution_backward
from .operator import Call
from .origin import tensors_to_capture
from .products import check_grouped_product, check_product
from .repetition import can_repeat, check_by_repeating
from .runtime import json_number, runtime
from .sites import Sites
from .tensors import TYPE_NAMES, is_plain, position_of, tensors_in

_CHECKS = {
    "scaled_dot_product_flash_attention_for_cpu": check_attention,
    "scaled_dot_product_flash_attention_for_cpu_backward": check_attention_backward,
    "convolution": check_convolution,
    "convolution_backward": check_convolution_backward,
    "grouped_mm": check_grouped_product,
}
# In f32 and f64 these go to the BLAS, where they are verified anyway.
_PRODUCTS = ("mm", "addmm", "bmm", "baddbmm")
_SHARE_FOR_REPEATS = 0.01


def _is_real(tensor: torch.Tensor) -> bool:
    return is_plain(tensor) and not tensor.is_complex() and tensor.numel() > 0


class _Budget:
    """Allows work until it has taken a share of the time since the start."""

    def __init__(self, share: float) -> None:
        self._share = share
        self._start = time.monotonic()
        self.spent = 0.0

    def allows(self) -> bool:
        return self.spent <= self._share * (time.monotonic() - self._start)


class Verifier:
    def __init__(self, sites: Sites, counts: Counter[str]) -> None:
        self._sites = sites
        self._counts = counts
        share = runtime().settings["budget"]
        self._for_checks = _Budget(share / 2 if share else 1)
        self._for_repeats = _Budget(share / 2 if share else _SHARE_FOR_REPEATS)

    def check(self, call: Call) -> None:
        stem = call.operator.stem
        check, budget, counter = _CHECKS.get(stem), self._for_checks, "operators_verified"
        if stem in _PRODUCTS and call.result.dtype in (torch.float16, torch.bfloat16):
            check = check_product
        if check is None:
            if not can_repeat(call) or not self._for_repeats.allows():
                return
            check, budget, counter = check_by_repeating, self._for_repeats, "operators_repeated"
        tensors = list(tensors_in([call.result, *call.arguments.values()]))
        if not budget.allows():
            return
        start = time.monotonic()
        try:
            # An input that was overwritten is lost.
            if call.operator.written or not all(map(_is_real, tensors)):
                raise CannotJudge
            with runtime().own_products():
                mismatch = check(call)
        except CannotJudge:
            self._counts["operators_unjudged"] += counter == "operators_verified"
            return
        finally:
            budget.spent += time.monotonic() - start
        self._counts[counter] += 1
        # Another process may have written an input since, as in Hogwild training.
        if mismatch is not None and not any(each.is_shared() for each in tensors):
            self._report(call, mismatch)

    def _report(self, call: Call, mismatch: Mismatch) -> None:
        site, output = self._sites.now(), mismatch.output
        shape = tuple(output.shape)
        runtime().report(
            site,
            shape,
            mismatch.place,
            tensors_to_capture(call),
            kind="wrong_result",
            routine=call.operator.name,
            type=TYPE_NAMES[output.dtype],
            elements=mismatch.elements,
            got=json_number(mismatch.got),
            expected=mismatch.expected,
            bound=mismatch.bound,
            suspect_rows=0,
            confirmed_rows=0,
            role=role_at(site),
            cause="wrong_result",
            reason=f"{mismatch.name}{list(position_of(mismatch.place, shape))} is "
            f"{mismatch.got:.9g} and should be {mismatch.expected:.9g}, give or take "
            f"{mismatch.bound:.2g}",
            cure="",
            details=[
                f"{call.operator.name} gave {TYPE_NAMES[output.dtype]}{list(shape)}; of the part "
                f"that was recomputed in f64, {mismatch.elements} elements are wrong"
            ],
        )
