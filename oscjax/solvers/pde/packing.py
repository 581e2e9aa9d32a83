"""From a run's pieces to the arrays of a `PdeSolution`."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from oscjax.core import precision
from oscjax.core.heat_maps import plane
from oscjax.equations.analysis.forms import Term
from oscjax.numerics import chebyshev
from oscjax.solvers.pde import mesh as series
from oscjax.solvers.pde.accuracy import Piece, Run
from oscjax.solvers.pde.corners import regions
from oscjax.solvers.pde.solution import PdeSolution
from oscjax.solvers.pde.statement import Statement


def packed(stated: Statement, run: Run, corners: np.ndarray, tol: float) -> PdeSolution:
    """The solution over as much of the domain as `run` covered. A corner that did no harm is not listed."""
    time, bounds = stated.time, stated.bounds.copy()
    pieces = sorted(map(_rising, run.pieces), key=lambda piece: piece.span)
    if time is None:
        first, *rest = pieces[0].grid.meshes
        slabs, meshes = first.breaks, [tuple(rest)] * len(first.widths)
    else:
        slabs, meshes = np.array([pieces[0].span[0], *(p.span[1] for p in pieces)]), [p.grid.meshes for p in pieces]
        bounds[time] = stated.origin[time] + slabs[[0, -1]] if run.stuck else bounds[time]
    breaks = np.full((len(meshes), len(bounds) - 1, max(len(m.breaks) for own in meshes for m in own)), np.inf)
    for rows, own in zip(breaks, meshes, strict=True):
        for row, mesh in zip(rows, own, strict=True):
            row[: len(mesh.breaks)] = mesh.breaks
    inside = np.max([gap.inside for gap in run.gaps] / run.scales, axis=(0, 2))
    harmless = inside <= max(tol / 100, min(error := run.errors.max(), tol))
    error = np.max(inside[harmless], initial=error)
    return PdeSolution(
        inputs=stated.axes,
        bounds=bounds,
        needs_x64=precision.beyond_float32(*bounds.T) or not 1e-30 < run.scales.min() <= run.scales.max() < 1e30,
        names=stated.names,
        error=np.float64(error),
        converged=np.bool_(error <= tol and not run.stuck),
        time=None if time is None else stated.axes[time],
        origin=stated.origin,
        slabs=slabs,
        breaks=breaks,
        coefficients=_cells(pieces),
        corners=regions(stated, corners[~harmless]),
        residual=_residual(stated, pieces, plane(bounds, time)),
    )


def _rising(piece: Piece) -> Piece:
    grid, coefficients, span = piece
    return (
        piece
        if span[0] <= span[1]
        else Piece(grid, coefficients * (-1) ** np.arange(coefficients.shape[1]), span[::-1])
    )


def _cells(pieces: Sequence[Piece]) -> np.ndarray:
    grid, stages = pieces[0].grid, pieces[0].coefficients.shape[1]
    counts, axes = [math.prod(piece.grid.counts) for piece in pieces], len(grid.meshes)
    cells = np.zeros((sum(counts), stages, *grid.modes.max(axis=0), len(grid.shapes)))
    for (grid, coefficients, _), own in zip(pieces, np.split(cells, np.cumsum(counts[:-1], dtype=int)), strict=True):
        for unknown, (part, modes) in enumerate(zip(grid.parts(coefficients), grid.modes, strict=True)):
            split = part.reshape(*np.column_stack([grid.counts, modes]).ravel(), stages)
            ordered = split.transpose(*range(0, 2 * axes + 1, 2), *range(1, 2 * axes, 2))
            own[..., unknown][tuple(map(slice, (None, None, *modes)))] = ordered.reshape(-1, stages, *modes)
    return cells[:, 0] if grid.stated.time is None else cells


def _residual(stated: Statement, pieces: Sequence[Piece], points: Sequence[np.ndarray]) -> np.ndarray:
    """`[*plane, equations]`."""
    flat = np.stack([x.ravel() for x in points], axis=1)
    offsets, time = flat - stated.origin, stated.time
    starts = [piece.span[0] for piece in pieces]
    owners = np.clip(np.searchsorted(starts, offsets[:, time or 0]) - 1, 0, None)

    @functools.cache
    def values(term: Term) -> np.ndarray:
        found = np.empty(len(flat))
        for owner in np.unique(owners):
            found[owners == owner] = _derivative(pieces[owner], term, offsets[owners == owner])
        return found

    rows = [equation(flat.T, list(map(values, equation.terms))) for equation in stated.equations]
    return np.stack(rows, axis=-1).reshape(*points[0].shape, -1)


def _derivative(piece: Piece, term: Term, offsets: np.ndarray) -> Any:
    """At points that fill a tensor product."""
    grid, coefficients, (start, stop) = piece
    lines, indices = zip(*(np.unique(x, return_inverse=True) for x in offsets.T), strict=True)
    space, time = grid.stated.space, grid.stated.time
    modes = grid.modes[term.unknown].tolist()
    matrices = [
        series.sampled_at(mesh, count, lines[a], term.orders[a])
        for mesh, count, a in zip(grid.meshes, modes, space, strict=True)
    ]
    values = series.across(matrices, grid.parts(coefficients)[term.unknown])
    if time is None:
        return values[*indices, 0]
    inside, order = 2 * (lines[time] - start) / (stop - start) - 1, term.orders[time]
    values = values @ chebyshev.vandermonde(inside, values.shape[-1], order).T * (2 / (stop - start)) ** order
    return values[tuple(indices[axis] for axis in (*space, time))]
