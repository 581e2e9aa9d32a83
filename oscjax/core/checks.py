"""Checks of a user's options. Each returns the value in a plain type, or raises `ValueError` with the option's name."""

import difflib
import math
import numbers
from collections.abc import Iterable, Mapping, Sequence
from typing import Any


def nearest(word: str, choices: Iterable[str], prefix: str = "") -> str:
    """The end of a message about a mistyped `word`: the closest of `choices`, or else all of them.

    >>> nearest("tnah", ["relu", "tanh"])
    'Did you mean tanh?'
    """
    choices = list(choices)
    close = difflib.get_close_matches(word, choices, n=1)
    if close:
        return f"Did you mean {prefix}{close[0]}?"
    return f"The choices are {', '.join(prefix + choice for choice in choices) or 'none'}."


def require_choice(what: str, value: str, choices: Iterable[str]) -> None:
    """Raises `ValueError` unless `value` is one of `choices`."""
    choices = list(choices)
    if value not in choices:
        raise ValueError(f"There is no {what} {value!r}. {nearest(str(value), choices)}")


def whole_number(name: str, value: Any, least: int = 1, most: float = math.inf) -> int:
    """`value` as an int from `least` to `most`. A float without a fraction, such as 1e4, counts.

    >>> whole_number("steps", 1e4)
    10000
    """
    is_whole = isinstance(value, numbers.Real) and math.isfinite(value) and value % 1 == 0
    if not is_whole or not least <= value <= most:
        upper_limit = "" if most == math.inf else f" to {most:,}"
        raise ValueError(f"{name} must be a whole number from {least}{upper_limit}, not {value!r}.")
    return int(value)


def positive_number(name: str, value: Any) -> float:
    """`value` as a float that is finite and above zero."""
    if not isinstance(value, numbers.Real) or not 0 < float(value) < math.inf:
        raise ValueError(f"{name} must be positive and finite, not {value!r}.")
    return float(value)


def relative_tolerance(value: Any) -> float:
    """The option `tol` as a float."""
    if not isinstance(value, numbers.Real) or not 0 < float(value) < 1:
        raise ValueError(f"tol is a relative error, so it must be a number between 0 and 1, not {value!r}.")
    return float(value)


def finite_range(name: str, ends: Any, *, may_be_point: bool = False) -> tuple[float, float]:
    """`(low, high)` as finite floats with low < high, or with low <= high if the range `may_be_point`."""
    try:
        low, high = map(float, ends)
    except (TypeError, ValueError):
        raise ValueError(f"The range of {name} must be two plain numbers, low and high, not {ends!r}.") from None
    in_order = low <= high if may_be_point else low < high
    if not (in_order and math.isfinite(high - low)):
        raise ValueError(f"The range of {name} must be finite and run from low to high, not {low:g} to {high:g}.")
    return low, high


def finite_ranges(
    what: str, ranges: Mapping[str, Sequence[float]] | None, *, may_be_point: bool = False
) -> dict[str, tuple[float, float]]:
    """`{name: (low, high)}` with at least one entry, each a `finite_range`."""
    return {name: finite_range(name, ends, may_be_point=may_be_point) for name, ends in _named(what, ranges).items()}


def domain_ranges(domain: Mapping[str, Sequence[float]] | None) -> dict[str, tuple[float, float]]:
    """The same for the domain of a differential equation, whose ends may be infinite."""

    def checked(axis: str, ends: Any) -> tuple[float, float]:
        is_infinite = isinstance(ends, Iterable) and any(isinstance(end, float) and math.isinf(end) for end in ends)
        return open_range(f"The range of {axis}", ends) if is_infinite else finite_range(axis, ends)

    return {axis: checked(axis, ends) for axis, ends in _named("domain", domain).items()}


def _named(what: str, ranges: Mapping[str, Sequence[float]] | None) -> Mapping[str, Sequence[float]]:
    if not isinstance(ranges, Mapping) or not ranges:
        raise ValueError(f"{what} must give a range for each name, such as {{'t': (0, 10)}} or t=0:10.")
    return ranges


def open_range(what: str, ends: Any) -> tuple[float, float]:
    """`(low, high)` as floats with low < high. None stands for an open end, and becomes infinite.

    >>> open_range("window", (2, None))
    (2.0, inf)
    """
    try:
        low, high = ends
        low = -math.inf if low is None else float(low)
        high = math.inf if high is None else float(high)
    except (TypeError, ValueError):
        raise ValueError(
            f"{what} must be a pair (low, high) of numbers, with None for an open end, not {ends!r}."
        ) from None
    if not low < high:
        raise ValueError(f"{what} must run from low to high, not from {low:g} to {high:g}.")
    return low, high
