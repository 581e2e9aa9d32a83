"""A whole solution under a trace, with room for a fixed number of steps."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from oscjax.core.arrays import Flag, PyTree, Scalar
from oscjax.core.compiling import bounded_jit
from oscjax.numerics.derivatives import moving_leaves
from oscjax.solvers.ivp.explicit import batches, gauss, march, replay
from oscjax.solvers.ivp.explicit.field import Field
from oscjax.solvers.ivp.explicit.tables import NODES, rule_of
from oscjax.solvers.ivp.history import sorted_steps
from oscjax.solvers.ivp.replay import any_in_batch
from oscjax.solvers.ivp.sensitivities import Levels
from oscjax.solvers.ivp.statement import InitialValueProblem
from oscjax.solvers.ivp.tracing import Goal, Marched, Plan, marched_implicitly

_SCALARS = 3  # Those of `replay.Steps`.


class _Chosen(NamedTuple):
    """The steps of each leg, padded with zeros, and the error. That is infinite unless all have arrived."""

    legs: list[replay.Steps]
    error: Scalar


@functools.partial(bounded_jit, static_argnums=(0,))
def marched(plan: Plan, problem: InitialValueProblem, goal: Goal) -> Marched:
    """The explicit march's solution, or the implicit one's if the first fails for any member of a batch."""
    chosen = jax.lax.stop_gradient(_choose_steps((), plan, problem, goal))
    orders = problem.system.orders
    terms = NODES + max(orders)

    def explicitly(problem: InitialValueProblem) -> Marched:
        data = jnp.concatenate([replay.differentiable(problem, steps) for steps in chosen.legs])
        starts = jnp.concatenate([steps.start for steps in chosen.legs])
        ends = jnp.concatenate([steps.end for steps in chosen.legs])
        edges, coefficients, _ = sorted_steps(
            starts, ends, rule_of(max(orders)).coefficients(orders, ends - starts, data)
        )
        return Marched(edges, coefficients, chosen.error)

    @jax.checkpoint  # Or reverse mode would fill its large residuals with zeros whenever it is not needed.
    def implicitly(problem: InitialValueProblem) -> Marched:
        solution = marched_implicitly(plan, problem, goal)
        missing_terms = terms - solution.coefficients.shape[1]
        return solution._replace(coefficients=jnp.pad(solution.coefficients, ((0, 0), (0, missing_terms), (0, 0))))

    return jax.lax.cond(any_in_batch(~(chosen.error <= goal.tol)), implicitly, explicitly, problem)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _choose_steps(levels: Levels, plan: Plan, problem: InitialValueProblem, goal: Goal) -> _Chosen:
    """The steps that resolve the solution and its derivatives of `levels`."""
    job = batches.Job(levels, functools.partial(_explicitly, plan))
    return batches.carried_out(job, jax.lax.stop_gradient(problem), goal)


@functools.partial(_choose_steps.defjvp, symbolic_zeros=True)
def _choose_steps_jvp(levels: Levels, plan: Plan, primals: PyTree, tangents: PyTree) -> tuple[_Chosen, _Chosen]:
    """As in `tracing`, this rule only learns by what a derivative is being taken."""
    moving = moving_leaves(tangents[0])
    chosen = _choose_steps((*levels, moving) if moving else levels, plan, *primals)
    return chosen, jax.tree.map(jnp.zeros_like, chosen)


def _explicitly(plan: Plan, field: Field, goal: Goal, factor: Scalar) -> tuple[_Chosen, Flag, Scalar]:
    keeper = _keeper(field, plan.capacity)
    ends = [goal.ends[..., leg] for leg in range(len(plan.signs))]
    legs = [march.within_tolerance(gauss.METHOD, field, end, goal.tol, factor, keeper) for end in ends]
    error = functools.reduce(jnp.maximum, [leg.error for leg in legs])
    return _Chosen([_steps(field, leg.kept[1]) for leg in legs], error), ~(error <= goal.tol), legs[-1].factor


def _keeper(field: Field, capacity: int) -> march.Keeper:
    """Keeps a count, and a row for each step. As in the implicit march, there is one to spare."""
    members = () if field.members is None else (field.members,)
    width = _SCALARS + (NODES + max(field.orders)) * len(field.orders)

    def nothing(_: object) -> tuple[jax.Array, Float[jax.Array, "*members rows width"]]:
        return jnp.zeros(members, np.int32), jnp.zeros((*members, capacity + 1, width))

    def keep(kept: PyTree, attempt: march.Attempt) -> PyTree:
        count, table = kept
        details: gauss.Details = attempt.trial.details
        data = jnp.concatenate([details.highest[0].swapaxes(0, 1), *(row[:1] for row in attempt.state)])
        row = jnp.concatenate([jnp.stack([attempt.start, attempt.end, details.iterations]), data.reshape(-1, *members)])
        return count + attempt.accepted, batches.written(field, table, count, jnp.where(attempt.accepted, row, 0)[None])

    return march.Keeper(nothing, keep, has_room=lambda kept: kept[0] < capacity)


def _steps(field: Field, table: Float[jax.Array, "*members rows width"]) -> replay.Steps:
    data = table[..., _SCALARS:].reshape(*table.shape[:-1], -1, len(field.orders))
    return replay.Steps(table[..., 0], table[..., 1], table[..., 2], data)
