"""Adaptive time stepping as one compiled loop.

A step is accepted when its local error is small beside each derivative's own magnitude, no instability outruns it, no
pulse could hide in it, and no switch changes inside it.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from oscjax.core.arrays import EPS, TINY, Flag, Integer, Scalar
from oscjax.equations.analysis.system import Jet, System, pooled
from oscjax.solvers.ivp import controller, events, history, radau, switching
from oscjax.solvers.ivp.controller import StepControl, Verdict
from oscjax.solvers.ivp.error_norm import error_ratio
from oscjax.solvers.ivp.history import History
from oscjax.solvers.ivp.perturbations import IS_COHERENT, global_errors, random_signs
from oscjax.solvers.ivp.sensitivities import Sensitivities
from oscjax.solvers.ivp.sliding import column_orders, equation_in_modes, modes_shape
from oscjax.solvers.ivp.stages import Collocation
from oscjax.solvers.ivp.state import StepperState
from oscjax.solvers.ivp.step import Step, derivative_orders
from oscjax.solvers.ode.residuals import Equation


class Progress(NamedTuple):
    """A march's `state`, and the steps that it has accepted, which are packed in the first `count` of `rows`."""

    state: StepperState
    count: Integer
    rows: Float[jax.Array, "capacity width"]


class _Trial(NamedTuple):
    """A step that has been taken but not yet judged, with the equation and the random signs that it used."""

    step: Step
    collocation: Collocation
    equation: Equation
    modes: Float[jax.Array | np.ndarray, "sides switches"]
    signs: Float[jax.Array, "data columns perturbations"]


class _Found(NamedTuple):
    """The first event in a trial step.

    Attributes:
        time_sensitivity: How much later it comes under each perturbation.
        crossed: Its switch, if it is a crossing at the step's end. Otherwise `NO_EVENT`.
    """

    event: events.Event
    timing: switching.Timing
    time_sensitivity: Float[jax.Array, " perturbations"]
    crossed: Scalar


def march(
    system: System, state: StepperState, control: StepControl, capacity: int, sensitivities: Sensitivities | None = None
) -> Progress:
    """Steps on from `state` until it reaches `control.end`, stalls, or has accepted `capacity` steps.

    With `sensitivities`, `state` is that of their problem's start, and the steps resolve them too.
    """

    def unfinished(progress: Progress) -> Flag:
        is_moving = progress.state.stall_count < controller.MAX_STALLS
        return (progress.state.t != control.end) & is_moving & (progress.count < capacity)

    def advance(progress: Progress) -> Progress:
        state, accepted, record = _attempt(system, progress.state, control, sensitivities)
        # A rejected step is written too, and the next attempt overwrites it.
        rows = jax.lax.dynamic_update_index_in_dim(progress.rows, history.packed(record), progress.count, 0)
        return Progress(state, progress.count + accepted, rows)

    state = switching.with_modes_read(system, state)
    if sensitivities is not None:
        state = state._replace(sensitivities=sensitivities.at_start())
    no_rows = jnp.zeros((capacity, history.row_width(system)))
    return jax.lax.while_loop(unfinished, advance, Progress(state, np.uint32(0), no_rows))


def _attempt(
    system: System, state: StepperState, control: StepControl, sensitivities: Sensitivities | None
) -> tuple[StepperState, Flag, History]:
    """Tries one step. Returns the next state, whether the step is accepted, and its record."""
    trial = _take_step(system, state, control)
    step = trial.step
    found = None if state.switching is None else _find_event(system, state, control, trial)
    record = _record(system, trial, history.NO_EVENT if found is None else found.crossed)

    ratio = error_ratio(system, control, step, state.switching)
    end_sensitivities = None
    if sensitivities is not None:
        end_sensitivities, error = sensitivities.through_step(state.sensitivities, record, trial.collocation.solve)
        # They may ask for shorter steps, but only the solution decides whether the march has stalled.
        ratio = jnp.where(controller.is_shortest(control, step), ratio, jnp.maximum(ratio, error / control.tol))
    verdict = _judge(control, state, step, ratio)
    following = _state_after(state, trial, verdict)._replace(sensitivities=end_sensitivities)

    accepted = verdict.accepted
    if found is not None:
        outcome = switching.respond(
            system, state, step, verdict, following.stall_count, found.event, found.timing, found.time_sensitivity
        )
        accepted = outcome.accepted
        following = following._replace(
            step_size=outcome.next_size, stall_count=outcome.stall_count, switching=outcome.switching
        )
    return _moved_if(accepted, following, state), accepted, record


def _judge(control: StepControl, state: StepperState, step: Step, ratio: Scalar) -> Verdict:
    """The controller's verdict. A step that was cut short at an event is no part of a trend in the step size."""
    was_cut = False if state.switching is None else ~jnp.isnan(state.switching.target)
    verdict = controller.judge(control, step, ratio, jnp.where(was_cut, jnp.nan, state.limit))
    verdict = verdict._replace(limit=jnp.where(was_cut, jnp.nan, verdict.limit))
    return controller.hastened(step, verdict, state.rejections)


