"""Shows the floating-point errors of NumPy that a program has silenced, for `run --ops`.

NumPy names the line that makes a NaN or an Inf, unless the program has told it not to. So this
wraps the functions that silence it. It changes only calls from the user's own files, since a
library that silences an error expects that error. It never turns an error into an exception.
"""

from __future__ import annotations

import functools
import linecache
import sys
import warnings
from collections.abc import Callable
from types import FrameType
from typing import Any

import numpy as np

_KINDS = ("divide", "over", "invalid")
_WARNING = "(divide by zero|overflow|invalid value) encountered"
_MOST_LINES = 5
_shown: set[tuple[str, int]] = set()


def _is_users(frame: FrameType) -> bool:
    # These are as in src/platform/python_stack.cpp.
    parts = ("-packages/", "/lib/python3", "<frozen ")
    return not any(part in frame.f_code.co_filename for part in parts)


def _show(error: str, _flags: int) -> None:
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and not _is_users(frame):
        frame = frame.f_back
    if frame is None or len(_shown) == _MOST_LINES or sys.stderr is None:
        return
    file, line = place = frame.f_code.co_filename, frame.f_lineno
    if place not in _shown:
        _shown.add(place)
        source = linecache.getline(file, line).strip()
        lines = [f"NumPy met '{error}' at {file}:{line}, where the program silences that"]
        lines += [f"{line:>15} | {source}"] if source else []
        text = "\n".join("".join(c if c.isprintable() else "?" for c in each) for each in lines)
        print(f"truegemm: {text}", file=sys.stderr)


def _unsilenced(modes: dict[str, Any], caller: FrameType) -> dict[str, Any]:
    """Returns the modes to override. A program with a handler of its own is left alone."""
    if not _is_users(caller) or "call" in modes or np.geterrcall() not in (None, _show):
        return {}
    return {kind: "call" for kind in _KINDS if (modes.get(kind) or modes.get("all")) == "ignore"}


def _keeping_numpys_warnings(add_filter: Callable[..., None]) -> Callable[..., None]:
    keep = warnings.filterwarnings

    @functools.wraps(add_filter)
    def wrapper(action: str, *arguments: Any, **keywords: Any) -> None:
        add_filter(action, *arguments, **keywords)
        is_strict = any(each[0] == "error" for each in warnings.filters)
        if action == "ignore" and not is_strict and _is_users(sys._getframe(1)):
            keep("default", _WARNING, RuntimeWarning)

    return wrapper


def show_silenced_errors() -> None:
    set_modes = np.seterr

    class ErrorState(np.errstate):
        def __init__(self, **modes: Any) -> None:
            if changed := _unsilenced(modes, sys._getframe(1)):
                modes |= changed | {"call": _show}
            super().__init__(**modes)

    @functools.wraps(set_modes)
    def seterr(*in_order: Any, **modes: Any) -> Any:
        modes |= dict(zip(("all", "divide", "over", "under", "invalid"), in_order))  # noqa: B905
        if changed := _unsilenced(modes, sys._getframe(1)):
            np.seterrcall(_show)
        return set_modes(**modes | changed)

    vars(np).update(errstate=ErrorState, seterr=seterr)
    vars(warnings).update(
        simplefilter=_keeping_numpys_warnings(warnings.simplefilter),
        filterwarnings=_keeping_numpys_warnings(warnings.filterwarnings),
    )
