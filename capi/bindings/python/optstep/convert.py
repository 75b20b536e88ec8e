"""Converts the state of a torch.optim optimizer to an optstep checkpoint, and back.

    python -m optstep.convert to-optstep AdamW optimizer.pt run.safetensors
    python -m optstep.convert to-torch run.safetensors optimizer.pt

optimizer.pt holds `optimizer.state_dict()`.
"""

import argparse
import copy
import os
import pickle
import re
import sys
import warnings
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from . import _listing
from .torch import BaseOptimizer, _classes, _options, _state
from .torch._checkpoint import Checkpoint
from .torch._options import Group
from .torch._state import State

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
_BUFFERS = ("running_mean", "running_var")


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


def _load(path: Path) -> Any:
    """Reads tensors and plain values, NumPy's numbers among them, and runs no code."""
    scalar = np.float64().__reduce__()[0]
    allowed: list[Any] = [scalar, (scalar, "numpy.core.multiarray.scalar"), np.dtype]
    allowed += [type(np.dtype(code)) for code in "efdil?"]
    with torch.serialization.safe_globals(allowed):
        return torch.load(path, "cpu", weights_only=True)


def _bare(name: str) -> str:
    """Without what DistributedDataParallel and torch.compile add to a name."""
    return re.sub(r"^(module\.|_orig_mod\.)+|(?<=\.)_orig_mod\.", "", name)


def _shape_in(state: State) -> torch.Size | None:
    """A state_dict has no shapes but those of its arrays."""
    if "col_var" in state:
        return torch.Size(state["row_var"].shape[:-1] + state["col_var"].shape[-1:])
    arrays = [v for k, v in state.items() if k != "step" and isinstance(v, torch.Tensor)]
    return max((array.shape for array in arrays), key=len, default=None)


def _names_in(model: dict[str, torch.Tensor], shapes: list[list[torch.Size | None]]) -> list[str]:
    """Finds which of the model's tensors the optimizer has, from the shapes in each group."""
    first_names: dict[object, str] = {}  # tied weights are listed under each of their names
    for name, tensor in model.items():
        if (tensor.is_floating_point() or tensor.is_complex()) and not name.endswith(_BUFFERS):
            first_names.setdefault((tensor.data_ptr() or name, tensor.shape), name)
    names = list(first_names.values())
    flat = [shape for group in shapes for shape in group]
    pairs = zip(names, flat, strict=False)
    if len(names) == len(flat) and all(shape in (None, model[name].shape) for name, shape in pairs):
        return names
    # Groups keep the model's order, so a shape settles it if one group has all of that shape.
    by_shape = defaultdict[torch.Size | None, list[str]](list)
    for name in names:
        by_shape[model[name].shape].append(name)
    if all(len(by_shape[s]) == n for group in shapes for s, n in Counter(group).items()):
        return [by_shape[shape].pop(0) for shape in flat]
    raise ValueError(
        f"shapes do not show which of the model's {len(names)} tensors are the optimizer's"
        f" {len(flat)}; list them in the optimizer's order with --names"
    )


def _names_of(saved: StateDict, model: dict[str, torch.Tensor]) -> list[str]:
    groups = saved["param_groups"]
    keys = [key for group in groups for key in group["params"]]
    if all("param_names" in group for group in groups):
        return [_bare(name) for group in groups for name in group["param_names"]]
    if all(isinstance(key, str) for key in keys):
        return [_bare(key) for key in keys]
    if not model:
        return [str(position) for position in range(len(keys))]
    shapes = [[_shape_in(saved["state"].get(key, {})) for key in g["params"]] for g in groups]
    return _names_in(model, shapes)


def _placeholder_for(name: str, state: State, model: dict[str, torch.Tensor]) -> torch.Tensor:
    if (tensor := model.get(_bare(name))) is not None:
        return _placeholder(tensor.shape, tensor.dtype)
    if (shape := _shape_in(state)) is None:
        advice = (
            f"--model has only such names as {next(iter(model))!r}" if model else "give --model"
        )
        raise ValueError(f"parameter {name!r} has no state to show its shape; {advice}")
    arrays = (v for k, v in state.items() if k != "step" and isinstance(v, torch.Tensor))
    dtype = next(array.dtype for array in arrays if array.dim() == len(shape))
    return _placeholder(shape, torch.promote_types(dtype, torch.float32))


def _read_optimizer(arguments: argparse.Namespace) -> BaseOptimizer:
    saved = _load(arguments.source)
    if not isinstance(saved, dict) or not {"state", "param_groups"} <= saved.keys():
        raise ValueError(f"{arguments.source} must hold optimizer.state_dict() and nothing else")
    weights = _load(arguments.model) if arguments.model else {}
    if not isinstance(weights, dict) or (
        weights and not any(map(torch.is_tensor, weights.values()))
    ):
        raise ValueError(f"{arguments.model} must hold model.state_dict() and nothing else")
    model = {_bare(name): value for name, value in weights.items() if torch.is_tensor(value)}

    groups, make = saved["param_groups"], _CLASSES[arguments.optimizer]
    for group in groups:
        _options.check_saved_by(make.rule, group)
    count = sum(len(group["params"]) for group in groups)
    for flag, needed in (("names", count), ("groups", len(groups))):
        if (given := getattr(arguments, flag)) and len(given) != needed:
            raise ValueError(f"--{flag} needs {needed} names, not {len(given)}")

    names = iter(arguments.names or _names_of(saved, model))
    placeholders = []
    for place, group in enumerate(groups):
        if arguments.groups:
            group["name"] = arguments.groups[place]
        group["param_names"] = [next(names) for _ in group["params"]]
        states = [saved["state"].get(key, {}) for key in group["params"]]
        pairs = list(zip(group["param_names"], states, strict=True))
        placeholders.append({"params": [_placeholder_for(*pair, model) for pair in pairs]})
        for name, state in pairs:
            if state and arguments.step is not None:
                state.setdefault("step", arguments.step)
            elif state and "step" not in state and make.rule not in _state.NEED_NO_STEP:
                raise ValueError(f"the state of {name!r} lacks 'step'; give the count with --step")
    optimizer: BaseOptimizer = make(placeholders)
    optimizer.load_state_dict(saved)
    return optimizer


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        "python -m optstep.convert",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    commands = parser.add_subparsers(dest="command", required=True)
    forth = commands.add_parser("to-optstep", help="write a checkpoint")
    forth.add_argument("optimizer", type=str.lower, choices=_CLASSES, help="its torch.optim class")
    forth.add_argument("--names", nargs="+", help="the tensors' names, in the optimizer's order")
    forth.add_argument("--groups", nargs="+", help="the groups' names")
    forth.add_argument("--model", type=Path, help="model.state_dict(), for names and shapes")
    forth.add_argument("--step", type=int, help="the steps taken, for state that does not say")
    for command in forth, commands.add_parser("to-torch", help="write an optimizer's state_dict"):
        command.add_argument("source", type=Path)
        command.add_argument("destination", type=Path)
    arguments = parser.parse_args(argv)
    try:
        if arguments.destination.exists() and arguments.destination.samefile(arguments.source):
            raise ValueError("the destination is the source")
        if arguments.command == "to-torch":
            torch.save(to_torch(arguments.source), arguments.destination)
        else:
            _save(_read_optimizer(arguments), arguments.destination)
    except (OSError, EOFError, RuntimeError, ValueError, pickle.UnpicklingError) as error:
        sys.exit(f"{parser.prog}: {str(error) or 'a file is empty'}")


if __name__ == "__main__":
    main()
