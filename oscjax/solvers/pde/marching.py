"""Problems with a time axis: one Radau step after another, each on a mesh fitted to the solution there.

Two solutions march side by side and never exchange their states. The *embedded* one, of lower degree in space and in
time, chooses the steps and the meshes; the other is returned. Their difference therefore grows and decays as a global
error does.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from oscjax.solvers.pde import adaptivity, well_posedness
from oscjax.solvers.pde.budget import MAX_STORED_COEFFICIENTS, Breakdown
from oscjax.solvers.pde.error_estimate import (
    EXTRA_POINTS,
    MAX_SAFETY_FACTOR,
    Discrepancy,
    PassResult,
    discrepancy_between,
)
from oscjax.solvers.pde.initial_state import TimeState, initial_state
from oscjax.solvers.pde.progress_check import Milestone, require_progress, require_wave_within
from oscjax.solvers.pde.scales import Sensitivities, uniform_sensitivities
from oscjax.solvers.pde.settings import PassSettings
from oscjax.solvers.pde.slab import Slab, Span
from oscjax.solvers.pde.startup import EXTRA_STAGES, Startup, start_up
from oscjax.solvers.pde.step_control import ControlState, controlled_step, largest_time_tail, weights_at_end
from oscjax.solvers.pde.time_step import Step, Stepper, radau_step

_FIRST_STEP = 1 / 4  # Of the duration. The controller soon corrects it.
_MAX_SHORTENINGS = 3  # Of a step that only the embedded solution can take.
_MAX_DISCREPANCY = 0.3  # Two solutions that differ by this share of their size have nothing more to say.

# The trial step that learns how large the sources will make each unknown.
_MAX_TRIAL_STEPS = 8
_TRIAL_SHRINK = 1 / 4
_TRIAL_DISCOUNT = 10  # It is not resolved, so its magnitudes may be too large by some such factor.

_SMOOTH_TAIL_RATIO = 1 / 8  # Where the solution is smooth, the higher degree gains at least this much.
_NEGLIGIBLE_TAIL_SHARE = 1 / 4  # Of the tolerance: smaller tails may be rounding, whose ratio means nothing.


class _AcceptedStep(NamedTuple):
    """`slowness` is the mean `_tail_ratio` so far, over that of a smooth solution. It is the safety factor."""

    slab: Slab
    discrepancy: Discrepancy
    slowness: float
    sensitivities: Sensitivities


def march(settings: PassSettings) -> PassResult:
    """Marches from the initial time to each end of the time axis, stopping at each break of the data's mesh."""
    breaks = settings.data_meshes.permanent[settings.problem.time].breaks
    legs: list[list[_AcceptedStep]] = []
    stored = 0
    carries_waves = False
    breakdown = None
    try:
        for stops in filter(len, (breaks[breaks > 0], breaks[breaks < 0][::-1])):
            startup = start_up(settings, stops[-1])
            carries_waves = startup.carries_waves
            legs.append([])
            for step in _steps_through(settings, startup, stops):
                legs[-1].append(step)
                stored += step.slab.coefficients.size
                if stored > MAX_STORED_COEFFICIENTS:
                    raise Breakdown("the solution would need too much memory")
    except Breakdown as caught:
        breakdown = caught.with_traceback(None)  # Its frames would keep the factors alive.

    steps = [step for leg in legs for step in leg]
    slowness = max((leg[-1].slowness for leg in legs if leg), default=0.0)
    return PassResult(
        slabs=[step.slab for step in steps],
        discrepancies=[step.discrepancy for step in steps],
        sensitivities=steps[-1].sensitivities if steps else uniform_sensitivities(settings.problem),
        corners=settings.corners,
        breakdown=breakdown,
        safety_factor=float(np.clip(slowness, settings.min_safety_factor, MAX_SAFETY_FACTOR)),
        shows_kink=slowness > 1,
        carries_waves=carries_waves,
    )


def _steps_through(
    settings: PassSettings, startup: Startup, stops: Float[np.ndarray, " stops"]
) -> Iterator[_AcceptedStep]:
    """The steps in one direction of time. Raises `Breakdown` after the last that could be taken."""
    end = stops[-1]
    sensitivities = uniform_sensitivities(settings.problem)
    control = ControlState(
        time=0.0,
        state=startup.state,
        stepper=Stepper(settings.stages, sensitivities),
        step_size=min(_FIRST_STEP * abs(end), startup.max_first_step),
        magnitudes=startup.magnitudes,
    )
    stepper = Stepper(settings.stages + EXTRA_STAGES, sensitivities)
    state: TimeState | None = None
    history: list[Milestone] = []
    sum_of_tail_ratios = 0.0
    for stop in stops:
        trial_size = np.sign(stop) * min(abs(stop - control.time), startup.max_first_step)
        control = _with_foreseen_magnitudes(settings, control, trial_size)
        while control.time != stop:
            embedded, control, step, stepper = _both_steps(settings, startup, control, stepper, state, stop)
            state = step.end
            discrepancy = discrepancy_between(step.slab, embedded.slab, settings.corners)
            control = control._replace(
                stepper=control.stepper._replace(try_separable=stepper.try_separable),
                magnitudes=np.maximum(control.magnitudes, discrepancy.magnitude),
            )
            discrepancy = discrepancy.at_least(control.hidden_error * control.scales)
            history.append(Milestone(settings.budget.spent, control.time, abs(step.slab.span.length)))
            sum_of_tail_ratios += _tail_ratio(settings, control, step, embedded, in_time=startup.carries_waves)
            slowness = sum_of_tail_ratios / len(history) / _SMOOTH_TAIL_RATIO
            yield _AcceptedStep(_for_storage(step.slab), discrepancy, slowness, control.stepper.sensitivities)

            _require_trustworthy(settings, control, state, discrepancy)
            if startup.carries_waves:
                limits = settings.wave_limits
                require_wave_within(limits.kinked if slowness > 1 else limits.smooth, history, end)
            require_progress(history, end, settings.budget)


