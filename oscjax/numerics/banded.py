"""Complex band matrices in JAX: LU factors without pivoting (Golub and Van Loan, Matrix Computations, 4.3).

XLA has no band solver of LAPACK's. Many matrices of one shape are handled at once, along a last axis. Without pivoting
a factorisation can break down, so these suit a preconditioner, whose answer is checked. They have no
derivatives.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Complex

from oscjax.core.arrays import Integer
from oscjax.core.kernels import in_one_kernel

_MAX_UNROLLED_WIDTH = 32  # A sum that is written out runs three times as fast as a reduction, but must be compiled.


class BandFactors(NamedTuple):
    """A = L D U, where L and U have ones on their diagonals.

    Attributes:
        lower: Row i of L, from column i - width up to the diagonal.
        pivots: The diagonal of D.
        upper: Row i of U, from column i + width down to the diagonal.
    """

    lower: Complex[jax.Array, "size width matrices"]
    pivots: Complex[jax.Array, "size matrices"]
    upper: Complex[jax.Array, "size width matrices"]

    def transposed(self) -> "BandFactors":
        """The factors of the transposed matrices."""
        lower = _rows_of_columns(self.upper[:, ::-1])
        upper = _rows_of_columns(self.lower[::-1, ::-1])[::-1]
        return BandFactors(lower, self.pivots, upper)


def factor_band(rows: Complex[jax.Array, "size 2*width+1 matrices"]) -> BandFactors:
    """Factors matrices whose row i is given from column i - width to i + width, with zeros outside the matrix."""
    size, length, _ = rows.shape
    width = length // 2
    identity_rows = np.broadcast_to((np.arange(length) == width)[None, :, None], (width + 1, *rows.shape[1:]))
    padded = jnp.concatenate([identity_rows.astype(rows.dtype), rows, identity_rows.astype(rows.dtype)])

    # Each turn takes in row j and column j, as far as the diagonal, and eliminates with the row width + 1 before it.
    offsets = np.arange(width)[None]
    turns = np.arange(size + width + 1)[:, None]
    new_columns = padded[turns + 1 + offsets, 2 * width - offsets]
    columns_of_lower, pivots, upper = _eliminate(padded[width + 1 :, : width + 1], new_columns)
    lower = _rows_of_columns(columns_of_lower[width + 1 :])
    return BandFactors(lower, pivots[width + 1 :], upper[width + 1 :, ::-1])


def _rows_of_columns(columns: Complex[jax.Array, "size width matrices"]) -> Complex[jax.Array, "size width matrices"]:
    """The rows of a lower triangle up to the diagonal, given its columns from the diagonal down."""
    size, width, _ = columns.shape
    offsets = np.arange(width)[None]
    return jnp.pad(columns, ((width, 0), (0, 0), (0, 0)))[np.arange(size)[:, None] + offsets, width - 1 - offsets]


def _eliminate(
    new_rows: Complex[jax.Array, "turns width+1 matrices"], new_columns: Complex[jax.Array, "turns width matrices"]
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Slides the block that elimination can change down the diagonal. It starts as part of an identity matrix."""

    def turn(block: jax.Array, entering: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, tuple[jax.Array, ...]]:
        row, column = entering
        reciprocal = 1 / block[0, :1]
        multipliers = block[1:, 0] * reciprocal
        remainder = block[1:, 1:] - multipliers[:, None] * block[:1, 1:]
        remainder = jax.lax.optimization_barrier(
            remainder
        )  # Fused with the joins below, it would branch at each entry.
        following = jnp.concatenate([jnp.concatenate([remainder, column[:, None]], axis=1), row[None]])
        return following, (multipliers, block[0, 0], block[0, 1:] * reciprocal)

    _, side, matrices = new_rows.shape
    first = jnp.broadcast_to(jnp.eye(side, dtype=new_rows.dtype)[..., None], (side, side, matrices))
    return in_one_kernel(lambda: jax.lax.scan(turn, first, (new_rows, new_columns))[1])


def solve_band(
    factors: BandFactors, right_sides: Complex[jax.Array, "size matrices sides"]
) -> Complex[jax.Array, "size matrices sides"]:
    """The solutions, for each matrix and each of its right-hand sides."""
    halfway = _substitute(factors.lower, right_sides) * (1 / factors.pivots)[..., None]
    return _substitute(factors.upper[::-1], halfway[::-1])[::-1]


def _substitute(
    rows: Complex[jax.Array, "size width matrices"], right_sides: Complex[jax.Array, "size matrices sides"]
) -> Complex[jax.Array, "size matrices sides"]:
    """Forward substitution with a unit lower triangular matrix, in place."""
    size, width, _ = rows.shape

    def turn(index: Integer, solutions: jax.Array) -> jax.Array:
        row = jax.lax.dynamic_index_in_dim(rows, index, keepdims=False, allow_negative_indices=False)[..., None]
        latest = jax.lax.dynamic_slice_in_dim(solutions, index, width + 1, allow_negative_indices=False)
        if width <= _MAX_UNROLLED_WIDTH:
            known = sum(row[column] * latest[column] for column in range(width))
        else:
            known = jnp.sum(row * latest[:-1], axis=0)
        solution = latest[-1] - known
        return jax.lax.dynamic_update_index_in_dim(solutions, solution, index + width, 0, allow_negative_indices=False)

    padded = jnp.pad(right_sides, ((width, 0), (0, 0), (0, 0)))
    return in_one_kernel(lambda: jax.lax.fori_loop(0, size, turn, padded))[width:]
