"""Follows the kernels that torch.compile makes for the CPU, each as one operator.

They do not pass through PyTorch's dispatcher, and Inductor has no public hook around them. So this
wraps them in the module that Inductor generates, whose source says which arguments they write.
"""

from __future__ import annotations

import json
import re
import threading
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch

from .operator import Call, Operator
from .runtime import say
from .sites import Line, owner_of

_KERNEL = re.compile(
    r"^(\w+) = async_compile\.cpp_pybinding\(.*?\bvoid\s+\w+\((.*?)\)", re.MULTILINE | re.DOTALL
)
_FRAME = re.compile(r'File "(.*)", line (\d+), in (\S+)')


class _Running(threading.local):
    graph: Any = None


def _lines_of(kernel: str, graph: Any) -> tuple[Line, ...]:
    """Returns the user's innermost line for each operator that was fused into the kernel."""
    traces = json.loads(getattr(graph, "inductor_provenance_stack_traces_str", None) or "{}")
    lines: set[Line] = set()
    for trace in (t for name, own in traces.items() if name.split(":")[0] == kernel for t in own):
        frames = [each for each in _FRAME.findall(trace) if owner_of(each[0]) == "user"]
        lines.update((file, int(line), function) for file, line, function in frames[-1:])
    return tuple(sorted(lines))


class CompiledKernels:
    def __init__(self, run: Callable[[Call, Callable[[], Any]], Any]) -> None:
        self._run = run
        self._running = _Running()
        self._is_open = True
        self._is_installed = False
        # Importing Inductor takes seconds, so that is left until something is compiled.
        torch._dynamo.callback_handler.register_start_callback(self._install)

    def close(self) -> None:
        self._is_open = False

    def _install(self, *_: object) -> None:
        if self._is_installed or not self._is_open:
            return
        self._is_installed = True
        try:
            from torch._inductor import config
            from torch._inductor.async_compile import AsyncCompile
            from torch._inductor.output_code import CompiledFxGraph

            wait, call = AsyncCompile.wait, CompiledFxGraph.__call__
            # This makes Inductor keep each kernel's lines, which a graph that was cached lacks.
            config.trace.provenance_tracking_level = config.trace.provenance_tracking_level or 1
            torch.compiler.config.cache_key_tag += "truegemm"
        except (ImportError, AttributeError) as error:
            say(f"compiled kernels are not followed in this PyTorch: {error}")
            return

        def wait_and_wrap(compiler: Any, scope: dict[str, Any]) -> None:
            wait(compiler, scope)
            if self._is_open and Path(scope.get("__file__", "")).is_file():
                for name, parameters in _KERNEL.findall(Path(scope["__file__"]).read_text()):
                    names = tuple(
                        each.split()[-1] for each in parameters.split(",") if each.strip()
                    )
                    scope[name] = self._wrapped(name, names, scope[name])

        def call_and_note(graph: Any, *arguments: Any, **keywords: Any) -> Any:
            outer, self._running.graph = self._running.graph, graph
            try:
                return call(graph, *arguments, **keywords)
            finally:
                self._running.graph = outer

        AsyncCompile.wait, CompiledFxGraph.__call__ = wait_and_wrap, call_and_note

    def _wrapped(self, name: str, parameters: tuple[str, ...], kernel: Any) -> Callable[..., Any]:
        operator = None

        def launch(*arguments: Any) -> Any:
            nonlocal operator
            # Without a graph, Inductor is only timing the kernel on random data.
            if not self._is_open or self._running.graph is None:
                return kernel(*arguments)
            operator = operator or Operator(
                name,
                "",
                arguments=parameters,
                written=frozenset(each for each in parameters if "out_ptr" in each),
                unread=frozenset(each for each in parameters if each.startswith("out_ptr")),
                lines=_lines_of(name, self._running.graph),
            )
            call = Call(operator, dict(zip(parameters, arguments, strict=False)))
            return self._run(call, partial(kernel, *arguments))

        return launch
