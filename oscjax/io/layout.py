"""Finds the table among a file's titles, comments, notes and footers."""

import dataclasses
import itertools
import re
from collections.abc import Sequence

import numpy as np

from oscjax.io import headers
from oscjax.io.cells import TEXT, Kind, kind, tidy
from oscjax.io.sources import MOST_CELLS, Shape, Source, shape, typical

MOST_COLUMNS = 10_000
_LONG = 10_000  # Rows.
_ROWS_AT_ONCE = 256  # Few enough that the rows' lists are freed before Python's collector looks at them.
_TOTAL = re.compile(
    r"((grand |sub)?totals?|sum|summe|gesamt|mean|average|avg|mittelwert|median|(min|max)(imum)?|st\.? ?d(ev)?)\W*",
    re.IGNORECASE,
)


@dataclasses.dataclass(frozen=True)
class Grid:
    """The body of a table.

    Attributes:
        names: The header, with "" for a column without a name.
        cells: For each column its cells, as text or already as numbers.
        lines: The line of the file, from 1, of each row.
        delimiter: What separated the cells.
    """

    names: list[str]
    cells: list[np.ndarray]
    lines: np.ndarray
    delimiter: str = ""


def find_grid(source: Source, decimal: str | None) -> Grid:
    """The table in `source`, whose decimal mark may be known."""
    source = _upright(source)
    sample = source.sample()
    usual, _ = typical(sample)
    if not usual:
        raise ValueError("It holds no rows of numbers." if any(map(str.strip, source.lines)) else "It is empty.")
    widths = [len(row) for row in sample if shape(row) == usual]
    width, core = max(set(widths), key=widths.count), [column for column, _ in usual]
    require_within_limits(len(source.lines), width)

    first, last = _extent(source, usual)
    names = _header(source, first, usual, width)
    numeric = usual == tuple((column, Kind.NUMBER) for column in range(width)) and len(names) <= width
    if numeric and decimal != "," and (columns := _plain_numbers(source, first, last)):
        return Grid(names + [""] * (width - len(names)), columns, source.skipped + np.arange(first + 1, last + 2))
    cells, counts = _split(source, first, last, min(max(width, len(names)) + 1, MOST_COLUMNS))
    keep, start = _body(source, first, cells, core)
    if start != first:
        names = _header(source, start, usual, width)
    lines = first + 1 + np.flatnonzero(keep)
    cells, counts = [column if keep.all() else column[keep] for column in cells], counts[keep]
    _require_aligned(source, lines, cells, counts, core, max(width, len(names)))
    if source.delimiter == " ":  # A short row does not show which of its cells is missing.
        for column in cells:
            column[counts <= core[-1]] = ""
    while len(cells) > max(len(names), core[-1] + 1) and not (cells[-1] != "").any():
        cells.pop()
    if times := _start_and_increment(source, start):
        names[0], cells[0] = "time (s)", times[0] + times[1] * np.where(cells[0] == "", "nan", cells[0]).astype(float)
    return Grid([*names, *[""] * len(cells)][: len(cells)], cells, lines + source.skipped, source.delimiter)


def _start_and_increment(source: Source, first: int) -> tuple[float, float] | None:
    """Some oscilloscopes number the rows, and give the seconds for that under two more names in the header."""
    above = dict(zip(source.row(first - 2), source.row(first - 1), strict=False)) if first >= 2 else {}
    if above.get("X") == "Sequence" and {"Start", "Increment"} <= above.keys():
        return float(above["Start"].replace(",", ".")), float(above["Increment"].replace(",", "."))
    return None


def require_within_limits(rows: int, columns: int) -> None:
    """Raises `ValueError` for a table that is too large."""
    if columns > MOST_COLUMNS or rows * columns > MOST_CELLS:
        raise ValueError(f"It is past the limit of {MOST_COLUMNS:,} columns or {MOST_CELLS:,} cells.")


def lies_flat(rows: int, columns: int) -> bool:
    """Whether a table of this size holds one series in each row."""
    return columns >= 16 and columns > 4 * rows and rows <= 8


