"""Fast, checked and explainable matrix multiplies. docs/python.md is the manual."""

from truegemm._capture import Capture, load_capture
from truegemm._controls import Tuning, backend, deterministic, get_tuning, precision, set_tuning
from truegemm._findings import Finding, findings, label, watch
from truegemm._products import assert_matmul, matmul
from truegemm._runtime import native as _bound

__version__ = _bound.version()
__all__ = [
    "Capture",
    "Finding",
    "Tuning",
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
    "watch",
]
