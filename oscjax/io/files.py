"""Writing files so that a crash never leaves half of one."""

import contextlib
import csv
import io
import os
import uuid
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

if TYPE_CHECKING:
    import numpy as np

_ROWS_AT_ONCE = 1 << 16  # Bounds the memory that the rows take as Python objects.
_FORMULA_INITIALS = ("=", "+", "-", "@")


@contextlib.contextmanager
def atomic(path: Path) -> Iterator[BinaryIO]:
    """A binary file that takes the place of `path` once the block has ended and the bytes are on disk."""
    target = path.resolve()
    partial = target.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with open(partial, "xb") as file:
            if target.exists():
                partial.chmod(target.stat().st_mode)
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), str(path)) from error
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()


def write_csv(path: Path, columns: Mapping[str, Any]) -> None:
    """Writes named columns of equal length as UTF-8, with numbers in full and text that spreadsheets keep as text."""
    import numpy as np  # Here, since the launcher's help needs this module and not NumPy.

    arrays = [np.atleast_1d(np.asarray(column)) for column in columns.values()]
    row_count = max(map(len, arrays), default=0)
    with atomic(path) as file:
        text = io.TextIOWrapper(file, "utf-8", newline="")
        writer = csv.writer(text)
        writer.writerow(map(_kept_as_text, columns))
        for first in range(0, row_count, _ROWS_AT_ONCE):
            cells = [_cells(array[first : first + _ROWS_AT_ONCE]) for array in arrays]
            writer.writerows(zip(*cells, strict=True))
        text.detach()  # Flushes it, and leaves the file open for `atomic`.


def _cells(column: "np.ndarray") -> list[object]:
    holds_real_numbers = column.dtype.kind in "biuf"
    return column.tolist() if holds_real_numbers else [_kept_as_text(cell) for cell in column.tolist()]


def _kept_as_text(cell: object) -> object:
    """An apostrophe goes before text that a spreadsheet would run as a formula."""
    if isinstance(cell, str) and cell.lstrip().startswith(_FORMULA_INITIALS):
        return f"'{cell}"
    return cell
