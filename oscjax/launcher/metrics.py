"""A report's metrics as plain data, and as the columns of a table."""

import math
import numbers
from collections.abc import Mapping
from typing import Any

_MAX_LIST_COLUMNS = 8  # A longer list is a series rather than a few metrics, and gets no columns.


def as_plain(value: Any) -> Any:
    """`value` as JSON can hold it: arrays as lists, and null for a number that is not finite."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(name): as_plain(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [as_plain(item) for item in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if value is None or isinstance(value, int | str) else str(value)


def flattened(metrics: Mapping[Any, Any], prefix: str = "") -> dict[str, Any]:
    """The single numbers and words among `metrics`. Those in dicts and short lists get names like `modes.1.decay`."""
    found: dict[str, Any] = {}
    for name, value in metrics.items():
        if hasattr(value, "tolist") and getattr(value, "size", 1) <= _MAX_LIST_COLUMNS:
            value = value.tolist()
        if isinstance(value, list | tuple) and len(value) <= _MAX_LIST_COLUMNS:
            value = dict(enumerate(value, start=1))
        if isinstance(value, Mapping):
            found |= flattened(value, f"{prefix}{name}.")
        elif isinstance(value, numbers.Real | str):
            found[f"{prefix}{name}"] = value
    return found
