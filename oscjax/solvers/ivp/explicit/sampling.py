"""The values of a solution at given times, under a trace. No step is kept, so there is no limit to their number.

Derivatives by a few numbers come from forward sensitivities, which the march carries and holds to the tolerance. They
give the whole Jacobian, so that either mode of differentiation is a small matrix product.
"""

import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int

from oscjax.core.arrays import Flag, PyTree, Scalar
from oscjax.core.compiling import bounded_jit
from oscjax.core.solutions import MAX_OVERHANG
from oscjax.numerics import chebyshev
from oscjax.numerics.derivatives import MAX_SEPARATE_ENTRIES, moving_jvp, moving_leaves
from oscjax.solvers.ivp.explicit import batches, dense, gauss, march, runge_kutta
from oscjax.solvers.ivp.explicit.field import Field, State, any_member
from oscjax.solvers.ivp.explicit.method import Method
from oscjax.solvers.ivp.sensitivities import Levels, differentiated
from oscjax.solvers.ivp.statement import InitialValueProblem
from oscjax.solvers.ivp.tracing import Goal, Marched, Plan, marched_implicitly
from oscjax.solvers.ode.solution import piecewise_values

_MAX_DIRECTIONS = 16  # By more numbers than this, `replay` differentiates faster in reverse mode.
_MAX_STOPS = 256  # A method without dense output ends a step at each time.

# A step's series is summed at so many times at once, of which those beyond the step are written over later.
_TIMES_AT_ONCE = 8
_TIMES_AT_ONCE_IN_BATCH = 2


class Samples(NamedTuple):
    """A solution's values at some times, and its `error` over the whole domain."""

    values: Float[jax.Array, "*directions times unknowns"]
    error: Scalar


@functools.partial(bounded_jit, static_argnums=(0,))
def sampled(plan: Plan, problem: InitialValueProblem, goal: Goal, times: Float[jax.Array, " times"]) -> Samples:
    """The solution at rising `times` of the domain."""
    return _sampled((), plan, problem, goal, times)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _sampled(levels: Levels, plan: Plan, problem: InitialValueProblem, goal: Goal, times: jax.Array) -> Samples:
    """The values have the axes of `levels`."""
    run = functools.partial(_explicitly, plan)
    rescue = jax.jit(functools.partial(_from_windows, marched_implicitly, levels, plan))
    return batches.carried_out(batches.Job(levels, run, rescue), problem, (goal, times))


@functools.partial(_sampled.defjvp, symbolic_zeros=True)
def _sampled_jvp(levels: Levels, plan: Plan, primals: PyTree, tangents: PyTree) -> tuple[Samples, Samples]:
    moving = moving_leaves(tangents[0])
    changes = [jax.tree.leaves(tangents[0])[index] for index in moving]
    sizes = [change.size for change in changes]
    if moving_leaves(tangents[2]) or max(sizes, default=0) > MAX_SEPARATE_ENTRIES or sum(sizes) > _MAX_DIRECTIONS:

        def of_windows(problem: InitialValueProblem, goal: Goal, times: jax.Array) -> Samples:
            return _from_windows(dense.marched, levels, plan, problem, (goal, times))

        return moving_jvp(of_windows, primals, tangents)

    values, error = _sampled((*levels, moving) if moving else levels, plan, *primals)
    if not moving:
        return Samples(values, error), Samples(jnp.zeros_like(values), jnp.zeros_like(error))
    direction = jnp.concatenate([jnp.ravel(change) for change in changes])
    return Samples(values[0], error), Samples(jnp.tensordot(direction, values[1:], 1), jnp.zeros_like(error))


def _from_windows(
    method: PyTree, levels: Levels, plan: Plan, problem: InitialValueProblem, extra: tuple[Goal, jax.Array]
) -> Samples:
    """The same from a `method` that keeps its steps."""
    goal, times = extra

    def of_problem(problem: InitialValueProblem, _: None) -> Samples:
        solution: Marched = method(plan, problem, goal)
        return Samples(piecewise_values(solution.edges, solution.coefficients, times), solution.error)

    values, errors = differentiated(of_problem, levels)(problem, None)
    return Samples(values, jax.lax.stop_gradient(errors[(0,) * len(levels)]))


