"""A sheet of an Excel workbook as lines with a delimiter, through openpyxl."""

import datetime
import re
import warnings
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, BinaryIO, TypeAlias

from oscjax.core.checks import nearest
from oscjax.io.tables.limits import MAX_BYTES, MAX_CELLS, MAX_GIB
from oscjax.io.tables.rows import SAMPLE_ROWS, UNIT_SEPARATOR, DelimitedLines, typical_row
from oscjax.io.tables.text import detect_delimiter

Sheet: TypeAlias = Any  # openpyxl's read-only worksheet, whose class is private.

_MIN_TABLE_VALUES = 8  # A sheet with fewer, beside one with more, holds notes.


def read_workbook(path: Path, sheet: str | int | None) -> DelimitedLines:
    """The rows of the sheet with this name or number, or else of the only sheet that holds a table."""
    with open(path, "rb") as file, warnings.catch_warnings(action="ignore"):  # openpyxl warns of styles that it drops.
        sheets = _open_sheets(file)
        title = _only_table(sheets) if sheet is None else _title_of(sheet, sheets)
        if title is None:
            return DelimitedLines([], UNIT_SEPARATOR)
        return _sheet_lines(sheets[title])


def _open_sheets(file: BinaryIO) -> dict[str, Sheet]:
    import openpyxl

    try:
        if sum(member.file_size for member in zipfile.ZipFile(file).infolist()) > MAX_BYTES:
            raise ValueError(f"it unpacks to more than the limit of {MAX_GIB} GiB")
        workbook = openpyxl.load_workbook(file, read_only=True, data_only=True)
    except (zipfile.BadZipFile, KeyError, SyntaxError, OSError, ValueError) as error:
        raise ValueError(f"It cannot be read as an .xlsx workbook: {error}.") from error
    return {sheet.title: sheet for sheet in workbook.worksheets}


def _only_table(sheets: Mapping[str, Sheet]) -> str | None:
    """The title of the one visible sheet that holds a table, or of the first if none does."""
    weights = {
        title: typical_row(_sheet_lines(sheet, SAMPLE_ROWS).sample()).weight
        for title, sheet in sheets.items()
        if sheet.sheet_state == "visible"
    }
    if not weights:
        return None
    heaviest = max(weights.values())
    titles = [title for title, weight in weights.items() if weight >= min(_MIN_TABLE_VALUES, heaviest)]
    if len(titles) > 1 and heaviest > 0:
        raise ValueError(f"Several sheets hold a table: {', '.join(titles)}. Choose one with --sheet.")
    return titles[0]


def _title_of(key: str | int, sheets: Mapping[str, Sheet]) -> str:
    """The title of the sheet with this name, in any case, or else with this number from 1."""
    by_number = {str(number): title for number, title in enumerate(sheets, 1)}
    by_name = {title.casefold(): title for title in sheets}
    title = (by_number | by_name).get(str(key).casefold())
    if title is None:
        raise ValueError(f"There is no sheet {key!r} for --sheet. {nearest(str(key), sheets)}")
    return title


def _sheet_lines(sheet: Sheet, max_rows: int | None = None) -> DelimitedLines:
    sheet.reset_dimensions()  # Some programs write a wrong size, which would cut the table short.
    lines = []
    cell_count = 0
    try:
        for row in sheet.iter_rows(max_row=max_rows, values_only=True):
            cell_count += len(row) + 1  # Empty rows take memory too.
            if cell_count > MAX_CELLS:
                raise ValueError(f"It has more than the limit of {MAX_CELLS:,} cells.")
            lines.append(UNIT_SEPARATOR.join(map(_as_text, row)))
    except (zipfile.BadZipFile, SyntaxError) as error:
        raise ValueError(f"Its sheet {sheet.title!r} is damaged: {error}.") from error
    return _as_table(lines)


def _as_table(lines: list[str]) -> DelimitedLines:
    """Pads the rows to one width. A single column may be delimited text that was pasted into it."""
    if lines and not any(UNIT_SEPARATOR in line.rstrip(UNIT_SEPARATOR) for line in lines):
        first_cells = [line.rstrip(UNIT_SEPARATOR) for line in lines]
        return DelimitedLines(first_cells, detect_delimiter(first_cells, None))
    widest = max((line.count(UNIT_SEPARATOR) for line in lines[:SAMPLE_ROWS]), default=0)
    padded = [line + UNIT_SEPARATOR * (widest - line.count(UNIT_SEPARATOR)) for line in lines]
    return DelimitedLines(padded, UNIT_SEPARATOR)


def _as_text(value: object) -> str:
    if value is None:
        return ""
    if isinstance(value, float):
        return re.sub(r"(\.\d{3})$", r"\g<1>0", repr(value))  # So that 1.234 cannot be taken for thousands.
    if isinstance(value, datetime.datetime) and value.date() < datetime.date(1900, 1, 10):  # A time that passed 24 h.
        return str(value - datetime.datetime(1899, 12, 31))
    return " ".join(str(value).split())
