"""From each setting's values to the list of runs."""

import itertools
import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from oscjax.core.keys import is_key

MAX_RUNS = 1_000_000  # Every run's settings and results are Python objects in memory.

Point = dict[str, Any]  # One run's swept settings.


def points_of(grid: Mapping[str, Iterable[Any]]) -> list[Point]:
    """Every combination of the values in `grid`. The last setting varies fastest."""
    if not isinstance(grid, Mapping):
        raise ValueError(f'The grid must be a dict such as {{"seed": range(8)}}, not a {type(grid).__name__}.')
    axes = {name: _values_of(name, values) for name, values in grid.items()}
    count = math.prod(map(len, axes.values())) if axes else 0
    if not 1 <= count <= MAX_RUNS:
        raise ValueError(f"A sweep has from 1 to {MAX_RUNS:,} runs, but this one has {'more' if count else 'none'}.")
    return [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]


def groups_of(points: Sequence[Point], rows: Sequence[int], varying: Collection[str]) -> list[list[int]]:
    """Divides `rows` of `points` into the groups within which only the settings `varying` differ."""
    groups: dict[tuple[int, ...], list[int]] = {}
    for row in rows:
        # Values need not be hashable, but each is one object throughout a grid.
        identities = tuple(id(value) for name, value in points[row].items() if name not in varying)
        groups.setdefault(identities, []).append(row)
    return list(groups.values())


def _values_of(name: str, values: Iterable[Any]) -> list[Any]:
    """One setting's values, with Python numbers for those of NumPy and JAX. An endless iterator is cut short."""
    if isinstance(values, str | Mapping) or not isinstance(values, Iterable):
        raise ValueError(f"The sweep needs a list of values for {name}, not {values!r}.")
    if isinstance(values, jax.Array) and not is_key(values):
        values = np.asarray(values)
    taken = itertools.islice(values, MAX_RUNS + 1)
    return [value.item() if isinstance(value, np.generic) else value for value in taken]
