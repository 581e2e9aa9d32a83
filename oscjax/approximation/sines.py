"""One layer of fixed sines under an output layer found by ridge regression.

With Gaussian frequencies this is a Gaussian process with a squared-exponential kernel (Rahimi and Recht, 2007). One
more sine for each input is so slow that it is straight, and carries the trend. The evidence sets the scale of the
frequencies and the weight of the trend along each input, so an input that does not matter drops out. A smooth function
of a few inputs comes out near rounding error, with nothing to compile.
"""

import contextlib
import statistics
from typing import NamedTuple

import numpy as np

from oscjax.approximation.layers import Fit, as_layers, as_weights
from oscjax.approximation.linear import LEAST_NOISE, Ridge, precise_ridge, products, quick_ridge, triangle
from oscjax.approximation.samples import Samples, low_discrepancy
from oscjax.core.threads import one_blas_thread
from oscjax.networks.mlp import MLP

EXACT = 3e-7  # An error, relative to the output's spread, that leaves no reason to try other networks.
_SCALES = 2.0 ** np.arange(-1, 9)  # Of the frequencies, with the domain as [-1, 1].
_SLOW = 2.0**-20  # The frequency of the trend's sines.
_STRONG_TREND = 8.0
_FEWEST_UNITS, _TUNED_UNITS, _MOST_UNITS = 96, 256, 1024
_HIGHEST_FREQUENCY, _SPACING = 2000.0, 2.5  # The domain's length is 2, so frequencies must be less than π apart.
_SCANNED_ROWS, _TUNED_ROWS, _PRECISE_ROWS, _TUNING_STEPS = 1024, 512, 32768, 12
_quantile = np.vectorize(statistics.NormalDist().inv_cdf)


class Layer(NamedTuple):
    """`[units / 2, inputs]` frequencies, and the `[inputs]` sizes of the trend's prior, relative to the sines'."""

    frequencies: np.ndarray
    trend: np.ndarray

    @property
    def scales(self) -> np.ndarray:
        """`[inputs]`: the RMS frequency along each input."""
        return np.sqrt(np.mean(self.frequencies**2, axis=0))

    @property
    def gains(self) -> np.ndarray:
        """The factors of the trend's features: those of the inputs, then that of the constant."""
        return np.sqrt(len(self.frequencies)) * np.append(self.trend, self.trend.max())

    def features(self, x: np.ndarray) -> np.ndarray:
        """The sines, the cosines and the trend's features, side by side."""
        angles, gains = x @ self.frequencies.T, self.gains
        return np.hstack([np.sin(angles), np.cos(angles), x * gains[:-1], np.full((len(x), 1), gains[-1])])


@one_blas_thread()
def search(rows: Samples, random: np.random.Generator) -> Fit:
    """The layer with the best evidence, for one output."""
    if rows.x.shape[1] == 1:
        fit = _scanned(rows[:_SCANNED_ROWS])
        fit = _with_fast_waves(fit if len(rows) <= _SCANNED_ROWS else refit(fit, rows), rows)
    else:
        scales, trend = _tuned(rows[: max(_TUNED_ROWS, 16 * rows.x.shape[1])], random)
        fit = _fitted(rows, Layer(scales * _directions(min(4 * len(rows), 384), len(scales), random), trend))
    while fit.noise > EXACT**2 and (units := 4 * len(fit.layer.frequencies)) <= min(_MOST_UNITS, len(rows)):
        frequencies = fit.layer.scales * _directions(units, rows.x.shape[1], random)
        narrow, fit = fit, _fitted(rows, Layer(frequencies, fit.layer.trend), fit.noise)
        if fit.noise > narrow.noise / 4:
            return fit if fit.score < narrow.score - 0.01 else narrow
    return fit


def refit(fit: Fit, rows: Samples) -> Fit:
    """`fit` with its output layer fitted to other samples, which may have any number of outputs."""
    with one_blas_thread() if len(rows) < _PRECISE_ROWS else contextlib.nullcontext():
        return _fitted(rows, fit.layer, fit.noise)


def _directions(units: int, inputs: int, random: np.random.Generator | None = None) -> np.ndarray:
    """`[units / 2, inputs]` standard normal draws, evenly spread. Their signs do not matter."""
    count = units // 2
    if random is None or inputs == 1:
        return _quantile(0.5 + (np.arange(count)[:, None] + 0.5) / (2 * count))
    if inputs > 4:
        return random.normal(size=(count, inputs))
    return _quantile(low_discrepancy(count, inputs, random).clip(1e-4, 1 - 1e-4))


def _fitted(rows: Samples, layer: Layer, noise: float = 1.0) -> Fit:
    """The network on `layer`: by the normal equations, unless the `noise` expected or found is too small for them."""
    outputs = rows.y.shape[1]
    found = quick_ridge(products(layer.features, rows), outputs, len(rows)) if noise > 1e-8 else None
    if found is None or found.needs_precision:
        rows = rows[:_PRECISE_ROWS]
        found = precise_ridge(triangle(layer.features, rows), outputs, len(rows))
    count, inputs = layer.frequencies.shape
    kernel = np.vstack([layer.frequencies, layer.frequencies, _SLOW * np.eye(inputs)]).T
    phases = np.repeat([0, np.pi / 2, 0], [count, count, inputs])
    factors = np.concatenate([np.ones(2 * count), layer.gains[:-1] / _SLOW])
    weights = as_weights(
        [(kernel, phases), (found.weights[:-1] * factors[:, None], found.weights[-1] * layer.gains[-1])]
    )
    return Fit(MLP((len(phases),), outputs, "sine"), weights, found.score.mean(), found.noise.mean(), layer=layer)


