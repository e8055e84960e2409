"""Runs an operator a second time, and compares. A faulty core rarely errs twice in the same way."""

from __future__ import annotations

import torch

from .comparison import CannotJudge, Mismatch, compare
from .operator import Call
from .tensors import is_followed, tensors_in

_BESIDES_POINTWISE = {"sum", "mean", "softmax", "log_softmax", "layer_norm", "group_norm", "cat"}
_BESIDES_POINTWISE |= {"softmax_backward_data", "log_softmax_backward_data", "layer_norm_backward"}
_BESIDES_POINTWISE |= {"embedding", "cumsum", "linalg_vector_norm", "avg_pool2d"}


def can_repeat(call: Call) -> bool:
    operator = call.operator
    is_known = operator.is_pointwise or operator.stem in _BESIDES_POINTWISE
    return is_known and operator.is_repeatable and not operator.is_foreach


def check_by_repeating(call: Call) -> Mismatch | None:
    inputs = list(tensors_in(list(call.arguments.values())))
    runs = (tensors_in(each) for each in (call.result, call.run_again()))
    for i, (first, second) in enumerate(zip(*runs, strict=True)):
        if not is_followed(first) or torch.equal(first, second) or not second.isfinite().all():
            continue
        # A thread that keeps changing an input would make every run differ.
        if not torch.equal(second, list(tensors_in(call.run_again()))[i]):
            raise CannotJudge
        if any(each.untyped_storage().resizable() is False for each in inputs):
            raise CannotJudge  # NumPy shares that memory, and may have written it in between.
        try:
            exact = list(tensors_in(call.run_again(torch.float64)))[i].double()
        except RuntimeError:
            raise CannotJudge from None
        # The second run shows how exact the operator is on these inputs.
        usual = (second - exact).abs().max() + torch.finfo(first.dtype).eps * exact.abs().max()
        if found := compare("output", first, ..., exact, (16 * usual).expand_as(exact)):
            return found
    return None
