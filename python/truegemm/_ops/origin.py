"""An Origin is an operator's call that made a NaN or an Inf, with all that may be said of it later.

Most are harmless, so one is explained only if its value reaches something that matters.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from typing import Any
from weakref import WeakSet

import torch

from .operator import Call
from .runtime import runtime
from .sites import Site
from .tensors import NAN, first_true, is_followed, is_plain, position_of, tensors_in, where_is


@dataclass(eq=False)
class Origin:
    call: Call  # Its tensors are copies, or None if they were overwritten or too large.
    site: Site
    kind: str
    dtype: torch.dtype
    shape: tuple[int, ...]
    index: int  # The flat index of the first such element.
    elements: int
    # For a pointwise operator, the arguments' values there. An overwritten one is absent.
    values: dict[str, Any]
    # How the value came to be: "computed", "infinite_input", "constant", "input", "unset" or
    # "collective".
    source: str
    is_deliberate: bool  # It is an Inf that the program asked for, as in a mask.
    has_empty_input: bool = False
    lost_epsilon: float | None = None  # One that was rounded to 0 just before.

    turned_nan: Origin | None = None  # The call that made a NaN of this Inf.
    cause: Any = None  # causes.py keeps its result here.
    is_discarded: bool = False
    is_reported: bool = False
    carriers: WeakSet[Any] = field(default_factory=WeakSet)  # The storages that hold its value.


def element_at(value: Any, shape: tuple[int, ...], index: int) -> Any:
    """Returns the part of a pointwise operator's argument that goes into one output element."""
    if not isinstance(value, torch.Tensor):
        return value
    if not is_plain(value) or value.dim() > len(shape):
        return None
    position = position_of(index, shape)[len(shape) - value.dim() :]
    return value[
        tuple(min(i, size - 1) for i, size in zip(position, value.shape, strict=True))
    ].item()


def has_non_finite_scalar(call: Call) -> bool:
    return any(isinstance(v, float) and not math.isfinite(v) for v in call.arguments.values())


def _copy_of(call: Call, output: torch.Tensor, keeps: bool) -> Call:
    tensors = [output, *tensors_in(list(call.arguments.values()))]
    keeps = keeps and all(map(is_plain, tensors))
    keeps = keeps and sum(each.nbytes for each in tensors) <= runtime().settings["capture_bytes"]

    def copied(value: Any) -> Any:
        if isinstance(value, list):
            return [copied(each) for each in value]
        if not isinstance(value, torch.Tensor):
            return value
        return value.clone() if keeps else None

    lost = call.operator.written | call.operator.unread
    arguments = {k: None if k in lost else copied(v) for k, v in call.arguments.items()}
    return replace(call, arguments=arguments, result=copied(output))


def new_origin(
    call: Call, output: torch.Tensor, kind: str, site: Site, source: str, is_deliberate: bool
) -> Origin:
    marks = where_is(kind, output)
    index, shape = first_true(marks), tuple(output.shape)
    is_deliberate = is_deliberate and kind != NAN
    values = {
        name: element_at(value, shape, index)
        for name, value in call.arguments.items()
        if call.operator.is_pointwise and name not in call.operator.written
    }
    given = tensors_in(list(call.arguments.values()))
    return Origin(
        _copy_of(call, output, keeps=not is_deliberate),
        site,
        kind,
        output.dtype,
        shape,
        index,
        int(marks.sum()),
        values,
        source,
        is_deliberate,
        has_empty_input=any(is_plain(each) and each.numel() == 0 for each in given),
    )


def tensors_to_capture(call: Call) -> dict[str, torch.Tensor]:
    named = {}
    for name, value in [*call.arguments.items(), ("output", call.result)]:
        for i, tensor in enumerate(filter(is_followed, tensors_in(value))):
            named[name if isinstance(value, torch.Tensor) else f"{name}_{i}"] = tensor
    return named
