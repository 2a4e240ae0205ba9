"""The errors that a user can cause, and the checks on settings that raise them."""

import math
from collections.abc import Collection
from numbers import Integral, Real


class HotloopError(Exception):
    """Base of every error that a user can cause and mend."""


class InputError(HotloopError, ValueError):
    """Data or a setting is not acceptable."""


class FileError(HotloopError, OSError):
    """A file cannot be read or written."""


class DeviceError(HotloopError, RuntimeError):
    """The requested device cannot be used."""


class DivergedError(HotloopError, FloatingPointError):
    """The loss stopped being a finite number."""


class OutOfMemoryError(HotloopError, MemoryError):
    """The work does not fit in the device's memory."""


def require_integer(name: str, value: object, least: int = 1) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        rule = "a positive integer" if least == 1 else f"an integer of at least {least}"
        raise InputError(f"{name} must be {rule}, got {value!r}.")


def require_number(name: str, value: object, *, positive: bool = False, below: float = math.inf) -> None:
    """Accepts a finite number from zero (excluded if `positive`) up to but not including `below`."""
    number = float(value) if isinstance(value, Real) and not isinstance(value, bool) else math.nan
    if not 0 <= number < below or (positive and number == 0):
        rule = ("above 0" if positive else "at least 0") + (f" and below {below:g}" if below < math.inf else "")
        raise InputError(f"{name} must be a number {rule}, got {value!r}.")


def require_choice(name: str, value: object, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{name} must be one of {', '.join(map(repr, choices))}, got {value!r}.")
