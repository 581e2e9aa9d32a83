"""The outputs of many runs as columns."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np

from oscjax.core.arrays import PyTree
from oscjax.core.keys import is_key
from oscjax.sweeps.grid import Point

_FLOAT32_ROUNDING = 1e-6  # The relative change that a setting may suffer on its way through a run.

Output = Mapping[str, Any]  # What one run returned. It is empty if the run failed.


def table_of(points: Sequence[Point], outputs: Sequence[Output]) -> dict[str, PyTree]:
    """A column for each setting and each output, and the column `diverged`."""
    table = {name: column([point[name] for point in points]) for name in points[0]}
    for name in dict.fromkeys(name for output in outputs for name in output):
        values = column([output.get(name) for output in outputs])
        if name == "diverged" or (name in table and not _repeats(values, table[name])):
            raise ValueError(f"run returns {name!r}, which is the name of another column. Give it another name.")
        table.setdefault(name, values)
    table["diverged"] = np.array([_diverged(output) for output in outputs])
    return table


def column(values: Sequence[Any]) -> PyTree:
    """Values of several runs as one array, or one pytree of arrays. None, for a run that failed, becomes NaN."""
    present = [value for value in values if value is not None]
    if _can_be_stacked(present):
        blank = jax.tree.map(lambda leaf: np.full(np.shape(leaf), np.nan), present[0])
        filled = [blank if value is None else value for value in values]
        return jax.tree.map(lambda *rows: np.array(rows), *filled)
    if all(isinstance(value, str) for value in values):
        return np.array(values)
    return np.fromiter(values, object, len(values))


def _can_be_stacked(values: Sequence[Any]) -> bool:
    """Whether `values` are numeric and of one structure and shape. Tuples and lists are kept whole."""
    if len({_structure_and_shapes(value) for value in values}) != 1 or isinstance(values[0], tuple | list):
        return False
    leaves = jax.tree.leaves(values[0])
    return bool(leaves) and all(map(_is_numeric, leaves))


def _is_numeric(leaf: Any) -> bool:
    return not is_key(leaf) and np.asarray(leaf).dtype.kind in "biufc"


def _structure_and_shapes(value: PyTree) -> tuple[Any, ...]:
    leaves, structure = jax.tree.flatten(value)
    return structure, tuple((np.shape(leaf), isinstance(leaf, str)) for leaf in leaves)


def _repeats(output: np.ndarray, setting: np.ndarray) -> bool:
    """Whether an output only repeats a setting, perhaps in float32."""
    if output.dtype.kind != "f" or output.shape != setting.shape:
        return np.array_equal(output, setting)
    close = np.isclose(output, setting, rtol=_FLOAT32_ROUNDING, atol=0)
    return bool(np.all(close | np.isnan(output)))


def _diverged(output: Output) -> bool:
    if not output or not np.all(output.get("converged", True)):
        return True
    return not all(map(_is_sound, jax.tree.leaves(dict(output), is_leaf=_is_result)))


def _is_result(value: object) -> bool:
    """Whether `value` is a verb's result. That says itself whether it converged, and may hold NaN as padding."""
    return callable(value) and hasattr(value, "converged")


def _is_sound(value: Any) -> bool:
    if _is_result(value):
        return bool(np.all(value.converged))
    return not _is_numeric(value) or bool(np.isfinite(value).all())
