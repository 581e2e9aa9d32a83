"""Which columns hold a table's times. They are never guessed: a column must be named so or run in order."""

from collections.abc import Collection, Sequence
from typing import NoReturn

import numpy as np

from oscjax.io.tables.body import Timing
from oscjax.io.tables.column import Column, with_remark
from oscjax.io.tables.columns import Columns, Key, positions_of
from oscjax.io.tables.joined_times import distinct_columns, whole_times
from oscjax.io.tables.names import names_measurement
from oscjax.io.tables.runs import are_named_alike, own_times
from oscjax.io.tables.traits import (
    distinct_share,
    is_counter,
    is_evenly_spaced,
    is_named_time,
    is_nearly_even,
    is_ordered,
    is_surely_time,
    looks_like_time,
    prefer,
    roughness,
)

_MIN_FINENESS = 0.5  # A clock with a smaller share of the finest one's different values is a coarse stamp beside it.
_MIN_MOVING_SHARE = 0.5  # Of its steps. An unnamed column that mostly stands still is a drifting reading.
_CLEARLY_SMOOTHER = 0.7  # As a ratio of roughness. It is near 1 where neither column is a smooth function of the other.
_MIN_ROWS_TO_DOUBT_ORDER = 8
_IN_SAMPLES = "so frequencies are per sample. --rate gives the samples in a second."


def choose_time(table: Columns, key: Key, signals: Sequence[Column] = ()) -> Column:
    """The column `key`, or the one that clearly holds the times of `signals`."""
    return own_times(table, candidate_times(table, key, positions_of(signals)), signals)


def candidate_times(table: Columns, key: Key, taken: Collection[int]) -> list[Column]:
    """The times, of which runs side by side have one column each. The positions `taken` have other roles."""
    if key is not None:
        return [_given_times(table, table.find(key, "--time"), taken)]
    positions = [position for position in table.kinds if position not in taken]
    if table.timing:
        return [_stepped_times(table, table.timing, positions)]
    if named := named_times(table, taken):
        return named
    if len(table.steps) > 1:
        sources = " and ".join(step.source for step in table.steps[:2])
        raise ValueError(f"The step between samples is in doubt, by {sources}. Give --rate, or a column with --time.")
    if len(table.kinds) == 1 and not table.is_wrapped:
        return [_row_numbers(table, positions)]
    return _ordered_times(table, positions, taken)


def named_times(table: Columns, taken: Collection[int]) -> list[Column]:
    """The columns that their names or their cells show to be times: where there is a choice, ordered and fine ones."""
    likely = [position for position in table.kinds if position not in taken and looks_like_time(table, position)]
    joined = distinct_columns([whole_times(table, position, taken) for position in likely])
    columns = [column for column in joined if any(is_named_time(table, position) for position in column.places)]
    if len(columns) <= 1:
        return columns
    columns = [column for column in columns if is_ordered(column.values)] or columns
    shares = [distinct_share(column.values) for column in columns]
    fine = [column for column, share in zip(columns, shares, strict=True) if share >= _MIN_FINENESS * max(shares)]
    return [column for column in fine if is_surely_time(table, column.places[0])] or fine


def sorted_rival(table: Columns, ordered: int, positions: Sequence[int]) -> int | None:
    """A column that may hold the times although the rows are sorted by the one at `ordered`, which is then a signal.

    Its values fill an even grid, or the sorted column is the smoother function of the two.
    """
    in_order = table.column_at(ordered).values
    if is_evenly_spaced(in_order):
        return None
    for position in positions:
        values = table.column_at(position).values
        is_known = np.isfinite(values) & np.isfinite(in_order)
        values = values[is_known]
        if len(values) < _MIN_ROWS_TO_DOUBT_ORDER or is_ordered(values) or distinct_share(values) < 1:
            continue
        order = np.argsort(values)
        if is_evenly_spaced(values[order]):
            return position
        if roughness(in_order[is_known][order]) < _CLEARLY_SMOOTHER * roughness(values):
            return position
    return None


