"""Starts and stops checking the products of a process that is already running."""

import ctypes
import sys
from collections.abc import Sequence
from os import strerror
from types import TracebackType

from truegemm._findings import Collector, Finding, account_of, collect
from truegemm._notebook import follow_cells
from truegemm._runtime import PRELOAD, WAS_PRELOADED, native

_is_watching = WAS_PRELOADED


def _unfollow_operators() -> None:
    if (operators := sys.modules.get("truegemm._ops")) is not None:
        operators.unfollow()


class FindingError(ArithmeticError):
    """A block under `watch(raises=True)` had these `findings`."""

    def __init__(self, findings: Sequence[Finding]) -> None:
        super().__init__(list(findings))
        self.findings = list(findings)

    def __str__(self) -> str:
        return account_of(self.findings)


class Watch:
    """What watch() returns. As a context manager, it calls stop() when the block ends."""

    def __init__(self, raises: bool, was_watching: bool, began_ops: bool) -> None:
        self._raises = raises
        self._was_watching = was_watching
        self._began_ops = began_ops
        self._is_open = True
        self._collector = Collector()

    @property
    def findings(self) -> list[Finding]:
        """The findings from watch() until stop(), earliest first."""
        if self._is_open:
            collect()
        return sorted(self._collector.kept, key=lambda finding: finding.call)

    def stop(self) -> None:
        """Stops watching, unless the process was watched before. It may raise FindingError."""
        __tracebackhide__ = True  # pytest and IPython leave this frame out of their tracebacks.
        if not self._is_open:
            return
        self._is_open = False
        try:
            collect()
        finally:
            self._collector.close()
            if self._began_ops:
                _unfollow_operators()
            if not self._was_watching:
                unwatch()
        if self._raises and self.findings:
            raise FindingError(self.findings)

    def __enter__(self) -> "Watch":
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        __tracebackhide__ = True
        # The block's own exception must reach the handler that the program has for it.
        self._raises = self._raises and error is None
        self.stop()

    def __repr__(self) -> str:
        return f"<truegemm {'is' if self._is_open and _is_watching else 'was'} watching>"


def watch(*, raises: bool = False, ops: bool = False) -> Watch:
    """Checks this process's products from now on, as if `truegemm run` had started it.

    In a `with` statement it checks only the block. With `raises`, the end of the block then raises
    FindingError if there was a finding. With `ops`, it follows this thread's PyTorch operators.
    """
    global _is_watching
    if _is_watching:
        collect()  # Earlier findings are not this Watch's.
    native.watch()
    was_watching, _is_watching = _is_watching, True
    follow_cells()
    if error := ctypes.CDLL(str(PRELOAD)).truegemm_attach_v1():
        raise OSError(
            error,
            f"a library's imports could not be rebound ({strerror(error)}), so some calls "
            "will go unseen; start the program with `truegemm run`",
        )
    began_ops = False
    if ops:
        from truegemm._ops import follow

        began_ops = follow()
    return Watch(raises, was_watching, began_ops)


def unwatch() -> None:
    """Stops checking this process's products, until the next watch(). The findings are kept."""
    global _is_watching
    try:
        collect()
    finally:
        _unfollow_operators()
        native.unwatch()
        _is_watching = False
