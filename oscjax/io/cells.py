"""What one cell of a table holds, and a column of cells as numbers."""

import collections
import enum
import functools
import math
import re
import unicodedata
from collections.abc import Iterable

import numpy as np

from oscjax.io import clocks

TEXT = np.dtypes.StringDType()
_CELLS_AT_ONCE = 512  # One odd cell sends this many down the slow path.
_MISSING = re.compile(
    r"[-–—?.*_/]*|[-+]?(nan|inf|infinity|∞)|n[./]?[ad]\.?|nat|null|none|nil|missing|<na>|\\n"
    r"|#[^\s,;]+[!?]|#n/?[av]|#{3,}|-?1\.#\w+",
    re.IGNORECASE,
)
_NUMBER = re.compile(
    r"(?P<open>\()?(?P<sign>[-+])? ?[$€£¥]? ?"
    r"(?P<digits>\d{1,3}(?:[ '’]\d{3})+(?:[.,]\d+)?|\d{1,3}(?:,\d{2,3})*,\d{3}(?:\.\d*)?|\d{1,3}(?:\.\d{3})+(?:,\d*)?"
    r"|\d+(?:[.,]\d*)?|[.,]\d+)"
    r"(?:(?:[eEdD]| ?[×x*] ?10\^)(?P<exponent>[-+]?\d+))?(?P<minus>-)?"
    r"(?: ?(?P<unit>(?:[^\W\d]|[%‰°$€£¥])(?:[^\W\d]|[/·^°]|(?<=[ms^])[23]){0,11}))?(?(open)\))(?: +#.*)?"
)
_EITHER = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
_PREFIXES = {"p": 1e-12, "n": 1e-9, "u": 1e-6, "μ": 1e-6, "m": 1e-3, "c": 1e-2, "k": 1e3, "M": 1e6, "G": 1e9}


class Kind(enum.Enum):
    MISSING = enum.auto()
    WORDS = enum.auto()
    NUMBER = enum.auto()
    QUANTITY = enum.auto()  # A number with its unit beside it.
    DATE = enum.auto()  # With or without a time of day.
    TIME = enum.auto()

    @property
    def is_value(self) -> bool:
        return self not in (Kind.MISSING, Kind.WORDS)


def tidy(cell: str) -> str:
    """`cell` without outer spaces, and with plain forms of wide digits, special spaces and minus signs."""
    if not cell.isascii():
        cell = unicodedata.normalize("NFKC", cell.replace("10⁻", "10^-")).replace("−", "-").replace("–", "-")
    return cell.strip(" \t\0\u200b\u200e\ufeff")


@functools.lru_cache(maxsize=4096)
def kind(cell: str) -> Kind:
    """What `cell` holds.

    >>> [kind(cell).name for cell in ("1,5", "n/a", "3 mV", "19 Mar 2024", "12:30", "CH1")]
    ['NUMBER', 'MISSING', 'QUANTITY', 'DATE', 'TIME', 'WORDS']
    """
    if len(cell := tidy(cell)) > 100:
        return Kind.WORDS
    if _MISSING.fullmatch(cell):
        return Kind.MISSING
    if number := _NUMBER.fullmatch(cell):
        return Kind.QUANTITY if number["unit"] else Kind.NUMBER
    return {"date": Kind.DATE, "time": Kind.TIME, None: Kind.WORDS}[clocks.form(cell)]


def spread(count: int, most: int) -> np.ndarray:
    """Up to `most` positions from all over a sequence, unevenly spaced so that no pattern of rows escapes them."""
    if count <= most:
        return np.arange(count)
    return np.unique((np.arange(most) * (math.sqrt(5) - 1) / 2 % 1 * count).astype(int))


def decimal_mark(cells: Iterable[str]) -> str | None:
    """The decimal mark that most of `cells` prove, if any does: 0,5 and 1.234,5 do, 1,234 does not."""
    votes = collections.Counter(_proved_mark(match) for cell in cells if (match := _NUMBER.fullmatch(tidy(cell))))
    del votes[None]
    return votes.most_common(1)[0][0] if votes else None


def _proved_mark(number: re.Match[str]) -> str | None:
    digits = number["digits"]
    marks = re.findall("[.,]", digits)
    if not marks or (_EITHER.fullmatch(digits) and not number["exponent"]):
        return None
    if len(marks) > 1 and len(set(marks)) == 1:
        return "," if marks[0] == "." else "."
    return marks[-1]


def unproved_mark(cells: list[str], delimiter: str, name: str) -> str:
    """The decimal mark of a column when no cell of the file proves it. Raises where either one is likely."""
    digits = [match["digits"] for cell in cells if (match := _NUMBER.fullmatch(tidy(cell)))]
    marked = next((number for number in digits if _EITHER.fullmatch(number)), None)
    grouped = any(number.isdigit() and len(number) == 3 for number in digits)  # As in 987 beside 1,023.
    if marked and ((delimiter == ";" and grouped) or ("," in marked and not grouped)):
        raise ValueError(
            f"In column {name!r}, {marked} could be {marked.replace(',', '.')} or {re.sub('[.,]', '', marked)}. "
            "Give the decimal mark: --decimal=comma or --decimal=point."
        )
    return "."


def numbers(cells: np.ndarray, decimal: str, with_units: bool) -> tuple[np.ndarray, str]:
    """The cells as float64, with NaN for each that is no finite number, and the unit that is written in them."""
    values = np.empty(len(cells))
    units: dict[str, list[int]] = collections.defaultdict(list)
    for first in range(0, len(cells), _CELLS_AT_ONCE):
        part = cells[first : first + _CELLS_AT_ONCE].tolist()
        try:
            plain = part if decimal == "." else [cell.replace(".", "?").replace(",", ".") for cell in part]
            values[first : first + len(part)] = [float(cell or "nan") for cell in plain]
        except ValueError:
            for row, cell in enumerate(part, first):
                values[row], unit = _number(cell, decimal)
                if unit:
                    units[unit].append(row)
    common = _common_unit(units) if with_units and units else ""
    for unit, rows in units.items():
        if unit != common:
            values[rows] *= _PREFIXES.get(unit[0], np.nan) if common and unit[1:] == common else np.nan
    values[np.isinf(values)] = np.nan
    return values, common


def _common_unit(units: dict[str, list[int]]) -> str:
    """The commonest unit, without its SI prefix where the cells differ in that: s for ms beside μs."""
    unit = max(units, key=lambda unit: len(units[unit]))
    prefixed = unit[0] in _PREFIXES and any(unit[1:] in (other, other[1:]) for other in units if other != unit)
    return unit[1:] if prefixed and unit[1:] else unit


def _number(cell: str, decimal: str) -> tuple[float, str]:
    match = _NUMBER.fullmatch(tidy(cell)) if len(cell) <= 100 else None
    if not match:
        return math.nan, ""
    whole, _, fraction = match["digits"].partition(_proved_mark(match) or decimal)
    value = float(f"{re.sub('[^0-9]', '', whole) or 0}.{fraction}e{match['exponent'] or 0}")
    return -value if match["sign"] == "-" or match["open"] or match["minus"] else value, match["unit"] or ""
