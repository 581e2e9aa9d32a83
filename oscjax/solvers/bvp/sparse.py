"""A sparse square system that may be singular, solved by LU with equilibration (SuperLU, through SciPy)."""

import dataclasses
from collections.abc import Callable, Iterable
from typing import NamedTuple, TypeAlias

import numpy as np
import scipy.sparse
import scipy.sparse.linalg
from jaxtyping import Float, Int

from oscjax.core.arrays import TINY

Columns: TypeAlias = Float[np.ndarray, "size columns"]

# Both are relative to the equilibrated matrix, whose rows have a largest entry of 1.
_TIKHONOV = 1e-10  # Smaller singular values are treated as zero.
_CONSISTENT = 1e-7  # A least-squares residual below this share of the right side comes from the regularisation alone.


class SparseBlock(NamedTuple):
    """Entries of a sparse matrix, as three arrays that broadcast together."""

    rows: Int[np.ndarray, "..."]
    columns: Int[np.ndarray, "..."]
    values: Float[np.ndarray, "..."] | float


@dataclasses.dataclass(frozen=True)
class EquilibratedLu:
    """A factored matrix A.

    Attributes:
        scaled: diag(row_weights) A diag(column_scales).
        row_weights: Bring the largest entry of each row to 1.
        column_scales: The natural size of each variable.
        solve_scaled: Solves with `scaled`.
        is_singular: Whether LU met a pivot of exactly zero. Solutions are then the shortest in least squares.
    """

    scaled: scipy.sparse.csc_array
    row_weights: Float[np.ndarray, " size"]
    column_scales: Float[np.ndarray, " size"]
    solve_scaled: Callable[[Columns], Columns]
    is_singular: bool

    def solve(self, right_sides: Columns) -> Columns:
        return self.solve_scaled(right_sides * self.row_weights[:, None]) * self.column_scales[:, None]

    def is_consistent(self, right_sides: Columns) -> bool:
        """Whether a system that is singular, or nearly so, still has a solution."""
        weighted = right_sides * self.row_weights[:, None]
        residuals = self.scaled @ _least_squares_solver(self.scaled)(weighted) - weighted
        return bool(abs(residuals).max() <= _CONSISTENT * abs(weighted).max())


def factor_sparse(blocks: Iterable[SparseBlock], column_scales: Float[np.ndarray, " size"]) -> EquilibratedLu:
    """Factors the sum of `blocks`. Raises `np.linalg.LinAlgError` if an entry is not finite."""
    flat_blocks = [[array.ravel() for array in np.broadcast_arrays(*block)] for block in blocks]
    rows, columns, values = (np.concatenate(parts) for parts in zip(*flat_blocks, strict=True))
    if not np.isfinite(values).all():
        raise np.linalg.LinAlgError("The matrix is not finite.")
    size = len(column_scales)
    matrix = scipy.sparse.csr_array((values * column_scales[columns], (rows, columns)), shape=(size, size))
    row_weights = 1 / np.maximum(abs(matrix).max(axis=1).toarray().ravel(), TINY)
    scaled = (scipy.sparse.diags_array(row_weights) @ matrix).tocsc()
    try:
        solver = scipy.sparse.linalg.splu(scaled).solve
    except RuntimeError:  # SuperLU's report of a zero pivot.
        return EquilibratedLu(scaled, row_weights, column_scales, _least_squares_solver(scaled), is_singular=True)
    return EquilibratedLu(scaled, row_weights, column_scales, solver, is_singular=False)


def _least_squares_solver(matrix: scipy.sparse.csc_array) -> Callable[[Columns], Columns]:
    """Tikhonov's regularised solution, from an augmented system that does not square the condition number."""
    size = matrix.shape[0]
    damping = _TIKHONOV * scipy.sparse.eye_array(size)
    augmented = scipy.sparse.block_array([[damping, matrix], [matrix.T, -damping]], format="csc")
    factors = scipy.sparse.linalg.splu(augmented)

    def solve(right_sides: Columns) -> Columns:
        return factors.solve(np.vstack([right_sides, np.zeros_like(right_sides)]))[size:]

    return solve
