"""From a file's lines to the body of its table, with a name for each column."""

import dataclasses
import itertools
from typing import NamedTuple

import numpy as np

from oscjax.io.tables.body import TableBody, has_series_in_rows
from oscjax.io.tables.cells import TEXT, CellKind, cell_kind
from oscjax.io.tables.extent import data_lines, table_rows
from oscjax.io.tables.headers import find_names, trial_titles
from oscjax.io.tables.limits import MAX_COLUMNS, require_within_limits
from oscjax.io.tables.rows import DelimitedLines, RowPattern, row_pattern, typical_row, value_positions
from oscjax.io.tables.steps import header_steps
from oscjax.io.tables.vectors import Cells, Indices, Mask, Values
from oscjax.io.tables.wrapped import is_wrapped, unwrapped

_MAX_LINES_TO_TRANSPOSE = 16  # A few series, and their titles and comments.
_MAX_ROWS_WITHOUT_LOADTXT = 10_000  # The general path is fast enough for these, and keeps the cells' text.
_ROWS_AT_ONCE = 256  # Few enough that the rows' lists are freed before Python's collector looks at them.
_MAX_LONG_ROWS_CHECKED = 1000  # If as many only have a note beside them, the others are taken to have one too.


class _SplitRows(NamedTuple):
    """Some lines as columns of text, with the index of each line and the number of cells that it had."""

    columns: list[Cells]
    indices: Indices
    cell_counts: Indices


def find_table(source: DelimitedLines, decimal_mark: str | None, wrapped: bool | None) -> TableBody:
    """The table in `source`. Its decimal mark may be known, and whether it is one series `wrapped` over the lines."""
    source = _with_series_in_columns(source)
    sample = source.sample()
    pattern = typical_row(sample).pattern
    if not pattern:
        raise ValueError("It holds no rows of numbers." if any(map(str.strip, source.lines)) else "It is empty.")
    widths = [len(row) for row in sample if row_pattern(row) == pattern]
    width = max(set(widths), key=widths.count)
    require_within_limits(len(source.lines), width)

    lines = data_lines(source, pattern)
    names = find_names(source, lines.start, pattern, width)
    if wrapped is None:
        wrapped = _is_all_numbers(pattern, len(pattern)) and is_wrapped(source, lines, names, len(pattern))
    if wrapped:
        body = unwrapped(source, lines, len(pattern))
    else:
        body = _columns(source, lines, names, pattern, width, decimal_mark)
    kept = range(body.lines[0] - source.line_number(0), body.lines[-1] - source.line_number(0) + 1)
    is_all_parsed = all(cells.dtype.kind == "f" for cells in body.cells)  # Then no title stands among the rows.
    titles = () if is_all_parsed else trial_titles(source, kept)
    return dataclasses.replace(body, steps=header_steps(source, kept, decimal_mark), trial_titles=titles)


def _is_all_numbers(pattern: RowPattern, width: int) -> bool:
    return pattern == tuple((position, CellKind.NUMBER) for position in range(width))


def _columns(
    source: DelimitedLines, lines: range, names: list[str], pattern: RowPattern, width: int, decimal_mark: str | None
) -> TableBody:
    if _is_all_numbers(pattern, width) and len(names) <= width and decimal_mark != ",":
        columns = _load_plain_numbers(source, lines)
        if columns is not None:
            return TableBody(_padded(names, width), columns, source.line_number(lines.start) + np.arange(len(lines)))
    return _text_table(source, lines, names, pattern, width)


def _with_series_in_columns(source: DelimitedLines) -> DelimitedLines:
    """`source`, transposed if it is a few long rows that are mostly values."""
    if len(source.lines) > _MAX_LINES_TO_TRANSPOSE:
        return source
    rows = [row for row in source.sample() if len(row) > 1]
    if not rows or not has_series_in_rows(len(rows), len(rows[0])):
        return source
    if any(len(row_pattern(row)) < len(row) / 2 for row in rows):
        return source
    return DelimitedLines(["\t".join(column) for column in itertools.zip_longest(*rows, fillvalue="")], "\t")


