"""Loads the extension, bound to the runtime that this process's intercepted calls reach."""

import ctypes
import os
from pathlib import Path

_PRELOAD = "libtruegemm_preload.so"


def _libraries() -> Path:
    """Those of the `truegemm run` that we are under, which may be of another installation."""
    for line in os.fsdecode(Path("/proc/self/maps").read_bytes()).splitlines():
        if line.endswith("/" + _PRELOAD):
            return Path(line[line.index("/") :]).parent
    return Path(__file__).parent / "lib"


LIBRARIES = _libraries()
PRELOAD = LIBRARIES / _PRELOAD

# The loader then finds the extension's dependency already met.
ctypes.CDLL(str(LIBRARIES / "libtruegemm.so.1"))

import truegemm._native as native  # noqa: E402

__all__ = ["PRELOAD", "native"]