def _upright(source: Source) -> Source:
    """`source`, with rows turned into columns if it is a few long rows of values."""
    rows = source.sample() if len(source.lines) <= 16 else []
    rows = [row for row in rows if len(row) > 1]
    if not rows or not lies_flat(len(rows), len(rows[0])) or any(2 * len(shape(row)) < len(row) for row in rows):
        return source
    return Source(["\t".join(column) for column in itertools.zip_longest(*rows, fillvalue="")], "\t")


def _cell(row: Sequence[str], column: int) -> str:
    return row[column] if column < len(row) else ""


def _matches(row: Sequence[str], usual: Shape) -> tuple[int, int]:
    """How many of the usual columns of `row` hold the usual kind of value, and how many something else."""
    if not row or headers.COMMENT.match(row[0]):
        return 0, 0
    kinds = [(kind(_cell(row, column)), wanted) for column, wanted in usual]
    right = sum(found is wanted or (found, wanted) == (Kind.NUMBER, Kind.QUANTITY) for found, wanted in kinds)
    return right, sum(found is not Kind.MISSING for found, _ in kinds) - right


def _extent(source: Source, usual: Shape) -> tuple[int, int]:
    """The first and last line of data."""

    def is_data(line: int) -> bool:
        row = source.row(line)
        right, wrong = _matches(row, usual)
        return right > 0 and not wrong and (source.delimiter != " " or len(row) > usual[-1][0])

    def is_total(line: int) -> bool:
        labels = [column for column, cell in enumerate(source.row(line)) if _TOTAL.fullmatch(tidy(cell))]
        return any(not _TOTAL.fullmatch(tidy(_cell(source.row(first), column))) for column in labels)

    first = next(filter(is_data, range(len(source.lines))))
    last = next(line for line in range(len(source.lines) - 1, -1, -1) if is_data(line) and not is_total(line))
    top = source.row(first)
    if first < last and top[:1] == [""] and top[1:] == [str(number) for number in range(len(top) - 1)]:
        return first + 1, last  # The header that pandas writes for columns without names.

    def is_spoilt(line: int) -> bool:
        """A row of data with a word in it. Unlike `rate,40` or a total, it has a value first, or a digit."""
        row = source.row(line) if 0 <= line < len(source.lines) else []
        right, wrong = _matches(row, usual)
        lead = _cell(row, usual[0][0])
        return right >= wrong > 0 and (kind(lead) is usual[0][1] or (line > 0 and bool(re.search(r"\d[.,:]\d", lead))))

    while is_spoilt(first - 1):
        first -= 1
    while is_spoilt(last + 1):
        last += 1
    return first, last


def _header(source: Source, first: int, usual: Shape, width: int) -> list[str]:
    lines = [line for line in range(max(0, first - 50), first) if source.lines[line].strip()][::-1]
    rows, core = [source.row(line) for line in lines], [column for column, _ in usual]
    if source.delimiter != " ":
        names = headers.find(rows, core, width, spaced=False)
        whole = source.delimiter == "," and all(re.fullmatch(r"-?\d+", cell) for cell in source.row(first))
        if not names and whole and rows and width / 2 <= len(rows[0]) > 1 and not shape(rows[0]):
            raise ValueError(
                f"Its header has {len(rows[0])} names, but line {first + 1 + source.skipped} has {width} cells. "
                "If its numbers have decimal commas, save it with semicolons or put the numbers in quotes."
            )
        return names
    wide = [re.split(r"\s{2,}|\t", source.lines[line].strip()) for line in lines[:1]]
    if names := headers.find(rows, core, width, spaced=True):
        return names
    if wide and len(wide[0]) == width:
        return headers.find(wide, core, width, spaced=False)
    names = headers.find(rows, core[:-1], width - 1, spaced=True) if len(core) > 1 else []
    for (column, found), (_, following) in itertools.pairwise(usual):
        if names and (found, following) == (Kind.DATE, Kind.TIME):  # One name stands over both.
            return [*names[: column + 1], "", *names[column + 1 :]]
    numbered = source.row(first)[0] == "1" and source.lines[first].lstrip().startswith('"')  # R's row names.
    return ["", *names] if names and numbered else []


