"""A handle for the parameters and options as they now are.

All that lasts is in `param_groups` and `state`. So when those change in a way that the handle
cannot follow, a new plan takes its place.
"""

import math
from collections.abc import MutableMapping
from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from torch import Tensor

from .. import _listing, _native
from .._errors import InvalidError, OptstepError
from . import _abi, _options, _tensors
from ._options import Group, GroupOptions, Options
from ._state import OF_GROUP, OF_TENSOR, State, TensorState, layout_of

_abi.connect()

States = MutableMapping[Tensor, State]

# Rules whose step for one element depends on the others of its tensor or group.
_SUMMING_RULES = ("lamb", "lars", "prodigy", "lbfgs")
_MATRIX_RULES = ("adafactor", "rowwise_adagrad", "muon", "normuon", "soap")


class Description(NamedTuple):
    """What the handle is told of a parameter."""

    shape: tuple[int, ...]
    dtype: torch.dtype
    grad_dtype: torch.dtype
    sparse_dims: int
    max_sparse_rows: int

    @staticmethod
    def of(param: Tensor, group: GroupOptions, old: Description | None) -> Description:
        """What the gradient does not show stays as in `old`."""
        weights, grad = _tensors.plain(param), param.grad
        grad_dtype = weights.dtype
        if grad is not None:
            grad_dtype = _tensors.real_dtype(grad.dtype)
        elif old and old.dtype == weights.dtype:
            grad_dtype = old.grad_dtype
        if torch.float64 in (weights.dtype, grad_dtype) or grad_dtype not in _tensors.DTYPES[:4]:
            grad_dtype = weights.dtype  # the library pairs double with double alone

        dims, rows = (old.sparse_dims, old.max_sparse_rows) if old else (1, group.max_sparse_rows)
        if grad is not None and _has_rows(grad, group):
            dims = grad.sparse_dim()
            if (count := max(grad._nnz(), 1)) > rows:
                rows = 2 * count
        return Description(tuple(weights.shape), weights.dtype, grad_dtype, dims, rows)

    def as_tensor(self, name: str, group: str) -> tuple[str, str, list[int], int, int, int, int]:
        shape = list(self.shape)
        if self.sparse_dims > 1:
            shape[: self.sparse_dims] = [math.prod(shape[: self.sparse_dims])]
        types = _tensors.DTYPES.index(self.dtype), _tensors.DTYPES.index(self.grad_dtype)
        return name, group, shape, *types, 0, self.max_sparse_rows


def _has_rows(grad: Tensor, group: GroupOptions) -> bool:
    return grad.is_sparse and group.takes_rows and grad.sparse_dim() > 0


def _is_plain_rows(grad: Tensor, description: Description) -> bool:
    is_as_described = description.sparse_dims == 1 and grad.dtype == description.grad_dtype
    return is_as_described and grad._values().is_contiguous()


@dataclass(slots=True)
class Slot:
    param: Tensor
    name: str
    group: int
    position: int  # among all of the optimizer's parameters
    description: Description | None = None  # None if the library cannot take the parameter
    index: int = -1  # in the handle


@dataclass
class Step:
    """The arguments of one call, and what must be done after it."""

    buffers: _native.Buffers
    started: list[Tensor]  # parameters that had no state before
    moving: list[Tensor] = field(default_factory=list)
    staged: list[tuple[Tensor, Tensor]] = field(default_factory=list)  # a parameter and its copy


