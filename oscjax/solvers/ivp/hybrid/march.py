"""Adaptive stepping as one compiled loop. A step ends at the next breakpoint, or is cut short at its first event."""

import enum
import functools
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float

from oscjax.core.arrays import EPS, TINY, AnyArray, Flag, Integer, Scalar, finite_or_zero, namespace
from oscjax.core.kernels import in_one_kernel
from oscjax.equations.analysis.hybrid import HybridSystem
from oscjax.solvers.ivp import controller
from oscjax.solvers.ivp.controller import StepControl
from oscjax.solvers.ivp.hybrid import crossings, past, sampling, step, watching
from oscjax.solvers.ivp.hybrid.crossings import Sampled
from oscjax.solvers.ivp.hybrid.directions import PERTURBATION, VALUE, Directions
from oscjax.solvers.ivp.hybrid.past import SMOOTH, Past
from oscjax.solvers.ivp.hybrid.sampling import NODES, POINTS, TO_SLOPES, largest, transformed
from oscjax.solvers.ivp.hybrid.statement import Facts, HybridProblem, facts_of
from oscjax.solvers.ivp.hybrid.step import Errors, Task
from oscjax.solvers.ivp.hybrid.watching import Kinds, Watch
from oscjax.solvers.ode.solution import relative_errors

T = TypeVar("T")

MAX_MARCHES = 3  # A march that misses the tolerance is repeated with a tighter one.
_RETRY_MARGIN = 0.05  # It aims at this fraction of the tolerance.
_MIN_FACTOR = 1e-12

# Errors add up, so a step gets the share of the tolerance that it has of the span, within limits.
_TOL_SHARE = 0.1
_MIN_SHARE = 1e-5
_MAX_SHARE = 0.03
_MAX_LOCAL_TOL = 1e-6  # The estimate of a local error holds below this.
_MIN_STEP_OF_SPAN = 1e-30
_HORIZON = 1e100  # An infinite domain is given up here, long before a power of the step size overflows.
_SAFETY = 3.0  # The errors are estimates, not bounds, so they are enlarged by this.

_EARLY = 1 / 32  # A step that would be cut to less is taken again, since its rounding errors are those of the whole.
_ROOM_AFTER_EVENT = 3.0  # The next step is at most this many times what was used of the last, or half of that one.
_TRANSVERSAL = 1e-6  # A switch with a smaller slope, beside its change in the step, leaves zero and does not cross it.
_TOUCH_CURVATURE = 64.0  # Bounds the squared slope within δ of an extremum, in units of δ times the change in a step.
_AS_GOOD_AS_ZERO = 1e-10  # Of its peak: a trigger this small fires where the solution cannot be continued.


class Status(enum.IntEnum):
    """Why a march has ended."""

    UNDER_WAY = 0
    ARRIVED = 1
    STOPPED = 2
    ACCUMULATED = 3
    DEAD_END = 4
    NO_START = 5
    ENDLESS = 6


class Goal(NamedTuple):
    """A march from `start` to `end` within `tol`, whose steps have `factor` times their usual tolerance."""

    start: Scalar
    end: Scalar
    tol: Scalar
    factor: Scalar


class March(NamedTuple):
    """Where a march has got to. All of it is real numbers.

    Attributes:
        t: The start of the next step.
        late: How much later the state is than t, which is rounded. Many events would add that up to a drift.
        size: The step size to try.
        target: Where the next step must end, to look into a graze. Otherwise NaN.
        state: The solution at t.
        modes: Those of the switches, or NaN before they are read.
        lags: The delays.
        kink: The order of the kink at t.
        sources: As in the last `Breakpoint`.
        limit: That of the last accepted step's `Verdict`.
        rejections: How many steps have been rejected since then.
        stall_count: Rises with each step that is forced.
        magnitudes: Each unknown's largest so far.
        errors: The estimate of its largest error so far.
        touch: The first time at which a trigger was too near to a graze to tell whether it fires. Otherwise NaN.
        status: A `Status`.
        place: The time at which the events accumulate, if they do.
    """

    t: Float[AnyArray, " directions"]
    late: Scalar
    size: Scalar
    target: Scalar
    state: Float[AnyArray, "directions state"]
    modes: Float[AnyArray, " switches"]
    lags: Float[AnyArray, "directions lags"]
    kink: Scalar
    sources: Float[AnyArray, " lags"]
    watch: Watch
    limit: Scalar
    rejections: Scalar
    stall_count: Scalar
    magnitudes: Float[AnyArray, " unknowns"]
    errors: Float[AnyArray, " unknowns"]
    touch: Scalar
    status: Scalar
    place: Scalar


