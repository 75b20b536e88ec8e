"""optstep as a torch.optim.Optimizer, through ctypes. Copy this file into your project.

It needs liboptstep.so.1 where the system's loader looks, or in LD_LIBRARY_PATH.
"""

import ctypes
import itertools
import weakref
from collections.abc import Callable
from ctypes import byref, c_char_p, c_double, c_int32, c_size_t, c_uint32, c_void_p, sizeof
from typing import Any

import torch
from torch.optim.optimizer import ParamsT


class OptstepError(RuntimeError):
    """The library refused a call, and changed nothing."""


class _Option(ctypes.Structure):
    _fields_ = (("name", c_char_p), ("value", c_double))


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("name", c_char_p),
        ("group", c_char_p),
        ("shape", ctypes.POINTER(c_size_t)),
        ("rank", c_size_t),
        ("param_type", c_int32),
        ("grad_type", c_int32),
        ("layout", c_int32),
        ("max_sparse_rows", c_size_t),
    )


class _Buffers(ctypes.Structure):
    _fields_ = (
        ("params", c_void_p),
        ("param_count", c_size_t),
        ("grads", c_void_p),
        ("grad_count", c_size_t),
        ("param_type", c_int32),
        ("grad_type", c_int32),
        ("rows", c_void_p),
        ("row_count", c_size_t),
    )


_TYPES = {torch.float32: 0, torch.float64: 1, torch.bfloat16: 2, torch.float16: 3}
_NOT_OPTIONS = {"params", "param_names", "rule", "name", "max_sparse_rows"}
_NO_BUFFERS = (None, c_size_t(0), c_size_t(sizeof(_Buffers)))
_lib = ctypes.CDLL("liboptstep.so.1")
_lib.opt_option_at.restype = ctypes.POINTER(c_char_p)  # the name is the first field


def _call(function: Any, *arguments: object) -> None:
    error = ctypes.create_string_buffer(256)
    if function(*arguments, error):
        raise OptstepError(error.value.decode(errors="replace"))


def _option_names(rule: str | None) -> list[str]:
    """The options of a group with this rule, or with None those of the whole optimizer."""
    infos = (_lib.opt_option_at(rule and rule.encode(), c_size_t(i)) for i in itertools.count())
    return [info[0].decode() for info in itertools.takewhile(bool, infos)]


def _option_list(options: dict[str, Any]) -> tuple[object, c_size_t]:
    pairs = [_Option(name.encode(), float(value)) for name, value in options.items()]
    return (_Option * len(pairs))(*pairs), c_size_t(len(pairs))


def _group_options(group: dict[str, Any]) -> dict[str, Any]:
    """A parameter group's settings under the library's names."""
    options = {name: value for name, value in group.items() if name not in _NOT_OPTIONS}
    if "betas" in options:
        beta1, beta2 = options.pop("betas")
        return {"beta1": beta1, "beta2": beta2} | options
    return options


def _type_of(tensor: torch.Tensor) -> int:
    if not tensor.is_cpu or tensor.dtype not in _TYPES or not tensor.is_contiguous():
        raise ValueError(
            "optstep needs contiguous CPU tensors of float32, float64, bfloat16 or float16, not"
            f" {tensor.dtype} on {tensor.device} with strides {tensor.stride()}"
        )
    return _TYPES[tensor.dtype]


def _point_at(param: torch.Tensor, buffers: _Buffers) -> tuple[int, object]:
    """Describes a parameter and any kind of gradient.

    Returns the size in bytes of a gradient that could take this one's place by its address alone
    (or -1), and whatever must outlive the step.
    """
    buffers.param_type = buffers.grad_type = _type_of(param)
    buffers.param_count = param.numel()
    buffers.params = param.data_ptr()
    buffers.grads, buffers.grad_count, buffers.rows, buffers.row_count = None, 0, None, 0
    if (grad := param.grad) is None:
        return -1, None
    rows = None
    if grad.is_sparse:
        # Not coalesced: the library sums duplicate rows itself.
        rows, grad = grad._indices()[0].contiguous(), grad._values()
        buffers.rows, buffers.row_count = rows.data_ptr(), rows.numel()
    grad = grad.contiguous()
    buffers.grad_type, buffers.grad_count = _type_of(grad), grad.numel()
    buffers.grads = grad.data_ptr()
    return grad.nbytes if rows is None else -1, (rows, grad)


