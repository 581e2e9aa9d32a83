"""A column of cells as numbers: its decimal mark, its separators of thousands, and the units written in it."""

import collections
import math
import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from oscjax.io.tables.cells import MAX_VALUE_LENGTH, NUMBER, tidy
from oscjax.io.tables.vectors import Cells, Values

_CELLS_AT_ONCE = 512  # One odd cell sends this many down the slow path.
_AMBIGUOUS_DIGITS = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")  # 1,234 is a little over one, or over a thousand.
_SI_PREFIXES = {"p": 1e-12, "n": 1e-9, "u": 1e-6, "μ": 1e-6, "m": 1e-3, "c": 1e-2, "k": 1e3, "M": 1e6, "G": 1e9}


class ParsedNumbers(NamedTuple):
    """A column's values, with NaN for each cell that is no finite number, and the unit written in its cells or ""."""

    values: Values
    unit: str


def proved_decimal_mark(cells: Iterable[str]) -> str | None:
    """The decimal mark that most of `cells` prove, if any does: 0,5 and 1.234,5 do, and 1,234 does not."""
    marks = map(_proved_mark, _numbers_among(cells))
    votes = collections.Counter(mark for mark in marks if mark)
    return max(votes, key=votes.__getitem__, default=None)


def assumed_decimal_mark(cells: Iterable[str], delimiter: str, name: str) -> str:
    """The decimal mark of the column `name` when no cell of the file proves one. Raises where either is likely."""
    digits = [number["digits"] for number in _numbers_among(cells)]
    ambiguous = next(filter(_AMBIGUOUS_DIGITS.fullmatch, digits), None)
    if ambiguous is None:
        return "."
    has_hundreds = any(text.isdigit() and len(text) == 3 for text in digits)
    # Beside 987, the mark in 1,023 separates thousands. Semicolons hint that a point may do so.
    is_in_doubt = delimiter == ";" if has_hundreds else "," in ambiguous
    if is_in_doubt:
        as_fraction = ambiguous.replace(",", ".")
        as_thousands = as_fraction.replace(".", "")
        raise ValueError(
            f"In column {name!r}, {ambiguous} could be {as_fraction} or {as_thousands}. "
            "Give the decimal mark: --decimal=comma or --decimal=point."
        )
    return "."


def _numbers_among(cells: Iterable[str]) -> list[re.Match[str]]:
    matches = (NUMBER.fullmatch(tidy(cell)) for cell in cells)
    return [match for match in matches if match]


def _proved_mark(number: re.Match[str]) -> str | None:
    marks = re.findall("[.,]", number["digits"])
    if not marks:
        return None
    if _AMBIGUOUS_DIGITS.fullmatch(number["digits"]) and not number["exponent"]:
        return None
    only_separates_thousands = len(marks) > 1 and len(set(marks)) == 1
    if only_separates_thousands:
        return "," if marks[0] == "." else "."
    return marks[-1]


def parse_numbers(cells: Cells, decimal_mark: str, with_units: bool) -> ParsedNumbers:
    """The cells as float64. A cell with a unit counts only `with_units`, and is converted to the column's unit."""
    values = np.empty(len(cells))
    rows_by_unit: dict[str, list[int]] = collections.defaultdict(list)
    for first in range(0, len(cells), _CELLS_AT_ONCE):
        chunk = cells[first : first + _CELLS_AT_ONCE].tolist()
        plain = _plain_floats(chunk, decimal_mark)
        if plain is not None:
            values[first : first + len(chunk)] = plain
            continue
        for row, cell in enumerate(chunk, first):
            values[row], unit = _parse_number(cell, decimal_mark)
            if unit:
                rows_by_unit[unit].append(row)

    common_unit = _common_unit(rows_by_unit) if with_units and rows_by_unit else ""
    for unit, rows in rows_by_unit.items():
        values[rows] *= _conversion_factor(unit, common_unit)
    values[np.isinf(values)] = np.nan
    return ParsedNumbers(values, common_unit)


def _plain_floats(cells: list[str], decimal_mark: str) -> list[float] | None:
    """The fast path, for cells that Python's `float` can read. None if any cannot be read so."""
    if decimal_mark == ",":  # A point then separates thousands, so it must make `float` fail.
        cells = [cell.replace(".", "?").replace(",", ".") for cell in cells]
    try:
        return [float(cell or "nan") for cell in cells]
    except ValueError:
        return None


def _parse_number(cell: str, decimal_mark: str) -> tuple[float, str]:
    """A cell's value, or NaN, and its unit."""
    number = NUMBER.fullmatch(tidy(cell)) if len(cell) <= MAX_VALUE_LENGTH else None
    if not number:
        return math.nan, ""
    grouped, _, fraction = number["digits"].partition(_proved_mark(number) or decimal_mark)
    whole = re.sub("[^0-9]", "", grouped)
    magnitude = float(f"{whole or 0}.{fraction}e{number['exponent'] or 0}")
    is_negative = number["sign"] == "-" or number["open"] or number["minus"]
    return -magnitude if is_negative else magnitude, number["unit"] or ""


def _common_unit(rows_by_unit: Mapping[str, list[int]]) -> str:
    """The commonest unit, without its SI prefix where the cells differ in that: s for ms beside μs."""
    commonest = max(rows_by_unit, key=lambda unit: len(rows_by_unit[unit]))
    base = commonest[1:]
    others = rows_by_unit.keys() - {commonest}
    shares_base = any(base in (other, other[1:]) for other in others)
    return base if base and commonest[0] in _SI_PREFIXES and shares_base else commonest


def _conversion_factor(unit: str, common_unit: str) -> float:
    """NaN unless `unit` is the common one, with or without an SI prefix."""
    if unit == common_unit:
        return 1.0
    if common_unit and unit[1:] == common_unit:
        return _SI_PREFIXES.get(unit[0], math.nan)
    return math.nan