def _load_plain_numbers(source: DelimitedLines, lines: range) -> list[Values] | None:
    """The columns of a long table of nothing but numbers, which NumPy parses faster. None for any other table."""
    if len(lines) <= _MAX_ROWS_WITHOUT_LOADTXT:
        return None
    if source.delimiter not in (",", "\t", " "):  # Beside semicolons, 1.234 may be 1234.
        return None
    delimiter = None if source.is_spaced else source.delimiter
    try:
        rows = np.loadtxt(source.lines[lines.start : lines.stop], delimiter=delimiter, comments=None)
    except ValueError:
        return None
    if len(rows) != len(lines):  # It has skipped blank lines, so the rows' line numbers are not known.
        return None
    return list(rows.reshape(len(rows), -1).T)


def _text_table(source: DelimitedLines, lines: range, names: list[str], pattern: RowPattern, width: int) -> TableBody:
    """The general path, for data on `lines` below the header `names`."""
    filled = value_positions(pattern)
    spare_width = min(max(width, len(names)) + 1, MAX_COLUMNS)  # One more column shows values that have slipped.
    rows = _split_lines(source, lines, spare_width)
    is_kept = table_rows(source, lines.start, rows.columns, filled)
    first = lines.start + int(is_kept.argmax())
    if first != lines.start:
        names = find_names(source, first, pattern, width)
    empty_rows = _empty_rows(source, rows, is_kept, width)
    if not is_kept.all():
        rows = _SplitRows(
            [column[is_kept] for column in rows.columns], rows.indices[is_kept], rows.cell_counts[is_kept]
        )
    _require_aligned(source, rows, filled[-1], max(width, len(names)))

    columns = list(rows.columns)
    if source.is_spaced:  # A short row does not show which of its cells is missing, so it loses them all.
        is_short = rows.cell_counts <= filled[-1]
        for column in columns:
            column[is_short] = ""
    while len(columns) > max(len(names), filled[-1] + 1) and (columns[-1] == "").all():
        columns.pop()
    line_numbers = source.line_number(0) + rows.indices
    return TableBody(_padded(names, len(columns)), columns, line_numbers, source.delimiter, empty_rows=empty_rows)


def _empty_rows(source: DelimitedLines, rows: _SplitRows, is_kept: Mask, width: int) -> tuple[int, ...]:
    """The lines that have a row's cells, all empty. Where every row is followed by one, they only space the text."""
    dropped = np.flatnonzero(~is_kept & (np.maximum(rows.cell_counts, 1) >= width))
    is_empty = np.logical_and.reduce([column[dropped] == "" for column in rows.columns])
    if is_empty.sum() >= is_kept.sum() - 1:
        return ()
    return tuple((source.line_number(0) + rows.indices[dropped[is_empty]]).tolist())


def _padded(names: list[str], width: int) -> list[str]:
    return names[:width] + [""] * (width - len(names))


def _split_lines(source: DelimitedLines, lines: range, width: int) -> _SplitRows:
    """The first `width` columns of these lines."""
    columns: list[np.ndarray] = [np.empty(len(lines), TEXT) for _ in range(width)]
    cell_counts = np.empty(len(lines), np.int32)
    for start in range(0, len(lines), _ROWS_AT_ONCE):
        part = slice(start, start + _ROWS_AT_ONCE)
        indices = lines[part]
        rows = list(source.split(source.lines[indices.start : indices.stop]))
        if len(rows) < len(indices):  # A stray quote has swallowed lines.
            rows = [source.row(index) for index in indices]
        cell_counts[part] = [len(row) for row in rows]
        for column, cells in zip(columns, itertools.zip_longest(*rows, fillvalue=""), strict=False):
            column[part] = cells
    return _SplitRows(columns, np.arange(lines.start, lines.stop), cell_counts)


def _require_aligned(source: DelimitedLines, rows: _SplitRows, last_filled: int, width: int) -> None:
    """Refuses rows whose values have slipped to the right, as when a number holds the delimiter."""
    if width >= len(rows.columns) or source.delimiter not in (",", " "):
        return
    is_long = (rows.cell_counts > width) & (rows.columns[width] != "")
    for row in np.flatnonzero(is_long)[:_MAX_LONG_ROWS_CHECKED]:
        from_last_value = [column[row] for column in rows.columns[last_filled : width + 1]]
        if all(cell_kind(cell) is CellKind.NUMBER for cell in from_last_value):
            index = rows.indices[row]
            raise ValueError(
                f"Line {source.line_number(index)} has {rows.cell_counts[row]} cells where the others have {width}: "
                f"{source.lines[index].strip()[:80]!r}. If a number holds the delimiter, put it in quotes."
            )
