"""Equations that hold delta functions, integrated once into *fluxes*, which are continuous.

A delta function, the derivative of a bracket that jumps, and the highest derivatives that balance them each are the
derivative of something, G_j, that only jumps. By parts, an equation c_1 G_1' + c_2 G_2' + ... + rest = 0 becomes

    c_1 (q' - Σ r_j' G_j) + rest = 0,    q = Σ r_j G_j,    where r_j = c_j / c_1.

The flux q is a new unknown, a quasi-derivative in the sense of Shin and Zettl. For (k y')' = f it is k y', and for
y'' = delta(x - a) it is y' less a step. Its own equation may need the same treatment, as that of a beam does.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from oscjax.core.arrays import Scalar
from oscjax.equations.analysis.terms import Term, finite_part
from oscjax.equations.standard_form.algebra import (
    Formula,
    Impulse,
    Point,
    Statement,
    Symbol,
    highest_orders,
    leading_unknowns,
    raised,
    symbols_of,
    with_entry,
)
from oscjax.equations.standard_form.interfaces import jumps_along
from oscjax.equations.standard_form.reading import Sources, regular_part

_SAME_PLACE = 1e-12  # Of the axis.

_AMBIGUOUS = (
    "The equation multiplies a delta function, or the derivative of a jump, by something that jumps at the same place, "
    "and that product has no one value. Write it in the form of a flux, as in (k*y')' = f."
)


class Integrated(NamedTuple):
    """A statement with fluxes, and for the number of each new unknown, its value in the earlier ones."""

    statement: Statement
    fluxes: dict[int, Formula]


class _Part(NamedTuple):
    """One c_j G_j' of an equation: the symbol for G_j', then G_j and c_j."""

    symbol: Symbol
    integral: Formula
    coefficient: Formula


def with_fluxes(statement: Statement, sources: Sources, axis: int) -> Integrated:
    """The same problem without impulses along one axis. Raises `ValueError` if they give it no meaning."""
    _require_loads_inside(statement, sources, axis)
    fluxes: dict[int, Formula] = {}
    while any(sources[own].axis == axis for equation in statement.equations for own in equation.impulses):
        regular = [regular_part(statement, equation, sources) for equation in statement.equations]
        orders = highest_orders(regular, len(regular), axis)
        leaders = _unknowns_with_impulses(statement, regular, sources, axis)
        singular = {unknown: orders[unknown] for unknown in leaders.values()}
        definitions = []
        for number, unknown in leaders.items():
            statement, flux = _with_flux(statement, number, unknown, singular, sources, axis)
            fluxes[len(statement.names) - 1] = regular_part(statement, flux, sources)
            definitions.append(regular_part(statement, statement.equations[-1], sources))
        for definition in definitions:
            statement = _with_conditions_on_flux(statement, definition, singular, axis)
    return Integrated(statement, fluxes)


def _require_loads_inside(statement: Statement, sources: Sources, axis: int) -> None:
    name, ends = list(statement.domain.items())[axis]
    slack = _SAME_PLACE * np.ptp(finite_part(ends))
    for source in sources.values():
        if source.place and source.axis == axis and not statement.is_traced(source.place):
            place = statement.generic_value(source.place)
            if np.min(np.abs(np.subtract(ends, place))) <= slack:
                raise ValueError(
                    f"A delta function is at {name} = {place + 0.0:.12g}, the very end of the domain, where it might "
                    "count whole, half or not at all. Put that load into the condition there."
                )


def _unknowns_with_impulses(
    statement: Statement, regular: Sequence[Formula], sources: Sources, axis: int
) -> dict[int, int]:
    """By the number of each equation that holds a delta function, the unknown whose highest derivative takes it up.

    That derivative then brings it into any other equation that reads it.
    """
    orders = highest_orders(regular, len(regular), axis)
    leaders = leading_unknowns(regular, axis)
    equations = enumerate(statement.equations)
    pending = [number for number, own in equations if any(sources[impulse].axis == axis for impulse in own.impulses)]
    found: dict[int, int] = {}
    while pending:
        number = pending.pop(0)
        unknown = leaders[number]
        if unknown is None or not orders[unknown]:
            raise ValueError(
                f"An equation has a delta function, or the derivative of a jump, but no derivative along "
                f"{statement.axes[axis]} to take it up. So the solution would hold a delta function itself."
            )
        found[number] = unknown
        for other, equation in enumerate(regular):
            reads_it = any(term.unknown == unknown and term.orders[axis] == orders[unknown] for term in equation.terms)
            if reads_it and other not in (*found, *pending):
                pending.append(other)
    return found


def _with_flux(
    statement: Statement, number: int, unknown: int, singular: dict[int, int], sources: Sources, axis: int
) -> tuple[Statement, Formula]:
    """Integrates one equation, and appends the flux's own. Also returns the flux.

    `singular` has the order of each unknown whose highest derivative holds a delta function.
    """
    equation = statement.equations[number]
    parts = _parts_of(statement, equation, singular, sources, axis)

    def leads(part: _Part) -> bool:
        terms = regular_part(statement, part.integral, sources).terms
        return any(term.unknown == unknown and term.orders[axis] == singular[unknown] - 1 for term in terms)

    first = next(filter(leads, parts), None)
    if first is None:
        raise ValueError(_AMBIGUOUS)
    others = [part for part in parts if part is not first]
    ratios = [_ratio(statement, part, first, singular, sources, axis) for part in others]
    slopes = [statement.derivative(ratio, axis) for ratio in ratios]
    symbols = symbols_of(equation, *ratios, *slopes, *(part.integral for part in parts))

    def weighted_sum(weights: Sequence[Formula], point: Point) -> Scalar:
        return sum(weight(point) * part.integral(point) for weight, part in zip(weights, others, strict=True))

    statement, value = statement.with_unknown(f"flux({statement.names[unknown]})")
    slope = raised(value, axis)
    flux = statement.formula(lambda point: first.integral(point) + weighted_sum(ratios, point), symbols)

    def by_parts(point: Point) -> Scalar:
        leading = point.values[slope] - weighted_sum(slopes, point)
        return equation(point.where({part.symbol: 0.0 for part in others} | {first.symbol: leading}))

    equations = with_entry(statement.equations, number, statement.formula(by_parts, [*symbols, slope]))
    definition = statement.difference(statement.symbol(value), flux)
    return statement.replace(equations=(*equations, definition)), flux


def _parts_of(
    statement: Statement, equation: Formula, singular: dict[int, int], sources: Sources, axis: int
) -> list[_Part]:
    integrals: dict[Symbol, Formula] = {}
    for symbol in equation.symbols:
        if isinstance(symbol, Impulse):
            if sources[symbol].axis == axis:
                integrals[symbol] = sources[symbol].integral
        elif symbol.orders[axis] == singular.get(symbol.unknown):
            integrals[symbol] = statement.symbol(raised(symbol, axis, by=-1))
    if not equation.is_linear_in(integrals):
        raise ValueError(
            "An equation must be linear in its delta functions, in the derivatives of what jumps, and in the highest "
            "derivatives that balance them."
        )
    parts = [_Part(symbol, integral, statement.coefficient(equation, symbol)) for symbol, integral in integrals.items()]
    if any(part.coefficient.impulses for part in parts):
        raise ValueError("A point load must lie along one axis. A product of delta functions is not supported.")
    return parts


def _ratio(
    statement: Statement, part: _Part, first: _Part, singular: dict[int, int], sources: Sources, axis: int
) -> Formula:
    """r_j, which must be continuous. That of a delta function is taken at its place, and need be so only there."""
    symbols = symbols_of(part.coefficient, first.coefficient)
    ratio = statement.formula(lambda point: part.coefficient(point) / first.coefficient(point), symbols)
    if any(term.orders[axis] + 1 >= singular.get(term.unknown, np.inf) for term in ratio.terms):
        raise ValueError(_AMBIGUOUS)
    jumps = jumps_along(statement, [ratio], axis)
    place = sources[part.symbol].place if isinstance(part.symbol, Impulse) else None
    if place is None:
        if jumps is None or len(jumps):
            raise ValueError(_AMBIGUOUS)
        return ratio
    if jumps is not None and not statement.is_traced(place):
        distances = abs(jumps - statement.generic_value(place))
        if np.any(distances <= _SAME_PLACE * np.ptp(finite_part(list(statement.domain.values())[axis]))):
            raise ValueError(_AMBIGUOUS)
    return statement.formula(lambda point: ratio(point.moved(axis, place(point))), ratio.symbols)


def _with_conditions_on_flux(
    statement: Statement, definition: Formula, singular: dict[int, int], axis: int
) -> Statement:
    """Puts the conditions on a derivative that may now jump in terms of the flux, if its `definition` gives it simply.

    Initial values then stay initial values. Where it does not, the boundary solver takes the conditions as they are.
    So it is on the axis of a cylinder, where the flux r k y' vanishes whatever y' is.
    """
    jumping = [term for term in definition.terms if term.orders[axis] + 1 == singular.get(term.unknown)]
    if len(jumping) != 1 or not definition.is_linear_in(jumping):
        return statement
    (term,) = jumping
    coefficient = statement.coefficient(definition, term)
    solved = statement.formula(
        lambda point: -definition(point.where({term: 0.0})) / coefficient(point), definition.symbols
    )

    def replacement(wanted: Term) -> Formula:
        formula = solved
        for along, extra in enumerate(np.subtract(wanted.orders, term.orders)):
            for _ in range(extra):
                formula = statement.derivative(formula, along)
        return statement.placed(formula, wanted.point)

    def is_replaced(wanted: Term) -> bool:
        if wanted.unknown != term.unknown or min(np.subtract(wanted.orders, term.orders)) < 0:
            return False
        return bool(statement.generic_value(statement.placed(coefficient, wanted.point)))

    conditions = list(statement.conditions)
    for index, condition in enumerate(conditions):
        while wanted := next(filter(is_replaced, condition.terms), None):  # Lower derivatives may come in for it.
            condition = statement.substituted(condition, {wanted: replacement(wanted)})
        conditions[index] = condition
    return statement.replace(conditions=tuple(conditions))
