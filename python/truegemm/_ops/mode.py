"""The hook through which every operator of one thread passes.

Autograd carries a thread's modes to its own threads, which run the backward pass on a GPU.
"""

from __future__ import annotations

from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from .follower import Follower
from .operator import Operator
from .sites import is_accumulating

_HOOKS = (
    "_C._current_autograd_node",
    "_C._current_graph_task_id",
    "_C._autograd._get_sequence_nr",
    "_C._DisableAutocast",
    "_C._DisableTorchDispatch",
    "_C._len_torch_dispatch_stack",
    "compiler.is_compiling",
    # Without it, a mode would make torch.compile run the program eagerly.
    "utils._python_dispatch.TorchDispatchMode.ignore_compile_internals",
)
# By the function's id, because its own hash is computed in Python. An Operator keeps it alive.
_operators: dict[int, Operator] = {}


def missing_hooks() -> str:
    def exists(path: str) -> bool:
        found: Any = torch
        for name in path.split("."):
            found = getattr(found, name, None)
        return found is not None

    return ", ".join(f"torch.{path}" for path in _HOOKS if not exists(path))


class OperatorMode(TorchDispatchMode):  # type: ignore[misc]
    supports_higher_order_operators = True

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True

    def __init__(self, follower: Follower) -> None:
        super().__init__()
        self.follower = follower
        self.nodes = follower.sites.nodes()

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        operator = _operators.get(id(func))
        if operator is None:
            is_plain = isinstance(func, torch._ops.OpOverload)
            if not is_plain or (operator := self.follower.describe(func)) is None:
                return func(*args, **kwargs)
            _operators[id(func)] = operator
        # Most operators only make views. A parameter takes its gradient through one.
        if operator.is_idle and not (operator.stem == "detach" and is_accumulating()):
            return func(*args, **kwargs)
        return self.follower.run(operator, args, kwargs, self.nodes)


def current_mode() -> OperatorMode | None:
    """Returns None if this thread is not followed, or is inside an operator."""
    for i in range(torch._C._len_torch_dispatch_stack()):
        mode = torch._C._get_dispatch_stack_at(i)
        if isinstance(mode, OperatorMode) and mode.follower.is_working:
            return mode
    return None
