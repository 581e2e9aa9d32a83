"""The steps so far: their polynomials a delay ago, and the *breakpoints* at which delays repeat their kinks.

A kink's *order* is that of the lowest derivative which jumps. One lag later it recurs with the next higher order, or
with the same if a highest derivative is delayed (Bellen and Zennaro, 2003, chapter 2). Each recurrence ends a step.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int

from oscjax.core.arrays import EPS, AnyArray, Integer, Scalar
from oscjax.equations.analysis.hybrid import HybridSystem
from oscjax.numerics import chebyshev
from oscjax.solvers.ivp.hybrid.directions import VALUE, Directions
from oscjax.solvers.ivp.hybrid.sampling import NODES, POINTS
from oscjax.solvers.ivp.hybrid.statement import Facts

SMOOTH = float(NODES)  # The order of no kink: a step's polynomials cannot feel a higher one.

_MAX_RECURRENCES = 1000  # Of one kink. With many lags, those of higher orders are left to the error control.
_SAME_TIME_ROUNDINGS = 32  # Times that differ by fewer roundings are one, as sums of the same lags in any order are.


class Past(NamedTuple):
    """Room for a fixed number of steps. One that only changes the state or the modes has the length zero.

    Attributes:
        edges: The start of each step, and the end of the last.
        kinks: The order of the kink at each edge.
        series: The Chebyshev coefficients of the `Facts.kept` columns.
        notes: Each unknown's error, then the defect at the start, and then whether each event ends the step.
    """

    edges: Float[AnyArray, "steps+1 directions"]
    kinks: Float[AnyArray, " steps+1"]
    series: Float[AnyArray, "steps directions kept terms"]
    notes: Float[AnyArray, "steps unknowns+1+events"]


class Breakpoint(NamedTuple):
    """The next one after a time.

    Attributes:
        t: Its time, which is infinite if there is none.
        sources: For each lag, the first edge whose kink may be yet to recur.
        kink: The lowest order of those that recur at the present time.
    """

    t: Float[jax.Array, " directions"]
    sources: Int[jax.Array, " lags"]
    kink: Scalar


class Recalled(NamedTuple):
    """The delayed columns at a step's points, and which of them lie in the step itself, and so are not yet known."""

    values: Float[jax.Array, "directions delayed points"]
    is_inside: Bool[jax.Array, "delayed points"]


def empty_past(system: HybridSystem, facts: Facts, directions: int, capacity: int, xp: object = jnp) -> Past:
    zeros = xp.zeros  # type: ignore[attr-defined]
    return Past(
        edges=zeros((capacity + 1, directions)),
        kinks=zeros(capacity + 1),
        series=zeros((capacity, directions, len(facts.kept), len(POINTS))),
        notes=zeros((capacity, len(system.orders) + 1 + facts.events)),
    )


def time_resolution(t: Scalar, lags: Float[AnyArray, " lags"]) -> Float[jax.Array, " lags"]:
    """Within this, a time that was found by adding each lag counts as t."""
    return _SAME_TIME_ROUNDINGS * EPS * (abs(t) + lags)


def next_breakpoint(
    facts: Facts, past: Past, count: Integer, t: Scalar, kink: Scalar, lags: jax.Array, sources: jax.Array
) -> Breakpoint:
    """For a march at the edge `count`, at the time t, where it has a `kink` of its own. `lags` has directions."""
    untracked = _first_untracked_order(len(facts.is_neutral))
    reached = t + time_resolution(t, lags[VALUE])

    def order_after_lag(kinks: AnyArray) -> jax.Array:
        return jnp.where(facts.is_neutral, jnp.maximum(kinks, 1), kinks + 1)

    def is_behind(sources: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Which sources have recurred, and which are to be passed over."""
        has_recurred = (sources < count) & (past.edges[sources, VALUE] + lags[VALUE] <= reached)
        return has_recurred, has_recurred | ((sources < count) & (order_after_lag(past.kinks[sources]) >= untracked))

    def advance(carry: tuple[jax.Array, Scalar]) -> tuple[jax.Array, Scalar]:
        sources, kink = carry
        has_recurred, moves = is_behind(sources)
        orders = order_after_lag(past.kinks[sources])
        recurring = jnp.where(has_recurred & (orders < untracked), orders, SMOOTH)
        return sources + moves, jnp.minimum(kink, recurring.min())

    sources, kink = jax.lax.while_loop(lambda carry: is_behind(carry[0])[1].any(), advance, (sources, kink))
    times = past.edges[sources].T + lags
    orders = order_after_lag(jnp.where(sources == count, kink, past.kinks[sources]))
    ahead = jnp.where((orders < untracked) & (times[VALUE] > reached), times[VALUE], np.inf)
    first = jnp.argmin(ahead)
    return Breakpoint(jnp.where(jnp.isfinite(ahead[first]), times[:, first], np.inf), sources, kink)


def recalled(
    directions: Directions,
    system: HybridSystem,
    facts: Facts,
    past: Past,
    count: Integer,
    times: Float[jax.Array, "directions points"],
    lags: Float[jax.Array, "directions lags"],
    in_history: Bool[jax.Array, " lags"],
) -> Recalled:
    """The delayed columns at the `times` of the step that follows the edge `count`."""
    now = times[VALUE]
    # A step that ends at a breakpoint takes its limits from within, so its ends are looked up a little inside.
    inset = jnp.minimum(2 * time_resolution(now[-1], lags[VALUE]), (now[-1] - now[0]) / 4)
    sought = now[None] - lags[VALUE][:, None] + inset[:, None] * np.where(POINTS < 1, 1, -1)[None]
    rows = _last_edge_before(past.edges[:, VALUE], count, sought)

    lag = system.lag_of_each
    stored = np.array([facts.kept.tolist().index(column) for column in system.source_columns])
    series = jnp.moveaxis(past.series[rows[lag], :, stored[:, None]], (2, 3), (0, 1))
    low, high = (jnp.moveaxis(past.edges[rows + end], -1, 0) for end in (0, 1))

    def values(
        _: object, times: jax.Array, lags: jax.Array, low: jax.Array, high: jax.Array, series: jax.Array
    ) -> jax.Array:
        x = 2 * (times[None] - lags[:, None] - low) / jnp.where(high > low, high - low, 1) - 1
        return chebyshev.series(series, jnp.where(abs(x) < 2, x, 0)[lag])

    is_inside = (sought >= now[0]) & ~in_history[:, None]
    is_known = ~is_inside & ~in_history[:, None]
    return Recalled(
        jnp.where(is_known[lag][None], directions.of(values, times, lags, low, high, series), 0), is_inside[lag]
    )


def _last_edge_before(edges: Float[jax.Array, " steps+1"], count: Integer, times: jax.Array) -> jax.Array:
    """By bisection among the first `count` edges."""

    def halve(carry: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        low, width = carry
        half = width // 2
        return jnp.where(edges[low + half] <= times, low + half, low), width - half

    return jax.lax.while_loop(lambda carry: carry[1] > 1, halve, (jnp.zeros(times.shape, np.int32), count))[0]


def _first_untracked_order(lags: int) -> int:
    """Up to order q, a kink has C(q + lags, lags) recurrences."""
    return max([2] + [order + 1 for order in range(NODES) if math.comb(order + lags, lags) <= _MAX_RECURRENCES])
