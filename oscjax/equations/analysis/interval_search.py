"""Finding what a lattice of samples misses, by interval branch and bound (Moore, Interval Analysis, 1966).

Over each box of the lattice, interval arithmetic bounds a feature. Where the bounds reach well beyond its values at the
box's vertices, something may hide inside, so the box is halved along every axis. That ends when a vertex falls on the
hidden peak, or when the bounds, which were only too wide, have closed in.
"""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from oscjax.equations.analysis.features import Feature
from oscjax.equations.analysis.intervals import Interval
from oscjax.equations.analysis.pointwise import Values
from oscjax.numerics.sampling import golden_fractions

NEGLIGIBLE = 1e-12  # Of a feature's largest magnitude. Bounds hold only to rounding, which cancellation magnifies.

# Bounds may exceed the samples by this share of the feature's range, as at a smooth maximum; but not by more than
# the second share of the samples themselves, lest a pulse be lost beside a taller one.
_OVERSHOOT_OF_RANGE = 0.01
_OVERSHOOT_OF_SAMPLES = 0.5


class SearchRule(NamedTuple):
    """How hard to look.

    Attributes:
        is_suspect: From the bounds on each box, the range at its vertices and the range of all samples so far, to
            whether the box is to be halved.
        max_boxes: The most that are halved at each depth. Those whose bounds reach furthest go first.
        max_depth: The most halvings.
    """

    is_suspect: Callable[[Interval, Interval, Interval], Bool[np.ndarray, "... entries"]]
    max_boxes: int
    max_depth: int


class Leaves(NamedTuple):
    """Boxes that were not halved further, each with one entry of the feature that is not constant on it.

    Attributes:
        vertices: The feature's arguments, and any that were carried along, at each vertex.
        values: That entry's values there.
        entries: Which entry it is.
        depths: How many halvings made the box.
        roots: The index along each axis of the lattice's box that it came from.
        root_low: The least value at that box's vertices.
        root_high: The greatest.
    """

    vertices: Float[np.ndarray, "leaves vertices arguments"]
    values: Float[np.ndarray, "leaves vertices"]
    entries: Int[np.ndarray, " leaves"]
    depths: Int[np.ndarray, " leaves"]
    roots: Int[np.ndarray, "leaves axes"]
    root_low: Float[np.ndarray, " leaves"]
    root_high: Float[np.ndarray, " leaves"]

    @property
    def spreads(self) -> Float[np.ndarray, " leaves"]:
        """The range of each leaf's values."""
        return np.ptp(self.values, axis=1)

    def where(self, chosen: np.ndarray) -> "Leaves":
        """Some of the leaves, by a mask or by indices."""
        return Leaves(*(field[chosen] for field in self))


class SearchResult(NamedTuple):
    """The leaves that are steep or were halved at least once, and the range of all samples of each entry."""

    leaves: Leaves
    low: Float[np.ndarray, " entries"]
    high: Float[np.ndarray, " entries"]

    @property
    def relative_spreads(self) -> Float[np.ndarray, " leaves"]:
        """The range of each leaf's values, as a share of its entry's whole range."""
        return self.leaves.spreads / (self.high - self.low)[self.leaves.entries]


def overshoot(bounds: Interval, sampled: Interval) -> np.ndarray:
    """How far `bounds` reach beyond `sampled`."""
    return np.maximum(bounds.high - sampled.high, sampled.low - bounds.low)


def magnitude(interval: Interval) -> np.ndarray:
    """The largest absolute value in `interval`."""
    return np.maximum(np.abs(interval.low), np.abs(interval.high))


def hides_peak(bounds: Interval, sampled: Interval, seen: Interval) -> Bool[np.ndarray, "... entries"]:
    """Whether a box's bounds leave room for a peak that its vertices do not show."""
    allowed = np.minimum(_OVERSHOOT_OF_RANGE * (seen.high - seen.low), _OVERSHOOT_OF_SAMPLES * magnitude(sampled))
    return overshoot(bounds, sampled) > allowed + NEGLIGIBLE * magnitude(seen)


def search(
    feature: Feature, lattice: Sequence[Values], rule: SearchRule, steep: float, carried: Sequence[Values] = ()
) -> SearchResult | None:
    """None if the feature is unbounded. A pole has no width, and its slow decay shows it to any mesh.

    Args:
        feature: What to look at.
        lattice: Each argument that it reads, at the lattice's points. Inside a box they are taken to be multilinear.
        rule: When to halve a box.
        steep: A box of the lattice itself is listed only if the feature varies over it by this share of its range.
        carried: Further values at the lattice's points, to be interpolated along with the arguments.
    """
    patches = np.stack(np.broadcast_arrays(*lattice, *carried), axis=-1)[None]
    level = _evaluated(feature, patches, Interval(np.inf, -np.inf))
    at_roots = Interval(level.sampled.low[0], level.sampled.high[0])
    patch_roots = None
    found = []
    for depth in range(rule.max_depth + 1):
        is_suspect = rule.is_suspect(level.bounds, level.sampled, level.seen)
        is_smallest = level.is_indivisible[..., None] | (depth == rule.max_depth)
        if np.isinf(level.values).any() or np.isinf(magnitude(level.bounds)[is_suspect & is_smallest]).any():
            return None
        is_halved = _most_suspect(is_suspect & ~is_smallest, level.bounds, level.sampled, rule.max_boxes)
        least_spread = steep * (level.seen.high - level.seen.low) if depth == 0 else NEGLIGIBLE * magnitude(level.seen)
        is_listed = (level.sampled.high - level.sampled.low > least_spread) & ~is_halved[..., None]
        found.append(_leaves(level, is_listed, depth, patch_roots, at_roots))

        halved = np.argwhere(is_halved)
        if not len(halved):
            break
        patch_roots = _roots_of(halved, patch_roots)
        level = _evaluated(feature, _with_midpoints(_at_vertices(level.patches, halved), patches.ndim - 2), level.seen)
    return SearchResult(Leaves(*map(np.concatenate, zip(*found, strict=True))), *level.seen)


