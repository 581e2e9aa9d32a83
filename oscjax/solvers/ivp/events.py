"""Event location on a step's dense output (Hairer, Nørsett and Wanner I, section II.6).

An *event* is a switch changing its mode, or a slide ending because its weight λ leaves the range from 0 to 1. The
*watched functions* are numbered in that order: the switches, then the slides. The search samples the step, takes the
first interval in which anything has changed, and samples that again, until it is one rounding of t wide. It compares
modes rather than signs, so it also serves a switch with no smooth event function, such as a search in a table.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float

from oscjax.core.arrays import EPS, Flag, Integer, Scalar, finite_or_zero
from oscjax.equations.analysis.instrumented import Instrumented, evaluate_instrumented, switches_of
from oscjax.equations.analysis.system import Jet, System
from oscjax.solvers.ivp.sliding import Modes, max_slides, sliding_switches
from oscjax.solvers.ivp.step import DenseOutput, Step
from oscjax.solvers.ode.features import first_hidden_root
from oscjax.solvers.ode.residuals import Equation

# Fractions of the step size.
_OVERSHOOT = 1e-6  # How far past its end a step is searched: the next could miss what begins at its very start.
_AT_END = 2e-14  # An event this near the end is at the end.
_AT_START = 1e-18  # An event this near the start is at the start.
_MIN_BRACKET = 1e-19  # Ends the search near t = 0, where floats are far denser than is of any use.
_MAX_CROSSING_DISTANCE = 1e-6  # An event is a crossing if its function, at its present rate, is zero this near.

_MAX_PASSES = 16  # Each narrows the bracket about tenfold.

# Multiples of an event value's rounding error.
_CLEAR_ROUNDOFFS = 4  # Beyond this, its sign is certain.
_TOUCHING_ROUNDOFFS = 8  # Within this, it is as good as zero.

_WEIGHT_MARGIN = 1e-10  # A slide goes on while its weight is this near the range from 0 to 1.
_TIME_ROUNDING = EPS / 16  # The time of a switch is itself a rounded number, with about this relative error.


class Event(NamedTuple):
    """The first event in a step.

    Attributes:
        found: Whether there is one.
        t: Its time. That is the step's start if the switch was never clearly in its old mode.
        index: Its watched function.
        modes: The modes after it.
        at_end: Whether it is as good as at the step's end.
        graze: The fraction of the step at which a watched function may touch zero between two samples, or 1.
    """

    found: Flag
    t: Scalar
    index: Integer
    modes: Modes
    at_end: Flag
    graze: Scalar


class _Sample(NamedTuple):
    """The watched functions at one time: which have clearly `changed`, which clearly have not, and their values."""

    changed: Bool[jax.Array, " watched"]
    unchanged: Bool[jax.Array, " watched"]
    values: Float[jax.Array, " watched"]


class _Bracket(NamedTuple):
    """An interval with no change at the time `before` and, if `found`, the first one by the time `after`.

    Attributes:
        passes: How often it has been narrowed.
        changed: The watched functions that have changed by `after`.
        secant_offset: The root of the secant through the two ends, in bracket lengths from `after`: -1 to 0.
        graze: As for `Event`.
        was_unchanged: The watched functions that were clearly in their old mode at some earlier sample.
    """

    passes: Integer
    before: Scalar
    after: Scalar
    found: Flag
    changed: Bool[jax.Array | np.ndarray, " watched"]
    secant_offset: Scalar
    graze: Scalar
    was_unchanged: Bool[jax.Array | np.ndarray, " watched"]


def first_event(system: System, modes: Modes, step: Step, dense: DenseOutput, trusted: Flag) -> Event:
    """Searches a step that held `modes`. Unless its solution is `trusted`, only switches of time alone count."""
    just_past_end = _past_end(step, _AT_END)
    bracket = _search(system, modes, step, dense, trusted, just_past_end)
    index = jnp.argmax(bracket.changed)

    t = bracket.after + bracket.secant_offset * (bracket.after - bracket.before)
    is_after_start = bracket.was_unchanged[index] & (abs(t - step.start) > _AT_START * abs(step.size))
    t = jnp.where(is_after_start, t, step.start)

    # Where the event value at the end is lost in rounding, no step could end nearer to the event than this one.
    final = evaluate_instrumented(system, step.end, dense.jet_at(step.end), step.magnitudes, modes[0])
    touching = abs(final.event_values) <= _roundoff(final, _TOUCHING_ROUNDOFFS)
    touching = jnp.append(touching, np.zeros(max_slides(system), bool))
    is_near_end = abs(t - step.end) <= jnp.where(touching[index], _OVERSHOOT, _AT_END) * abs(step.size)
    is_just_past_end = (t - step.end) * (just_past_end - t) >= 0

    new_modes = _modes_after(system, modes, index, bracket.after, dense.jet_at(bracket.after), step.magnitudes, trusted)
    return Event(bracket.found, t, index, new_modes, is_near_end | is_just_past_end, bracket.graze)


def event_time_sensitivity(
    equation: Equation, index: Integer, step: Step, signs: Float[jax.Array, " perturbations"], max_shift: Scalar
) -> tuple[Float[jax.Array, " perturbations"], Flag]:
    """How much later the event at the end of `step` comes under each perturbation, and whether it is a crossing.

    At a crossing, the event function g passes through zero, and a change δg delays that by -δg / (dg/dt). Other events,
    such as the end of a slide, leave the equation continuous, so their time does not matter to first order.
    """

    def event_value(t: Scalar, jet: Jet) -> Scalar:
        return jnp.append(equation(t, jet).event_values, 1.0).at[index].get(mode="clip")  # A slide gives the 1.

    value, (by_time, by_jet) = jax.value_and_grad(event_value, (0, 1))(step.end, step.end_jet)
    by_jet = finite_or_zero(by_jet)
    rate = by_time + jnp.sum(by_jet[1:] * step.end_jet[:-1])  # Each row of a jet is the derivative of the next.
    is_crossing = abs(value) < _MAX_CROSSING_DISTANCE * abs(rate) * max_shift

    shifts = -(value + jnp.tensordot(by_jet, step.end_perturbations, 2)) / rate
    shifts += _TIME_ROUNDING * step.end * signs
    return jnp.where(is_crossing, jnp.clip(shifts, -max_shift, max_shift), 0), is_crossing


def _search(
    system: System, modes: Modes, step: Step, dense: DenseOutput, trusted: Flag, just_past_end: Scalar
) -> _Bracket:
    """Narrows the whole step to the bracket of its first event."""
    fractions = np.append(dense.sample_fractions, [1, 1 + _OVERSHOOT])

    def sample(t: Scalar) -> _Sample:
        return _sample(system, modes, t, dense.jet_at(t), step.magnitudes, trusted)

    def narrow(bracket: _Bracket) -> _Bracket:
        # The last two samples differ only in the first pass: one is at the step's end, and one in the overshoot.
        last = jnp.where(bracket.passes == 0, just_past_end, bracket.after)
        times = bracket.before + (last - bracket.before) * fractions
        times = jnp.where(fractions > 1, bracket.after, jnp.where(fractions == 1, last, times))
        return _narrowed(bracket, fractions, times, jax.vmap(sample)(times))

    def is_wide(bracket: _Bracket) -> Flag:
        has_interior = jnp.nextafter(bracket.before, bracket.after) != bracket.after
        is_divisible = has_interior & (abs(bracket.after - bracket.before) > _MIN_BRACKET * abs(step.size))
        return (bracket.passes == 0) | (bracket.found & (bracket.passes < _MAX_PASSES) & is_divisible)

    watched = modes.shape[1] + max_slides(system)
    whole_step = _Bracket(
        passes=0,
        before=step.start,
        after=_past_end(step, _OVERSHOOT),
        found=True,
        changed=np.ones(watched, bool),
        secant_offset=0.0,
        graze=1.0,
        was_unchanged=np.zeros(watched, bool),
    )
    return jax.lax.while_loop(is_wide, narrow, whole_step)


def _sample(system: System, modes: Modes, t: Scalar, jet: Jet, magnitudes: Jet, trusted: Flag) -> _Sample:
    switches = switches_of(system)
    along = sliding_switches(modes)
    is_slid_along = along.any(axis=0)
    evaluated = evaluate_instrumented(system, t, jet, magnitudes, modes[0])
    in_old_mode = evaluated.modes == modes[0]
    clearance = abs(evaluated.event_values) - _roundoff(evaluated, _CLEAR_ROUNDOFFS)
    # A kink may lie all along a slide, so kinks go unwatched during one.
    is_watched = ~is_slid_along & (switches.time_only | (trusted & (switches.is_jump | ~is_slid_along.any())))

    weights = jet[0, len(system.orders) :]
    weight_room = jnp.where(along.any(axis=1) & trusted, weights * (1 - weights) + _WEIGHT_MARGIN, 1)
    return _Sample(
        changed=jnp.append(~in_old_mode & (clearance >= 0) & is_watched, weight_room < 0),
        unchanged=jnp.append((in_old_mode & (clearance > 0)) | switches.time_only, np.ones(len(weights), bool)),
        values=jnp.append(jnp.where(is_watched, evaluated.event_values, 1), weight_room),
    )


def _narrowed(
    bracket: _Bracket, fractions: Float[np.ndarray, " samples"], times: Float[jax.Array, " samples"], samples: _Sample
) -> _Bracket:
    """The first interval between `samples` of a bracket in which something changes."""
    # The search closes in on the edge of what is clear, where rounding could undo what it has already seen.
    known_to_have_changed = (bracket.passes > 0) & (times == bracket.after)
    changed = bracket.changed[None] & (samples.changed | known_to_have_changed[:, None])
    shows_change = changed.any(axis=1) & (times != bracket.before)
    found = shows_change.any()
    first = jnp.maximum(jnp.argmax(shows_change), 1)

    index = jnp.argmax(changed[first])
    value_before = samples.values[first - 1, index]
    value_after = samples.values[first, index]
    secant_offset = finite_or_zero(value_before / (value_before - value_after) - 1)

    is_earlier = ~found | (jnp.arange(len(times)) < first)
    # A function that has just been crossed starts at zero, which is no sign of a graze. Nor is one lost in rounding.
    usable = is_earlier[:, None] & samples.unchanged
    graze = first_hidden_root(fractions, samples.values, usable).min()
    return _Bracket(
        passes=bracket.passes + 1,
        before=times[first - 1],
        after=times[first],
        found=found,
        changed=changed[first],
        secant_offset=jnp.clip(secant_offset, -1, 0),
        graze=jnp.where(bracket.passes == 0, graze, bracket.graze),
        was_unchanged=bracket.was_unchanged | (samples.unchanged & is_earlier[:, None]).any(axis=0),
    )


def _modes_after(
    system: System, modes: Modes, index: Integer, t: Scalar, jet: Jet, magnitudes: Jet, trusted: Flag
) -> Modes:
    """The modes at a time t just after the event of watched function `index`."""
    time_only = switches_of(system).time_only
    switch_count = len(time_only)
    along = sliding_switches(modes)
    free = evaluate_instrumented(system, t, jet, magnitudes)
    is_clear = (abs(free.event_values) >= _roundoff(free, _CLEAR_ROUNDOFFS)) | (jnp.arange(switch_count) == index)
    keeps_mode = along.any(axis=0) | ~is_clear | ~(time_only | trusted)
    new_modes = jnp.where(keeps_mode[None], modes, free.modes[None])
    if not max_slides(system):
        return new_modes

    # A slide ends on the side that its weight has reached.
    slide = jnp.maximum(index - switch_count, 0)
    exit_side = jnp.where(jet[0, len(system.orders) + slide] < 0.5, new_modes[0], new_modes[1 + slide])
    is_released = along[slide] & (index >= switch_count)
    return jnp.where(is_released[None], exit_side[None], new_modes)


def _roundoff(evaluated: Instrumented, multiple: float) -> Float[jax.Array, " switches"]:
    return multiple * EPS * finite_or_zero(evaluated.event_roundoff)


def _past_end(step: Step, fraction: float) -> Scalar:
    """A time beyond the step's end by this fraction of its size, and by at least one rounding."""
    return jnp.nextafter(step.end + fraction * step.size, step.size * jnp.inf)
