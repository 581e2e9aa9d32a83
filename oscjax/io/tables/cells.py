"""What one cell of a table holds."""

import enum
import functools
import re
import unicodedata

import numpy as np

from oscjax.io.tables.clocks import clock_form
from oscjax.io.tables.vectors import Indices

TEXT = np.dtypes.StringDType()
UNCALCULATED = "#UNCALCULATED!"  # Stands for a formula whose result is not in the file. It counts as a number.
MAX_VALUE_LENGTH = 100  # A longer cell is words. This bounds the time that the patterns can take.

_MISSING = re.compile(
    r"[-–—?.*_/]*"  # Nothing, or only marks.
    r"|[-+]?(nan|inf|infinity|∞)"
    r"|n[./]?[ad]\.?|nat|null|none|nil|missing|<na>|\\n"
    r"|#[^\s,;]+[!?]|#n/?[av]|#{3,}"  # A spreadsheet's errors.
    r"|-?1\.#\w+",  # NaN and infinity, as Microsoft's C library once printed them.
    re.IGNORECASE,
)
NUMBER = re.compile(
    r"(?P<open>\()?"  # Accountants write (3) for -3.
    r"(?P<sign>[-+])? ?[$€£¥]? ?"
    r"(?P<digits>"
    r"\d{1,3}(?:[ '’]\d{3})+(?:[.,]\d+)?"  # 1 234,5 and 1'234.5
    r"|\d{1,3}(?:,\d{2,3})*,\d{3}(?:\.\d*)?"  # 1,234.5 and 12,34,567
    r"|\d{1,3}(?:\.\d{3})+(?:,\d*)?"  # 1.234,5
    r"|\d+(?:[.,]\d*)?|[.,]\d+"
    r")"
    r"(?:(?:[eEdD]| ?[×x*] ?10\^)(?P<exponent>[-+]?\d+))?"
    r"(?P<minus>-)?"  # Some ledgers write 3- for -3.
    r"(?: ?(?P<unit>(?:[^\W\d]|[%‰°$€£¥])(?:[^\W\d]|[/·^°]|(?<=[ms^])[23]){0,11}))?"
    r"(?(open)\))"
    r"(?: +#.*)?"  # A comment at the end of a row.
)
_INVISIBLE = " \t\0\u200b\u200e\ufeff"


class CellKind(enum.Enum):
    MISSING = enum.auto()
    WORDS = enum.auto()
    NUMBER = enum.auto()
    QUANTITY = enum.auto()  # A number with its unit beside it.
    DATE = enum.auto()  # With or without a time of day.
    TIME = enum.auto()

    @property
    def is_value(self) -> bool:
        return self not in (CellKind.MISSING, CellKind.WORDS)

    @property
    def is_clock(self) -> bool:
        return self in (CellKind.DATE, CellKind.TIME)


_CLOCK_KINDS = {"date": CellKind.DATE, "time": CellKind.TIME, None: CellKind.WORDS}


def tidy(cell: str) -> str:
    """`cell` without outer spaces, and with plain forms of wide digits, special spaces and minus signs."""
    if not cell.isascii():
        cell = unicodedata.normalize("NFKC", cell.replace("10⁻", "10^-"))
        cell = cell.replace("−", "-").replace("–", "-")
    return cell.strip(_INVISIBLE)


@functools.lru_cache(maxsize=4096)
def cell_kind(cell: str) -> CellKind:
    """What `cell` holds.

    >>> [cell_kind(cell).name for cell in ("1,5", "n/a", "3 mV", "19 Mar 2024", "12:30", "CH1")]
    ['NUMBER', 'MISSING', 'QUANTITY', 'DATE', 'TIME', 'WORDS']
    """
    cell = tidy(cell)
    if len(cell) > MAX_VALUE_LENGTH:
        return CellKind.WORDS
    if cell == UNCALCULATED:
        return CellKind.NUMBER
    if _MISSING.fullmatch(cell):
        return CellKind.MISSING
    number = NUMBER.fullmatch(cell)
    if number:
        return CellKind.QUANTITY if number["unit"] else CellKind.NUMBER
    return _CLOCK_KINDS[clock_form(cell)]


def is_words(cell: str) -> bool:
    """Whether `cell` holds text that is neither a value nor a mark for a missing one."""
    return cell_kind(cell) is CellKind.WORDS


def sample_indices(count: int, most: int) -> Indices:
    """Up to `most` rising indices from all over a sequence, unevenly spaced so that no pattern of rows escapes them."""
    if count <= most:
        return np.arange(count)
    from oscjax.numerics.sampling import golden_fractions  # Here, since a command's help can do without it.

    fractions = np.append(0, golden_fractions(most - 1))
    return np.unique((fractions * count).astype(int))
