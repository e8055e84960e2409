"""Says where in the program an operator is: its lines, its module, its phase and its step."""

from __future__ import annotations

import os
import sys
from functools import cache
from types import FrameType
from typing import Any, NamedTuple

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

from .._layers import layers

Line = tuple[str, int, str]  # A file, a line number and a function.

_MOST_LINES = 8
_MOST_NODES = 100_000
# These two are as in src/platform/python_stack.cpp.
_INSTALLED = ("-packages/", "/lib/python3")
_GENERATED = ("<frozen ", "<shim>", "<eval_with_key>", "/torchinductor_")
_OWN = os.path.dirname(os.path.dirname(__file__))
_TORCH = os.path.dirname(torch.__file__)


class Site(NamedTuple):
    stack: tuple[Line, ...]  # The user's lines, innermost first.
    library: Line | None  # The innermost line, if that is in a package other than PyTorch.
    phase: str
    step: int
    layer: str | None
    node: str | None = None  # In the backward pass, the name of autograd's node.
    in_scaler: bool = False


@cache
def owner_of(file: str) -> str:
    if file.startswith(_TORCH):
        if "/optim/" in file:
            return "optimiser"
        return "scaler" if file.endswith("grad_scaler.py") else "torch"
    if file.startswith(_OWN) or any(part in file for part in _GENERATED):
        return "torch"
    return "library" if any(part in file for part in _INSTALLED) else "user"


def current_node() -> Any:
    """Returns the node of autograd that is running, or None."""
    return torch._C._current_autograd_node()


def is_called_by(function: str) -> bool:
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame.f_code.co_name != function:
        frame = frame.f_back
    return frame is not None


class Sites:
    def __init__(self) -> None:
        self._steps: dict[int, int] = {}  # By the optimiser's id.
        self._passes = 0  # The backward passes that have begun.
        self._last_task = -1
        self._last_number = 0
        # Autograd numbers its nodes as the forward pass makes them.
        self._forward: dict[int, tuple[tuple[Line, ...], Line | None]] = {}
        self._hook = register_optimizer_step_post_hook(torch.compiler.disable(self._count_step))

    def close(self) -> None:
        self._hook.remove()

    def _count_step(self, optimiser: object, *_: object) -> None:
        self._steps[id(optimiser)] = self._steps.get(id(optimiser), 0) + 1

    @property
    def backward_passes(self) -> int:
        return self._passes

    def note_operator(self) -> None:
        """Call it for every operator. Autograd has made the operator's node by then."""
        if (task := torch._C._current_graph_task_id()) > self._last_task:
            self._last_task = task
            self._passes += 1
        number = torch._C._autograd._get_sequence_nr()
        if number == self._last_number:
            return
        self._last_number = number
        if len(self._forward) > 2 * _MOST_NODES:
            self._forward = dict(list(self._forward.items())[_MOST_NODES:])
        stack, library, _ = self._walk()
        self._forward[number - 1] = (stack, library)

    @staticmethod
    def _walk(until: str = "") -> tuple[tuple[Line, ...], Line | None, set[str]]:
        stack: list[Line] = []
        library = None
        owners = set()
        frame: FrameType | None = sys._getframe()
        while frame is not None and len(stack) < _MOST_LINES and frame.f_code.co_name != until:
            code = frame.f_code
            owner = owner_of(code.co_filename)
            owners.add(owner)
            if owner == "user":
                stack.append((code.co_filename, frame.f_lineno, code.co_name))
            elif owner == "library" and not stack and library is None:
                library = (code.co_filename, frame.f_lineno, code.co_name)
            frame = frame.f_back
        return tuple(stack), library, owners

    def now(self) -> Site:
        node = current_node()
        in_pass = node is not None
        step = max(self._steps.values(), default=None)
        if step is None:
            # Before an optimiser's first step, backward passes are all that there is to count.
            step = self._passes - in_pass
        layer = layers().current()
        stack, library, owners = self._walk()
        if node is None:
            optimises = "optimiser" in owners and not torch.is_grad_enabled()
            if optimises and not self._steps:
                step = 0
            phase = "optimiser" if optimises else "forward"
            return Site(stack, library, phase, step, layer, in_scaler="scaler" in owners)
        # The user's own code inside the pass is a custom backward, a hook or a recomputation.
        inner, inner_library, _ = self._walk(until="_engine_run_backward")
        # Some nodes are made after their operator has run, and have one of the next numbers.
        number = node._sequence_nr()
        made = next(filter(None, (self._forward.get(number - i) for i in range(4))), None)
        if inner or made is not None:
            outer, outer_library = made or (stack[len(inner) :], None)
            stack, library = (inner + outer)[:_MOST_LINES], inner_library or outer_library
        return Site(stack, library, "backward", step, layer, node.name().rpartition("::")[2])
