"""Divides an operator's tensors among scans, each of which takes a few that are on one device."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from .operands import Operand
from .record import Record
from .scanner import MOST_TENSORS, ScanPart


def in_batches(parts: Sequence[ScanPart]) -> Iterator[list[ScanPart]]:
    """An input that does not fit is not scanned."""
    by_device: dict[int, list[ScanPart]] = {}
    for outputs, inputs in parts:
        for start in range(0, len(outputs), MOST_TENSORS):
            own = outputs[start : start + MOST_TENSORS]
            by_device.setdefault(own[0].device, []).append((own, inputs[: MOST_TENSORS - len(own)]))
    for own_parts in by_device.values():
        count = MOST_TENSORS // max(len(outputs) + len(inputs) for outputs, inputs in own_parts)
        yield from (own_parts[i : i + count] for i in range(0, len(own_parts), count))


def scannable(outputs: Sequence[Operand], inputs: list[Operand]) -> ScanPart:
    """An input that has just been overwritten would show the result."""
    device = outputs[0].device
    if len(outputs) > 1:
        outputs = [each for each in outputs if each.device == device]
    if outputs[-1].is_overwritten:
        written = [each.address for each in outputs]
        inputs = [each for each in inputs if each.address not in written]
    for operand in inputs:
        if operand.device != device or not operand.layout.packed:
            return outputs, [own for own in inputs if own.device == device and own.layout.packed]
    return outputs, inputs


def batches_of(record: Record) -> Iterator[list[ScanPart]]:
    if not record.operator.is_foreach:
        return in_batches([scannable(record.outputs, record.inputs)])
    return _uniform_batches(record) or in_batches(
        [scannable(outputs, inputs) for outputs, inputs in record.members() if outputs]
    )


def _uniform_batches(record: Record) -> Iterator[list[ScanPart]] | None:
    """An optimiser's lists are nearly always alike, and are too long to look at each member."""
    columns: tuple[Any, Any] = record.columns()
    outputs, inputs = columns
    inputs = [own for own in inputs if not any(own is other for other in outputs)]
    everything = [each for own in outputs + inputs for each in own]
    device = record.outputs[0].device
    if (
        not outputs
        or len(everything) != len(outputs[0]) * len(outputs + inputs)
        or not all(
            each and each.layout.is_followed and each.device == device for each in everything
        )
        or {own.address for own in record.outputs}
        & {each.address for own in inputs for each in own}
    ):
        return None
    read = zip(*inputs, strict=True) if inputs else [()] * len(outputs[0])
    parts: list[ScanPart] = list(zip(zip(*outputs, strict=True), read, strict=True))
    count = MOST_TENSORS // len(outputs + inputs)
    return (parts[i : i + count] for i in range(0, len(parts), count))
