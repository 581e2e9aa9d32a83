"""`--sweep`: an experiment's runs as one report."""

import functools
import math
import numbers
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from oscjax import sweeps
from oscjax.core import precision
from oscjax.core.errors import ConvergenceError
from oscjax.core.experiment import Report
from oscjax.core.figures import figure, plain
from oscjax.launcher.catalog import Experiment
from oscjax.launcher.flags import Flag
from oscjax.launcher.grids import Grid
from oscjax.launcher.values import to_text

_SHOWN = 30  # Rows of the printed table, and lines of the figure.
_METRICS = 4  # In the printed table.


def prepare(
    experiment: Experiment, known: Mapping[str, Flag], values: Mapping[str, Any], grid: Grid
) -> Callable[[], Report]:
    """Checks every run's settings, and returns the function that carries out the sweep."""

    def settings_of(point: Mapping[str, Any]) -> Any:
        merged = dict(values)
        for name, value in sorted(point.items(), key=lambda item: item[0]):
            setting, dot, entry = name.partition(".")
            merged[setting] = {**(merged[setting] or {}), entry: value} if dot else value
        return experiment.settings(**merged)

    points = sweeps.points_of(grid)
    for point in points:
        settings_of(point)

    refusals: list[ValueError] = []

    def run(**point: Any) -> Any:
        try:
            return experiment.run(settings_of(point))
        except ValueError as error:  # Settings that one run refuses must not cost the others their results.
            if precision.tracing():
                raise
            refusals.append(error)
            if len(refusals) == len(points):
                raise refusals[0] from None
            raise ConvergenceError(str(error)) from None

    def absorb(state: dict[str, Any], rows: Sequence[int], results: Sequence[Any]) -> dict[str, Any]:
        for row, result in zip(rows, results, strict=True):
            failed = isinstance(result, ConvergenceError)
            report = Report(failure=str(result)) if failed else experiment.report(settings_of(points[row]), result)
            metrics = _scalars(report.metrics)
            score = metrics.get(report.objective or "", 0.0)
            watched = [score] if report.objective else [x for x in metrics.values() if not isinstance(x, str)]
            failure = report.failure or ("" if all(map(math.isfinite, watched)) else "A metric is not finite.")
            state["rows"].append((row, metrics, failure))
            if not failure and report.objective and (state["best"] is None or score < state["best"]["score"]):
                state["best"] = {"row": row, "score": score, "objective": report.objective, "models": report.models}
        return state

    def carry_out() -> Report:
        vmapped = [name for name in grid if known[name.partition(".")[0]].vmap]
        start: dict[str, Any] = {"rows": [], "best": None}
        state = sweeps.fold(run, points, vmapped, absorb, start)
        return _report(points, sorted(state["rows"]), state["best"])

    return carry_out


