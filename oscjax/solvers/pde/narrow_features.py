"""Where a feature of the data is narrow, and how wide a cell may be there if its nodes are to see it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from oscjax.equations.analysis.features import Feature
from oscjax.equations.analysis.interval_search import (
    NEGLIGIBLE,
    SearchResult,
    SearchRule,
    hides_peak,
    magnitude,
    search,
)
from oscjax.equations.analysis.intervals import Interval
from oscjax.numerics.sampling import golden_fractions, low_discrepancy

Line = Float[np.ndarray, " _"]

FRONT = 1 / 2  # A box over which a feature varies by this share of its range holds a front...
STEEP = 1 / 8  # ...and one with less than this along each axis is too gentle to be part of a narrow pulse.
_BOXES_PER_ELEMENT = 16  # Along one axis, an element may span this many of the boxes that resolve a front.

_MAX_BOXES = 2048  # A ridge that needs more is too fine for any affordable mesh.
_MAX_DEPTH = 40  # From a lattice of a few dozen boxes, this nears the spacing of floats.

# A value is narrow if it is an outlier among the values in a window round it, by Tukey's fences. With these numbers a
# feature must keep 40% of its height over an eighth of the window, which is about the spacing of Gauss points.
LEAST_SHARE = 1 / 8
_FENCE = 1.5  # Tukey's factor on the spread (Exploratory Data Analysis, 1977), here between octiles.
_WINDOW_SAMPLES = 64
_LINE_SAMPLES = 8  # Along each axis through a window's centre.
_MAX_PROBES = 512  # Of steep leaves, and again of others: several for each element of any affordable mesh.


class CellLimits(NamedTuple):
    """Points, and the widest that a cell may be at each. Columns are the axes that the feature reads."""

    points: Float[np.ndarray, "limits axes"]
    widths: Float[np.ndarray, "limits axes"]


def _hides_peak_or_front(bounds: Interval, sampled: Interval, seen: Interval) -> Bool[np.ndarray, "... entries"]:
    is_front = sampled.high - sampled.low > FRONT * (seen.high - seen.low) + NEGLIGIBLE * magnitude(seen)
    return is_front | hides_peak(bounds, sampled, seen)


def search_data(feature: Feature, lines: Sequence[Line]) -> SearchResult | None:
    """Searches the product of one line of coordinates for each axis that `feature` reads.

    Along a single axis a smooth front is followed down to its width, which takes only a few elements. With more axes
    it may lie along a curve, and is left to `defects`.
    """
    follows_fronts = len(lines) == 1 and feature.switch is None
    rule = SearchRule(_hides_peak_or_front if follows_fronts else hides_peak, _MAX_BOXES, _MAX_DEPTH)
    return search(feature, np.ix_(*lines), rule, STEEP * len(lines))


def front_limits(found: SearchResult) -> CellLimits:
    """For a feature of one axis: the limits that its smooth fronts set. A jump has no width, and sets none."""
    leaves = found.leaves
    ends = leaves.vertices[..., 0]
    is_front = (leaves.depths > 0) & (leaves.depths < _MAX_DEPTH) & (found.relative_spreads > STEEP)
    is_front &= found.relative_spreads <= FRONT
    ends = ends[is_front & (np.nextafter(ends[:, 0], np.inf) < ends[:, 1])]
    return CellLimits(ends.mean(axis=1, keepdims=True), _BOXES_PER_ELEMENT * np.diff(ends, axis=1))


class _Windows(NamedTuple):
    """Windows of `widths` round `points`, kept between `low` and `high`, for one of the feature's entries each.

    `signs` are 1 for a peak and -1 for a dip, and `heights` are the values at the centres times those.
    """

    points: Float[np.ndarray, "windows axes"]
    widths: Float[np.ndarray, "windows axes"]
    low: Float[np.ndarray, "windows axes"]
    high: Float[np.ndarray, "windows axes"]
    entries: Int[np.ndarray, " windows"]
    signs: Float[np.ndarray, " windows"]
    heights: Float[np.ndarray, " windows"]

    def where(self, chosen: Bool[np.ndarray, " windows"]) -> "_Windows":
        return _Windows(*(field[chosen] for field in self))

    def at(self, fractions: Float[np.ndarray, "samples axes"]) -> Float[np.ndarray, "windows samples axes"]:
        """Points of each window. One that would cross its limits is moved inside them."""
        start = np.clip(self.points - self.widths / 2, self.low, np.maximum(self.high - self.widths, self.low))
        return start[:, None] + self.widths[:, None] * fractions


def peak_limits(
    feature: Feature, found: SearchResult, breaks: Sequence[Line], min_widths: Float[np.ndarray, " axes"]
) -> CellLimits:
    """The limits that narrow peaks, dips and ridges set. A window shrinks until its centre is no outlier in it.

    Args:
        feature: What was searched.
        found: The result.
        breaks: For each axis that it reads, where elements end anyway. No window crosses these.
        min_widths: A value that is an outlier even in so small a window holds on a set of no volume, and is ignored.
    """
    windows = _first_windows(found, breaks)
    negligible = NEGLIGIBLE * magnitude(Interval(found.low, found.high))
    smallest = windows._replace(widths=np.minimum(windows.widths, min_widths))
    has_no_volume, _ = _outliers(feature, smallest, negligible)
    is_narrow, windows = _outliers(feature, windows.where(~has_no_volume), negligible)
    windows = windows.where(is_narrow)

    limits = [CellLimits(windows.points[:0], windows.widths[:0])]
    while len(windows.points):
        is_halved = _steepest_axes(feature, windows, windows.widths > min_widths)
        halved = windows._replace(widths=np.where(is_halved, windows.widths / 2, windows.widths))
        is_narrower, windows = _outliers(feature, halved, negligible)
        is_narrower &= is_halved.any(axis=1)
        limits.append(CellLimits(windows.points[~is_narrower], windows.widths[~is_narrower]))
        windows = windows.where(is_narrower)
    return CellLimits(*map(np.concatenate, zip(*limits, strict=True)))


def _first_windows(found: SearchResult, breaks: Sequence[Line]) -> _Windows:
    """At the highest and the lowest vertex of some leaves, as large as `breaks` allow."""
    leaves = found.leaves.where(_probed_leaves(found))
    rows = np.tile(np.arange(len(leaves.entries)), 2)
    signs = np.repeat([1.0, -1.0], len(leaves.entries))
    heights = signs[:, None] * leaves.values[rows]
    points = leaves.vertices[rows, heights.argmax(axis=1)]

    low = np.empty_like(points)
    high = np.empty_like(points)
    for axis, ends in enumerate(breaks):
        elements = np.clip(np.searchsorted(ends, points[:, axis], "right") - 1, 0, len(ends) - 2)
        low[:, axis] = ends[elements]
        high[:, axis] = ends[elements + 1]
    return _Windows(points, high - low, low, high, leaves.entries[rows], signs, heights.max(axis=1))


def _probed_leaves(found: SearchResult) -> Int[np.ndarray, " probes"]:
    """The steep leaves and the others, each thinned out evenly if there are too many."""
    is_steep = found.relative_spreads > STEEP
    chosen = []
    for group in (np.flatnonzero(is_steep), np.flatnonzero(~is_steep)):
        if len(group) > _MAX_PROBES:
            group = group[(golden_fractions(_MAX_PROBES) * len(group)).astype(int)]
        chosen.append(group)
    return np.concatenate(chosen)


def _heights(feature: Feature, windows: _Windows, points: np.ndarray) -> Float[np.ndarray, "windows samples"]:
    """The feature at some points of each window, times that window's sign."""
    if not len(points):
        return np.zeros(points.shape[:-1])
    values = feature(list(np.moveaxis(points, -1, 0)))
    return windows.signs[:, None] * values[np.arange(len(points)), :, windows.entries]


