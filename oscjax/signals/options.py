"""What the caller of `fit` has asked for, checked once."""

import dataclasses
import math
import numbers
from typing import Any

import numpy as np

from oscjax.core.measurements import real_array

MOST_MODES = 40
MOST_DEGREE = 12
MOST_FOUND_MODES, MOST_FOUND_DEGREE = 20, 6  # Where the data decide.


@dataclasses.dataclass(frozen=True)
class Options:
    """The options of `fit`, in the caller's units. None leaves a choice to the data."""

    modes: int | None
    damped: bool | None
    trend: int | None
    frequency_range: tuple[float, float] | None
    frequencies: tuple[float, ...]
    window: tuple[float, float] | None
    robust: bool
    screen: bool  # Whether to leave out glitches and clipped samples.
    onset: bool

    @property
    def degree(self) -> int:
        """The highest degree that the trend may take."""
        return MOST_FOUND_DEGREE if self.trend is None else self.trend

    @property
    def fewest_parameters(self) -> int:
        """The number of parameters in the smallest model that these options allow."""
        modes = max(self.modes or 0, len(self.frequencies))
        return 1 + (self.trend or 0) + modes * (3 + bool(self.damped)) - len(self.frequencies)


def checked(
    modes: Any, damped: Any, trend: Any, frequency_range: Any, frequencies: Any, window: Any, robust: Any, onset: Any
) -> Options:
    """The options in their plain form. Raises `ValueError` for one that makes no sense."""
    fixed = () if frequencies is None else tuple(real_array(frequencies, "frequencies").ravel().tolist())
    if not all(0 < frequency < math.inf for frequency in fixed) or len(set(fixed)) < len(fixed):
        raise ValueError(f"frequencies must be positive, finite and all different, not {list(fixed)}.")
    if len(fixed) > MOST_MODES:
        raise ValueError(f"frequencies holds {len(fixed)} values, but the limit is {MOST_MODES}.")
    modes = _count("modes", modes, MOST_MODES)
    if modes is not None and modes < len(fixed):
        raise ValueError(f"modes={modes} counts the fixed frequencies too, and there are {len(fixed)} of them.")
    for name, value in {"damped": damped, "robust": robust, "onset": onset}.items():
        if value not in (True, False) and (value is not None or name == "onset"):
            raise ValueError(f"{name} must be True or False, not {value!r}.")
    band = _range("frequency_range", frequency_range)
    if band and band[0] < 0:
        raise ValueError(f"frequency_range cannot start below 0, as {band[0]:g} does.")
    return Options(
        modes=modes,
        damped=None if damped is None else bool(damped),
        trend=_count("trend", trend, MOST_DEGREE),
        frequency_range=band,
        frequencies=fixed,
        window=_range("window", window),
        robust=bool(robust),
        screen=robust is None or bool(robust),
        onset=bool(onset) and (damped is None or bool(damped)),
    )


def _count(name: str, value: Any, most: int) -> int | None:
    if value is None:
        return None
    if not isinstance(value, numbers.Integral) or not 0 <= int(value) <= most:
        raise ValueError(f"{name} must be a whole number from 0 to {most}, or None to let the data decide: {value!r}.")
    return int(value)


def _range(name: str, value: Any) -> tuple[float, float] | None:
    if value is None:
        return None
    if np.shape(value) != (2,):
        raise ValueError(f"{name} must be a pair (low, high), not {value!r}.")
    try:
        low, high = (
            -math.inf if value[0] is None else float(value[0]),
            math.inf if value[1] is None else float(value[1]),
        )
    except (TypeError, ValueError):
        raise ValueError(f"The ends of {name} must be numbers or None, not {value!r}.") from None
    if not low < high:
        raise ValueError(f"{name} must run from low to high, not from {low:g} to {high:g}.")
    return (0.0 if value[0] is None and name == "frequency_range" else low), high
