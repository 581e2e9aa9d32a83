"""A sample of the rounding errors of the state, without its sensitivities, for a method to carry along."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from oscjax.core.arrays import EPS, TINY, Scalar
from oscjax.numerics.sampling import golden_fractions
from oscjax.solvers.ivp.explicit.field import Entries, Field, State

_MEAN_ROUNDING = 0.25  # The mean of the rounding errors at a step's nodes, as a share of their bound.
_SEED = 1e20 * TINY  # Even a solution at rest is perturbed, so that no instability or singularity passes unseen.


def weights_of(field: Field) -> Float[np.ndarray, "rows-1 1 unknowns *members"]:
    """Unequal numbers from 1 to 2, so that no symmetry of the equation can hide a mode from the sample."""
    shape = (max(field.orders), 1, len(field.orders))
    return field.shaped(1 + golden_fractions(math.prod(shape)).reshape(shape))


def of_initial_values(field: Field, state: State) -> State:
    """Those of the initial values."""
    sizes = [(EPS * abs(row[:1]) + _SEED) * field.is_in_state(index) for index, row in enumerate(state, start=1)]
    return [size * weights for size, weights in zip(sizes, weights_of(field), strict=True)]


def of_step(field: Field, h: Scalar, end_state: State, roundoff: Entries, attempt: Scalar) -> State:
    """Those of the step with the number `attempt`, whose equation has this `roundoff`, with random signs."""
    errors = []
    for index, (row, weights) in enumerate(zip(end_state, weights_of(field), strict=True), start=1):
        size = EPS / 2 * abs(row[:1]) + _MEAN_ROUNDING * abs(h) ** index * roundoff
        errors.append(size * _signs(attempt, weights) * field.is_in_state(index))
    return errors


def _signs(attempt: Scalar, weights: np.ndarray) -> jax.Array:
    """A sign for each of `weights` that passes for random: the fractions of a multiple of n^2 are equidistributed."""
    turns = attempt * attempt * np.sqrt(weights)
    return jnp.where(turns - jnp.floor(turns) < 0.5, -1.0, 1.0)
