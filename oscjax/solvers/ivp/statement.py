"""An initial-value problem as one pytree, whose leaves are all the numbers that a solution depends on."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from oscjax.core.arrays import Parameters, Scalar
from oscjax.equations.analysis.system import State, System, as_jet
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
