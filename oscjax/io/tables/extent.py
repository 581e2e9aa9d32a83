"""Which lines of a file are the table's rows, and not its titles, comments, totals or other tables."""

import itertools
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from oscjax.io.tables.cells import CellKind, cell_kind, is_words, tidy
from oscjax.io.tables.rows import COMMENT, DelimitedLines, Row, RowPattern
from oscjax.io.tables.vectors import Cells, Mask

_TOTAL = re.compile(
    r"((grand |sub)?totals?|sum|summe|gesamt|mean|average|avg|mittelwert|median|(min|max)(imum)?|st\.? ?d(ev)?)\W*",
    re.IGNORECASE,
)
_PART_OF_VALUE = re.compile(r"\d[.,:]\d")
_VALUE_INITIALS = list("0123456789-+.,(−")
_COMMENT_INITIALS = list("#%/!")

_MAX_REPEATED_LINES = 1000  # Of the preamble, which a logger may write again each time that it restarts.
_MIN_SETTINGS = 3  # Fewer words beside the first rows may be remarks on them.
_MAX_ROWS_ABOVE_LONE_NAME = 3  # Further down a single column, a word is a bad cell and not a header.
# A second block of rows is a note, such as a list of settings, only if it is small by both of these measures.
_MAX_NOTE_ROWS = 30
_MAX_NOTE_SHARE = 0.25


class _Agreement(NamedTuple):
    """How many of a row's cells hold the typical kind of value, and how many hold something else in its place."""

    right: int
    wrong: int


def data_lines(source: DelimitedLines, pattern: RowPattern) -> range:
    """The indices from the first line of data to the last, for rows that typically have this pattern."""
    indices = range(len(source.lines))
    first = next(index for index in indices if _is_data(source, index, pattern))
    first = _after_settings(source, first, pattern)
    first_row = source.row(first)
    last = next(
        index
        for index in reversed(indices)
        if _is_data(source, index, pattern) and not _is_total(source.row(index), first_row)
    )
    if first < last and _is_default_header_of_pandas(first_row):
        return range(first + 1, last + 1)
    while first - 1 in indices and _is_damaged_data(source, first - 1, pattern):
        first -= 1
    while last + 1 in indices and _is_damaged_data(source, last + 1, pattern):
        last += 1
    return range(first, last + 1)


def _after_settings(source: DelimitedLines, first: int, pattern: RowPattern) -> int:
    """Instruments list each channel's settings over its column, named in a first column that the data leave empty."""
    if pattern[0][0] != 1:
        return first
    indices = range(first, min(first + _MAX_NOTE_ROWS, len(source.lines)))
    names = list(itertools.takewhile(is_words, (_cell(source.row(index), 0) for index in indices)))
    after = first + len(names)
    are_settings = len(set(names)) >= _MIN_SETTINGS and after in indices and _is_data(source, after, pattern)
    return after if are_settings else first


def _cell(row: Row, position: int) -> str:
    return row[position] if position < len(row) else ""


def _agreement(row: Row, pattern: RowPattern) -> _Agreement:
    if not row or COMMENT.match(row[0]):
        return _Agreement(right=0, wrong=0)
    right = 0
    wrong = 0
    for position, typical in pattern:
        kind = cell_kind(_cell(row, position))
        lacks_only_unit = kind is CellKind.NUMBER and typical is CellKind.QUANTITY
        if kind is typical or lacks_only_unit:
            right += 1
        elif kind is not CellKind.MISSING:
            wrong += 1
    return _Agreement(right, wrong)


def _is_data(source: DelimitedLines, index: int, pattern: RowPattern) -> bool:
    row = source.row(index)
    last_position, _ = pattern[-1]
    if source.is_spaced and len(row) <= last_position:
        return False
    agreement = _agreement(row, pattern)
    return agreement.right > 0 and agreement.wrong == 0


def _is_total(row: Row, first_row: Row) -> bool:
    """Whether a row has a label such as "Mean", in a column that does not hold such words from the start."""
    labelled = [position for position, cell in enumerate(row) if _TOTAL.fullmatch(tidy(cell))]
    return any(not _TOTAL.fullmatch(tidy(_cell(first_row, position))) for position in labelled)


