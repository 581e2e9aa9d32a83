"""A NumPy file or a sound file as a table."""

import dataclasses
import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from oscjax.io.tables.body import Step, TableBody, has_series_in_rows
from oscjax.io.tables.cells import TEXT
from oscjax.io.tables.limits import require_within_limits
from oscjax.io.tables.vectors import Cells

NUMBER_KINDS = "biufc"  # NumPy's codes for booleans, integers, floats and complex numbers.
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

    if any(column.ndim > 1 or column.dtype.kind not in NUMBER_KINDS + _TEXT_KINDS for column in columns):
        raise ValueError(f"Its array holds {array.dtype}, not numbers or dates.")
    return table_of_vectors(names, columns, rows)


def read_sound(path: Path, rows: slice) -> TableBody:
    """Some samples of a WAV file, with a column for each channel. Integers become fractions of full scale."""
    from scipy.io import wavfile  # Here, since SciPy is slow to import.

    try:
        with warnings.catch_warnings(action="ignore"):  # It warns of each chunk of notes that it skips.
            rate, samples = wavfile.read(path)
    except Exception as error:  # A damaged file fails in whatever way its bytes lead to.
        raise ValueError(f"It cannot be read as a WAV file: {str(error).rstrip('.')}.") from error
    if not samples.size or rate <= 0:
        raise ValueError("It holds no sound.")
    channels = samples.reshape(len(samples), -1)
    require_within_limits(*channels[rows].shape)

    names = ["left", "right"] if channels.shape[1] == 2 else [f"channel {n + 1}" for n in range(channels.shape[1])]
    step = Step(1 / rate, rows.start / rate, "s", f"the file's rate of {rate} Hz")
    body = table_of_vectors(names, list(channels.T), rows, (step,))
    if samples.dtype.kind == "f":
        return body
    full_scale = 2.0 ** (8 * samples.dtype.itemsize - 1)
    silence = full_scale if samples.dtype.kind == "u" else 0.0
    return dataclasses.replace(body, cells=[(cells - silence) / full_scale for cells in body.cells])


def table_of_vectors(
    names: Sequence[str], vectors: Sequence[np.ndarray], rows: slice, steps: tuple[Step, ...] = ()
) -> TableBody:
    """Some rows of vectors of one length. A complex vector gives two columns, for its real and its imaginary part."""
    columns: list[tuple[str, np.ndarray]] = []
    for name, vector in zip(names, vectors, strict=True):
        if vector.dtype.kind == "c":
            columns += [(f"{name} real".strip(), vector.real), (f"{name} imag".strip(), vector.imag)]
        else:
            columns.append((name, vector))
    row_numbers = np.arange(*rows.indices(len(vectors[0]))) + 1
    if not len(row_numbers):
        raise ValueError(f"It has only {len(vectors[0]):,} rows, so none for --lines.")
    cells = [_as_cells(vector[rows]) for _, vector in columns]
    return TableBody([name for name, _ in columns], cells, row_numbers, steps=steps)


def _as_cells(column: Cells) -> Cells:
    if column.dtype.kind in _TEXT_KINDS:
        return column.astype(str).astype(TEXT)
    return np.array(column, float)
