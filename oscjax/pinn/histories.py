"""The history of a training that is made of several: windows, optimisers or attempts."""

from collections.abc import Mapping, Sequence

import numpy as np

from oscjax.core.arrays import AnyArray, namespace

Row = dict[str, float]


def as_columns(rows: Sequence[Row]) -> dict[str, np.ndarray]:
    """Rows as a history. One that lacks a column has NaN there."""
    names = dict.fromkeys(["step", *(name for row in rows for name in row)])
    return {name: np.array([row.get(name, np.nan) for row in rows]) for name in names}


def concatenated(histories: Sequence[Mapping[str, AnyArray]]) -> dict[str, AnyArray]:
    """Histories with the same columns, one after another, with their steps counted through."""
    xp = namespace(*(column for history in histories for column in history.values()))
    columns = {name: xp.concatenate([history[name] for history in histories]) for name in histories[0]}
    steps = [histories[0]["step"]]
    for history in histories[1:]:
        steps.append(steps[-1][-1] + history["step"])
    return columns | {"step": xp.concatenate(steps)}
