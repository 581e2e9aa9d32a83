"""`--sweep`: running an experiment for every point of a grid, and keeping what its reports say."""

import dataclasses
import functools
import math
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from oscjax import sweeps
from oscjax.core import precision
from oscjax.core.errors import ConvergenceError
from oscjax.core.experiment import Report
from oscjax.core.progress import in_runs
from oscjax.io.archive import save
from oscjax.launcher.catalog import Experiment
from oscjax.launcher.flags import Flag
from oscjax.launcher.grids import Grid
from oscjax.launcher.history import Journal
from oscjax.launcher.metrics import flattened
from oscjax.launcher.sweep_report import Best, Outcome, sweep_report

# What a checkpoint keeps of a sweep, as plain data: the fields of each run's `Outcome` under "outcomes", and those of
# the `Best` so far under "best".
Tally = dict[str, Any]


@dataclasses.dataclass(frozen=True)
class _Sweep:
    """An experiment, the `values` of its settings that are not swept, and the `points` of those that are."""

    experiment: Experiment
    values: Mapping[str, Any]
    points: Sequence[sweeps.Point]

    def settings_of(self, point: Mapping[str, Any]) -> Any:
        """One run's `Settings`. An entry such as `params.k` is set after the whole of `params`."""
        merged = dict(self.values)
        for name in sorted(point):
            setting, dot, entry = name.partition(".")
            if dot:
                merged[setting] = {**(merged[setting] or {}), entry: point[name]}
            else:
                merged[setting] = point[name]
        return self.experiment.settings(**merged)


def prepare(
    experiment: Experiment, known: Mapping[str, Flag], values: Mapping[str, Any], grid: Grid
) -> Callable[[Journal | None], Report]:
    """Checks every run's settings, and returns the function that carries out the sweep."""
    sweep = _Sweep(experiment, values, sweeps.points_of(grid))
    for point in sweep.points:
        sweep.settings_of(point)
    vmapped = [name for name in grid if known[name.partition(".")[0]].vmap]
    return functools.partial(_carry_out, sweep, vmapped)


def _carry_out(sweep: _Sweep, vmapped: Sequence[str], journal: Journal | None) -> Report:
    refusals: list[ValueError] = []

    def run(**point: Any) -> Any:
        """Settings that one run refuses must not cost the others their results. If all refuse, the input is bad."""
        try:
            return sweep.experiment.run(sweep.settings_of(point))
        except ValueError as error:
            if precision.tracing():
                raise
            refusals.append(error)
            if len(refusals) == len(sweep.points):
                raise refusals[0] from None
            raise ConvergenceError(str(error)) from None

    @functools.cache  # Many groups may have the same reason.
    def explain(message: str) -> None:
        print(message, file=sys.stderr)

    start: Tally = {"outcomes": [], "best": None}
    absorb = functools.partial(_absorb, sweep, journal)
    tally = sweeps.fold(run, sweep.points, absorb, start, sweeps.Options(vmapped, explain))
    if journal is None:  # A host other than the first writes nothing, and after a resume lacks the earlier outcomes.
        return Report()
    outcomes = sorted((Outcome(*fields) for fields in tally["outcomes"]), key=lambda outcome: outcome.row)
    return sweep_report(sweep.points, outcomes, Best(*tally["best"]) if tally["best"] else None)


def _absorb(sweep: _Sweep, journal: Journal | None, tally: Tally, rows: Sequence[int], results: Sequence[Any]) -> Tally:
    """Adds the runs of one chunk to the tally."""
    best_score = Best(*tally["best"]).score if tally["best"] else math.inf
    winner = None
    outcomes = []
    for row, result in zip(rows, results, strict=True):
        report = _report_of(sweep, row, result, journal)
        outcome = _outcome_of(row, report)
        outcomes.append(tuple(outcome))
        score = _score(report, outcome.metrics)
        if score is not None and not outcome.failure and score < best_score:
            best_score = score
            winner = (row, report)

    if winner is not None:
        row, report = winner
        files = {name: _saved(model) for name, model in report.models.items()}
        tally["best"] = tuple(Best(row, best_score, str(report.objective), files))
    tally["outcomes"].extend(outcomes)  # In place, since a copy for each chunk would take quadratic time.
    return tally


def _report_of(sweep: _Sweep, row: int, result: Any, journal: Journal | None) -> Report:
    if isinstance(result, ConvergenceError):
        return Report(failure=str(result))
    point = sweep.points[row]
    with in_runs([point], len(sweep.points)):
        report = sweep.experiment.checked_report(sweep.settings_of(point), result)
        if journal is not None:
            journal.record_report(report.history)
    return report


def _outcome_of(row: int, report: Report) -> Outcome:
    """A run has failed if it says so or its objective is not finite. Without an objective, every number counts."""
    metrics = flattened(report.metrics)
    score = _score(report, metrics)
    numbers = [value for value in metrics.values() if not isinstance(value, str)]
    judged = numbers if score is None else [score]
    not_finite = "" if all(map(math.isfinite, judged)) else "A metric is not finite."
    return Outcome(row, metrics, report.failure or not_finite)


def _score(report: Report, metrics: Mapping[str, Any]) -> float | None:
    """The value of the objective. A run whose report names none, or has no number of that name, cannot be the best."""
    value = metrics.get(report.objective or "")
    return None if isinstance(value, str) else value


def _saved(model: Any) -> np.ndarray:
    """The bytes of a model's file. A checkpoint can keep these even if the model holds code, and cannot be loaded."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.oscjax")
        save(path, model)
        return np.fromfile(path, np.uint8)
