"""Converts the state of a torch.optim optimizer to an optstep checkpoint, and back.

    python convert_torch.py to-optstep AdamW optimizer.pt run.safetensors
    python convert_torch.py to-torch run.safetensors optimizer.pt

optimizer.pt holds `optimizer.state_dict()`. It needs optstep_torch.py beside it.
"""

import argparse
import itertools
import os
import pickle
import sys
import warnings
from collections.abc import Sequence
from ctypes import byref, c_char_p, c_double, c_size_t, c_uint64, c_void_p
from pathlib import Path
from typing import Any

import torch
from optstep_torch import _TYPES, Optstep, _call, _lib, _option_names
from safetensors import SafetensorError, safe_open

State = dict[str, torch.Tensor]

# By rule, which is the class's name in lower case.
_CLASSES = {
    name.lower(): getattr(torch.optim, name)
    for name in (
        *("SGD", "Adam", "AdamW", "RMSprop", "Adagrad", "Adadelta", "Adamax"),
        *("NAdam", "RAdam", "Rprop", "ASGD", "Adafactor", "Muon"),
    )
    if hasattr(torch.optim, name)
}
# Options that torch holds as one tuple.
_TUPLES = {
    "betas": ("beta1", "beta2"),
    "etas": ("eta_minus", "eta_plus"),
    "step_sizes": ("step_size_min", "step_size_max"),
    "ns_coefficients": ("ns_a", "ns_b", "ns_c"),
    "eps": ("eps1", "eps2"),
}
_ADJUSTMENTS = ("original", "match_rms_adamw")
_HOW_TORCH_COMPUTES = {"foreach", "fused", "capturable", "differentiable"}
_WITHOUT_STEP = {"sgd", "muon"}


class _Converter(Optstep):
    """A handle over placeholders, whose state can be read and written."""

    def read_state(self, index: int, dtype: torch.dtype) -> State:
        state = {}
        name, count = c_char_p(), c_size_t()
        where = (self._handle, c_size_t(index))
        for place in itertools.count():
            _call(_lib.opt_state_at, *where, c_size_t(place), byref(name), byref(count))
            if name.value is None:
                break
            values = torch.empty(count.value, dtype=dtype if place else torch.float64)
            data = c_void_p(values.data_ptr())
            _call(_lib.opt_read_state, *where, name, data, _TYPES[values.dtype], count)
            state[name.value.decode()] = values
        return state

    def write_state(self, index: int, state: State) -> None:
        for name, value in state.items():
            values = torch.as_tensor(value, dtype=torch.float64, device="cpu").contiguous()
            data = (c_void_p(values.data_ptr()), _TYPES[values.dtype], c_size_t(values.numel()))
            _call(_lib.opt_write_state, self._handle, c_size_t(index), name.encode(), *data)

    def scheduled_options(self, group: dict[str, Any]) -> dict[str, float]:
        options = {}
        value = c_double()
        where = (self._handle, group["name"].encode())
        for name in _option_names(group["rule"]):
            _call(_lib.opt_get_scheduled, *where, name.encode(), byref(value))
            options[name] = value.value
        return options

    def save(self, path: Path, step: int) -> None:
        _call(_lib.opt_set_step, self._handle, c_uint64(step))
        _call(_lib.opt_save, self._handle, os.fsencode(path))

    def load(self, path: Path) -> None:
        _call(_lib.opt_load, self._handle, os.fsencode(path))


def _placeholder(shape: Sequence[int], is_double: bool) -> torch.Tensor:
    return torch.empty(shape, dtype=torch.float64 if is_double else torch.float32)


def _our_options(rule: str, group: dict[str, Any], names: Sequence[str]) -> dict[str, Any]:
    options: dict[str, Any] = {"rule": rule}
    for name in set(names) - _HOW_TORCH_COMPUTES:
        if name not in group:
            raise ValueError(f"this is not the state of {rule}: it has no option {name!r}")
        value = group[name]
        if isinstance(value, tuple | list):
            options |= {ours: item or 0 for ours, item in zip(_TUPLES[name], value, strict=True)}
        elif name == "adjust_lr_fn":
            if value not in (None, *_ADJUSTMENTS):
                raise ValueError(f"optstep has no adjust_lr_fn {value!r}")
            options[name] = _ADJUSTMENTS.index(value or "original")
        else:
            options[name] = value
    if rule in ("adam", "adamw") and options.pop("decoupled_weight_decay", False):
        options["rule"] = "adamw"
    return options