def _is_default_header_of_pandas(row: Row) -> bool:
    """Over columns without names, pandas writes ",0,1,2"."""
    return list(row) == ["", *map(str, range(len(row) - 1))]


def _is_damaged_data(source: DelimitedLines, index: int, pattern: RowPattern) -> bool:
    """Whether a line is data with a word in it. Unlike `rate,40` or a total, it begins with a value or part of one."""
    row = source.row(index)
    agreement = _agreement(row, pattern)
    if not agreement.right >= agreement.wrong > 0:
        return False
    position, typical = pattern[0]
    leading_cell = _cell(row, position)
    if cell_kind(leading_cell) is typical:
        return True
    return index > 0 and bool(_PART_OF_VALUE.search(leading_cell))


def table_rows(source: DelimitedLines, first: int, columns: Sequence[Cells], filled: Sequence[int]) -> Mask:
    """Which rows from line `first` on are the table's: not blank, a comment, a repeated header or a small other table.

    `filled` lists the positions at which a typical row holds a value. Raises `ValueError` if there are two tables.
    """
    preamble = {_without_spaces(line) for line in source.lines[max(0, first - _MAX_REPEATED_LINES) : first]}
    is_kept = np.ones(len(columns[0]), bool)
    if 0 not in filled:  # The settings that are named in the first column may come again, with other values.
        names = {_cell(source.row(index), 0) for index in range(max(0, first - _MAX_NOTE_ROWS), first)} - {""}
        named_rows = np.flatnonzero(columns[0] != "")
        is_kept[named_rows] = [cell not in names for cell in columns[0][named_rows].tolist()]
    block_starts = [0]
    for index in np.flatnonzero(is_kept & _may_not_be_data(columns, filled)).tolist():
        line = source.lines[first + index]
        row = [column[index] for column in columns]
        is_blank = not "".join(row).strip()
        if is_blank or COMMENT.match(line) or _without_spaces(line) in preamble:
            is_kept[index] = False
        elif _is_new_header(row, index, filled):
            is_kept[index] = False
            block_starts.append(index)

    block = _main_block(source, first, is_kept, block_starts)
    is_kept[: block.start] = False
    is_kept[block.stop :] = False
    return is_kept


def _without_spaces(line: str) -> str:
    return "".join(line.split())


def _may_not_be_data(columns: Sequence[Cells], filled: Sequence[int]) -> Mask:
    """A quick test by the cells' first characters, so that only a few rows need a closer look."""
    initials = {position: columns[position].astype("U1") for position in {0, *filled}}
    has_value = np.any([np.isin(initials[position], _VALUE_INITIALS) for position in filled], axis=0)
    return ~has_value | np.isin(initials[0], _COMMENT_INITIALS)


def _is_new_header(row: Row, index: int, filled: Sequence[int]) -> bool:
    """Whether a row has a different word in place of each value."""
    if len(filled) == 1 and index > _MAX_ROWS_ABOVE_LONE_NAME:
        return False
    words = {row[position] for position in filled if is_words(row[position])}
    return len(words) == len(filled)


def _main_block(source: DelimitedLines, first: int, is_kept: Mask, starts: list[int]) -> slice:
    """The largest of the blocks of rows that begin at `starts`, if the others are only notes."""

    def size(block: slice) -> int:
        return int(is_kept[block].sum())

    def line_numbers(block: slice) -> str:
        # Later blocks begin with their header. That of the first stands on the line before it.
        header = block.start if block.start > 0 else -1
        return f"{max(1, source.line_number(first + header))}:{source.line_number(first + block.stop - 1)}"

    blocks = [slice(start, stop) for start, stop in itertools.pairwise([*starts, len(is_kept)])]
    largest, *others = sorted(blocks, key=size, reverse=True)
    if not others:
        return largest
    rival_size = size(others[0])
    is_note = rival_size <= 1 or rival_size <= min(_MAX_NOTE_ROWS, _MAX_NOTE_SHARE * size(largest))
    if not is_note:
        in_order = sorted([largest, others[0]], key=lambda block: block.start)
        spans = " and ".join(map(line_numbers, in_order))
        raise ValueError(f"It holds several tables, such as lines {spans}. Choose one with --lines=FIRST:LAST.")
    return largest
