"""Finding a periodic orbit at one value of the parameters, with a guess or without.

Each search tries Newton's method from a series of starting cycles, the cheapest first, which are made only when they
are asked for: from the modes of equilibria (`linear_modes`), and from simulations (`motions`).
"""

import dataclasses
import functools
import itertools
from collections.abc import Iterable, Iterator

import numpy as np

from oscjax.core.accuracy import error_scales
from oscjax.core.errors import ConvergenceError
from oscjax.dynamics.equilibria import Equilibrium, equilibria, equilibrium_near
from oscjax.dynamics.orbits.collocation import Anchor, Constraint, Evaluation, following
from oscjax.dynamics.orbits.cycles import END, START, Cycle
from oscjax.dynamics.orbits.guesses import OrbitGuess
from oscjax.dynamics.orbits.linear_modes import LinearMode, linear_modes, typical_rate
from oscjax.dynamics.orbits.motions import Fate, State, first_returns, later_returns
from oscjax.dynamics.orbits.problem import CycleProblem
from oscjax.dynamics.orbits.solver import Solved, solve_cycle
from oscjax.dynamics.orbits.spectra import Spectrum, cycle_spectrum
from oscjax.dynamics.systems import DynamicalSystem
from oscjax.equations.analysis.system import as_jet, state_indices
from oscjax.numerics.sampling import golden_fractions

MAX_EQUILIBRIA = 6
_MAX_MODES = 3  # Of each equilibrium.
_MAX_STARTS = 60  # They bound the time that a search in vain takes.
_MAX_HARMONIC_DAMPING = 0.6  # A mode whose growth is more than this share of its frequency is far from a sinusoid.

# Amplitudes, as multiples of that at which a mode becomes nonlinear.
_KICK = 0.1  # To leave an unstable equilibrium.
_PUSHES = (1.0, -3.0, 10.0)  # To leave the basin of a stable one.
_ELLIPSES = (0.3, 0.6, 0.15, 1.2)  # For unstable cycles round it.

_DRIVEN_KICK = 0.01  # Of each entry's size, to leave an unstable driven orbit.
_DRIVEN_LAGS = (0.0, 0.25, 0.5, 0.75)  # Of sinusoids behind the forcing, in periods.

_CLOSED_GAP = 1e-4  # A simulated stretch that closes this well may be one of a family.
_MAX_ERROR = 1e-4  # A cycle with more is no evidence that an orbit exists.
_FAMILY_DISTANCE = 1e-6  # From 1, of a multiplier of an orbit in a family. A Jordan block magnifies rounding this far.
_MAX_TURNS = 16  # Newton's method may converge to a cycle that is traversed several times.
_SAME_STATE = 1e-6
_TURN_PROBES = 5

FAMILY = (
    "The equation has a whole family of periodic orbits, as a conservative system does, with one for each amplitude. "
    "Pick one with guess, a state that it passes through, such as guess={{{name!r}: 0.5}}."
)


@dataclasses.dataclass(frozen=True)
class Found:
    """A periodic orbit with its stability."""

    solved: Solved

    @functools.cached_property
    def spectrum(self) -> Spectrum:
        return cycle_spectrum(self.solved.jacobian.at)

    @property
    def is_stable(self) -> bool:
        return not self.spectrum.unstable_count

    @property
    def is_in_family(self) -> bool:
        return self.solved.jacobian.constraint.anchor is not None


def find_orbit(problem: CycleProblem, parameter: float, guess: OrbitGuess | None) -> Found:
    """The orbit nearest to `guess`. Without one, the first stable orbit that is found, or else the shortest.

    Raises `ConvergenceError` if none is found.
    """
    if guess is not None:
        return _orbit_near(problem, parameter, guess)
    unstable: list[Found] = []
    fates = []
    for outcome in orbits_without_guess(problem, parameter):
        if isinstance(outcome, Fate):
            fates.append(outcome)
            if unstable and outcome is Fate.WANDER:  # Chaos, whose simplest orbits have been seen by now.
                break
        elif outcome.is_in_family:
            raise ConvergenceError(FAMILY.format(name=problem.model.problem.unknowns[0]))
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
    if model.is_linear and problem.is_driven and _is_resonant(problem, parameter):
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


def _is_resonant(problem: CycleProblem, parameter: float) -> bool:
    """Whether a driven linear equation has the multiplier 1."""
    zero = problem.constant_cycle(np.zeros(len(problem.model.orders)), problem.period_at(parameter)[0], parameter)
    try:
        return _is_singular(cycle_spectrum(Evaluation(problem, zero)))
    except np.linalg.LinAlgError:
        return False


