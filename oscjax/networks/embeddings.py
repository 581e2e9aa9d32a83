"""Modules that change a network's inputs before it sees them."""

import math
from collections.abc import Sequence

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Float

from oscjax.core.checks import positive_number, whole_number
from oscjax.core.records import saveable
from oscjax.networks.activations import cosine, sine


@saveable
class FourierFeatures(nn.Module):
    """`network` on the cosines and sines of random combinations of the inputs (Tancik et al., 2020).

    They help it to learn high frequencies. The frequencies lie in the collection "constants", and are not trained.

    Attributes:
        network: Any Flax module.
        features: How many frequencies there are. The network gets twice as many inputs.
        scale: Their standard deviation, in radians for a unit of input.
    """

    network: nn.Module
    features: int = 32
    scale: float = 2.0

    def __post_init__(self) -> None:
        whole_number("features", self.features)
        positive_number("scale", self.scale)
        super().__post_init__()

    @nn.compact
    def __call__(self, x: Float[jax.Array, "*batch inputs"]) -> Float[jax.Array, "*batch outputs"]:
        return self.network(fourier_features(self, x, self.features, self.scale))


def fourier_features(module: nn.Module, x: jax.Array, count: int, scale: float) -> jax.Array:
    """Inside the compact `module`: `2 count` random Fourier features of `x`."""
    x = jnp.asarray(x, jnp.result_type(x, float))

    def draw() -> jax.Array:
        return scale * jax.random.normal(module.make_rng("params"), (x.shape[-1], int(count)), x.dtype)

    phases = jnp.matmul(x, module.variable("constants", "frequencies", draw).value, precision="highest")
    return jnp.concatenate([cosine(phases), sine(phases)], axis=-1)


@saveable
class PeriodicInputs(nn.Module):
    """`network` with some inputs replaced by their cosine and sine, so that it is periodic with all its derivatives.

    Attributes:
        network: Any Flax module.
        periods: For each input its period, or None. A PINN maps each axis to -1 to 1, so there the period is 2.

    >>> from oscjax import MLP
    >>> network = PeriodicInputs(MLP((8,)), periods=(2.0, None))
    >>> weights = network.init(jax.random.key(0), jnp.zeros(2))
    >>> bool(jnp.allclose(*network.apply(weights, jnp.array([[-1.0, 0.3], [1.0, 0.3]])), atol=1e-6))
    True
    """

    network: nn.Module
    periods: Sequence[float | None]

    def __post_init__(self) -> None:
        periods = tuple(None if period is None else positive_number("A period", period) for period in self.periods)
        object.__setattr__(self, "periods", periods)
        super().__post_init__()

    def __call__(self, x: Float[jax.Array, "*batch inputs"]) -> Float[jax.Array, "*batch outputs"]:
        if x.shape[-1] != len(self.periods):
            raise ValueError(
                f"There are {len(self.periods)} periods for {x.shape[-1]} inputs. Give None for the others."
            )
        columns = []
        for index, period in enumerate(self.periods):
            if period is None:
                columns.append(x[..., index])
            else:
                phase = 2 * math.pi / period * x[..., index]
                columns += [cosine(phase), sine(phase)]
        return self.network(jnp.stack(columns, axis=-1))
