"""The text of `--sweep`: `name=value,value; name=value,...`.

A value that holds `,` or `;` goes in quotes, where `""` stands for `"`. `0..7` stands for those whole numbers, and
`params.k` names one entry of a setting that is a dict.
"""

import re
import typing
from collections.abc import Mapping
from typing import Any

from oscjax.core.checks import nearest
from oscjax.launcher.flags import Flag
from oscjax.launcher.values import options_of, to_text

Grid = dict[str, list[Any]]

_NAME = re.compile(r"[\s;]*(?P<name>[\w.]+)\s*=")
_VALUE = re.compile(
    r"""\s* (?: "(?P<double_quoted> (?:""|[^"])* )" | '(?P<single_quoted> .*? )' | (?P<bare> [^,;]*? ) )
        \s* (?P<separator> , | ; | \Z )""",
    re.DOTALL | re.VERBOSE,
)
_COUNT = re.compile(r"(?P<first>-?[0-9]+)\.\.(?P<last>-?[0-9]+)")
_NEEDS_NO_QUOTES = re.compile(r"[\w:+-]+(\.[\w:+-]+)*")


def parse(text: str, known: Mapping[str, Flag]) -> Grid:
    """Each swept setting's values."""
    grid: Grid = {}
    for name, words in _words_by_name(text).items():
        flag = _flag_of(name, known)
        grid[name] = [flag.read(f"sweep: {name}", word) for word in words]
    return grid


def names_in(text: str) -> list[str]:
    """The swept settings."""
    return list(_words_by_name(text))


def _words_by_name(text: str) -> dict[str, list[str]]:
    words: dict[str, list[str]] = {}
    position = 0
    while text[position:].strip("; \n"):
        start = _NAME.match(text, position)
        if start is None:
            rest = text[position:].strip()
            raise ValueError(f"--sweep: expected name=value,value at {rest!r}. Quote values with , or ;")
        name = start["name"]
        if name in words:
            raise ValueError(f"--sweep names {name} twice.")
        words[name], position = _words_from(text, start.end(), name)
    return words


def _words_from(text: str, position: int, name: str) -> tuple[list[str], int]:
    """The text of each value of the setting `name`, and the position after the last one."""
    words = []
    while True:
        match = _VALUE.match(text, position)
        assert match  # A bare value may be empty, so something always matches.
        if match["double_quoted"] is not None:
            words.append(match["double_quoted"].replace('""', '"'))
        elif match["single_quoted"] is not None:
            words.append(match["single_quoted"])
        elif match["bare"]:
            words += _counted_out(match["bare"])
        else:
            raise ValueError(f"--sweep: a value of {name} is empty.")
        position = match.end()
        if match["separator"] != ",":
            return words, position


def _counted_out(word: str) -> list[str]:
    """The numbers that a word such as `0..7` stands for. Any other word stands for itself."""
    from oscjax.sweeps import MAX_RUNS  # Only a sweep need wait for that package.

    count = _COUNT.fullmatch(word)
    if count is None:
        return [word]
    first = int(count["first"])
    last = int(count["last"])
    if not 0 <= last - first < MAX_RUNS:
        raise ValueError(f"--sweep: {word} must run upwards, over at most {MAX_RUNS:,} numbers.")
    return [str(number) for number in range(first, last + 1)]


def _flag_of(name: str, known: Mapping[str, Flag]) -> Flag:
    """The flag that reads the values of a setting, or of one entry such as `params.k`."""
    setting, dot, _ = name.partition(".")
    if setting not in known:
        raise ValueError(f"--sweep: there is no setting {setting!r}. {nearest(setting, known)}")
    flag = known[setting]
    if not dot:
        return flag
    for kind in options_of(flag.kind):
        if typing.get_origin(kind) is dict:
            return Flag(typing.get_args(kind)[1], None, flag.help, flag.vmap)
    raise ValueError(f"--sweep: {setting} has no named entries, so there is no {name}.")


def as_text(grid: Grid) -> str:
    """Text that `parse` turns back into `grid`."""
    return "; ".join(f"{name}={_values_as_text(values)}" for name, values in grid.items())


def _values_as_text(values: list[Any]) -> str:
    first = values[0]
    if len(values) > 2 and type(first) is int and values == list(range(first, first + len(values))):
        return f"{first}..{values[-1]}"
    return ",".join(_quoted("" if value is None else to_text(value)) for value in values)


def _quoted(text: str) -> str:
    if _NEEDS_NO_QUOTES.fullmatch(text):
        return text
    doubled = text.replace('"', '""')
    return f'"{doubled}"'
