"""`read_table`, the table that it returns, and the flags that commands offer for it."""

import csv
import dataclasses
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from oscjax.core.checks import positive_number, require_choice
from oscjax.core.experiment import Range, setting
from oscjax.io.tables.arrays import read_array, read_sound
from oscjax.io.tables.body import TableBody
from oscjax.io.tables.column import Column
from oscjax.io.tables.columns import Columns
from oscjax.io.tables.formats import SIGNATURE_BYTES, Format, file_format
from oscjax.io.tables.inputs import choose_inputs
from oscjax.io.tables.layout import find_table
from oscjax.io.tables.limits import MAX_BYTES, MAX_GIB
from oscjax.io.tables.matlab import read_matlab
from oscjax.io.tables.observations import Observations, choose_observations
from oscjax.io.tables.rows import DelimitedLines
from oscjax.io.tables.series import Series, choose_series
from oscjax.io.tables.text import DELIMITERS, read_text
from oscjax.io.tables.times import choose_time
from oscjax.io.tables.timing import with_times
from oscjax.io.tables.trials import Trial, chosen_trials, find_trials

_DECIMAL_MARKS = {"point": ".", "comma": ",", ".": ".", ",": ","}


class Table(Columns):
    """The columns of a file, by name or by number from 1. `read_table` makes one."""

    def time(self, key: str | int | None = None, signals: Sequence[str | int] = ()) -> Column:
        """The column `key` as times, or else the times of `signals`: a column that clearly holds them, or a step's.

        A date and a time of day in two columns are joined, and so are columns of year, month and day.
        """
        return choose_time(self, key, [self.column(signal, "--signal") for signal in signals])

    def series(
        self,
        time: str | int | None = None,
        signal: str | int | None = None,
        sigma: str | int | None = None,
        *,
        recording: str | int | None = None,
        trial: str | int | None = None,
    ) -> Series:
        """The complete rows of one signal against time. Columns that are not given are chosen if that is clear.

        A column named like the signal's error becomes `sigma`, unless that is "none". Of several `trials`, which the
        column `recording` may tell apart, `trial` chooses one by its label, or is "all".
        """
        return choose_series(self, time, [signal], [sigma], recording, trial)[0]

    def channels(
        self,
        time: str | int | None,
        signals: Sequence[str | int],
        sigmas: Sequence[str | int | None] | None = None,
        *,
        recording: str | int | None = None,
        trial: str | int | None = None,
    ) -> tuple[Series, ...]:
        """As `series`, for several signals of one run, on the rows that have a value for any of them."""
        return choose_series(self, time, signals, sigmas or [None] * len(signals), recording, trial)

    def trials(
        self,
        time: Column,
        signals: Sequence[Column] = (),
        *,
        recording: str | int | None = None,
        trial: str | int | None = None,
    ) -> dict[str, Trial]:
        """The `rows` and `times` of each trial by its label, or of the one labelled `trial`.

        They are told apart by the column `recording`, or else by a column of labels or times that start again.
        """
        return chosen_trials(find_trials(self, time, signals, recording), trial)

    def observations(
        self, targets: Sequence[str | int] | None = None, inputs: Sequence[str | int] | None = None
    ) -> Observations:
        """The complete rows of some targets and their inputs.

        By default the inputs are all other columns of numbers or times, but for row counters, constants and the
        targets' error bars. Of two columns, the one that is not the time is the target.
        """
        return choose_observations(self, targets, inputs)

    def inputs(self, names: Sequence[str], keys: Sequence[str | int] | None = None) -> tuple[Column, ...]:
        """The column for each of a model's inputs: by name, by position without a header, or as `keys` says."""
        return choose_inputs(self, names, keys)


def read_table(
    path: str | os.PathLike[str],
    *,
    sheet: str | int | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    dayfirst: bool | None = None,
    clock: str | None = None,
    lines: tuple[float, float] | None = None,
    encoding: str | None = None,
    rate: float | None = None,
    wrapped: bool | None = None,
) -> Table:
    """Reads the table in a text, Excel, NumPy, WAV or MATLAB file. Give an option where an error asks for it.

    Args:
        path: The file.
        sheet: A workbook's sheet, by name or by number from 1; or a variable of a MATLAB file.
        delimiter: "comma", "semicolon", "tab", "space", "bar", or any one character.
        decimal: The decimal mark, "point" or "comma".
        dayfirst: Whether 01/02/2024 is the first of February.
        clock: Whether 12:30 is "h:m" or "m:s".
        lines: The first and last line to read, from 1, the header included.
        encoding: The encoding of text that is neither Unicode nor Western European, such as "cp1251".
        rate: The samples in a second. The table then has a last column of times, which take the place of its own.
        wrapped: Whether the file holds one series with several values to a line.
    """
    path = Path(path)
    if decimal is not None:
        require_choice("decimal mark", decimal, _DECIMAL_MARKS)
    if clock is not None:
        require_choice("clock", clock, ("h:m", "m:s"))
    if rate is not None:
        rate = positive_number("--rate", rate)
    decimal_mark = None if decimal is None else _DECIMAL_MARKS[decimal]
    character = None if delimiter is None else _delimiter_character(delimiter)
    try:
        body = _read_body(path, sheet, character, decimal_mark, lines, encoding, wrapped)
    except (ValueError, csv.Error) as error:
        raise ValueError(f"Cannot read a table from {path}. {error}") from error
    table = Table(body, decimal_mark, dayfirst, clock)
    timed = with_times(body, table, rate)
    return table if timed is body else Table(timed, decimal_mark, dayfirst, clock)


