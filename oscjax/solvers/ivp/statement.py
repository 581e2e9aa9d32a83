"""An initial-value problem as one pytree, whose leaves are all the numbers that a solution depends on."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Float

from oscjax.core.arrays import Parameters, Scalar
from oscjax.equations.analysis.forms import Form
from oscjax.equations.analysis.structure import conditions_needed, is_linear, uses_whole_state
from oscjax.equations.analysis.system import State, System, as_jet, state_from, state_layout
from oscjax.solvers.ivp import start as start_tests
from oscjax.solvers.ivp.replay import Edge
from oscjax.solvers.ivp.state import with_weight_columns


class InitialValueProblem(NamedTuple):
    """An equation, and the state that it has at `start`.

    Attributes:
        state_of: From the system's parameters to that state, as a `jax.tree_util.Partial`. It is a function so that
            only those changes of the state which a parameter can cause are followed. Others may not even have a
            solution, as at a singular point.
    """

    system: System
    start: Scalar
    state_of: Callable[[Parameters], State]

    def state(self) -> State:
        return jnp.asarray(self.state_of(self.system.params), float)

    def first_edge(self) -> Edge:
        jet = as_jet(self.system.orders, self.state(), jnp.zeros(len(self.system.orders)))
        return Edge(jnp.asarray(self.start, float), with_weight_columns(self.system, jet)[1:])


def given_state(state: State) -> Callable[[Parameters], State]:
    """The `state_of` a problem whose state does not depend on its parameters."""
    return jax.tree_util.Partial(_ignore_parameters, state)


def _ignore_parameters(state: State, params: Parameters) -> State:
    return state


def state_function(form: Form, guess: State | None) -> Callable[[Parameters], State]:
    """From the parameters to the state that the conditions give. That is NaN unless they give exactly one."""
    if not uses_whole_state(form):
        return given_state(jnp.full(conditions_needed(form), jnp.nan))
    solved_from = jax.tree_util.Partial(state_from, form.conditions.program, layout=state_layout(form))
    if is_linear(form.conditions):
        return jax.tree_util.Partial(_only_state, solved_from)
    return jax.tree_util.Partial(_unique_state, solved_from, jnp.array(start_tests.state_guesses(form, guess)))


def fixed_state_function(form: Form) -> Callable[[Parameters], State]:
    """The same at the form's own parameters, which may be others than a system's."""
    return jax.tree_util.Partial(_at_own_parameters, state_function(form, None), form.params)


def _at_own_parameters(state_of: Callable[[Parameters], State], own: Parameters, params: Parameters) -> State:
    return state_of(own)


def _only_state(solved_from: Callable[..., State], params: Parameters) -> State:
    return solved_from(dict(params), None)


def _unique_state(
    solved_from: Callable[..., State], guesses: Float[jax.Array, "searches state"], params: Parameters
) -> State:
    search = functools.partial(jax.lax.stop_gradient(solved_from), jax.lax.stop_gradient(dict(params)))
    states = start_tests.compare_roots(jax.vmap(search)(guesses), None)
    # Only the chosen root is differentiated, since a failed search would make the derivatives NaN.
    return solved_from(dict(params), states.first) * jnp.where(states.differs.any(), jnp.nan, 1)
