"""One series that is written several values to a line, as Fortran programs and strong-motion records have it."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from oscjax.io.tables.body import TableBody
from oscjax.io.tables.cells import TEXT, CellKind, cell_kind, is_words, sample_indices
from oscjax.io.tables.numerals import parse_numbers, proved_decimal_mark
from oscjax.io.tables.rows import MAX_HEADER_LINES, SAMPLE_ROWS, DelimitedLines

_MIN_LINES = 8  # With fewer, the values cannot show it.
_SAMPLE_CELLS = 2000
_CLEARLY_LARGER = 3.0  # As a ratio of mean squares. For a smooth series of w values to a line it is w squared.


class _Changes(NamedTuple):
    """The mean square change to the next value on a line, from a line's end to the next line, and downwards."""

    along: float
    across_end: float
    down: float

    @property
    def ignore_line_ends(self) -> bool:
        """Whether the end of a line is like any other place in it."""
        return self.along / _CLEARLY_LARGER < self.across_end < self.along * _CLEARLY_LARGER


def is_wrapped(source: DelimitedLines, lines: range, names: Sequence[str], width: int) -> bool:
    """Whether the numbers on `lines`, `width` to a line, are one series and not columns.

    They are if they run on from line to line, and either are smoother so or are as many as the header says.
    """
    has_column_names = bool(names) and all(is_words(name) and "=" not in name for name in names[:width])
    if has_column_names or width < 2 or len(lines) < _MIN_LINES:
        return False
    changes = _changes(source, lines, width)
    if not changes.ignore_line_ends:
        return False
    is_smoother = changes.down > _CLEARLY_LARGER * max(changes.along, changes.across_end)
    return is_smoother or _stated_count(source, lines, width) is not None


def unwrapped(source: DelimitedLines, lines: range, width: int) -> TableBody:
    """The values on `lines`, and on a shorter line after them, as one column."""
    rows = {index: _filled(source.row(index)) for index in range(lines.start, min(lines.stop + 1, len(source.lines)))}
    if any(cell_kind(cell) is not CellKind.NUMBER for cell in rows.get(lines.stop, ())):
        del rows[lines.stop]
    *full_rows, _ = (index for index, row in rows.items() if row)
    for index in full_rows:
        if len(rows[index]) != width:
            raise ValueError(
                f"It holds one series, {width} values to a line, but line {source.line_number(index)} has "
                f"{len(rows[index])}. Choose the series with --lines=FIRST:LAST, or read columns with --nowrapped."
            )
    count = _stated_count(source, lines, width)  # What follows it only fills the last line.
    cells = np.array([cell for row in rows.values() for cell in row], TEXT)[:count]
    line_numbers = np.repeat([source.line_number(index) for index in rows], [len(row) for row in rows.values()])
    return TableBody([""], [cells], line_numbers[:count], source.delimiter, values_to_a_line=width)


def _filled(row: list[str]) -> list[str]:
    return [cell for cell in row if cell]


def _changes(source: DelimitedLines, lines: range, width: int) -> _Changes:
    """From pairs of lines all over the table."""
    firsts = [lines[index] for index in sample_indices(len(lines) - 1, max(_MIN_LINES, _SAMPLE_CELLS // width))]
    pairs = [source.row(index)[:width] + source.row(index + 1)[:width] for index in firsts]
    cells = [cell for pair in pairs if len(pair) == 2 * width for cell in pair]
    values = parse_numbers(np.array(cells, TEXT), proved_decimal_mark(cells[:SAMPLE_ROWS]) or ".", False).values
    values = values.reshape(-1, 2, width)
    values = values[np.isfinite(values).all(axis=(1, 2))]
    if not len(values):
        return _Changes(np.nan, np.nan, np.nan)
    upper, lower = np.moveaxis(values / (abs(values).max() or 1), 1, 0)
    return _Changes(
        along=np.mean(np.diff(upper) ** 2),
        across_end=np.mean((lower[:, 0] - upper[:, -1]) ** 2),
        down=np.mean((lower - upper) ** 2),
    )


def _stated_count(source: DelimitedLines, lines: range, width: int) -> int | None:
    """A whole number in the header that the values reach on their last line, or on a shorter one after it."""
    header = " ".join(source.lines[max(0, lines.start - MAX_HEADER_LINES) : lines.start])
    counts = map(int, re.findall(r"(?<![\d./:-])\d{2,9}(?![\d./:-])", header))
    return next((count for count in counts if abs(count - len(lines) * width) < width), None)