def _scanned(rows: Samples) -> Fit:
    """For one input: the best scale, with more units for more cycles. The finest are tried only while they gain."""

    def at(scale: float, trend: float, noise: float) -> Fit:
        frequencies = scale * _directions(max(_FEWEST_UNITS, int(4 * scale)), 1)
        return _fitted(rows, Layer(frequencies, np.full(1, trend)), noise)

    tried: dict[tuple[float, float], Fit] = {}
    for trend in (0.5, _STRONG_TREND):
        fits: list[Fit] = []
        for scale in _SCALES[: len(rows).bit_length()]:
            fits.append(at(scale, trend, fits[-1].noise if fits else 1.0))
            tried[scale, trend], best = fits[-1], min(fits, key=lambda fit: fit.score)
            if best.noise <= 100 * LEAST_NOISE:
                return best
            passed = best.noise < 0.01 and len(fits) > 2 and fits[-3].score < fits[-2].score < fits[-1].score
            if passed or (scale >= 32 and fits[-1].score > min(fit.score for fit in fits[:-1]) - 0.02):
                break
        if best.noise < 1e-3:
            break
    (scale, trend), best = min(tried.items(), key=lambda item: item[1].score)
    between = [at(scale * factor, trend, best.noise) for factor in (0.7, 1.4) if best.noise > EXACT**2 and scale < 128]
    return min([best, *between], key=lambda fit: fit.score)


def _with_fast_waves(fit: Fit, rows: Samples) -> Fit:
    """For one input: `fit`, with evenly spaced frequencies added while faster waves stand out in its errors."""
    slow = fit.layer.frequencies if fit.layer.scales[0] < 32 else np.zeros((0, 1))
    reach = 0.0
    while fit.noise > EXACT**2 and (fastest := _fastest_wave(fit, rows)) > reach:
        reach = 1.15 * fastest + 30
        frequencies = np.vstack([slow, np.arange(_SPACING / 2, reach, _SPACING)[:, None]])
        fit = min(fit, _fitted(rows, Layer(frequencies, fit.layer.trend)), key=lambda fit: fit.score)
    return fit


def _fastest_wave(fit: Fit, rows: Samples) -> float:
    """The highest frequency among the main peaks in the periodogram of the errors, or 0 if they look like noise."""
    (kernel, phases), (head, bias) = as_layers(fit.weights)
    errors = rows.y - np.sin(rows.x @ kernel + phases) @ head - bias
    size = 1 << 14  # The errors are put on a grid of twice the domain's length, so that a bin is π/2 wide.
    cells = np.rint((rows.x[:, 0].clip(-1, 1) + 1) * size / 4).astype(int)
    power = np.abs(np.fft.rfft(np.bincount(cells, errors[:, 0], size))) ** 2
    resolved = power[: int(min(_HIGHEST_FREQUENCY * 2 / np.pi, 0.8 * len(np.unique(cells)))) + 1]
    return np.pi / 2 * np.flatnonzero(resolved > max(15 * power.mean(), 0.1 * resolved.max())).max(initial=0)


def _tuned(rows: Samples, random: np.random.Generator) -> np.ndarray:
    """For several inputs: `[2, inputs]` scales and trends, by Rprop from the best common values and from finer ones."""
    inputs = rows.x.shape[1]
    directions = _directions(min(2 * len(rows), _TUNED_UNITS), inputs, random)

    def tested(sizes: np.ndarray) -> tuple[Ridge, np.ndarray]:
        return _with_slopes(rows, Layer(sizes[0] * directions, sizes[1]))

    def common(scale: float, trend: float) -> np.ndarray:
        return np.outer([scale, trend], np.full(inputs, inputs**-0.5))

    first = int(np.argmin([tested(common(scale, 1))[0].score[0] for scale in _SCALES[:6]]))
    tried = []
    for sizes in (common(_SCALES[first], 1), common(_SCALES[max(first + 1, 3)], _STRONG_TREND / 2)):
        steps, before = np.full(sizes.shape, 0.35), np.zeros(sizes.shape)
        for _ in range(_TUNING_STEPS):
            found, slopes = tested(sizes)
            tried.append((found.score[0], sizes))
            steps = np.minimum(steps * np.where(slopes * before < 0, 0.5, 1.2), 1)
            sizes, before = sizes * np.exp(-steps * np.sign(slopes)), slopes
    return min(tried, key=lambda pair: pair[0])[1]


def _with_slopes(rows: Samples, layer: Layer) -> tuple[Ridge, np.ndarray]:
    """The ridge solution, and the derivatives of -log evidence by the logarithms of scales and trends."""
    features, count = layer.features(rows.x), len(layer.frequencies)
    both = np.hstack([features, rows.y])
    found = quick_ridge(both.T @ both, 1, len(rows))
    errors = (rows.y - features @ found.weights) / found.noise
    inverse = found.vectors / (found.singular**2 + found.penalty) @ found.vectors.T
    by_feature = features @ inverse - errors @ found.weights.T
    sines, cosines, trend = slice(count), slice(count, 2 * count), slice(2 * count, -1)
    by_angle = by_feature[:, sines] * features[:, cosines] - by_feature[:, cosines] * features[:, sines]
    by_trend = np.sum(by_feature[:, trend] * features[:, trend], axis=0)
    return found, np.stack([np.sum(rows.x * (by_angle @ layer.frequencies), axis=0), by_trend])
