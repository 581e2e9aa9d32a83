"""The grids on which `search` looks: the first, a finer one, a wider one, and a coarser one to compare with."""

import math
from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Float

from oscjax.core.errors import ConvergenceError
from oscjax.dynamics.eigenvalues import truncation
from oscjax.dynamics.eigenvalues.ends import ModalBox, ModalGrid, StatedCondition
from oscjax.dynamics.eigenvalues.potential import allowed_places, along_line, drift, potentials
from oscjax.dynamics.eigenvalues.statement import EigenProblem
from oscjax.equations.analysis.infinity import OUTWARD
from oscjax.numerics.sampling import golden_fractions
from oscjax.solvers.pde import AxisMesh, Breakdown, cuts_for, data_meshes, fixed_mesh, operators

_POINTS = {1: 24, 2: 18, 3: 14}  # Gauss points in each element, by the number of axes.
_MAX_POINTS = {1: 24, 2: 30, 3: 22}
_ADDED_POINTS = 4  # In each step towards those.
# In the grid to compare with. With several axes it is close, since a pessimistic estimate would cost far more.
_FEWER_POINTS = {1: 5, 2: 2, 3: 2}
_POINTS_PER_MODE = 4.0  # Along the only axis, for eight digits on that grid too.
# Many modes take fewer points each in elements of high degree.
# Not so where the mesh needs many small ones, or where derivatives above the second would lose their digits.
_MANY_MODES = 30
_POINTS_FOR_MANY = 64
_POINTS_PER_MODE_FOR_MANY = 2.5
_DRIFT_PER_ELEMENT = 6.0  # Under convection, a mode's envelope changes by the exponential of this across an element.
_DRIFT_SAMPLES = 9
_MANY_ELEMENTS = 100  # So many, as between the knots of a table, are short, and get half the points.
_MAX_KNOTS = 2000  # Along the only axis, each knot of a table with no more gets a break.
_MAX_SIZE = {1: 50_000, 2: 300_000, 3: 600_000}  # Coefficients of one mode.
_GRADING = 4.0  # The ratio of neighbouring widths in a geometric mesh.
_OUTER_GRADING = 12.0  # The same towards infinity, where a mode that has not yet decayed is very smooth.
_SINGULAR_WIDTH = 0.1  # Of the only axis. A layer that so narrow an element misses is taken for a singular point...
_SINGULAR_CUTS = 3  # ...and gets so many geometric cuts at once.
_LAYER_LENGTHS = 10  # How many decay lengths of a surface mode the element at its end may span.
_MIN_WIDTH_IN_FLOATS = 1e3  # With fewer floats in an element, its nodes cannot be placed.
_MIN_RELATIVE_WIDTH = 1e-40  # Of an axis. Powers of narrower widths would overflow.
_MAX_PHASE_PER_POINT = 2.0  # Radians. A series on so few points misses a mode of that wavenumber altogether.
_POTENTIAL_SAMPLES = {1: 128, 2: 32, 3: 16}  # In each element along each axis.


def first_grid(problem: EigenProblem, box: ModalBox, count: int) -> ModalGrid:
    """One that has breaks where the coefficients switch, misses none of their features, and has room for the modes."""
    meshes = []
    for axis, mesh in enumerate(_data_meshes(box)):
        at_conditions = np.array(box.condition_places(axis)) - box.anchor[axis]
        meshes.append(_with_breaks(mesh, np.r_[at_conditions, _surface_layers(problem, box, axis)]))
    if len(meshes) > 1:
        return _checked(ModalGrid(box, tuple(meshes), _POINTS[len(meshes)]))

    (mesh,) = meshes
    modes = count / len(box.names)
    is_plain = mesh.element_count == 1 and all(isinstance(own, StatedCondition) for own in box.conditions[0])
    if modes >= _MANY_MODES and is_plain and not box.is_open.any() and box.orders.max() <= 2:
        points = _POINTS_FOR_MANY
        elements = modes * _POINTS_PER_MODE_FOR_MANY / points
    else:
        points = _POINTS[1] // 2 if mesh.element_count > _MANY_ELEMENTS else _POINTS[1]
        elements = modes * _POINTS_PER_MODE / points
    return _checked(ModalGrid(box, (_subdivided(mesh, max(elements, _elements_for_drift(problem, box))),), points))


