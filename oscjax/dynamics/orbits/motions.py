"""Starting cycles from a simulation: stretches of a motion that end close to where they began.

This is the method of close returns (Lathrop and Kostelich, 1989). It finds a cycle that attracts, and also the unstable
ones that a chaotic motion passes by.
"""

import dataclasses
import enum
import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
from jaxtyping import Float

from oscjax.core.arrays import TINY
from oscjax.core.errors import ConvergenceError
from oscjax.dynamics.equilibria import equilibrium_near
from oscjax.dynamics.orbits.cycles import MIN_INTERVALS, Cycle
from oscjax.dynamics.orbits.linear_modes import typical_rate
from oscjax.dynamics.orbits.problem import CycleProblem
from oscjax.dynamics.systems import DynamicalSystem
from oscjax.equations.analysis.system import as_jet, state_indices
from oscjax.equations.derivatives import d
from oscjax.equations.problem import Statements
from oscjax.equations.text import Relations
from oscjax.solvers import OdeSolution
from oscjax.solving import solve

State = Float[np.ndarray, " state"]
Times = Float[np.ndarray, "*times"]

_TOLERANCE = 1e-6  # A motion only starts Newton's method.
_MAX_WINDOWS = 4000  # Of one simulation. It bounds the time spent on a motion that runs away.
_SAMPLES_PER_WINDOW = 12
_MAX_START_INTERVALS = 400

# A motion is simulated in stages. The first takes a few turns, at a guess. Until some are seen, each stage is longer by
# a factor. Then come stages of so many turns, for slow transients and for chaos.
_FIRST_TURNS = 6
_LENGTHENING = 6.0
_MAX_LENGTHENINGS = 10
_LATER_TURNS = (30, 150)

_MAX_LAG = 16  # The most turns in one cycle.
_MAX_UNSETTLED = 3  # Close returns that are tried in one stage, each with another number of turns.
_QUICKER = 0.8  # A turn that takes less than this share of the time of another belongs to another orbit.
# Gaps are relative to the range of each entry of the state.
_SETTLED_GAP = 1e-3
_CLOSE_GAP = 0.3
_FADED = 1e-3  # Of its earlier range. An entry that now varies less is dying out.
_ESCAPED = 1e12  # A motion whose range grows this much in later stages has no bound.


class Fate(enum.Enum):
    """What became of a motion that reached no stable cycle."""

    REST = "comes to rest"
    ESCAPE = "grows without bound"
    WANDER = "keeps moving without repeating itself"


@dataclasses.dataclass(frozen=True)
class Motion:
    """A solution from an initial state, which has `arrived` if it lasts as long as was asked."""

    solution: OdeSolution
    arrived: bool

    @property
    def edges(self) -> Times:
        return np.unique(self.solution.edges)

    @functools.cached_property
    def _derivatives(self) -> list[OdeSolution]:
        derivatives = [self.solution]
        for _ in range(max(self.solution.orders)):
            derivatives.append(derivatives[-1].derivative())
        return derivatives

    def jets_at(self, times: Times, lowest_row: int = 0) -> Float[np.ndarray, "*times rows unknowns"]:
        """The jets, with zeros in the rows before `lowest_row`."""
        orders = np.array(self.solution.orders)
        jets = np.zeros((times.size, orders.max() + 1, len(orders)))
        for derivative in range(orders.max() + 1 - lowest_row):
            unknowns = np.flatnonzero(orders >= derivative)
            values = self._derivatives[derivative].evaluate(times.reshape(-1, 1)).reshape(times.size, len(orders))
            jets[:, orders[unknowns] - derivative, unknowns] = values[:, unknowns]
        return jets.reshape(times.shape + jets.shape[1:])

    def states_at(self, times: Times) -> Float[np.ndarray, "*times state"]:
        rows, unknowns = state_indices(self.solution.orders)
        return self.jets_at(times, lowest_row=1)[..., rows, unknowns]

    @functools.cached_property
    def times(self) -> Times:
        """Samples that follow every turn."""
        edges = self.edges
        inner = edges[:-1, None] + np.diff(edges)[:, None] * np.arange(_SAMPLES_PER_WINDOW) / _SAMPLES_PER_WINDOW
        return np.append(inner, edges[-1])

    @functools.cached_property
    def states(self) -> Float[np.ndarray, "times state"]:
        return self.states_at(self.times)

    def crossings(self, normal: State, level: float) -> Times:
        """When the state's product with `normal` rises through `level`: by the chord, and a step of Newton's method."""
        heights = self.states @ normal - level
        before = np.flatnonzero((heights[:-1] < 0) & (heights[1:] >= 0))
        slopes = (heights[before + 1] - heights[before]) / (self.times[before + 1] - self.times[before])
        times = self.times[before] - heights[before] / slopes
        improved = times - (self.states_at(times) @ normal - level) / slopes
        return np.clip(improved, self.times[before], self.times[before + 1])

    def cycle(self, problem: CycleProblem, parameter: float, start: float, end: float) -> Cycle:
        """A stretch as a cycle, on a mesh like that of the simulation. A driven one must start at a whole period."""
        inner = self.edges[(self.edges > start) & (self.edges < end)]
        edges = np.concatenate([[start], inner[1:-1], [end]])  # The outermost windows may be cut very short.
        count = np.clip(len(edges) - 1, 2 * MIN_INTERVALS, _MAX_START_INTERVALS)
        resampled = np.interp(np.linspace(0, len(edges) - 1, count + 1), np.arange(len(edges)), edges)
        period = end - start
        mesh = (resampled - start) / period
        return problem.cycle(lambda phases: self.jets_at(start + period * phases), period, parameter, mesh)


