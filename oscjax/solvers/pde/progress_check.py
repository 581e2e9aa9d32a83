"""Giving up early on a march that will not reach its end within the limit on work."""

import bisect
import math
from collections.abc import Sequence
from typing import NamedTuple

from oscjax.solvers.pde.budget import Breakdown, Budget

# A forecast needs some history, since the first steps are often tiny.
_MIN_SHARE_SPENT = 1 / 40
_MIN_STEPS = 30
_MIN_RECENT_STEPS = 15
_MIN_GROWTH = 1.001  # Steps that shrink are forecast as about constant, since they may soon recover.
_FORECAST_MARGIN = 2  # The forecast must exceed the work left by this factor.


class Milestone(NamedTuple):
    """The work spent and the time reached after one step, and that step's positive size."""

    work: float
    time: float
    step_size: float


def require_progress(history: Sequence[Milestone], end: float, budget: Budget) -> None:
    """Raises `Breakdown` if `end` is out of reach, even if steps keep growing as in the later half of the work."""
    now = history[-1]
    spent = now.work - history[0].work
    if spent < _MIN_SHARE_SPENT * budget.limit or len(history) < _MIN_STEPS:
        return
    halfway = bisect.bisect_left(history, now.work - spent / 2, key=lambda milestone: milestone.work)
    earlier = history[min(halfway, len(history) - _MIN_RECENT_STEPS)]

    # Each further stretch of the same work covers `growth` times the time of the last: a geometric series.
    growth = max(now.step_size / earlier.step_size, _MIN_GROWTH)
    relative_distance = abs((end - now.time) / (now.time - earlier.time))
    stretches = math.log1p(relative_distance * (1 - 1 / growth)) / math.log(growth)
    if stretches * (now.work - earlier.work) > _FORECAST_MARGIN * (budget.limit - now.work):
        raise Breakdown("the windows are too short to reach the end within the limit on work")
