"""Checks fused attention, by recomputing a sample of its queries and of its keys in f64.

With S the scaled and masked scores, P = softmax(S) and O = P V. In the backward pass dV = P^T dO,
and with dS = P (dO V^T - rowsum(dO O)), dQ = scale dS K and dK = scale dS^T Q. A row of O or of dQ
needs one row of P, and a row of dK or of dV one column, so the sample is 1/64 of the work.
"""

from __future__ import annotations

from typing import Any

import torch

from .comparison import CannotJudge, Mismatch, compare, roundoff, roundoff_of_sums, sampled_lines
from .operator import Call

_ALL = slice(None)
# PyTorch's vectorised exponential is off by up to 20 units in the last place, and its argument's
# reduction by some more.
_UNITS_OF_EXP = 256


class _Attention:
    """One member of the batch, with a key and a value for each of the query's heads."""

    def __init__(self, call: Call, member: int) -> None:
        given = call.arguments
        if given.get("dropout_p", 0) != 0:
            raise CannotJudge
        self.dtype = given["query"].dtype
        self.roundoff = roundoff_of_sums(self.dtype)
        self.q = given["query"][member].double()
        self.group = self.q.shape[0] // given["key"].shape[1]
        self.k, self.v = (
            given[name][member].double().repeat_interleave(self.group, 0)
            for name in ("key", "value")
        )
        self.scale = self.q.shape[-1] ** -0.5 if given.get("scale") is None else given["scale"]
        self._is_causal = given.get("is_causal", False)
        self._mask = given.get("attn_mask")
        if self._mask is not None:
            self._mask = self._mask.expand(*given["query"].shape[:-1], self.k.shape[1])[member]

    def weights(
        self, queries: Any, keys: Any, log_sums: torch.Tensor | None = None
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Returns a part of P, and a bound on its error in the operator."""
        q, k = self.q[:, queries], self.k[:, keys].mT
        scores = self.scale * (q @ k)
        size = abs(self.scale) * (q.abs() @ k.abs())
        error = (q.shape[-1] + 8) * self.roundoff * size + _UNITS_OF_EXP * self.roundoff
        if self._mask is not None:
            mask = self._mask[:, queries, keys].double()
            scores += mask
            error += 2 * self.roundoff * mask.abs().nan_to_num(posinf=0)
        if self._is_causal:
            rows, columns = (torch.arange(each.shape[1], device="cpu") for each in (self.q, self.k))
            scores.masked_fill_(rows[queries, None] < columns[keys], -torch.inf)
        is_normalised = log_sums is None
        shift = (
            scores.logsumexp(-1, keepdim=True) if log_sums is None else log_sums[:, queries, None]
        )
        error += 2 * self.roundoff * shift.abs()
        weights = (scores - shift).exp()
        bound = (scores - shift + error).exp() - weights
        if is_normalised:
            bound += weights * (bound.sum(-1, keepdim=True) + k.shape[-1] * self.roundoff)
        if self.dtype == torch.float16:
            bound += torch.finfo(torch.float16).tiny * torch.finfo(torch.float16).eps
        return weights, bound

    def rounding(self, terms: int, terms_per_block: int) -> float:
        """A factor is rounded to the inputs' type, and so may the sum be after each block."""
        return (4 + terms / terms_per_block) * roundoff(self.dtype) + terms * self.roundoff

    def by_key_head(self, gradient: torch.Tensor) -> torch.Tensor:
        return gradient.unflatten(0, (-1, self.group)).sum(1)


def check_attention(call: Call) -> Mismatch | None:
    output = call.result[0]
    for member in range(output.shape[0]):
        one = _Attention(call, member)
        rows, keys = sampled_lines(output.shape[2]), one.k.shape[1]
        weights, error = one.weights(rows, _ALL)
        bound = (error + one.rounding(keys, keys) * weights) @ one.v.abs()
        if found := compare("output", output, (member, _ALL, rows), weights @ one.v, bound):
            return found
    return None


def _score_gradients(
    one: _Attention, given: dict[str, torch.Tensor], queries: Any, keys: Any
) -> tuple[torch.Tensor, ...]:
    """Returns parts of P and of dS, each with a bound on its error."""
    weights, error = one.weights(queries, keys, given["logsumexp"])
    gradient, values = given["grad_out"][:, queries], one.v[:, keys].mT
    products = gradient * given["out"][:, queries]
    total = products.sum(-1, keepdim=True)
    difference = gradient @ values - total
    size = gradient.abs() @ values.abs() + products.abs().sum(-1, keepdim=True)
    of_difference = (values.shape[1] + 4) * one.roundoff * size + roundoff(one.dtype) * total.abs()
    of_scores = error * difference.abs() + (weights + error) * of_difference
    if one.dtype == torch.float16:
        of_scores += torch.finfo(torch.float16).tiny * torch.finfo(torch.float16).eps
    return weights, error, weights * difference, of_scores


def check_attention_backward(call: Call) -> Mismatch | None:
    dq, dk, dv = call.result
    for member in range(dq.shape[0]):
        one = _Attention(call, member)
        given = {k: call.arguments[k][member].double() for k in ("grad_out", "out", "logsumexp")}
        rows, columns = sampled_lines(dq.shape[2]), sampled_lines(dk.shape[2])
        _, _, scores, error = _score_gradients(one, given, rows, _ALL)
        bound = (error + one.rounding(dk.shape[2], 256) * scores.abs()) @ one.k.abs()
        checks = [("grad_query", dq, rows, one.scale * scores @ one.k, abs(one.scale) * bound)]

        weights, of_weights, scores, error = _score_gradients(one, given, _ALL, columns)
        rounding = one.rounding(one.group * dq.shape[2], 32)
        for name, output, left, of_left, right in (
            ("grad_key", dk, scores, error, one.scale * one.q),
            ("grad_value", dv, weights, of_weights, given["grad_out"]),
        ):
            bound = (of_left + rounding * left.abs()).mT @ right.abs()
            exact = left.mT @ right
            checks.append((name, output, columns, one.by_key_head(exact), one.by_key_head(bound)))
        for name, output, lines, exact, bound in checks:
            if found := compare(name, output, (member, _ALL, lines), exact, bound):
                return found
    return None
