"""Passes over the whole domain, with the method and the local tolerance adjusted until the global error meets `tol`.

Collocation comes first, and settles most problems. But a wave carries a kink in its data along unsmoothed, and the work
then grows as a power of 1/tol. So collocation soon gives up on a dear wave, and these follow in turn:

1. A method made for that kind of wave, if there is one: front tracking, or normal modes.
2. A `ladder` of rough passes, which finds a tolerance that can be met, and the rate of convergence.
3. Collocation again, with more patience, if at that rate `tol` is within reach.
"""

import decimal
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

from oscjax.solvers.pde import ladder
from oscjax.solvers.pde.budget import Breakdown, Budget, SlowWave
from oscjax.solvers.pde.error_estimate import Pass, PassResult
from oscjax.solvers.pde.progress_check import WaveLimits
from oscjax.solvers.pde.settings import MIN_LOCAL_TOL

_LOCAL_SHARE = 1 / 4  # Of the tolerance, at first, since local errors add up.
_MAX_LOCAL_TOL = 1e-3 * _LOCAL_SHARE  # Above this a tail says little of the error.
_TIGHTENING_MARGIN = 3  # A further pass aims this far below `tol`, since the error does not fall in proportion.
_MAX_IDLE_PASSES = 2  # Passes that fail to halve the error. At a kink, one may do so by chance.
_TOL_ABOVE_ROUNDING = 1e-10  # Rounding stays below this even over thousands of steps.

# Amounts of work; see `budget`.
_CHEAP_TOL = 1e-4  # Where a looser tolerance is asked for, this one is met instead...
_CHEAP_WORK = 3.0  # ...if that takes no more than this.
_ROUGH_WORK = 10.0  # For finding a tolerance that can be met. With what comes before, a refusal takes under 15 s.

# When to give up on a wave.
_FIRST_LIMITS = WaveLimits(kinked=5.0, one_step=3.0)  # A dearer kink is worth a look at the rate of convergence.
_BEFORE_FRONT_TRACKING = WaveLimits(kinked=0.5, one_step=1.0)  # That method needs about so much work itself...
_BEFORE_NORMAL_MODES = WaveLimits(smooth=0.5, kinked=0.5, one_step=0.1)  # ...and so does this one...
_BEFORE_EITHER = WaveLimits(smooth=5.0, kinked=0.5, one_step=1.0)  # ...but a string's narrow pulse may be beyond it.
_ROUGH_LIMITS = WaveLimits(_ROUGH_WORK, _ROUGH_WORK, one_step=1.0)
_LAST_LIMITS = WaveLimits(smooth=60.0, kinked=60.0, one_step=6.0)  # A second pass may be needed, and must fit too.

LimitedPass: TypeAlias = Callable[[WaveLimits, float, Budget], PassResult]  # A `Pass`, once it is given the limits.


class Methods(NamedTuple):
    """The ways to solve one problem. None stands for one that does not apply.

    Attributes:
        is_linear: Whether the problem is, so that it can neither blow up nor form a shock.
        collocation: For any problem.
        front_tracking: For a hyperbolic problem with one axis of space.
        normal_modes: For a linear problem with one axis of space and steady coefficients. Yields ever finer solutions,
            which do not depend on `tol`.
    """

    is_linear: bool
    collocation: LimitedPass
    front_tracking: LimitedPass | None
    normal_modes: Callable[[Budget], Iterator[PassResult]] | None


class Outcome(NamedTuple):
    """What the passes came to.

    Attributes:
        best: The most accurate that covers the domain, or if none does, `last`.
        last: The last that aimed at `tol`.
        sure_tol: A tolerance of one digit that another call is sure to meet, if one is known.
    """

    best: PassResult
    last: PassResult
    sure_tol: float | None = None


def best_pass(methods: Methods, tol: float) -> Outcome:
    """Runs passes until one meets `tol`, or there is no more hope of that."""
    impatient = functools.partial(methods.collocation, _first_limits(methods))
    if tol > _CHEAP_TOL:
        cheap = impatient(_LOCAL_SHARE * _CHEAP_TOL, Budget(_CHEAP_WORK))
        if cheap.meets(tol):
            return Outcome(cheap, cheap)

    aimed = _converged(impatient, _first_local_tol(tol), tol)
    if aimed.best.meets(tol):
        return aimed
    if not (methods.normal_modes and _seems_smooth(aimed.last)) and (tracked := _by_front_tracking(methods, tol)):
        return tracked
    if _is_stopped(aimed.best) and not (methods.is_linear and aimed.best.carries_waves):
        return aimed
    return _by_way_of_rough_passes(methods, aimed, tol)


def _first_limits(methods: Methods) -> WaveLimits:
    if methods.front_tracking:
        return _BEFORE_EITHER if methods.normal_modes else _BEFORE_FRONT_TRACKING
    return _BEFORE_NORMAL_MODES if methods.normal_modes else _FIRST_LIMITS


