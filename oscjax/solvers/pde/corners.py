"""Corner singularities: places where the conditions are incompatible, near which the tolerance is not claimed.

A corner is a row of coordinates, with NaN along an axis that it spans, as an edge of a cube does.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
from jaxtyping import Float

from oscjax.core.arrays import TINY, finite_or_zero
from oscjax.equations.analysis.pointwise import PointwiseResidual, Values
from oscjax.equations.analysis.structure import fixed_coordinates
from oscjax.numerics.newton import gauss_newton_step
from oscjax.numerics.sampling import golden_fractions
from oscjax.solvers.pde.box import BoxProblem
from oscjax.solvers.pde.tensor import replaced

Corners: TypeAlias = Float[np.ndarray, "corners axes"]
_Corner: TypeAlias = tuple[tuple[int, float], ...]  # Its fixed axes, rising, each with its coordinate.

REGION_REACH = 1 / 128  # Of each axis: under a pixel or two of a figure, yet wide enough to be affordable.

_FRACTIONS = golden_fractions(33)  # Of an axis: where data are sampled.
_FRACTIONS_ROLL = 5  # Shifts them from one axis to the next, so that the samples do not lie on a diagonal.
_EDGE_SAMPLES = 7  # Points along an edge at which its faces' conditions are compared.
_NUDGE_IN_FLOATS = 8  # How far beside a face or a switch the data are read, so as to get their one-sided limit.

_NEGLIGIBLE_SHARE = 0.4  # Of the local tolerance: a smaller mismatch needs no region.
_MIN_MISMATCH = 1e-12  # Relative. A smaller one may be the rounding of the user's formulas.
_SLOPE_SLACK = 1e3  # A mismatch in slope is a weaker singularity, and may be this many times larger.
_FIT_ROUNDING = 1e-14  # Of the largest fitted derivative.
_LINEAR_ITERATIONS = 2  # One to fit, and one to read what is left.
_NONLINEAR_ITERATIONS = 12
_MAX_SMOOTH_SLOPE = 1e4  # In magnitudes for each length of the axis: steeper data are taken to jump.


class _Derivative(NamedTuple):
    """A derivative of an unknown at one point."""

    unknown: int
    orders: tuple[int, ...]
    point: tuple[float, ...]


class _ConditionAtEdge(NamedTuple):
    """A condition where its face meets another. Its data are read at `point`, and `tangent` is the other's axis."""

    condition: PointwiseResidual
    tangent: int
    point: Float[np.ndarray, " axes"]
    derivatives: list[_Derivative]


class _Constraint(NamedTuple):
    """One linearised equation for the derivatives at an edge, and the factor on the mismatch that it may have."""

    residual: float
    partials: dict[_Derivative, float]
    slack: float


def find_corners(problem: BoxProblem, switches: Sequence[Float[np.ndarray, " _"]], local_tol: float) -> Corners:
    """Where two faces' conditions cannot both hold, or the data on one face jump at one of `switches`.

    Slopes that disagree count only with two or more axes of space; with one, the mesh can afford to resolve them.
    """
    with_slopes = len(problem.space_axes) > 1
    found = {
        *_incompatible_edges(problem, local_tol, with_slopes),
        *_jumps_on_faces(problem, switches, with_slopes),
        *_algebraic_corners(problem, switches),
    }
    corners = np.full((len(found), len(problem.axes)), np.nan)
    for row, corner in zip(corners, sorted(found), strict=True):
        for axis, coordinate in corner:
            row[axis] = coordinate
    return corners


def no_corners(problem: BoxProblem) -> Corners:
    """For a method that claims its error all over the box."""
    return np.zeros((0, len(problem.axes)))


def corner_regions(problem: BoxProblem, corners: Corners) -> Float[np.ndarray, "corners axes 2"]:
    """The low and high ends of the box round each corner."""
    low, high = problem.bounds.T
    reaches = REGION_REACH * problem.lengths
    return np.stack([np.fmax(corners - reaches, low), np.fmin(corners + reaches, high)], axis=-1)


