"""Converts between torch's optimizers and optstep's checkpoints. It also runs as a command."""

import copy
import os
import warnings
from collections.abc import Sequence
from typing import Any

import torch

from .. import _listing
from ..torch import BaseOptimizer, _classes, _options, _state
from ..torch._checkpoint import Checkpoint
from ..torch._options import Group
from ..torch._state import State

StateDict = dict[str, Any]
FilePath = str | os.PathLike[str]

# By the name of torch's class in lower case, which for all but SparseAdam is its rule's.
_CLASSES: dict[str, Any] = {
    name.lower(): cls
    for name, cls in vars(_classes).items()
    if isinstance(cls, type) and hasattr(cls, "original")
}
_WITHOUT_STEP = ("sgd", "muon")
_AVERAGING = ("average", "average_count", "average_lag")


def _placeholder(shape: Sequence[int], dtype: torch.dtype) -> torch.Tensor:
    """Its memory is never touched."""
    return torch.empty(shape, dtype=dtype, device="cpu")


def _save(optimizer: BaseOptimizer, path: FilePath) -> None:
    """The parameters must be row-major, as a checkpoint's arrays are."""
    plan = optimizer._current_plan()
    with torch.no_grad():
        plan.handle.save_file(path, plan.all_state(optimizer.state))


def to_optstep(optimizer: torch.optim.Optimizer, path: FilePath) -> None:
    """Writes the state and options of one of torch.optim's optimizers, or of ours, as a checkpoint.

    Tensors are named by the groups' "param_names" and groups by their "name"; without those they
    are "0", "1" and so on.
    """
    groups = [
        group | {"params": [_placeholder(param.shape, param.dtype) for param in group["params"]]}
        for group in optimizer.param_groups
    ]
    make = _CLASSES.get(type(optimizer).__name__.lower())
    if isinstance(optimizer, BaseOptimizer):
        ours = copy.copy(optimizer)
        ours.param_groups = groups
    elif make and make.original is type(optimizer):
        ours = make(groups)
    else:
        raise ValueError(f"cannot convert {type(optimizer)}; these work: {', '.join(_CLASSES)}")
    ours.load_state_dict(optimizer.state_dict())
    _save(ours, path)


def to_state_dict(path: FilePath) -> StateDict:
    """Returns the `state_dict` for an `Optstep` with the same groups, in the same order."""
    checkpoint = Checkpoint(path)
    if checkpoint.has_schedules:
        warnings.warn("a state_dict has no place for schedules", stacklevel=2)
    return checkpoint.state_dict()


def _their_group(ours: Group, defaults: Group) -> Group:
    rule = ours["rule"]
    values = _listing.numbers({key: ours.get(key) for key in _options.group_keys(rule)}, rule)
    known = _listing.options(rule)
    group = dict(defaults)
    for name, default in defaults.items():
        if isinstance(default, tuple):
            group[name] = tuple(values.pop(part) for part in _listing.TUPLES[name][: len(default)])
        elif name in _listing.CHOICES:
            group[name] = _listing.CHOICES[name][int(values.pop(name))]
        elif name in values:
            group[name] = (type(default) if known[name].integer else float)(values.pop(name))
    if rule == "adamw":
        group["decoupled_weight_decay"] = True
    if rule == "adafactor":
        group["eps"] = (group["eps"][0] or None, group["eps"][1])
    for name in values.keys() - {"state_bits", "master_weights", "ns_bits"}:
        if values[name] != known[name].default:
            raise ValueError(f"torch's {rule} has no option {name}, which is {values[name]} here")
    return group | {key: ours[key] for key in ("name", "param_names", "params")}


def _their_state(ours: State, rule: str) -> State:
    left_out = {*_AVERAGING, "master", *(["step"] if rule in _WITHOUT_STEP else [])}
    if rule == "rmsprop":
        ours = _state.with_square_avg(ours)
        left_out.add("variance")
    state = {name: value for name, value in ours.items() if name not in left_out}
    if "step" in state:
        state["step"] = state["step"].to(torch.get_default_dtype())
    return state


def to_torch(path: FilePath) -> StateDict:
    """Returns the `state_dict` for a torch optimizer with the same groups, in the same order.

    Options have the values that their schedules give the next step.
    """
    checkpoint = Checkpoint(path)
    ours = checkpoint.state_dict()
    groups = [group for group in ours["param_groups"] if group["params"]]
    rules = {group["rule"] for group in groups}
    rule = "adam" if rules == {"adam", "adamw"} else " with ".join(sorted(rules))
    if rule not in _CLASSES:
        raise ValueError(f"torch.optim has no optimizer for {rule}")
    original = _CLASSES[rule].original
    if rule == "adam" and all(group["eps_before_correction"] for group in groups):
        original = torch.optim.SparseAdam
        groups = [group | {"eps_before_correction": False} for group in groups]
    defaults = original([torch.empty(1, 1)]).defaults
    theirs: StateDict = {"param_groups": [_their_group(group, defaults) for group in groups]}
    states = {index: _their_state(state, rule) for index, state in ours["state"].items()}
    if rule == "adagrad":  # which alone has state from the start
        for group in groups:
            for index in set(group["params"]) - states.keys():
                start = torch.full(checkpoint.tensors[index][2], group["initial_accumulator_value"])
                states[index] = {"step": torch.tensor(0.0), "sum": start}
    theirs["state"] = {index: state for index, state in sorted(states.items()) if state}

    whole = ("clip_norm", "clip_value", "ema_decay", "swa", "loss_scale")
    left = [name for name in whole if name in groups[0]]
    left += ["schedules"] * checkpoint.has_schedules
    left += ["master weights"] * any("master" in state for state in ours["state"].values())
    if left:
        warnings.warn(f"torch.optim has no place for these: {', '.join(left)}", stacklevel=2)
    return theirs