def simulate(model: DynamicalSystem, state: State, duration: float) -> Motion | None:
    """The motion from `state` at time zero, backwards for a negative `duration`. None if it cannot start."""
    initial = {f"simulatedstart{index}": value for index, value in enumerate(state.tolist())}
    conditions = _initial_conditions(model, tuple(initial))
    (axis,) = model.problem.axes
    ends = sorted([0.0, duration])
    try:
        problem = model.problem.replace(
            conditions=conditions, domain={axis: ends}, params=model.system.params | initial
        )
        solution = solve(problem, tol=_TOLERANCE, throw=False, windows=_MAX_WINDOWS)
    except ConvergenceError:
        return None
    motion = Motion(solution, arrived=solution.bounds[0].tolist() == ends)
    return motion if np.isfinite(motion.states).all() else None


def _initial_conditions(model: DynamicalSystem, names: tuple[str, ...]) -> Statements:
    """They set the state to these parameters. Beside text they are text too, which is analysed only once."""
    if isinstance(model.problem.equation, Relations):
        return "; ".join(f"{entry}(0) = {name}" for entry, name in zip(model.state_names, names, strict=True))
    axes = model.problem.axes

    def conditions(*arguments: Any) -> list[Any]:
        *unknowns, params = arguments
        pairs = zip(unknowns, model.orders, strict=True)
        state = [d(unknown, *axes * derivative)(0.0) for unknown, order in pairs for derivative in range(order)]
        return [entry - params[name] for entry, name in zip(state, names, strict=True)]

    return conditions


def turn_at(model: DynamicalSystem, state: State) -> float:
    """A guess of the period, from the Jacobians at a state and halfway to zero. The shorter guess costs less."""
    jet = as_jet(model.orders, state, np.zeros(len(model.orders)))
    try:
        matrices = model.state_matrices(model.linearize(0.0, np.stack([jet, jet / 2])).residuals.by_jet)
    except np.linalg.LinAlgError:
        return 1.0
    return 2 * np.pi / max(map(typical_rate, np.linalg.eigvals(matrices)))


def first_returns(problem: CycleProblem, parameter: float, state: State, turn: float) -> list[Cycle]:
    """The stretches from `state` to its first few returns, for an autonomous equation. `turn` is a guess of the period.

    A return is a crossing of the hyperplane that is normal to the motion at its start, in the same direction.
    """
    duration = 2 * turn
    for _ in range(_MAX_LENGTHENINGS):
        motion = simulate(problem.model.at(parameter), state, duration)
        if motion is None:
            break
        ranges = np.ptp(motion.states, axis=0)
        ranges = np.where(ranges > 0, ranges, 1)
        normal = (motion.states[1] - motion.states[0]) / ranges**2
        times = motion.crossings(normal, motion.states[0] @ normal)
        times = times[times > motion.times[1]]
        gaps = abs((motion.states_at(times) - state) / ranges).max(axis=1)
        if (gaps < _CLOSE_GAP).any():
            return [motion.cycle(problem, parameter, 0, end) for end in times[gaps < _CLOSE_GAP][:_MAX_UNSETTLED]]
        if not motion.arrived or len(times) > _MAX_LAG:
            break
        duration *= _LENGTHENING
    return []


