"""Tells the runtime which PyTorch module is running, and finds the first that lets out a NaN.

`run --layers` loads this file by itself, into a Python that may lack the package. So it imports
nothing of the package, and reaches the runtime, which is already loaded, through ctypes.

The hooks are global ones, and for the backward pass they sit on autograd's nodes. A module's own
hooks would be saved with it, turn off fused paths and forbid in-place operations.
"""

from __future__ import annotations

import atexit
import ctypes
import os
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial
from typing import Any
from weakref import WeakKeyDictionary

import torch

_CLAIMED = "truegemm"  # A key in a node's metadata.
_RUNTIME = "libtruegemm.so.1"


def _encoded(name: str | None) -> bytes | None:
    return None if name is None else name.encode(errors="replace")


def _tensors_in(value: object, depth: int = 3) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, (tuple, list, dict)) and depth > 0:
        for item in value.values() if isinstance(value, dict) else value:
            yield from _tensors_in(item, depth - 1)


def _can_scan(tensor: torch.Tensor) -> bool:
    return (
        type(tensor) is torch.Tensor
        and tensor.is_floating_point()
        and tensor.element_size() > 1
        and tensor.layout == torch.strided
        and not tensor.is_nested
        and tensor.numel() > 0
        and (tensor.is_cpu or (tensor.is_cuda and not torch.cuda.is_current_stream_capturing()))
        and not torch._C._functorch.is_functorch_wrapped_tensor(tensor)
    )


class _Flags:
    """Bytes of host memory to which a GPU copies answers, so that the host never waits for one."""

    COUNT = 1 << 14
    PENDING = 2

    def __init__(self) -> None:
        with torch.inference_mode(False):
            self._tensor = torch.empty(self.COUNT, dtype=torch.bool, device="cpu", pin_memory=True)
        self._bytes = (ctypes.c_uint8 * self.COUNT).from_address(self._tensor.data_ptr())
        self._next = 0

    def fetch(self, flag: torch.Tensor) -> Callable[[], int]:
        index, self._next = self._next, (self._next + 1) % self.COUNT
        self._bytes[index] = self.PENDING
        self._tensor[index].copy_(flag, non_blocking=True)
        return partial(self._bytes.__getitem__, index)


class _NanSearch:
    """Reads what leaves each layer, until it has told of the first NaN."""

    EXIT_WAIT_S = 10

    def __init__(self) -> None:
        self.restart()
        os.register_at_fork(after_in_child=self.restart)
        atexit.register(self._wait_for_answers)

    def restart(self) -> None:
        no_check = os.environ.get("TRUEGEMM_NO_CHECK", "").lower() in ("1", "on", "true", "yes")
        self.searching = not no_check
        self._lock = threading.Lock()
        self._flags: _Flags | None = None
        self._answers: deque[tuple[str, Callable[[], int]]] = deque()
        self._last_layer: str | None = None
        self._last_clean: str | None = None

    def scan(self, layer: str, tensors: Iterable[torch.Tensor]) -> None:
        if not self.searching or torch.jit.is_tracing():
            return
        with self._lock:
            try:
                for tensor in filter(_can_scan, tensors):
                    if len(self._answers) < _Flags.COUNT:
                        self._answers.append((layer, self._has_nan(tensor)))
            except Exception as error:
                self._stop()
                print(
                    f"truegemm: layers are no longer searched for a NaN: {error}", file=sys.stderr
                )
            self._read_answers()

    def _has_nan(self, tensor: torch.Tensor) -> Callable[[], int]:
        # The maximum is NaN only if an element is. A sum also is, for infinities of both signs.
        flag = tensor.detach().amax().isnan()
        if flag.is_cpu:
            return partial(int, flag)
        self._flags = self._flags or _Flags()
        return self._flags.fetch(flag)

    def _read_answers(self) -> None:
        while self._answers and (has_nan := self._answers[0][1]()) != _Flags.PENDING:
            layer, _ = self._answers.popleft()
            # A layer may have several outputs, and is clean only if all are.
            if layer != self._last_layer:
                self._last_clean, self._last_layer = self._last_layer, layer
            if has_nan:
                self._stop()
                # CDLL releases the GIL, since this call takes a lock and writes a file.
                place_nan = ctypes.CDLL(_RUNTIME).truegemm_place_nan
                place_nan(_encoded(self._last_clean), _encoded(layer))

    def _stop(self) -> None:
        self.searching = False
        self._answers.clear()

    def _wait_for_answers(self) -> None:
        deadline = time.monotonic() + self.EXIT_WAIT_S
        while self._answers and time.monotonic() < deadline:
            with self._lock:
                self._read_answers()
            time.sleep(0.001)


