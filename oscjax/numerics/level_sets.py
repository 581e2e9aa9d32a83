"""Points inside a region and on its boundary, from a level function that is positive inside. There is no mesh.

The region is made of comparisons, each with a level function of its own. Newton's method along the gradient leads to
each one's zero set, so a small hole is found as surely as a large one. Bisection finds those parts of the boundary
across which the level jumps. Points outside are brought in by reflection (Motzkin and Schoenberg, 1954), so the region
may be a vanishing share of its box, as a ball in 20 dimensions is.

This runs on the host, since the number of points that are kept is not known beforehand.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from oscjax.core.arrays import AnyArray, finite_or_zero

Points = Float[np.ndarray, "points axes"]
# From points to the region's level followed by each comparison's, and to the gradients of these.
Levels = Callable[[Points], tuple[Float[np.ndarray, "points levels"], Float[np.ndarray, "points levels axes"]]]

_NEWTON_STEPS = 40  # Towards a small hole each only halves the distance, so these reach one of 1e-9 of the box.
_MAX_NEWTON_STEP = 0.5  # Of the box.
_BISECTIONS = 52  # Down to rounding.
_DEPTH_RANGE = (1e-3, 0.5)  # Of the box: how far from the boundary the points lie that crowd towards it.
_CROWDED_SHARE = 0.25  # Of the points inside. Errors peak at the boundary, and a small hole needs points at its scale.
_MAX_DRAWS = 8  # Of uniform points, until enough of them are inside.
_MARGIN = 0.05  # By which the box round the points that were found is widened, as a share of its sides.
# In many dimensions, uniform points avoid both the middle of a box and its vertices. So half of them have each centred
# coordinate raised to a power from this range.
_MANY_AXES = 4
_POWER_RANGE = (0.1, 4.0)


class LevelSet(NamedTuple):
    """A region within a box.

    Attributes:
        is_space: The axes along which points may be moved, and which have a boundary. The others are like time.
        slack: The distance along each axis within which points are the same.
    """

    levels: Levels
    box: Float[np.ndarray, "axes 2"]
    is_space: Bool[np.ndarray, " axes"]
    slack: Float[np.ndarray, " axes"]

    @property
    def lengths(self) -> Float[np.ndarray, " axes"]:
        return np.ptp(self.box, axis=1)

    def level(self, points: Points) -> Float[np.ndarray, " points"]:
        return self.levels(points)[0][:, 0]

    def contains(self, points: Points) -> Bool[np.ndarray, " points"]:
        """Which are inside, or on the boundary."""
        return are_within(*self.levels(points), self.slack)


def are_within(levels: AnyArray, gradients: AnyArray, slack: Float[AnyArray, " axes"]) -> Bool[AnyArray, " points"]:
    """From what `Levels` give: which points are inside, or within `slack` of the boundary."""
    return levels[:, 0] >= -(abs(finite_or_zero(gradients[:, 0])) * slack[None]).sum(axis=1)


class Samples(NamedTuple):
    """Points in random order, and a box that just holds the region. There are none if it is empty."""

    inside: Points
    boundary: Points
    outward: Points  # For each point of the boundary, a direction that leaves the region: its normal, if it has one.
    box: Float[np.ndarray, "axes 2"]


def samples_of(region: LevelSet, count: int, random: np.random.Generator) -> Samples:
    """About `count` points of each kind. They are sought a second time if the region fills little of its box."""
    first = _samples(region, count, random)
    if not len(first.inside) or (np.ptp(first.box, axis=1) > region.lengths / 2).all():
        return first
    return _samples(region._replace(box=first.box), count, random)


def _samples(region: LevelSet, count: int, random: np.random.Generator) -> Samples:
    scattered = _scattered(region, count, random)
    seeds = _reflected_inside(region, scattered)
    if not len(seeds):
        return Samples(seeds, seeds, seeds, region.box)

    starts = np.where(random.random((count, 1)) < 0.5, scattered, random.choice(seeds, count))
    found = [_onto_comparisons(region, starts), _onto_faces(region, starts)]
    found.append(_bisected(region, seeds, scattered, random))
    boundary, outward = _where_level_changes_sign(region, *map(np.concatenate, zip(*found, strict=True)))
    order = random.permutation(len(boundary))

    crowded = _below_boundary(region, boundary[order], outward[order], random)[: int(_CROWDED_SHARE * count)]
    even = np.concatenate([_uniformly_inside(region, count, random), seeds])[: count - len(crowded)]
    inside = random.permutation(np.concatenate([even, crowded]))
    return Samples(inside, boundary[order], outward[order], _box_around(np.concatenate([inside, boundary]), region))


def _scattered(region: LevelSet, count: int, random: np.random.Generator) -> Points:
    centred = random.uniform(-1, 1, (count, len(region.box)))
    if region.is_space.sum() >= _MANY_AXES:
        powers = _log_uniform(_POWER_RANGE, count, random)
        is_warped = (random.random((count, 1)) < 0.5) & region.is_space
        centred = np.where(is_warped, np.sign(centred) * abs(centred) ** powers, centred)
    return region.box.mean(axis=1) + centred * region.lengths / 2


def _uniformly_inside(region: LevelSet, count: int, random: np.random.Generator) -> Points:
    """By rejection, so there may be fewer than `count`."""
    kept = np.zeros((0, len(region.box)))
    for _ in range(_MAX_DRAWS):
        points = _scattered(region, count, random)
        kept = np.concatenate([kept, points[region.level(points) > 0]])
        if len(kept) >= count:
            break
    return kept


def _newton_step(region: LevelSet, points: Points, which: np.ndarray | int) -> tuple[Points, Points, np.ndarray]:
    """The shortest step to the zero of each point's linearised level, the direction in which that rises, and it.

    Lengths are measured in sides of the box, so that units do not matter.
    """
    levels, gradients = region.levels(points)
    rows = np.arange(len(points))
    level = levels[rows, which]
    gradient = finite_or_zero(gradients[rows, which]) * region.lengths * region.is_space
    slope = np.linalg.norm(gradient, axis=1)
    uphill = finite_or_zero(gradient / slope[:, None]) * region.lengths
    distance = np.clip(np.nan_to_num(-level / slope), -_MAX_NEWTON_STEP, _MAX_NEWTON_STEP)
    return distance[:, None] * uphill, uphill, level


def _reflected_inside(region: LevelSet, points: Points) -> Points:
    """Those that are inside, or come inside by reflections in the linearised boundary."""
    for _ in range(_NEWTON_STEPS):
        step, _, level = _newton_step(region, points, 0)
        if (level > 0).all():
            break
        points = np.where(level[:, None] > 0, points, points + 2 * step)
    return points[region.level(points) > 0]


def _onto_comparisons(region: LevelSet, points: Points) -> tuple[Points, Points]:
    """Points on each comparison's zero set in turn, and a direction across it."""
    comparisons = region.levels(points)[0].shape[1] - 1
    if not comparisons:
        return points[:0], points[:0]
    which = 1 + np.arange(len(points)) % comparisons
    for _ in range(_NEWTON_STEPS):
        step, across, _ = _newton_step(region, points, which)
        points = points + step
    return points, across


