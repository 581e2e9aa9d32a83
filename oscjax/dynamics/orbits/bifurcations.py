"""Finding, naming and locating the bifurcations on a branch, by test functions (Kuznetsov, section 10.2).

| Between two points | Kind |
|---|---|
| A real multiplier passes 1, or an eigenvalue 0, and the parameter turns back | fold |
| One of those two happens without the other | branch |
| A multiplier passes -1 | period_doubling |
| A complex pair leaves the unit circle, or crosses the imaginary axis | torus, or hopf |

Two that lie within one step would cancel. So first, points are added wherever a test function dips towards zero.
"""

import contextlib
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
from jaxtyping import Float

from oscjax.core.arrays import EPS
from oscjax.core.errors import ConvergenceError
from oscjax.dynamics.orbits.points import CORNER_PROBE, BranchPoint, Row
from oscjax.numerics.continuation import ROOT_TOLERANCE, Arc, Place
from oscjax.solvers import first_hidden_root

BranchArc: TypeAlias = Arc[BranchPoint]
Test: TypeAlias = Callable[[BranchPoint], float]

_TEST_NOISE = 1e-12  # A test function that only touches zero comes this close.
_TEST_ROUNDING = 1e-14
_MAX_DIP_PASSES = 12  # Successive parabolic interpolation reaches the bottom of a dip in about half as many.
_MIN_DIP_LENGTH = 1e-9
_FLAT_SLOPE = 1e-9  # Of the parameter's scale. Along a canard, the parameter changes by less than its rounding error.
_REAL_ANGLE = 1e-6  # A multiplier or an eigenvalue that is this near to the real axis is real.
_SAME_LENGTH = 1e-6

# At a branch point Newton's method is singular, so the parameter is interpolated from points that keep clear of it.
# They are at these multiples of a share of the step. Where the branch turns, its two sides are alike, so one will do.
_STENCIL_SHARES = (1e-2, 1e-3, 1e-4)  # The last is for the edges of a tongue that is far narrower than a step.
_CROSSING_STENCIL = (-1, 1, -3, 3, -5)
_TURNING_STENCIL = (-2, -3, -4, -5, -6)
# Both are shares of the parameter's scale.
_GOOD_STENCIL_ERROR = 1e-10
_MAX_STENCIL_ERROR = 1e-7


class Located(NamedTuple):
    """A bifurcation.

    Attributes:
        kind: One of those in the table above.
        row: The solution there. Its `error` is that of the parameter, and is absolute.
        place: A point of the branch at it, or close by.
        shift: How far along the tangent from that point it lies.
    """

    kind: str
    row: Row
    place: Place[BranchPoint]
    shift: float = 0.0

    @property
    def length(self) -> float:
        """Its pseudo-arclength in its step."""
        return self.place.length + self.shift


def _unit_test(point: BranchPoint) -> float:
    return point.spectrum.unit_test


def _flip_test(point: BranchPoint) -> float:
    return point.spectrum.flip_test


def _slope(point: BranchPoint) -> float:
    return point.slope


def _changes_sign(arc: BranchArc, test: Test) -> bool:
    before = test(arc.start.point)
    after = test(arc.end.point)
    return (before > 0) != (after > 0) and max(abs(before), abs(after)) > _TEST_NOISE


def _is_flat(arc: BranchArc) -> bool:
    return min(abs(arc.start.point.slope), abs(arc.end.point.slope)) < _FLAT_SLOPE * arc.origin.metric.parameter_scale


def meets_parent(arc: BranchArc) -> bool:
    """Whether the branch turns without a change of stability: the tip of a pitchfork, seen from one of its prongs."""
    return arc.turns and not _is_flat(arc) and not _changes_sign(arc, _unit_test)


def scanned(arcs: Sequence[BranchArc]) -> tuple[list[BranchArc], list[Located]]:
    """The arcs of a branch, split at their bifurcations; and those bifurcations, in order."""
    pieces = []
    found = []
    for arc in _with_dips_split(list(arcs)):
        rest = arc
        for located in sorted(_bifurcations_in(arc), key=lambda located: located.place.length):
            found.append(located)
            if rest.start.length < located.place.length < rest.end.length:
                piece, rest = rest.split(located.place)
                pieces.append(piece)
        pieces.append(rest)
    return pieces, found


