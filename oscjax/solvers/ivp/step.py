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

from oscjax.solvers.ode.collocation import Rule
from oscjax.equations.analysis.instrumented import EPS
from oscjax.equations.analysis.instrumented import TINY
from oscjax.equations.analysis.instrumented import Reading
from oscjax.equations.analysis.instrumented import finite
from oscjax.equations.analysis.system import System
from oscjax.equations.analysis.system import highest_in_each
from oscjax.equations.analysis.system import one_each

PROBES = 6
SETTLED = 1e4  # Newton's method takes its last step from residuals within this many times their rounding error.

Equation = Callable[..., Reading]  # Of t, a grid and, optionally, its sizes.


class Window(NamedTuple):
    """A solved window.

    Attributes:
        data: `[K + M, U]`.
        solved: Whether Newton's method converged, in `steps`.
        errors: `[K + M, U, 1 + PROBES]`: as data, the error made here, then each probe.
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


def times(rule: Rule, start: Any, end: Any) -> tuple[Any, Any]:
    """The nodes and check points of a window, and how far rounding has left each short of its place."""
    offsets = (end - start) * rule.points[:-2]
    t = start + offsets
    return t, (start - t) + offsets


def sample(equation: Equation, t: Any, slip: Any, grid: Any, sizes: Any) -> tuple[Reading, jax.Array]:
    """The reading at t + slip, and its residuals' slopes by the grid, `[U, M + 1, U]`."""
    by_time, slopes = jax.jacfwd(lambda t, grid: equation(t, grid).residual, (0, 1))(t, grid)
    reading = equation(t, grid, sizes)
    return reading._replace(residual=reading.residual + finite(by_time * slip)), finite(slopes)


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

    `probes(data)` gives those at the start, `[M, U, PROBES]`, and `signs` is `[K, U, PROBES]`.
    """
    count, unknowns = rule.count, guess.shape[1]
    lift, (t, slip) = rule.lift(end - start)[:-2], times(rule, start, end)

    def coarse(reading: Reading) -> jax.Array:
        gaps = reading.gaps
        misses = abs(gaps[count:] - contract(rule.values[count:-2, 0, :count, None], gaps[None, :count], 1))
        return jnp.max(finite(misses / (abs(gaps) + 1e8 * EPS * reading.blur).max(axis=0, keepdims=True)), initial=0)

    def step(window: Window) -> Window:
        data = window.data
        parts = lift[..., None] * data[None, None]
        grids = parts.sum(axis=2)
        reading, slopes = jax.vmap(functools.partial(sample, equation))(t, slip, grids, abs(parts).sum(axis=2) + TINY)
        residuals, noise, signals, slopes = reading.residual, EPS * reading.noise, reading.signals, slopes[:count]
        jacobian = contract(slopes[:, :, :, None], lift[:count, None, :, :, None], 2)  # [K, U, K + M, U]
        misses = residuals[:count]
        defect = residuals[count:] - contract(rule.values[count:-2, 0, :count, None], misses[None], 1)
        made = defect - jnp.clip(defect, -4 * noise[count:], 4 * noise[count:])
        lasting = contract(rule.projection[:, :, None], defect[None], 1)[..., None]
        drift = EPS * contract(slopes[:, :, 0], data[:count, None], 2)[..., None]
        first = np.arange(PROBES)[None, None] == 0
        taken = jnp.where(first, lasting + drift, lasting * signs[:1] + 0.5 * noise[:count, :, None] * signs)
        entering = probes(data)
        carried = jacobian[:, :, count:].reshape(count, unknowns, -1) @ entering.reshape(-1, PROBES)
        right = jnp.concatenate([misses[..., None], made[..., None], carried + taken], axis=2)
        moves = -solve(jacobian[:, :, :count], right, noise[:count])
        moves = jnp.concatenate([moves, jnp.pad(entering, ((0, 0), (0, 0), (2, 0)))])
        worst = jnp.max(abs(misses) - SETTLED * noise[:count])
        steps = jnp.where(jnp.isfinite(worst), window.steps + 1, most)
        return Window(data + moves[..., 0], worst <= 0, steps, moves[..., 1:], defect, slopes, signals, coarse(reading))

    signals = jax.eval_shape(equation, start, guess[count - 1 :]).signals
    shapes = ((*guess.shape, 1 + PROBES), (count, unknowns), (count, unknowns, lift.shape[1], unknowns))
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


def rate_matrices(system: System, slopes: Any) -> Any:
    """`[points, M U, M U]`: from slopes, the linearised first-order system for rows 1 to M of the grid."""
    xp = np if isinstance(slopes, np.ndarray) else jnp
    points, unknowns, rows, _ = slopes.shape
    size, uses = (rows - 1) * unknowns, highest_in_each(system)
    lower = slopes[:, :, 1:].reshape(points, unknowns, size)
    if one_each(uses):
        top = lower / slopes[:, :, 0].sum(axis=2, keepdims=True)
        top = top if list(uses) == sorted(uses) else top[:, np.argsort(np.ravel(uses))]
    else:
        top = xp.linalg.solve(slopes[:, :, 0], lower)
    return (
        xp.pad(xp.where(xp.isfinite(top), -top, 0), ((0, 0), (0, size - unknowns), (0, 0)))
        + np.eye(size, k=-unknowns)[None]
    )


def growth(system: System, slopes: jax.Array, h: Any) -> jax.Array:
    """By how many powers of e the fastest mode would grow in a window, judged at three nodes.

    A long window damps a fast mode whichever its sign, so that an instability which starts below the tolerance would go
    unseen.
    """
    third = len(slopes) // 3
    rates = h * rate_matrices(system, slopes[len(slopes) - 1 - 2 * third :: third])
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


def leap(signals: Any) -> Any:
    """`[signals]`: the largest change between neighbouring points, along the first axis, against the size there.

    Above 1, a pulse could lie unseen between two points.
    """
    xp = np if isinstance(signals, np.ndarray) else jnp
    sizes = abs(signals)
    leaps = abs(signals[1:] - signals[:-1]) / (4 + 2 * xp.minimum(sizes[1:], sizes[:-1]))
    return xp.where(xp.isfinite(leaps), leaps, 0).max(axis=0)
