"""The inverse of a grid's linear equations, by sparse LU."""

import functools
from collections.abc import Callable

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from oscjax.solvers.pde.budget import Budget, Stuck
from oscjax.solvers.pde.grid import Grid, Slopes

Inverse = Callable[[np.ndarray], np.ndarray]

MAX_FILL = 120_000_000  # Entries of the factors.


class Singular(Exception):
    """The linear equations have no single solution."""


def direct_inverse(grid: Grid, slopes: Slopes, shifts: np.ndarray, sizes: np.ndarray, budget: Budget) -> Inverse:
    """Solves for each column of rows, with its entry of `shifts` in the place of a time derivative."""
    fill, work = _cost(grid)
    width = len(shifts) * (2 if shifts.dtype == complex else 1)
    if fill * width > MAX_FILL:
        raise Stuck("the linear equations would need too much memory")
    budget.spend(work * width)
    numbers = grid.parts(np.arange(grid.size, dtype=np.int32))
    rows, columns, entries = [], [], []
    for block, own in zip(grid.blocks, slopes, strict=True):
        places = numbers[block.owner][block.where]
        for read, slope in zip(block.reads, own, strict=True):
            product = functools.reduce(lambda a, b: sparse.kron(a, b, "coo"), read.matrices).tocoo()
            scaled = product.data * np.broadcast_to(slope[..., 0], places.shape).ravel()[product.row]
            rows.append(places.ravel()[product.row])
            columns.append(product.col + grid.starts[read.unknown])
            entries.append(scaled[:, None] * (sizes[read.unknown] * shifts**read.rate))
    copies = grid.size * np.arange(len(shifts), dtype=np.int32)
    index = tuple((np.concatenate(side)[:, None] + copies).ravel() for side in (rows, columns))
    matrix = sparse.csr_array((np.concatenate(entries).ravel(), index), (grid.size * len(shifts),) * 2)
    del rows, columns, entries, index
    norms = abs(matrix).sum(axis=1)
    if not np.all((norms > 0) & np.isfinite(norms)):
        raise Singular
    matrix.data /= np.repeat(norms, np.diff(matrix.indptr))
    try:
        factors = splu(matrix.T)  # Its fill then follows the rows, of which only the seams join cells.
    except RuntimeError:
        raise Singular from None
    scales = grid.each(sizes)

    def solve(rows: np.ndarray) -> np.ndarray:
        budget.spend(2e-9 * factors.nnz)
        return factors.solve(rows.T.ravel() / norms, "T").reshape(len(shifts), -1).T * scales

    return solve


def _cost(grid: Grid) -> tuple[float, float]:
    """Roughly, the entries of the factors for one real column, and the work to find them."""
    cells = grid.counts.prod()
    cell = grid.size / cells
    cut = min(grid.size / grid.counts * (1 - grid.points / grid.modes.max(axis=0) + 1e-3)) * (len(grid.meshes) > 1)
    return 2 * cells * cell**2 + 60 * cut**2, 1e-3 + cells * cell**2 * (1e-7 + 3e-10 * cell) + 1e-8 * cut**3
