"""Loads the extension, bound to the runtime that this process's intercepted calls reach."""

import ctypes
import os
from pathlib import Path

_PRELOAD = "libtruegemm_preload.so"


def _preloaded_from() -> Path | None:
    """Under `truegemm run`, the libraries' folder may be another installation's."""
    for line in os.fsdecode(Path("/proc/self/maps").read_bytes()).splitlines():
        if line.endswith("/" + _PRELOAD):
            return Path(line[line.index("/") :]).parent
    return None


_FOLDER = _preloaded_from()
WAS_PRELOADED = _FOLDER is not None
LIBRARIES = _FOLDER or Path(__file__).parent / "lib"
PRELOAD = LIBRARIES / _PRELOAD

# Loading this copy first makes the extension bind to it.
ctypes.CDLL(str(LIBRARIES / "libtruegemm.so.1"))

import truegemm._native as native  # noqa: E402

__all__ = ["PRELOAD", "WAS_PRELOADED", "native"]
