"""Dates and clock times as seconds from an origin.

Whole minutes and the seconds within them are kept apart until the origin is taken off, so no digit is lost.
"""

import dataclasses
import datetime
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

DAY = 86400
_ROWS_AT_ONCE = 1 << 14
_EPOCH = datetime.datetime(1970, 1, 1)
# Splits a cell into its date and hour; minute; second; and the rest. The first and last repeat, and are parsed once.
_PARTS = re.compile(r"^([^:\n]*)(?::([0-5]?\d(?:[.,]\d+)?)(?::([0-6]?\d(?:[.,]\d+|:\d{3})?))?)?(.*)$", re.MULTILINE)
_HOUR = re.compile(r"(?:(.*?)[ T_,-]+)??(\d{1,5})")
_REST = re.compile(r"\s*(?:([ap])\.?m\.?)?\s*([a-z]{1,5})?\s*(?:([-+])(\d\d?):?(\d\d)?)?\s*(\d{4})?\s*", re.IGNORECASE)
_WEEKDAY = re.compile(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*\W+|(?<=\d)(st|nd|rd|th)\b")
_MONTH_NAMES = (
    "jan ene gen", "feb fév fev", "mar mär mrz", "apr avr abr", "may mai mag mei", "jun juin giu",
    "jul juil lug", "aug aoû ago", "sep set", "oct okt ott out", "nov", "dec dez déc dic",
)  # fmt: skip
_MONTHS = {name: number for number, names in enumerate(_MONTH_NAMES, 1) for name in names.split()}
_ZONES = {"BST": 1, "WEST": 1, "CET": 1, "CEST": 2, "MEZ": 1, "MESZ": 2, "EET": 2, "EEST": 3, "AEST": 10, "AEDT": 11}
_ZONES |= {"EST": -5, "EDT": -4, "CST": -6, "CDT": -5, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7}

Fields = tuple[str, int, int, int]  # The order, such as "ymd", or "??y" where day and month could swap; the numbers.


@dataclasses.dataclass(frozen=True)
class Clock:
    """Seconds from `origin`, a whole Unix second or, without dates, second of the day.

    `guessed` says that there was one date, whose day and month could be swapped.
    """

    values: np.ndarray
    origin: float
    dated: bool = True
    guessed: bool = False


def form(cell: str) -> str | None:
    """Whether `cell` is a "date", with or without a time, a "time" alone, or neither."""
    if not (parts := _PARTS.fullmatch(cell)) or not _REST.fullmatch(parts[4]):
        return None
    if parts[2] is None:
        return "date" if _fields(cell) else None
    if not (hour := _HOUR.fullmatch(parts[1])):
        return None
    if not hour[1] or _elapsed_days(hour[1]) is not None:
        return "time"
    return "date" if _fields(hour[1]) or _fields(f"{hour[1]} {parts[4][-4:]}") else None


def as_text(origin: float, dated: bool = True) -> str:
    """An origin as a person writes it."""
    return str(_EPOCH + datetime.timedelta(seconds=origin)) if dated else str(datetime.timedelta(seconds=origin))


def read(cells: np.ndarray, name: str, dated: bool, dayfirst: bool | None, clock: str | None) -> Clock:
    """The column `name` of dates, or of times alone. `clock` says whether 12:30 is "h:m" or "m:s"."""
    keys: dict[tuple[str, str, bool], int] = {}
    codes, minutes, seconds = np.empty(len(cells), int), np.empty(len(cells)), np.empty(len(cells))
    for first in range(0, len(cells), _ROWS_AT_ONCE):
        rows = slice(first, first + _ROWS_AT_ONCE)
        heads, minute, second, rests = zip(*_PARTS.findall("\n".join(cells[rows].tolist())), strict=True)
        codes[rows] = [keys.setdefault(key, len(keys)) for key in zip(heads, rests, map(bool, minute), strict=True)]
        minutes[rows], seconds[rows] = _floats(minute), _floats(second)
    dates, hours, shifts = zip(*(_date_and_hour(*key) for key in keys), strict=True)
    hour, shift = np.array(hours)[codes], np.array(shifts)[codes]
    paired = np.isnan(seconds).all()
    minutes, seconds = np.nan_to_num(minutes), np.nan_to_num(seconds)
    if dated:
        days, guessed = _days(dates, name, dayfirst)
        return _from_origin(days[codes] * DAY + hour * 3600 + shift + minutes * 60, seconds, guessed=guessed)
    elapsed = np.array([_elapsed_days(date) if date else 0 for date in dates], float)[codes]
    if paired and _in_minutes(name, hour, minutes, clock):
        whole, seconds, period = hour * 60, minutes, 3600
    else:
        whole = elapsed * DAY + hour * 3600 + shift + minutes * 60
        period = DAY // 2 if np.nanmin(hour) >= 1 and np.nanmax(hour) == 12 and not shift.any() else DAY
    return _from_origin(whole + period * _turns(whole + seconds, period), seconds, dated=False)


def from_calendar(fields: Sequence[np.ndarray]) -> Clock | None:
    """The times given by columns of year, month, and perhaps day, hour, minute and second; None if any is no date."""
    filled: list[Any] = [*fields, *(1, 0, 0, 0)[len(fields) - 2 :]]
    year, month, day, hour, minute, second = filled
    valid = (year >= 1000) & (year <= 2300) & (month >= 1) & (month <= 12) & (day >= 1) & (day <= 31)
    valid &= (year % 1 == 0) & (month % 1 == 0) & (hour <= 24) & (minute < 60) & (second < 61)
    if not valid.any() or (~valid & np.isfinite(year + month + day + hour + minute + second)).any():
        return None
    months = np.where(valid, (year - 1970) * 12 + month - 1, 0).astype("int64").astype("datetime64[M]")
    days = np.where(valid, months.astype("datetime64[D]").astype(float) + day - 1, np.nan)
    return _from_origin(days * DAY + hour * 3600 + minute * 60, second + np.zeros(len(days)))


def from_digits(values: np.ndarray, months: bool) -> Clock | None:
    """Numbers as YYYYMMDD, with hh, hhmm or hhmmss after it, or as YYYYMM if `months`; None unless all are such."""
    known = values[np.isfinite(values)]
    if not len(known) or known.min() < 1e5 or known.max() > 1e14:
        return None
    pairs = (len(str(int(known[0]))) - 4) / 2
    if pairs % 1 or (pairs == 1 and not months) or (pairs < 5 and (known % 1).any()):
        return None
    year, rest = np.divmod(values, 100**pairs)
    if not 1600 <= np.nanmin(year) <= np.nanmax(year) <= 2200:
        return None
    fields = [rest // 100**place % 100 for place in range(int(pairs) - 1, 0, -1)]
    return from_calendar([year, *fields, rest % 100])


def _from_origin(whole: np.ndarray, seconds: np.ndarray, dated: bool = True, guessed: bool = False) -> Clock:
    origin = float(np.nanmin(whole + np.floor(seconds))) if np.isfinite(whole).any() else 0.0
    return Clock(whole - origin + seconds, origin, dated, guessed)


def _floats(texts: Sequence[str]) -> list[float]:
    return [float(text or "nan") for text in "\n".join(texts).replace(",", ".").replace(":", ".").split("\n")]


def _date_and_hour(head: str, rest: str, timed: bool) -> tuple[str, float, float]:
    """The text of the date, the hour (NaN if unreadable), and the seconds to add for the afternoon and the zone."""
    if not timed:
        return head, 0.0 if head.strip() and not rest else np.nan, 0.0
    start, end = _HOUR.fullmatch(head.strip()), _REST.fullmatch(rest)
    if not start or not end:
        return "", np.nan, 0.0
    half, zone, sign, zone_hours, zone_minutes, year = end.groups("")
    hour = int(start[2])
    shift = hour % 12 + 12 * (half in "pP") - hour if half else 0
    offset = float(f"{sign}1") * (int(zone_hours) + int(zone_minutes or 0) / 60) if sign else _ZONES.get(zone, 0)
    return f"{start[1] or ''} {year}".strip(), hour, 3600.0 * (shift - offset)


def _elapsed_days(text: str) -> int | None:
    return int(match[1]) if (match := re.fullmatch(r"(\d{1,6}) ?(d|days?)", text)) else None


def _fields(text: str) -> Fields | None:
    text = _WEEKDAY.sub("", text.strip().lower())
    if match := re.fullmatch(r"(\d{4}) ?[-/.年m] ?(\d\d?)(?: ?[-/.月] ?(\d\d?))?[.日月]?|(\d{4})(\d\d)(\d\d)", text):
        year, month, day = (int(field or 1) for field in (match.groups()[:3] if match[1] else match.groups()[3:]))
        return "ymd", year, month, day
    if match := re.fullmatch(r"(\d\d?)([-/.]) ?(\d\d?)\2 ?(\d{4}|\d\d)", text):
        return "d?y" if match[2] == "." else "??y", int(match[1]), int(match[3]), int(match[4])
    if re.fullmatch(r"[2-7]\d{4}", text):  # A spreadsheet's count of days.
        return "ymd", *(datetime.date(1899, 12, 30) + datetime.timedelta(int(text))).timetuple()[:3]
    if match := re.fullmatch(r"(\d\d?)[-/](\d{4})", text):
        return "ymd", int(match[2]), int(match[1]), 1
    words, digits = re.findall(r"[^\W\d_]+", text), re.findall(r"\d+", text)
    if len(words) != 1 or not (named := _MONTHS.get(words[0][:4]) or _MONTHS.get(words[0][:3])):
        return None
    match [len(number) for number in digits]:
        case [4] | [4, 1 | 2]:
            return "ymd", int(digits[0]), named, int(digits[1]) if digits[1:] else 1
        case [1 | 2, 2 | 4]:
            return "ymd", int(digits[1]), named, int(digits[0])
    return None


def _day(fields: Fields | None, order: str) -> float:
    """Days since 1970, or NaN. `order` is used where the date does not show its own."""
    if fields is None:
        return np.nan
    numbers = dict(zip(order if "?" in fields[0] else fields[0], fields[1:], strict=True))
    year = numbers["y"] + (0 if numbers["y"] > 99 else 1900 if numbers["y"] > 68 else 2000)
    try:
        return (datetime.datetime(year, numbers["m"], numbers["d"]) - _EPOCH).days
    except ValueError:
        return np.nan


def _days(dates: Sequence[str], name: str, dayfirst: bool | None) -> tuple[np.ndarray, bool]:
    """Days since 1970 for each of `dates`, and whether the order of day and month was a guess."""
    fields = {date: _fields(date) for date in dates}
    loose = {date: found for date, found in fields.items() if found and "?" in found[0]}
    orders = {True: ["dmy"], False: ["mdy"], None: ["mdy", "dmy"]}[dayfirst]
    if dayfirst is None and any(found[0] == "d?y" for found in loose.values()):
        orders.reverse()
    readings = {order: np.array([_day(found, order) for found in loose.values()]) for order in (*orders, "ymd")}
    order = min(orders, key=lambda order: np.isnan(readings[order]).sum())
    valid = [other for other in orders if np.isfinite(readings[other]).all()]
    example = next(iter(loose), "")
    if len(loose) > 1 and dayfirst is None and np.ptp(readings["ymd"]) < np.ptp(np.nan_to_num(readings[order])) / 20:
        raise ValueError(
            f"In column {name!r}, the year of {example} could be first or last. If it is last, "
            "pass --dayfirst or --nodayfirst; if it is first, write it with four digits."
        )
    if loose and not valid and np.isnan(readings[order]).mean() > 0.1:
        wrong = list(loose)[int(np.isnan(readings[order]).argmax())]
        raise ValueError(
            f"In column {name!r}, {wrong} is no date with the {'day' if order == 'dmy' else 'month'} first. "
            "All dates must have one order, which --dayfirst or --nodayfirst states."
        )
    swappable = len(valid) == 2 and orders[0] == "mdy" and (readings["mdy"] != readings["dmy"]).any()
    if swappable and len(fields.keys() - {""}) > 1:
        example = list(loose)[int((readings["mdy"] != readings["dmy"]).argmax())]
        raise ValueError(
            f"In column {name!r}, day and month could be swapped, as in {example}. "
            "Pass --dayfirst if the day comes first, or --nodayfirst if the month does."
        )
    days = {date: _day(found, order) for date, found in fields.items()}
    return np.array([days[date] for date in dates], float), bool(swappable)


def _in_minutes(name: str, left: np.ndarray, right: np.ndarray, clock: str | None) -> bool:
    """Whether times with one colon are minutes and seconds, not hours and minutes."""
    if clock:
        return clock == "m:s"
    if (right % 1).any() or re.search(r"\bm+(in)?:s|\bmin\b", name, re.IGNORECASE):
        return True
    known = left[np.isfinite(left)]
    if len(known) and (known[0] == 0 or known.max() > 24) and not re.search(r"\bh+:m", name, re.IGNORECASE):
        raise ValueError(
            f"The times in column {name!r} could be hours and minutes, or minutes and seconds. "
            "Pass --clock=h:m or --clock=m:s."
        )
    return False


def _turns(times: np.ndarray, period: int) -> np.ndarray:
    """How often the clock has gone round by each row, where the rows are in order, oldest or newest first."""
    turns, known = np.zeros(len(times)), np.flatnonzero(np.isfinite(times))
    steps = np.diff(times[known])
    signs = np.sign((steps + period / 2) % period - period / 2)
    if signs.any() and abs(signs.sum()) >= 0.6 * np.count_nonzero(signs) and np.abs(steps).max() < period:
        direction = np.sign(signs.sum())
        turns[known[1:]] = direction * np.cumsum(direction * steps < -period / 4)
    return turns - turns.min()
