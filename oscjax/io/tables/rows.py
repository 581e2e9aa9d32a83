"""Lines of text as rows of cells, and the pattern of values that most rows share."""

import collections
import csv
import dataclasses
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

from oscjax.io.tables.cells import CellKind, cell_kind, is_words, sample_indices

Row: TypeAlias = Sequence[str]
RowPattern: TypeAlias = tuple[tuple[int, CellKind], ...]  # The position and the kind of each value in a row.

UNIT_SEPARATOR = "\x1f"  # No table holds it, so it delimits a sheet's cells, and leaves a single column whole.

# A spreadsheet's errors, such as #DIV/0!, #N/A and ###, begin no comment.
COMMENT = re.compile(r"\s*(#(?![^\s,;]+[!?]|N/?[AV]|#+\s*(?:[,;]|$))|%|//|!|```)+")

MAX_HEADER_LINES = 500  # Searched for what an instrument says of its samples.

# The layout is judged from a sample of rows, which is smaller where they are so long that it would be slow.
SAMPLE_ROWS = 200
_MIN_SAMPLE_ROWS = 10
_MAX_SAMPLE_CHARACTERS = 400_000


@dataclasses.dataclass(frozen=True)
class DelimitedLines:
    """The lines of a file, each of them one row.

    Attributes:
        lines: The lines.
        delimiter: The character between their cells. A space stands for any run of spaces and tabs.
        skipped: How many lines of the file come before them.
    """

    lines: list[str]
    delimiter: str
    skipped: int = 0

    @property
    def is_spaced(self) -> bool:
        """Whether spaces separate the cells, so that an empty cell leaves no trace and a name may be cut in pieces."""
        return self.delimiter == " "

    def line_number(self, index: int) -> int:
        """The number in the file, from 1, of the line with this index."""
        return self.skipped + index + 1

    def split(self, lines: Iterable[str]) -> Iterator[list[str]]:
        """The cells of each of `lines`."""
        if self.is_spaced:
            lines = (line.replace("\t", " ").replace("\xa0", " ").strip() for line in lines)
        if self.delimiter == UNIT_SEPARATOR:
            return csv.reader(lines, delimiter=self.delimiter, skipinitialspace=True, quoting=csv.QUOTE_NONE)
        return csv.reader(lines, delimiter=self.delimiter, skipinitialspace=True)

    def row(self, index: int) -> list[str]:
        """The cells of the line with this index."""
        return next(self.split([self.lines[index]]), [])

    def sample(self) -> list[list[str]]:
        """Rows from all over the file, without comments."""
        if not self.lines:
            return []
        middle_line = self.lines[len(self.lines) // 2]
        affordable = _MAX_SAMPLE_CHARACTERS // (len(middle_line) + 1)
        count = min(SAMPLE_ROWS, max(_MIN_SAMPLE_ROWS, affordable))
        indices = sample_indices(len(self.lines), count)
        return [self.row(index) for index in indices if not COMMENT.match(self.lines[index])]


class TypicalRow(NamedTuple):
    """The pattern that holds most of some rows' values, and about how many it holds."""

    pattern: RowPattern
    weight: float


def row_pattern(row: Row) -> RowPattern:
    """Which cells of `row` hold values, and of what kind."""
    kinds = enumerate(map(cell_kind, row))
    return tuple((position, kind) for position, kind in kinds if kind.is_value)


def value_positions(pattern: RowPattern) -> list[int]:
    return [position for position, _ in pattern]


def typical_row(rows: Iterable[Row]) -> TypicalRow:
    """Words beside a row's values count against it. Of equal patterns the later wins, as a preamble comes first."""
    weights: dict[RowPattern, float] = collections.defaultdict(float)
    for row in rows:
        pattern = row_pattern(row)
        if pattern:
            values = len(pattern)
            words = sum(map(is_words, row))
            weights[pattern] += values**2 / (values + words)
    if not weights:
        return TypicalRow((), 0.0)
    heaviest = max(reversed(weights), key=weights.__getitem__)
    return TypicalRow(heaviest, weights[heaviest])
