"""How well the data support a fit: a score in units of χ², where lower is better.

    score = n log(misfit) + n / (n - parameters) · Σ penalties

A mode's penalty is what the highest peak of pure noise exceeds once in 200 records. Where neighbouring residuals are
correlated, the misfit is only what each adds to the one before, as for AR(1) noise, so a drift is not taken for modes.
"""

import functools
import math
from typing import Any

import numpy as np

from oscjax.signals.projection import Fit, Mode, limits
from oscjax.signals.recording import Recording, Sampling

_FALSE_ALARMS = 0.005
CORRELATION_PENALTY = 8.0
_MOST_CANCELLATION = 10.0, 3000.0  # The modes' energies over that of their sum, with and without correlated residuals.


def parameter_penalty(count: float) -> float:
    """The χ² that a decay or a term of the trend must gain: 3.2 standard errors, or Schwarz's log n if that is more."""
    return max(10.0, math.log(count))


def trend_penalty(count: float, degree: Any) -> Any:
    """The χ² that a trend must gain. Its first term needs a little more than the others."""
    return degree * parameter_penalty(count) + 3 * (degree > 0)


def is_structured(times: Sampling, count: Any, correlation: Any, peak: Any, frequency: float = 0.0) -> Any:
    """Whether residuals are clearly not white: each follows the one before, or their spectrum has a `peak`, in χ²."""
    return ((count * correlation**2 > 11) & (abs(correlation) > 0.02)) | (peak > mode_penalty(times, frequency) + 3)


def mode_penalty(times: Sampling, frequency: float) -> float:
    """The χ² that a searched mode must gain. It rises past the usual Nyquist frequency, to prefer the lowest alias."""
    low, high = times.band
    usual = min(max(times.nyquist - low, 0.01 * (high - low) if low > times.nyquist else 1.0), high - low)
    excess = (frequency - low) / usual
    penalty = 2 * math.log((3.5 * usual + 1) / _FALSE_ALARMS)
    return penalty + (4 + 3 * math.log(excess) if excess > 1.001 else 0)


def outlying(count: float) -> float:
    """A deviation, in standard deviations, that normal noise seldom reaches in `count` samples."""
    return max(5.0, math.sqrt(2 * math.log(count)) + 1.5)


class Scored:
    """A fit and its scores. `plain` takes the noise to be white, and so does everything else if `white` is set."""

    def __init__(self, fit: Fit, white: bool = False) -> None:
        self.white = white
        self.fit, self.shape, self.count = fit, fit.shape, fit.record.count
        self.spare = self.count - fit.shape.size
        self.floor = self.count * fit.record.rounding**2
        self.variance = (fit.cost + self.floor) / max(self.spare, 1)

    @functools.cached_property
    def plain(self) -> float:
        if not math.isfinite(self.fit.cost):
            return math.inf
        record, (modes, degree, start) = self.fit.record, self.shape
        penalty = trend_penalty(self.count, degree) + 2 * parameter_penalty(self.count) * (start > 0)
        penalty += sum(_penalty(record, mode) for mode in modes)
        misfit = self.count * math.log(self.fit.cost + self.floor)
        return misfit + penalty * self.count / max(self.spare - 1, 0.1)

    @functools.cached_property
    def correlation(self) -> float:
        """That of each residual with the next, if it is clear, else 0."""
        if self.white or self.exact or not math.isfinite(self.fit.cost):
            return 0.0
        r = self.fit.residuals
        value = float(r[1:] @ r[:-1] / (r @ r - (r[0] ** 2 + r[-1] ** 2) / 2))  # Burg's, which the ends do not bias.
        return value if -self.count * math.log1p(1e-15 - value**2) > CORRELATION_PENALTY else 0.0

    @functools.cached_property
    def score(self) -> float:
        if not self.correlation:
            return self.plain
        return self.plain + self.count * math.log1p(1e-15 - self.correlation**2) + CORRELATION_PENALTY

    @property
    def inflation(self) -> float:
        """The most by which correlation raises the noise's spectrum above its mean."""
        return (1 + abs(self.correlation)) / (1 - abs(self.correlation) + 1e-15)

    @functools.cached_property
    def energies(self) -> np.ndarray:
        """Each mode's weighted sum of squares."""
        return (self.fit.parts**2).sum(axis=0)

    @functools.cached_property
    def exact(self) -> bool:
        """Whether the rounding of y and of t explains the residuals."""
        speeds = 2 * np.pi * self.fit.rates[0] + abs(self.fit.rates[1])
        return bool(self.fit.cost <= self.floor + self.fit.record.times.rounding**2 * (self.energies @ speeds**2))

    @property
    def perfect(self) -> bool:
        """Whether the residuals are down to the rounding of the arithmetic itself."""
        return self.exact and self.fit.cost < 1e-20 * self.count

    @property
    def contrived(self) -> bool:
        """Whether modes imitate something else: one lasts a sample or two, or large ones nearly cancel."""
        record = self.fit.record
        low, high = 0.5 * limits(record, self.shape)[:, len(self.shape.modes) :]
        if len(record.y) > 20 and ((self.fit.rates[1] < low) | (self.fit.rates[1] > high)).any():
            return True
        if len(self.shape.modes) < 2:
            return False
        whole = np.sum(self.fit.parts.sum(axis=1) ** 2)
        return bool(self.energies.sum() > _MOST_CANCELLATION[not self.correlation] * whole)


def _penalty(record: Recording, mode: Mode) -> float:
    searched = 0 if mode.fixed else mode_penalty(record.times, mode.frequency) - 5 * mode.real
    if mode.frequency < 0.7 and not (mode.fixed or mode.real):  # It must do better than the parabola that it resembles.
        searched = max(searched, trend_penalty(record.count, 2) + 7)
    return searched + mode.damped * parameter_penalty(record.count)
