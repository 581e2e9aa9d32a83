"""Choosing the step size and the mesh of each time step, by the tails of the embedded solution in time and in space."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from oscjax.solvers.pde import adaptivity, controller
from oscjax.solvers.pde.adaptivity import PerElement
from oscjax.solvers.pde.budget import Breakdown, SlowWave
from oscjax.solvers.pde.controller import FAILED_STEP, LAST_TWO_MODES, LocalErrors
from oscjax.solvers.pde.defects import hidden_errors
from oscjax.solvers.pde.grid import PerCell, PerUnknown
from oscjax.solvers.pde.initial_state import TimeState, initial_state
from oscjax.solvers.pde.scales import unknown_scales
from oscjax.solvers.pde.settings import PassSettings
from oscjax.solvers.pde.slab import Span
from oscjax.solvers.pde.startup import EXTRA_STAGES, Startup, perturbed
from oscjax.solvers.pde.state_jumps import jump_crossed, state_switches, switch_text
from oscjax.solvers.pde.time_step import Step, Stepper, radau_step
from oscjax.solvers.pde.well_posedness import WaveTerm

_APPROACH_TO_A_JUMP = 1e-4  # Of the duration: how closely a refusal places a jump.
_WHOLE_STEPS_SLACK = 1e-9  # Keeps rounding from adding a step to a whole number of them.

# A joint element must stay well within the tolerance, lest it be cut again at once. Losses add up over the steps.
JOINED_TAIL_SHARE = 1 / 2
JOINING_LOSS_SHARE = 1 / 100


class ControlState(NamedTuple):
    """The embedded solution between two steps.

    Attributes:
        time: As an offset from the initial time.
        state: The solution then.
        stepper: As the last step left it.
        step_size: The positive size to try next.
        magnitudes: The unknowns' largest magnitudes so far.
        hidden_error: The largest of the `hidden_errors` that any step so far was allowed to have.
    """

    time: float
    state: TimeState
    stepper: Stepper
    step_size: float
    magnitudes: PerUnknown
    hidden_error: float = 0.0

    @property
    def scales(self) -> PerUnknown:
        """What each unknown's error is measured against."""
        return unknown_scales(self.magnitudes, self.stepper.sensitivities)


def controlled_step(
    settings: PassSettings, startup: Startup, control: ControlState, stop: float
) -> tuple[Step, ControlState]:
    """The next step towards `stop` that is resolved in time and in space, and the state after it."""
    max_work = settings.wave_limits.one_step if startup.carries_waves else np.inf
    spent_before = settings.budget.spent
    rejections = 0
    while True:
        if controller.has_stalled(control.step_size, control.time, stop):
            raise Breakdown(_why_stalled(settings), is_final=True)
        if settings.budget.spent - spent_before > max_work:
            raise SlowWave("the mesh would be too fine to reach the end within the limit on work")
        span = _next_span(control, stop)
        step, stepper = radau_step(settings, control.stepper, control.state, span, control.magnitudes)
        control = control._replace(stepper=stepper)
        errors = _local_errors(settings, startup.wave_terms, control, step) if step else FAILED_STEP
        factor = controller.ideal_factor(errors, stepper.stages - 1)

        if step is None or controller.is_too_long(errors, rejections, settings.local_tol):
            control = control._replace(step_size=controller.size_after_rejection(abs(span.length), factor, rejections))
            rejections += 1
            continue
        cuts = adaptivity.cuts_for(control.state.grid, errors.space_tails, settings.local_tol)
        if any(map(np.any, cuts)):
            control = control._replace(state=_refined_state(settings, control, cuts))
            continue
        cut_from = control.step_size if span.stop == stop else 0.0
        step_size = controller.size_after_acceptance(abs(span.length), factor, rejections, cut_from)
        state = _coarsened_end(settings, control, step)
        hidden_error = max(control.hidden_error, errors.hidden)
        return step, control._replace(time=span.stop, state=state, step_size=step_size, hidden_error=hidden_error)


def _why_stalled(settings: PassSettings) -> str:
    """Why the steps have shrunk to nothing. A jump can do that before any step gets across it."""
    modes = state_switches(settings.data_meshes.watched)
    if modes:
        return f"it meets a jump at {switch_text(settings.problem, modes[0])}, or blows up"
    return "it blows up or becomes singular there"


def _next_span(control: ControlState, stop: float) -> Span:
    """The first of the fewest equal steps that reach `stop`, so that no sliver is left."""
    remaining = stop - control.time
    count = math.ceil(abs(remaining) / control.step_size * (1 - _WHOLE_STEPS_SLACK))
    return Span(control.time, stop if count == 1 else control.time + remaining / count)


