"""Where to cut or join elements, judged by the last coefficients of each series, its *tail* (Mavriplis, 1994)."""

import functools
from typing import TypeAlias

import numpy as np
from jaxtyping import Bool, Float

from oscjax.solvers.pde.budget import MAX_COEFFICIENTS, Breakdown
from oscjax.solvers.pde.corners import REGION_REACH, Corners
from oscjax.solvers.pde.error_estimate import EXTRA_POINTS
from oscjax.solvers.pde.grid import Coefficients, PerCell, PerUnknown, TensorGrid
from oscjax.solvers.pde.mesh import AxisMesh
from oscjax.solvers.pde.slab import INSTANT, Span
from oscjax.solvers.pde.tensor import replaced

PerElement: TypeAlias = list[Float[np.ndarray, " elements"]]  # An array for each direction.

# An error deep inside a corner's region is felt outside it as this power of its distance from the corner.
_DECAY_POWER_IN_SPACE = 4
_DECAY_POWER_IN_TIME = 2  # In diffusion, time goes as distance squared.

_MIN_RELATIVE_WIDTH = 1e-12  # Of an axis. A solution that needs narrower elements is singular.
_MIN_WIDTH_IN_FLOATS = 1e3  # With fewer floats in an element, its nodes cannot be placed.
_ECHO = 1e-4  # A tail below this fraction of the worst may be only its echo, so that element waits.
_MAX_LAYER_WIDTH = 1 / 4  # Of an axis: a wider element is not taken to hold a boundary layer.
_LAYER_CONTRAST = 5  # By how much its tail must exceed its neighbour's, to be taken for one.
_LAYER_CUT = 1 / 4  # Where such an element is cut, from the layer's side. This grades the mesh geometrically.


def cell_weights(grid: TensorGrid, corners: Corners, span: Span = INSTANT) -> PerCell:
    """For each cell, how much of its error is felt outside the corners' regions: less the deeper it lies in one."""
    problem = grid.problem
    reaches = REGION_REACH * problem.lengths
    weights = np.ones(grid.element_counts)
    for corner in corners - problem.origin:  # Along an axis that a corner spans, NaN becomes a distance of zero.
        by_direction = []
        for axis, mesh in zip(problem.space_axes, grid.meshes, strict=True):
            distances = np.nan_to_num(np.abs(mesh.breaks - corner[axis])) / reaches[axis]
            by_direction.append(np.maximum(distances[:-1], distances[1:]) ** _DECAY_POWER_IN_SPACE)
        weight = functools.reduce(np.maximum, np.ix_(*by_direction))
        if problem.time_axis is not None:
            elapsed = np.nan_to_num(np.abs(np.array(span) - corner[problem.time])).max() / reaches[problem.time]
            weight = np.maximum(weight, elapsed**_DECAY_POWER_IN_TIME)
        weights = np.minimum(weights, weight)
    return weights


def element_tails(grid: TensorGrid, coefficients: Coefficients, scales: PerUnknown, weights: PerCell) -> PerElement:
    """The largest weighted tail of each element, over all cells that it is part of."""
    return [
        max_by_element(_cell_tails(grid, coefficients, scales, direction) * weights, direction)
        for direction in range(grid.dimension)
    ]


def largest(values: PerElement) -> float:
    """The largest value of any element in any direction; zero if there are none."""
    return max((float(own.max()) for own in values), default=0.0)


def _cell_tails(grid: TensorGrid, coefficients: Coefficients, scales: PerUnknown, direction: int) -> PerCell:
    """The relative size of the last two coefficients along `direction`; two, since a series may have one parity.

    At odd orders and with a central flux, the very last coefficients feel far-off elements, and are passed over.
    """
    passed_over = grid.orders[:, direction] % 2 + 2 * grid.has_central_flux[:, direction]
    elements = np.arange(grid.element_counts[direction])[:, None]
    tails = []
    for unknown, tensor in enumerate(grid.unpack(coefficients)):
        modes = grid.modes[unknown, direction]
        last = modes - 1 - passed_over[unknown]
        positions = (elements * modes + [last - 1, last]).ravel()
        tails.append(grid.max_by_cell(tensor.take(positions, direction) / scales[unknown]))
    return np.max(tails, axis=0)


def max_by_element(cells: PerCell, direction: int) -> Float[np.ndarray, " elements"]:
    """For each element along `direction`, the largest value of the cells that it is part of."""
    return cells.swapaxes(0, direction).reshape(cells.shape[direction], -1).max(axis=1)


def cuts_for(grid: TensorGrid, tails: PerElement, local_tol: float) -> PerElement:
    """The fraction of its width at which to cut each element, or 0 where its tail is small enough."""
    threshold = cut_threshold(tails, local_tol)
    return [
        np.where(own > threshold, _cut_fractions(mesh, own), 0.0) for mesh, own in zip(grid.meshes, tails, strict=True)
    ]


def cut_threshold(tails: PerElement, local_tol: float) -> float:
    """The tail above which an element is cut now."""
    return max(local_tol, _ECHO * largest(tails))


