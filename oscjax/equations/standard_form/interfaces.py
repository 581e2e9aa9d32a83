"""The places along an axis at which some formulas jump."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from oscjax.equations.analysis.features import Feature, features_of
from oscjax.equations.analysis.infinity import OUTWARD, PROBES, anchors_of
from oscjax.equations.analysis.intervals import Interval
from oscjax.equations.analysis.pointwise import PointwiseResidual
from oscjax.equations.analysis.terms import finite_part
from oscjax.equations.standard_form.algebra import Formula, Statement
from oscjax.numerics.bisection import bisect
from oscjax.numerics.sampling import golden_fractions

Places = Float[np.ndarray, " places"]
Cells = Float[np.ndarray, "cells 2"]

_EVEN_PROBES = 1025  # Along a finite axis, to start the search.
_MAX_OPEN_CELLS = 20_000  # With more, the bounds are too wide to exclude anything, and only the samples count.
_SAMPLES = 3  # Generic values of the other arguments, at which the two sides of a switch are compared.
_MIN_JUMP = 1e-12  # Relative. A smaller change across a switch is rounding.
_BESIDE_IN_FLOATS = 16  # A place that is written in two ways may differ by a few floats.


def jumps_along(statement: Statement, formulas: Sequence[Formula], axis: int) -> Places | None:
    """The inner places at which any of `formulas` jumps, rising. None if a jump may move with anything else."""
    ends = list(statement.domain.values())[axis]
    found = np.zeros(0)
    for formula in formulas:
        residual = statement.sampled(formula)
        modes = [feature for feature in features_of(residual) if feature.may_jump]
        if any(mode.reads != (axis,) and (axis in mode.reads or not mode.is_data) for mode in modes):
            return None
        for mode in (mode for mode in modes if mode.reads == (axis,)):
            places = _changes(mode, _cells_with_changes(mode, ends))
            found = np.union1d(found, places[_jumps_at(statement, residual, axis, places)])
    gaps = beside(found, ends)
    is_distinct = np.diff(found, prepend=ends[0]) > gaps
    return found[is_distinct & (found + gaps < ends[1])]


def beside(places: Places, ends: tuple[float, float]) -> Places:
    """A distance from each place at which a formula has its one-sided limit."""
    return _BESIDE_IN_FLOATS * np.spacing(
        abs(places) + np.ptp(ends) if np.isfinite(ends).all() else abs(places) + PROBES[0]
    )


def _probes(ends: tuple[float, float]) -> Places:
    if np.isfinite(ends).all():
        return np.linspace(*ends, _EVEN_PROBES)
    anchor = anchors_of(np.array([ends]))
    return np.unique([anchor + outward * PROBES for outward in OUTWARD[np.isinf(ends)]])


def _cells_with_changes(mode: Feature, ends: tuple[float, float]) -> Cells:
    """Cells as narrow as rounding, outside which a switch's mode is constant, by interval branch and bound.

    Samples alone would miss a thin layer such as abs(x - a) < w, whose one test changes twice between two of them.
    """

    def ranges(values: np.ndarray) -> Interval:
        return Interval(values.min(axis=1, keepdims=True), values.max(axis=1, keepdims=True))

    probes = _probes(ends)
    cells = np.column_stack([probes[:-1], probes[1:]])
    narrowest = [cells[:0]]
    while len(cells):
        bounds = mode.enclosure([cells], ranges) if len(cells) <= _MAX_OPEN_CELLS else ranges(mode([cells]))
        cells = cells[(bounds.low < bounds.high).any(axis=(1, 2))]
        if len(cells) > 2 * _MAX_OPEN_CELLS:
            raise ValueError(f"A function that is differentiated jumps at more than {_MAX_OPEN_CELLS:,} places.")
        middles = cells.mean(axis=1)
        is_narrowest = np.ptp(cells, axis=1) <= beside(middles, ends)
        narrowest.append(cells[is_narrowest])
        low, high = cells[~is_narrowest].T
        middles = middles[~is_narrowest]
        cells = np.column_stack([np.append(low, middles), np.append(middles, high)])
    return np.concatenate(narrowest)


def _changes(mode: Feature, cells: Cells) -> Places:
    """The first float after each change of any entry of a switch's mode between the ends of a cell."""
    if not len(cells):
        return np.zeros(0)
    values = np.nan_to_num(mode([cells]))
    changed, entries = np.nonzero(values[:, 0] != values[:, 1])
    if not len(changed):
        return np.zeros(0)

    def has_changed(places: Places) -> np.ndarray:
        return np.nan_to_num(mode([places]))[np.arange(len(places)), entries] != values[changed, 0, entries]

    return bisect(has_changed, cells[changed, 0], cells[changed, 1])[1]


def _jumps_at(statement: Statement, residual: PointwiseResidual, axis: int, places: Places) -> np.ndarray:
    """Whether a formula differs between the two sides of each place, for generic values of all else."""
    ranges = [finite_part(ends) for ends in statement.domain.values()]
    fractions = golden_fractions(_SAMPLES * (len(ranges) + len(residual.terms))).reshape(_SAMPLES, -1).T[:, :, None]
    coordinates = [low + (high - low) * own for (low, high), own in zip(ranges, fractions, strict=False)]
    gaps = beside(places, list(statement.domain.values())[axis])
    sides = []
    for side in (places - gaps, places + gaps):
        coordinates[axis] = side
        sides.append(np.broadcast_to(residual(coordinates, fractions[len(ranges) :]), (_SAMPLES, len(places))))
    return np.any(abs(sides[1] - sides[0]) > _MIN_JUMP * np.fmax(*np.abs(sides)), axis=0)