def _refined_state(settings: PassSettings, control: ControlState, cuts: PerElement) -> TimeState:
    grid = adaptivity.refined(control.state.grid, cuts, control.stepper.stages + EXTRA_STAGES)
    return perturbed(initial_state(grid)) if control.time == 0 else control.state.projected_on(grid)


def _coarsened_end(settings: PassSettings, control: ControlState, step: Step) -> TimeState:
    """The state at the end of `step`, on a mesh no finer than the step's middle and end need."""
    grid = step.slab.grid
    coarse = adaptivity.coarsened(
        grid,
        step.stage_values[:, [control.stepper.stages // 2, -1]],
        control.scales,
        weights_at_end(settings, step),
        max_tail=JOINED_TAIL_SHARE * settings.local_tol,
        max_loss=JOINING_LOSS_SHARE * settings.local_tol,
    )
    return step.end if coarse is grid else step.end.projected_on(coarse)


def weights_at_end(settings: PassSettings, step: Step) -> PerCell:
    """The `cell_weights` at the last instant of `step`."""
    end = step.slab.span.stop
    return adaptivity.cell_weights(step.slab.grid, settings.corners, Span(end, end))


def _local_errors(
    settings: PassSettings, wave_terms: Sequence[WaveTerm], control: ControlState, step: Step
) -> LocalErrors:
    grid = step.slab.grid
    weights = adaptivity.cell_weights(grid, settings.corners, step.slab.span)
    magnitudes = np.maximum(control.magnitudes, grid.magnitudes(step.end.values))
    scales = unknown_scales(magnitudes, control.stepper.sensitivities)
    space_tails = adaptivity.element_tails(grid, step.stage_values, scales, weights)
    if wave_terms:
        space_tails = _with_velocity_tails(space_tails, wave_terms, step.end, scales, weights)
    time_tail = largest_time_tail(step, scales, weights)
    seems_resolved = max(time_tail, adaptivity.largest(space_tails)) <= settings.local_tol
    if seems_resolved and settings.data_meshes.watched:
        return _errors_between_nodes(settings, step, scales, weights, time_tail)
    return LocalErrors(time_tail / settings.local_tol, space_tails)


def _errors_between_nodes(
    settings: PassSettings, step: Step, scales: PerUnknown, weights: PerCell, time_tail: float
) -> LocalErrors:
    """What the tails do not show. The march closes in on a jump that it would cross, and then raises `Breakdown`."""
    watched = settings.data_meshes.watched
    jump = jump_crossed(watched, step.slab, scales, weights, settings.local_tol)
    if jump is None:
        hidden = hidden_errors(watched, step.slab, scales, weights)
        return LocalErrors(max(time_tail, hidden.in_time) / settings.local_tol, hidden.in_space, hidden.largest)
    if abs(step.slab.span.length) > _APPROACH_TO_A_JUMP * settings.problem.lengths[settings.problem.time]:
        return FAILED_STEP
    raise Breakdown(jump, is_final=True)


def largest_time_tail(step: Step, scales: PerUnknown, weights: PerCell) -> float:
    """The weighted relative size of the last two coefficients in time."""
    grid = step.slab.grid
    has_time_derivative = grid.problem.orders[:, grid.problem.time] > 0
    tail = 0.0
    for unknown, tensor in enumerate(grid.unpack(step.slab.coefficients)):
        modes = step.slab.time_modes if has_time_derivative[unknown] else step.slab.time_modes - 1
        values = grid.gauss_values(unknown, tensor[..., modes - 2 : modes] * LAST_TWO_MODES)
        tail = max(tail, (grid.max_by_cell(values) * weights).max() / scales[unknown])
    return tail


def _with_velocity_tails(
    tails: PerElement, wave_terms: Sequence[WaveTerm], state: TimeState, scales: PerUnknown, weights: PerCell
) -> PerElement:
    """In a wave a tail in the velocity becomes one in the value: itself over the frequency of the shortest wave."""
    grid = state.grid
    problem = grid.problem
    is_second_order = grid.per_coefficient(problem.orders[:, problem.time] > 1)
    velocity_tails = adaptivity.element_tails(grid, state.velocities * is_second_order, scales, weights)
    tails = list(tails)
    for direction, order, stiffness in wave_terms:
        inverse_wavenumbers = grid.meshes[direction].widths / (2 * grid.points)
        inverse_frequencies = inverse_wavenumbers ** (order / 2) / np.sqrt(stiffness)
        durations = np.minimum(inverse_frequencies, problem.lengths[problem.time])
        tails[direction] = np.maximum(tails[direction], velocity_tails[direction] * durations)
    return tails
