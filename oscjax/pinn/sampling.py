"""Samplers: where the equations are taken next.

A sampler is called as `sampler(key, loss, weights, points)`, with the present points, and returns as many new ones in
the box `loss.bounds`; any that are outside a region are replaced. It must trace. Its attribute `every`, if it has
one that is not None, is the steps between calls.
"""

import functools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from oscjax.core.arrays import Scalar, finite_or_zero
from oscjax.core.records import Record, static
from oscjax.pinn.losses import Loss, PinnBatch, Weights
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

    def on_conditions(self, key: jax.Array, loss: Loss, weights: Weights, batch: PinnBatch) -> PinnBatch:
        """`batch` with the points at which the conditions are taken drawn likewise, by the conditions' residuals."""
        if len(loss.axes) == 1 or not loss.condition_names:
            return batch
        if loss.region is None:
            faces = self._drawn(key, loss, batch.face_points, functools.partial(loss.face_residuals, weights))
            return batch.replace(face_points=faces)

        fresh = with_fresh_conditions(key, loss, batch, self.uniform)
        candidates = [jnp.concatenate(pair) for pair in zip(batch.patch_points, fresh.patch_points, strict=True)]
        clocks = jax.random.uniform(jax.random.fold_in(key, 1), (max(map(len, candidates)),), fresh.face_points.dtype)
        by_patch = zip(candidates, loss.patch_residuals(weights, candidates), batch.patch_points, strict=True)
        chosen = [points[self._chosen(sizes, clocks[: len(points)], len(old))] for points, sizes, old in by_patch]
        return fresh.replace(patch_points=tuple(chosen))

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
        if loss.region is not None:
            spares = loss.region.picked(loss.region.inside, draws[1:, :, :2].reshape(-1, 2), loss.bounds)
            candidates = loss.region.confined(candidates.at[-count:].set(spares[-count:]), spares)
        return candidates[self._chosen(residuals_at(candidates), draws[1:, :, axes].ravel(), count)]

    def _chosen(self, residuals: jax.Array, uniform: jax.Array, count: int) -> jax.Array:
        """The indices of `count` candidates, given a `uniform` random number for each."""
        sizes = finite_or_zero(jnp.linalg.norm(residuals, axis=1) ** self.power)
        density = 1 + finite_or_zero(sizes / sizes.mean())
        # The first to ring, of exponential clocks with these rates, are a sample without replacement.
        arrivals = -jnp.log1p(-uniform) / density
        return jax.lax.top_k(-arrivals.astype(jnp.float32), count)[1]


SAMPLERS = {"uniform": UniformSampler(), "residual": ResidualSampler()}


def with_fresh_conditions(key: jax.Array, loss: Loss, batch: PinnBatch, times: int = 1) -> PinnBatch:
    """`batch` with new points for the conditions. On a region, each patch gets so many `times` as many as it had."""
    if len(loss.axes) == 1:
        return batch
    if loss.region is None:
        return batch.replace(face_points=_shifted_points(key, loss, len(batch.face_points)))
    pools = [loss.region.inside, *(patch.pool for patch in loss.region.patches)]
    counts = [len(batch.face_points), *(times * len(points) for points in batch.patch_points)]
    draws = jnp.split(jax.random.uniform(key, (sum(counts), 2), float), np.cumsum(counts)[:-1])
    inside, *on_patches = (loss.region.picked(*pair, loss.bounds) for pair in zip(pools, draws, strict=True))
    return batch.replace(face_points=inside, patch_points=tuple(on_patches))


def confined(key: jax.Array, loss: Loss, points: Points) -> Points:
    """`points`, with random ones of the region in place of those outside it."""
    if loss.region is None:
        return points
    fractions = jax.random.uniform(key, (len(points), 2), points.dtype)
    return loss.region.confined(points, loss.region.picked(loss.region.inside, fractions, loss.bounds))


def _shifted_points(key: jax.Array, loss: Loss, count: int) -> Points:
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
