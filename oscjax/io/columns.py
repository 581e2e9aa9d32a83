"""A table's columns: found by name or number, and turned into numbers when first asked for."""

import collections
import dataclasses
import difflib
import functools
import re

import numpy as np

from oscjax.io import cells, clocks, headers
from oscjax.io.cells import Kind
from oscjax.io.layout import Grid

_SAMPLE = 300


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
    values: np.ndarray
    unit: str = ""
    places: tuple[int, ...] = ()
    clock: clocks.Clock | None = None
    remark: str = ""

    @property
    def origin(self) -> float | None:
        """The whole Unix second from which clock times count; without dates, the second of the day."""
        return self.clock.origin if self.clock else None

    @property
    def start(self) -> str:
        """`origin` as a person writes it, or ""."""
        return clocks.as_text(self.clock.origin, self.clock.dated) if self.clock else ""

    @property
    def counts_days(self) -> bool:
        """Whether it is named like a date and holds numbers such as 45370.5, as a spreadsheet stores dates."""
        named = re.search(r"date|datum|fecha|stamp|\bday\b", " ".join(headers.words(self.name)))
        return bool(named and not self.unit and not ((self.values < 20_000) | (self.values >= 80_000)).any())

    def since(self, origin: float) -> np.ndarray:
        """Clock times as seconds from another column's `origin`. Plain numbers are taken to be that already."""
        if self.counts_days and not np.isnan(origin):
            raise ValueError(f"Column {self.name!r} holds counts of days where dates are needed. Format it as dates.")
        if not self.clock:
            return self.values
        shift = self.clock.origin - origin
        if not self.clock.dated and not 0 <= origin < 100 * clocks.DAY:
            raise ValueError(f"The times in column {self.name!r} need dates, to count from {clocks.as_text(origin)}.")
        if self.clock.dated and 0 < origin < clocks.DAY < shift:
            raise ValueError(f"Column {self.name!r} holds dates, but the times that they are to count from had none.")
        if self.clock.guessed and abs(shift) > 2 * clocks.DAY:
            raise ValueError(
                f"In column {self.name!r}, day and month could be swapped. Pass --dayfirst or --nodayfirst."
            )
        return self.values + shift + clocks.DAY * (not self.clock.dated and shift < -clocks.DAY / 2)


