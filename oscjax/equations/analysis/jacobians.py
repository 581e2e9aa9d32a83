"""An equation's linearisation: by its terms, by a jet, and as the matrix of a first-order system."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from oscjax.core.arrays import AnyArray, Parameters, finite_or_zero, namespace
from oscjax.equations.analysis.programs import Program
from oscjax.equations.analysis.system import System, highest_pattern, is_permutation
from oscjax.numerics.derivatives import value_and_jacobian


def linearize_terms(
    program: Program, params: Parameters, point: Float[AnyArray, " axes"], values: Float[AnyArray, " terms"]
) -> tuple[Float[jax.Array, " residuals"], Float[jax.Array, "residuals terms"]]:
    """A relation's residuals at one point where its terms have `values`, and their Jacobian by those terms."""
    return value_and_jacobian(lambda values: jnp.stack(program(list(point), list(values), params)), values)


def state_matrices(
    system: System, jacobians: Float[AnyArray, "points unknowns rows unknowns"]
) -> Float[AnyArray, "points size size"]:
    """The companion matrix A of the linearised system z' = A z, where z is a jet without its first row, flattened.

    `jacobians` are those of the residuals by the jet. A's eigenvalues are the equation's local rates.
    """
    xp = namespace(jacobians)
    points, unknowns, rows, _ = jacobians.shape
    size = (rows - 1) * unknowns
    by_highest = jacobians[:, :, 0]
    by_state = jacobians[:, :, 1:].reshape(points, unknowns, size)

    pattern = highest_pattern(system)
    if is_permutation(pattern):
        first_rows = by_state / by_highest.sum(axis=2, keepdims=True)
        if list(pattern) != sorted(pattern):
            first_rows = first_rows[:, np.argsort(np.ravel(pattern))]
    else:
        first_rows = xp.linalg.solve(by_highest, by_state)
    shift = np.eye(size, k=-unknowns)  # Each lower row of the jet has the row above it as its derivative.
    return xp.pad(finite_or_zero(-first_rows), ((0, 0), (0, size - unknowns), (0, 0))) + shift[None]
