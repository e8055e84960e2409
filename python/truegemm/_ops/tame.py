"""Says which operators --budget leaves out.

Those are the many that can make a NaN or an Inf of finite inputs only by overflowing. The few that
divide, take roots or logarithms, or normalise are still followed. They make most NaNs, and they
also notice one that an operator before them has made.
"""

from __future__ import annotations

from typing import Any

from .growth import GROWTH
from .operator import Operator
from .sites import is_accumulating

# So many are followed in any case, because many bugs show in a program's first step.
FIRST_OPERATORS = 2048

_ALSO_TAME = {"lerp", "addcmul", "convolution", "dropout", "batch_norm", "cudnn_batch_norm"}
# A softmax makes a NaN of a masked row. The gradient of the loss starts as ones_like() of it.
_TAME = (set(GROWTH) | _ALSO_TAME) - {"softmax", "mean", "ones_like"}
# With these a program may drop a NaN on purpose.
SELECTING = {"where", "masked_fill", "masked_select", "nan_to_num"}
SELECTING |= {"index", "index_put", "index_select", "gather"}
_TAME_GRADIENTS = ("norm_backward", "attention_backward", "convolution_backward")


def is_tame(operator: Operator, args: tuple[Any, ...]) -> bool:
    stem = operator.stem
    if stem not in _TAME:
        return stem.endswith(_TAME_GRADIENTS)
    if stem == "div":
        divisors = args[1] if isinstance(args[1], list) else args[1:2]
        return all(isinstance(each, (int, float)) and each != 0 for each in divisors)
    if stem == "pow":
        return isinstance(args[1], (int, float)) and args[1] in (1, 2, 3)
    # A parameter may take its gradient through one of these.
    return stem not in ("add", "copy", "clone") or not is_accumulating()