def later_returns(problem: CycleProblem, parameter: float, state: State, turn: float) -> Iterator[Cycle | Fate]:
    """Close returns of an ever longer motion from `state`, and at last its fate.

    `turn` is the period of the forcing, or a guess of the cycle's own. If it is negative, time runs backwards.
    """
    model = problem.model.at(parameter)
    duration = _FIRST_TURNS * turn
    later_turns = list(_LATER_TURNS)
    first_ranges = None
    ranges = np.zeros_like(state)
    forwards = 1 if turn > 0 else -1
    for _ in range(_MAX_LENGTHENINGS + len(_LATER_TURNS)):
        motion = simulate(model, state, duration)
        if motion is None:
            break
        state = motion.states[::forwards][-1]
        ranges = np.maximum(ranges, np.ptp(motion.states, axis=0))
        first_ranges = ranges if first_ranges is None else first_ranges
        late = motion.states[abs(motion.times) >= abs(motion.times).max() / 2]
        if not problem.is_driven and _is_at_rest(model, late[::forwards], ranges, forwards):
            yield Fate.REST
            return
        if ranges.max() > _ESCAPED * first_ranges.max():
            break

        times = _turn_times(problem, motion, late, ranges, turn)
        if len(times) < 3:
            duration *= _LENGTHENING
        else:
            scales = np.maximum(np.ptp(late, axis=0), _FADED * ranges) + TINY
            max_lag = 1 if problem.is_driven else _MAX_LAG
            for pair in _close_pairs(motion.states_at(times[::forwards]) / scales, times[::forwards], max_lag):
                yield motion.cycle(problem, parameter, *np.sort(times[::forwards][list(pair)]))
            if not later_turns:
                yield Fate.WANDER
                return
            duration = later_turns.pop(0) * forwards * (abs(turn) if problem.is_driven else np.diff(times).mean())
        if not motion.arrived:
            break
    yield Fate.ESCAPE


def _is_at_rest(model: DynamicalSystem, late: Float[np.ndarray, "times state"], ranges: State, forwards: int) -> bool:
    """Whether a motion has died down beside an equilibrium that does not repel it. A slow drift proves nothing."""
    if (np.ptp(late, axis=0) > _FADED * ranges).any():
        return False
    values = model.values_in(late[-1])
    found = equilibrium_near(model, values)
    if found is None:
        return False
    is_far = abs(found.values - values) > _FADED * model.values_in(ranges) + found.uncertainty
    if is_far[np.array(model.orders) > 0].any():
        return False
    return not ranges.any() or (forwards * np.linalg.eigvals(found.matrix).real).max() <= 0


def _turn_times(
    problem: CycleProblem, motion: Motion, late: Float[np.ndarray, "times state"], ranges: State, turn: float
) -> Times:
    """The times of a Poincaré section: each period of the forcing, or when an entry rises through its middle."""
    if problem.is_driven:
        return turn * np.arange(np.floor(motion.times[-1] / turn + _SETTLED_GAP) + 1)
    liveliness = np.ptp(late, axis=0) / (ranges + TINY)
    entry = np.argmax(liveliness >= liveliness.max() / 2)
    return motion.crossings(np.eye(len(ranges))[entry], (late[:, entry].min() + late[:, entry].max()) / 2)


def _close_pairs(points: Float[np.ndarray, "turns state"], times: Times, max_lag: int) -> list[tuple[int, int]]:
    """Pairs of nearby points of a section: the last, if the motion has settled. Otherwise the closest for each of the
    shortest lags, and the quickest, since in chaos one turn of the section may be one loop or several."""
    lags = range(1, min(len(points), max_lag + 1))
    gaps_by_lag = {lag: abs(points[lag:] - points[:-lag]).max(axis=1) for lag in lags}
    for lag, gaps in gaps_by_lag.items():
        if gaps[-1] < _SETTLED_GAP:
            return [(len(gaps) - 1, len(gaps) - 1 + lag)]
    closest = [(int(gaps.argmin()), lag) for lag, gaps in gaps_by_lag.items() if gaps.min() < _CLOSE_GAP or lag == 1]
    pairs = [(first, first + lag) for first, lag in closest[:_MAX_UNSETTLED]]
    durations = abs(np.diff(times))
    is_quicker = (durations < _QUICKER * durations[pairs[0][0]]) & (gaps_by_lag[1] < _CLOSE_GAP)
    if is_quicker.any():
        first = int(np.where(is_quicker, gaps_by_lag[1], np.inf).argmin())
        pairs.append((first, first + 1))
    return pairs
