"""Roots of systems in JAX. They differentiate by the implicit function theorem, not through iterations."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Float

from oscjax.core.arrays import Flag, Integer

Vector = Float[jax.Array, " n"]
LinearMap = Callable[[Vector], Vector]
LinearSolver = Callable[[LinearMap, Vector], Vector]

_MAX_ITERATIONS = 200  # At a multiple root, or from far away, Newton's method converges only linearly.
_RICHARDSON_TOL = 1e-11  # For the last correction. It is clear of rounding, and the error left is smaller still.


class _Iteration(NamedTuple):
    x: Vector
    moving: Flag
    count: Integer


def newton_root(function: Callable[[Vector], Vector], start: Vector) -> Vector:
    """A root of `function` by Newton's method from `start`, or NaN if that does not converge.

    >>> round(float(newton_root(lambda x: x**2 - 2, jnp.ones(1))[0]), 5)
    1.41421
    """
    return jax.lax.custom_root(function, start, _iterate, solve_linear)


def known_root(function: Callable[[Vector], Vector], root: Vector, solver: LinearSolver | None = None) -> Vector:
    """`root`, with the derivatives that it has as a root of `function`. The default `solver` is `solve_linear`."""
    return jax.lax.custom_root(function, root, lambda function, root: root, solver or solve_linear)


def solve_linear(linear: Callable[[Vector], Vector], right_side: Vector) -> Vector:
    """The vector that a linear function takes to `right_side`, by LU with equilibrated rows."""
    matrix = jax.jacfwd(linear)(jnp.zeros(right_side.shape, right_side.dtype))
    row_scales = jax.lax.stop_gradient(abs(matrix).max(axis=1))
    return jnp.linalg.solve(matrix / row_scales[:, None], right_side / row_scales)


def solve_by_richardson(
    precondition: LinearMap, transposed: LinearMap, linear: LinearMap, right_side: Vector
) -> Vector:
    """The same by Richardson's iteration, or NaN if that does not converge.

    `precondition` is near the inverse of `linear`, and `transposed` is its transpose.
    """

    def iterated(precondition: LinearMap, linear: LinearMap, right_side: Vector) -> Vector:
        def step(iteration: _Iteration) -> _Iteration:
            correction = precondition(right_side - linear(iteration.x))
            x = iteration.x + correction
            return _Iteration(x, abs(correction).max() > _RICHARDSON_TOL * abs(x).max(), iteration.count + 1)

        last = jax.lax.while_loop(_unfinished, step, _Iteration(jnp.zeros_like(right_side), jnp.bool(True), 0))
        return jnp.where(last.moving, jnp.nan, last.x)

    solve = functools.partial(iterated, precondition)
    return jax.lax.custom_linear_solve(linear, right_side, solve, functools.partial(iterated, transposed))


def _unfinished(iteration: _Iteration) -> Flag:
    return iteration.moving & (iteration.count < _MAX_ITERATIONS)


def _iterate(function: Callable[[Vector], Vector], start: Vector) -> Vector:
    # Convergence is quadratic, so after a step of this relative size the error is below rounding.
    negligible = float(jnp.finfo(start.dtype).eps) ** 0.75

    def step(iteration: _Iteration) -> _Iteration:
        x = iteration.x
        residuals = function(x)
        correction = jnp.linalg.solve(jax.jacfwd(function)(x), residuals)
        correction = jnp.where(jnp.all(residuals == 0), 0, correction)  # An exact root may have a singular Jacobian.
        moving = jnp.max(abs(correction)) > negligible * jnp.max(abs(x))
        return _Iteration(x - correction, moving, iteration.count + 1)

    last = jax.lax.while_loop(_unfinished, step, _Iteration(start, jnp.bool(True), 0))
    return jnp.where(last.moving, jnp.nan, last.x)