def _explicitly(
    plan: Plan, field: Field, extra: tuple[Goal, jax.Array], factor: Scalar
) -> tuple[Samples, Flag, Scalar]:
    goal, times = extra
    count = times.shape[-1]
    method = _method(field, count)
    legs = []
    for index, sign in enumerate(plan.signs):
        end = goal.ends[..., index]
        keeper = _keeper(method, field, end, sign, times)
        legs.append(march.within_tolerance(method, field, end, goal.tol, factor, keeper))

    tables = [leg.kept[-1][..., :count, :][..., ::sign, :] for leg, sign in zip(legs, plan.signs, strict=True)]
    is_on_left = (times < field.problem.start)[..., None]
    values = tables[0] if len(legs) == 1 else jnp.where(is_on_left, tables[0], tables[1])
    by_direction = values.reshape(*times.shape, *field.level_shape, len(field.orders))
    error = functools.reduce(jnp.maximum, [leg.error for leg in legs])
    return Samples(jnp.moveaxis(by_direction, times.ndim - 1, -2), error), ~(error <= goal.tol), legs[-1].factor


def _method(field: Field, times: int) -> Method:
    """Gauss's sixteen points fill a CPU's vector registers for one small problem. Otherwise fewer evaluations win."""
    is_wide = not field.fits_one_kernel or (field.members or 1) > 1
    return runge_kutta.METHOD if is_wide and times <= _MAX_STOPS else gauss.METHOD


def _keeper(
    method: Method, field: Field, end: Scalar, sign: int, times: Float[jax.Array, "*members times"]
) -> march.Keeper:
    """For a march in the direction of `sign`, keeps how many times are done, the next few, and a table of values.

    Times are kept as distances, which rise in that direction. The table is `[*members, times, directions*unknowns]`.
    """
    *members, count = times.shape
    at_once = _TIMES_AT_ONCE_IN_BATCH if members else _TIMES_AT_ONCE
    at_once = at_once if method.has_dense_output and count >= at_once else 1
    width = math.prod(field.level_shape) * len(field.orders)
    distances = jnp.concatenate([sign * times[..., ::sign], jnp.full((*members, at_once), np.inf)], axis=-1)
    done_at_start = (distances <= sign * field.problem.start).sum(axis=-1, dtype=np.int32)

    def upcoming(done: Int[jax.Array, "*members"]) -> Float[jax.Array, "at_once *members"]:
        take = functools.partial(jax.lax.dynamic_slice_in_dim, slice_size=at_once, allow_negative_indices=False)
        return jax.vmap(take, out_axes=1)(distances, done) if members else take(distances, done)

    def nothing(state: State) -> PyTree:
        first = jnp.moveaxis(field.of_unknowns(state).reshape(1, width, *members), (0, 1), (-2, -1))
        return done_at_start, upcoming(done_at_start), jnp.broadcast_to(first, (*members, count + at_once, width))

    def keep(kept: PyTree, attempt: march.Attempt) -> PyTree:
        reach = jnp.where(attempt.end == end, np.finfo(float).max, sign * attempt.end)  # A time may be just outside.
        reach = jnp.where(attempt.accepted, reach, -np.inf)
        terms_first = jnp.moveaxis(attempt.trial.series, 2, 0).reshape(-1, 1, width, *members)

        def write(kept: PyTree) -> PyTree:
            done, waiting, table = kept
            fractions = jnp.clip((sign * waiting - attempt.start) / (attempt.end - attempt.start), 0, 1 + MAX_OVERHANG)
            table = batches.written(field, table, done, chebyshev.series(terms_first, 2 * fractions[:, None] - 1))
            done += sum((distance <= reach).astype(np.int32) for distance in waiting)
            return done, upcoming(done), table

        return jax.lax.while_loop(lambda kept: any_member(kept[1][0] <= reach), write, kept)

    return march.Keeper(nothing, keep, next_stop=None if method.has_dense_output else lambda kept: sign * kept[1][0])
