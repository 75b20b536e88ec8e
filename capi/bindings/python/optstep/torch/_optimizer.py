"""The torch optimizer that all of our classes are."""

import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.autograd.graph import increment_version
from torch.optim.optimizer import ParamsT

from .. import _listing, _native
from .._errors import InvalidError, OptstepError, Status
from . import _distributed, _options, _state, _tensors
from ._checkpoint import Checkpoint
from ._options import Group, GroupOptions, Options
from ._plan import Plan

# They choose among torch's implementations, and change no result.
IMPLEMENTATION_FLAGS = ("foreach", "fused", "capturable", "differentiable")
# Where eval() keeps the point that training goes on from, so that a state_dict has it.
_TRAINING_POINT = "training_point"


@dataclass
class _Uncast:
    """Carries a tensor past torch's loader, which would cast it to its parameter's type."""

    tensor: Tensor


class BaseOptimizer(torch.optim.Optimizer):
    """Updates parameters on the CPU with the library. A subclass says which rule a group has."""

    rule: ClassVar[str]
    _plan: Plan | None = None
    _is_built = False
    _is_evaluating = False
    _global_norm = math.nan

    def __init__(self, params: ParamsT, defaults: Group) -> None:
        super().__init__(params, defaults)
        self._current_plan()
        self._is_built = True

    # What a subclass may change

    def _rule_of(self, group: Group) -> str:
        return str(group.get("rule", self.rule))

    def _options_of(self, group: Group, rule: str) -> Group:
        """The group's options of its rule, as they are written."""
        return {name: group[name] for name in _options.group_keys(rule) if name in group}

    def _takes_rows(self, group: Group) -> bool:
        return True

    def _check_keywords(self, keywords: Group, rules: list[str]) -> None:
        known = {*_options.whole_keys(), *IMPLEMENTATION_FLAGS, "max_sparse_rows"}
        for name in keywords.keys() - known.union(*map(_options.group_keys, rules)):
            if name in _listing.options():
                raise InvalidError(f"a torch optimizer cannot be given {name}", Status.NAME)
            _native.Builder().add_group("group", rules[0], {name: 0})  # which names the nearest

    # Following `param_groups`

    def _read_options(self) -> tuple[Options, bool]:
        """Also returns whether they can change only by being replaced."""
        groups, is_immutable = [], True
        names = (group.get("name", number) for number, group in enumerate(self.param_groups))
        for name, group in zip(_options.unique(names), self.param_groups, strict=True):
            if group.get("differentiable"):
                raise OptstepError("autograd cannot differentiate through a step of optstep")
            rule = self._rule_of(group)
            given = self._options_of(group, rule)
            rows = (group.get("max_sparse_rows", 0), self._takes_rows(group))
            groups.append(GroupOptions(name, rule, _listing.numbers(given, rule), *rows))
            whole = map(group.get, _options.whole_keys())
            is_immutable = is_immutable and _options.is_immutable((*given.values(), *whole))
        return Options(_options.whole_options(self.param_groups), groups), is_immutable

    def _current_plan(self, *, anew: bool = False) -> Plan:
        plan = self._plan
        if plan and not anew and plan.gatherer.is_unchanged(self.param_groups, plan.known_groups):
            return plan
        groups = list(self.param_groups)
        options, is_immutable = self._read_options()
        # Until this succeeds there is no plan, since a handle may have taken half of the options.
        self._plan = None
        if anew or not (plan and plan.gatherer.has_params(groups) and plan.follow(options)):
            with torch.no_grad():
                plan, old = Plan(groups, options, plan), plan
            plan.handle.set_step(self._steps_taken(old))
            if plan.has_progress:
                self._record_progress(plan)
            else:
                for group in groups:
                    group.pop(_options.STEP, None)
        plan.known_groups = [dict(group) for group in groups] if is_immutable else []
        self._plan = plan
        return plan

    def _steps_taken(self, old: Plan | None) -> int:
        recorded = [group[_options.STEP] for group in self.param_groups if _options.STEP in group]
        if not recorded and old:
            return int(old.handle.get("step", None))
        counts = recorded or (state.get("step", 0) for state in self._states())
        return int(max(map(float, counts), default=0))

    def _record_progress(self, plan: Plan) -> None:
        """Shows in the groups what the handle keeps, where a resumed run depends on it."""
        progress: Group = {}
        if plan.options.scales_dynamically:
            progress = {name: plan.handle.get(name, None) for name in _options.SCALER}
            plan.options.whole.update(progress)
        progress[_options.STEP] = int(plan.handle.get("step", None))
        for group in *self.param_groups, *plan.known_groups:
            group.update(progress)

    def _states(self) -> Iterator[_state.State]:
        return (state for state in self.state.values() if isinstance(state, dict))

    def add_param_group(self, param_group: Group) -> None:
        if not self._is_built or not isinstance(param_group, dict):
            return super().add_param_group(param_group)
        for group in self.param_groups[:1]:  # whose options may have moved on from the defaults
            for name in group.keys() & _options.whole_keys():
                param_group.setdefault(name, group[name])
        super().add_param_group(param_group)
        try:
            self._current_plan()
        except OptstepError:
            self.param_groups.pop()
            raise
        return None

    def get(self, name: str, group: str | None = None) -> float:
        """Reads an option, or a figure such as `grad_norm` or `skipped`."""
        plan = self._current_plan()
        if name == "state_bytes":
            tensors = (value for state in self._states() for value in state.values())
            return sum(_tensors.local(each).nbytes for each in tensors if isinstance(each, Tensor))
        if name == "grad_norm" and plan.is_distributed:
            return self._global_norm
        return plan.handle.get(name, group)

    def set(self, name: str, value: Any, group: str | None = None) -> None:
        """Sets an option of the optimizer, of the named group, or of every group that has it."""
        plan = self._current_plan()
        is_whole = group is None and name in _options.whole_keys()
        targets = [
            each
            for each, options in zip(self.param_groups, plan.options.groups, strict=True)
            if is_whole
            or (group in (None, options.name) and name in _listing.options(options.rule))
        ]
        if not targets:
            plan.handle.get(name, group)  # which explains a name that it does not know
            raise InvalidError(f"{name} cannot be set", Status.VALUE)
        before = [dict(each) for each in targets]
        for each in targets:
            _options.put(each, name, value, self._rule_of(each))
        try:
            self._current_plan()
        except OptstepError:
            for each, items in zip(targets, before, strict=True):
                each.clear()
                each.update(items)
            raise

    # Stepping

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = None
        if closure is not None:
            with torch.enable_grad():
                loss = closure()
        if torch.compiler.is_compiling():
            _uncompiled_update(self)
        else:
            self._update()
        return loss

    def _update(self, loss: float | None = None) -> None:
        plan, moved = self._plan, None
        if plan and plan.is_simple and not self._is_evaluating:
            if loss is not None:
                plan.handle.set("loss", loss, None)
            arguments = plan.handle, self.param_groups, plan.known_groups, self.state
            if (moved := plan.gatherer.try_step(*arguments)) is None:
                plan.follow_rates(self.param_groups)
                moved = plan.gatherer.try_step(*arguments)
        if plan is None or moved is None:
            plan, moved = self._update_anything(loss)
        increment_version(moved)
        if plan.has_progress:
            self._record_progress(plan)

    def _update_anything(self, loss: float | None) -> tuple[Plan, list[Tensor]]:
        """Steps whatever has changed, and returns the parameters that moved."""
        if self._is_evaluating:
            raise OptstepError("call train() before step(), as after eval()", Status.SEQUENCE)
        plan = self._current_plan()
        started: list[Tensor] = []
        try:
            with torch.no_grad():
                while not plan.gather(self.state, step := plan.new_step(started)):
                    plan = self._current_plan(anew=True)
                if loss is not None:
                    plan.handle.set("loss", loss, None)
                if plan.is_distributed:
                    self._global_norm = _distributed.step(plan, step.buffers)
                else:
                    plan.handle.step(step.buffers)
                for param, copy in step.staged:
                    param.copy_(copy)
        except OptstepError:
            for param in started:
                self.state.pop(param, None)
            raise
        return plan, step.moving

    # The weights to ship

    def _evaluated(self) -> Iterator[tuple[Tensor, Tensor]]:
        """Each parameter that has state, with a copy of its weights to ship."""
        plan = self._current_plan()
        if not all(map(plan.is_current, plan.slots)):
            plan = self._current_plan(anew=True)
        of_groups = {group: state for group, (_, state) in plan.group_states(self.state).items()}
        for slot in plan.described:
            if state := self.state.get(slot.param):
                keeper = plan.state_of(slot)
                weights = keeper.weights.clone()
                evaluate = functools.partial(plan.handle.evaluate, slot.index, weights)
                keeper.lend(keeper.arrays(state), of_groups.get(slot.group, {}), evaluate)
                yield slot.param, weights

    @torch.no_grad()
    def eval_params(self) -> list[Tensor]:
        """A copy of the weights to evaluate or ship, in the order of the parameters."""
        params = [param for group in self.param_groups for param in group["params"]]
        copies = {param: param.detach().clone() for param in params}
        for param, weights in () if self._is_evaluating else self._evaluated():
            _tensors.plain(copies[param]).copy_(weights)
        return [copies[param] for param in params]

    @torch.no_grad()
    def eval(self) -> None:
        """Puts the weights to ship in the parameters, until `train()`.

        They differ under `nag`, the Schedule-Free rules, `ema_decay` and `swa`.
        """
        for param, weights in () if self._is_evaluating else self._evaluated():
            if not torch.equal(_tensors.plain(param), weights):
                self.state[param][_TRAINING_POINT] = param.detach().clone()
                _tensors.plain(param).copy_(weights)
        self._is_evaluating = any(_TRAINING_POINT in state for state in self._states())

    def train(self) -> None:
        """Puts back the point that training goes on from."""
        if not self._is_evaluating:
            return
        with torch.no_grad():
            for param, state in self.state.items():
                if isinstance(state, dict) and _TRAINING_POINT in state:
                    param.copy_(state.pop(_TRAINING_POINT))
        self._is_evaluating = False

    # Saving and loading

    def state_dict(self) -> dict[str, Any]:
        def as_torch_has_it(_: object, saved: dict[str, Any]) -> None:
            for group, packed in zip(self.param_groups, saved["param_groups"], strict=True):
                if self._rule_of(group) == "rmsprop":
                    for key in saved["state"].keys() & packed["params"]:
                        saved["state"][key] = _state.with_square_avg(saved["state"][key])

        with self.register_state_dict_post_hook(as_torch_has_it, prepend=True):
            return super().state_dict()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        with self.register_load_state_dict_pre_hook(lambda _, saved: self._for_loading(saved)):
            super().load_state_dict(state_dict)

    def _for_loading(self, saved: dict[str, Any]) -> dict[str, Any]:
        if "optstep" in saved:
            saved = self._from_first_release(saved)

        def uncast(state: Any) -> Any:
            if not isinstance(state, dict):
                return state
            return {k: _Uncast(v) if isinstance(v, Tensor) else v for k, v in state.items()}

        groups = list(saved["param_groups"])
        for number, (own, theirs) in enumerate(zip(self.param_groups, groups, strict=False)):
            groups[number] = self._loaded_group(own, theirs)
        return {"param_groups": groups, "state": {k: uncast(v) for k, v in saved["state"].items()}}

    def _loaded_group(self, own: Group, saved: Group) -> Group:
        """Options that the saved group lacks stay, such as ours beside torch.optim's."""
        _options.check_saved_by(self._rule_of(own), saved)
        rule = self._rule_of(own | saved)
        keys = [*_options.group_keys(rule), *_options.whole_keys(), *self.defaults, "rule"]
        kept = {name: own[name] for name in keys if name in own}
        for name in filter(lambda name: _listing.is_tuple_of(name, rule), saved):
            for part in _listing.TUPLES[name][: len(saved[name])]:
                kept.pop(part, None)
        return kept | saved | {name: own[name] for name in own.keys() & {"threads"}}

    def _from_first_release(self, saved: dict[str, Any]) -> dict[str, Any]:
        """The example that came with 1.0 kept all state in the bytes of a checkpoint."""
        checkpoint = Checkpoint(saved["optstep"])
        params = [param for group in self.param_groups for param in group["params"]]
        for param, (name, _, shape, *_) in zip(params, checkpoint.tensors, strict=False):
            if list(shape) != list(param.shape):
                message = f"{name!r} has the shape {list(param.shape)}, but was saved as {shape}"
                raise InvalidError(message, Status.MISMATCH)
        inner = checkpoint.state_dict()
        pairs = zip(inner["param_groups"], saved["param_groups"], strict=True)
        groups = [{k: v for k, v in a.items() if k != "param_names"} | b for a, b in pairs]
        return {"state": inner["state"], "param_groups": groups}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        for each in self._states():
            each.update({k: v.tensor for k, v in each.items() if isinstance(v, _Uncast)})
        for group in self.param_groups:
            if self._rule_of(group) == "rmsprop" and group.get("centered"):
                for param in group["params"]:
                    _state.take_square_avg(self.state.get(param, {}))
        self._plan, self._is_built = None, True
        self._is_evaluating = any(_TRAINING_POINT in each for each in self._states())


_uncompiled_update = torch.compiler.disable(BaseOptimizer._update)
