"""The covariance of a fit's parameters in noise that is correlated, or whose size varies: the sandwich estimator."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from oscjax.core.arrays import TINY
from oscjax.core.threads import one_blas_thread
from oscjax.optimize.autoregression import MIN_SAMPLES
from oscjax.optimize.covariance import NoiseGain, noise_gain, whitening
from oscjax.signals.blocks import ScaledBlock, SharedTimes
from oscjax.signals.candidates import Candidate
from oscjax.signals.kernel import DECAY, FREQUENCY, LOG_AMPLITUDE, OFFSET, PHASE, OneModeFit
from oscjax.signals.parameters import PER_MODE
from oscjax.signals.whiteness import residual_tests, weak_correlation_levels

_RCOND = 1e-13  # A direction of the Jacobian that is weaker is rounding error, and its parameters have no error bar.
_PROBED_SAMPLES = 2000  # Their gaps stand for all.
_MAX_SEGMENT_SAMPLES = 1 << 15  # A longer record is taken in independent segments, which bounds the memory.


class Uncertainty(NamedTuple):
    """How the noise reaches a fit's parameters, in units of the residuals' variance.

    Attributes:
        unit_covariance: That of the fitted parameters. In white noise it is (JᵀJ)⁻¹.
        is_undetermined: The parameters that can move without changing the fit.
        noise_levels: The noise's variance along each mode. In white noise it is 1.
    """

    unit_covariance: Float[np.ndarray, "fitted fitted"]
    is_undetermined: Bool[np.ndarray, " fitted"]
    noise_levels: Float[np.ndarray, " modes"]
    correlated: bool = False
    heteroscedastic: bool = False

    @property
    def is_white(self) -> bool:
        return not (self.correlated or self.heteroscedastic)


class BatchUncertainty(NamedTuple):
    """An `Uncertainty` for each of some fits of one mode."""

    unit_covariance: Float[np.ndarray, "signals parameters parameters"]
    noise_level: Float[np.ndarray, " signals"]
    correlated: Bool[np.ndarray, " signals"]
    heteroscedastic: Bool[np.ndarray, " signals"]


class FittedSamples(NamedTuple):
    """A fit at each sample, in order of time.

    Attributes:
        residuals: Weighted.
        fitted: The fitted values, in any unit but from the instrument's zero.
        ringing: The part of them that is modes.
    """

    x: Float[np.ndarray, " samples"]
    residuals: Float[np.ndarray, " samples"]
    fitted: Float[np.ndarray, " samples"]
    ringing: Float[np.ndarray, " samples"]


def classical_uncertainty(best: Candidate) -> Uncertainty:
    """The uncertainty in white noise."""
    _, root, is_free = whitening(best.projection.jacobian, _RCOND)
    return Uncertainty(root @ root.T, is_free, np.ones(len(best.model.modes)))


def modelled_uncertainty(best: Candidate, *, is_structured: bool) -> Uncertainty:
    """The uncertainty in the noise that the residuals show. Unless they are structured, quick tests come first."""
    if best.is_exact or best.count - best.model.parameter_count < MIN_SAMPLES:
        return classical_uncertainty(best)
    projection = best.projection
    signal = projection.signal
    ringing = projection.ringing()
    ringing[: best.model.onset] = 0
    fitted = projection.baseline() + ringing
    x = signal.times.x
    if not is_structured:
        tests = residual_tests(projection.residuals, len(x), [x, fitted, ringing**2])
        if not tests.fails_whiteness:
            return _in_nearly_white_noise(best, tests.correlation)

    samples = FittedSamples(x, projection.residuals, fitted + signal.centre / signal.scale, ringing)
    return uncertainty_from_samples(samples, projection.jacobian, projection.mode_vectors, projection.jacobian_at)


def _in_nearly_white_noise(best: Candidate, correlation: np.ndarray) -> Uncertainty:
    """The classical uncertainty, with each parameter's variance corrected for a weak lag-one `correlation`."""
    model = best.model
    x = best.projection.signal.times.x
    gaps = np.diff(x[:_PROBED_SAMPLES])
    by_mode = np.cos(2 * np.pi * np.outer(best.projection.waveforms.frequencies, gaps)).mean(axis=1)
    by_parameter = [np.ones(model.baseline_count), np.tile(by_mode, len(PER_MODE))]
    cosines = np.concatenate(by_parameter)[best.projection.is_fitted]
    levels = weak_correlation_levels(correlation, len(x), cosines)
    classical = classical_uncertainty(best)
    return classical._replace(
        unit_covariance=classical.unit_covariance * np.sqrt(np.outer(levels, levels)),
        noise_levels=levels[model.baseline_count :][: len(model.modes)],
        correlated=bool((levels != 1).any()),
    )


def classical_batch_uncertainty(fits: OneModeFit) -> BatchUncertainty:
    """The uncertainty of compiled fits in white noise."""
    count = len(fits.cost)
    return BatchUncertainty(fits.unit_covariance, np.ones(count), np.zeros(count, bool), np.zeros(count, bool))


