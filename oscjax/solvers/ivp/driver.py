"""Initial-value problems from the host: marching for as long as it takes, and saying why when that fails.

The compiled march returns after each batch of steps. That bounds its memory, and lets the host see a march that will
never arrive.
"""

import enum
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from oscjax.core.arrays import EPS
from oscjax.core.compiling import jit_for_host
from oscjax.core.errors import ConvergenceError
from oscjax.core.threads import one_blas_thread
from oscjax.equations.analysis.explicit_form import is_smooth_and_explicit
from oscjax.equations.analysis.forms import Form
from oscjax.equations.analysis.system import Jet, System
from oscjax.equations.guess import Guess
from oscjax.equations.problem import Problem
from oscjax.solvers.ivp import history, refusals
from oscjax.solvers.ivp.controller import MAX_STALLS, SLACK, StepControl, step_control
from oscjax.solvers.ivp.explicit.host import MAX_NUMBERS, marcher_of, solve_explicitly
from oscjax.solvers.ivp.history import History
from oscjax.solvers.ivp.march import march
from oscjax.solvers.ivp.radau import rule_for
from oscjax.solvers.ivp.rest import may_rest_at_root
from oscjax.solvers.ivp.state import starting_state
from oscjax.solvers.ivp.statement import fixed_state_function
from oscjax.solvers.ode.guess import jet_at
from oscjax.solvers.ode.solution import OdeSolution, assemble_solution, relative_errors

# A longer batch makes fewer calls, but its array is cleared and copied even for a solve of one step.
_NUMBERS_PER_BATCH = 16_384
_MIN_BATCH = 16
_MAX_BATCH = 256

_MIN_MEAN_STEP_ROUNDOFFS = 30  # A batch whose steps average fewer roundings of t is closing in on a singularity.
_CRAWL_FRACTION = 1e-9  # Steps below this fraction of the remaining way will not arrive unless they lengthen.
_MAX_STEADY_GROWTH = 100  # Steps that lengthen less than this within a batch are not lengthening.
_UNDERFLOW = 1e-200  # Errors of about this size come from setting what has decayed to zero.

# A march is given up early if it has kept an even pace for many steps, and at that pace would far exceed the limit.
_MIN_STEPS_TO_FORECAST = 20_000
_MAX_EVEN_SPEEDUP = 1.05
_FORECAST_MARGIN = 10

_NEAR_MISS = 100  # A march that misses by less than this factor is repeated, aiming that much lower.

# A missed tolerance is put down to a singularity if it begins just before a step this short and this wrong.
_SINGULAR_STEP_OF_T = 1e-14
_SINGULAR_ERROR = 1e-3
_SINGULAR_NEARNESS = 1e-3  # Of the way from the start.
_MAX_USEFUL_TOL = 0.1  # A message advises no looser tolerance than this.

_march = jit_for_host(march, static=(3,))  # The capacity fixes the shapes.


class _Stop(enum.Enum):
    """Why a march ended."""

    ARRIVED = enum.auto()
    DEAD_END = enum.auto()
    AT_REST = enum.auto()
    TOO_MANY_STEPS = enum.auto()
    ASTRAY = enum.auto()  # It spared small unknowns, whose errors then outgrew the solution.


class _Leg(NamedTuple):
    """A march in one direction, why it stopped, and the place to name in a message about that."""

    steps: History
    stop: _Stop
    place: float


class _Run(NamedTuple):
    """The marches in both directions, with the relative error of each step and the reason for any failure."""

    steps: History
    errors: Float[np.ndarray, " steps"]
    failure: str | None
    astray: bool


def solve_initial(
    problem: Problem, form: Form, system: System, start: float, tol: float, guess: Guess | None, limit: int | None
) -> tuple[OdeSolution, str | None]:
    """The solution in at most `limit` steps each way, and why it misses `tol`, if it does.

    Raises `ConvergenceError` if there is no single solution, or not even one step of it can be found.
    """
    if guess is None and is_smooth_and_explicit(system):
        (domain,) = problem.domain.values()
        labels = {"inputs": problem.axes, "names": problem.entry_names, "orders": system.orders}
        marcher = marcher_of(system, fixed_state_function(form))
        values = [system.params[name] for name in marcher.names]
        solution = solve_explicitly(marcher, values, start, domain, tol, limit, labels)
        if solution is not None:
            return solution, None
    return solve_implicitly(problem, form, system, start, tol, guess, limit)


