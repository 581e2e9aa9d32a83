"""Samplers: where the equations are taken next.

A sampler is called as `sampler(key, loss, weights, points)`, with the present points, and returns as many new ones in
the box `loss.bounds`. It must trace. Its attribute `every`, if it has one that is not None, is the steps between calls.
"""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from oscjax.core.arrays import Scalar, finite_or_zero
from oscjax.core.records import Record, static
from oscjax.pinn.losses import Loss, Weights
from oscjax.pinn.points import Points, in_box, unit_points
from oscjax.pinn.trials import crowded

_JITTER_RANGE = (3e-4, 1e-1)  # Of each axis: from inside a thin shock to the spacing of the points elsewhere.
_LAYER_TABLE = np.tanh(np.linspace(-17, 17, 401))  # From -1 to 1, geometrically finer towards both ends.


class UniformSampler(Record):
    """Fresh points, drawn uniformly, by default at every step."""

    every: int | None = static(default=1)

    def __call__(self, key: jax.Array, loss: Loss, weights: Weights, points: Points) -> Points:
        return from_unit(loss, jax.random.uniform(key, points.shape, points.dtype))


class SubsetSampler(Record):
    """Mini-batches from the loss's own points, drawn with replacement."""

    every: int | None = static(default=1)

    def __call__(self, key: jax.Array, loss: Loss, weights: Weights, points: Points) -> Points:
        return jax.random.choice(key, jnp.asarray(loss.batch.points, points.dtype), points.shape[:1])


class ResidualSampler(Record):
    """Points drawn with a density of 1 + |r|^power / mean(|r|^power): the RAD of Wu, Zhu, Tan, Kartha and Lu (2023).

    The candidates are uniform points, the loss's landmarks, and displaced copies of the present points, so that a
    feature that has been found is not lost again, however thin it is.

    Attributes:
        power: Of the residual.
        uniform: How many uniform candidates there are for each point.
        every: The steps between draws; by default 3 for Gauss-Newton, and otherwise 100.
    """

    power: Scalar = 1.0
    uniform: int = static(default=2)
    every: int | None = static(default=None)

    def __call__(self, key: jax.Array, loss: Loss, weights: Weights, points: Points) -> Points:
        return self._drawn(key, loss, points, lambda candidates: loss.equation_residuals(weights, candidates))

    def on_faces(self, key: jax.Array, loss: Loss, weights: Weights, face_points: Points) -> Points:
        """The same for the points at which the conditions are taken, by the conditions' residuals."""
        if len(loss.axes) == 1 or not loss.condition_names:
            return face_points
        return self._drawn(key, loss, face_points, lambda candidates: loss.face_residuals(weights, candidates))

    def _drawn(self, key: jax.Array, loss: Loss, points: Points, residuals_at: Callable[[Points], jax.Array]) -> Points:
        count, axes = points.shape
        # Drawing all the random numbers at once compiles one generator. The last column is for sizes and for clocks.
        draws = jax.random.uniform(key, (self.uniform + 2, count, axes + 1), points.dtype)
        low, high = map(math.log, _JITTER_RANGE)
        reach = jnp.exp(low + (high - low) * draws[0, :, axes:])
        displaced = to_unit(loss, points) + reach * (2 * draws[0, :, :axes] - 1)
        reflected = 1 - abs(displaced % 2 - 1)
        fresh = draws[2:, :, :axes].reshape(-1, axes)
        if loss.landmarks is not None:
            marks = to_unit(loss, jnp.asarray(loss.landmarks, points.dtype))[: len(fresh) // 2]
            is_inside = (marks >= 0) & (marks <= 1)
            fresh = fresh.at[: len(marks)].set(jnp.where(is_inside, marks, fresh[: len(marks)]))
        candidates = from_unit(loss, jnp.concatenate([reflected, fresh]))

        sizes = finite_or_zero(jnp.linalg.norm(residuals_at(candidates), axis=1) ** self.power)
        density = 1 + finite_or_zero(sizes / sizes.mean())
        # The first to ring, of exponential clocks with these rates, are a sample without replacement.
        arrivals = -jnp.log1p(-draws[1:, :, axes].ravel()) / density
        return candidates[jax.lax.top_k(-arrivals.astype(jnp.float32), count)[1]]


SAMPLERS = {"uniform": UniformSampler(), "residual": ResidualSampler()}


def shifted_points(key: jax.Array, loss: Loss, count: int) -> Points:
    """`count` points that fill the box evenly, with some crowding at its faces, and differ with `key`."""
    axes = len(loss.axes)
    shifted = (jnp.asarray(unit_points(count, axes), float) + jax.random.uniform(key, (1, axes))) % 1
    return from_unit(loss, in_box(shifted, jnp.array([[0.0, 1.0]] * axes)))


def to_unit(loss: Loss, points: Points) -> Points:
    """Points of the box as fractions of the coordinates that the network sees."""
    low, high = jnp.asarray(loss.bounds, points.dtype).T[:, None]
    fractions = (points - low) / (high - low)
    if loss.layers is None:
        return fractions
    return (jax.vmap(crowded, (0, None))(2 * fractions - 1, loss.layers) + 1) / 2


def from_unit(loss: Loss, fractions: Points) -> Points:
    """The inverse of `to_unit`. With boundary layers it is interpolated, which is near enough for drawing points."""
    low, high = jnp.asarray(loss.bounds, fractions.dtype).T[:, None]
    if loss.layers is not None:
        table = jnp.tile(_LAYER_TABLE[:, None], (1, len(loss.axes)))
        images = jax.vmap(crowded, (0, None))(table, loss.layers)
        fractions = (jax.vmap(jnp.interp, 1, 1)(2 * fractions - 1, images, table) + 1) / 2
    return low + (high - low) * fractions