def _our_state(theirs: State) -> State:
    state = {name: value for name, value in theirs.items() if value is not None}
    if state:
        state.setdefault("step", torch.tensor(1))  # a buffer shows that the first step is over
    if "grad_avg" in state:
        variance = state.pop("square_avg").double() - state["grad_avg"].double().square()
        state["variance"] = variance.clamp(min=0)
    return state


def to_optstep(optimizer: torch.optim.Optimizer, path: Path) -> None:
    """Writes a checkpoint.

    Tensors are named by the groups' "param_names" and groups by their "name"; without those they
    are "0", "1" and so on.
    """
    rule = type(optimizer).__name__.lower()
    if _CLASSES.get(rule) is not type(optimizer):
        raise ValueError(f"cannot convert {type(optimizer)}; these work: {', '.join(_CLASSES)}")
    groups, states = [], []
    for group in optimizer.param_groups:
        params = group["params"]
        states += [_our_state(optimizer.state.get(param, {})) for param in params]
        groups.append(
            _our_options(rule, group, list(optimizer.defaults))
            | {key: group[key] for key in ("name", "param_names") if key in group}
            | {"params": [_placeholder(p.shape, p.dtype == torch.float64) for p in params]}
        )
    converter = _Converter(groups)
    for index, state in enumerate(states):
        converter.write_state(index, state)
    converter.save(path, max(int(state.get("step", 0)) for state in states))


def _records(metadata: dict[str, str], kind: str) -> dict[str, dict[str, str]]:
    """The fields of each group or tensor, by name, in the order of the handle that was saved."""
    prefix = f"optstep.{kind}/"
    records = {
        key.removeprefix(prefix): dict(field.split("=") for field in text.split())
        for key, text in metadata.items()
        if key.startswith(prefix)
    }
    return dict(sorted(records.items(), key=lambda item: int(item[1]["id"])))


def _open(path: Path) -> _Converter:
    with safe_open(path, "pt") as file:
        metadata = file.metadata() or {}
        keys = file.keys()
        doubles = {
            key.partition("/")[2] for key in keys if file.get_slice(key).get_dtype() == "F64"
        }
    groups: dict[str, dict[str, Any]] = {
        fields["id"]: {"name": name, "rule": fields["rule"], "params": [], "param_names": []}
        for name, fields in _records(metadata, "group").items()
    }
    if not groups:
        raise ValueError(f"{path} is not an optstep checkpoint")
    for name, fields in _records(metadata, "tensor").items():
        shape = [int(extent) for extent in fields["shape"].split(",") if extent]
        groups[fields["group"]]["params"].append(_placeholder(shape, name in doubles))
        groups[fields["group"]]["param_names"].append(name)
    converter = _Converter(list(groups.values()))
    converter.load(path)

    left = [name for name in ("clip_norm", "clip_value", "ema_decay", "swa") if converter.get(name)]
    left += ["loss_scale"] * (converter.get("loss_scale") != 1)
    left += ["schedules"] * any(key.startswith("optstep.schedule/") for key in metadata)
    left += ["master weights"] * any(key.startswith("master/") for key in keys)
    if left:
        warnings.warn(f"torch.optim has no place for these: {', '.join(left)}", stacklevel=3)
    return converter


def _their_options(ours: dict[str, float], rule: str, defaults: dict[str, Any]) -> dict[str, Any]:
    options = dict(defaults)
    ours.setdefault("decoupled_weight_decay", rule == "adamw")
    for name, default in defaults.items():
        if isinstance(default, tuple):
            options[name] = tuple(ours.pop(part) for part in _TUPLES[name])
        elif name in ours:
            value = ours.pop(name)
            options[name] = bool(value) if isinstance(default, bool) else value
    if rule == "adafactor":
        options["eps"] = (options["eps"][0] or None, options["eps"][1])
    if rule == "muon":
        options["ns_steps"] = int(options["ns_steps"])
        options["adjust_lr_fn"] = _ADJUSTMENTS[int(options["adjust_lr_fn"])]
    ours.pop("decoupled_weight_decay", None)
    for name, value in ours.items():
        if value != {"beta1_decay": 1, "state_bits": 32}.get(name, 0):
            raise ValueError(f"torch's {rule} has no option {name}, which is {value} here")
    return options


