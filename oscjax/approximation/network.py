"""A learnt network, as a result."""

import jax
import jax.numpy as jnp
from jaxtyping import Float

from oscjax.approximation.base import Approximation
from oscjax.approximation.samples import to_unit
from oscjax.approximation.warps import Warps, warped, warped_box
from oscjax.core.arrays import AnyArray, PyTree, namespace
from oscjax.core.records import static
from oscjax.networks.mlp import MLP


class Network(Approximation):
    """One `MLP`, or one for each output. The standardising of features and outputs is part of the weights.

    Attributes:
        networks: The modules. Their outputs, side by side, are the result's.
        weights: The weights of each.
        features: The networks see the powers 1 to `features` of each input, all inputs' first powers first.
        warps: None, or (c, s) for each input that is seen as asinh((x - c) / s), and (0, 0) for the others.
        optimizer: What trained them.
        losses: The training MSE at up to 1,000 even steps, where an Optax optimiser was used.
    """

    networks: tuple[MLP, ...] = static()
    weights: tuple[PyTree, ...]
    features: int = static(default=1)
    warps: Warps = None
    optimizer: str = static()
    losses: Float[AnyArray, "starts steps"] = None

    def columns(self, points: Float[jax.Array, "points inputs"]) -> Float[jax.Array, "points outputs"]:
        def cast(tree: PyTree) -> PyTree:
            return jax.tree.map(lambda leaf: jnp.asarray(leaf, points.dtype), tree)

        features = input_features(points, cast(self.domain), cast(self.warps), self.features)
        pairs = zip(self.networks, cast(self.weights), strict=True)
        parts: list[AnyArray] = [network.apply(weights, features) for network, weights in pairs]
        return jnp.concatenate(parts, axis=1)

    def described(self) -> str:
        kinds = dict.fromkeys(map(_units_in_words, self.networks))
        each = " for each output" if len(self.networks) > 1 else ""
        return f"Network{each} ({' or '.join(kinds)} units, by {self.optimizer})"


def input_features(
    x: Float[AnyArray, "points inputs"], domain: Float[AnyArray, "inputs 2"], warps: Warps | None, highest_power: int
) -> Float[AnyArray, "points features"]:
    """What a network sees, in NumPy or JAX: the powers of the warped inputs, with their ranges mapped to [-1, 1]."""
    unit = to_unit(warped(x, warps), warped_box(domain, warps))
    return namespace(unit).concatenate([unit**power for power in range(1, highest_power + 1)], axis=1)


def _units_in_words(network: MLP) -> str:
    widths = "-".join(map(str, network.widths))
    return f"{widths or 'no'} {network.activation}"
