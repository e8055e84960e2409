"""Bounds an operator's outputs by its inputs, so that a GPU need not read most of them.

Every scan leaves a bound on its tensors' magnitudes in the GPU's memory. A sum or a product of
bounded inputs is bounded too. If that bound fits the output's type, the output must be finite, and
its scan only stores the new bound. The bounds grow from one operator to the next, until one no
longer fits. That output is then read, which makes its bound exact again.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import torch

from .operands import Operand

if TYPE_CHECKING:
    from .record import Record


# The gain, the limit, the power and `multiplies` of a Request in src/check/operators/scan.h.
Proof = tuple[float, float, int, bool]
NO_PROOF: Proof = (0, 0, 0, False)
Arguments = dict[str, Any]


class Growth(NamedTuple):
    power: int = 1
    multiplies: bool = False
    # Returns a further factor, or 0 if this call has no bound. Each scalar argument is one already.
    factor: Callable[[Arguments, list[Operand]], float] | None = None
    takes_indices: bool = False  # Its integer tensors only select elements.


def _longest_axis(_: Arguments, inputs: list[Operand]) -> float:
    return 1 + max(max(each.layout.shape, default=1) for each in inputs)


def _elements(_: Arguments, inputs: list[Operand]) -> float:
    return 1 + inputs[0].layout.elements


def _reciprocal_of_divisor(arguments: Arguments, _: list[Operand]) -> float:
    divisor = arguments["other"]
    return 1 + 1 / abs(divisor) if isinstance(divisor, (int, float)) and abs(divisor) > 1e-30 else 0


def _has_small_exponent(arguments: Arguments, _: list[Operand]) -> float:
    return arguments["exponent"] in (1, 2, 3)


def _scale_of_dropout(arguments: Arguments, _: list[Operand]) -> float:
    return 1 / (1 - arguments["p"]) if arguments["p"] < 1 else 0


_SELECTING = "embedding index index_select gather max_pool2d_with_indices"
_NO_LARGER = """add sub rsub neg abs clone to_copy copy cat stack repeat flip roll tril triu
    constant_pad_nd slice_backward select_backward where masked_fill maximum minimum clamp clamp_min
    clamp_max relu threshold_backward tanh sigmoid silu sin cos softmax safe_softmax fill zero zeros
    ones full zeros_like ones_like full_like new_zeros new_ones"""
GROWTH = {
    **dict.fromkeys(_NO_LARGER.split(), Growth()),
    **dict.fromkeys(_SELECTING.split(), Growth(takes_indices=True)),
    **dict.fromkeys(("mul", "dropout_backward"), Growth(multiplies=True)),
    **dict.fromkeys(("mm", "addmm", "bmm", "baddbmm"), Growth(1, True, _longest_axis)),
    **dict.fromkeys(("sum", "mean"), Growth(factor=_elements)),
    **dict.fromkeys(("tanh_backward", "sigmoid_backward", "silu_backward"), Growth(3)),
    "gelu": Growth(3),
    "gelu_backward": Growth(4),
    "pow": Growth(3, factor=_has_small_exponent),
    "div": Growth(factor=_reciprocal_of_divisor),
    "dropout": Growth(factor=_scale_of_dropout),
    "softmax_backward_data": Growth(2, True, _longest_axis),
    # The logarithm of a softmax is at least -2 max |x| - log n, and at most 0.
    "log_softmax": Growth(factor=lambda *_: 64),
    "log_softmax_backward_data": Growth(factor=_longest_axis),
    "embedding_dense_backward": Growth(factor=_elements, takes_indices=True),
    # Without weights it divides by a count of the elements that it writes.
    "nll_loss_backward": Growth(1, False, lambda given, _: given["weight"] is None, True),
}
# Values on the way to a result are in f32 at least.
_LIMIT, _LIMIT_OF_F16 = 1e37, 6e4
_SCALARS = (int, float, complex)
UNCHANGED = (1, _LIMIT, 1, False)


def gain_of_scalars(arguments: Arguments) -> float:
    """No more than this can come of adding them or multiplying by them."""
    gain = 1.0
    for value in arguments.values():
        if type(value) in _SCALARS:
            gain *= 1 + abs(value)
    return gain


def proof_for(growth: Growth, record: Record, gain: float) -> Proof:
    output, inputs = record.outputs[0], record.inputs
    if not record.is_complete:
        return NO_PROOF
    for each in inputs:
        if not each.layout.is_followed:
            if each.layout.dtype is not torch.bool and not growth.takes_indices:
                return NO_PROOF
            continue
        # An input at the output's address is not passed to the scan, which then lacks its bound.
        is_hidden = each.address == output.address and each is not output
        if is_hidden or not each.bound or each.device != output.device:
            return NO_PROOF
    if growth.factor is not None:
        gain *= growth.factor(record.arguments, inputs)
    limit = _LIMIT_OF_F16 if output.layout.dtype is torch.float16 else _LIMIT
    return gain, limit, growth.power, growth.multiplies
