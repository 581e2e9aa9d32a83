"""Derivatives of a march's steps, by the implicit function theorem.

The march itself is never differentiated. Each of its steps is a root of the collocation equations, given the state at
its start, so the derivatives follow step by step on the same mesh. This is internal numerical differentiation (Bock,
1981). A step that ends at an event has its end as one more unknown, so that the mesh moves with the event.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Bool, Float

from oscjax.core.arrays import Flag, PyTree, Scalar
from oscjax.equations.analysis.system import System
from oscjax.numerics.derivatives import moving_jvp
from oscjax.numerics.roots import LinearMap, LinearSolver, known_root, solve_by_richardson, solve_linear
from oscjax.solvers.ivp.decoupling import frozen_at
from oscjax.solvers.ivp.history import EULER_STEP, History
from oscjax.solvers.ivp.radau import is_decoupled, rule_for
from oscjax.solvers.ivp.sliding import equation_in_modes
from oscjax.solvers.ivp.stages import Sides
from oscjax.solvers.ode.collocation import END
from oscjax.solvers.ode.residuals import collocation_residuals, edge_condition

_MAX_DIRECT_UNKNOWNS = 8  # For so few, one factorisation of a step's whole matrix is quicker than iterating.


class Edge(NamedTuple):
    """A point of the mesh, with the rows of the jet there that hold the state."""

    t: Scalar
    state: Float[jax.Array, "rows-1 columns"]


class Polynomials(NamedTuple):
    """The fields of a `History` that have derivatives."""

    start: Float[jax.Array, "*steps"]
    end: Float[jax.Array, "*steps"]
    data: Float[jax.Array, "*steps data columns"]


@jax.custom_jvp
def differentiable(system: System, first: Edge, steps: History) -> Polynomials:
    """The `steps` that a march took from `first`, as functions of that edge and of the system's numbers."""
    return Polynomials(steps.start, steps.end, steps.data)


@functools.partial(differentiable.defjvp, symbolic_zeros=True)
def _differentiable_jvp(primals: PyTree, tangents: PyTree) -> tuple[Polynomials, Polynomials]:
    # The values come from the function itself, since `vmap` assumes that a rule puts the batch axes where it does.
    _, derivatives = moving_jvp(_replay, primals, tangents)
    return differentiable(*primals), derivatives


def replay_step(system: System, edge: Edge, step: History) -> tuple[Edge, Polynomials]:
    """One solved step from `edge`, and the edge at its end. Their values are known, so only derivatives are found."""
    rule = rule_for(system)
    equation = equation_in_modes(system, step.modes)
    # The state keeps the value that the march gave it, which may have been set to zero.
    state = step.data[rule.count :] + (edge.state - jax.lax.stop_gradient(edge.state))

    def polynomials(root: jax.Array) -> Polynomials:
        nodal_values = root[:-1].reshape(rule.count, -1)
        return Polynomials(edge.t, root[-1], jnp.concatenate([nodal_values, state]))

    def residuals(root: jax.Array) -> jax.Array:
        start, end, data = polynomials(root)
        at_nodes, end_jet = collocation_residuals(equation, rule, start, end, data)
        return jnp.append(at_nodes, edge_condition(equation, step.event, end, end_jet, step.end))

    root = jnp.append(step.data[: rule.count], step.end)
    solved = polynomials(known_root(residuals, root, _linear_solver(system, step)))
    end_state = rule.to_jets(solved.end - solved.start)[END, 1:] @ solved.data
    return Edge(solved.end, end_state), solved


def _linear_solver(system: System, step: History) -> LinearSolver:
    """For a step's linearised equations. Those of many unknowns are iterated, as the march did, unless events move."""
    if len(system.orders) <= _MAX_DIRECT_UNKNOWNS or not is_decoupled(system) or step.modes.size:
        return solve_linear
    system, step = jax.lax.stop_gradient((system, step))
    rule = rule_for(system)
    size = step.end - step.start
    middle = rule.count // 2
    jet = rule.to_jets(size)[middle] @ step.data
    equation = equation_in_modes(system, step.modes)
    frozen = frozen_at(system, equation, rule, size, step.start + size * rule.points[middle], jet)

    def with_fixed_end(solve: Callable[[Sides], Sides]) -> LinearMap:
        return lambda residuals: jnp.append(solve(residuals[:-1].reshape(rule.count, -1, 1)), residuals[-1])

    return functools.partial(solve_by_richardson, with_fixed_end(frozen.solve), with_fixed_end(frozen.solve_transposed))


def _replay(system: System, first: Edge, steps: History) -> Polynomials:
    """Replays the steps that are roots, and passes over Euler steps and padding.

    Under `vmap`, a `cond` on each member's own step would become a selection between both branches. JAX cannot
    transpose that in a derivative rule, and the singular equations of an empty step would make every gradient NaN.
    So a step is skipped only if the whole batch can skip it, and until then an idle member repeats its first root.
    """
    are_roots = (steps.start != steps.end) & (steps.event != EULER_STEP)
    stand_in: History = jax.tree.map(lambda field: field[jnp.argmax(are_roots)], steps)

    def passed_over(edge: Edge, step: History, is_root: Flag) -> tuple[Edge, Polynomials]:
        return Edge(step.end, edge.state), Polynomials(step.start, step.end, step.data)

    def replayed(edge: Edge, step: History, is_root: Flag) -> tuple[Edge, Polynomials]:
        solvable = _select(is_root, (edge, step), (edge._replace(t=stand_in.start), stand_in))
        return _select(is_root, replay_step(system, *solvable), passed_over(edge, step, is_root))

    def advance(edge: Edge, inputs: tuple[History, Flag, Flag]) -> tuple[Edge, Polynomials]:
        step, is_root, is_needed = inputs
        return jax.lax.cond(is_needed, replayed, passed_over, edge, step, is_root)

    _, polynomials = jax.lax.scan(advance, first, (steps, are_roots, any_in_batch(are_roots)))
    return polynomials


def _select(condition: Flag, if_true: PyTree, if_false: PyTree) -> PyTree:
    return jax.tree.map(functools.partial(jnp.where, condition), if_true, if_false)


@jax.custom_batching.custom_vmap
def any_in_batch(flags: Bool[jax.Array, " steps"]) -> Bool[jax.Array, " steps"]:
    """`flags`, or under `vmap` those that any member has set, as one array that is not batched."""
    return flags


@any_in_batch.def_vmap
def _any_in_batch_vmap(size: int, are_batched: list[bool], flags: jax.Array) -> tuple[jax.Array, bool]:
    return any_in_batch(flags.any(axis=0) if are_batched[0] else flags), False
