"""How well a grid resolves a solution, and where to cut or join its elements.

A cell is the product of one element of each axis of space.
"""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from oscjax.solvers.pde.accuracy import EXTRA_POINTS, Span
from oscjax.solvers.pde.budget import MAX_COEFFICIENTS, Stuck
from oscjax.solvers.pde.corners import REACH
from oscjax.solvers.pde.grid import Grid

SPACE_POWER, TIME_POWER = 4, 2  # How an error's effect outside a corner's region falls with its depth inside.


def by_cell(grid: Grid, array: np.ndarray) -> np.ndarray:
    """The largest magnitude in each cell, of an array with equally many entries for each element."""
    shape = [n for count, length in zip(grid.counts, array.shape, strict=False) for n in (count, length // count)]
    return np.abs(array).reshape(*shape, -1).max(axis=(*range(1, len(shape), 2), -1))


def importance(grid: Grid, corners: np.ndarray, span: Span = (0.0, 0.0)) -> np.ndarray:
    """For each cell, how much of its error is felt outside the corners' regions: less the deeper it lies in one."""
    stated, weights = grid.stated, np.ones(grid.counts)
    for corner in corners - stated.origin:
        reaches = [np.zeros(count) for count in grid.counts]
        for index, (axis, mesh) in enumerate(zip(stated.space, grid.meshes, strict=True)):
            distance = np.nan_to_num(np.abs(mesh.breaks - corner[axis])) / (REACH * stated.lengths[axis])
            reaches[index] = np.maximum(distance[:-1], distance[1:]) ** SPACE_POWER
        weight = functools.reduce(np.maximum, np.ix_(*reaches))
        if (time := stated.time) is not None:
            elapsed = np.nan_to_num(np.abs(np.array(span) - corner[time])).max() / (REACH * stated.lengths[time])
            weight = np.maximum(weight, elapsed**TIME_POWER)
        weights = np.minimum(weights, weight)
    return weights


def tails(grid: Grid, coefficients: np.ndarray, scales: np.ndarray, weights: np.ndarray) -> list[np.ndarray]:
    """For each axis and each of its elements, the largest weighted size of the last two coefficients."""
    return [by_element(_tail(grid, coefficients, scales, axis) * weights, axis) for axis in range(len(grid.meshes))]


def _tail(grid: Grid, coefficients: np.ndarray, scales: np.ndarray, axis: int) -> np.ndarray:
    """For each cell. At odd orders the very last coefficients feel far-off elements, and are passed over."""
    lasts = grid.modes[:, axis] - 1 - grid.orders[:, axis] % 2 - 2 * grid.averaged[:, axis]
    starts = np.arange(grid.counts[axis])[:, None]
    picked = (
        part.take((starts * modes + [last - 1, last]).ravel(), axis) / scale
        for part, modes, last, scale in zip(grid.parts(coefficients), grid.modes[:, axis], lasts, scales, strict=True)
    )
    return np.max([by_cell(grid, part) for part in picked], axis=0)


def by_element(cells: np.ndarray, axis: int) -> np.ndarray:
    """The largest entry over all other axes."""
    return cells.swapaxes(0, axis).reshape(cells.shape[axis], -1).max(axis=1)


def refined(grid: Grid, cuts: Sequence[Any], stages: int = 1) -> Grid:
    """With each mesh split at its `cuts`. Raises `Stuck` at the limits of precision and memory."""
    stated, meshes = grid.stated, []
    for axis, mesh, cut in zip(stated.space, grid.meshes, cuts, strict=True):
        least = 1e-12 * stated.lengths[axis] + 1e3 * np.spacing(np.abs(stated.bounds[axis]).max())
        if (tiny := (cut > 0) & (mesh.widths < least)).any():
            place = stated.face(axis, stated.origin[axis] + mesh.breaks[tiny.argmax()], 6)
            raise Stuck(f"the solution is singular at {place}")
        meshes.append(mesh.split(cut) if np.any(cut) else mesh)
    finer = Grid(stated, meshes, grid.points)
    if Grid(stated, meshes, grid.points + EXTRA_POINTS).size * stages > MAX_COEFFICIENTS:
        raise Stuck("the mesh would need too much memory")
    return finer


def coarsened(
    grid: Grid, values: np.ndarray, scales: np.ndarray, weights: np.ndarray, goal: float, loss: float
) -> Grid:
    """With neighbours joined where one element would meet `goal` and change `values` by less than `loss`."""
    meshes = list(grid.meshes)
    for axis, mesh in enumerate(grid.meshes):
        excess = np.full(len(mesh.breaks), np.inf)
        for parity in (0, 1):
            if not (tried := ~mesh.fixed & (np.arange(len(excess)) % 2 == parity)).any():
                continue
            coarse = Grid(grid.stated, [m.without(tried) if m is mesh else m for m in grid.meshes], grid.points)
            joined, at = coarse.taken_from(grid, values), np.flatnonzero(tried)
            lost = grid.parts(grid.taken_from(coarse, joined) - values)
            cells = np.max([by_cell(grid, part) / scale for part, scale in zip(lost, scales, strict=True)], axis=0)
            cells, weight = (np.maximum(x.take(at - 1, axis), x.take(at, axis)) for x in (cells, weights))
            tail = _tail(coarse, joined, scales, axis).take(at - 1 - np.arange(len(at)), axis)
            excess[at] = by_element(np.maximum(cells / loss, tail / goal) * weight, axis)
        removed = np.zeros(len(excess), bool)
        for at in np.argsort(excess)[: np.sum(excess < 1)]:
            removed[at] = not (removed[at - 1] or removed[at + 1])
        meshes[axis] = mesh.without(removed) if removed.any() else mesh
    return grid if tuple(meshes) == grid.meshes else Grid(grid.stated, meshes, grid.points)


def cuts_for(grid: Grid, indicators: Sequence[np.ndarray], goal: float) -> list[np.ndarray]:
    """Where to cut each element. While some are far worse than the rest, the rest may only echo them, and wait.

    A short element at a face or a switch that is far worse than its neighbour holds a layer, and is cut near that end.
    """
    least, cuts = max(goal, 1e-4 * max(map(np.max, indicators))), []
    for mesh, own in zip(grid.meshes, indicators, strict=True):
        short, beside = mesh.widths <= mesh.breaks[-1] / 4, 5 * np.pad(own, 1, "edge")
        left, right = mesh.fixed[:-1] & ~mesh.fixed[1:], mesh.fixed[1:] & ~mesh.fixed[:-1]
        shift = 1.0 * (right & (own > beside[:-2])) - (left & (own > beside[2:]))
        cuts.append((own > least) * (0.5 + 0.25 * shift * short))
    return cuts
