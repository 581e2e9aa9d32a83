"""A sheet of an Excel workbook as lines with a delimiter, through openpyxl."""

import datetime
import functools
import re
import warnings
import zipfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO, TypeAlias

import openpyxl

from oscjax.core.checks import nearest
from oscjax.io.tables.cells import UNCALCULATED
from oscjax.io.tables.limits import MAX_BYTES, MAX_CELLS, MAX_GIB
from oscjax.io.tables.rows import SAMPLE_ROWS, UNIT_SEPARATOR, DelimitedLines, typical_row
from oscjax.io.tables.serials import duration_range, serial_as_text
from oscjax.io.tables.text import detect_delimiter

# openpyxl's classes for reading a workbook as a stream.
Sheet: TypeAlias = Any
SheetCell: TypeAlias = Any

# openpyxl shows a workbook either with its formulas or, if this is passed True, with the results stored beside them.
OpenSheets: TypeAlias = Callable[[bool], Mapping[str, Sheet]]

_FORMULA = "f"  # Two of openpyxl's types of cell.
_NUMERIC = "n"
_MIN_TABLE_VALUES = 8  # A sheet with fewer, beside one with more, holds notes.


def read_workbook(path: Path, sheet: str | int | None) -> DelimitedLines:
    """The rows of the sheet with this name or number, or else of the only sheet that holds a table."""
    with open(path, "rb") as file, warnings.catch_warnings(action="ignore"):  # openpyxl warns of styles that it drops.
        open_sheets = functools.cache(functools.partial(_open_sheets, file))
        title = _only_table(open_sheets) if sheet is None else _title_of(sheet, open_sheets(False))
        if title is None:
            return DelimitedLines([], UNIT_SEPARATOR)
        return _sheet_lines(open_sheets, title)


def _open_sheets(file: BinaryIO, with_results: bool) -> dict[str, Sheet]:
    try:
        if sum(member.file_size for member in zipfile.ZipFile(file).infolist()) > MAX_BYTES:
            raise ValueError(f"it unpacks to more than the limit of {MAX_GIB} GiB")
        workbook = openpyxl.load_workbook(file, read_only=True, data_only=with_results)
    except (zipfile.BadZipFile, KeyError, SyntaxError, OSError, ValueError) as error:
        raise ValueError(f"It cannot be read as an .xlsx workbook: {error}.") from error
    # openpyxl rounds the cells of these styles to milliseconds, and has no option to leave them as they are stored.
    workbook._date_formats = set()
    return {sheet.title: sheet for sheet in workbook.worksheets}


def _only_table(open_sheets: OpenSheets) -> str | None:
    """The title of the one visible sheet that holds a table, or of the first if none does."""
    weights = {
        title: typical_row(_sheet_lines(open_sheets, title, SAMPLE_ROWS).sample()).weight
        for title, sheet in open_sheets(False).items()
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


def _sheet_lines(open_sheets: OpenSheets, title: str, max_rows: int | None = None) -> DelimitedLines:
    """A sheet is read a second time only if it has formulas, for their results."""
    sheet = open_sheets(False)[title]
    lines = []
    formulas = {}
    for index, row in enumerate(_rows(sheet, max_rows)):
        lines.append(UNIT_SEPARATOR.join(_as_text(cell, sheet.parent.epoch) for cell in row))
        positions = [position for position, cell in enumerate(row) if cell.data_type == _FORMULA]
        if positions:
            formulas[index] = positions
    if formulas:
        lines = _with_results(lines, formulas, open_sheets(True)[title])
    return _as_table(lines)


def _rows(sheet: Sheet, max_rows: int | None) -> Iterator[tuple[SheetCell, ...]]:
    sheet.reset_dimensions()  # Some programs write a wrong size, which would cut the table short.
    cell_count = 0
    try:
        for row in sheet.iter_rows(max_row=max_rows):
            cell_count += len(row) + 1  # Empty rows take memory too.
            if cell_count > MAX_CELLS:
                raise ValueError(f"It has more than the limit of {MAX_CELLS:,} cells.")
            yield row
    except (zipfile.BadZipFile, SyntaxError) as error:
        raise ValueError(f"Its sheet {sheet.title!r} is damaged: {error}.") from error


def _with_results(lines: list[str], formulas: Mapping[int, list[int]], results: Sheet) -> list[str]:
    """`lines` with the stored results of the `formulas`, which lists their positions by the index of the row.

    A library that writes workbooks calculates nothing. openpyxl stores no results, and XlsxWriter stores 0 for each.
    """
    texts = {}
    all_are_zero = True
    for index, row in enumerate(_rows(results, max(formulas) + 1)):
        for position in formulas.get(index, ()):
            cell = row[position]
            has_no_result = cell.value is None and cell.data_type == _NUMERIC  # A result of "" has another type.
            texts[index, position] = UNCALCULATED if has_no_result else _as_text(cell, results.parent.epoch)
            all_are_zero &= cell.value == 0

    lines = list(lines)
    for index, positions in formulas.items():
        cells = lines[index].split(UNIT_SEPARATOR)
        for position in positions:
            cells[position] = UNCALCULATED if all_are_zero else texts[index, position]
        lines[index] = UNIT_SEPARATOR.join(cells)
    return lines


def _as_table(lines: list[str]) -> DelimitedLines:
    """Pads the rows to one width. A single column may be delimited text that was pasted into it."""
    if lines and not any(UNIT_SEPARATOR in line.rstrip(UNIT_SEPARATOR) for line in lines):
        first_cells = [line.rstrip(UNIT_SEPARATOR) for line in lines]
        return DelimitedLines(first_cells, detect_delimiter(first_cells, None))
    widest = max((line.count(UNIT_SEPARATOR) for line in lines[:SAMPLE_ROWS]), default=0)
    padded = [line + UNIT_SEPARATOR * (widest - line.count(UNIT_SEPARATOR)) for line in lines]
    return DelimitedLines(padded, UNIT_SEPARATOR)


def _as_text(cell: SheetCell, epoch: datetime.datetime) -> str:
    value = cell.value
    if value is None:
        return ""
    if cell.data_type != _NUMERIC:
        return " ".join(str(value).split())
    durations = duration_range(_number_format(cell))
    if durations is not None:
        return serial_as_text(value, durations, epoch)
    return re.sub(r"(\.\d{3})$", r"\g<1>0", repr(value))  # So that 1.234 cannot be taken for thousands.


def _number_format(cell: SheetCell) -> str:
    try:
        return cell.number_format
    except IndexError:  # The cell names a style that the workbook lacks. openpyxl too takes it for a plain number.
        return "General"
