"""What the caller of `fit` has asked for, checked once."""

import dataclasses
import math
from typing import Any

from oscjax.core.checks import open_range, require_choice, whole_number
from oscjax.core.measurements import real_array

MAX_MODES = 40  # The cost of a search grows with the cube of their number.
MAX_DEGREE = 12  # Higher powers of time lose too many digits in the result's formula.
# The same limits where the data decide. They bound the time that is spent on a signal which is no sum of a few modes.
MAX_CHOSEN_MODES = 20
MAX_CHOSEN_DEGREE = 6


@dataclasses.dataclass(frozen=True)
class FitOptions:
    """The options of `fit`, in the caller's units. None leaves a choice to the data."""

    modes: int | None = None
    damped: bool | None = None
    trend: int | None = None
    frequency_range: tuple[float, float] | None = None
    frequencies: tuple[float, ...] = ()
    window: tuple[float, float] | None = None
    robust: bool = False
    drop_faults: bool = True
    onset: bool = True
    white_noise: bool = False
    is_traced: bool = False

    @property
    def max_degree(self) -> int:
        """The highest degree that the trend may take."""
        return MAX_CHOSEN_DEGREE if self.trend is None else self.trend

    @property
    def may_decay(self) -> bool:
        """Whether modes are allowed to decay or grow."""
        return self.damped is not False

    @property
    def may_vary(self) -> bool:
        """Whether modes may follow `laws`. Not if `modes` and `damped` state the model, or if shapes are fixed."""
        is_stated = self.modes == 0 or (self.modes is not None and self.damped is not None)
        return self.may_decay and not (is_stated or self.is_traced)

    @property
    def min_parameters(self) -> int:
        """The number of parameters in the smallest model that these options allow."""
        modes = max(self.modes or 0, len(self.frequencies))
        per_mode = 4 if self.damped else 3
        return 1 + (self.trend or 0) + modes * per_mode - len(self.frequencies)


def checked_options(
    *,
    modes: Any,
    damped: Any,
    trend: Any,
    frequency_range: Any,
    frequencies: Any,
    window: Any,
    robust: Any,
    onset: Any,
    noise: Any,
) -> FitOptions:
    """The arguments of `fit` in their plain form. Raises `ValueError` for one that makes no sense."""
    require_choice("noise", noise, ("auto", "white"))
    fixed = _fixed_frequencies(frequencies)
    if modes is not None:
        modes = whole_number("modes", modes, 0, MAX_MODES)
        if modes < len(fixed):
            raise ValueError(f"modes={modes} counts the fixed frequencies too, and there are {len(fixed)} of them.")
    damped = None if damped is None else _boolean("damped", damped)
    robust = None if robust is None else _boolean("robust", robust)
    return FitOptions(
        modes=modes,
        damped=damped,
        trend=None if trend is None else whole_number("trend", trend, 0, MAX_DEGREE),
        frequency_range=None if frequency_range is None else _band(frequency_range),
        frequencies=fixed,
        window=None if window is None else open_range("window", window),
        robust=robust is True,
        drop_faults=robust is not False,
        onset=_boolean("onset", onset) and damped is not False,
        white_noise=noise == "white",
    )


def _boolean(name: str, value: Any) -> bool:
    if value not in (True, False):
        raise ValueError(f"{name} must be True or False, not {value!r}.")
    return bool(value)


def _fixed_frequencies(frequencies: Any) -> tuple[float, ...]:
    if frequencies is None:
        return ()
    fixed = tuple(real_array(frequencies, "frequencies").ravel().tolist())
    if not all(0 < frequency < math.inf for frequency in fixed) or len(set(fixed)) < len(fixed):
        raise ValueError(f"frequencies must be positive, finite and all different, not {list(fixed)}.")
    if len(fixed) > MAX_MODES:
        raise ValueError(f"frequencies holds {len(fixed)} values, but the limit is {MAX_MODES}.")
    return fixed


def _band(frequency_range: Any) -> tuple[float, float]:
    """The range of frequencies, whose open lower end is 0."""
    low, high = open_range("frequency_range", frequency_range)
    if low == -math.inf:
        return open_range("frequency_range", (0, high))
    if low < 0:
        raise ValueError(f"frequency_range cannot start below 0, as {low:g} does.")
    return low, high