# ---- From a start to an orbit


def _isolated(problem: CycleProblem, start: Cycle) -> Found | None:
    """The orbit that Newton's method reaches from `start`, traversed once."""
    solved = solve_cycle(problem, start, Constraint())
    if solved is None or solved.errors.shape > _MAX_ERROR:
        return None
    found = Found(solved)
    if problem.is_driven:
        return None if solved.errors.shape > problem.tol and _is_singular(found.spectrum) else found
    turns = _turns_of(solved.cycle)
    return found if turns == 1 else _isolated(problem, _first_turn(problem, solved.cycle, turns))


def _in_family(problem: CycleProblem, start: Cycle, anchor: Anchor) -> Found | None:
    """The orbit through `anchor`, if there is one and it has others beside it."""
    solved = solve_cycle(problem, start, Constraint(anchor=anchor))
    if solved is None or solved.errors.shape > _SAME_STATE:
        return None
    found = Found(solved)
    return found if _is_singular(found.spectrum) else None


def _is_singular(spectrum: Spectrum) -> bool:
    """Whether a multiplier other than the trivial one is 1."""
    return bool((abs(spectrum.offsets) < _FAMILY_DISTANCE).any())


def _own_anchor(start: Cycle, entries: np.ndarray | None = None) -> Anchor:
    state = start.states_of(start.jets[0, START])
    chosen = np.arange(len(state)) if entries is None else entries
    return Anchor(chosen, state[chosen])


def _is_closed(start: Cycle) -> bool:
    jumps = start.states_of((start.jets[:, END] - following(start.jets[:, START])) / start.sizes)
    return abs(jumps).max() < _CLOSED_GAP


def _orbits_from(problem: CycleProblem, starts: Iterable[Cycle | Fate]) -> Iterator[Found | Fate]:
    for start in itertools.islice(starts, _MAX_STARTS):
        if isinstance(start, Fate):
            yield start
            continue
        found = _isolated(problem, start)
        if not problem.is_driven and _is_closed(start) and (found is None or _is_singular(found.spectrum)):
            found = _in_family(problem, start, _own_anchor(start)) or found
        if found is not None:
            yield found


def _turns_of(cycle: Cycle) -> int:
    """How many times a cycle goes round its orbit."""
    turns = np.arange(1, _MAX_TURNS + 1)
    states = cycle.states_of(cycle.jets_at(golden_fractions(_TURN_PROBES) + 1 / turns[:, None]) / cycle.sizes)
    return int(turns[abs(states - states[0]).max(axis=(1, 2)) < _SAME_STATE].max())


def _first_turn(problem: CycleProblem, cycle: Cycle, turns: int) -> Cycle:
    edges = turns * (cycle.phases - cycle.offset)
    mesh = np.append(edges[edges < 1][:-1], 1)
    mesh = np.union1d(mesh, (mesh[1:] + mesh[:-1]) / 2) if len(mesh) > 2 else np.linspace(0, 1, len(cycle.phases))
    period = cycle.period / turns
    return problem.cycle(lambda phases: cycle.jets_at(cycle.offset + phases / turns), period, cycle.parameter, mesh)


# ---- Without a guess


def _driven_orbits(problem: CycleProblem, parameter: float) -> Iterator[Found | Fate]:
    """From rest, which is enough for most; and then from the motions that leave that orbit, or a constant state."""
    model = problem.model
    period, _ = problem.period_at(parameter)
    levels = (0.0, 1.0)  # The second is for equations that are singular at zero.
    constants = (problem.constant_cycle(np.full(len(model.orders), level), period, parameter) for level in levels)
    moving = _sinusoids(problem, parameter, np.ones(len(model.orders)))  # For those that are damped only in motion.
    found = next(filter(None, (_isolated(problem, start) for start in itertools.chain(constants, moving))), None)
    states = [np.full(sum(model.orders), level) for level in levels]
    if found is not None:
        yield found
        cycle = found.solved.cycle
        kick = _DRIVEN_KICK * error_scales(cycle.states_of(abs(cycle.jets).max(axis=(0, 1))))
        states = [cycle.states_of(cycle.jets_at(np.zeros(()))) + kick]
    if not model.is_linear:
        starts = (later_returns(problem, parameter, state, period) for state in states)
        yield from _orbits_from(problem, itertools.chain.from_iterable(starts))


