"""The default for an initial-value ODE: one small network in each of a row of windows that adapt.

Each network starts from the state in which the last one ended; see `march_window`. A window is kept when its residual
meets a target, and is otherwise shortened. Windows end where the equation's data jump. If the error of the whole pass
misses `tol`, the march is repeated with a tighter target.
"""

import dataclasses

import numpy as np

from oscjax.core.arrays import EPS, Scalar
from oscjax.core.compiling import jit_for_host
from oscjax.core.errors import Attempt, ConvergenceError
from oscjax.core.progress import Kept, resumable
from oscjax.core.records import Record
from oscjax.equations.analysis.forms import Form
from oscjax.equations.analysis.structure import conditions_needed
from oscjax.equations.analysis.system import state_from
from oscjax.equations.problem import Problem
from oscjax.pinn import accuracy, windows
from oscjax.pinn.growth import MAX_EXPONENT
from oscjax.pinn.histories import Row, as_columns
from oscjax.pinn.landmarks import SAME_JUMP
from oscjax.pinn.losses import Loss, Weights
from oscjax.pinn.march_window import (
    Jet,
    MarchPlan,
    PerUnknown,
    Window,
    first_plan,
    train_window,
    window_error,
    window_loss,
)
from oscjax.pinn.references import Reference
from oscjax.pinn.trials import StartedTrial

MAX_WINDOWS = 20_000  # Tried in one pass. That takes a few minutes.
_GROWTH = 1.2  # Of the length, after a window that had steps to spare.
_SHRINK = 0.6  # After one that was rejected.
_LOOSEST_TARGET = 1e-6  # For a window's scaled residual. A looser one saves almost nothing.
_TIGHTEST_TARGET = 1e-12  # The damped least-squares problems reach little further.
_NEARLY_SOLVED = 1e-3  # A rejected window whose residual is below this has at least shown the solution's sizes.
_MIN_ROUNDINGS = 16  # Of the time: a shorter window has no distinct points.
_PACE_WINDOWS = 500  # A march gives up early if, at the pace of this many last windows,
_HOPELESS = 10  # it would need this many times its budget.
_MAX_PASSES = 4  # Over the domain, each with a tighter target.
_SAFETY = 2.0  # On the estimated error, and on how much a further pass tightens the target.
_STAGES = 20  # Of a pass, for progress and checkpoints.


class _MarchFront(Record):
    """How far a march has got in one direction.

    Attributes:
        state: The networks' own derivatives at `time`.
        corrected_state: The same with their estimated error taken off.
        length: Of the next window to try.
        sizes: Each derivative's largest magnitude in the last window that was tried.
        peaks: Each unknown's largest magnitude so far.
        errors: Each unknown's largest error so far.
        unexplained: The sum of what the windows' error estimates left out.
        accepted: The trial solution and the weights of each window.
        rows: The history, with a row for each window.
        failure: Why the march cannot go on, if so.
    """

    time: float
    state: Jet
    corrected_state: Jet
    length: float
    sizes: Jet
    peaks: PerUnknown
    errors: PerUnknown
    unexplained: PerUnknown
    accepted: tuple[tuple[StartedTrial, Weights], ...] = ()
    rows: tuple[Row, ...] = ()
    tries: int = 0
    steps: int = 0
    failure: str | None = None


def march(
    problem: Problem, form: Form, tol: float, random: np.random.Generator, reference: Reference | None
) -> Attempt:
    """The solution, and why it misses `tol`, if it does. The present precision must be float64."""
    orders = tuple(order for (order,) in form.orders)
    state = _initial_jet(form, orders)
    target = float(np.clip(tol, _TIGHTEST_TARGET, _LOOSEST_TARGET))
    plan = first_plan(problem, form, state, target, random, reference)
    whole = plan.whole

    rows: list[Row] = []
    for _ in range(_MAX_PASSES):
        fronts = []
        for end in whole.bounds[0]:
            if end != windows.initial_time(whole):
                fronts.append(_leg(plan, state, float(end), int(rows[-1]["step"]) if rows else 0))
                rows += fronts[-1].rows
        peaks = np.max([front.peaks for front in fronts], axis=0)
        error = _SAFETY * accuracy.relative(np.max([front.errors for front in fronts], axis=0), peaks)
        error = np.inf if np.isnan(error) else error
        failure = next((front.failure for front in fronts if front.failure), None)
        if failure or error <= tol or plan.target == _TIGHTEST_TARGET:
            break
        plan = dataclasses.replace(plan, target=max(plan.target * tol / error / _SAFETY**2, _TIGHTEST_TARGET))

    accepted = [window for front in fronts for window in front.accepted]
    if not accepted:
        raise ConvergenceError(failure or "")
    losses = [window_loss(whole, trial) for trial, _ in accepted]
    reached = np.array([[min(loss.bounds.min() for loss in losses), max(loss.bounds.max() for loss in losses)]])
    solution = windows.joined(whole.replace(bounds=reached), losses, [weights for _, weights in accepted]).replace(
        loss=np.float64(max(row["loss"] for front in fronts for row in front.rows)),
        error=np.float64(error),
        converged=np.bool_(error <= tol and not failure),
        history=as_columns(rows),
    )
    if not solution.converged and not failure:
        failure = (
            f"The network's error is {error:.1e}, which misses tol = {tol:g}: the errors of early windows grow along "
            "the solution. Shorten the domain, or raise tol."
        )
    return Attempt(solution, failure)