def _elements_for_drift(problem: EigenProblem, box: ModalBox) -> float:
    if box.is_open.any():
        return 0.0
    rates = drift(problem, box.bounds[0, 0] + box.lengths[0] * golden_fractions(_DRIFT_SAMPLES))
    exponent = np.nan_to_num(np.median(np.abs(rates))) * box.lengths[0]
    return min(exponent / _DRIFT_PER_ELEMENT, _MANY_ELEMENTS)


def _subdivided(mesh: AxisMesh, elements: float) -> AxisMesh:
    """With each element cut evenly into its share of so many."""
    counts = np.maximum(np.round(elements * mesh.widths / mesh.length), 1)
    pieces = zip(mesh.breaks[:-1], mesh.widths, counts, strict=True)
    return _with_breaks(
        mesh, np.concatenate([low + width * np.arange(1, count) / count for low, width, count in pieces])
    )


def _data_meshes(box: ModalBox) -> tuple[AxisMesh, ...]:
    try:
        return (data_meshes(box, max_knots=_MAX_KNOTS) if len(box.axes) == 1 else data_meshes(box)).permanent
    except ConvergenceError:
        raise Breakdown("the coefficients vary too quickly for a mesh") from None


def _with_breaks(mesh: AxisMesh, places: np.ndarray) -> AxisMesh:
    """`mesh` with more breaks that are not fixed. Those outside it or right beside one of its own are left out."""
    elements = mesh.elements_at(places)
    clearances = np.minimum(places - mesh.breaks[elements], mesh.breaks[elements + 1] - places)
    floats = np.spacing(np.abs(places))
    breaks = np.union1d(mesh.breaks, places[clearances > _MIN_WIDTH_IN_FLOATS * floats])
    return AxisMesh(breaks, np.isin(breaks, mesh.breaks[mesh.is_fixed]))


def _geometric(first: float, last: float, ratio: float = _GRADING) -> Float[np.ndarray, " places"]:
    """Distances from `first` up to, but without, `last`, in equal ratios of at most `ratio`."""
    steps = math.ceil(math.log(last / first) / math.log(ratio))
    return np.geomspace(first, last, max(steps, 0) + 1)[:-1]


def _surface_layers(problem: EigenProblem, box: ModalBox, axis: int) -> Float[np.ndarray, " offsets"]:
    """Breaks towards each end with a condition such as y' = -κ y, which binds a mode within 1/κ of that end."""
    offsets = [np.zeros(0)]
    conditions = problem.form.conditions
    for condition in box.conditions[axis]:
        if not isinstance(condition, StatedCondition) or len(condition.terms) != 2:
            continue
        lower, higher = condition.terms
        end = lower.point[axis]
        is_at_one_place = lower.unknown == higher.unknown and higher.point[axis] == end
        is_robin = is_at_one_place and higher.orders[axis] == lower.orders[axis] + 1
        if not is_robin or end not in box.bounds[axis]:
            continue
        coefficients = problem.coefficients(conditions, along_line(box.bounds.mean(axis=1), axis, np.array([end])))
        of_lower, of_higher = coefficients[0, condition.number, 0, list(conditions.uses[condition.number])]
        inward = 1 if end == box.bounds[axis, 0] else -1
        width = _LAYER_LENGTHS * inward * (of_higher / of_lower).real
        if 0 < width < box.lengths[axis] / _GRADING:
            offsets.append(end - box.anchor[axis] + inward * _geometric(width, box.lengths[axis]))
    return np.concatenate(offsets)


def _checked(grid: ModalGrid) -> ModalGrid:
    if grid.size > _MAX_SIZE[grid.dimension]:
        raise Breakdown("the mesh would need too many elements")
    return grid


def hidden_wells(problem: EigenProblem, grid: ModalGrid, values: np.ndarray) -> list[Bool[np.ndarray, " elements"]]:
    """The elements in which the potential allows a mode among `values`, but which are too wide to show one.

    No tail would tell of such a mode, if the others live elsewhere.
    """
    samples = _POTENTIAL_SAMPLES[grid.dimension]
    coordinates = grid.space_coordinates([operators.interpolation_nodes(samples)] * grid.dimension)
    marks = [np.zeros(count, bool) for count in grid.element_counts]
    for axis, mesh in enumerate(grid.meshes):
        for potential in potentials(problem, coordinates, axis):
            if potential.height.shape[axis] == 1:
                continue
            depths = np.max(potential.sign * values.real) - potential.height
            wavenumbers = (np.abs(depths) * potential.mass) ** (1 / potential.order)
            by_element = [
                np.moveaxis(own, axis, 0).reshape(len(mesh.widths), samples, -1) for own in (depths, wavenumbers)
            ]
            phases = np.median(by_element[1], axis=1) * mesh.widths[:, None]
            is_too_wide = phases > _MAX_PHASE_PER_POINT * grid.points
            is_allowed = by_element[0].max(axis=1) > 0
            if grid.dimension == 1 and is_too_wide.any():  # A well may even lie between the samples.
                places = allowed_places(problem, np.zeros(1), 0, coordinates[0].ravel(), values)
                is_allowed[mesh.elements_at(places - grid.problem.anchor)] = True
            marks[axis] |= (is_allowed & is_too_wide).any(axis=1)
    return marks


