"""Landmarks: points on the narrow pulses of a problem's data, which points drawn at random would miss.

They are found by interval branch and bound, and join the points at which a network's residual is checked.
"""

import numpy as np
from jaxtyping import Float

from oscjax.equations.analysis.features import Feature, features_of
from oscjax.equations.analysis.forms import Form
from oscjax.equations.analysis.interval_search import SearchRule, hides_peak, search
from oscjax.equations.analysis.pointwise import residuals_of
from oscjax.numerics.sampling import golden_fractions
from oscjax.pinn.points import Bounds, Points, spread

_LATTICE_BOXES = {1: 64, 2: 16, 3: 6}  # Along each axis, by the number of axes that a feature reads.
_RULE = SearchRule(hides_peak, max_boxes=1024, max_depth=40)  # That depth nears the spacing of floats.
_MIN_HEIGHT = 0.25  # Of a feature's range: a peak that rises less above its box's vertices is no narrow pulse.


def landmarks_of(form: Form, bounds: Bounds) -> Points:
    """Points at which a function of the coordinates, inside an equation or a condition, has a peak or a dip that a
    coarse lattice does not show."""
    relations = (form.equation, form.conditions) if len(bounds) > 1 else (form.equation,)
    residuals = [residual for relation in relations for residual in residuals_of(relation, form.params)]
    features = [feature for residual in residuals for feature in features_of(residual)]
    with np.errstate(all="ignore"):
        found = [
            _peaks(feature, bounds) for feature in features if feature.is_data and len(feature.reads) in _LATTICE_BOXES
        ]
    return np.concatenate([np.zeros((0, len(bounds))), *found])


def thinned(points: Points, count: int) -> Points:
    """Exactly `count` of `points`, evenly chosen, and repeated if they are fewer."""
    return (
        points[(golden_fractions(count) * len(points)).astype(int)]
        if len(points) > count
        else np.resize(points, (count, points.shape[1]))
    )


def _peaks(feature: Feature, bounds: Bounds) -> Points:
    lines = [
        np.linspace(bounds[axis, 0], bounds[axis, 1], _LATTICE_BOXES[len(feature.reads)] + 1) for axis in feature.reads
    ]
    found = search(feature, np.ix_(*lines), _RULE, steep=np.inf)
    if found is None:
        return np.zeros((0, len(bounds)))
    leaves = found.leaves
    heights: Float[np.ndarray, "leaves vertices"] = np.maximum(
        leaves.values - leaves.root_high[:, None], leaves.root_low[:, None] - leaves.values
    )
    is_peak = heights > _MIN_HEIGHT * (found.high - found.low)[leaves.entries, None]
    places = np.unique(leaves.vertices[is_peak], axis=0)
    points = (
        spread(bounds, len(places)) if len(places) else np.zeros((0, len(bounds)))
    )  # For the axes that it does not read.
    points[:, list(feature.reads)] = places
    return points
