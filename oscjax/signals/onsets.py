"""Where a quiet stretch ends and the ringing begins."""

import numpy as np

from oscjax.signals.projection import Fit
from oscjax.signals.recording import Recording

FEWEST_QUIET, FEWEST_RINGING = 2, 10


def first_guess(record: Recording, degree: int) -> int:
    """The sample at which the variance most clearly rises, with or without a trend of this degree, or 0."""
    if len(record.y) < 2 * FEWEST_RINGING:
        return 0
    weights, basis = record.weights**2, record.polynomials[: degree + 1]
    trend = np.linalg.lstsq(basis * weights @ basis.T, basis @ (weights * record.y))[0] @ basis
    gain, place = max(_rise(record.y, weights), _rise(record.y - trend, weights))
    return _earliest(record, place) if gain > 16 else 0


def _rise(y: np.ndarray, weights: np.ndarray) -> tuple[float, int]:
    """The gain and the k of the least k log var(y[:k]) + (n - k) log var(y[k:]), as in picking seismic arrivals."""
    count, places = len(y), np.arange(3, len(y) - FEWEST_RINGING)
    before = _scatter(y, weights)[places - 1] / (places - 1)
    after = _scatter(y[::-1], weights[::-1])[::-1]
    whole, after = after[0] / count, after[places] / (count - places)
    floor = 1e-6 * whole + 1e-300
    gains = places * np.log((whole + floor) / (before + floor))
    gains += (count - places) * np.log((whole + floor) / (after + floor))
    gains[after < 1.3 * before] = 0
    return float(gains.max()), int(places[gains.argmax()])


def best_start(fit: Fit) -> int:
    """The first ringing sample that suits the modes of `fit` best, with any level before it; 0 for none."""
    record, start = fit.record, fit.shape.start
    if len(record.y) < 2 * FEWEST_RINGING:
        return 0
    weights = record.weights**2
    level = record.y - fit.coefficients[: fit.shape.degree + 1] @ record.polynomials[: fit.shape.degree + 1]
    ringing = np.cumsum((weights * (level - fit.ringing()) ** 2)[::-1])[::-1]
    costs = ringing[: 1 - FEWEST_RINGING]
    costs[1:] += _scatter(level, weights)[:-FEWEST_RINGING]
    costs[1:FEWEST_QUIET] = np.inf
    costs[0] -= 0 if start else 10 * fit.cost / len(level)
    return _earliest(record, int(costs.argmin()))


def _earliest(record: Recording, index: int) -> int:
    """The first of the samples that share a time."""
    x = record.times.x
    return int(x.searchsorted(x[index])) if x[index] < 1 else 0


def _scatter(y: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """For each k, the weighted sum of squares of y[:k + 1] about its mean."""
    y = y - y[0]
    return np.maximum(np.cumsum(weights * y**2) - np.cumsum(weights * y) ** 2 / (np.cumsum(weights) + 1e-300), 0)
