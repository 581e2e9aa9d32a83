"""The search for a ringdown: its stretches, its terms and any further modes, each in turn until none changes."""

import numpy as np

from oscjax.signals.evidence import mode_cost, noise_floor, noise_length
from oscjax.signals.options import FitOptions
from oscjax.signals.penalties import frequency_penalty
from oscjax.signals.refinement import Effort
from oscjax.signals.ringdowns.beats import beating_model
from oscjax.signals.ringdowns.envelope import free_decays
from oscjax.signals.ringdowns.fitting import RingdownFit, refined
from oscjax.signals.ringdowns.modes import Line, is_distinct, is_taken, strongest_line, with_line, without_mode
from oscjax.signals.ringdowns.start import first_model
from oscjax.signals.ringdowns.stretches import with_better_stretches, with_merged_stretches, without_faint_stretches
from oscjax.signals.ringdowns.terms import term_costs, with_better_terms
from oscjax.signals.scaling import ScaledSignal, thinned

_MAX_ROUNDS = 8  # Three or four are usual. The limit guards against cycles.
_SLACKS = (0.02, 0.005)  # In the first rounds, of the amplitude. The curve is still rough beyond its stretch.
_MAX_MODES = 8  # Where the data decide. Each adds to the work of every round.
_STRONG_MODE = 0.003  # Of the first mode's energy. The harmonics of a pendulum stay below it.
_FINAL = Effort(tolerance=1e-3, max_steps=40)  # Within 3% of a standard error.


def best_ringdown(signal: ScaledSignal, options: FitOptions, floor: float) -> RingdownFit | None:
    """The best ringdown that the envelope leads to, if any. `floor` is a first estimate of the noise's variance.

    A long record is thinned for the search, and that is the fit's signal: see `at_optimum`.
    """
    searched = thinned(signal, signal.times.band[1])[0] if signal.is_long else signal
    falls = free_decays(signal, floor)
    model = beating_model(searched, falls, options) or first_model(searched, falls, options)
    if model is None:
        return None
    fit = refined(searched, model)
    for frequency in signal.times.span * np.array(options.frequencies):
        if is_taken(fit.model, frequency[None], 1.0):
            return None
        fit = refined(searched, with_line(fit, Line(frequency), damped=bool(options.damped), fixed=True))

    # A strong second mode may pass for a harmonic, or a strong harmonic for a mode, whichever is sought first.
    with_strong_modes = _with_more_modes(fit, options, least_gain=_STRONG_MODE * fit.energies[0])
    if with_strong_modes.model.mode_count == _MAX_MODES and len(model.stretches) == 1:
        return None  # A crowd of modes that is struck once is for the search among sums of modes.
    starts = [fit] if with_strong_modes is fit else [fit, with_strong_modes]
    floor = min(noise_floor(each.residuals, searched) for each in starts)
    fit = min((_with_better_terms(each, options) for each in starts), key=lambda each: _length(each, floor))

    for round_ in range(_MAX_ROUNDS):
        if not np.isfinite(fit.residuals).all():
            return None
        before = fit
        if fewer := without_faint_stretches(fit, options):
            fit = refined(searched, fewer)
        if merged := with_merged_stretches(fit):
            fit = refined(searched, merged)
        moved = with_better_stretches(fit, options, _SLACKS[round_] if round_ < len(_SLACKS) else 0.0)
        if moved is not None:
            fit = refined(searched, moved)
        fit = _with_better_terms(fit, options)
        if round_ >= len(_SLACKS):  # Until then, the end of a pull would pass for a mode.
            fit = _with_more_modes(fit, options)
            if fit is before:
                break
    if options.modes is None:
        fit = _without_needless_modes(fit, model.mode_count)
    return fit if options.modes in (None, fit.model.mode_count) else None


def at_optimum(fit: RingdownFit, signal: ScaledSignal) -> RingdownFit:
    """`fit` on the whole of a `signal` that may have been thinned, refined further than choosing it needs."""
    stretches = fit.model.stretches
    if signal.is_long:
        stretches = np.append(signal.times.x.searchsorted(fit.signal.times.x), len(signal.y))[stretches]
    return refined(signal, fit.model._replace(stretches=stretches), _FINAL)


def parameter_length(fit: RingdownFit) -> float:
    """What all the parameters of a ringdown cost."""
    model = fit.model
    paid = model.values.shaped(term_costs(model, len(fit.residuals)) * model.is_free.flat())
    counts = 2 * len(model.stretches) + model.is_free.damping.sum(axis=1) + model.is_free.frequency.sum(axis=1)
    of_modes = mode_cost(fit.signal.times, counts, fit.energies, np.mean(fit.residuals**2) + fit.signal.rounding**2)
    return float(of_modes.sum() + paid.harmonics.sum() + paid.baseline.sum() + paid.level.sum())


def _with_better_terms(fit: RingdownFit, options: FitOptions) -> RingdownFit:
    floor = noise_floor(fit.residuals, fit.signal)
    model = with_better_terms(fit, options, floor)
    if model is None:
        return fit

    def length(fit: RingdownFit) -> float:
        costs = term_costs(fit.model, len(fit.residuals))
        return float(noise_length(fit.residuals, floor) + costs @ fit.model.is_free.flat())

    return min(fit, refined(fit.signal, model), key=length)


def _with_more_modes(fit: RingdownFit, options: FitOptions, least_gain: float = 0.0) -> RingdownFit:
    """With each further mode that shortens the description and gains so much, or else that `modes` requires."""
    is_required = bool(options.modes) and not least_gain
    while fit.model.mode_count < (options.modes or _MAX_MODES):
        floor = noise_floor(fit.residuals, fit.signal)
        line = strongest_line(fit, 0.0 if is_required else max(least_gain, frequency_penalty(fit.signal.times) * floor))
        if line is None:
            break
        larger = refined(fit.signal, with_line(fit, line, damped=bool(options.damped)))
        if not (is_required or (is_distinct(larger, -1) and _length(larger, floor) < _length(fit, floor))):
            break
        fit = larger
    return fit


def _without_needless_modes(fit: RingdownFit, first_count: int) -> RingdownFit:
    """A mode after those of the first model may have come in for a misfit that later terms or stretches have mended."""
    floor = noise_floor(fit.residuals, fit.signal)
    for mode in reversed(range(first_count, fit.model.mode_count)):
        if fit.model.is_free.frequency[mode, 0]:
            smaller = refined(fit.signal, without_mode(fit.model, mode))
            if not is_distinct(fit, mode) or _length(smaller, floor) < _length(fit, floor):
                fit = smaller
    return fit


def _length(fit: RingdownFit, floor: float) -> float:
    return float(noise_length(fit.residuals, floor)) + parameter_length(fit)
