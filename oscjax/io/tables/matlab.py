"""A MATLAB file as a table: its vectors and matrices of one length are the columns, and a scalar may state the step."""

import collections
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from oscjax.core.checks import nearest
from oscjax.io.tables.arrays import NUMBER_KINDS, table_of_vectors
from oscjax.io.tables.body import TableBody
from oscjax.io.tables.columns import short_list
from oscjax.io.tables.limits import require_within_limits
from oscjax.io.tables.steps import stated_steps

_MIN_SERIES_LENGTH = 8  # A shorter vector, beside a longer one, holds settings.


def read_matlab(path: Path, variable: str | int | None, rows: slice) -> TableBody:
    """Some rows of the arrays that are as long as `variable`, or else of all if their lengths agree."""
    from scipy.io import loadmat  # Here, since SciPy is slow to import.

    try:
        with warnings.catch_warnings(action="ignore"):  # It warns of objects that it cannot read, and skips them.
            contents = loadmat(str(path), appendmat=False, simplify_cells=True)
    except Exception as error:  # A damaged file fails in whatever way its bytes lead to.
        raise ValueError(f"It cannot be read as a MATLAB file: {str(error).rstrip('.')}.") from error
    arrays = dict(_arrays("", contents))
    scalars = {name: array for name, array in arrays.items() if array.ndim == 0 and array.dtype.kind != "c"}
    matrices = {name: _upright(array) for name, array in arrays.items() if 1 <= array.ndim <= 2}
    if not matrices:
        raise ValueError("It holds no vector or matrix of numbers. Save a table or a timeseries as plain arrays.")

    length = _chosen_length(matrices, variable)
    chosen = {name: matrix for name, matrix in matrices.items() if len(matrix) == length}
    require_within_limits(length, sum(matrix.shape[1] for matrix in chosen.values()))
    names = [
        name if matrix.shape[1] == 1 else f"{name} {number}"
        for name, matrix in chosen.items()
        for number in range(1, matrix.shape[1] + 1)
    ]
    steps = stated_steps(f"{name.rpartition('.')[2]} = {float(value)!r}" for name, value in scalars.items())
    return table_of_vectors(names, [column for matrix in chosen.values() for column in matrix.T], rows, steps)


def _arrays(name: str, value: Any) -> Iterator[tuple[str, np.ndarray]]:
    """The arrays of numbers in a variable. Those in structures and cells have names such as runs.2.angle."""
    if isinstance(value, list) or getattr(value, "dtype", None) == np.dtype(object):
        value = {str(number): item for number, item in enumerate(value if isinstance(value, list) else value.flat, 1)}
    if isinstance(value, Mapping):
        for field, item in value.items():
            if not field.startswith("__"):  # SciPy's own entries.
                yield from _arrays(f"{name}.{field}" if name else field, item)
        return
    array = np.asarray(value)
    if array.dtype.kind in NUMBER_KINDS and array.size:
        yield name, array


def _upright(array: np.ndarray) -> np.ndarray:
    """A vector or a matrix with its samples down the columns."""
    matrix = array.reshape(len(array), -1)
    return matrix.T if matrix.shape[1] > len(matrix) else matrix


def _chosen_length(matrices: Mapping[str, np.ndarray], variable: str | int | None) -> int:
    if variable is not None:
        if str(variable) not in matrices:
            raise ValueError(f"There is no variable {variable!r} for --sheet. {nearest(str(variable), matrices)}")
        return len(matrices[str(variable)])
    by_length = collections.defaultdict(list)
    for name, matrix in matrices.items():
        by_length[len(matrix)].append(name)
    lengths = [length for length in by_length if length >= min(_MIN_SERIES_LENGTH, max(by_length))]
    if len(lengths) > 1:
        groups = "; ".join(f"{short_list(by_length[length])} ({length:,})" for length in lengths)
        raise ValueError(f"Its variables have different lengths: {groups}. Name one of the table with --sheet.")
    return lengths[0]
