"""The classical fixed-step methods, to compare a network with: Euler, improved Euler (Heun) and Runge-Kutta."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from oscjax.core import precision
from oscjax.core.checks import require_choice
from oscjax.equations.analysis.forms import form_of
from oscjax.equations.analysis.structure import initial_point, require_ode_conditions
from oscjax.equations.analysis.system import System, initial_state, system_of, vector_field
from oscjax.equations.problem import Problem

MAX_STEPS = 10**8

# For each stage, how far into the step it looks along the stage before it, and its share of the step.
METHODS = {
    "euler": ((0.0, 1.0),),
    "improved_euler": ((0.0, 1 / 2), (1.0, 1 / 2)),
    "rk4": ((0.0, 1 / 6), (0.5, 1 / 3), (0.5, 1 / 3), (1.0, 1 / 6)),
}


def integrate(problem: Problem, method: str = "rk4", steps: int = 100) -> tuple[Any, Any]:
    """Even steps through an initial-value problem, from the end of the domain where its conditions are.

    Returns the `steps + 1` points and the values there, with a last axis where there are several unknowns. The errors
    of "euler", "improved_euler" and "rk4" fall as the first, second and fourth power of the step; none is estimated.

    >>> t, y = integrate(Problem("y' = y", "y(0) = 1", {"t": (0, 1)}), "euler", steps=2)
    >>> y.tolist()
    [1.0, 1.5, 2.25]
    """
    require_choice("method", method, METHODS)
    if not isinstance(steps, int | np.integer) or not 1 <= steps <= MAX_STEPS:
        raise ValueError(f"steps must be a whole number from 1 to {MAX_STEPS:,}, not {steps!r}.")
    if len(problem.axes) > 1:
        raise ValueError("These methods are for ordinary differential equations, which have one axis.")
    with precision.float64():
        form, (ends,) = form_of(problem), problem.domain.values()
        require_ode_conditions(form, problem.unknowns)
        if initial_point(form) not in ends or (0,) in form.orders:
            raise ValueError(
                "These methods need a derivative of each unknown, and initial values at an end of the domain."
            )
        t = np.linspace(*(ends if initial_point(form) == ends[0] else ends[::-1]), steps + 1)
        values = _march(system_of(form), initial_state(form, form.params), t, method)
        return t, precision.on_host(values)


@functools.partial(jax.jit, static_argnames="method")
def _march(system: System, start: jax.Array, t: jax.Array, method: str) -> jax.Array:
    own = np.cumsum((0, *system.orders[:-1])).squeeze()  # Where each unknown itself lies in the state.

    def step(state: jax.Array, interval: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        (now, h), slope, following = interval, jnp.zeros_like(state), state
        for ahead, share in METHODS[method]:
            slope = vector_field(system, now + ahead * h, state + ahead * h * slope)
            following += share * h * slope
        return following, following[own]

    return jnp.concatenate([start[own][None], jax.lax.scan(step, start, (t[:-1], jnp.diff(t)))[1]])
