"""The points of a problem on a region: *pools* of them are found once, and every batch is drawn from those."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from oscjax.core.arrays import AnyArray, namespace
from oscjax.core.records import Record, static
from oscjax.equations.analysis.geometry import Region
from oscjax.pinn.points import Bounds, Points, face_count, unit_points

Fractions = Float[AnyArray, "points 2"]  # From 0 to 1: which point of a pool, and when.

_SIDES = 4  # The whole boundary gets as many points as this many faces of a box would.


class Patch(Record):
    """Some conditions that hold at the same places, and a pool of points there."""

    rows: tuple[int, ...] = static()
    is_point: bool = static()
    pool: Points


class RegionPoints(Record):
    """Where a loss on a region may be taken.

    Attributes:
        free_time: The axis of time, unless the region moves along it. A point of a pool may be taken at any such time.
        inside: The pool for the equations.
    """

    geometry: Region
    free_time: int | None = static()
    inside: Points
    patches: tuple[Patch, ...]

    def picked(self, pool: Points, fractions: Fractions, bounds: Bounds) -> Points:
        """Points of a pool, at times within `bounds`."""
        xp = namespace(pool, fractions, bounds)
        indices = (fractions[:, 0] * len(pool)).astype(int) % len(pool)
        points = xp.asarray(pool, fractions.dtype)[indices]
        if self.free_time is None:
            return points
        start, end = xp.asarray(bounds, fractions.dtype)[self.free_time]
        is_time = np.arange(pool.shape[1])[None] == self.free_time
        return xp.where(is_time, start + (end - start) * fractions[:, 1:], points)

    def spread(self, bounds: Bounds, count: int) -> Points:
        """`count` points that fill the region."""
        return self.picked(self.inside, unit_points(count, 2), bounds)

    def spread_on_patches(self, bounds: Bounds, inside: int) -> tuple[Points, ...]:
        """For each patch, as many points as suit `inside` points in the region."""
        counts = zip(self.patches, self.patch_counts(inside), strict=True)
        return tuple(self.picked(patch.pool, unit_points(count, 2), bounds) for patch, count in counts)

    def patch_counts(self, inside: int) -> list[int]:
        """How many points each patch takes beside `inside` points in the region."""
        on_one_face = face_count(inside, len(self.geometry.axes))
        wide_patches = max(sum(not patch.is_point for patch in self.patches), 1)
        count = min(math.ceil(on_one_face * max(_SIDES / wide_patches, 1)), max(inside // 2, 1))
        return [1 if patch.is_point else count for patch in self.patches]

    def confined(self, points: Points, spares: Points) -> Points:
        """`points`, with those of `spares` in place of the ones outside the region."""
        is_inside = jax.vmap(self.geometry.level)(jnp.asarray(points)) > 0
        return jnp.where(is_inside[:, None], points, spares)