def _autonomous_orbits(problem: CycleProblem, parameter: float) -> Iterator[Found | Fate]:
    model = problem.model.at(parameter)
    if sum(model.orders) == 1:  # A motion on a line cannot turn back.
        return
    first = _first_equilibrium(model)
    modes = [] if first is None else linear_modes(model, first)
    for mode in modes[:_MAX_MODES]:
        if mode.is_centre:
            start = mode.ellipse(problem, parameter, _ELLIPSES[0] * mode.nonlinear_amplitude)
            yield from filter(
                None, [_in_family(problem, start, _own_anchor(start, np.array([abs(mode.shape).argmax()])))]
            )
    if model.is_linear:
        yield from (Fate.REST if mode.rate.real < 0 else Fate.ESCAPE for mode in modes[:1] if mode.rate.real)
        return
    yield from _orbits_from(problem, _autonomous_starts(problem, parameter, modes))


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
        if not first_modes or not np.allclose(rest.values, first_modes[0].rest.values, _SAME_STATE, 0):
            groups.append(linear_modes(model, rest))
            yield from _natural_starts(problem, parameter, groups[-1])

    for modes, push in itertools.product(groups, _PUSHES):
        yield from later_returns(problem, parameter, _displaced(modes, push), _turn_near(modes))
    if not groups:
        for state in (np.ones(sum(model.orders)), np.zeros(sum(model.orders))):
            yield from later_returns(problem, parameter, state, _turn_at(model, state))
    for modes in groups:
        yield from _unstable_starts(problem, parameter, modes)


def _natural_starts(problem: CycleProblem, parameter: float, modes: list[LinearMode]) -> Iterator[Cycle | Fate]:
    """Nearly harmonic cycles round an equilibrium; then, if it is unstable, the motion that leaves it."""
    for mode in _oscillating(modes):
        if abs(mode.rate.real) < _MAX_HARMONIC_DAMPING * mode.rate.imag:
            for amplitude, frequency in mode.balanced()[:_MAX_MODES]:
                yield mode.ellipse(problem, parameter, amplitude, frequency)
    if modes and modes[0].rate.real > 0:
        yield from later_returns(problem, parameter, _displaced(modes, _KICK), _turn_near(modes))


def _unstable_starts(problem: CycleProblem, parameter: float, modes: list[LinearMode]) -> Iterator[Cycle | Fate]:
    """In a plane, a cycle that repels attracts once time is reversed. Elsewhere there are only ellipses to try."""
    if len(modes[0].shape) == 2 and modes[0].rate.real < 0:
        backwards = later_returns(problem, parameter, _displaced(modes, _KICK), -_turn_near(modes))
        yield from (start for start in backwards if not isinstance(start, Fate))
    for mode, share in itertools.product(_oscillating(modes)[:1], _ELLIPSES):
        yield mode.ellipse(problem, parameter, share * mode.nonlinear_amplitude)


def _oscillating(modes: list[LinearMode]) -> list[LinearMode]:
    return [mode for mode in modes if mode.rate.imag > 0][:_MAX_MODES]


def _displaced(modes: list[LinearMode], share: float) -> State:
    """A state beside the equilibrium along its least stable mode, and a little along the next, to break symmetries."""
    state = modes[0].state(share * modes[0].nonlinear_amplitude)
    for mode in modes[1:_MAX_MODES]:
        state = state + _KICK * share * modes[0].nonlinear_amplitude * _KICK * mode.shape.real
    return state


def _turn_near(modes: list[LinearMode]) -> float:
    """A guess of the period of a cycle round an equilibrium."""
    return 2 * np.pi / (modes[0].rate.imag or typical_rate(np.array([mode.rate for mode in modes])))


def _turn_at(model: DynamicalSystem, state: State) -> float:
    """The same from the Jacobians at a state and halfway to zero. A guess that is too short costs the less."""
    jet = as_jet(model.orders, state, np.zeros(len(model.orders)))
    try:
        matrices = model.state_matrices(model.linearize(0.0, np.stack([jet, jet / 2])).residuals.by_jet)
    except np.linalg.LinAlgError:
        return 1.0
    return 2 * np.pi / max(map(typical_rate, np.linalg.eigvals(matrices)))


# ---- With a guess


