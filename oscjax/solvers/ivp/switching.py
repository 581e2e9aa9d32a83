"""What a march does about the first event in a trial step.

- If the event is at the step's end, the step stands, and the modes change after it.
- If it is at the start, the modes change, and the step is tried again.
- If it is in between, the step is rejected, and the next one is aimed at it.

A jump that sends the solution straight back to the mode it has just left begins a slide.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from oscjax.core.arrays import EPS, Flag, Scalar, finite_or_zero
from oscjax.equations.analysis.instrumented import evaluate_instrumented, switches_of
from oscjax.equations.analysis.system import System
from oscjax.solvers.ivp.controller import Verdict
from oscjax.solvers.ivp.events import Event
from oscjax.solvers.ivp.perturbations import Perturbations
from oscjax.solvers.ivp.sliding import Modes, column_orders, max_slides, sliding_switches
from oscjax.solvers.ivp.state import StepperState, Switching
from oscjax.solvers.ivp.step import Step

_MAX_GRAZE_FRACTION = 1 - 1e-6  # A graze later in the step than this is left to the next one.
_MIN_GRAZE_ROUNDOFFS = 1e4  # In a step of fewer roundings of t, the rounding of the samples' times fakes a graze.
_SLIDE_END_LEEWAY = 3e-8  # Of the step size. A slide ends smoothly, so missing its end by this costs only the square.
_NEGLIGIBLE_FRACTION = 1e-9  # Of the step size. Events this close together count as simultaneous.
_STALL_PER_EVENT = 0.25  # Several switches may change at one time, each in a few attempts. Chatter goes on for ever.


class Timing(NamedTuple):
    """Where in a step its event is: `at_end`, or `inside`, which includes `at_start`. A graze overrides them all."""

    grazes: Flag
    at_end: Flag
    inside: Flag
    at_start: Flag


class Outcome(NamedTuple):
    """An attempt's result, once its event is taken into account."""

    accepted: Flag
    next_size: Scalar
    stall_count: Scalar
    switching: Switching


def with_modes_read(system: System, state: StepperState) -> StepperState:
    """`state` with the modes that the equation has at its jet, if it had none yet."""
    if state.switching is None:
        return state
    free_modes = evaluate_instrumented(system, state.t, state.jet).modes[None]
    modes = jnp.where(jnp.isnan(state.switching.modes), finite_or_zero(free_modes), state.switching.modes)
    return state._replace(switching=state.switching._replace(modes=modes))


def perturbations_after_event(
    system: System, state: StepperState, new_highest: Float[jax.Array, " columns"]
) -> Perturbations:
    """The perturbations at the start of a step whose highest derivatives begin at `new_highest`.

    An event that comes later leaves the old equation in force for longer, so a perturbation gains the jump in the
    derivative times its delay. This is the action of the saltation matrix (Aizerman and Gantmakher, 1958).
    """
    if state.switching is None:
        return state.perturbations
    jumps = (state.jet[0] - new_highest) * (np.array(column_orders(system)) > 0)
    return state.perturbations.at[0].add(jumps[:, None] * state.switching.event_time_sensitivity[None])


def event_timing(system: System, state: StepperState, step: Step, event: Event, shortest: Flag) -> Timing:
    """Places the event of a step from `state`. `shortest` says whether that step had the smallest size allowed."""
    resolves_graze = ~shortest & (abs(step.size) > _MIN_GRAZE_ROUNDOFFS * EPS * abs(step.start))
    grazes = (event.graze < _MAX_GRAZE_FRACTION) & resolves_graze
    ends_slide = event.index >= len(switches_of(system).time_only)
    leeway = _SLIDE_END_LEEWAY * abs(state.step_size) * ends_slide

    at_end = event.found & ~grazes & (event.at_end | (abs(event.t - step.end) < leeway))
    inside = event.found & ~grazes & ~at_end
    return Timing(grazes, at_end, inside, at_start=inside & (abs(event.t - step.start) <= leeway))