class Progress(NamedTuple):
    """A march, and the `count` of its steps that are in `past`."""

    march: March
    count: Integer
    past: Past


class _Judged(NamedTuple):
    """A step as the controller sees it; see `ivp.step.Step`."""

    start: Scalar
    end: Scalar
    size: Scalar
    solved: Flag
    overreach: Scalar
    laboured: Flag
    end_jet: jax.Array
    order: int = NODES


class _Ending(NamedTuple):
    """A step as it is kept: up to its first event, if it has one.

    Attributes:
        fraction: How much of the trial step that is.
        t: Its end.
        late: As for `March`.
        columns: The solution at its points.
        state: The state after any event.
        modes: The modes after it.
        changes: The watched functions that change at its end.
        fires: The triggers among them that fire.
        are_due: Those that are at zero there, and may change in the next step.
        slope: That of the first of them, per trial step.
    """

    fraction: Scalar
    t: Float[jax.Array, " directions"]
    late: Scalar
    columns: Float[jax.Array, "directions columns points"]
    state: Float[jax.Array, "directions state"]
    modes: Float[AnyArray, " switches"]
    changes: Bool[AnyArray, " watched"]
    fires: Bool[AnyArray, " watched"]
    are_due: Bool[AnyArray, " watched"]
    slope: Scalar


class _Marcher(NamedTuple):
    """What stays the same throughout a march."""

    directions: Directions
    facts: Facts
    kinds: Kinds
    goal: Goal
    lags: Float[jax.Array, "directions lags"]

    @property
    def system(self) -> HybridSystem:
        return self.directions.problem.system


def unmarched(system: HybridSystem, directions: int) -> March:
    """A march that lacks only its times and its state."""
    zero = np.zeros(())
    return March(
        t=np.zeros(directions),
        late=zero,
        size=zero,
        target=zero + np.nan,
        state=np.zeros((directions, system.state_size)),
        modes=np.full(facts_of(system).switches, np.nan),
        lags=np.zeros((directions, system.lag_count)),
        kink=zero,
        sources=np.zeros(system.lag_count),
        watch=watching.first_watch(watching.kinds_of(system)),
        limit=zero + np.nan,
        rejections=zero,
        stall_count=zero,
        magnitudes=np.zeros(len(system.orders)),
        errors=np.zeros(len(system.orders)),
        touch=zero + np.nan,
        status=zero,
        place=zero + np.nan,
    )


def first_march(directions: Directions, goal: Goal) -> March:
    """A march at its initial values."""
    system: HybridSystem = directions.problem.system
    state, lags = directions.of(
        lambda problem, _: (problem.first_state(), problem.system.lag_values()), jnp.zeros(directions.size)
    )
    rounding = EPS / 2 * abs(state[VALUE]) * (1 + np.arange(system.state_size) / system.state_size)
    can_start = jnp.isfinite(state[VALUE]).all() & are_valid(facts_of(system), lags[VALUE])
    march = unmarched(system, directions.size)
    return march._replace(
        t=goal.start * directions.only(VALUE),
        size=_span(goal),
        state=state + directions.only(PERTURBATION, 1) * rounding[None],
        lags=lags,
        watch=march.watch._replace(last_time=march.watch.last_time + goal.start),
        status=jnp.where(can_start, float(Status.UNDER_WAY), float(Status.NO_START)),
    )


def are_valid(facts: Facts, lags: Float[AnyArray, " lags"]) -> Flag:
    """Whether no delay is negative, and that of a highest derivative is positive."""
    xp = namespace(lags)
    return xp.all(xp.isfinite(lags) & xp.where(facts.is_neutral, lags > 0, lags >= 0))


def _span(goal: Goal) -> Scalar:
    """The length of the domain, or 1 if that has no end."""
    return jnp.where(jnp.isfinite(goal.end), goal.end - goal.start, 1.0)