def finer(grid: ModalGrid, tails: Sequence[np.ndarray], threshold: float, marks: Sequence[np.ndarray]) -> ModalGrid:
    """With the elements cut that are marked or have tails above `threshold`. Raises `Breakdown` at the limits."""
    box = grid.problem
    meshes = []
    for axis, (mesh, fractions) in enumerate(zip(grid.meshes, cuts_for(grid, list(tails), threshold), strict=True)):
        fractions = np.where(marks[axis] & (fractions == 0), 0.5, fractions)
        places = [(mesh.breaks[:-1] + mesh.widths / 2)[fractions == 0.5]]
        for element in np.flatnonzero((fractions > 0) & (fractions != 0.5)):
            is_low = fractions[element] < 0.5
            is_singular = grid.dimension == 1 and mesh.widths[element] < _SINGULAR_WIDTH * mesh.length
            distances = mesh.widths[element] * _GRADING ** -np.arange(1.0, 1 + (_SINGULAR_CUTS if is_singular else 1))
            places.append(mesh.breaks[element] + distances if is_low else mesh.breaks[element + 1] - distances)

        floats = np.spacing(np.abs(box.anchor[axis]) + np.abs(mesh.breaks[1:]))
        min_widths = np.maximum(_GRADING**4 * _MIN_WIDTH_IN_FLOATS * floats, _MIN_RELATIVE_WIDTH * mesh.length)
        is_too_narrow = (fractions > 0) & (mesh.widths < min_widths)
        if is_too_narrow.any():
            place = box.anchor[axis] + mesh.breaks[is_too_narrow.argmax()]
            raise Breakdown(f"the modes are singular at {box.point_text({axis: place})}")
        meshes.append(_with_breaks(mesh, np.concatenate(places)))
    return _checked(ModalGrid(box, tuple(meshes), grid.points))


def of_higher_degree(grid: ModalGrid) -> ModalGrid | None:
    """With several axes, this gains digits far more cheaply than cuts do, up to some degree. Beyond it, None."""
    points = grid.points + _ADDED_POINTS
    higher = ModalGrid(grid.problem, grid.meshes, points)
    return higher if points <= _MAX_POINTS[grid.dimension] and higher.size <= _MAX_SIZE[grid.dimension] else None


def wider(grid: ModalGrid, reaches: Float[np.ndarray, "axes 2"]) -> ModalGrid:
    """With the open ends moved out to `reaches`, and geometric elements on the way."""
    old_reaches = truncation.reaches_of(grid.problem)
    box = truncation.with_reaches(grid.problem, reaches)
    meshes = []
    for axis, (old, mesh) in enumerate(zip(grid.meshes, _data_meshes(box), strict=True)):
        places = [old.breaks[~old.is_fixed]]
        for side in np.flatnonzero(reaches[axis] > old_reaches[axis]):
            places.append(OUTWARD[side] * _geometric(old_reaches[axis, side], reaches[axis, side], _OUTER_GRADING))
        meshes.append(_with_breaks(mesh, np.concatenate(places)))
    return _checked(ModalGrid(box, tuple(meshes), grid.points))


def coarser(grid: ModalGrid) -> ModalGrid:
    """One of lower degree, and with the open ends nearer, so that a comparison shows both kinds of error."""
    points = grid.points - _FEWER_POINTS[grid.dimension]
    if not grid.problem.is_open.any():
        return ModalGrid(grid.problem, grid.meshes, points)
    box = truncation.with_reaches(grid.problem, truncation.INNER_SHARE * truncation.reaches_of(grid.problem))
    ends = box.bounds - box.anchor[:, None]
    meshes = [_with_breaks(fixed_mesh(own), mesh.breaks) for own, mesh in zip(ends, grid.meshes, strict=True)]
    return ModalGrid(box, tuple(meshes), points)
