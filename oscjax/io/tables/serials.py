"""A spreadsheet's dates and times as text. It stores them as *serials*: days from an epoch, with a fraction."""

import datetime
import functools
import math
from typing import NamedTuple

from openpyxl.styles.numbers import STRIP_RE, is_date_format, is_timedelta_format
from openpyxl.utils.datetime import from_excel

from oscjax.io.tables.clocks import DAY, HOUR, MINUTE

_SIGNIFICANT_DIGITS = 15  # Spreadsheets promise no more, and some write no more.
_MAX_DECIMALS = 9
_NANOSECONDS = 10**_MAX_DECIMALS

# A time that has passed 24 hours has a serial like that of a date just after the epoch. The format tells them apart.
_MAX_DAYS_WITHOUT_YEAR = 10_000  # A larger serial, after 1927, is a date of which only a part is shown.
_MAX_DAYS_WITH_YEAR_AND_TIME = 10  # A program that wrote such a time as a date will have given it a date's format.


class DurationRange(NamedTuple):
    """The serials that are times of day or durations. The others are dates."""

    low: float
    high: float


@functools.lru_cache(maxsize=256)
def duration_range(number_format: str) -> DurationRange | None:
    """For a cell with this format, or None if it shows a plain number."""
    if not is_date_format(number_format):
        return None
    if is_timedelta_format(number_format):
        return DurationRange(-math.inf, math.inf)
    codes = STRIP_RE.sub("", number_format).lower()  # Without quoted text and the names of locales.
    if "y" not in codes:
        return DurationRange(-_MAX_DAYS_WITHOUT_YEAR, _MAX_DAYS_WITHOUT_YEAR)
    return DurationRange(0, _MAX_DAYS_WITH_YEAR_AND_TIME if "h" in codes else 1)


def serial_as_text(serial: float, durations: DurationRange, epoch: datetime.datetime) -> str:
    """A date with its time, or a duration, as `clocks` reads them.

    >>> serial_as_text(1.5 + 0.00025 / DAY, duration_range("h:mm:ss"), datetime.datetime(1904, 1, 1))
    '1 days 12:00:00.00025'
    """
    try:
        days, nanoseconds = _days_and_nanoseconds(serial)
        time = _time_of_day(nanoseconds)
        if not durations.low <= serial < durations.high:
            return f"{_date_text(days, epoch)} {time}"
    except (OverflowError, ValueError):  # It is beyond the calendar.
        return "#VALUE!"
    return f"{days} days {time}" if days else time


def _days_and_nanoseconds(serial: float) -> tuple[int, int]:
    """The time with the fewest decimals of a second that the serial's significant digits allow."""
    if serial == 0:
        return 0, 0
    last_digit = 10.0 ** (math.floor(math.log10(abs(serial))) + 1 - _SIGNIFICANT_DIGITS)
    uncertainty = DAY * (last_digit / 2 + math.ulp(serial))
    days, fraction = divmod(serial, 1)
    seconds = DAY * fraction
    for decimals in range(_MAX_DECIMALS + 1):
        rounded = round(seconds, decimals)
        if abs(rounded - seconds) <= uncertainty:
            break
    carried_days, nanoseconds = divmod(round(rounded * _NANOSECONDS), DAY * _NANOSECONDS)
    return int(days) + carried_days, nanoseconds


@functools.lru_cache(maxsize=256)
def _date_text(days: int, epoch: datetime.datetime) -> str:
    """openpyxl knows of Excel's 29 February 1900, but takes day 0 for a time."""
    midnight = from_excel(days, epoch) if days else epoch
    return str(midnight.date())


def _time_of_day(nanoseconds: int) -> str:
    seconds, fraction = divmod(nanoseconds, _NANOSECONDS)
    hours, seconds = divmod(seconds, HOUR)
    minutes, seconds = divmod(seconds, MINUTE)
    decimals = f".{fraction:0{_MAX_DECIMALS}}".rstrip("0") if fraction else ""
    return f"{hours:02}:{minutes:02}:{seconds:02}{decimals}"