class _Running(threading.local):
    def __init__(self) -> None:
        self.forward: list[tuple[torch.nn.Module, str]] = []  # Outermost first.
        self.backward: str | None = None  # A checkpoint runs a forward pass inside it.


class Layers:
    def __init__(self) -> None:
        self.names_every_model = False
        self._names: WeakKeyDictionary[torch.nn.Module, str] = WeakKeyDictionary()
        self._running = _Running()
        self._search = _NanSearch()
        self._may_scale_loss = False
        self._set_layer = ctypes.PyDLL(_RUNTIME).truegemm_set_layer
        torch.nn.modules.module.register_module_forward_pre_hook(self._enter)
        torch.nn.modules.module.register_module_forward_hook(self._leave, always_call=True)

    def add(self, model: torch.nn.Module, name: str) -> None:
        self._names.update({module: path for path, module in model.named_modules(prefix=name)})

    def _announce(self) -> None:
        running = self._running
        name = running.forward[-1][1] if running.forward else running.backward
        self._set_layer(_encoded(name))

    def _enter(self, module: torch.nn.Module, inputs: object) -> None:
        if torch.compiler.is_compiling():
            return
        stack = self._running.forward
        if stack and stack[0][0] is module:
            stack.clear()  # A KeyboardInterrupt has skipped the last pass's hooks.
        outer = stack[-1][1] if stack else None
        if module not in self._names:
            if outer is None and not self.names_every_model:
                return
            prefix = (f"{outer}." if outer else "") + type(module).__name__
            for path, inner in module.named_modules(prefix=prefix):
                self._names.setdefault(inner, path)
        self._claim(inputs, outer)
        stack.append((module, self._names[module]))
        self._announce()

    def _leave(self, module: torch.nn.Module, inputs: object, outputs: object) -> None:
        if torch.compiler.is_compiling():
            return
        stack = self._running.forward
        if not any(entered is module for entered, _ in stack):
            return
        while stack.pop()[0] is not module:
            continue
        self._announce()
        tensors = list(_tensors_in(outputs))
        self._may_scale_loss |= any(tensor.dtype == torch.float16 for tensor in tensors)
        self._claim(tensors, self._names[module])
        self._search.scan(self._names[module], tensors)

    def _claim(self, value: object, layer: str | None) -> None:
        """Gives `layer` the nodes behind `value` that no other has: those that its code made."""
        nodes = [tensor.grad_fn for tensor in _tensors_in(value)]
        own: set[Any] = set()
        while nodes:
            node = nodes.pop()
            # One without inputs belongs to a parameter, and outlives the graph.
            if node is not None and node.next_functions and _CLAIMED not in node.metadata:
                node.metadata[_CLAIMED] = True
                own.add(node)
                nodes.extend(before for before, _ in node.next_functions)
        if layer is None:
            return
        name = f"{layer} (backward)"
        for node in own:
            edges = enumerate(before for before, _ in node.next_functions)
            leaving = [index for index, before in edges if before is not None and before not in own]
            node.register_prehook(partial(self._enter_node, name))
            node.register_hook(partial(self._leave_node, name, leaving))

    def _enter_node(self, name: str, _: object) -> None:
        self._running.backward = name
        self._announce()

    def _leave_node(
        self, name: str, leaving: list[int], gradients: tuple[torch.Tensor | None, ...], _: object
    ) -> None:
        self._running.backward = None
        self._announce()
        # In float16 a loss scaler makes NaN gradients on purpose.
        if not self._may_scale_loss:
            self._search.scan(name, _tensors_in([gradients[index] for index in leaving]))


@cache
def layers() -> Layers:
    return Layers()
