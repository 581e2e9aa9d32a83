"""Joining times that are spread over several columns: a date and a time of day, or a year, a month and a day."""

import re
from collections.abc import Collection, Mapping

from oscjax.io.tables.cells import CellKind
from oscjax.io.tables.column import Column, clock_column, with_packed_dates
from oscjax.io.tables.columns import Columns
from oscjax.io.tables.names import name_words
from oscjax.io.tables.numeric_dates import clock_from_calendar

_CALENDAR_NAMES = (
    "year|yr|yyyy|jahr",
    "month|mon?|mm|monat",
    "day|dy|dd|tag",
    "hour|hr|hh",
    "minute|min|mn",
    "second|sec|ss",
)
_NOT_MIDNIGHT = re.compile(r"[1-9]\d?:|:\d?[1-9]")
_ROWS_CHECKED_FOR_TIMES = 1000


def distinct_columns(columns: list[Column]) -> list[Column]:
    """`columns` without repeats, as when both a date and its time of day have led to the two joined."""
    return list({column.places: column for column in columns}.values())


def whole_times(table: Columns, position: int, taken: Collection[int]) -> Column:
    """The times that the column at `position` gives, joined with any columns not `taken` that hold the rest of them."""
    kinds = {other: kind for other, kind in table.kinds.items() if other not in taken}
    return (
        _date_with_time(table, position, kinds)
        or _from_calendar_columns(table, position, kinds)
        or with_packed_dates(table.column_at(position))
    )


def _date_with_time(table: Columns, position: int, kinds: Mapping[int, CellKind]) -> Column | None:
    """A date and a time of day side by side, one of them at `position`."""
    left = position - 1
    right = position + 1
    neighbouring_time = right if kinds.get(right) is CellKind.TIME else left
    for date, time in ((position, neighbouring_time), (left, position), (right, position)):
        if kinds.get(time) is CellKind.TIME and date in kinds and _holds_only_dates(table, date):
            return table.joined(date, time)
    return None


def _holds_only_dates(table: Columns, position: int) -> bool:
    """Whether a column holds dates without times of day: written out, packed, or as a spreadsheet's whole days."""
    if table.kinds[position] is CellKind.DATE:
        cells = table.text(position + 1)[:_ROWS_CHECKED_FOR_TIMES].tolist()
        return not any(map(_NOT_MIDNIGHT.search, cells))
    if table.kinds[position] is not CellKind.NUMBER:
        return False
    column = table.column_at(position)
    if with_packed_dates(column).clock is not None:
        return True
    return column.counts_days and not (column.values % 1 > 0).any()


def _from_calendar_columns(table: Columns, position: int, kinds: Mapping[int, CellKind]) -> Column | None:
    """Columns of year, month and as many finer fields as there are, one of them at `position`."""
    names = {other: " ".join(name_words(table.names[other])) for other in kinds if kinds[other] is CellKind.NUMBER}
    fields = []
    for pattern in _CALENDAR_NAMES:
        matching = [other for other, name in names.items() if re.fullmatch(pattern, name)]
        if not matching:
            break
        fields.append(matching[0])
    if position not in fields or len(fields) < 2:
        return None
    clock = clock_from_calendar(*(table.column_at(field).values for field in fields))
    if clock is None:
        return None
    return clock_column(" + ".join(table.names[field] for field in fields), tuple(fields), clock)
