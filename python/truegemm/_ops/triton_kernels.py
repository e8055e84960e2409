"""Follows Triton's kernels, each as one operator.

Triton's launch hooks are given no tensors, so this wraps the method that launches a kernel. Nothing
declares which arguments a kernel writes, and that is read from its source.
"""

from __future__ import annotations

import ast
import importlib.util
import textwrap
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partial
from typing import Any

import torch

from .mode import current_mode
from .operands import memory_of
from .operator import Call, Operator
from .runtime import say

_LANGUAGE = ("tl", "triton", "libdevice", "tl_math")
_PREFIXES = ("", "tl.", "triton.language.")


def _called_name(call: ast.Call) -> str:
    return str(getattr(call.func, "attr", None) or getattr(call.func, "id", ""))


def _names_in(node: ast.AST) -> Iterator[str]:
    """Returns the variables that a pointer could be made from. A loaded value is not a pointer."""
    if isinstance(node, ast.Name):
        yield node.id
    elif not (isinstance(node, ast.Call) and _called_name(node) == "load"):
        for child in ast.iter_child_nodes(node):
            yield from _names_in(child)


def _stored_through(call: ast.Call) -> list[ast.AST]:
    name, root = _called_name(call), next(_names_in(call.func), "")
    arguments: list[ast.AST] = [*call.args, *(each.value for each in call.keywords)]
    if name == "store" or name.startswith("atomic_"):
        is_method = ast.unparse(call.func).removesuffix(name) not in _PREFIXES
        return [call.func] if is_method else arguments[:1]
    # Another kernel may store through any pointer that it is given.
    return [] if root in _LANGUAGE or name == "load" else arguments


@cache
def written_by(source: str) -> frozenset[str]:
    """Returns the names of all that a kernel may store through, which includes those arguments."""
    made_from: dict[str, set[str]] = {}
    waiting: list[str] = []
    for node in ast.walk(ast.parse(textwrap.dedent(source))):
        if isinstance(node, ast.Call):
            waiting += (name for each in _stored_through(node) for name in _names_in(each))
        elif isinstance(node, (ast.Assign, ast.AugAssign, ast.AnnAssign)) and node.value:
            for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
                for name in _names_in(target):
                    made_from.setdefault(name, set()).update(_names_in(node.value))
    written: set[str] = set()
    while waiting:
        if (name := waiting.pop()) not in written:
            written.add(name)
            waiting += made_from.get(name, ())
    return frozenset(written)


def run_kernel(operator: Operator, arguments: dict[str, Any], launch: Callable[[], Any]) -> Any:
    mode = current_mode()
    if mode is None:
        return launch()
    # A kernel does not read a buffer that was allocated for it to fill. No operator sees Inductor
    # allocate one.
    unset = {
        name
        for name in operator.written - operator.unread
        if not name.startswith("in_out_ptr")
        and isinstance(tensor := arguments.get(name), torch.Tensor)
        and (memory := memory_of(tensor))
        and (memory.is_unset or (bool(operator.lines) and not memory.is_scanned))
    }
    if unset:
        operator = replace(operator, unread=operator.unread | unset)
    return mode.follower.run_kernel(Call(operator, arguments), mode.nodes, launch)


def follow_triton_kernels() -> None:
    if torch.version.cuda is None or importlib.util.find_spec("triton") is None:
        return
    try:
        from triton.runtime.jit import JITFunction  # type: ignore[import-not-found]

        run = JITFunction.run
    except (ImportError, AttributeError) as error:
        say(f"the kernels of this version of Triton are not followed: {error}")
        return

    def run_followed(kernel: Any, *args: Any, **kwargs: Any) -> Any:
        launch = partial(run, kernel, *args, **kwargs)
        if kwargs.get("warmup") or current_mode() is None:
            return launch()
        try:
            code = kernel.fn.__code__
            definition = f"{code.co_filename}:{code.co_firstlineno}"
            operator = Operator(
                kernel.fn.__name__, "", written=written_by(kernel.src), definition=definition
            )
            arguments = dict(zip(kernel.arg_names, args, strict=False))
            arguments |= {name: kwargs[name] for name in kernel.arg_names if name in kwargs}
        except (AttributeError, SyntaxError):
            return launch()
        return run_kernel(operator, arguments, launch)

    JITFunction.run = run_followed
