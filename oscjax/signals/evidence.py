"""One measure of how well any model accounts for a signal: its description length, in units of χ² (Rissanen, 1978).

    length = -2 log likelihood of the residuals + what the parameters cost

The residuals count as Gaussian noise with a spectrum of its own, which is constant on the blocks of a dyadic partition
of their cosine transform (Whittle, 1953), and never below a common floor. The best partition is found by pruning the
tree of blocks (Coifman and Wickerhauser, 1992). So a wandering baseline, a band of noise or a slight misfit around a
line costs only as much as the few coefficients that it fills, and a mode is worth keeping only if it is cheaper than
calling the same curve noise. Lengths can be compared if they are of the same samples, with the same floor.
"""

import math

import numpy as np
from jaxtyping import Float

from oscjax.core.arrays import AnyArray
from oscjax.signals.candidates import Candidate
from oscjax.signals.penalties import frequency_penalty, model_penalty
from oscjax.signals.scaling import ScaledSignal
from oscjax.signals.time_axis import TimeAxis

_DRIFT_SLOPES = np.array([2.0, 4.0])  # The powers by which the spectra of a random walk and of its integral fall.
_DRIFT_LEVELS = 4.0 ** np.arange(1, 26)  # Over the floor, up to about the reciprocal of rounding.
_LEAF = 4  # Coefficients in the smallest block, which is two cycles wide. A sinusoid fills about one such block.
_SPLIT_COST = 2 * math.log(4)  # Two bits, which say whether each half is split again.
_LEVEL_COST = 6.0  # For a block's level: one of some twenty, to which Schwarz's term adds its precision.
# Of the mean squared step from sample to sample. Below it, the spectrum of filtered noise shows only the leakage from
# the slopes at the record's ends, which any change of the model alters by chance.
_LEAKAGE = 0.1
# Of a standard normal variable: the median square, the largest that counts as ordinary, and the mean of those.
_MEDIAN_SQUARE = 0.4549
_MAX_SQUARE = 9.0
_MEAN_ORDINARY_SQUARE = 0.9733


def cosine_transform(values: Float[np.ndarray, "*batch samples"]) -> Float[np.ndarray, "*batch samples"]:
    """The orthonormal DCT-II, by one real FFT (Makhoul, 1980). Importing SciPy's takes longer than most fits."""
    count = values.shape[-1]
    folded = np.concatenate([values[..., ::2], values[..., 1::2][..., ::-1]], axis=-1)
    spectrum = np.fft.rfft(folded)
    spectrum *= math.sqrt(2 / count) * np.exp(-0.5j * np.pi / count * np.arange(spectrum.shape[-1]))
    spectrum[..., 0] /= math.sqrt(2)
    return np.concatenate([spectrum.real, -spectrum.imag[..., (count - 1) // 2 : 0 : -1]], axis=-1)


def noise_floor(residuals: Float[np.ndarray, " samples"], signal: ScaledSignal) -> float:
    """The variance of the white noise that underlies the residuals of a fit to `signal`: a trimmed mean."""
    squares = cosine_transform(residuals) ** 2
    ordinary = squares[squares <= _MAX_SQUARE / _MEDIAN_SQUARE * np.median(squares)]
    leakage = _LEAKAGE * float(np.mean(np.diff(residuals) ** 2))
    return max(float(ordinary.mean()) / _MEAN_ORDINARY_SQUARE, leakage, signal.rounding**2)


def noise_length(residuals: Float[np.ndarray, "*batch samples"], floor: float) -> Float[np.ndarray, "*batch"]:
    """The length of residuals, in order of time, less the constant Σ log(2π floor)."""
    return spectrum_length(cosine_transform(residuals), floor)


def spectrum_length(coefficients: Float[np.ndarray, "*batch samples"], floor: float) -> Float[np.ndarray, "*batch"]:
    """`noise_length`, from the residuals' cosine transform."""
    count = coefficients.shape[-1]
    edges = np.arange(0, count, _LEAF)
    sums = np.add.reduceat(coefficients**2, edges, axis=-1) / floor
    sizes = np.diff(edges, append=count)
    lengths = _block_lengths(sums, sizes)
    while len(sizes) > 1:
        pairs = np.arange(0, len(sizes), 2)
        sums = np.add.reduceat(sums, pairs, axis=-1)
        sizes = np.add.reduceat(sizes, pairs)
        lengths = np.minimum(_block_lengths(sums, sizes), np.add.reduceat(lengths, pairs, axis=-1) + _SPLIT_COST)
    return lengths[..., 0]


def drift_length(coefficients: Float[np.ndarray, " samples"], floor: float) -> float:
    """The same for a random walk, or its integral, in white noise. Its spectrum falls too steeply for blocks."""
    wavenumbers = np.maximum(np.arange(len(coefficients)), 1.0)
    spectra = 1 + _DRIFT_LEVELS[:, None, None] * wavenumbers ** -_DRIFT_SLOPES[:, None]
    lengths = np.sum(np.log(spectra) + coefficients**2 / floor / spectra, axis=-1)
    return float(lengths.min() + 2 * np.log(lengths.size))


def _block_lengths(sums: Float[np.ndarray, "*batch blocks"], sizes: np.ndarray) -> Float[np.ndarray, "*batch blocks"]:
    """At the floor, or at the block's own mean square where that is cheaper."""
    levels = np.maximum(sums / sizes, 1)
    return np.minimum(sums, sizes * np.log(levels) + sums / levels + _LEVEL_COST + np.log(sizes))


def mode_cost(times: TimeAxis, parameter_count: AnyArray, energy: AnyArray, variance: float) -> AnyArray:
    """For finding a mode among all frequencies, and for its Occam factor, by Laplace's approximation."""
    return frequency_penalty(times) + parameter_count * np.log1p(energy / variance)


def mode_costs(fit: Candidate) -> Float[np.ndarray, " modes"]:
    """`mode_cost` for each of a sum of modes."""
    counts = np.array([mode.parameter_count for mode in fit.model.modes])
    return mode_cost(fit.projection.signal.times, counts, fit.energies, fit.variance)


def sum_of_modes_length(fit: Candidate) -> float:
    """What all the parameters of a sum of modes cost."""
    of_baseline = model_penalty(fit.projection.signal.times, fit.count, fit.model._replace(modes=()))
    return of_baseline + float(mode_costs(fit).sum())


def shortest(*fits: Candidate) -> Candidate:
    """The sum of modes with the shortest description."""
    floor = min(noise_floor(fit.projection.residuals, fit.projection.signal) for fit in fits)
    return min(fits, key=lambda fit: noise_length(fit.projection.residuals, floor) + sum_of_modes_length(fit))
