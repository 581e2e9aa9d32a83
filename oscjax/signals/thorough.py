"""The full treatment of one signal, in NumPy: its shapes change at every turn, so compiling would only cost time."""

import dataclasses
import math

import numpy as np

from oscjax.signals.estimates import Estimates, estimated
from oscjax.signals.evidence import Scored, is_structured, outlying
from oscjax.signals.options import Options
from oscjax.signals.projection import Fit, refined
from oscjax.signals.recording import Recording, Unfittable, recording
from oscjax.signals.selection import Search
from oscjax.signals.strategy import best_model

_SLIGHT = 0.3  # E-foldings in the whole record.
_CUTOFF = 4.0  # Standard deviations at which a robust fit halves a sample's weight.


def fit_one(
    t: np.ndarray, y: np.ndarray, sigma: np.ndarray | None, options: Options, eps: tuple[float, float]
) -> Estimates:
    """The estimates for one signal. `eps` holds the relative rounding errors of t and y."""
    with np.errstate(all="ignore"):
        record = recording(t, y, sigma, options, eps)
        search, best = _robustly(record, options) if options.robust else best_model(record, options)
        if not math.isfinite(best.fit.cost):
            raise Unfittable(
                "These times cannot tell the model's terms apart: a fixed frequency may be an alias of another, or a "
                "multiple of half the sampling rate. Change frequencies, or lower trend."
            )
        if len(best.shape.modes) < (options.modes or 0):
            raise Unfittable(f"These samples cannot hold {options.modes} distinct modes. Lower modes.")
        aliases = search.aliases(best)
        best, drifts = _steadied(best) if options.damped is None else (best, [0.0] * len(aliases))
        if not best.exact or best.fit.cost > 1e-26 * record.count:
            final = refined(search.record, best.shape, 0, *((1e-13, 200) if record.count < 5000 else (1e-3, 12)))
            final.converged |= best.fit.converged
            best = Scored(final)
        outliers = 0 if best.exact else int(np.sum(_deviations(record, best.fit) > outlying(record.count)))
        return estimated(best, aliases, drifts, _structured(search, best), outliers)


def _robustly(record: Recording, options: Options) -> tuple[Search, Scored]:
    """Iteratively reweighted least squares, with weights 1 / (1 + (z / 4)^8) for residuals of z standard deviations.

    The first weights only hold back samples far outside the bulk. The model is chosen anew until its form settles.
    """

    def reweighted(deviations: np.ndarray) -> Recording:
        trust = 1 / (1 + np.minimum(deviations / _CUTOFF, 1e30) ** 8)
        return dataclasses.replace(record, weights=record.weights * np.sqrt(trust), count=float(trust.sum()))

    size = abs(record.y * record.weights)
    bulk = max(float(np.quantile(size, 0.75)), record.rounding)
    search, best = best_model(reweighted(np.minimum(size / bulk, _CUTOFF * (size / bulk) ** 0.25)), options)
    for _ in range(4):
        fit = best.fit
        for _ in range(30 if math.isfinite(fit.cost) else 0):
            before, fit = fit, refined(reweighted(_deviations(record, fit)), fit.shape)
            if np.mean((fit.record.weights - before.record.weights) ** 2) < 1e-6:
                break
        search, best = best_model(fit.record, options)
        if best.shape.size == fit.shape.size and best.fit.cost > 0.99 * fit.cost:
            break
    return search, best


def _steadied(best: Scored) -> tuple[Scored, list[float]]:
    """`best` without decays that are only a drift, and each mode's relative change in amplitude that is left out.

    Where the residuals wander, so may an amplitude. A slight change that explains little of the misfit is then no sign
    of an exponential law, and the mean amplitude says more than one extrapolated to t0.
    """
    drifts = [0.0] * len(best.shape.modes)
    for index, mode in enumerate(best.shape.modes):
        if best.correlation > 0.5 and mode.damped and not mode.real and abs(mode.decay) < _SLIGHT:
            steady = best.shape.changing(index, best.shape.modes[index]._replace(decay=0.0, damped=False))
            found = Scored(refined(best.fit.record, steady))
            if found.fit.cost < 1.15 * best.fit.cost:
                best, drifts[index] = found, math.expm1(-mode.decay)
    return best, drifts


def _deviations(record: Recording, fit: Fit) -> np.ndarray:
    """The size of each residual, in standard deviations as the median residual gives them."""
    size = abs(fit.residuals) * record.weights / np.maximum(fit.record.weights, 1e-300)
    lost = math.sqrt(len(size) / max(len(size) - 2 * fit.shape.size, 1))
    return size / max(1.4826 * lost * float(np.median(size)), 3 * record.rounding, 1e-10)


def _structured(search: Search, best: Scored) -> bool:
    """Whether the residuals are clearly not white: each follows the one before, or their spectrum has a peak."""
    if best.exact:
        return False
    periodogram = search.spectra.at(0.0, best.shape.start)
    gains = periodogram.gains(best.fit.residuals) / best.variance
    frequency = periodogram.frequencies[gains.argmax()]
    return bool(is_structured(best.fit.record.times, best.count, best.correlation, gains.max(), frequency))