class Columns:
    """The columns of a grid of cells.

    Attributes:
        names: Each column's name in the header, or "column 3".
        named: Whether the file has a header.
        lines: The line of the file, from 1, that each row came from.
    """

    def __init__(self, grid: Grid, decimal: str | None, dayfirst: bool | None, clock: str | None) -> None:
        self._grid, self._decimal, self._dayfirst, self._clock = grid, decimal, dayfirst, clock
        self._read: dict[int, Column] = {}
        self.names = tuple(name or f"column {number}" for number, name in enumerate(grid.names, 1))
        self.named = any(grid.names)
        self.lines = grid.lines

    def __len__(self) -> int:
        return len(self.lines)

    def __getitem__(self, key: str | int) -> np.ndarray:
        return self.column(key).values

    def __repr__(self) -> str:
        return f"{type(self).__name__} of {len(self):,} rows: {self.listed(list(self.kinds))}"

    @property
    def numeric(self) -> tuple[str, ...]:
        """The names of the columns that hold numbers or clock times."""
        return tuple(self.names[place] for place in self.kinds)

    @functools.cached_property
    def kinds(self) -> dict[int, Kind]:
        """What each column of numbers or clock times holds, by position from 0. Notes beside the data are left out."""
        found = {}
        for place, (sample, filled) in enumerate(self._samples):
            counts = collections.Counter(map(cells.kind, sample))
            values = {kind: count for kind, count in counts.items() if kind.is_value}
            share = sum(values.values()) / max(len(sample), 1)
            labelled = cells.kind(self._grid.names[place]) is Kind.WORDS or filled * share > 0.2
            if self._grid.cells[place].dtype.kind == "f":
                found[place] = Kind.NUMBER
            elif labelled and sum(values.values()) > counts[Kind.WORDS]:
                found[place] = max(values, key=values.__getitem__)
        return found

    @functools.cached_property
    def _samples(self) -> list[tuple[list[str], float]]:
        """For each column of text, some of its cells that are not empty, and the share of such cells."""
        samples = []
        for column in self._grid.cells:
            filled = np.flatnonzero(column != "") if column.dtype.kind != "f" else np.arange(0)
            chosen = filled[cells.spread(len(filled), max(20, min(_SAMPLE, 30_000 // len(self.names))))]
            samples.append((column[chosen].tolist(), len(filled) / max(len(column), 1)))
        return samples

    def listed(self, places: list[int]) -> str:
        """These columns for a message, by name and number."""
        shown = [f"{self.names[place]!r} ({place + 1})" if self.named else str(place + 1) for place in places[:12]]
        return ", ".join(shown) + (f" and {len(places) - 12} more" if len(places) > 12 else "")

    def match(self, name: str) -> int | None:
        """The position, from 0, of the column with this name, forgiving case and units; None if there is none."""
        for form in (str, cells.tidy, _bare, headers.folded, lambda name: headers.folded(_bare(name))):
            places = [place for place, other in enumerate(self.names) if form(other) == form(name)]
            if len(places) > 1:
                raise ValueError(f"Several columns are named {name!r}: {self.listed(places)}. Give one's number.")
            if places:
                return places[0]
        return None

    def find(self, key: str | int, flag: str = "") -> int:
        """The position, from 0, of the column with this name or number from 1. `flag` is named in an error."""
        place = self.match(key) if isinstance(key, str) else None
        if place is not None:
            return place
        missing = f"There is no column {key!r}{f' for {flag}' if flag else ''}"
        if number := re.fullmatch(r"(?:column )?(-?\d+)", str(key).strip()):
            if not 1 <= int(number[1]) <= len(self.names):
                raise ValueError(f"{missing}: they are numbered from 1 to {len(self.names)}.")
            return int(number[1]) - 1
        worded = [place for place, name in enumerate(self.names) if str(key).lower() in headers.words(name)]
        if len(worded) == 1:
            return worded[0]
        if not self.named:
            raise ValueError(f"{missing}: the table has no header. Give a number: {self.listed(list(self.kinds))}.")
        bare = {_bare(name).lower(): name for name in self.names}
        spelt = difflib.get_close_matches(_bare(str(key)).lower(), bare, n=1)
        hint = f"Did you mean {bare[spelt[0]]}?" if spelt else f"The choices are {self.listed(list(self.kinds))}."
        raise ValueError(f"{missing}. {hint}")

    def column(self, key: str | int, flag: str = "") -> Column:
        """The column with this name or number from 1, as numbers."""
        place = self.find(key, flag)
        if place not in self._read:
            self._read[place] = self._convert(place)
        return self._read[place]

    def others(self, *columns: Column) -> tuple[Column, ...]:
        """The columns of numbers or clock times that none of `columns` was made from."""
        taken = {place for column in columns for place in column.places}
        return tuple(self.column(place + 1) for place in self.kinds if place not in taken)

    def text(self, key: str | int) -> np.ndarray:
        """The cells of a column as the file has them."""
        return self._grid.cells[self.find(key)]

    def joined(self, date: int, time: int) -> Column:
        """The times given by the dates and the times of day at these positions."""
        name = " + ".join(filter(None, (self._grid.names[date], self._grid.names[time]))) or self.names[date]
        days = np.strings.replace(self._grid.cells[date].astype(cells.TEXT), " 00:00:00", "")
        text = np.where(self._grid.cells[time] == "", "", days + " " + self._grid.cells[time])
        return self._checked(_of_clock(name, (date, time), clocks.read(text, name, True, self._dayfirst, None)), text)

    def _convert(self, place: int) -> Column:
        name, column, (sample, _) = self.names[place], self._grid.cells[place], self._samples[place]
        unit, kind = headers.split_unit(name)[1], self.kinds.get(place)
        if kind is None and not any(cells.kind(cell).is_value for cell in sample):
            holds = f"holds no numbers, but cells such as {sample[0][:40]!r}" if sample else "is empty"
            raise ValueError(f"Column {name!r} {holds}. These hold numbers: {self.listed(list(self.kinds))}.")
        if kind in (Kind.DATE, Kind.TIME):
            clock = clocks.read(column, name, kind is Kind.DATE, self._dayfirst, self._clock)
            return self._checked(_of_clock(name, (place,), clock), column)
        if column.dtype.kind == "f":
            read = Column(name, np.where(np.isfinite(column), column, np.nan), unit, (place,))
        else:
            values, written = cells.numbers(column, self._mark(place), kind is Kind.QUANTITY)
            read = self._checked(Column(name, values, written or unit, (place,)), column)
        if read.counts_days:
            remark = f"{read.remark} Column {name!r} looks like a spreadsheet's dates; its numbers are kept, in days."
            return dataclasses.replace(read, remark=remark.strip())
        return as_dates(read) if headers.names_time(name) else read

    def _mark(self, place: int) -> str:
        sample = self._samples[place][0]
        return (
            self._decimal
            or cells.decimal_mark(sample)
            or self._usual_mark
            or cells.unproved_mark(sample, self._grid.delimiter, self.names[place])
        )

    @functools.cached_property
    def _usual_mark(self) -> str | None:
        return cells.decimal_mark(cell for place in self.kinds for cell in self._samples[place][0])

    def _checked(self, column: Column, text: np.ndarray) -> Column:
        """`column` with a remark on cells that could not be read. Many that hold digits mean an unknown format."""
        gaps = np.flatnonzero(np.isnan(column.values) & (text != ""))
        odd = [row for row in gaps[cells.spread(len(gaps), _SAMPLE)] if cells.kind(text[row]) is not Kind.MISSING]
        if not odd:
            return column
        with_digits = [row for row in odd if re.search(r"\d", text[row])]
        row = (with_digits or odd)[0]
        where = f"{text[row][:40]!r} on line {self.lines[row]}"
        if len(with_digits) * max(1, len(gaps) / _SAMPLE) > max(2, 0.05 * len(self)):
            raise ValueError(f"Many cells of column {column.name!r} cannot be read like the others, such as {where}.")
        remark = f"{column.remark} In column {column.name!r}, {where} cannot be read and counts as missing."
        return dataclasses.replace(column, remark=remark.strip())


def as_dates(column: Column) -> Column:
    """`column` as clock times if all its numbers are dates such as 20240319; otherwise as it is."""
    monthly = bool({"date", "month", "datum", "monat"} & set(headers.words(column.name)))
    in_units = column.unit and not re.search("yy", column.unit, re.IGNORECASE)
    clock = None if column.clock or in_units else clocks.from_digits(column.values, monthly)
    return dataclasses.replace(column, values=clock.values, unit="s", clock=clock) if clock else column


def _of_clock(name: str, places: tuple[int, ...], clock: clocks.Clock) -> Column:
    remark = f"The date in column {name!r} was read month first; --dayfirst swaps it." if clock.guessed else ""
    return Column(name, clock.values, "s", places, clock, remark)


def _bare(name: str) -> str:
    return headers.split_unit(cells.tidy(name))[0]
