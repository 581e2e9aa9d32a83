"""The largest tables that are read. A file is held in memory, at some tens of bytes for each cell."""

MAX_GIB = 1
MAX_BYTES = MAX_GIB << 30
MAX_CELLS = 50_000_000
MAX_COLUMNS = 10_000


def require_within_limits(rows: int, columns: int) -> None:
    """Raises `ValueError` for a table that is too large."""
    if columns > MAX_COLUMNS or rows * columns > MAX_CELLS:
        raise ValueError(f"It is past the limit of {MAX_COLUMNS:,} columns or {MAX_CELLS:,} cells.")
