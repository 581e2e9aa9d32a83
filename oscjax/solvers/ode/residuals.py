"""An ODE's residuals at the nodes of one interval, with their Jacobians."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from oscjax.core.arrays import finite_or_zero
from oscjax.equations.analysis.instrumented import Instrumented
from oscjax.solvers.ode.collocation import Rule

PERTURBATIONS = 6


CONVERGED_ROUNDOFFS = (
    1e4  # Newton's method takes its last step from residuals within this many times their rounding error.
)


Equation = Callable[..., Instrumented]  # Of t, a grid and, optionally, its sizes.


def node_times(rule: Rule, start: Any, end: Any) -> tuple[Any, Any]:
    """The nodes and check points of a window, and how far rounding has left each short of its place."""
    offsets = (end - start) * rule.points[:-2]
    t = start + offsets
    return t, (start - t) + offsets


def linearize_at(equation: Equation, t: Any, slip: Any, grid: Any, sizes: Any) -> tuple[Instrumented, jax.Array]:
    """The reading at t + slip, and its residuals' slopes by the grid, `[U, M + 1, U]`."""
    by_time, slopes = jax.jacfwd(lambda t, grid: equation(t, grid).residual, (0, 1))(t, grid)
    reading = equation(t, grid, sizes)
    return reading._replace(residual=reading.residual + finite_or_zero(by_time * slip)), finite_or_zero(slopes)


def collocation_residuals(
    equation: Equation, rule: Rule, start: Any, end: Any, data: Any
) -> tuple[jax.Array, jax.Array]:
    """A window's residuals at its nodes, and the grid at its end."""
    grids = jnp.tensordot(rule.to_jets(end - start), data, 1)
    nodes = slice(rule.count)
    return jax.vmap(equation)(node_times(rule, start, end)[0][nodes], grids[nodes]).residual, grids[-1]


def edge_condition(equation: Equation, event: Any, t: Any, grid: Any, fixed: Any) -> jax.Array:
    """What is zero at an edge: the gap of switch `event`, or the distance from `fixed` where `event` is -1."""
    return jnp.append(equation(t, grid).event_values, t - jax.lax.stop_gradient(fixed))[event.astype(int)]
