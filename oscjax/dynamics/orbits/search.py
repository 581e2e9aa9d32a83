"""Finding a periodic orbit at one value of the parameters. With a guess, `near_guess` does the work.

Each search tries Newton's method from a series of starting cycles, the cheapest first, which are made only when they
are asked for: from the modes of equilibria (`linear_modes`), and from simulations (`motions`).
"""

import itertools
from collections.abc import Iterator

import numpy as np

from oscjax.core.accuracy import error_scales
from oscjax.core.errors import ConvergenceError
from oscjax.dynamics.equilibria import MAX_EQUILIBRIA, Equilibrium, equilibria, equilibrium_near
from oscjax.dynamics.orbits.collocation import Evaluation
from oscjax.dynamics.orbits.cycles import Cycle
from oscjax.dynamics.orbits.found import (
    SAME_STATE,
    Found,
    first_found,
    is_singular,
    isolated_orbit,
    orbit_in_family,
    orbits_from,
    own_anchor,
)
from oscjax.dynamics.orbits.guesses import OrbitGuess
from oscjax.dynamics.orbits.linear_modes import MAX_MODES, LinearMode, linear_modes, oscillating, typical_rate
from oscjax.dynamics.orbits.motions import Fate, State, later_returns, turn_at
from oscjax.dynamics.orbits.near_guess import orbit_near, sinusoid_starts
from oscjax.dynamics.orbits.problem import CycleProblem
from oscjax.dynamics.orbits.spectra import cycle_spectrum
from oscjax.dynamics.systems import DynamicalSystem

_MAX_HARMONIC_DAMPING = 0.6  # A mode whose growth is more than this share of its frequency is far from a sinusoid.

# Amplitudes, as multiples of that at which a mode becomes nonlinear.
_KICK = 0.1  # To leave an unstable equilibrium.
_PUSHES = (1.0, -3.0, 10.0)  # To leave the basin of a stable one.
_ELLIPSES = (0.3, 0.6, 0.15, 1.2)  # For unstable cycles round it.

_DRIVEN_KICK = 0.01  # Of each entry's size, to leave an unstable driven orbit.

_FAMILY = (
    "The equation has a whole family of periodic orbits, as a conservative system does, with one for each amplitude. "
    "Pick one with guess, a state that it passes through, such as guess={{{name!r}: 0.5}}."
)


def find_orbit(problem: CycleProblem, parameter: float, guess: OrbitGuess | None) -> Found:
    """The orbit nearest to `guess`. Without one, the first stable orbit that is found, or else the shortest.

    Raises `ConvergenceError` if none is found.
    """
    if guess is not None:
        return orbit_near(problem, parameter, guess)
    unstable: list[Found] = []
    fates = []
    for outcome in orbits_without_guess(problem, parameter):
        if isinstance(outcome, Fate):
            fates.append(outcome)
            if unstable and outcome is Fate.WANDER:  # Chaos, whose simplest orbits have been seen by now.
                break
        elif outcome.is_in_family:
            raise ConvergenceError(_FAMILY.format(name=problem.model.problem.unknowns[0]))
        elif outcome.is_stable:
            return outcome
        else:
            unstable.append(outcome)
    if not unstable:
        raise ConvergenceError(_nothing_found(problem, parameter, fates))
    return min(unstable, key=lambda found: found.solved.cycle.period)


def orbits_without_guess(problem: CycleProblem, parameter: float) -> Iterator[Found | Fate]:
    """The orbits that the search comes upon, some of them more than once, and the fates of its simulations."""
    if problem.is_driven:
        return _driven_orbits(problem, parameter)
    return _autonomous_orbits(problem, parameter)


def _nothing_found(problem: CycleProblem, parameter: float, fates: list[Fate]) -> str:
    model = problem.model
    if model.is_linear and problem.is_driven and is_resonant(problem, parameter):
        return (
            "There is no single periodic orbit: the equation has a free motion with the period of the forcing, as at "
            "an undamped resonance. Add damping, or change the period."
        )
    outcomes = " or ".join(fate.value for fate in Fate if fate in fates)
    if not problem.is_driven and (model.is_linear or sum(model.orders) == 1):
        return f"There is no periodic orbit: every motion {outcomes or 'comes to rest or grows without bound'}."
    reason = f"Of those that were tried, every motion {outcomes}." if fates else "Newton's method did not converge."
    advice = "If there is an orbit, unstable or far away, give a guess near it."
    if Fate.WANDER in fates:
        advice += " A motion that is chaotic, has two frequencies or sticks at a switch cannot be solved for."
    if Fate.ESCAPE in fates:
        advice += " A rotation, whose angle keeps growing, is periodic only in the sine and cosine of that angle."
    return f"No periodic orbit was found. {reason} {advice}"


def is_resonant(problem: CycleProblem, parameter: float) -> bool:
    """Whether a driven equation, linearised about rest, has the multiplier 1: a free motion of the forcing's period."""
    zero = problem.constant_cycle(np.zeros(len(problem.model.orders)), problem.period_at(parameter)[0], parameter)
    try:
        return is_singular(cycle_spectrum(Evaluation(problem, zero)))
    except np.linalg.LinAlgError:
        return False