def marched(directions: Directions, goal: Goal, progress: Progress, on_cpu: bool) -> Progress:
    """Steps on until the march has ended, or its past is full."""
    system: HybridSystem = directions.problem.system
    marcher = _Marcher(directions, facts_of(system), watching.kinds_of(system), goal, progress.march.lags)
    capacity = len(progress.past.series)

    def run() -> Progress:
        def is_running(progress: Progress) -> Flag:
            return (progress.march.status == Status.UNDER_WAY.value) & (progress.count < capacity)

        return jax.lax.while_loop(is_running, functools.partial(_attempt, marcher), progress)

    with jax.numpy_rank_promotion("allow"):
        return in_one_kernel(run) if on_cpu and marcher.facts.fits_one_kernel else run()


def relative_error(march: March) -> Scalar:
    """The error of the solution so far, in the sense of `core.accuracy`."""
    return relative_errors(march.errors[None], march.magnitudes[None], may_vanish=False)[0]


def next_factor(goal: Goal, march: March) -> Scalar:
    """The factor for another march, if this one has missed its goal. Otherwise NaN."""
    xp = namespace(march.errors)
    error = xp.where(xp.isnan(march.touch), relative_error(march), np.inf)
    has_ended = (march.status == Status.ARRIVED.value) | (march.status == Status.STOPPED.value)
    factor = xp.maximum(goal.factor * _RETRY_MARGIN * goal.tol / error, _MIN_FACTOR)
    return xp.where(has_ended & (error > goal.tol) & (factor < goal.factor), factor, np.nan)


def _attempt(marcher: _Marcher, progress: Progress) -> Progress:
    """Tries one step."""
    directions, facts, kinds, goal, _ = marcher
    march, count, before = progress
    before = before._replace(edges=jax.lax.dynamic_update_index_in_dim(before.edges, march.t, count, 0))
    march, task, end, is_cut_short = _next_task(marcher, march, count, before)
    system = marcher.system.reaching_history(task.in_history)
    t = march.t[VALUE]
    h = task.size[VALUE]
    share = jnp.clip(h / (goal.end - goal.start), _MIN_SHARE, _MAX_SHARE)
    control = _control(marcher, goal.factor * jnp.minimum(_TOL_SHARE * share * goal.tol, _MAX_LOCAL_TOL))
    is_shortest = controller.cannot_be_shortened(control, t, end[VALUE]) & ~is_cut_short

    solved = step.solve_step(directions, task, control.tol, is_shortest)
    series = sampling.series_of_change(solved.columns)
    sampled = crossings.sample(system, task, solved.columns[VALUE])
    middle = solved.columns[VALUE, :, sampling.MIDDLE]
    roundoff = abs(
        system.highest_from(task.times[VALUE, sampling.MIDDLE], middle, task.modes, sampled.residual_roundoff)
    )
    errors = step.local_errors(directions, facts, task, solved, series, finite_or_zero(roundoff), control.tol)
    ratio = jnp.maximum(errors.ratio, crossings.resolution_ratio(sampled))
    overreach = jnp.maximum(solved.overreach, sampled.overreach)
    is_laboured = solved.iterations > step.LABOURED_ITERATIONS
    judged = _Judged(t, end[VALUE], h, errors.is_solved, overreach, is_laboured, solved.columns[VALUE, :, -1])
    verdict = controller.judge(control, judged, ratio, march.limit)  # type: ignore[arg-type]
    verdict = controller.hastened(judged, verdict, march.rejections)  # type: ignore[arg-type]

    trial = _Trial(task, end, solved.columns, series, sampled, errors, verdict)
    outcome = _with_events(marcher, march, trial) if facts.watched else _without_events(marcher, march, trial)
    following, ending, accepted = outcome
    keeps_size = is_cut_short & accepted & (ending.fraction == 1) & (verdict.next_size > h)
    following = following._replace(
        size=jnp.where(keeps_size, jnp.maximum(march.size, following.size), following.size),
        limit=jnp.where(accepted, jnp.where(is_cut_short | (ending.fraction < 1), np.nan, verdict.limit), march.limit),
        rejections=jnp.where(verdict.accepted, 0, march.rejections + 1),
        stall_count=controller.next_stall_count(march.stall_count, verdict),
    )

    own_errors = _own_errors(marcher, trial, ending)
    magnitudes = largest(ending.columns[VALUE, system.value_columns])
    moved = following._replace(
        t=ending.t,
        late=ending.late,
        state=jnp.where(abs(ending.state) < TINY, 0, ending.state),  # Underflow need not be followed.
        magnitudes=jnp.maximum(march.magnitudes, magnitudes),
        errors=jnp.maximum(march.errors, own_errors),
    )
    following = jax.tree.map(lambda new, old: old if new is old else jnp.where(accepted, new, old), moved, following)
    is_lost = (following.stall_count >= controller.MAX_STALLS) | ~jnp.isfinite(following.state[VALUE].sum())
    status = jnp.where(following.t[VALUE] >= _HORIZON, Status.ENDLESS.value, Status.UNDER_WAY.value)
    status = jnp.where(following.t[VALUE] >= goal.end, Status.ARRIVED.value, status)
    status = jnp.where(is_lost, Status.DEAD_END.value, status)
    following = following._replace(status=jnp.where(following.status > 0, following.status, status))
    return Progress(following, count + accepted, _recorded(marcher, before, count, march, trial, ending, own_errors))


