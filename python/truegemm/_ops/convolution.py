"""Checks a convolution and its gradients by Freivalds' method, over their channels.

Each output is linear in one operand's channels. So a random combination of an output's channels
must equal the operator on that combination of the operand's, which has one channel for each group.
A difference only makes a suspect, which is then recomputed in f64.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .comparison import RANDOM, Mismatch, compare, roundoff, roundoff_of_sums
from .operator import Call

_LAYOUT = ("stride", "padding", "dilation", "transposed", "output_padding", "groups")
_STANDARD_DEVIATIONS = 6


class _Convolution:
    def __init__(self, call: Call) -> None:
        given = call.arguments
        self.x, self.w = given["input"], given["weight"]
        self.groups, self.transposed = given["groups"], given["transposed"]
        self._layout = [given[name] for name in _LAYOUT]
        self.taps = math.prod(self.w.shape[2:])
        self.roundoff = roundoff_of_sums(self.x.dtype)
        self.wide = torch.float64 if self.x.dtype == torch.float64 else torch.float32

    def forward(self, x: Tensor, w: Tensor) -> Any:
        return torch.ops.aten.convolution(x, w, None, *self._layout)

    def backward(self, which: int, dy: Tensor, x: Tensor, w: Tensor) -> Any:
        """Returns the gradient of x for 0, and that of w for 1."""
        wanted = [which == 0, which == 1, False]
        return torch.ops.aten.convolution_backward(dy, x, w, None, *self._layout, wanted)[which]

    def signs(self, channels: int) -> Tensor:
        signs = RANDOM.choices((-1.0, 1.0), k=channels)
        return torch.tensor(signs, dtype=self.wide, device="cpu").view(self.groups, -1)

    def of_image(self, image: Tensor, signs: Tensor) -> Any:
        """Combines the channels of each group."""
        grouped = image.to(self.wide).unflatten(1, signs.shape)
        return torch.einsum("ngc...,gc->ng...", grouped, signs)

    def of_weight(self, weight: Tensor, signs: Tensor, axis: int) -> Any:
        """Combines the weight's first or its second axis."""
        grouped = weight.to(self.wide).unflatten(0, (self.groups, -1))
        if axis == 0:
            return torch.einsum("gab...,ga->gb...", grouped, signs)
        return torch.einsum("gab...,gb->ga...", grouped, signs).flatten(0, 1).unsqueeze(1)

    def suspect(
        self,
        output: Tensor,
        combine: Callable[[Tensor, Tensor], Tensor],
        signs: Tensor,
        expected: Tensor,
        terms: int,
    ) -> int | None:
        """Returns the first index of the combination's worst element, if that is too far off."""
        wide = output.to(self.wide)
        squares = combine(wide.square(), signs.abs())
        usual = roundoff(output.dtype) + math.sqrt(terms) * self.roundoff
        limit = _STANDARD_DEVIATIONS * usual * (squares + squares.mean()).sqrt()
        excess = ((combine(wide, signs) - expected).abs() - limit).nan_to_num(0, 0, 0)
        worst = excess.flatten(1).amax(1)
        return int(worst.argmax()) if worst.max() > 0 else None

    def bound(self, size: Tensor, terms: int, roundings: float) -> Tensor:
        # A Winograd or FFT kernel spreads its error over neighbouring elements.
        of_sums = (terms + 16) * self.roundoff * size + 256 * self.roundoff * size.max()
        return of_sums + roundings * roundoff(self.x.dtype) * size


def check_convolution(call: Call) -> Mismatch | None:
    one, y, bias = _Convolution(call), call.result, call.arguments["bias"]
    channels = y.shape[1]
    offsets = torch.zeros(channels, device="cpu") if bias is None else bias
    offsets = offsets.view(1, channels, *[1] * (y.dim() - 2))
    signs, terms = one.signs(channels), one.w.numel() // channels
    w = one.of_weight(one.w, signs, int(one.transposed))
    expected = one.forward(one.x.to(one.wide), w) + one.of_image(offsets, signs)
    image = one.suspect(y, one.of_image, signs, expected, terms)
    if image is None:
        return None
    part = slice(image, image + 1)
    x, w, offsets = one.x[part].double(), one.w.double(), offsets.double()
    size = one.forward(x.abs(), w.abs()) + offsets.abs()
    # A transposed convolution may add each tap's part to the output in the output's type.
    bound = one.bound(size, terms, 3 + one.transposed * one.taps)
    return compare("output", y, part, one.forward(x, w) + offsets, bound)


def _check_input_gradient(one: _Convolution, dy: Tensor, dx: Tensor) -> Mismatch | None:
    signs, terms = one.signs(dx.shape[1]), one.w.numel() // dx.shape[1]
    w = one.of_weight(one.w, signs, int(not one.transposed))
    narrow = one.x[:, : one.groups].to(one.wide)
    image = one.suspect(dx, one.of_image, signs, one.backward(0, dy.to(one.wide), narrow, w), terms)
    if image is None:
        return None
    part = slice(image, image + 1)
    dy, x, w = dy[part].double(), one.x[part].double(), one.w.double()
    bound = one.bound(one.backward(0, dy.abs(), x, w.abs()), terms, 3 + one.taps)
    return compare("grad_input", dx, part, one.backward(0, dy, x, w), bound)


def _check_weight_gradient(one: _Convolution, dy: Tensor, dw: Tensor) -> Mismatch | None:
    def combine(weight: Tensor, signs: Tensor) -> Any:
        return one.of_weight(weight, signs, int(one.transposed))

    signs = one.signs(dy.shape[1])
    terms = max(dy[:, 0].numel(), one.x[:, 0].numel())
    expected = one.backward(1, one.of_image(dy, signs), one.x.to(one.wide), combine(one.w, signs))
    if one.suspect(dw, combine, signs, expected, terms) is None:
        return None
    w = one.w.double()
    exact, size, of_images = (torch.zeros_like(w) for _ in range(3))
    for x, gradient in zip(one.x.split(1), dy.split(1), strict=True):
        own = one.backward(1, gradient.double(), x.double(), w)
        exact += own
        of_images += own.abs()
        size += one.backward(1, gradient.double().abs(), x.double().abs(), w)
    # A kernel may add each image's part to the gradient in the gradient's type.
    bound = one.bound(size, terms, 0) + (2 + len(dy)) * roundoff(dw.dtype) * of_images
    return compare("grad_weight", dw, slice(None), exact, bound)


def check_convolution_backward(call: Call) -> Mismatch | None:
    one, dy = _Convolution(call), call.arguments["grad_output"]
    dx, dw, _ = call.result
    wants_dx, wants_dw, _ = call.arguments["output_mask"]
    found = _check_input_gradient(one, dy, dx) if wants_dx else None
    return found or (_check_weight_gradient(one, dy, dw) if wants_dw else None)
