"""Initial-value problems inside `jit`, `vmap` and `grad`, with room for a fixed number of steps."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Float

from oscjax.core.arrays import AnyArray, Flag, Scalar
from oscjax.equations.analysis.system import Jet, State, System, as_jet, highest_derivatives
from oscjax.solvers.ivp import history
from oscjax.solvers.ivp.controller import step_control
from oscjax.solvers.ivp.march import march
from oscjax.solvers.ivp.replay import Edge, Polynomials, differentiable
from oscjax.solvers.ivp.state import starting_state, with_weight_columns
from oscjax.solvers.ode.solution import OdeSolution, relative_errors

WINDOWS = 512  # The default room: some 400 periods of an oscillation. Memory and the time of a gradient grow with it.

_TOL_MARGIN = 50  # A traced march gets no second, careful try, so it aims this far below the tolerance.


class _Leg(NamedTuple):
    """A march in one direction. Its polynomials end with one for the stretch that it did not reach."""

    polynomials: Polynomials
    errors: Float[jax.Array, "steps unknowns"]
    magnitudes: Float[jax.Array, "steps unknowns"]
    arrived: Flag


class _Marched(NamedTuple):
    """The arrays of a solution."""

    edges: Float[jax.Array, " steps+1"]
    coefficients: Float[jax.Array, "steps terms unknowns"]
    error: Scalar


def trajectory(
    system: System,
    start: Scalar,
    state: State,
    domain: tuple[Scalar, Scalar],
    *,
    names: tuple[str, ...],
    axis: str = "t",
    tol: Scalar = 1e-8,
    windows: int = WINDOWS,
    highest: Float[AnyArray, " unknowns"] | None = None,
) -> OdeSolution:
    """The solution through `state` at `start`, as a pure JAX function that needs float64.

    It differentiates in both modes, to any order, with respect to the system's numbers, `start` and `state`. Where it
    needs more than `windows` in either direction, or cannot go on, it is NaN beyond that point and not `converged`.
    An implicit equation follows the branch on which Newton's method lands from the derivatives `highest`.
    """
    low, high = domain
    ends = jnp.array([end for end in domain if not _is_known_equal(end, start)], float)
    marched = _march_to_ends(system, start, state, ends, high - low, tol, highest, windows)
    return OdeSolution(
        inputs=(axis,),
        names=names,
        orders=system.orders,
        bounds=jax.lax.stop_gradient(jnp.stack([marched.edges[0], marched.edges[-1]])[None]),
        error=marched.error,
        converged=marched.error <= tol,
        edges=marched.edges,
        coefficients=marched.coefficients,
    )


def _is_known_equal(a: Scalar, b: Scalar) -> bool:
    """Whether two numbers are equal, as far as can be told without the values of tracers."""
    return a is b or (isinstance(a, float) and isinstance(b, float) and a == b)


@functools.partial(jax.jit, static_argnames="capacity")
def _march_to_ends(
    system: System,
    start: Scalar,
    state: State,
    ends: Float[jax.Array, " ends"],
    span: Scalar,
    tol: Scalar,
    highest: Float[AnyArray, " unknowns"] | None,
    capacity: int,
) -> _Marched:
    start = jnp.asarray(start, float)
    state = jnp.asarray(state, float)
    first_highest = jnp.zeros(len(system.orders))
    if system.implicit:
        first_highest = jax.lax.stop_gradient(highest_derivatives(system, start, state, highest))
    jet = as_jet(system.orders, state, first_highest)

    ends, span, tol = jax.lax.stop_gradient((ends, span, tol))
    leg_to = functools.partial(_leg, system, start, jet, span, tol, capacity)
    if len(ends) == 1:
        legs = leg_to(ends[0])
    else:  # One compiled march serves both directions.
        legs = jax.tree.map(lambda field: field.reshape(-1, *field.shape[2:]), jax.lax.map(leg_to, ends))

    edges, coefficients, _ = history.piecewise(system, *legs.polynomials)
    coefficients *= jnp.where(edges[0] < edges[-1], 1, jnp.nan)
    error = jnp.where(legs.arrived.all(), relative_errors(legs.errors, legs.magnitudes).max(), jnp.inf)
    return _Marched(edges, coefficients, error)


def _leg(system: System, start: Scalar, jet: Jet, span: Scalar, tol: Scalar, capacity: int, end: Scalar) -> _Leg:
    fixed_system, fixed_start, fixed_jet = jax.lax.stop_gradient((system, start, jet))
    control = step_control(end, span, tol / _TOL_MARGIN, careful=False)._replace(slack=0.0)
    last, count, rows = march(fixed_system, starting_state(system, fixed_start, span, fixed_jet), control, capacity)
    steps = history.unpacked(system, jnp.where(jnp.arange(capacity)[:, None] < count, rows, 0))
    arrived = last.t == end

    reached = differentiable(system, Edge(start, with_weight_columns(system, jet)[1:]), steps)
    # A multiple of real data, so that the derivatives are NaN wherever the values are.
    unreached = Polynomials(last.t, end, reached.data[0] * jnp.where(arrived, 0, jnp.nan))
    polynomials = jax.tree.map(lambda many, one: jnp.concatenate([many, one[None]]), reached, unreached)
    return _Leg(polynomials, steps.errors, steps.magnitudes, arrived)
