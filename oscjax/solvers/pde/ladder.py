"""How much accuracy a little work buys, where the tolerance seems out of reach.

A *ladder* is a series of passes, its *rungs*, from a rough local tolerance to ever finer ones. Nothing in it depends on
the user's `tol`. A second call therefore climbs the same rungs, and is sure to meet any `tol` that one of them met.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from oscjax.solvers.pde.budget import Budget
from oscjax.solvers.pde.error_estimate import Pass, PassResult
from oscjax.solvers.pde.settings import MIN_LOCAL_TOL

_ROUGHEST_LOCAL_TOL = 1e-2
_MAX_TIGHTENING = 10
_MIN_TIGHTENING = 2  # A smaller gain is not worth another pass.
_SHARE_OF_WORK_LEFT = 0.7  # That the next rung aims at, since the rate of convergence is known only roughly.
_MIN_WORK_EXPONENT = 0.05  # That of a method of order 20.
_SMOOTH_WORK_EXPONENT = 0.3  # Order 10 on three axes, which a smooth solution exceeds.


class Rung(NamedTuple):
    """A pass, with its local tolerance and the work that it took."""

    local_tol: float
    work: float
    result: PassResult


def climb(run_pass: Pass, budget: Budget) -> Iterator[Rung]:
    """The rungs that `budget` pays for. Only the last may have broken down."""
    rungs: list[Rung] = []
    local_tol = _ROUGHEST_LOCAL_TOL
    while local_tol > MIN_LOCAL_TOL:
        spent_before = budget.spent
        result = run_pass(local_tol, budget)
        rungs.append(Rung(local_tol, budget.spent - spent_before, result))
        yield rungs[-1]
        if result.breakdown:
            return
        affordable_growth = _SHARE_OF_WORK_LEFT * (budget.limit - budget.spent) / rungs[-1].work
        tightening = min(affordable_growth ** (1 / _work_exponent(rungs)), _MAX_TIGHTENING)
        if tightening < _MIN_TIGHTENING:
            return
        local_tol /= tightening


def converges_slowly(rungs: Sequence[Rung]) -> bool:
    """Whether these complete rungs converge as they do at a kink."""
    return rungs[-1].result.shows_kink or _work_exponent(rungs) > _SMOOTH_WORK_EXPONENT


def forecast_work(rungs: Sequence[Rung], local_tol: float) -> float:
    """That of a pass with `local_tol`, if the work goes on rising as it did over the last of these complete rungs."""
    last = rungs[-1]
    return last.work * (last.local_tol / local_tol) ** _work_exponent(rungs)


def _work_exponent(rungs: Sequence[Rung]) -> float:
    """The work goes as the local tolerance to minus this power: the number of axes over the order of convergence.

    It is measured over the last three rungs, since a mesh grows in jumps.
    """
    earlier = rungs[-3:][0]
    last = rungs[-1]
    if earlier is last:
        return _MIN_WORK_EXPONENT
    exponent = math.log(last.work / earlier.work) / math.log(earlier.local_tol / last.local_tol)
    return max(exponent, _MIN_WORK_EXPONENT)
