"""Fast, checked and explainable matrix multiplies. docs/python.md is the manual."""

from importlib import import_module as _import_module
from types import ModuleType as _ModuleType

from truegemm._capture import Capture, load_capture
from truegemm._controls import Tuning, backend, deterministic, get_tuning, precision, set_tuning
from truegemm._findings import Finding, Frame, findings, label
from truegemm._products import assert_matmul, matmul
from truegemm._runtime import native as _bound
from truegemm._watch import FindingError, Watch, unwatch, watch

__version__ = _bound.version()
__all__ = [
    "Capture",
    "Finding",
    "FindingError",
    "Frame",
    "Tuning",
    "Watch",
    "assert_matmul",
    "backend",
    "deterministic",
    "findings",
    "get_tuning",
    "label",
    "load_capture",
    "matmul",
    "precision",
    "set_tuning",
    "unwatch",
    "watch",
]


def __getattr__(name: str) -> _ModuleType:
    # The submodule is imported lazily, so `import truegemm` is enough to use truegemm.torch, but
    # does not itself import PyTorch.
    if name == "torch":
        return _import_module("truegemm.torch")
    raise AttributeError(f"module 'truegemm' has no attribute {name!r}")
