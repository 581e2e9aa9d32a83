"""A solution's derivatives by the problem's numbers, from the implicit function theorem, in JAX.

The host's iteration is not differentiated. Its result is declared to be a root, in the same two stages as in
`condensation`. Each interval's values at the nodes are a root, given its ends and its starting state. The states and
the edges are a root of continuity, the conditions, and one equation for each edge, which either stays where it is or
follows the switch at which it lies.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Bool, Float, Int

from oscjax.core.arrays import AnyArray, Integer, Scalar
from oscjax.core.compiling import bounded_jit
from oscjax.equations.analysis.instrumented import evaluate_instrumented, switches_of
from oscjax.equations.analysis.system import State, System, as_jet, state_indices
from oscjax.numerics.roots import known_root
from oscjax.solvers.bvp.problem import BoundaryProblem
from oscjax.solvers.bvp.spline import ENDS, fine_rule
from oscjax.solvers.ode.collocation import END
from oscjax.solvers.ode.residuals import collocation_residuals, edge_condition

_NO_SWITCH = -1  # As `edge_condition` takes it.


class PaddedSpline(NamedTuple):
    """A solution in arrays of a fixed size. The intervals that only pad them are empty, and lie at the domain's end.

    Attributes:
        edges: The mesh.
        data: The spline's data, for the fine rule.
        modes: The mode of each switch in each interval.
        error: The solution's relative error.
        degrees: On an infinite axis, those of its `tails`.
    """

    edges: Float[AnyArray, " intervals+1"]
    data: Float[AnyArray, "intervals entries unknowns"]
    modes: Float[AnyArray, "intervals switches"]
    error: Scalar
    degrees: Float[AnyArray, "2 unknowns"]

    @property
    def is_used(self) -> Bool[AnyArray, " intervals"]:
        return self.edges[:-1] < self.edges[-1]


class _Interval(NamedTuple):
    """One interval's equations. `start`, `end` and `state` vary, and the rest is what the host found."""

    start: Scalar
    end: Scalar
    state: State
    nodal_values: Float[jax.Array, "nodes unknowns"]
    modes: Float[jax.Array, " switches"]
    end_switch: Integer
    found_end: Scalar


class _SolvedInterval(NamedTuple):
    data: Float[jax.Array, "entries unknowns"]
    end_jets: Float[jax.Array, "2 rows unknowns"]
    edge_residual: Scalar


@bounded_jit
def as_implicit_function(problem: BoundaryProblem, found: PaddedSpline) -> PaddedSpline:
    """`found`, whose edges and data now have the derivatives of a root of the problem's collocation equations."""
    found = jax.lax.stop_gradient(found)
    nodes = fine_rule(problem.orders).count
    rows, unknowns = state_indices(problem.orders)
    is_used = found.is_used
    count = len(is_used)
    end_switches = _switches_at_ends(problem, found)
    sources = jnp.where(is_used, jnp.arange(count), 0)  # Padding repeats the first interval, and is then ignored.

    def unpack(root: jax.Array) -> tuple[Float[jax.Array, "intervals state"], Float[jax.Array, " intervals+1"]]:
        table = root.reshape(count, -1)
        return table[:, :-1], jnp.append(found.edges[0], table[:, -1])

    def solve_intervals(states: jax.Array, edges: jax.Array) -> _SolvedInterval:
        intervals = _Interval(
            edges[:-1], edges[1:], states, found.data[:, :nodes], found.modes, end_switches, found.edges[1:]
        )
        intervals = jax.tree.map(lambda field: field[sources], intervals)
        return jax.vmap(functools.partial(_solve_interval, problem.system))(intervals)

    def residuals(root: jax.Array) -> jax.Array:
        states, edges = unpack(root)
        solved = solve_intervals(states, edges)
        arriving_states = solved.end_jets[:-1, END][:, rows, unknowns]
        continuity = states[1:] - jnp.where(is_used[1:, None], arriving_states, 0)
        placement = jnp.where(is_used, solved.edge_residual, edges[1:] - found.edges[1:])
        conditions = problem.condition_residuals(solved.end_jets[*problem.term_indices(found.edges)])
        return jnp.concatenate([continuity.ravel(), placement, conditions])

    found_states = found.data[:, nodes + rows - 1, unknowns]
    states, edges = unpack(known_root(residuals, jnp.column_stack([found_states, found.edges[1:]]).ravel()))
    data = solve_intervals(states, edges).data
    return found._replace(edges=edges, data=jnp.where(is_used[:, None, None], data, 0))


def _switches_at_ends(problem: BoundaryProblem, found: PaddedSpline) -> Int[jax.Array, " intervals"]:
    """The first switch at which the equation jumps at each interval's end. The places of conditions stay fixed."""
    has_successor = jnp.append(found.is_used[1:], False)
    may_move = has_successor & ~jnp.isin(found.edges[1:], jnp.array(problem.term_places))
    changes_mode = found.modes != jnp.roll(found.modes, -1, axis=0)
    jumps = changes_mode & may_move[:, None] & switches_of(problem.system).is_jump[None]
    first_jumps = jnp.argmax(jnp.pad(jumps, ((0, 0), (0, 1))), axis=1)  # Padded, since there may be no switches.
    return jnp.where(jumps.any(axis=1), first_jumps, _NO_SWITCH)


def _solve_interval(system: System, interval: _Interval) -> _SolvedInterval:
    rule = fine_rule(system.orders)
    equation = functools.partial(evaluate_instrumented, system, modes=interval.modes)
    state_entries = as_jet(system.orders, interval.state, jnp.zeros(len(system.orders)))[1:]

    def as_data(nodal_values: jax.Array) -> Float[jax.Array, "entries unknowns"]:
        return jnp.concatenate([nodal_values.reshape(rule.count, -1), state_entries])

    def residuals(nodal_values: jax.Array) -> jax.Array:
        at_nodes, _ = collocation_residuals(equation, rule, interval.start, interval.end, as_data(nodal_values))
        return at_nodes.ravel()

    data = as_data(known_root(residuals, interval.nodal_values.ravel()))
    end_jets = rule.to_jets(interval.end - interval.start)[ENDS] @ data
    edge_residual = edge_condition(equation, interval.end_switch, interval.end, end_jets[END], interval.found_end)
    return _SolvedInterval(data, end_jets, edge_residual)
