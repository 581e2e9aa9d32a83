"""The inverse of the linearised collocation equations by sparse LU (SuperLU; Demmel et al., 1999)."""

import functools
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np
from jaxtyping import Inexact
from scipy import sparse
from scipy.sparse.linalg import splu

from oscjax.solvers.pde.budget import Breakdown, Budget
from oscjax.solvers.pde.collocation import CollocationSystem, Jacobian
from oscjax.solvers.pde.grid import Coefficients, PerUnknown, TensorGrid

Inverse: TypeAlias = Callable[[Coefficients], Coefficients]  # From rows to coefficients, column by column.
Shifts: TypeAlias = Inexact[np.ndarray, " columns"]  # For each column, the number that stands for d/dt.

MAX_FILL = 120_000_000  # Real entries of the factors: with their indices, about 1.5 GB.

# The cost model: each cell is a dense block, and so is the separator that cuts the grid in two.
_FILL_PER_CELL_ENTRY = 2
_FILL_PER_SEPARATOR_ENTRY = 60
_MIN_SEPARATOR_SHARE = 1e-3  # Of a layer of cells, for a direction in which nothing joins them.
_WORK_PER_FACTORIZATION = 1e-3
_WORK_PER_CELL_ENTRY = 1e-7
_WORK_PER_CELL_CUBED = 3e-10
_WORK_PER_SEPARATOR_CUBED = 1e-8
_WORK_PER_FILL_IN_A_SOLVE = 2e-9


class SingularJacobian(Exception):
    """The linearised equations have no single solution."""


class _Cost(NamedTuple):
    fill: float
    work: float


def sparse_lu_inverse(
    system: CollocationSystem, jacobian: Jacobian, shifts: Shifts, scales: PerUnknown, budget: Budget
) -> Inverse:
    """Factors one matrix for each of `shifts`, with its columns scaled by the unknowns' `scales` and its rows to 1."""
    cost = _estimated_cost(system.grid)
    real_columns = 2 * len(shifts) if shifts.dtype == complex else len(shifts)
    if cost.fill * real_columns > MAX_FILL:
        raise Breakdown("the linear equations would need too much memory")
    budget.spend(cost.work * real_columns)

    matrix = _assembled(system, jacobian, shifts, scales)
    row_norms = abs(matrix).sum(axis=1)
    if not np.all((row_norms > 0) & np.isfinite(row_norms)):
        raise SingularJacobian
    matrix.data /= np.repeat(row_norms, np.diff(matrix.indptr))
    try:
        factors = splu(matrix.T)  # The fill then follows the rows, of which only the continuity rows join cells.
    except RuntimeError:  # How SciPy reports a zero pivot.
        raise SingularJacobian from None
    column_scales = system.grid.per_coefficient(scales)

    def solve(rows: Coefficients) -> Coefficients:
        budget.spend(_WORK_PER_FILL_IN_A_SOLVE * factors.nnz)
        stacked = factors.solve(rows.T.ravel() / row_norms, "T")
        return stacked.reshape(len(shifts), -1).T * column_scales

    return solve


def _assembled(system: CollocationSystem, jacobian: Jacobian, shifts: Shifts, scales: PerUnknown) -> sparse.csr_array:
    """The block-diagonal matrix with the Jacobian for each shift."""
    grid = system.grid
    row_numbers = grid.unpack(np.arange(grid.size, dtype=np.int32))
    rows = []
    columns = []
    entries = []
    for block, partials in zip(system.blocks, jacobian, strict=True):
        block_rows = row_numbers[block.owner][block.where]
        for operand, partial in zip(block.operands, partials, strict=True):
            product = functools.reduce(functools.partial(sparse.kron, format="coo"), operand.matrices).tocoo()
            row_factors = np.broadcast_to(partial[..., 0], block_rows.shape).ravel()
            shift_factors = scales[operand.unknown] * shifts**operand.time_order
            rows.append(block_rows.ravel()[product.row])
            columns.append(product.col + grid.starts[operand.unknown])
            entries.append((product.data * row_factors[product.row])[:, None] * shift_factors)

    diagonal_offsets = grid.size * np.arange(len(shifts), dtype=np.int32)
    all_rows = (np.concatenate(rows)[:, None] + diagonal_offsets).ravel()
    all_columns = (np.concatenate(columns)[:, None] + diagonal_offsets).ravel()
    size = grid.size * len(shifts)
    return sparse.csr_array((np.concatenate(entries).ravel(), (all_rows, all_columns)), (size, size))


def _estimated_cost(grid: TensorGrid) -> _Cost:
    """Roughly, the entries of the factors for one real shift, and the work to find them."""
    cells = grid.element_counts.prod()
    cell_size = grid.size / cells
    separator = 0.0
    if grid.dimension > 1:
        joining_share = 1 - grid.points / grid.modes.max(axis=0) + _MIN_SEPARATOR_SHARE
        separator = min(grid.size / grid.element_counts * joining_share)
    cell_entries = cells * cell_size**2
    cell_work = cell_entries * (_WORK_PER_CELL_ENTRY + _WORK_PER_CELL_CUBED * cell_size)
    return _Cost(
        fill=_FILL_PER_CELL_ENTRY * cell_entries + _FILL_PER_SEPARATOR_ENTRY * separator**2,
        work=_WORK_PER_FACTORIZATION + cell_work + _WORK_PER_SEPARATOR_CUBED * separator**3,
    )
