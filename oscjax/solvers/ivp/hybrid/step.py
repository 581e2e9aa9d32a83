"""One step of Radau IIA collocation, by the simplified Newton method (Hairer and Wanner II, section IV.8).

The eigenvectors of the Runge-Kutta matrix split Newton's system into one for each pair of nodes (Butcher, 1976).
A delay that is shorter than the step reads the step's own polynomials, from the last iterate.

The local error is read from the last Chebyshev coefficients of the solution, which is safe for stiff equations too.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from oscjax.core.arrays import EPS, TINY, AnyArray, Flag, Scalar, finite_or_zero
from oscjax.core.kernels import fused_max, fused_sum
from oscjax.equations.analysis.hybrid import HybridSystem
from oscjax.numerics import chebyshev
from oscjax.solvers.ivp.controller import SLACK
from oscjax.solvers.ivp.hybrid import sampling
from oscjax.solvers.ivp.hybrid.directions import VALUE, Directions
from oscjax.solvers.ivp.hybrid.past import Recalled
from oscjax.solvers.ivp.hybrid.sampling import MIDDLE, NODES, POINTS, largest, transformed
from oscjax.solvers.ivp.hybrid.statement import MAX_FUSED_STATE, Facts, HybridProblem
from oscjax.solvers.ivp.stability import growth_exponent

_MAX_ITERATIONS = 24
_PATIENT_ITERATIONS = 4  # After so many, a correction that is no smaller than the last ends the iteration.
LABOURED_ITERATIONS = 16  # After a step that took more, the next is no longer.
_ITERATION_SHARE = 0.1  # Of the tolerance, for the error that the iteration leaves.
_MIN_RATE = 0.01  # One correction that happens to be small promises no faster convergence than this.
_PERTURBATION_TOL = 1e-3  # An estimate of the error needs few digits.
_SHORT_LAG = 0.1  # A delay below this fraction of the step counts in the Jacobian as none.
_MAX_GROWTH = NODES / 3  # A step follows an instability through this many powers of e.

# Multiples of EPS.
_NOISE_ROUNDOFFS = 8.0  # What rounding adds to a series' tail, or to a correction.
_SENSITIVITY_ROUNDOFFS = 256.0  # Nothing tighter is known of the variational equations.


class _Tables(NamedTuple):
    """The Runge-Kutta matrix A is V diag(λ) V⁻¹. Of each conjugate pair one is kept, as real and imaginary parts."""

    integration: Float[np.ndarray, "nodes nodes"]
    eigenvalues: np.ndarray
    into_pairs: Float[np.ndarray, "nodes nodes"]
    from_pairs: Float[np.ndarray, "nodes nodes"]


class Task(NamedTuple):
    """A step of `size` from `state` at the first of `times`, with the switches held in `modes`."""

    times: Float[jax.Array, "directions points"]
    size: Float[jax.Array, " directions"]
    state: Float[jax.Array, "directions state"]
    modes: Float[AnyArray, " switches"]
    lags: Float[jax.Array, "directions lags"]
    in_history: AnyArray
    recalled: Recalled | None


class Solved(NamedTuple):
    """The end of Newton's method.

    Attributes:
        columns: The solution at the step's points.
        leftover: The error that the iteration leaves in each entry of the state.
        iterations: How many it took.
        overreach: The step size over the largest that follows every instability.
        damping: By how much stiffness reduces the effect of an error in each entry's derivative.
    """

    columns: Float[jax.Array, "directions columns points"]
    leftover: Float[jax.Array, "directions state"]
    iterations: Scalar
    overreach: Scalar
    damping: Float[jax.Array, " state"]


class Errors(NamedTuple):
    """A step's local errors. The first three are those of the solution's own columns, rounding included.

    Attributes:
        passing: The largest inside the step.
        lasting: That at its end, where collocation is far more accurate if the solution is smooth.
        magnitudes: The largest magnitude of each column.
        ratio: The largest error in any direction, over that allowed.
        is_solved: Whether Newton's method converged, to finite values.
    """

    passing: Float[jax.Array, " columns"]
    lasting: Float[jax.Array, " columns"]
    magnitudes: Float[jax.Array, " columns"]
    ratio: Scalar
    is_solved: Flag


class _Iterate(NamedTuple):
    changes: Float[jax.Array, "directions state nodes"]
    columns: Float[jax.Array, "directions columns points"]
    leftover: Float[jax.Array, "directions state"]
    excess: Scalar
    count: Scalar
    is_open: Flag


def solve_step(directions: Directions, task: Task, tol: Scalar, is_last_resort: Flag) -> Solved:
    """Iterates from a constant state. In a step that cannot be shortened, one iteration must do."""
    system: HybridSystem = directions.problem.system.reaching_history(task.in_history)
    tables = _tables()
    h = task.size[VALUE]
    jacobian = _jacobian(system, task)
    precondition = _preconditioner(h * jacobian)
    tolerances = _ITERATION_SHARE * jnp.where(directions.is_perturbed, _PERTURBATION_TOL, tol) + 2 * EPS

    def evaluated(
        problem: HybridProblem, times: jax.Array, size: Scalar, states: jax.Array, delayed: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        complete = functools.partial(problem.system.reaching_history(task.in_history).completed, modes=task.modes)
        columns = jax.vmap(complete, (0, 1, 1), 1)(times, states, delayed)
        return columns, size * columns[system.slope_columns, 1:]

    def iterate(last: _Iterate) -> _Iterate:
        states = task.state[..., None] + jnp.pad(last.changes, ((0, 0), (0, 0), (1, 0)))
        columns, slopes = directions.of(evaluated, task.times, task.size, states, _delayed(directions, task, states))
        correction = precondition(transformed(tables.integration, slopes) - last.changes)
        changes = last.changes + correction

        sizes = largest(correction)
        scales = with_slack(abs(task.state) + largest(changes))
        excess = fused_max(sizes / (tolerances[:, None] * scales + TINY), [0, 1])
        # The corrections shrink at about a steady rate, so the next is known. The first is the whole change.
        rate = jnp.where(last.count > 0, jnp.fmin(2 * excess / last.excess + _MIN_RATE, 1), 1)
        is_stuck = (last.count >= _PATIENT_ITERATIONS) & (excess >= last.excess)
        is_open = (rate * excess > 1) & ~is_stuck & (last.count < _MAX_ITERATIONS) & ~is_last_resort
        return _Iterate(changes, columns, rate * sizes, excess, last.count + 1, is_open)

    first = _Iterate(
        changes=jnp.zeros((*task.state.shape, NODES)),
        columns=jnp.zeros((directions.size, system.own_size + len(system.source_columns), len(POINTS))),
        leftover=jnp.zeros_like(task.state),
        excess=np.float64(np.inf),
        count=np.float64(0),
        is_open=np.True_,
    )
    last = jax.lax.while_loop(lambda last: last.is_open, iterate, first)
    states = task.state[..., None] + jnp.pad(last.changes, ((0, 0), (0, 0), (1, 0)))
    others = last.columns[:, system.state_size :]
    # At a singular start, as that of y'' + 2y'/t, the equation has no value. No node lies there.
    at_start = jnp.where(jnp.isfinite(others[..., :1]), others[..., :1], others[..., 1:2])
    return Solved(
        columns=jnp.concatenate([states, jnp.concatenate([at_start, others[..., 1:]], axis=2)], axis=1),
        leftover=last.leftover,
        iterations=last.count,
        overreach=growth_exponent(h * jacobian[None]) / _MAX_GROWTH,
        damping=1 / jnp.maximum(1, -h * fused_sum(jacobian * np.eye(len(jacobian)), [1])),
    )


def local_errors(
    directions: Directions,
    facts: Facts,
    task: Task,
    solved: Solved,
    series: jax.Array,
    roundoff: jax.Array,
    tol: Scalar,
) -> Errors:
    """From the `series_of_change` of the columns, and the `roundoff` of the highest derivatives in units of EPS."""
    system: HybridSystem = directions.problem.system
    size = system.state_size
    t = task.times[VALUE, -1]
    h = task.size[VALUE]
    magnitudes = largest(solved.columns)
    variations = largest(solved.columns - solved.columns[..., :1])

    # The rounding of t moves every sample, by as much as its column changes in that time.
    of_columns = jnp.pad(roundoff, (size, magnitudes.shape[1] - system.own_size)) + abs(t / h) * variations[VALUE]
    of_slopes = h * solved.damping * of_columns[system.slope_columns]
    own_roundoff = magnitudes[VALUE] + jnp.concatenate([of_slopes, of_columns[size:]])
    of_sensitivities = (_SENSITIVITY_ROUNDOFFS + abs(t / h)) * magnitudes
    noise = _NOISE_ROUNDOFFS * EPS * jnp.where(directions.only(VALUE, 1) > 0, own_roundoff[None], of_sensitivities)

    scales = with_slack(magnitudes * facts.is_controlled[None])
    allowed = jnp.where(directions.is_perturbed, _PERTURBATION_TOL, tol)[:, None] * scales + noise + TINY
    tail, decay = sampling.tail_and_decay(series)
    passing = tail * jnp.sqrt(jnp.sqrt(decay))
    is_tested = ~directions.is_perturbed[:, None] & facts.is_controlled[None]
    truncation = jnp.maximum(passing[VALUE] - noise[VALUE] / 2, 0)
    rounding = (
        EPS
        / 2
        * (
            magnitudes[VALUE]
            + jnp.pad(
                h * solved.damping * jnp.pad(roundoff, (size, 0))[system.slope_columns] / 4,
                (0, len(own_roundoff) - size),
            )
        )
    )
    unfinished = jnp.pad(solved.leftover[VALUE], (0, len(own_roundoff) - size))
    return Errors(
        passing=truncation + rounding + unfinished,
        lasting=truncation * decay[VALUE] + rounding + unfinished,
        magnitudes=magnitudes[VALUE],
        ratio=fused_max(jnp.where(is_tested, passing / allowed, 0), [0, 1]),
        is_solved=jnp.isfinite(fused_sum(solved.columns[VALUE], [0, 1]))
        & (fused_max(solved.leftover / allowed[:, :size], [0, 1]) <= 1),
    )


def with_slack(magnitudes: Float[jax.Array, "directions entries"]) -> Float[jax.Array, "directions entries"]:
    """No entry counts as far smaller than the largest of its direction, nor a sensitivity than the solution."""
    slack = SLACK * fused_max(magnitudes, [1])[:, None]
    is_sensitivity = np.arange(len(magnitudes))[:, None] > 1
    return magnitudes + slack + SLACK * magnitudes[:1] * is_sensitivity


def _delayed(directions: Directions, task: Task, states: jax.Array) -> jax.Array:
    """The delayed columns at the step's points, given the state there."""
    system: HybridSystem = directions.problem.system
    if task.recalled is None:
        return jnp.zeros((directions.size, 0, len(POINTS)))
    known, is_inside = task.recalled
    sources = states[:, np.minimum(system.source_columns, system.state_size - 1)]  # No step outlasts a neutral delay.

    def values(_: object, first: jax.Array, series: jax.Array, lags: jax.Array, size: Scalar) -> jax.Array:
        fractions = POINTS[None] - (lags / size)[system.lag_of_each, None]
        return sampling.values_at(first, series, jnp.where(is_inside, fractions, 0))

    def with_own_step() -> jax.Array:
        own = directions.of(values, sources[..., 0], sampling.series_of_change(sources), task.lags, task.size)
        return jnp.where(is_inside[None], own, known)

    return jax.lax.cond(is_inside[:, -1].any(), with_own_step, lambda: known)


