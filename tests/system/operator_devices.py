"""Lets the programs that test --ops run on the CPU, on a GPU, or on the CPU as if it were a GPU.

With "late", the CPU's scans take the GPU's path: they use bounds in place of reading, their reports
arrive many operators later, and no check may read a number from a tensor. With "budget", the
tame operators are left out from the start.
"""

import importlib
import os

import torch
from torch.utils._python_dispatch import TorchDispatchMode

DELAY = 40  # In scans.
READS = ("aten::_local_scalar_dense", "aten::equal", "aten::nonzero", "aten::is_nonzero")


class NoReading(TorchDispatchMode):
    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        assert function._schema.name not in READS, f"{function} would wait for a GPU"
        return function(*args, **(kwargs or {}))


def delay_scans():
    import truegemm  # noqa: F401
    from truegemm._ops import scanner, verifier

    class LateScanner(scanner.Scanner):
        def __init__(self, device):
            super().__init__(device)
            self.is_deferred = True

        def poll(self, is_waiting=False):
            earlier = self.finished
            super().poll()
            self.finished = max(earlier, self.finished - DELAY * (not is_waiting))

    run = verifier.Verifier._run

    def run_without_reading(self, case, check, kept):
        def guarded():
            with NoReading():
                return check()

        return run(self, case, guarded, kept)

    scanner.Scanner, verifier.Verifier._run = LateScanner, run_without_reading


def use(name):
    """Makes it the default device, and returns PyTorch's name for it."""
    if name == "late":
        delay_scans()
        return "cpu"
    if name == "budget":
        os.environ["TRUEGEMM_BUDGET"] = "0.01%"
        importlib.import_module("truegemm._ops.follower").FIRST_OPERATORS = 0
        return "cpu"
    if name == "cuda":
        torch.set_default_device(name)
    return name
