"""Marching through windows whose lengths adapt to a tolerance, as one compiled loop.

A window is kept when the error made in it is small beside each derivative's own size there, no instability outruns it,
no pulse could hide in it, and no switch changes inside it.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from oscjax.core.arrays import EPS, TINY, finite_or_zero
from oscjax.equations.analysis.instrumented import evaluate_instrumented, switches_of
from oscjax.equations.analysis.system import System, error_controlled
from oscjax.solvers.ivp import events
from oscjax.solvers.ivp.state import (
    UNSOLVED,
    Aim,
    Front,
    Switching,
    Windows,
    orders_of,
    random_signs,
    row_width,
    rule_for,
)
from oscjax.solvers.ivp.step import growth, solve_window
from oscjax.solvers.ode.features import pulse_risk

MOST_STRAIN = 60.0  # A march stops after this many tries in a row at the shortest length or at one switch.


def march(system: System, front: Front, aim: Aim, capacity: int) -> tuple[Front, Any, jax.Array]:
    """Goes on until the aim's end, a dead end or `capacity` windows. Returns the front, the count, and their rows."""
    if front.switching:
        live = evaluate_instrumented(system, front.t, front.grid).modes[None]
        modes = jnp.where(jnp.isnan(front.switching.modes), finite_or_zero(live), front.switching.modes)
        front = front._replace(switching=front.switching._replace(modes=modes))

    def going(carry: tuple[Any, ...]) -> Any:
        front, count, _ = carry
        return (front.t != aim.end) & (front.strain < MOST_STRAIN) & (count < capacity)

    def step(carry: tuple[Any, ...]) -> tuple[Any, ...]:
        front, count, rows = carry
        front, kept, window = _attempt(system, front, aim)
        row = jnp.concatenate([jnp.ravel(part) for part in window])
        return front, count + kept, jax.lax.dynamic_update_index_in_dim(rows, row, count, 0)

    return jax.lax.while_loop(going, step, (front, np.uint32(0), jnp.zeros((capacity, row_width(system)))))


def _attempt(system: System, front: Front, aim: Aim) -> tuple[Front, Any, Windows]:
    """Tries one window. Returns the next front, whether the window is kept, and the window."""
    rule, orders, switching = rule_for(system), np.array(orders_of(system)), front.switching
    count, start, unknowns = rule.count, front.t, len(system.orders)
    shortest = jnp.maximum(aim.shortest, 8 * EPS * abs(start))
    left, length = aim.end - start, jnp.maximum(abs(front.h), shortest)
    end = jnp.where(abs(left) <= 1.1 * length, aim.end, start + jnp.sign(left) * length)
    if switching:
        end = jnp.where(jnp.isnan(switching.goal), end, switching.goal)
    h = end - start
    least = abs(h) <= 1.3 * shortest
    equation = events.held(system, *((switching.modes, switching.peaks) if switching else (np.zeros((1, 0)),)))

    def probes(data: jax.Array) -> jax.Array:
        if not switching:
            return front.probes
        jump = front.grid[0] - rule.values[-2, 0] @ data  # A later event leaves the old equation in force for longer.
        return front.probes.at[0].add((jump * (orders > 0))[:, None] * switching.delays[None])

    guess = jnp.concatenate([jnp.broadcast_to(front.grid[:1], (count, len(orders))), front.grid[1:]])
    signs = jax.lax.dynamic_index_in_dim(random_signs(guess.shape), front.tries % 61, keepdims=False).astype(float)
    window = solve_window(equation, rule, start, end, guess, probes, signs[:count], 50 if system.implicit else 10)

    # At the shortest length anything goes, a plain Euler step included, and the error estimate says what it cost.
    solved = window.solved & jnp.isfinite(abs(window.data).sum() + abs(window.errors[..., 0]).sum())
    columns = jnp.concatenate([window.data[..., None], window.errors], axis=2)
    euler = jnp.concatenate(
        [
            jnp.stack([guess, guess * (np.arange(len(guess)) < count)[:, None]], axis=2),
            jnp.pad(front.probes, ((count, 0), (0, 0), (0, 0))),
        ],
        axis=2,
    )
    columns = jnp.where(solved, columns, euler)
    grids = jnp.tensordot(rule.to_jets(h), columns, 1)  # [points, M + 1, U, data + error + probes]
    largest = abs(grids).max(axis=0)
    sizes, made = largest[..., 0], largest[..., 1]

    derivative = orders[None] - np.arange(len(sizes))[:, None]
    counted = np.pad(error_controlled(system.orders), ((0, 0), (0, len(orders) - unknowns)))
    scales = sizes + TINY
    if unknowns > 1:
        alike = (derivative[:, :, None, None] == derivative[None, None]) & counted[None, None]
        scales += aim.slack * jnp.max(jnp.where(alike, sizes[None, None], 0), axis=(2, 3))
    if switching:  # What is held still in a slide is rounding error, with no size of its own.
        scales += 1e-4 * switching.peaks * (switching.modes != switching.modes[:1]).any()
    excess = jnp.max(jnp.where(counted, made / scales, 0)) / aim.tol
    if switching:  # A solution may be far smoother than the gaps and the λs that decide its next event.
        excess = jnp.maximum(excess, jnp.max(made[0, unknowns:], initial=0) / (1e-7 + 1e4 * EPS * abs(end / h)))
        excess = jnp.maximum(excess, window.coarseness / 1e-4)
    rise = growth(system, window.slopes[:, :unknowns, :, :unknowns], h) / (0.5 * count)
    if window.signals.size:
        in_order = jnp.stack([window.signals[count:], window.signals[:count]], axis=1).reshape(2 * count, -1)
        rise = jnp.maximum(rise, pulse_risk(in_order).max())
    room = jnp.minimum(excess ** (-1 / count), 1 / jnp.maximum(rise, 0.1))
    good = solved & (room >= 1)
    factor = jnp.where(solved, jnp.clip(0.88 * room, 0.15, jnp.where(window.steps > 7, 1, 4)), 0.3)
    last = grids[-1] * (derivative >= 0)[..., None]
    kept = (good | least) & jnp.isfinite(abs(last[..., 0]).sum())
    # What has died away need not be followed, and what is forced through zero may stop there, as in y' = -sqrt(y).
    emptied = least & ~good & (jnp.sign(last[1, :, 0]) * jnp.sign(front.grid[1]) < 0)
    emptied = emptied[None] & (np.arange(len(last)) < 2)[:, None]
    dropped = jnp.where((abs(last[..., :1]) < TINY) | emptied[..., None], last[..., :1], 0)
    following = Front(
        t=end,
        h=h * factor,
        grid=last[..., 0] - dropped[..., 0],
        probes=last[1:, :, 2:] + (EPS / 2 * last[1:, :, :1] + dropped[1:]) * signs[count:],
        strain=jnp.where(least & ~good, front.strain + 1, jnp.where(good, 0.9, 1) * front.strain),
        tries=front.tries + 1,
        switching=None,
    )
    event: Any = -1.0
    if switching:
        found = events.first_event(system, switching.modes, rule, start, end, columns[..., 0], sizes, solved | least)
        found = found._replace(found=found.found & ((found.t - aim.end) * h <= 0))
        delays, crossing = events.delays(
            equation, found.index, end, last[..., 0], last[..., 2:], signs[0, 0], abs(front.h)
        )
        following, kept, ends = _switched(system, front, following, kept, found, delays, sizes, good, least)
        event = jnp.where(ends & crossing, found.index, -1.0)
    moved = {name: jnp.where(kept, getattr(following, name), getattr(front, name)) for name in ("t", "grid", "probes")}
    own = (derivative == 0)[:, :unknowns]
    errors = 2 * made + 1.5 * largest[..., 2:].max(axis=2)
    errors, sizes = (jnp.sum(jnp.where(own, part[:, :unknowns], 0), axis=0) for part in (errors, sizes))
    defect = abs(window.defect[:, :unknowns]).max(axis=1)
    modes, event = switching.modes if switching else np.zeros(0), jnp.where(solved, event, UNSOLVED)
    return following._replace(**moved), kept, Windows(start, end, columns[..., 0], errors, sizes, defect, modes, event)


