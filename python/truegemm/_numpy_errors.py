"""Shows the floating-point errors of NumPy that a program has silenced, for `run --ops`.

NumPy names the line that makes a NaN or an Inf, unless the program has told it not to. So this
wraps the functions that silence it. It changes only calls from the user's own files, since a
library that silences an error expects that error. It never turns an error into an exception.
"""

from __future__ import annotations

import atexit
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


def _say(*lines: str) -> None:
    if sys.stderr is not None:  # Otherwise print() would write to stdout.
        text = "\n".join("".join(c if c.isprintable() else "?" for c in each) for each in lines)
        print(f"truegemm: {text}", file=sys.stderr)


def _show(error: str, _flags: int) -> None:
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and not _is_users(frame):
        frame = frame.f_back
    if frame is None or len(_shown) == _MOST_LINES:
        return
    file, line = place = frame.f_code.co_filename, frame.f_lineno
    if place in _shown:
        return
    made = f"{'a NaN' if error == 'invalid value' else 'an Inf'} at {file}:{line}"
    if not _shown:
        # The summary follows, which is where people look after a long run.
        atexit.register(_say, f"the first error that NumPy kept silent made {made}")
    _shown.add(place)
    source = linecache.getline(file, line).strip()
    shown = [f"{line:>15} | {source}"] if source else []
    _say(f"NumPy made {made}, but the program has silenced '{error}'", *shown)


def _unsilenced(modes: dict[str, Any], caller: FrameType) -> dict[str, Any]:
    """Returns the modes that call _show. A program with a handler of its own is left alone."""
    if "call" in modes or np.geterrcall() not in (None, _show):
        return {}
    # Modes that geterr() gave may be set again on another thread, which has no handler yet.
    shown = ("ignore", "call") if _is_users(caller) else ("call",)
    return {kind: "call" for kind in _KINDS if (modes.get(kind) or modes.get("all")) in shown}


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