@one_blas_thread()
def solve_implicitly(
    problem: Problem, form: Form, system: System, start: float, tol: float, guess: Guess | None, limit: int | None
) -> tuple[OdeSolution, str | None]:
    """The same by Radau collocation alone."""
    (axis,) = problem.axes
    domain = problem.domain[axis]
    ends = [end for end in domain if end != start]
    guessed_jet = jet_at(guess, system.orders, start, domain) if guess else None
    jet = refusals.unique_first_jet(problem, form, system, start, guessed_jet)
    refusals.require_no_free_mode(problem, system, start, ends[-1], jet)

    def run(careful: bool, aim: float = tol, spares: bool = True) -> _Run:
        controls = [step_control(end, domain[1] - domain[0], aim, careful) for end in ends]
        controls = [control._replace(slack=control.slack * spares) for control in controls]
        legs = [_leg(system, start, jet, control, limit) for control in controls]
        return _joined(problem, system, jet, legs, limit, careful)

    result = run(careful=False)
    if _has_spared_too_much(result, tol):
        result = run(careful=False, spares=False)
    elif not result.failure and tol < result.errors.max() < _NEAR_MISS * tol:
        result = run(careful=False, aim=tol / _NEAR_MISS)
    if _care_may_help(system, result, tol):
        result = run(careful=True)
    solution = _solution(problem, system, result, tol)
    if solution.converged:
        return solution, None
    failure = result.failure or _missed_tolerance(axis, start, result, tol)
    return solution, " ".join(filter(None, [refusals.higher_index(problem, system), failure]))


