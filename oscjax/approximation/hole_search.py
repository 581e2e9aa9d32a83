"""The search for holes: empty regions that are too large to be the ordinary space between the samples around them.

The error on held-out samples holds for spaces like those in which they lie. Samples at random leave some large spaces
by chance, so each test is against that: a Poisson process of the local density. The samples are examined along each
input, in each pair of inputs, and in all inputs together, since a hole in a few of many inputs is narrow in all.

Points lie in the box [-1, 1], and replicates count once.
"""

import dataclasses
import itertools
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from oscjax.approximation.holes import Holes
from oscjax.approximation.replicates import Points, equal_rows, group_means, replicate_groups
from oscjax.approximation.samples import from_unit
from oscjax.approximation.warps import Warps
from oscjax.numerics.linalg import squared_distances

_FALSE_ALARM = 1e-4  # The chance that one test finds a hole anywhere among random samples.
_NEIGHBOURS = 64  # The gaps or samples around an empty region that give the local density.
_MAX_PAIRED_INPUTS = 8  # With more, there are too many pairs to examine.
_MAX_VALUES_FOR_LEVELS = 2048  # Of one input: enough to see whether it was set to a few levels.


@dataclasses.dataclass(frozen=True)
class _Gaps:
    """The tests along one input.

    Attributes:
        max_examined: The widest gaps are tested. Any other is under a thousandth of the range.
        neighbours_per_hole: One in so many neighbouring gaps may be a hole itself, without hiding this one.
        tail_ranks: In a distribution's tail, the k-th gap from the end is about 1/k of the last (Rényi, 1953). So many
            gaps at each end are discounted by that law.
        min_regular_gaps: So many neighbours can show that the samples are evenly spaced...
        max_quartile_ratio: ...by having quartiles this close, as random gaps never do.
        min_regular_ratio: Among such samples, a single gap that is so many times wider is a hole, however often it
            recurs. A few samples in a row may be missing.
    """

    max_examined: int = 1024
    neighbours_per_hole: int = 16
    tail_ranks: int = 8
    min_regular_gaps: int = 16
    max_quartile_ratio: float = 1.5
    min_regular_ratio: float = 8.0


@dataclasses.dataclass(frozen=True)
class _Balls:
    """The test of empty balls, in several inputs.

    Attributes:
        max_samples: So many are examined, which shows holes of a hundredth of the box.
        probes: Random centres for the balls in all inputs...
        pair_probes: ...and for those in all pairs together.
        min_expected: A ball must hold so many samples once each input's values are shuffled on their own. The empty
            corners of a bell-shaped cloud do not: they are tails, like those along one input.
        spacing_rank: A sample's spacing is the distance to its neighbour of this rank.
        border_volume: Samples within this multiple of a ball's volume border it.
        sparse_rank: The ball's spacing is that of the sparsest of them, at this rank: two strays do not hide a hole.
        min_radius: In such spacings. Beside a dense cluster, a smaller ball belongs to the sparser samples around it.
        sharp_edge_ratio: At a sharp edge of the samples, that spacing is at most this times the median one. A higher
            ratio shows a distribution's tail, where fresh draws reach further, and widens the margin in proportion.
        min_protrusion: A ball is kept only if it reaches out of each larger one by this share of its radius.
        max_balls: For each set of inputs. Every call of the result tests its points against all balls.
    """

    max_samples: int = 4096
    probes: int = 2048
    pair_probes: int = 4096
    min_expected: int = 10
    spacing_rank: int = 3
    border_volume: float = 3.0
    sparse_rank: int = 3
    min_radius: float = 2.0
    sharp_edge_ratio: float = 1.6
    min_protrusion: float = 0.2
    max_balls: int = 96


_GAPS = _Gaps()
_BALLS = _Balls()


class _Ellipsoids(NamedTuple):
    """Holes in some of the inputs."""

    axes: list[int]
    centres: Float[np.ndarray, "holes axes"]
    radii: Float[np.ndarray, "holes axes"]


