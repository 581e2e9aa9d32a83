"""Finding where a switch changes its mode, and sliding along one that the solution cannot leave.

Where both sides of a jump push the solution back to it, as dry friction does at rest, the equation is Filippov's blend
(1 - λ) F_a + λ F_b of the two sides, and λ is one more unknown, which keeps the gap at zero. Several slides add their
parts λ (F_b - F_a). The march's *modes* are therefore `[1 + slides, switches]`: side a, then each slide's side b,
which is the same as a while that slide is not in use.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from oscjax.core.arrays import EPS, finite_or_zero
from oscjax.equations.analysis.instrumented import Instrumented, evaluate_instrumented, switches_of
from oscjax.equations.analysis.system import System
from oscjax.numerics import chebyshev
from oscjax.solvers.ode.collocation import Rule
from oscjax.solvers.ode.features import first_hidden_root
from oscjax.solvers.ode.residuals import Equation

_NEAR = 2e-14  # An event within this fraction of a window's end is at its end.
_HAIR = 1e-6  # How far past its end a window is searched: the next one could miss what begins at its very start.


class Event(NamedTuple):
    """The first change of mode in a window, if `found`: that of switch `index`, at `t`, to `modes`.

    `t` is the window's start if the switch was never clearly in its old mode. `dip` is the fraction of the window at
    which a gap may touch zero between two samples, or 1. `at_end` says whether `t` is as good as the window's end.
    """

    found: Any
    t: Any
    index: Any
    modes: Any
    dip: Any
    at_end: Any


def slides_of(system: System) -> int:
    """How many slides there can be at once: one for each jump that depends on the unknowns, up to their number."""
    switches = switches_of(system)
    return min(len(set(switches.event_group[switches.is_jump & ~switches.time_only])), len(system.orders))


def held(system: System, modes: Any, peaks: Any = 0.0) -> Equation:
    """The equation with its switches held. Its grids end with a λ for each possible slide.

    What a slide holds still has no size of its own, so its rounding error is judged by the grid's `peaks` so far.
    """
    slides = slides_of(system)

    def plain(t: Any, grid: Any, sizes: Any = None) -> Instrumented:
        return evaluate_instrumented(system, t, grid, sizes, modes[0])

    def blended(t: Any, grid: Any, sizes: Any = None) -> Instrumented:
        apart, shares = modes[1:] != modes[:1], grid[0, -slides:]
        sliding, index = apart.any(axis=1), jnp.argmax(apart, axis=1)
        sizes = None if sizes is None else sizes + 1e-4 * sliding.any() * peaks
        sides = jax.vmap(lambda side: evaluate_instrumented(system, t, grid, sizes, side))(modes)
        a = Instrumented(*(part[0] for part in sides))
        steps = jnp.where(sliding[:, None], sides.residual[1:] - a.residual[None], 0)
        noise = a.roundoff + (abs(steps) + jnp.where(sliding[:, None], sides.roundoff[1:], 0)).sum(axis=0)
        gaps = a.event_values[index] + 1e-150 * (
            shares - 0.5
        )  # Fixes λ where the sides agree, as in sign(y)*sqrt(abs(y)).
        return a._replace(
            residual=jnp.append(a.residual + (shares[:, None] * steps).sum(axis=0), jnp.where(sliding, gaps, shares)),
            roundoff=jnp.append(noise, jnp.where(sliding, a.event_roundoff[index], 1)),
            event_roundoff=jnp.where(apart.any(axis=0), jnp.inf, a.event_roundoff),
        )

    return blended if slides else plain


def first_event(
    system: System, modes: Any, rule: Rule, start: Any, end: Any, data: Any, sizes: Any, trusted: Any
) -> Event:
    """Searches a window, and a hair beyond, to the last bit. Unless `data` is `trusted`, only timed switches count."""
    h, (timed, jumps, _), slides = end - start, switches_of(system), slides_of(system)
    series = jnp.einsum("mdc,mc,cu->dmu", rule.series, rule.scales(h), data)
    fractions = np.append(np.sort(rule.points)[:-2], [1, 1 + _HAIR])
    each = modes[1:] != modes[:1]
    apart, last = each.any(axis=0), len(system.orders)

    def grid_at(t: Any) -> jax.Array:
        return jnp.tensordot(chebyshev.basis(2 * (t - start) / h - 1, len(series)), series, 1)

    def look(t: Any) -> tuple[Any, Any, Any]:
        """Which switches have clearly changed, which clearly not, and the gaps. Then each λ, for leaving 0 to 1."""
        grid = grid_at(t)
        reading = evaluate_instrumented(system, t, grid, sizes, modes[0])
        same, margin = (
            reading.modes == modes[0],
            abs(reading.event_values) - 4 * EPS * finite_or_zero(reading.event_roundoff),
        )
        room = jnp.where(each.any(axis=1) & trusted, grid[0, last:] * (1 - grid[0, last:]) + 1e-10, 1)
        watched = ~apart & (timed | (trusted & (jumps | ~apart.any())))  # A kink may lie all along a slide.
        return (
            jnp.append(~same & (margin >= 0) & watched, room < 0),
            jnp.append((same & (margin > 0)) | timed, np.ones(slides, bool)),
            jnp.append(jnp.where(watched, reading.event_values, 1), room),
        )

    def narrow(search: tuple[Any, ...]) -> tuple[Any, ...]:
        passes, low, high, _, suspects, _, dip, stayed = search
        edge = jnp.where(passes == 0, just, high)
        t = jnp.where(fractions > 1, high, jnp.where(fractions == 1, edge, low + (edge - low) * fractions))
        changed, same, gaps = jax.vmap(look)(t)
        # The search closes in on the edge of what is clear, where rounding could undo what it has already seen.
        changed = suspects[None] & (changed | ((passes > 0) & (t == high)[:, None]))
        seen = changed.any(axis=1) & (t != low)
        first = jnp.maximum(jnp.argmax(seen), 1)
        index = jnp.argmax(changed[first])
        share = finite_or_zero(gaps[first - 1, index] / (gaps[first - 1, index] - gaps[first, index]) - 1)
        before = ~seen.any() | (jnp.arange(len(t)) < first)
        usable = before[:, None] & (same | (fractions > 0)[:, None])  # A gap that has just been crossed starts at zero.
        dip = jnp.where(passes == 0, first_hidden_root(fractions, gaps, usable).min(), dip)
        stayed |= (same & before[:, None]).any(axis=0)
        return passes + 1, t[first - 1], t[first], seen.any(), changed[first], jnp.clip(share, -1, 0), dip, stayed

    def wide(search: tuple[Any, ...]) -> Any:
        passes, low, high, found, *_ = search
        divisible = (jnp.nextafter(low, high) != high) & (abs(high - low) > 1e-19 * abs(h))
        return (passes == 0) | (found & (passes < 16) & divisible)

    just, beyond = (jnp.nextafter(end + share * h, h * jnp.inf) for share in (_NEAR, _HAIR))
    everything = np.ones(len(timed) + slides, bool)
    search = (0, start, beyond, True, everything, 0.0, 1.0, ~everything)
    _, low, high, found, changed, share, dip, stayed = jax.lax.while_loop(wide, narrow, search)
    grid, index = grid_at(high), jnp.argmax(changed)
    live, final = (
        evaluate_instrumented(system, high, grid, sizes),
        evaluate_instrumented(system, end, grid_at(end), sizes, modes[0]),
    )
    clear = (abs(live.event_values) >= 4 * EPS * finite_or_zero(live.event_roundoff)) | (
        jnp.arange(len(timed)) == index
    )
    new = jnp.where((apart | ~clear | ~(timed | trusted))[None], modes, live.modes[None])
    if slides:
        slide = jnp.maximum(index - len(timed), 0)
        side = jnp.where(grid[0, last + slide] < 0.5, new[0], new[1 + slide])
        new = jnp.where((each[slide] & (index >= len(timed)))[None], side[None], new)
    t = high + share * (high - low)
    t = jnp.where(stayed[index] & (abs(t - start) > 1e-18 * abs(h)), t, start)
    touching = jnp.append(
        abs(final.event_values) <= 8 * EPS * finite_or_zero(final.event_roundoff), np.zeros(slides, bool)
    )[index]
    near = abs(t - end) <= jnp.where(touching, _HAIR, _NEAR) * abs(h)
    return Event(found, t, index, new, dip, near | ((t - end) * (just - t) >= 0))


def delays(equation: Equation, index: Any, t: Any, grid: Any, probes: Any, signs: Any, most: Any) -> tuple[Any, Any]:
    """How much later the event at `t` comes for each of `probes`, `[M + 1, U, PROBES]`, and if it is a crossing."""

    def gap(t: Any, grid: Any) -> jax.Array:
        return jnp.append(equation(t, grid).event_values, 1.0).at[index].get(mode="clip")

    value, (by_time, by_grid) = jax.value_and_grad(gap, (0, 1))(t, grid)
    speed = by_time + jnp.sum(finite_or_zero(by_grid[1:]) * grid[:-1])
    crossing = abs(value) < 1e-6 * abs(speed) * most
    late = -(value + jnp.tensordot(finite_or_zero(by_grid), probes, 2)) / speed
    late += EPS / 16 * t * signs  # The time of a switch is itself a rounded number.
    return jnp.where(crossing, jnp.clip(late, -most, most), 0), crossing
