"""The array unknowns of a solution, which lists their entries one by one as `x[0]`, `x[1]` and so on."""

import itertools
import math
import re
from collections.abc import Sequence
from typing import NamedTuple

from oscjax.core.arrays import AnyArray

_INDEX = re.compile(r"\[(\d+(?:,\d+)*)\]")


class Unknown(NamedTuple):
    """An unknown, and which of a solution's columns hold it. A scalar has the shape ()."""

    name: str
    shape: tuple[int, ...]
    columns: slice


def unknowns_among(names: Sequence[str]) -> list[Unknown]:
    """The unknowns whose entries have these names. The index of an array's last entry gives its shape.

    >>> [(unknown.name, unknown.shape) for unknown in unknowns_among(["x[0]'", "x[1]'", "z'"])]
    [("x'", (2,)), ("z'", ())]
    """
    unknowns = []
    first = 0
    for name, group in itertools.groupby(names, lambda entry: _INDEX.sub("", entry)):
        entries = list(group)
        last = _INDEX.search(entries[-1])
        shape = tuple(int(index) + 1 for index in last[1].split(",")) if last else ()
        columns = slice(first, first + len(entries))
        if last and math.prod(shape) != len(entries):  # Scalars that were merely named like entries.
            unknowns += [Unknown(entry, (), slice(at, at + 1)) for at, entry in enumerate(entries, start=first)]
        else:
            unknowns.append(Unknown(name, shape, columns))
        first = columns.stop
    return unknowns


def by_unknown(names: Sequence[str], values: AnyArray) -> dict[str, AnyArray]:
    """A solution's values, whose entries have these names, as an array for each unknown."""
    columns = values[..., None] if len(names) == 1 else values
    return {
        unknown.name: columns[..., unknown.columns].reshape(columns.shape[:-1] + unknown.shape)
        for unknown in unknowns_among(names)
    }
