"""Runs side by side, each with a column of times of its own: which times belong to a signal."""

import itertools
import os
from collections.abc import Callable, Sequence

import numpy as np

from oscjax.io.tables.column import Column
from oscjax.io.tables.columns import Columns, positions_of
from oscjax.io.tables.names import name_parts
from oscjax.io.tables.traits import is_counter, looks_like_time, varies


def own_times(table: Columns, times: Sequence[Column], signals: Sequence[Column]) -> Column:
    """Those of `times` that belong to `signals`. Raises `ValueError` if they differ, or if that is not clear."""
    if len(times) == 1:
        return times[0]
    runs = _runs(table, times)
    if not signals:
        return _one_clock(table, [_one_clock(table, clocks) for clocks, _ in runs], must_agree=True)
    chosen = [_times_of(table, runs, signal) for signal in signals]
    for signal, time in zip(signals, chosen, strict=True):
        if not _are_equal(time, chosen[0]):
            raise ValueError(
                f"{signals[0].name!r} and {signal.name!r} belong to different runs, with the times "
                f"{table.listed([chosen[0].places[0], time.places[0]])}. Take signals of one run."
            )
    return chosen[0]


def other_runs(table: Columns, times: Sequence[Column], signals: Sequence[Column]) -> list[int]:
    """The positions of the times and values of the runs that have other times than `signals`."""
    runs = _runs(table, times) if len(times) > 1 else []
    if len(runs) <= 1:
        return []
    own = own_times(table, times, signals)
    others = [(clocks, values) for clocks, values in runs if own not in clocks]
    return [position for clocks, values in others for position in (*positions_of(clocks), *values)]


def are_named_alike(columns: Sequence[Column]) -> bool:
    """Whether their names differ only in numbers, as t1 and t2 do."""
    stems = {(column.unit, *(part for part in name_parts(column.name) if not part.isdigit())) for column in columns}
    return len(stems) == 1


def _runs(table: Columns, times: Sequence[Column]) -> list[tuple[list[Column], list[int]]]:
    """Each group of neighbouring `times`, with the positions of the values that follow it.

    In a table that begins with values and ends with times, the values come before their times.
    """
    by_position = {position: column for column in times for position in column.places}

    def holds_values(position: int) -> bool:
        if looks_like_time(table, position) and not varies(table.column_at(position).values):
            return False
        return not table.kinds[position].is_clock and not is_counter(table, position)

    positions = [position for position in table.kinds if position in by_position or holds_values(position)]
    if positions[0] not in by_position and positions[-1] in by_position:
        positions.reverse()
    groups = [list(group) for _, group in itertools.groupby(positions, by_position.__contains__)]
    leading = [] if groups[0][0] in by_position else groups.pop(0)

    runs: list[tuple[list[Column], list[int]]] = []
    for clock_positions, values in itertools.zip_longest(groups[::2], groups[1::2]):
        clocks = list(dict.fromkeys(by_position[position] for position in sorted(clock_positions)))
        if values or not runs:
            runs.append((clocks, values or []))
        else:  # Times without values of their own are another clock of the run before.
            runs[-1][0].extend(clocks)
    runs[0][1].extend(leading)
    return runs


def _times_of(table: Columns, runs: Sequence[tuple[list[Column], list[int]]], signal: Column) -> Column:
    """Within the signal's run: by the rows that they fill, and then by a label that their names share."""
    clocks = next((clocks for clocks, values in runs if signal.places[0] in values), runs[0][0])
    has_value = np.isfinite(signal.values)
    clocks = _best(clocks, lambda clock: np.isfinite(clock.values[has_value]).sum())
    clocks = _best(clocks, lambda clock: _shared_parts(clock.name, signal.name))
    if are_named_alike(clocks):
        clocks = _best(clocks, lambda clock: -np.isfinite(clock.values).sum())
    return _one_clock(table, clocks)


def _best(columns: list[Column], score: Callable[[Column], int]) -> list[Column]:
    scores = [score(column) for column in columns]
    return [column for column, own in zip(columns, scores, strict=True) if own == max(scores)]


def _shared_parts(first: str, second: str) -> int:
    """How many parts two names share at their beginning and at their end."""
    forwards = [name_parts(first), name_parts(second)]
    backwards = [parts[::-1] for parts in forwards]
    return len(os.path.commonprefix(forwards)) + len(os.path.commonprefix(backwards))


def _one_clock(table: Columns, clocks: list[Column], must_agree: bool = False) -> Column:
    """The finest of several clocks of one run. Those with names such as t1 and t2 are of different runs."""
    differ = not all(_are_equal(clock, clocks[0]) for clock in clocks)
    if differ and (must_agree or are_named_alike(clocks)):
        listed = table.listed([clock.places[0] for clock in clocks])
        raise ValueError(f"Several columns could be the time: {listed}. Choose one with --time.")
    return max(clocks, key=lambda clock: len(np.unique(clock.values)))


def _are_equal(first: Column, second: Column) -> bool:
    return first.origin == second.origin and np.array_equal(first.values, second.values, equal_nan=True)
