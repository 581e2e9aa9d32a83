"""The fixed points of a training: where the equations are taken, and where there are measurements."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float

from oscjax.core.arrays import AnyArray, namespace
from oscjax.core.checks import require_choice, whole_number
from oscjax.core.measurements import real_array
from oscjax.core.stand_ins import stand_ins
from oscjax.equations.problem import Problem
from oscjax.numerics.sampling import low_discrepancy

Bounds = Float[AnyArray, "axes 2"]
Points = Float[AnyArray, "points axes"]

MAX_POINTS = 10**6
_DEFAULT_COUNTS = {1: 200, 2: 600}  # By the number of axes: a few for each weight of the default network.
_DEFAULT_COUNT = 1200
_CROWDING = 0.7  # Points are 1 / (1 - this) times as dense at a face, where a fit's error would otherwise peak.
_FACE_DENSITY = 3  # A face has this many times as many points as one layer of the inside,
_FEW_POINTS = 16  # but no more than all of the inside, unless that has fewer than this.
_OUTSIDE_SLACK = 1e-6  # Of an axis's length: points made in float32 may miss a face by this.


def unit_points(count: int, axes: int) -> Float[np.ndarray, "count axes"]:
    """Points that fill the unit cube evenly and lie on no face: a grid along the first axis, as Hammersley's are."""
    first = (np.arange(count)[:, None] + 0.5) / count
    return first if axes == 1 else np.hstack([first, low_discrepancy(count + 1, axes - 1)[1:]])


def in_box(unit: Points, bounds: Bounds) -> Points:
    """Points of the unit cube moved into a box, with some crowding at its faces."""
    crowded = unit - _CROWDING * namespace(unit).sin(2 * np.pi * unit) / (2 * np.pi)
    return bounds[None, :, 0] + (bounds[:, 1] - bounds[:, 0])[None] * crowded


def spread(bounds: Bounds, count: int) -> Points:
    """`count` points that fill a box."""
    return in_box(unit_points(count, len(bounds)), bounds)


def face_count(inside: int, axes: int) -> int:
    """How many points a face takes beside `inside` points in the box."""
    if axes == 1:
        return 1
    in_one_layer = math.ceil(inside ** (1 - 1 / axes))
    return min(_FACE_DENSITY * in_one_layer, max(inside, _FEW_POINTS))


def collocation_points(bounds: Bounds, points: Any, filling: Callable[[int], Points]) -> Points:
    """From the option `points`: None, a count that `filling` turns into points, or the points themselves."""
    axes = len(bounds)
    if points is None:
        return filling(_DEFAULT_COUNTS.get(axes, _DEFAULT_COUNT))
    if np.ndim(points) == 0:
        return filling(whole_number("points", points, most=MAX_POINTS))
    array = real_array(points, "points").copy()
    if array.ndim == 1 and axes == 1:
        array = array[:, None]
    if array.shape[1:] != (axes,) or not len(array):
        raise ValueError(f"points must have the shape [n, {axes}], not {list(array.shape)}.")
    _require_inside(array, bounds, "points")
    return array


def measurements(
    problem: Problem, data: Sequence[Any] | None, option: str = "data"
) -> tuple[Points, Float[np.ndarray, "points unknowns"]]:
    """The points and the values of an option such as `data`, with NaN for what was not measured or is a stand-in."""
    axes = problem.axes
    names = problem.unknowns
    if data is None:
        return np.zeros((0, len(axes))), np.zeros((0, len(names)))
    if not isinstance(data, tuple | list) or len(data) != len(axes) + 1:
        raise ValueError(f"{option} must be ({', '.join(axes)}, values), where values may be {{unknown: array}}.")
    *coordinates, values = data
    columns = np.broadcast_arrays(*(real_array(x, option) for x in coordinates))
    points = np.stack(columns, axis=-1).reshape(-1, len(axes))
    _require_inside(points, np.array(list(problem.domain.values())), option)

    table = np.full((len(points), len(names)), np.nan)
    for name, given in _by_unknown(values, names, option).items():
        column = real_array(given, option).ravel()
        if len(column) != len(points):
            raise ValueError(f"{option} has {len(column)} values of {name} for {len(points)} points.")
        table[:, names.index(name)] = np.where(stand_ins(column, points), np.nan, column)
    if np.isinf(table).any() or np.isnan(table).all():
        raise ValueError(f"The values in {option} must be finite, with NaN for a gap, and at least one must be there.")
    return points, table


def _by_unknown(values: Any, names: tuple[str, ...], option: str) -> Mapping[str, Any]:
    if isinstance(values, Mapping):
        for name in values:
            require_choice("unknown", name, names)
        return values
    if len(names) == 1:
        return {names[0]: values}
    if np.shape(values)[-1:] != (len(names),):
        raise ValueError(f"The values in {option} need a last axis for {', '.join(names)}, or to be given by name.")
    return dict(zip(names, np.moveaxis(real_array(values, option), -1, 0), strict=True))


def _require_inside(points: Points, bounds: Bounds, option: str) -> None:
    reach = np.ptp(bounds, axis=1) * (0.5 + _OUTSIDE_SLACK)
    is_outside = ~(abs(points - bounds.mean(axis=1)) <= reach).all(axis=1)
    if is_outside.any():
        raise ValueError(f"{option} has the point {points[is_outside.argmax()].tolist()}, which is outside the domain.")
