"""Returns what the checks have found in this process."""

import html
import json
import os
import sys
import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from truegemm._runtime import native

_MOST_KEPT = 10_000


@dataclass(frozen=True)
class Frame:
    """A line of the user's program."""

    file: str
    line: int
    function: str | None = None
    source: str | None = None
    cell: str | None = None


@dataclass(frozen=True)
class Finding:
    """A call that gave a NaN, an Inf or a wrong result. docs/python.md describes the fields."""

    kind: str
    origin: str | None
    call: int
    m: int
    n: int
    k: int
    batch_index: int
    row: int
    column: int
    message: str
    label: str | None
    layer: str | None
    capture: Path | None
    routine: str = ""
    file: str | None = None
    line: int | None = None
    source: str | None = None
    cell: str | None = None
    stack: tuple[Frame, ...] = ()
    incident: int = 0
    may_recover: bool = False
    operator: str | None = None
    phase: str | None = None
    step: int | None = None
    cause: str | None = None

    def __str__(self) -> str:
        return self.message

    def __repr__(self) -> str:
        return f"<Finding: {self.message.splitlines()[0]}>"

    def _repr_html_(self) -> str:
        headline, _, rest = html.escape(self.message).partition("\n")
        return f"<pre><b>{headline}</b>\n{rest}</pre>"


def _finding_from(text: str) -> Finding:
    fields: dict[str, Any] = json.loads(text)
    stack = tuple(Frame(**frame) for frame in fields.get("stack", ()))
    required = "kind call m n k batch_index row column message routine incident"
    optional = "origin label layer file line operator phase step cause"
    plain: dict[str, Any] = {name: fields[name] for name in required.split()}
    plain |= {name: fields.get(name) for name in optional.split()}
    return Finding(
        **plain,
        capture=Path(fields["capture"]) if "capture" in fields else None,
        source=stack[0].source if stack else None,
        cell=stack[0].cell if stack else None,
        stack=stack,
        may_recover=fields.get("may_recover", False),
    )


def account_of(found: Sequence[Finding]) -> str:
    """Returns the first finding of each incident in full, with a count of the others."""
    most_shown = 5
    incidents: dict[int, list[Finding]] = {}
    for finding in found:
        incidents.setdefault(finding.incident, []).append(finding)
    parts = [
        first.message + (f"\nIt is in {len(rest) + 1} findings in all." if rest else "")
        for first, *rest in list(incidents.values())[:most_shown]
    ]
    if len(incidents) > most_shown:
        parts.append(f"and {len(incidents) - most_shown} more")
    return "\n\n".join(parts)


class Collector:
    """Keeps the findings that arrive while it exists. Clearing one does not affect another."""

    def __init__(self) -> None:
        self.kept: list[Finding] = []
        _collectors.add(self)

    def close(self) -> None:
        _collectors.discard(self)

    def take(self) -> list[Finding]:
        collect()
        found, self.kept = self.kept, []
        return sorted(found, key=lambda finding: finding.call)


def collect(timeout: float = 10) -> None:
    """Waits for the GPU's verdicts, and gives the new findings to every Collector."""
    if (operators := sys.modules.get("truegemm._ops")) is not None:
        operators.settle()
    native.drain(timeout)
    while text := native.poll_finding():
        finding = _finding_from(text)
        for collector in list(_collectors):
            if len(collector.kept) < _MOST_KEPT:
                collector.kept.append(finding)


def _forget_the_parents() -> None:
    for collector in list(_collectors):
        collector.kept.clear()


_collectors: "weakref.WeakSet[Collector]" = weakref.WeakSet()
_of_process = Collector()
os.register_at_fork(after_in_child=_forget_the_parents)


def findings(*, clear: bool = False, timeout: float = 10) -> list[Finding]:
    """This process's findings so far, earliest first.

    With `clear` they are then forgotten, and the next one is printed even if it repeats them.
    It first waits up to `timeout` seconds for the GPU's verdicts, and raises TimeoutError after.
    """
    collect(timeout)
    found = _of_process.kept.copy()
    if clear:
        del _of_process.kept[: len(found)]
        native.forget_incidents()
    return sorted(found, key=lambda finding: finding.call)


def label(text: str | None) -> None:
    """Marks the later findings of this process, as in label("step 12"). None clears it."""
    if not isinstance(text, str | None):
        raise TypeError(f"a label is a str or None, not {type(text).__name__}")
    native.set_label(text or "")
