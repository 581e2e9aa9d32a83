"""A network that is scaled to an unknown function, with its weights as one vector."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from oscjax.core.arrays import AnyArray, PyTree
from oscjax.core.keys import as_key
from oscjax.core.records import Record, static
from oscjax.inverse.functions.networks import PolynomialNetwork, SineNetwork
from oscjax.networks import modules

Arguments = Float[np.ndarray, "points inputs"]


class Ansatz(Record):
    """scale · network((x - centre) / unit), less the same at `anchor` if there is one.

    Attributes:
        network: From `[points, inputs]` to `[points, outputs]`. One of your own is passed to `load` as `network=`.
        variables: Its own, by collection.
        anchor: The point at which the function is taken to be zero, if the equation leaves that open.
    """

    network: Any = static()
    variables: PyTree
    centre: Float[AnyArray, " inputs"]
    unit: Float[AnyArray, " inputs"]
    scale: Float[AnyArray, " outputs"]
    anchor: Float[AnyArray, " inputs"] | None

    @classmethod
    def over(cls, network: Any, x: Arguments, scale: np.ndarray, is_anchored: bool, seed: int = 0) -> "Ansatz":
        """An untrained one, for arguments like `x`. One that is not known, or does not vary, is not scaled.

        A user's module may be odd or even by design, so its inputs are shifted only if their range excludes zero.
        """
        low = np.nan_to_num(np.fmin.reduce(x))
        high = np.nan_to_num(np.fmax.reduce(x))
        is_ours = isinstance(network, PolynomialNetwork | SineNetwork)
        centre = np.where(is_ours | (low > 0) | (high < 0), (low + high) / 2, 0.0)
        unit = np.maximum(high - centre, centre - low)
        example = np.zeros((1, x.shape[1]))
        variables = network.init(None, example) if is_ours else _initial_variables(network, seed, example)
        return cls(
            network=network,
            variables=jax.tree.map(_in_float64, variables),
            centre=centre,
            unit=np.where(unit > 0, unit, 1.0),
            scale=scale,
            anchor=np.clip(0.0, low, high) if is_anchored else None,
        )

    @property
    def weights(self) -> Float[AnyArray, " weights"]:
        """Those that are trained."""
        leaves = jax.tree.leaves(self.variables["params"])
        xp = jnp if isinstance(leaves[0], jax.Array) else np
        return xp.concatenate([leaf.ravel() for leaf in leaves])

    def with_weights(self, weights: Float[AnyArray, " weights"]) -> "Ansatz":
        """The same with other `weights`."""
        leaves, structure = jax.tree.flatten(self.variables["params"])
        ends = np.cumsum([math.prod(leaf.shape) for leaf in leaves])
        parts = [weights[end - leaf.size : end].reshape(leaf.shape) for leaf, end in zip(leaves, ends, strict=True)]
        return self.replace(variables={**self.variables, "params": jax.tree.unflatten(structure, parts)})

    def values(self, x: Float[AnyArray, "points inputs"]) -> Float[AnyArray, "points outputs"]:
        """At many points."""
        outputs = self._outputs(x)
        if self.anchor is not None:
            outputs = outputs - self._outputs(self.anchor[None])
        return self.scale[None] * outputs

    def at(self, x: Float[AnyArray, " inputs"]) -> Float[AnyArray, "..."]:
        """As an equation gets it: a number, or a vector for several outputs."""
        (values,) = self.values(x[None])
        return values[0] if len(values) == 1 else values

    def jacobian(self, x: Float[AnyArray, "points inputs"]) -> Float[jax.Array, "points outputs weights"]:
        """That of `values` by the weights."""

        def at(point: jax.Array) -> jax.Array:
            return jax.jacrev(lambda weights: self.with_weights(weights).values(point[None])[0])(self.weights)

        return jax.vmap(at)(x)

    def _outputs(self, x: Float[AnyArray, "points inputs"]) -> Float[AnyArray, "points outputs"]:
        scaled = (x - self.centre[None]) / self.unit[None]
        return modules.apply(self.network, self.variables, scaled).reshape(len(x), -1)


def output_count(module: Any, inputs: int) -> int:
    """How many numbers a Flax module gives for one point."""

    def outputs(x: jax.Array) -> jax.Array:
        return modules.apply(module, modules.initial_variables(module, as_key(0), x), x)

    return math.prod(jax.eval_shape(outputs, np.zeros((1, inputs))).shape)


def _initial_variables(module: Any, seed: int, example: np.ndarray) -> modules.Variables:
    variables = jax.jit(lambda key, x: modules.initial_variables(module, key, x))(as_key(seed), example)
    if not jax.tree.leaves(variables.get("params")):
        raise ValueError(f"The module {type(module).__name__} has no weights to learn.")
    return variables


def _in_float64(leaf: Any) -> np.ndarray:
    array = np.asarray(leaf)
    return array.astype(float) if array.dtype.kind == "f" else array