class _Trial(NamedTuple):
    """A step to `end` that has been taken and judged, but not yet searched for events."""

    task: Task
    end: Float[jax.Array, " directions"]
    columns: Float[jax.Array, "directions columns points"]
    series: Float[jax.Array, "directions columns terms"]
    sampled: Sampled
    errors: Errors
    verdict: controller.Verdict


def _control(marcher: _Marcher, tol: Scalar) -> StepControl:
    return StepControl(marcher.goal.end, tol, controller.SLACK, _MIN_STEP_OF_SPAN * _span(marcher.goal))


def _next_task(marcher: _Marcher, march: March, count: Integer, before: Past) -> tuple[March, Task, jax.Array, Flag]:
    """The march with its breakpoints brought up to date, its next step, that step's end, and if it is cut short."""
    directions, facts, _, goal, lags = marcher
    system = marcher.system
    t = march.t[VALUE]
    free_end = controller.step_end(_control(marcher, 0.0), t, march.size)
    end = jnp.where(jnp.isnan(march.target), free_end, march.target) * directions.only(VALUE)
    in_history = t + past.time_resolution(t, lags[VALUE]) < goal.start + lags[VALUE]
    if system.lag_count:
        point = past.next_breakpoint(facts, before, count, t, march.kink, lags, march.sources.astype(np.int32))
        march = march._replace(kink=point.kink, sources=point.sources.astype(float))
        to_go = point.t[VALUE] - t
        is_near = jnp.isnan(march.target) & (point.t[VALUE] < goal.end) & (to_go < 2 * (end[VALUE] - t))
        halfway = (t + to_go / 2) * directions.only(VALUE)  # Two equal steps are better than one and a sliver.
        end = jnp.where(is_near, jnp.where(to_go <= 1.1 * (end[VALUE] - t), point.t, halfway), end)
        longest = jnp.min(jnp.where(facts.is_neutral, lags[VALUE], np.inf))
        end = jnp.where(end[VALUE] - t > longest * 1.001, (t + longest) * directions.only(VALUE), end)

    size = end - march.t - march.late * directions.only(VALUE)
    times = march.t[:, None] + (march.late * directions.only(VALUE, 1) + size[:, None] * POINTS[None])
    recalled = (
        past.recalled(directions, system, facts, before, count, times, lags, in_history) if system.delays else None
    )
    task = Task(times, size, march.state, finite_or_zero(march.modes), lags, in_history, recalled)
    return march, task, end, end[VALUE] < free_end


def _with_errors_taken_up(marcher: _Marcher, trial: _Trial, errors: jax.Array) -> jax.Array:
    """The columns, whose perturbation has taken up these `errors` of the state.

    They get the sign that makes it grow, and in part that of the state, which catches a drift in an orbit's energy.
    """
    size = marcher.system.state_size
    at_end = trial.columns[:, :size, -1]
    signs = jnp.where(at_end[PERTURBATION] < 0, -1.0, 1.0) + jnp.sign(at_end[VALUE]) / 2
    taken_up = jnp.pad(signs * errors[:size], (0, len(errors) - size))
    return trial.columns + marcher.directions.only(PERTURBATION, 2) * taken_up[None, :, None]


def _local_error(marcher: _Marcher, trial: _Trial, is_cut: Flag) -> jax.Array:
    """What a step passes on. Delays read its inside, and so does an event."""
    errors = trial.errors
    whole = largest(trial.columns[VALUE] - trial.columns[VALUE, :, :1])
    is_read_inside = is_cut | (marcher.system.lag_count > 0)
    return jnp.where(trial.errors.is_solved, jnp.where(is_read_inside, errors.passing, errors.lasting), whole)


