"""The spectrum of the noise behind a fit's residuals, as an autoregression (Brockwell and Davis, Time Series: Theory
and Methods, chapter 8).

A fit removes the residuals' power exactly where its parameters are sensitive to noise, so the residuals' own spectrum
is too low there. An autoregression bridges such gaps, and the lost power is put back by the EM algorithm.
"""

import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Inexact

from oscjax.core.arrays import AnyArray, Flag, Scalar, namespace
from oscjax.numerics.periodogram import power

MIN_SAMPLES = 16  # Fewer degrees of freedom show nothing of the noise but its variance.
_MAX_ORDER = 32  # Enough for a moving average of about ten samples. The work grows with its cube.
_MAX_SERIAL_ORDER = 8  # To compare models, the outline of the spectrum is enough. More lags would imitate their modes.
_SAMPLES_PER_LAG = 8  # With more lags than that allows, Akaike's criterion overfits.
_EM_STEPS = 3  # Each shrinks the bias by the fit's share of the noise's power, which is seldom above a half.
_RIDGE = 100  # Rounding errors' worth of white noise, which keep the Toeplitz matrix positive definite.
_UNCERTAINTY_FREQUENCIES = 1024  # The uncertainty is smooth in frequency, so it is interpolated from so many.
_MAX_LOG_VARIANCE = 2.0  # That of one degree of freedom. Beyond it the expansion of Student's quantile means nothing.
_NORMAL_QUANTILE = 1.96  # Of a 95% interval.
_TAPERED_SHARE = 0.1  # Of the record, both ends together. More would waste the samples there.


class Spectrum(NamedTuple):
    """The noise's spectral `density`, from zero to Nyquist's frequency. It is flat unless the noise is `correlated`.

    White noise has its variance as its density.
    """

    density: Float[AnyArray, " frequencies"]
    correlated: Flag


class _Predictors(NamedTuple):
    """The Yule-Walker solutions of every order, from 0 up.

    Row k of `filters` is the prediction-error filter of order k in reverse, over the standard deviation of that error,
    whose variance is `variances[k]`.
    """

    filters: Float[AnyArray, "orders orders"]
    variances: Float[AnyArray, " orders"]


class SerialFit(NamedTuple):
    """An autoregression for each of some series.

    Attributes:
        filters: The prediction-error filters, in reverse, padded with zeros.
        gain: How far they lower the deviance of all the series, after Schwarz's penalty. It is 0 for white noise.
        predictability: The largest ratio of a series' variance to that of its prediction errors.
    """

    filters: Float[np.ndarray, "series orders"]
    gain: float
    predictability: float

    @property
    def highest_density(self) -> float:
        """The highest spectral density over the variance, if the autoregression were of first order."""
        return (math.sqrt(self.predictability) + math.sqrt(max(self.predictability - 1, 0))) ** 2

    def innovations(self, series: Inexact[np.ndarray, "series samples"]) -> Inexact[np.ndarray, "series samples"]:
        """The prediction errors, which are white. Those of the first samples, which have no past, are 0."""
        order = self.filters.shape[-1] - 1
        errors = [np.correlate(row, taps) for row, taps in zip(series, self.filters, strict=True)]
        return np.pad(errors, ((0, 0), (order, 0)))