def _onto_faces(region: LevelSet, points: Points) -> tuple[Points, Points]:
    """Points on each face of the box in turn, and a direction across it."""
    space = np.flatnonzero(region.is_space)
    faces = np.arange(len(points)) % (2 * len(space))
    axes = space[faces // 2]
    is_across = axes[:, None] == np.arange(len(region.box))
    return np.where(is_across, region.box[axes, faces % 2][:, None], points), is_across * region.lengths


def _bisected(region: LevelSet, inside: Points, others: Points, random: np.random.Generator) -> tuple[Points, Points]:
    """Where the chords from points `inside` to those `others` that are outside cross the boundary, and the chords."""
    inner = random.choice(inside, len(others) // 4)
    outer = np.where(region.is_space, others[: len(inner)], inner)
    is_outside = ~(region.level(outer) > 0)
    inner = inner[is_outside]
    outer = outer[is_outside]
    chords = outer - inner
    for _ in range(_BISECTIONS if len(inner) else 0):
        middle = (inner + outer) / 2
        is_inside = region.level(middle)[:, None] > 0
        inner = np.where(is_inside, middle, inner)
        outer = np.where(is_inside, outer, middle)
    return inner, chords / np.linalg.norm(chords / region.lengths, axis=1, keepdims=True)


def _where_level_changes_sign(region: LevelSet, points: Points, across: Points) -> tuple[Points, Points]:
    """Those with the region on just one side, which are its boundary, and their outward directions."""
    step = across * (region.slack / region.lengths).max()
    is_ahead = region.level(points + step) > 0
    is_behind = region.level(points - step) > 0
    is_boundary = is_ahead != is_behind
    points = points[is_boundary]
    outward = np.where(is_ahead[:, None], -across, across)[is_boundary]

    to_zero, uphill, _ = _newton_step(region, points, 0)
    has_normal = np.asarray((abs(to_zero) <= region.slack).all(axis=1) & uphill.any(axis=1))
    return points, np.where(has_normal[:, None], -uphill, outward)


def _below_boundary(region: LevelSet, boundary: Points, outward: Points, random: np.random.Generator) -> Points:
    depths = _log_uniform(_DEPTH_RANGE, len(boundary), random)
    points = boundary - depths * outward
    return points[region.level(points) > 0]


def _box_around(points: Points, region: LevelSet) -> Float[np.ndarray, "axes 2"]:
    margin = _MARGIN * np.ptp(points, axis=0)
    low = np.maximum(points.min(axis=0) - margin, region.box[:, 0])
    high = np.minimum(points.max(axis=0) + margin, region.box[:, 1])
    return np.where(region.is_space[:, None], np.column_stack([low, high]), region.box)


def _log_uniform(ends: tuple[float, float], count: int, random: np.random.Generator) -> Float[np.ndarray, "count 1"]:
    low, high = np.log(ends)
    return np.exp(random.uniform(low, high, (count, 1)))
