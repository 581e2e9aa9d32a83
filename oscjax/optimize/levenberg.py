"""Nonlinear least squares by Levenberg-Marquardt (Madsen, Nielsen and Tingleff, 2004, section 3.2).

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
from jaxtyping import Float

from oscjax.core.arrays import AnyArray, Flag, Integer, PyTree, Scalar
from oscjax.core.checks import require_choice
from oscjax.core.records import Record
from oscjax.numerics.derivatives import value_and_jacobian

Vector = Float[AnyArray, " parameters"]
Residuals = Float[AnyArray, " rows"]
Linearize = Callable[[PyTree], tuple[Residuals, Any]]

_MIN_DAMPING_FACTOR = 0.2  # The most that one good step lowers λ. Nielsen has 1/3.
_FIRST_GROWTH = 2.0  # The factor on λ after one rejected step. It doubles with each further one in a row.
_STUCK_ROUNDINGS = 4  # A rejected step of at most this many roundings of each parameter ends the search.


class LeastSquares(Record):
    """What `least_squares` returns.

    Attributes:
        params: The best parameters found.
        cost: Their sum of squared residuals.
        steps: The steps tried, rejected ones included.
        converged: Whether the search ended at a minimum, rather than at its last step or at NaN.
        damping: The final λ, with which a later call can carry on.
    """

    params: PyTree
    cost: Scalar
    steps: Integer
    converged: Flag
    damping: Scalar


class Structured(Protocol):
    """A Jacobian J on the host that is too large for one array. `norms` are those of its columns."""

    norms: np.ndarray

    def __matmul__(self, step: np.ndarray) -> np.ndarray: ...

    def damped_step(self, r: np.ndarray, penalty: np.ndarray) -> np.ndarray:
        """The s that minimises |r + J s|² + Σ penalty s²."""


class _Search(NamedTuple):
    """The iteration's state. `column_norms` are the largest so far; `growth` is the next rejection's factor on λ."""

    x: Vector
    cost: Scalar
    damping: Scalar
    growth: Scalar
    column_norms: Vector
    steps: Integer
    converged: Flag


class _FlatProblem(NamedTuple):
    """The problem in flat parameters, with the linear algebra of the host or of JAX.

    Attributes:
        unravel: From flat parameters back to the caller's pytree.
        linearize: From flat parameters to r, J and the norms of J's columns.
        damped_step: From r, J, λ and D's diagonal to the scaled step D s and the change J s.
    """

    xp: Any
    start: Vector
    unravel: Callable[[Vector], PyTree]
    residuals: Callable[[Vector], Residuals]
    linearize: Callable[[Vector], tuple[Residuals, Any, Vector]]
    damped_step: Callable[[Residuals, Any, Scalar, Vector], tuple[Vector, Residuals]]


def least_squares(
    residuals: Callable[[PyTree], PyTree],
    params: PyTree,
    *,
    steps: Integer = 100,
    tol: Scalar = 1e-13,
    damping: Scalar = 1e-3,
    scale: bool = True,
    solver: str = "qr",
    linearize: Linearize | None = None,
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
    problem = _on_host(residuals, params, linearize) if host else _in_jax(residuals, params, linearize, solver)
    xp = problem.xp
    dtype = problem.start.dtype
    eps = float(np.finfo(dtype).eps)
    least_damping = eps**2 if solver == "qr" else eps  # A smaller λ is lost in the factorisation's rounding.

    def unfinished(search: _Search) -> Flag:
        return ~search.converged & (search.steps < steps) & xp.isfinite(search.cost) & xp.isfinite(search.damping)

    def step(search: _Search) -> _Search:
        return _step(problem, search, tol, scale, least_damping)

    with np.errstate(all="ignore"):
        search = _Search(
            x=problem.start,
            cost=xp.sum(problem.residuals(problem.start) ** 2),
            damping=xp.asarray(damping, dtype),
            growth=xp.asarray(_FIRST_GROWTH, dtype),
            column_norms=0 * problem.start,
            steps=xp.int32(0),
            converged=xp.bool(False),
        )
        if host:
            while unfinished(search):
                search = step(search)
        else:
            search = jax.lax.while_loop(unfinished, step, search)
    return LeastSquares(
        params=problem.unravel(search.x),
        cost=search.cost,
        steps=search.steps,
        converged=search.converged,
        damping=search.damping,
    )


def _step(problem: _FlatProblem, search: _Search, tol: Scalar, scale: bool, least_damping: float) -> _Search:
    """Tries one step, and updates λ by Nielsen's rule."""
    xp = problem.xp
    limits = np.finfo(search.x.dtype)
    residuals, jacobian, column_norms = problem.linearize(search.x)
    column_norms = xp.maximum(search.column_norms, column_norms)
    if scale:
        units = xp.where(column_norms > 0, column_norms, 1)
    else:
        units = xp.maximum(column_norms.max(keepdims=True), limits.tiny)

    scaled_step, change = problem.damped_step(residuals, jacobian, search.damping, units)
    penalty = search.damping * xp.sum(scaled_step**2)
    promised = xp.sum(change**2) + 2 * penalty
    x = search.x + scaled_step / units
    cost = xp.sum(problem.residuals(x) ** 2)
    accepted = cost < search.cost
    gain_ratio = (search.cost - cost) / promised
    factor = xp.where(accepted, xp.maximum(_MIN_DAMPING_FACTOR, 1 - (2 * gain_ratio - 1) ** 3), search.growth)

    # A heavily damped step promises little anywhere, so a small promise counts only if damping is not the cause.
    at_minimum = (promised <= tol * search.cost) & ((penalty <= promised / 4) | ~accepted)
    stuck = xp.all(abs(x - search.x) <= _STUCK_ROUNDINGS * float(limits.eps) * abs(x)) & ~accepted
    return _Search(
        x=xp.where(accepted, x, search.x),
        cost=xp.where(accepted, cost, search.cost),
        damping=xp.maximum(search.damping * factor, least_damping),
        growth=xp.where(accepted, _FIRST_GROWTH, 2 * search.growth),
        column_norms=column_norms,
        steps=search.steps + 1,
        converged=(at_minimum | stuck) & xp.isfinite(cost),
    )


