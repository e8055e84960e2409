"""Follows each NaN and Inf from the operator that made it to the tensors that it spreads to.

Every operator's outputs are scanned. A storage that holds such a value is tainted with the Origin
of each kind that it holds. An output takes its taint from the inputs, or gets a new Origin if they
do not explain it. Nothing is reported here: a value counts only once it arrives somewhere, which
`arrivals` decides.
"""

from __future__ import annotations

import math
from typing import Any
from weakref import WeakKeyDictionary

import torch

from .arrivals import Arrivals
from .operator import Call, Operator
from .origin import Origin, element_at, has_non_finite_scalar, new_origin
from .sites import Site, Sites, current_node, is_called_by
from .tensors import (
    MINUS_INF,
    NAN,
    PLUS_INF,
    covers_its_storage,
    first_true,
    is_followed,
    kinds_in,
    tensors_in,
    where_is,
)

Taint = dict[str, Origin]  # By kind.
_FOUND = Operator("the tensor's first use", "")
_TAKE_EPSILON = ("add", "clamp", "clamp_min")
# An epsilon explains a division by 0 that comes within this many operators.
_EPSILON_LASTS = 8


class Tracer:
    def __init__(self, sites: Sites) -> None:
        self.arrivals = Arrivals(sites, self.taint_of)
        self._sites = sites
        self._taints: WeakKeyDictionary[Any, Taint] = WeakKeyDictionary()
        # The storages whose contents were not scanned, with the source of whatever they may hold.
        self._unscanned: WeakKeyDictionary[Any, tuple[str, Operator, Site]] = WeakKeyDictionary()
        self._operators = 0
        self._lost_epsilon = (-_EPSILON_LASTS, 0.0)  # With the number of its operator.

    def _known_taint(self, tensor: torch.Tensor) -> Taint:
        return self._taints.get(tensor.untyped_storage(), {})

    def _set_taint(self, tensor: torch.Tensor, taint: Taint, is_written: bool) -> None:
        storage = tensor.untyped_storage()
        if is_written and covers_its_storage(tensor):
            self._unscanned.pop(storage, None)
            for origin in self._taints.pop(storage, {}).values():
                origin.carriers.discard(storage)
        if taint:
            self._taints[storage] = self._taints.get(storage, {}) | taint
            self.arrivals.watch_exits()
        for origin in taint.values():
            origin.carriers.add(storage)

    def taint_of(self, tensor: torch.Tensor, user: Operator = _FOUND) -> Taint:
        """Scans the tensor, and finds an Origin for each kind of value that is really in it."""
        known = self._known_taint(tensor)
        taint = {
            kind: known.get(kind) or self._origin_outside(tensor, kind, user)
            for kind in kinds_in(tensor)
        }
        self._set_taint(tensor, taint, is_written=False)
        return taint

    def _origin_outside(self, tensor: torch.Tensor, kind: str, user: Operator) -> Origin:
        """For a value that no scanned operator wrote."""
        unscanned = self._unscanned.get(tensor.untyped_storage())
        source, operator, site = unscanned or ("input", user, self._sites.now())
        if source != "unset":
            site = site._replace(phase=source, node=None)
        is_mask = source == "input" and (kind == MINUS_INF or tensor.numel() == 1)
        return new_origin(Call(operator, {}), tensor, kind, site, source, is_mask)

    def before(self, call: Call) -> dict[int, Taint]:
        """Returns the taints of the inputs that the call will overwrite, by the tensors' ids."""
        operator = call.operator
        if not operator.written or operator.is_collective:
            return {}
        read = {id(each) for each in call.inputs()}
        return {
            id(each): self.taint_of(each, operator)
            for each in call.overwritten()
            if id(each) in read
            and ((storage := each.untyped_storage()) in self._taints or storage in self._unscanned)
        }

    def after(self, call: Call, earlier: dict[int, Taint]) -> None:
        operator = call.operator
        self._operators += 1
        if operator.stem in _TAKE_EPSILON:
            self._note_epsilon(call)
        if operator.is_allocating or operator.is_collective:
            self._note_unscanned(call)
        elif operator.stem == "lift_fresh":
            for tensor in call.outputs():
                self.taint_of(tensor, operator)
        elif operator.stem.startswith("amp_foreach_non_finite"):
            self.arrivals.note_loss_scaler()
        elif not operator.is_idle:
            for part in call.parts():
                self._trace(part, earlier)
        if self._taints:
            self._check_arrivals(call)
        self.arrivals.report_abandoned()

    def after_failure(self, call: Call) -> None:
        for tensor in call.inputs():
            self.arrivals.at_output(tensor, f"{call.operator.name}, which raised an error")

    def _note_epsilon(self, call: Call) -> None:
        tensor = next(tensors_in(call.arguments.get("self")), None)
        if tensor is None or not tensor.is_floating_point():
            return
        for value in call.arguments.values():
            if isinstance(value, float) and 0 < value < 1e-7:
                limits = torch.finfo(tensor.dtype)
                if value <= limits.smallest_normal * limits.eps / 2:
                    self._lost_epsilon = (self._operators, value)

    def _note_unscanned(self, call: Call) -> None:
        """A collective's outputs are not scanned now, because it may still be running."""
        source = "unset" if call.operator.is_allocating else "collective"
        if source == "collective" and call.operator.stem == "wait_tensor":
            return
        tensors = call.outputs() + (call.inputs() if source == "collective" else [])
        if tensors:
            entry = (source, call.operator, self._sites.now())
            self._unscanned.update({each.untyped_storage(): entry for each in tensors})

    def _trace(self, call: Call, earlier: dict[int, Taint]) -> None:
        outputs = [(each, kinds_in(each)) for each in call.outputs()]
        if not any(kinds for _, kinds in outputs):
            if self._taints:
                self._note_use(call, earlier, is_discarded=bool(outputs))
            if call.operator.written:
                for tensor, _ in outputs:
                    self._set_taint(tensor, {}, is_written=True)
            return
        overwritten = {id(each) for each in call.overwritten()}
        sources = [
            (each, earlier.get(id(each), {}), True)
            if id(each) in overwritten
            else (each, self.taint_of(each, call.operator), False)
            for each in call.inputs()
        ]
        for tensor, kinds in outputs:
            taint = {kind: self._origin_of(call, tensor, kind, sources) for kind in kinds}
            self._set_taint(tensor, taint, is_written=True)
            if id(tensor) in overwritten:
                self.arrivals.at_overwritten(tensor, taint, "batch_norm" in call.operator.stem)

    def _note_use(self, call: Call, earlier: dict[int, Taint], is_discarded: bool) -> None:
        """The call's outputs are finite, or are not numbers that could be anything else."""
        for tensor in call.inputs():
            for origin in (earlier.get(id(tensor)) or self._known_taint(tensor)).values():
                origin.is_discarded |= is_discarded
            if not is_discarded and self._known_taint(tensor):
                if call.operator.stem == "local_scalar_dense":
                    self.arrivals.at_output(tensor, "the program, through item()")
                else:
                    self.arrivals.may_be_output(
                        tensor, f"the program, through {call.operator.name}"
                    )

    def _check_arrivals(self, call: Call) -> None:
        node = current_node()
        is_gradient = node is not None and node.name().endswith("AccumulateGrad")
        if not is_gradient and call.operator.stem != "ones_like":
            return
        for tensor in filter(is_followed, tensors_in(list(call.arguments.values()))):
            if not self._known_taint(tensor):
                continue
            if is_gradient:
                self.arrivals.at_gradient(tensor, node.variable)
            elif is_called_by("_make_grads"):
                self.arrivals.at_loss(tensor)

    @staticmethod
    def _candidates(
        call: Call, output: torch.Tensor, kind: str, sources: list[tuple[torch.Tensor, Taint, bool]]
    ) -> list[tuple[str, Origin]]:
        """Returns the inputs' origins that could explain the output's first value of that kind."""
        everything = [pair for _, taint, _ in sources for pair in taint.items()]
        # Once a NaN has been reported it may be everywhere, and is not worth a closer look.
        if not call.operator.is_pointwise or all(each.is_reported for _, each in everything):
            return everything
        shape, index = tuple(output.shape), first_true(where_is(kind, output))
        unused = None
        if call.operator.stem == "where":
            chosen = element_at(call.arguments["condition"], shape, index)
            unused = call.arguments["other" if chosen else "self"]
        elif call.operator.stem == "masked_fill":
            is_filled = element_at(call.arguments["mask"], shape, index)
            unused = call.arguments["self" if is_filled else "value"]
        found: list[tuple[str, Origin]] = []
        for tensor, taint, is_overwritten in sources:
            if tensor is unused or not taint:
                continue
            value = None if is_overwritten else element_at(tensor, shape, index)
            if not isinstance(value, float):
                found += taint.items()
            elif not math.isfinite(value):
                found.append((str(value), taint[str(value)]))
        return found

    def _origin_of(
        self,
        call: Call,
        output: torch.Tensor,
        kind: str,
        sources: list[tuple[torch.Tensor, Taint, bool]],
    ) -> Origin:
        def suspicion(candidate: tuple[str, Origin]) -> tuple[bool, ...]:
            own, origin = candidate
            return (own == kind, not origin.is_deliberate, not origin.is_discarded, own == PLUS_INF)

        candidates = self._candidates(call, output, kind, sources)
        if kind != NAN:
            candidates = [each for each in candidates if each[0] != NAN]
        if not candidates:
            return self._new_origin(call, output, kind, "computed")
        own, origin = max(candidates, key=suspicion)
        if own == NAN or kind != NAN:
            return origin
        if origin.is_deliberate:
            return self._new_origin(call, output, kind, "infinite_input")
        if origin.turned_nan is None and not origin.is_reported:
            origin.turned_nan = self._new_origin(call, output, kind, "infinite_input")
        return origin

    def _new_origin(self, call: Call, output: torch.Tensor, kind: str, source: str) -> Origin:
        if source == "computed" and has_non_finite_scalar(call):
            is_given = kind != NAN or any(
                v != v for v in call.arguments.values() if type(v) is float
            )
            source = "constant" if is_given else "infinite_input"
        # What a fused kernel does with its -Infs cannot be seen, and they are nearly always masks.
        is_fused_mask = call.operator.function is None and kind == MINUS_INF
        site = self._sites.now()
        if call.operator.lines:
            stack = call.operator.lines[:1] + site.stack
            site = site._replace(stack=stack[:8], node=None, library=None)
        origin = new_origin(call, output, kind, site, source, source == "constant" or is_fused_mask)
        if self._operators - self._lost_epsilon[0] < _EPSILON_LASTS:
            origin.lost_epsilon = self._lost_epsilon[1]
        return origin
