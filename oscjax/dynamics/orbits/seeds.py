"""The solutions from which a diagram grows: those at the two ends of the range, or the one that a guess picks."""

from collections.abc import Iterator

import numpy as np

from oscjax.core.errors import ConvergenceError
from oscjax.dynamics.equilibria import MAX_EQUILIBRIA, Equilibrium, equilibria, equilibrium_near, is_smooth_at
from oscjax.dynamics.orbits.branches import Diagram
from oscjax.dynamics.orbits.cycle_points import first_cycle_point
from oscjax.dynamics.orbits.found import Found, isolated_orbit
from oscjax.dynamics.orbits.guesses import OrbitGuess
from oscjax.dynamics.orbits.motions import Fate
from oscjax.dynamics.orbits.points import RANGE_IN_UNITS
from oscjax.dynamics.orbits.problem import CycleProblem
from oscjax.dynamics.orbits.rest_points import first_rest_point
from oscjax.dynamics.orbits.search import find_orbit, is_resonant, orbits_without_guess

_INNER_FRACTIONS = (0.47, 0.03, 0.97, 0.23, 0.71)  # Of the range, for parts that no branch from its ends reaches.
_DETUNING = 0.003  # Of the range: enough to leave a resonance, and little enough for Newton's method to come back.


def grown_without_guess(problem: CycleProblem, diagram: Diagram) -> Diagram:
    """From the equilibria at each end, or the orbit that the forcing raises from rest. Where nothing at an end is then
    stable, also from the orbit on which a simulation there settles."""
    searches = {end: _search_at_end(problem, end, other) for end, other in (diagram.bounds, diagram.bounds[::-1])}
    for value, search in searches.items():
        diagram = _with_natural_seeds(problem, diagram, value, search)
    for value in np.interp(_INNER_FRACTIONS, [0, 1], diagram.bounds):
        if not diagram.reaches(value):
            diagram = _with_natural_seeds(problem, diagram, value, orbits_without_guess(problem, value))
    for value, search in searches.items():
        if not any(point.row.stable for point in diagram.points_at(value)):
            diagram = _with_attractor(diagram, search)
    return diagram


def grown_from_guess(problem: CycleProblem, diagram: Diagram, guess: OrbitGuess, own_value: float | None) -> Diagram:
    """From the solution near a guess, at the first value that has one: its own, if it is an earlier result, or else
    the low end of the range, the high end, and some between."""
    low, high = diagram.bounds
    values = [low, high, *np.interp(_INNER_FRACTIONS, [0, 1], diagram.bounds)]
    if own_value is not None and low <= own_value <= high:
        values.insert(0, own_value)
    for value in values:
        if problem.is_driven or guess.motion is not None:
            try:
                found = find_orbit(problem, value, guess)
            except ConvergenceError:
                continue
            if not found.is_in_family:
                return diagram.with_seed(first_cycle_point(found.solved, _parameter_scale(diagram)))
        elif rest := equilibrium_near(problem.model.at(value), guess.values):
            diagram = _with_equilibrium(problem, diagram, value, rest)
            if value not in diagram.nonsmooth:
                return diagram
    return diagram


def _search_at_end(problem: CycleProblem, end: float, other_end: float) -> Iterator[Found | Fate]:
    """The search without a guess. At a resonant end, it begins with the orbit that rest gives just inside the range.

    Without damping, Newton's method is singular at rest where the natural frequency is a multiple of the forcing's, as
    round numbers often make it. From the search's other starts it may reach a far branch.
    """
    if problem.is_driven and is_resonant(problem, end):
        inside = end + _DETUNING * (other_end - end)
        rest = problem.constant_cycle(np.zeros(len(problem.model.orders)), problem.period_at(inside)[0], inside)
        if detuned := isolated_orbit(problem, rest):
            start = problem.cycle(detuned.solved.cycle.jets_at, problem.period_at(end)[0], end)
            if found := isolated_orbit(problem, start):
                yield found
    yield from orbits_without_guess(problem, end)


def _parameter_scale(diagram: Diagram) -> float:
    low, high = diagram.bounds
    return (high - low) / RANGE_IN_UNITS


def _with_natural_seeds(
    problem: CycleProblem, diagram: Diagram, value: float, search: Iterator[Found | Fate]
) -> Diagram:
    """With the branches through the equilibria at `value` or, if driven, through the first orbit of `search`."""
    if problem.is_driven:
        first = next((outcome for outcome in search if not isinstance(outcome, Fate)), None)
        return (
            diagram if first is None else diagram.with_seed(first_cycle_point(first.solved, _parameter_scale(diagram)))
        )
    for rest in equilibria(problem.model.at(value), MAX_EQUILIBRIA):
        diagram = _with_equilibrium(problem, diagram, value, rest)
    return diagram


def _with_equilibrium(problem: CycleProblem, diagram: Diagram, value: float, rest: Equilibrium) -> Diagram:
    """One that has no linearisation starts no branch, since its stability and its bifurcations would be wrong."""
    if not is_smooth_at(problem.model.at(value), rest):
        return diagram.passing_over(value)
    return diagram.with_seed(first_rest_point(problem, value, rest, _parameter_scale(diagram)))


def _with_attractor(diagram: Diagram, search: Iterator[Found | Fate]) -> Diagram:
    for outcome in search:
        if outcome is Fate.WANDER or (not isinstance(outcome, Fate) and outcome.is_in_family):
            break
        if not isinstance(outcome, Fate) and outcome.is_stable:
            return diagram.with_seed(first_cycle_point(outcome.solved, _parameter_scale(diagram)))
    return diagram
