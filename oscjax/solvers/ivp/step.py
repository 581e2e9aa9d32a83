"""Solving the equations in one window, with estimates of the error made there and of the error carried through.

The error made is the linearised equation's response to the residual at the check points. The error carried is sampled
by *probes*: perturbations of the state that follow the linearised equation, and that take up each window's rounding and
end error, with random signs in all but the first. Their size therefore counts growth along the trajectory.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from oscjax.core.arrays import EPS, TINY, finite_or_zero
from oscjax.equations.analysis.instrumented import Instrumented
from oscjax.equations.analysis.jacobians import state_matrices
from oscjax.equations.analysis.system import System
from oscjax.solvers.ode.collocation import Rule
from oscjax.solvers.ode.residuals import CONVERGED_ROUNDOFFS, PERTURBATIONS, Equation, linearize_at, node_times


class Window(NamedTuple):
    """A solved window.

    Attributes:
        data: `[K + M, U]`.
        solved: Whether Newton's method converged, in `steps`.
        errors: `[K + M, U, 1 + PERTURBATIONS]`: as data, the error made here, then each probe.
        defect: `[K, U]`: the residuals at the check points.
        slopes: `[K, U, M + 1, U]`: the residuals' derivatives at the nodes.
        signals: `[2K, signals]`: at the nodes, then at the check points.
        coarseness: The largest error of a polynomial through a switch's gap at the nodes, against the gap's size.
    """

    data: Any
    solved: Any
    steps: Any
    errors: Any
    defect: Any
    slopes: Any
    signals: Any
    coarseness: Any


def contract(a: Any, b: Any, axis: int) -> jax.Array:
    """The sum of a * b along an axis. XLA fuses this with its neighbours, as it does not a matrix product."""
    return jnp.sum(a * b, axis=axis)


def solve_window(
    equation: Equation,
    rule: Rule,
    start: Any,
    end: Any,
    guess: jax.Array,
    probes: Callable[[jax.Array], jax.Array],
    signs: jax.Array,
    most: int,
) -> Window:
    """Newton's method from the data `guess`, for at most `most` steps.

    `probes(data)` gives those at the start, `[M, U, PERTURBATIONS]`, and `signs` is `[K, U, PERTURBATIONS]`.
    """
    count, unknowns = rule.count, guess.shape[1]
    lift, (t, slip) = rule.to_jets(end - start)[:-2], node_times(rule, start, end)

    def coarse(reading: Instrumented) -> jax.Array:
        gaps = reading.event_values
        misses = abs(gaps[count:] - contract(rule.values[count:-2, 0, :count, None], gaps[None, :count], 1))
        return jnp.max(
            finite_or_zero(misses / (abs(gaps) + 1e8 * EPS * reading.event_roundoff).max(axis=0, keepdims=True)),
            initial=0,
        )

    def step(window: Window) -> Window:
        data = window.data
        parts = lift[..., None] * data[None, None]
        grids = parts.sum(axis=2)
        reading, slopes = jax.vmap(functools.partial(linearize_at, equation))(
            t, slip, grids, abs(parts).sum(axis=2) + TINY
        )
        residuals, noise, signals, slopes = (
            reading.residual,
            EPS * reading.roundoff,
            reading.pulse_arguments,
            slopes[:count],
        )
        jacobian = contract(slopes[:, :, :, None], lift[:count, None, :, :, None], 2)  # [K, U, K + M, U]
        misses = residuals[:count]
        defect = residuals[count:] - contract(rule.values[count:-2, 0, :count, None], misses[None], 1)
        made = defect - jnp.clip(defect, -4 * noise[count:], 4 * noise[count:])
        lasting = contract(rule.projection[:, :, None], defect[None], 1)[..., None]
        drift = EPS * contract(slopes[:, :, 0], data[:count, None], 2)[..., None]
        first = np.arange(PERTURBATIONS)[None, None] == 0
        taken = jnp.where(first, lasting + drift, lasting * signs[:1] + 0.5 * noise[:count, :, None] * signs)
        entering = probes(data)
        carried = jacobian[:, :, count:].reshape(count, unknowns, -1) @ entering.reshape(-1, PERTURBATIONS)
        right = jnp.concatenate([misses[..., None], made[..., None], carried + taken], axis=2)
        moves = -solve(jacobian[:, :, :count], right, noise[:count])
        moves = jnp.concatenate([moves, jnp.pad(entering, ((0, 0), (0, 0), (2, 0)))])
        worst = jnp.max(abs(misses) - CONVERGED_ROUNDOFFS * noise[:count])
        steps = jnp.where(jnp.isfinite(worst), window.steps + 1, most)
        return Window(data + moves[..., 0], worst <= 0, steps, moves[..., 1:], defect, slopes, signals, coarse(reading))

    signals = jax.eval_shape(equation, start, guess[count - 1 :]).pulse_arguments
    shapes = ((*guess.shape, 1 + PERTURBATIONS), (count, unknowns), (count, unknowns, lift.shape[1], unknowns))
    blanks = (np.zeros(shape) for shape in (*shapes, (2 * count, len(signals)), ()))
    first = Window(guess, np.False_, np.int32(0), *blanks)
    return jax.lax.while_loop(lambda window: ~window.solved & (window.steps < most), step, first)


def solve(matrix: jax.Array, right: jax.Array, noise: jax.Array) -> jax.Array:
    """Solves a `[K, U, K, U]` system for each column of `right`. Factoring them side by side spares compiling pivots.

    Each equation is weighted by its rounding error `noise`, so that a large unknown's does not spill into a small one.
    """
    size, scales = noise.size, abs(matrix).max(axis=(2, 3))
    if noise.shape[1] > 1:
        sizes = (noise / scales).max(axis=0, keepdims=True)
        scales *= jnp.fmax(sizes / sizes.max(), 1e-6)  # Enough to choose pivots, and harmless if misjudged.
    rows = jnp.concatenate([matrix.reshape(size, size), right.reshape(size, -1)], axis=1) / scales.reshape(size, 1)
    factors = jax.lax.linalg.lu(rows)[0]
    return jax.lax.linalg.triangular_solve(factors[:, :size], factors[:, size:], left_side=True).reshape(right.shape)


def growth(system: System, slopes: jax.Array, h: Any) -> jax.Array:
    """By how many powers of e the fastest mode would grow in a window, judged at three nodes.

    A long window damps a fast mode whichever its sign, so that an instability which starts below the tolerance would go
    unseen.
    """
    third = len(slopes) // 3
    rates = h * state_matrices(system, slopes[len(slopes) - 1 - 2 * third :: third])
    size = rates.shape[1]
    if size == 1:
        return rates.max()
    halvings = jnp.clip(jnp.ceil(2 * jnp.log2(size * abs(rates).max())), 0, 200)

    def square(search: tuple[Any, Any]) -> tuple[Any, Any]:  # exp(rates) - 1, by scaling and squaring.
        left, change = search
        squared = change @ change if size > 8 else contract(change[..., None], change[:, None], 2)
        return left - 1, jnp.clip(2 * change + squared, -1e150, 1e150)

    change = jax.lax.while_loop(lambda search: search[0] > 0, square, (halvings, rates * jnp.exp2(-halvings)))[1]
    return jnp.log1p(jnp.max(abs(change) * np.eye(size)[None]))
