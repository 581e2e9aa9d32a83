"""A second look at a sum of modes, by `evidence`, once its noise is known to be correlated or of varying size.

The search allows for AR(1) noise of one variance. Band-limited noise, or noise that grows with the signal, still gets
modes from it, and the misfit of a steady mode that should decay passes there for correlation.

The trend is left as it is: a term that is removed passes for more noise at low frequencies, which condemns the next.
"""

from collections.abc import Iterator

import numpy as np
from jaxtyping import Bool, Float

from oscjax.signals.candidates import Candidate
from oscjax.signals.evidence import (
    cosine_transform,
    drift_length,
    mode_costs,
    noise_floor,
    noise_length,
    spectrum_length,
)
from oscjax.signals.model import SignalModel
from oscjax.signals.options import FitOptions
from oscjax.signals.penalties import model_penalty
from oscjax.signals.refinement import refine

_MAX_WORK = 2e7  # Samples times parameters, over all refinements. It takes about a second.
# A mode without which the cost rises by this factor describes the signal, even if it is not coherent enough to stand
# out from its own sidebands, as with the sunspot cycle.
_MAX_COST_RATIO = 1.25
_MAX_MODES_TRIED = 5  # In each round, the weakest.
_MAX_SLIGHT_DECAY = 1.0  # E-foldings. A faster one is not put in doubt.
_VARIANCE_WINDOWS = 8  # In the record. The local variance is a running mean over one,
_MIN_VARIANCE_SAMPLES = 12  # and over at least so many samples.

# In cycles: wander has a mode below the first, and none above the second.
_MAX_SLOWEST_FREQUENCY = 12.0
_MAX_WANDER_FREQUENCY = 40.0
_WANDER_COSINES = 256  # They reach well past that.


def pruned(best: Candidate, options: FitOptions, *, heteroscedastic: bool) -> Candidate:
    """`best` without the modes, decays and onset that its noise explains, and with the decays that it does not."""
    signal = best.projection.signal
    deviations = _local_deviations(best.projection.residuals) if heteroscedastic else 1.0
    floor = noise_floor(best.projection.residuals / deviations, signal)

    def length(fit: Candidate) -> float:
        of_noise = noise_length(fit.projection.residuals / deviations, floor)
        return float(of_noise + model_penalty(signal.times, fit.count, fit.model))

    shortest = length(best)
    changes = _changes(best, options)
    for _ in range(int(_MAX_WORK / (len(signal.y) * best.model.parameter_count))):
        model = next(changes, None)
        if model is None:
            break
        found = Candidate(refine(signal, model).projection)
        is_major_loss = len(model.modes) < len(best.model.modes) and found.cost > _MAX_COST_RATIO * best.cost
        if np.isfinite(found.cost) and not (is_major_loss or found.is_degenerate) and length(found) < shortest:
            best = found
            shortest = length(found)
            changes = _changes(best, options)
    return best


def _changes(best: Candidate, options: FitOptions) -> Iterator[SignalModel]:
    """Without a weak mode; without the onset; with a decay more or less."""
    model = best.model
    by_energy = np.argsort(best.energies).tolist()
    if options.modes is None:
        yield from (model.without_mode(index) for index in by_energy[:_MAX_MODES_TRIED] if not model.modes[index].fixed)
    if model.onset:
        yield model._replace(onset=0)
    for index in reversed(by_energy) if options.damped is None else ():
        mode = model.modes[index]
        if mode.frequency and abs(mode.decay) < _MAX_SLIGHT_DECAY:
            yield model.replacing_mode(index, mode.steady() if mode.damped else mode._replace(damped=True))


def _local_deviations(residuals: Float[np.ndarray, " samples"]) -> Float[np.ndarray, " samples"]:
    """The running root mean square, over that of the whole record."""
    reach = max(len(residuals) // _VARIANCE_WINDOWS, _MIN_VARIANCE_SAMPLES) // 2
    sums = np.cumulative_sum(residuals**2, include_initial=True)
    rows = np.arange(len(residuals))
    first = np.maximum(rows - reach, 0)
    last = np.minimum(rows + reach + 1, len(residuals))
    return np.sqrt(np.maximum((sums[last] - sums[first]) / (last - first) * len(rows) / sums[-1], np.finfo(float).eps))


def follows_baseline(best: Candidate) -> Bool[np.ndarray, " modes"]:
    """For each mode, whether it only follows a wandering baseline. Found by backward elimination.

    Enough slow modes fit any smooth curve, so their gain in χ² proves nothing. They are wander if the description is
    shorter with all of them counted as noise.
    """
    modes = best.model.modes
    found = np.zeros(len(modes), bool)
    slow = [index for index, mode in enumerate(modes) if not mode.fixed and mode.frequency < _MAX_WANDER_FREQUENCY]

    def has_slowest(group: list[int]) -> bool:
        return any(modes[index].frequency < _MAX_SLOWEST_FREQUENCY for index in group)

    is_lone_mode_in_white_noise = len(modes) <= 1 and best.correlation <= 0
    if best.is_exact or is_lone_mode_in_white_noise or not has_slowest(slow):
        return found
    projection = best.projection
    floor = noise_floor(projection.residuals, projection.signal)
    costs = mode_costs(best)
    of_residuals = cosine_transform(projection.residuals)[:_WANDER_COSINES]
    of_modes = {index: cosine_transform(projection.beyond_baseline(index))[:_WANDER_COSINES] for index in slow}

    def length_as_noise(group: list[int]) -> float:
        coefficients = of_residuals + sum(of_modes[index] for index in group)
        length = min(float(spectrum_length(coefficients, floor)), drift_length(coefficients, floor))
        return length - float(costs[group].sum())

    while slow:
        smaller = min(([other for other in slow if other != index] for index in slow), key=length_as_noise)
        if length_as_noise(smaller) > length_as_noise(slow):
            break
        slow = smaller
    found[slow] = has_slowest(slow) and length_as_noise(slow) < length_as_noise([])
    return found
