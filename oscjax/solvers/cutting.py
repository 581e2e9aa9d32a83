"""A PDE on an infinite domain, solved on a box that is wide enough for the solution to be flat at its cuts.

The conditions at infinity are imposed at the cuts. Rough solutions find how far the solution reaches, and so where to
cut for an accurate one. What that still varies in the outer part of its box counts towards its error. No cut is nearer
than the equation's own length, since in a far shorter box a solution is flat only because the cut reflects it.
"""

import math
import re
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import numpy as np
from jaxtyping import Float

from oscjax.core import precision
from oscjax.core.arrays import Scalar
from oscjax.core.errors import Attempt, ConvergenceError, attempt
from oscjax.core.solutions import Solution
from oscjax.equations.analysis.deltas import with_zero_deltas
from oscjax.equations.analysis.dominant_balance import States, cross_rates, extreme_states, natural_length
from oscjax.equations.analysis.forms import Form, Term, form_as_stated
from oscjax.equations.analysis.infinity import (
    PROBES,
    Bounds,
    anchors_of,
    cut_at,
    last_feature,
    lines_to_infinity,
    settling_distance,
)
from oscjax.equations.analysis.pointwise import residuals_of
from oscjax.equations.analysis.structure import conditions_needed, is_linear, is_named_time, time_axis
from oscjax.equations.derivatives import Stub, d
from oscjax.equations.problem import Problem
from oscjax.solvers.flatness import INNER_SHARE, departures_of, outer_variations, sampled_values
from oscjax.solvers.mapped import MappedSolution
from oscjax.solvers.pde.api import solve_pde
from oscjax.solvers.restating import solve_in_standard_form

Reaches: TypeAlias = Float[np.ndarray, " axes"]  # From each axis's anchor to its cuts.
FiniteSolver: TypeAlias = Callable[[Problem, float], Attempt]  # From a problem and a tolerance.

_ROUGH_TOL = 1e-4
_ROUGH_LEVEL = 1e-3  # A rough solution shows where the true one departs from its limit by more than this.
_ROUGH_GROWTH = 4.0
_MAX_ROUGH_PASSES = 12  # For a solution that spreads up to ten million times as far as its data.
_MAX_FINE_PASSES = 3
_MAX_GROWTH = 1e3  # Of a cut, from one accurate pass to the next.

_BEYOND_FEATURES = 2.0  # A cut lies at least this many times as far out as the last condition, switch or pulse.
_SAFETY = 4.0  # The error of truncation over the variation there. This covers a decay as slow as 1/x^0.7.
_TRUNCATION_SHARE = 0.25  # Of the tolerance.


def solve_any_pde(problem: Problem, *, tol: float, guess: Any, throw: bool) -> Solution:
    """As `solve_pde`, for a problem that may also need restating, or have an infinite domain."""

    def on_box(finite: Problem, tol: float, throw: bool) -> Solution:
        def solver(standard: Problem, guess: Any) -> Solution:
            return solve_pde(standard, tol=tol, guess=guess, throw=throw)

        return solve_in_standard_form(solver, finite, guess, layered=True)

    if not problem.is_infinite or precision.tracing():  # Under a trace `solve_pde` refuses either.
        return on_box(problem, tol, throw)
    solution, failure = _solve_with_cuts(lambda finite, tol: attempt(on_box, finite, tol, True), problem, tol)
    if failure and throw:
        raise ConvergenceError(failure, solution)
    return solution


