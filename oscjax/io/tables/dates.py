"""Written dates as days since 1970, and the order of day and month in a column of them."""

import datetime
import math
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from oscjax.io.tables.vectors import Values

UNIX_EPOCH = datetime.datetime(1970, 1, 1)
_SPREADSHEET_EPOCH = datetime.date(1899, 12, 30)
_LAST_SHORT_YEAR_OF_2000S = 68  # As in POSIX: 68 is 2068, and 69 is 1969.

_MAX_INVALID_SHARE = 0.1  # A few impossible dates are typing errors. More mean that the order is mixed.
_YEAR_FIRST_SPAN_RATIO = 20  # 24-03-19 may be year first if the column then spans this many times fewer days.

# The first letters of each month's name in English, German, French, Spanish, Italian, Portuguese and Dutch.
_MONTH_PREFIXES = (
    "jan ene gen", "feb fév fev", "mar mär mrz", "apr avr abr", "may mai mag mei", "jun juin giu",
    "jul juil lug", "aug aoû ago", "sep set", "oct okt ott out", "nov", "dec dez déc dic",
)  # fmt: skip
_MONTHS = {prefix: month for month, prefixes in enumerate(_MONTH_PREFIXES, 1) for prefix in prefixes.split()}

_WEEKDAY_OR_ORDINAL = re.compile(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*\W+|(?<=\d)(st|nd|rd|th)\b")
_YEAR_FIRST = re.compile(r"(\d{4}) ?[-/.年m] ?(\d\d?)(?: ?[-/.月] ?(\d\d?))?[.日月]?")  # 2024-03-19, 2024m3
_DIGITS_ONLY = re.compile(r"(\d{4})(\d\d)(\d\d)")
_YEAR_LAST = re.compile(r"(\d\d?)([-/.]) ?(\d\d?)\2 ?(\d{4}|\d\d)")
_DAY_COUNT = re.compile(r"[2-7]\d{4}")  # A spreadsheet's, from 1954 to 2119.
_MONTH_AND_YEAR = re.compile(r"(\d\d?)[-/](\d{4})")


class WrittenDate(NamedTuple):
    """The three numbers of a date.

    Attributes:
        numbers: Year, month and day if the text shows which is which, and otherwise in the order of the text.
        is_ambiguous: Whether it does not show that.
        has_dots: Whether dots separate ambiguous numbers, which is usual only where the day comes first.
    """

    numbers: tuple[int, int, int]
    is_ambiguous: bool = False
    has_dots: bool = False


class DayCounts(NamedTuple):
    """Days since 1970, with NaN for what is no date, and whether the order of day and month was a guess."""

    days: Values
    guessed: bool


def parse_date(text: str) -> WrittenDate | None:
    """The numbers in a date, or None if `text` has no date's form. A date without a day is the first of its month.

    >>> parse_date("Tuesday, 19th March 2024").numbers, parse_date("03/04/24").is_ambiguous
    ((2024, 3, 19), True)
    """
    text = _WEEKDAY_OR_ORDINAL.sub("", text.strip().lower())
    if match := _YEAR_FIRST.fullmatch(text) or _DIGITS_ONLY.fullmatch(text):
        return WrittenDate((int(match[1]), int(match[2]), int(match[3] or 1)))
    if match := _YEAR_LAST.fullmatch(text):
        return WrittenDate((int(match[1]), int(match[3]), int(match[4])), is_ambiguous=True, has_dots=match[2] == ".")
    if _DAY_COUNT.fullmatch(text):
        date = _SPREADSHEET_EPOCH + datetime.timedelta(days=int(text))
        return WrittenDate((date.year, date.month, date.day))
    if match := _MONTH_AND_YEAR.fullmatch(text):
        return WrittenDate((int(match[2]), int(match[1]), 1))
    return _with_month_name(text)


def _with_month_name(text: str) -> WrittenDate | None:
    words = re.findall(r"[^\W\d_]+", text)
    if len(words) != 1:
        return None
    month = _MONTHS.get(words[0][:4]) or _MONTHS.get(words[0][:3])  # Four letters tell juin from juillet.
    if month is None:
        return None
    numbers = re.findall(r"\d+", text)
    match [len(number) for number in numbers]:
        case [4]:
            return WrittenDate((int(numbers[0]), month, 1))
        case [4, 1 | 2]:
            return WrittenDate((int(numbers[0]), month, int(numbers[1])))
        case [1 | 2, 2 | 4]:
            return WrittenDate((int(numbers[1]), month, int(numbers[0])))
    return None


def count_days(texts: Sequence[str], name: str, dayfirst: bool | None) -> DayCounts:
    """The dates of the column `name`. Raises `ValueError` if their order is mixed, or is in doubt and matters."""
    dates = {text: parse_date(text) for text in texts}
    ambiguous = {text: date for text, date in dates.items() if date and date.is_ambiguous}
    orders = _candidate_orders(ambiguous, dayfirst)
    readings = {order: np.array([_day(date, order) for date in ambiguous.values()]) for order in (*orders, "ymd")}
    order = min(orders, key=lambda order: np.isnan(readings[order]).sum())

    examples = list(ambiguous)
    if dayfirst is None:
        _require_year_last(name, examples, readings[order], readings["ymd"])
    _require_one_order(name, examples, readings[order], order)
    guessed = orders == ("mdy", "dmy") and _could_swap(readings["mdy"], readings["dmy"])
    has_several_dates = len(dates.keys() - {""}) > 1  # With one, the times between the rows are right either way.
    if guessed and has_several_dates:
        example = examples[np.argmax(readings["mdy"] != readings["dmy"])]
        raise ValueError(
            f"In column {name!r}, day and month could be swapped, as in {example}. "
            "Pass --dayfirst if the day comes first, or --nodayfirst if the month does."
        )
    days = {text: _day(date, order) for text, date in dates.items()}
    return DayCounts(np.array([days[text] for text in texts], float), guessed)


def _candidate_orders(ambiguous: Mapping[str, WrittenDate], dayfirst: bool | None) -> tuple[str, ...]:
    """The orders of day, month and year to try, the likelier first."""
    if dayfirst is not None:
        return ("dmy",) if dayfirst else ("mdy",)
    if any(date.has_dots for date in ambiguous.values()):
        return ("dmy", "mdy")
    return ("mdy", "dmy")


def _day(date: WrittenDate | None, order: str) -> float:
    """Days since 1970, or NaN. `order` is used where the date does not show its own."""
    if date is None:
        return math.nan
    fields = dict(zip(order if date.is_ambiguous else "ymd", date.numbers, strict=True))
    year = fields["y"]
    if year < 100:
        year += 2000 if year <= _LAST_SHORT_YEAR_OF_2000S else 1900
    try:
        return (datetime.datetime(year, fields["m"], fields["d"]) - UNIX_EPOCH).days
    except ValueError:
        return math.nan


def _require_year_last(name: str, examples: list[str], year_last: Values, year_first: Values) -> None:
    if len(examples) > 1 and np.ptp(year_first) < np.ptp(np.nan_to_num(year_last)) / _YEAR_FIRST_SPAN_RATIO:
        raise ValueError(
            f"In column {name!r}, the year of {examples[0]} could be first or last. If it is last, "
            "pass --dayfirst or --nodayfirst; if it is first, write it with four digits."
        )


def _require_one_order(name: str, examples: list[str], days: Values, order: str) -> None:
    is_invalid = np.isnan(days)
    if examples and is_invalid.mean() > _MAX_INVALID_SHARE:
        first_field = "day" if order == "dmy" else "month"
        raise ValueError(
            f"In column {name!r}, {examples[is_invalid.argmax()]} is no date with the {first_field} first. "
            "All dates must have one order, which --dayfirst or --nodayfirst states."
        )


def _could_swap(month_first: Values, day_first: Values) -> bool:
    both_are_valid = np.isfinite(month_first).all() and np.isfinite(day_first).all()
    return bool(both_are_valid and (month_first != day_first).any())