def _in_jax(
    residuals: Callable[[PyTree], PyTree], params: PyTree, linearize: Linearize | None, solver: str
) -> _FlatProblem:
    start, unravel = ravel_pytree(jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.result_type(leaf, float)), params))

    def flat_residuals(x: Vector) -> Residuals:
        return ravel_pytree(residuals(unravel(x)))[0].astype(x.dtype)

    def flat_linearize(x: Vector) -> tuple[Residuals, jax.Array, Vector]:
        values, jacobian = linearize(unravel(x)) if linearize else value_and_jacobian(flat_residuals, x)
        return values, jacobian, jnp.linalg.norm(jacobian, axis=0)

    def damped_step(values: Residuals, jacobian: jax.Array, damping: Scalar, units: Vector) -> tuple[Vector, Residuals]:
        with jax.default_matmul_precision("highest"):
            scaled = jacobian / units[None]
            step = (_qr_step if solver == "qr" else _cholesky_step)(scaled, values, damping)
            return step, scaled @ step

    return _FlatProblem(jnp, start, unravel, flat_residuals, flat_linearize, damped_step)


def _on_host(residuals: Callable[[PyTree], PyTree], params: PyTree, linearize: Linearize | None) -> _FlatProblem:
    if linearize is None:
        raise ValueError("host=True needs linearize, since JAX cannot differentiate NumPy code.")

    @functools.lru_cache(maxsize=1)  # After a rejected step, the linearisation is used again.
    def linearize_bytes(x: bytes) -> tuple[Residuals, Structured, Vector]:
        values, jacobian = linearize(np.frombuffer(x))
        structured = _Dense(jacobian) if isinstance(jacobian, np.ndarray) else jacobian
        return values, structured, structured.norms

    def damped_step(
        values: Residuals, jacobian: Structured, damping: Scalar, units: Vector
    ) -> tuple[Vector, Residuals]:
        step = jacobian.damped_step(values, np.full(len(jacobian.norms), damping * units**2))
        return units * step, jacobian @ step

    start = np.array(params, float)
    return _FlatProblem(np, start, np.asarray, residuals, lambda x: linearize_bytes(x.tobytes()), damped_step)


class _Dense:
    """A NumPy array as a `Structured` Jacobian."""

    def __init__(self, array: Float[np.ndarray, "rows parameters"]) -> None:
        self.array = array
        self.norms = np.linalg.norm(array, axis=0)

    def __matmul__(self, step: np.ndarray) -> np.ndarray:
        return self.array @ step

    def damped_step(self, r: np.ndarray, penalty: np.ndarray) -> np.ndarray:
        rows, columns = self.array.shape
        stacked = np.zeros((rows + columns, columns + 1))
        stacked[:rows, :-1] = self.array
        stacked[:rows, -1] = r
        stacked[rows:, :-1] = np.diag(np.sqrt(penalty))
        upper = np.asarray(np.linalg.qr(stacked, "r"))
        return -np.linalg.solve(upper[:-1, :-1], upper[:-1, -1])


def _cholesky_step(jacobian: Float[jax.Array, "rows parameters"], residuals: Residuals, damping: Scalar) -> Vector:
    """The s that minimises |r + J s|² + λ |s|², from the normal equations in the smaller of J's two dimensions."""
    is_tall = jacobian.shape[0] >= jacobian.shape[1]
    gram = jacobian.T @ jacobian if is_tall else jacobian @ jacobian.T
    lower = jax.lax.linalg.cholesky(gram + damping * jnp.eye(len(gram), dtype=gram.dtype), symmetrize_input=False)
    if is_tall:
        return -cho_solve((lower, True), residuals @ jacobian)
    return -cho_solve((lower, True), residuals) @ jacobian


def _qr_step(jacobian: Float[jax.Array, "rows parameters"], residuals: Residuals, damping: Scalar) -> Vector:
    """The same step by QR, which does not square J's condition number."""
    rows, columns = jacobian.shape
    penalty = jnp.sqrt(damping) * jnp.eye(min(rows, columns), dtype=jacobian.dtype)
    if rows >= columns:  # With r as a last column, R holds Qᵀr, and Q is never formed.
        stacked = jnp.column_stack([jnp.concatenate([jacobian, penalty]), jnp.pad(residuals, (0, columns))])
        upper = jnp.linalg.qr(stacked, mode="r")
        return -solve_triangular(upper[:columns, :columns], upper[:columns, columns])
    orthogonal, upper = jnp.linalg.qr(jnp.concatenate([jacobian.T, penalty]))
    return -orthogonal[:columns] @ solve_triangular(upper, residuals, trans="T")
