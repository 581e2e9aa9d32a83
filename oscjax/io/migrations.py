"""Bringing the records of an earlier saved format up to date. See docs/format.md.

To rename a saved class or change its fields, add a step to the newest version in `MIGRATIONS` if that version is not
yet released, and otherwise to a new one. Keep a file of the old version in `tests/saved/`.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np


class SavedRecord(NamedTuple):
    """A record as a file holds it: its class's name, and its fields, which are already read and migrated."""

    kind: str
    fields: dict[str, Any]


Migration = Callable[[SavedRecord], SavedRecord]


def renaming(kind: str | None = None, /, **new_names: str) -> Migration:
    """The step that gives a record the class name `kind`, and its fields `old="new"` names.

    >>> renaming(size="width")(SavedRecord("Layer", {"size": 3, "bias": 0}))
    SavedRecord(kind='Layer', fields={'width': 3, 'bias': 0})
    """

    def rename(record: SavedRecord) -> SavedRecord:
        fields = {new_names.get(name, name): value for name, value in record.fields.items()}
        return SavedRecord(kind or record.kind, fields)

    return rename


def _identified_of_version_2(record: SavedRecord) -> SavedRecord:
    """Version 1 did not keep the equation."""
    return SavedRecord(record.kind, record.fields | {"equation": None})


def _identified_of_version_3(record: SavedRecord) -> SavedRecord:
    """Version 2 had no inputs, and kept nothing for a confidence band."""
    added = {"input_names": (), "holds": (), "dof": np.float64(np.inf), "variances": None}
    return SavedRecord(record.kind, record.fields | added)


def _surrogate_of_version_2(record: SavedRecord) -> SavedRecord:
    """Version 1 did not keep the place of the worst error."""
    kind, fields = renaming(felt="used_params", opening="initial_net")(record)
    return SavedRecord(kind, fields | {"worst_point": None})


def _approximation_of_version_2(record: SavedRecord) -> SavedRecord:
    """Version 1 looked for neither holes nor stand-ins."""
    return SavedRecord(record.kind, record.fields | {"holes": None, "notes": ()})


def _oscillation_in_white_noise(record: SavedRecord) -> SavedRecord:
    """Version 1 always gave the standard errors of white noise, and did not keep the window."""
    never = record.fields["structured"] & False
    return SavedRecord(record.kind, record.fields | {"correlated": never, "heteroscedastic": never, "window": None})


def _oscillation_of_version_3(record: SavedRecord) -> SavedRecord:
    """Version 2 had no error for the damping ratio, ζ = 1 / √(1 + 4 quality²)."""
    stderr = record.fields["stderr"]
    with np.errstate(all="ignore"):
        quality = np.pi * record.fields["frequency"] / record.fields["decay"]
        error = np.nan_to_num(4 * abs(quality) * (1 + 4 * quality**2) ** -1.5 * stderr.quality)
    return SavedRecord(record.kind, record.fields | {"stderr": stderr.replace(damping_ratio=error)})


# For each version after the first: by a record's kind in the version before, the step that brings it to this one.
MIGRATIONS: Mapping[int, Mapping[str, Migration]] = {
    2: {
        "Identified": _identified_of_version_2,
        "Surrogate": _surrogate_of_version_2,
        "Network": _approximation_of_version_2,
        "Polynomial": _approximation_of_version_2,
        "Oscillation": _oscillation_in_white_noise,
    },
    3: {"Identified": _identified_of_version_3, "Oscillation": _oscillation_of_version_3},
}
VERSION = max(MIGRATIONS)


def migrated(record: SavedRecord, version: int) -> SavedRecord:
    """A record from a file of `version`, as the present version has it."""
    for later in range(version + 1, VERSION + 1):
        step = MIGRATIONS[later].get(record.kind)
        if step is not None:
            record = step(record)
    return record
