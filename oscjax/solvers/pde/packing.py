"""From a pass's slabs to the arrays of a `PdeSolution`."""

import functools
import math
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from oscjax.core import precision
from oscjax.core.heat_maps import plane
from oscjax.equations.analysis.forms import Term
from oscjax.solvers.pde.box import BoxProblem
from oscjax.solvers.pde.corners import Corners, corner_regions
from oscjax.solvers.pde.error_estimate import PassResult
from oscjax.solvers.pde.mesh import AxisMesh
from oscjax.solvers.pde.slab import Slab
from oscjax.solvers.pde.solution import PdeSolution

_HARMLESS_SHARE = 0.01  # Of the tolerance: a corner with a smaller error is never listed.
_FLOAT32_RANGE = 1e30  # Values beyond this or its reciprocal come near float32's overflow or underflow.


def packed_solution(problem: BoxProblem, result: PassResult, corners: Corners, tol: float) -> PdeSolution:
    """The solution over as much of the domain as `result` covers. A corner that did no harm is not listed."""
    slabs = sorted((slab.forward() for slab in result.slabs), key=lambda slab: slab.span)
    bounds = problem.bounds.copy()
    if problem.time_axis is None:  # Each element along the first axis plays the part of a time step.
        first_mesh, *other_meshes = slabs[0].grid.meshes
        slab_ends = first_mesh.breaks
        slab_meshes = [tuple(other_meshes)] * first_mesh.element_count
        coefficients = _cell_coefficients(slabs)[:, 0]
    else:
        slab_ends = np.array([slabs[0].span.start, *(slab.span.stop for slab in slabs)])
        slab_meshes = [slab.grid.meshes for slab in slabs]
        coefficients = _cell_coefficients(slabs)
        if result.breakdown:
            bounds[problem.time] = problem.origin[problem.time] + slab_ends[[0, -1]]

    scales = result.scales
    corner_errors = np.max(np.array([own.inside for own in result.discrepancies]) / scales, axis=(0, 2))
    is_harmless = corner_errors <= max(_HARMLESS_SHARE * tol, min(result.error, tol))
    error = np.max(corner_errors[is_harmless], initial=result.error)
    values_fit_float32 = scales.min() > 1 / _FLOAT32_RANGE and scales.max() < _FLOAT32_RANGE
    return PdeSolution(
        inputs=problem.axes,
        bounds=bounds,
        needs_x64=precision.beyond_float32(*bounds.T) or not values_fit_float32,
        names=problem.names,
        error=np.float64(error),
        converged=np.bool_(error <= tol and not result.breakdown),
        time=None if problem.time_axis is None else problem.axes[problem.time],
        origin=problem.origin,
        slabs=slab_ends,
        breaks=_padded_breaks(slab_meshes),
        coefficients=coefficients,
        corners=corner_regions(problem, corners[~is_harmless]),
        residual=_residuals_on_plane(problem, slabs, plane(bounds, problem.time_axis)),
    )


def _padded_breaks(slab_meshes: Sequence[Sequence[AxisMesh]]) -> Float[np.ndarray, "slabs directions most"]:
    most = max(len(mesh.breaks) for meshes in slab_meshes for mesh in meshes)
    breaks = np.full((len(slab_meshes), len(slab_meshes[0]), most), np.inf)
    for slab, meshes in enumerate(slab_meshes):
        for direction, mesh in enumerate(meshes):
            breaks[slab, direction, : len(mesh.breaks)] = mesh.breaks
    return breaks


def _cell_coefficients(slabs: Sequence[Slab]) -> Float[np.ndarray, "cells time_modes *space_modes unknowns"]:
    """All slabs' cells in turn. An unknown of lower degree than another is padded with zeros."""
    first_grid = slabs[0].grid
    time_modes = slabs[0].time_modes
    starts = np.cumsum([0, *(math.prod(slab.grid.element_counts) for slab in slabs)])
    cells = np.zeros((starts[-1], time_modes, *first_grid.modes.max(axis=0), len(first_grid.shapes)))
    element_axes = range(0, 2 * first_grid.dimension, 2)
    mode_axes = range(1, 2 * first_grid.dimension, 2)
    for slab, start, stop in zip(slabs, starts[:-1], starts[1:], strict=True):
        grid = slab.grid
        for unknown, tensor in enumerate(grid.unpack(slab.coefficients)):
            modes = grid.modes[unknown]
            interleaved = tensor.reshape(*np.column_stack([grid.element_counts, modes]).ravel(), time_modes)
            by_cell = interleaved.transpose(*element_axes, -1, *mode_axes).reshape(-1, time_modes, *modes)
            own_modes = tuple(slice(count) for count in (time_modes, *modes))
            cells[start:stop, ..., unknown][:, *own_modes] = by_cell
    return cells


def _residuals_on_plane(
    problem: BoxProblem, slabs: Sequence[Slab], coordinates: Sequence[Float[np.ndarray, "across up"]]
) -> Float[np.ndarray, "across up equations"]:
    points = np.stack([coordinate.ravel() for coordinate in coordinates], axis=1)
    offsets = points - problem.origin
    owners = np.zeros(len(points), int)
    if problem.time_axis is not None:
        starts = [slab.span.start for slab in slabs]
        owners = np.maximum(np.searchsorted(starts, offsets[:, problem.time]) - 1, 0)

    @functools.cache
    def term_values(term: Term) -> Float[np.ndarray, " points"]:
        values = np.empty(len(points))
        for owner in np.unique(owners):
            is_owned = owners == owner
            lines, indices = zip(*(np.unique(own, return_inverse=True) for own in offsets[is_owned].T), strict=True)
            values[is_owned] = slabs[owner].on_lattice(term, lines)[indices]
        return values

    residuals = [equation(points.T, list(map(term_values, equation.terms))) for equation in problem.equations]
    return np.stack(residuals, axis=-1).reshape(*coordinates[0].shape, -1)
