"""Where a network is trained: collocation points and measurements."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from oscjax.core.checks import require_choice
from oscjax.core.measurements import real_array
from oscjax.equations.problem import Problem

MAX_POINTS = 10**6


def spread(bounds: np.ndarray, count: int) -> np.ndarray:
    """`[count, axes]` points that fill the box evenly but for some crowding at its faces, and lie on none of them.

    The first axis is a grid, and the others step by powers of a generalised golden ratio.
    """
    ratio = 2.0
    for _ in range(60):
        ratio = (1 + ratio) ** (1 / max(len(bounds), 2))
    steps = np.array([1 / count, *ratio ** -np.arange(1.0, len(bounds))])
    even = np.outer(np.arange(count) + 0.5, steps) % 1
    return bounds[:, 0] + np.ptp(bounds, axis=1) * (even - 0.7 * np.sin(2 * np.pi * even) / (2 * np.pi))


def collocation(bounds: np.ndarray, points: Any) -> np.ndarray:
    """`[n, axes]` from the option `points`: None, a count or the points themselves."""
    if points is None:
        points = {1: 200, 2: 600}.get(len(bounds), 1200)
    if np.ndim(points) == 0:
        if not isinstance(points, int | np.integer) or not 1 <= points <= MAX_POINTS:
            raise ValueError(f"points must be a whole number from 1 to {MAX_POINTS:,}, or an array, not {points!r}.")
        return spread(bounds, int(points))
    array = real_array(points, "points").copy()
    array = array[:, None] if array.ndim == 1 and len(bounds) == 1 else array
    if array.shape[1:] != (len(bounds),) or not len(array):
        raise ValueError(f"points must have the shape [n, {len(bounds)}], not {list(array.shape)}.")
    return _inside(array, bounds, "points")


def measurements(problem: Problem, data: Sequence[Any] | None) -> tuple[np.ndarray, np.ndarray]:
    """The points `[n, axes]` and values `[n, unknowns]` of the option `data`, with NaN for what was not measured."""
    axes, names = problem.axes, problem.unknowns
    if data is None:
        return np.zeros((0, len(axes))), np.zeros((0, len(names)))
    if not isinstance(data, tuple | list) or len(data) != len(axes) + 1:
        raise ValueError(f"data must be ({', '.join(axes)}, values), where values may be {{unknown: array}}.")
    *coordinates, values = data
    if not isinstance(values, Mapping):
        array = real_array(values, "data")
        if len(names) > 1 and array.shape[-1:] != (len(names),):
            raise ValueError(f"The values in data need a last axis for {', '.join(names)}, or to be given by name.")
        values = dict(zip(names, np.moveaxis(array, -1, 0) if len(names) > 1 else [array], strict=True))
    for name in values:
        require_choice("unknown", name, names)
    places = np.stack(np.broadcast_arrays(*(real_array(x, "data") for x in coordinates)), axis=-1)
    table = np.full((*places.shape[:-1], len(names)), np.nan)
    for name, column in values.items():
        if np.size(column) != table[..., 0].size:
            raise ValueError(f"data has {np.size(column)} values of {name} for {table[..., 0].size} points.")
        table[..., names.index(name)] = real_array(column, "data").reshape(table.shape[:-1])
    if np.isinf(table).any() or np.isnan(table).all():
        raise ValueError("The values in data must be finite, with NaN for a gap, and at least one must be there.")
    bounds = np.array(list(problem.domain.values()))
    return _inside(places.reshape(-1, len(axes)), bounds, "data"), table.reshape(-1, len(names))


def _inside(points: np.ndarray, bounds: np.ndarray, option: str) -> np.ndarray:
    outside = ~(abs(points - bounds.mean(axis=1)) <= np.ptp(bounds, axis=1) * (0.5 + 1e-6)).all(axis=1)
    if outside.any():
        raise ValueError(f"{option} has the point {points[outside.argmax()].tolist()}, which is outside the domain.")
    return points
