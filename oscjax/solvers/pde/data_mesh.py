"""The coarsest meshes on which no switch or narrow feature of a problem's data falls between collocation points."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from oscjax.core.errors import ConvergenceError
from oscjax.equations.analysis.features import Feature, features_of
from oscjax.equations.analysis.switches import Kind
from oscjax.numerics.bisection import bisect
from oscjax.solvers.pde.box import BoxProblem
from oscjax.solvers.pde.mesh import AxisMesh, fixed_mesh
from oscjax.solvers.pde.narrow_features import (
    FRONT,
    LEAST_SHARE,
    STEEP,
    CellLimits,
    Line,
    front_limits,
    peak_limits,
    search_data,
)

_SWITCH_PROBES = 8193  # Evenly spaced along an axis. Of several changes of one mode between two, only one is found.
_MAX_KNOTS = 64  # A table with more is taken for a sampled function, and only its steep knots get breaks.
_SAME_PLACE = 1e-13  # Of an axis...
_SAME_PLACE_IN_FLOATS = 16  # ...plus this: switches that are closer are one, written in two ways.
_MIN_WIDTH_IN_SLACKS = 100  # The narrowest element, as a multiple of that distance.
_LATTICE_BOXES = {1: 32, 2: 32, 3: 16}  # By the number of axes read: along each, where the search starts.
_NARROW_CELL = 1 / 8  # Of an axis. In a wider cell, an error of quadrature shows in the tails.
_MAX_ELEMENTS = 20_000  # Along one axis, or time steps: more are beyond the limit on work.


class NarrowPlace(NamedTuple):
    """Where a feature of the data is narrowest: along which axis, how wide it is, and how many elements that adds."""

    point: dict[int, float]
    axis: int
    width: float
    elements: int


class DataMeshes(NamedTuple):
    """What a look at the equations and conditions found. The first three fields have an entry for each axis.

    Attributes:
        switches: The coordinates at which the data switch.
        permanent: The mesh for the equations and the boundary conditions. Its breaks are fixed.
        initial: That mesh, refined for the initial conditions.
        watched: The features whose effect `defects` checks in each solution: those of the unknowns, and those of the
            data that are narrow in space or have a front without a break.
        narrowest: The feature of the data that needs the most elements, if any needs more than one.
        has_curved_switch: Whether the data switch along a curve.
    """

    switches: tuple[Line, ...]
    permanent: tuple[AxisMesh, ...]
    initial: tuple[AxisMesh, ...]
    watched: tuple[Feature, ...]
    narrowest: NarrowPlace | None
    has_curved_switch: bool


class _AxisSwitches(NamedTuple):
    """Along one axis: where there must be breaks, and both ends of the bracket round every change of a mode.

    `has_table` is set if some changes got no break, being the many knots of a table.
    """

    places: Line
    brackets: Line
    has_table: bool


class _DataFeature(NamedTuple):
    """A feature of the data, the limits that it sets, and whether it has a front that may lack a break."""

    feature: Feature
    limits: CellLimits
    has_front: bool


def data_meshes(problem: BoxProblem, with_initial_data: bool = True, max_knots: int = _MAX_KNOTS) -> DataMeshes:
    """Looks over `problem`. Raises `ConvergenceError` if its data alone need too many elements.

    A table with up to `max_knots` gets a break at each.
    """
    axes = range(len(problem.axes))
    lasting = [own for residual in (*problem.equations, *problem.boundary_conditions) for own in features_of(residual)]
    initial_conditions = problem.initial_conditions if with_initial_data else ()
    at_start = [own for residual in initial_conditions for own in features_of(residual)]
    switches = [_switches_along(problem, [*lasting, *at_start], axis, max_knots) for axis in axes]
    lasting_data = _examined(problem, lasting, switches)
    initial_data = _examined(problem, at_start, switches)

    coarsest = [
        fixed_mesh(np.r_[problem.bounds[axis], origin, switches[axis].places] - origin)
        for axis, origin in enumerate(problem.origin)
    ]
    permanent = [fixed_mesh(_graded(problem, coarsest[axis], axis, lasting_data).breaks) for axis in axes]
    sharp = [data.feature for data in lasting_data if data.has_front or _is_narrow_in_space(problem, data)]
    all_data = [*lasting_data, *initial_data]
    all_fronts = [data.feature for data in all_data if data.has_front]
    meshes = DataMeshes(
        switches=tuple(own.places for own in switches),
        permanent=tuple(permanent),
        initial=tuple(_graded(problem, permanent[axis], axis, initial_data) for axis in axes),
        watched=(*sharp, *(feature for feature in lasting if not feature.is_data)),
        narrowest=_narrowest(problem, coarsest, all_data),
        has_curved_switch=any(front.switch is not None for front in all_fronts),
    )
    if meshes.narrowest and meshes.narrowest.elements > _MAX_ELEMENTS:
        raise ConvergenceError(f"The mesh would need too many elements. {narrow_text(problem, meshes.narrowest)}")
    return meshes


def narrow_text(problem: BoxProblem, place: NarrowPlace) -> str:
    """A sentence on a narrow feature, for an error's message."""
    return (
        f"The data have a narrow feature, as at {problem.point_text(place.point)}, where it is about {place.width:.1g} "
        f"wide along {problem.axes[place.axis]}: widen it, or choose coordinates in which it lies along an axis."
    )


