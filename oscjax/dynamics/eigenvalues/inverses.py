"""Solving with one matrix of a pencil: by fast diagonalisation where it separates, and otherwise by LU."""

import warnings
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.linalg import splu

from oscjax.dynamics.eigenvalues.pencil import Factors, Pencil, Vectors, is_real_array
from oscjax.solvers.pde import Breakdown, Budget, fast_diagonalization_inverse

Inverse: TypeAlias = Callable[..., Vectors]

_SMALL = 250  # Up to this size dense LU beats every other way.
_MAX_DENSE_CELLS = 4  # With no more cells than this the factors are nearly full, and LAPACK beats SuperLU.
_MAX_ENTRIES = 40_000_000  # Of a matrix or its dense factors, so that the work takes at most a few gigabytes.
_MAX_CHEAP_LU = 1500  # Beyond this size, an inexact inverse and the iteration that it needs are quicker.
_EXACT = 1e-11  # An inverse that errs by no more is taken as it is. The comparison of two grids shows the effect.

_WORK_PER_DENSE_CUBED = 3e-11
_WORK_PER_SPARSE_ENTRY = 4e-7
_WORK_PER_FACTOR_ENTRY = 1e-9  # In one solve.


class SingularMatrix(Exception):
    """The matrix has no inverse."""


class SeparableInverse(NamedTuple):
    """The inverse of the nearest sum of operators along single axes, and whether the matrix is that sum."""

    solve: Inverse
    is_exact: bool


def separable_inverse(pencil: Pencil, factors: Factors, budget: Budget) -> SeparableInverse | None:
    """By fast diagonalisation. None where that does not apply, or where LU is quicker."""
    if pencil.grid.size <= _SMALL or not is_real_array(factors):
        return None
    jacobian = [[own[..., index, None] for index in range(own.shape[-1])] for own in factors]
    solve = fast_diagonalization_inverse(pencil.system, jacobian, np.zeros(1), budget)
    if solve is None:
        return None
    trial = solve(np.random.default_rng(0).normal(size=(pencil.grid.size, 1)))
    miss = np.abs(solve(pencil.product(factors, trial)) - trial).max() / np.abs(trial).max()
    if miss <= _EXACT:
        return SeparableInverse(solve, is_exact=True)
    return SeparableInverse(solve, is_exact=False) if np.isfinite(miss) and pencil.grid.size > _MAX_CHEAP_LU else None


def lu_inverse(pencil: Pencil, factors: Factors, budget: Budget) -> Inverse:
    """`solve(rows, transposed=False)`, by LU with each row scaled to one. Raises `SingularMatrix`."""
    size = pencil.grid.size
    is_dense = size <= _SMALL or pencil.grid.element_counts.prod() <= _MAX_DENSE_CELLS
    if max(pencil.entry_count, is_dense * size**2) > _MAX_ENTRIES:
        raise Breakdown("the linear equations would need too much memory")
    budget.spend(_WORK_PER_DENSE_CUBED * size**3 if is_dense else _WORK_PER_SPARSE_ENTRY * pencil.entry_count)

    matrix = pencil.matrix(factors)
    matrix = matrix.toarray() if is_dense else matrix.tocsr()
    row_norms = abs(matrix).sum(axis=1)[:, None]
    if not np.all((row_norms > 0) & np.isfinite(row_norms)):
        raise SingularMatrix
    solve_scaled, entries = (
        _dense_lu(matrix / row_norms) if is_dense else _sparse_lu(sparse.csr_array(matrix / row_norms))
    )

    def solve(rows: Vectors, transposed: bool = False) -> Vectors:
        if np.iscomplexobj(rows) and not np.iscomplexobj(matrix):
            return solve(rows.real, transposed) + 1j * solve(rows.imag, transposed)
        budget.spend(_WORK_PER_FACTOR_ENTRY * entries * rows.shape[1])
        return solve_scaled(rows, True) / row_norms if transposed else solve_scaled(rows / row_norms, False)

    return solve


def _dense_lu(matrix: np.ndarray) -> tuple[Callable[[Vectors, bool], Vectors], int]:
    with warnings.catch_warnings(action="ignore", category=linalg.LinAlgWarning):  # Of the zero pivot that is next.
        factors = linalg.lu_factor(matrix, overwrite_a=True, check_finite=False)
    if not factors[0].diagonal().all():
        raise SingularMatrix
    return lambda rows, transposed: linalg.lu_solve(factors, rows, int(transposed), check_finite=False), matrix.size


def _sparse_lu(matrix: sparse.csr_array) -> tuple[Callable[[Vectors, bool], Vectors], int]:
    """With one step of iterative refinement, which makes the errors small in each entry (Skeel, 1980).

    The rows of high derivatives need that, since their largest entries multiply the smallest coefficients.
    """
    try:
        factors = splu(matrix.T)  # The fill then follows the rows, of which only the continuity rows join cells.
    except RuntimeError:  # How SciPy reports a zero pivot.
        raise SingularMatrix from None

    def solve(rows: Vectors, transposed: bool) -> Vectors:
        own, option = (matrix.T, "N") if transposed else (matrix, "T")
        first = factors.solve(rows, option)
        return first + factors.solve(rows - own @ first, option)

    return solve, 2 * factors.nnz