class Plan:
    def __init__(self, groups: list[Group], options: Options, old: Plan | None) -> None:
        self.options = options
        # Copies of the groups that `options` were read from, unless those can change in place.
        self.known_groups: list[Group] = []
        self.slots = _slots_of(groups)
        self.described: list[Slot] = []
        olds = {id(slot.param): slot.description for slot in old.slots} if old else {}
        builder = _native.Builder()
        for group in options.groups:
            builder.add_group(group.name, group.rule, _without_defaults(group))
        for slot in self.slots:
            if _tensors.objection(slot.param) is None:
                group = options.groups[slot.group]
                if slot.param.is_complex() and group.rule in _MATRIX_RULES:
                    raise OptstepError(f"{slot.name!r} is complex, which {group.rule} cannot take")
                slot.description = Description.of(slot.param, group, olds.get(id(slot.param)))
                slot.index = len(self.described)
                self.described.append(slot)
                builder.add_tensors([slot.description.as_tensor(slot.name, group.name)])
        if not self.described:  # a handle needs a tensor
            builder.add_group("no parameters", "sgd", {})
            builder.add_tensors([("none", "no parameters", [0], 0, 0, 0, 0)])
        self.handle = builder.build(options.whole | {"external_state": 1})

        self.is_distributed = any(_tensors.is_distributed(slot.param) for slot in self.described)
        # A group's own state is kept with that of one of its parameters.
        self._group_state: dict[int, str] = {}
        for number, slot in {slot.group: slot for slot in self.described}.items():
            if layout := layout_of(self.handle, slot.index, OF_GROUP):
                self._group_state[number] = layout[0].name
        params = [list(group["params"]) for group in groups]
        indices = [slot.index if slot.description else None for slot in self.slots]
        self.gatherer = _native.TorchStep(params, indices, options.averages, len(self._group_state))
        # Whether results depend on what the handle counts.
        self.has_progress = options.averages or options.scales_dynamically
        # Whether a step can be left to the extension alone.
        self.is_simple = bool(self.described) and not self.is_distributed

    def follow(self, options: Options) -> bool:
        """Gives the handle new options, unless that would change what it was built for."""
        old = self.options
        if options == old:
            return True
        changes: list[tuple[str, float, str | None]] = []
        for group, before in zip(options.groups, old.groups, strict=True):
            if group._replace(values=before.values) != before:
                return False
            if group.values.keys() != before.values.keys():
                return False
            changes += [
                (k, v, group.name) for k, v in group.values.items() if v != before.values[k]
            ]
        if options.whole.keys() != old.whole.keys():
            return False
        changes += [(k, v, None) for k, v in options.whole.items() if v != old.whole[k]]
        if any(name in ("momentum", "ema_decay") and value == 0 for name, value, _ in changes):
            return False  # their state is now to be left alone, as torch leaves it
        try:
            for change in changes:
                self.handle.set(*change)
        except OptstepError:
            return False  # a new handle either takes them all, or says why not
        self.options = options
        return True

    def follow_rates(self, groups: list[Group]) -> None:
        """Takes up a new `lr`, which a scheduler gives at each step, without reading the rest."""
        for group, known, own in zip(groups, self.known_groups, self.options.groups, strict=False):
            if isinstance(lr := group.get("lr"), float) and lr is not known.get("lr"):
                try:
                    self.handle.set("lr", lr, own.name)
                except OptstepError:
                    return  # reading all of the options will say why
                known["lr"] = own.values["lr"] = lr

    def new_step(self, started: list[Tensor]) -> Step:
        return Step(_native.Buffers(max(len(self.described), 1)), started)

    def gather(self, states: States, step: Step) -> bool:
        """Fills in the step, unless a parameter or gradient no longer fits its description."""
        for position in self.gatherer.gather(states, step.buffers, step.moving):
            if not self._bind(self.slots[position], states, step):
                return False
        self._bind_group_state(states, step.buffers)
        return True

    def all_state(self, states: States) -> _native.Buffers:
        """The state of every tensor, with first values for those that have none."""
        buffers = _native.Buffers(len(self.described))
        for slot in self.described:
            arrays = self.state_of(slot).arrays(states.get(slot.param, {}))
            buffers.set_state(slot.index, OF_TENSOR, list(arrays.values()))
        self._bind_group_state(states, buffers)
        return buffers

    def is_current(self, slot: Slot) -> bool:
        if _tensors.objection(slot.param):
            return slot.description is None
        group = self.options.groups[slot.group]
        return slot.description == Description.of(slot.param, group, slot.description)

    def state_of(self, slot: Slot) -> TensorState:
        """Its `weights` are the parameter's memory or, if that will not do, a row-major copy."""
        weights = _tensors.plain(slot.param)
        group = self.options.groups[slot.group]
        if not weights.is_contiguous() and not (
            _tensors.is_dense(weights) and self._is_order_free(slot)
        ):
            weights = weights.contiguous()
        return TensorState(self.handle, slot.index, slot.name, group, slot.param, weights)

    def _is_order_free(self, slot: Slot) -> bool:
        """Whether neither the rule nor the state cares how the elements are arranged."""
        layout = layout_of(self.handle, slot.index, OF_TENSOR)
        return (
            all(entry.like_param or entry.is_number for entry in layout)
            and self.options.groups[slot.group].rule not in _MATRIX_RULES
            and not (slot.description and slot.description.max_sparse_rows)
        )

    def _check_sharding(self, slot: Slot, group: GroupOptions) -> None:
        placements = getattr(slot.param, "placements", ())
        if all(placement.is_replicate() for placement in placements):
            return
        for cause, needs_whole in (
            (group.rule, group.rule in _SUMMING_RULES + _MATRIX_RULES),
            ("cautious", group.values.get("cautious")),
            ("8-bit state", group.values.get("state_bits") == 8),
        ):
            if needs_whole:
                raise OptstepError(f"{cause} needs whole tensors, but {slot.name!r} is sharded")

    def _bind(self, slot: Slot, states: States, step: Step) -> bool:
        param, group = slot.param, self.options.groups[slot.group]
        grad = None if group.values.get("frozen") else param.grad
        if grad is None and not (self.options.averages and states.get(param)):
            return True
        if not self.is_current(slot):
            return False
        if slot.description is None:
            raise InvalidError(f"parameter {slot.name!r} {_tensors.objection(param)}")
        self._check_sharding(slot, group)

        keeper = self.state_of(slot)
        weights, values, rows = keeper.weights, None, None
        if grad is not None:
            step.moving.append(param)
            if weights.data_ptr() != _tensors.plain(param).data_ptr():
                step.staged.append((_tensors.plain(param), weights))
            if _has_rows(grad, group):
                values, rows = _tensors.sparse_gradient(grad)
                values = values.to(slot.description.grad_dtype)
            else:
                values = _tensors.dense_gradient(slot.name, param, grad)
                values = _tensors.arranged_like(weights, values, slot.description.grad_dtype)
        if not states.get(param):
            step.started.append(param)
        arrays = keeper.arrays(states.setdefault(param, {}))
        step.buffers.set(slot.index, weights, values, rows)
        step.buffers.set_state(slot.index, OF_TENSOR, list(arrays.values()))
        if weights is param and grad is not None:
            if values is grad:
                self.gatherer.learn(slot.position, arrays, 0)
            elif rows is not None and _is_plain_rows(grad, slot.description):
                self.gatherer.learn(slot.position, arrays, slot.description.max_sparse_rows)
        return True

    def _bind_group_state(self, states: States, buffers: _native.Buffers) -> None:
        for slot, state in self.group_states(states).values():
            arrays = self.state_of(slot).arrays(state, OF_GROUP)
            buffers.set_state(slot.index, OF_GROUP, list(arrays.values()))
            self.gatherer.learn_group_state(slot.position, arrays)

    def group_states(self, states: States) -> dict[int, tuple[Slot, State]]:
        """For each group with state of its own, the parameter and the dict that hold it."""
        found = {}
        for number, name in self._group_state.items():
            members = [slot for slot in self.described if slot.group == number]
            started = [(slot, states[slot.param]) for slot in members if states.get(slot.param)]
            holders = [(slot, state) for slot, state in started if name in state]
            found[number] = (holders or started or [(members[0], {})])[0]
        return found


def _slots_of(groups: list[Group]) -> list[Slot]:
    params, names = [], list[object]()
    for number, group in enumerate(groups):
        own = group.get("param_names", ())
        # DeepSpeed swaps a group's parameters and leaves their names.
        count = len(group["params"])
        names += own if len(own) == count else range(len(names), len(names) + count)
        params += [(param, number) for param in group["params"]]
    if len({id(param) for param, _ in params}) < len(params):
        raise InvalidError("a parameter is listed twice; list tied weights once")
    named = zip(params, _options.unique(names), strict=True)
    return [Slot(param, name, number, at) for at, ((param, number), name) in enumerate(named)]


def _without_defaults(group: GroupOptions) -> dict[str, float]:
    known = _listing.options(group.rule)
    return {k: v for k, v in group.values.items() if k not in known or v != known[k].default}