def _delimiter_character(delimiter: str) -> str:
    """The option `delimiter` as one character. A shell passes a tab on as a backslash and a t."""
    if len(delimiter) == 1 and delimiter not in '"\r\n':
        return delimiter
    name = delimiter.replace("\\t", "tab")
    require_choice("delimiter", name, DELIMITERS)
    return DELIMITERS[name]


def _read_body(
    path: Path,
    sheet: str | int | None,
    delimiter: str | None,
    decimal_mark: str | None,
    lines: tuple[float, float] | None,
    encoding: str | None,
    wrapped: bool | None,
) -> TableBody:
    if path.stat().st_size > MAX_BYTES:
        raise ValueError(f"It is larger than the limit of {MAX_GIB} GiB.")
    wanted = _line_indices(lines)
    with open(path, "rb") as file:  # Opened once, since it may be a pipe.
        kind = file_format(file.peek(SIGNATURE_BYTES))
        if sheet is not None and kind not in ("xlsx", "xls", "mat"):
            raise ValueError("It is no workbook, so it has no --sheet.")
        if (delimiter or encoding) and kind != "text":
            raise ValueError("It is not text, so it has no --delimiter or --encoding.")
        if wrapped and kind in ("npy", "wav", "mat"):
            raise ValueError("It has no lines, so it cannot be --wrapped.")
        if kind == "npy":
            return read_array(path, wanted)
        if kind == "wav":
            return read_sound(path, wanted)
        if kind == "mat":
            return read_matlab(path, sheet, wanted)
        if kind == "text":
            source = read_text(file.read(MAX_BYTES), delimiter, decimal_mark, encoding)
        else:
            source = _read_sheet(path, kind, sheet)
    chosen = DelimitedLines(source.lines[wanted], source.delimiter, skipped=wanted.start)
    return find_table(chosen, decimal_mark, wrapped)


def _read_sheet(path: Path, kind: Format, sheet: str | int | None) -> DelimitedLines:
    """The readers are imported here, since their libraries are slow to import."""
    if kind == "xls":
        from oscjax.io.tables.old_workbooks import read_old_workbook

        return read_old_workbook(path, sheet)
    from oscjax.io.tables.workbooks import read_workbook

    return read_workbook(path, sheet)


def _line_indices(lines: tuple[float, float] | None) -> slice:
    """The option `lines`, which counts from 1 and whose end may be infinite, as a slice."""
    if not lines:
        return slice(0, None)
    first, last = lines
    if not 1 <= first <= last:
        raise ValueError(f"--lines counts from 1 and runs forwards, unlike {first:g}:{last:g}.")
    return slice(int(first) - 1, int(min(last, MAX_BYTES)))


@dataclasses.dataclass(frozen=True, kw_only=True)
class TableSettings:
    """The flags of the table reader. The `Settings` of an experiment that reads a table inherit them."""

    data: Path = setting(help="The table: CSV, TSV or other text, .xlsx, .xls, .npy, .wav or .mat.")
    sheet: str | None = setting(None, "The workbook's sheet or the MATLAB variable, if several hold a table.")
    delimiter: str | None = setting(None, "comma, semicolon, tab, space, bar or one character. Default: detected.")
    decimal: Literal["point", "comma"] | None = setting(None, "The decimal mark, if 1,234 could be read both ways.")
    dayfirst: bool | None = setting(None, "Whether 01/02/2024 is 1 February, if no date in the table shows it.")
    clock: Literal["h:m", "m:s"] | None = setting(None, "What a time such as 12:30 means, if the table does not show.")
    lines: Range | None = setting(None, "The lines to read, first:last with the header, if there are several tables.")
    encoding: str | None = setting(None, "The text's encoding, if neither Unicode nor Western European.")
    rate: float | None = setting(None, "The samples in a second, if the file has no times and states no step.")
    wrapped: bool | None = setting(None, "Whether one series runs on from line to line. Default: detected.")

    def table(self) -> Table:
        """The table that these flags describe."""
        options = {field.name: getattr(self, field.name) for field in dataclasses.fields(TableSettings)}
        return read_table(options.pop("data"), **options)
