"""An `MLP`'s weights as a list of layers or as one vector, in NumPy."""

from typing import NamedTuple

import jax
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Float

from oscjax.core import precision
from oscjax.core.arrays import PyTree


class DenseLayer(NamedTuple):
    """The affine map x @ kernel + bias."""

    kernel: Float[np.ndarray, "inputs units"]
    bias: Float[np.ndarray, " units"]

    def filled(self, kernel: float | np.ndarray, bias: float) -> "DenseLayer":
        """A layer of the same shapes that holds these values."""
        return DenseLayer(np.full(self.kernel.shape, kernel, float), np.full(self.bias.shape, bias, float))


def as_weights(layers: list[DenseLayer]) -> PyTree:
    """An `MLP`'s weights from its layers."""
    return {"params": {f"Dense_{index}": layer._asdict() for index, layer in enumerate(layers)}}


def as_layers(weights: PyTree) -> list[DenseLayer]:
    """The layers of an `MLP`'s weights."""
    params = weights["params"]
    return [DenseLayer(**params[f"Dense_{index}"]) for index in range(len(params))]


def flattened(weights: PyTree) -> Float[np.ndarray, " weights"]:
    """All weights in one vector."""
    return np.array(_ravel(weights))


def unflattened(flat: Float[np.ndarray, " weights"], like: PyTree) -> PyTree:
    """Undoes `flattened`, for weights of the same shapes as `like`."""
    return precision.on_host(_unravel(flat, like))


# Outside `jit`, `ravel_pytree` would compile a program for each array's shape.
@jax.jit
def _ravel(weights: PyTree) -> jax.Array:
    flat, _ = ravel_pytree(weights)
    return flat


@jax.jit
def _unravel(flat: jax.Array, like: PyTree) -> PyTree:
    _, unravel = ravel_pytree(like)
    return unravel(flat)
