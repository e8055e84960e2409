"""Runs an operator a second time, and compares. A faulty core rarely errs twice in the same way."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from .comparison import CannotJudge, Comparison, Outcome, Suspect, compare
from .operator import Call, Operator
from .origin import tensors_to_capture
from .tensors import TYPE_NAMES, tensors_in

_BESIDES_POINTWISE = {"sum", "mean", "softmax", "log_softmax", "layer_norm", "group_norm", "cat"}
_BESIDES_POINTWISE |= {"softmax_backward_data", "log_softmax_backward_data", "layer_norm_backward"}
_BESIDES_POINTWISE |= {"embedding", "cumsum", "linalg_vector_norm", "avg_pool2d"}
# The call's tensors are copied, and the program may have little memory to spare.
_MOST_BYTES = 256 << 20


def can_repeat(operator: Operator) -> bool:
    is_known = operator.is_pointwise or operator.stem in _BESIDES_POINTWISE
    return is_known and operator.is_repeatable and not operator.is_foreach


def _cloned(value: Any) -> Any:
    if isinstance(value, (list, tuple)):
        return [_cloned(each) for each in value]
    return value.detach().clone() if isinstance(value, Tensor) else value


def _confirm(call: Call, seconds: list[Tensor]) -> list[Comparison]:
    try:
        runs = [list(tensors_in(call.run_again(each))) for each in (None, torch.float64)]
    except RuntimeError:
        raise CannotJudge from None
    comparisons = []
    for first, second, third, wide in zip(tensors_in(call.result), seconds, *runs, strict=True):
        if first.dtype not in TYPE_NAMES:
            continue
        exact = wide.double()
        # The second run shows how exact the operator is on these inputs.
        usual = (second - exact).abs().max() + torch.finfo(first.dtype).eps * exact.abs().max()
        # A thread that keeps changing an input would make every run differ.
        bound = torch.where((second == third).all(), 16 * usual, torch.inf)
        places = torch.arange(first.numel(), device=first.device)
        comparisons.append(compare("output", first.shape, places, first, exact, bound))
    return comparisons


def check_by_repeating(call: Call) -> Outcome:
    inputs, firsts = (list(tensors_in(each)) for each in ([*call.arguments.values()], call.result))
    if sum(each.nbytes for each in inputs + firsts) > _MOST_BYTES:
        raise CannotJudge
    # NumPy shares the memory that cannot be resized, and may write it in between.
    if any(each.device != firsts[0].device for each in inputs) or not all(
        each.untyped_storage().resizable() for each in inputs
    ):
        raise CannotJudge
    seconds = list(tensors_in(call.run_again()))
    differences = [
        (first - second).abs().amax().view(1) > 0
        for first, second in zip(firsts, seconds, strict=True)
        if first.dtype in TYPE_NAMES
    ]
    arguments = {name: _cloned(value) for name, value in call.arguments.items()}
    kept = replace(call, arguments=arguments, result=_cloned(call.result))
    score = 2 * torch.cat(differences).sum(0, keepdim=True)
    return [Suspect(score, tensors_to_capture(kept), lambda: _confirm(kept, seconds))]
