"""The search for the periodic orbit that a user's guess picks."""

import itertools
from collections.abc import Iterable, Iterator

import numpy as np

from oscjax.core.errors import ConvergenceError
from oscjax.dynamics.equilibria import MAX_EQUILIBRIA, equilibria
from oscjax.dynamics.orbits.collocation import Anchor
from oscjax.dynamics.orbits.cycles import Cycle
from oscjax.dynamics.orbits.found import (
    Found,
    first_found,
    is_closed,
    is_singular,
    isolated_orbit,
    orbit_in_family,
    orbits_from,
)
from oscjax.dynamics.orbits.guesses import OrbitGuess
from oscjax.dynamics.orbits.linear_modes import LinearMode, linear_modes, oscillating
from oscjax.dynamics.orbits.motions import Fate, State, first_returns, later_returns, turn_at
from oscjax.dynamics.orbits.problem import CycleProblem
from oscjax.dynamics.systems import DynamicalSystem
from oscjax.equations.analysis.system import state_indices

_DRIVEN_LAGS = (0.0, 0.25, 0.5, 0.75)  # Of sinusoids behind the forcing, in periods.
_LIKENESS_DIGITS = 6  # Of modes that are as like the guess to so many digits, the slowest comes first.


def orbit_near(problem: CycleProblem, parameter: float, guess: OrbitGuess) -> Found:
    """The orbit that passes nearest to `guess`; in a family, the one through it. Raises `ConvergenceError` if none."""
    whole = guess.cycle(problem, parameter)
    found = None if whole is None else isolated_orbit(problem, whole)
    if found is not None and not is_singular(found.spectrum):
        return found
    if problem.is_driven:
        return _nearest(orbits_from(problem, _driven_starts_near(problem, parameter, guess)), guess.state)

    model = problem.model.at(parameter)
    modes = _modes_near(model, guess)
    if modes:  # The unknowns that the guess does not name start at rest.
        guess = guess._replace(state=np.where(guess.is_given, guess.state, modes[0].centre))
    turn = turn_at(model, guess.state)
    returns = first_returns(problem, parameter, guess.state, turn)
    member = _closed_return(problem, guess, returns) or _nonlinear_normal_mode(problem, parameter, guess, modes)
    if member is not None:
        return member

    outcomes = list(orbits_from(problem, [*returns, *_ellipses_through(problem, parameter, guess, modes)]))
    outcomes += _until_stable(orbits_from(problem, later_returns(problem, parameter, guess.state, turn)))
    if len(guess.state) == 2:  # In a plane, a cycle that repels attracts once time is reversed.
        backwards = orbits_from(problem, later_returns(problem, parameter, guess.state, -turn))
        outcomes += itertools.islice((each for each in backwards if isinstance(each, Found)), 1)
    return _nearest(outcomes, guess.state)


def _closed_return(problem: CycleProblem, guess: OrbitGuess, returns: list[Cycle]) -> Found | None:
    """The member of a family that passes through the guess's whole state, if the motion from there closes."""
    anchor = Anchor(np.arange(len(guess.state)), guess.state)
    return first_found(orbit_in_family(problem, start, anchor) for start in returns if is_closed(start))


def _until_stable(outcomes: Iterable[Found | Fate]) -> Iterator[Found | Fate]:
    for outcome in outcomes:
        yield outcome
        if isinstance(outcome, Found) and outcome.is_stable:
            return


def _driven_starts_near(problem: CycleProblem, parameter: float, guess: OrbitGuess) -> Iterator[Cycle | Fate]:
    """The guess as a constant, as the amplitude of sinusoids, and as the start of a motion."""
    period, _ = problem.period_at(parameter)
    yield problem.constant_cycle(guess.values, period, parameter)
    yield from sinusoid_starts(problem, parameter, guess.values)
    if not problem.model.is_linear:
        yield from later_returns(problem, parameter, guess.state, period)


def sinusoid_starts(problem: CycleProblem, parameter: float, amplitudes: np.ndarray) -> Iterator[Cycle]:
    """With the period of the forcing and various lags. A linear equation needs only one start, and gets none."""
    period, _ = problem.period_at(parameter)
    for lag in () if problem.model.is_linear else _DRIVEN_LAGS:
        yield problem.harmonic_cycle(0 * amplitudes, amplitudes * np.exp(-2j * np.pi * lag), period, parameter)


def _modes_near(model: DynamicalSystem, guess: OrbitGuess) -> list[LinearMode]:
    """The oscillating modes of the nearest equilibrium that has any, those most like the guess first."""
    groups = [oscillating(linear_modes(model, rest)) for rest in equilibria(model, MAX_EQUILIBRIA)]
    groups = [modes for modes in groups if modes]
    if not groups:
        return []
    modes = min(groups, key=lambda modes: abs(guess.state - modes[0].centre)[guess.is_given].max())
    displacement = np.where(guess.is_given, guess.state - modes[0].centre, 0)
    direction = displacement / (abs(displacement).max() or 1)

    def rank(mode: LinearMode) -> tuple[float, float]:
        likeness = round(abs(mode.adjoint @ direction), _LIKENESS_DIGITS)
        return -likeness, mode.rate.imag

    return sorted(modes, key=rank)


def _ellipses_through(
    problem: CycleProblem, parameter: float, guess: OrbitGuess, modes: list[LinearMode]
) -> Iterator[Cycle]:
    """Each mode's ellipse that starts with the guess's value of the first unknown that it names."""
    entries = _first_named(problem.model, guess)
    for mode in modes:
        shape = mode.shape[entries]
        parts = np.linalg.lstsq(np.column_stack([shape.real, -shape.imag]), (guess.state - mode.centre)[entries])[0]
        if parts.any():
            yield mode.ellipse(problem, parameter, complex(*parts))


def _nonlinear_normal_mode(
    problem: CycleProblem, parameter: float, guess: OrbitGuess, modes: list[LinearMode]
) -> Found | None:
    """In a conservative system of several degrees of freedom, most motions do not repeat. Then only the first unknown
    that the guess names keeps its state, and the others are solved for."""
    entries = _first_named(problem.model, guess)
    starts = _ellipses_through(problem, parameter, guess, [mode for mode in modes if mode.is_centre])
    anchor = Anchor(entries, guess.state[entries])
    return first_found(orbit_in_family(problem, start, anchor) for start in starts)


def _first_named(model: DynamicalSystem, guess: OrbitGuess) -> np.ndarray:
    """The entries of the state that belong to the first unknown that the guess names."""
    _, unknowns = state_indices(model.orders)
    return np.flatnonzero(unknowns == unknowns[guess.is_given.argmax()])


def _nearest(search: Iterable[Found | Fate], state: State) -> Found:
    """The orbit that passes nearest to a state. Raises `ConvergenceError` if the search found none."""
    outcomes = list(search)
    orbits = [outcome for outcome in outcomes if isinstance(outcome, Found)]
    if not orbits:
        fates = [f": the motion from it {outcome.value}" for outcome in outcomes if isinstance(outcome, Fate)]
        raise ConvergenceError(f"No periodic orbit was found near guess{''.join(fates[:1])}. Try another, or none.")
    cycles = [found.solved.cycle for found in orbits]
    scales = np.max([cycle.states_of(cycle.sizes) for cycle in cycles], axis=0)
    distances = [np.linalg.norm((cycle.states_of(cycle.jets) - state) / scales, axis=-1).min() for cycle in cycles]
    return orbits[np.argmin(distances)]
