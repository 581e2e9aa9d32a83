"""The full treatment of one signal, in NumPy: its shapes change at every turn, so compiling would only cost time."""

import dataclasses
import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from oscjax.signals.candidates import Candidate, has_structured_residuals
from oscjax.signals.contest import best_account
from oscjax.signals.conversion import Diagnostics, estimates_of, origin
from oscjax.signals.estimates import Estimates
from oscjax.signals.inputs import RawSignal, Unfittable
from oscjax.signals.noise import Uncertainty, classical_uncertainty, modelled_uncertainty
from oscjax.signals.options import FitOptions
from oscjax.signals.penalties import outlier_threshold
from oscjax.signals.pruning import follows_baseline, pruned
from oscjax.signals.refinement import Effort, refine
from oscjax.signals.retiming import best_timed
from oscjax.signals.ringdowns.estimates import ringdown_estimates
from oscjax.signals.ringdowns.fitting import RingdownFit
from oscjax.signals.robust import deviations
from oscjax.signals.scaling import ScaledSignal, scaled_signal
from oscjax.signals.spectrum import PeriodogramCache

_TO_ROUNDING = Effort(tolerance=1e-13, max_steps=200)
_TO_STATISTICAL_ERROR = Effort(tolerance=1e-3, max_steps=12)  # Within 3% of a standard error.
_MAX_SAMPLES_TO_ROUNDING = 5000  # Beyond this, the last digits cost too much time.
_ARITHMETIC_VARIANCE = 1e-26  # Of the scaled values. No further step can lower it.

# A growth is a mere drift if the residuals are this correlated, it is this slight, and it lowers the cost this little.
_MIN_DRIFT_CORRELATION = 0.5
_MAX_DRIFT_E_FOLDINGS = 0.3
_MAX_DRIFT_COST_RATIO = 1.15


class _FinalFit(NamedTuple):
    optimum: Candidate
    drifts: Float[np.ndarray, " modes"]
    is_structured: bool
    uncertainty: Uncertainty


def fit_signal(raw: RawSignal, options: FitOptions) -> Estimates:
    """The estimates for one signal. Raises `Unfittable` if its samples cannot determine the model."""
    with np.errstate(all="ignore"):
        signal = best_timed(scaled_signal(raw, options), options)
        account = best_account(signal, options)
        if isinstance(account, RingdownFit):
            return ringdown_estimates(account, options)
        search, best = account
        _require_model(best, options)
        final = _finished(best, search.spectra, options)
        if not final.uncertainty.is_white:
            revised = pruned(best, options, heteroscedastic=final.uncertainty.heteroscedastic)
            if revised is not best:
                best = revised
                final = _finished(best, search.spectra, options)
        onset = best.model.onset
        is_wander = False if options.white_noise else follows_baseline(final.optimum)  # Wander is coloured noise.
        diagnostics = Diagnostics(
            aliases=np.array([search.alias(best, index) for index in range(len(best.model.modes))]),
            drifts=final.drifts,
            energies=np.where(is_wander, 0, final.optimum.energies),
            parameter_count=final.optimum.model.parameter_count,
            structured=final.is_structured,
            outliers=_count_outliers(signal, final.optimum),
            converged=final.optimum.projection.converged or final.optimum.is_exact,
            t0=origin(signal, onset, len(signal.y)),
            onset=signal.times.t[onset] if onset else -np.inf,
        )
        return estimates_of(final.optimum, final.uncertainty, diagnostics)


def _finished(best: Candidate, spectra: PeriodogramCache, options: FitOptions) -> _FinalFit:
    """A chosen model at its optimum, with what its residuals say about the noise."""
    drifts = np.zeros(len(best.model.modes))
    if options.damped is None:
        best, drifts = _without_drifts(best)
    optimum = _polished(best)
    structured = has_structured_residuals(optimum, spectra)
    if options.white_noise:
        return _FinalFit(optimum, drifts, structured, classical_uncertainty(optimum))
    return _FinalFit(optimum, drifts, structured, modelled_uncertainty(optimum, is_structured=structured))


def _require_model(best: Candidate, options: FitOptions) -> None:
    if not math.isfinite(best.cost):
        raise Unfittable(
            "These times cannot tell the model's terms apart: a fixed frequency may be an alias of another, or a "
            "multiple of half the sampling rate. Change frequencies, or lower trend."
        )
    if len(best.model.modes) < (options.modes or 0):
        raise Unfittable(f"These samples cannot hold {options.modes} distinct modes. Lower modes.")


def _without_drifts(best: Candidate) -> tuple[Candidate, Float[np.ndarray, " modes"]]:
    """`best` without growths that are only a drift, and each mode's relative change in amplitude that is left out.

    Where the residuals wander, so may an amplitude. A slight growth that explains little of the misfit is then no sign
    of an exponential law, and the mean amplitude says more than one extrapolated to t0.
    """
    drifts = np.zeros(len(best.model.modes))
    for index, mode in enumerate(best.model.modes):
        is_slight = mode.damped and not mode.cosine_only and -_MAX_DRIFT_E_FOLDINGS < mode.decay < 0
        if is_slight and best.correlation > _MIN_DRIFT_CORRELATION:
            model = best.model.replacing_mode(index, best.model.modes[index].steady())
            steady = Candidate(refine(best.projection.signal, model).projection)
            if steady.cost < _MAX_DRIFT_COST_RATIO * best.cost:
                best = steady
                drifts[index] = math.expm1(-mode.decay)
    return best, drifts


def _polished(best: Candidate) -> Candidate:
    """`best`, refined further than comparing models needs."""
    signal = best.projection.signal
    if best.is_exact and best.cost <= _ARITHMETIC_VARIANCE * len(signal.y):
        return best
    effort = _TO_ROUNDING if len(signal.y) < _MAX_SAMPLES_TO_ROUNDING else _TO_STATISTICAL_ERROR
    final = refine(signal, best.model, effort).projection
    return Candidate(dataclasses.replace(final, converged=final.converged or best.projection.converged))


def _count_outliers(signal: ScaledSignal, best: Candidate) -> int:
    if best.is_exact:
        return 0
    return int(np.sum(deviations(signal, best.projection) > outlier_threshold(signal.count)))
