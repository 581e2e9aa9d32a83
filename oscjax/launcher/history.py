"""The curves of a run or sweep: collected as its loops go, kept across a resume, and written to `history.csv`."""

import collections
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from oscjax.core.progress import History, current_runs
from oscjax.io.archive import load, save
from oscjax.io.files import write_csv
from oscjax.launcher.values import as_cell

# The rows of one training, over all the runs of a sweep. The file is written anew as the run goes, and this many take
# about a second. Longer histories are thinned evenly.
MAX_ROWS = 250_000
_MIN_ROWS = 2  # The first and the last step. A sweep with no room for these keeps no history.
TRAINING = "training"  # The column that names a curve. Those before it are a sweep's settings.
STEP = "step"
_REPORT = "report"  # The key of a report's history, where a loop's has the key of its checkpoint.

Settings = tuple[tuple[str, Any], ...]  # The swept settings that tell one run from the others, as numbers and text.


class Curve(NamedTuple):
    """The rows of one training in one run."""

    settings: Settings
    training: str
    columns: dict[str, np.ndarray]


class Journal:
    """Every curve so far.

    Args:
        path: Where `publish` writes the curves as one long table.
        store: Where `checkpoint` keeps them for a resumed run, and where those of an earlier process are read from.
        listener: Is also given the curves whenever they are published.
    """

    def __init__(self, path: Path, store: Path, listener: Callable[[Sequence[Curve]], None] | None = None) -> None:
        self.path = path
        self.store = store
        self.listener = listener
        self.runs: dict[Settings, dict[str, Curve]] = _stored_runs(store)
        self.is_published = not self.runs
        self.unsaved_keys: set[str] = set()

    def record(self, key: str, training: str, histories: Sequence[History]) -> None:
        """Takes the rows so far of the loop with this `key`: one history for each of the runs under way, or none."""
        runs = current_runs()
        max_rows = MAX_ROWS // runs.total
        if not histories or max_rows < _MIN_ROWS:
            return
        for point, history in zip(runs.settings, histories, strict=True):
            if not history:  # A loop may not know its columns before its first row.
                continue
            settings = _settings_of(point)
            columns = _thinned(_checked(history, training), max_rows)
            self.runs.setdefault(settings, {})[key] = Curve(settings, training, columns)
            self.is_published = False
            self.unsaved_keys.add(key)

    def record_report(self, history: History | Callable[[], History] | None) -> None:
        """Takes a report's history, if it has one, in place of what the loops of the run under way recorded."""
        if history is None:
            return
        columns = dict(history() if callable(history) else history)
        names = columns.pop(TRAINING, None)
        self.runs.pop(_settings_of(current_runs().settings[0]), None)
        if names is None:
            self.record(_REPORT, TRAINING, [columns])
            return
        names = np.asarray(names).astype(str)
        for name in dict.fromkeys(names.tolist()):
            rows = {label: np.asarray(column)[names == name] for label, column in columns.items()}
            self.record(f"{_REPORT}-{name}", name, [rows])

    def curves(self) -> Iterator[Curve]:
        """Every curve, run by run. A name that a run uses again gets a number, as in `adam`, `adam-2`."""
        for curves in self.runs.values():
            uses: collections.Counter[str] = collections.Counter()
            for curve in curves.values():
                uses[curve.training] += 1
                count = uses[curve.training]
                yield curve if count == 1 else curve._replace(training=f"{curve.training}-{count}")

    def publish(self) -> None:
        """Writes the table, if it has changed."""
        if self.is_published:
            return
        curves = list(self.curves())
        write_csv(self.path, long_table(curves))
        if self.listener is not None:
            self.listener(curves)
        self.is_published = True

    def checkpoint(self, key: str) -> None:
        """Keeps the curves that a resumed run would not meet again, once the loop `key` has saved its state.

        Those come from the stages that it skips. The loop's own curve follows from its state.
        """
        if any(unsaved.startswith((f"{key}-", _REPORT)) for unsaved in self.unsaved_keys):
            save(self.store, _packed(self.runs))
            self.unsaved_keys.clear()


def long_table(curves: Sequence[Curve]) -> dict[str, np.ndarray]:
    """One row for each step of each curve: the run's settings, the training's name, and the curves' columns."""
    lengths = [len(curve.columns[STEP]) for curve in curves]
    columns = _concatenated([curve.columns for curve in curves])
    settings = [dict(curve.settings) for curve in curves]
    table = {}
    for name in dict.fromkeys(name for run in settings for name in run):
        heading = f"{name}.setting" if name in columns or name == TRAINING else name
        table[heading] = np.repeat(np.array([run.get(name, "") for run in settings], object), lengths)
    table[TRAINING] = np.repeat(np.array([curve.training for curve in curves]), lengths)
    return table | columns


def _settings_of(point: Mapping[str, Any]) -> Settings:
    return tuple((name, as_cell(value)) for name, value in point.items())


def _checked(history: History, training: str) -> dict[str, np.ndarray]:
    """A copy of `history` in NumPy, with the steps first."""
    columns = {str(name): np.array(column) for name, column in history.items()}
    shapes = {column.shape for column in columns.values()}
    are_numbers = all(column.dtype.kind in "biuf" for column in columns.values())
    if STEP not in columns or len(shapes) != 1 or columns[STEP].ndim != 1 or not are_numbers:
        raise ValueError(f"The history of {training} must be columns of numbers, of one length, one named {STEP!r}.")
    return {STEP: columns[STEP]} | columns


def _thinned(columns: dict[str, np.ndarray], max_rows: int) -> dict[str, np.ndarray]:
    """At most `max_rows` evenly spaced rows, the first and the last among them."""
    count = len(columns[STEP])
    if count <= max_rows:
        return columns
    rows = np.linspace(0, count - 1, max_rows).round().astype(int)
    return {name: column[rows] for name, column in columns.items()}


def _concatenated(tables: Sequence[Mapping[str, np.ndarray]]) -> dict[str, np.ndarray]:
    """The rows of all `tables`, with NaN where one lacks a column."""
    joined = {}
    for name in dict.fromkeys(name for table in tables for name in table):
        parts = [table[name] if name in table else np.full(len(table[STEP]), np.nan) for table in tables]
        joined[name] = np.concatenate(parts)
    return joined


def _packed(runs: Mapping[Settings, Mapping[str, Curve]]) -> dict[str, Any]:
    """The curves as a few long arrays and an index, since a saved file has one member for each array."""
    keyed = [(key, curve) for curves in runs.values() for key, curve in curves.items()]
    index = [
        (key, curve.settings, curve.training, list(curve.columns), len(curve.columns[STEP])) for key, curve in keyed
    ]
    return {"index": index, "columns": _concatenated([curve.columns for _, curve in keyed])}


def _stored_runs(store: Path) -> dict[Settings, dict[str, Curve]]:
    """The inverse of `_packed`, from its file."""
    if not store.exists():
        return {}
    try:
        packed = load(store)
    except ValueError as error:
        print(f"{error} The history will lack the parts of the run that are not repeated.", file=sys.stderr)
        return {}
    runs: dict[Settings, dict[str, Curve]] = {}
    start = 0
    for key, settings, training, names, length in packed["index"]:
        columns = {name: packed["columns"][name][start : start + length] for name in names}
        runs.setdefault(settings, {})[key] = Curve(settings, training, columns)
        start += length
    return runs