def _corner(*places: tuple[int, float]) -> _Corner:
    return tuple(sorted(places))


def _algebraic_corners(problem: BoxProblem, switches: Sequence[Float[np.ndarray, " _"]]) -> Iterator[_Corner]:
    """An unknown with no time derivative, such as a flux, may jump at the start on any face or switch."""
    if problem.time_axis is None or problem.orders[:, problem.time].all():
        return
    for axis in problem.space_axes:
        for place in (*problem.condition_places(axis), *switches[axis]):
            yield _corner((axis, place), (problem.time, problem.origin[problem.time]))


def _incompatible_edges(problem: BoxProblem, local_tol: float, with_slopes: bool) -> Iterator[_Corner]:
    negligible = max(_NEGLIGIBLE_SHARE * local_tol, _MIN_MISMATCH) * _data_magnitudes(problem)
    fractions = _FRACTIONS[:_EDGE_SAMPLES] if len(problem.axes) > 2 else _FRACTIONS[:1]
    for first, second in itertools.combinations(range(len(problem.axes)), 2):
        for fraction in fractions:
            base = problem.bounds[:, 0] + fraction * problem.lengths
            conditions = [
                *_conditions_at_edges(problem, first, second, base),
                *_conditions_at_edges(problem, second, first, base),
            ]
            for derivative in _overdetermined(problem, conditions, with_slopes, negligible):
                yield _corner((first, derivative.point[first]), (second, derivative.point[second]))


def _data_magnitudes(problem: BoxProblem) -> Float[np.ndarray, " unknowns"]:
    """The magnitude that the conditions alone give each unknown."""
    points = [
        low + (high - low) * np.roll(_FRACTIONS, _FRACTIONS_ROLL * axis)
        for axis, (low, high) in enumerate(problem.bounds)
    ]
    magnitudes = np.zeros(len(problem.names))
    for condition in itertools.chain(*problem.conditions):
        zeros = [0.0] * len(condition.terms)
        partials = zip(condition.terms, condition.partials(points, zeros), strict=True)
        sensitivity = sum(abs(partial) / np.prod(problem.lengths**term.orders) for term, partial in partials)
        magnitude = finite_or_zero(np.abs(condition(points, zeros) / sensitivity)).max()
        np.maximum.at(magnitudes, list(condition.unknowns), magnitude)
    return magnitudes


def _conditions_at_edges(
    problem: BoxProblem, normal: int, tangent: int, base: Float[np.ndarray, " axes"]
) -> Iterator[_ConditionAtEdge]:
    """The conditions on the faces of `normal`, at each face of `tangent`. A third coordinate is that of `base`."""
    for condition, place in itertools.product(problem.conditions[normal], problem.condition_places(tangent)):
        on_edge = replaced(base.tolist(), tangent, place)
        derivatives = []
        for term in condition.terms:
            point = tuple(x if fixed is None else fixed for x, fixed in zip(on_edge, term.point, strict=True))
            derivatives.append(_Derivative(term.unknown, term.orders, point))
        inward = 1 if place < problem.bounds[tangent, 1] else -1
        nudged = place + inward * _NUDGE_IN_FLOATS * problem.float_spacing(tangent)
        yield _ConditionAtEdge(condition, tangent, np.array(replaced(on_edge, tangent, nudged)), derivatives)


