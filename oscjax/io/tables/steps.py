"""The step between samples, as a header states it: "DT= 0.01 SEC", "Sample rate: 2 kHz", or 1e-4 under "Increment"."""

import math
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from oscjax.io.tables.body import Step
from oscjax.io.tables.cells import TEXT, tidy
from oscjax.io.tables.clocks import DAY, HOUR, MINUTE
from oscjax.io.tables.numerals import parse_numbers, proved_decimal_mark
from oscjax.io.tables.rows import MAX_HEADER_LINES, UNIT_SEPARATOR, DelimitedLines

_MAX_LINE_LENGTH = 2000  # Of a line, only so much is searched.
_MAX_SETTINGS_BESIDE = 30  # Lines, beside the data or below them.
_MAX_QUOTED = 60

# In these, a space stands for any separator of words, or none.
_SAMPLING = r"(?:sampl(?:e|es|ing)|scan|frame|acquisition|data|logging|recording)"
_RATE = rf"{_SAMPLING} (?:rate|freq(?:uency)?)|sampled at|samples per second|f s|s rate|fps|abtast(?:rate|frequenz)"
_STEP = rf"{_SAMPLING} (?:interval|period|step)|time (?:step|interval|increment)|delta t|δ t|d t|t s|abtastintervall"
_STEP_IN_SECONDS = r"(?:wf )?increment|delta x|[xt] inc(?:r|rement)?|h resolution"  # Of oscilloscopes and LabVIEW.
_START = r"start(?: time)?|(?-i:X0)|t0|x (?:org|origin|zero)"
_OPENS_CELL = r"(?<![^\W_] )"  # So that a heart rate is no rate, and a cold start no start.


def _words(pattern: str) -> str:
    return pattern.replace(" ", r"[ _.-]?")


_KEY = (
    rf"(?<![^\W_])(?:(?P<rate>{_words(_RATE)}|{_OPENS_CELL}rate)"
    rf"|(?P<step>{_words(_STEP)}|{_OPENS_CELL}interval)"
    rf"|{_OPENS_CELL}(?P<seconds>{_words(_STEP_IN_SECONDS)})"
    rf"|{_OPENS_CELL}(?P<start>{_words(_START)}))"
    r"(?: ?[(\[](?P<bracketed>[^)\]]{1,20})[)\]]|(?:_| in | ?/ ?| )(?P<suffix>[kM]?Hz|[munμ]?s|sec|seconds))?"
    r"(?![^\W_])"
)
_KEY_ALONE = re.compile(_KEY, re.IGNORECASE)
_KEY_AND_GAP = re.compile(rf"""{_KEY}(?P<gap>(?: of| is)?[\s:=,;|"']+)(?:CH\d:)?(?=[-+]?[.,]?\d)""", re.IGNORECASE)
_VALUE = (
    r"(?P<number>[-+]?(?:\d+(?:[{marks}]\d+)*\.?|[{marks}]\d+)(?:[eEdD][-+]?\d+)?)"
    r"(?P<gap>[\s,;|\"']*)"
)
_UNIT = re.compile(r"[(\[]?(?P<unit>samples? per sec\w*|[^\s,;|\"'()\[\]{}=]*)[)\]]?(?P<is_key>(?<=:)|\s*[=:])?", re.I)
_COUNT_AND_STEP = re.compile(r"\s*\d+\s+(\S+)\s+NPTS,? *DT\b.*")  # PEER's older records name their values afterwards.

_PREFIXES = {"": 1.0, "p": 1e-12, "n": 1e-9, "u": 1e-6, "μ": 1e-6, "m": 1e-3, "k": 1e3, "K": 1e3, "M": 1e6, "G": 1e9}
_PER_SECOND = re.compile(r"([mkKMG]?)(?i:hz|sps|fps|(?:1|s|sa|samples?|scans|frames|pts)?(?:/| per )s(?:ec(?:ond)?)?)")
_SECONDS = re.compile(r"([pnuμm]?)(?:s|secs?|seconds?)")
_SECONDS_IN = {"millisecond": 1e-3, "microsecond": 1e-6, "min": MINUTE, "minute": MINUTE, "h": HOUR, "hour": HOUR}
_SECONDS_IN |= {"day": DAY}


class _Statement(NamedTuple):
    """A value in a header. `key` is a group of `_KEY`."""

    key: str
    value: float
    unit: str
    text: str


def header_steps(source: DelimitedLines, lines: range, decimal_mark: str | None) -> tuple[Step, ...]:
    """The different steps that are stated above the data on `lines`, to the left of their first rows, or below."""
    header = range(max(0, lines.start - MAX_HEADER_LINES), lines.start)
    texts = [source.lines[index] for index in header]
    texts += [text for index in header for text in _settings_in_columns(source, index, lines)]
    first_rows = source.lines[lines.start : lines.start + _MAX_SETTINGS_BESIDE]
    texts += [" = ".join(row[:2]) for row in source.split(first_rows) if row and _KEY_ALONE.fullmatch(tidy(row[0]))]
    texts += source.lines[lines.stop : lines.stop + _MAX_SETTINGS_BESIDE]
    mark = decimal_mark or proved_decimal_mark(source.row(lines[-1])) or "."
    return stated_steps(texts, mark)


