"""One layer of fixed sines under an output layer found by ridge regression, for one output.

With Gaussian frequencies this is a Gaussian process with a squared-exponential kernel (Rahimi and Recht, 2007). The
evidence sets the scale of the frequencies along each input, so an input that does not matter drops out. A smooth
function of a few inputs comes out near rounding error, with nothing to compile.
"""

import statistics

import numpy as np

from oscjax.approximation.layers import Fit, as_layers, as_weights
from oscjax.approximation.linear import Ridge, precise_ridge, quick_ridge, triangle
from oscjax.approximation.samples import Samples, low_discrepancy
from oscjax.networks import MLP

EXACT = 3e-7  # An error, relative to the output's spread, that leaves no reason to try other networks.
_SCALES = 2.0 ** np.arange(-1, 9)  # Of the frequencies, with the domain as [-1, 1].
_FEWEST_UNITS, _TUNED_UNITS, _MOST_UNITS = 96, 256, 1024
_SCANNED_ROWS, _TUNED_ROWS, _TUNING_STEPS = 1024, 512, 12
_quantile = np.vectorize(statistics.NormalDist().inv_cdf)


def search(rows: Samples, random: np.random.Generator) -> Fit:
    """The layer with the best evidence."""
    if rows.x.shape[1] == 1:
        fit = _scanned(rows[:_SCANNED_ROWS])
        fit = fit if len(rows) <= _SCANNED_ROWS else refit(fit, rows)
    else:
        scales = _tuned(rows[:_TUNED_ROWS], random)
        fit = _fitted(rows, scales * _directions(min(4 * len(rows), 384), len(scales), random))
    while fit.noise > EXACT**2 and (units := 2 * fit.network.widths[0]) <= min(_MOST_UNITS, len(rows)):
        scales = scales_of(fit)
        narrow, fit = fit, _fitted(rows, scales * _directions(units, len(scales), random))
        if fit.noise > narrow.noise / 4:
            return fit if fit.score < narrow.score - 0.01 else narrow
    return fit


def refit(fit: Fit, rows: Samples) -> Fit:
    """`fit` with its output layer fitted to other samples."""
    return _fitted(rows, as_layers(fit.weights)[0][0].T[::2])


def scales_of(fit: Fit) -> np.ndarray:
    """`[inputs]`: the RMS frequency along each input."""
    return np.sqrt(np.mean(as_layers(fit.weights)[0][0] ** 2, axis=1))


def _directions(units: int, inputs: int, random: np.random.Generator | None = None) -> np.ndarray:
    """`[units / 2, inputs]` standard normal draws, evenly spread. Their signs do not matter."""
    count = units // 2
    if random is None or inputs == 1:
        return _quantile(0.5 + (np.arange(count)[:, None] + 0.5) / (2 * count))
    return _quantile(low_discrepancy(count, inputs, random).clip(1e-4, 1 - 1e-4))


def _features(x: np.ndarray, frequencies: np.ndarray) -> np.ndarray:
    """The sine and the cosine for each row of `frequencies`, side by side."""
    angles = x @ frequencies.T
    return np.stack([np.sin(angles), np.cos(angles)], axis=-1).reshape(len(x), -1)


def _fitted(rows: Samples, frequencies: np.ndarray) -> Fit:
    found = precise_ridge(triangle(lambda x: _features(x, frequencies), rows), len(rows))
    hidden = np.repeat(frequencies, 2, axis=0).T, np.tile([0, np.pi / 2], len(frequencies))
    weights = as_weights([hidden, (found.weights[:, None], np.zeros(1))])
    return Fit(MLP((len(found.weights),), activation="sine"), weights, found.score, found.noise)


def _scanned(rows: Samples) -> Fit:
    """For one input: the best of all scales that the samples can resolve, with more units for more cycles."""

    def at(scale: float) -> Fit:
        return _fitted(rows, scale * _directions(max(_FEWEST_UNITS, int(4 * scale)), 1))

    fits: list[Fit] = []
    for scale in _SCALES[_SCALES <= len(rows) / 2]:
        fits.append(at(scale))
        if len(fits) > 2 and fits[-3].noise < 0.01 and fits[-3].score < fits[-2].score < fits[-1].score:
            break
    best = int(np.argmin([fit.score for fit in fits]))
    between = [at(_SCALES[best] * factor) for factor in (0.7, 1.4) if fits[best].noise > EXACT**2 and best < 8]
    return min([fits[best], *between], key=lambda fit: fit.score)


def _tuned(rows: Samples, random: np.random.Generator) -> np.ndarray:
    """For several inputs: a scale for each, by Rprop on the score, from the best common scale and from a finer one."""
    inputs = rows.x.shape[1]
    directions = _directions(min(2 * len(rows), _TUNED_UNITS), inputs, random)
    common = _SCALES[:7] / np.sqrt(inputs)
    scores = [_quickly(rows, scale * directions)[0].score for scale in common]
    first, tried = int(np.argmin(scores[:-1])), []
    for scale in (common[first], common[max(first + 1, 3)]):
        scales, steps, before = np.full(inputs, scale), np.full(inputs, 0.35), np.zeros(inputs)
        for _ in range(_TUNING_STEPS):
            found, slopes = _quickly(rows, scales * directions)
            tried.append((found.score, scales))
            steps = np.minimum(steps * np.where(slopes * before < 0, 0.5, 1.2), 1)
            scales, before = scales * np.exp(-steps * np.sign(slopes)), slopes
    return min(tried, key=lambda pair: pair[0])[1]


def _quickly(rows: Samples, frequencies: np.ndarray) -> tuple[Ridge, np.ndarray]:
    """The ridge solution, and the derivative of its score by the logarithm of each input's scale."""
    features, y = _features(rows.x, frequencies), rows.y[:, 0]
    found = quick_ridge(features.T @ features, y @ features, y @ y, len(y))
    errors = (y - features @ found.weights) / found.noise
    by_feature = features @ found.factor @ found.factor.T - np.outer(errors, found.weights)
    by_angle = by_feature[:, ::2] * features[:, 1::2] - by_feature[:, 1::2] * features[:, ::2]
    return found, 2 / len(y) * np.sum(rows.x * (by_angle @ frequencies), axis=0)
