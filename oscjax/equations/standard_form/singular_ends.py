"""The conditions that go without saying at a regular singular end, where the solution need only be bounded.

Near such an end the free solutions behave as powers of the distance, whose exponents are the roots of the indicial
equation (the method of Frobenius). Each negative root, and each repeated one with its logarithm, gives a solution that
must be excluded, and so takes one condition. That is on a derivative whose order is no root: the equation itself fixes
it, as y'' + 2y'/r = f fixes y'(0) = 0 (de Hoog and Weiss, 1976).
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from numpy.polynomial import polynomial

from oscjax.core.arrays import Scalar
from oscjax.equations.analysis.terms import Term, finite_part
from oscjax.equations.standard_form.algebra import Formula, Point, Statement, highest_orders, leading_unknowns, raised
from oscjax.equations.vocabulary import is_named_time
from oscjax.numerics.sampling import golden_fractions

# Limits at an end are read from two distances, in lengths of the axis. The second is still far above rounding.
_DISTANCES = np.array([1e-6, 1e-9])
_STEADY_RATIO = 2.0  # A value that changes by less than this factor between them has a finite limit other than zero.
_ROOT_TOLERANCE = 2e-3  # A double root is known only to the square root of its coefficients' error.
_NEAREST_FLOATS = 8  # An equation is taken at its singular end by taking it this many roundings away.


class _End(NamedTuple):
    """One end of an axis, and the signed length of that axis from there."""

    axis: int
    place: float
    inward: float


def with_regular_ends(statement: Statement, equations: Sequence[Formula]) -> Statement:
    """The statement with conditions at its singular ends, along each axis for which they make up the number.

    `equations` are its own, away from any jumps.
    """
    conditions = list(statement.conditions)
    for axis, ends in enumerate(statement.domain.values()):
        given = [own for own in statement.conditions if any(term.point[axis] is not None for term in own.terms)]
        missing = sum(highest_orders(equations, len(equations), axis)) - len(given)
        if missing <= 0:
            continue
        low, high = finite_part(ends)
        finite_ends = [_End(axis, end, (high - low) * inward) for end, inward in zip(ends, (1, -1), strict=True)]
        implied = {
            end.place: _implied(statement, equations, end, given) for end in finite_ends if math.isfinite(end.place)
        }
        places = {term.point[axis] for condition in given for term in condition.terms}
        everywhere = [condition for own in implied.values() for condition in own]
        beside_given = [condition for place, own in implied.items() if place in places for condition in own]
        conditions += next((choice for choice in (everywhere, beside_given) if len(choice) == missing), [])
    return statement.replace(conditions=tuple(conditions))


def _implied(statement: Statement, equations: Sequence[Formula], end: _End, given: Sequence[Formula]) -> list[Formula]:
    """The conditions at one end, but for any that is on a term which one of those `given` fixes already."""
    fixed = {condition.terms[0] for condition in given if len(condition.terms) == 1}
    face = statement.on_face(end.axis, end.place)
    return [
        condition
        for equation, unknown in zip(equations, leading_unknowns(equations, end.axis), strict=True)
        if unknown is not None
        for term, condition in _regularity_conditions(statement, equation, unknown, end)
        if term._replace(point=face) not in fixed
    ]


def _regularity_conditions(
    statement: Statement, equation: Formula, unknown: int, end: _End
) -> Iterator[tuple[Term, Formula]]:
    """For one equation and its leading unknown: each derivative that the equation fixes at the end, and how."""
    terms = equation.terms
    orders = np.array([term.orders[end.axis] for term in terms])
    is_own = np.array([term.unknown == unknown for term in terms])
    is_pure = is_own & (orders == [sum(term.orders) for term in terms])
    order = orders[is_own].max()
    if not order or order not in orders[is_pure]:
        return
    offsets = end.inward * _DISTANCES
    partials = _partials(statement, equation, end, offsets)
    (highest,) = partials[is_pure & (orders == order)]
    # The coefficients of x^j y^(j) in Euler's equation, if the singular point is regular.
    euler = partials / highest * offsets ** (order - orders[:, None])
    if not np.isfinite(euler).all() or _grows(euler[is_own]).any():
        return
    persists = ~_dies(euler)

    def pure(derivative: int) -> Term:
        along = tuple(derivative * (axis == end.axis) for axis in range(len(statement.axes)))
        return Term(unknown, along, (None,) * len(along))

    across = [term for term, is_across in zip(terms, persists & is_own & ~is_pure, strict=True) if is_across]
    if across:
        if order != 2:
            return
        if not all(is_named_time(statement.axes[axis]) for term in across for axis in np.flatnonzero(term.orders)):
            euler_terms = {term: value for term, value, kept in zip(terms, euler[:, -1], persists, strict=True) if kept}
            yield from _at_pole(statement, euler_terms, pure(0), end)
            return
        derivatives = [0]  # As in the equation of Black and Scholes: brief disturbances have roots of both signs.
    else:
        derivatives = _fixed_derivatives(orders[is_pure], np.where(persists, euler[:, -1], 0)[is_pure])
    for index, derivative in enumerate(derivatives):
        term = pure(derivative)
        face = statement.on_face(end.axis, end.place)
        limit = _limit_of_equation(statement, equation, term, end) if index == 0 and derivative < 2 else None
        yield term, statement.symbol(term._replace(point=face)) if limit is None else limit


def _at_pole(
    statement: Statement, euler: Mapping[Term, float], value: Term, end: _End
) -> Iterator[tuple[Term, Formula]]:
    """The condition at the centre of a disc, where the equation is r² u_rr + r u_r + u_θθ = O(r²) and θ is an angle.

    Its first two orders in r are u_θθ = 0 and u_r + u_rθθ = 0. Each is void for one of the two lowest Fourier modes,
    and their sum for none.
    """
    angles = {axis for term in euler for axis in np.flatnonzero(term.orders).tolist() if axis != end.axis}
    if len(angles) != 1:
        return
    (angle,) = angles
    slope = raised(value, end.axis)
    curvature = raised(value, angle, 2)
    is_laplacian = euler.keys() == {raised(slope, end.axis), slope, curvature}
    if not is_laplacian or not np.allclose(list(euler.values()), 1, atol=_ROOT_TOLERANCE):
        return
    if _is_full_turn(statement, value.unknown, angle):
        face = statement.on_face(end.axis, end.place)
        weights = {curvature: 1.0, slope: end.inward, raised(slope, angle, 2): end.inward}
        total = statement.formula(lambda point: sum(w * point.values[term] for term, w in weights.items()), weights)
        yield value, statement.placed(total, face)


def _is_full_turn(statement: Statement, unknown: int, axis: int) -> bool:
    """Whether an axis is 2π long, and a condition on an unknown joins its ends."""
    low, high = statement.domain[statement.axes[axis]]
    places = ({term.point[axis] for term in own.terms if term.unknown == unknown} for own in statement.conditions)
    return math.isclose(high - low, 2 * math.pi) and any(own == {low, high} for own in places)


def _fixed_derivatives(orders: Sequence[int], coefficients: Float[np.ndarray, " terms"]) -> list[int]:
    """The orders that take a condition, for the Euler equation with these coefficients."""
    indicial = np.zeros(max(orders) + 1)
    for order, coefficient in zip(orders, coefficients, strict=True):
        indicial[: order + 1] += coefficient * polynomial.polyfromroots(range(order))
    roots = polynomial.polyroots(indicial)
    is_repeat = np.tril(abs(roots[:, None] - roots) < _ROOT_TOLERANCE, k=-1).any(axis=1)
    excluded = int(np.sum(is_repeat | (roots.real < -_ROOT_TOLERANCE)))
    return [order for order in range(len(roots)) if abs(roots - order).min() > _ROOT_TOLERANCE][:excluded]


def _limit_of_equation(statement: Statement, equation: Formula, term: Term, end: _End) -> Formula | None:
    """What the equation becomes at the end, where `term` outweighs the higher derivatives. None if just `term` = 0."""
    higher = [own for own in equation.terms if own.unknown == term.unknown and own.orders[end.axis] > sum(term.orders)]
    zero = statement.formula(lambda _: 0.0, [])
    lower = statement.substituted(equation, dict.fromkeys(higher, zero))
    if term not in lower.terms:
        return None
    nearest = math.copysign(_NEAREST_FLOATS * np.spacing(max(abs(end.place), abs(end.inward))), end.inward)
    offsets = np.append(end.inward * _DISTANCES, nearest)
    partials = _partials(statement, lower, end, offsets)
    weight = partials[lower.terms.index(term)]
    rest = statement.sampled(statement.substituted(lower, {term: zero}))
    if _dies(rest(_near(statement, end, offsets), _generic_values(rest.terms)) / weight):
        return None
    kept = {own: own._replace(point=statement.on_face(end.axis, end.place)) for own in lower.terms}
    kept = {own: kept[own] for own, dies in zip(lower.terms, _dies(partials / weight), strict=True) if not dies}
    generic = dict(zip(lower.terms, _generic_values(lower.terms), strict=True))

    def limit(point: Point) -> Scalar:
        values = generic | {own: point.values[there] for own, there in kept.items()}
        return lower(point.moved(end.axis, np.float64(end.place + nearest)).where(values)) / weight[-1]

    return statement.formula(limit, kept.values())


def _partials(
    statement: Statement, equation: Formula, end: _End, offsets: Float[np.ndarray, " offsets"]
) -> Float[np.ndarray, "terms offsets"]:
    """The coefficient of each term near an end."""
    partials = statement.sampled(equation).partials(_near(statement, end, offsets), _generic_values(equation.terms))
    return np.array([np.broadcast_to(partial, offsets.shape) for partial in partials])


def _near(statement: Statement, end: _End, offsets: Float[np.ndarray, " offsets"]) -> list[np.ndarray]:
    """Coordinates at these offsets from an end, and at a generic place along any other axis."""
    coordinates: list[Any] = statement.generic_point()
    coordinates[end.axis] = end.place + offsets
    return coordinates


def _generic_values(terms: Sequence[Term]) -> list[np.float64]:
    return list(golden_fractions(len(terms)))


def _dies(values: Float[np.ndarray, "... offsets"]) -> Bool[np.ndarray, "..."]:
    """Whether values at the `_DISTANCES` tend to zero."""
    return _STEADY_RATIO * abs(values[..., 1]) <= abs(values[..., 0])


def _grows(values: Float[np.ndarray, "... offsets"]) -> Bool[np.ndarray, "..."]:
    return abs(values[..., 1]) > _STEADY_RATIO * abs(values[..., 0])