def _whole_step(marcher: _Marcher, trial: _Trial, columns: jax.Array) -> _Ending:
    nothing = np.zeros(marcher.facts.watched, bool)
    state = columns[:, : marcher.system.state_size, -1]
    zero = jnp.zeros(())
    return _Ending(
        zero + 1, trial.end, zero, columns, state, jnp.asarray(trial.task.modes), nothing, nothing, nothing, zero
    )


def _without_events(marcher: _Marcher, march: March, trial: _Trial) -> tuple[March, _Ending, Flag]:
    columns = _with_errors_taken_up(marcher, trial, _local_error(marcher, trial, False))
    accepted = trial.verdict.accepted
    following = march._replace(size=trial.verdict.next_size, kink=jnp.where(accepted, SMOOTH, march.kink))
    return following, _whole_step(marcher, trial, columns), accepted


def _with_events(marcher: _Marcher, march: March, trial: _Trial) -> tuple[March, _Ending, Flag]:
    """Amends the controller's verdict for what the watched functions do in a trial step."""
    _, facts, kinds, goal, _ = marcher
    own_noise = trial.sampled.noise
    trial = trial._replace(sampled=trial.sampled._replace(noise=jnp.maximum(own_noise, march.watch.blur)))
    task, sampled, verdict = trial.task, trial.sampled, trial.verdict
    h = task.size[VALUE]
    sides, fires_at_once, is_away = watching.at_start(kinds, march.watch, sampled)
    margins = sides[:, None] * sampled.values
    are_changed = margins < -sampled.noise[:, None]

    # A step that held the wrong modes is void. The right ones do not depend on it.
    is_void = (are_changed[:, 0] & ~kinds.is_trigger).any() | jnp.isnan(march.modes).any()
    is_spent = kinds.is_trigger & (abs(sampled.values[:, 0]) < _AS_GOOD_AS_ZERO * march.watch.peak)
    fires_at_once = jnp.where(verdict.forced, fires_at_once | is_spent, fires_at_once & verdict.accepted) & ~is_void
    is_immediate = fires_at_once.any()
    graze = jnp.where(verdict.shortest, 1, crossings.first_graze(margins, sampled.noise))
    is_sound = verdict.accepted & ~is_void & ~is_immediate
    grazes = is_sound & (graze < 1) & (graze * h > 1e4 * EPS * abs(march.t[VALUE]))
    crosses = is_sound & ~grazes & are_changed.any()

    local_error = jnp.where(is_immediate, 0, _local_error(marcher, trial, crosses))
    columns = _with_errors_taken_up(marcher, trial, local_error)
    cut = functools.partial(_cut_step, marcher, march, trial, columns, sides, are_changed, fires_at_once)
    ending = jax.lax.cond(crosses | is_immediate, cut, lambda: _whole_step(marcher, trial, columns))

    was_away = (ending.changes & is_away).any()
    is_early = (
        crosses
        & (ending.fraction < _EARLY)
        & was_away
        & (ending.fraction * h > 1e3 * EPS * abs(march.t[VALUE]))
        & (ending.fraction > 0)
        & ~verdict.shortest
    )
    accepted = is_immediate | (is_sound & ~grazes & ~is_early)
    has_advanced = ending.t[VALUE] > march.t[VALUE]
    happens = jnp.where(kinds.is_trigger, ending.fires, ending.changes)

    reached = sampling.values_at(
        sampled.values[:, 0], sampling.series_of_change(sampled.values), ending.fraction * POINTS
    )
    watch = watching.after_step(
        kinds,
        march.watch,
        sampled,
        sides,
        reached,
        has_advanced,
        ending.changes,
        is_immediate,
        ending.are_due,
        own_noise,
    )
    watch, place = watching.after_events(kinds, watch, sampled.noise, happens, ending.t[VALUE], goal.start, goal.end)
    touch = jnp.fmin(march.touch, _first_touch(marcher, march, trial, ending, sides))
    is_end_of_touch = verdict.forced & is_immediate & (ending.t[VALUE] - touch < 1e-3 * (touch - goal.start))
    stops = (ending.fires & kinds.stops).any()
    resets = (ending.fires & kinds.acts).any()
    kink = jnp.where(resets, 0, jnp.where((ending.changes & ~kinds.is_trigger).any(), 1, SMOOTH))
    after = march._replace(
        modes=ending.modes,
        watch=watch,
        kink=kink,
        touch=jnp.where(is_end_of_touch, np.nan, touch),
        status=jnp.where(stops, Status.STOPPED.value, jnp.where(jnp.isnan(place), 0.0, Status.ACCUMULATED.value)),
        place=place,
    )
    following: March = jax.tree.map(lambda new, old: old if new is old else jnp.where(accepted, new, old), after, march)

    after_event = jnp.minimum(verdict.next_size, h * jnp.maximum(_ROOM_AFTER_EVENT * ending.fraction, 1 / 2))
    size = jnp.where(crosses & has_advanced, after_event, verdict.next_size)
    size = jnp.where(is_early, 4 * ending.fraction * h, size)
    keeps_size = is_void | grazes | is_immediate | (crosses & ~has_advanced)
    following = following._replace(
        size=jnp.where(keeps_size, march.size, size),
        target=jnp.where(grazes, march.t[VALUE] + graze * h, np.nan),
        modes=jnp.where(is_void, finite_or_zero(sampled.modes), following.modes),
        kink=jnp.where(is_void, jnp.minimum(march.kink, 1), following.kink),
        stall_count=march.stall_count,
    )
    return following, ending, accepted


