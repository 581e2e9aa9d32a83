"""Files as rows of cells: delimited text and Excel sheets."""

import collections
import csv
import dataclasses
import datetime
import re
import warnings
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from oscjax.core.checks import nearest
from oscjax.io.cells import Kind, kind, spread
from oscjax.io.headers import COMMENT

MOST_BYTES = 1 << 30
MOST_CELLS = 50_000_000
SAMPLE = 200
DELIMITERS = {"tab": "\t", "semicolon": ";", "bar": "|", "comma": ",", "space": " "}
_NONE = "\x1f"  # The delimiter of a single column, and of a sheet's cells.
# A table has too few letters to judge a code page by, so the first of these that fits is taken. Others are named.
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252", "latin_1"]

Shape = tuple[tuple[int, Kind], ...]  # Which columns of a row hold values, and of what kind.


@dataclasses.dataclass(frozen=True)
class Source:
    """The lines of a file, each one row, the character between their cells, and how many lines came before."""

    lines: list[str]
    delimiter: str
    skipped: int = 0

    def rows(self, lines: Iterable[str]) -> Iterator[list[str]]:
        """The cells of each of `lines`."""
        if self.delimiter == " ":
            lines = (line.replace("\t", " ").replace("\xa0", " ").strip() for line in lines)
        quoting = csv.QUOTE_NONE if self.delimiter == _NONE else csv.QUOTE_MINIMAL
        return csv.reader(lines, delimiter=self.delimiter, skipinitialspace=True, quoting=quoting)  # type: ignore[arg-type]

    def row(self, line: int) -> list[str]:
        """The cells of the line with this index."""
        return next(self.rows([self.lines[line]]), [])

    def sample(self) -> list[list[str]]:
        """Rows from all over the file, without comments."""
        count = min(SAMPLE, max(10, 400_000 // (len(self.lines[len(self.lines) // 2]) + 1))) if self.lines else 0
        return [self.row(line) for line in spread(len(self.lines), count) if not COMMENT.match(self.lines[line])]


def shape(row: Sequence[str]) -> Shape:
    """Which cells of `row` hold values, and of what kind."""
    return tuple((column, found) for column, cell in enumerate(row) if (found := kind(cell)).is_value)


def typical(rows: Iterable[Sequence[str]]) -> tuple[Shape, float]:
    """The shape that holds most of the values in `rows`, and its weight. Words beside the values count against it."""
    weights: dict[Shape, float] = collections.defaultdict(float)
    for row in rows:
        if found := shape(row):
            weights[found] += len(found) ** 2 / (len(found) + sum(kind(cell) is Kind.WORDS for cell in row))
    return max(reversed(weights.items()), key=lambda item: item[1], default=((), 0.0))


def from_text(data: bytes, delimiter: str | None, decimal: str | None, encoding: str | None) -> Source:
    """The lines of a text file, with the delimiter that splits them into the most values."""
    import charset_normalizer

    choices = [encoding] if encoding else _ENCODINGS
    text = charset_normalizer.from_bytes(data, steps=1, chunk_size=1, threshold=10, cp_isolation=choices).best()
    if text is None:
        raise ValueError(f"It is not text in {encoding or 'a known encoding'}. Name its encoding with --encoding.")
    lines = str(text).replace("\r\n", "\n").replace("\r", "\n").rstrip("\n\x1a").split("\n")
    if stated := re.fullmatch(r'"?sep=(.)"?\W*', lines[0]):
        delimiter, lines[0] = delimiter or stated[1], ""
    delimiter = delimiter or _delimiter(lines, decimal)
    if delimiter == " " and re.search(r":\d\S* [AP]M\b", "\n".join(lines[-SAMPLE:]), re.IGNORECASE):
        lines = [re.sub(r"(?<=\d) (?=[AP]M\b)", "", line, flags=re.IGNORECASE) for line in lines]
    _join_quoted(lines, delimiter)
    return Source(lines, delimiter)


def _delimiter(lines: list[str], decimal: str | None) -> str:
    """The delimiter that leaves the most digits in cells that are values; of equals, the first in `DELIMITERS`."""
    choices = [*DELIMITERS.values(), _NONE]
    scores = {}
    for place, delimiter in enumerate(choices):
        stronger = re.compile(rf"\d[{''.join(choices[:place])}]" if place else "$^")
        rows = [
            row
            for row in Source(lines, delimiter).sample()
            if (len(row) > 1 or delimiter == _NONE)
            and not any(kind(cell) is Kind.WORDS and stronger.search(cell) for cell in row)
        ]
        scores[delimiter] = sum(sum(map(str.isdigit, row[column])) for row in rows for column, _ in shape(row))
    best = max(scores, key=scores.__getitem__)
    if best == "," and scores[_NONE] >= scores[","]:  # 1,5 is two numbers, unless something shows that it is one.
        rows = Source(lines, ",").sample()
        header = next((row for row in reversed(rows) if row and not shape(row)), [])
        padded = any(re.fullmatch(r"0\d+", row[1]) for row in rows if len(row) == 2)
        if len(header) != 2 and (decimal == "," or padded):
            return _NONE
    if best == _NONE and '"' in lines[-1]:
        return ","
    return best


def _join_quoted(lines: list[str], delimiter: str) -> None:
    """Moves the rest of a quoted cell up to the line where it opens, and drops quotes that open nothing."""
    odd = [place for place, line in enumerate(lines) if '"' in line and line.count('"') % 2]
    counts = collections.Counter(lines[line].count(delimiter) for line in spread(len(lines), SAMPLE))
    usual = counts.most_common(1)[0][0]
    for first, last in zip(odd, [*odd[1:], None], strict=False):
        if not lines[first]:
            continue
        whole_rows = usual > 0 and all(line.count(delimiter) >= usual for line in lines[first : first + 2])
        if last is None or last - first > 20 or whole_rows:
            lines[first] = "".join(lines[first].rsplit('"', 1))
        else:
            lines[first : last + 1] = [" ".join(lines[first : last + 1])] + [""] * (last - first)


def from_workbook(path: Path, sheet: str | int | None) -> Source:
    """The rows of the sheet with this name or number, or else of the only sheet that holds a table."""
    import openpyxl

    with open(path, "rb") as file, warnings.catch_warnings(action="ignore"):  # openpyxl warns of styles that it drops.
        try:
            if sum(member.file_size for member in zipfile.ZipFile(file).infolist()) > MOST_BYTES:
                raise ValueError(f"it unpacks to more than the limit of {MOST_BYTES >> 30} GiB")
            pages = {page.title: page for page in openpyxl.load_workbook(file, True, data_only=True).worksheets}
        except (zipfile.BadZipFile, KeyError, SyntaxError, OSError, ValueError) as error:
            raise ValueError(f"It cannot be read as an .xlsx workbook: {error}.") from error
        if sheet is None:
            visible = [title for title, page in pages.items() if page.sheet_state == "visible"]
            weights = {title: typical(_sheet(pages[title], SAMPLE).sample())[1] for title in visible}
            titles = [title for title in visible if weights[title] >= min(8, max(weights.values()))]
            if len(titles) > 1 and max(weights.values()):
                raise ValueError(f"Several sheets hold a table: {', '.join(titles)}. Choose one with --sheet.")
            return _sheet(pages[titles[0]]) if titles else Source([], _NONE)
        numbered = {str(number): page for number, page in enumerate(pages.values(), 1)}
        known = numbered | {title.casefold(): page for title, page in pages.items()}
        if str(sheet).casefold() not in known:
            raise ValueError(f"There is no sheet {sheet!r} for --sheet. {nearest(str(sheet), pages)}")
        return _sheet(known[str(sheet).casefold()])


def _sheet(page: Any, most: int | None = None) -> Source:
    page.reset_dimensions()  # Some programs write a wrong size, which would cut the table short.
    lines, cells = [], 0
    try:
        for row in page.iter_rows(max_row=most, values_only=True):
            if (cells := cells + len(row) + 1) > MOST_CELLS:
                raise ValueError(f"It has more than the limit of {MOST_CELLS:,} cells.")
            lines.append(_NONE.join(map(_as_text, row)))
    except (zipfile.BadZipFile, SyntaxError) as error:
        raise ValueError(f"Its sheet {page.title!r} is damaged: {error}.") from error
    if lines and not any(_NONE in line.rstrip(_NONE) for line in lines):  # Delimited text pasted into one column.
        lines = [line.rstrip(_NONE) for line in lines]
        return Source(lines, _delimiter(lines, None))
    widest = max((line.count(_NONE) for line in lines[:SAMPLE]), default=0)
    return Source([line + _NONE * (widest - line.count(_NONE)) for line in lines], _NONE)


def _as_text(cell: Any) -> str:
    if isinstance(cell, float):
        return re.sub(r"(\.\d{3})$", r"\g<1>0", repr(cell))  # So that 1.234 cannot be taken for thousands.
    if isinstance(cell, datetime.datetime) and cell.date() < datetime.date(1900, 1, 10):  # A time that passed 24 h.
        return str(cell - datetime.datetime(1899, 12, 31))
    return "" if cell is None else " ".join(str(cell).split())
