"""A table's cells, as every format delivers them."""

import dataclasses

from oscjax.io.tables.vectors import Cells, Indices

# A table is taken to hold a series in each row only if it is plainly too flat to hold one in each column.
_MAX_SERIES_IN_ROWS = 8
_MIN_SERIES_LENGTH = 16
_MIN_FLAT_ASPECT = 4


@dataclasses.dataclass(frozen=True)
class TableBody:
    """A table without what surrounded it in the file.

    Attributes:
        names: The header, with "" for a column without a name.
        cells: For each column its cells, as text or already as floats.
        lines: The line of the file, from 1, of each row.
        delimiter: What separated cells of text.
    """

    names: list[str]
    cells: list[Cells]
    lines: Indices
    delimiter: str = ""


def has_series_in_rows(rows: int, columns: int) -> bool:
    """Whether a table of this size must be transposed."""
    return rows <= _MAX_SERIES_IN_ROWS and columns >= _MIN_SERIES_LENGTH and columns > _MIN_FLAT_ASPECT * rows
