"""torch's kinds of tensor, as the plain real arrays that the library takes."""

from typing import Any

import torch
from torch import Tensor

from .._errors import InvalidError

DTYPES = (torch.float32, torch.float64, torch.bfloat16, torch.float16, torch.uint8)  # by opt_type
_REAL = {torch.complex64: torch.float32, torch.complex128: torch.float64}
_REAL[torch.complex32] = torch.float16
COMPLEX = {torch.float32: torch.complex64, torch.float64: torch.complex128}


def real_dtype(dtype: torch.dtype) -> torch.dtype:
    return _REAL.get(dtype, dtype)


def is_distributed(tensor: Tensor) -> bool:
    return hasattr(tensor, "device_mesh")


def local(tensor: Any) -> Tensor:
    """This rank's part of a DTensor, or any other tensor itself."""
    if is_distributed(tensor):
        tensor = tensor.to_local()
    part: Tensor = tensor.wait() if hasattr(tensor, "wait") else tensor  # a pending collective
    return part


def plain(tensor: Tensor) -> Tensor:
    """A real view of the tensor's memory on this rank. An ordinary tensor is its own."""
    tensor = local(tensor)
    return torch.view_as_real(tensor) if tensor.is_complex() else tensor


def objection(param: Tensor) -> str | None:
    """Why the library cannot update this parameter, if it cannot."""
    if torch.nn.parameter.is_lazy(param):
        return "has no shape until its module has run"
    if not param.is_cpu:
        return f"is on {param.device}, but optstep updates tensors on the CPU alone"
    if real_dtype(param.dtype) not in DTYPES[:4]:
        return f"is of {param.dtype}, but optstep takes float32, float64, bfloat16 and float16"
    dispatch: object = type(local(param)).__torch_dispatch__
    if param.layout != torch.strided or dispatch is not Tensor.__torch_dispatch__:
        return f"is a {type(param).__name__} of layout {param.layout}, and no plain array"
    return None


def in_same_order(tensor: Tensor, other: Tensor) -> bool:
    """Whether two tensors of one shape lie alike in memory."""
    strides = zip(tensor.shape, tensor.stride(), other.stride(), strict=True)
    return tensor.numel() == 0 or all(extent == 1 or a == b for extent, a, b in strides)


def is_dense(tensor: Tensor) -> bool:
    return tensor.is_contiguous() or in_same_order(tensor, torch.empty_like(tensor, device="meta"))


def arranged_like(model: Tensor, tensor: Tensor, dtype: torch.dtype) -> Tensor:
    """The tensor with this type and the strides of `model`, copied only if it must be."""
    if tensor.dtype == dtype and tensor.is_cpu and in_same_order(tensor, model):
        return tensor.resolve_neg()
    return torch.empty_like(model, dtype=dtype).copy_(tensor)


def dense_gradient(name: str, param: Any, grad: Any) -> Tensor:
    if is_distributed(param) and grad.placements != param.placements:
        grad = grad.redistribute(placements=param.placements)
    if grad.shape != param.shape:
        raise InvalidError(f"{name!r} has the shape {param.shape}, but its gradient {grad.shape}")
    if grad._is_zerotensor():  # as that of `sgn`, which has no memory
        grad = torch.zeros_like(grad)
    return plain(local(grad if grad.layout == torch.strided else grad.to_dense()).resolve_conj())


def sparse_gradient(grad: Tensor) -> tuple[Tensor, Tensor]:
    """The values and rows, with all sparse dimensions taken as one. The library sums duplicates."""
    rows, *others = grad._indices()
    for extent, indices in zip(grad.shape[1:], others, strict=False):
        rows = rows * extent + indices
    return plain(grad._values().resolve_conj()).contiguous(), rows.contiguous()