def _solve_with_cuts(solver: FiniteSolver, problem: Problem, tol: float) -> tuple[MappedSolution, str | None]:
    """The solution on the whole domain, and why it misses `tol` if it does.

    This is domain truncation. Rough passes move the cuts out until they hold all that is visible of the solution. Fine
    passes then move them until what varies near the cuts is within its share of `tol`, and that joins the error.
    """
    bounds = np.array(list(problem.domain.values()))
    with precision.float64(host=True), np.errstate(all="ignore"):
        form = form_as_stated(problem)
        least = _least_reaches(problem, form, bounds)
        natural = _natural_lengths(problem, form, bounds, states=np.zeros((1, len(form.orders))))
        settled = np.fmax(least, _data_reaches(problem, form, bounds, _ROUGH_LEVEL) + natural)
        _require_equal_limits_where_periodic(problem, form)
    is_open = np.isinf(bounds).any(axis=1)

    def solved(reaches: Reaches, own_tol: float) -> Attempt:
        cut = cut_at(bounds, reaches[:, None])
        try:
            return solver(_cut_off(problem, form, cut), own_tol)
        except ValueError as error:
            error.args = (_with_infinity_named(str(error), bounds, cut),)
            raise

    reaches = np.where(settled > 0, settled, np.fmax(abs(anchors_of(bounds)), 1)) / INNER_SHARE
    for _ in range(_MAX_ROUGH_PASSES):
        solution, failure = solved(reaches, max(tol, _ROUGH_TOL))
        distances, departures = departures_of(solution, bounds)
        visible = np.where(departures > _ROUGH_LEVEL, distances, 0).max(axis=0)
        if solution.converged and not is_linear(form.equation):
            states = extreme_states(sampled_values(solution, bounds))
            natural = np.fmax(natural, _natural_lengths(problem, form, bounds, states))
        is_short = is_open & ((visible > INNER_SHARE * reaches) | (natural > reaches))
        if not is_short.any() or not solution.converged:
            break
        reaches = np.where(is_short, np.fmax(_ROUGH_GROWTH * reaches, natural / INNER_SHARE), reaches)

    # An exponential decay reaches any level at a distance in proportion to its logarithm.
    level = _TRUNCATION_SHARE * tol / _SAFETY
    visible = np.fmax(visible, natural)
    predicted = visible * max(math.log(level) / math.log(_ROUGH_LEVEL), 1) / INNER_SHARE
    reaches = np.fmax(np.where(predicted > 0, predicted, reaches), least)
    variations = outer_variations(solution, bounds)
    for _ in range(0 if is_short.any() and solution.converged else _MAX_FINE_PASSES):
        solution, failure = solved(reaches, (1 - _TRUNCATION_SHARE) * tol)
        variations = outer_variations(solution, bounds)
        if variations.max() <= level or not solution.converged:
            break
        reaches = reaches * np.where(variations > level, _growth(variations, level, reaches, visible), 1)

    truncation = _SAFETY * variations.max()
    error = np.float64(solution.error + truncation)
    whole = MappedSolution.around(
        solution,
        bounds=np.where(np.isinf(bounds), bounds, solution.bounds),
        error=error,
        converged=np.bool_(solution.converged and error <= tol),
    )
    if whole.converged or not solution.converged:
        return whole, failure
    axis = variations.argmax()
    low, high = solution.bounds[axis]
    return whole, (
        f"The solution settles too slowly towards infinity. With {problem.axes[axis]} from {low:.3g} to {high:.3g}, "
        f"that still leaves an error of about {truncation:.1e}. Check that the conditions at infinity agree with the "
        "other data, raise tol, or take a finite domain."
    )


def _with_infinity_named(message: str, bounds: Bounds, cut: Bounds) -> str:
    """A refusal of the problem on the box `cut`, with its faces named as the user knows them."""
    for end, place in zip(bounds[np.isinf(bounds)], cut[np.isinf(bounds)], strict=True):
        as_coordinate = rf"(= |[(,]){re.escape(f'{place:.12g}')}(?!\.?\d)"  # As in x = 5 and u(5,t).
        message = re.sub(as_coordinate, rf"\g<1>{end:g}", message)
    return message


def _growth(variations: Reaches, level: float, reaches: Reaches, visible: Reaches) -> Reaches:
    """The factor on each reach that brings its variation down to `level`, if the decay goes on as a power."""
    with np.errstate(all="ignore"):
        power = np.log(_ROUGH_LEVEL / variations) / np.log(reaches / visible)
        return np.fmin(np.fmax(2 * (variations / level) ** (1 / power), 2), _MAX_GROWTH)


def _least_reaches(problem: Problem, form: Form, bounds: Bounds) -> Reaches:
    """Those that take in all conditions, switches and pulses. Raises `ValueError` if time has no end."""
    reaches = np.zeros(len(bounds))
    for axis in np.flatnonzero(np.isinf(bounds).any(axis=1)).tolist():
        places = [term.point[axis] for term in (*form.equation.terms, *form.conditions.terms)]
        finite = [place for place in places if place is not None and math.isfinite(place)]
        is_start = len(finite) >= conditions_needed(form, axis) and len(set(finite)) == 1
        if is_start and (axis == time_axis(form, problem.axes) or is_named_time(problem.axes[axis])):
            raise ValueError(
                f"With several axes only those of space can be infinite, and {problem.axes[axis]} is time. Give it an "
                "end, or for the final state, solve the steady problem."
            )
        distances = [abs(place - anchors_of(bounds)[axis]) for place in finite]
        for relation in (form.equation, form.conditions):
            program = relation.program.replace(code=with_zero_deltas(relation.program.code))
            distances.append(last_feature(program, len(relation.terms), form.params, bounds, axis))
        reaches[axis] = _BEYOND_FEATURES * max(distances)
    return reaches


def _natural_lengths(problem: Problem, form: Form, bounds: Bounds, states: States) -> Reaches:
    lengths = np.zeros(len(bounds))
    with precision.float64(host=True), np.errstate(all="ignore"):
        rates = cross_rates(form, bounds, time_axis(form, problem.axes))
        for axis in np.flatnonzero(np.isinf(bounds).any(axis=1)).tolist():
            lengths[axis] = natural_length(form.equation, form.params, bounds, axis, states, rates)
    return lengths


