"""Passes over the whole domain, with the local tolerance adjusted until the global error meets `tol`."""

from collections.abc import Callable
from typing import NamedTuple

from oscjax.solvers.pde.box import BoxProblem
from oscjax.solvers.pde.budget import Budget
from oscjax.solvers.pde.diagnosis import Difficulties, breakdown_message, missed_message, rough_message
from oscjax.solvers.pde.error_estimate import PassResult

Pass = Callable[[float, Budget], PassResult]  # From a local tolerance and a budget.

_LOCAL_SHARE = 1 / 4  # Of the tolerance, at first, since local errors add up.
_MAX_LOCAL_TOL = 1e-3 * _LOCAL_SHARE  # Above this a tail says little of the error.
_MIN_LOCAL_TOL = 3e-14  # Rounding is not far below.
_TIGHTENING_MARGIN = 3  # A further pass aims this far below `tol`, since the error does not fall in proportion.
_MAX_IDLE_PASSES = 2  # Passes that fail to halve the error. At a kink, one may do so by chance.

_CHEAP_TOL = 1e-4  # Where a looser tolerance is asked for, this one is met instead...
_CHEAP_WORK = 3.0  # ...if that takes no more than this much work; see `budget`.

# Where `tol` is out of reach, passes of ever smaller local tolerance find how much can be had for a little more work.
_ROUGH_WORK = 15.0
_ROUGHEST_LOCAL_TOL = 1e-2
_ROUGH_TIGHTENING = 10


class Outcome(NamedTuple):
    """The best pass, and what to tell the user if it is not good enough."""

    best: PassResult
    failure: str


def best_pass(run_pass: Pass, problem: BoxProblem, tol: float, difficulties: Difficulties) -> Outcome:
    """Runs passes until one meets `tol`, or there is no more hope of that."""
    if tol > _CHEAP_TOL:
        cheap = run_pass(_LOCAL_SHARE * _CHEAP_TOL, Budget(_CHEAP_WORK))
        if cheap.meets(tol):
            return Outcome(cheap, "")

    budget = Budget()
    local_tol = max(min(_LOCAL_SHARE * tol, _MAX_LOCAL_TOL), _MIN_LOCAL_TOL)
    first = run_pass(local_tol, budget)
    if first.breakdown is None:
        best, last = _tightened(run_pass, first, local_tol, tol, budget)
        return Outcome(best, missed_message(problem, best, last, tol, difficulties))
    rough = None if first.breakdown.is_final else _roughened(run_pass, local_tol, tol)
    if rough is None:
        return Outcome(first, breakdown_message(problem, first, tol, difficulties))
    return Outcome(rough, rough_message(first.breakdown, rough, tol, difficulties))


def _tightened(
    run_pass: Pass, first: PassResult, local_tol: float, tol: float, budget: Budget
) -> tuple[PassResult, PassResult]:
    """The best and the last of a series of passes that begins with `first`, which had `local_tol`."""
    best = first
    last = first
    idle_passes = 0
    while best.error > tol and local_tol > _MIN_LOCAL_TOL and idle_passes < _MAX_IDLE_PASSES:
        local_tol = max(local_tol * tol / best.error / _TIGHTENING_MARGIN, _MIN_LOCAL_TOL)
        last = run_pass(local_tol, budget)
        if last.breakdown:
            break
        if last.error > best.error / 2:
            idle_passes += 1
        if last.error < best.error:
            best = last
    return best, last


def _roughened(run_pass: Pass, failed_local_tol: float, tol: float) -> PassResult | None:
    """The best complete pass with a local tolerance well above one that broke down, if there is any."""
    budget = Budget(_ROUGH_WORK)
    best = None
    local_tol = _ROUGHEST_LOCAL_TOL
    while local_tol > _TIGHTENING_MARGIN * failed_local_tol:
        result = run_pass(local_tol, budget)
        if result.breakdown:
            break
        if best is None or result.error < best.error:
            best = result
        if best.meets(tol):
            break
        local_tol /= _ROUGH_TIGHTENING
    return best
