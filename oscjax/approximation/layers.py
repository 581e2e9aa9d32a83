"""An `MLP`'s weights as a list of layers or as one vector, in NumPy, and a trained network with its evidence."""

from typing import Any, NamedTuple

import jax
import numpy as np

from oscjax.networks.mlp import MLP

Layers = list[tuple[Any, Any]]  # The kernel and the bias of each.


class Fit(NamedTuple):
    """A network that was fitted to standardised samples.

    Attributes:
        score: -2 log evidence for each number fitted, less a constant. Low is good.
        noise: The variance of the noise.
        variances: That of each weight's prior, in `flattened` order; None where the hidden layer is fixed.
        layer: The `sines.Layer` that is then the hidden layer.
    """

    network: MLP
    weights: Any
    score: float
    noise: float
    variances: Any = None
    layer: Any = None


def as_weights(layers: Layers) -> Any:
    """An `MLP`'s weights from its layers."""
    return {"params": {f"Dense_{at}": {"bias": bias, "kernel": kernel} for at, (kernel, bias) in enumerate(layers)}}


def as_layers(weights: Any) -> Layers:
    """The layers of an `MLP`'s weights."""
    layers = [weights["params"][f"Dense_{at}"] for at in range(len(weights["params"]))]
    return [(layer["kernel"], layer["bias"]) for layer in layers]


def flattened(weights: Any) -> np.ndarray:
    """All weights in one vector, in the order of `ravel_pytree`."""
    return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(weights)])


def shaped(flat: np.ndarray, like: Any) -> Any:
    """Undoes `flattened`."""
    leaves, structure = jax.tree.flatten(like)
    parts = np.split(flat, np.cumsum([leaf.size for leaf in leaves])[:-1])
    return jax.tree.unflatten(structure, [part.reshape(leaf.shape) for part, leaf in zip(parts, leaves, strict=True)])
