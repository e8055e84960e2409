"""The hook through which every operator passes. Whatever goes wrong in it, the operator runs."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from .._layers import layers
from .compiled import CompiledKernels
from .operator import Call, Operator
from .runtime import runtime, say
from .sites import Sites
from .tensors import is_followed, tensors_in
from .tracer import Tracer
from .verifier import Verifier

Result = TypeVar("Result")
_OPERATORS_PER_MESSAGE = 256
_HOOKS = (
    "_C._current_autograd_node",
    "_C._current_graph_task_id",
    "_C._autograd._get_sequence_nr",
    "_C._DisableTorchDispatch",
    "compiler.is_compiling",
    # Without it, a mode would make torch.compile run the program eagerly.
    "utils._python_dispatch.TorchDispatchMode.ignore_compile_internals",
)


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

    def __init__(self) -> None:
        super().__init__()
        self._is_working = False
        self._has_met_a_gpu = False
        self._operators: dict[Any, Operator] = {}
        self._counts: Counter[str] = Counter()
        self._sites = Sites()
        self._tracer = Tracer(self._sites)
        self._tracer.arrivals.guarded = self._outside_operator
        self._verifier = Verifier(self._sites, self._counts)
        self._kernels = CompiledKernels(self._run_kernel)
        os.register_at_fork(after_in_child=self._counts.clear)

    def start(self) -> None:
        self.__enter__()
        self._is_working = True
        layers().on_model_output = self._on_model_output
        runtime().send(follows=True)

    def stop(self) -> None:
        self.settle(is_end=False)
        self._give_up()
        self.__exit__(None, None, None)

    def settle(self, is_end: bool = True) -> None:
        self._outside_operator(self._tracer.arrivals.report_abandoned, True)
        if is_end:
            self._outside_operator(self._tracer.arrivals.report_last_overflow)
        self._send_counts()

    def _give_up(self) -> None:
        self._is_working = False
        layers().on_model_output = None
        self._tracer.arrivals.close()
        self._kernels.close()
        self._sites.close()
        runtime().send(follows=False)

    def _send_counts(self) -> None:
        runtime().send(counts=self._counts)
        self._counts.clear()

    def _safely(self, function: Callable[..., Result], *arguments: Any) -> Result | None:
        if not self._is_working:
            return None
        try:
            return function(*arguments)
        except Exception as error:
            self._give_up()
            say(f"operators are no longer followed, because of {error!r}")
            return None

    def _outside_operator(self, function: Callable[..., Result], *arguments: Any) -> Result | None:
        with (
            torch._C._DisableTorchDispatch(),
            torch.no_grad(),
            torch.autocast("cpu", enabled=False),
        ):
            return self._safely(function, *arguments)

    def _on_model_output(self, name: str, tensors: list[torch.Tensor]) -> None:
        for tensor in filter(is_followed, tensors):
            self._outside_operator(
                self._tracer.arrivals.may_be_output, tensor, f"the output of {name}"
            )

    def _describe(self, function: Any, args: Any, kwargs: dict[str, Any]) -> tuple[Call, Any]:
        operator = self._operators.get(function)
        if operator is None:
            operator = self._operators[function] = Operator.of(function)
        self._sites.note_operator()
        call = Call(operator, dict(zip(operator.arguments, args, strict=False)) | kwargs)
        return call, self._tracer.before(call)

    def _conclude(self, call: Call, earlier: Any) -> None:
        first = next(tensors_in(call.result), None)
        if first is not None and first.dtype == torch.float16:
            self._tracer.arrivals.has_seen_f16 = True
        if first is not None and first.is_cuda:
            if not self._has_met_a_gpu:
                say("--ops follows only tensors on the CPU; on a GPU it does what --layers does")
            self._has_met_a_gpu = True
            return
        operator = call.operator
        if not (operator.is_idle or operator.is_allocating or operator.is_collective):
            self._verifier.check(call)
            self._counts["operators_scanned"] += 1
            if self._counts["operators_scanned"] >= _OPERATORS_PER_MESSAGE:
                self._send_counts()
        self._tracer.after(call, earlier)

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        described = None
        if isinstance(func, torch._ops.OpOverload):
            described = self._safely(self._describe, func, args, kwargs)
        if described is None:
            return func(*args, **kwargs)
        call, earlier = described
        try:
            call.result = func(*args, **kwargs)
        except RuntimeError:
            self._safely(self._tracer.after_failure, call)
            raise
        self._safely(self._conclude, call, earlier)
        return call.result

    def _run_kernel(self, call: Call, launch: Callable[[], Result]) -> Result:
        earlier = self._outside_operator(self._tracer.before, call)
        result = launch()
        self._outside_operator(self._conclude, call, earlier)
        return result
