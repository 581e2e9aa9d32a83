"""Finding the columns' names and units among the lines above the data.

Throughout, `filled` lists the positions at which a typical row holds a value, and `width` is its number of cells.
Rows above the data are listed from the nearest upwards.
"""

import itertools
import re
from collections.abc import Sequence

from oscjax.io.tables.cells import CellKind, cell_kind, is_words, tidy
from oscjax.io.tables.names import OTHER_UNIT, SECONDS, TIME_UNIT, TRIAL_TITLE
from oscjax.io.tables.rows import COMMENT, DelimitedLines, Row, RowPattern, row_pattern, value_positions

_MAX_LINES_ABOVE = 50  # Comments and blank lines may part a header from its data.
_MAX_HEADER_ROWS = 4  # A logger writes names, units and how each was averaged, below a title.

_RULE = re.compile(r"[-=_:+ ]*")  # A cell of a line that is drawn under the names.
_SPACED_NAME = re.compile(r"\S+(?: [(\[].*?[)\]]| / \S+| in \S{1,4}\b)?")  # A word, with any unit that follows it.
_WIDE_GAP = re.compile(r"\s{2,}|\t")
_BRACKETED = re.compile(r"[(\[{<].*[)\]}>]")
_OPENS_UNITS = re.compile(rf"{SECONDS}|ts|units?", re.IGNORECASE)


def find_names(source: DelimitedLines, first: int, pattern: RowPattern, width: int) -> list[str]:
    """The name of each column, with its unit, for data that begin at line `first`. Empty if there is no header."""
    nearest_first = reversed(range(max(0, first - _MAX_LINES_ABOVE), first))
    indices = [index for index in nearest_first if source.lines[index].strip()]
    if not indices:
        return []
    above = [source.row(index) for index in indices]
    if source.is_spaced:
        return _spaced_names(source, above, source.lines[indices[0]], first, pattern, width)
    names = _names_among(above, value_positions(pattern), width, is_spaced=False)
    if not names and source.delimiter == ",":
        _require_no_decimal_commas(source, above[0], first, width)
    return names


def trial_titles(source: DelimitedLines, data: range) -> tuple[tuple[int, str], ...]:
    """The number of each line such as "Trial 2" above or among the `data`, with its label."""
    indices = range(max(0, data.start - _MAX_LINES_ABOVE), data.stop)
    titles = ((index, TRIAL_TITLE.fullmatch(source.lines[index])) for index in indices)
    return tuple((source.line_number(index), title["label"]) for index, title in titles if title)


def _require_no_decimal_commas(source: DelimitedLines, header: Row, first: int, width: int) -> None:
    """Too few names over nothing but whole numbers mean that the delimiter has cut each number in two."""
    are_whole_numbers = all(re.fullmatch(r"-?\d+", cell) for cell in source.row(first))
    could_name_pairs = len(header) > 1 and len(header) >= width / 2 and not row_pattern(header)
    if are_whole_numbers and could_name_pairs:
        raise ValueError(
            f"Its header has {len(header)} names, but line {source.line_number(first)} has {width} cells. "
            "If its numbers have decimal commas, save it with semicolons or put the numbers in quotes."
        )


def _spaced_names(
    source: DelimitedLines, above: Sequence[Row], nearest_line: str, first: int, pattern: RowPattern, width: int
) -> list[str]:
    """Where spaces separate the cells, names may hold spaces too, or be one fewer than the columns."""
    filled = value_positions(pattern)
    names = _names_among(above, filled, width, is_spaced=True)
    if names:
        return names
    between_wide_gaps = _WIDE_GAP.split(nearest_line.strip())
    if len(between_wide_gaps) == width:
        return _names_among([between_wide_gaps], filled, width, is_spaced=False)

    one_fewer = _names_among(above, filled[:-1], width - 1, is_spaced=True) if len(filled) > 1 else []
    if not one_fewer:
        return []
    for (position, kind), (_, next_kind) in itertools.pairwise(pattern):
        if kind is CellKind.DATE and next_kind is CellKind.TIME:  # One name stands over both.
            return [*one_fewer[: position + 1], "", *one_fewer[position + 1 :]]
    has_row_names_of_r = source.row(first)[0] == "1" and source.lines[first].lstrip().startswith('"')
    return ["", *one_fewer] if has_row_names_of_r else []


