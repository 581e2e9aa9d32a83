"""Numbers that an instrument or a data logger wrote in the place of a missing measurement.

Two kinds are marked, and both need evidence from the other values of the column:

- a conventional code, such as -999, 9999 or 9.9e37, that a gap parts from all other values;
- any value, such as a logger's 0, that recurs exactly at scattered places where the signal itself is elsewhere.

A level that the signal rests on, as in a step, a square wave or a plateau, is neither.
"""

import numpy as np
from jaxtyping import Bool, Float, Int

_NINES = [999, 9999, 99999, 999999, 9999999, 99.9, 99.99, 999.9, 999.99, 9999.9, 9999.99, 99999.9]
_OTHER_CODES = [-99, -9.99, -999.25, -32768, -32767, 32767, 65535, -2147483648, 2147483647]  # -999.25: well logs.
_CODES = np.sort(np.concatenate([_NINES, np.negative(_NINES), _OTHER_CODES]))
_CODE_TOLERANCE = 1e-7  # Relative: a code may have been stored in float32.
_MIN_OVERLOAD = 1e20  # Fill values and overload readings (1e20, 9.97e36, 9.9e37) begin here.
_MIN_OVERLOAD_RATIO = 1e6  # To the largest other value, so that data which grow that large by steps are kept.
_MIN_GAP_RATIO = 8.0  # Of the gap before a code to the widest gap among the outermost other values.
_OUTERMOST_LEVELS = 6  # How many those are: enough that one narrow gap among them does not set the scale.

_MIN_REPEATS = 3  # Two equal values are a common coincidence in rounded data.
_MIN_LEVELS = 10  # Different values. A signal with fewer switches between levels, so its jumps prove nothing.
_MIN_PILE_RATIO = 3.0  # Of a value's count to that of the levels beside it, which rounding would fill as well.
_MIN_JUMP_RATIO = 5.0  # Of the jump to a stand-in to the usual difference between neighbours there.
_MAX_CANDIDATES = 3  # Repeated values that are examined. A logger has few stand-ins.
# The share of a stand-in's neighbours that may hold the same value, beyond what chance gives. In time, dropouts come in
# runs, and this allows four samples to a run. Among several axes, even a plateau has many neighbours outside it.
_MAX_CLUSTERING_IN_TIME = 0.75
_MAX_CLUSTERING_IN_SPACE = 0.1


def stand_ins(
    values: Float[np.ndarray, " samples"], positions: Float[np.ndarray, "samples ..."] | None = None
) -> Bool[np.ndarray, " samples"]:
    """Which of `values` stand in for missing measurements. Values that are not finite are never marked.

    Args:
        values: One column of measurements, in any order.
        positions: The time, or the row of inputs, of each. Without them, only conventional codes can be recognised.

    >>> stand_ins(np.array([3.1, 2.9, -999, 3.4, 9.9e37, 3.0])).tolist()
    [False, False, True, False, True, False]
    """
    marked = np.zeros(len(values), bool)
    is_finite = np.isfinite(values)
    marked[is_finite] = missing_value_codes(values[is_finite])
    if positions is not None and len(values):
        points = np.reshape(positions, (len(values), -1))
        remaining = is_finite & ~marked & np.isfinite(points).all(axis=1)
        marked[remaining] = _dropouts(values[remaining], points[remaining])
    return marked


def missing_value_codes(values: Float[np.ndarray, " samples"]) -> Bool[np.ndarray, " samples"]:
    """Which of some finite values are conventional codes that lie clearly outside the range of the others."""
    is_huge = abs(values) >= _MIN_OVERLOAD
    nearest_code = _CODES[np.searchsorted((_CODES[1:] + _CODES[:-1]) / 2, values)]
    is_code = abs(values - nearest_code) <= _CODE_TOLERANCE * abs(nearest_code)
    if not (is_huge | is_code).any():
        return is_code
    levels = np.unique(values[~is_code & ~is_huge])
    if len(levels) < 2:  # The code may be the other level of a two-level signal.
        return np.zeros(len(values), bool)

    lowest = levels[0] - _MIN_GAP_RATIO * np.diff(levels[:_OUTERMOST_LEVELS]).max()
    highest = levels[-1] + _MIN_GAP_RATIO * np.diff(levels[-_OUTERMOST_LEVELS:]).max()
    marked = is_code & ((values < lowest) | (values > highest))
    if is_huge.any() and abs(values[is_huge]).min() > _MIN_OVERLOAD_RATIO * abs(levels).max():
        marked |= is_huge
    return marked


