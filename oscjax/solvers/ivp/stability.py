"""How fast the linearised equation can grow within a step.

An L-stable method damps a fast mode whichever its sign. An instability that starts below the tolerance would therefore
pass the error test unseen, unless the step is kept short enough to follow it.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from oscjax.core.arrays import Scalar

_MAX_SQUARINGS = 200  # Bounds the loop where a rate is huge or infinite.
_MAX_ENTRY = 1e150  # The square of this does not overflow.
_MAX_FUSED_SIZE = 8  # Up to this size, a product that XLA fuses with its neighbours beats a call of its own.


def growth_exponent(scaled_matrices: Float[jax.Array, "points size size"]) -> Scalar:
    """By how many powers of e a solution of z' = A z can grow in a step h, given h A at some points of the step.

    This is judged by the diagonal of exp(h A), which unlike a norm does not depend on the unknowns' units, and unlike
    the eigenvalues needs no call of LAPACK.
    """
    size = scaled_matrices.shape[1]
    if size == 1:
        return scaled_matrices.max()
    change = _expm1(scaled_matrices)
    return jnp.log1p(jnp.max(abs(change) * np.eye(size)[None]))


def _expm1(matrices: Float[jax.Array, "points size size"]) -> Float[jax.Array, "points size size"]:
    """exp(A) - I roughly, by scaling and squaring Taylor's polynomial of degree 4 (Moler and Van Loan, 2003).

    In n substeps that damps an oscillation by about |A|^6 / (144 n^5), so n is a bound on the norm to the power 6/5.
    """
    size = matrices.shape[1]
    norm = abs(matrices).sum(axis=2).max()
    squarings = jnp.clip(jnp.ceil(6 / 5 * jnp.log2(norm)), 0, _MAX_SQUARINGS)

    def product(a: jax.Array, b: jax.Array) -> jax.Array:
        return jnp.sum(a[..., None] * b[:, None], axis=2) if size <= _MAX_FUSED_SIZE else a @ b

    scaled = matrices * jnp.exp2(-squarings)
    squared = product(scaled, scaled)
    taylor = scaled + squared / 2 + product(squared, scaled / 6 + squared / 24)

    def square(carry: tuple[Scalar, jax.Array]) -> tuple[Scalar, jax.Array]:
        remaining, change = carry
        return remaining - 1, jnp.clip(2 * change + product(change, change), -_MAX_ENTRY, _MAX_ENTRY)

    _, change = jax.lax.while_loop(lambda carry: carry[0] > 0, square, (squarings, taylor))
    return change
