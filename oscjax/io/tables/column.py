"""One column of a table, as numbers."""

import dataclasses
import re

import numpy as np

from oscjax.io.tables.clocks import DAY, Clock, origin_as_text
from oscjax.io.tables.names import name_words
from oscjax.io.tables.numeric_dates import clock_from_digits
from oscjax.io.tables.vectors import Indices, Mask, Values

_DATE_NAME = re.compile(r"date|datum|fecha|stamp|\bday\b")
_MONTHLY_WORDS = {"date", "month", "datum", "monat"}  # Under these, 202403 is March 2024.
_SPREADSHEET_DAYS = (20_000, 80_000)  # From 1954 to 2119.
_MAX_UNDATED_ORIGIN = 100 * DAY  # Durations can pass 24 hours. A later origin is a Unix time.
_MAX_GUESSED_SHIFT = 2 * DAY  # A guessed date that lies this near to the origin was guessed rightly.


@dataclasses.dataclass(frozen=True, eq=False)
class Column:
    """One column as float64, with NaN where a value is missing.

    Attributes:
        name: Its name in the header, or "column 3".
        values: The numbers. Dates and clock times are seconds from `origin`.
        unit: The unit that the file gives, or "".
        places: The positions, from 0, of the file's columns that it was made from.
        clock: How dates or clock times were read, if it holds any.
        remark: What a person should know of how it was read, or "".
    """

    name: str
    values: Values
    unit: str = ""
    places: tuple[int, ...] = ()
    clock: Clock | None = None
    remark: str = ""

    @property
    def origin(self) -> float | None:
        """The whole Unix second from which clock times count; without dates, the second of the day."""
        return self.clock.origin if self.clock else None

    @property
    def start(self) -> str:
        """`origin` as a person writes it, or ""."""
        return origin_as_text(self.clock.origin, self.clock.dated) if self.clock else ""

    @property
    def counts_days(self) -> bool:
        """Whether it is named like a date and holds numbers such as 45370.5, as a spreadsheet stores dates."""
        if self.unit or not _DATE_NAME.search(" ".join(name_words(self.name))):
            return False
        first_day, last_day = _SPREADSHEET_DAYS
        return not ((self.values < first_day) | (self.values >= last_day)).any()

    def since(self, origin: float) -> Values:
        """Clock times as seconds from another column's `origin`. Plain numbers are taken to be that already."""
        if self.counts_days and not np.isnan(origin):
            raise ValueError(f"Column {self.name!r} holds counts of days where dates are needed. Format it as dates.")
        if not self.clock:
            return self.values
        shift = self.clock.origin - origin
        if not self.clock.dated and not 0 <= origin < _MAX_UNDATED_ORIGIN:
            raise ValueError(f"The times in column {self.name!r} need dates, to count from {origin_as_text(origin)}.")
        if self.clock.dated and 0 < origin < DAY < shift:
            raise ValueError(f"Column {self.name!r} holds dates, but the times that they are to count from had none.")
        if self.clock.guessed and abs(shift) > _MAX_GUESSED_SHIFT:
            raise ValueError(
                f"In column {self.name!r}, day and month could be swapped. Pass --dayfirst or --nodayfirst."
            )
        is_after_midnight = not self.clock.dated and shift < -DAY / 2
        return self.values + shift + (DAY if is_after_midnight else 0)


def clock_column(name: str, places: tuple[int, ...], clock: Clock) -> Column:
    """The column of these times."""
    remark = f"The date in column {name!r} was read month first; --dayfirst swaps it." if clock.guessed else ""
    return Column(name, clock.values, "s", places, clock, remark)


def with_remark(column: Column, remark: str) -> Column:
    """`column` with one more sentence in its remark."""
    return dataclasses.replace(column, remark=f"{column.remark} {remark}".strip())


def with_rows(column: Column, rows: Mask | Indices) -> Column:
    """`column` with only these rows."""
    return dataclasses.replace(column, values=column.values[rows])


def with_packed_dates(column: Column) -> Column:
    """`column` as clock times if all its numbers are dates such as 20240319, and otherwise as it is."""
    unit_is_date_format = "yy" in column.unit.lower()
    if column.clock or (column.unit and not unit_is_date_format):
        return column
    clock = clock_from_digits(column.values, may_be_months=not _MONTHLY_WORDS.isdisjoint(name_words(column.name)))
    if clock is None:
        return column
    return dataclasses.replace(column, values=clock.values, unit="s", clock=clock)
