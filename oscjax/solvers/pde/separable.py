"""An approximate inverse of a grid's linear equations, by fast diagonalisation.

Each equation is replaced by the nearest sum of operators along single axes, acting on its own unknown. In the
eigenvectors of those operators the sum is diagonal. It is exact for the Laplacian with constant coefficients, and costs
a few dense products where sparse LU takes seconds, or in three dimensions does not fit.
"""

import functools
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from oscjax.solvers.pde import mesh as series
from oscjax.solvers.pde.budget import Budget, Stuck
from oscjax.solvers.pde.direct import Inverse
from oscjax.solvers.pde.grid import Grid, Slopes

MAX_LINE = 1500  # Coefficients along one axis.


class _Line(NamedTuple):
    """One axis. Its series are given by g, the values at the Gauss points, and e, the closed seams."""

    eigenvalues: np.ndarray
    vectors: np.ndarray
    inverse: np.ndarray
    lift: np.ndarray  # From the rows of jumps and conditions to the operator's values, where g is zero.
    seams: np.ndarray  # From g and those rows to e.
    coefficients: np.ndarray  # From g and e.


def separable_inverse(grid: Grid, slopes: Slopes, shifts: np.ndarray, budget: Budget) -> Inverse | None:
    """Like `direct_inverse`. None where some axis has no such operator, or its conditions join unknowns."""
    if len(grid.meshes) == 1 or np.any(grid.orders % 2):
        return None
    if np.max(grid.shapes) > MAX_LINE:
        raise Stuck("an axis would need too many elements")
    try:
        solvers = [_solver(grid, slopes, unknown, shifts, budget) for unknown in range(len(grid.shapes))]
    except np.linalg.LinAlgError:
        return None
    if any(solver is None for solver in solvers):
        return None

    def solve(rows: np.ndarray) -> np.ndarray:
        budget.spend(rows.nbytes * (5e-9 + 1e-11 * np.sum(grid.shapes[0])))
        return grid.joined([solver(part) for solver, part in zip(solvers, grid.parts(rows), strict=True)])

    return solve


def _solver(grid: Grid, slopes: Slopes, unknown: int, shifts: np.ndarray, budget: Budget) -> Any:
    space, axes = grid.stated.space, range(len(grid.meshes))
    pure: dict[tuple[int, int], np.ndarray] = {}  # By axis and order. Axis -1 is time, which also takes order 0.
    for term, read, slope in zip(
        grid.stated.equations[unknown].terms, grid.blocks[unknown].reads, slopes[unknown], strict=True
    ):
        along = [(axis, term.orders[space[axis]]) for axis in axes if term.orders[space[axis]]]
        if term.unknown == unknown and len(along) + (read.rate > 0) <= 1:
            pure[along[0] if along else (-1, read.rate)] = slope[..., 0]
    leading = [(axis, order) for axis, order in enumerate(grid.stated.orders[unknown, space].tolist()) if order]
    if not pure or any(key not in pure or not np.all(pure[key]) for key in leading):
        return None
    candidates = [slope for slope in pure.values() if np.all(slope > 0) or np.all(slope < 0)]
    weight = min(candidates, key=lambda weight: _misfit(pure, weight, leading), default=np.ones([1] * len(axes)))
    pure = {key: slope / weight for key, slope in pure.items()}
    diagonal = sum((slope.mean() * shifts**rate for (axis, rate), slope in pure.items() if axis < 0), 0 * shifts)
    lines = []
    for axis in axes:
        profiles = {order: _profile(slope, axis).ravel() for (a, order), slope in pure.items() if a == axis}
        if grid.stated.time is None and (-1, 0) in pure:
            profiles[0] = _profile(pure[-1, 0], axis).ravel() - pure[-1, 0].mean()
        if (conditions := _conditions(grid, slopes, unknown, axis)) is None:
            return None
        lines.append(_line(grid, unknown, axis, profiles, conditions, budget))
    diagonal = sum((x[..., None] for x in np.ix_(*(line.eigenvalues for line in lines))), diagonal)
    gauss = grid.blocks[unknown].where

    def beside(axis: int, rows: slice) -> tuple[slice, ...]:
        return (*gauss[:axis], rows, *gauss[axis + 1 :])

    def solve(rows: np.ndarray) -> np.ndarray:
        source, found = rows[gauss] / weight[..., None], rows.copy()
        extra = [beside(axis, slice(gauss[axis].stop, None)) for axis in axes]
        for axis, line in enumerate(lines):
            if line.lift.size:
                source -= series.along(line.lift, rows[extra[axis]], axis)
        modal = series.across([line.inverse for line in lines], source) / diagonal
        values = series.across([line.vectors for line in lines], modal)
        found[gauss] = values if found.dtype == complex else values.real
        for axis, line in enumerate(lines):
            found[extra[axis]] = series.along(line.seams, found[beside(axis, slice(None))], axis)
        return series.across([line.coefficients for line in lines], found)

    return solve