def _outliers(
    feature: Feature, windows: _Windows, negligible: Float[np.ndarray, " entries"]
) -> tuple[Bool[np.ndarray, " windows"], _Windows]:
    """Whether each window's centre is an outlier; and the windows, with those on a peak's flank moved up it.

    A flank falls ever faster relative to its own height, and would call for far smaller cells than the peak does.
    """
    fractions = low_discrepancy(_WINDOW_SAMPLES + 1, windows.points.shape[1])[1:]  # The first lies on the edge.
    points = windows.at(fractions)
    samples = _heights(feature, windows, points)
    outer_count = round(LEAST_SHARE * _WINDOW_SAMPLES)
    lower, upper = np.sort(samples, axis=1)[:, [outer_count - 1, -outer_count]].T
    is_outlier = windows.heights - upper > _FENCE * (upper - lower) + negligible[windows.entries]

    highest = (np.arange(len(samples)), np.where(np.isnan(samples), -np.inf, samples).argmax(axis=1))
    climbs = is_outlier & (samples[highest] - windows.heights > windows.heights - lower)
    centres = np.where(climbs[:, None], points[highest], windows.points)
    return is_outlier, windows._replace(points=centres, heights=np.where(climbs, samples[highest], windows.heights))


def _steepest_axes(
    feature: Feature, windows: _Windows, is_allowed: Bool[np.ndarray, "windows axes"]
) -> Bool[np.ndarray, "windows axes"]:
    """Of the allowed axes, those along which the feature falls from the centre at least half as much as along any."""
    along_lines = windows.at(golden_fractions(_LINE_SAMPLES)[:, None])
    falls = np.zeros(windows.points.shape)
    for axis in range(windows.points.shape[1]):
        points = np.repeat(windows.points[:, None], _LINE_SAMPLES, axis=1)
        points[..., axis] = along_lines[..., axis]
        drops = np.fmax(windows.heights[:, None] - _heights(feature, windows, points), 0)
        falls[:, axis] = drops.mean(axis=1) * is_allowed[:, axis]
    return is_allowed & (falls >= falls.max(axis=1, keepdims=True) / 2)
