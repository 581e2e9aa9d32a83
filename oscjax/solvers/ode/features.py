"""Signs that a pulse, or a pair of events, lies unseen between the points where an equation was sampled."""

import numpy as np
from jaxtyping import Bool, Float

from oscjax.core.arrays import AnyArray, finite_or_zero, namespace

# A pulse such as exp(-x^2) or sech(x) has a width of a few units of its argument, so near zero the argument may change
# by that much between two samples. Further out it may change by a multiple of its distance from zero.
_MAX_CHANGE_NEAR_ZERO = 4.0
_MAX_CHANGE_PER_DISTANCE = 2.0

_ROUNDING_LEVEL = 1e-13  # Samples below this fraction of the largest are too noisy to fit a parabola through.


def pulse_risk(pulse_arguments: Float[AnyArray, "points ..."]) -> Float[AnyArray, "..."]:
    """For each argument of a function that can make a pulse: its largest change between points, over that allowed.

    The points are in order along the axis. Above 1, a pulse could lie unseen between two of them.
    """
    return pulse_risks(pulse_arguments).max(axis=0)


def pulse_risks(pulse_arguments: Float[AnyArray, "points ..."]) -> Float[AnyArray, "points-1 ..."]:
    """The same for each pair of neighbouring points."""
    xp = namespace(pulse_arguments)
    before = pulse_arguments[:-1]
    after = pulse_arguments[1:]
    distances = xp.where((before > 0) == (after > 0), xp.minimum(abs(before), abs(after)), 0)  # 0 if it passes zero.
    changes = abs(after - before)
    allowed = _MAX_CHANGE_NEAR_ZERO + _MAX_CHANGE_PER_DISTANCE * distances
    return finite_or_zero(changes / allowed)


def first_hidden_root(
    points: Float[np.ndarray, " points"],
    event_values: Float[AnyArray, "points ..."],
    usable: Bool[AnyArray, "points ..."],
) -> Float[AnyArray, "..."]:
    """Where each event function may first touch zero between two of the rising `points`, or 1 if nowhere.

    That is the vertex of a parabola through three neighbouring samples, if the vertex lies between them and at less
    than half their distance from zero. Only parabolas whose outer samples are `usable` count.
    """
    xp = namespace(event_values)
    points = points.reshape(-1, *[1] * (event_values.ndim - 1))
    left = slice(None, -2)
    middle = slice(1, -1)
    right = slice(2, None)

    # Newton's divided differences give each parabola's vertex.
    left_slope = (event_values[middle] - event_values[left]) / (points[middle] - points[left])
    right_slope = (event_values[right] - event_values[middle]) / (points[right] - points[middle])
    curvature = (right_slope - left_slope) / (points[right] - points[left])
    vertex = (points[left] + points[middle]) / 2 - left_slope / (2 * curvature)
    vertex_value = event_values[middle] - curvature * (points[middle] - vertex) ** 2

    distances = abs(event_values)
    nearest = xp.minimum(distances[middle], xp.minimum(distances[left], distances[right]))
    approaches_zero = vertex_value * xp.sign(event_values[middle]) < nearest / 2
    above_rounding = nearest > _ROUNDING_LEVEL * distances.max(axis=0, keepdims=True)
    between = (vertex > points[left]) & (vertex < points[right])
    is_suspect = approaches_zero & above_rounding & between & usable[right] & usable[left]
    return xp.where(is_suspect, vertex, 1).min(axis=0)
