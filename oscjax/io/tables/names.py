"""What a column's name says: its unit, and whether it holds times, counts the rows, or is another's error bar."""

import re
from typing import NamedTuple

from oscjax.io.tables.cells import tidy

SECONDS = r"[munμ]?s|m?secs?|(milli|micro|nano)?seconds?"
TIME_UNIT = re.compile(
    rf"{SECONDS}|min|minutes?|h|hrs?|hours?|d|days?|yr|years?"
    r"|ts"  # A logger's unit for its time stamps.
    r"|[hmsdy]+([-:/.][hmsdy]+)+",  # A format, such as hh:mm:ss.
    re.IGNORECASE,
)
OTHER_UNIT = re.compile(
    r"[pnuμmckMG]?(m|g|V|A|N|Pa|Hz|W|J|K|T|Ω|rad|bar|[lL])(/.*|\^?[23])?|°.?|%"
    r"|(?i:deg\w*|volts?|counts?|pp[mb]|rpm|db|a\.?u\.?|units?|mag|met(er|re)s?|amp(ere)?s?|sequence)"
)
_NAME_WITH_UNIT = re.compile(
    r"(.*?\S)\s*(?:"
    r"[(\[{]([^()\[\]{}]*)[)\]}]"  # Time (s)
    r"| / (\S+)"  # Time / s
    r"| in (\S{1,4})"  # Time in s
    r"|/(s|ms|us|μs|ns|min|h|d)"  # t/s, but not x/L
    r")"
)
_TIME_WORD = re.compile(
    r"(date|time|zeit)(time|stamp|stempel)?|t|ts|temps|tiempo|tempo|tijd|tid|czas|uhrzeit|heure|hora|datum|fecha|[mhb]?jd"
    r"|epoch|elapsed|utc|year|yr|jahr|month|monat|week|day|days|hours?|minutes?|seconds?|secs?|millis|micros"
    r"|время|时间|時間|時刻|日期|日付|시간"
)
_TIME_OF_LABVIEW = "X_Value"
_COUNTER_WORD = re.compile(
    r"|#|n|i|id|idx|index|nr|no|num|number|row|record|sample|samples|frame|point|scan|unnamed: 0"
)
_TRIAL_WORD = re.compile(
    r"trial|run|recording|take|shot|sweep|session|segment|experiment|test|rep|repeat|repetition|replicate"
    r"|subject|specimen|versuch|messung|essai"
)
TRIAL_TITLE = re.compile(rf"\W{{0,20}}(?:{_TRIAL_WORD.pattern})[ #:=_]{{0,4}}(?P<label>\d+)\W*", re.IGNORECASE)
_SOURCE_WORD = re.compile(r"sensor|channel|device|node|probe|marker|particle|track|id")
_ERROR_BY_WORD = re.compile(
    r"(?P<before>.*?)[ _.]*(err|errs|errors?|sigma|σ|unc|uncertainty|std|stdev|stddev|stderr|sd|fehler)"
    r"(?P<after>[ _.].*)?"
)
_ERROR_BY_PREFIX = re.compile(r"(?:d(?=y$)|e_|δ|u_)(?P<owner>.+)")
_CAMEL_CASE_BOUNDARY = re.compile(r"(?<=[a-z])(?=[A-Z])")


class NameAndUnit(NamedTuple):
    name: str
    unit: str


def split_unit(name: str) -> NameAndUnit:
    """A column's name without its unit, and the unit.

    >>> [tuple(split_unit(name)) for name in ("Time (s)", "Winkel φ / rad", "y")]
    [('Time', 's'), ('Winkel φ', 'rad'), ('y', '')]
    """
    match = _NAME_WITH_UNIT.fullmatch(name)
    if not match:
        return NameAndUnit(name, "")
    bare_name, *unit_by_form = match.groups("")  # Only the form that matched has any text.
    return NameAndUnit(bare_name, "".join(unit_by_form))


def unit_of(name: str) -> str:
    """The unit in a column's name, which a label may follow, or "".

    >>> unit_of("Angle, Ch 1+2 (rad) Run #1")
    'rad'
    """
    known = [text for text in re.findall(r"\(([^()]+)\)", name) if OTHER_UNIT.fullmatch(text) or text == "s"]
    return split_unit(name).unit or "".join(known[-1:])


def folded(name: str) -> str:
    """`name` as it is compared: without case or separators."""
    return re.sub(r"[\s_]+", "", tidy(name).casefold())


def name_words(name: str) -> list[str]:
    """The words of a name, without its unit, in lower case."""
    spaced = _CAMEL_CASE_BOUNDARY.sub(" ", split_unit(name).name)
    return re.findall(r"[^\W_]+", spaced.lower())


def names_time(name: str) -> bool:
    """Whether a column of this name is likely to hold times. T (K) and T_room are temperatures."""
    unit = split_unit(name).unit
    if re.fullmatch(SECONDS, unit or name) or name == _TIME_OF_LABVIEW:
        return True
    if unit and OTHER_UNIT.fullmatch(unit):
        return False
    words = name_parts(name)
    if name.startswith("T") and words[0] == "t" and len(words) > 1:
        return False
    return any(_TIME_WORD.fullmatch(word) for word in words)


def names_only_time(name: str) -> bool:
    """Whether a name leaves no doubt of that. T may be a temperature, and a column in seconds a period or a delay."""
    has_time_word = any(_TIME_WORD.fullmatch(word) for word in name_words(name))
    return names_time(name) and has_time_word and name not in ("T", "Ts")


def names_measurement(name: str) -> bool:
    """Whether a name shows a quantity other than time: by its unit, or as a temperature."""
    is_temperature = any(word in ("temp", "temperature", "temperatur") for word in name_words(name))
    return is_temperature or bool(OTHER_UNIT.fullmatch(split_unit(name).unit))


def names_trial(name: str) -> bool:
    """Whether a column of this name is likely to say which trial a row belongs to, as "Run no." does."""
    words = [word for word in name_words(name) if not _COUNTER_WORD.fullmatch(word) and word not in ("name", "label")]
    return len(words) == 1 and bool(_TRIAL_WORD.fullmatch(words[0]))


def names_source(name: str) -> bool:
    """Whether a column of this name may say which sensor a row comes from."""
    words = name_words(name)
    return bool(words) and all(_SOURCE_WORD.fullmatch(word) or word == "name" for word in words)


def name_parts(name: str) -> list[str]:
    """The runs of letters and of digits in a name without its unit: t and 2 for t2 (s)."""
    return re.findall(r"[^\W\d_]+|\d+", " ".join(name_words(name)))


def names_counter(name: str) -> bool:
    """Whether a column of this name is likely to number the rows."""
    return all(_COUNTER_WORD.fullmatch(word) for word in name_words(name))


def error_owner(name: str) -> str | None:
    """For the name of an error bar, the `owner_key` of its column, or "" if it does not say. None for other names.

    >>> [error_owner(name) for name in ("magerr", "dy", "sigma", "y")]
    ['mag', 'y', '', None]
    """
    bare_name = split_unit(name).name.casefold()
    if match := _ERROR_BY_WORD.fullmatch(bare_name):
        return folded(match["before"] + (match["after"] or ""))
    if match := _ERROR_BY_PREFIX.fullmatch(bare_name):
        return folded(match["owner"])
    return None


def owner_key(name: str) -> str:
    """A column's name as that of its error bar would hold it."""
    return folded(split_unit(name).name)