# ---- Switches along one axis


def _slack(problem: BoxProblem, axis: int) -> float:
    return _SAME_PLACE * problem.lengths[axis] + _SAME_PLACE_IN_FLOATS * problem.float_spacing(axis)


def _switches_along(problem: BoxProblem, features: Sequence[Feature], axis: int, max_knots: int) -> _AxisSwitches:
    """Where the modes that depend on `axis` alone change. Each place found guides the search for later ones."""
    low, high = problem.bounds[axis]
    places = np.zeros(0)
    brackets = np.zeros(0)
    has_table = False
    for mode in (feature for feature in features if feature.switch and feature.reads == (axis,)):
        before, after = _brackets_of_changes(mode, np.union1d(np.linspace(low, high, _SWITCH_PROBES), brackets))
        brackets = np.r_[brackets, before, after]
        if mode.switch is Kind.SEARCH and len(before) > max_knots:
            has_table = True
            places = np.union1d(places, _steep_knots(features, axis, before, after))
        else:
            places = np.union1d(places, before)
    slack = _slack(problem, axis)
    is_distinct = np.diff(places, prepend=low) > slack
    is_inner = (places < high - slack) & (abs(places - problem.origin[axis]) > slack)
    return _AxisSwitches(places[is_distinct & is_inner], brackets, has_table)


def _steep_knots(features: Sequence[Feature], axis: int, before: Line, after: Line) -> Line:
    """Of a long table's knots, given by their brackets, those at which its entries change by much of their range."""
    is_steep = np.zeros(len(before), bool)
    for entry in (feature for feature in features if feature.is_stepwise and feature.reads == (axis,)):
        values = entry([np.stack([before, after])])
        is_steep |= (np.abs(values[1] - values[0]) > STEEP * np.ptp(values, axis=(0, 1))).any(axis=1)
    return before[is_steep]


def _brackets_of_changes(mode: Feature, probes: Line) -> tuple[Line, Line]:
    """Neighbouring floats between which some entry of `mode` changes."""
    found = search_data(mode, [probes])
    if found is not None:
        probes = np.union1d(probes, found.leaves.vertices)

    def values(line: Line) -> Float[np.ndarray, "places entries"]:
        return np.nan_to_num(mode([line]))

    at_probes = values(probes)
    starts, entries = np.nonzero(np.diff(at_probes, axis=0))
    levels = at_probes[starts, entries]
    brackets = np.arange(len(starts))
    return bisect(lambda line: values(line)[brackets, entries] != levels, probes[starts], probes[starts + 1])


# ---- Narrow features


