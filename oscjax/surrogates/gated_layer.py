"""A network with one hidden layer of gated sine units, x_a · x_b · sin(w·x + b), and a linear output.

The inputs x are scaled to ±1 and get a last entry of 1, which carries the bias b and lets a unit leave out a gate.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Float, Int

from oscjax.core.arrays import AnyArray
from oscjax.core.records import Record
from oscjax.networks.activations import sine

_MAX_SCALED_INPUT = 2  # Far outside the training range the gates would feed an error back, window after window.
_RADIUS_OVER_RANGE = 0.55  # A tenth more than half the range, as fresh members lie a little beyond those trained on.


class GatedLayer(Record):
    """The network.

    Attributes:
        centre: What is subtracted from each input.
        radius: What each is then divided by.
        weights: Each unit's frequencies w, and then its phase b.
        gates: Each unit's indices a and b. The index `inputs` selects the constant 1.
        output: The output layer.
    """

    centre: Float[AnyArray, " inputs"]
    radius: Float[AnyArray, " inputs"]
    weights: Float[AnyArray, "units inputs+1"]
    gates: Int[AnyArray, "units 2"]
    output: Float[AnyArray, "outputs units"]

    def __call__(self, inputs: Float[jax.Array, "inputs members"]) -> Float[jax.Array, "outputs members"]:
        return jnp.matmul(self.output, self.hidden(inputs), precision="highest")

    def hidden(self, inputs: Float[jax.Array, "inputs members"]) -> Float[jax.Array, "units members"]:
        """The units' values."""
        scaled = (inputs - self.centre[:, None]) / self.radius[:, None]
        scaled = jnp.clip(scaled, -_MAX_SCALED_INPUT, _MAX_SCALED_INPUT)
        x = jnp.concatenate([scaled, jnp.ones((1, scaled.shape[1]), scaled.dtype)])
        first_gates = x.at[self.gates[:, 0]].get(mode="clip")
        second_gates = x.at[self.gates[:, 1]].get(mode="clip")
        return first_gates * second_gates * sine(jnp.matmul(self.weights, x, precision="highest"))

    def scaled_to(
        self, inputs: Float[jax.Array, "inputs members"], min_radius: Float[AnyArray, " inputs"] | float = 0.0
    ) -> "GatedLayer":
        """A copy whose centre and radius span these inputs."""
        low = inputs.min(axis=1)
        high = inputs.max(axis=1)
        radius = jnp.maximum(_RADIUS_OVER_RANGE * (high - low), min_radius)
        return self.replace(centre=(low + high) / 2, radius=jnp.where(radius > 0, radius, 1))
