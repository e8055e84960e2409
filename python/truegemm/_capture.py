"""Reads a capture. docs/formats.md describes the file."""

from __future__ import annotations

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from numpy.typing import NDArray

_FORMATS = ("1", "2", "3")
_DTYPES = {
    "F64": "float64",
    "F32": "float32",
    "F16": "float16",
    "BF16": "bfloat16",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E5M2": "float8_e5m2",
    "I8": "int8",
    "I32": "int32",
}
_COMPLEX = {"c64": "complex64", "c128": "complex128"}


@dataclass(frozen=True, eq=False)
class Capture:
    """The operands and the description of a call that had a finding.

    For a product, `tensors` has A, B and D, and those of C, bias and the scales that it read. For
    another routine it has the inputs, and the outputs with `_out` after their names. For an
    operator it has the arguments under their names, and the `output`.
    """

    tensors: dict[str, NDArray[Any]]
    finding: dict[str, Any]
    call: dict[str, Any]
    environment: dict[str, Any]


def load_capture(path: str | os.PathLike[str]) -> Capture:
    """Raises ValueError if the file is not a whole capture."""
    content = memoryview(Path(path).read_bytes())
    try:
        return _parse(content)
    except KeyError as error:
        raise ValueError(f"{path} is not a truegemm capture: it has no {error}") from None
    except (AttributeError, RecursionError, TypeError, ValueError) as error:
        raise ValueError(f"{path} is not a truegemm capture: {error}") from None


def _parse(content: memoryview) -> Capture:
    start = 8 + int.from_bytes(content[:8], "little")
    if start > len(content):
        raise ValueError("it does not start with a whole safetensors header")
    header = json.loads(bytes(content[8:start]))
    metadata = header.pop("__metadata__")
    if metadata["format"] not in _FORMATS:
        known = ", ".join(_FORMATS)
        raise ValueError(f"its format is {metadata['format']}, and this version reads {known}")
    call = json.loads(metadata["call"])
    if metadata["format"] == "2" and "operation" not in call:
        raise ValueError("its format is 2, but its call names no operation")
    tensors = {
        name: _tensor(name, entry, content[start:], call["layouts"][name]["type"])
        for name, entry in header.items()
    }
    if metadata["format"] == "3":
        tensors = {
            name: each.reshape(call["layouts"][name]["shape"]) for name, each in tensors.items()
        }
    return Capture(
        tensors, json.loads(metadata["finding"]), call, json.loads(metadata["environment"])
    )


def _tensor(name: str, entry: dict[str, Any], data: memoryview, own_type: str) -> NDArray[Any]:
    # These are imported here, so that `python -m truegemm` does not wait for NumPy to load.
    import ml_dtypes
    import numpy

    begin, end = entry["data_offsets"]
    if not 0 <= begin <= end <= len(data):
        raise ValueError(f"it ends before the data of {name} does")
    dtype = _COMPLEX.get(own_type) or _DTYPES[entry["dtype"]]
    shape = entry["shape"][:-1] if own_type in _COMPLEX else entry["shape"]
    flat: NDArray[Any] = numpy.frombuffer(data[begin:end], getattr(ml_dtypes, dtype, dtype))
    return flat.reshape(shape).copy()
