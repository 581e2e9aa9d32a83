"""What a column's name and values suggest of its role."""

from collections.abc import Callable

import numpy as np

from oscjax.io.tables.columns import Columns, default_name
from oscjax.io.tables.names import error_owner, names_counter, names_only_time, names_time
from oscjax.io.tables.vectors import Values

# Times may repeat, and start again for another trial.
_MIN_MOVING_STEP_SHARE = 0.02
_MAX_REVERSED_STEP_RATIO = 0.05
# Evenly spaced times may have jitter, and gaps.
_MAX_STEP_JITTER = 0.02
_MIN_EVEN_STEP_SHARE = 0.8
# Times that keep to a stated step may be rounded or jittered by much of it, but not on average.
_MAX_TICK_JITTER = 0.3
_MAX_TICK_DRIFT = 0.01
_MIN_ERROR_BAR_SHARE = 0.9  # Of the rows. An error bar that is missing in more would cost too many of them.


def prefer(positions: list[int], is_preferred: Callable[[int], bool]) -> list[int]:
    """Those of `positions` that are preferred, or all if none is. One alone is not tested, and so not converted."""
    if len(positions) <= 1:
        return positions
    return list(filter(is_preferred, positions)) or positions


def looks_like_time(table: Columns, position: int) -> bool:
    """Whether a column holds dates or clock times, or is named like a time."""
    return table.kinds[position].is_clock or names_time(table.names[position])


def is_named_time(table: Columns, position: int) -> bool:
    """Whether a column that `looks_like_time` is one: it varies, and is in order if its name leaves any doubt."""
    values = table.column_at(position).values
    if is_surely_time(table, position):
        return varies(values) or len(table) == 1
    return is_ordered(values)


def is_surely_time(table: Columns, position: int) -> bool:
    """Whether a column holds dates or clock times, or has a name that means nothing else."""
    return table.kinds[position].is_clock or names_only_time(table.names[position])


def is_counter(table: Columns, position: int) -> bool:
    """Whether a column rises by one from row to row, and has no name that says that it means more."""
    name = table.names[position]
    if name != default_name(position) and not names_counter(name):
        return False
    return bool(np.all(_steps(table.column_at(position).values) == 1))


def is_error_bar(table: Columns, position: int) -> bool:
    """Whether a column is named like an error bar, and is positive as one is."""
    if error_owner(table.names[position]) is None:
        return False
    values = table.column_at(position).values
    return bool((values > 0).mean() > _MIN_ERROR_BAR_SHARE and not (values <= 0).any())


def varies(values: Values) -> bool:
    return bool(_steps(values).any())


def is_ordered(values: Values) -> bool:
    """Whether nearly all steps go one way."""
    steps = _steps(values)
    rising = int((steps > 0).sum())
    falling = int((steps < 0).sum())
    moves = rising + falling > _MIN_MOVING_STEP_SHARE * len(steps)
    return moves and min(rising, falling) <= _MAX_REVERSED_STEP_RATIO * max(rising, falling)


def is_nearly_even(values: Values) -> bool:
    """Whether most steps are alike, as those of a clock are even when it is read with much jitter."""
    return is_evenly_spaced(values, _MAX_TICK_JITTER)


def is_evenly_spaced(values: Values, jitter: float = _MAX_STEP_JITTER) -> bool:
    steps = _steps(values)
    usual_step = np.median(steps)
    is_usual = abs(steps - usual_step) <= jitter * abs(usual_step)
    return bool(is_usual.mean() > _MIN_EVEN_STEP_SHARE)


def rises_by(values: Values, step: float) -> bool:
    """Whether most steps are of this size."""
    with np.errstate(all="ignore"):
        misses = _steps(values) / step - 1
    usual = misses[abs(misses) <= _MAX_TICK_JITTER]
    return len(usual) > _MIN_EVEN_STEP_SHARE * len(misses) and bool(abs(usual.mean()) <= _MAX_TICK_DRIFT)


def distinct_share(values: Values) -> float:
    """The number of different values over that of all."""
    known = values[np.isfinite(values)]
    return len(np.unique(known)) / max(len(known), 1)


def roughness(values: Values) -> float:
    """The mean step over the mean deviation: near 0 for a smooth sequence, and about 1.4 for a shuffled one."""
    values = values / abs(values).max()
    return float(abs(np.diff(values)).mean() / abs(values - values.mean()).mean())


def _steps(values: Values) -> Values:
    return np.diff(values[np.isfinite(values)])
