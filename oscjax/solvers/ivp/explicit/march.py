"""Adaptive stepping with a `Method`, for one problem or a batch, and the decision to hand a problem over.

Each member of a batch has its own time and step size. One that has ended idles until all have.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from oscjax.core.arrays import EPS, TINY, Flag, PyTree, Scalar, namespace
from oscjax.core.kernels import fused_max, in_one_kernel
from oscjax.solvers.ivp import controller
from oscjax.solvers.ivp.controller import StepControl
from oscjax.solvers.ivp.explicit.field import Entries, Field, State, any_member
from oscjax.solvers.ivp.explicit.method import Marching, Method, Trial

T = TypeVar("T")

MAX_MARCHES = 4  # A march that misses the tolerance is repeated with a tighter one, which costs less than handing over.
_RETRY_MARGIN = 0.2  # It aims at this fraction of the tolerance.
_MAX_TIGHTENING = 1e-15

# The tolerance of one step is a fraction of the whole, within the range where its estimate holds. Rounding is allowed
# for apart from it, so it needs no floor.
_LOCAL_TOL_DIVISOR = 10
_MAX_LOCAL_TOL = 1e-5

_EVALUATION_ERROR = 8 * EPS  # The rounding of finding and summing a series.
_SMALLEST_SENSITIVITY = 1e-3  # Of the largest in its direction. No march is repeated for the sake of a smaller one.

_MIN_STEP_OF_SPAN = 1e-15  # What needs shorter steps is as good as singular, which the implicit march knows more about.

# A problem is stiff if its steps are rejected or do not lengthen, although the solution is quiet in them.
_LENGTHENING = 1.5
_STIFF_STEPS = 10  # So many in a row are no accident.
_STIFF_EVIDENCE = 1e5  # Their number times that of the steps left: the less there is to save, the longer it waits.
_MIN_STEPS_SAVED = 500  # With fewer left to go, starting again with implicit steps would take longer.

# A march is given up once it has taken so many steps, if at its mean pace it would need so many.
_MIN_STEPS_TO_FORECAST = 20_000
_MAX_STEPS = 1e7


class Attempt(NamedTuple):
    """A trial step from `state` at `start` to `end`, and its fate."""

    start: Scalar
    end: Scalar
    state: State
    trial: Trial
    accepted: Flag


class Keeper(NamedTuple):
    """What a caller keeps of a march. Each function takes what has been kept so far, but for the first.

    Attributes:
        nothing: What is kept before any step, given the initial values.
        keep: Takes note of an `Attempt`.
        has_room: Whether the march may go on.
        next_stop: The next time at which a step must end, if there are any.
    """

    nothing: Callable[[State], PyTree]
    keep: Callable[[PyTree, Attempt], PyTree]
    has_room: Callable[[PyTree], Flag] = lambda kept: True
    next_stop: Callable[[PyTree], Scalar] | None = None


class Outcome(NamedTuple):
    """What was `kept` of a whole march, and its `error`, which is infinite unless it arrived.

    `factor` is the best guess at what a similar march should multiply the tolerance of its steps by.
    """

    kept: PyTree
    error: Scalar
    factor: Scalar


class _Retrying(NamedTuple):
    """The marches so far, the factor for the next, whether one is needed, and the outcome of the last."""

    marches: int
    factor: Scalar
    is_missed: Flag
    outcome: Outcome


class _Judged(NamedTuple):
    """A step as the controller sees it; see `ivp.step.Step`. One that is not finite does not count as solved."""

    start: Scalar
    end: Scalar
    size: Scalar
    solved: Flag
    overreach: Scalar
    order: int
    laboured: bool = False
    end_jet: np.ndarray = np.zeros(())


def step_control(start: Scalar, end: Scalar, tol: Scalar, factor: Scalar) -> StepControl:
    """The control for a march from `start` to `end`, whose steps have `factor` times their usual tolerance."""
    span = abs(end - start)
    control = controller.step_control(end, span, tol, careful=False)
    return control._replace(
        tol=factor * jnp.minimum(tol / _LOCAL_TOL_DIVISOR, _MAX_LOCAL_TOL), min_step=_MIN_STEP_OF_SPAN * span
    )


def next_factor(factor: Scalar, tol: Scalar, error: Scalar) -> Scalar:
    """The factor of `step_control` that should meet `tol`, if `factor` gave this `error`."""
    return namespace(error).clip(factor * _RETRY_MARGIN * tol / error, _MAX_TIGHTENING, 1)


def starting(field: Field, state: State, companion: State, control: StepControl) -> Marching:
    """A march at its initial values."""
    zero = jnp.zeros(state[0].shape[2:])
    return Marching(
        t=zero + field.problem.start,
        step_size=zero + (control.end - field.problem.start),
        state=state,
        companion=companion,
        roundoff=jnp.full_like(state[0][:1], np.inf),
        peaks=field.pooled(abs(field.of_unknowns(state))),
        errors=jnp.zeros_like(state[0]),
        stiff_steps=zero,
        limit=zero + np.nan,
        attempts=zero,
    )


def is_under_way(marching: Marching, control: StepControl) -> Flag:
    """Whether a march has neither arrived nor given up."""
    return (marching.t != control.end) & (marching.step_size != 0)


def relative_error(marching: Marching) -> Scalar:
    """The error of the solution so far, in the sense of `core.accuracy`."""
    return _relative(marching.errors[:1], marching.peaks[:1], 0.0) + _EVALUATION_ERROR


def march(
    method: Method, field: Field, marching: Marching, control: StepControl, keeper: Keeper, kept: PyTree
) -> tuple[Marching, PyTree]:
    """Steps on for as long as it can."""

    def is_running(marching: Marching, kept: PyTree) -> Flag:
        return is_under_way(marching, control) & keeper.has_room(kept)

    def advance(carry: tuple[Marching, PyTree]) -> tuple[Marching, PyTree]:
        marching, kept = carry
        stop = None if keeper.next_stop is None else keeper.next_stop(kept)
        following, attempt = _attempt(method, field, marching, control, stop, is_running(marching, kept))
        return following, keeper.keep(kept, attempt)

    return jax.lax.while_loop(lambda carry: any_member(is_running(*carry)), advance, (marching, kept))


def within_tolerance(method: Method, field: Field, end: Scalar, tol: Scalar, factor: Scalar, keeper: Keeper) -> Outcome:
    """A whole `march`, which is repeated if the solution or a sensitivity misses `tol`."""
    with jax.numpy_rank_promotion("allow"):
        state = field.first_state()
        companion = method.first_companion(field, state)

    def again(carry: _Retrying) -> _Retrying:
        control = step_control(field.problem.start, end, tol, carry.factor)
        first = starting(field, state, companion, control)
        last, kept = march(method, field, first, control, keeper, keeper.nothing(state))
        has_arrived = last.t == end
        error = relative_error(last)
        worst = jnp.maximum(error, _relative(last.errors[1:], last.peaks[1:], _SMALLEST_SENSITIVITY))
        is_missed = has_arrived & (worst > tol)
        outcome = Outcome(kept, jnp.where(has_arrived, error, np.inf), next_factor(carry.factor, tol, worst))
        return _Retrying(carry.marches + 1, jnp.where(is_missed, outcome.factor, carry.factor), is_missed, outcome)

    def run() -> Outcome:
        ones = jnp.ones(jnp.shape(end))
        first = _Retrying(0, factor * ones, ones > 0, Outcome(keeper.nothing(state), ones, ones))
        return jax.lax.while_loop(
            lambda carry: (carry.marches < MAX_MARCHES) & any_member(carry.is_missed), again, first
        ).outcome

    return compiled(field, run)


def compiled(field: Field, function: Callable[[], T]) -> T:
    """Calls a `function` that marches, as one kernel if that suits the `field`."""
    with jax.numpy_rank_promotion("allow"):  # With the members last, a number for each broadcasts as it should.
        return in_one_kernel(function) if field.fits_one_kernel else function()


def _relative(errors: Entries, peaks: Entries, least: float) -> Scalar:
    """The largest of `errors` over `peaks`, none of which counts as below `least` times the largest."""
    if not len(errors):
        return 0.0
    largest = fused_max(peaks, [1])[:, None]
    scales = jnp.where(peaks > 0, jnp.maximum(peaks, least * largest), jnp.where(largest > 0, largest, 1))
    return fused_max(errors / scales, [0, 1])


def _attempt(
    method: Method, field: Field, marching: Marching, control: StepControl, stop: Scalar | None, is_running: Flag
) -> tuple[Marching, Attempt]:
    """Tries one step, which goes no further than `stop`."""
    end = controller.step_end(control, marching.t, marching.step_size)
    is_cut_short = False
    if stop is not None:
        is_cut_short = abs(stop - marching.t) < abs(end - marching.t)
        end = jnp.where(is_cut_short, stop, end)
    h = end - marching.t
    trial = method.trial(field, marching, control, end, is_running)
    judged = _Judged(marching.t, end, h, trial.solved, trial.overreach, method.order)
    verdict = controller.judge(control, judged, trial.error_ratio, marching.limit)  # type: ignore[arg-type]
    accepted = is_running & verdict.accurate

    is_held_back = ~jnp.asarray(is_cut_short) & (abs(verdict.next_size) < _LENGTHENING * abs(h))
    moved = marching._replace(
        t=end,
        state=[jnp.where(abs(row) < TINY, 0, row) for row in trial.state],  # Underflow need not be followed.
        companion=trial.companion,
        peaks=jnp.maximum(marching.peaks, field.pooled(trial.magnitudes)),
        errors=jnp.maximum(marching.errors, trial.errors),
        stiff_steps=trial.is_quiet * (marching.stiff_steps + is_held_back),
        limit=jnp.where(is_cut_short, np.nan, verdict.limit),
    )
    following = jax.tree.map(lambda new, old: old if new is old else jnp.where(accepted, new, old), moved, marching)
    gives_up = verdict.forced | (accepted & _is_stiff(following, control)) | _is_endless(field, following, control)
    keeps_size = ~is_running | (is_cut_short & accepted & (abs(verdict.next_size) < abs(marching.step_size)))
    following = following._replace(
        step_size=jnp.where(gives_up & is_running, 0, jnp.where(keeps_size, marching.step_size, verdict.next_size)),
        roundoff=trial.roundoff,
        stiff_steps=following.stiff_steps + ~accepted,
        attempts=marching.attempts + is_running,
    )
    return following, Attempt(marching.t, end, marching.state, trial, accepted)


def _is_stiff(marching: Marching, control: StepControl) -> Flag:
    steps_left = abs((control.end - marching.t) / marching.step_size)
    is_certain = (marching.stiff_steps >= _STIFF_STEPS) & (marching.stiff_steps * steps_left > _STIFF_EVIDENCE)
    return is_certain & (steps_left > _MIN_STEPS_SAVED)


def _is_endless(field: Field, marching: Marching, control: StepControl) -> Flag:
    covered = abs((marching.t - field.problem.start) / (control.end - field.problem.start))
    return (marching.attempts > _MIN_STEPS_TO_FORECAST) & (marching.attempts > _MAX_STEPS * covered)
