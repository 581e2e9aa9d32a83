"""A peak that has not the shape of a line: one that a nonlinearity skews, or that inhomogeneity broadens.

Enough overlapping lines imitate any peak, and noise that is correlated enough explains any. So the search gives such a
peak several lines or none. Here it gets the one line that fits best, and the misfit widens that line's errors.
"""

import numpy as np
from jaxtyping import Bool

from oscjax.numerics.periodogram import power
from oscjax.signals.multichannel.candidates import Projection, fitted, project, refitted
from oscjax.signals.resonance.model import BROAD_HALF_WIDTH, ResonanceModel
from oscjax.signals.resonance.proposals import line_proposals
from oscjax.signals.resonance.search import Fit

_MAX_WIDTH_RATIO = 8.0  # A line that is so much narrower than another is seen by itself.
_MIN_IMITATING_LINES = 3  # Two may well be a doublet.
_MIN_COST_RATIO = 10.0  # A narrow line that explains nine tenths of a sweep is no noise, however coloured.


def with_one_line_for_each_peak(best: Fit) -> Fit:
    """`best`, with a line for a plain peak that it took for noise, and with one for each cluster of them."""
    if not best.model.is_resonant.any():
        return _with_plain_peak(best) if best.noise.serial.gain else best
    while True:
        model = best.model
        clusters = _clusters(model)
        members = clusters[clusters.sum(axis=1).argmax()]
        if members.sum() < _MIN_IMITATING_LINES:
            return best
        poles = np.column_stack([model.poles[:, ~members], model.poles[:, members].mean(axis=1)])
        merged = refitted(model.changed(best.reweighted, poles), best)
        if merged is None or not merged.model.is_resonant[-1]:
            return best
        best = merged


def _clusters(model: ResonanceModel) -> Bool[np.ndarray, "lines lines"]:
    """Which resonances are joined by a chain of pairs that lie too close to show two peaks (Sparrow's criterion)."""
    positions, half_widths = model.poles[0], np.exp(model.poles[1])
    is_close = abs(positions - positions[:, None]) < (half_widths + half_widths[:, None]) / np.sqrt(3)
    is_alike = abs(model.poles[1] - model.poles[1, :, None]) < np.log(_MAX_WIDTH_RATIO)
    links = is_close & is_alike & np.outer(model.is_resonant, model.is_resonant)
    return np.linalg.matrix_power(links, model.count)


def _with_plain_peak(best: Fit) -> Fit:
    model = best.model
    weighting = best.noise.weighting._replace(deviations=np.ones((1, 1)))
    reference = project(model, weighting)
    proposals = line_proposals(reference, weighting.mixing, model.form.sign)
    pole = max(proposals, key=lambda proposal: proposal.gain).pole
    larger = fitted(project(model.changed(reference, np.hstack([model.poles, pole])), weighting))
    is_narrow = larger.model.is_resonant[-1] and larger.model.poles[1, -1] < np.log(BROAD_HALF_WIDTH)
    return larger if is_narrow and _MIN_COST_RATIO * _cost(larger.projection) < _cost(reference) else best


def _cost(projection: Projection[ResonanceModel]) -> float:
    return float(power(projection.misfit() * projection.model.weights).sum())
