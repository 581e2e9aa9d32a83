"""Errors that no tail shows, because no collocation point lies where they arise.

The *defect* is what is left of an equation when the solution is put into it. It vanishes at the collocation points, and
between them it normally has one size all over a cell and integrates to nearly zero. Two departures from that are
estimated here, and count as a tail does.

- A far larger value is *hidden*: a front has slipped between the outermost point and the cell's edge, or a narrow pulse
  lies between two points. Both solutions of the error estimate may miss it alike.
- An integral that is not zero is an error of quadrature, as in the strength of a narrow source. It acts all over the
  box, so that in a tiny cell it can matter long before it shows in that cell's tail.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from oscjax.equations.analysis.features import Feature
from oscjax.equations.analysis.interval_search import SearchResult, SearchRule, magnitude, overshoot, search
from oscjax.equations.analysis.intervals import Interval
from oscjax.solvers.pde.adaptivity import PerElement, largest, max_by_element
from oscjax.solvers.pde.check_points import ResidualOnSlab
from oscjax.solvers.pde.grid import PerCell, PerUnknown
from oscjax.solvers.pde.narrow_features import FRONT
from oscjax.solvers.pde.slab import Slab
from oscjax.solvers.pde.tensor import replaced

_HIDDEN = 100  # Times a cell's median defect. A smooth defect, or one from a jump between two nodes, stays well below.
_EXTRA_QUADRATURE_POINTS = 4  # One more than the solution itself has, so that this is a third opinion.
_PEAK = 1 / 4  # Of a feature's largest magnitude: a smaller overshoot may be only the error of multilinear arguments.


def _hides_peak(bounds: Interval, sampled: Interval, seen: Interval) -> Bool[np.ndarray, "... entries"]:
    return overshoot(bounds, sampled) > _PEAK * magnitude(seen)


_RULE = SearchRule(_hides_peak, max_boxes=256, max_depth=30)  # Fewer boxes than for the data: it runs at every step.


class HiddenErrors(NamedTuple):
    """Relative errors, by what would uncover them: a shorter step, or cutting an element."""

    in_time: float
    in_space: PerElement

    @property
    def largest(self) -> float:
        """Of them all."""
        return max(self.in_time, largest(self.in_space))


class _HiddenAlong(NamedTuple):
    """For each cell of a residual's free axes, the error that is hidden between the points along one of them."""

    axis: int
    errors: Float[np.ndarray, "*free_elements"]


def hidden_errors(watched: Sequence[Feature], slab: Slab, scales: PerUnknown, weights: PerCell) -> HiddenErrors:
    """The effect of the hidden defects of those equations and conditions that have `watched` features."""
    problem = slab.grid.problem
    by_axis = np.zeros((len(problem.axes), *slab.grid.element_counts))
    for residual in dict.fromkeys(feature.residual for feature in watched):
        on_slab = ResidualOnSlab(residual, slab, scales)
        for axis, errors in _hidden_in(on_slab, [feature for feature in watched if feature.residual is residual]):
            by_axis[axis] = np.maximum(by_axis[axis], on_slab.in_space(errors) * weights)
    in_space = [max_by_element(by_axis[axis], direction) for direction, axis in enumerate(problem.space_axes)]
    return HiddenErrors(0.0 if problem.time_axis is None else float(by_axis[problem.time].max()), in_space)


def _hidden_in(on_slab: ResidualOnSlab, features: Sequence[Feature]) -> Iterator[_HiddenAlong]:
    """The defect itself is computed only if some feature has a front, which spares smooth problems its cost."""
    has_front = any(feature.is_data for feature in features)
    of_unknowns = [feature for feature in features if not feature.is_data]
    reads = sorted({index for feature in of_unknowns for index in feature.reads})
    arguments = dict(zip(reads, on_slab.at_checks(reads), strict=True))
    for feature in of_unknowns:
        found = search(feature, [arguments[index] for index in feature.reads], _RULE, FRONT)
        if found is None:
            continue
        has_front |= bool((found.relative_spreads > FRONT).any())
        if _is_hidden_peak(found).any():
            yield from _peak_errors(on_slab, feature)
    if has_front:
        for axis in on_slab.axes:
            yield _HiddenAlong(axis, _errors_on_lines(on_slab, axis))
            if axis != on_slab.slab.grid.problem.time_axis:
                yield _HiddenAlong(axis, _quadrature_errors(on_slab, axis))


