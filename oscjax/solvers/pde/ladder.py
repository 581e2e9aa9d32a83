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
_MIN_GAIN = 1.5  # In the time that a rung covers before it breaks down. A blow-up or a jump allows none.
_SHARE_OF_WORK_LEFT = 0.7  # That the next rung aims at, since the rate of convergence is known only roughly.

# The work goes as the local tolerance to minus an exponent: the number of axes over the order of convergence.
_MIN_WORK_EXPONENT = 0.05  # Order 40 on two axes.
_MIN_KINKED_EXPONENT = 0.25  # Steps that follow a jump in the fourth derivative, which is about the weakest to show.
_MAX_SMOOTH_EXPONENT = 0.5  # Order 6, that of the roughest passes, on three axes.


class Rung(NamedTuple):
    """A pass, with its local tolerance and the work that it took."""

    local_tol: float
    work: float
    result: PassResult


def climb(run_pass: Pass, budget: Budget) -> Iterator[Rung]:
    """The rungs that `budget` pays for. They end at a breakdown that a finer rung is unlikely to get past."""
    rungs: list[Rung] = []
    local_tol = _ROUGHEST_LOCAL_TOL
    while local_tol > MIN_LOCAL_TOL:
        spent_before = budget.spent
        result = run_pass(local_tol, budget)
        rungs.append(Rung(local_tol, budget.spent - spent_before, result))
        yield rungs[-1]
        if result.breakdown and not (result.breakdown.is_final and gains_ground(rungs)):
            return
        affordable_growth = _SHARE_OF_WORK_LEFT * (budget.limit - budget.spent) / rungs[-1].work
        tightening = min(affordable_growth ** (1 / _work_exponent(rungs)), _MAX_TIGHTENING)
        if tightening < _MIN_TIGHTENING:
            return
        local_tol /= tightening


def gains_ground(rungs: Sequence[Rung]) -> bool:
    """Whether the last got much further than the one before, as it does if only the errors of a long march stop it."""
    reached = [0.0, *(sum(abs(slab.span.length) for slab in rung.result.slabs) for rung in rungs)]
    return reached[-1] > _MIN_GAIN * reached[-2]


def converges_slowly(rungs: Sequence[Rung]) -> bool:
    """Whether the work of these complete rungs rises faster than it does for any smooth solution."""
    return _work_exponent(rungs) > _MAX_SMOOTH_EXPONENT


def work_at_a_kink(rungs: Sequence[Rung], local_tol: float) -> float:
    """The forecast for a pass with `local_tol`, if the work goes on rising as it did over these complete rungs."""
    last = rungs[-1]
    return last.work * (last.local_tol / local_tol) ** max(_work_exponent(rungs), _MIN_KINKED_EXPONENT)


def _work_exponent(rungs: Sequence[Rung]) -> float:
    """Over the last three rungs, since a mesh grows in jumps."""
    earlier = rungs[-3:][0]
    last = rungs[-1]
    if earlier is last:
        return _MIN_WORK_EXPONENT
    exponent = math.log(last.work / earlier.work) / math.log(earlier.local_tol / last.local_tol)
    return max(exponent, _MIN_WORK_EXPONENT)