def modelled_batch_uncertainty(
    fits: OneModeFit,
    correlation: Float[np.ndarray, " signals"],
    block: ScaledBlock,
    times: SharedTimes,
    failed_rows: Int[np.ndarray, " failed"],
) -> BatchUncertainty:
    """The uncertainty of compiled fits: by the sandwich estimator for `failed_rows`, and else in nearly white noise."""
    cosines = np.ones(fits.params.shape)
    cosines[:, OFFSET + 1 :] = np.cos(2 * np.pi * fits.params[:, FREQUENCY, None] / times.axis.steps)
    levels = weak_correlation_levels(correlation, block.samples, cosines)
    levels[block.samples - fits.params.shape[1] < MIN_SAMPLES] = 1
    factors = np.sqrt(levels)
    result = BatchUncertainty(
        unit_covariance=fits.unit_covariance * factors[:, None] * factors[:, :, None],
        noise_level=levels[:, FREQUENCY],
        correlated=levels[:, OFFSET] != 1,
        heteroscedastic=np.zeros(len(levels), bool),
    )
    if len(failed_rows):
        with one_blas_thread():
            for row in failed_rows:
                found = _one_mode_uncertainty(fits.params[row], block, row, times)
                result.unit_covariance[row] = found.unit_covariance
                result.noise_level[row] = found.noise_levels[0]
                result.correlated[row] = found.correlated
                result.heteroscedastic[row] = found.heteroscedastic
    return result


def _one_mode_uncertainty(
    params: Float[np.ndarray, " parameters"], block: ScaledBlock, row: int, times: SharedTimes
) -> Uncertainty:
    """The sandwich estimate for the compiled fit of one row."""
    is_present = block.weights_of(row) > 0
    weights = block.weights_of(row)[is_present]
    x = times.x_from_t0[is_present]
    decay = params[DECAY] if len(params) > DECAY else 0.0
    wave = np.exp(params[LOG_AMPLITUDE] - decay * x + 1j * (2 * np.pi * params[FREQUENCY] * x + params[PHASE]))
    columns = [np.ones_like(x), -2 * np.pi * x * wave.imag, wave.real, -wave.imag, -x * wave.real]
    jacobian = (weights * np.array(columns[: len(params)])).T
    fitted = params[OFFSET] + wave.real
    residuals = weights * (block.y[row, is_present] - fitted)
    samples = FittedSamples(x, residuals, fitted + block.low[row] / block.scale[row], wave.real)
    return uncertainty_from_samples(samples, jacobian, jacobian[:, [LOG_AMPLITUDE]], lambda segment: jacobian[segment])


def uncertainty_from_samples(
    samples: FittedSamples,
    jacobian: Float[np.ndarray, "rows fitted"],
    mode_vectors: Float[np.ndarray, "rows modes"],
    jacobian_at: Callable[[slice], Float[np.ndarray, "segment fitted"]],
) -> Uncertainty:
    """The sandwich estimate. `jacobian` and `mode_vectors` may be in any orthonormal basis.

    `jacobian_at` gives the rows of some samples.
    """
    basis, root, is_free = whitening(jacobian, _RCOND)
    gain = _noise_gain_by_segments(samples, lambda segment: jacobian_at(segment) @ root)
    modes = basis.T @ mode_vectors
    levels = (np.sum(modes * (gain.matrix @ modes), axis=0) + TINY) / (np.sum(modes**2, axis=0) + TINY)
    return Uncertainty(root @ gain.matrix @ root.T, is_free, levels, gain.correlated, gain.heteroscedastic)


def _noise_gain_by_segments(
    samples: FittedSamples, basis_at: Callable[[slice], Float[np.ndarray, "segment fitted"]]
) -> NoiseGain:
    """The middle of the sandwich. `basis_at` gives some rows of an orthonormal basis of the Jacobian's columns."""
    count = len(samples.x)
    segment_count = math.ceil(count / _MAX_SEGMENT_SAMPLES)
    edges = np.linspace(0, count, segment_count + 1).astype(int)
    level = _level_that_sets_noise(samples)
    variance = np.mean(samples.residuals**2)
    matrices = []
    correlated = False
    heteroscedastic = False
    for segment in map(slice, edges[:-1], edges[1:]):
        residuals = samples.residuals[segment]
        gain = noise_gain(basis_at(segment), residuals, level[segment], samples.x[segment])
        matrices.append(gain.matrix * np.mean(residuals**2) / variance)
        correlated |= bool(gain.correlated)
        heteroscedastic |= bool(gain.heteroscedastic)
    return NoiseGain(np.sum(matrices, axis=0), correlated, heteroscedastic)


def _level_that_sets_noise(samples: FittedSamples) -> Float[np.ndarray, " samples"]:
    """The fitted values or the ringing alone, whichever's magnitude goes more with that of the residuals.

    Noise may grow with the whole reading, as in counting, or with the motion about an arbitrary offset.
    """
    sizes = abs(samples.residuals) - abs(samples.residuals).mean()

    def agreement(level: np.ndarray) -> float:
        centred = abs(level) - abs(level).mean()
        return abs(centred @ sizes) / (np.linalg.norm(centred) + TINY)

    return max(samples.fitted, samples.ringing, key=agreement)