def serial_fit(series: Inexact[np.ndarray, "series samples"], floors: Float[np.ndarray, " series"]) -> SerialFit:
    """The Yule-Walker fits, which gain nothing by predicting to a variance below the `floors`.

    The two parts of a complex series share one real filter.
    """
    count = series.shape[-1]
    parts = 2 if np.iscomplexobj(series) else 1
    orders = np.arange(min(count // _SAMPLES_PER_LAG, _MAX_SERIAL_ORDER) + 1 if count >= MIN_SAMPLES else 1)
    autocovariance = np.array([np.vecdot(series[:, lag:], series[:, : count - lag]).real for lag in orders]).T / count
    predictors = _yule_walker(autocovariance)
    variances = np.maximum(predictors.variances, floors[:, None])
    ratios = variances[:, :1] / variances
    gains = parts * count * np.log(ratios) - np.log(parts * count) * orders
    best = (np.arange(len(series)), gains.argmax(axis=1))
    return SerialFit(predictors.filters[best], float(gains[best].sum()), float(ratios[best].max()))


def student_widening(log_variance: Float[AnyArray, "..."]) -> Float[AnyArray, "..."]:
    """The factor on an estimated variance that makes ± 1.96 standard errors cover 95%.

    `log_variance` is the variance of the estimate's logarithm, which is 2 over its degrees of freedom. The factor is
    (t / z)² for the quantiles of Student's and the normal distribution. Its logarithm is taken to first order
    (Abramowitz and Stegun, 26.7.5).
    """
    xp = namespace(log_variance)
    return xp.exp((_NORMAL_QUANTILE**2 + 1) / 4 * xp.minimum(log_variance, _MAX_LOG_VARIANCE))


def cosine_taper(count: int) -> Float[np.ndarray, " samples"]:
    """Tukey's split cosine bell over `count` samples, with a mean square of 1.

    Without it, leakage from the record's ends biases the Yule-Walker estimate of a steep spectrum (Dahlhaus, 1988).
    """
    position = (np.arange(count) + 0.5) / count
    rise = np.minimum(2 * np.minimum(position, 1 - position) / _TAPERED_SHARE, 1)
    bell = np.sin(np.pi / 2 * rise) ** 2
    return bell / np.sqrt(np.mean(bell**2))


def noise_spectrum(basis: Float[AnyArray, "samples parameters"], residuals: Float[AnyArray, " samples"]) -> Spectrum:
    """From the `residuals` of a projection on the orthonormal `basis`, widened for its own uncertainty.

    Schwarz's criterion decides whether there is any correlation. Akaike's, which predicts better, sets the order.
    """
    xp = namespace(basis, residuals)
    count = len(residuals)
    size = _transform_size(count)
    orders = np.arange(min(count // _SAMPLES_PER_LAG, _MAX_ORDER) + 1)
    periodogram = power(xp.fft.rfft(residuals, size)) / count
    leverage = power(xp.fft.rfft(basis.T, size)).sum(axis=0) / count  # The share of each frequency that the fit took.
    white = xp.full_like(periodogram, xp.sum(residuals**2) / (count - xp.sum(basis**2)))

    def refitted(density: AnyArray) -> _Predictors:
        """One step of EM: the predictors if the fit removed its share of this `density`."""
        autocovariance = xp.fft.irfft(periodogram + leverage * density, size)
        return _yule_walker(autocovariance[: len(orders)])

    predictors = refitted(white)
    deviances = count * xp.log(predictors.variances / predictors.variances[0])
    correlated = xp.min(deviances + np.log(count) * orders) < 0
    if xp is np and not correlated:
        return Spectrum(white, correlated)
    order = xp.argmin(deviances + 2 * orders)
    for _ in range(_EM_STEPS):
        predictors = refitted(_density(predictors, order, size))
    density = _density(predictors, order, size)
    # The fit took a share of the noise's power. The information on the correlation is quadratic in what is left.
    share_left = 1 - leverage @ density / density.sum()
    informative_count = xp.maximum(count * share_left**2, 1)
    widening = student_widening(_log_density_variance(predictors, order, informative_count, size))
    return Spectrum(xp.where(correlated, density * widening, white), correlated)


def projected_correlation(
    spectrum: Spectrum, columns: Float[AnyArray, "samples columns"]
) -> Float[AnyArray, "columns columns"]:
    """columnsᵀ Γ columns, for the Toeplitz covariance Γ of noise with this spectrum, by circulant embedding."""
    xp = namespace(columns)
    size = _transform_size(len(columns))
    filtered = xp.fft.irfft(xp.fft.rfft(columns.T, size) * spectrum.density, size)
    return filtered[:, : len(columns)] @ columns


def _transform_size(samples: int) -> int:
    """A power of two, or three times one, that is at least twice the samples, so that no lag wraps round."""
    power_of_two = 1 << (2 * samples - 1).bit_length()
    three_quarters = power_of_two // 4 * 3
    return three_quarters if three_quarters >= 2 * samples else power_of_two


def _yule_walker(autocovariance: Float[AnyArray, "*batch orders"]) -> _Predictors:
    """The inverse of the Toeplitz matrix's Cholesky factor holds what Levinson's recursion gives, with no loop."""
    xp = namespace(autocovariance)
    lags = np.arange(autocovariance.shape[-1])
    limits = np.finfo(autocovariance.dtype)
    ridge = _RIDGE * limits.eps * autocovariance[..., :1, None] + limits.tiny
    toeplitz = autocovariance[..., np.abs(lags[:, None] - lags)]
    factor = xp.linalg.cholesky(toeplitz + ridge * xp.eye(len(lags), dtype=autocovariance.dtype))
    return _Predictors(xp.linalg.inv(factor), xp.linalg.diagonal(factor) ** 2)


def _density(predictors: _Predictors, order: Scalar, size: int) -> Float[AnyArray, " frequencies"]:
    """The spectral density of the autoregression of this `order`, on an FFT of `size`."""
    return 1 / power(namespace(predictors.filters).fft.rfft(predictors.filters[order], size))


def _log_density_variance(
    predictors: _Predictors, order: Scalar, count: Scalar, size: int
) -> Float[AnyArray, " frequencies"]:
    """The sampling variance of the estimated density's logarithm, by the delta method.

    The coefficients' covariance is the innovations' variance times Γ⁻¹ / count, and Γ⁻¹ is the sum of the outer
    products of the filters of lower order. The innovations' variance itself adds 2 / count.
    """
    xp = namespace(predictors.filters)
    coarse_size = min(size, 2 * _UNCERTAINTY_FREQUENCIES)
    responses = xp.fft.rfft(predictors.filters, coarse_size)
    ratios = (responses / responses[order]).real
    is_lower = xp.arange(len(responses)) < order
    variance = (4 * xp.sum(xp.where(is_lower[:, None], ratios**2, 0.0), axis=0) + 2) / count
    if coarse_size == size:
        return variance
    return xp.interp(xp.linspace(0, 1, size // 2 + 1), xp.linspace(0, 1, len(variance)), variance)