def _cut_step(
    marcher: _Marcher,
    march: March,
    trial: _Trial,
    columns: jax.Array,
    sides: jax.Array,
    are_changed: jax.Array,
    fires_at_once: jax.Array,
) -> _Ending:
    """The trial step up to its first event, which is at its start if any trigger `fires_at_once`."""
    directions, facts, kinds, _, _ = marcher
    task, sampled = trial.task, trial.sampled
    system = marcher.system.reaching_history(task.in_history)
    is_immediate = fires_at_once.any()
    are_changed &= ~is_immediate
    located = crossings.locate(system, task, columns[VALUE], trial.series[VALUE], sampled, sides, are_changed)
    index = located.index
    change = largest(sampled.functions[index] - sampled.functions[index, 0])
    is_crossing = jnp.asarray(kinds.is_trigger)[index] | (abs(located.slope) > _TRANSVERSAL * change)
    first = columns[..., 0]
    fraction = crossings.polished(directions, task, first, trial.series, located, sampled.roundoff[index], is_crossing)
    fraction = jnp.where(is_immediate, 0, fraction)

    # Triggers that only happen to coincide fire one after the other, so that each time has its own derivatives.
    together = located.are_due & (kinds.group == jnp.asarray(kinds.group)[index])
    changes = jnp.where(is_immediate, fires_at_once, together)
    is_rising = is_immediate | (sides < 0) | ~kinds.is_inequality
    t = task.times[VALUE, 0] + fraction[VALUE] * task.size[VALUE]
    at_event = sampling.values_at(first[VALUE], trial.series[VALUE], fraction[VALUE])
    fires = changes & is_rising & jnp.pad(system.tests(t, at_event), (0, facts.switches))

    def kept(
        problem: HybridProblem, start: Scalar, h: Scalar, first: jax.Array, series: jax.Array, fraction: Scalar
    ) -> tuple[jax.Array, ...]:
        columns = sampling.values_at(first, series, fraction * POINTS)
        system = problem.system.reaching_history(task.in_history)
        state = system.reset_state(start + fraction * h, columns[:, -1], task.modes, fires[: facts.triggers])
        return fraction * h, columns, state

    used, columns, state = directions.of(kept, task.times[:, 0], task.size, first, trial.series, fraction)
    used += march.late * directions.only(VALUE)
    end = march.t + jnp.where(directions.only(VALUE) > 0, jnp.maximum(used, 0), used)
    late = used[VALUE] - (end[VALUE] - march.t[VALUE])
    takes_mode = changes[facts.triggers :].any() & ~is_immediate
    modes = jnp.where(takes_mode & changes[facts.triggers :], located.modes, task.modes)
    return _Ending(fraction[VALUE], end, late, columns, state, modes, changes, fires, located.are_due, located.slope)