def _plain_numbers(source: Source, first: int, last: int) -> list[np.ndarray]:
    """The columns of a long table of nothing but numbers, which NumPy parses faster; else none."""
    if last - first < _LONG or source.delimiter not in ",\t ":  # Beside semicolons, 1.234 may be 1234.
        return []
    try:
        rows = np.loadtxt(source.lines[first : last + 1], delimiter=source.delimiter.strip(" ") or None, comments=None)
    except ValueError:
        return []
    return list(rows.reshape(len(rows), -1).T) if len(rows) == last + 1 - first else []


def _split(source: Source, first: int, last: int, width: int) -> tuple[list[np.ndarray], np.ndarray]:
    """The first `width` columns of these lines, and how many cells each line has."""
    count = last + 1 - first
    cells: list[np.ndarray] = [np.empty(count, TEXT) for _ in range(width)]
    counts = np.empty(count, np.int32)
    for start in range(0, count, _ROWS_AT_ONCE):
        lines = source.lines[first + start : min(first + start + _ROWS_AT_ONCE, last + 1)]
        rows = list(source.rows(lines))
        if len(rows) < len(lines):  # A stray quote has swallowed lines.
            rows = [source.row(first + start + offset) for offset in range(len(lines))]
        part = slice(start, start + len(rows))
        counts[part] = list(map(len, rows))
        for column, values in zip(cells, itertools.zip_longest(*rows, fillvalue=""), strict=False):
            column[part] = values
    return cells, counts


def _body(source: Source, first: int, cells: list[np.ndarray], core: list[int]) -> tuple[np.ndarray, int]:
    """Which rows are the table's, leaving out blanks, comments, repeated headers and small tables; its first line."""
    starts = {column: cells[column].astype("U1") for column in {0, *core}}
    wordy = ~np.any([np.isin(starts[column], list("0123456789-+.,(−")) for column in core], axis=0)
    above = {"".join(line.split()) for line in source.lines[max(0, first - 1000) : first]}
    keep, breaks = np.ones(len(wordy), bool), [0]
    for place in np.flatnonzero(wordy | np.isin(starts[0], list("#%/!"))).tolist():
        line, row = source.lines[first + place], [column[place] for column in cells]
        if headers.COMMENT.match(line) or not "".join(row).strip() or "".join(line.split()) in above:
            keep[place] = False
            continue
        names = {row[column] for column in core if kind(row[column]) is Kind.WORDS}
        if len(names) == len(core) and (len(core) > 1 or place <= 3):
            keep[place] = False
            breaks.append(place)
    blocks = sorted(itertools.pairwise([*breaks, len(keep)]), key=lambda block: -keep[slice(*block)].sum())
    sizes = [int(keep[slice(*block)].sum()) for block in blocks]
    if len(sizes) > 1 and sizes[1] > 1 and (sizes[1] > 30 or 4 * sizes[1] > sizes[0]):
        top = first + source.skipped
        spans = " and ".join(f"{max(1, top + low + (low > 0))}:{top + high}" for low, high in sorted(blocks[:2]))
        raise ValueError(f"It holds several tables, such as lines {spans}. Choose one with --lines=FIRST:LAST.")
    low, high = blocks[0]
    keep[:low] = keep[high:] = False
    return keep, first + int(keep.argmax())


def _require_aligned(
    source: Source, lines: np.ndarray, cells: list[np.ndarray], counts: np.ndarray, core: list[int], width: int
) -> None:
    """Refuses rows whose values have slipped to the right, as when a number holds the delimiter."""
    if width >= len(cells) or source.delimiter not in ", ":
        return
    for place in np.flatnonzero((counts > width) & (cells[width] != ""))[:1000]:
        if all(kind(column[place]) is Kind.NUMBER for column in cells[core[-1] : width + 1]):
            raise ValueError(
                f"Line {lines[place] + source.skipped} has {counts[place]} cells where the others have {width}: "
                f"{source.lines[lines[place] - 1].strip()[:80]!r}. If a number holds the delimiter, put it in quotes."
            )
