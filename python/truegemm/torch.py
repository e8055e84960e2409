"""For PyTorch programs."""

import torch

from truegemm._layers import layers

__all__ = ["name_layers"]


def name_layers(model: torch.nn.Module, name: str | None = None) -> None:
    """Makes findings and the profile name the module of `model` that is running.

    A module is called by its path from `name`, which is the model's class by default. The first NaN
    that leaves a module is also placed, on stderr and in the report. The model is not changed.
    """
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"model must be a torch.nn.Module, not {type(model).__name__}")
    layers().add(model, name or type(model).__name__)
