"""The scaling between a user's numbers and those that networks are trained on."""

import dataclasses
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from oscjax.approximation.base import shared_fields
from oscjax.approximation.network import Network, input_features
from oscjax.approximation.samples import Moments, Samples, moments_of
from oscjax.approximation.task import Task
from oscjax.approximation.warps import Warps, unwarped, warped_box
from oscjax.approximation.weights import DenseLayer, as_layers, as_weights
from oscjax.core.arrays import PyTree
from oscjax.networks.mlp import MLP

_SAMPLES_FOR_MOMENTS = 100_000  # Of the features, which may be many times the size of the samples.


@dataclasses.dataclass(frozen=True)
class Scaling:
    """Takes a task's samples to those that networks are trained on, and trained networks to a result.

    Attributes:
        task: The task.
        highest_power: As for `input_features`.
        warps: The same.
        feature_moments: What the features are standardised by.
        output_moments: What the outputs are standardised by.
    """

    task: Task
    highest_power: int
    warps: Warps | None
    feature_moments: Moments
    output_moments: Moments

    @classmethod
    def of(
        cls, task: Task, highest_power: int = 1, warps: Warps | None = None, standardise_features: bool = False
    ) -> "Scaling":
        """Outputs are standardised. Features lie in [-1, 1], or are standardised too."""
        count = highest_power * len(task.inputs)
        feature_moments = Moments(np.zeros(count), np.ones(count))
        if standardise_features:
            x = task.train.x[:_SAMPLES_FOR_MOMENTS]
            feature_moments = moments_of(input_features(x, task.domain, warps, highest_power))
        return cls(task, highest_power, warps, feature_moments, moments_of(task.train.y))

    def scaled(self, samples: Samples) -> Samples:
        """`samples` as a network is trained on them."""
        features = input_features(samples.x, self.task.domain, self.warps, self.highest_power)
        return Samples(self.feature_moments.standardised(features), self.output_moments.standardised(samples.y))

    def result(self, networks: Sequence[MLP], weights: Sequence[PyTree], optimizer: str) -> Network:
        """The result of trained networks whose outputs, side by side, are the task's."""
        ends = np.cumsum([network.outputs for network in networks])
        outputs = np.split(np.arange(len(self.task.names)), ends[:-1])
        return Network(
            **shared_fields(self.task),
            bounds=self._bounds(),
            networks=tuple(networks),
            weights=tuple(map(self._unscaled_weights, weights, outputs)),
            features=self.highest_power,
            warps=self.warps,
            optimizer=optimizer,
        )

    def _unscaled_weights(self, weights: PyTree, outputs: np.ndarray) -> PyTree:
        """`weights` with the standardising of the features and of these outputs folded in."""
        layers = as_layers(weights)
        kernel = layers[0].kernel / self.feature_moments.spread[:, None]
        layers[0] = DenseLayer(kernel, layers[0].bias - self.feature_moments.mean @ kernel)
        mean = self.output_moments.mean[outputs]
        spread = self.output_moments.spread[outputs]
        layers[-1] = DenseLayer(layers[-1].kernel * spread, layers[-1].bias * spread + mean)
        return as_weights(layers)

    def _bounds(self) -> Float[np.ndarray, "inputs 2"]:
        """The domain and its margin, which is measured as the network sees the inputs."""
        if not self.task.margin:
            return self.task.domain
        low, high = warped_box(self.task.domain, self.warps).T
        margin = self.task.margin * (high - low)
        return unwarped(np.stack([low - margin, high + margin]), self.warps).T