# A tensor's index, itself and, as last seen, its address and its gradient's size and type.
_Entry = tuple[int, torch.Tensor, int, int, torch.dtype | None]


def _unseen(index: int, param: torch.Tensor) -> _Entry:
    return index, param, -1, -1, None


class Optstep(torch.optim.Optimizer):
    """Updates CPU parameters in place with any of the library's rules.

    `options` are those of the rule and of the whole optimizer, such as `lr` and `clip_norm`;
    `betas` stands for `beta1` and `beta2`. A parameter group may have its own options, `rule`
    and `name`. For sparse gradients it needs `max_sparse_rows`, the most indices in a step.
    """

    def __init__(self, params: ParamsT, rule: str = "adamw", **options: Any) -> None:
        shared = {name: options.pop(name) for name in _option_names(None) if name in options}
        self._handle = c_void_p()
        super().__init__(params, {"rule": rule, **options})
        self._build(shared)
        weakref.finalize(self, _lib.opt_destroy, self._handle)
        self._read_groups()
        # Schedulers that cycle momentum look for "betas" or "momentum" here.
        self.defaults |= {k: v for k, v in self.param_groups[0].items() if k not in _NOT_OPTIONS}

        tensors = [param for group in self.param_groups for param in group["params"]]
        self._table = (_Buffers * len(tensors))()
        self._entries = [_unseen(index, param) for index, param in enumerate(tensors)]
        # The field `grads` of every tensor. This is several times as quick to write as ctypes.
        words = memoryview(self._table).cast("B").cast("P")
        word = sizeof(c_void_p)
        self._grad_addresses = words[_Buffers.grads.offset // word :: sizeof(_Buffers) // word]
        self._error = ctypes.create_string_buffer(256)
        self._step_arguments = (
            c_void_p.from_param(self._handle.value),
            byref(self._table),
            c_size_t.from_param(len(tensors)),
            c_size_t.from_param(sizeof(_Buffers)),
            byref(self._error),
        )

    def _build(self, shared: dict[str, Any]) -> None:
        builder = c_void_p()
        _call(_lib.opt_builder_create, byref(builder))
        try:
            numbers = itertools.count()
            for index, group in enumerate(self.param_groups):
                name, rule = group.setdefault("name", str(index)).encode(), group["rule"].encode()
                options = _option_list(_group_options(group))
                _call(_lib.opt_builder_add_group, builder, name, rule, *options)
                names = group.get("param_names") or [str(next(numbers)) for _ in group["params"]]
                for param_name, param in zip(names, group["params"], strict=True):
                    tensor = _Tensor(
                        name=param_name.encode(),
                        shape=(c_size_t * param.dim())(*param.shape),
                        rank=param.dim(),
                        param_type=_type_of(param),
                        grad_type=_type_of(param),
                        max_sparse_rows=group.get("max_sparse_rows", 0),
                    )
                    size = c_size_t(sizeof(tensor))
                    _call(_lib.opt_builder_add_tensor, builder, byref(tensor), size)
            _call(_lib.opt_builder_build, builder, *_option_list(shared), byref(self._handle))
        finally:
            _lib.opt_builder_destroy(builder)

    def _read_groups(self) -> None:
        """Shows every option's value in `param_groups`."""
        for group in self.param_groups:
            group |= {name: self.get(name, group["name"]) for name in _option_names(group["rule"])}
            if "beta1" in group and "beta2" in group:
                group["betas"] = (group.pop("beta1"), group.pop("beta2"))
        self._known_groups = [dict(group) for group in self.param_groups]

    def _write_groups(self) -> None:
        """Passes on what a scheduler or the user has changed in `param_groups`."""
        for group, known in zip(self.param_groups, self._known_groups, strict=True):
            options = _group_options(group)
            before = _group_options(known)
            for name in options.keys() & before.keys():  # schedulers add keys of their own
                if options[name] != before[name]:
                    self.set(name, options[name], known["name"])
        self._known_groups = [dict(group) for group in self.param_groups]

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        if self._handle:
            raise ValueError("give every group at creation; one can wait with frozen=True")
        super().add_param_group(param_group)

    def get(self, name: str, group: str | None = None) -> float:
        """Reads an option, such as `grad_norm`, `loss_scale` or `skipped`."""
        value = c_double()
        _call(
            _lib.opt_group_get, self._handle, group and group.encode(), name.encode(), byref(value)
        )
        return value.value

    def set(self, name: str, value: float, group: str | None = None) -> None:
        """Sets an option of the whole optimizer. Change those of a group in `param_groups`."""
        _call(
            _lib.opt_group_set,
            self._handle,
            group and group.encode(),
            name.encode(),
            c_double(value),
        )

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = None
        if closure is not None:
            with torch.enable_grad():
                loss = closure()
        if self.param_groups != self._known_groups:
            self._write_groups()
        held = []
        grad_addresses = self._grad_addresses
        for index, param, address, grad_bytes, dtype in self._entries:
            grad = param.grad
            # Usually nothing but the address of a dense gradient changes between steps.
            if (
                grad is not None
                and grad.is_contiguous()
                and grad.nbytes == grad_bytes
                and grad.dtype is dtype
                and param.data_ptr() == address
                and param.is_contiguous()
            ):
                grad_addresses[index] = grad.data_ptr()
            else:
                self._entries[index] = _unseen(index, param)  # in case this raises
                dense_bytes, temporaries = _point_at(param, self._table[index])
                grad_dtype = None if grad is None else grad.dtype
                self._entries[index] = (index, param, param.data_ptr(), dense_bytes, grad_dtype)
                held.append(temporaries)
        if _lib.opt_step_tensors(*self._step_arguments):
            raise OptstepError(self._error.value.decode(errors="replace"))
        return loss

    def eval_params(self) -> list[torch.Tensor]:
        """The weights to evaluate or ship, such as the average that `ema_decay` keeps."""
        weights = [param.detach().clone() for _, param, *_ in self._entries]
        for index, weight in enumerate(weights):
            data, count = c_void_p(weight.data_ptr()), c_size_t(weight.numel())
            where = (self._handle, c_size_t(index))
            _call(_lib.opt_eval_tensor, *where, data, data, _type_of(weight), count)
        return weights

    def state_dict(self) -> dict[str, Any]:
        """The parameter groups and, under "optstep", the bytes of the library's checkpoint."""
        self._write_groups()
        size = c_size_t()
        _call(_lib.opt_save_memory, self._handle, None, size, byref(size), *_NO_BUFFERS)
        checkpoint = torch.empty(size.value, dtype=torch.uint8)
        data = c_void_p(checkpoint.data_ptr())
        _call(_lib.opt_save_memory, self._handle, data, size, byref(size), *_NO_BUFFERS)
        return super().state_dict() | {"optstep": checkpoint}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if "optstep" not in state_dict:
            raise ValueError("this state_dict is another optimizer's: it has no 'optstep' entry")
        checkpoint = state_dict["optstep"].cpu().contiguous()
        data, size = c_void_p(checkpoint.data_ptr()), c_size_t(checkpoint.nbytes)
        _call(_lib.opt_load_memory, self._handle, data, size, c_uint32(0), *_NO_BUFFERS, None)
        super().load_state_dict(state_dict)
        self._read_groups()
