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
    """exp(A) - I roughly, by scaling and squaring Euler's approximation (Moler and Van Loan, 2003).

    Euler's error after n substeps is about |A|^2 / n, so n is the square of a bound on the norm.
    """
    size = matrices.shape[1]
    squarings = jnp.clip(jnp.ceil(2 * jnp.log2(size * abs(matrices).max())), 0, _MAX_SQUARINGS)

    def square(carry: tuple[Scalar, jax.Array]) -> tuple[Scalar, jax.Array]:
        remaining, change = carry
        is_small = size <= _MAX_FUSED_SIZE
        product = jnp.sum(change[..., None] * change[:, None], axis=2) if is_small else change @ change
        return remaining - 1, jnp.clip(2 * change + product, -_MAX_ENTRY, _MAX_ENTRY)

    _, change = jax.lax.while_loop(lambda carry: carry[0] > 0, square, (squarings, matrices * jnp.exp2(-squarings)))
    return change
