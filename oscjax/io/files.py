"""Writing files so that a crash never leaves half of one."""

import contextlib
import csv
import io
import os
import uuid
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO

_ROWS_AT_ONCE = 1 << 16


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
    import numpy as np

    arrays = [np.atleast_1d(np.asarray(column)) for column in columns.values()]
    with atomic(path) as file:
        text = io.TextIOWrapper(file, "utf-8", newline="")
        writer = csv.writer(text)
        writer.writerow(map(_as_text, columns))
        for first in range(0, max(map(len, arrays), default=0), _ROWS_AT_ONCE):
            parts = [array[first : first + _ROWS_AT_ONCE] for array in arrays]
            cells = [part.tolist() if part.dtype.kind in "biuf" else map(_as_text, part.tolist()) for part in parts]
            writer.writerows(zip(*cells, strict=True))
        text.detach()


def _as_text(cell: Any) -> Any:
    """An apostrophe goes before text that a spreadsheet would run as a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")) else cell
