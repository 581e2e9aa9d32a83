"""Nonlinear least squares by Levenberg-Marquardt.

Each step solves min |r + J s|² + λ |D s|², with Nielsen's rule for the damping λ. D holds the largest column norms of
J so far, which makes the steps independent of each parameter's unit, or is a multiple of the identity.

Why not Optimistix: once compiled it is as fast or a little faster, but with compilation it takes 1.4 to 1.7 times as
long (docs/benchmarks/fit.md). The verbs also need this one to run in NumPy, and to take a compressed Jacobian.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jax.scipy.linalg import cho_solve, solve_triangular

from oscjax.core.checks import require_choice
from oscjax.core.records import Record


class LeastSquares(Record):
    """What `least_squares` returns.

    Attributes:
        params: The best parameters found.
        cost: Their sum of squared residuals.
        steps: The steps tried, rejected ones included.
        converged: Whether the search ended at a minimum, rather than at its last step or at NaN.
        damping: The final λ, with which a later call can carry on.
    """

    params: Any
    cost: Any
    steps: Any
    converged: Any
    damping: Any


class Structured(Protocol):
    """A Jacobian J on the host that is too large for one array. `norms` are those of its columns."""

    norms: np.ndarray

    def __matmul__(self, step: np.ndarray) -> np.ndarray: ...

    def damped_step(self, r: np.ndarray, penalty: np.ndarray) -> np.ndarray:
        """The s that minimises |r + J s|² + Σ penalty s²."""


class _Search(NamedTuple):
    x: Any
    cost: Any
    damping: Any
    growth: Any
    norms: Any
    steps: Any
    converged: Any


def least_squares(
    residuals: Callable[[Any], Any],
    params: Any,
    *,
    steps: Any = 100,
    tol: Any = 1e-13,
    damping: Any = 1e-3,
    scale: bool = True,
    solver: str = "qr",
    linearize: Callable[[Any], tuple[Any, Any]] | None = None,
    host: bool = False,
) -> LeastSquares:
    """Minimises the sum of squares of `residuals(params)`, in the precision of `params`.

    It is a pure JAX function: put it under `jit` to compile it once, and under `vmap` for many problems.

    Args:
        residuals: From a pytree of parameters to a pytree of residuals.
        params: Where to start.
        steps: The most steps to try.
        tol: Stop when a step promises to lower the cost by less than this fraction, or no longer moves the parameters.
        damping: The first λ.
        scale: Damp each parameter by its own column of J, as physical constants need. Networks do better without.
        solver: "qr", or "cholesky" on the normal equations, which is a few times faster but stalls near residuals of
            1e-8 where J is ill-conditioned.
        linearize: From parameters to `(r, J)`, with J's columns in `ravel_pytree` order, where you have something
            faster than `jax.jacfwd`. Any pair with the same JᵀJ and Jᵀr will do, such as a QR factor of many rows.
        host: Take the same steps in NumPy, with nothing compiled, for residuals that JAX cannot trace. `params` is
            then a flat array, and `linearize` is needed; its J may be `Structured`.

    >>> rosenbrock = lambda p: jnp.array([10 * (p[1] - p[0] ** 2), 1 - p[0]])
    >>> [round(float(x), 4) for x in least_squares(rosenbrock, jnp.array([-1.2, 1.0])).params]
    [1.0, 1.0]
    """
    require_choice("solver", solver, ("qr", "cholesky"))
    xp: Any = np if host else jnp
    start, unravel, flat, linear = (_on_host if host else _on_device)(residuals, params, linearize)
    limits = xp.finfo(start.dtype)
    eps = float(limits.eps)

    def searching(search: _Search) -> Any:
        return ~search.converged & (search.steps < steps) & xp.isfinite(search.cost) & xp.isfinite(search.damping)

    def step(search: _Search) -> _Search:
        r, jacobian = linear(search.x)
        norms = xp.maximum(search.norms, jacobian.norms if host else jnp.linalg.norm(jacobian, axis=0))
        units = xp.where(norms > 0, norms, 1) if scale else xp.maximum(norms.max(keepdims=True), limits.tiny)
        if host:
            move = units * jacobian.damped_step(r, search.damping * units**2 + 0 * norms)
            change = jacobian @ (move / units)
        else:
            with jax.default_matmul_precision("highest"):
                scaled = jacobian / units[None]
                move = _damped_step(scaled, r, search.damping, solver)
                change = scaled @ move
        promised = xp.sum(change**2) + 2 * search.damping * xp.sum(move**2)
        x = search.x + move / units
        cost = xp.sum(flat(x) ** 2)
        gain, better = (search.cost - cost) / promised, cost < search.cost
        factor = xp.where(better, xp.maximum(0.2, 1 - (2 * gain - 1) ** 3), search.growth)
        # A heavily damped step promises little anywhere, so a small promise counts only if damping is not the cause.
        settled = (promised <= tol * search.cost) & ((search.damping * xp.sum(move**2) <= promised / 4) | ~better)
        stuck = xp.all(abs(x - search.x) <= 4 * eps * abs(x)) & ~better
        return _Search(
            x=xp.where(better, x, search.x),
            cost=xp.where(better, cost, search.cost),
            damping=xp.maximum(search.damping * factor, eps**2 if solver == "qr" else eps),
            growth=xp.where(better, 2, 2 * search.growth),
            norms=norms,
            steps=search.steps + 1,
            converged=(settled | stuck) & xp.isfinite(cost),
        )

    def number(value: Any) -> Any:
        return xp.asarray(value, start.dtype)

    with np.errstate(all="ignore"):
        end = _Search(
            start, xp.sum(flat(start) ** 2), number(damping), number(2), 0 * start, xp.int32(0), xp.bool(False)
        )
        while host and searching(end):
            end = step(end)
    end = end if host else jax.lax.while_loop(searching, step, end)
    return LeastSquares(
        params=unravel(end.x), cost=end.cost, steps=end.steps, converged=end.converged, damping=end.damping
    )


def _on_device(residuals: Callable[[Any], Any], params: Any, linearize: Callable[[Any], Any] | None) -> Any:
    """The flat start, the way back to a pytree, and the residuals and `(r, J)` as functions of flat parameters."""
    start, unravel = ravel_pytree(jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.result_type(leaf, float)), params))

    def flat(x: jax.Array) -> jax.Array:
        return ravel_pytree(residuals(unravel(x)))[0].astype(x.dtype)

    def linear(x: jax.Array) -> tuple[jax.Array, jax.Array]:
        return linearize(unravel(x)) if linearize else jax.jacfwd(lambda x: (flat(x),) * 2, has_aux=True)(x)[::-1]

    return start, unravel, flat, linear


def _on_host(residuals: Callable[[Any], Any], params: Any, linearize: Callable[[Any], Any] | None) -> Any:
    """The same for NumPy. After a rejected step, the linearisation is used again."""
    if linearize is None:
        raise ValueError("host=True needs linearize, since JAX cannot differentiate NumPy code.")

    @functools.lru_cache(maxsize=1)
    def linear(x: bytes) -> tuple[np.ndarray, Structured]:
        r, jacobian = linearize(np.frombuffer(x))
        return r, _Dense(jacobian) if isinstance(jacobian, np.ndarray) else jacobian

    return np.array(params, float), np.asarray, residuals, lambda x: linear(x.tobytes())


class _Dense:
    """A NumPy array as a `Structured` Jacobian."""

    def __init__(self, array: np.ndarray) -> None:
        self.array, self.norms = array, np.linalg.norm(array, axis=0)

    def __matmul__(self, step: np.ndarray) -> np.ndarray:
        return self.array @ step

    def damped_step(self, r: np.ndarray, penalty: np.ndarray) -> np.ndarray:
        stacked = np.zeros((len(r) + len(penalty), len(penalty) + 1))
        stacked[: len(r), :-1], stacked[: len(r), -1], stacked[len(r) :, :-1] = self.array, r, np.diag(penalty**0.5)
        upper = np.asarray(np.linalg.qr(stacked, "r"))
        return -np.linalg.solve(upper[:-1, :-1], upper[:-1, -1])


def _damped_step(jacobian: jax.Array, r: jax.Array, damping: jax.Array, solver: str) -> jax.Array:
    """The s that minimises |r + J s|² + λ |s|², through the smaller of J's two dimensions."""
    rows, columns = jacobian.shape
    tall = jacobian if rows >= columns else jacobian.T
    identity = jnp.eye(tall.shape[1], dtype=tall.dtype)
    if solver == "cholesky":
        factor = (jax.lax.linalg.cholesky(tall.T @ tall + damping * identity, symmetrize_input=False), True)
        return -cho_solve(factor, r @ jacobian) if rows >= columns else -cho_solve(factor, r) @ jacobian
    stacked = jnp.concatenate([tall, jnp.sqrt(damping) * identity])
    if rows >= columns:  # With r as a last column, R holds Qᵀr, and Q is never formed.
        upper = jnp.linalg.qr(jnp.column_stack([stacked, jnp.pad(r, (0, columns))]), mode="r")
        return -solve_triangular(upper[:columns, :columns], upper[:columns, columns])
    q, upper = jnp.linalg.qr(stacked)
    return -q[:columns] @ solve_triangular(upper, r, trans="T")
