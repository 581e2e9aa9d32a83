"""The solutions from which a diagram grows: those at the two ends of the range, or the one that a guess picks."""

from collections.abc import Iterator

import numpy as np

from oscjax.core.errors import ConvergenceError
from oscjax.dynamics.equilibria import MAX_EQUILIBRIA, equilibria, equilibrium_near
from oscjax.dynamics.orbits.branches import Diagram
from oscjax.dynamics.orbits.cycle_points import first_cycle_point
from oscjax.dynamics.orbits.found import Found
from oscjax.dynamics.orbits.guesses import OrbitGuess
from oscjax.dynamics.orbits.motions import Fate
from oscjax.dynamics.orbits.points import RANGE_IN_UNITS, BranchPoint
from oscjax.dynamics.orbits.problem import CycleProblem
from oscjax.dynamics.orbits.rest_points import first_rest_point
from oscjax.dynamics.orbits.search import find_orbit, orbits_without_guess

_INNER_FRACTIONS = (0.47, 0.03, 0.97, 0.23, 0.71)  # Of the range, for parts that no branch from its ends reaches.


def grown_without_guess(problem: CycleProblem, diagram: Diagram) -> Diagram:
    """From the equilibria at each end, or the orbit that the forcing raises from rest. Where nothing at an end is then
    stable, also from the orbit on which a simulation there settles."""
    scale = _parameter_scale(diagram)
    searches = {value: orbits_without_guess(problem, value) for value in diagram.bounds}
    for value, search in searches.items():
        for seed in _natural_seeds(problem, value, search, scale):
            diagram = diagram.with_seed(seed)
    for value in np.interp(_INNER_FRACTIONS, [0, 1], diagram.bounds):
        if not diagram.reaches(value):
            for seed in _natural_seeds(problem, value, orbits_without_guess(problem, value), scale):
                diagram = diagram.with_seed(seed)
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
            return diagram.with_seed(first_rest_point(problem, value, rest, _parameter_scale(diagram)))
    return diagram


def _parameter_scale(diagram: Diagram) -> float:
    low, high = diagram.bounds
    return (high - low) / RANGE_IN_UNITS


def _natural_seeds(
    problem: CycleProblem, value: float, search: Iterator[Found | Fate], scale: float
) -> list[BranchPoint]:
    if not problem.is_driven:
        return [
            first_rest_point(problem, value, rest, scale)
            for rest in equilibria(problem.model.at(value), MAX_EQUILIBRIA)
        ]
    first = next((outcome for outcome in search if not isinstance(outcome, Fate)), None)
    return [] if first is None else [first_cycle_point(first.solved, scale)]


def _with_attractor(diagram: Diagram, search: Iterator[Found | Fate]) -> Diagram:
    for outcome in search:
        if outcome is Fate.WANDER or (not isinstance(outcome, Fate) and outcome.is_in_family):
            break
        if not isinstance(outcome, Fate) and outcome.is_stable:
            return diagram.with_seed(first_cycle_point(outcome.solved, _parameter_scale(diagram)))
    return diagram