def _names_among(above: Sequence[Row], filled: Sequence[int], width: int, is_spaced: bool) -> list[str]:
    """The names in the plain rows above the data, or else in the comments there."""
    tidied = [[tidy(cell) for cell in row] for row in above]
    rows = [row for row in tidied if not all(map(_RULE.fullmatch, row))]
    plain = [row for row in rows if row[0] == "#" or not COMMENT.match(row[0])]  # A lone # may name a counter.
    comments = [_uncommented(row) for row in rows if COMMENT.match(row[0])]
    for candidates in (plain, comments):
        nearest = candidates[:_MAX_HEADER_ROWS]
        aligned = [_aligned_words(row, width) if is_spaced else _aligned_cells(row, filled, width) for row in nearest]
        names = _names_with_units(list(itertools.takewhile(bool, aligned)), filled)
        if names:
            return names
    return []


def _uncommented(row: list[str]) -> list[str]:
    return [COMMENT.sub("", row[0], count=1).strip(), *row[1:]]


def _aligned_words(row: list[str], width: int) -> list[str]:
    """A row that was split at spaces, with a cell for each column. Empty if it cannot name the columns."""
    words = [cell.rstrip(",") for cell in row if cell and cell != "#"]
    names = _SPACED_NAME.findall(" ".join(words))
    if names and names[0].endswith(":"):  # A label, as in "Data: t y".
        names = names[1:]
    if len(names) == width:
        return names
    return words if len(words) == width else []


def _aligned_cells(row: list[str], filled: Sequence[int], width: int) -> list[str]:
    """The same for any other delimiter. Extra tabs may have been added to line the names up."""
    names = [cell for cell in row if cell]
    leaves_values_unnamed = any(position < len(row) and not row[position] for position in filled[1:])
    if len(names) == len(filled) and leaves_values_unnamed:
        by_position = dict(zip(filled, names, strict=True))
        return [by_position.get(position, "") for position in range(width)]
    return row if len(row) > filled[-1] else []


def _names_with_units(rows: list[list[str]], filled: Sequence[int]) -> list[str]:
    """The nearest row of distinct words, or else the nearest that is not of units, with the units below it."""
    labels = [_labels(row, filled) for row in rows]
    candidates = [index for index, cells in enumerate(labels) if any(cells) and not _are_units(cells)]
    if not candidates:  # Units alone are better than no names.
        return rows[-1] if rows and any(labels[-1]) else []
    chosen = next((index for index in candidates if _are_distinct_words(labels[index])), candidates[0])
    names = rows[chosen]
    is_padded_title = len(filled) > 1 and names[0] and not any(names[1:])
    if is_padded_title:
        return []

    units = next((rows[index] for index in reversed(range(chosen)) if _are_units(labels[index])), [])
    pairs = itertools.zip_longest(names, units[: len(names)], fillvalue="")
    return [_with_unit(name, unit) for name, unit in pairs]


def _labels(row: list[str], filled: Sequence[int]) -> list[str]:
    """The cells that stand over values. The first column may be an index without a name."""
    return [row[position] for position in filled if position > 0 or row[position]]


def _are_distinct_words(cells: list[str]) -> bool:
    return len(set(cells)) == len(cells) and all(map(is_words, cells))


def _are_units(cells: list[str]) -> bool:
    """Whether most of the cells are units, or the first opens a row of them."""
    cells = [cell for cell in cells if cell_kind(cell) is not CellKind.MISSING]
    if not cells or any(cell.lower() in ("t", "time") for cell in cells):
        return False
    units = [cell for cell in cells if any(form.fullmatch(cell) for form in (_BRACKETED, OTHER_UNIT, TIME_UNIT))]
    return len(units) > len(cells) / 2 or bool(_OPENS_UNITS.fullmatch(cells[0]))


def _with_unit(name: str, unit_cell: str) -> str:
    unit = unit_cell.strip("()[]{}<>") if is_words(unit_cell) else ""
    return f"{name} ({unit})" if name and unit else name
