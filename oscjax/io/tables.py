"""The one reader of tables: delimited text, Excel workbooks and NumPy files. It imports no JAX."""

import csv
import dataclasses
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import numpy as np

from oscjax.core.checks import require_choice
from oscjax.core.experiment import Range, setting
from oscjax.io import layout, sources
from oscjax.io.cells import TEXT
from oscjax.io.columns import Column, Columns
from oscjax.io.roles import Observations, Series, choose_inputs, choose_samples, choose_series, choose_time

__all__ = ["Column", "Observations", "Series", "Table", "TableSettings", "read_table"]

_MARKS = {"point": ".", "comma": ",", ".": ".", ",": ","}
_OTHER_FORMATS = {
    b"\xd0\xcf\x11\xe0": "an old .xls or a locked workbook",
    b"\x1f\x8b": "compressed with gzip",
    b"\x89HDF": "an HDF5 file",
    b"PAR1": "a Parquet file",
    b"MATLAB 5": "a MATLAB file",
    b"RIFF": "a sound file",
    b"%PDF": "a PDF file",
}


class Table(Columns):
    """The columns of a file, by name or by number from 1. `read_table` makes one."""

    def time(self, key: str | int | None = None) -> Column:
        """The column `key` as times, or else the column that clearly holds them.

        A date and a time of day in two columns are joined, and so are columns of year, month and day.
        """
        return choose_time(self, key)

    def series(
        self, time: str | int | None = None, signal: str | int | None = None, sigma: str | int | None = None
    ) -> Series:
        """The complete rows of one signal against time. Columns that are not given are chosen if that is clear.

        A column named like the signal's error becomes `sigma`, unless that is "none".
        """
        return choose_series(self, time, signal, sigma)

    def observations(
        self, targets: Sequence[str | int] | None = None, inputs: Sequence[str | int] | None = None
    ) -> Observations:
        """The complete rows of some targets and their inputs.

        By default the inputs are all other columns of numbers or times, but for row counters, constants and the
        targets' error bars. Of two columns, the one that is not the time is the target.
        """
        return choose_samples(self, targets, inputs)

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
) -> Table:
    """Reads the table in a text, .xlsx or .npy file. The options are needed only where an error asks for them.

    Args:
        path: The file.
        sheet: A workbook's sheet, by name or by number from 1.
        delimiter: "comma", "semicolon", "tab", "space", "bar", or any one character.
        decimal: The decimal mark, "point" or "comma".
        dayfirst: Whether 01/02/2024 is the first of February.
        clock: Whether 12:30 is "h:m" or "m:s".
        lines: The first and last line to read, from 1, the header included.
        encoding: The encoding of text that is neither Unicode nor Western European, such as "cp1251".
    """
    path = Path(path)
    if decimal is not None:
        require_choice("decimal mark", decimal, _MARKS)
    if clock is not None:
        require_choice("clock", clock, ("h:m", "m:s"))
    if delimiter is not None and (len(delimiter) != 1 or delimiter in '"\r\n'):
        require_choice("delimiter", delimiter := delimiter.replace("\\t", "tab"), sources.DELIMITERS)
        delimiter = sources.DELIMITERS[delimiter]
    mark = _MARKS.get(decimal or "")
    try:
        grid = _grid(path, sheet, delimiter, mark, lines, encoding)
    except (ValueError, csv.Error) as error:
        raise ValueError(f"Cannot read a table from {path}. {error}") from error
    return Table(grid, mark, dayfirst, clock)


def _grid(
    path: Path,
    sheet: str | int | None,
    delimiter: str | None,
    decimal: str | None,
    lines: tuple[float, float] | None,
    encoding: str | None,
) -> layout.Grid:
    if path.stat().st_size > sources.MOST_BYTES:
        raise ValueError(f"It is larger than the limit of {sources.MOST_BYTES >> 30} GiB.")
    if lines and not 1 <= lines[0] <= lines[1]:
        raise ValueError(f"--lines counts from 1 and runs forwards, unlike {lines[0]:g}:{lines[1]:g}.")
    span = slice(int(lines[0]) - 1, int(min(lines[1], sources.MOST_BYTES))) if lines else slice(0, None)
    with open(path, "rb") as file:
        start = file.peek(8)
        workbook, array = start.startswith(b"PK\x03\x04"), start.startswith(b"\x93NUMPY")
        if other := next((name for magic, name in _OTHER_FORMATS.items() if start.startswith(magic)), None):
            raise ValueError(f"It is {other}. Save it as CSV, .xlsx or .npy.")
        if sheet is not None and not workbook:
            raise ValueError("It is no workbook, so it has no --sheet.")
        if (workbook or array) and (delimiter or encoding):
            raise ValueError("It is not text, so it has no --delimiter or --encoding.")
        if array:
            return _from_array(np.load(path, mmap_mode="r", allow_pickle=False), span)
        if workbook:
            source = sources.from_workbook(path, sheet)
        else:
            source = sources.from_text(file.read(sources.MOST_BYTES), delimiter, decimal, encoding)
    return layout.find_grid(sources.Source(source.lines[span], source.delimiter, span.start), decimal)


def _from_array(array: np.ndarray, span: slice) -> layout.Grid:
    names = list(array.dtype.names or ())
    if not array.size or array.ndim not in ((1,) if names else (1, 2)):
        raise ValueError(f"Its array has the shape {array.shape}, but a table has rows and columns.")
    if not names:
        array = array.reshape(len(array), -1)
        array = array.T if layout.lies_flat(*array.shape) else array
    layout.require_within_limits(len(array), len(names) or array.shape[1])
    columns = [array[name] for name in names] or list(array.T)
    if any(column.ndim > 1 or column.dtype.kind not in "biufMU" for column in columns):
        raise ValueError(f"Its array holds {array.dtype}, not real numbers or dates.")
    cells = [
        column[span].astype(str).astype(TEXT) if column.dtype.kind in "MU" else np.array(column[span], float)
        for column in columns
    ]
    return layout.Grid(names or [""] * len(cells), cells, np.arange(1, len(array) + 1)[span])


@dataclasses.dataclass(frozen=True, kw_only=True)
class TableSettings:
    """The flags of the table reader. The `Settings` of an experiment that reads a table inherit them."""

    data: Path = setting(help="The table: CSV, TSV or other text, .xlsx or .npy.")
    sheet: str | None = setting(None, "The workbook's sheet, by name or number, if several hold a table.")
    delimiter: str | None = setting(None, "comma, semicolon, tab, space, bar or one character. Default: detected.")
    decimal: Literal["point", "comma"] | None = setting(None, "The decimal mark, if 1,234 could be read both ways.")
    dayfirst: bool | None = setting(None, "Whether 01/02/2024 is 1 February, if no date in the table shows it.")
    clock: Literal["h:m", "m:s"] | None = setting(None, "What a time such as 12:30 means, if the table does not show.")
    lines: Range | None = setting(None, "The lines to read, first:last with the header, if there are several tables.")
    encoding: str | None = setting(None, "The text's encoding, if neither Unicode nor Western European.")

    def table(self) -> Table:
        """The table that these flags describe."""
        options = {field.name: getattr(self, field.name) for field in dataclasses.fields(TableSettings)}
        return read_table(options.pop("data"), **options)
