"""A sheet of an .xlsx workbook as lines with a delimiter, through openpyxl."""

import datetime
import functools
import warnings
import zipfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO, TypeAlias

import openpyxl

from oscjax.io.tables.cells import UNCALCULATED
from oscjax.io.tables.formats import WHAT_IS_READ
from oscjax.io.tables.limits import MAX_BYTES, MAX_CELLS, MAX_GIB
from oscjax.io.tables.rows import UNIT_SEPARATOR, DelimitedLines
from oscjax.io.tables.sheets import as_table, chosen_sheet, number_as_text

# openpyxl's classes for reading a workbook as a stream.
Sheet: TypeAlias = Any
SheetCell: TypeAlias = Any

# openpyxl shows a workbook either with its formulas or, if this is passed True, with the results stored beside them.
OpenSheets: TypeAlias = Callable[[bool], Mapping[str, Sheet]]

_FORMULA = "f"  # Two of openpyxl's types of cell.
_NUMERIC = "n"


def read_workbook(path: Path, sheet: str | int | None) -> DelimitedLines:
    """The rows of the sheet with this name or number, or else of the only sheet that holds a table."""
    with open(path, "rb") as file, warnings.catch_warnings(action="ignore"):  # openpyxl warns of styles that it drops.
        open_sheets = functools.cache(functools.partial(_open_sheets, file))
        is_visible = {title: each.sheet_state == "visible" for title, each in open_sheets(False).items()}
        return chosen_sheet(is_visible, sheet, functools.partial(_sheet_lines, open_sheets))


def _open_sheets(file: BinaryIO, with_results: bool) -> dict[str, Sheet]:
    try:
        if sum(member.file_size for member in zipfile.ZipFile(file).infolist()) > MAX_BYTES:
            raise ValueError(f"it unpacks to more than the limit of {MAX_GIB} GiB")
        workbook = openpyxl.load_workbook(file, read_only=True, data_only=with_results)
    except (KeyError, OSError) as error:  # The parts of a workbook are not there.
        raise ValueError(f"It is a ZIP archive, as .ods and .npz are, but no .xlsx workbook. {WHAT_IS_READ}") from error
    except (zipfile.BadZipFile, SyntaxError, ValueError) as error:
        raise ValueError(f"It cannot be read as an .xlsx workbook: {error}.") from error
    # openpyxl rounds the cells of these styles to milliseconds, and has no option to leave them as they are stored.
    workbook._date_formats = set()
    return {sheet.title: sheet for sheet in workbook.worksheets}


def _sheet_lines(open_sheets: OpenSheets, title: str, max_rows: int | None) -> DelimitedLines:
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
    return as_table(lines)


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


def _as_text(cell: SheetCell, epoch: datetime.datetime) -> str:
    value = cell.value
    if value is None:
        return ""
    if cell.data_type != _NUMERIC:
        return " ".join(str(value).split())
    return number_as_text(value, _number_format(cell), epoch)


def _number_format(cell: SheetCell) -> str:
    try:
        return cell.number_format
    except IndexError:  # The cell names a style that the workbook lacks. openpyxl too takes it for a plain number.
        return "General"
