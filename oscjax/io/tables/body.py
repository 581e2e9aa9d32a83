"""A table's cells, as every format delivers them."""

import dataclasses
import math
from typing import NamedTuple

from oscjax.io.tables.vectors import Cells, Indices

# A table is taken to hold a series in each row only if it is plainly too flat to hold one in each column.
_MAX_SERIES_IN_ROWS = 8
_MIN_SERIES_LENGTH = 16
_MIN_FLAT_ASPECT = 4
_ROUNDED_STEP = 1e-3  # A header that gives both a rate and a step may have rounded one by this fraction.


class Step(NamedTuple):
    """The time between samples and that of the first, in `unit`, with where it was stated, for a message."""

    size: float
    start: float
    unit: str
    source: str

    def agrees_with(self, size: float) -> bool:
        return math.isclose(self.size, size, rel_tol=_ROUNDED_STEP)


class Timing(NamedTuple):
    """How a table has got its times from a step.

    Attributes:
        position: The column of the times. It comes after the file's own, unless one of those holds just these times.
        step: The step.
        ticks: The column that counts the samples or their times, or None if the rows were counted.
        replaced: The columns that have no role beside the new one.
    """

    position: int
    step: Step
    ticks: int | None
    replaced: tuple[int, ...]

    @property
    def is_added(self) -> bool:
        return self.position != self.ticks


@dataclasses.dataclass(frozen=True)
class TableBody:
    """A table without what surrounded it in the file.

    Attributes:
        names: The header, with "" for a column without a name.
        cells: For each column its cells, as text or already as floats.
        lines: The line of the file, from 1, of each row.
        delimiter: What separated cells of text.
        steps: The different steps between samples that the file states.
        empty_rows: The lines of the rows without any value. They are left out, but each is a sample that is missing.
        trial_titles: The lines such as "Trial 2", each with its label.
        values_to_a_line: More than 1 for a single series that was wrapped over the lines.
        timing: How it has got its times from a step, if it has.
    """

    names: list[str]
    cells: list[Cells]
    lines: Indices
    delimiter: str = ""
    steps: tuple[Step, ...] = ()
    empty_rows: tuple[int, ...] = ()
    trial_titles: tuple[tuple[int, str], ...] = ()
    values_to_a_line: int = 1
    timing: Timing | None = None


def has_series_in_rows(rows: int, columns: int) -> bool:
    """Whether a table of this size must be transposed."""
    return rows <= _MAX_SERIES_IN_ROWS and columns >= _MIN_SERIES_LENGTH and columns > _MIN_FLAT_ASPECT * rows
