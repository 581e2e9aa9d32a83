"""Passes over the whole domain, with the method and the local tolerance adjusted until the global error meets `tol`.

Collocation comes first, and settles most problems. But a wave carries a kink in its data along unsmoothed, and the work
then grows as a power of 1/tol. So collocation soon gives up on a dear wave, and these follow in turn:

1. A method made for that kind of wave, if there is one: front tracking, or normal modes.
2. A `ladder` of rough passes, which finds a tolerance that can be met, and the rate of convergence.
3. Collocation again, with more patience, if at that rate `tol` is within reach.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

from oscjax.solvers.pde import ladder
from oscjax.solvers.pde.budget import MAX_WORK, Breakdown, Budget, SlowWave
from oscjax.solvers.pde.error_estimate import Pass, PassResult
from oscjax.solvers.pde.progress_check import WaveLimits
from oscjax.solvers.pde.settings import MIN_LOCAL_TOL

_LOCAL_SHARE = 1 / 4  # Of the tolerance, at first, since local errors add up.
_MAX_LOCAL_TOL = 1e-3 * _LOCAL_SHARE  # Above this a tail says little of the error.
_TIGHTENING_MARGIN = 3  # A further pass aims this far below `tol`, since the error does not fall in proportion.
_MAX_IDLE_PASSES = 2  # Passes that fail to halve the error. At a kink, one may do so by chance.

# Amounts of work; see `budget`.
_CHEAP_TOL = 1e-4  # Where a looser tolerance is asked for, this one is met instead...
_CHEAP_WORK = 3.0  # ...if that takes no more than this.
_ROUGH_WORK = 10.0  # For finding a tolerance that can be met. With what comes before, a refusal takes under 15 s.
_HANDOVER_WORK = 0.5  # A method made for waves needs about this much itself.
_ROUGH_LIMITS = WaveLimits(_ROUGH_WORK, _ROUGH_WORK)
_FIRST_LIMITS = WaveLimits(smooth=30.0, kinked=5.0)  # Dearer waves are worth a look at the rate of convergence.
_LAST_LIMITS = WaveLimits(smooth=MAX_WORK, kinked=60.0)  # At a kink a second pass may be needed, and must fit too.

LimitedPass: TypeAlias = Callable[[WaveLimits, float, Budget], PassResult]  # A `Pass`, once it is given the limits.


class Methods(NamedTuple):
    """The ways to solve one problem. None stands for one that does not apply.

    Attributes:
        collocation: For any problem.
        front_tracking: For a hyperbolic problem with one axis of space.
        normal_modes: For a linear problem with one axis of space and steady coefficients. Yields ever finer solutions,
            which do not depend on `tol`.
    """

    collocation: LimitedPass
    front_tracking: LimitedPass | None = None
    normal_modes: Callable[[Budget], Iterator[PassResult]] | None = None


class Outcome(NamedTuple):
    """What the passes came to.

    Attributes:
        best: The most accurate that covers the domain, or if none does, `last`.
        last: The last that aimed at `tol`.
        sure_error: An error that a call with that or any larger `tol` is sure to reach, if one is known.
    """

    best: PassResult
    last: PassResult
    sure_error: float | None = None


def best_pass(methods: Methods, tol: float) -> Outcome:
    """Runs passes until one meets `tol`, or there is no more hope of that."""
    impatient = functools.partial(methods.collocation, _first_limits(methods))
    if tol > _CHEAP_TOL:
        cheap = impatient(_LOCAL_SHARE * _CHEAP_TOL, Budget(_CHEAP_WORK))
        if cheap.meets(tol):
            return Outcome(cheap, cheap)

    first = _converged(impatient, _first_local_tol(tol), tol)
    if first.best.meets(tol):
        return first
    if methods.front_tracking:
        tracked = _converged(functools.partial(methods.front_tracking, _LAST_LIMITS), _first_local_tol(tol), tol)
        if tracked.best.meets(tol):
            return tracked
    if first.best.breakdown and first.best.breakdown.is_final and not first.best.is_linear_wave:
        return first
    return _by_way_of_rough_passes(methods, first, tol)


def _first_limits(methods: Methods) -> WaveLimits:
    if methods.front_tracking:
        return _FIRST_LIMITS._replace(kinked=_HANDOVER_WORK)
    if methods.normal_modes:
        return WaveLimits(_HANDOVER_WORK, _HANDOVER_WORK)
    return _FIRST_LIMITS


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


def _by_way_of_rough_passes(methods: Methods, first: Outcome, tol: float) -> Outcome:
    """What can be had after `first` has missed `tol`."""
    budget = Budget(_ROUGH_WORK)
    rough = []
    if methods.normal_modes and first.last.is_linear_wave:
        for result in methods.normal_modes(budget):
            if result.meets(tol):
                return Outcome(result, result)
            rough.append(result)
    rungs = []
    for rung in ladder.climb(functools.partial(methods.collocation, _ROUGH_LIMITS), budget):
        if rung.result.meets(tol):
            return Outcome(rung.result, rung.result)
        rough.append(rung.result)
        rungs.append(rung)

    aimed = _with_patience(methods, first, rungs, tol) if isinstance(first.last.breakdown, SlowWave) else first
    complete = [result for result in (*rough, first.best, aimed.best) if not result.breakdown]
    return Outcome(
        best=min(complete, key=lambda result: result.error, default=aimed.last),
        last=aimed.last,
        sure_error=min((result.error for result in rough if not result.breakdown), default=None),
    )


def _with_patience(methods: Methods, first: Outcome, rungs: Sequence[ladder.Rung], tol: float) -> Outcome:
    """Goes back to a wave that `first` gave up on, unless the ladder shows that to be in vain."""
    roughest = rungs[0].result
    if roughest.is_linear_wave and roughest.breakdown and roughest.breakdown.is_final:  # It cannot be a blow-up.
        return _abandoned(first, "finer meshes do not bring the error down")

    local_tol = _first_local_tol(tol)
    limits = _LAST_LIMITS
    complete = [rung for rung in rungs if not rung.result.breakdown]
    if complete:
        local_tol = _tightened(complete[-1].local_tol, complete[-1].result.error, tol)
        if ladder.converges_slowly(complete):
            limits = limits._replace(smooth=limits.kinked)
        if ladder.forecast_work(complete, local_tol) > limits.smooth:
            return _abandoned(first, "the error falls too slowly as the mesh is refined")
    return _converged(functools.partial(methods.collocation, limits), local_tol, tol)


def _abandoned(outcome: Outcome, reason: str) -> Outcome:
    return outcome._replace(last=outcome.last._replace(breakdown=Breakdown(reason)))
