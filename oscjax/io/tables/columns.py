"""A table's columns: found by name or number, and turned into numbers when first asked for."""

import collections
import difflib
import functools
import re
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from oscjax.io.tables.body import TableBody
from oscjax.io.tables.cells import TEXT, UNCALCULATED, CellKind, cell_kind, is_words, sample_indices, tidy
from oscjax.io.tables.clocks import read_dates, read_times
from oscjax.io.tables.column import Column, clock_column, with_packed_dates, with_remark
from oscjax.io.tables.names import folded, name_words, names_time, split_unit, unit_of
from oscjax.io.tables.numerals import assumed_decimal_mark, parse_numbers, proved_decimal_mark
from oscjax.io.tables.vectors import Cells, Values

Key: TypeAlias = str | int | None  # A name, a number from 1, or None to leave the choice to the reader.

# What a column holds is judged from a sample of its cells, which is smaller in a table so wide that it would be slow.
_SAMPLE_CELLS = 300
_MIN_SAMPLE_CELLS = 20
_MAX_SAMPLE_CELLS_IN_ALL = 30_000

_MIN_UNNAMED_VALUE_SHARE = 0.2  # A column without a name, and with values in fewer rows, is notes beside the data.
# Unreadable cells with digits are typing errors if they are few by either measure, and otherwise an unknown format.
_MAX_TYPING_ERRORS = 2
_MAX_TYPING_ERROR_SHARE = 0.05

_MAX_LISTED = 12  # Columns in a message.
_MAX_QUOTED = 40  # Characters of a cell in a message.
_COLUMN_NUMBER = re.compile(r"(?:column )?(-?\d+)")


class _CellSample(NamedTuple):
    """Some cells of a column of text that are not empty, and the share of its cells that are not."""

    cells: list[str]
    filled_share: float


