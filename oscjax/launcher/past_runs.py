"""Reading run folders back: each run's flags, metrics and curves."""

import csv
import re
from pathlib import Path
from typing import Any, NamedTuple

from oscjax.launcher import flags, folder, grids
from oscjax.launcher.metrics import flattened

_FORMULA_GUARDS = ("'=", "'+", "'-", "'@")  # How `write_csv` keeps a spreadsheet from running a user's text.


class PastRun(NamedTuple):
    """One run, on its own or in a sweep. `status` is "done", "failed" or "unfinished"."""

    folder: str
    flags: dict[str, str]
    metrics: dict[str, Any]
    status: str


class PastCurve(NamedTuple):
    """One training of one run.

    Attributes:
        label: The folder, and the run's swept settings other than its seed.
        training: The training's name.
        values: For each column of the history, the steps at which it is finite and its values there.
    """

    label: str
    training: str
    values: dict[str, tuple[Any, Any]]


def read_runs(path: Path, name: str) -> list[PastRun]:
    """The run in a folder, or all those of a finished sweep. `name` is what to call the folder."""
    if not (path / folder.FLAGS).is_file():
        raise ValueError(f"{path} is not a run folder: it has no {folder.FLAGS}.")
    pairs = [line.removeprefix("--").partition("=") for line in flags.lines_of(path / folder.FLAGS)]
    given = {flag: text for flag, _, text in pairs}
    record = folder.read_record(path)
    if record is None:
        return [PastRun(name, given, {}, "unfinished")]
    if "sweep" not in given:
        status = "failed" if record.get("failure") else "done"
        return [PastRun(name, given, flattened(record.get("metrics", {})), status)]

    settings = grids.names_in(given.pop("sweep"))
    runs = []
    for row in _rows(_table_of(path, "sweep")):
        swept = {setting: _as_in_flag(row.pop(setting)) for setting in settings}
        status = "failed" if row.pop("failure") else "done"
        del row["diverged"]
        runs.append(PastRun(name, given | swept, {metric: _parsed(cell) for metric, cell in row.items()}, status))
    return runs


def read_curves(path: Path, name: str) -> list[PastCurve]:
    """The curves in a folder's history, if it has one. `name` is what to call the folder."""
    import numpy as np
    import pandas as pd

    history = _table_of(path, "history")
    if not history.is_file():
        return []
    table = pd.read_csv(history, dtype=str, keep_default_na=False, encoding="utf-8")
    headings = list(table.columns)
    if not {"training", "step"} <= set(headings):
        raise ValueError(f"{history} is not a history: it lacks the column training or step.")
    settings = headings[: headings.index("training")]
    columns = headings[headings.index("step") + 1 :]
    numbers = table[["step", *columns]].apply(pd.to_numeric, errors="coerce").astype(float)

    curves = []
    for (*cells, training), rows in numbers.groupby([table[key] for key in (*settings, "training")], sort=False):
        swept = [f"{key}={_unguarded(cell)}" for key, cell in zip(settings, cells, strict=True) if key != "seed"]
        values = {}
        for column in columns:
            finite = rows[np.isfinite(rows[column])]
            if len(finite):
                values[_unguarded(column)] = (finite["step"].to_numpy(), finite[column].to_numpy())
        curves.append(PastCurve(", ".join([name, *swept]), _unguarded(training), values))
    return curves


def _table_of(path: Path, stem: str) -> Path:
    """The file of one of a run's tables, which has a number added if the folder held one of that name before."""
    record = folder.read_record(path) or {}
    names = [name for name in record.get("files", ()) if re.fullmatch(rf"{stem}(-[0-9]+)?\.csv", name)]
    return path / (names[0] if names else f"{stem}.csv")


def _rows(path: Path) -> list[dict[str, str]]:
    with open(path, encoding="utf-8", newline="") as file:
        return [{_unguarded(key): _unguarded(cell) for key, cell in row.items()} for row in csv.DictReader(file)]


def _unguarded(cell: str) -> str:
    return cell[1:] if cell.startswith(_FORMULA_GUARDS) else cell


def _as_in_flag(cell: str) -> str:
    """A swept setting as flags.txt would give it, where 2.0 is written 2."""
    return cell.removesuffix(".0") if isinstance(_parsed(cell), float) else cell


def _parsed(cell: str) -> int | float | str:
    """A cell's number, or else its text."""
    try:
        return int(cell) if cell.removeprefix("-").isdecimal() else float(cell)
    except ValueError:
        return cell
