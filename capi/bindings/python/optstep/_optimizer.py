"""An optimizer over NumPy arrays, on a handle that owns its state."""

import fnmatch
import functools
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import astuple, dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from . import _listing, _native, _tree
from ._errors import InvalidError, Status
from ._tree import Tree

Array = NDArray[Any]
Checkpoint = str | os.PathLike[str] | bytes

FOREVER = 2**64 - 1
_TYPES = ("float32", "float64", "bfloat16", "float16")  # by opt_type
_ORDERS: Any = "CF"  # by opt_layout
_LOAD_STATE_ONLY, _LOAD_MATCHING = 1, 2


@dataclass(frozen=True)
class Segment:
    """A stretch of a schedule, as `opt_segment`. `start` and `end` multiply the option's value."""

    curve: str
    steps: int
    start: float = 0
    end: float = 0
    power: float = 0
    factor: float = 0
    period: int = 0
    restarts: int = 0
    growth: int = 0


@dataclass(frozen=True)
class SparseRows:
    """A gradient of these rows alone. With `full_size`, `values` has every row of the table."""

    rows: ArrayLike
    values: ArrayLike
    full_size: bool = False


class _Tensor(NamedTuple):
    """`opt_tensor`."""

    name: str
    group: str
    shape: Sequence[int]
    param_type: int
    grad_type: int
    layout: int
    max_sparse_rows: int


class _Group(NamedTuple):
    name: str
    rule: str
    options: dict[str, float]
    match: str | Sequence[str] | Callable[[str, Array], bool]
    max_sparse_rows: int

    @staticmethod
    def of(settings: Mapping[str, Any], name: str, rule: str, shared: dict[str, Any]) -> _Group:
        own = dict(settings)
        name, own_rule = own.pop("name", name), own.pop("rule", rule)
        if "match" not in own:
            raise InvalidError(f"group {name!r} needs `match`, to choose its arrays")
        match, max_sparse_rows = own.pop("match"), own.pop("max_sparse_rows", 0)
        taken = {
            option: value
            for option, value in _listing.numbers(shared, rule).items()
            if own_rule == rule or option in _listing.options(own_rule)
        }
        options = taken | _listing.numbers(own, own_rule)
        return _Group(name, own_rule, options, match, max_sparse_rows)

    def takes(self, name: str, array: Array) -> bool:
        if callable(self.match):
            return self.match(name, array)
        patterns = [self.match] if isinstance(self.match, str) else self.match
        return any(fnmatch.fnmatchcase(name, pattern) for pattern in patterns)


@functools.cache  # NumPy takes a microsecond to name a type
def _type_code(dtype: np.dtype[Any]) -> int | None:
    return _TYPES.index(dtype.name) if dtype.name in _TYPES and dtype.isnative else None


def _type_of(name: str, dtype: np.dtype[Any]) -> int:
    if (code := _type_code(dtype)) is None:
        raise InvalidError(f"{name!r} is of {dtype}, which is none of {', '.join(_TYPES)}")
    return code


def _exported(array: Array) -> Array:
    """NumPy cannot export the bfloat16 of ml_dtypes, so that goes as its bits."""
    return array.view(np.uint16) if array.dtype.kind == "V" else array


def _check_updatable(name: str, array: object) -> Array:
    if not isinstance(array, np.ndarray) or not array.flags.writeable:
        kind = "read-only" if hasattr(array, "__array__") else "not an array"
        raise InvalidError(
            f"{name!r} ({type(array).__name__}) is {kind} to NumPy, but parameters are updated in"
            " place; pass numpy.array() of it"
        )
    if not array.flags.forc:
        raise InvalidError(f"{name!r} is not contiguous: its strides are {array.strides}")
    return array


def _builder_of(checkpoint: Checkpoint) -> _native.Builder:
    builder = _native.Builder()
    if isinstance(checkpoint, bytes):
        builder.read_memory(checkpoint)
    else:
        builder.read_file(checkpoint)
    return builder


def describe_checkpoint(checkpoint: Checkpoint) -> dict[str, tuple[tuple[int, ...], str]]:
    """The shape and type of each tensor, by name. Only the header is read."""
    tensors = (_Tensor(*fields) for fields in _builder_of(checkpoint).tensors())
    return {tensor.name: (tuple(tensor.shape), _TYPES[tensor.param_type]) for tensor in tensors}


