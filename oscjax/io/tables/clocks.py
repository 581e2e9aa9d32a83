"""Dates and clock times as seconds from an origin.

Whole minutes and the seconds within them are kept apart until the origin is taken off, so no digit is lost.
"""

import dataclasses
import datetime
import math
import re
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from oscjax.io.tables.dates import UNIX_EPOCH, count_days, parse_date
from oscjax.io.tables.vectors import Cells, Indices, Values

MINUTE = 60
HOUR = 3600
DAY = 86400

_ROWS_AT_ONCE = 1 << 14  # One search of many joined cells is faster than one of each. This bounds its memory.
_MIN_NET_DIRECTION = 0.6  # Rows are in order if four steps in five go one way.
_MIN_WRAP_SHARE = 0.25  # A step against their direction of more than this share of the dial has gone round it.

_CLOCK_PARTS = re.compile(
    r"^(?P<head>[^:\n]*)"  # The date and the hour.
    r"(?::(?P<minute>[0-5]?\d(?:[.,]\d+)?)"
    r"(?::(?P<second>[0-6]?\d(?:[.,]\d+|:\d{3})?))?)?"  # Some loggers put a colon before the milliseconds.
    r"(?P<tail>.*)$",
    re.MULTILINE,
)
_HEAD = re.compile(r"(?:(?P<date>.*?)[ T_,-]+)??(?P<hour>\d{1,5})")
_TAIL = re.compile(
    r"\s*(?:(?P<half>[ap])\.?m\.?)?"
    r"\s*(?P<zone>[a-z]{1,5})?"
    r"\s*(?:(?P<sign>[-+])(?P<zone_hours>\d\d?):?(?P<zone_minutes>\d\d)?)?"
    r"\s*(?P<year>\d{4})?\s*",  # C's ctime puts the year last.
    re.IGNORECASE,
)
_ELAPSED_DAYS = re.compile(r"(-?\d{1,6}) ?(d|days?)")
_NAMES_MINUTES = re.compile(r"\bm+(in)?:s|\bmin\b", re.IGNORECASE)
_NAMES_HOURS = re.compile(r"\bh+:m", re.IGNORECASE)

# Hours ahead of UTC, for zones that have a summer time: a recording may cross the change. Other names shift nothing.
_ZONE_HOURS = {
    "BST": 1, "WEST": 1, "CET": 1, "CEST": 2, "MEZ": 1, "MESZ": 2, "EET": 2, "EEST": 3, "AEST": 10, "AEDT": 11,
    "EST": -5, "EDT": -4, "CST": -6, "CDT": -5, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7,
}  # fmt: skip


@dataclasses.dataclass(frozen=True)
class Clock:
    """A column of times.

    Attributes:
        values: Seconds from `origin`.
        origin: A whole Unix second or, without dates, a whole second of the day.
        dated: Whether the times have dates.
        guessed: Whether there was one date, whose day and month could be swapped.
    """

    values: Values
    origin: float
    dated: bool = True
    guessed: bool = False


class _DateAndHour(NamedTuple):
    """What a cell says apart from its minute and second. `shift` is the seconds to add for afternoon and zone."""

    date: str
    hour: float
    shift: float


class _SplitCells(NamedTuple):
    """A column's cells in parts. Dates repeat, so each row has only an index into a list of them."""

    dates: list[str]
    date_indices: Indices
    hours: Values  # NaN where a cell cannot be read.
    shifts: Values
    minutes: Values
    seconds: Values
    has_seconds: bool

    def whole_minutes(self, days: Values) -> Values:
        """Each row's time in seconds, but for its `seconds`, given the day of each of `dates`."""
        return days[self.date_indices] * DAY + self.hours * HOUR + self.shifts + self.minutes * MINUTE


def clock_form(cell: str) -> Literal["date", "time"] | None:
    """Whether `cell` is a date, with or without a time, a time alone, or neither."""
    parts = _CLOCK_PARTS.fullmatch(cell)
    if not parts or not _TAIL.fullmatch(parts["tail"]):
        return None
    if parts["minute"] is None:
        return "date" if parse_date(cell) else None
    head = _HEAD.fullmatch(parts["head"])
    if not head:
        return None
    if not head["date"] or _ELAPSED_DAYS.fullmatch(head["date"]):
        return "time"
    trailing_year = parts["tail"][-4:]
    return "date" if parse_date(head["date"]) or parse_date(f"{head['date']} {trailing_year}") else None


def origin_as_text(origin: float, dated: bool = True) -> str:
    """An origin as a person writes it."""
    elapsed = datetime.timedelta(seconds=origin)
    return str(UNIX_EPOCH + elapsed) if dated else str(elapsed)


def clock_from_parts(whole: Values, seconds: Values, dated: bool = True, guessed: bool = False) -> Clock:
    """The times `whole + seconds`, counted from the whole second before the earliest."""
    origin = float(np.nanmin(whole + np.floor(seconds))) if np.isfinite(whole).any() else 0.0
    return Clock(whole - origin + seconds, origin, dated, guessed)


def read_dates(cells: Cells, name: str, dayfirst: bool | None) -> Clock:
    """The column `name` of dates, with or without times of day."""
    split = _split_cells(cells)
    days, guessed = count_days(split.dates, name, dayfirst)
    return clock_from_parts(split.whole_minutes(days), split.seconds, guessed=guessed)