def _initial_jet(form: Form, orders: tuple[int, ...]) -> Jet:
    is_complete = len(form.conditions.terms) == conditions_needed(form)
    state = _state_from(form.conditions.program, form.params, None) if is_complete else np.full(1, np.nan)
    if not np.isfinite(state).all():
        raise ConvergenceError("The conditions do not fix one initial value for each derivative below the highest.")
    jet = np.zeros((max(orders), len(orders)))
    for unknown, values in enumerate(np.split(state, np.cumsum(orders)[:-1])):
        jet[: len(values), unknown] = values
    return jet


_state_from = jit_for_host(state_from, effort=0)


def _leg(plan: MarchPlan, state: Jet, end: float, steps_so_far: int) -> _MarchFront:
    """The march from the initial values to one end of the domain."""
    start = windows.initial_time(plan.whole)
    zeros = np.zeros(state.shape[1])
    first = _MarchFront(
        time=start,
        state=state,
        corrected_state=state,
        length=end - start,
        sizes=abs(np.vstack([state, zeros])),
        peaks=abs(state[0]),
        errors=zeros,
        unexplained=zeros,
        steps=steps_so_far,
    )

    def advance(kept: Kept, stage: int) -> Kept:
        front = kept.value
        while not front.failure and (front.time - start) / (end - start) < (stage + 1) / _STAGES:
            front = _try_window(plan, front, end)
        return Kept(front)

    def describe(kept: Kept, done: int) -> str:
        return f"{plan.whole.axes[0]} = {kept.value.time:.4g}, {len(kept.value.accepted)} windows"

    return resumable(
        "pinn", advance, Kept(first), _STAGES, describe, history=lambda kept, _: as_columns(kept.value.rows)
    ).value


def _try_window(plan: MarchPlan, front: _MarchFront, end: float) -> _MarchFront:
    """Trains one window, and returns the front after it, or the same front with a shorter window to try."""
    failure = _why_stopped(plan.whole, front, end)
    if failure:
        return front.replace(failure=failure)
    stop = _next_stop(plan, front.time, end)
    reaches_stop = abs(stop - front.time) <= _GROWTH * abs(front.length)  # Rather than leave a sliver.
    window_end = stop if reaches_stop else front.time + front.length
    length = window_end - front.time
    window = train_window(plan, front.time, length, front.state, front.sizes, front.peaks)
    front = front.replace(tries=front.tries + 1, steps=front.steps + window.steps)
    if window.residual <= plan.target and window.growth <= MAX_EXPONENT:
        growth = _GROWTH if window.had_spare_steps else 1
        next_length = front.length if reaches_stop else growth * length
        return _after_window(plan, front, window).replace(time=window_end, length=next_length)

    sizes = window.sizes
    shows_sizes = window.residual < _NEARLY_SOLVED and np.isfinite(sizes).all()
    return front.replace(length=_SHRINK * length, sizes=sizes if shows_sizes else front.sizes)


def _next_stop(plan: MarchPlan, time: float, end: float) -> float:
    """The first jump on the way from `time` to `end`, or else `end`."""
    margin = SAME_JUMP * abs(plan.whole.bounds).max()
    distances = np.sign(end - time) * (plan.jumps - time)
    is_on_the_way = (distances > margin) & (distances < abs(end - time) - margin)
    if not is_on_the_way.any():
        return end
    return float(plan.jumps[is_on_the_way][distances[is_on_the_way].argmin()])


def _after_window(plan: MarchPlan, front: _MarchFront, window: Window) -> _MarchFront:
    """The front with the state, the error and the history of a window that is kept."""
    loss = window.loss
    correction, remainder, corrected_state = window_error(window, front.corrected_state)
    row = {"step": front.steps, "loss": window.cost, "equation": window.cost}
    if plan.reference is not None:
        row["error"] = float(_reference_error(plan.reference, loss, window.weights))

    sizes = window.sizes
    unexplained = front.unexplained + remainder + EPS * sizes[0]
    is_state = np.arange(len(front.state))[:, None] < np.maximum(plan.orders, 1)[None]
    return front.replace(
        state=window.jets[-1, :-1] * is_state,
        corrected_state=corrected_state * is_state,
        sizes=sizes,
        peaks=np.maximum(front.peaks, sizes[0]),
        errors=np.maximum(front.errors, correction + unexplained),
        unexplained=unexplained,
        accepted=(*front.accepted, (loss.trial, window.weights)),
        rows=(*front.rows, row),
    )


def _why_stopped(whole: Loss, front: _MarchFront, end: float) -> str | None:
    """Why the march cannot reach `end`: its windows have shrunk to rounding, or its budget will not last."""
    (axis,) = whole.axes
    if abs(front.length) < max(_MIN_ROUNDINGS * EPS * abs(front.time), EPS**2 * np.ptp(whole.bounds)):
        return (
            f"The solution cannot be continued past {axis} = {front.time:.10g}: there it becomes infinite, or the "
            "equation has no real solution. End the domain before that point."
        )
    is_hopeless = False
    if len(front.accepted) > _PACE_WINDOWS:
        pace = abs(front.time - front.accepted[-_PACE_WINDOWS][0].start) / _PACE_WINDOWS
        is_hopeless = abs(end - front.time) > _HOPELESS * MAX_WINDOWS * pace
    if is_hopeless or front.tries >= MAX_WINDOWS:
        return (
            f"The solution needs more than the budget of {MAX_WINDOWS:,} windows: {len(front.accepted):,} reach only "
            f"{axis} = {front.time:.10g}. It may stick at a jump there. Shorten the domain, or use the default method."
        )
    return None


@jit_for_host
def _reference_error(reference: Reference, loss: Loss, weights: Weights) -> Scalar:
    return reference.error(loss.function(weights), loss.bounds)