def _profile(slope: np.ndarray, axis: int) -> np.ndarray:
    return slope.mean(tuple(a for a in range(slope.ndim) if a != axis), keepdims=True)


def _misfit(pure: dict[tuple[int, int], np.ndarray], weight: np.ndarray, leading: list[tuple[int, int]]) -> float:
    """How far the highest derivatives' coefficients, over `weight`, are from varying along their own axes only."""
    ratios = {key: slope / weight for key, slope in pure.items() if key in leading or (key[0] < 0 < key[1])}
    spreads = [np.ptp(np.log(np.abs(x / _profile(x, axis)) + 1e-300)) for (axis, _), x in ratios.items()]
    return float(np.nan_to_num(sum(spreads), nan=np.inf))


def _conditions(grid: Grid, slopes: Slopes, unknown: int, axis: int) -> np.ndarray | None:
    """The rows of one unknown's conditions along `axis`, with coefficients averaged over their faces."""
    rows = np.zeros((grid.orders[unknown, axis], grid.shapes[unknown][axis]))
    for block, own in zip(grid.blocks, slopes, strict=True):
        if block.face != axis or block.owner != unknown:
            continue
        if block.residual is None:
            rows[: block.reads[0].matrices[axis].shape[0]] = block.reads[0].matrices[axis].toarray()
        else:
            for term, read, slope in zip(block.residual.terms, block.reads, own, strict=True):
                if term.unknown == unknown and sum(term.orders) == term.orders[grid.stated.space[axis]]:
                    rows[block.where[axis].start - rows.shape[1]] += slope.mean() * read.matrices[axis].toarray()[0]
    return rows if rows.any(axis=1).all() else None


def _line(
    grid: Grid, unknown: int, axis: int, profiles: dict[int, np.ndarray], conditions: np.ndarray, budget: Budget
) -> _Line:
    values, order = grid.matrix(unknown, axis), int(grid.stated.orders[unknown, grid.stated.space[axis]])
    operator = sum(
        (grid.matrix(unknown, axis, k).toarray() * x[:, None] for k, x in profiles.items()), 0 * values.toarray()
    )
    closed = sparse.vstack([values, grid.seams(unknown, axis, closed=True)]).toarray()
    bound = np.concatenate([values.toarray(), grid.seams(unknown, axis).toarray(), conditions])
    mesh, lead = grid.meshes[axis], profiles[order].mean() * (-1) ** (order // 2) if order else 1.0
    lead = np.abs(profiles[1]).mean() if order == 1 else lead
    middle = lead * (grid.points**2 / (mesh.widths.min() * mesh.breaks[-1])) ** (order / 2)
    misses = _diagonalised.cache_info().misses
    line = _diagonalised(operator.tobytes(), closed.tobytes(), bound.tobytes(), len(closed), float(middle))
    budget.spend((_diagonalised.cache_info().misses - misses) * 1.5e-9 * len(closed) ** 3)
    return line


@functools.lru_cache(maxsize=6)
def _diagonalised(operator_bytes: bytes, closed_bytes: bytes, bound_bytes: bytes, size: int, shift: float) -> _Line:
    """`shift` lies midway through the spectrum, in the logarithm, so that both of its ends keep their digits."""
    operator, closed, bound = (np.frombuffer(x).reshape(-1, size) for x in (operator_bytes, closed_bytes, bound_bytes))
    count = len(operator)
    shifted = np.concatenate([operator + shift * bound[:count], bound[count:]])
    reciprocals, vectors = np.linalg.eig(bound[:count] @ _inverted(shifted)[:, :count])
    if np.all(np.abs(reciprocals.imag) <= 1e-9 * np.abs(reciprocals)):  # Rounding splits a periodic axis's pairs.
        reciprocals, vectors = reciprocals.real, np.where(reciprocals.imag < 0, vectors.imag, vectors.real)
    free = _inverted(bound)
    return _Line(
        eigenvalues=1 / reciprocals - shift,
        vectors=vectors,
        inverse=np.linalg.inv(vectors),
        lift=operator @ free[:, count:],
        seams=closed[count:] @ free,
        coefficients=_inverted(closed),
    )


def _inverted(matrix: np.ndarray) -> np.ndarray:
    norms = np.abs(matrix).sum(axis=1)
    return np.linalg.inv(matrix / norms[:, None]) / norms