def _is_stopped(result: PassResult) -> bool:
    """By the solution itself, rather than by a limit on work or memory."""
    return result.breakdown is not None and result.breakdown.is_final


def _seems_smooth(result: PassResult) -> bool:
    return bool(result.slabs) and not result.shows_kink


def _first_local_tol(tol: float) -> float:
    return max(min(_LOCAL_SHARE * tol, _MAX_LOCAL_TOL), MIN_LOCAL_TOL)


def _tightened(local_tol: float, error: float, tol: float) -> float:
    """The local tolerance that should meet `tol`, if `local_tol` led to `error`."""
    return max(local_tol * tol / error / _TIGHTENING_MARGIN, MIN_LOCAL_TOL)


def _converged(run_pass: Pass, local_tol: float, tol: float) -> Outcome:
    """Passes of one method, from `local_tol` down, on one budget."""
    budget = Budget()
    best = run_pass(local_tol, budget)
    last = best
    idle_passes = 0
    while not last.breakdown and best.error > tol and local_tol > MIN_LOCAL_TOL and idle_passes < _MAX_IDLE_PASSES:
        local_tol = _tightened(local_tol, best.error, tol)
        last = run_pass(local_tol, budget)
        if last.breakdown:
            break
        if last.error > best.error / 2:
            idle_passes += 1
        if last.error < best.error:
            best = last
    return Outcome(best, last)


def _by_front_tracking(methods: Methods, tol: float) -> Outcome | None:
    """None unless it meets `tol`, or else misses it only for being close to rounding."""
    if methods.front_tracking is None:
        return None
    run_pass = functools.partial(methods.front_tracking, _LAST_LIMITS)
    for own_tol in sorted({tol, max(tol, _TOL_ABOVE_ROUNDING)}):
        outcome = _converged(run_pass, _first_local_tol(own_tol), own_tol)
        if outcome.best.meets(own_tol):
            return outcome._replace(sure_tol=own_tol)
    return None


def _by_way_of_rough_passes(methods: Methods, aimed: Outcome, tol: float) -> Outcome:
    """What can be had after the passes `aimed` at `tol` have missed it."""
    budget = Budget(_ROUGH_WORK)
    rough = []
    if methods.normal_modes and aimed.last.carries_waves:
        for result in methods.normal_modes(budget):
            if result.meets(tol):
                return Outcome(result, result)
            rough.append(result)
        if isinstance(aimed.last.breakdown, SlowWave) and _seems_smooth(aimed.last):  # It gave way to no purpose.
            aimed = _converged(functools.partial(methods.collocation, _FIRST_LIMITS), _first_local_tol(tol), tol)
            if aimed.best.meets(tol):
                return aimed
            if tracked := _by_front_tracking(methods, tol):
                return tracked

    rungs = []
    for rung in ladder.climb(functools.partial(methods.collocation, _ROUGH_LIMITS), budget):
        if rung.result.meets(tol):
            return Outcome(rung.result, rung.result)
        rough.append(rung.result)
        rungs.append(rung)

    final = _with_patience(methods, aimed, rungs, tol) if isinstance(aimed.last.breakdown, SlowWave) else aimed
    complete = [result for result in (*rough, aimed.best, final.best) if not result.breakdown]
    return Outcome(
        best=min(complete, key=lambda result: result.error, default=final.last),
        last=final.last,
        sure_tol=min((_rounded_up(result.error) for result in rough if not result.breakdown), default=None),
    )


def _with_patience(methods: Methods, aimed: Outcome, rungs: Sequence[ladder.Rung], tol: float) -> Outcome:
    """Goes back to a wave on which `aimed` gave up, unless the ladder shows that to be in vain."""
    complete = [rung for rung in rungs if not rung.result.breakdown]
    roughest = rungs[0].result
    if methods.is_linear and _is_stopped(roughest) and not complete and not ladder.gains_ground(rungs):
        return _abandoned(aimed, f"on a rough mesh {roughest.breakdown}, and a finer one does no better")

    has_kink = (aimed.last if aimed.last.slabs else rungs[-1].result).shows_kink
    if not has_kink and not (complete and ladder.converges_slowly(complete)):
        return _converged(functools.partial(methods.collocation, WaveLimits()), _first_local_tol(tol), tol)

    local_tol = _first_local_tol(tol)
    if complete:
        local_tol = _tightened(complete[-1].local_tol, complete[-1].result.error, tol)
        if ladder.work_at_a_kink(complete, local_tol) > _LAST_LIMITS.kinked:
            return _abandoned(aimed, "the error falls too slowly as the mesh is refined")
    return _converged(functools.partial(methods.collocation, _LAST_LIMITS), local_tol, tol)


def _rounded_up(error: float) -> float:
    """To one digit.

    >>> _rounded_up(2.01e-5)
    3e-05
    """
    return float(decimal.Context(prec=1, rounding=decimal.ROUND_CEILING).create_decimal(float(error)))


def _abandoned(outcome: Outcome, reason: str) -> Outcome:
    return outcome._replace(last=outcome.last._replace(breakdown=Breakdown(reason)))
