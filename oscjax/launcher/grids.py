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
from oscjax.sweeps import MAX_RUNS

Grid = dict[str, list[Any]]

_NAME = re.compile(r"[\s;]*([\w.]+)\s*=")
_VALUE = re.compile(r"""\s*(?:"((?:""|[^"])*)"|'(.*?)'|([^,;]*?))\s*(,|;|\Z)""", re.DOTALL)


def parse(text: str, known: Mapping[str, Flag]) -> Grid:
    """Each swept setting's values."""
    grid: Grid = {}
    at = 0
    while text[at:].strip("; \n"):
        if not (start := _NAME.match(text, at)):
            raise ValueError(f"--sweep: expected name=value,value at {text[at:].strip()!r}. Quote values with , or ;")
        name, at, separator = start[1], start.end(), ","
        if name in grid:
            raise ValueError(f"--sweep names {name} twice.")
        flag, grid[name] = _flag(name, known), []
        while separator == ",":
            match = _VALUE.match(text, at)
            assert match
            word, separator, at = next(part for part in match.groups() if part is not None), match[4], match.end()
            if match[3] == "":
                raise ValueError(f"--sweep: a value of {name} is empty.")
            words = _counted(word) if match[3] else [word.replace('""', '"') if match[1] else word]
            grid[name] += [flag.read(f"sweep: {name}", word) for word in words]
    return grid


def as_text(grid: Grid) -> str:
    """Text that `parse` turns back into `grid`."""

    def words(values: list[Any]) -> str:
        if len(values) > 2 and type(values[0]) is int and values == list(range(values[0], values[0] + len(values))):
            return f"{values[0]}..{values[-1]}"
        texts = ["" if value is None else to_text(value) for value in values]
        return ",".join(map(_quoted, texts))

    return "; ".join(f"{name}={words(values)}" for name, values in grid.items())


def _quoted(text: str) -> str:
    return text if re.fullmatch(r"[\w:+-]+(\.[\w:+-]+)*", text) else '"' + text.replace('"', '""') + '"'


def _flag(name: str, known: Mapping[str, Flag]) -> Flag:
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


def _counted(word: str) -> list[str]:
    if not (ends := re.fullmatch(r"(-?[0-9]+)\.\.(-?[0-9]+)", word)):
        return [word]
    first, last = int(ends[1]), int(ends[2])
    if not 0 <= last - first < MAX_RUNS:
        raise ValueError(f"--sweep: {word} must run upwards, over at most {MAX_RUNS:,} numbers.")
    return [str(number) for number in range(first, last + 1)]