def _given_times(table: Columns, position: int, taken: Collection[int]) -> Column:
    timing = table.timing
    if timing and position in (timing.position, timing.ticks):
        return table.column_at(timing.position)
    if timing and timing.step.source == "--rate":
        raise ValueError("Give either --time or --rate. Both go together only for a column that numbers the samples.")
    return whole_times(table, position, taken)


def _stepped_times(table: Columns, timing: Timing, positions: Sequence[int]) -> Column:
    """The times from a step, unless a column that runs like a clock contradicts the file's step."""
    if timing.ticks is None and timing.step.source != "--rate" and len(table.kinds) > 2:
        for position in positions:
            values = table.column_at(position).values
            if position != timing.position and is_ordered(values) and is_evenly_spaced(values):
                raise ValueError(
                    f"Column {table.listed([position])} runs like a time, but not by {timing.step.source}. "
                    f"Choose with --time={position + 1} or --rate={1 / timing.step.size:.10g}."
                )
    return table.column_at(timing.position)


def _row_numbers(table: Columns, positions: Sequence[int]) -> Column:
    """For a table of one column, which is the signal unless it is named as the time."""
    if positions and is_surely_time(table, positions[0]):
        return whole_times(table, positions[0], ())
    remark = f"There is no column of times: the time is the row's number, from 0, {_IN_SAMPLES}"
    return Column("row", table.sample_numbers, "sample", remark=remark)


def _ordered_times(table: Columns, positions: list[int], taken: Collection[int]) -> list[Column]:
    """By their values: in order, no counter, and evenly spaced. Of two columns alike in that, x or else the first."""

    def values_at(position: int) -> np.ndarray:
        return table.column_at(position).values

    ordered = [position for position in positions if _runs_like_time(table.column_at(position))]
    if not ordered:
        _ask_for_times(table)
    if len(table.kinds) > 2:
        ordered = prefer(ordered, lambda position: not is_counter(table, position))
    # In t, y, t, y the second times may be the less even. Then the choice is the user's.
    second_times = [position for position in ordered[1:] if position + 1 in taken and position - 1 not in ordered]
    second_times = [position for position in second_times if is_nearly_even(values_at(position))]
    ordered = prefer(ordered, lambda position: is_evenly_spaced(values_at(position)) or position in second_times)
    if len(table.kinds) <= 2:
        ordered = prefer(ordered, lambda position: table.names[position] == "x")[:1]
    columns = [whole_times(table, position, taken) for position in ordered]
    if len(columns) > 1 and not (table.named and are_named_alike(columns)):
        raise ValueError(f"Several columns could be the time: {table.listed(ordered)}. Choose one with --time.")

    rival = sorted_rival(table, ordered[0], positions)
    if rival is not None:
        raise ValueError(
            f"The rows are in the order of column {table.listed(ordered[:1])}, but it looks like a signal of "
            f"column {table.listed([rival])}. Say which is the time: --time={rival + 1} or --time={ordered[0] + 1}."
        )
    if table.named and is_counter(table, ordered[0]):
        return [with_remark(column, f"Column {column.name!r} numbers the rows, {_IN_SAMPLES}") for column in columns]
    return columns


def _runs_like_time(column: Column) -> bool:
    """Whether it is in order and keeps moving. One with the unit of another quantity must also keep its pace."""
    known = column.values[np.isfinite(column.values)]
    if not is_ordered(known) or (np.diff(known) != 0).mean() < _MIN_MOVING_SHARE:
        return False
    return not names_measurement(column.name) or is_nearly_even(known)


def _ask_for_times(table: Columns) -> NoReturn:
    if table.is_wrapped:
        raise ValueError("The file holds one series, but states no step. Give the samples in a second with --rate.")
    raise ValueError(
        "No column is named like a time or runs like one, and the file states no step. "
        "Give the samples in a second with --rate, or the column of times with --time."
    )
