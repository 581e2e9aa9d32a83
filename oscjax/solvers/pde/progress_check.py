"""Giving up early on a march, by a forecast of the work that it still needs."""

import bisect
import math
from collections.abc import Sequence
from typing import NamedTuple

from oscjax.solvers.pde.budget import Breakdown, Budget, SlowWave

_MIN_GROWTH = 1.001  # Steps that shrink are forecast as about constant, since they may soon recover.

# A final verdict needs some history, since the first steps are often tiny, and a margin.
_MIN_SHARE_SPENT = 1 / 40
_MIN_STEPS = 30
_FORECAST_MARGIN = 2

# A wave soon settles on its step size, and a false alarm only hands it to another method.
_MIN_WAVE_SHARE_SPENT = 1 / 10
_MIN_WAVE_STEPS = 4
_ENOUGH_WAVE_WORK = 4.0  # So much work makes a forecast, whatever the limit.

_TOO_SHORT = "the windows are too short to reach the end within the limit on work"


class Milestone(NamedTuple):
    """The work spent and the time reached after one step, and that step's positive size."""

    work: float
    time: float
    step_size: float


class WaveLimits(NamedTuple):
    """The work at which to give up on a wave.

    Attributes:
        smooth: The forecast for one that seems smooth.
        kinked: The forecast for one that shows a kink.
        one_step: What may be spent on finding a single step, since before the first there is no forecast.
    """

    smooth: float = math.inf
    kinked: float = math.inf
    one_step: float = math.inf


def require_progress(history: Sequence[Milestone], end: float, budget: Budget) -> None:
    """Raises `Breakdown` if `end` is far out of reach."""
    spent = history[-1].work - history[0].work
    if spent < _MIN_SHARE_SPENT * budget.limit or len(history) < _MIN_STEPS:
        return
    if _work_to_come(history, end, _MIN_STEPS // 2) > _FORECAST_MARGIN * (budget.limit - history[-1].work):
        raise Breakdown(_TOO_SHORT)


def require_wave_within(limit: float, history: Sequence[Milestone], end: float) -> None:
    """Raises `SlowWave` if the work of reaching `end`, with all before it, is likely to exceed `limit`."""
    spent = history[-1].work
    if spent < min(_MIN_WAVE_SHARE_SPENT * limit, _ENOUGH_WAVE_WORK) or len(history) < _MIN_WAVE_STEPS:
        return
    to_come = _work_to_come(history, end, _MIN_WAVE_STEPS)
    if to_come > max(limit - spent, spent):  # A march that is past its middle may as well finish.
        raise SlowWave(_TOO_SHORT)


def _work_to_come(history: Sequence[Milestone], end: float, min_recent_steps: int) -> float:
    """If the steps keep growing as they did in the later half of the work."""
    now = history[-1]
    halfway = bisect.bisect_left(history, (history[0].work + now.work) / 2, key=lambda milestone: milestone.work)
    earlier = history[min(halfway, len(history) - min_recent_steps)]

    # Each further stretch of the same work covers `growth` times the time of the last: a geometric series.
    growth = max(now.step_size / earlier.step_size, _MIN_GROWTH)
    relative_distance = abs((end - now.time) / (now.time - earlier.time))
    stretches = math.log1p(relative_distance * (1 - 1 / growth)) / math.log(growth)
    return stretches * (now.work - earlier.work)