def _data_reaches(problem: Problem, form: Form, bounds: Bounds, level: float) -> Reaches:
    """Where the sources and the data come within `level` of their limits. Raises `ValueError` if they have none."""
    reaches = np.zeros(len(bounds))
    for axis in np.flatnonzero(np.isinf(bounds).any(axis=1)).tolist():
        for relation in (form.equation, form.conditions):
            program = relation.program.replace(code=with_zero_deltas(relation.program.code))
            distance = settling_distance(program, [0.0] * len(relation.terms), form.params, bounds, axis, level)
            reaches[axis] = max(reaches[axis], distance)
        if math.isinf(reaches[axis]):
            raise ValueError(
                f"With several axes, the sources and the data must tend to a limit as {problem.axes[axis]} goes to "
                "infinity, and these grow or oscillate. Subtract the growing part, or take a finite domain."
            )
    return reaches


# ---- The problem on a box


def _cut_off(problem: Problem, form: Form, cut: Bounds) -> Problem:
    """`problem` on the box `cut`, with its conditions at infinity moved to the cuts, or else implied there."""
    count = len(problem.unknowns)
    implied = list(_implied_conditions(problem, form))

    def at_cuts(field: Any) -> Any:
        def derivative(orders: tuple[int, ...], point: tuple[Scalar, ...]) -> Scalar:
            moved = [_on_box(place, ends) for place, ends in zip(point, cut.tolist(), strict=True)]
            return d(field, *_along(problem, orders))(*moved)

        return Stub(derivative, problem.axes, (0,) * len(cut), isinstance(field, Stub) and field.plain)

    def conditions(*args: Any) -> list[Scalar]:
        fields = list(map(at_cuts, args[:count]))
        running = args[count:-1]

        def value(term: Term) -> Scalar:
            point = [own if place is None else place for own, place in zip(running, term.point, strict=True)]
            return d(fields[term.unknown], *_along(problem, term.orders))(*point)

        stated = problem.conditions_at(fields, running, args[-1])
        return [*stated, *(value(first) - sum(map(value, others)) for first, *others in implied)]

    return problem.replace(conditions=conditions, domain=dict(zip(problem.axes, cut.tolist(), strict=True)))


def _on_box(place: Scalar, ends: list[float]) -> Scalar:
    return ends[place > 0] if isinstance(place, float) and math.isinf(place) else place


def _along(problem: Problem, orders: tuple[int, ...]) -> list[str]:
    return [axis for axis, order in zip(problem.axes, orders, strict=True) for _ in range(order)]


def _implied_conditions(problem: Problem, form: Form) -> Iterator[tuple[Term, ...]]:
    """For an unknown without a condition at an infinite end: terms that vanish there, or pairs that are equal.

    An even order is mirrored in the cut, and an odd one on the whole line is periodic. A flat solution does both.
    """
    axes = range(len(problem.axes))
    for axis, ends in enumerate(problem.domain.values()):
        given = {(term.unknown, term.point[axis]) for term in form.conditions.terms}
        for unknown, orders in enumerate(form.orders):
            bare = [end for end in ends if math.isinf(end) and (unknown, end) not in given]
            points = [tuple(end if other == axis else None for other in axes) for end in bare]
            derivatives = [tuple(order * (other == axis) for other in axes) for order in range(orders[axis])]
            if orders[axis] % 2 == 0:
                yield from ((Term(unknown, own, point),) for point in points for own in derivatives[1::2])
            elif len(bare) == 2:
                yield from (tuple(Term(unknown, own, point) for point in points) for own in derivatives)


def _require_equal_limits_where_periodic(problem: Problem, form: Form) -> None:
    """Raises `ValueError` if an unknown is implied to be periodic, but its data differ at the two infinities."""
    for term, *other_end in _implied_conditions(problem, form):
        if not other_end or any(term.orders):
            continue
        axis = term.point.index(-math.inf)
        bounds = np.array(list(problem.domain.values()))
        for condition in residuals_of(form.conditions, form.params):
            if condition.unknowns != {term.unknown} or any(own.point[axis] is not None for own in condition.terms):
                continue
            zeros = [0.0] * len(condition.terms)
            lines = [condition(line, zeros) + np.zeros_like(PROBES) for line in lines_to_infinity(bounds, axis)]
            data = [values[np.isfinite(values)] for values in lines]
            low, high = data[0], data[len(data) // 2]  # The same line, towards each end.
            if len(low) and len(high) and abs(low[-1] - high[-1]) > _ROUGH_LEVEL * np.ptp(np.append(low, high)):
                name = problem.unknowns[term.unknown]
                place = ",".join("-inf" if other == axis else own for other, own in enumerate(problem.axes))
                raise ValueError(
                    f"{name} has an odd order along {problem.axes[axis]}, and different limits at its two ends. Give "
                    f"its conditions at infinity where its waves enter, as in {name}({place}) = ..."
                )
