"""The classical explicit Runge-Kutta methods with a fixed step, to compare a network with.

They are those of Euler, Heun ("improved Euler") and Kutta; see Hairer, Nørsett and Wanner I, section II.1.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from oscjax.core import precision
from oscjax.core.arrays import AnyArray
from oscjax.core.checks import require_choice, whole_number
from oscjax.core.compiling import bounded_jit
from oscjax.equations.analysis.forms import form_of, require_parameters_used
from oscjax.equations.analysis.structure import initial_point, require_ode_conditions
from oscjax.equations.analysis.system import State, System, initial_state, system_of, vector_field
from oscjax.equations.problem import Problem

MAX_STEPS = 10**8  # The points and values of so many take over a gigabyte.


class Stage(NamedTuple):
    """One row of a Butcher tableau in which each stage uses only the stage before it.

    Attributes:
        node: The fraction of the step at which it evaluates the equation, along the previous stage's derivative.
        weight: Its share of the step.
    """

    node: float
    weight: float


METHODS = {
    "euler": (Stage(0.0, 1.0),),
    "improved_euler": (Stage(0.0, 1 / 2), Stage(1.0, 1 / 2)),
    "rk4": (Stage(0.0, 1 / 6), Stage(0.5, 1 / 3), Stage(0.5, 1 / 3), Stage(1.0, 1 / 6)),
}


def integrate(
    problem: Problem, method: str = "rk4", steps: int = 100
) -> tuple[Float[np.ndarray, " points"], Float[AnyArray, "points ..."]]:
    """Even steps through an initial-value problem, from the end of the domain where its conditions are.

    Returns the `steps + 1` points and the values there, with a last axis where there are several unknowns. The errors
    of "euler", "improved_euler" and "rk4" fall as the first, second and fourth power of the step; none is estimated.

    >>> t, y = integrate(Problem("y' = y", "y(0) = 1", {"t": (0, 1)}), "euler", steps=2)
    >>> y.tolist()
    [1.0, 1.5, 2.25]
    """
    require_choice("method", method, METHODS)
    steps = whole_number("steps", steps, most=MAX_STEPS)
    if len(problem.axes) > 1:
        raise ValueError("These methods are for ordinary differential equations, which have one axis.")
    low, high = problem.domain[problem.axes[0]]
    with precision.float64():
        require_parameters_used(problem)
        form = form_of(problem)
        require_ode_conditions(form, problem.unknowns)
        system = system_of(form)
        start = initial_point(form)
        if start not in (low, high) or 0 in system.orders:
            raise ValueError(
                "These methods need a derivative of each unknown, and initial values at an end of the domain."
            )
        times = np.linspace(low, high, steps + 1) if start == low else np.linspace(high, low, steps + 1)
        values = _runge_kutta(system, initial_state(form, form.params), times, method)
        return times, precision.on_host(values)


@functools.partial(bounded_jit, static_argnames="method")
def _runge_kutta(
    system: System, first_state: State, times: Float[jax.Array, " points"], method: str
) -> Float[jax.Array, "points ..."]:
    unknown_entries = np.cumsum((0, *system.orders[:-1])).squeeze()  # Where each unknown itself lies in the state.

    def step(state: State, interval: tuple[jax.Array, jax.Array]) -> tuple[State, jax.Array]:
        t, step_size = interval
        derivative = jnp.zeros_like(state)
        next_state = state
        for stage in METHODS[method]:
            advance = stage.node * step_size
            derivative = vector_field(system, t + advance, state + advance * derivative)
            next_state += stage.weight * step_size * derivative
        return next_state, next_state[unknown_entries]

    _, values = jax.lax.scan(step, first_state, (times[:-1], jnp.diff(times)))
    return jnp.concatenate([first_state[unknown_entries][None], values])
