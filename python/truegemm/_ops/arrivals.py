"""Decides which NaNs and Infs matter, and reports their origins.

A value matters once it reaches the loss, a gradient, a weight or the program's output. One that
leaves a model may still be discarded, so it is reported only when its last tensor has gone. An
overflow in the backward pass in f16 is what a loss scaler expects, and so is held back.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch

from .._layers import layers
from .causes import cause_of
from .origin import Origin, tensors_to_capture
from .runtime import runtime
from .sites import Site, Sites
from .tensors import NAN, TYPE_NAMES, is_followed, position_of, summary_of

# A loss scale starts at 2^16 and halves at each overflow, so no scaler explains this many in a row.
_MOST_OVERFLOWING_PASSES = 40
_ROLES = {"forward": "activation", "backward": "gradient", "optimiser": "weight", "input": "input"}
# A tensor's values leave PyTorch through these without an operator.
_EXITS = ("numpy", "tolist", "__repr__")


def role_at(site: Site) -> str:
    return _ROLES.get(site.phase, "tensor")


def _is_yet_to_be_filled(tensor: torch.Tensor, origin: Origin) -> bool:
    """A program may hand an empty tensor to NumPy, for that to fill it."""
    return origin.source == "unset" and list(origin.carriers) == [tensor.untyped_storage()]


def _place(site: Site) -> str:
    return f" at {site.stack[0][0]}:{site.stack[0][1]}" if site.stack else ""


def _details(origin: Origin, destination: str) -> list[str]:
    operator, site = origin.call.operator, origin.site
    value = "NaN" if origin.kind == NAN else "Inf"
    position = list(position_of(origin.index, origin.shape))
    elements = f"{origin.elements} element{'s' * (origin.elements > 1)}"
    lines = [
        f"{value} in {elements} of the {role_at(site)}, "
        f"{TYPE_NAMES[origin.dtype]}{list(origin.shape)}"
        + (f", the first at {position}" if position else "")
        + (f", from {operator.name}" if site.node else "")
    ]
    if site.library is not None:
        lines.append(f"inside {site.library[2]}, at {site.library[0]}:{site.library[1]}")
    if len(operator.lines) > 1:
        fused = ", ".join(f"{file}:{line}" for file, line, _ in operator.lines)
        lines.append(f"The kernel fuses {fused}.")
    inputs = [each for each in tensors_to_capture(origin.call).items() if each[0] != "output"]
    lines += [f"{name}: {summary_of(tensor)}" for name, tensor in inputs[:3]]
    if (turn := origin.turned_nan) is not None:
        name = turn.site.node or turn.call.operator.name
        lines.append(f"The Inf became NaN in {name}{_place(turn.site)}: {cause_of(turn).reason}.")
    if origin.is_discarded and site.phase == "forward" and destination.startswith("the gradient"):
        lines.append("The forward pass discarded it, but the backward pass multiplies it by 0.")
    return [*lines, f"It reached {destination}."]


class Arrivals:
    def __init__(self, sites: Sites, taint_of: Callable[[torch.Tensor], dict[str, Origin]]) -> None:
        self._sites = sites
        self._taint_of = taint_of
        self._left_a_model: dict[Origin, tuple[str, str]] = {}  # With the kind and the destination.
        self._overflow: tuple[Origin, str, str] | None = None  # The one that is held back.
        self._last_overflowing_pass = -1
        self._overflowing_passes = 0
        self._exits: dict[str, Any] = {}
        self.has_seen_f16 = False
        # It runs a function of ours from outside an operator, and contains its failures.
        self.guarded: Callable[..., None] = lambda function, *arguments: function(*arguments)

    def at_loss(self, tensor: torch.Tensor) -> None:
        self._arrive(self._taint_of(tensor), "the loss")

    def at_gradient(self, tensor: torch.Tensor, variable: torch.Tensor) -> None:
        taint = self._taint_of(tensor)
        if not all(origin.is_reported for origin in taint.values()):
            self._arrive(taint, f"the gradient of {layers().name_of(variable) or 'a tensor'}")

    def at_overwritten(
        self, tensor: torch.Tensor, taint: dict[str, Origin], is_state: bool
    ) -> None:
        taint = {k: v for k, v in taint.items() if not v.is_deliberate and not v.is_reported}
        if not taint:
            return
        name = layers().name_of(tensor)
        if name or is_state or (tensor.is_leaf and tensor.requires_grad):
            for kind, origin in taint.items():
                self._report(origin, kind, f"the weight {name}" if name else "a weight")

    def at_output(self, tensor: torch.Tensor, destination: str) -> None:
        self._arrive(self._unwanted_in(tensor), destination)

    def may_be_output(self, tensor: torch.Tensor, destination: str) -> None:
        for kind, origin in self._unwanted_in(tensor).items():
            self._left_a_model.setdefault(origin, (kind, destination))

    def _unwanted_in(self, tensor: torch.Tensor) -> dict[str, Origin]:
        """An Inf can be a proper result, such as the logarithm of a probability of 0."""
        return {
            kind: origin
            for kind, origin in self._taint_of(tensor).items()
            if not origin.is_reported
            and not _is_yet_to_be_filled(tensor, origin)
            and (kind == NAN or (not origin.is_deliberate and cause_of(origin).name == "overflow"))
        }

    def note_loss_scaler(self) -> None:
        self._overflow = None

    def report_abandoned(self, even_if_held: bool = False) -> None:
        """Reports the values that left a model, and that no tensor holds any more."""
        for origin, (kind, destination) in list(self._left_a_model.items()):
            if origin.is_discarded or even_if_held or not origin.carriers:
                del self._left_a_model[origin]
                if not origin.is_discarded:
                    self._arrive({kind: origin}, destination)

    def report_last_overflow(self) -> None:
        """At the end, an overflow counts if no scaler has seen it, and no pass has followed it."""
        if self._overflow and self._last_overflowing_pass >= self._sites.backward_passes:
            self._report(*self._overflow)
        self._overflow = None

    def _arrive(self, taint: dict[str, Origin], destination: str) -> None:
        for kind, origin in taint.items():
            if origin.is_reported:
                continue
            is_scaled = origin.site.phase == "backward" or origin.site.in_scaler
            is_scaled |= origin.source == "collective"
            names = ("overflow", "collective")
            if self.has_seen_f16 and is_scaled and cause_of(origin).name in names:
                self._hold_back(origin, kind, destination)
            else:
                self._report(origin, kind, destination)

    def _hold_back(self, origin: Origin, kind: str, destination: str) -> None:
        # The scaled loss comes before its pass has begun.
        number = self._sites.backward_passes + (destination == "the loss")
        if number <= self._last_overflowing_pass:
            return
        is_next = number == self._last_overflowing_pass + 1
        self._overflowing_passes = self._overflowing_passes + 1 if is_next else 1
        self._last_overflowing_pass = number
        self._overflow = (origin, kind, destination)
        if self._overflowing_passes > _MOST_OVERFLOWING_PASSES:
            self._report(origin, kind, destination)

    def _report(self, origin: Origin, kind: str, destination: str) -> None:
        if origin.is_reported:
            return
        origin.is_reported = True
        cause = cause_of(origin)
        runtime().report(
            origin.site,
            origin.shape,
            origin.index,
            tensors_to_capture(origin.call),
            kind=NAN if kind == NAN else "inf",
            routine=origin.call.operator.name,
            type=TYPE_NAMES[origin.dtype],
            elements=origin.elements,
            got=origin.kind,
            role=role_at(origin.site),
            cause=cause.name,
            reason=cause.reason,
            cure=cause.cure,
            details=_details(origin, destination),
        )

    def watch_exits(self) -> None:
        """Wraps some methods of Tensor. A program without a NaN or an Inf never gets here."""
        if not self._exits:
            for name in _EXITS:
                self._exits[name] = vars(torch.Tensor).get(name)
                setattr(torch.Tensor, name, self._wrapped(name))

    def _wrapped(self, name: str) -> Callable[..., Any]:
        method = getattr(torch.Tensor, name)
        destination = f"the program, through {name.strip('_')}()"

        @functools.wraps(method)
        def wrapper(tensor: torch.Tensor, *arguments: Any, **keywords: Any) -> Any:
            if not torch.compiler.is_compiling() and is_followed(tensor):
                self.guarded(self.at_output, tensor, destination)
            return method(tensor, *arguments, **keywords)

        return wrapper

    def close(self) -> None:
        for name, own in self._exits.items():
            if own is None:
                delattr(torch.Tensor, name)
            else:
                setattr(torch.Tensor, name, own)
        self._exits = {}
