"""Dates that a table holds as plain numbers: in columns of year, month and day, or packed as in 20240319."""

import numpy as np

from oscjax.io.tables.clocks import DAY, HOUR, MINUTE, Clock, clock_from_parts
from oscjax.io.tables.vectors import Values

# Numbers with other years are taken for measurements. Packed digits prove less than named columns do.
_CALENDAR_YEARS = (1000, 2300)
_PACKED_YEARS = (1600, 2200)
_PACKED_RANGE = (1e5, 1e14)  # From the 6 digits of YYYYMM to the 14 of YYYYMMDDhhmmss.
_YEAR_DIGITS = 4
_FIELDS_WITH_SECONDS = 5  # After the year. Only seconds may have a fraction.


def clock_from_calendar(
    year: Values,
    month: Values,
    day: Values | int = 1,
    hour: Values | int = 0,
    minute: Values | int = 0,
    second: Values | int = 0,
) -> Clock | None:
    """The times given by these columns, or None if a complete row is no date."""
    first_year, last_year = _CALENDAR_YEARS
    is_valid = (year >= first_year) & (year <= last_year) & (year % 1 == 0)
    is_valid &= (month >= 1) & (month <= 12) & (month % 1 == 0)
    is_valid &= (day >= 1) & (day <= 31)
    is_valid &= (hour <= 24) & (minute < 60) & (second < 61)
    is_complete = np.isfinite(year + month + day + hour + minute + second)
    if not is_valid.any() or (is_complete & ~is_valid).any():
        return None

    months_since_1970 = np.where(is_valid, (year - 1970) * 12 + month - 1, 0).astype("int64")
    first_days = months_since_1970.astype("datetime64[M]").astype("datetime64[D]").astype(float)
    days = np.where(is_valid, first_days + day - 1, np.nan)
    return clock_from_parts(days * DAY + hour * HOUR + minute * MINUTE, second + np.zeros(len(days)))


def clock_from_digits(values: Values, may_be_months: bool) -> Clock | None:
    """Numbers as YYYYMMDD, with hh, hhmm or hhmmss after it, or as YYYYMM if `may_be_months`. None unless all are."""
    known = values[np.isfinite(values)]
    smallest, largest = _PACKED_RANGE
    if not len(known) or known.min() < smallest or known.max() > largest:
        return None
    field_count, odd_digit = divmod(len(str(int(known[0]))) - _YEAR_DIGITS, 2)
    if odd_digit or (field_count == 1 and not may_be_months):
        return None
    if field_count < _FIELDS_WITH_SECONDS and (known % 1).any():
        return None

    year, rest = np.divmod(values, 100.0**field_count)
    first_year, last_year = _PACKED_YEARS
    if np.nanmin(year) < first_year or np.nanmax(year) > last_year:
        return None
    middle_fields = [rest // 100**fields_after % 100 for fields_after in range(field_count - 1, 0, -1)]
    fields = [*middle_fields, rest % 100]  # The last keeps any fraction.
    return clock_from_calendar(year, *fields)
