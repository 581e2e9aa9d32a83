"""Where a quiet stretch ends and the ringing begins. An onset is the index of the first ringing sample; 0 is none."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from oscjax.core.arrays import TINY
from oscjax.signals.projection import Projection
from oscjax.signals.scaling import ScaledSignal

_MIN_QUIET_SAMPLES = 2  # One alone is an outlier.
_MIN_SAMPLES_FOR_VARIANCE = 3
_MIN_RINGING_SAMPLES = 10
_MIN_RISE_GAIN = 16.0  # In χ². A false guess costs a second search.
_MIN_VARIANCE_RATIO = 1.3  # Of the ringing to the quiet stretch. A fall in variance is a decay, not an onset.
_VARIANCE_FLOOR = 1e-6  # Of the whole variance, so that a few equal samples are not infinitely quiet.
_MIN_NEW_ONSET_GAIN = 10.0  # In χ²: half an onset's penalty, as refining will gain more.


class _Rise(NamedTuple):
    gain: float
    onset: int


def first_guess(signal: ScaledSignal, degree: int) -> int:
    """The sample at which the variance most clearly rises, with or without a trend of this degree."""
    if len(signal.y) < 2 * _MIN_RINGING_SAMPLES:
        return 0
    weights = signal.weights**2
    basis = signal.polynomials[: degree + 1]
    trend = np.linalg.lstsq(basis * weights @ basis.T, basis @ (weights * signal.y))[0] @ basis
    rise = max(_rise_in_variance(signal.y, weights), _rise_in_variance(signal.y - trend, weights))
    return _first_at_same_time(signal, rise.onset) if rise.gain > _MIN_RISE_GAIN else 0


def _rise_in_variance(y: Float[np.ndarray, " samples"], weights: Float[np.ndarray, " samples"]) -> _Rise:
    """The k with the least k log var(y[:k]) + (n - k) log var(y[k:]): seismology's AIC picker (Maeda, 1985)."""
    count = len(y)
    splits = np.arange(_MIN_SAMPLES_FOR_VARIANCE, count - _MIN_RINGING_SAMPLES)
    scatter_from = running_scatter(y[::-1], weights[::-1])[::-1]
    before = running_scatter(y, weights)[splits - 1] / (splits - 1)
    after = scatter_from[splits] / (count - splits)
    whole = scatter_from[0] / count
    floor = _VARIANCE_FLOOR * whole + TINY
    gains = splits * np.log((whole + floor) / (before + floor))
    gains += (count - splits) * np.log((whole + floor) / (after + floor))
    gains[after < _MIN_VARIANCE_RATIO * before] = 0
    return _Rise(float(gains.max()), int(splits[gains.argmax()]))


def best_for_modes(projection: Projection) -> int:
    """The onset that suits the fitted modes best, with any level before it."""
    signal = projection.signal
    if len(signal.y) < 2 * _MIN_RINGING_SAMPLES:
        return 0
    weights = signal.weights**2
    terms = projection.model.degree + 1
    detrended = signal.y - projection.coefficients[:terms] @ signal.polynomials[:terms]
    ringing_squares = weights * (detrended - projection.ringing()) ** 2
    costs = np.cumsum(ringing_squares[::-1])[::-1][: 1 - _MIN_RINGING_SAMPLES]  # Of the samples from each onset on.
    costs[1:] += running_scatter(detrended, weights)[:-_MIN_RINGING_SAMPLES]  # Of those before it.
    costs[1:_MIN_QUIET_SAMPLES] = np.inf
    if not projection.model.onset:
        costs[0] -= _MIN_NEW_ONSET_GAIN * projection.cost / len(signal.y)
    return _first_at_same_time(signal, int(costs.argmin()))


def _first_at_same_time(signal: ScaledSignal, index: int) -> int:
    """The first of the samples that share this one's time. The last time cannot be an onset."""
    x = signal.times.x
    return int(x.searchsorted(x[index])) if x[index] < 1 else 0


def running_scatter(
    y: Float[np.ndarray, " samples"], weights: Float[np.ndarray, " samples"]
) -> Float[np.ndarray, " samples"]:
    """For each k, the weighted sum of squares of y[:k + 1] about its mean."""
    shifted = y - y[0]  # So that a quiet stretch far from 0 loses no digits.
    squares = np.cumsum(weights * shifted**2)
    sums = np.cumsum(weights * shifted)
    return np.maximum(squares - sums**2 / (np.cumsum(weights) + TINY), 0)