def _with_dips_split(arcs: list[BranchArc]) -> list[BranchArc]:
    """Adds a point at the vertex of each parabola through three values of a test function that may reach zero."""
    for _ in range(_MAX_DIP_PASSES):
        tests = np.array([_tests_of(point) for point in [arcs[0].start.point, *(arc.end.point for arc in arcs)]])
        signs = np.sign(tests)
        is_dip = (abs(tests[1:-1]) <= np.minimum(abs(tests[:-2]), abs(tests[2:]))) & (abs(tests[1:-1]) > _TEST_NOISE)
        is_dip &= (signs[:-2] == signs[1:-1]) & (signs[2:] == signs[1:-1])
        vertices = {}
        for index in np.flatnonzero(is_dip.any(axis=1)):
            first, second = arcs[index : index + 2]
            if first.turns or second.turns:  # At the tip of a pitchfork, the unit test only touches zero.
                continue
            total = first.length + second.length
            values = tests[index : index + 3, is_dip[index]]
            fractions = np.array([0, first.length / total, 1])
            fraction = first_hidden_root(fractions, values, np.ones(values.shape, bool)).min()
            beyond_middle = fraction * total - first.length
            if fraction < 1 and abs(beyond_middle) > _MIN_DIP_LENGTH:
                side = int(beyond_middle > 0)
                vertices[index + side] = (second.start if side else first.end).length + beyond_middle

        count = len(arcs)
        for index in sorted(vertices, reverse=True):
            arcs[index : index + 1] = _split_at(arcs[index], vertices[index])
        if len(arcs) == count:
            break
    return arcs


def _split_at(arc: BranchArc, length: float) -> Sequence[BranchArc]:
    step = arc.origin.step(length)
    if step is None or min(abs(_unit_test(step[0])), abs(_flip_test(step[0]))) <= _TEST_NOISE:
        return [arc]
    return arc.split(Place(length, step[0]))


def _tests_of(point: BranchPoint) -> Float[np.ndarray, " tests"]:
    """The test functions, with each mode's rate of growth as one more. A neutral mode gives zero."""
    spectrum = point.spectrum
    growth = np.where(abs(spectrum.exponents.real) > spectrum.margins, np.tanh(spectrum.exponents.real), 0)
    return np.append([spectrum.unit_test, spectrum.flip_test], growth)


def _bifurcations_in(arc: BranchArc) -> list[Located]:
    found = []
    passes_one = _changes_sign(arc, _unit_test)
    if passes_one and (arc.turns or _is_flat(arc)):
        found.append(_regular(arc, "fold", _unit_test if _is_flat(arc) else _slope))
    elif passes_one:
        found.append(_branch_point(arc, _unit_test, _CROSSING_STENCIL))
    elif meets_parent(arc):
        found.append(_branch_point(arc, _slope, _TURNING_STENCIL))
    if _changes_sign(arc, _flip_test):
        found.append(_regular(arc, "period_doubling", _flip_test))

    fewest, most = sorted(place.point.spectrum.unstable_count for place in (arc.start, arc.end))
    if most - fewest > passes_one + _changes_sign(arc, _flip_test):
        for mode in range(fewest, most):
            located = _crossing_of_mode(arc, mode)
            if all(abs(located.length - other.length) > _SAME_LENGTH for other in found):
                found.append(located)
    return found


def _crossing_of_mode(arc: BranchArc, mode: int) -> Located:
    """Where the mode with this rank in growth turns unstable. A pair does so together, as symmetric modes may."""
    stabler = min(arc.start, arc.end, key=lambda place: place.point.spectrum.exponents[mode].real)
    was_neutral = stabler.point.spectrum.exponents[mode].real >= -stabler.point.spectrum.margins[mode]

    def growth(point: BranchPoint) -> float:
        return point.spectrum.exponents[mode].real - was_neutral * point.spectrum.margins[mode]

    located = _regular(arc, "branch", growth)
    if was_neutral and abs(located.place.length - stabler.length) < _SAME_LENGTH:  # It may lie at that very point.
        error = located.row.error + abs(located.row.parameter - stabler.point.parameter)
        located = located._replace(row=located.row._replace(error=error))
    angle = abs(located.place.point.spectrum.exponents[mode].imag)
    if angle < _REAL_ANGLE:
        return located
    if np.isnan(located.row.period):
        return located._replace(kind="hopf")
    return located._replace(kind="period_doubling" if np.pi - angle < _REAL_ANGLE else "torus")


