"""The library's checkpoints as state_dicts."""

import json
import os
from typing import Any

import torch

from .. import _listing, _native
from . import _options, _tensors
from ._options import Group
from ._state import OF_GROUP, OF_TENSOR, State, layout_of, torch_shape


class Checkpoint:
    """A file or its bytes, verified and loaded into a handle of its own description."""

    def __init__(self, source: str | os.PathLike[str] | torch.Tensor) -> None:
        builder = _native.Builder()
        if isinstance(source, torch.Tensor):
            builder.read_memory(data := source.cpu().contiguous())
            self.handle = builder.build({})
            self.handle.load_memory(data, 0, _native.Buffers(0))
            header = data[8 : 8 + int.from_bytes(data[:8].tolist(), "little")].numpy().tobytes()
        else:
            builder.read_file(source)
            self.handle = builder.build({})
            self.handle.load_file(source, 0, _native.Buffers(0))
            with open(source, "rb") as file:
                header = file.read(int.from_bytes(file.read(8), "little"))
        self.tensors = builder.tensors()
        self.metadata: dict[str, str] = json.loads(header)["__metadata__"]

    @property
    def has_schedules(self) -> bool:
        return any(key.startswith("optstep.schedule/") for key in self.metadata)

    def state_dict(self) -> dict[str, Any]:
        """For `Optstep`. Options have the values that their schedules give the next step."""
        records = {
            key.removeprefix("optstep.group/"): dict(field.split("=") for field in text.split())
            for key, text in self.metadata.items()
            if key.startswith("optstep.group/")
        }
        names = sorted(records, key=lambda name: int(records[name]["id"]))
        groups = {name: self._group(name, records[name]["rule"]) for name in names}
        states: dict[int, State] = {}
        holds_group_state = set()
        for index, (name, group, shape, *_) in enumerate(self.tensors):
            groups[group]["params"].append(index)
            groups[group]["param_names"].append(name)
            state = self._state(index, torch.Size(shape), OF_TENSOR)
            if state["step"] == 0:
                continue
            if group not in holds_group_state:
                holds_group_state.add(group)
                state |= self._state(index, torch.Size(shape), OF_GROUP)
            states[index] = state
        return {"state": states, "param_groups": list(groups.values())}

    def _group(self, name: str, rule: str) -> Group:
        own = {option: self.handle.scheduled(option, name) for option in _listing.options(rule)}
        group = {"name": name, "rule": rule} | _options.overridden(
            _options.defaults_of(rule), own, rule
        )
        whole = {option: self.handle.get(option, None) for option in _options.whole_keys()}
        group |= {k: v for k, v in whole.items() if v != _listing.options()[k].default}
        if whole["dynamic_loss_scale"]:
            group["loss_scale"] = whole["loss_scale"]
        return group | {
            _options.STEP: self.handle.get("step", None),
            "params": [],
            "param_names": [],
        }

    def _state(self, index: int, shape: torch.Size, owner: int) -> State:
        listed = self.handle.list_state(index)
        state = {}
        for entry in layout_of(self.handle, index, owner):
            if entry.name in listed:
                state[entry.name] = torch.empty(
                    shape if entry.is_opaque else torch_shape(entry, shape),
                    dtype=_tensors.DTYPES[entry.dtype == torch.float64],
                    device="cpu",
                )
                self.handle.read_state(index, entry.name, state[entry.name])
        return state