def _driven_orbits(problem: CycleProblem, parameter: float) -> Iterator[Found | Fate]:
    """From rest, which is enough for most; then from the equilibria of the equation with its time held at zero; and
    then from the motions that leave the first orbit, or a constant state."""
    model = problem.model
    period, _ = problem.period_at(parameter)
    ones = np.ones(len(model.orders))
    levels = (0.0, 1.0)  # The second is for equations that are singular at zero.
    constants = (problem.constant_cycle(level * ones, period, parameter) for level in levels)
    moving = sinusoid_starts(problem, parameter, ones)  # For those that are damped only in motion.
    found = first_found(isolated_orbit(problem, start) for start in itertools.chain(constants, moving))
    states = [np.full(sum(model.orders), level) for level in levels]
    if found is not None:
        yield found
        cycle = found.solved.cycle
        kick = _DRIVEN_KICK * error_scales(cycle.states_of(abs(cycle.jets).max(axis=(0, 1))))
        states = [cycle.states_of(cycle.jets_at(np.zeros(()))) + kick]
    if not model.is_linear:
        rests = equilibria(model.at(parameter), MAX_EQUILIBRIA)
        yield from orbits_from(problem, (problem.constant_cycle(rest.values, period, parameter) for rest in rests))
        starts = (later_returns(problem, parameter, state, period) for state in states)
        yield from orbits_from(problem, itertools.chain.from_iterable(starts))


def _autonomous_orbits(problem: CycleProblem, parameter: float) -> Iterator[Found | Fate]:
    model = problem.model.at(parameter)
    if sum(model.orders) == 1:  # A motion on a line cannot turn back.
        return
    first = _first_equilibrium(model)
    modes = [] if first is None else linear_modes(model, first)
    for mode in modes[:MAX_MODES]:
        if mode.is_centre:
            start = mode.ellipse(problem, parameter, _ELLIPSES[0] * mode.nonlinear_amplitude)
            largest_entry = np.array([abs(mode.shape).argmax()])
            member = orbit_in_family(problem, start, own_anchor(start, largest_entry))
            if member is not None:
                yield member
    if model.is_linear:
        yield from (Fate.REST if mode.rate.real < 0 else Fate.ESCAPE for mode in modes[:1] if mode.rate.real)
        return
    yield from orbits_from(problem, _autonomous_starts(problem, parameter, modes))


def _first_equilibrium(model: DynamicalSystem) -> Equilibrium | None:
    """The one at the origin or near it, which most oscillators have and which is quickly found."""
    origin = np.zeros(len(model.orders))
    return equilibrium_near(model, origin) or equilibrium_near(model, origin + 1)


def _autonomous_starts(
    problem: CycleProblem, parameter: float, first_modes: list[LinearMode]
) -> Iterator[Cycle | Fate]:
    model = problem.model.at(parameter)
    yield from _natural_starts(problem, parameter, first_modes)
    groups = [first_modes] if first_modes else []
    for rest in equilibria(model, MAX_EQUILIBRIA):
        if not first_modes or not np.allclose(rest.values, first_modes[0].rest.values, SAME_STATE, 0):
            groups.append(linear_modes(model, rest))
            yield from _natural_starts(problem, parameter, groups[-1])

    for modes, push in itertools.product(groups, _PUSHES):
        yield from later_returns(problem, parameter, _displaced(modes, push), _turn_near(modes))
    if not groups:
        for state in (np.ones(sum(model.orders)), np.zeros(sum(model.orders))):
            yield from later_returns(problem, parameter, state, turn_at(model, state))
    for modes in groups:
        yield from _unstable_starts(problem, parameter, modes)


def _natural_starts(problem: CycleProblem, parameter: float, modes: list[LinearMode]) -> Iterator[Cycle | Fate]:
    """Nearly harmonic cycles round an equilibrium; then, if it is unstable, the motion that leaves it."""
    for mode in oscillating(modes):
        if abs(mode.rate.real) < _MAX_HARMONIC_DAMPING * mode.rate.imag:
            for amplitude, frequency in mode.balanced()[:MAX_MODES]:
                yield mode.ellipse(problem, parameter, amplitude, frequency)
    if modes and modes[0].rate.real > 0:
        yield from later_returns(problem, parameter, _displaced(modes, _KICK), _turn_near(modes))


def _unstable_starts(problem: CycleProblem, parameter: float, modes: list[LinearMode]) -> Iterator[Cycle | Fate]:
    """In a plane, a cycle that repels attracts once time is reversed. Elsewhere there are only ellipses to try."""
    if len(modes[0].shape) == 2 and modes[0].rate.real < 0:
        backwards = later_returns(problem, parameter, _displaced(modes, _KICK), -_turn_near(modes))
        yield from (start for start in backwards if not isinstance(start, Fate))
    for mode, share in itertools.product(oscillating(modes)[:1], _ELLIPSES):
        yield mode.ellipse(problem, parameter, share * mode.nonlinear_amplitude)


def _displaced(modes: list[LinearMode], share: float) -> State:
    """A state beside the equilibrium along its least stable mode, and a little along the next, to break symmetries."""
    state = modes[0].state(share * modes[0].nonlinear_amplitude)
    for mode in modes[1:MAX_MODES]:
        state = state + _KICK * share * modes[0].nonlinear_amplitude * _KICK * mode.shape.real
    return state


def _turn_near(modes: list[LinearMode]) -> float:
    """A guess of the period of a cycle round an equilibrium."""
    return 2 * np.pi / (modes[0].rate.imag or typical_rate(np.array([mode.rate for mode in modes])))
