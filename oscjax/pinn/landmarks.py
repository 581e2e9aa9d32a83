"""Landmarks: points on the narrow pulses of a problem's data, which points drawn at random would miss.

They are found by interval branch and bound, and join the points at which a network's residual is checked.
"""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from oscjax.equations.analysis.features import Feature, features_of
from oscjax.equations.analysis.forms import Form
from oscjax.equations.analysis.interval_search import SearchRule, hides_peak, search
from oscjax.equations.analysis.intervals import Interval
from oscjax.equations.analysis.pointwise import residuals_of
from oscjax.numerics.sampling import golden_fractions
from oscjax.pinn.points import Bounds, Points, spread

SAME_JUMP = 1e-12  # Of an axis's largest coordinate: places nearer than this differ only by rounding.
_LATTICE_BOXES = {1: 64, 2: 16, 3: 6}  # Along each axis, by the number of axes that a feature reads.
_RULE = SearchRule(hides_peak, max_boxes=1024, max_depth=40)  # That depth nears the spacing of floats.
_MIN_HEIGHT = 0.25  # Of a feature's range: a peak that rises less above its box's vertices is no narrow pulse.
_NARROW = 0.2  # Of a box: a pulse that takes longer to fall by that height is wide enough for any points to see.
_MAX_JUMP_DEPTH = 60  # Halvings that bring a box of the lattice down to neighbouring floats.


def landmarks_of(form: Form, bounds: Bounds, of_conditions: bool = True) -> Points:
    """Points on the peaks and dips of the problem's data that are too narrow for a coarse lattice.

    The data are the functions of the coordinates inside an equation, and those `of_conditions`. A pulse may also be a
    narrow interval between two jumps.
    """
    data = data_features(form, bounds, of_conditions)
    features = [feature for feature in data if len(feature.reads) in _LATTICE_BOXES]
    with np.errstate(all="ignore"):
        found = [_peaks(feature, bounds) for feature in features]
    for axis in range(len(bounds)):
        jumps = _jumps(features, bounds, axis)
        is_narrow = np.diff(jumps) < np.ptp(bounds[axis]) / _LATTICE_BOXES[1]
        middles = (jumps[:-1] + jumps[1:]) / 2
        found.append(_completed(middles[is_narrow, None], (axis,), bounds))
    return np.concatenate(found)


def jumps_of(form: Form, bounds: Bounds, axis: int) -> Float[np.ndarray, " jumps"]:
    """The rising places at which a switch that reads only this axis may make the problem's data jump."""
    return _jumps(data_features(form, bounds), bounds, axis)


def switches_of(form: Form, row: int, bounds: Bounds, axis: int) -> Float[np.ndarray, " switches"]:
    """The rising places along an axis at which the data of the condition `row` may jump or have a kink."""
    features = features_of(residuals_of(form.conditions, form.params)[row])
    return _changes_of_branch([feature for feature in features if feature.switch is not None], bounds, axis)


def thinned(points: Points, count: int) -> Points:
    """Exactly `count` of `points`, evenly chosen, and repeated if they are fewer."""
    if len(points) <= count:
        return np.resize(points, (count, points.shape[1]))
    return points[(golden_fractions(count) * len(points)).astype(int)]


def data_features(form: Form, bounds: Bounds, of_conditions: bool = True) -> list[Feature]:
    """The values inside the equations, and in a PDE's conditions, that depend on the coordinates alone."""
    relations = (form.equation, form.conditions) if of_conditions and len(bounds) > 1 else (form.equation,)
    residuals = [residual for relation in relations for residual in residuals_of(relation, form.params)]
    return [feature for residual in residuals for feature in features_of(residual) if feature.is_data]


def _lattice(feature: Feature, bounds: Bounds) -> tuple[np.ndarray, ...]:
    boxes = _LATTICE_BOXES[len(feature.reads)]
    return np.ix_(*(np.linspace(bounds[axis, 0], bounds[axis, 1], boxes + 1) for axis in feature.reads))


def _peaks(feature: Feature, bounds: Bounds) -> Points:
    lattice = _lattice(feature, bounds)
    found = search(feature, lattice, _RULE, steep=np.inf)
    if found is None:
        return np.zeros((0, len(bounds)))
    leaves = found.leaves
    heights = np.maximum(leaves.values - leaves.root_high[:, None], leaves.root_low[:, None] - leaves.values)
    min_heights = _MIN_HEIGHT * (found.high - found.low)
    inside_boxes = leaves.vertices[heights > min_heights[leaves.entries, None]]
    peaks = np.concatenate([inside_boxes, _peaks_at_vertices(feature, lattice, min_heights)])
    return _completed(np.unique(peaks, axis=0), feature.reads, bounds)


def _peaks_at_vertices(
    feature: Feature, lattice: Sequence[np.ndarray], min_heights: Float[np.ndarray, " entries"]
) -> Float[np.ndarray, "peaks read"]:
    """The lattice's own points that lie on a narrow pulse. The search passes over these, since nothing hides there."""
    vertices = np.broadcast_arrays(*lattice)
    values = feature(vertices)
    is_peak = np.zeros(vertices[0].shape, bool)
    for axis, line in enumerate(lattice):
        box = np.ptp(line) / (line.size - 1)
        for direction in (-1, 1):
            beside = list(vertices)
            beside[axis] = np.clip(vertices[axis] + direction * _NARROW * box, line.min(), line.max())
            is_peak |= (abs(feature(beside) - values) > min_heights).any(axis=-1)
    return np.stack(vertices, axis=-1)[is_peak]


def _jumps(features: Sequence[Feature], bounds: Bounds, axis: int) -> Float[np.ndarray, " jumps"]:
    return _changes_of_branch([feature for feature in features if feature.may_jump], bounds, axis)


def _changes_of_branch(switches: Sequence[Feature], bounds: Bounds, axis: int) -> Float[np.ndarray, " places"]:
    """Halves each box on which a switch may change its branch, for as long as that can be done."""

    def may_change(branches: Interval, sampled: Interval, seen: Interval) -> np.ndarray:
        return branches.high > branches.low

    rule = SearchRule(may_change, _RULE.max_boxes, _MAX_JUMP_DEPTH)
    places = [np.zeros(0)]
    for feature in switches:
        if feature.reads == (axis,):
            with np.errstate(all="ignore"):
                found = search(feature, _lattice(feature, bounds), rule, steep=np.inf)
            if found is not None:
                places.append(found.leaves.vertices[:, 0, 0])
    rising = np.sort(np.concatenate(places))
    is_distinct = np.diff(rising, prepend=-np.inf) > SAME_JUMP * abs(bounds[axis]).max()
    return rising[is_distinct]


def _completed(places: Float[np.ndarray, "points read"], axes: Sequence[int], bounds: Bounds) -> Points:
    """Points that have `places` along `axes`, and are spread evenly along the others."""
    if not len(places):
        return np.zeros((0, len(bounds)))
    points = np.array(spread(bounds, len(places)))
    points[:, list(axes)] = places
    return points
