"""`optimizer.state[p]` as the arrays that the library works on."""

import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import _native
from .._errors import InvalidError, Status
from . import _tensors
from ._options import GroupOptions

State = dict[str, Any]
OF_TENSOR, OF_GROUP = 0, 1

# Their updates do not depend on the count of steps, except on its being 0.
NEED_NO_STEP = ("sgd", "muon", "rmsprop", "adadelta", "rprop")


class Entry(NamedTuple):
    """A piece of a layout."""

    name: str
    dtype: torch.dtype
    like_param: bool
    shape: list[int]

    @property
    def is_number(self) -> bool:
        return not self.like_param and not self.shape

    @property
    def is_opaque(self) -> bool:
        return self.dtype == torch.uint8


def layout_of(handle: _native.Handle, index: int, owner: int) -> list[Entry]:
    layout = []
    for name, kind, like_param, shape in handle.state_layout(index, owner):
        dtype = _tensors.DTYPES[kind]
        # Interned, since a step finds a key fastest by its identity.
        layout.append(Entry(sys.intern(name), dtype, like_param and dtype != torch.uint8, shape))
    return layout


def torch_shape(entry: Entry, param_shape: torch.Size) -> tuple[int, ...]:
    """The shape that torch.optim gives a piece of state."""
    if entry.name == "row_var":
        return (*param_shape[:-1], 1)
    if entry.name == "col_var":
        return (*param_shape[:-2], 1, param_shape[-1])
    return tuple(param_shape if entry.like_param else entry.shape)


def with_square_avg(state: State) -> State:
    """Centered `rmsprop` keeps the variance, where torch has the mean of the squares."""
    arrays = [state.get("variance"), state.get("grad_avg")]
    if not all(isinstance(array, Tensor) and array.dtype != torch.uint8 for array in arrays):
        return state
    return state | {"square_avg": state["variance"] + _squares(state["grad_avg"])}


def take_square_avg(state: State) -> None:
    """The reverse, in place. A variance beside it is more exact, unless torch has moved on."""
    if state.get("square_avg") is None or state.get("grad_avg") is None:
        return
    square_avg = state.pop("square_avg")
    ours = with_square_avg(state).get("square_avg")
    if ours is None or not torch.equal(_tensors.local(ours), _tensors.local(square_avg)):
        state["variance"] = square_avg - _squares(state["grad_avg"])
        _tensors.plain(state["variance"]).clamp_(min=0)


def _squares(tensor: Tensor) -> Tensor:
    if tensor.is_complex():
        return torch.complex(tensor.real.square(), tensor.imag.square())
    return tensor.square()