def _dropouts(
    values: Float[np.ndarray, " samples"], points: Float[np.ndarray, "samples axes"]
) -> Bool[np.ndarray, " samples"]:
    """The samples of each repeated value that interrupts the signal at scattered places."""
    marked = np.zeros(len(values), bool)
    candidates = _piled_up_values(values)
    if not len(candidates):
        return marked
    points = points[:, np.ptp(points, axis=0) > 0]
    if not points.size:
        return marked
    neighbours = _nearest_neighbours(points)
    # A boundary or initial condition may hold one value along a face and jump from it, so faces give no evidence.
    is_inside = ((points > points.min(axis=0)) & (points < points.max(axis=0))).all(axis=1)
    max_clustering = _MAX_CLUSTERING_IN_TIME if points.shape[1] == 1 else _MAX_CLUSTERING_IN_SPACE
    for candidate in candidates:
        holds_it = values == candidate
        around = neighbours[holds_it & is_inside]
        if len(around) < _MIN_REPEATS:
            continue
        by_chance = holds_it.mean()
        is_scattered = holds_it[around].mean() <= by_chance + max_clustering * (1 - by_chance)
        if is_scattered and _interrupts_signal(candidate, values, around, neighbours):
            marked |= holds_it
    return marked


def _piled_up_values(values: Float[np.ndarray, " samples"]) -> Float[np.ndarray, " candidates"]:
    """The values that occur much more often than the levels beside them, or that recur beyond a gap."""
    levels, counts = np.unique(values, return_counts=True)
    if len(levels) < _MIN_LEVELS or counts.max() < _MIN_REPEATS:
        return levels[:0]
    padded = np.pad(counts, 1)
    stands_out = counts >= _MIN_PILE_RATIO * np.maximum(padded[:-2], padded[2:])
    gaps = np.diff(levels)
    stands_out[0] |= gaps[0] > _MIN_GAP_RATIO * gaps[1:_OUTERMOST_LEVELS].max()
    stands_out[-1] |= gaps[-1] > _MIN_GAP_RATIO * gaps[-_OUTERMOST_LEVELS:-1].max()
    piles = np.flatnonzero(stands_out & (counts >= _MIN_REPEATS) & (counts < len(values) / 2))
    return levels[piles[np.argsort(-counts[piles])[:_MAX_CANDIDATES]]]


def _nearest_neighbours(points: Float[np.ndarray, "samples axes"]) -> Int[np.ndarray, "samples neighbours"]:
    """Two neighbours for each axis: along one axis those before and after, and else the nearest in the unit box."""
    count, axes = points.shape
    if axes == 1:
        order = np.argsort(points[:, 0], kind="stable")
        padded = np.pad(order, 1, mode="reflect")
        neighbours = np.empty((count, 2), int)
        neighbours[order] = np.column_stack([padded[:-2], padded[2:]])
        return neighbours
    from scipy.spatial import KDTree

    scaled = points / np.ptp(points, axis=0)
    _, nearest = KDTree(scaled).query(scaled, min(2 * axes + 1, count))
    return np.asarray(nearest)[:, 1:]


def _interrupts_signal(
    candidate: float,
    values: Float[np.ndarray, " samples"],
    around: Int[np.ndarray, "repeats neighbours"],
    neighbours: Int[np.ndarray, "samples neighbours"],
) -> bool:
    """Whether, in the median, the other values `around` the candidate are far from it for how smooth they are."""
    others = np.where(values == candidate, np.nan, values)
    jumps = np.fmin.reduce(abs(others[around] - candidate), axis=1)
    usual_steps = abs(others[neighbours[around]] - others[around][..., None])
    if np.isnan(usual_steps).all():
        return False
    smallest_step = np.median(np.diff(np.unique(others[~np.isnan(others)])))  # Rounding makes many steps zero.
    return bool(np.nanmedian(jumps) > _MIN_JUMP_RATIO * max(np.nanmedian(usual_steps), smallest_step))
