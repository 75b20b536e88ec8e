"""A step on sharded parameters, whose norm and refusal are those of all ranks together."""

import contextlib
import math
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import torch
import torch.distributed

from .. import _native
from .._errors import NonFiniteError, OptstepError, Status
from ._plan import Plan, Slot


def _global_norm(plan: Plan, buffers: _native.Buffers) -> float:
    """Raises on every rank if any rank refuses a gradient."""
    # Tensors that are divided alike share a collective.
    alike: dict[Any, list[Slot]] = defaultdict(list)
    for slot in plan.described:
        whole = tuple(each.is_replicate() for each in getattr(slot.param, "placements", ()))
        alike[getattr(slot.param, "device_mesh", None), whole].append(slot)

    refusal: OptstepError | None = None
    total = torch.zeros(2, dtype=torch.float64, device="cpu")  # of squares, and of refusals
    for (mesh, whole), slots in alike.items():
        sums = torch.zeros_like(total)
        try:
            for slot in slots:
                plan.handle.measure(slot.index, buffers, slot.index)
            sums[0] = plan.handle.get("grad_norm", None)
            sums[0].square_()
        except OptstepError as error:
            refusal = refusal or error
        finally:
            plan.handle.discard()
        sums[1] = refusal is not None
        for dimension, is_replicated in enumerate(whole):
            torch.distributed.all_reduce(sums, group=mesh.get_group(dimension))
            sums[0] /= mesh.size(dimension) if is_replicated else 1
        total += sums
    squares, refusals = total.tolist()
    if refusals:
        raise refusal or NonFiniteError("another rank refused its gradient", Status.NONFINITE)
    return math.sqrt(squares)


@contextlib.contextmanager
def _options_set(handle: _native.Handle, **options: float) -> Iterator[None]:
    before = {name: handle.get(name, None) for name in options}
    try:
        for name, value in options.items():
            handle.set(name, value, None)
        yield
    finally:
        for name, value in before.items():
            handle.set(name, value, None)


def step(plan: Plan, buffers: _native.Buffers) -> float:
    """Returns the gradient's norm, or NaN if nothing called for it."""
    handle = plan.handle
    if plan.options.scales_dynamically:
        raise OptstepError("dynamic_loss_scale cannot span ranks; use torch.amp.GradScaler")
    clip_norm = handle.get("clip_norm", None)
    if not clip_norm and not handle.get("check_finite", None):
        handle.step(buffers)
        return math.nan
    norm = _global_norm(plan, buffers)
    # The step divides by the loss scale, which so does the clipping alike on every rank.
    scale = handle.get("loss_scale", None) * (max(1, norm / clip_norm) if clip_norm else 1)
    with _options_set(handle, clip_norm=0, check_finite=0, loss_scale=scale):
        handle.step(buffers)
    return norm
