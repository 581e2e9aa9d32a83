"""Weightings, which balance a loss's terms, and causal weights, which order its points in time.

A weighting is called as `weighting(key, loss, weights, batch)`, and returns a factor for each of `loss.terms`. The
present ones are `batch.term_weights`. It must trace. Its attribute `every` is as for a sampler.
"""

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Float

from oscjax.core.arrays import Scalar
from oscjax.core.records import Record, static
from oscjax.pinn.losses import Loss, PinnBatch, Weights
from oscjax.pinn.points import Points

_MAX_WEIGHT = 1e6  # A term that is already met has no gradient, and would otherwise get an infinite weight.


class GradientNormWeighting(Record):
    """Gives each term's gradient the same norm (Wang, Sankaran, Wang and Perdikaris, 2023).

    Attributes:
        momentum: The share of the old weights that each update keeps.
    """

    momentum: Scalar = 0.9
    every: int | None = static(default=None)

    def __call__(self, key: jax.Array, loss: Loss, weights: Weights, batch: PinnBatch) -> dict[str, Scalar]:
        gradients = jax.jacrev(loss.terms)(weights, batch.replace(term_weights={}))
        return _balanced({name: optax.tree.norm(tree) for name, tree in gradients.items()}, batch, self.momentum)


class NtkWeighting(Record):
    """Gives each term's block of the neural tangent kernel the same mean diagonal (Wang, Yu and Perdikaris, 2022).

    Attributes:
        momentum: The share of the old weights that each update keeps.
        probes: The random vectors with which each block's trace is estimated (Hutchinson, 1989).
    """

    momentum: Scalar = 0.9
    probes: int = static(default=8)
    every: int | None = static(default=None)

    def __call__(self, key: jax.Array, loss: Loss, weights: Weights, batch: PinnBatch) -> dict[str, Scalar]:
        def projections(weights: Weights) -> dict[str, Float[jax.Array, " probes"]]:
            by_term = loss.residuals_by_term(weights, batch.replace(term_weights={}))
            return {
                name: jax.random.rademacher(key, (self.probes, rows.size), rows.dtype) @ rows.ravel()
                for name, rows in by_term.items()
            }

        gradients = jax.jacrev(projections)(weights)
        return _balanced(
            {name: optax.tree.norm(tree, squared=True) for name, tree in gradients.items()}, batch, self.momentum
        )


WEIGHTINGS = {"grad_norm": GradientNormWeighting(), "ntk": NtkWeighting()}


def _balanced(sizes: dict[str, Scalar], batch: PinnBatch, momentum: Scalar) -> dict[str, Scalar]:
    """A step towards the weights that bring each of `sizes` to their mean. A term that is switched off keeps 1."""
    mean = sum(sizes.values()) / len(sizes)
    targets = {name: jnp.where(size > 0, jnp.minimum(mean / size, _MAX_WEIGHT), 1) for name, size in sizes.items()}
    return {name: momentum * batch.term_weights.get(name, 1.0) + (1 - momentum) * x for name, x in targets.items()}


class CausalWeights(Record):
    """Lets a time count only once the residual is small at all earlier ones (Wang, Sankaran and Perdikaris, 2024).

    Time is cut into slices. The points of each get the weight exp(-epsilon · the sum of the earlier slices' losses).

    Attributes:
        epsilon: How strictly. The residuals are scaled, and so smaller than the paper's.
        slices: How many there are.
    """

    epsilon: Scalar = 10.0
    slices: int = static(default=32)

    def __call__(self, loss: Loss, weights: Weights, points: Points, start: Scalar) -> Float[jax.Array, " points"]:
        """A weight for each point, where the solution spreads from the time `start`."""
        elapsed = abs(points[:, loss.time] - start)
        longest = abs(jnp.asarray(loss.bounds, points.dtype)[loss.time] - start).max()
        slices = jnp.minimum((self.slices * elapsed / longest).astype(jnp.int32), self.slices - 1)
        squares = jnp.sum(loss.equation_residuals(weights, points) ** 2, axis=1)
        counts = jnp.maximum(jnp.bincount(slices, length=self.slices), 1)
        losses = jnp.bincount(slices, squares, length=self.slices) / counts.astype(squares.dtype)
        return jnp.exp(-self.epsilon * (jnp.cumsum(losses) - losses))[slices]
