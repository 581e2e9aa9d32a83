"""The inverse of a grid's linear equations, by sparse LU."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from oscjax.solving.pde import mesh as series
from oscjax.solving.pde.budget import Budget, Stuck
from oscjax.solving.pde.grid import Grid, Slopes

Inverse = Callable[[np.ndarray], np.ndarray]

MAX_FILL = 60_000_000  # Entries of the factors.


class Singular(Exception):
    """The linear equations have no single solution."""


def direct_inverse(grid: Grid, slopes: Slopes, shifts: np.ndarray, sizes: np.ndarray, budget: Budget) -> Inverse:
    """Solves for each column of rows, with its entry of `shifts` in the place of a time derivative."""
    fill, work = _cost(grid)
    width = len(shifts) * (2 if shifts.dtype == complex else 1)
    if fill * width > MAX_FILL:
        raise Stuck("the linear equations would need too much memory")
    budget.spend(work * width)
    bases = [[_basis(grid, u, axis) for axis in range(len(grid.meshes))] for u in range(len(grid.shapes))]
    numbers = grid.parts(np.arange(grid.size))
    rows, columns, entries = [], [], []
    for block, own in zip(grid.blocks, slopes, strict=True):
        places = numbers[block.owner][block.where]
        for read, slope in zip(block.reads, own, strict=True):
            factors = [_in_basis(*pair) for pair in zip(read.matrices, bases[read.unknown], strict=True)]
            product = functools.reduce(lambda a, b: sparse.kron(a, b, "coo"), factors).tocoo()
            scaled = product.data * np.broadcast_to(slope[..., 0], places.shape).ravel()[product.row]
            rows.append(places.ravel()[product.row])
            columns.append(product.col + grid.starts[read.unknown])
            entries.append(scaled[:, None] * (sizes[read.unknown] * shifts**read.rate))
    copies = grid.size * np.arange(len(shifts))
    index = tuple((np.concatenate(side)[:, None] + copies).ravel() for side in (rows, columns))
    matrix = sparse.csc_array((np.concatenate(entries).ravel(), index), (grid.size * len(shifts),) * 2)
    norms = np.bincount(matrix.indices, np.abs(matrix.data), matrix.shape[0])
    if not np.all((norms > 0) & np.isfinite(norms)):
        raise Singular
    matrix.data /= norms[matrix.indices]
    try:
        factors = splu(matrix)
    except RuntimeError:
        raise Singular from None
    scales = grid.each(sizes)

    def solve(rows: np.ndarray) -> np.ndarray:
        budget.spend(2e-9 * factors.nnz)
        found = factors.solve(rows.T.ravel() / norms).reshape(len(shifts), -1).T * scales
        if len(grid.meshes) == 1:
            return found
        return grid.joined(list(map(series.across, bases, grid.parts(found))))

    return solve


def _cost(grid: Grid) -> tuple[float, float]:
    """Roughly, the entries of the factors for one real column, and the work to find them."""
    cells = grid.counts.prod()
    cell = grid.size / cells
    cut = min(grid.size / grid.counts * (1 - grid.points / grid.modes.max(axis=0) + 1e-3)) * (len(grid.meshes) > 1)
    return 1.5 * cells * cell**2 + 20 * cut**2, 1e-3 + cells * cell**2 * (1e-7 + 3e-10 * cell) + 1e-8 * cut**3


def _basis(grid: Grid, unknown: int, axis: int) -> Any:
    """A basis in which the seams read one number of each element. Otherwise the factors of a plane fill in."""
    if len(grid.meshes) == 1:
        return None
    modes, order = grid.modes[unknown, axis], grid.orders[unknown, axis]
    ends = series.readings(modes, order, bool(grid.averaged[unknown, axis]))
    rest = np.eye(modes)[2:-2] if grid.averaged[unknown, axis] else np.eye(modes)[2 * order :]
    readings = np.concatenate([*(end / np.abs(end).max() for end in ends), rest])
    return series.repeated(np.linalg.inv(readings), np.ones(grid.counts[axis]))


def _in_basis(matrix: Any, basis: Any) -> Any:
    if basis is None:
        return matrix
    product = (matrix @ basis).tocoo()
    product.data[np.abs(product.data) < 1e-14 * abs(product).max(axis=1).toarray().ravel()[product.row]] = 0
    product.eliminate_zeros()
    return product
