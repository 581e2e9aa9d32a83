"""The multi-layer perceptron."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Float

from oscjax.core.checks import require_choice
from oscjax.core.records import saveable
from oscjax.networks.activations import ACTIVATIONS

MAX_WEIGHTS = 10**9  # With an optimiser's state, more would not fit in a large machine's memory.


_KERNEL_INITIALISERS = {
    "lecun": nn.initializers.lecun_normal(),
    "glorot": nn.initializers.glorot_uniform(),
    "he": nn.initializers.variance_scaling(2, "fan_in", "normal"),
    "torch": nn.initializers.variance_scaling(1 / 3, "fan_in", "uniform"),
    "phases": nn.initializers.variance_scaling(1.3, "fan_in", "truncated_normal"),
}


@saveable
class MLP(nn.Module):
    """A multi-layer perceptron with a linear output: `[..., inputs]` to `[..., outputs]`.

    Attributes:
        widths: The hidden layers' sizes.
        outputs: The last layer's size.
        activation: "relu", "tanh", "logistic", "silu" or "sine".
        initialisation: "lecun", "glorot" or "he", with zero biases; "torch", PyTorch's uniform weights and biases; or
            "phases", for sine units, whose hidden biases are spread over a whole turn.

    The weights take the float type of the input given to `init`.

    >>> network = MLP((8, 8), outputs=2)
    >>> weights = network.init(jax.random.key(0), jnp.zeros(3))
    >>> network.apply(weights, jnp.ones((5, 3))).shape
    (5, 2)
    """

    widths: Sequence[int] = (64, 64)
    outputs: int = 1
    activation: str = "tanh"
    initialisation: str = "lecun"

    def __post_init__(self) -> None:
        require_choice("activation", self.activation, ACTIVATIONS)
        require_choice("initialisation", self.initialisation, _KERNEL_INITIALISERS)
        require_layers((*self.widths, self.outputs))
        object.__setattr__(self, "widths", tuple(int(width) for width in self.widths))
        super().__post_init__()

    @nn.compact
    def __call__(self, x: Float[jax.Array, "*batch inputs"]) -> Float[jax.Array, "*batch outputs"]:
        x = jnp.asarray(x, jnp.result_type(x, float))
        for width in self.widths:
            x = ACTIVATIONS[self.activation](dense(x, width, self.initialisation))
        return dense(x, self.outputs, self.initialisation, hidden=False)


def require_layers(sizes: Sequence[int]) -> None:
    """Raises `ValueError` unless layers of these sizes can be built."""
    if any(size < 1 or size != int(size) for size in sizes):
        raise ValueError(f"A layer has a whole number of units, at least one, but the sizes are {sizes}.")
    if sum(int(inputs) * int(outputs) for inputs, outputs in itertools.pairwise((1, *sizes))) > MAX_WEIGHTS:
        raise ValueError(f"Layers of {sizes} units pass the limit of {MAX_WEIGHTS:,} weights.")


def dense(x: jax.Array, width: int, initialisation: str, hidden: bool = True) -> jax.Array:
    """Inside a compact module: a new affine layer, with weights of the float type of `x`, applied to `x`."""
    bias_limit = 0.0
    if initialisation == "torch":
        bias_limit = x.shape[-1] ** -0.5
    elif initialisation == "phases" and hidden:
        bias_limit = math.pi

    def uniform(key: jax.Array, shape: Sequence[int], dtype: Any = x.dtype, out_sharding: Any = None) -> jax.Array:
        return jax.random.uniform(key, shape, dtype, -bias_limit, bias_limit)

    return nn.Dense(
        width,
        param_dtype=x.dtype,
        precision="highest",  # GPUs and TPUs would otherwise round the factors to 10 bits or fewer.
        kernel_init=_KERNEL_INITIALISERS[initialisation],
        bias_init=uniform if bias_limit else nn.initializers.zeros,
    )(x)
