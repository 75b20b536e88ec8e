"""The library's rules and options, and Python's ways of writing their values."""

import functools
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

from . import _native
from ._errors import InvalidError, Status

# Options that torch.optim holds as one tuple.
TUPLES = {
    "betas": ("beta1", "beta2", "beta3"),
    "etas": ("eta_minus", "eta_plus"),
    "step_sizes": ("step_size_min", "step_size_max"),
    "ns_coefficients": ("ns_a", "ns_b", "ns_c"),
    "eps": ("eps1", "eps2"),
}
# Options whose values have names, in the order of their numbers.
CHOICES = {"adjust_lr_fn": ("original", "match_rms_adamw", "spectral_unclamped")}


class Option(NamedTuple):
    help: str
    accepted: str
    default: float
    integer: bool
    creation_only: bool
    read_only: bool
    schedulable: bool


def rules() -> dict[str, str]:
    """Each rule's name, with a line about it."""
    return _native.rules()


@functools.cache
def options(rule: str | None = None) -> Mapping[str, Option]:
    """The options of a group with this rule or, with None, those of a whole optimizer."""
    if rule is not None:
        _native.Builder().add_group("group", rule, {})  # which explains an unknown rule
    return MappingProxyType(
        {
            name: Option(help, accepted, default, *(bool(flags >> bit & 1) for bit in range(4)))
            for name, help, accepted, default, flags in _native.options(rule)
        }
    )


def is_tuple_of(name: str, rule: str) -> bool:
    return name in TUPLES and all(part in options(rule) for part in TUPLES[name][:2])


def number(name: str, value: Any) -> float:
    if isinstance(value, str) and name in CHOICES:
        if value not in CHOICES[name]:
            raise InvalidError(
                f"{name} must be one of {CHOICES[name]}, not {value!r}", Status.VALUE
            )
        return CHOICES[name].index(value)
    try:
        return float(value)
    except TypeError, ValueError, RuntimeError:
        raise InvalidError(f"{name} must be a number, not {value!r}", Status.VALUE) from None


def numbers(given: Mapping[str, Any], rule: str | None) -> dict[str, float]:
    """Options as the library takes them. None stands for the default, and is left out.

    A part of a tuple that is also given by its own name takes that value.
    """
    parts: dict[str, Any] = {}
    for name, value in given.items():
        if value is None:
            continue
        if rule is None or not is_tuple_of(name, rule):
            parts[name] = value
            continue
        names = [part for part in TUPLES[name] if part in options(rule)]
        if not (hasattr(value, "__len__") and 2 <= len(value) <= len(names)):
            raise InvalidError(f"{name} must be ({', '.join(names)}), not {value!r}", Status.VALUE)
        parts = dict(zip(names, value, strict=False)) | parts
    return {name: number(name, value) for name, value in parts.items() if value is not None}
