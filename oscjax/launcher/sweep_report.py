"""The one report of a whole sweep: its tables, its printed summary and its figure."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from oscjax import sweeps
from oscjax.core.experiment import Report
from oscjax.core.figures import figure, plain
from oscjax.core.formatting import counted
from oscjax.launcher import text_tables
from oscjax.launcher.values import as_cell, to_text

SEED = "seed"  # The setting over which the runs are summarised.
_QUANTILES = {"median": 0.5, "q25": 0.25, "q75": 0.75}
_MAX_ROWS_SHOWN = 30  # Of the printed table, and the lines of the figure.
_MAX_METRICS_SHOWN = 4  # In the printed table, so that it fits a terminal.
_MIN_RATIO_FOR_LOG_AXIS = 20  # Of the largest value to the smallest.

Table = dict[str, np.ndarray]


class Outcome(NamedTuple):
    """One run: its row in the grid, its single numbers and words, and why it failed, which is empty if it did not."""

    row: int
    metrics: dict[str, Any]
    failure: str


class Best(NamedTuple):
    """The run with the lowest `score` in the metric `objective`, and the bytes of its models' files."""

    row: int
    score: float
    objective: str
    files: dict[str, np.ndarray]


class _Runs(NamedTuple):
    """Columns with a row for each run: its settings, its metrics that are numbers, and whether it failed."""

    settings: Table
    metrics: Table
    diverged: np.ndarray


def sweep_report(points: Sequence[sweeps.Point], outcomes: Sequence[Outcome], best: Best | None) -> Report:
    """The report of a sweep, from the outcome of each of its `points`."""
    settings = {name: sweeps.column([as_cell(point[name]) for point in points]) for name in points[0]}
    metrics = {}
    for name in dict.fromkeys(name for outcome in outcomes for name in outcome.metrics):
        heading = f"{name}.metric" if name in (*settings, "diverged", "failure") else name
        metrics[heading] = sweeps.column([outcome.metrics.get(name) for outcome in outcomes])
    failures = [outcome.failure for outcome in outcomes]
    diverged = np.array([bool(failure) for failure in failures])
    runs = _Runs(settings, {name: column for name, column in metrics.items() if _is_numeric(column)}, diverged)
    summary = _over_seeds(runs)
    main = best.objective if best and best.objective in runs.metrics else next(iter(runs.metrics), None)

    lines = [f"{counted(len(points), 'run')}, {diverged.sum()} diverged.", *_printed(runs, summary, main)]
    if diverged.any() and not diverged.all():
        first = int(diverged.argmax())
        lines.append(f"The first to fail: {_named(points[first])}. {failures[first]}")
    totals: dict[str, Any] = {"runs": len(points), "diverged": diverged.sum()}
    if best:
        totals["best"] = points[best.row] | outcomes[best.row].metrics
        lines.append(f"Best: {_named(points[best.row])}, with {best.objective} {best.score:.3g}.")
    return Report(
        summary="\n".join(lines),
        metrics=totals,
        tables={"sweep": settings | metrics | {"diverged": diverged, "failure": failures}, "summary": summary},
        figures={"sweep": functools.partial(_draw, runs, summary, main)} if main else {},
        models={name: content.tobytes() for name, content in best.files.items()} if best else {},
        failure=f"Every run failed. The first: {failures[0]}" if diverged.all() else None,
    )


def _is_numeric(column: np.ndarray) -> bool:
    return column.dtype.kind in "iuf"


def _named(point: sweeps.Point) -> str:
    return ", ".join(f"{name}={to_text(value)}" for name, value in point.items())


def _other_than_seed(runs: _Runs) -> list[str]:
    return [name for name in runs.settings if name != SEED]


