"""Finding a region's pools of points, and where each condition holds. A problem that leaves gaps is refused.

A condition that fixes a coordinate holds on that cut through the region, as an initial condition does. One that fixes
none holds on the boundary, wherever its residual depends on the unknowns: that is how "on" picks out a part.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float

from oscjax.core.formatting import counted
from oscjax.equations.analysis.forms import Form
from oscjax.equations.analysis.geometry import POOL, Region, level_set_of
from oscjax.equations.analysis.scales import linearized
from oscjax.equations.analysis.structure import condition_terms
from oscjax.numerics.level_sets import LevelSet, Samples
from oscjax.numerics.sampling import golden_fractions
from oscjax.pinn.operators import Place
from oscjax.pinn.regions import Patch, RegionPoints

Points = Float[np.ndarray, "points axes"]
Mask = Bool[np.ndarray, " points"]

_EXTREMES = 8  # The points of a patch with the highest values of a condition's data, and as many with the lowest,
_EXTREME_SHARE = 1 / 32  # take this share of its pool. So a narrow pulse in the data is always among the points.
_STRAY_POINTS = 3  # No more than these lie on an edge between two parts of the boundary, or on a cusp.
_OBLIQUE = 1e-6  # A normal's component below this is rounding.


class _Holding(NamedTuple):
    """Where one condition holds, among the candidates for its places, and its residuals there for some constants."""

    places: tuple[Place, ...]
    candidates: Points
    applies: Mask
    residuals: Float[np.ndarray, " points"]


def region_points(
    region: Region, samples: Samples, form: Form, names: Sequence[str], landmarks: Points | None, *, is_complete: bool
) -> RegionPoints:
    """The pools for a problem whose conditions have these `names`. Its numbers must be concrete.

    Unless the conditions are meant to be `is_complete`, as they are without data, the boundary may have too few.
    """
    level_set = level_set_of(region)
    with np.errstate(all="ignore"):
        marked = samples if landmarks is None else samples._replace(inside=np.concatenate([landmarks, samples.inside]))
        holdings = _holdings(level_set, marked, form)
    for name, holding in zip(names, holdings, strict=True):
        _require_a_place(name, holding, region)
    if is_complete:
        _require_covered_once(region, samples, form, names, holdings)

    rows_by_place: dict[tuple[tuple[Place, ...], bytes], list[int]] = {}
    for row, holding in enumerate(holdings):
        rows_by_place.setdefault((holding.places, holding.applies.tobytes()), []).append(row)
    return RegionPoints(
        geometry=region,
        free_time=_free_time(level_set, samples.inside),
        inside=np.resize(samples.inside, (POOL, len(region.axes))),
        patches=tuple(_patch(rows, holdings) for rows in rows_by_place.values()),
    )


def require_in_region(region: Region, points_by_option: Mapping[str, Points]) -> None:
    """Raises `ValueError` for a point outside the region."""
    for option, points in points_by_option.items():
        with jax.core.eval_context():
            is_inside = region.contains(points)
        if not is_inside.all():
            raise ValueError(f"{option} has the point {points[is_inside.argmin()].tolist()}, outside the region.")


def _free_time(level_set: LevelSet, points: Points) -> int | None:
    """The axis of time, if the region is the same at all times."""
    at_other_times = np.where(level_set.is_space, points, np.roll(points, 1, axis=0))
    is_still = np.array_equal(level_set.levels(points)[0], level_set.levels(at_other_times)[0], equal_nan=True)
    return int(level_set.is_space.argmin()) if is_still and not level_set.is_space.all() else None


def _holdings(level_set: LevelSet, samples: Samples, form: Form) -> list[_Holding]:
    constants = 0.5 + golden_fractions(len(form.conditions.terms))  # At which no factor vanishes by chance.
    all_places = [tuple(sorted({term.point for term in terms}, key=str)) for terms in condition_terms(form)]
    by_places = {}
    for places in dict.fromkeys(all_places):
        candidates = _candidates(level_set, samples, places)
        padded = np.resize(candidates, (max(len(samples.boundary), POOL), candidates.shape[1]))
        residuals, jacobians = linearized(form.conditions, padded, constants, form.params)
        by_places[places] = (candidates, residuals[: len(candidates)], jacobians[: len(candidates)].any(axis=2))
    return [
        _Holding(places, by_places[places][0], by_places[places][2][:, row], by_places[places][1][:, row])
        for row, places in enumerate(all_places)
    ]


def _is_boundary(places: Sequence[Place]) -> bool:
    return any(all(coordinate is None for coordinate in place) for place in places)


def _candidates(level_set: LevelSet, samples: Samples, places: Sequence[Place]) -> Points:
    """The boundary, or else points at the first of `places` that are in the region at all of them."""
    if _is_boundary(places):
        return samples.boundary
    points = np.concatenate([samples.inside[: POOL - POOL // 8], samples.boundary[: POOL // 8]])
    points = np.random.default_rng(0).permutation(points)
    at_places = [np.where([x is None for x in place], points, [x or 0.0 for x in place]) for place in places]
    return at_places[0][np.all([level_set.contains(moved) for moved in at_places], axis=0)]


def _require_a_place(name: str, holding: _Holding, region: Region) -> None:
    if not holding.applies.any():
        where = "the boundary" if _is_boundary(holding.places) else "the region"
        raise ValueError(f"The condition {name} holds nowhere: its place is no part of {where}.")
    is_undefined = holding.applies & ~np.isfinite(holding.residuals)
    if is_undefined.sum() > _STRAY_POINTS:
        raise ValueError(
            f"The condition {name} has no value at {_shown(region, holding.candidates[is_undefined][0])}. Its formula "
            "must be finite wherever it holds. A normal needs a boundary across which the region's formula has a slope."
        )


def _require_covered_once(
    region: Region, samples: Samples, form: Form, names: Sequence[str], holdings: Sequence[_Holding]
) -> None:
    """An unknown of order 2m across the boundary needs m conditions there. Odd orders may take one more, at inflows."""
    boundary = samples.boundary
    is_crossed = abs(samples.outward) > _OBLIQUE * np.ptp(samples.box, axis=1)
    orders = (is_crossed[:, None] * np.array(form.orders)[None]).max(axis=2)
    holds = np.array([_on_boundary(holding, boundary, region) for holding in holdings], bool).reshape(-1, len(boundary))

    needed = (orders // 2).sum(axis=1)
    is_bare = holds.sum(axis=0) < needed
    if is_bare.sum() > _STRAY_POINTS:
        first = is_bare.argmax()
        given = [name for name, mask in zip(names, holds, strict=True) if mask[first]]
        raise ValueError(
            f"The boundary has {'only ' + ' and '.join(given) if given else 'no condition'} at "
            f"{_shown(region, boundary[first])}, where the equation needs {counted(int(needed[first]), 'condition')}. "
            f"The part that lacks one spans {_span(region, boundary[is_bare])}."
        )

    holds &= np.array([_is_boundary(holding.places) for holding in holdings], bool)[:, None]
    is_crowded = holds.sum(axis=0) > np.maximum((orders + 1) // 2, 1).sum(axis=1)
    uses = form.conditions.uses
    for own in {own for own in uses if len(own) == 1}:
        is_crowded |= holds[[each == own for each in uses]].sum(axis=0) > 1
    if is_crowded.sum() > _STRAY_POINTS:
        first = is_crowded.argmax()
        given = [name for name, mask in zip(names, holds, strict=True) if mask[first]]
        raise ValueError(
            f"The boundary has too many conditions at {_shown(region, boundary[first])}: {'; '.join(given)}. "
            "Give each part its own, as in 'u = 1 on y = 1; u = 0 on y < 1'."
        )


def _on_boundary(holding: _Holding, boundary: Points, region: Region) -> Mask:
    """At which points of the boundary a condition holds. One that fixes a single axis of space may lie along it."""
    if _is_boundary(holding.places):
        return holding.applies
    holds = np.zeros(len(boundary), bool)
    for place in holding.places:
        fixed = [axis for axis, coordinate in enumerate(place) if coordinate is not None]
        if len(fixed) == 1 and fixed[0] in region.space:
            holds |= abs(boundary[:, fixed[0]] - place[fixed[0]]) <= region.slack()[fixed[0]]
    return holds


def _patch(rows: Sequence[int], holdings: Sequence[_Holding]) -> Patch:
    first = holdings[rows[0]]
    residuals = np.column_stack([holdings[row].residuals for row in rows])
    is_kept = first.applies & np.isfinite(residuals).all(axis=1)
    points = first.candidates[is_kept]
    ranks = np.argsort(residuals[is_kept], axis=0)
    extremes = points[np.concatenate([ranks[:_EXTREMES], ranks[-_EXTREMES:]]).ravel()]

    pool = np.resize(points, (POOL, points.shape[1]))
    slots = np.random.default_rng(0).choice(POOL, int(_EXTREME_SHARE * POOL), replace=False)
    if np.ptp(residuals[is_kept], axis=0).any():
        pool[slots] = np.resize(extremes, (len(slots), points.shape[1]))
    return Patch(rows=tuple(rows), is_point=all(None not in place for place in first.places), pool=pool)


def _shown(region: Region, point: np.ndarray) -> str:
    return ", ".join(f"{axis} = {x:.4g}" for axis, x in zip(region.axes, point, strict=True))


def _span(region: Region, points: Points) -> str:
    ranges = [(region.axes[axis], points[:, axis].min(), points[:, axis].max()) for axis in region.space]
    return ", ".join(f"{axis} from {low:.3g} to {high:.3g}" for axis, low, high in ranges)