def _overdetermined(
    problem: BoxProblem,
    conditions: Sequence[_ConditionAtEdge],
    with_slopes: bool,
    negligible: Float[np.ndarray, " unknowns"],
) -> Iterator[_Derivative]:
    """Fits the derivatives at the edges to `conditions` by Gauss-Newton, and yields those of conditions left unmet."""
    if not conditions:
        return
    is_linear = all(at_edge.condition.is_linear for at_edge in conditions)
    values: dict[_Derivative, float] = {}
    for _ in range(_LINEAR_ITERATIONS if is_linear else _NONLINEAR_ITERATIONS):
        constraints = [row for at_edge in conditions for row in _constraints(at_edge, values, with_slopes)]
        derivatives = list(dict.fromkeys(derivative for row in constraints for derivative in row.partials))
        units = np.array([1 / np.prod(problem.lengths**derivative.orders) for derivative in derivatives])
        jacobian = np.array([[row.partials.get(derivative, 0.0) for derivative in derivatives] for row in constraints])
        residuals = np.array([row.residual for row in constraints])
        row_scales = np.abs(jacobian * units).sum(axis=1) + TINY
        step = gauss_newton_step(jacobian * units, finite_or_zero(residuals), row_scales) * units
        fitted = np.array([values.get(derivative, 0.0) for derivative in derivatives]) + step
        values = dict(zip(derivatives, fitted, strict=True))

    rounding = _FIT_ROUNDING * np.abs(fitted / units).max()
    for mismatch, row in zip(np.abs(residuals) / row_scales, constraints, strict=True):
        for derivative in row.partials:
            if not mismatch <= row.slack * (negligible[derivative.unknown] + rounding):
                yield derivative


def _constraints(
    at_edge: _ConditionAtEdge, values: dict[_Derivative, float], with_slopes: bool
) -> Iterator[_Constraint]:
    """The condition itself and, `with_slopes`, its derivative along its face."""
    condition, tangent, point, derivatives = at_edge
    arguments = [values.get(derivative, 0.0) for derivative in derivatives]
    partials = condition.partials(point, arguments)
    yield _Constraint(condition(point, arguments), dict(zip(derivatives, partials, strict=True)), 1.0)
    if with_slopes:
        slopes = [own._replace(orders=replaced(own.orders, tangent, own.orders[tangent] + 1)) for own in derivatives]
        through_terms = np.dot(partials, [values.get(slope, 0.0) for slope in slopes])
        total_derivative = condition.axis_partials(point, arguments)[tangent] + through_terms
        yield _Constraint(total_derivative, dict(zip(slopes, partials, strict=True)), _SLOPE_SLACK)


def _jumps_on_faces(
    problem: BoxProblem, switches: Sequence[Float[np.ndarray, " _"]], with_slopes: bool
) -> Iterator[_Corner]:
    for normal, tangent in itertools.permutations(range(len(problem.axes)), 2):
        for condition in problem.conditions[normal]:
            jumps = _discontinuities(problem, condition, tangent, switches[tangent], with_slopes)
            for jump, face in itertools.product(jumps, fixed_coordinates(condition.terms, normal)):
                yield _corner((normal, face), (tangent, jump))


def _discontinuities(
    problem: BoxProblem, condition: PointwiseResidual, axis: int, switches: Float[np.ndarray, " _"], with_slopes: bool
) -> list[float]:
    """Those of `switches` at which a condition's data or coefficients jump along `axis`, or their slopes do."""
    if not len(switches):
        return []
    nudge = _NUDGE_IN_FLOATS * problem.float_spacing(axis)
    spread = np.linspace(problem.bounds[axis, 0], problem.bounds[axis, 1], len(_FRACTIONS))
    line = np.r_[switches - nudge, switches + nudge, spread]
    points: list[Values] = [low + (high - low) * _FRACTIONS for low, high in problem.bounds]
    points[axis] = line[:, None]

    term_count = len(condition.terms)
    samples = []
    for arguments in (np.zeros(term_count), 1 + _FRACTIONS[:term_count]):  # The data; and with the coefficients.
        samples.append(condition(points, arguments))
        if with_slopes:
            samples.append(condition.axis_partials(points, arguments)[axis])

    smooth_change = _MIN_MISMATCH + _MAX_SMOOTH_SLOPE * nudge / problem.lengths[axis]
    jumps = np.zeros(len(switches), bool)
    for sample in samples:
        values = finite_or_zero(np.broadcast_to(sample, (len(line), len(_FRACTIONS))))
        before, after, _ = np.split(values, [len(switches), 2 * len(switches)])
        jumps |= np.abs(after - before).max(axis=1) > smooth_change * np.abs(values).max()
    return switches[jumps].tolist()
