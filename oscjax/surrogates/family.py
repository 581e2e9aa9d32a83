"""An initial-value problem with ranges of parameters, and draws of its members."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from oscjax.core.checks import finite_ranges
from oscjax.core.records import Record, static
from oscjax.equations.analysis.forms import Form, as_problem, form_of
from oscjax.equations.analysis.instrumented import evaluate_instrumented, switches_of
from oscjax.equations.analysis.structure import initial_point, require_ode_conditions
from oscjax.equations.analysis.system import System, system_of
from oscjax.equations.problem import Problem

MAX_RANGES = 12
MAX_STATE = 12
_SCAN = 1 << 16  # Times at which switches are looked at.


class Family(Record):
    """`ranges` is `[P, 2]`, for the parameters in `names`; `felt` lists those that the equation itself uses."""

    system: System
    ranges: Any
    names: tuple[str, ...] = static()
    felt: tuple[int, ...] = static()

    def member(self, draw: Any) -> System:
        """The equations for one value of each ranged parameter, `[P]`."""
        drawn = {name: draw[index] for index, name in enumerate(self.names)}
        return self.system.replace(params=self.system.params | drawn)

    def draws(self, unit: Any) -> Any:
        """`[P, N]` values from as many fractions of their ranges."""
        return self.ranges[:, :1] + (self.ranges[:, 1:] - self.ranges[:, :1]) * unit


def family_of(
    equation: Any, conditions: Any, domain: Any, params: Mapping[str, Any] | None
) -> tuple[Problem, Form, Family]:
    """Reads a verb's arguments, where a pair among `params` is a range. The problem is the family's central member."""
    given = {**(equation.params if isinstance(equation, Problem) else {}), **(params or {})}
    pairs = {name: tuple(map(float, value)) for name, value in given.items() if np.shape(value) == (2,)}
    if not 1 <= len(pairs) <= MAX_RANGES:
        raise ValueError(
            f"A family has from 1 to {MAX_RANGES} parameters with a range (low, high), but this one has {len(pairs)}. "
            "For a single solution, use solve."
        )
    if wide := {name: pair for name, pair in pairs.items() if pair[0] != pair[1]}:
        finite_ranges("params", wide)
    problem = as_problem(equation, conditions, domain, given | {name: sum(pair) / 2 for name, pair in pairs.items()})
    if len(problem.axes) > 1:
        raise ValueError("A surrogate is for ordinary differential equations, with one axis.")
    form = form_of(problem)
    require_ode_conditions(form, problem.unknowns)
    if unused := [name for name in pairs if name not in form.params]:
        raise ValueError(f"{unused[0]} has a range, but neither the equation nor the conditions use it.")
    lowest = form_of(problem.replace(params={**problem.params, **{name: low for name, (low, _) in pairs.items()}}))
    if initial_point(form) is None or initial_point(lowest) != initial_point(form):
        raise ValueError("A surrogate is for initial-value problems: give all conditions at one fixed point.")
    system = system_of(form)
    if sum(system.orders) > MAX_STATE:
        raise ValueError(f"The orders of the equations add up to {sum(system.orders)}; the limit is {MAX_STATE}.")
    arguments = [None] * (1 + len(system.jet_indices)) + sorted(form.params)
    used = {arguments[index] for reads in system.program.dependencies(len(arguments)) for index in reads}
    felt = tuple(index for index, name in enumerate(pairs) if name in used)
    return problem, form, Family(system=system, ranges=np.array(list(pairs.values())), names=tuple(pairs), felt=felt)


def spread(key: jax.Array, inputs: int, count: int) -> jax.Array:
    """`[inputs, count]` fractions that fill the unit cube evenly: Roberts' sequence, from a random start."""
    ratio = 2.0
    for _ in range(50):
        ratio = (1 + ratio) ** (1 / (inputs + 1))
    return (jax.random.uniform(key, (inputs, 1)) + np.outer(ratio ** -np.arange(1, inputs + 1), np.arange(count))) % 1


def switching_times(family: Family, low: float, high: float) -> list[float]:
    """The times at which the equation jumps for all members alike, so that windows can end there."""
    switches = switches_of(family.system)
    watched = switches.time_only & switches.is_jump
    if not watched.any():
        return []
    orders = family.system.orders

    @jax.jit
    def modes(times: jax.Array) -> jax.Array:
        members = map(family.member, family.ranges.T)
        ones = jnp.ones((max(orders) + 1, len(orders)))
        return jnp.stack(
            [
                jax.vmap(lambda t, s=system: evaluate_instrumented(s, t, ones).modes[watched])(times)
                for system in members
            ]
        )

    def changed(before: np.ndarray, after: np.ndarray) -> np.ndarray:
        return np.asarray((modes(before) != modes(after)).all(axis=0).any(axis=1))

    times = np.linspace(low, high, _SCAN)
    found = changed(times[:-1], times[1:])
    before, after = times[:-1][found], times[1:][found]
    for _ in range(40):
        middle = (before + after) / 2
        earlier = changed(before, middle)
        before, after = np.where(earlier, before, middle), np.where(earlier, middle, after)
    return after.tolist()