def _moved_if(accepted: Flag, following: StepperState, state: StepperState) -> StepperState:
    """`following`, which stays at the place of `state` unless the step is accepted."""
    choose = functools.partial(jnp.where, accepted)
    return following._replace(
        t=choose(following.t, state.t),
        jet=choose(following.jet, state.jet),
        limit=choose(following.limit, state.limit),
        perturbations=choose(following.perturbations, state.perturbations),
        sensitivities=jax.tree.map(choose, following.sensitivities, state.sensitivities),
    )


def _take_step(system: System, state: StepperState, control: StepControl) -> _Trial:
    end = controller.step_end(control, state.t, state.step_size)
    if state.switching is None:
        modes = np.zeros(modes_shape(system))
        equation = equation_in_modes(system, modes)
    else:
        modes = state.switching.modes
        equation = equation_in_modes(system, modes, state.switching.peaks)
        end = jnp.where(jnp.isnan(state.switching.target), end, state.switching.target)

    signs = random_signs(radau.data_shape(system), state.attempts)
    perturbations = functools.partial(switching.perturbations_after_event, system, state)
    step, collocation = radau.radau_step(system, equation, state.t, end, state.jet, perturbations, signs, control)
    return _Trial(step, collocation, equation, modes, signs)


def _state_after(state: StepperState, trial: _Trial, verdict: Verdict) -> StepperState:
    """The state at the end of a step. Its perturbations take up the rounding of the jet, and what is set to zero."""
    step = trial.step
    zeroed = _negligible_part(state.jet, step.end_jet, verdict.forced)
    rounding = np.where(IS_COHERENT, 0, EPS / 2)  # Rounding to the nearest float has no bias.
    new_errors = rounding[None, None] * step.end_jet[1:, :, None] + zeroed[1:, :, None]
    signs = trial.signs[-len(new_errors) :]
    return state._replace(
        t=step.end,
        step_size=verdict.next_size,
        limit=verdict.limit,
        rejections=jnp.where(verdict.accepted, np.int32(0), state.rejections + 1),
        jet=step.end_jet - zeroed,
        perturbations=step.end_perturbations[1:] + new_errors * signs,
        stall_count=controller.next_stall_count(state.stall_count, verdict),
        attempts=state.attempts + 1,
    )


def _negligible_part(start_jet: Jet, end_jet: Jet, forced: Flag) -> Jet:
    """The entries of `end_jet` that are set to zero.

    What has decayed to underflow need not be followed. What a forced step takes through zero may stop there with its
    derivative, as the solution of y' = -sqrt(y) does.
    """
    passed_zero = forced & (jnp.sign(end_jet[1]) * jnp.sign(start_jet[1]) < 0)
    in_top_two_rows = np.arange(len(end_jet)) < 2
    is_negligible = (abs(end_jet) < TINY) | (passed_zero[None] & in_top_two_rows[:, None])
    return jnp.where(is_negligible, end_jet, 0)


def _find_event(system: System, state: StepperState, control: StepControl, trial: _Trial) -> _Found:
    step = trial.step
    shortest = controller.is_shortest(control, step)
    dense = radau.dense_output(system, step, trial.collocation.data)
    event = events.first_event(system, trial.modes, step, dense, trusted=step.solved | shortest)
    is_in_domain = (event.t - control.end) * step.size <= 0
    event = event._replace(found=event.found & is_in_domain)

    timing = switching.event_timing(system, state, step, event, shortest)
    time_sensitivity, is_crossing = events.event_time_sensitivity(
        trial.equation, event.index, step, trial.signs[0, 0], max_shift=abs(state.step_size)
    )
    crossed = jnp.where(timing.at_end & is_crossing, event.index, history.NO_EVENT)
    return _Found(event, timing, time_sensitivity, crossed)


def _record(system: System, trial: _Trial, crossed: Scalar) -> History:
    step = trial.step
    unknowns = len(system.orders)
    is_undifferentiated = derivative_orders(column_orders(system))[:, :unknowns] == 0

    def of_unknowns(jet: Jet) -> Float[jax.Array, " unknowns"]:
        return jnp.sum(jnp.where(is_undifferentiated, jet[:, :unknowns], 0), axis=0)

    return History(
        start=step.start,
        end=step.end,
        data=trial.collocation.data,
        errors=of_unknowns(global_errors(step)),
        magnitudes=pooled(system, of_unknowns(step.magnitudes)),
        defects=abs(trial.collocation.defects[:, :unknowns]).max(axis=1),
        modes=trial.modes,
        event=jnp.where(step.solved, crossed, history.EULER_STEP),
    )
