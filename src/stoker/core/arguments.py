"""Checks on users' arguments, with messages that name the argument."""

import math
import numbers
import operator
from collections.abc import Collection
from typing import Any, TypeVar

from stoker.core.errors import ConfigError

T = TypeVar("T")


def integer(name: str, value: Any, least: int | None = None, most: int | None = None) -> int:
    try:
        whole = operator.index(value)
    except TypeError:
        whole = None
    if whole is None or isinstance(value, bool) or not _within(whole, least, most):
        raise ConfigError(f"{name} must be an integer{_bounds(least, most)}, not {value!r}.")
    return whole


def number(name: str, value: Any, least: float | None = None, most: float | None = None) -> float:
    if not isinstance(value, numbers.Real) or not math.isfinite(value) or not _within(float(value), least, most):
        raise ConfigError(f"{name} must be a number{_bounds(least, most)}, not {value!r}.")
    return float(value)


def numbers_of(name: str, value: Any, least: float | None = None, most: float | None = None) -> tuple[float, ...]:
    """One number or several, from a sequence, an array or a tensor."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    return tuple(number(name, item, least, most) for item in (value if isinstance(value, list | tuple) else [value]))


def interval(name: str, value: Any, least: float | None = None, most: float | None = None) -> tuple[float, float]:
    ends = numbers_of(name, value, least, most)
    if len(ends) != 2 or ends[0] > ends[1]:
        raise ConfigError(f"{name} must be (low, high), not {value!r}.")
    return ends[0], ends[1]


def one_of(name: str, value: T, choices: Collection[Any]) -> T:
    if value not in list(choices):
        raise ConfigError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")
    return value


def _within(value: float, least: float | None, most: float | None) -> bool:
    return (least is None or value >= least) and (most is None or value <= most)


def _bounds(least: float | None, most: float | None) -> str:
    if least is None:
        return "" if most is None else f" of at most {most}"
    return f" of at least {least}" if most is None else f" from {least} to {most}"
