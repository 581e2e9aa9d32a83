"""How flat a PDE's solution is towards the cuts of its infinite axes, from samples all over its box."""

from typing import Any

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from oscjax.core.accuracy import error_scales
from oscjax.core.solutions import Solution
from oscjax.equations.analysis.infinity import Bounds, anchors_of
from oscjax.numerics.sampling import low_discrepancy

INNER_SHARE = 0.7  # Of the way to a cut. Beyond this the solution must be flat.
_SAMPLES = 20_000
_NEAREST_SAMPLE = 1e-7  # Of the way to a cut. Half of the samples are spread evenly in the logarithm from there.
_EARLIEST_SAMPLE = 1e-16  # Of the duration. Likewise in time, for what crosses the whole box soon after the start.


def _sample_points(solution: Any, bounds: Bounds) -> Float[np.ndarray, "samples axes"]:
    """Half are even in space, and half crowd towards the anchors. Half of each crowd towards the ends of time."""
    box = np.asarray(solution.bounds)
    points = box[:, 0] + np.ptp(box, axis=1) * low_discrepancy(_SAMPLES, len(box))
    for axis, anchor in enumerate(anchors_of(bounds)):
        low, high = box[axis]
        if np.isinf(bounds[axis]).any():
            places = points[::2, axis]
            cuts = np.where(places >= anchor, high, low) if anchor < high else low
            points[::2, axis] = _crowded(places, anchor, cuts, _NEAREST_SAMPLE)
        elif solution.inputs[axis] == solution.time:
            places = points[: _SAMPLES // 2, axis]
            middle = (low + high) / 2
            ends = np.where(places < middle, low, high)
            points[: _SAMPLES // 2, axis] = _crowded(places, ends, middle, _EARLIEST_SAMPLE)
    return points


def _crowded(places: np.ndarray, near: ArrayLike, far: ArrayLike, nearest: float) -> np.ndarray:
    """`places` that are even from `near` to `far`, made even in the logarithm from `nearest` of the way."""
    way = np.subtract(far, near)
    return near + way * nearest ** (1 - (places - near) / way)


def departures_of(
    solution: Solution, bounds: Bounds
) -> tuple[Float[np.ndarray, "samples axes"], Float[np.ndarray, "samples axes"]]:
    """At points all over the box, for each axis: the distance from its anchor, and how far the unknowns are from
    their values at the cut on that side, relative to their magnitudes. Both are zero for a finite axis."""
    box = np.asarray(solution.bounds)
    anchors = anchors_of(bounds)
    is_open = np.isinf(bounds).any(axis=1)
    points = _sample_points(solution, bounds)
    cuts = np.where(np.isinf(bounds[:, 1]) & (points >= anchors), box[:, 1], box[:, 0])

    values = solution(*points.T).reshape(len(points), -1)
    scales = error_scales(abs(values).max(axis=0))
    departures = np.zeros(points.shape)
    for axis in np.flatnonzero(is_open):
        at_cuts = np.where(np.arange(len(box)) == axis, cuts, points)
        departures[:, axis] = (abs(values - solution(*at_cuts.T).reshape(values.shape)) / scales).max(axis=1)
    return abs(points - anchors) * is_open, departures


def outer_variations(solution: Solution, bounds: Bounds) -> Float[np.ndarray, " axes"]:
    """For each axis, the largest of the `departures_of` in the outer part of the way to a cut."""
    distances, departures = departures_of(solution, bounds)
    return np.where(distances > INNER_SHARE * distances.max(axis=0), departures, 0).max(axis=0)


def sampled_values(solution: Solution, bounds: Bounds) -> Float[np.ndarray, "samples unknowns"]:
    """The unknowns at the same points."""
    return solution(*_sample_points(solution, bounds).T).reshape(_SAMPLES, -1)