def _scalars(metrics: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """The single numbers and words among `metrics`. Those in dicts and short lists get names like `modes.1.decay`."""
    found: dict[str, Any] = {}
    for name, value in metrics.items():
        value = value.tolist() if hasattr(value, "tolist") and np.size(value) <= 8 else value
        if isinstance(value, list | tuple) and len(value) <= 8:
            value = dict(enumerate(value, start=1))
        if isinstance(value, Mapping):
            found |= _scalars(value, f"{prefix}{name}.")
        elif isinstance(value, numbers.Real | str):
            found[f"{prefix}{name}"] = value
    return found


def _report(points: Sequence[sweeps.Point], rows: Sequence[Any], best: dict[str, Any] | None) -> Report:
    _, metrics, failures = zip(*rows, strict=True)
    settings = {name: sweeps.column([_cell(point[name]) for point in points]) for name in points[0]}
    names = dict.fromkeys(name for row in metrics for name in row)
    columns = {f"{n}.metric" if n in settings else n: sweeps.column([row.get(n) for row in metrics]) for n in names}
    diverged = np.array([bool(failure) for failure in failures])
    numeric = {name: values for name, values in columns.items() if values.dtype.kind in "iuf"}
    spread = _over_seeds(settings, numeric, diverged)
    shown = best["objective"] if best and best["objective"] in numeric else next(iter(numeric), None)
    others = [name for name in settings if name != "seed"]
    lines = [f"{len(points)} runs, {diverged.sum()} diverged.", *_printed(spread, others, shown, list(numeric))]
    if diverged.any() and not diverged.all():
        first = int(diverged.argmax())
        lines.append(f"The first to fail: {_named(points[first])}. {failures[first]}")
    found: dict[str, Any] = {"runs": len(points), "diverged": diverged.sum()}
    if best:
        found["best"] = points[best["row"]] | metrics[best["row"]]
        lines.append(f"Best: {_named(points[best['row']])}, with {best['objective']} {best['score']:.3g}.")
    return Report(
        summary="\n".join(lines),
        metrics=found,
        tables={"sweep": settings | columns | {"diverged": diverged, "failure": failures}, "summary": spread},
        figures={"sweep": functools.partial(_draw, settings, numeric[shown], diverged, spread, shown)} if shown else {},
        models=best["models"] if best else {},
        failure=f"Every run failed. The first: {failures[0]}" if diverged.all() else None,
    )


def _named(point: sweeps.Point) -> str:
    return ", ".join(f"{name}={to_text(value)}" for name, value in point.items())


def _cell(value: Any) -> Any:
    return value if isinstance(value, numbers.Real) and not isinstance(value, bool) else to_text(value)


def _over_seeds(
    settings: Mapping[str, np.ndarray], metrics: Mapping[str, np.ndarray], diverged: np.ndarray
) -> dict[str, np.ndarray]:
    """A row for each combination of the settings other than `seed`: quartiles of the runs that did not diverge."""
    import pandas as pd

    keys = [pd.Series(values, name=name) for name, values in settings.items() if name != "seed"]
    by = keys or [pd.Series(np.zeros(len(diverged)))]
    counts = pd.Series(diverged).groupby(by, sort=False).agg(["size", "sum"])
    table = {str(key.name): counts.index.get_level_values(key.name).to_numpy() for key in keys}
    table |= {"runs": counts["size"].to_numpy(), "diverged": counts["sum"].to_numpy()}
    for name, values in metrics.items():
        groups = pd.Series(np.where(diverged, np.nan, values)).groupby(by, sort=False)
        for label, fraction in (("median", 0.5), ("q25", 0.25), ("q75", 0.75)):
            table[f"{name}.{label}"] = groups.quantile(fraction).reindex(counts.index).to_numpy()
    return table


def _printed(
    spread: Mapping[str, np.ndarray], settings: Sequence[str], main: str | None, metrics: Sequence[str]
) -> list[str]:
    """The main metric and the first few others, with counts and quartiles only where a row has several runs."""
    several = spread["runs"].max() > 1
    columns = {name: spread[name] for name in (*settings, *["runs"] * int(several), "diverged")}
    for name in list(dict.fromkeys([main, *metrics]))[:_METRICS] if main else []:
        parts = ("median", "q25", "q75") if several and name == main else ("median",)
        columns |= {f"{name}.{part}" if several else str(name): spread[f"{name}.{part}"] for part in parts}
    cells = [
        [name, *(f"{x:.6g}" if isinstance(x, float) else str(x) for x in column[:_SHOWN])]
        for name, column in columns.items()
    ]
    widths = [max(map(len, column)) for column in cells]
    lines = ["  ".join(map(str.rjust, row, widths)) for row in zip(*cells, strict=True)]
    return lines + ["The rest is in summary.csv."] * (len(spread["runs"]) > _SHOWN)


def _draw(
    settings: Mapping[str, np.ndarray],
    values: np.ndarray,
    diverged: np.ndarray,
    spread: Mapping[str, np.ndarray],
    metric: str,
) -> Any:
    """The metric against the setting with the most values: every run, and a median line for each other combination."""
    page, (panel,) = figure(size=(7, 4.4))
    others = sorted((name for name in settings if name != "seed"), key=lambda name: -len(set(settings[name])))
    along = others[0] if others else "seed"

    def places(column: np.ndarray) -> np.ndarray:
        return column if settings[along].dtype.kind in "iuf" else np.array([plain(text) for text in column])

    panel.plot(places(settings[along])[~diverged], values[~diverged], ".", color="0.6", markersize=4, label="one run")
    labels = np.array([", ".join(f"{n}={spread[n][row]}" for n in others[1:]) for row in range(len(spread["runs"]))])
    for label in list(dict.fromkeys(labels))[:_SHOWN] if others else []:
        rows = np.flatnonzero(labels == label)
        if settings[along].dtype.kind in "iuf":
            rows = rows[np.argsort(spread[along][rows])]
        x, (median, low, high) = (
            places(spread[along][rows]),
            (spread[f"{metric}.{q}"][rows] for q in ("median", "q25", "q75")),
        )
        (line,) = panel.plot(x, median, "o-", markersize=4, label=plain(label or "median and quartiles"))
        panel.fill_between(x, low, high, color=line.get_color(), alpha=0.2, linewidth=0)
    for scale, data in ((panel.set_xscale, settings[along]), (panel.set_yscale, values[~diverged])):
        if data.dtype.kind in "iuf" and data.size and 0 < 20 * data.min() < data.max():
            scale("log")
    panel.set(xlabel=plain(along), ylabel=plain(metric), title=f"{len(values)} runs, {diverged.sum()} diverged")
    panel.legend(fontsize="small", frameon=False)
    return page
