"""A NumPy file as a table."""

from pathlib import Path

import numpy as np

from oscjax.io.tables.body import TableBody, has_series_in_rows
from oscjax.io.tables.cells import TEXT
from oscjax.io.tables.limits import require_within_limits
from oscjax.io.tables.vectors import Cells

_REAL_KINDS = "biuf"  # NumPy's codes for booleans, integers and floats.
_TEXT_KINDS = "MU"  # Dates and strings, which are read as the cells of a text file are.


def read_array(path: Path, rows: slice) -> TableBody:
    """Some rows of a vector, a matrix, or a vector of records whose fields name the columns."""
    array = np.load(path, mmap_mode="r", allow_pickle=False)
    names = list(array.dtype.names or ())
    max_axes = 1 if names else 2
    if not array.size or not 1 <= array.ndim <= max_axes:
        raise ValueError(f"Its array has the shape {array.shape}, but a table has rows and columns.")

    if names:
        require_within_limits(len(array), len(names))
        columns = [array[name] for name in names]
    else:
        matrix = array.reshape(len(array), -1)
        if has_series_in_rows(*matrix.shape):
            matrix = matrix.T
        require_within_limits(*matrix.shape)
        columns = list(matrix.T)
        names = [""] * len(columns)

    if any(column.ndim > 1 or column.dtype.kind not in _REAL_KINDS + _TEXT_KINDS for column in columns):
        raise ValueError(f"Its array holds {array.dtype}, not real numbers or dates.")
    row_numbers = np.arange(1, len(columns[0]) + 1)
    return TableBody(names, [_as_cells(column[rows]) for column in columns], row_numbers[rows])


def _as_cells(column: Cells) -> Cells:
    if column.dtype.kind in _TEXT_KINDS:
        return column.astype(str).astype(TEXT)
    return np.array(column, float)
