"""Levenberg-Marquardt steps on a small network's sum of squared errors, with a quadratic penalty on each weight."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Float

from oscjax.approximation.samples import Samples
from oscjax.core import precision
from oscjax.core.arrays import AnyArray, Integer, PyTree, Scalar
from oscjax.networks.mlp import MLP
from oscjax.optimize.levenberg import least_squares

_MIN_PADDED_SAMPLES = 128  # Samples are padded to this times a power of two, so that a new count rarely compiles.
_TOLERANCE = 1e-6  # On the cost's relative fall. The penalties are about to change by far more.


class Linearisation(NamedTuple):
    """The weights and the damping after some steps; and there rᵀr, JᵀJ and Jᵀr of the errors r, with no penalty."""

    weights: PyTree
    damping: Scalar
    sum_of_squares: Scalar
    gram: Float[AnyArray, "weights weights"]
    gradient: Float[AnyArray, " weights"]


def penalised_steps(
    compiled_together: tuple[MLP, ...],
    network: MLP,
    weights: PyTree,
    samples: Samples,
    penalties: Float[np.ndarray, " weights"],
    damping: float,
    steps: int,
) -> Linearisation:
    """Up to `steps` steps on |errors|² + Σ penalties · weights².

    `network` is one of those `compiled_together`, which differ only in their activation.
    """
    padding = (0, precision.padded_size(len(samples), _MIN_PADDED_SAMPLES) - len(samples))
    x = np.pad(samples.x, (padding, (0, 0)))
    y = np.pad(samples.y, (padding, (0, 0)))
    mask = np.pad(np.ones(len(samples)), padding)
    choice = compiled_together.index(network)
    return precision.on_host(_steps(compiled_together, choice, weights, x, y, mask, penalties, float(damping), steps))


@functools.partial(jax.jit, static_argnums=0)
def _steps(
    networks: tuple[MLP, ...],
    choice: Integer,
    weights: PyTree,
    x: Float[jax.Array, "samples inputs"],
    y: Float[jax.Array, "samples outputs"],
    mask: Float[jax.Array, " samples"],
    penalties: Float[jax.Array, " weights"],
    damping: Scalar,
    steps: Integer,
) -> Linearisation:
    start, unravel = ravel_pytree(weights)
    penalty_roots = jnp.sqrt(penalties)

    def errors(network: MLP, flat: jax.Array) -> Float[jax.Array, " errors"]:
        outputs: AnyArray = network.apply(unravel(flat), x)
        return ((outputs - y) * mask[:, None]).ravel()

    def jacobian(network: MLP, flat: jax.Array) -> Float[jax.Array, "errors weights"]:
        """Reverse mode for each sample on its own costs one pass, where forward mode would cost one for each weight."""
        blocks = jax.vmap(jax.jacrev(network.apply), (None, 0))(unravel(flat), x)
        columns = jnp.concatenate([block.reshape(*y.shape, -1) for block in jax.tree.leaves(blocks)], axis=-1)
        return (columns * mask[:, None, None]).reshape(y.size, -1)

    def of_chosen(function: Callable[[MLP, jax.Array], jax.Array], flat: jax.Array) -> jax.Array:
        return jax.lax.switch(choice, [functools.partial(function, network) for network in networks], flat)

    def residuals(flat: jax.Array) -> jax.Array:
        return jnp.concatenate([of_chosen(errors, flat), penalty_roots * flat])

    def linearize(flat: jax.Array) -> tuple[jax.Array, jax.Array]:
        return residuals(flat), jnp.concatenate([of_chosen(jacobian, flat), jnp.diag(penalty_roots)])

    found = least_squares(
        residuals,
        start,
        steps=steps,
        tol=_TOLERANCE,
        damping=damping,
        scale=False,
        solver="cholesky",
        linearize=linearize,
    )
    r = of_chosen(errors, found.params)
    matrix = of_chosen(jacobian, found.params)
    return Linearisation(unravel(found.params), found.damping, r @ r, matrix.T @ matrix, r @ matrix)
