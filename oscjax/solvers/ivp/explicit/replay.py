"""Derivatives of the explicit march's steps, by the implicit function theorem, as in `ivp.replay`.

Each step's linearised equations are solved by Picard's iteration again, and so are their transposes. Reverse mode then
costs a few solves, however many parameters there are.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Float

from oscjax.core.arrays import Flag, PyTree
from oscjax.numerics.derivatives import moving_jvp
from oscjax.solvers.ivp.explicit.field import Field, State, Values
from oscjax.solvers.ivp.explicit.tables import NODES, tables_of
from oscjax.solvers.ivp.replay import any_in_batch
from oscjax.solvers.ivp.statement import InitialValueProblem
from oscjax.solvers.ode.collocation import Data

_SPARE_ITERATIONS = 2  # Beyond those that the march needed, since it probed the derivatives in a few directions only.
_BLOCK = 16  # The steps that only pad the arrays are skipped so many at a time.


class Steps(NamedTuple):
    """Steps along a first axis, or one step without it. Those of zero length pad the arrays."""

    start: Float[jax.Array, "*steps"]
    end: Float[jax.Array, "*steps"]
    iterations: Float[jax.Array, "*steps"]
    data: Float[jax.Array, "*steps data unknowns"]


@jax.custom_jvp
def differentiable(problem: InitialValueProblem, steps: Steps) -> Float[jax.Array, "steps data unknowns"]:
    """The data of the `steps` that a march took, as a function of its problem's numbers."""
    return steps.data


@functools.partial(differentiable.defjvp, symbolic_zeros=True)
def _differentiable_jvp(primals: PyTree, tangents: PyTree) -> tuple[jax.Array, jax.Array]:
    _, derivatives = moving_jvp(_replay, primals, tangents)
    return differentiable(*primals), derivatives


def _replay(problem: InitialValueProblem, steps: Steps) -> Float[jax.Array, "steps data unknowns"]:
    """Under `vmap`, a member that has ended repeats its first step until all have, for the reasons in `ivp.replay`."""
    field = Field(problem, on_cpu=False)  # A kernel's sums have no transpose.
    count = len(steps.start)
    first: Steps = jax.tree.map(lambda part: part[0], steps)

    def in_blocks(part: jax.Array) -> jax.Array:
        padding = [(0, -count % _BLOCK)] + [(0, 0)] * (part.ndim - 1)
        return jnp.pad(part, padding).reshape(-1, _BLOCK, *part.shape[1:])

    def one_step(state: State, step: Steps, is_needed: Flag) -> tuple[State, Data]:
        is_real = step.start != step.end
        solvable = jax.tree.map(functools.partial(jnp.where, is_real), step, first)
        end_state, data = _replay_step(field, state, solvable)
        return end_state, jnp.where(is_real, data, 0)

    one_block = functools.partial(_where_needed, one_step)
    blocks = jax.tree.map(in_blocks, steps)
    _, data = _where_needed(one_block, field.first_state(), blocks, any_in_batch(blocks.start != blocks.end))
    return data.reshape(-1, *data.shape[2:])[:count]


def _where_needed(
    function: Callable[..., tuple[State, jax.Array]], state: State, steps: Steps, are_needed: jax.Array
) -> tuple[State, jax.Array]:
    """A `scan` of `function` that passes over what is not needed. Reverse mode keeps only the states."""

    @jax.checkpoint
    def advance(state: State, inputs: tuple[Steps, jax.Array]) -> tuple[State, jax.Array]:
        steps, are_needed = inputs
        return jax.lax.cond(are_needed.any(), lambda: function(state, steps, are_needed), lambda: (state, steps.data))

    return jax.lax.scan(advance, state, (steps, are_needed))


def _replay_step(field: Field, carried: State, step: Steps) -> tuple[State, Data]:
    """One solved step, and the state at its end. Their values are known, so only derivatives are found."""
    tables = tables_of(len(carried))
    h = step.end - step.start
    nodes = step.start + h * tables.nodes
    forcing = field.forcing(nodes)
    known = step.data[NODES:, None]
    state = [value + (row - jax.lax.stop_gradient(row)) for value, row in zip(known, carried, strict=True)]

    def residuals(highest: Values) -> Values:
        return highest - field.highest(nodes, forcing, field.rows_at(tables.to_nodes, h, highest, state))

    def iterated(linear: Callable[[Values], Values], right_side: Values) -> Values:
        turns = step.iterations.astype(int) + _SPARE_ITERATIONS
        return jax.lax.fori_loop(0, turns, lambda _, x: x + (right_side - linear(x)), right_side)

    def solved(linear: Callable[[Values], Values], right_side: Values) -> Values:
        return jax.lax.custom_linear_solve(linear, right_side, iterated, iterated)

    with jax.numpy_rank_promotion("allow"):
        highest = jax.lax.custom_root(residuals, step.data[:NODES].T[None], lambda _, root: root, solved)
        at_end = field.rows_at(tables.to_end, h, highest, state)
    end_state = [row[:, :, 0] * field.is_in_state(index) for index, row in enumerate(at_end, start=1)]
    return end_state, jnp.concatenate([highest[0].T, *state])
