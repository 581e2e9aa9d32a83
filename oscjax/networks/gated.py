"""Networks whose layers blend two encodings of the input, which keeps a deep PINN's gradients healthy."""

from collections.abc import Sequence

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Float

from oscjax.core.checks import positive_number, require_choice, whole_number
from oscjax.core.records import saveable
from oscjax.networks.activations import ACTIVATIONS
from oscjax.networks.embeddings import fourier_features
from oscjax.networks.mlp import dense, require_layers

_INITIALISATION = "glorot"  # As in both papers.
_LAYERS_IN_BLOCK = 3


@saveable
class ModifiedMLP(nn.Module):
    """The modified MLP of Wang, Teng and Perdikaris (2021): each hidden layer is a gate between two encodings.

    Attributes:
        widths: The hidden layers' sizes, which are all the same.
        outputs: The last layer's size.
        activation: As for `MLP`.
    """

    widths: Sequence[int] = (32, 32, 32)
    outputs: int = 1
    activation: str = "tanh"

    def __post_init__(self) -> None:
        require_choice("activation", self.activation, ACTIVATIONS)
        require_layers((*self.widths, self.outputs))
        if len(set(self.widths)) != 1:
            raise ValueError(f"The hidden layers of a ModifiedMLP must have one width, not {tuple(self.widths)}.")
        object.__setattr__(self, "widths", tuple(int(width) for width in self.widths))
        super().__post_init__()

    @nn.compact
    def __call__(self, x: Float[jax.Array, "*batch inputs"]) -> Float[jax.Array, "*batch outputs"]:
        def layer(x: jax.Array) -> jax.Array:
            return ACTIVATIONS[self.activation](dense(x, self.widths[0], _INITIALISATION))

        x = jnp.asarray(x, jnp.result_type(x, float))
        first = layer(x)
        second = layer(x)
        for _ in self.widths:
            x = _blend(layer(x), first, second)
        return dense(x, self.outputs, _INITIALISATION, hidden=False)


@saveable
class PirateNet(nn.Module):
    """PirateNet (Wang, Li, Chen and Perdikaris, 2024): gated residual blocks on random Fourier features.

    Each block enters through a trained factor that starts at zero. So the network starts as a linear combination of
    its features, and deepens as it trains. The paper's least-squares start for the last layer is not made.

    Attributes:
        width: The size of every layer, which is even: half cosines and half sines at first.
        blocks: How many blocks of three layers there are.
        outputs: The last layer's size.
        activation: As for `MLP`.
        scale: The standard deviation of the features' frequencies.
    """

    width: int = 32
    blocks: int = 2
    outputs: int = 1
    activation: str = "tanh"
    scale: float = 2.0

    def __post_init__(self) -> None:
        require_choice("activation", self.activation, ACTIVATIONS)
        positive_number("scale", self.scale)
        layers = _LAYERS_IN_BLOCK * whole_number("blocks", self.blocks, most=1000)
        require_layers((*[self.width] * layers, self.outputs))
        if self.width % 2:
            raise ValueError(f"The width of a PirateNet must be even, not {self.width}.")
        super().__post_init__()

    @nn.compact
    def __call__(self, x: Float[jax.Array, "*batch inputs"]) -> Float[jax.Array, "*batch outputs"]:
        def layer(x: jax.Array) -> jax.Array:
            return ACTIVATIONS[self.activation](dense(x, self.width, _INITIALISATION))

        x = fourier_features(self, x, self.width // 2, self.scale)
        first = layer(x)
        second = layer(x)
        for block in range(self.blocks):
            inner = x
            for _ in range(_LAYERS_IN_BLOCK - 1):
                inner = _blend(layer(inner), first, second)
            share = self.param(f"share_{block}", nn.initializers.zeros, (), x.dtype)
            x = _blend(share, layer(inner), x)
        return dense(x, self.outputs, _INITIALISATION, hidden=False)


def _blend(gate: jax.Array, first: jax.Array, second: jax.Array) -> jax.Array:
    """gate · first + (1 - gate) · second."""
    return second + gate * (first - second)