class Columns:
    """The columns of a table's body.

    Attributes:
        names: Each column's name in the header, or "column 3".
        named: Whether the file has a header.
        lines: The line of the file, from 1, that each row came from.
        steps: The different steps between samples that the file states.
        trial_titles: The lines such as "Trial 2", each with its label.
        timing: How the table has got its times from a step, if it has.
        is_wrapped: Whether its one series was written several values to a line.
    """

    def __init__(self, body: TableBody, decimal_mark: str | None, dayfirst: bool | None, clock: str | None) -> None:
        self.names = tuple(name or default_name(position) for position, name in enumerate(body.names))
        self.steps = body.steps
        self.trial_titles = body.trial_titles
        self.timing = body.timing
        self.is_wrapped = body.values_to_a_line > 1
        self.named = any(body.names[:-1] if body.timing and body.timing.is_added else body.names)
        self.lines = body.lines
        self._body = body
        self._decimal_mark = decimal_mark
        self._dayfirst = dayfirst
        self._clock = clock
        self._converted: dict[int, Column] = {}  # A cache: converting a long column is slow.

    def __len__(self) -> int:
        return len(self.lines)

    def __getitem__(self, key: str | int) -> Values:
        return self.column(key).values

    def __repr__(self) -> str:
        return f"{type(self).__name__} of {len(self):,} rows: {self._listed_numeric()}"

    @property
    def numeric(self) -> tuple[str, ...]:
        """The names of the columns that hold numbers or clock times."""
        return tuple(self.names[position] for position in self.kinds)

    @property
    def sample_numbers(self) -> Values:
        """For each row, how many samples come before it. A row of empty cells is one."""
        empty_rows_above = np.searchsorted(self._body.empty_rows, self.lines)
        return np.arange(len(self), dtype=float) + empty_rows_above - empty_rows_above[:1]

    @functools.cached_property
    def kinds(self) -> dict[int, CellKind]:
        """What each column of numbers or clock times holds, by position from 0. Notes beside the data are left out."""
        kinds = enumerate(map(self._kind_at, range(len(self.names))))
        replaced = self.timing.replaced if self.timing else ()
        return {position: kind for position, kind in kinds if kind is not None and position not in replaced}

    def listed(self, positions: Sequence[int]) -> str:
        """These columns for a message, by name and number."""
        if not self.named:
            return short_list([str(position + 1) for position in positions])
        return short_list([f"{self.names[position]!r} ({position + 1})" for position in positions])

    def match(self, name: str) -> int | None:
        """The position, from 0, of the column with this name, forgiving case and units; None if there is none."""
        for simplify in (str, tidy, _without_unit, folded, _folded_without_unit):  # Ever more forgiving.
            wanted = simplify(name)
            positions = [position for position, other in enumerate(self.names) if simplify(other) == wanted]
            if len(positions) > 1:
                raise ValueError(f"Several columns are named {name!r}: {self.listed(positions)}. Give one's number.")
            if positions:
                return positions[0]
        return None

    def find(self, key: str | int, flag: str = "") -> int:
        """The position, from 0, of the column with this name or number from 1. `flag` is named in an error."""
        position = self.match(key) if isinstance(key, str) else None
        if position is not None:
            return position
        complaint = f"There is no column {key!r} for {flag}" if flag else f"There is no column {key!r}"
        if number := _COLUMN_NUMBER.fullmatch(str(key).strip()):
            if not 1 <= int(number[1]) <= len(self.names):
                raise ValueError(f"{complaint}: they are numbered from 1 to {len(self.names)}.")
            return int(number[1]) - 1
        with_word = [position for position, name in enumerate(self.names) if str(key).lower() in name_words(name)]
        if len(with_word) == 1:
            return with_word[0]
        if not self.named:
            raise ValueError(f"{complaint}: the table has no header. Give a number: {self._listed_numeric()}.")
        raise ValueError(f"{complaint}. {self._suggestion(str(key))}")

    def keys_in(self, text: str) -> list[str]:
        """The names or numbers in a list such as "ax,ay,3". One name that holds commas stays whole."""
        return [text] if self.match(text) is not None else [key.strip() for key in text.split(",")]

    def column(self, key: str | int, flag: str = "") -> Column:
        """The column with this name or number from 1, as numbers."""
        return self.column_at(self.find(key, flag))

    def column_at(self, position: int) -> Column:
        """The column at this position, from 0, as numbers."""
        if position not in self._converted:
            self._converted[position] = self._convert(position)
        return self._converted[position]

    def others(self, *columns: Column) -> tuple[Column, ...]:
        """The columns of numbers or clock times that none of `columns` was made from."""
        taken = positions_of(columns)
        return tuple(self.column_at(position) for position in self.kinds if position not in taken)

    def text(self, key: str | int) -> Cells:
        """The cells of a column as the file has them."""
        return self._body.cells[self.find(key)]

    def joined(self, date: int, time: int) -> Column:
        """The times given by the dates and the times of day at these positions."""
        self._require_calculated(date)
        self._require_calculated(time)
        given_names = [self._body.names[position] for position in (date, time) if self._body.names[position]]
        name = " + ".join(given_names) or self.names[date]
        dates = np.strings.replace(self._body.cells[date].astype(TEXT), " 00:00:00", "")
        times = self._body.cells[time]
        cells = np.where(times == "", "", dates + " " + times)
        clock = read_dates(cells, name, self._dayfirst)
        return self._with_unreadable_cells(clock_column(name, (date, time), clock), cells)

    def _listed_numeric(self) -> str:
        return self.listed(list(self.kinds))

    def _suggestion(self, misspelt: str) -> str:
        names = {_without_unit(name).lower(): name for name in self.names}
        closest = difflib.get_close_matches(_without_unit(misspelt).lower(), names, n=1)
        return f"Did you mean {names[closest[0]]}?" if closest else f"The choices are {self._listed_numeric()}."

    @functools.cached_property
    def _samples(self) -> list[_CellSample]:
        size = max(_MIN_SAMPLE_CELLS, min(_SAMPLE_CELLS, _MAX_SAMPLE_CELLS_IN_ALL // len(self.names)))
        return [_sample_cells(cells, size) for cells in self._body.cells]

    def _kind_at(self, position: int) -> CellKind | None:
        """The commonest kind of value in a column, or None for a column of words or of notes."""
        if _is_parsed(self._body.cells[position]):
            return CellKind.NUMBER
        sample = self._samples[position]
        counts = collections.Counter(map(cell_kind, sample.cells))
        value_counts = {kind: count for kind, count in counts.items() if kind.is_value}
        values = sum(value_counts.values())
        if values <= counts[CellKind.WORDS]:
            return None
        value_share = sample.filled_share * (values / len(sample.cells))
        if not is_words(self._body.names[position]) and value_share <= _MIN_UNNAMED_VALUE_SHARE:
            return None
        return max(value_counts, key=value_counts.__getitem__)

    def _convert(self, position: int) -> Column:
        name = self.names[position]
        cells = self._body.cells[position]
        self._require_calculated(position)
        kind = self._kind_at(position)
        if kind is None:
            self._require_some_value(position)
        elif kind.is_clock:
            is_dated = kind is CellKind.DATE
            clock = read_dates(cells, name, self._dayfirst) if is_dated else read_times(cells, name, self._clock)
            return self._with_unreadable_cells(clock_column(name, (position,), clock), cells)

        column = self._number_column(position)
        if self.timing and self.timing.is_added and position == self.timing.position:
            step = self.timing.step
            size = f"{step.size:.10g} {step.unit}".strip()
            return with_remark(column, f"The samples are {size} apart, by {step.source}.")
        if self.is_wrapped:
            return with_remark(column, f"The file holds one series, {self._body.values_to_a_line} values to a line.")
        if column.counts_days:
            remark = f"Column {name!r} looks like a spreadsheet's dates; its numbers are kept, in days."
            return with_remark(column, remark)
        return with_packed_dates(column) if names_time(name) else column

    def _require_calculated(self, position: int) -> None:
        cells = self._body.cells[position]
        if _is_parsed(cells):
            return
        rows = np.flatnonzero(cells == UNCALCULATED)
        if len(rows):
            raise ValueError(
                f"Column {self.names[position]!r} holds formulas whose results are not stored in the file, as in row "
                f"{self.lines[rows[0]]}. Open the workbook in a spreadsheet program and save it, which calculates them."
            )

    def _require_some_value(self, position: int) -> None:
        sample = self._samples[position].cells
        if not any(cell_kind(cell).is_value for cell in sample):
            holds = f"holds no numbers, but cells such as {sample[0][:_MAX_QUOTED]!r}" if sample else "is empty"
            raise ValueError(f"Column {self.names[position]!r} {holds}. These hold numbers: {self._listed_numeric()}.")

    def _number_column(self, position: int) -> Column:
        name = self.names[position]
        cells = self._body.cells[position]
        unit_in_name = unit_of(name)
        if _is_parsed(cells):
            return Column(name, np.where(np.isfinite(cells), cells, np.nan), unit_in_name, (position,))
        with_units = self.kinds.get(position) is CellKind.QUANTITY
        values, unit_in_cells = parse_numbers(cells, self._decimal_mark_at(position), with_units)
        return self._with_unreadable_cells(Column(name, values, unit_in_cells or unit_in_name, (position,)), cells)

    def _decimal_mark_at(self, position: int) -> str:
        """The mark that the user gave, or else the one that this column proves, or else the other columns."""
        sample = self._samples[position].cells
        return (
            self._decimal_mark
            or proved_decimal_mark(sample)
            or self._decimal_mark_of_table
            or assumed_decimal_mark(sample, self._body.delimiter, self.names[position])
        )

    @functools.cached_property
    def _decimal_mark_of_table(self) -> str | None:
        return proved_decimal_mark(cell for position in self.kinds for cell in self._samples[position].cells)

    def _with_unreadable_cells(self, column: Column, cells: Cells) -> Column:
        """`column` with a remark on the `cells` that could not be read. Raises if many of them hold digits."""
        gaps = np.flatnonzero(np.isnan(column.values) & (cells != ""))
        sampled = gaps[sample_indices(len(gaps), _SAMPLE_CELLS)]
        unreadable = [row for row in sampled if cell_kind(cells[row]) is not CellKind.MISSING]
        if not unreadable:
            return column
        with_digits = [row for row in unreadable if re.search(r"\d", cells[row])]
        row = (with_digits or unreadable)[0]
        example = f"{cells[row][:_MAX_QUOTED]!r} on line {self.lines[row]}"
        estimated_count = len(with_digits) * max(1, len(gaps) / _SAMPLE_CELLS)
        if estimated_count > max(_MAX_TYPING_ERRORS, _MAX_TYPING_ERROR_SHARE * len(self)):
            raise ValueError(f"Many cells of column {column.name!r} cannot be read like the others, such as {example}.")
        return with_remark(column, f"In column {column.name!r}, {example} cannot be read and counts as missing.")


def default_name(position: int) -> str:
    """What a column without a name is called."""
    return f"column {position + 1}"


def positions_of(columns: Sequence[Column]) -> tuple[int, ...]:
    """The positions of all the file's columns that these were made from."""
    return tuple(position for column in columns for position in column.places)


def short_list(items: Sequence[str]) -> str:
    """The first of `items` for a message, and how many more there are."""
    shown = ", ".join(items[:_MAX_LISTED])
    return shown if len(items) <= _MAX_LISTED else f"{shown} and {len(items) - _MAX_LISTED} more"


def _is_parsed(cells: Cells) -> bool:
    return cells.dtype.kind == "f"


def _sample_cells(cells: Cells, size: int) -> _CellSample:
    if _is_parsed(cells):
        return _CellSample([], 0.0)
    filled = np.flatnonzero(cells != "")
    chosen = filled[sample_indices(len(filled), size)]
    return _CellSample(cells[chosen].tolist(), len(filled) / max(len(cells), 1))


def _without_unit(name: str) -> str:
    return split_unit(tidy(name)).name


def _folded_without_unit(name: str) -> str:
    return folded(_without_unit(name))
