"""One series that is written several values to a line, as Fortran programs and strong-motion records have it."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from oscjax.io.tables.body import TableBody
from oscjax.io.tables.cells import TEXT, CellKind, cell_kind, is_words, sample_indices
from oscjax.io.tables.numerals import parse_numbers, proved_decimal_mark
from oscjax.io.tables.rows import MAX_HEADER_LINES, SAMPLE_ROWS, DelimitedLines

_MIN_LINES = 8  # With fewer, the values cannot show it.
_MAX_USUAL_WIDTH = 16  # Longer lines of smooth values are more likely the profiles of a field.
_MIN_SENTENCE_WORDS = 4
_SAMPLE_CELLS = 1000
_CLEARLY_LARGER = 3.0  # As a ratio of mean squares.
_NOISE_GAIN = (
    4.0  # Predicting a sinusoid magnifies its noise 2 to 6 times, by its frequency. This is above their ratio.
)


class _Changes(NamedTuple):
    """Mean squares that show in which direction values follow one another.

    Attributes:
        along: The change to the next value on a line.
        across_end: That from the end of a line to the start of the next.
        down: That to the value below.
        unpredicted_along: The error of linear prediction from the two values before, at the worst place in a line.
        unpredicted_down: The same from the two values above. Both are exact for one sinusoid, wrapped or not.
    """

    along: float
    across_end: float
    down: float
    unpredicted_along: float
    unpredicted_down: float

    @property
    def ignore_line_ends(self) -> bool:
        """Whether the end of a line is like any other place in it."""
        return self.along / _CLEARLY_LARGER < self.across_end < self.along * _CLEARLY_LARGER


def is_wrapped(source: DelimitedLines, lines: range, names: Sequence[str], width: int) -> bool:
    """Whether the numbers on `lines`, `width` to a line, are one series and not columns.

    They are if they run on from line to line, and either are as many as the header says, or follow from the values
    before them far better than from those above. Where spaces separate, what seem to be names may be a sentence.
    """
    has_names = bool(names) and all(is_words(name) and "=" not in name for name in names[:width])
    may_be_sentence = source.is_spaced and width >= _MIN_SENTENCE_WORDS
    lines = _without_words(source, lines)
    if (has_names and not may_be_sentence) or width < 2 or len(lines) < _MIN_LINES:
        return False
    changes = _changes(source, lines, width)
    if not changes.ignore_line_ends:
        return False
    # With two values to a line, a prediction from two would use the value above.
    sideways = changes.unpredicted_along if width > 2 else max(changes.along, changes.across_end)
    runs_sideways = _CLEARLY_LARGER * sideways < changes.down and sideways < _NOISE_GAIN * changes.unpredicted_down
    if runs_sideways and width <= _MAX_USUAL_WIDTH:
        return True
    return not has_names and _stated_count(source, lines, width) is not None


def unwrapped(source: DelimitedLines, lines: range, width: int) -> TableBody:
    """The values on `lines`, and on a shorter line after them, as one column."""
    lines = _without_words(source, lines)
    rows = {index: _filled(source.row(index)) for index in range(lines.start, min(lines.stop + 1, len(source.lines)))}
    if any(cell_kind(cell) is not CellKind.NUMBER for cell in rows.get(lines.stop, ())):
        del rows[lines.stop]
    *full_rows, _ = (index for index, row in rows.items() if row)
    for index in full_rows:
        if len(rows[index]) != width:
            raise ValueError(
                f"It holds one series, {width} values to a line, but line {source.line_number(index)} has "
                f"{len(rows[index])}. Choose the series with --lines=FIRST:LAST, or read columns with --nowrapped."
            )
    count = _stated_count(source, lines, width)  # What follows it only fills the last line.
    cells = np.array([cell for row in rows.values() for cell in row], TEXT)[:count]
    line_numbers = np.repeat([source.line_number(index) for index in rows], [len(row) for row in rows.values()])
    return TableBody([""], [cells], line_numbers[:count], source.delimiter, values_to_a_line=width)


def _without_words(source: DelimitedLines, lines: range) -> range:
    """A last line of the header that begins with numbers may have been taken for data."""
    return lines[1:] if len(lines) > 1 and any(map(is_words, source.row(lines.start))) else lines


def _filled(row: list[str]) -> list[str]:
    return [cell for cell in row if cell]


def _changes(source: DelimitedLines, lines: range, width: int) -> _Changes:
    """From groups of three lines all over the table."""
    firsts = [lines[index] for index in sample_indices(len(lines) - 2, max(_MIN_LINES, _SAMPLE_CELLS // width))]
    groups = [[cell for index in range(first, first + 3) for cell in source.row(index)[:width]] for first in firsts]
    cells = [cell for group in groups if len(group) == 3 * width for cell in group]
    values = parse_numbers(np.array(cells, TEXT), proved_decimal_mark(cells[:SAMPLE_ROWS]) or ".", False).values
    values = values.reshape(-1, 3, width)
    values = values[np.isfinite(values).all(axis=(1, 2))]
    if len(values) < _MIN_LINES - 2 or _is_clock(values[:, :, 0]):
        return _Changes(*[np.nan] * len(_Changes._fields))
    upper, middle, lower = np.moveaxis(values / (abs(values).max() or 1), 1, 0)
    series = np.hstack([upper, middle])
    return _Changes(
        along=np.mean(np.diff(upper) ** 2),
        across_end=np.mean((middle[:, 0] - upper[:, -1]) ** 2),
        down=np.mean((middle - upper) ** 2),
        unpredicted_along=_prediction_errors(series[:, :-2], series[:, 1:-1], series[:, 2:]).max(),
        unpredicted_down=_prediction_errors(upper, middle, lower).mean(),
    )


def _is_clock(first_column: np.ndarray) -> bool:
    """Whether groups of values from the first column all rise by one step."""
    with np.errstate(all="ignore"):
        steps = np.diff(first_column)
        return bool(steps.min() > 0 and np.allclose(steps, steps.max(), atol=0))


def _prediction_errors(first: np.ndarray, second: np.ndarray, third: np.ndarray) -> np.ndarray:
    """For each column, the mean square error of the one linear rule that best gives `third` from the others."""
    before = np.stack([first, second, np.ones_like(first)], axis=-1)
    weights = np.linalg.lstsq(before.reshape(-1, 3), third.ravel())[0]
    return np.mean((third - before @ weights) ** 2, axis=0)


def _stated_count(source: DelimitedLines, lines: range, width: int) -> int | None:
    """A whole number in the header that the values reach on their last line, or on a shorter one after it."""
    header = " ".join(source.lines[max(0, lines.start - MAX_HEADER_LINES) : lines.start])
    counts = map(int, re.findall(r"(?<![\d./:-])\d{2,9}(?![\d./:-])", header))
    return next((count for count in counts if abs(count - len(lines) * width) < width), None)