def read_times(cells: Cells, name: str, clock: str | None) -> Clock:
    """The column `name` of times without dates. `clock` says whether 12:30 is "h:m" or "m:s"."""
    split = _split_cells(cells)
    if not split.has_seconds and _are_minutes_and_seconds(name, split.hours, split.minutes, clock):
        whole = split.hours * MINUTE
        seconds = split.minutes
        dial = HOUR
    else:
        whole = split.whole_minutes(np.array([_elapsed_days(date) for date in split.dates]))
        seconds = split.seconds
        is_twelve_hour = np.nanmin(split.hours) >= 1 and np.nanmax(split.hours) == 12 and not split.shifts.any()
        dial = DAY // 2 if is_twelve_hour else DAY
    return clock_from_parts(whole + dial * _wraps(whole + seconds, dial), seconds, dated=False)


def _split_cells(cells: Cells) -> _SplitCells:
    """All but the minute and the second repeats from row to row, and is parsed once."""
    distinct: dict[tuple[str, str, bool], int] = {}
    indices = np.empty(len(cells), int)
    minutes = np.empty(len(cells))
    seconds = np.empty(len(cells))
    for first in range(0, len(cells), _ROWS_AT_ONCE):
        rows = slice(first, first + _ROWS_AT_ONCE)
        matches = _CLOCK_PARTS.findall("\n".join(cells[rows].tolist()))
        heads, minute_texts, second_texts, tails = zip(*matches, strict=True)
        keys = zip(heads, tails, map(bool, minute_texts), strict=True)
        indices[rows] = [distinct.setdefault(key, len(distinct)) for key in keys]
        minutes[rows] = _floats(minute_texts)
        seconds[rows] = _floats(second_texts)

    parsed = [_date_and_hour(*key) for key in distinct]
    return _SplitCells(
        dates=[part.date for part in parsed],
        date_indices=indices,
        hours=np.array([part.hour for part in parsed])[indices],
        shifts=np.array([part.shift for part in parsed])[indices],
        minutes=np.nan_to_num(minutes),
        seconds=np.nan_to_num(seconds),
        has_seconds=not np.isnan(seconds).all(),
    )


def _floats(texts: Sequence[str]) -> list[float]:
    with_points = "\n".join(texts).replace(",", ".").replace(":", ".")
    return [float(text or "nan") for text in with_points.split("\n")]


def _date_and_hour(head_text: str, tail_text: str, has_time: bool) -> _DateAndHour:
    if not has_time:
        is_readable = head_text.strip() and not tail_text
        return _DateAndHour(head_text, 0.0 if is_readable else math.nan, 0.0)
    head = _HEAD.fullmatch(head_text.strip())
    tail = _TAIL.fullmatch(tail_text)
    if not head or not tail:
        return _DateAndHour("", math.nan, 0.0)
    hour = int(head["hour"])
    date = f"{head['date'] or ''} {tail['year'] or ''}".strip()
    hours_to_add = _hour_of_day(hour, tail["half"]) - hour - _zone_hours(tail)
    return _DateAndHour(date, hour, HOUR * hours_to_add)


def _hour_of_day(hour: int, half: str | None) -> int:
    """An hour with the first letter of AM or PM, or with neither, on the 24-hour clock."""
    if half is None:
        return hour
    return hour % 12 + (12 if half.lower() == "p" else 0)


def _zone_hours(tail: re.Match[str]) -> float:
    if not tail["sign"]:
        return float(_ZONE_HOURS.get(tail["zone"], 0))
    hours = int(tail["zone_hours"]) + int(tail["zone_minutes"] or 0) / 60
    return -hours if tail["sign"] == "-" else hours


def _elapsed_days(text: str) -> float:
    """The days before the hour of a duration such as "2 days 03:00:00". NaN for any other text there."""
    if not text:
        return 0.0
    match = _ELAPSED_DAYS.fullmatch(text)
    return float(match[1]) if match else math.nan


def _are_minutes_and_seconds(name: str, left: Values, right: Values, clock: str | None) -> bool:
    """Whether times with one colon, between `left` and `right`, are m:s and not h:m. Raises if that is in doubt."""
    if clock:
        return clock == "m:s"
    has_fractions = (right % 1).any()
    if has_fractions or _NAMES_MINUTES.search(name):
        return True
    known = left[np.isfinite(left)]
    may_be_stopwatch = len(known) > 0 and (known[0] == 0 or known.max() > 24)
    if may_be_stopwatch and not _NAMES_HOURS.search(name):
        raise ValueError(
            f"The times in column {name!r} could be hours and minutes, or minutes and seconds. "
            "Pass --clock=h:m or --clock=m:s."
        )
    return False


def _wraps(times: Values, dial: int) -> Values:
    """How often the clock has gone round by each row, where the rows are in order, oldest or newest first."""
    known = np.flatnonzero(np.isfinite(times))
    steps = np.diff(times[known])
    shorter_way_round = (steps + dial / 2) % dial - dial / 2
    signs = np.sign(shorter_way_round)
    is_in_order = signs.any() and abs(signs.sum()) >= _MIN_NET_DIRECTION * np.count_nonzero(signs)
    wraps = np.zeros(len(times))
    if is_in_order and abs(steps).max() < dial:
        direction = np.sign(signs.sum())
        wraps[known[1:]] = direction * np.cumsum(direction * steps < -_MIN_WRAP_SHARE * dial)
    return wraps - wraps.min()