def _examined(
    problem: BoxProblem, features: Sequence[Feature], switches: Sequence[_AxisSwitches]
) -> list[_DataFeature]:
    """The limits that each bounded feature of the data sets, other than one whose steps all have breaks."""
    examined = []
    for feature in features:
        axes = feature.reads
        if not feature.is_data or _has_its_breaks(feature, switches):
            continue
        lines = [np.linspace(low, high, _LATTICE_BOXES[len(axes)] + 1) for low, high in problem.bounds[list(axes)]]
        if len(axes) == 1:
            lines = [np.union1d(lines[0], switches[axes[0]].brackets)]
        found = search_data(feature, lines)
        if found is None or not len(found.leaves.entries):
            continue
        breaks = [np.union1d(problem.bounds[axis], switches[axis].places) for axis in axes]
        min_widths = np.array([_MIN_WIDTH_IN_SLACKS * _slack(problem, axis) for axis in axes])
        limits = peak_limits(feature, found, breaks, min_widths)
        if len(axes) == 1:
            limits = CellLimits(*map(np.concatenate, zip(limits, front_limits(found), strict=True)))
        may_lack_break = len(axes) > 1 or switches[axes[0]].has_table
        has_front = may_lack_break and bool((found.relative_spreads > FRONT).any())
        examined.append(_DataFeature(feature, limits, has_front))
    return examined


def _has_its_breaks(feature: Feature, switches: Sequence[_AxisSwitches]) -> bool:
    if len(feature.reads) > 1:
        return False
    return feature.switch is not None or (feature.is_stepwise and not switches[feature.reads[0]].has_table)


def _is_narrow_in_space(problem: BoxProblem, data: _DataFeature) -> bool:
    axes = np.array(data.feature.reads)
    is_narrow = data.limits.widths < _NARROW_CELL * problem.lengths[axes]
    return bool(is_narrow[:, axes != problem.time_axis].any())


def _graded(problem: BoxProblem, mesh: AxisMesh, axis: int, data: Sequence[_DataFeature]) -> AxisMesh:
    """`mesh`, halved until no element is wider than a limit plus its distance from that limit's point.

    The grading keeps a pulse's flank from hiding at the edge of a wide neighbour.
    """
    min_width = _MIN_WIDTH_IN_SLACKS * _slack(problem, axis)
    for feature, limits, _ in data:
        if axis not in feature.reads or not len(limits.points):
            continue
        column = feature.reads.index(axis)
        offsets = limits.points[:, column] - problem.origin[axis]
        while mesh.element_count <= _MAX_ELEMENTS:
            allowed = np.maximum(_allowed_widths(mesh, offsets, limits.widths[:, column]), min_width)
            is_too_wide = mesh.widths > allowed + _slack(problem, axis)
            if not is_too_wide.any():
                break
            mesh = mesh.split(is_too_wide / 2)
    return mesh


def _allowed_widths(mesh: AxisMesh, offsets: Line, widths: Line) -> Float[np.ndarray, " elements"]:
    """For each element, the least over the points of a width plus the point's distance from the element."""
    elements = mesh.elements_at(offsets)
    inside, upward, downward = np.full((3, mesh.element_count), np.inf)
    np.minimum.at(inside, elements, widths)
    np.minimum.at(upward, elements, widths - offsets)
    np.minimum.at(downward, elements, widths + offsets)
    from_below = np.r_[np.inf, np.minimum.accumulate(upward)[:-1]] + mesh.breaks[:-1]
    from_above = np.r_[np.minimum.accumulate(downward[::-1])[::-1][1:], np.inf] - mesh.breaks[1:]
    return np.minimum(inside, np.minimum(from_below, from_above))


def _narrowest(problem: BoxProblem, coarsest: Sequence[AxisMesh], data: Sequence[_DataFeature]) -> NarrowPlace | None:
    places = []
    for own in data:
        if not len(own.limits.points):
            continue
        axes = list(own.feature.reads)
        relative_widths = own.limits.widths / problem.lengths[axes]
        row, column = np.unravel_index(relative_widths.argmin(), relative_widths.shape)
        axis = axes[column]
        point = dict(zip(axes, own.limits.points[row].tolist(), strict=True))
        added = _graded(problem, coarsest[axis], axis, [own]).element_count - coarsest[axis].element_count
        places.append(NarrowPlace(point, axis, own.limits.widths[row, column] * LEAST_SHARE, added))
    return max(places, key=lambda place: place.elements, default=None)
