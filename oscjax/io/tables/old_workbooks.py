"""A sheet of an .xls workbook, as Excel saved them until 2003, as lines with a delimiter, through xlrd."""

import functools
import io
from pathlib import Path

import xlrd
from openpyxl.utils.datetime import MAC_EPOCH, WINDOWS_EPOCH

from oscjax.io.tables.formats import WHAT_IS_READ
from oscjax.io.tables.rows import UNIT_SEPARATOR, DelimitedLines
from oscjax.io.tables.sheets import as_table, chosen_sheet, number_as_text

_DATE_AND_TIME = "yyyy-mm-dd hh:mm:ss"  # For a date whose format depends on the locale, and so is not in the file.


def read_old_workbook(path: Path, sheet: str | int | None) -> DelimitedLines:
    """The rows of the sheet with this name or number, or else of the only sheet that holds a table."""
    try:
        book = xlrd.open_workbook(path, formatting_info=True, logfile=io.StringIO())
    except Exception as error:  # A damaged file fails in whatever way its bytes lead to.
        raise ValueError(f"It is a locked or damaged workbook, or another Office file. {WHAT_IS_READ}") from error
    is_visible = {each.name: each.visibility == 0 for each in book.sheets()}
    return chosen_sheet(is_visible, sheet, functools.partial(_sheet_lines, book))


def _sheet_lines(book: xlrd.Book, title: str, max_rows: int | None) -> DelimitedLines:
    sheet = book.sheet_by_name(title)
    rows = map(sheet.row, range(sheet.nrows)[:max_rows])
    return as_table([UNIT_SEPARATOR.join(_as_text(book, cell) for cell in row) for row in rows])


def _as_text(book: xlrd.Book, cell: xlrd.sheet.Cell) -> str:
    if cell.ctype == xlrd.XL_CELL_ERROR:
        return "#N/A"
    if cell.ctype not in (xlrd.XL_CELL_NUMBER, xlrd.XL_CELL_DATE):
        return " ".join(str(cell.value).split())
    number_format = "General"
    if cell.ctype == xlrd.XL_CELL_DATE:
        number_format = book.format_map[book.xf_list[cell.xf_index].format_key].format_str or _DATE_AND_TIME
    value = int(cell.value) if cell.value.is_integer() else cell.value  # As .xlsx has it: 20240319 may be a date.
    return number_as_text(value, number_format, MAC_EPOCH if book.datemode else WINDOWS_EPOCH)
