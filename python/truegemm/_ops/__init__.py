"""Follows PyTorch's operators, for `run --ops` and `watch(ops=True)`. See docs/operators.md.

`run --ops` loads this package by itself, into a Python that may lack truegemm. So it imports
nothing of truegemm but `_layers`, and reaches the runtime through ctypes.
"""

from __future__ import annotations

import atexit
import threading

from .._layers import layers
from .mode import OperatorMode, missing_hooks
from .runtime import runtime, say

_of_thread = threading.local()


def is_asked_for() -> bool:
    """Returns whether the settings have --ops."""
    return bool(runtime().settings["ops"])


def follow() -> bool:
    """Follows this thread's operators. Returns False if it already does, or cannot."""
    if getattr(_of_thread, "mode", None) is not None:
        return False
    layers().names_every_model = True
    if missing := missing_hooks():
        say(f"operators are not followed, because this PyTorch lacks {missing}")
        return False
    mode = _of_thread.mode = OperatorMode()
    mode.start()
    atexit.register(mode.settle)
    return True


def settle(is_end: bool = False) -> None:
    """Reports the NaNs that have left a model, and that the program has not discarded so far."""
    if (mode := getattr(_of_thread, "mode", None)) is not None:
        mode.settle(is_end)


def unfollow() -> None:
    if (mode := getattr(_of_thread, "mode", None)) is not None:
        _of_thread.mode = None
        atexit.unregister(mode.settle)
        mode.stop()
