"""A learnt network, and the scaling between a user's numbers and those that networks are trained on."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from oscjax.approximation.base import Approximation, shared_fields
from oscjax.approximation.layers import as_layers, as_weights
from oscjax.approximation.samples import Samples, Task, standard, to_unit
from oscjax.approximation.warps import unwarped, warped
from oscjax.core.records import static
from oscjax.networks.mlp import MLP


class Network(Approximation):
    """One `MLP`, or one for each output. The standardising of features and outputs is part of the weights.

    Attributes:
        networks: The modules. Their outputs, side by side, are the result's.
        weights: The weights of each.
        features: The networks see the powers 1 to `features` of each input, all inputs' first powers first.
        warps: None, or `[inputs, 2]`: (c, s) for an input that is seen as asinh((x - c) / s), and (0, 0) for others.
        optimizer: What trained them.
        losses: `[starts, steps]`, the training MSE at up to 1,000 even steps, where an Optax optimiser was used.
    """

    networks: tuple[MLP, ...] = static()
    weights: tuple[Any, ...]
    features: int = static(default=1)
    warps: Any = None
    optimizer: str = static()
    losses: Any = None

    def columns(self, points: jax.Array) -> jax.Array:
        domain, warps, weights = jax.tree.map(
            lambda leaf: jnp.asarray(leaf, points.dtype), (self.domain, self.warps, self.weights)
        )
        seen = _seen(points, domain, warps, self.features, jnp)
        parts: list[Any] = [one.apply(own, seen) for one, own in zip(self.networks, weights, strict=True)]
        return jnp.concatenate(parts, axis=1)

    def described(self) -> str:
        kinds = dict.fromkeys(f"{'-'.join(map(str, one.widths)) or 'no'} {one.activation}" for one in self.networks)
        each = " for each output" if len(self.networks) > 1 else ""
        return f"Network{each} ({' or '.join(kinds)} units, by {self.optimizer})"


@dataclasses.dataclass(frozen=True)
class Scaling:
    """Takes a task's samples to those that networks are trained on, and trained networks to a result."""

    task: Task
    features: int
    warps: np.ndarray | None
    inputs: tuple[Any, Any]  # The mean and spread of the features, and then of the outputs.
    outputs: tuple[np.ndarray, np.ndarray]

    @classmethod
    def of(cls, task: Task, features: int = 1, warps: np.ndarray | None = None, standardise: bool = False) -> "Scaling":
        """Outputs are standardised. Features lie in [-1, 1], or are standardised too."""
        inputs = standard(_seen(task.train.x[:100_000], task.domain, warps, features, np)) if standardise else (0, 1)
        return cls(task, features, warps, inputs, standard(task.train.y))

    def __call__(self, rows: Samples) -> Samples:
        seen = _seen(rows.x, self.task.domain, self.warps, self.features, np)
        return Samples((seen - self.inputs[0]) / self.inputs[1], (rows.y - self.outputs[0]) / self.outputs[1])

    def result(self, trained: Sequence[tuple[MLP, Any]], optimizer: str) -> Network:
        """The result of networks, with their weights, whose outputs side by side are the task's."""
        weights, first = [], 0
        for network, own in trained:
            layers = as_layers(own)
            kernel = layers[0][0] / np.reshape(self.inputs[1], (-1, 1))
            layers[0] = kernel, layers[0][1] - self.inputs[0] * np.ones(len(kernel)) @ kernel
            mean, spread = (part[first : first + network.outputs] for part in self.outputs)
            layers[-1] = layers[-1][0] * spread, layers[-1][1] * spread + mean
            weights.append(as_weights(layers))
            first += network.outputs
        return Network(
            **shared_fields(self.task),
            bounds=self._bounds(),
            networks=tuple(network for network, _ in trained),
            weights=tuple(weights),
            features=self.features,
            warps=self.warps,
            optimizer=optimizer,
        )

    def _bounds(self) -> np.ndarray:
        """The domain and its margin, measured as the network sees it."""
        if not self.task.margin:
            return self.task.domain
        ends = warped(self.task.domain.T, self.warps)
        return unwarped(ends + self.task.margin * np.outer([-1, 1], ends[1] - ends[0]), self.warps).T


def _seen(x: Any, domain: Any, warps: Any, features: int, xp: Any) -> Any:
    """`[n, features · inputs]`: what a network sees of `[n, inputs]` points, in NumPy or JAX."""
    unit = to_unit(warped(x, warps, xp), warped(domain.T, warps, xp).T)
    return xp.concatenate([unit**power for power in range(1, features + 1)], axis=1)