def _over_seeds(runs: _Runs) -> Table:
    """A row for each combination of the settings other than `seed`: quartiles of the runs that did not diverge."""
    import pandas as pd

    names = _other_than_seed(runs)
    keys = [pd.Series(runs.settings[name], name=name) for name in names]
    grouping = keys or [pd.Series(np.zeros(len(runs.diverged)))]  # With seeds alone, all runs form one row.
    counts = pd.Series(runs.diverged).groupby(grouping, sort=False).agg(["size", "sum"])

    table = {name: counts.index.get_level_values(name).to_numpy() for name in names}
    table["runs"] = counts["size"].to_numpy()
    table["diverged"] = counts["sum"].to_numpy()
    for name, values in runs.metrics.items():
        groups = pd.Series(np.where(runs.diverged, np.nan, values)).groupby(grouping, sort=False)
        for label, fraction in _QUANTILES.items():
            table[f"{name}.{label}"] = groups.quantile(fraction).reindex(counts.index).to_numpy()
    return table


def _printed(runs: _Runs, summary: Table, main: str | None) -> list[str]:
    """The main metric and the first few others, with counts and quartiles only where a row has several runs."""
    has_seeds = summary["runs"].max() > 1
    counts = ["runs", "diverged"] if has_seeds else ["diverged"]
    columns = {name: summary[name] for name in (*_other_than_seed(runs), *counts)}
    metrics = [main, *(name for name in runs.metrics if name != main)] if main else []
    for name in metrics[:_MAX_METRICS_SHOWN]:
        if not has_seeds:
            columns[name] = summary[f"{name}.median"]
            continue
        for label in _QUANTILES if name == main else ["median"]:
            columns[f"{name}.{label}"] = summary[f"{name}.{label}"]

    lines = text_tables.as_text({name: list(column[:_MAX_ROWS_SHOWN]) for name, column in columns.items()})
    if len(summary["runs"]) > _MAX_ROWS_SHOWN:
        lines.append("The rest is in summary.csv.")
    return lines


def _draw(runs: _Runs, summary: Table, metric: str) -> Any:
    """The metric against the setting with the most values: every run, and a median line for each other combination."""
    page, (panel,) = figure(size=(7, 4.4))
    names = sorted(_other_than_seed(runs), key=lambda name: -len(set(runs.settings[name])))
    along = names[0] if names else SEED
    sound = ~runs.diverged
    values = runs.metrics[metric][sound]
    panel.plot(_positions(runs.settings[along])[sound], values, ".", color="0.6", markersize=4, label="one run")
    if names:
        _draw_quartiles(panel, summary, metric, along, names[1:])

    if _suits_log_axis(runs.settings[along]):
        panel.set_xscale("log")
    if _suits_log_axis(values):
        panel.set_yscale("log")
    title = f"{counted(len(sound), 'run')}, {runs.diverged.sum()} diverged"
    panel.set(xlabel=plain(along), ylabel=plain(metric), title=title)
    panel.legend(fontsize="small", frameon=False)
    return page


def _draw_quartiles(panel: Any, summary: Mapping[str, np.ndarray], metric: str, along: str, others: list[str]) -> None:
    """A line through the medians with a band between the quartiles, for each combination of the `others`."""
    row_count = len(summary["runs"])
    labels = np.array([", ".join(f"{name}={summary[name][row]}" for name in others) for row in range(row_count)])
    for label in list(dict.fromkeys(labels))[:_MAX_ROWS_SHOWN]:
        rows = np.flatnonzero(labels == label)
        if _is_numeric(summary[along]):
            rows = rows[np.argsort(summary[along][rows])]
        x = _positions(summary[along][rows])
        median, lower, upper = (summary[f"{metric}.{quantile}"][rows] for quantile in _QUANTILES)
        (line,) = panel.plot(x, median, "o-", markersize=4, label=plain(label or "median and quartiles"))
        panel.fill_between(x, lower, upper, color=line.get_color(), alpha=0.2, linewidth=0)


def _positions(column: np.ndarray) -> np.ndarray:
    """A setting's values as Matplotlib places them: numbers as they are, and text as categories."""
    return column if _is_numeric(column) else np.array([plain(text) for text in column])


def _suits_log_axis(values: np.ndarray) -> bool:
    return _is_numeric(values) and values.size > 0 and 0 < _MIN_RATIO_FOR_LOG_AXIS * values.min() < values.max()
