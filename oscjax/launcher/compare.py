"""Run folders side by side: a table of the flags that differ and the metrics, and their curves overlaid.

    oscjax compare runs/adam runs/soap
    oscjax compare runs/* --metrics=error --curves=loss,error --format=latex

A sweep counts as all its runs. A run that is still going has curves but no metrics.
"""

import dataclasses
import functools
import itertools
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

from oscjax.core.checks import require_choice
from oscjax.core.experiment import Report, setting
from oscjax.core.figures import figure, plain
from oscjax.launcher import text_tables
from oscjax.launcher.past_runs import PastCurve, PastRun, read_curves, read_runs

POSITIONAL = "runs"

_FORMATS = {"text": text_tables.as_text, "markdown": text_tables.as_markdown, "latex": text_tables.as_latex}
_MAX_ROWS_SHOWN = 200
_MAX_PANELS = 12
_PANELS_IN_A_ROW = 3
_MAX_LEGEND_ENTRIES = 20  # As many as there are colours to tell apart.
_LINE_STYLES = ("-", "--", ":", "-.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    runs: tuple[Path, ...] = setting(help="The run folders, which may also follow the word compare.")
    metrics: tuple[str, ...] = setting((), "The metrics for the table; by default all.")
    curves: tuple[str, ...] = setting((), f"The columns of history.csv to draw; by default the first {_MAX_PANELS}.")
    format: Literal["text", "markdown", "latex"] = setting("text", "How to print the table.")


def run(settings: Settings) -> tuple[list[PastRun], list[PastCurve]]:
    folders = list(dict.fromkeys(settings.runs))
    if not folders:
        raise ValueError("Name the run folders: oscjax compare RUN...")
    runs = []
    curves = []
    for folder, name in zip(folders, _short_names(folders), strict=True):
        runs += read_runs(folder, name)
        curves += read_curves(folder, name)
    return runs, curves


def report(settings: Settings, result: tuple[list[PastRun], list[PastCurve]]) -> Report:
    runs, curves = result
    table = _table(runs, settings.metrics)
    lines = _FORMATS[settings.format]({name: column[:_MAX_ROWS_SHOWN] for name, column in table.items()})
    if len(runs) > _MAX_ROWS_SHOWN:
        lines += ["", "The rest is in compare.csv."]
    drawn = _chosen("curve", settings.curves, [name for curve in curves for name in curve.values])[:_MAX_PANELS]
    return Report(
        summary="\n".join(lines),
        metrics={"runs": len(runs), "curves": len(curves)},
        tables={"compare": functools.partial(_as_objects, table)},
        figures={"compare": functools.partial(_draw, curves, drawn)} if drawn else {},
    )


def _short_names(folders: Sequence[Path]) -> list[str]:
    """The folders' names, with as many of their parents' as it takes to tell them apart."""
    parts = [folder.resolve().parts for folder in folders]
    for depth in range(1, max(map(len, parts))):
        names = ["/".join(own[-depth:]) for own in parts]
        if len(set(names)) == len(names):
            return names
    return [str(folder) for folder in folders]


def _chosen(what: str, wanted: Sequence[str], present: Sequence[str]) -> list[str]:
    distinct = list(dict.fromkeys(present))
    for name in wanted:
        require_choice(what, name, distinct)
    return list(wanted) or distinct


def _table(runs: Sequence[PastRun], metrics: Sequence[str]) -> dict[str, list[Any]]:
    """A row for each run: its folder, the flags that are not the same in all, its metrics and its status."""
    table: dict[str, list[Any]] = {"folder": [run.folder for run in runs]}
    for name in dict.fromkeys(name for run in runs for name in run.flags):
        texts = [run.flags.get(name, "") for run in runs]
        if len(set(texts)) > 1:
            table[f"{name}.flag" if name in table else name] = texts
    for name in _chosen("metric", metrics, [name for run in runs for name in run.metrics]):
        table[f"{name}.metric" if name in table else name] = [run.metrics.get(name, "") for run in runs]
    if any(run.status != "done" for run in runs):
        table["run status"] = [run.status for run in runs]
    return table


def _as_objects(table: dict[str, list[Any]]) -> dict[str, Any]:
    """Columns that keep numbers as numbers where they also have text or blanks."""
    import numpy as np

    return {name: np.array(column, object) for name, column in table.items()}


def _draw(curves: Sequence[PastCurve], columns: Sequence[str]) -> Any:
    """A panel for each column. Runs that differ only in their seed share a colour, and trainings differ in style."""
    from matplotlib import colormaps, lines

    across = min(len(columns), _PANELS_IN_A_ROW)
    page, panels = figure(math.ceil(len(columns) / across), across, size=(6.4, 4.4) if across == 1 else (5.2, 3.8))
    labels = list(dict.fromkeys(curve.label for curve in curves))
    trainings = list(dict.fromkeys(curve.training for curve in curves))
    palette = colormaps["tab10" if len(labels) <= colormaps["tab10"].N else "tab20"]
    colours = {label: palette(index % palette.N) for index, label in enumerate(labels)}
    styles: dict[str, Any] = dict(zip(trainings, itertools.cycle(_LINE_STYLES)))

    for panel, column in zip(panels, columns, strict=False):
        shown = [curve for curve in curves if column in curve.values]
        for curve in shown:
            steps, values = curve.values[column]
            panel.plot(steps, values, color=colours[curve.label], linestyle=styles[curve.training], linewidth=1)
        every_value = [curve.values[column][1] for curve in shown]
        if all(values.min() >= 0 for values in every_value) and any(values.max() > 0 for values in every_value):
            panel.set_yscale("log", nonpositive="mask")
        panel.set(xlabel="step", ylabel=plain(column))
    for unused in panels[len(columns) :]:
        unused.remove()

    entries = [lines.Line2D([], [], color=colours[label], label=plain(label)) for label in labels[:_MAX_LEGEND_ENTRIES]]
    if 1 < len(trainings) <= len(_LINE_STYLES):
        entries += [lines.Line2D([], [], color="0.3", linestyle=styles[name], label=plain(name)) for name in trainings]
    page.legend(handles=entries, loc="outside lower center", ncols=min(across + 1, 3), fontsize="small", frameon=False)
    return page