def stated_steps(texts: Iterable[str], decimal_mark: str = ".") -> tuple[Step, ...]:
    """The different steps that these lines state.

    >>> [(step.size, step.unit) for step in stated_steps(["Heart rate: 60", "Sample rate (kHz);2,5"])]
    [(0.0004, 's')]
    """
    statements = [statement for text in texts for statement in _statements(text, decimal_mark)]
    starts = [_in_seconds(statement) for statement in statements if statement.key == "start"]
    start = next((value for value in starts if math.isfinite(value)), 0.0)
    steps: list[Step] = []
    for statement in statements:
        size = _step_size(statement)
        if 0 < size < math.inf and not any(step.agrees_with(size) for step in steps):
            has_unit = statement.unit or statement.key != "step"
            steps.append(Step(size, start, "s" if has_unit else "", f"the file's {statement.text!r}"))
    return tuple(steps)


def _settings_in_columns(source: DelimitedLines, index: int, data: range) -> Iterator[str]:
    """As "name = value", the settings whose names are on this line and whose values are on the next."""
    if not _KEY_ALONE.search(source.lines[index][:_MAX_LINE_LENGTH]):
        return
    values = source.row(index + 1)
    later_rows = [source.row(later) for later in (*data[1:2], data[-1])] if index + 1 in data else []
    for position, (name, value) in enumerate(zip(source.row(index), values, strict=False)):
        is_column_of_data = any(row[position : position + 1] not in ([], [""], [value]) for row in later_rows)
        if _KEY_ALONE.fullmatch(tidy(name)) and not is_column_of_data:
            yield f"{name} = {value}"


def _statements(line: str, decimal_mark: str) -> Iterator[_Statement]:
    """A key may have a value for each channel, and each is a statement."""
    line = tidy(line[:_MAX_LINE_LENGTH].replace(UNIT_SEPARATOR, "\t"))
    if named_afterwards := _COUNT_AND_STEP.fullmatch(line):
        line = f"DT = {named_afterwards[1]} s"
    for key in _KEY_AND_GAP.finditer(line):
        commas_part_cells = key["gap"].rstrip().endswith(",")
        value_pattern = re.compile(_VALUE.format(marks="." if commas_part_cells else ".,"))
        values: list[re.Match[str]] = []
        end = key.end()
        while value := value_pattern.match(line, end):
            if values and not values[-1]["gap"]:  # The parts of a date, as in 2024-03-19.
                break
            values.append(value)
            end = value.end()
        if not values:
            continue
        unit = _unit_at(line, end, values[-1]["gap"])
        text = " ".join(f"{line[key.start() : values[-1].end('number')]} {unit}".split())[:_MAX_QUOTED]
        kind = next(name for name in ("rate", "step", "seconds", "start") if key[name])
        numbers = np.array([value["number"] for value in values], TEXT)
        for number in parse_numbers(numbers, decimal_mark, with_units=False).values:
            yield _Statement(kind, float(number), unit or key["bracketed"] or key["suffix"] or "", text)


def _unit_at(line: str, start: int, gap: str) -> str:
    """The word after a value, unless it is the name of another setting. In another cell only a known unit counts."""
    word = _UNIT.match(line, start)
    assert word is not None  # It may be empty.
    unit = word["unit"].rstrip(".")
    is_known = math.isfinite(_seconds_in(unit)) or _PER_SECOND.fullmatch(unit)
    is_next_setting = gap and word["is_key"] is not None
    return "" if is_next_setting or (gap.strip(" ") and not is_known) else unit


def _seconds_in(unit: str) -> float:
    """NaN if `unit` is no unit of time."""
    unit = unit.lower()
    if seconds := _SECONDS.fullmatch(unit):
        return _PREFIXES[seconds[1]]
    return _SECONDS_IN.get(unit.removesuffix("s"), math.nan)


def _in_seconds(statement: _Statement) -> float:
    return statement.value * (_seconds_in(statement.unit) if statement.unit else 1.0)


def _step_size(statement: _Statement) -> float:
    """NaN if it states none. The unit counts for more than the key, since a "sample rate" may be 10 ms."""
    if statement.key == "start" or not statement.value > 0:
        return math.nan
    if per_second := _PER_SECOND.fullmatch(statement.unit):
        return 1 / (statement.value * _PREFIXES[per_second[1]])
    if statement.key == "rate" and statement.unit in ("", "k", "K", "M", "G"):
        return 1 / (statement.value * _PREFIXES[statement.unit])
    return _in_seconds(statement)