def _first_touch(marcher: _Marcher, march: March, trial: _Trial, ending: _Ending, sides: jax.Array) -> Scalar:
    """The time at which an event's function turns round within its own error of zero, if it does. Otherwise NaN."""
    triggers = len(marcher.system.resets)
    if not triggers:
        return jnp.full((), np.nan)
    task, sampled = trial.task, trial.sampled
    system = marcher.system.reaching_history(task.in_history)
    unknowns = len(system.orders)

    def values(times: jax.Array, columns: jax.Array) -> jax.Array:
        evaluated = jax.vmap(lambda t, each: system.watched(t, each, task.modes), (0, 1))(times, columns)
        return evaluated.residual[:, unknowns : unknowns + triggers].T

    functions = sampled.functions[:triggers]
    moved = (task.times[PERTURBATION], trial.columns[PERTURBATION])
    slopes = transformed(TO_SLOPES, functions - functions[:, :1])
    shifts = slopes * (task.times[PERTURBATION] / task.size[VALUE])[None]
    changes = jax.jvp(values, (task.times[VALUE], trial.columns[VALUE]), moved)[1] - shifts
    errors = _SAFETY * abs(changes) + sampled.noise[:triggers, None]
    variation = largest(functions - functions[:, :1])[:, None]

    is_near = (abs(functions) <= errors) & (slopes**2 <= _TOUCH_CURVATURE * variation * errors)
    is_near &= ((POINTS > 0) & (ending.fraction >= POINTS))[None]
    is_shallow = ending.changes[:triggers] & (ending.slope**2 <= _TOUCH_CURVATURE * variation[:, 0] * largest(errors))
    has_been_away = march.watch.peak[:triggers] > 1e3 * largest(errors)
    has_been_away |= abs(functions[:, 0]) > 1e3 * largest(errors)
    counts = marcher.kinds.acts[:triggers] & has_been_away & (variation[:, 0] > sampled.noise[:triggers])
    at_sample = jnp.min(jnp.where(is_near & counts[:, None], task.times[VALUE][None], np.inf))
    t = jnp.where(
        (is_shallow & counts & (ending.fraction > 0)).any(), jnp.minimum(at_sample, ending.t[VALUE]), at_sample
    )
    return jnp.where(jnp.isfinite(t), t, np.nan)


def _own_errors(marcher: _Marcher, trial: _Trial, ending: _Ending) -> Float[jax.Array, " unknowns"]:
    """Each unknown's largest error in a step: its perturbation at fixed times, and the error between the ends."""
    system = marcher.system
    columns = system.value_columns
    values = ending.columns[VALUE, columns]
    own = np.where(columns < system.state_size, system.slope_columns[np.minimum(columns, system.state_size - 1)], -1)
    slopes = ending.columns[VALUE, np.maximum(own, 0)]
    if (own < 0).any():
        of_series = transformed(TO_SLOPES, values - values[:, :1]) / (ending.fraction * trial.task.size[VALUE])
        slopes = jnp.where((own < 0)[:, None], finite_or_zero(of_series), slopes)
    first = trial.task.times[PERTURBATION, 0]
    shifts = first + (ending.t[PERTURBATION] - first) * POINTS
    perturbations = ending.columns[PERTURBATION, columns] - slopes * shifts[None]
    of_time = EPS * abs(ending.t[VALUE]) * largest(slopes) / 2  # The ends of the window are rounded.
    errors = _SAFETY * (largest(perturbations) + trial.errors.passing[columns] * (ending.fraction > 0)) + of_time
    return jnp.where(jnp.isfinite(perturbations.sum(axis=1)), errors, np.inf)


def _recorded(
    marcher: _Marcher, before: Past, count: Integer, march: March, trial: _Trial, ending: _Ending, errors: jax.Array
) -> Past:
    """A rejected step is written too, and the next attempt overwrites it."""
    system, facts = marcher.system, marcher.facts
    columns = trial.columns[VALUE]
    slopes = transformed(TO_SLOPES[:1], columns - columns[:, :1])[: system.state_size, 0] / trial.task.size[VALUE]
    defect = largest(slopes - columns[system.slope_columns, 0])
    of_event = np.array(
        [[trigger.event == event for trigger in system.triggers] for event in range(facts.events)], bool
    )
    happens = (of_event.reshape(facts.events, facts.triggers) & ending.fires[None, : facts.triggers]).any(axis=1)
    rows = Past(
        edges=ending.t,
        kinks=march.kink,
        series=sampling.whole_series(ending.columns[:, facts.kept]),
        notes=jnp.concatenate([errors, defect[None], jnp.asarray(happens, float)]),
    )
    places = Past(count + 1, count, count, count)
    return jax.tree.map(
        lambda table, row, place: jax.lax.dynamic_update_index_in_dim(table, row, place, 0), before, rows, places
    )
