"""Sends counts and findings to the runtime. src/api/operators.cpp describes the messages."""

from __future__ import annotations

import ctypes
import json
import math
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch

from .sites import Site
from .tensors import TYPE_NAMES


def say(message: str) -> None:
    if sys.stderr is not None:  # Otherwise print() would write to stdout.
        print(f"truegemm: {message}", file=sys.stderr)


def json_number(value: float) -> float | str:
    return value if math.isfinite(value) else str(value)


def _valid(text: str) -> str:
    """A path may hold bytes that are not UTF-8."""
    return text.encode(errors="replace").decode()


def address_of(gpu: torch.device) -> str:
    """Returns its address on the PCI bus, as the runtime's own findings have it."""
    own = torch.cuda.get_device_properties(gpu)
    return f"{own.pci_domain_id:04X}:{own.pci_bus_id:02X}:{own.pci_device_id:02X}.0"


def _on_host(tensor: torch.Tensor) -> torch.Tensor:
    """The tensor must be complete, so that its copy need not wait for the program's stream."""
    if tensor.is_cpu:
        return tensor
    with torch.cuda.stream(torch.cuda.Stream(tensor.device, priority=-1)):
        return tensor.cpu()


class Runtime:
    def __init__(self) -> None:
        self.library = ctypes.CDLL("libtruegemm.so.1")
        self.library.truegemm_last_error.restype = ctypes.c_char_p
        self.settings: dict[str, Any] = json.loads(self.send())

    def last_error(self) -> str:
        return str(self.library.truegemm_last_error().decode(errors="replace"))

    def send(self, **message: Any) -> bytes:
        settings = ctypes.c_char_p()
        text = _valid(json.dumps(message, ensure_ascii=False)).encode()
        if self.library.truegemm_operators_v1(text, ctypes.byref(settings)) != 0:
            raise RuntimeError(self.last_error())
        return settings.value or b""

    @contextmanager
    def own_products(self) -> Iterator[None]:
        self.library.truegemm_own_products_v1(1)
        try:
            yield
        finally:
            self.library.truegemm_own_products_v1(0)

    def report(
        self,
        site: Site,
        shape: tuple[int, ...],
        index: int,
        tensors: dict[str, torch.Tensor],
        **fields: Any,
    ) -> None:
        """Sends a finding in an output of that shape, whose bad element has that flat index."""
        columns = max(shape[-1], 1) if shape else 1
        stack = [{"file": file, "line": line, "function": name} for file, line, name in site.stack]
        finding = {
            "call": 0,
            "time_ns": 0,
            "operation": "routine_call",
            "m": math.prod(shape) // columns,
            "n": columns,
            "k": 0,
            "batch": 1,
            "batch_index": 0,
            "row": index // columns,
            "column": index % columns,
            "library": f"PyTorch {torch.__version__}",
            "library_details": "",
            "framework": "pytorch",
            "operator": site.node or fields["routine"],
            "layer": site.layer or "",
            "phase": site.phase,
            "step": site.step,
            "stack": stack,
            **({"file": stack[0]["file"], "line": stack[0]["line"]} if stack else {}),
            **fields,
        }
        kept = {
            name: _on_host(each).resolve_conj().resolve_neg().contiguous()
            for name, each in tensors.items()
            if sum(each.nbytes for each in tensors.values()) <= self.settings["capture_bytes"]
        }
        described = [
            {
                "name": name,
                "type": TYPE_NAMES[each.dtype],
                "shape": list(each.shape),
                "address": each.data_ptr(),
            }
            for name, each in kept.items()
        ]
        self.send(finding=finding, tensors=described)


@cache
def runtime() -> Runtime:
    return Runtime()
