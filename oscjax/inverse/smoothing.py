"""A smooth curve through noisy samples, for a first idea of their derivatives, noise and time scale.

The curve is a quintic spline on even knots, with a penalty on y''' + ω² y'. That spares a sinusoid of frequency ω, so
a few samples in a cycle are enough. The marginal likelihood chooses the penalty's weight, and ω among zero and the
peaks of the periodogram.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy.interpolate import BSpline
from scipy.linalg import LinAlgError, cho_solve_banded, cholesky_banded

DEGREE = 5
LEAST_SAMPLES = 4
_PENALTIES = 10.0 ** np.arange(-3, 13.5, 1.0)


class Smooth(NamedTuple):
    """A curve over `span` from `start`. `noise` is the samples' scatter about it, and `peaks` are in radians."""

    spline: Any
    start: float
    span: float
    noise: float
    peaks: np.ndarray

    def __call__(self, t: np.ndarray, order: int = 0) -> np.ndarray:
        """A derivative, held constant outside the samples."""
        return self.spline(np.clip((t - self.start) / self.span, 0, 1), min(order, DEGREE)) / self.span**order


def smooth(t: np.ndarray, y: np.ndarray, sigma: np.ndarray) -> Smooth:
    """The curve for at least `LEAST_SAMPLES` samples at rising times. Only the ratios within `sigma` matter."""
    span, weights = t[-1] - t[0], (np.median(sigma) / sigma) ** 2
    x, mean, size = (t - t[0]) / span, y.mean(), np.ptp(y) or 1.0
    y = (y - mean) / size
    peaks = _peaks(x, weights * y)
    count = int(max(np.clip(2 * len(x), 32, 4096), min(2.5 * peaks.max(initial=0), 2**18)))
    knots = np.arange(-DEGREE, count + DEGREE + 1) / count
    design = BSpline.design_matrix(x, knots, DEGREE)
    weighted = design.T * weights[None]
    gram, right = weighted @ design, weighted @ y
    band = np.stack([np.pad(gram.diagonal(k), (0, k)) for k in range(DEGREE + 1)])

    best = (np.inf, np.zeros(len(right)), 0.0)
    for omega in (0.0, *peaks[:2]):
        stencil = np.convolve([1, -1], [1, -2 * np.cos(omega / count), 1])
        rough = np.zeros_like(band)
        for k in range(4):
            rough[k, : len(right) - k] = np.convolve(np.ones(len(right) - 3), stencil[k:] * stencil[: 4 - k])
        for penalty in _PENALTIES:
            try:
                factor = cholesky_banded(band + penalty * rough, lower=True, check_finite=False)
            except LinAlgError:
                continue
            spline = cho_solve_banded((factor, True), right, check_finite=False)
            misfit = weights @ (design @ spline - y) ** 2 + penalty * np.sum(np.convolve(spline, stencil, "valid") ** 2)
            variance = max(misfit / (len(x) - 3), 1e-30)
            score = (len(x) - 3) * np.log(variance) + 2 * np.log(factor[0]).sum() - (len(right) - 3) * np.log(penalty)
            if score < best[0]:
                best = (score, spline, variance)
    return Smooth(BSpline(knots, mean + size * best[1], DEGREE), t[0], span, size * np.sqrt(best[2]), peaks / span)


def highest_frequency(t: np.ndarray) -> float:
    """In radians, Nyquist's limit for even times, and up to four times the typical one for uneven times."""
    gaps = np.diff(np.unique(t))
    return np.pi / max(np.quantile(gaps, 0.05), np.median(gaps) / 4)


def strongest(power: np.ndarray, count: int) -> np.ndarray:
    """The indices of the highest local maxima."""
    inner = np.flatnonzero((power[1:-1] > power[:-2]) & (power[1:-1] >= power[2:])) + 1
    return inner[np.argsort(-power[inner])[:count]]


def _peaks(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The strongest frequencies of samples on [0, 1], from the FFT of their sums in fine bins."""
    limit = min(highest_frequency(x), 1e5)
    bins = int(8 * limit / np.pi) + 1
    size = 1 << (4 * bins).bit_length()
    power = abs(np.fft.rfft(np.bincount(np.rint(x * bins).astype(int), y - y.mean()), size)) ** 2
    omega = 2 * np.pi * bins / size * np.arange(len(power))
    peaks = strongest(power[omega <= limit], 4)
    return omega[peaks[power[peaks] > 0.1 * power[peaks].max(initial=0)]]