@dataclass
class TensorState:
    """Makes, checks and converts the state of one parameter."""

    handle: _native.Handle
    index: int
    name: str
    group: GroupOptions
    param: Tensor
    weights: Tensor  # the real array that the library updates, whose order the state follows

    def arrays(self, state: State, owner: int = OF_TENSOR) -> dict[str, Tensor]:
        """The library's arrays, which are `state`'s own once that has been completed."""
        layout = layout_of(self.handle, self.index, owner)
        if not all(self._fits(entry, state.get(entry.name)) for entry in layout):
            state.update(self._completed(layout, state, owner))
        return {entry.name: _tensors.plain(state[entry.name]) for entry in layout}

    def lend(
        self, arrays: Mapping[str, Tensor], of_group: State, call: Callable[[], object]
    ) -> None:
        """`of_group` holds the group's state, or is empty if first values will do."""
        buffer = _buffer(arrays, OF_TENSOR)
        buffer.set_state(0, OF_GROUP, list(self.arrays(of_group, OF_GROUP).values()))
        self.handle.with_state(self.index, buffer, call)

    def _fits(self, entry: Entry, value: object) -> bool:
        if not isinstance(value, Tensor) or value.layout != torch.strided:
            return False
        array = _tensors.plain(value)
        if array.dtype != entry.dtype or not array.is_cpu:
            return False
        if entry.like_param:
            return array.shape == self.weights.shape and _tensors.in_same_order(array, self.weights)
        return array.shape == torch_shape(entry, self.param.shape) and array.is_contiguous()

    def _empty(self, entry: Entry) -> Tensor:
        if not entry.like_param:
            shape = torch_shape(entry, self.param.shape)
            return torch.empty(shape, dtype=entry.dtype, device="cpu")
        if self.param.is_complex() and entry.dtype not in _tensors.COMPLEX:
            return torch.empty_like(self.weights, dtype=entry.dtype)
        return torch.empty_like(
            self.param,
            dtype=_tensors.COMPLEX[entry.dtype] if self.param.is_complex() else entry.dtype,
            memory_format=(
                torch.contiguous_format if self.weights.is_contiguous() else torch.preserve_format
            ),
        )

    def _completed(self, layout: list[Entry], state: State, owner: int) -> State:
        """What is missing takes its first value, and what has another form is converted."""
        made = {entry.name: self._empty(entry) for entry in layout}
        arrays = {name: _tensors.plain(tensor) for name, tensor in made.items()}
        self.handle.init_state(self.index, _buffer(arrays, owner))
        given = self._given(layout, state) if owner == OF_TENSOR else state
        # Only the library can mark a copy of the weights as taken.
        unfilled = int(given.get("unfilled", 0))
        marks = "unfilled" in made and not made.keys() <= given.keys()
        for entry in layout:
            if (value := given.get(entry.name)) is None or (marks and entry.name == "unfilled"):
                continue
            fits = self._fits(entry, value)
            if (entry.is_opaque and not fits) or (marks and entry.like_param):
                self._write(entry, value, arrays)
            elif not fits:
                arrays[entry.name].copy_(self._values(entry, value))
            if fits:
                made[entry.name] = value
        if marks:
            made["unfilled"].fill_(int(made["unfilled"]) | unfilled)
        return made

    def _given(self, layout: list[Entry], state: State) -> State:
        """The state as it stands, but for what torch.optim records in other ways."""
        names = {entry.name for entry in layout}
        if "variance" in names:
            take_square_avg(state)
        given = {
            name: value for name, value in state.items() if name in names and value is not None
        }
        if self.group.rule == "sgd" and "momentum_buffer" in names - given.keys():
            given.pop("step", None)  # so that the buffer starts from the gradient
        elif given and "step" not in given:
            if self.group.rule not in NEED_NO_STEP:
                message = f"the state of {self.name!r} lacks 'step', which its rule depends on"
                raise InvalidError(message, Status.MISMATCH)
            given["step"] = 1
        return given

    def _write(self, entry: Entry, value: object, arrays: dict[str, Tensor]) -> None:
        dtype = torch.promote_types(self.weights.dtype, torch.float32)
        values = _tensors.arranged_like(self.weights, self._values(entry, value), dtype)
        self.lend(arrays, {}, lambda: self.handle.write_state(self.index, entry.name, values))

    def _values(self, entry: Entry, value: object) -> Tensor:
        """Any form of a piece of state as real numbers, in the shape that the library counts."""
        array = _tensors.plain(
            value if isinstance(value, Tensor) else torch.tensor(value, dtype=torch.float64)
        )
        if array.dtype == torch.uint8:
            return self._decoded(entry.name, array.cpu().contiguous())
        if entry.like_param or entry.is_opaque:
            if array.shape == (shape := tuple(self.weights.shape)):
                return array
        elif array.numel() == torch.Size(shape := torch_shape(entry, self.param.shape)).numel():
            return array.reshape(shape)
        raise InvalidError(
            f"{entry.name} of {self.name!r} has the shape {tuple(array.shape)}, but needs {shape}",
            Status.MISMATCH,
        )

    def _decoded(self, name: str, codes: Tensor) -> Tensor:
        """8-bit state, which a handle of that width must read."""
        builder = _native.Builder()
        builder.add_group("group", self.group.rule, self.group.values | {"state_bits": 8})
        builder.add_tensors([(self.name, "group", self.weights.shape, 0, 0, 0, 0)])
        handle = builder.build({"external_state": 1})
        out = torch.empty(self.weights.shape, dtype=torch.float32, device="cpu")
        narrow = TensorState(handle, 0, self.name, self.group, out, out)
        narrow.lend(narrow.arrays({}) | {name: codes}, {}, lambda: handle.read_state(0, name, out))
        return out


def _buffer(arrays: Mapping[str, Tensor], owner: int) -> _native.Buffers:
    buffer = _native.Buffers(1)
    buffer.set_state(0, owner, list(arrays.values()))
    return buffer
