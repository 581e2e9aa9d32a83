"""Starting values for a sweep: the next line by a matched filter, and the cable delay by a Fourier transform."""

import dataclasses
import functools
from typing import NamedTuple

import numpy as np
from jaxtyping import Complex, Float, Inexact

from oscjax.core.arrays import TINY
from oscjax.numerics.periodogram import fast_size, power
from oscjax.signals.multichannel.candidates import Projection
from oscjax.signals.resonance.model import ResonanceModel

_NARROWEST = 0.6  # The filters' half widths, in samples. A ratio of 3 between them misses at most 7% of a line's gain.
_WIDTH_RATIO = 3.0
_WIDEST_SHARE = 0.4
_MIN_OVERLAP = 1e-12  # Of the largest. Below it, a convolution by FFT is rounding error.
_MIN_RIPPLE_RATE = 1.5 * np.pi  # A cycle and a half across the sweep. A slower ripple is a polynomial.
_DELAY_OVERSAMPLING = 4  # Delays tried for each turn of the phase across the sweep.


class Proposal(NamedTuple):
    """A line's `pole`, as in `ResonanceModel`, and the fall in χ² that it promises.

    Attributes:
        contrast: That gain over the median one of lines of its width, which is large for coloured noise too.
        sample: The index of the sample at its centre.
        is_narrowest: Whether one sample could be all of it.
    """

    gain: float
    contrast: float
    pole: Float[np.ndarray, "2 1"]
    sample: int
    is_narrowest: bool


class _Filters(NamedTuple):
    """The transforms of Lorentzians and of their squared magnitudes."""

    half_widths: Float[np.ndarray, " widths"]
    lines: Complex[np.ndarray, "widths size"]
    powers: Complex[np.ndarray, "widths half_size"]


@functools.lru_cache(maxsize=2)
def _filters(samples: int) -> _Filters:
    count = 1 + int(np.log(_WIDEST_SHARE * samples / _NARROWEST) / np.log(_WIDTH_RATIO))
    half_widths = _NARROWEST * _WIDTH_RATIO ** np.arange(count)
    size = fast_size(2 * samples)
    lines = 1 / (1 + 1j * np.fft.fftfreq(size, 1 / size) / half_widths[:, None])
    return _Filters(half_widths, np.fft.fft(lines), np.fft.rfft(power(lines)))


def line_proposals(projection: Projection[ResonanceModel], mixing: np.ndarray, sign: int) -> list[Proposal]:
    """The best line of each width for the residuals, whose noise `mixing` whitens.

    Widths count samples, so a logarithmic or a segmented sweep is searched as finely as it was measured.
    """
    model = projection.model
    u = model.sweep.u
    filters = _filters(len(u))
    size = filters.lines.shape[1]
    precision = mixing.conj().T @ mixing
    gains_of_terms = projection.weights * model.gain
    scores = gains_of_terms.conj() * (precision @ projection.residuals) / np.sqrt(precision.diagonal().real)[:, None]
    spectra = np.fft.fft(scores if sign > 0 else scores.conj(), size)
    weight_spectra = np.fft.rfft(power(gains_of_terms), size)
    proposals = []
    for index, (half_width, line, line_power) in enumerate(zip(*filters, strict=True)):
        matches = np.fft.ifft(spectra * line.conj())[:, : len(u)]
        overlaps = np.fft.irfft(weight_spectra * line_power, size)[:, : len(u)]
        gains = 2 * np.sum(power(matches) / np.maximum(overlaps, _MIN_OVERLAP * overlaps.max() + TINY), axis=0)
        best = int(gains.argmax())
        reach = 1 + int(half_width)
        first, last = max(best - reach, 0), min(best + reach, len(u) - 1)
        step = max((u[last] - u[first]) / (last - first), model.sweep.finest_step)
        pole = np.array([[u[best]], [np.log(half_width * step)]])
        typical = np.partition(gains, len(u) // 2)[len(u) // 2]
        proposals.append(Proposal(float(gains[best]), float(gains[best] / (typical + TINY)), pole, best, index == 0))
    return proposals


def ripple_proposal(projection: Projection[ResonanceModel]) -> tuple[float, Float[np.ndarray, "sensors 1 3"]]:
    """The fall in χ² that one more standing wave in each sensor promises, and these waves.

    The weighting must be that of the residuals' own noise.
    """
    model = projection.model
    u = model.sweep.u
    fitted = model.fitted(projection.coefficients) * projection.weights
    products = fitted.conj() * projection.residuals
    rates = _strongest_delays(u, products[:, None], _MIN_RIPPLE_RATE)
    norms = power(fitted).sum(axis=1) * model.channels.parts / 2 + TINY  # A real wave has half the energy.
    sizes = np.sum(products * np.exp(1j * rates[:, None] * u), axis=1) / norms
    precisions = power(projection.weighting.mixing).sum(axis=0)
    gain = model.channels.parts * float(precisions @ (power(sizes) * norms))
    return gain, np.column_stack([rates, sizes.real, sizes.imag])[:, None]


def with_best_delays(model: ResonanceModel, weights: Float[np.ndarray, "#sensors samples"]) -> ResonanceModel:
    """With each sensor's delay at the global optimum for the model's terms."""
    orthonormal = np.linalg.qr((model.terms * weights[:, None]).mT).Q.mT
    delays = _strongest_delays(model.sweep.u, orthonormal.conj() * (model.channels.values * weights)[:, None])
    return _with_delays(model, delays)


def with_delays_of_phase(model: ResonanceModel) -> ResonanceModel:
    """With the delays that the phases alone show. Between resonances, a phase changes by little else."""
    values = model.channels.values
    return _with_delays(model, _strongest_delays(model.sweep.u, (values / np.sqrt(abs(values) + TINY))[:, None]))


def _with_delays(model: ResonanceModel, delays: Float[np.ndarray, " sensors"]) -> ResonanceModel:
    return dataclasses.replace(model, form=model.form._replace(delayed=True), local=delays[:, None])


def _strongest_delays(
    u: Float[np.ndarray, " samples"], series: Inexact[np.ndarray, "sensors series samples"], least: float = 0.0
) -> Float[np.ndarray, " sensors"]:
    """The τ, no smaller than `least`, at which the sum of |Σ series · exp(iτu)|² is highest.

    Uneven u are rounded to as many even ones.
    """
    steps = np.count_nonzero(np.diff(u))
    bins, starts = np.unique(np.rint((u + 1) / 2 * steps).astype(int), return_index=True)
    binned = np.zeros((*series.shape[:2], steps + 1), complex)
    binned[..., bins] = np.add.reduceat(series, starts, axis=-1)
    size = fast_size(_DELAY_OVERSAMPLING * steps)
    heights = power(np.fft.ifft(binned, size)).sum(axis=1)
    delays = np.pi * steps * np.fft.fftfreq(size)
    return delays[np.argmax(heights * (abs(delays) >= least), axis=1)]
