"""The noise behind the residuals of several channels, and its likelihood, by which models are compared.

The noise is Gaussian. Each channel has a variance of its own, and three further parts are each taken only if they earn
a penalty:

1. The variance grows with the signal's level, as 1 + (level / knee)²: additive noise plus a fluctuating gain.
2. The channels share some of it. Their correlation matrix keeps its largest eigenvalues, and the rest are made equal
   (probabilistic principal components, Tipping and Bishop, 1999).
3. Each whitened channel is an autoregression.

The first two give the weights of a fit. The third only keeps coloured noise from passing for a part of the model.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Inexact

from oscjax.core.arrays import TINY
from oscjax.numerics.periodogram import power
from oscjax.numerics.residual_statistics import lag_one_correlation
from oscjax.optimize.autoregression import SerialFit, serial_fit
from oscjax.optimize.separable import Mixing

_KNEES = 3.0 ** -np.arange(-1, 9)  # Of the highest level. One is always near enough to lose under 2% of efficiency.
_KNEE_PENALTY = 10.0  # Even noise gains as much about once in 1,000 records.
_MAX_REDUNDANCY = 5.0  # Squares of correlated residuals say less, which raises that penalty by up to so many times.
_MIN_LEVEL_SCORE = 4.0  # Breusch and Pagan's χ², below which no knee is tried.
_MAX_KNEE_SAMPLES = 1000  # Enough to choose among so few knees.
_FACTOR_PENALTY = 3.0  # For each parameter of a shared factor. Independent noise gains about 2.
_SAMPLES_PER_FACTOR = 8  # With fewer, whitening would fit the residuals rather than the noise.
_MIN_EIGENVALUE = 1e-8  # For channels that repeat one another. The weighted normal equations keep eight digits.


class Weighting(NamedTuple):
    """How a fit weighs its residuals, so that they have unit variance.

    Attributes:
        deviations: The noise's relative size at each sample, with a geometric mean of 1.
        log_determinant: That of the covariance of all the real numbers in the residuals, up to a constant.
        factors: The number of components of the noise that the channels share.
    """

    deviations: Float[np.ndarray, "#channels #samples"]
    mixing: Mixing
    log_determinant: float
    factors: int = 0

    @property
    def varies(self) -> bool:
        return self.deviations.shape[-1] > 1


class ChannelNoise(NamedTuple):
    """A `weighting` with the `penalty` for its parameters, the `whitened` residuals, and their `serial` correlation."""

    weighting: Weighting
    penalty: float
    whitened: Inexact[np.ndarray, "channels samples"]
    serial: SerialFit

    @property
    def deviance(self) -> float:
        """-2 log likelihood, with the penalties, up to a constant."""
        return self.weighting.log_determinant + self.penalty - self.serial.gain


def real_rows(values: Inexact[np.ndarray, "channels samples"]) -> Float[np.ndarray, "_ samples"]:
    """The real parts, followed by the imaginary parts if there are any."""
    return np.concatenate([values.real, values.imag]) if np.iscomplexobj(values) else values


def channel_noise(
    residuals: Inexact[np.ndarray, "channels samples"],
    is_present: Bool[np.ndarray, "#channels samples"],
    floors: Float[np.ndarray, " channels"],
    levels: Float[np.ndarray, "#channels samples"] | None,
) -> ChannelNoise:
    """The likeliest noise.

    Args:
        residuals: In order, and 0 where a sample is missing.
        is_present: The other samples.
        floors: The standard deviations that rounding explains. No fit gains anything below them.
        levels: The signal's magnitude; one row gives all channels one variance function. None asks for white noise
            that is independent between channels.
    """
    channels = len(residuals)
    parts = 2 if np.iscomplexobj(residuals) else 1
    counts = np.broadcast_to(is_present.sum(axis=1), channels)
    deviations = np.ones((1, 1))
    penalty = 0.0
    if levels is not None:
        squares = power(residuals) + floors[:, None] ** 2 * is_present
        rho_squared = np.mean([lag_one_correlation(row) ** 2 for row in real_rows(residuals)])
        redundancy = min((1 + rho_squared) / (1 - rho_squared), _MAX_REDUNDANCY)
        deviations, penalty = _variance_function(squares, is_present, levels, parts, redundancy * _KNEE_PENALTY)
    residuals = residuals / deviations
    least_variances = floors**2 * np.mean(deviations**-2, axis=1)
    variances = np.maximum(np.vecdot(residuals, residuals).real / counts, least_variances)
    mixing = np.diag(variances**-0.5)
    weighting = Weighting(deviations, mixing, parts * float(counts @ np.log(variances)))
    if levels is not None and channels > 1:
        standardised = residuals / np.sqrt(variances * counts)[:, None]
        least = max(float(np.min(least_variances / variances)), _MIN_EIGENVALUE)
        weighting, for_factors = _with_factors(weighting, standardised, parts, int(counts.min()), least)
        penalty += for_factors

    whitened = weighting.mixing @ residuals
    if levels is None:
        return ChannelNoise(weighting, penalty, whitened, SerialFit(np.ones((channels, 1)), 0.0, 1.0))
    whitened_floors = power(weighting.mixing) @ least_variances
    return ChannelNoise(weighting, penalty, whitened, serial_fit(whitened, whitened_floors))


def _variance_function(
    squares: Float[np.ndarray, "channels samples"],
    is_present: Bool[np.ndarray, "#channels samples"],
    levels: Float[np.ndarray, "#channels samples"],
    parts: int,
    penalty: float,
) -> tuple[Float[np.ndarray, "#channels #samples"], float]:
    """The relative deviations for the likeliest knees, and the penalty for these."""
    present = np.broadcast_to(is_present, squares.shape)
    groups = [slice(None)] if len(levels) == 1 else [slice(row, row + 1) for row in range(len(levels))]
    shapes = [
        _variance_shape(squares[rows], present[rows], level, parts, penalty)
        for rows, level in zip(groups, levels, strict=True)
    ]
    varying = sum(shape is not None for shape in shapes)
    if not varying:
        return np.ones((1, 1)), 0.0
    logarithms = np.array([np.zeros(squares.shape[1]) if shape is None else np.log(shape) / 2 for shape in shapes])
    shares = present.mean(axis=0, keepdims=True) if len(levels) == 1 else present
    means = np.vecdot(logarithms, shares) / shares.sum(axis=1)
    return np.exp(logarithms - means[:, None]), penalty * varying


def _variance_shape(
    squares: Float[np.ndarray, "channels samples"],
    is_present: Bool[np.ndarray, "channels samples"],
    level: Float[np.ndarray, " samples"],
    parts: int,
    penalty: float,
) -> Float[np.ndarray, " samples"] | None:
    """1 + (level / knee)² for the likeliest knee, or None if the variance does not follow the level.

    Where the variance falls instead, as under error bars that grow too fast, the level's reciprocal takes its place.
    """
    counts = is_present.sum(axis=1)
    presence = is_present.sum(axis=0)
    level = np.maximum(level / (level.max() + TINY), _KNEES[-1] ** 2)
    centred = level - level @ presence / presence.sum()
    score = np.sum(counts * (squares @ centred) / squares.sum(axis=1))
    if not parts * score**2 > 2 * _MIN_LEVEL_SCORE * (centred**2 @ presence):
        return None
    squared_level = level**2 if score > 0 else (level.min() / level) ** 2

    # Neighbouring samples are pooled, since the level changes slowly.
    starts = np.arange(0, len(centred), 1 + len(centred) // _MAX_KNEE_SAMPLES)
    sums = np.add.reduceat(squares, starts, axis=1)
    pooled = np.add.reduceat(presence, starts)
    pooled_level = np.add.reduceat(squared_level * presence, starts) / np.maximum(pooled, 1)
    variances = 1 + pooled_level / _KNEES[:, None] ** 2
    shrinkage = (1 / variances) @ sums.T / sums.sum(axis=1)
    gains = -parts * (np.log(shrinkage) @ counts + np.log(variances) @ pooled)
    return 1 + squared_level / _KNEES[gains.argmax()] ** 2 if gains.max() > penalty else None


def _with_factors(
    independent: Weighting, standardised: Inexact[np.ndarray, "channels samples"], parts: int, count: int, least: float
) -> tuple[Weighting, float]:
    """The weighting with the likeliest number of shared factors, and their penalty. No eigenvalue is below `least`."""
    channels = len(standardised)
    correlation = standardised @ standardised.conj().T
    np.fill_diagonal(correlation, 1)  # What a channel lacks of its floor counts as noise of its own.
    eigenvalues, axes = np.linalg.eigh(correlation)
    eigenvalues = np.maximum(eigenvalues[::-1], least)

    factors = np.arange(min(channels - 1, count // _SAMPLES_PER_FACTOR) + 1)
    means_of_rest = np.cumsum(eigenvalues[::-1])[::-1][factors] / (channels - factors)
    of_factors = np.concatenate([[0], np.cumsum(np.log(eigenvalues))])[factors]
    log_determinants = parts * count * (of_factors + (channels - factors) * np.log(means_of_rest))
    penalties = _FACTOR_PENALTY * parts * factors * (2 * channels - factors - 1) / 2
    best = int(np.argmin(log_determinants + penalties))
    if not best:
        return independent, 0.0
    eigenvalues[best:] = means_of_rest[best]
    mixing = (axes[:, ::-1] / np.sqrt(eigenvalues)).conj().T @ independent.mixing
    log_determinant = independent.log_determinant + log_determinants[best]
    return Weighting(independent.deviations, mixing, log_determinant, best), float(penalties[best])
