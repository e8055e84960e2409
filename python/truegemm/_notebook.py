"""Tells the runtime of IPython's cells, so that a finding can name its cell and show its line."""

import ast
import linecache
import os
import sys
from typing import Any

from truegemm._runtime import native


class _Cells(ast.NodeTransformer):
    """It changes no code. IPython has no other hook between naming a cell's file and running it."""

    def __init__(self, shell: Any) -> None:
        self._shell = shell
        self._names: dict[str, str] = {}

    def add_new(self) -> None:
        for file in list(linecache.cache):
            kind, name = self._shell.compile.format_code_name(file) or ("", "")
            if kind == "Cell" and self._names.get(file) != name:
                self._names[file] = name
                source = "".join(linecache.getlines(file)).encode(errors="replace")
                native.add_cell(os.fsencode(file), name, source)

    def visit(self, node: ast.AST) -> ast.AST:
        self.add_new()
        # Someone who runs a cell again must not take silence for a cure.
        native.forget_incidents()
        return node


def follow_cells() -> None:
    """Does nothing outside IPython, or in an old one that does not name its cells."""
    shell = getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()
    if shell is None or not hasattr(shell.compile, "format_code_name"):
        return
    if not any(isinstance(each, _Cells) for each in shell.ast_transformers):
        cells = _Cells(shell)
        cells.add_new()
        shell.ast_transformers.append(cells)
