"""What a march remembers of its watched functions: which side each is on, and how closely its events follow.

An event leaves its function at zero, so the side on which it goes on is that of its slope. That is how a ball which
bounces is told from one that passes through. If the slope vanishes too it keeps its side, and its events accumulate.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float

from oscjax.core.arrays import AnyArray, Flag, Scalar
from oscjax.equations.analysis.hybrid import HybridSystem
from oscjax.equations.analysis.instrumented import switches_of
from oscjax.solvers.ivp.hybrid.crossings import Sampled
from oscjax.solvers.ivp.hybrid.sampling import NODES, TO_SLOPES, largest, transformed

_WELL_CLEAR = 100.0  # Times its noise. A function that was this far from zero, and now is at zero, has jumped there.
_BLUR = 4.0  # Times its noise: how far from zero a crossing may leave a function.
_SLOPE_NOISE = NODES**2  # Markov's inequality: so much steeper than its size a polynomial can be.

# Events accumulate if so many in a row are crowded: either their function has hardly left zero since the last, or
# their gaps are shrinking and below this fraction of the time so far.
_MAX_CROWDED = 8
_CROWDED_GAP = 1e-6
_STUCK_NOISES = 1e3


class Watch(NamedTuple):
    """An entry for each watched function, as a real number.

    Attributes:
        side: For a trigger, its sign, or 0 while that has never been clear.
        has_crossed: Whether it has just crossed zero.
        was_clear: Whether it was well clear of zero at the end of the last step.
        blur: If not, the noise that it had there. A shorter step has less, but starts no nearer to zero.
        peak: Its largest magnitude since its last event.
        last_time: The time of that event.
        last_gap: The time between that and the one before.
        crowded: How many of its events in a row have been crowded.
    """

    side: Float[AnyArray, " watched"]
    has_crossed: Float[AnyArray, " watched"]
    was_clear: Float[AnyArray, " watched"]
    blur: Float[AnyArray, " watched"]
    peak: Float[AnyArray, " watched"]
    last_time: Float[AnyArray, " watched"]
    last_gap: Float[AnyArray, " watched"]
    crowded: Float[AnyArray, " watched"]


class Kinds(NamedTuple):
    """Which watched functions are of each kind. One that `acts` resets, stops, or makes the equation jump."""

    is_trigger: Bool[np.ndarray, " watched"]
    is_impulse: Bool[np.ndarray, " watched"]
    is_inequality: Bool[np.ndarray, " watched"]
    is_strict: Bool[np.ndarray, " watched"]
    stops: Bool[np.ndarray, " watched"]
    acts: Bool[np.ndarray, " watched"]
    group: np.ndarray


class Start(NamedTuple):
    """The watched functions at the start of a step.

    Attributes:
        sides: The sign of each value while nothing changes.
        fires: The triggers that fire at once, since a jump has made their relation hold.
        is_away: Those that are clear of zero, or clearly leave it.
    """

    sides: Float[jax.Array, " watched"]
    fires: Bool[jax.Array, " watched"]
    is_away: Bool[jax.Array, " watched"]


def kinds_of(system: HybridSystem) -> Kinds:
    switches = switches_of(system)
    triggers = system.triggers

    def of_triggers(flags: list[bool]) -> np.ndarray:
        return np.array(flags + [False] * len(switches.is_jump), bool)

    return Kinds(
        is_trigger=of_triggers([True] * len(triggers)),
        is_impulse=of_triggers([trigger.event is None for trigger in triggers]),
        is_inequality=of_triggers([trigger.relation != "=" for trigger in triggers]),
        is_strict=of_triggers([trigger.relation == ">" for trigger in triggers]),
        stops=of_triggers([trigger.action == "stop" for trigger in triggers]),
        acts=np.array([trigger.action != "record" for trigger in triggers] + switches.is_jump.tolist(), bool),
        group=np.array([trigger.group for trigger in triggers] + [-1] * len(switches.is_jump), np.int32),
    )


def first_watch(kinds: Kinds) -> Watch:
    """The initial values hold just before an impulse at the start, but after any event there."""
    zeros = np.zeros(len(kinds.group))
    return Watch(*[zeros] * len(Watch._fields))._replace(was_clear=zeros + kinds.is_impulse)


def at_start(kinds: Kinds, watch: Watch, sampled: Sampled) -> Start:
    values = sampled.values
    first = values[:, 0]
    is_clear = abs(values) > sampled.noise[:, None]
    slope = transformed(TO_SLOPES[:1], values - values[:, :1])[:, 0]
    has_slope = abs(slope) > _SLOPE_NOISE * sampled.noise
    first_clear = jnp.take_along_axis(values * is_clear, jnp.argmax(is_clear, axis=1)[:, None], axis=1)[:, 0]

    after_crossing = jnp.where(has_slope, jnp.sign(slope), -watch.side)
    never_clear = jnp.where(kinds.is_inequality, -1, jnp.sign(jnp.where(has_slope, slope, first_clear)))
    at_zero = jnp.where(watch.has_crossed > 0, after_crossing, jnp.where(watch.side == 0, never_clear, watch.side))
    sides = jnp.where(is_clear[:, 0], jnp.sign(first), at_zero)

    lands = (watch.was_clear > 0) & ~is_clear[:, 0] & ~kinds.is_strict
    holds = lands | (is_clear[:, 0] & (first > 0))
    fires = kinds.is_trigger & jnp.where(kinds.is_inequality, holds & (watch.side <= 0), lands)
    sides = jnp.where(kinds.is_trigger, sides, 1)
    return Start(sides, fires, is_clear[:, 0] | (has_slope & (sides * slope > 0)))


def after_step(
    kinds: Kinds,
    watch: Watch,
    sampled: Sampled,
    sides: jax.Array,
    reached: Float[jax.Array, "watched points"],
    has_advanced: Flag,
    changes: Bool[jax.Array, " watched"],
    is_immediate: Flag,
    are_due: Bool[jax.Array, " watched"],
    own_noise: Float[jax.Array, " watched"],
) -> Watch:
    """The sides after a step in which the functions took the values `reached`, and at whose end some had `changes`."""
    at_end = reached[:, -1]
    is_clear = abs(at_end) > sampled.noise
    has_crossed = changes & ~is_immediate
    of_immediate = jnp.where(kinds.is_inequality, 1, 0)  # An equation that a jump has met leaves zero on either side.
    side = jnp.where(changes, jnp.where(is_immediate, of_immediate, -sides), sides)
    keeps_memory = ~has_advanced & ~changes
    was_clear = (abs(at_end) > _WELL_CLEAR * sampled.noise) & ~changes & ~are_due
    peak = jnp.where(has_advanced, jnp.maximum(watch.peak, largest(reached)), watch.peak)
    # Newton's last step leaves the square of the noise, over the function's size.
    left_over = jnp.maximum(_BLUR * own_noise, sampled.noise * jnp.fmin(_BLUR * sampled.noise / peak, 1))
    return watch._replace(
        side=jnp.where(keeps_memory & ~is_clear, watch.side, side),
        has_crossed=jnp.where(keeps_memory & ~is_clear, watch.has_crossed, has_crossed),
        was_clear=1.0 * was_clear,
        blur=jnp.where(was_clear, 0, jnp.where(has_crossed, left_over, sampled.noise)),
        peak=peak,
    )


def after_events(
    kinds: Kinds,
    watch: Watch,
    noise: jax.Array,
    happens: Bool[jax.Array, " watched"],
    t: Scalar,
    start: Scalar,
    end: Scalar,
) -> tuple[Watch, Scalar]:
    """Takes note of the events at t. Also gives the time before `end` at which they accumulate, or NaN.

    That time is the sum of the geometric series of their gaps (Aitken's Δ² process).
    """
    gap = t - watch.last_time
    is_shrinking = gap < watch.last_gap
    limit = t + jnp.where(is_shrinking, gap**2 / (watch.last_gap - gap), 0)
    is_stuck = watch.peak <= _STUCK_NOISES * noise
    is_crowded = kinds.acts & (is_stuck | (is_shrinking & (gap < _CROWDED_GAP * (t - start)) & (limit <= end)))
    noted = watch._replace(
        peak=jnp.where(happens, 0, watch.peak),
        last_time=jnp.where(happens, t, watch.last_time),
        last_gap=jnp.where(happens, gap, watch.last_gap),
        crowded=jnp.where(happens, is_crowded * (watch.crowded + 1), watch.crowded),
    )
    accumulates = happens & (noted.crowded >= _MAX_CROWDED)
    earliest = jnp.min(jnp.where(accumulates, jnp.where(is_stuck, t, limit), np.inf))
    return noted, jnp.where(accumulates.any(), earliest, np.nan)


def is_accumulating(watch: Watch) -> Bool[AnyArray, " watched"]:
    return watch.crowded >= _MAX_CROWDED
