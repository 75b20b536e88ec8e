"""What `param_groups` say, in the library's terms."""

import functools
import inspect
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import torch

from .. import _listing
from .._errors import InvalidError, Status

Group = dict[str, Any]

# The handle's count of steps, kept in the groups where results depend on it.
STEP = "optimizer_step"
# What a step changes under dynamic loss scaling, in the order in which it is restored.
SCALER = ("loss_scale", "loss_scale_good_steps")


class GroupOptions(NamedTuple):
    name: str
    rule: str
    values: dict[str, float]
    max_sparse_rows: int
    takes_rows: bool  # otherwise a sparse gradient is made dense


class Options(NamedTuple):
    whole: dict[str, float]
    groups: list[GroupOptions]

    @property
    def averages(self) -> bool:
        return bool(self.whole.get("ema_decay") or self.whole.get("swa"))

    @property
    def scales_dynamically(self) -> bool:
        return bool(self.whole.get("dynamic_loss_scale"))


@functools.cache
def whole_keys() -> tuple[str, ...]:
    """The options of the whole optimizer that a group may hold."""
    settable = (name for name, option in _listing.options().items() if not option.read_only)
    return tuple(name for name in settable if name not in ("external_state", "accumulate", "loss"))


@functools.cache
def group_keys(rule: str) -> tuple[str, ...]:
    """The keys of a group that are options of this rule. Any other is its owner's affair."""
    tuples = [name for name in _listing.TUPLES if _listing.is_tuple_of(name, rule)]
    return (*tuples, *_listing.options(rule))


def check_saved_by(rule: str, saved: Group) -> None:
    """Refuses the group of another kind of optimizer, whose state would be passed over."""
    if "rule" in saved:
        if saved["rule"] != rule and {saved["rule"], rule} != {"adam", "adamw"}:
            raise InvalidError(f"this is the state of {saved['rule']}, not {rule}", Status.MISMATCH)
        return
    # Some of torch's classes lack these, or once did.
    optional = {"weight_decay", "maximize", "decoupled_weight_decay", "amsgrad"}
    originals = [getattr(torch.optim, name) for name in torch.optim.__all__ if name.lower() == rule]
    names = inspect.signature(originals[0]).parameters.keys() if originals else {"rule"}
    for name in sorted(names & {*group_keys(rule), "rule"} - optional - saved.keys()):
        message = f"this is not the state of {rule}: it has no option {name!r}"
        raise InvalidError(message, Status.MISMATCH)


def defaults_of(rule: str) -> Group:
    """Every option of the rule, with `betas` as torch has it."""
    values: Group = {name: option.default for name, option in _listing.options(rule).items()}
    if _listing.is_tuple_of("betas", rule):
        values["betas"] = (values.pop("beta1"), values.pop("beta2"))
    return values


def put(group: Group, name: str, value: Any, rule: str) -> None:
    """Sets an option where the group holds it, which may be by itself or in a tuple."""
    if _listing.is_tuple_of(name, rule) and name not in group and value is not None:
        group.update(_listing.numbers({name: value}, rule))
        return
    for key, parts in _listing.TUPLES.items():
        held = group.get(key) if _listing.is_tuple_of(key, rule) else None
        if held is not None and name in parts[: len(held)]:
            group[key] = tuple(value if a == name else b for a, b in zip(parts, held, strict=False))
            return
    if name == "betas" and value is not None and len(value) == 3 and "beta3" in group:
        value, group["beta3"] = tuple(value[:2]), value[2]
    group[name] = value


def overridden(defaults: Group, given: Mapping[str, Any], rule: str) -> Group:
    merged = dict(defaults)
    for name in sorted(given, key=lambda name: name not in _listing.TUPLES):  # tuples first
        put(merged, name, given[name], rule)
    return merged


def whole_options(groups: list[Group]) -> dict[str, float]:
    first, *others = (
        _listing.numbers({name: group[name] for name in whole_keys() if name in group}, None)
        for group in groups or [{}]
    )
    for other in others:
        for name, _ in sorted(first.items() ^ other.items()):
            raise InvalidError(
                f"{name} belongs to the whole optimizer, so every group must have the same; give"
                " it to the constructor, or change it with set()",
                Status.VALUE,
            )
    return first


def unique(names: Iterable[object]) -> list[str]:
    """The library wants names to differ, where torch does not care."""
    taken: dict[str, None] = {}
    for position, name in enumerate(map(str, names)):
        taken[f"{name}#{position}" if name in taken or not name else name] = None
    return list(taken)


def is_immutable(value: object) -> bool:
    if isinstance(value, tuple):
        return all(map(is_immutable, value))
    return value is None or isinstance(value, int | float | str)