def _with_foreseen_magnitudes(settings: PassSettings, control: ControlState, step_size: float) -> ControlState:
    """Takes one long trial step, lest an unknown that starts from zero be resolved relative to its first values."""
    for _ in range(_MAX_TRIAL_STEPS):
        span = Span(control.time, control.time + step_size)
        step, stepper = radau_step(settings, control.stepper, control.state, span, control.magnitudes)
        control = control._replace(stepper=stepper)
        if step is not None:
            foreseen = control.state.grid.magnitudes(step.stage_values) / _TRIAL_DISCOUNT
            return control._replace(magnitudes=np.fmax(control.magnitudes, foreseen))
        step_size *= _TRIAL_SHRINK
    return control


def _both_steps(
    settings: PassSettings,
    startup: Startup,
    control: ControlState,
    stepper: Stepper,
    state: TimeState | None,
    stop: float,
) -> tuple[Step, ControlState, Step, Stepper]:
    """The embedded solution's step and the solution's, each with what it hands on.

    A step may be just short enough for the one's iteration, and too long for the other's.
    """
    for _ in range(_MAX_SHORTENINGS):
        embedded, advanced = controlled_step(settings, startup, control, stop)
        step, stepper = _higher_degree_step(settings, stepper, state, embedded, advanced)
        if step is not None:
            return embedded, advanced, step, stepper
        control = control._replace(step_size=abs(embedded.slab.span.length) / 2)
    raise Breakdown("the solution is too sensitive to follow", is_final=True)


def _higher_degree_step(
    settings: PassSettings, stepper: Stepper, state: TimeState | None, embedded: Step, control: ControlState
) -> tuple[Step | None, Stepper]:
    """The solution's step over the span and the meshes of `embedded`, from `state`, or if None from the start."""
    embedded_grid = embedded.slab.grid
    if state is None or state.grid.meshes != embedded_grid.meshes:
        grid = embedded_grid.with_points(embedded_grid.points + EXTRA_POINTS)
        state = initial_state(grid) if state is None else state.projected_on(grid)
    stepper = stepper._replace(try_separable=control.stepper.try_separable)
    return radau_step(settings, stepper, state, embedded.slab.span, control.magnitudes, embedded.slab)


def _for_storage(slab: Slab) -> Slab:
    """On a copy of its grid, which has none of the matrices that the original has cached."""
    return slab._replace(grid=slab.grid.with_meshes(slab.grid.meshes))


def _tail_ratio(settings: PassSettings, control: ControlState, step: Step, embedded: Step, in_time: bool) -> float:
    """The solution's tail over the embedded one's: small where it is smooth, and near 1 at a kink.

    `in_time` counts the tails in time too. In a dispersive wave a kink shows there, as modes too fast for the step.
    """
    weights = weights_at_end(settings, embedded)
    scales = control.scales

    def in_space(own: Step) -> float:
        return adaptivity.largest(adaptivity.element_tails(own.end.grid, own.end.values, scales, weights))

    def over_step(own: Step) -> float:
        return largest_time_tail(own, scales, weights)

    negligible = _NEGLIGIBLE_TAIL_SHARE * settings.local_tol
    tails = (in_space, over_step) if in_time else (in_space,)
    return max(tail(step) / max(tail(embedded), negligible) for tail in tails)


def _require_trustworthy(
    settings: PassSettings, control: ControlState, state: TimeState, discrepancy: Discrepancy
) -> None:
    """Raises `Breakdown` if the two solutions have parted, or if a flow has turned against its conditions."""
    if np.any(discrepancy.outside > _MAX_DISCREPANCY * control.scales):
        raise Breakdown("errors have grown as large as the solution", is_final=True)
    time = settings.problem.origin[settings.problem.time] + control.time
    fault = well_posedness.inflow_fault(state.grid, state.columns, time, np.sign(control.time), settings.local_tol)
    if fault:
        raise Breakdown(f"by then {fault}", is_final=True)