def find_holes(points: Points, box: Float[np.ndarray, "inputs 2"], warps: Warps | None) -> Holes | None:
    """The holes among distinct `points`, whose [-1, 1] stands for `box` of the inputs after `warps`; or None."""
    varying = np.flatnonzero(np.ptp(points, axis=0) > 0).tolist()
    if len(varying) > 1:
        points = np.column_stack([_on_levels(column) for column in points.T])
    found = [_gaps(points, axis) for axis in varying]
    if 2 < len(varying) <= _MAX_PAIRED_INPUTS:
        pairs = list(itertools.combinations(varying, 2))
        found += [_empty_balls(points, list(pair), _BALLS.pair_probes // len(pairs)) for pair in pairs]
    if len(varying) > 1:
        found.append(_empty_balls(points, varying, _BALLS.probes))

    found = [ellipsoids for ellipsoids in found if len(ellipsoids.centres)]
    if not found:
        return None
    centres = np.vstack([_in_all_inputs(one.centres, one.axes, len(box)) for one in found])
    half_ranges = np.ptp(box / 2, axis=1)
    inverse_radii = [_in_all_inputs(1 / (one.radii * half_ranges[one.axes]), one.axes, len(box)) for one in found]
    return Holes(warps=warps, centres=from_unit(centres, box), inverse_radii=np.vstack(inverse_radii))


def _in_all_inputs(
    values: Float[np.ndarray, "holes axes"], axes: list[int], inputs: int
) -> Float[np.ndarray, "holes inputs"]:
    padded = np.zeros((len(values), inputs))
    padded[:, axes] = values
    return padded


def _on_levels(values: Float[np.ndarray, " samples"]) -> Float[np.ndarray, " samples"]:
    """One input's values, each moved onto its level if they scatter about a few, as measured settings do."""
    labels = replicate_groups(values[:, None], _MAX_VALUES_FOR_LEVELS)
    return group_means(values[:, None], labels)[labels, 0]


def _gaps(points: Points, axis: int) -> _Ellipsoids:
    """The gaps along one input that are holes, less half of the usual spacing at each end."""
    values = np.unique(points[:, axis])
    gaps = np.diff(values)
    if len(gaps) < 2:
        return _Ellipsoids([axis], np.zeros((0, 1)), np.zeros((0, 1)))
    widest = np.argsort(-gaps)[: _GAPS.max_examined]
    from_end = np.minimum(np.arange(1, len(gaps) + 1), np.arange(len(gaps), 0, -1))
    discounted = gaps * np.minimum(from_end, _GAPS.tail_ranks)
    around = _neighbours(discounted, widest)
    is_unlikely = _log_chance(discounted[widest], around) < np.log(_FALSE_ALARM / len(gaps))
    holes = widest[is_unlikely | _breaks_even_spacing(discounted[widest], around)]

    spacings = np.array([np.nanmedian(row) for row in _neighbours(gaps, holes)])
    centres = (values[holes] + values[holes + 1]) / 2
    return _Ellipsoids([axis], centres[:, None], ((gaps[holes] - spacings) / 2)[:, None])


def _neighbours(gaps: Float[np.ndarray, " gaps"], chosen: Int[np.ndarray, " chosen"]) -> Float[np.ndarray, "chosen _"]:
    """The gaps on both sides of each chosen one, in their order, with NaN beyond the ends."""
    reach = _NEIGHBOURS // 2
    offsets = np.delete(np.arange(2 * reach + 1), reach)
    return np.pad(gaps, reach, constant_values=np.nan)[chosen[:, None] + offsets]


def _log_chance(gaps: Float[np.ndarray, " gaps"], around: Float[np.ndarray, "gaps _"]) -> Float[np.ndarray, " gaps"]:
    """The logarithm of the chance that a random gap is as wide for those `around` it.

    Random gaps are exponential. One exceeds c times the j-th largest of m others with chance Π i / (i + c) over i from
    j to m, whatever their mean.
    """
    counts = np.isfinite(around).sum(axis=1)
    ranks = np.ceil(counts / _GAPS.neighbours_per_hole).astype(int)
    ratios = gaps / np.sort(around, axis=1)[np.arange(len(gaps)), counts - ranks]
    i = np.arange(1, _NEIGHBOURS + 1)
    in_product = (i >= ranks[:, None]) & (i <= counts[:, None])
    return -np.sum(in_product * np.log1p(ratios[:, None] / i), axis=1)


def _breaks_even_spacing(
    gaps: Float[np.ndarray, " gaps"], around: Float[np.ndarray, "gaps _"]
) -> Bool[np.ndarray, " gaps"]:
    """Which gaps interrupt evenly spaced samples, as the nights do in a record of each day's hours."""
    counts = np.isfinite(around).sum(axis=1)
    ascending = np.sort(around, axis=1)
    lower_quartiles = ascending[np.arange(len(gaps)), counts // 4]
    upper_quartiles = ascending[np.arange(len(gaps)), 3 * counts // 4]
    is_even = (counts >= _GAPS.min_regular_gaps) & (upper_quartiles <= _GAPS.max_quartile_ratio * lower_quartiles)
    adjacent = np.fmax(around[:, _NEIGHBOURS // 2 - 1], around[:, _NEIGHBOURS // 2])
    return is_even & (gaps > _GAPS.min_regular_ratio * np.maximum(upper_quartiles, adjacent))


def _empty_balls(points: Points, axes: list[int], probes: int) -> _Ellipsoids:
    """Empty balls in these inputs that are holes, each less a margin for the spacing of the samples around it.

    Lengths are in units of the samples' mean spacing.
    """
    random = np.random.default_rng(0)
    distinct = group_means(points[:, axes], equal_rows(points[:, axes]))
    examined = distinct[random.permutation(len(distinct))[: _BALLS.max_samples]]
    stretch = _lattice_lengths(examined) / 2
    samples = examined * stretch
    centres = random.uniform(-1, 1, (probes, len(axes))) * stretch

    distances = _distances(centres, samples)
    radii = distances.min(axis=1)
    is_large = radii > np.sqrt(len(axes)) / 2  # No point is further than this from a unit lattice.
    unlikely = np.flatnonzero(is_large)[_chance_of_ball(distances[is_large], len(axes)) < _FALSE_ALARM / probes]
    to_shuffled = _distances(centres[unlikely], random.permuted(samples, axis=0))
    unlikely = unlikely[(to_shuffled < radii[unlikely, None]).sum(axis=1) >= _BALLS.min_expected]
    if not len(unlikely):
        return _Ellipsoids(axes, np.zeros((0, len(axes))), np.zeros((0, len(axes))))

    sparse, usual = _border_spacings(samples, distances[unlikely])
    margins = sparse * np.maximum(sparse / (_BALLS.sharp_edge_ratio * usual), 1)
    is_hole = radii[unlikely] > np.maximum(_BALLS.min_radius * sparse, margins)
    holes = unlikely[is_hole]
    kept = _covering(centres[holes], radii[holes] - margins[is_hole])
    centres = centres[holes[kept]]
    all_samples = distinct * stretch  # Some that were not examined may lie in a ball.
    radii = np.array([_distances(centre[None], all_samples).min() for centre in centres]) - margins[is_hole][kept]
    return _Ellipsoids(axes, centres[radii > 0] / stretch, radii[radii > 0, None] / stretch)


def _chance_of_ball(distances: Float[np.ndarray, "balls samples"], dimensions: int) -> Float[np.ndarray, " balls"]:
    """The chance that random samples leave each ball so empty, from the distances to its centre.

    Of the k nearest in d dimensions, the first is beyond a share s of the distance to the last with chance
    (1 - sᵈ)^(k-1). At the faces of the box that overstates the chance, so it raises no false alarm.
    """
    count = min(_NEIGHBOURS, distances.shape[1])
    shares = distances.min(axis=1) / np.partition(distances, count - 1, axis=1)[:, count - 1]
    return (1 - shares**dimensions) ** (count - 1)


def _lattice_lengths(points: Points) -> Float[np.ndarray, " inputs"]:
    """The sides of a box in which the points would be a unit apart, if they filled it evenly.

    An input with few levels has them a unit apart, and the others share the remaining points equally.
    """
    levels = np.array([len(np.unique(column)) for column in points.T])
    remaining = float(len(points))
    side = remaining
    for taken, count in enumerate(np.sort(levels)):
        side = remaining ** (1 / (len(levels) - taken))
        if count > side:
            break
        remaining /= count
    return np.clip(levels - 1, 1, max(side, 1))


def _distances(a: Float[np.ndarray, "a inputs"], b: Float[np.ndarray, "b inputs"]) -> Float[np.ndarray, "a b"]:
    squares = squared_distances(a, b)
    return np.sqrt(np.abs(squares, out=squares), out=squares)  # In place, as the matrix may take 100 MB.


def _border_spacings(
    samples: Points, distances: Float[np.ndarray, "balls samples"]
) -> tuple[Float[np.ndarray, " balls"], Float[np.ndarray, " balls"]]:
    """For each empty ball, the spacing of the samples that border it: where they are sparsest, and the median."""
    border_ratio = _BALLS.border_volume ** (1 / samples.shape[1])
    is_bordering = distances <= border_ratio * distances.min(axis=1, keepdims=True)
    needed = is_bordering.any(axis=0)
    to_others = _distances(samples[needed], samples)
    to_others.partition(_BALLS.spacing_rank, axis=1)
    spacings = np.zeros(len(samples))
    spacings[needed] = to_others[:, _BALLS.spacing_rank]
    ascending = np.sort(is_bordering * spacings, axis=1)  # The bordering samples come last.
    counts = is_bordering.sum(axis=1)
    balls = np.arange(len(counts))
    return ascending[balls, -np.minimum(_BALLS.sparse_rank, counts)], ascending[balls, -1 - counts // 2]


def _covering(centres: Float[np.ndarray, "balls axes"], radii: Float[np.ndarray, " balls"]) -> Int[np.ndarray, " kept"]:
    """A few balls that nearly cover the rest. After the largest, each is the one that reaches furthest out of them."""
    kept: list[int] = []
    protrusions = 2 * radii
    while len(kept) < _BALLS.max_balls:
        candidates = np.flatnonzero(protrusions > _BALLS.min_protrusion * radii)
        if not len(candidates):
            break
        best = candidates[protrusions[candidates].argmax()]
        kept.append(best)
        beyond_best = np.linalg.norm(centres - centres[best], axis=1) + radii - radii[best]
        protrusions = np.minimum(protrusions, beyond_best)
    return np.array(kept, int)