class Optimizer:
    """Updates an array, or nested dicts, lists and tuples of arrays, in place.

    An array's name is its path, such as "layers.0.bias". It joins the first of `groups` whose
    `match` takes it, and otherwise the group "default". A `match` is a glob, a list of them, or a
    function of the name and the array. A group may also have a `name`, a `rule`, options and
    `max_sparse_rows`. The other keywords are options of the rule and of the whole optimizer.

    Gradients are cast to `grad_dtype`, which is by default their parameter's.
    """

    def __init__(
        self,
        rule: str,
        params: Tree,
        *,
        groups: Iterable[Mapping[str, Any]] = (),
        max_sparse_rows: int = 0,
        grad_dtype: DTypeLike | None = None,
        **options: Any,
    ) -> None:
        self.params = params
        self._rule = rule
        self._grad_dtype = None if grad_dtype is None else np.dtype(grad_dtype)
        whole = {name: options.pop(name) for name in _listing.options() if name in options}
        self._whole_options = _listing.numbers(whole, None)
        self._shared_options = options
        default = {"match": "*", "max_sparse_rows": max_sparse_rows}
        self._groups = [
            *(_Group.of(group, str(i), rule, options) for i, group in enumerate(groups)),
            _Group.of(default, "default", rule, options),
        ]
        self._tensors = [self._describe(name, array) for name, array in self._leaves().items()]
        used = {tensor.group for tensor in self._tensors}
        for group in self._groups[:-1]:
            if group.name not in used:
                raise InvalidError(f"group {group.name!r} matches no array", Status.NAME)
        self._build()

    def _build(self) -> None:
        builder = _native.Builder()
        for group in self._groups:
            builder.add_group(group.name, group.rule, group.options)
        builder.add_tensors(self._tensors)
        self._handle = builder.build(self._whole_options)
        self._number_tensors()

    def _number_tensors(self) -> None:
        self._indices = {tensor.name: index for index, tensor in enumerate(self._tensors)}
        self._reader = _native.TreeReader(_tree.map_names(self._indices.get, self.params))
        for tensor in self._tensors:
            dtypes = (np.dtype(_TYPES[code]) for code in (tensor.param_type, tensor.grad_type))
            self._reader.add_tensor(tensor, *dtypes)

    def _leaves(self) -> dict[str, Any]:
        return {name: leaf for name, leaf in _tree.flatten(self.params).items() if leaf is not None}

    def _describe(self, name: str, leaf: object) -> _Tensor:
        array = _check_updatable(name, leaf)
        group = next(group for group in self._groups if group.takes(name, array))
        types = (_type_of(name, array.dtype), _type_of(name, self._grad_dtype or array.dtype))
        layout = 0 if array.flags.c_contiguous else 1
        return _Tensor(name, group.name, array.shape, *types, layout, group.max_sparse_rows)

    def _index(self, name: str) -> int:
        if name not in self._indices:
            raise InvalidError(f"no parameter is called {name!r}", Status.NAME)
        return self._indices[name]

    def _checked(self, tensor: _Tensor, leaf: object) -> Array:
        array = _check_updatable(tensor.name, leaf)
        if (
            array.shape != tensor.shape
            or _type_of(tensor.name, array.dtype) != tensor.param_type
            or not array.flags[_ORDERS[tensor.layout]]
        ):
            raise InvalidError(f"{tensor.name!r} has changed its shape, type or order in memory")
        return array

    def _arrays(self) -> list[Array]:
        """The parameters as they are now, in the handle's order."""
        leaves = self._leaves()
        if changed := leaves.keys() ^ self._indices.keys():
            raise InvalidError(f"{min(changed)!r} was added or removed; call update_model()")
        return [self._checked(tensor, leaves[tensor.name]) for tensor in self._tensors]

    def _gradient(self, tensor: _Tensor, param: Array, grad: Any) -> tuple[Any, Any, bool]:
        """The values, rows and `full_size` of an entry."""
        if grad is None:
            return None, None, False
        rows, shape, full_size = None, param.shape, False
        if isinstance(grad, SparseRows):
            if tensor.layout or param.ndim == 0:
                raise InvalidError(f"{tensor.name!r} must have rows in C order to take sparse ones")
            rows, full_size, grad = _row_numbers(grad.rows), grad.full_size, grad.values
            shape = shape if full_size else (len(rows), *shape[1:])
        values = np.asarray(grad)
        if values.shape != shape or values.dtype.kind not in "fiuV":
            raise InvalidError(
                f"the gradient of {tensor.name!r} must be real and of shape {shape}, not"
                f" {values.dtype} of shape {values.shape}"
            )
        values = np.asarray(values, self._grad_dtype or param.dtype, _ORDERS[tensor.layout])
        return _exported(values), rows, full_size

    def _buffers(self, grads: Tree = None) -> _native.Buffers:
        buffers = _native.Buffers(len(self._tensors))
        if self._reader.read(self.params, grads, buffers):
            return buffers
        given = _tree.flatten(grads)
        others = given.keys() - self._indices.keys()
        for name in others:
            if given[name] is not None:
                self._index(name)  # which refuses it
        still_parts = ("",) if grads is None else tuple(f"{name}." for name in others)
        for index, (tensor, param) in enumerate(zip(self._tensors, self._arrays(), strict=True)):
            if tensor.name not in given and not tensor.name.startswith(still_parts):
                raise InvalidError(f"{tensor.name!r} lacks a gradient; give None to leave it out")
            gradient = self._gradient(tensor, param, given.get(tensor.name))
            buffers.set(index, _exported(param), *gradient)
        return buffers

    def _buffer(self, name: str, grad: Any) -> _native.Buffers:
        tensor = self._tensors[self._index(name)]
        param = self._checked(tensor, _tree.leaf_at(self.params, name))
        buffer = _native.Buffers(1)
        buffer.set(0, _exported(param), *self._gradient(tensor, param, grad))
        return buffer

    # Stepping

    def step(self, grads: Tree = None, *, loss: float | None = None) -> None:
        """Takes gradients in the structure of the parameters, or none after `accumulate`.

        A part whose gradient is None stands still. `loss` is for a rule with a line search.
        """
        if grads is None and not self.get("accumulate"):
            raise InvalidError("step() needs gradients")
        buffers = self._buffers(grads)
        if loss is not None:
            self.set("loss", loss)
        self._handle.step(buffers)

    def accumulate(self, grads: Tree, weight: float = 1) -> None:
        """Adds a micro-batch's gradients to a weighted mean. Needs the option `accumulate`."""
        self._handle.accumulate(self._buffers(grads), float(weight))

    def measure(self, name: str, grad: ArrayLike | SparseRows | None) -> None:
        """Begins a step in parts: `measure` each gradient, `update` each array, then `finish`."""
        self._handle.measure(self._index(name), self._buffer(name, grad), 0)

    def update(self, name: str, grad: ArrayLike | SparseRows | None) -> None:
        self._handle.update(self._index(name), self._buffer(name, grad))

    def finish(self) -> None:
        self._handle.finish()

    def discard(self) -> None:
        """Drops what was accumulated or measured."""
        self._handle.discard()

    def eval_params(self) -> Tree:
        """A copy of the weights to evaluate or ship, in the structure of the parameters."""
        weights = [array.copy("K") for array in self._arrays()]
        for index, array in enumerate(weights):
            self._handle.evaluate(index, _exported(array))
        return _tree.map_names(lambda name: weights[self._indices[name]], self.params)

    # Options and schedules

    @property
    def isa(self) -> str:
        """The instruction set in use."""
        return self._handle.isa()

    def get(self, name: str, group: str | None = None) -> float:
        """Reads an option, before any schedule, or a figure such as `grad_norm`."""
        return self._handle.get(name, group)

    def set(self, name: str, value: Any, group: str | None = None) -> None:
        """Sets an option of the optimizer, of one group, or of every group that has it."""
        self._handle.set(name, _listing.number(name, value), group)

    def schedule(
        self, name: str, segments: Iterable[Segment], group: str | None = None, start: int = 0
    ) -> None:
        """Replaces an option's schedule, which begins once `start` steps have been taken."""
        self._handle.set_schedule(name, [astuple(segment) for segment in segments], group, start)

    def scheduled(self, name: str, group: str | None = None) -> float:
        """The value that the next step will use."""
        return self._handle.scheduled(name, group)

    def set_step(self, step: int) -> None:
        """Repositions every schedule."""
        self._handle.set_step(step)

    # State

    def read_state(self, name: str = _tree.ROOT) -> dict[str, Array]:
        """A copy of an array's state as floats, however it is stored."""
        index = self._index(name)
        tensor = self._tensors[index]
        layout = self._handle.state_layout(index, 0) + self._handle.state_layout(index, 1)
        forms = {key: (_TYPES[:2][kind == 1], shape) for key, kind, _, shape in layout if kind < 4}
        state = {}
        for key in self._handle.list_state(index):
            dtype, shape = forms.get(key, ("float32", tensor.shape))
            state[key] = np.empty(shape, dtype, _ORDERS[tensor.layout])
            self._handle.read_state(index, key, state[key])
        return state

    def write_state(self, name: str, key: str, values: ArrayLike) -> None:
        index = self._index(name)
        order = _ORDERS[self._tensors[index].layout]
        self._handle.write_state(index, key, np.asarray(values, np.float64, order))

    def reset(self, name: str | None = None) -> None:
        """Returns the state of one array, or all state, to that of a new optimizer."""
        if name is None:
            self._handle.reset()
        else:
            self._handle.reset_tensor(self._index(name))

    def sync_params(self, name: str | None = None) -> None:
        """Call after editing parameters: averages and other copies start again from them."""
        for index in self._indices.values() if name is None else [self._index(name)]:
            self._handle.sync_params(index)

    # Changing the model

    def add_group(self, group: Mapping[str, Any]) -> None:
        """Adds a group, which has the first choice of the arrays that `update_model` finds."""
        added = _Group.of(group, str(len(self._groups) - 1), self._rule, self._shared_options)
        self._handle.add_group(added.name, added.rule, added.options)
        self._groups.insert(0, added)

    def remove_group(self, name: str) -> None:
        """Removes a group that has no arrays left."""
        if name == "default":
            raise InvalidError('the group "default" takes what no other does, so it stays')
        self._handle.remove_group(name)
        self._groups = [group for group in self._groups if group.name != name]

    def update_model(self) -> None:
        """Takes up the arrays that were added to `params`, and drops those that were removed."""
        leaves = self._leaves()
        if not leaves:
            raise InvalidError("an optimizer needs at least one array")
        added = [self._describe(name, leaves[name]) for name in leaves if name not in self._indices]
        removed = [index for name, index in self._indices.items() if name not in leaves]
        if added:
            self._handle.add_tensors(added)
        if removed:
            self._handle.remove_tensors(removed)
        self._tensors = [tensor for tensor in self._tensors + added if tensor.name in leaves]
        self._number_tensors()

    def remap_rows(self, name: str, sources: ArrayLike) -> None:
        """Gives row i the state of the old row `sources[i]`, or fresh state if that is -1.

        Put the new array in `params` first.
        """
        index, rows = self._index(name), _row_numbers(sources)
        tensor = self._tensors[index]
        if tensor.layout:
            raise InvalidError(f"{name!r} must be in C order to have its rows remapped")
        tensor = tensor._replace(shape=(len(rows), *tensor.shape[1:]))
        after = _native.Buffers(1)
        after.set(0, _exported(self._checked(tensor, _tree.leaf_at(self.params, name))))
        self._handle.remap_rows(index, rows, after)
        self._tensors[index] = tensor
        self._number_tensors()

    # Checkpoints

    def set_note(self, key: str, value: str | None) -> None:
        """Keeps a string in checkpoints. None removes it."""
        self._handle.set_note(key, value)

    def note(self, key: str) -> str:
        return self._handle.note(key)

    def _params_if(self, wanted: bool) -> _native.Buffers:
        return self._buffers() if wanted else _native.Buffers(0)

    def save(self, path: str | os.PathLike[str], *, params: bool = True) -> None:
        """Atomically writes all that an exact resume needs, with the parameters or without."""
        self._handle.save_file(path, self._params_if(params))

    def to_bytes(self, *, params: bool = True) -> bytes:
        """What `save` would write."""
        return self._handle.save_memory(self._params_if(params))

    def load(
        self,
        checkpoint: Checkpoint,
        *,
        params: bool = True,
        state_only: bool = False,
        matching: bool = False,
    ) -> int:
        """Restores a file or its bytes, and returns the number of tensors taken.

        With `state_only`, options, schedules and notes stay. With `matching`, tensors that differ
        are passed over.
        """
        flags = state_only * _LOAD_STATE_ONLY + matching * _LOAD_MATCHING
        if isinstance(checkpoint, bytes):
            return self._handle.load_memory(checkpoint, flags, self._params_if(params))
        return self._handle.load_file(checkpoint, flags, self._params_if(params))

    def __getstate__(self) -> dict[str, Any]:
        kept = {name: self.get(name) for name in ("threads", "check_finite")}
        return vars(self) | {
            "_handle": self.to_bytes(params=False),
            "_reader": None,
            "_whole_options": self._whole_options | kept,
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._build()
        self.load(state["_handle"], params=False)


def _row_numbers(rows: ArrayLike) -> Array:
    numbers = np.asarray(rows)
    if numbers.ndim != 1 or (numbers.size and numbers.dtype.kind not in "iu"):
        raise InvalidError(f"rows must be a list of integers, not {numbers.dtype}{numbers.shape}")
    return np.ascontiguousarray(numbers, np.int64)
