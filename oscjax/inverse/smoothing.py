"""A smooth curve through noisy samples, for a first idea of their derivatives, noise and time scale.

It is a P-spline (Eilers and Marx, 1996): quintic B-splines on even knots, with a difference penalty on their
coefficients. The penalty is on y''' + ω² y', the harmonic acceleration (Ramsay and Silverman, Functional Data
Analysis). That spares a sinusoid of frequency ω, so a few samples in a cycle are enough. The restricted likelihood
chooses the penalty's weight, and ω among zero and the peaks of the periodogram.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.interpolate import BSpline
from scipy.linalg import LinAlgError, cho_solve_banded, cholesky_banded

from oscjax.numerics.periodogram import binned_periodogram, highest_peaks

_DEGREE = 5
_PENALTY_ORDER = 3  # So it spares three functions: a constant, a sine and a cosine.
MIN_SAMPLES = _PENALTY_ORDER + 1
_PENALTY_WEIGHTS = 10.0 ** np.arange(-3, 14)  # From interpolation to the limit of the Cholesky factor's precision.
_MIN_VARIANCE = 1e-30  # Of values whose range is 1: rounding error. It keeps the likelihood of exact data finite.

# The knots: two for each sample, within these limits, but more if the highest peak of the periodogram needs them.
_INTERVALS_PER_SAMPLE = 2
_MIN_INTERVALS = 32
_MAX_PLAIN_INTERVALS = 4096
_INTERVALS_PER_RADIAN = 2.5
_MAX_INTERVALS = 2**18

_MAX_PEAKS = 4  # They set the knots' spacing, and are later tried as a drive's frequency.
_MAX_PEAKS_TRIED = 2  # As the penalty's ω. Each costs a scan over the weights.
_MIN_PEAK_POWER = 0.1  # Of the highest peak. A rectangular window's side lobes are below 0.05.
_MAX_RADIANS = 1e5  # Over the whole record: the highest frequency at which a peak is sought.
_BINS_PER_HALF_CYCLE = 8  # At the highest frequency, so that rounding the times shifts a phase by at most π/16.
_ZERO_PADDING = 4  # At least so many frequencies of the FFT lie in the width of a peak.

_SHORT_GAP_QUANTILE = 0.05  # Of the gaps between samples. The very shortest say little.
_MAX_NYQUIST_MULTIPLE = 4  # Uneven times are trusted up to this multiple of their median gap's Nyquist frequency.


class SmoothingSpline(NamedTuple):
    """A curve over `span` from `start`.

    Attributes:
        spline: The curve, on that range mapped to 0 to 1.
        noise: The samples' standard deviation about it.
        peaks: The angular frequencies that stand out in the samples, strongest first.
    """

    spline: BSpline
    start: float
    span: float
    noise: float
    peaks: Float[np.ndarray, " peaks"]

    def __call__(self, t: Float[np.ndarray, " points"], order: int = 0) -> Float[np.ndarray, " points"]:
        """A derivative, held constant outside the samples."""
        x = np.clip((t - self.start) / self.span, 0, 1)
        return self.spline(x, min(order, _DEGREE)) / self.span**order


class _SplineFit(NamedTuple):
    """`deviance` is minus twice the restricted log-likelihood, but for a constant."""

    deviance: float
    coefficients: Float[np.ndarray, " splines"]
    variance: float


def smoothing_spline(
    t: Float[np.ndarray, " samples"], y: Float[np.ndarray, " samples"], sigma: Float[np.ndarray, " samples"]
) -> SmoothingSpline:
    """The curve for at least `MIN_SAMPLES` samples at rising times. Only the ratios within `sigma` matter."""
    span = t[-1] - t[0]
    mean = y.mean()
    size = np.ptp(y) or 1.0
    x = (t - t[0]) / span
    scaled = (y - mean) / size
    weights = (np.median(sigma) / sigma) ** 2

    peaks = _spectral_peaks(x, weights * scaled)
    for_samples = np.clip(_INTERVALS_PER_SAMPLE * len(x), _MIN_INTERVALS, _MAX_PLAIN_INTERVALS)
    for_peaks = min(_INTERVALS_PER_RADIAN * peaks.max(initial=0), _MAX_INTERVALS)
    intervals = int(max(for_samples, for_peaks))
    knots = np.arange(-_DEGREE, intervals + _DEGREE + 1) / intervals

    phase_steps = np.append(0.0, peaks[:_MAX_PEAKS_TRIED]) / intervals
    best = _SplineFit(np.inf, np.zeros(intervals + _DEGREE), 0.0)  # The mean alone, should every factorisation fail.
    for fit in _penalised_fits(x, scaled, weights, knots, phase_steps):
        if fit.deviance < best.deviance:
            best = fit
    spline = BSpline(knots, mean + size * best.coefficients, _DEGREE)
    return SmoothingSpline(spline, t[0], span, size * np.sqrt(best.variance), peaks / span)


def highest_frequency(t: Float[np.ndarray, " samples"]) -> float:
    """The highest angular frequency that samples can show: Nyquist's for even times, and more for uneven ones."""
    gaps = np.diff(np.unique(t))
    return np.pi / max(np.quantile(gaps, _SHORT_GAP_QUANTILE), np.median(gaps) / _MAX_NYQUIST_MULTIPLE)


