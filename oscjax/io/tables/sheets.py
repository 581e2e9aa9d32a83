"""What the two formats of workbook share: choosing a sheet, and writing its cells as lines with a delimiter."""

import datetime
import re
from collections.abc import Callable, Collection, Mapping
from typing import TypeAlias

from oscjax.core.checks import nearest
from oscjax.io.tables.rows import SAMPLE_ROWS, UNIT_SEPARATOR, DelimitedLines, typical_row
from oscjax.io.tables.serials import duration_range, serial_as_text
from oscjax.io.tables.text import detect_delimiter

SheetLines: TypeAlias = Callable[[str, int | None], DelimitedLines]  # Reads a sheet by its title, up to so many rows.

_MIN_TABLE_VALUES = 8  # A sheet with fewer, beside one with more, holds notes.


def chosen_sheet(is_visible: Mapping[str, bool], key: str | int | None, lines_of: SheetLines) -> DelimitedLines:
    """The rows of the sheet with this name or number, or else of the only visible sheet that holds a table."""
    if key is not None:
        return lines_of(_title_of(key, is_visible), None)
    weights = {
        title: typical_row(lines_of(title, SAMPLE_ROWS).sample()).weight for title in is_visible if is_visible[title]
    }
    if not weights:
        return DelimitedLines([], UNIT_SEPARATOR)
    heaviest = max(weights.values())
    titles = [title for title, weight in weights.items() if weight >= min(_MIN_TABLE_VALUES, heaviest)]
    if len(titles) > 1 and heaviest > 0:
        raise ValueError(f"Several sheets hold a table: {', '.join(titles)}. Choose one with --sheet.")
    return lines_of(titles[0], None)


def _title_of(key: str | int, sheets: Collection[str]) -> str:
    """The title of the sheet with this name, in any case, or else with this number from 1."""
    by_number = {str(number): title for number, title in enumerate(sheets, 1)}
    by_name = {title.casefold(): title for title in sheets}
    title = (by_number | by_name).get(str(key).casefold())
    if title is None:
        raise ValueError(f"There is no sheet {key!r} for --sheet. {nearest(str(key), sheets)}")
    return title


def as_table(lines: list[str]) -> DelimitedLines:
    """Pads the rows to one width. A single column may be delimited text that was pasted into it."""
    if lines and not any(UNIT_SEPARATOR in line.rstrip(UNIT_SEPARATOR) for line in lines):
        first_cells = [line.rstrip(UNIT_SEPARATOR) for line in lines]
        return DelimitedLines(first_cells, detect_delimiter(first_cells, None))
    widest = max((line.count(UNIT_SEPARATOR) for line in lines[:SAMPLE_ROWS]), default=0)
    padded = [line + UNIT_SEPARATOR * (widest - line.count(UNIT_SEPARATOR)) for line in lines]
    return DelimitedLines(padded, UNIT_SEPARATOR)


def number_as_text(value: float, number_format: str, epoch: datetime.datetime) -> str:
    """A cell's number, or the date or time that its format makes of it."""
    durations = duration_range(number_format)
    if durations is not None:
        return serial_as_text(value, durations, epoch)
    return re.sub(r"(\.\d{3})$", r"\g<1>0", repr(value))  # So that 1.234 cannot be taken for thousands.
