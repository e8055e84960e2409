"""Finds the NaNs and the Infs in a tensor."""

from __future__ import annotations

import math
from collections.abc import Iterator

import torch

# The three kinds of value that are not finite.
NAN, PLUS_INF, MINUS_INF = "nan", "inf", "-inf"

TYPE_NAMES = {
    torch.float64: "f64",
    torch.float32: "f32",
    torch.float16: "f16",
    torch.bfloat16: "bf16",
    torch.complex64: "c64",
    torch.complex128: "c128",
}
_PLAIN = (torch.Tensor, torch.nn.Parameter)


def tensors_in(value: object) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, (tuple, list)):
        for item in value:
            yield from tensors_in(item)


def is_plain(tensor: torch.Tensor) -> bool:
    """Returns whether it is a dense tensor in host memory."""
    return (
        type(tensor) in _PLAIN
        and tensor.is_cpu
        and tensor.layout == torch.strided
        and not tensor.is_nested
        and not tensor._is_zerotensor()
    )


def is_followed(tensor: torch.Tensor) -> bool:
    return tensor.dtype in TYPE_NAMES and is_plain(tensor) and tensor.numel() > 0


def where_is(kind: str, tensor: torch.Tensor) -> torch.Tensor:
    if tensor.is_complex():
        return where_is(kind, tensor.real) | where_is(kind, tensor.imag)
    return tensor.isnan() if kind == NAN else tensor == float(kind)


def kinds_in(tensor: torch.Tensor) -> list[str]:
    """Nearly every tensor is finite, and takes one pass."""
    # A sum is the fastest pass, but one in f16 would often overflow.
    summaries = tensor.aminmax() if tensor.dtype == torch.float16 else (tensor.sum(),)
    if all(math.isfinite(abs(each.item())) for each in summaries):
        return []
    return [kind for kind in (NAN, PLUS_INF, MINUS_INF) if where_is(kind, tensor).any()]


def first_true(marks: torch.Tensor) -> int:
    return int(marks.reshape(-1).max(0).indices)


def position_of(index: int, shape: tuple[int, ...]) -> tuple[int, ...]:
    position: list[int] = []
    for size in reversed(shape):
        index, own = divmod(index, size)
        position.insert(0, own)
    return tuple(position)


def covers_its_storage(tensor: torch.Tensor) -> bool:
    return bool(tensor.nbytes >= tensor.untyped_storage().nbytes())


def summary_of(tensor: torch.Tensor) -> str:
    """For example "f32[24, 8], from -1 to 3.5"."""
    text = f"{TYPE_NAMES[tensor.dtype]}{list(tensor.shape)}"
    finite = tensor[tensor.isfinite()]
    if finite.numel() > 0 and not tensor.is_complex():
        text += f", from {float(finite.min()):.3g} to {float(finite.max()):.3g}"
    others = tensor.numel() - finite.numel()
    return text + (f", with {others} not finite" if others else "")
