"""Picks the head of an attention call on a GPU that is most likely to be wrong.

The output's sampled rows are computed again, by a fused kernel. The gradients must satisfy two
identities, in each column of each head:

    sum over the keys of dV = sum over the queries of dO, because each row of P sums to 1;
    sum over the queries of Q dQ = sum over the keys of K dK, because both are sums of dS Q K.

They cost only a few passes over the gradients, and cover every element. The thresholds are
statistical, so a head that exceeds one is only a suspect, which attention.py then recomputes.
"""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from .attention import OF_KEYS, Attention, recompute
from .comparison import RANDOM, CannotJudge, Outcome, Suspect, roundoff, worst_of
from .operator import Call

_ROUNDOFFS = 4  # Rounding's standard deviation is below half of one.
_ERROR_OF_SUMS = 2.0**-14
_MASK_ALIGNMENT = 16


def _usual_error(tensor: Tensor) -> float:
    return _ROUNDOFFS * roundoff(tensor.dtype) + _ERROR_OF_SUMS


def _norm(tensor: Tensor, axes: int | tuple[int, ...]) -> Tensor:
    wide = torch.promote_types(tensor.dtype, torch.float32)
    return torch.linalg.vector_norm(tensor, dim=axes, dtype=wide)


def _mask_of_rows(attention: Attention, rows: Tensor) -> Tensor | None:
    """Returns the scores' mask, with each key head's queries along one axis."""
    query, key, mask = (attention.tensors.get(name) for name in ("query", "key", "mask"))
    assert query is not None
    assert key is not None
    if mask is None and attention.diagonal is None:
        return None
    keys, group = key.shape[2], attention.group
    batch, heads = (1, 1) if mask is None else (len(mask), max(mask.shape[1] // group, 1))
    width = -(-keys // _MASK_ALIGNMENT) * _MASK_ALIGNMENT
    own = query.new_zeros(batch, heads, group, len(rows), width)[..., :keys]
    if mask is not None:
        own += mask.expand(-1, -1, query.shape[2], -1)[:, :, rows].unflatten(1, (heads, -1))
    if attention.diagonal is not None:
        is_later = rows[:, None] + attention.diagonal < torch.arange(keys, device=key.device)
        own.masked_fill_(is_later, -torch.inf)
    return own.flatten(2, 3).expand(*key.shape[:2], -1, -1)


def _scores_of_output(attention: Attention) -> Tensor:
    given, rows = attention.tensors, attention.lines("query")
    key, value, mask = given["key"], given["value"], _mask_of_rows(attention, rows)
    query, got = (
        given[name][:, :, rows].unflatten(1, (-1, attention.group)).flatten(2, 3)
        for name in ("query", "out")
    )
    if key.is_cuda:
        # It takes any mask, and unlike cuDNN it compiles nothing for a new shape.
        kernel = torch.ops.aten._scaled_dot_product_efficient_attention
        try:
            again = kernel(query, key, value, mask, False, scale=attention.scale)[0]
        except RuntimeError:
            raise CannotJudge from None
    else:
        attend = torch.nn.functional.scaled_dot_product_attention
        again = attend(query, key, value, mask, scale=attention.scale)
    return _norm(got - again, -1) / (_usual_error(got) * _norm(again, -1))


def _scores_of_gradients(attention: Attention) -> Tensor:
    given = attention.tensors
    wide = torch.promote_types(given["query"].dtype, torch.float32)

    def total(tensor: Tensor) -> Tensor:
        return tensor.sum(2, dtype=wide).unflatten(1, (given["key"].shape[1], -1)).sum(2)

    def total_and_squares(name: str) -> tuple[Tensor, Tensor]:
        # The product could leave the range of f16.
        factor = given[name].float() if given[name].dtype == torch.float16 else given[name]
        product = factor * given[f"grad_{name}"]
        return total(product), total(_norm(product, 2).square()[:, :, None])

    (of_queries, first), (of_keys, second) = map(total_and_squares, ("query", "key"))
    of_values = total(given["grad_value"]) - total(given["grad_out"])
    scores = (
        (of_queries - of_keys).abs() / (first + second).sqrt(),
        of_values.abs() / _norm(given["grad_value"], 2),
    )
    return torch.cat(scores, -1) / _usual_error(given["query"])


def screen_attention(call: Call, audits: bool = False) -> Outcome:
    """With `audits`, a random head is recomputed if none is suspect.

    That finds the errors that the screen shares or cannot see, such as a wrong mask.
    """
    whole = Attention.of(call)
    is_backward = "grad_out" in whole.tensors
    scores = _scores_of_gradients(whole) if is_backward else _scores_of_output(whole)
    score, index = worst_of(scores)
    batch, key_heads, per_head = scores.shape
    index = index // per_head
    if audits:
        index, score = index.where(score > 1, RANDOM.randrange(batch * key_heads)), score + 2
    member, key_head = index // key_heads, index % key_heads
    heads = key_head * whole.group + torch.arange(whole.group, device=index.device)
    kept = {}
    for name, tensor in whole.tensors.items():
        chosen = (member, key_head if name in OF_KEYS else heads)
        if name == "mask":
            chosen = (member % len(tensor), (heads % tensor.shape[1])[: tensor.shape[1]])
        kept[name] = tensor[chosen][None]
    part = replace(whole, tensors=kept, member=member, key_head=key_head)
    return [Suspect(score, kept, partial(recompute, part))]