def _regular(arc: BranchArc, kind: str, test: Test) -> Located:
    """The root of a test function. Its error is how far that root moves on a finer mesh."""
    try:
        place = arc.root(test)
        point = place.point
        rate = abs(test(arc.end.point) - test(arc.start.point)) / arc.length
        finer = point.refined()
        steepest = max(abs(point.slope), abs(finer.slope))
        missed_length = min(abs(test(finer)) + _TEST_ROUNDING, abs(test(finer) - test(point)) + _TEST_NOISE) / rate
        resolution = CORNER_PROBE if point.problem.model.switch_count else ROOT_TOLERANCE
        error = abs(finer.parameter - point.parameter) + steepest * (missed_length + resolution)
    except ConvergenceError:
        place = arc.end
        error = arc.length * arc.origin.metric.parameter_scale
    return Located(kind, place.point.row._replace(error=_with_rounding(error, place.point)), place)


def _branch_point(arc: BranchArc, test: Test, stencil: Sequence[int]) -> Located:
    """The best estimate from ever narrower stencils: a narrow one suits a curved test function, and a wide one an
    ill-conditioned solution. Where none will do, the test function has a jump."""
    scale = arc.origin.metric.parameter_scale
    estimates = []
    for share in _STENCIL_SHARES:
        with contextlib.suppress(ConvergenceError):
            estimates.append(_interpolated(arc, test, share * arc.length * np.array(stencil)))
            if estimates[-1].row.error < _GOOD_STENCIL_ERROR * scale:
                break
    usable = [located for located in estimates if located.row.error < _MAX_STENCIL_ERROR * scale]
    if not usable:
        return _regular(arc, "branch", test)

    def rank(located: Located) -> tuple[bool, float]:
        point = located.place.point  # It becomes a point of the curve, so it must meet the tolerance too.
        return point.row.error > point.problem.tol, located.row.error

    return min(usable, key=rank)


def _interpolated(arc: BranchArc, test: Test, offsets: Float[np.ndarray, " points"]) -> Located:
    """A branch point by inverse interpolation: the parameter as a polynomial in the unit test, which is zero there."""
    try:
        middle = arc.root(test, abs(offsets[0]) / 4).length
    except ConvergenceError as hit:  # Newton's method fails only at the very point.
        middle = hit.result
    places = [arc.at(middle + offset) for offset in offsets]
    near = places[0].point
    tests = np.array([_unit_test(place.point) for place in places])
    weights = _weights_at_zero(tests)
    parameters = np.array([place.point.parameter for place in places])
    columns = zip(*(place.point.row for place in places), strict=True)
    row = Row._make(weights @ np.array(column) for column in columns)
    if test is _unit_test:
        middle = weights @ [place.length for place in places]

    finer = near.refined()
    by_test = np.ptp(parameters) / np.ptp(tests)
    from_mesh = abs(finer.parameter - near.parameter) + by_test * (abs(_unit_test(finer) - tests[0]) + _TEST_ROUNDING)
    from_degree = abs(_weights_at_zero(tests[:-1]) @ parameters[:-1] - row.parameter)
    error = from_degree + abs(weights).sum() * _with_rounding(from_mesh, near)
    return Located("branch", row._replace(stable=near.row.stable, error=error), places[0], middle - places[0].length)


def _weights_at_zero(nodes: Float[np.ndarray, " nodes"]) -> Float[np.ndarray, " nodes"]:
    """Lagrange's weights for the value at zero of the polynomial through some nodes."""
    factors = nodes / (nodes - nodes[:, None])
    np.fill_diagonal(factors, 1)
    return factors.prod(axis=1)


def _with_rounding(error: float, point: BranchPoint) -> float:
    return error + 16 * EPS * (abs(point.parameter) + point.metric.parameter_scale)
