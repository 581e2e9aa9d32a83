"""From a `Problem` to a `BoxProblem`, with errors that name each missing or surplus condition."""

import dataclasses
from collections import Counter
from collections.abc import Sequence

import numpy as np

from oscjax.core.errors import NonstandardForm
from oscjax.core.formatting import counted
from oscjax.equations.analysis.forms import Form, Term, form_of
from oscjax.equations.analysis.pointwise import PointwiseResidual, residual_of, residuals_of
from oscjax.equations.analysis.screening import require_understood
from oscjax.equations.analysis.structure import face_axis, fixed_coordinates, is_named_time, time_axis
from oscjax.equations.faces import MAX_AXES
from oscjax.equations.problem import Problem
from oscjax.solvers.pde.box import BoxProblem

MAX_SPATIAL_ORDER = 6  # Each further derivative of a series costs digits.


def box_problem(problem: Problem) -> BoxProblem:
    """Raises `ValueError` unless the conditions are of a kind and number that can fix one solution."""
    if len(problem.axes) > MAX_AXES:
        raise ValueError(f"The domain has {len(problem.axes)} axes; the limit is three.")
    form = form_of(problem)
    require_understood(form)
    box = BoxProblem(
        axes=problem.axes,
        names=problem.unknowns,
        bounds=np.array(list(problem.domain.values())),
        conditions=conditions_by_axis(problem, form),
        equations=tuple(residuals_of(form.equation, form.params)),
        orders=np.array(form.orders),
        time_axis=time_axis(form, problem.axes),
    )
    order = box.orders[:, box.space_axes].max()
    if order > MAX_SPATIAL_ORDER:
        raise ValueError(f"A derivative has order {order}; with several axes the limit is {MAX_SPATIAL_ORDER}.")

    axes = range(len(box.axes))
    box = dataclasses.replace(box, conditions=tuple(with_periodic_derivatives(box, axis) for axis in axes))
    for axis in axes:
        if axis not in box.transport_axes:  # There the count depends on the flow; see `well_posedness`.
            require_count(box, axis)
    if box.time_axis is not None:
        _require_time_orders(box)
        _require_initial_state(box)
    return box


def conditions_by_axis(problem: Problem, form: Form) -> tuple[tuple[PointwiseResidual, ...], ...]:
    by_axis: list[list[PointwiseResidual]] = [[] for _ in problem.axes]
    for number, condition in enumerate(residuals_of(form.conditions, form.params), start=1):
        axis = face_axis(condition.terms)
        if axis is None:
            raise ValueError(
                f"Condition {number} must hold over a whole face: each unknown in it takes a number for one axis, "
                f"the same axis throughout, as in {problem.unknowns[0]}(0,{','.join(problem.axes[1:])})."
            )
        by_axis[axis].append(condition)
    return tuple(map(tuple, by_axis))


def with_periodic_derivatives(box: BoxProblem, axis: int) -> tuple[PointwiseResidual, ...]:
    """An axis's conditions. An unknown that is only said to be periodic gets that for each order below its own."""
    conditions = list(box.conditions[axis])
    for unknown in np.flatnonzero(box.is_periodic[:, axis]).tolist():
        conditions = [condition for condition in conditions if condition.terms[0].unknown != unknown]
        conditions += [_periodicity(box, unknown, axis, order) for order in range(box.orders[unknown, axis])]
    return tuple(conditions)


def _periodicity(box: BoxProblem, unknown: int, axis: int, order: int) -> PointwiseResidual:
    """The condition that a derivative along `axis` is the same at both of its ends."""
    axes = range(len(box.axes))
    orders = tuple(order if other == axis else 0 for other in axes)
    points = [tuple(end if other == axis else None for other in axes) for end in box.bounds[axis].tolist()]
    terms = [Term(unknown, orders, point) for point in points]
    return residual_of(lambda point, values: values[0] - values[1], terms)


def require_count(box: BoxProblem, axis: int) -> None:
    """An axis needs one condition for each order of each unknown."""
    needed = int(box.orders[:, axis].sum())
    given = len(box.conditions[axis])
    if given == needed:
        return
    advice = _advice_on_surplus(box, axis, given - needed) if given > needed else _advice_on_missing(box, axis)
    needs = counted(needed, "condition")
    kind = NonstandardForm if given < needed else ValueError  # A singular end may imply the rest.
    raise kind(f"Along {box.axes[axis]} the equation needs {needs} and has {given}. {advice}")


