"""Converts the state of a torch.optim optimizer to an optstep checkpoint, and back.

    python -m optstep.convert to-optstep AdamW optimizer.pt run.safetensors
    python -m optstep.convert to-torch run.safetensors optimizer.pt

optimizer.pt holds `optimizer.state_dict()`.
"""

import argparse
import pickle
import re
import sys
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ..torch import BaseOptimizer, _options, _state
from ..torch._state import State
from . import _CLASSES, StateDict, _placeholder, _save, to_torch

_BUFFERS = ("running_mean", "running_var")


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
