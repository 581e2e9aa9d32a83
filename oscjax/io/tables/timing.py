"""Giving a column of times to a table that has only a step: from `--rate`, or as its file states it."""

import dataclasses

import numpy as np

from oscjax.io.tables.body import Step, TableBody, Timing
from oscjax.io.tables.columns import Columns
from oscjax.io.tables.names import owner_key
from oscjax.io.tables.traits import is_named_time, is_ordered, looks_like_time, rises_by
from oscjax.io.tables.vectors import Values

_SECONDS_IN_UNITS = (1.0, 1e-3, 1e-6, 1e-9)  # In which a column may count the times.


def with_times(body: TableBody, table: Columns, rate: float | None) -> TableBody:
    """`body`, whose columns are `table`, with the times that its step gives. Its own times give way only to `rate`."""
    own_times = [position for position in table.kinds if looks_like_time(table, position)]
    if rate is not None:
        step = Step(1 / rate, 0.0, "s", "--rate")
    elif len(body.steps) == 1 and not any(is_named_time(table, position) for position in own_times):
        (step,) = body.steps
    else:
        return body

    replaced = [position for position in own_times if is_ordered(table.column_at(position).values)]
    ticks, times = _times_from_ticks(table, step)
    if ticks is not None and np.array_equal(times, table.column_at(ticks).values, equal_nan=True):
        others = tuple(position for position in replaced if position != ticks)
        return dataclasses.replace(body, timing=Timing(ticks, step, ticks, others))

    name = "time from step" if "time" in map(owner_key, table.names) else "time"
    return dataclasses.replace(
        body,
        names=[*body.names, f"{name} ({step.unit})" if step.unit else name],
        cells=[*body.cells, times],
        timing=Timing(len(body.names), step, ticks, tuple(replaced if ticks is None else [*replaced, ticks])),
    )


def _times_from_ticks(table: Columns, step: Step) -> tuple[int | None, Values]:
    """The position of a column that keeps pace with `step`, and so shows lost samples, and the times that it gives.

    It numbers the samples, or holds their times in some unit. If there is none, the rows are numbered.
    """
    for position in table.kinds if len(table.kinds) > 1 else ():
        if table.kinds[position].is_clock:
            continue
        values = table.column_at(position).values
        for seconds in _SECONDS_IN_UNITS:
            if rises_by(values, step.size / seconds):
                return position, values * seconds
        if rises_by(values, 1.0) and not (values % 1 > 0).any():
            return position, step.start + step.size * (values - np.nanmin(values))
    return None, step.start + step.size * table.sample_numbers
