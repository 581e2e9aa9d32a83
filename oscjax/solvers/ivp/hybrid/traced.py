"""The march inside `jit`, `vmap` and `grad`, with room for a fixed number of steps.

The members of a batch have their events at different times, so each is marched by itself. A derivative is found
forwards, for every number that it is taken by, and reverse mode multiplies by that Jacobian's transpose.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from oscjax.core import precision
from oscjax.core.arrays import Flag, PyTree, Scalar
from oscjax.core.compiling import bounded_jit
from oscjax.numerics.derivatives import moving_leaves
from oscjax.solvers.ivp.hybrid import march
from oscjax.solvers.ivp.hybrid.directions import Directions
from oscjax.solvers.ivp.hybrid.march import Goal, Progress, Status
from oscjax.solvers.ivp.hybrid.past import empty_past
from oscjax.solvers.ivp.hybrid.statement import HybridProblem, facts_of
from oscjax.solvers.ivp.sensitivities import Levels


class Polynomials(NamedTuple):
    """The steps. One more covers any stretch that was not reached, and the rest have the length zero."""

    edges: Float[jax.Array, "*levels steps+1"]
    coefficients: Float[jax.Array, "*levels steps terms unknowns"]


class Verdict(NamedTuple):
    """What has no derivative: the error, whether each event ends each step, and whether one has stopped the march."""

    error: Scalar
    happens: Float[jax.Array, "steps events"]
    stopped: Flag


@functools.partial(bounded_jit, static_argnums=(0,))
def marched(capacity: int, problem: HybridProblem, goal: Goal) -> tuple[Polynomials, Verdict]:
    """Where the host would refuse the problem, the solution is NaN from that time on, and its error is infinite."""
    return _with_levels((), capacity, problem, jax.lax.stop_gradient(goal))


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _with_levels(levels: Levels, capacity: int, problem: HybridProblem, goal: Goal) -> tuple[Polynomials, Verdict]:
    return jax.custom_batching.sequential_vmap(functools.partial(_within_tolerance, levels, capacity))(problem, goal)


@functools.partial(_with_levels.defjvp, symbolic_zeros=True)
def _with_levels_jvp(levels: Levels, capacity: int, primals: PyTree, tangents: PyTree) -> tuple[PyTree, PyTree]:
    moving = moving_leaves(tangents[0])
    polynomials, verdict = _with_levels((*levels, moving) if moving else levels, capacity, *primals)
    unchanged = Verdict(
        error=jnp.zeros_like(verdict.error),
        happens=jnp.zeros_like(verdict.happens),
        stopped=np.zeros((), jax.dtypes.float0),
    )
    if not moving:
        return (polynomials, verdict), (jax.tree.map(jnp.zeros_like, polynomials), unchanged)
    leaves = jax.tree.leaves(tangents[0])
    direction = jnp.concatenate([jnp.ravel(leaves[index]) for index in moving])
    values = jax.tree.map(lambda stacked: stacked[0], polynomials)
    changes = jax.tree.map(lambda stacked: jnp.tensordot(direction, stacked[1:], 1), polynomials)
    return (values, verdict), (changes, unchanged)


def _within_tolerance(levels: Levels, capacity: int, problem: HybridProblem, goal: Goal) -> tuple[Polynomials, Verdict]:
    directions = Directions(problem, levels)
    system = problem.system
    on_cpu = precision.float64_platform() == "cpu"
    first = march.first_march(directions, goal)
    unmarched = Progress(first, np.int32(0), empty_past(system, facts_of(system), directions.size, capacity))

    def again(carry: tuple[int, Scalar, Progress]) -> tuple[int, Scalar, Progress]:
        marches, factor, _ = carry
        aimed = goal._replace(factor=factor)
        progress = march.marched(directions, aimed, unmarched, on_cpu)
        return marches + 1, march.next_factor(aimed, progress.march), progress

    def is_missed(carry: tuple[int, Scalar, Progress]) -> Flag:
        return (carry[0] < march.MAX_MARCHES) & ~jnp.isnan(carry[1])

    last, count, past = jax.lax.while_loop(is_missed, again, (0, jnp.asarray(goal.factor, float), unmarched))[2]
    stopped = last.status == Status.STOPPED.value
    has_ended = stopped | (last.status == Status.ARRIVED.value)
    unknowns = len(system.orders)
    steps = np.arange(capacity + 2)
    final = jnp.where(has_ended, last.t, goal.end * directions.only(0))
    edges = jnp.where((steps <= count)[:, None], jnp.pad(past.edges, ((0, 1), (0, 0))), final[None])
    series = jnp.pad(past.series[:, :, :unknowns], ((0, 1), (0, 0), (0, 0), (0, 0)))
    series = jnp.where((steps[:-1] < count)[:, None, None, None], series, 0)
    is_unreached = (steps[:-1] == count) & ~has_ended
    series = jnp.where(is_unreached[:, None, None, None] & (directions.only(0, 2) > 0)[None], np.nan, series)
    return (
        Polynomials(directions.sensitivities(edges.T), directions.sensitivities(series.transpose(1, 0, 3, 2))),
        Verdict(
            error=jnp.where(has_ended & jnp.isnan(last.touch), march.relative_error(last), np.inf),
            happens=jnp.where((steps[:-2] < count)[:, None], past.notes[:, unknowns + 1 :], 0),
            stopped=stopped,
        ),
    )