def _their_state(ours: State, rule: str, shape: torch.Size) -> State:
    if ours["step"] == 0 and rule != "adagrad":  # which alone has state from the start
        return {}
    shapes = {"row_var": (*shape[:-1], 1), "col_var": (*shape[:-2], 1, *shape[-1:])}
    shapes |= dict.fromkeys(("step", "mu_product", "eta", "mu"), ())
    left_out = {"average", "average_count"} | ({"step"} if rule in _WITHOUT_STEP else set())
    state = {k: v.reshape(shapes.get(k, shape)) for k, v in ours.items() if k not in left_out}
    if "step" in state:
        state["step"] = state["step"].to(torch.get_default_dtype())
    if "grad_avg" in state:
        state["square_avg"] = state.pop("variance") + state["grad_avg"].square()
    return state


def to_torch(path: Path) -> dict[str, Any]:
    """Returns the `state_dict` for a torch optimizer with the same groups, in the same order.

    Options have the values that their schedules give the next step.
    """
    converter = _open(path)
    rules = {group["rule"] for group in converter.param_groups}
    rule = "adam" if rules == {"adam", "adamw"} else " with ".join(sorted(rules))
    if rule not in _CLASSES:
        raise ValueError(f"torch.optim has no optimizer for {rule}")
    defaults = _CLASSES[rule]([torch.empty(1, 1)]).defaults
    groups, states = [], list[State]()
    for group in converter.param_groups:
        first = len(states)
        for param in group["params"]:
            ours = converter.read_state(len(states), param.dtype)
            states.append(_their_state(ours, rule, param.shape))
        groups.append(
            _their_options(converter.scheduled_options(group), group["rule"], defaults)
            | {"name": group["name"], "param_names": group["param_names"]}
            | {"params": list(range(first, len(states)))}
        )
    return {"state": {i: state for i, state in enumerate(states) if state}, "param_groups": groups}


def _placeholder_for(name: str, state: State, model: State) -> torch.Tensor:
    """A state_dict has no shapes but those of its arrays."""
    if name in model:
        return _placeholder(model[name].shape, model[name].dtype == torch.float64)
    arrays = [v for k, v in state.items() if k != "step" and isinstance(v, torch.Tensor)]
    if not arrays:
        raise ValueError(f"parameter {name!r} has no state to show its shape; give --model")
    shape = max((array.shape for array in arrays), key=len)
    if "col_var" in state:
        shape = state["row_var"].shape[:-1] + state["col_var"].shape[-1:]
    return _placeholder(shape, any(array.dtype == torch.float64 for array in arrays))


def _read_optimizer(arguments: argparse.Namespace) -> torch.optim.Optimizer:
    saved = torch.load(arguments.source, "cpu", weights_only=True)
    if not isinstance(saved, dict) or "param_groups" not in saved:
        raise ValueError(f"{arguments.source} must hold optimizer.state_dict() and nothing else")
    model = torch.load(arguments.model, "cpu", weights_only=True) if arguments.model else {}
    groups = saved["param_groups"]
    count = sum(len(group["params"]) for group in groups)
    for flag, given, needed in (
        ("names", arguments.names, count),
        ("groups", arguments.groups, len(groups)),
    ):
        if given and len(given) != needed:
            raise ValueError(f"--{flag} needs {needed} names, not {len(given)}")

    placeholders = []
    for place, group in enumerate(groups):
        indices = group["params"]
        if arguments.groups:
            group["name"] = arguments.groups[place]
        if arguments.names or "param_names" not in group:
            group["param_names"] = [
                arguments.names[i] if arguments.names else str(i) for i in indices
            ]
        pairs = zip(group["param_names"], indices, strict=True)
        params = [_placeholder_for(name, saved["state"].get(i, {}), model) for name, i in pairs]
        placeholders.append({"params": params})
    optimizer: torch.optim.Optimizer = _CLASSES[arguments.optimizer](placeholders)
    optimizer.load_state_dict(saved)
    return optimizer


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    commands = parser.add_subparsers(dest="command", required=True)
    forth = commands.add_parser("to-optstep", help="write a checkpoint")
    forth.add_argument("optimizer", type=str.lower, choices=_CLASSES, help="its torch.optim class")
    forth.add_argument("--names", nargs="+", help="the tensors' names, in the optimizer's order")
    forth.add_argument("--groups", nargs="+", help="the groups' names")
    forth.add_argument("--model", type=Path, help="model.state_dict(), for the tensors' shapes")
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
            to_optstep(_read_optimizer(arguments), arguments.destination)
    except (OSError, RuntimeError, ValueError, pickle.UnpicklingError, SafetensorError) as error:
        sys.exit(f"{parser.prog}: {error}")


if __name__ == "__main__":
    main()
