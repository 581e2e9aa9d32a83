"""A problem's conditions as a network needs them: complete, enough, and each with a name."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from oscjax.core.errors import NonstandardForm
from oscjax.equations.analysis.forms import Form, Term
from oscjax.equations.analysis.placement import beyond_faces
from oscjax.equations.analysis.scales import linearized
from oscjax.equations.analysis.structure import (
    condition_terms,
    conditions_needed,
    face_axis,
    fixed_coordinates,
    is_linear,
    is_named_time,
    require_ode_conditions,
    time_axis,
)
from oscjax.equations.derivatives import d
from oscjax.equations.problem import Problem
from oscjax.equations.text import Relations

_SEPARATOR = re.compile(r"[;\n]|,(?![^()]*\))")  # Between statements. A comma inside brackets is not one.


def periodic_orders(problem: Problem, form: Form, points: np.ndarray) -> dict[tuple[int, int], set[int]]:
    """By unknown and axis, the orders of the derivatives that a condition says are equal at both ends.

    `points` are where that is checked. An unknown whose value is not periodic is left out, and so are ends that are
    equal only in having the same given value, as in u(0) = u(1) = 0.
    """
    found: dict[tuple[int, int], set[int]] = {}
    if not form.conditions.uses or not is_linear(form.conditions):
        return found
    ones = np.ones(len(form.conditions.terms))
    at_zero, at_one = (linearized(form.conditions, points, values, form.params)[0] for values in (0 * ones, ones))
    given = {terms[0] for terms in condition_terms(form) if len(terms) == 1}
    for row, terms in enumerate(condition_terms(form)):
        axis = face_axis(terms)
        if axis is None or len(terms) != 2 or terms[0][:2] != terms[1][:2] or not given.isdisjoint(terms):
            continue
        joins_the_ends = fixed_coordinates(terms, axis) == set(problem.domain[problem.axes[axis]])
        is_along_axis = sum(terms[0].orders) == terms[0].orders[axis]
        if joins_the_ends and is_along_axis and not at_zero[:, row].any() and not at_one[:, row].any():
            found.setdefault((terms[0].unknown, axis), set()).add(terms[0].orders[axis])
    return {key: orders for key, orders in found.items() if 0 in orders}


def with_periodic_derivatives(problem: Problem, form: Form, periodic: dict[tuple[int, int], set[int]]) -> Problem:
    """`problem`, in which each periodic unknown is periodic with its derivatives below the equation's order.

    Along an axis that has as many conditions as it needs, nothing is added.
    """
    given = [face_axis(terms) for terms in condition_terms(form)]
    missing = [
        (unknown, axis, order)
        for (unknown, axis), orders in periodic.items()
        for order in range(form.orders[unknown][axis])
        if order not in orders and given.count(axis) < conditions_needed(form, axis)
    ]
    if not missing:
        return problem
    can_be_spelt = len(problem.axes) == 1 or all(len(problem.axes[axis]) == 1 for _, axis, _ in missing)
    if isinstance(problem.conditions, Relations) and can_be_spelt:  # A subscript takes only axes of one letter.
        return problem.replace(conditions="; ".join([problem.conditions.text, *(_spelt(problem, *x) for x in missing)]))

    def conditions(*args: Any) -> list[Any]:
        fields = args[: len(problem.unknowns)]
        coordinates = args[len(problem.unknowns) : -1] or (None,)  # With one axis, conditions are given none.
        residuals = problem.conditions_at(fields, coordinates, args[-1])
        for unknown, axis, order in missing:
            name = problem.axes[axis]
            derivative = d(fields[unknown], *[name] * order)
            low, high = (derivative(*coordinates[:axis], end, *coordinates[axis + 1 :]) for end in problem.domain[name])
            residuals.append(low - high)
        return residuals

    return problem.replace(conditions=conditions)


def _spelt(problem: Problem, unknown: int, axis: int, order: int) -> str:
    """The text that makes one derivative periodic."""
    name = problem.axes[axis]
    marks = "'" * order if len(problem.axes) == 1 else f"_{name * order}"
    points = ([repr(end) if other == name else other for other in problem.axes] for end in problem.domain[name])
    return " = ".join(f"{problem.unknowns[unknown]}{marks}({','.join(point)})" for point in points)


def require_enough_conditions(problem: Problem, form: Form) -> None:
    """Raises `ValueError` where a count shows that the conditions cannot fix one solution.

    Along an axis of first order, other than time, the count depends on where the flow enters, and is not checked.
    """
    if len(problem.axes) == 1:
        require_ode_conditions(form, problem.unknowns)
        return
    faces = [face_axis(terms) for terms in condition_terms(form)]
    has_region = beyond_faces(problem) is not None
    for axis, name in enumerate(problem.axes):
        if has_region and not is_named_time(name):  # Its boundary is checked point by point.
            continue
        is_time = axis == time_axis(form, problem.axes) or is_named_time(name)
        needed = sum(orders[axis] for orders in form.orders if is_time or orders[axis] > 1)
        if (has_region or None not in faces) and faces.count(axis) < needed:
            raise NonstandardForm(f"Along {name} the equation needs {needed} conditions and has {faces.count(axis)}.")


def condition_names(problem: Problem, count: int) -> tuple[str, ...]:
    """Each of the `count` conditions as it was typed; in a text with chains, as it was understood; or by its number."""
    if isinstance(problem.conditions, Relations):
        typed = [statement.strip() for statement in _SEPARATOR.split(problem.conditions.text) if statement.strip()]
        for statements in (typed, problem.conditions.understood.split("; ")):
            if len(statements) == len(set(statements)) == count and all("=" in each for each in statements):
                return tuple(statements)
    return tuple(f"condition {number}" for number in range(1, count + 1))


def state_terms(orders: Sequence[Sequence[int]], axis: int) -> list[Term]:
    """The derivatives along `axis` that one window of time hands to the next: those below each unknown's order."""
    axes = len(orders[0])
    return [
        Term(unknown, tuple(order if other == axis else 0 for other in range(axes)), (None,) * axes)
        for unknown, own in enumerate(orders)
        for order in range(own[axis])
    ]
