"""Band matrices in JAX: LU factors without pivoting (Golub and Van Loan, Matrix Computations, section 4.3).

XLA has no band solver of LAPACK's. Many matrices of one shape are handled at once, along a last axis. Without pivoting
a factorisation can break down, so these suit a preconditioner, whose answer is checked.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Inexact


class BandFactors(NamedTuple):
    """A = L D U, where L and U have ones on their diagonals.

    Attributes:
        lower: Row i of L, from column i - width up to the diagonal.
        pivots: The diagonal of D.
        upper: Row i of U, from column i + width down to the diagonal.
    """

    lower: Inexact[jax.Array, "size width matrices"]
    pivots: Inexact[jax.Array, "size matrices"]
    upper: Inexact[jax.Array, "size width matrices"]


def factor_band(rows: Inexact[jax.Array, "size 2*width+1 matrices"]) -> BandFactors:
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
    lower = columns_of_lower[turns[:size] + 1 + offsets, width - 1 - offsets]
    return BandFactors(lower, pivots[width + 1 :], upper[width + 1 :, ::-1])


def _eliminate(
    new_rows: Inexact[jax.Array, "turns width+1 matrices"], new_columns: Inexact[jax.Array, "turns width matrices"]
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Slides the block that elimination can change down the diagonal. It starts as part of an identity matrix."""

    def turn(block: jax.Array, entering: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, tuple[jax.Array, ...]]:
        row, column = entering
        reciprocal = 1 / block[0, :1]
        multipliers = block[1:, 0] * reciprocal
        remainder = block[1:, 1:] - multipliers[:, None] * block[:1, 1:]
        following = jnp.concatenate([jnp.concatenate([remainder, column[:, None]], axis=1), row[None]])
        return following, (multipliers, block[0, 0], block[0, 1:] * reciprocal)

    _, side, matrices = new_rows.shape
    first = jnp.broadcast_to(jnp.eye(side, dtype=new_rows.dtype)[..., None], (side, side, matrices))
    return jax.lax.scan(turn, first, (new_rows, new_columns))[1]


def solve_band(
    factors: BandFactors, right_sides: Inexact[jax.Array, "size matrices sides"]
) -> Inexact[jax.Array, "size matrices sides"]:
    """The solutions, for each matrix and each of its right-hand sides."""
    halfway = _substitute(factors.lower, right_sides) * (1 / factors.pivots)[..., None]
    return _substitute(factors.upper[::-1], halfway[::-1])[::-1]


def _substitute(
    rows: Inexact[jax.Array, "size width matrices"], right_sides: Inexact[jax.Array, "size matrices sides"]
) -> Inexact[jax.Array, "size matrices sides"]:
    """Forward substitution with a unit lower triangular matrix."""

    def turn(latest: jax.Array, entering: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        row, right_side = entering
        solution = right_side - jnp.sum(row[..., None] * latest, axis=0)
        return jnp.concatenate([latest[1:], solution[None]]), solution

    before_first = jnp.zeros((rows.shape[1], *right_sides.shape[1:]), right_sides.dtype)
    return jax.lax.scan(turn, before_first, (rows, right_sides))[1]
