"""From a pass's slabs to the arrays of a `PdeSolution`."""

import functools
import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from jaxtyping import Float

from oscjax.core import precision
from oscjax.core.heat_maps import plane
from oscjax.equations.analysis.forms import Term
from oscjax.numerics import chebyshev
from oscjax.solvers.pde.box import BoxProblem
from oscjax.solvers.pde.corners import corner_regions
from oscjax.solvers.pde.error_estimate import PassResult
from oscjax.solvers.pde.front_tracking import MovingSlab
from oscjax.solvers.pde.normal_modes import ModalSlab
from oscjax.solvers.pde.slab import Slab
from oscjax.solvers.pde.solution import ModalSolution, MovingMeshSolution, PdeSolution

Fields: TypeAlias = dict[str, Any]  # Some of a solution's, by name.

_HARMLESS_SHARE = 0.01  # Of the tolerance: a corner with a smaller error is never listed.
_FLOAT32_RANGE = 1e30  # Values beyond this or its reciprocal come near float32's overflow or underflow.


def packed_solution(problem: BoxProblem, result: PassResult, tol: float) -> PdeSolution:
    """The solution over as much of the domain as `result` covers. A corner that did no harm is not listed."""
    scales = result.scales
    corner_errors = np.max(np.array([own.inside for own in result.discrepancies]) / scales, axis=(0, 2))
    is_harmless = corner_errors <= max(_HARMLESS_SHARE * tol, min(result.error, tol))
    error = np.max(corner_errors[is_harmless], initial=result.error)
    bounds = problem.bounds.copy()
    if result.breakdown:
        times = [time for slab in result.slabs for time in slab.span]
        bounds[problem.time] = problem.origin[problem.time] + np.array([min(times), max(times)])
    values_fit_float32 = scales.min() > 1 / _FLOAT32_RANGE and scales.max() < _FLOAT32_RANGE
    shared: Fields = {
        "inputs": problem.axes,
        "bounds": bounds,
        "needs_x64": precision.beyond_float32(*bounds.T) or not values_fit_float32,
        "names": problem.names,
        "error": np.float64(error),
        "converged": np.bool_(error <= tol and not result.breakdown),
        "time": None if problem.time_axis is None else problem.axes[problem.time],
        "origin": problem.origin,
        "corners": corner_regions(problem, result.corners[~is_harmless]),
    }
    points = plane(bounds, problem.time_axis)
    if isinstance(result.slabs[0], MovingSlab):
        return MovingMeshSolution(**shared, **_moving_fields(problem, result.slabs, points))
    if isinstance(result.slabs[0], ModalSlab):
        residual = _residuals_on_plane(problem, result.slabs, points)
        return ModalSolution(**shared, **_modal_fields(problem, result.slabs), residual=residual)
    slabs = sorted((slab.forward() for slab in result.slabs), key=lambda slab: slab.span)
    return PdeSolution(**shared, **_series_fields(problem, slabs), residual=_residuals_on_plane(problem, slabs, points))


def _series_fields(problem: BoxProblem, slabs: Sequence[Slab]) -> Fields:
    if problem.time_axis is None:  # Each element along the first axis plays the part of a time step.
        first, *others = (mesh.breaks for mesh in slabs[0].grid.meshes)
        breaks = _padded_breaks([others] * (len(first) - 1))
        return {"slabs": first, "breaks": breaks, "coefficients": _cell_coefficients(slabs)[:, 0]}
    breaks = _padded_breaks([[mesh.breaks for mesh in slab.grid.meshes] for slab in slabs])
    return {"slabs": _slab_ends(slabs), "breaks": breaks, "coefficients": _cell_coefficients(slabs)}


def _slab_ends(slabs: Sequence[Slab] | Sequence[MovingSlab]) -> Float[np.ndarray, " slabs+1"]:
    return np.array([slabs[0].span.start, *(slab.span.stop for slab in slabs)])


def _moving_fields(
    problem: BoxProblem, slabs: Sequence[MovingSlab], points: Sequence[Float[np.ndarray, "across up"]]
) -> Fields:
    slab_ends = _slab_ends(slabs)
    breaks = _padded_breaks([[slab.paths.starts] for slab in slabs])
    displacements = np.zeros((len(slabs), breaks.shape[2], slabs[0].paths.displacements.shape[1]))
    for padded, slab in zip(displacements, slabs, strict=True):
        padded[: len(slab.paths.starts)] = slab.paths.displacements

    (space,) = problem.space_axes
    places, times = (points[axis] - problem.origin[axis] for axis in (space, problem.time))
    residual = np.zeros((*times.shape, len(problem.equations)))
    for time in np.unique(times):
        slab = slabs[int(np.searchsorted(slab_ends[1:-1], time))]
        moved = chebyshev.series(slab.paths.displacements.T, 2 * (time - slab.span.start) / slab.span.length - 1)
        residual[times == time] = slab.residuals[
            np.searchsorted((slab.paths.starts + moved)[1:-1], places[times == time])
        ]
    return {
        "slabs": slab_ends,
        "breaks": breaks,
        "displacements": displacements,
        "coefficients": np.concatenate([slab.coefficients for slab in slabs]),
        "residual": residual,
    }


def _modal_fields(problem: BoxProblem, slabs: Sequence[ModalSlab]) -> Fields:
    rates, shapes = slabs[0].vibrations
    return _series_fields(problem, [slab.polynomial for slab in slabs]) | {
        "rates": rates,
        "amplitudes": np.array([slab.amplitudes for slab in slabs]),
        "shapes": _cell_coefficients([Slab(slabs[0].polynomial.grid, shapes)]).transpose(0, 2, 3, 1).copy(),
    }


def _padded_breaks(by_slab: Sequence[Sequence[np.ndarray]]) -> Float[np.ndarray, "slabs directions most"]:
    most = max(len(own) for by_direction in by_slab for own in by_direction)
    breaks = np.full((len(by_slab), len(by_slab[0]), most), np.inf)
    for slab, by_direction in enumerate(by_slab):
        for direction, own in enumerate(by_direction):
            breaks[slab, direction, : len(own)] = own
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
    problem: BoxProblem,
    slabs: Sequence[Slab] | Sequence[ModalSlab],
    coordinates: Sequence[Float[np.ndarray, "across up"]],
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