def _cut_fractions(mesh: AxisMesh, tails: Float[np.ndarray, " elements"]) -> Float[np.ndarray, " elements"]:
    """The middle; but a short element at a face or a switch, far worse than its neighbour, holds a layer there."""
    is_short = mesh.widths <= _MAX_LAYER_WIDTH * mesh.length
    padded = np.pad(tails, 1, "edge")
    only_low_is_fixed = mesh.is_fixed[:-1] & ~mesh.is_fixed[1:]
    only_high_is_fixed = mesh.is_fixed[1:] & ~mesh.is_fixed[:-1]
    has_low_layer = is_short & only_low_is_fixed & (tails > _LAYER_CONTRAST * padded[2:])
    has_high_layer = is_short & only_high_is_fixed & (tails > _LAYER_CONTRAST * padded[:-2])
    return np.where(has_low_layer, _LAYER_CUT, np.where(has_high_layer, 1 - _LAYER_CUT, 0.5))


def refined(grid: TensorGrid, cuts: PerElement, columns: int = 1) -> TensorGrid:
    """With each mesh split at its `cuts`. Raises `Breakdown` at the limits of precision and of memory."""
    problem = grid.problem
    for axis, mesh, fractions in zip(problem.space_axes, grid.meshes, cuts, strict=True):
        min_width = _MIN_RELATIVE_WIDTH * problem.lengths[axis] + _MIN_WIDTH_IN_FLOATS * problem.float_spacing(axis)
        is_too_narrow = (fractions > 0) & (mesh.widths < min_width)
        if is_too_narrow.any():
            place = problem.origin[axis] + mesh.breaks[is_too_narrow.argmax()]
            raise Breakdown(f"the solution is singular at {problem.place_text(axis, place, 6)}")
    finer = grid.with_meshes([mesh.split(fractions) for mesh, fractions in zip(grid.meshes, cuts, strict=True)])
    require_memory(finer, columns)
    return finer


def halved(grid: TensorGrid) -> TensorGrid:
    """With every element cut in two."""
    return refined(grid, [np.full(count, 0.5) for count in grid.element_counts])


def require_memory(grid: TensorGrid, columns: int = 1) -> None:
    """Raises `Breakdown` unless the solution of higher degree on this grid's meshes fits, with so many columns."""
    if grid.with_points(grid.points + EXTRA_POINTS).size * columns > MAX_COEFFICIENTS:
        raise Breakdown("the mesh would need too much memory")


def coarsened(
    grid: TensorGrid, coefficients: Coefficients, scales: PerUnknown, weights: PerCell, max_tail: float, max_loss: float
) -> TensorGrid:
    """With neighbours joined where the joint element's tail, and the change in the solution, stay within bounds.

    It is `grid` itself if nothing can be joined.
    """
    meshes = []
    for direction, mesh in enumerate(grid.meshes):
        ratios = np.full(len(mesh.breaks), np.inf)  # What removing each break costs, relative to the bounds.
        for parity in (0, 1):  # Every other break can be tried at once.
            is_tried = ~mesh.is_fixed & (np.arange(len(ratios)) % 2 == parity)
            if is_tried.any():
                tails, losses = _effects_of_joining(grid, coefficients, scales, direction, is_tried)
                joint_weights = _max_beside(weights, is_tried, direction)
                cell_ratios = np.maximum(losses / max_loss, tails / max_tail) * joint_weights
                ratios[is_tried] = max_by_element(cell_ratios, direction)
        meshes.append(mesh.without(_breaks_to_remove(ratios)))
    return grid if tuple(meshes) == grid.meshes else grid.with_meshes(meshes)


def _effects_of_joining(
    grid: TensorGrid,
    coefficients: Coefficients,
    scales: PerUnknown,
    direction: int,
    is_removed: Bool[np.ndarray, " breaks"],
) -> tuple[PerCell, PerCell]:
    """For the cells that removing some breaks would make: their tails, and how much the solution changes in them."""
    coarse = grid.with_meshes(replaced(grid.meshes, direction, grid.meshes[direction].without(is_removed)))
    joined = coarse.projected_from(grid, coefficients)
    removed = np.flatnonzero(is_removed)
    joint_elements = removed - 1 - np.arange(len(removed))
    tails = _cell_tails(coarse, joined, scales, direction).take(joint_elements, direction)

    changes = grid.unpack(grid.projected_from(coarse, joined) - coefficients)
    losses = np.max([grid.max_by_cell(change) / scale for change, scale in zip(changes, scales, strict=True)], axis=0)
    return tails, _max_beside(losses, is_removed, direction)


def _max_beside(cells: PerCell, is_chosen: Bool[np.ndarray, " breaks"], direction: int) -> PerCell:
    """For each chosen break, the larger of the values on its two sides."""
    breaks = np.flatnonzero(is_chosen)
    return np.maximum(cells.take(breaks - 1, direction), cells.take(breaks, direction))


def _breaks_to_remove(ratios: Float[np.ndarray, " breaks"]) -> Bool[np.ndarray, " breaks"]:
    """Those with a ratio below 1, the cheapest first, but never two neighbours."""
    is_removed = np.zeros(len(ratios), bool)
    for index in np.argsort(ratios)[: np.sum(ratios < 1)]:
        is_removed[index] = not (is_removed[index - 1] or is_removed[index + 1])
    return is_removed
