"""Backward elimination of what only follows the noise, once that is known to be correlated or of varying size.

The search allows for AR(1) noise of one variance. Band-limited noise, or noise that grows with the signal, still gets
modes from it, which then disturb the true ones. Here each term must earn its penalty against the noise that the
sandwich estimator finds along that term. The noise is estimated anew after each removal.

The trend is left as it is: a term that is removed passes for more noise at low frequencies, which condemns the next.
"""

from collections.abc import Iterator

import numpy as np
from jaxtyping import Float

from oscjax.signals.candidates import Candidate
from oscjax.signals.model import SignalModel
from oscjax.signals.noise import Uncertainty, classical_uncertainty, modelled_uncertainty
from oscjax.signals.options import FitOptions
from oscjax.signals.penalties import mode_penalty, onset_penalty, parameter_penalty
from oscjax.signals.refinement import refine
from oscjax.signals.spectrum import PeriodogramCache

_MAX_MODES_TRIED = 3  # In each round, the weakest against the noise.
_MAX_WORK = 2e7  # Samples times parameters, over all rounds. It takes about a second or two.
# A mode without which the cost rises by this factor describes the signal, even if it is not coherent enough to stand
# out from its own sidebands, as with the sunspot cycle.
_MAX_COST_RATIO = 1.25
_SIDE_CYCLES = 12.0  # Fourier bins on each side of a mode. They give the noise's level there to about 30%.
_MIN_SIDE_CYCLES = 4.0
_MAX_SIDE_SHARE = 1 / 3  # Of the mode's frequency, so that a spectrum which rises towards 0 does not swamp it.
_LOCAL_SAMPLES = 5  # The loudest noise is that of so many in a row: about as many as a false onset sets aside.
_MAX_LINEAR_DECAY = 1.0  # E-foldings. Wald's test says little about a steady mode from further away.


def pruned(best: Candidate, spectra: PeriodogramCache, options: FitOptions) -> Candidate:
    """`best` without the modes, decays and onset that its noise explains."""
    signal = best.projection.signal
    for _ in range(int(_MAX_WORK / (len(signal.y) * best.model.parameter_count))):
        uncertainty = modelled_uncertainty(best, is_structured=True)
        simpler = None if uncertainty.is_white else next(_simplifications(best, uncertainty, spectra, options), None)
        if simpler is None:
            break
        best = simpler
    return best


def _simplifications(
    best: Candidate, uncertainty: Uncertainty, spectra: PeriodogramCache, options: FitOptions
) -> Iterator[Candidate]:
    if options.modes is None:
        yield from _without_noise_mode(best, uncertainty, spectra)
    if best.model.onset:
        yield from _without_noise_onset(best, uncertainty)
    if options.damped is None:
        yield from _without_noise_decay(best, uncertainty)


def _refitted(best: Candidate, model: SignalModel) -> Candidate:
    return Candidate(refine(best.projection.signal, model).projection)


def _without_noise_mode(best: Candidate, uncertainty: Uncertainty, spectra: PeriodogramCache) -> Iterator[Candidate]:
    """By the likelihood ratio, since the amplitudes of close modes have large errors even where both are needed."""
    signal = best.projection.signal
    modes = best.model.modes
    removable = [index for index, mode in enumerate(modes) if not mode.fixed]
    levels = uncertainty.noise_levels
    if removable and uncertainty.correlated:
        levels = np.maximum(levels, _levels_beside_modes(best, spectra))
    strengths = best.energies / levels
    for index in sorted(removable, key=lambda index: strengths[index])[:_MAX_MODES_TRIED]:
        simpler = _refitted(best, best.model.without_mode(index))
        gain = (simpler.cost - best.cost) / (best.variance * levels[index])
        is_major = uncertainty.correlated and simpler.cost > _MAX_COST_RATIO * best.cost
        if not is_major and gain < mode_penalty(signal.times, best.count, modes[index]):
            yield simpler


def _levels_beside_modes(best: Candidate, spectra: PeriodogramCache) -> Float[np.ndarray, " modes"]:
    """The residuals' mean spectrum on the higher side of each mode, or 0 where that cannot be told.

    A mode at the edge of a band of noise moves the edge of the residuals' spectrum, and then seems to stand outside it.
    The greater of the two sides is radar's remedy (greatest-of CFAR; Hansen and Sawyers, 1980).
    """
    periodogram = spectra.at(best.model.onset)
    spectrum = periodogram.gains(best.projection.residuals) / (2 * best.variance)
    levels = np.zeros(len(best.model.modes))
    for index, mode in enumerate(best.model.modes):
        width = min(_SIDE_CYCLES, _MAX_SIDE_SHARE * mode.frequency)
        guard = 1 + abs(mode.decay) / (2 * np.pi)  # The mode has emptied a Fourier bin and its own half width.
        edges = periodogram.frequencies.searchsorted(
            mode.frequency + np.array([-guard - width, -guard, guard, guard + width])
        )
        sides = [side for side in (spectrum[edges[0] : edges[1]], spectrum[edges[2] : edges[3]]) if len(side)]
        if width >= _MIN_SIDE_CYCLES:
            levels[index] = max((side.mean() for side in sides), default=0.0)
    return levels


def _without_noise_onset(best: Candidate, uncertainty: Uncertainty) -> Iterator[Candidate]:
    """By the likelihood ratio, against the noise along the quiet stretch or that where it is loudest.

    Noise that grows with a ringdown is loudest in the first samples, which an onset would set aside.
    """
    jump = best.model.baseline_count - 1
    along_jump = uncertainty.unit_covariance[jump, jump] / classical_uncertainty(best).unit_covariance[jump, jump]
    local_variances = np.convolve(best.projection.residuals**2, np.ones(_LOCAL_SAMPLES) / _LOCAL_SAMPLES, "valid")
    level = max(along_jump, local_variances.max() / best.variance)
    simpler = _refitted(best, best.model._replace(onset=0))
    if simpler.cost - best.cost < onset_penalty(best.count) * best.variance * level:
        yield simpler


def _without_noise_decay(best: Candidate, uncertainty: Uncertainty) -> Iterator[Candidate]:
    """By Wald's test."""
    model = best.model
    damped = [index for index, mode in enumerate(model.modes) if mode.damped]
    variances = best.variance * uncertainty.unit_covariance.diagonal()
    decay_variances = variances[len(variances) - len(damped) :]  # Decays are the last parameters.
    for index, variance in zip(damped, decay_variances, strict=True):
        mode = model.modes[index]
        is_slight = mode.frequency and abs(mode.decay) < _MAX_LINEAR_DECAY
        if is_slight and mode.decay**2 < parameter_penalty(best.count) * variance:
            yield _refitted(best, model.replacing_mode(index, mode.steady()))