def _jacobian(system: HybridSystem, task: Task) -> Float[jax.Array, "state state"]:
    """That of the state's derivative, in the middle of the step."""
    state = task.state[VALUE]

    def slopes(change: jax.Array) -> jax.Array:
        delayed = jnp.zeros(0)
        if task.recalled is not None:
            sources = np.minimum(system.source_columns, system.state_size - 1)
            is_short = (task.lags[VALUE] < _SHORT_LAG * task.size[VALUE])[system.lag_of_each]
            known, is_inside = task.recalled.values[VALUE, :, MIDDLE], task.recalled.is_inside[:, MIDDLE]
            delayed = jnp.where(is_inside, state[sources] + is_short * change[sources], known)
        return system.completed(task.times[VALUE, MIDDLE], state + change, delayed, task.modes)[system.slope_columns]

    return finite_or_zero(jax.jacfwd(slopes)(jnp.zeros_like(state)))


def _preconditioner(scaled_jacobian: Float[jax.Array, "state state"]) -> Callable[[jax.Array], jax.Array]:
    """The inverse of I - A ⊗ hJ."""
    tables = _tables()
    size = len(scaled_jacobian)
    matrices = np.eye(size)[..., None] - scaled_jacobian[..., None] * tables.eigenvalues[None, None]
    is_fused = size <= MAX_FUSED_STATE
    inverses = _gauss_jordan(matrices) if is_fused else jnp.linalg.inv(matrices.transpose(2, 0, 1)).transpose(1, 2, 0)
    real = jnp.concatenate([inverses.real, inverses.real], axis=2)
    imaginary = jnp.concatenate([-inverses.imag, inverses.imag], axis=2)

    def precondition(residuals: jax.Array) -> jax.Array:
        parts = transformed(tables.into_pairs, residuals)
        partners = jnp.roll(parts, NODES // 2, axis=2)
        if is_fused:
            solved = fused_sum(real[None] * parts[:, None] + imaginary[None] * partners[:, None], [2])
        else:
            solved = jnp.einsum("ijk,djk->dik", real, parts) + jnp.einsum("ijk,djk->dik", imaginary, partners)
        return transformed(tables.from_pairs, solved)

    return precondition


def _gauss_jordan(matrices: AnyArray) -> jax.Array:
    """The inverses of matrices that lie along a last axis. Their complex shifts make pivoting unnecessary."""
    size = len(matrices)

    def eliminate(index: Scalar, matrices: jax.Array) -> jax.Array:
        is_pivot = (np.arange(size) == index)[:, None]
        row = jax.lax.dynamic_index_in_dim(matrices, index, 0, keepdims=False)
        column = jax.lax.dynamic_index_in_dim(matrices, index, 1, keepdims=False)
        row = jnp.where(is_pivot, 1, row) / jax.lax.dynamic_index_in_dim(row, index, 0)
        others = jnp.where(is_pivot[None], 0, matrices) - column[:, None] * row[None]
        return jnp.where(is_pivot[:, None], row[None], others)

    return 1 / matrices if size == 1 else jax.lax.fori_loop(0, size, eliminate, matrices)


@functools.cache
def _tables() -> _Tables:
    nodes = (2 * POINTS[1:] - 1).astype(np.longdouble)
    vandermonde = np.polynomial.chebyshev.chebvander(nodes, NODES - 1)
    inverse = chebyshev.interpolation(nodes)
    inverse = inverse + inverse @ (np.eye(NODES) - vandermonde @ inverse)  # Its rounding would add up over the steps.
    integrals = np.polynomial.chebyshev.chebint(inverse, lbnd=-1, scl=0.5)
    integration = (np.polynomial.chebyshev.chebvander(nodes, NODES) @ integrals).astype(float)

    eigenvalues, vectors = np.linalg.eig(integration)
    upper = eigenvalues.imag > 0
    from_pairs = np.concatenate([vectors[:, upper].real, -vectors[:, upper].imag], axis=1)
    return _Tables(integration, eigenvalues[upper], np.linalg.inv(from_pairs), from_pairs)