def _leg(system: System, start: float, jet: Jet, control: StepControl, limit: int | None) -> _Leg:
    """Marches batch by batch."""
    max_steps = _max_steps(system, limit)
    capacity = max(_MIN_BATCH, min(_MAX_BATCH, _NUMBERS_PER_BATCH // history.row_width(system)))
    state = starting_state(system, start, control.end - start, jet)
    batches: list[np.ndarray] = []
    reached = [start]
    count = 0

    def stopped(stop: _Stop, place: float) -> _Leg:
        return _Leg(history.unpacked(system, np.concatenate(batches)), stop, place)

    while True:
        state, accepted, rows = _march(system, state, control, capacity)
        batches.append(rows[: min(int(accepted), max_steps - count)])
        reached.append(float(state.t))
        count += int(accepted)
        if len(batches) == 1 and refusals.can_leave_rest(system, batches[0]):
            return stopped(_Stop.AT_REST, start)
        if state.t == control.end and count <= max_steps:
            return stopped(_Stop.ARRIVED, reached[-1])

        batch = history.unpacked(system, batches[-1])
        mean_step = abs(reached[-1] - reached[-2]) / capacity
        if state.stall_count >= MAX_STALLS or mean_step < _MIN_MEAN_STEP_ROUNDOFFS * EPS * abs(state.t):
            rests_at_root = may_rest_at_root(system) and _is_at_rest(system, batch)
            return stopped(_Stop.AT_REST if rests_at_root else _Stop.DEAD_END, reached[-1])
        if control.slack and len(system.orders) > 1 and _is_astray(batch):
            return stopped(_Stop.ASTRAY, reached[-1])
        if mean_step < _CRAWL_FRACTION * abs(control.end - state.t) and _is_at_rest(system, batch):
            return stopped(_Stop.AT_REST, reached[-2])

        may_forecast = not limit and count > _MIN_STEPS_TO_FORECAST
        is_hopeless = may_forecast and _batches_left(reached, control.end) * capacity > _FORECAST_MARGIN * max_steps
        if count > max_steps or is_hopeless:
            return stopped(_Stop.TOO_MANY_STEPS, batch.end[-1] if len(batch.end) else reached[-2])


def _max_steps(system: System, limit: int | None) -> int:
    return limit or MAX_NUMBERS // history.row_width(system)


def _is_astray(steps: History) -> bool:
    """Whether the errors have outgrown the solution."""
    return steps.errors.max(initial=0) > steps.magnitudes.max(initial=0) + _UNDERFLOW


def _is_at_rest(system: System, steps: History) -> bool:
    """Whether nothing moves in these steps, though they are not lengthening."""
    sizes = abs(steps.end - steps.start)
    is_steady = len(sizes) > 1 and sizes[-1] < _MAX_STEADY_GROWTH * sizes[0]
    return is_steady and not steps.data[:, : rule_for(system).count].any()


def _batches_left(reached: list[float], end: float) -> float:
    """How many more batches the end will take if the pace has been even, and otherwise 0."""
    half = len(reached) // 2
    early_distance = abs(reached[half] - reached[0])
    late_distance = abs(reached[-1] - reached[half])
    is_even = 0 < late_distance < _MAX_EVEN_SPEEDUP * early_distance
    return half * abs(end - reached[-1]) / late_distance if is_even else 0


def _joined(problem: Problem, system: System, jet: Jet, legs: list[_Leg], limit: int | None, careful: bool) -> _Run:
    by_field = zip(*(leg.steps for leg in legs), strict=True)
    steps = History(*map(np.concatenate, by_field))
    failures = [refusals.jump_at_start(problem, system, jet, steps)]
    failures += [_why_stopped(problem.axes[0], leg, _max_steps(system, limit)) for leg in legs]
    failure = next(filter(None, failures), None)
    if not len(steps.start):
        raise ConvergenceError(failure or "")
    errors = relative_errors(steps.errors, steps.magnitudes, may_vanish=careful)
    return _Run(steps, errors, failure, astray=any(leg.stop is _Stop.ASTRAY for leg in legs))


def _has_spared_too_much(run: _Run, tol: float) -> bool:
    """Whether the tolerance is missed only by unknowns that are so small that the march's slack spared them."""
    magnitudes = run.steps.magnitudes.max(axis=0)
    is_missed = run.steps.errors.max(axis=0) > tol * magnitudes
    return not run.failure and is_missed.any() and (magnitudes[is_missed] < SLACK * magnitudes.max()).all()


def _care_may_help(system: System, run: _Run, tol: float) -> bool:
    """Whether to march again. A single unknown was never spared, so where it stopped short it would again."""
    if run.astray:
        return True
    is_final_failure = run.failure is not None and len(system.orders) == 1
    return run.errors.max() > tol and not is_final_failure


def _solution(problem: Problem, system: System, run: _Run, tol: float) -> OdeSolution:
    steps = run.steps
    edges, coefficients, source = history.piecewise(system, steps.start, steps.end, steps.data)
    check_times = steps.start[:, None] + (steps.end - steps.start)[:, None] * rule_for(system).check_points
    residuals = np.stack([check_times, steps.defects], axis=-1)[source]
    labels = {"inputs": problem.axes, "names": problem.entry_names, "orders": system.orders}
    solution = assemble_solution(labels, edges, coefficients, residuals, run.errors.max(), tol)
    return solution.replace(converged=np.False_) if run.failure else solution


def _why_stopped(axis: str, leg: _Leg, max_steps: int) -> str | None:
    if leg.stop is _Stop.DEAD_END:
        return _dead_end(axis, leg.place)
    if leg.stop is _Stop.AT_REST:
        return (
            f"The conditions do not fix one solution: from {axis} = {leg.place:.6g} it rests where the equation's "
            "slope is infinite, as that of sqrt(y) is at 0, and it can leave at any time. Start it beside that point."
        )
    if leg.stop is _Stop.TOO_MANY_STEPS:
        return (
            f"The solution needs more than the limit of {max_steps:,} windows: {len(leg.steps.start):,} reach only "
            f"{axis} = {leg.place:.10g}. Shorten the domain, or raise the limit with windows."
        )
    return None


def _dead_end(axis: str, t: float) -> str:
    return (
        f"The solution cannot be continued past {axis} = {t:.10g}: there it becomes infinite, the equation has no real "
        "solution, or its switches chatter. End the domain before that point."
    )


def _missed_tolerance(axis: str, start: float, run: _Run, tol: float) -> str:
    """Says how far the tolerance holds, or names the singularity that the march has stepped across."""
    steps = run.steps
    missed = np.flatnonzero(run.errors > tol)
    first = missed[np.argmin(abs(steps.start[missed] - start))]
    holds_until = steps.start[first]

    is_shortest = abs(steps.end - steps.start) < _SINGULAR_STEP_OF_T * abs(steps.start)
    if holds_until == start and is_shortest[first]:
        return (
            f"The solution sets out faster than float64 can tell values of {axis} apart near {start:.10g}. "
            "Shift the axis, so that it starts at 0."
        )
    singularities = steps.start[is_shortest & (run.errors > _SINGULAR_ERROR)]
    if len(singularities) and abs(singularities[0] - holds_until) < _SINGULAR_NEARNESS * abs(holds_until - start):
        return _dead_end(axis, singularities[0])

    error = run.errors.max()
    direction = "down" if steps.end[first] < start else "up"
    looser_tol = f", or set tol above {error:.1e}" if error < _MAX_USEFUL_TOL else ""
    return (
        f"The tolerance holds only {direction} to {axis} = {holds_until:.6g}: rounding errors, grown along the "
        f"solution, reach {min(error, 1):.1e} of its size. Shorten the domain{looser_tol}; "
        "throw=False returns it as it is."
    )