def _advice_on_surplus(box: BoxProblem, axis: int, surplus: int) -> str:
    advice = f"Remove {surplus} of those at {_faces_text(box, axis, box.condition_places(axis))}."
    for condition in box.conditions[axis]:
        for unknown in sorted(condition.unknowns):
            if not box.orders[unknown, axis]:
                name = box.names[unknown]
                return f"{name} has no derivative along {box.axes[axis]}, so it takes none there. {advice}"
    return advice


def _advice_on_missing(box: BoxProblem, axis: int) -> str:
    """Suggests the lowest derivative not yet given, of the unknown and at the face that have the fewest conditions."""
    name = box.axes[axis]
    conditions = box.conditions[axis]
    per_place = Counter(place for condition in conditions for place in fixed_coordinates(condition.terms, axis))
    per_unknown = Counter(unknown for condition in conditions for unknown in condition.unknowns)
    unknown = max(range(len(box.names)), key=lambda unknown: box.orders[unknown, axis] - per_unknown[unknown])
    ends = list(box.bounds[axis])

    is_timelike = axis == box.time_axis or (is_named_time(name) and len(per_place) < 2)
    place = next(iter(per_place), ends[0]) if is_timelike else min(ends, key=lambda end: per_place[end])
    order = _lowest_order_not_given(box, unknown, axis, place)
    example = f"{box.term_text(unknown, axis, order, place)} = 0"
    if is_timelike:
        what = {0: "value", 1: "velocity"}.get(order, "derivative")
        return f"The initial {what} at {box.place_text(axis, place)} is missing: add one, as in {example}."

    if box.orders[:, axis].sum() == 1:
        example += ", on the side where the flow enters"
    elif len(per_place) == 1 and box.time_axis is None and axis == len(box.axes) - 1:
        example += f" (or, if {name} is time, the initial velocity)"
    bare_ends = [end for end in ends if not per_place[end]]
    if bare_ends:
        return f"There is none at {_faces_text(box, axis, bare_ends)}: add one, as in {example}."
    return f"The face {box.place_text(axis, place)} needs another: add one, as in {example}."


def _lowest_order_not_given(box: BoxProblem, unknown: int, axis: int, place: float) -> int:
    terms = [term for condition in box.conditions[axis] for term in condition.terms]
    given = {term.orders[axis] for term in terms if term.unknown == unknown and term.point[axis] == place}
    return min(set(range(len(given) + 1)) - given)


def _faces_text(box: BoxProblem, axis: int, places: Sequence[float]) -> str:
    return " and ".join(box.place_text(axis, place) for place in places)


def _require_time_orders(box: BoxProblem) -> None:
    """An initial condition stays below the equation's order in time, and a boundary condition does not exceed it."""
    for axis, conditions in enumerate(box.conditions):
        for term in (term for condition in conditions for term in condition.terms):
            equation_order = box.orders[term.unknown, box.time]
            max_order = equation_order - 1 if axis == box.time else equation_order
            if term.orders[box.time] > max_order:
                raise ValueError(
                    f"A condition at {box.place_text(axis, term.point[axis] or 0)} uses a derivative of order "
                    f"{term.orders[box.time]} along {box.axes[box.time]}, but the equation has "
                    f"{box.names[term.unknown]} only to order {equation_order}, and itself fixes that derivative."
                )


def _require_initial_state(box: BoxProblem) -> None:
    """The initial conditions must give each unknown and its time derivatives below the equation's."""
    time = box.time
    start = box.origin[time]
    terms = [term for condition in box.initial_conditions for term in condition.terms]
    given = {(term.unknown, term.orders[time]) for term in terms if sum(term.orders) == term.orders[time]}
    for unknown, equation_order in enumerate(box.orders[:, time]):
        for order in range(equation_order):
            if (unknown, order) not in given:
                raise ValueError(
                    f"All conditions along {box.axes[time]} are at {box.place_text(time, start)}, as for a start in "
                    f"time, but none gives {box.term_text(unknown, time, order, start)}. Give that, or move one to "
                    "the other face."
                )