def _orbit_near(problem: CycleProblem, parameter: float, guess: OrbitGuess) -> Found:
    whole = guess.cycle(problem, parameter)
    found = None if whole is None else _isolated(problem, whole)
    if found is not None and not _is_singular(found.spectrum):
        return found

    if problem.is_driven:
        outcomes = list(_orbits_from(problem, _driven_starts_near(problem, parameter, guess)))
    else:
        model = problem.model.at(parameter)
        modes = functools.cache(lambda: _modes_near(model, guess))
        if not guess.is_given.all() and modes():
            guess = guess._replace(state=np.where(guess.is_given, guess.state, modes()[0].centre))
        turn = _turn_at(model, guess.state)
        returns = first_returns(problem, parameter, guess.state, turn)
        closed = (
            _in_family(problem, start, Anchor(np.arange(len(guess.state)), guess.state))
            for start in returns
            if _is_closed(start)
        )
        member = next(filter(None, closed), None) or _nonlinear_normal_mode(problem, parameter, guess, modes())
        if member is not None:
            return member
        outcomes = list(_orbits_from(problem, [*returns, *_ellipses_through(problem, parameter, guess, modes())]))
        outcomes += _until_stable(_orbits_from(problem, later_returns(problem, parameter, guess.state, turn)))
        if len(guess.state) == 2:
            backwards = _orbits_from(problem, later_returns(problem, parameter, guess.state, -turn))
            outcomes += itertools.islice((each for each in backwards if isinstance(each, Found)), 1)

    orbits = [outcome for outcome in outcomes if isinstance(outcome, Found)]
    if not orbits:
        fates = [f": the motion from it {outcome.value}" for outcome in outcomes if isinstance(outcome, Fate)]
        raise ConvergenceError(f"No periodic orbit was found near guess{''.join(fates[:1])}. Try another, or none.")
    return _nearest(orbits, guess.state)


def _until_stable(outcomes: Iterable[Found | Fate]) -> Iterator[Found | Fate]:
    for outcome in outcomes:
        yield outcome
        if isinstance(outcome, Found) and outcome.is_stable:
            return


def _driven_starts_near(problem: CycleProblem, parameter: float, guess: OrbitGuess) -> Iterator[Cycle | Fate]:
    """The guess as a constant, as the amplitude of sinusoids, and as the start of a motion."""
    period, _ = problem.period_at(parameter)
    yield problem.constant_cycle(guess.values, period, parameter)
    yield from _sinusoids(problem, parameter, guess.values)
    if not problem.model.is_linear:
        yield from later_returns(problem, parameter, guess.state, period)


def _sinusoids(problem: CycleProblem, parameter: float, amplitudes: np.ndarray) -> Iterator[Cycle]:
    """With the period of the forcing and various lags. A linear equation needs only one start, and gets none."""
    period, _ = problem.period_at(parameter)
    for lag in () if problem.model.is_linear else _DRIVEN_LAGS:
        yield problem.harmonic_cycle(0 * amplitudes, amplitudes * np.exp(-2j * np.pi * lag), period, parameter)


def _modes_near(model: DynamicalSystem, guess: OrbitGuess) -> list[LinearMode]:
    """The oscillating modes of the nearest equilibrium that has any, those most like the guess first."""
    groups = [_oscillating(linear_modes(model, rest)) for rest in equilibria(model, MAX_EQUILIBRIA)]
    groups = [modes for modes in groups if modes]
    if not groups:
        return []
    modes = min(groups, key=lambda modes: abs(guess.state - modes[0].centre)[guess.is_given].max())
    displacement = np.where(guess.is_given, guess.state - modes[0].centre, 0)
    return sorted(
        modes,
        key=lambda mode: (-round(abs(mode.adjoint @ displacement) / (abs(displacement).max() or 1), 6), mode.rate.imag),
    )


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
    return next(
        filter(None, (_in_family(problem, start, Anchor(entries, guess.state[entries])) for start in starts)), None
    )


def _first_named(model: DynamicalSystem, guess: OrbitGuess) -> np.ndarray:
    """The entries of the state that belong to the first unknown that the guess names."""
    _, unknowns = state_indices(model.orders)
    return np.flatnonzero(unknowns == unknowns[guess.is_given.argmax()])


def _nearest(orbits: list[Found], state: State) -> Found:
    """The orbit that passes nearest to a state."""
    cycles = [found.solved.cycle for found in orbits]
    scales = np.max([cycle.states_of(cycle.sizes) for cycle in cycles], axis=0)
    distances = [np.linalg.norm((cycle.states_of(cycle.jets) - state) / scales, axis=-1).min() for cycle in cycles]
    return orbits[np.argmin(distances)]