def respond(
    system: System,
    state: StepperState,
    step: Step,
    verdict: Verdict,
    stall_count: Scalar,
    event: Event,
    timing: Timing,
    time_sensitivity: Float[jax.Array, " perturbations"],
) -> Outcome:
    """Amends the controller's `verdict` and `stall_count` for the event in a step from `state`."""
    old = state.switching
    assert old is not None
    new_modes, at_start = _modes_with_slides(system, old, step, event, timing)

    # An inaccurate step is too coarse to say when a switch of the state changes. It is shortened in any case.
    is_certain = verdict.accurate | verdict.shortest | _of_switch(switches_of(system).time_only, event)
    target = jnp.where(timing.grazes, step.start + event.graze * step.size, event.t)
    has_overshot = (timing.inside & ~at_start) | timing.grazes
    is_cut_short = has_overshot & (is_certain | (abs(target - step.start) < abs(verdict.next_size)))

    accepted = verdict.accepted & ~timing.inside & ~timing.grazes
    changes_at_start = at_start & is_certain
    changes_at_end = accepted & timing.at_end
    changes = changes_at_start | changes_at_end
    has_left_mode = accepted | (changes & (new_modes[0] != old.modes[0]))
    has_new_peaks = accepted | (changes_at_start & verdict.accurate)
    switching = Switching(
        modes=jnp.where(changes, new_modes, old.modes),
        previous_modes=jnp.where(has_left_mode, old.modes[0], old.previous_modes),
        event_time_sensitivity=jnp.where(
            accepted, jnp.where(changes_at_end, time_sensitivity, 0), old.event_time_sensitivity
        ),
        target=jnp.where(is_cut_short, target, jnp.nan),
        peaks=jnp.where(has_new_peaks, jnp.maximum(old.peaks, step.magnitudes), old.peaks),
    )

    # A step that is short only because of an event does not shorten those after it.
    reached_target_easily = accepted & ~jnp.isnan(old.target) & (abs(verdict.next_size) > abs(step.size))
    keeps_size = (is_cut_short & is_certain) | changes_at_start | reached_target_easily
    kept_size = jnp.maximum(abs(state.step_size), abs(verdict.next_size) * accepted)
    next_size = jnp.where(keeps_size, kept_size, verdict.next_size)

    has_advanced = accepted & ~(abs(step.size) < _NEGLIGIBLE_FRACTION * abs(next_size))
    stalls_with_event = state.stall_count + _STALL_PER_EVENT * (changes | is_cut_short)
    stall_count = jnp.where(has_advanced, stall_count, jnp.maximum(stall_count, stalls_with_event))
    return Outcome(accepted, next_size, stall_count, switching)


def _modes_with_slides(system: System, old: Switching, step: Step, event: Event, timing: Timing) -> tuple[Modes, Flag]:
    """The modes after an event that may begin a slide, and whether they change at the step's start."""
    if not max_slides(system):
        return event.modes, timing.at_start
    switches = switches_of(system)
    index = jnp.minimum(event.index, len(switches.time_only) - 1)
    is_state_jump = _of_switch(switches.is_jump & ~switches.time_only, event)
    is_unused = ~sliding_switches(old.modes).any(axis=1)

    turns_back = event.modes[0, index] == old.previous_modes[index]
    is_immediate = abs(event.t - step.start) < _NEGLIGIBLE_FRACTION * abs(step.size)
    begins_slide = timing.inside & is_state_jump & turns_back & is_immediate & is_unused.any()
    at_start = timing.at_start | begins_slide

    # A new slide takes the new mode as its second side. Jumps that change at the start are settled a group at a time.
    in_group = (switches.event_group == jnp.asarray(switches.event_group)[index])[None]
    is_new_side = (np.arange(len(event.modes)) == 1 + jnp.argmax(is_unused))[:, None]
    takes_new_mode = jnp.where(begins_slide, in_group & is_new_side, in_group | ~(at_start & is_state_jump))
    return jnp.where(takes_new_mode, event.modes, old.modes), at_start


def _of_switch(has_property: np.ndarray, event: Event) -> Flag:
    """Whether the event is that of a switch with this property. The end of a slide has none."""
    index = jnp.minimum(event.index, len(has_property) - 1)
    return jnp.asarray(has_property)[index] & (index == event.index)