def _penalised_fits(
    x: Float[np.ndarray, " samples"],
    y: Float[np.ndarray, " samples"],
    weights: Float[np.ndarray, " samples"],
    knots: Float[np.ndarray, " knots"],
    phase_steps: Float[np.ndarray, " frequencies"],
) -> Iterator[_SplineFit]:
    """A fit for each weight of the penalty, and each phase by which the spared sinusoid advances between knots."""
    design = BSpline.design_matrix(x, knots, _DEGREE)
    weighted = design.T * weights[None]
    gram = weighted @ design
    gram_band = np.stack([np.pad(gram.diagonal(offset), (0, offset)) for offset in range(_DEGREE + 1)])
    right_side = weighted @ y
    degrees_of_freedom = len(x) - _PENALTY_ORDER
    penalty_rank = len(right_side) - _PENALTY_ORDER

    for phase_step in phase_steps:
        stencil = np.convolve([1, -1], [1, -2 * np.cos(phase_step), 1])
        penalty_band = _penalty_band(stencil, len(right_side))
        for weight in _PENALTY_WEIGHTS:
            try:
                factor = cholesky_banded(gram_band + weight * penalty_band, lower=True, check_finite=False)
            except LinAlgError:
                continue
            coefficients = cho_solve_banded((factor, True), right_side, check_finite=False)
            squares = weights @ (design @ coefficients - y) ** 2
            roughness = np.sum(np.convolve(coefficients, stencil, "valid") ** 2)
            variance = max((squares + weight * roughness) / degrees_of_freedom, _MIN_VARIANCE)
            log_determinant = 2 * np.log(factor[0]).sum()
            deviance = degrees_of_freedom * np.log(variance) + log_determinant - penalty_rank * np.log(weight)
            yield _SplineFit(deviance, coefficients, variance)


def _penalty_band(stencil: Float[np.ndarray, " width"], splines: int) -> Float[np.ndarray, "diagonals splines"]:
    """DᵀD in LAPACK's lower band storage, for the matrix D that applies `stencil` to the coefficients."""
    band = np.zeros((_DEGREE + 1, splines))
    for offset in range(len(stencil)):
        products = stencil[offset:] * stencil[: len(stencil) - offset]
        band[offset, : splines - offset] = np.convolve(np.ones(splines - _PENALTY_ORDER), products)
    return band


def _spectral_peaks(x: Float[np.ndarray, " samples"], y: Float[np.ndarray, " samples"]) -> Float[np.ndarray, " peaks"]:
    """The strongest angular frequencies of samples on [0, 1]."""
    limit = min(highest_frequency(x), _MAX_RADIANS)
    bins = int(_BINS_PER_HALF_CYCLE * limit / np.pi) + 1
    size = 1 << (_ZERO_PADDING * bins).bit_length()
    omegas, periodogram = binned_periodogram(x, y - y.mean(), bins, size)
    peaks = highest_peaks(periodogram[omegas <= limit], _MAX_PEAKS)
    is_strong = periodogram[peaks] > _MIN_PEAK_POWER * periodogram[peaks].max(initial=0)
    return omegas[peaks[is_strong]]