def _errors_on_lines(on_slab: ResidualOnSlab, axis: int) -> Float[np.ndarray, "*free_elements"]:
    """From the defect at the checks along `axis`, on the lines that pass through the nodes of the other axes."""
    along = on_slab.axes[axis]
    lines = {other: own.nodes for other, own in on_slab.axes.items()} | {axis: along.checks}
    arguments = on_slab.arguments(lines)
    defects = np.abs(on_slab.defects(arguments)) / on_slab.coefficient_growth(arguments[: on_slab.residual.axes])
    counts = [own.mesh.element_count for own in on_slab.axes.values()]
    position = list(on_slab.axes).index(axis)
    by_cell = _lines_by_cell(defects, counts, position)

    visible = np.median(by_cell[..., along.is_interior], axis=-1).max(axis=-1)
    hidden = np.where(by_cell > _HIDDEN * visible[..., None, None], by_cell, 0).mean(axis=-2)
    responses = on_slab.sheet_response(axis, along.thicknesses)
    response_shape = (*replaced([1] * len(counts), position, counts[position]), -1)
    return (hidden * responses.reshape(response_shape)).max(axis=-1)


def _quadrature_errors(on_slab: ResidualOnSlab, axis: int) -> Float[np.ndarray, "*free_elements"]:
    """From the change in each cell's integral of the defect when the rule along `axis` gets more points.

    Each element along `axis` is given the sum over its cells.
    """
    counts = {other: own.points for other, own in on_slab.axes.items()}
    finer_counts = counts | {axis: counts[axis] + _EXTRA_QUADRATURE_POINTS}
    changes = on_slab.cell_shares(finer_counts) - on_slab.cell_shares(counts)
    others = tuple(position for position, other in enumerate(on_slab.axes) if other != axis)
    totals = np.abs(changes).sum(axis=others, keepdims=True)
    return np.broadcast_to(totals, changes.shape) * on_slab.response(on_slab.extents)


def _lines_by_cell(values: np.ndarray, counts: list[int], position: int) -> Float[np.ndarray, "*elements lines points"]:
    """Groups a lattice by cells, and each cell's values into lines along the axis at `position`."""
    per_element = [length // count for length, count in zip(values.shape, counts, strict=True)]
    interleaved = values.reshape(np.column_stack([counts, per_element]).ravel())
    element_axes = range(0, 2 * len(counts), 2)
    across = [2 * other + 1 for other in range(len(counts)) if other != position]
    return interleaved.transpose(*element_axes, *across, 2 * position + 1).reshape(*counts, -1, per_element[position])


def has_hidden_peak(feature: Feature, arguments: Sequence[np.ndarray]) -> bool:
    """Whether `feature` peaks between the points of a lattice, on which its residual has these `arguments`."""
    found = search(feature, [arguments[index] for index in feature.reads], _RULE, FRONT)
    return found is not None and bool(_is_hidden_peak(found).any())


def _is_hidden_peak(found: SearchResult) -> Bool[np.ndarray, " leaves"]:
    """Whether a leaf is on a peak that the vertices of the lattice's own box do not show."""
    leaves = found.leaves
    height = magnitude(Interval(found.low, found.high))[leaves.entries]
    sampled = Interval(leaves.values.min(axis=1), leaves.values.max(axis=1))
    return overshoot(sampled, Interval(leaves.root_low, leaves.root_high)) > _PEAK * height


def _peak_errors(on_slab: ResidualOnSlab, feature: Feature) -> Iterator[_HiddenAlong]:
    """Searches again with all arguments carried along, to learn what the hidden peaks do to the residual.

    Each leaf counts as a sheet across the axis along which the feature changes most.
    """
    arguments = on_slab.at_checks()
    found = search(feature, [arguments[index] for index in feature.reads], _RULE, FRONT, carried=arguments)
    assert found is not None
    leaves = found.leaves.where(_is_hidden_peak(found))
    at_vertices = np.moveaxis(leaves.vertices[..., len(feature.reads) :], -1, 0)
    defects = np.ptp(on_slab.defects(list(at_vertices)), axis=1)

    dimension = len(on_slab.axes)
    values = leaves.values.reshape(-1, *[2] * dimension)
    changes = [np.abs(np.diff(values, axis=1 + own)).reshape(len(values), -1).sum(axis=1) for own in range(dimension)]
    steepest = np.argmax(changes, axis=0)
    for position, (axis, along) in enumerate(on_slab.axes.items()):
        thicknesses = np.diff(along.checks)[leaves.roots[:, position]] * 0.5**leaves.depths
        effects = np.where(steepest == position, defects * on_slab.sheet_response(axis, thicknesses), 0)
        errors = np.zeros([own.mesh.element_count for own in on_slab.axes.values()])
        np.maximum.at(errors, on_slab.cells_of(leaves.roots), effects)
        yield _HiddenAlong(axis, errors)
