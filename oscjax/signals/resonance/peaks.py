"""A peak that has not the shape of a line: one that a nonlinearity skews, or that inhomogeneity broadens.

Enough overlapping lines imitate any peak, and noise that is correlated enough explains any. So the search gives such a
peak several lines or none. Here it gets the one line that fits best, and the misfit widens that line's errors.
"""

import numpy as np
from jaxtyping import Bool

from oscjax.numerics.periodogram import power
from oscjax.signals.multichannel.candidates import FINAL, Projection, fitted, project
from oscjax.signals.resonance.model import BROAD_HALF_WIDTH, ResonanceModel
from oscjax.signals.resonance.proposals import line_proposals
from oscjax.signals.resonance.search import Fit

_MAX_WIDTH_RATIO = 8.0  # A line that is so much narrower than another is seen by itself.
_SPARROW_DISTANCE = 3**-0.5  # Of their half widths together. Two lines that are closer show only one peak.
_MIN_IMITATING_LINES = 3  # Two may well be a doublet, unless they cancel.
_MIN_CANCELLATION = 3.0  # The energies of some lines, over that of their sum.
_MIN_COST_RATIO = 10.0  # A narrow line that explains nine tenths of a sweep is no noise, however coloured.


def imitating_lines(fit: Fit) -> Bool[np.ndarray, " lines"]:
    """A cluster of resonances that form one peak: three or more that are too close to resolve, or any that cancel."""
    model = fit.model
    strengths = model.strengths(fit.projection.coefficients)
    owns = [slice(model.form.degree + 1 + line, None, model.count) for line in range(model.count)]
    parts = np.array([strengths[:, own] @ model.terms[own] for own in owns])
    for members in _clusters(model, _SPARROW_DISTANCE):
        if members.sum() >= _MIN_IMITATING_LINES:
            return members
    for members in _clusters(model, 1.0):
        if power(parts[members]).sum() > _MIN_CANCELLATION * power(parts[members].sum(axis=0)).sum():
            return members
    return np.zeros(model.count, bool)


def with_one_line_for_each_peak(best: Fit) -> Fit:
    """`best`, with a line for a plain peak that it took for noise, and with one for each cluster that imitates one."""
    if not best.model.is_resonant.any():
        return _with_plain_peak(best) if best.noise.serial.gain else best
    while (members := imitating_lines(best)).any():
        model = best.model
        poles = np.column_stack([model.poles[:, ~members], model.poles[:, members].mean(axis=1)])
        merged = _with_even_weights(model.changed(None, poles), best)
        of_nothing = power(model.channels.values - model.channels.values.mean(axis=1, keepdims=True)).sum()
        lost = _cost(merged.projection) - _cost(best.projection)
        if not (merged.model.is_resonant[-1] and _MIN_COST_RATIO * lost < of_nothing):
            break
        best = merged
    return best


def _clusters(model: ResonanceModel, reach: float) -> Bool[np.ndarray, "lines lines"]:
    """Which resonances are joined by a chain of pairs within this `reach` of their half widths together."""
    positions, half_widths = model.poles[0], np.exp(model.poles[1])
    is_close = abs(positions - positions[:, None]) < reach * (half_widths + half_widths[:, None])
    is_alike = abs(model.poles[1] - model.poles[1, :, None]) < np.log(_MAX_WIDTH_RATIO)
    links = is_close & is_alike & np.outer(model.is_resonant, model.is_resonant)
    return np.linalg.matrix_power(links, model.count)


def _with_even_weights(model: ResonanceModel, reference: Fit) -> Fit:
    """The misfit is largest at the peak. Taken for noise that grows with the signal, it would leave only the tails."""
    weighting = reference.noise.weighting._replace(deviations=np.ones((1, 1)))
    return fitted(project(model, weighting), FINAL._replace(reweighting=np.inf))


def _with_plain_peak(best: Fit) -> Fit:
    model = best.model
    weighting = best.noise.weighting._replace(deviations=np.ones((1, 1)))
    reference = project(model, weighting)
    proposals = line_proposals(reference, weighting.mixing, model.form.sign)
    pole = max(proposals, key=lambda proposal: proposal.gain).pole
    larger = _with_even_weights(model.changed(None, np.hstack([model.poles, pole])), best)
    is_narrow = larger.model.is_resonant[-1] and larger.model.poles[1, -1] < np.log(BROAD_HALF_WIDTH)
    return larger if is_narrow and _MIN_COST_RATIO * _cost(larger.projection) < _cost(reference) else best


def _cost(projection: Projection[ResonanceModel]) -> float:
    return float(power(projection.misfit() * projection.model.weights).sum())
