"""From a problem's traced programs to a `Statement`, in which each delta and each differentiated jump is a symbol."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from oscjax.core.arrays import Scalar
from oscjax.equations.analysis import deltas
from oscjax.equations.analysis.code import upstream
from oscjax.equations.analysis.continuity import Bracket, brackets_of, jump_of
from oscjax.equations.analysis.forms import Form, Relation
from oscjax.equations.analysis.substitution import slot_values_given
from oscjax.equations.problem import Problem
from oscjax.equations.standard_form.algebra import Formula, Impulse, Point, Statement, Symbol


class Source(NamedTuple):
    """What an `Impulse` stands for.

    Attributes:
        axis: Along which it is a derivative.
        integral: Of what. That of a delta function is a step.
        regular: Its value away from the jump.
        place: Where a delta function is. None for the derivative of a bracket.
    """

    axis: int
    integral: Formula
    regular: Formula
    place: Formula | None = None


Sources = Mapping[Impulse, Source]


def statement_of(problem: Problem, form: Form) -> tuple[Statement, Sources]:
    """Raises `ValueError` for a jump or a delta function that is of no kind that can be integrated."""
    if deltas.deltas_in(form.conditions.program.code):
        raise ValueError("A condition cannot hold a delta function. Write a narrow pulse in its place.")
    statement = Statement(problem.domain, form.params, problem.unknowns)
    equation = form.equation
    brackets = _jumping_brackets(statement, equation)
    loads = [operation.writes[0] for operation in deltas.deltas_in(equation.program.code)]
    cuts = [*loads, *(bracket.slope for bracket in brackets)]

    sources = dict(_loads(statement, equation))
    for bracket in brackets:
        sources[Impulse(bracket.slope, 0)] = Source(
            axis=bracket.variable,
            integral=_formula_of(statement, equation, bracket.value, cuts),
            regular=_formula_of(statement, equation, bracket.slope, []),
        )

    def residuals(relation: Relation, cuts: Sequence[int]) -> tuple[Formula, ...]:
        return tuple(_formula_of(statement, relation, slot, cuts) for slot in relation.program.code.outputs)

    return statement.replace(equations=residuals(equation, cuts), conditions=residuals(form.conditions, [])), sources


def regular_part(statement: Statement, formula: Formula, sources: Sources) -> Formula:
    """`formula` away from its jumps and deltas."""
    return statement.substituted(formula, {impulse: source.regular for impulse, source in sources.items()})


def _jumping_brackets(statement: Statement, equation: Relation) -> list[Bracket]:
    """Those that jump, and those that hold the derivative of one that does. Inner ones come first."""
    code = equation.program.code
    program = equation.program.replace(code=deltas.with_zero_deltas(code))
    found: list[Bracket] = []
    for bracket in brackets_of(code):
        inner = [other for other in found if other.slope in upstream(code, [bracket.value])]
        jump = jump_of(program, bracket, statement.domain, len(equation.terms), statement.params)
        if any(other.variable != bracket.variable for other in inner):
            raise ValueError(
                "The problem differentiates a function that jumps, and then differentiates that along another axis. "
                "Take the derivative across the jump last, as in (k*u_xt)_x."
            )
        if jump and (bracket.variable >= len(statement.axes) or code.shapes[bracket.value]):
            raise ValueError(
                f"The problem differentiates a function that jumps {jump}. Such a function must give one number, and "
                "be differentiated at the running point."
            )
        if jump or inner:
            found.append(bracket)
    return found


def _loads(statement: Statement, equation: Relation) -> list[tuple[Impulse, Source]]:
    """Each entry of each delta function."""
    program = equation.program

    def places(point: Point) -> list[deltas.Place]:
        return deltas.places(program, point.coordinates, [0.0] * len(equation.terms), dict(point.params))

    def load(index: int, axis: int, entry: int) -> Source:
        def coordinate(point: Point) -> Scalar:
            return _entry(places(point)[index].coordinate, entry)

        def step(point: Point) -> Scalar:
            slope = _entry(places(point)[index].slope, entry)
            return jnp.where(point.coordinates[axis] >= coordinate(point), 1 / jnp.sqrt(slope**2), 0.0)

        return Source(axis, *(statement.formula(function, []) for function in (step, lambda _: 0.0, coordinate)))

    operations = deltas.deltas_in(program.code)
    axes = deltas.axis_of_each(program.code, len(statement.axes), len(equation.terms))
    return [
        (Impulse(operation.writes[0], entry), load(index, axis, entry))
        for index, (operation, axis) in enumerate(zip(operations, axes, strict=True))
        for entry in range(math.prod(operation.types[0].shape))
    ]


def _entry(array: Any, index: int) -> Scalar:
    return array.ravel()[index] if np.ndim(array) else array


def _formula_of(statement: Statement, relation: Relation, slot: int, cuts: Sequence[int]) -> Formula:
    """The value of one slot, with a symbol for each entry of the slots `cuts`. Any other delta function is zero."""
    program = relation.program.replace(code=deltas.with_zero_deltas(relation.program.code)).sliced([slot])
    shapes = program.code.shapes
    impulses = {cut: [Impulse(cut, entry) for entry in range(math.prod(shapes[cut]))] for cut in cuts}

    def value(point: Point) -> Scalar:
        given = {}
        for cut, own in impulses.items():
            entries = [point.values[impulse] for impulse in own]
            given[cut] = jnp.stack(entries).reshape(shapes[cut]) if shapes[cut] else entries[0]
        params = [point.params[name] for name in sorted(point.params)]
        arguments = [*point.coordinates, *(point.values[term] for term in relation.terms), *params]
        return slot_values_given(program, arguments, given)[slot]

    symbols: list[Symbol] = [*relation.terms, *(impulse for own in impulses.values() for impulse in own)]
    return statement.formula(value, symbols)