def _switched(
    system: System,
    front: Front,
    following: Front,
    kept: Any,
    event: events.Event,
    delays: Any,
    sizes: Any,
    good: Any,
    least: Any,
) -> tuple[Front, Any, Any]:
    """The next front, whether the window is kept, and whether an event ends it, once the switches are searched."""
    now, start, end = front.switching, front.t, following.t
    h, (timed, jumps, kin) = end - start, switches_of(system)
    index = jnp.minimum(event.index, len(timed) - 1)
    sure = good | least | jnp.asarray(timed)[index] & (index == event.index)  # Else the window is too coarse to say.
    dips = (event.dip < 1 - 1e-6) & ~least & (abs(h) > 1e4 * EPS * abs(start))  # Rounded times fake a dip.
    leeway = 3e-8 * abs(front.h) * (event.index >= len(timed))  # A slide ends smoothly, so this costs its square.
    at_end = event.found & ~dips & (event.at_end | (abs(event.t - end) < leeway))
    inside = event.found & ~at_end & ~dips
    at_start, modes = inside & (abs(event.t - start) <= leeway), event.modes
    if events.slides_of(system):
        free = (now.modes[1:] == now.modes[:1]).all(axis=1)
        jump = jnp.asarray(jumps & ~timed)[index] & (index == event.index)
        slides = inside & jump & (modes[0, index] == now.before[index]) & free.any()
        slides &= abs(event.t - start) < 1e-9 * abs(h)
        own = (kin == jnp.asarray(kin)[index])[None]  # Switches that set out together are settled one by one.
        side = (np.arange(len(modes)) == 1 + jnp.argmax(free))[:, None]
        at_start |= slides
        modes = jnp.where(jnp.where(slides, own & side, own | ~(at_start & jump)), modes, now.modes)
    goal = jnp.where(dips, start + event.dip * h, event.t)
    cut = ((inside & ~at_start) | dips) & (sure | (abs(goal - start) < abs(following.h)))
    at_start &= sure
    kept = kept & ~inside & ~dips
    ends = kept & at_end
    changes = ends | at_start
    switching = Switching(
        modes=jnp.where(changes, modes, now.modes),
        before=jnp.where(kept | (changes & (modes[0] != now.modes[0])), now.modes[0], now.before),
        delays=jnp.where(kept, jnp.where(ends, delays, 0), now.delays),
        goal=jnp.where(cut, goal, jnp.nan),
        peaks=jnp.where(kept | (at_start & good), jnp.maximum(now.peaks, sizes), now.peaks),
    )
    resumed = (cut & sure) | at_start | (kept & ~jnp.isnan(now.goal) & (abs(following.h) > abs(h)))
    h = jnp.where(resumed, jnp.maximum(abs(front.h), abs(following.h) * kept), following.h)  # An event costs no length.
    brief = abs(end - start) < 1e-9 * abs(h)
    strain = jnp.where(
        kept & ~brief, following.strain, jnp.maximum(following.strain, front.strain + 0.25 * (changes | cut))
    )
    return following._replace(h=h, strain=strain, switching=switching), kept, ends
