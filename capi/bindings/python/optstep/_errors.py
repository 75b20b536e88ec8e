"""The library's statuses as exceptions."""

from enum import IntEnum


class Status(IntEnum):
    """`OPT_ERR_*` of opt.h."""

    ARGUMENT = 1
    NAME = 2
    VALUE = 3
    NONFINITE = 4
    MEMORY = 5
    SEQUENCE = 6
    UNSUPPORTED = 7
    IO = 8
    CORRUPT = 9
    VERSION = 10
    MISMATCH = 11
    INTERNAL = 12


class OptstepError(RuntimeError):
    """A call was refused, and changed nothing."""

    def __init__(self, message: str, status: Status = Status.UNSUPPORTED) -> None:
        super().__init__(message)
        self.status = status


class InvalidError(OptstepError, ValueError):
    """A name, a value or an array was wrong."""

    def __init__(self, message: str, status: Status = Status.ARGUMENT) -> None:
        super().__init__(message, status)


class NonFiniteError(OptstepError):
    """A gradient held a NaN or an Inf. Training can go on with the next batch."""


def error_for(status: int, message: bytes) -> OptstepError:
    """What the extension raises for a failed call."""
    kind = OptstepError
    if status in (Status.ARGUMENT, Status.NAME, Status.VALUE, Status.MISMATCH):
        kind = InvalidError
    elif status == Status.NONFINITE:
        kind = NonFiniteError
    return kind(message.decode(errors="replace"), Status(status))
