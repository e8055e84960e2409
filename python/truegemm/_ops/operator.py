"""What an operator's schema says of which arguments it reads and writes, and one call of it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from .sites import Line
from .tensors import is_followed, tensors_in

# Their outputs hold whatever was in the memory.
_ALLOCATING = {"empty", "empty_like", "empty_strided", "empty_permuted", "new_empty"}
_ALLOCATING |= {"new_empty_strided"}
# They change a tensor's layout or its storage, and compute nothing.
_IDLE = {"set", "resize", "resize_as", "unsafe_view", "record_stream", "reshape_alias"}
# They write their first argument without reading it.
_FILLING = {"copy", "fill", "zero", "normal", "uniform", "bernoulli", "exponential", "random"}
# They update these two arguments, although their schemas may not say so.
_RUNNING_STATISTICS = ("running_mean", "running_var")


@dataclass(frozen=True)
class Operator:
    name: str  # For example "aten::_foreach_div_".
    stem: str  # For example "div".
    function: Any = None  # It is None for a compiled kernel.
    arguments: tuple[str, ...] = ()
    written: frozenset[str] = frozenset()
    unread: frozenset[str] = frozenset()
    is_idle: bool = False
    is_allocating: bool = False
    is_collective: bool = False
    is_pointwise: bool = False
    is_foreach: bool = False
    is_repeatable: bool = False  # Calling it again changes nothing, and draws no random numbers.
    lines: tuple[Line, ...] = ()  # The user's lines that were fused into a compiled kernel.

    @staticmethod
    def of(function: Any) -> Operator:
        schema = function._schema
        space, _, own = schema.name.partition("::")
        stem = own.strip("_").removeprefix("foreach_").removeprefix("native_")
        names = tuple(each.name for each in schema.arguments)
        marked = [each for each in schema.arguments if each.alias_info and each.alias_info.is_write]
        written = {each.name for each in marked}
        if "batch_norm" in stem and "backward" not in stem:
            written |= set(_RUNNING_STATISTICS).intersection(names)
        unread = {each.name for each in marked if each.kwarg_only}
        if (stem in _FILLING and written) or stem.endswith("_like") or stem.startswith("new_"):
            unread |= set(names[:1])
        is_foreach = own.startswith("_foreach_")
        tags = function.tags
        return Operator(
            schema.name,
            stem,
            function,
            names,
            frozenset(written),
            frozenset(unread),
            is_idle=stem != "lift_fresh"
            and (function.is_view or stem in _IDLE or torch.Tag.inplace_view in tags),
            is_allocating=stem in _ALLOCATING,
            is_collective="c10d" in space,
            is_pointwise=torch.Tag.pointwise in tags
            or stem in ("to_copy", "copy", "where", "masked_fill")
            or (is_foreach and stem not in ("norm", "max")),
            is_foreach=is_foreach,
            is_repeatable=space == "aten"
            and not written
            and torch.Tag.nondeterministic_seeded not in tags,
        )


@dataclass
class Call:
    operator: Operator
    arguments: dict[str, Any]  # By name, in the schema's order.
    result: Any = field(default=None, repr=False)

    def _tensors(self, names: Any) -> list[torch.Tensor]:
        values = [self.arguments.get(name) for name in names]
        return [each for each in tensors_in(values) if is_followed(each)]

    def inputs(self) -> list[torch.Tensor]:
        unread = self.operator.unread
        if self.arguments.get("beta") == 0 and self.operator.stem.endswith("mm"):
            unread |= {"self"}
        return self._tensors(name for name in self.arguments if name not in unread)

    def overwritten(self) -> list[torch.Tensor]:
        return self._tensors(self.operator.written)

    def outputs(self) -> list[torch.Tensor]:
        returned = [each for each in tensors_in(self.result) if is_followed(each)]
        return list({id(each): each for each in returned + self.overwritten()}.values())

    def parts(self) -> Iterator[Call]:
        """Splits a foreach call into the calls on each of its tensors."""
        if not self.operator.is_foreach:
            yield self
            return
        count = max(len(each) for each in self.arguments.values() if isinstance(each, list))
        for i in range(count):
            arguments = {
                name: value[i] if isinstance(value, list) and len(value) == count else value
                for name, value in self.arguments.items()
            }
            yield replace(self, arguments=arguments, result=self.result[i] if self.result else None)

    def run_again(self, dtype: torch.dtype | None = None) -> Any:
        """With `dtype`, the real floating-point arguments are converted to it first."""

        def converted(value: Any) -> Any:
            if isinstance(value, list):
                return [converted(each) for each in value]
            if dtype is not None and isinstance(value, torch.dtype) and value.is_floating_point:
                return dtype
            is_real = isinstance(value, torch.Tensor) and value.is_floating_point()
            return value.to(dtype) if is_real and dtype is not None else value

        return self.operator.function(**{k: converted(v) for k, v in self.arguments.items()})
