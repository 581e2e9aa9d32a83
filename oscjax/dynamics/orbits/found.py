"""From a starting cycle to an orbit: an isolated one, traversed once, or a member of a conservative family."""

import dataclasses
import functools
import itertools
from collections.abc import Iterable, Iterator

import numpy as np

from oscjax.dynamics.orbits.collocation import Anchor, Constraint, following
from oscjax.dynamics.orbits.cycles import END, START, Cycle
from oscjax.dynamics.orbits.motions import Fate
from oscjax.dynamics.orbits.problem import CycleProblem
from oscjax.dynamics.orbits.solver import Solved, solve_cycle
from oscjax.dynamics.orbits.spectra import Spectrum, cycle_spectrum
from oscjax.numerics.sampling import golden_fractions

_MAX_STARTS = 60  # They bound the time that a search in vain takes.
_CLOSED_GAP = 1e-4  # A simulated stretch that closes this well may be one of a family.
_MAX_ERROR = 1e-4  # A cycle with more is no evidence that an orbit exists.
_FAMILY_DISTANCE = 1e-6  # From 1, of a multiplier of an orbit in a family. A Jordan block magnifies rounding this far.
_MAX_TURNS = 16  # Newton's method may converge to a cycle that is traversed several times.
SAME_STATE = 1e-6
_TURN_PROBES = 5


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


def first_found(trials: Iterable[Found | None]) -> Found | None:
    """The first of some trials that succeeds. The later ones are not made."""
    return next(filter(None, trials), None)


def isolated_orbit(problem: CycleProblem, start: Cycle) -> Found | None:
    """The orbit that Newton's method reaches from `start`, traversed once."""
    solved = solve_cycle(problem, start, Constraint())
    if solved is None or solved.errors.shape > _MAX_ERROR:
        return None
    found = Found(solved)
    if problem.is_driven:
        return None if solved.errors.shape > problem.tol and is_singular(found.spectrum) else found
    turns = _turns_of(solved.cycle)
    return found if turns == 1 else isolated_orbit(problem, _first_turn(problem, solved.cycle, turns))


def orbit_in_family(problem: CycleProblem, start: Cycle, anchor: Anchor) -> Found | None:
    """The orbit through `anchor`, if there is one and it has others beside it."""
    solved = solve_cycle(problem, start, Constraint(anchor=anchor))
    if solved is None or solved.errors.shape > SAME_STATE:
        return None
    found = Found(solved)
    return found if is_singular(found.spectrum) else None


def is_singular(spectrum: Spectrum) -> bool:
    """Whether a multiplier other than the trivial one is 1."""
    return bool((abs(spectrum.offsets) < _FAMILY_DISTANCE).any())


def own_anchor(start: Cycle, entries: np.ndarray | None = None) -> Anchor:
    """Holds these entries of a cycle's first state, by default all, at their values."""
    state = start.states_of(start.jets[0, START])
    chosen = np.arange(len(state)) if entries is None else entries
    return Anchor(chosen, state[chosen])


def is_closed(start: Cycle) -> bool:
    """Whether a simulated stretch ends where it began."""
    jumps = start.states_of((start.jets[:, END] - following(start.jets[:, START])) / start.sizes)
    return abs(jumps).max() < _CLOSED_GAP


def orbits_from(problem: CycleProblem, starts: Iterable[Cycle | Fate]) -> Iterator[Found | Fate]:
    """The orbit that each start leads to, if any. The fates among the starts are passed on."""
    for start in itertools.islice(starts, _MAX_STARTS):
        if isinstance(start, Fate):
            yield start
            continue
        found = isolated_orbit(problem, start)
        if not problem.is_driven and is_closed(start) and (found is None or is_singular(found.spectrum)):
            found = orbit_in_family(problem, start, own_anchor(start)) or found
        if found is not None:
            yield found


def _turns_of(cycle: Cycle) -> int:
    """How many times a cycle goes round its orbit."""
    turns = np.arange(1, _MAX_TURNS + 1)
    states = cycle.states_of(cycle.jets_at(golden_fractions(_TURN_PROBES) + 1 / turns[:, None]) / cycle.sizes)
    return int(turns[abs(states - states[0]).max(axis=(1, 2)) < SAME_STATE].max())


def _first_turn(problem: CycleProblem, cycle: Cycle, turns: int) -> Cycle:
    edges = turns * (cycle.phases - cycle.offset)
    mesh = np.append(edges[edges < 1][:-1], 1)
    mesh = np.union1d(mesh, (mesh[1:] + mesh[:-1]) / 2) if len(mesh) > 2 else np.linspace(0, 1, len(cycle.phases))
    period = cycle.period / turns
    return problem.cycle(lambda phases: cycle.jets_at(cycle.offset + phases / turns), period, cycle.parameter, mesh)