class _Level(NamedTuple):
    """The boxes of one depth. They come in *patches*: at first the whole lattice, and then the halves of one box.

    Attributes:
        patches: The arguments at the patches' points.
        values: The feature there.
        sampled: Its range at each box's vertices.
        bounds: Its bounds over each box.
        seen: The range of all samples of each entry, at this depth and before.
        is_indivisible: Whether no float lies between a box's vertices.
    """

    patches: Float[np.ndarray, "patches *points arguments"]
    values: Float[np.ndarray, "patches *points entries"]
    sampled: Interval
    bounds: Interval
    seen: Interval
    is_indivisible: Bool[np.ndarray, "patches ..."]


def _evaluated(feature: Feature, patches: Float[np.ndarray, "patches *points arguments"], seen: Interval) -> _Level:
    dimension = patches.ndim - 2
    arguments = [patches[..., index] for index in range(len(feature.reads))]
    box_ranges = functools.partial(_box_ranges, dimension=dimension)
    boxes = list(map(box_ranges, arguments))
    values = feature(arguments)
    samples = values.reshape(-1, values.shape[-1])
    return _Level(
        patches=patches,
        values=values,
        sampled=box_ranges(values),
        bounds=feature.enclosure(arguments, box_ranges),
        seen=Interval(np.fmin(seen.low, np.fmin.reduce(samples)), np.fmax(seen.high, np.fmax.reduce(samples))),
        is_indivisible=np.all([np.nextafter(box.low, np.inf) >= box.high for box in boxes], axis=0),
    )


def _roots_of(boxes: Int[np.ndarray, "boxes 1+axes"], patch_roots: np.ndarray | None) -> Int[np.ndarray, "boxes axes"]:
    """The lattice's own box that each box lies in. `patch_roots` is None for the lattice itself."""
    return boxes[:, 1:] if patch_roots is None else patch_roots[boxes[:, 0]]


def _leaves(
    level: _Level, is_listed: np.ndarray, depth: int, patch_roots: np.ndarray | None, at_roots: Interval
) -> Leaves:
    listed = np.argwhere(is_listed)
    boxes = listed[:, :-1]
    entries = listed[:, -1]
    roots = _roots_of(boxes, patch_roots)
    return Leaves(
        vertices=_at_vertices(level.patches, boxes),
        values=_at_vertices(level.values, boxes, entries),
        entries=entries,
        depths=np.full(len(boxes), depth),
        roots=roots,
        root_low=at_roots.low[*roots.T, entries],
        root_high=at_roots.high[*roots.T, entries],
    )


def _box_ranges(values: np.ndarray, dimension: int) -> Interval:
    """From values at the points of some patches to their range over each box's vertices. NaN spreads."""
    low = values
    high = values
    for axis in range(1, 1 + dimension):
        lower = (*[slice(None)] * axis, slice(None, -1))
        upper = (*[slice(None)] * axis, slice(1, None))
        low = np.minimum(low[lower], low[upper])
        high = np.maximum(high[lower], high[upper])
    return Interval(low, high)


def _most_suspect(is_suspect: np.ndarray, bounds: Interval, sampled: Interval, count: int) -> Bool[np.ndarray, "..."]:
    """At most `count` of the boxes with a suspect entry. Ties go to larger samples, and then are spread evenly."""
    is_chosen = np.asarray(is_suspect.any(axis=-1))
    boxes = np.nonzero(is_chosen)
    if len(boxes[0]) > count:
        reaches = np.where(is_suspect, overshoot(bounds, sampled), 0)[boxes].max(axis=-1)
        heights = magnitude(sampled)[boxes].max(axis=-1)
        passed_over = np.lexsort((golden_fractions(len(reaches)), -heights, -reaches))[count:]
        is_chosen[*(index[passed_over] for index in boxes)] = False
    return is_chosen


def _at_vertices(
    values: np.ndarray, boxes: Int[np.ndarray, "boxes 1+axes"], entries: Int[np.ndarray, " boxes"] | None = None
) -> np.ndarray:
    """`[boxes, vertices, ...]`, for boxes given by their patch and their index along each axis.

    The last axis of `values` is kept, unless each box has one of its `entries`.
    """
    steps = np.array([(0, *step) for step in itertools.product((0, 1), repeat=boxes.shape[1] - 1)])
    index = tuple(np.moveaxis(boxes[:, None] + steps, -1, 0))
    return values[index] if entries is None else values[*index, entries[:, None]]


def _with_midpoints(vertices: Float[np.ndarray, "boxes vertices arguments"], dimension: int) -> np.ndarray:
    """For each box, a patch of three points along each axis."""
    patches = vertices.reshape(len(vertices), *[2] * dimension, -1)
    for axis in range(1, 1 + dimension):
        low, high = np.split(patches, 2, axis)
        patches = np.concatenate([low, (low + high) / 2, high], axis)
    return patches
