"""A user's `guess` for a periodic orbit: a state that it passes near, or the whole motion."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from oscjax.core.checks import require_choice
from oscjax.core.results import Result
from oscjax.dynamics.equilibria import rest_jets
from oscjax.dynamics.orbits.cycles import MIN_INTERVALS, Cycle, data_of
from oscjax.dynamics.orbits.orbit import PeriodicOrbit, SteadyState
from oscjax.dynamics.orbits.problem import CycleProblem
from oscjax.dynamics.systems import DynamicalSystem
from oscjax.equations.analysis.system import state_indices
from oscjax.equations.guess import Guess, as_guess
from oscjax.numerics.sampling import golden_fractions
from oscjax.solvers import jet_at, jets_of

_INTERVALS = 4 * MIN_INTERVALS  # For a formula or a function.
_CONSTANCY_PROBES = 8


class OrbitGuess(NamedTuple):
    """What a guess says.

    Attributes:
        values: The unknowns' values at its start.
        state: The state there.
        is_given: Which entries of the state belong to an unknown that the guess names.
        motion: The unknowns as functions of time, unless they are constant.
        orbit: An earlier orbit, if that is what it is.
    """

    values: Float[np.ndarray, " unknowns"]
    state: Float[np.ndarray, " state"]
    is_given: Bool[np.ndarray, " state"]
    motion: Guess | None = None
    orbit: PeriodicOrbit | None = None

    def cycle(self, problem: CycleProblem, parameter: float) -> Cycle | None:
        """The motion as a cycle, if its period is known. An earlier orbit is stretched to that of the forcing."""
        if self.motion is None or (self.orbit is None and not problem.is_driven):
            return None
        forced = problem.period_at(parameter)[0] if problem.is_driven else 0.0
        edges = np.unique(self.orbit.solution.edges) if self.orbit else np.linspace(0, forced, _INTERVALS + 1)
        period = forced or edges[-1]
        orders = problem.model.orders
        blank = problem.constant_cycle(self.values, period, parameter, edges / edges[-1])
        motion = self.motion
        jets = jets_of(lambda t: motion(t * edges[-1] / period), orders, period * blank.phases, blank.fractions[:-1])
        return blank.replace(data=data_of(jets))


def orbit_guess(guess: Any, model: DynamicalSystem) -> OrbitGuess:
    """Reads what `solve` takes, and also a dict with keys such as "y'". Raises `ValueError` if it cannot."""
    entries = model.state_names
    rows, unknowns = state_indices(model.orders)
    is_given = np.ones(len(entries), bool)
    derivatives = {}
    if isinstance(guess, SteadyState):
        guess = list(guess.values)
    if isinstance(guess, Mapping):
        for name in guess:
            require_choice("unknown", name, dict.fromkeys([*model.problem.unknowns, *entries]))
        named = {name.rstrip("'") for name in guess}
        is_given = np.isin(np.array(model.problem.unknowns)[unknowns], list(named))
        derivatives = {name: value for name, value in guess.items() if name.endswith("'")}
        guess = {name: value for name, value in guess.items() if name not in derivatives}

    motion = as_guess(guess, model.problem)
    span = (0.0, 1.0)
    if isinstance(guess, PeriodicOrbit):
        span = (0.0, float(guess.period))
    elif isinstance(guess, Result) and guess.bounds is not None:
        span = tuple(guess.bounds[0].tolist())
    start = 0.0 if isinstance(guess, PeriodicOrbit) or not isinstance(guess, Result) else span[1]
    probes = motion(np.interp(golden_fractions(_CONSTANCY_PROBES), [0, 1], span))
    is_constant = not np.ptp(probes, axis=0).any()

    values = motion(np.array([start]))[0]
    jet = rest_jets(model.orders, values) if is_constant else jet_at(motion, model.orders, start, span)
    state = jet[rows, unknowns]
    for name, value in derivatives.items():
        state[entries.index(name)] = as_guess(value, model.problem)(np.zeros(1))[0, 0]
    orbit = guess if isinstance(guess, PeriodicOrbit) else None
    return OrbitGuess(values, state, is_given, None if is_constant else motion, orbit)
