"""Evaluate a saved result at the rows of a table.

    oscjax predict --model=result.oscjax --data=points.csv

Writes predictions.csv, with the inputs and the outputs for each row of the table.
"""

import dataclasses
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import oscjax
from oscjax import setting

_ROWS_SHOWN, _COLUMNS_SHOWN = 5, 12


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings(oscjax.TableSettings):
    model: Path = setting(help="A saved result, such as a run's result.oscjax.")
    columns: tuple[str, ...] | None = setting(None, "The column of each input, in the model's order. Default: by name.")
    extrapolate: bool = setting(False, "Answer outside the range that the model learnt, with no known error.")


class Predictions(NamedTuple):
    columns: dict[str, Any]
    incomplete: int
    reading: str


def run(settings: Settings) -> Predictions:
    model = oscjax.load(settings.model)
    if not isinstance(model, oscjax.Result):
        raise ValueError(f"{settings.model} holds a {type(model).__name__}, not a result that can be evaluated.")
    if np.ndim(model.bounds) > 2:
        raise ValueError(f"{settings.model} holds a batch of results from vmap. Save one of them on its own.")
    table = settings.table()
    columns = table.inputs(model.inputs, settings.columns)
    origins = np.full(len(columns), np.nan) if model.origins is None else model.origins
    points = np.array([_counted(column, origin) for column, origin in zip(columns, origins, strict=True)])
    complete = np.isfinite(points).all(axis=0)
    if not complete.any():
        raise ValueError(f"No row has a value for each of {', '.join(model.inputs)}.")

    written = {
        table.names[place]: table.text(place + 1) for column in columns if column.clock for place in column.places
    }
    for name, row in zip(model.inputs, points, strict=True):
        written[f"{name} (s)" if name in written else name] = row
    for name, values in _outputs(model, points[:, complete], settings.extrapolate).items():
        output = written[f"{name} (predicted)" if name in written else name] = np.full(len(table), np.nan)
        output[complete] = values
    taken = ", ".join(f"{name} from {column.name!r}" for name, column in zip(model.inputs, columns, strict=True))
    remarks = [column.remark for column in columns if column.remark]
    if not np.all(getattr(model, "converged", True)):
        remarks.append("This result had not converged when it was saved.")
    return Predictions(written, int((~complete).sum()), " ".join([f"Inputs: {taken}.", *remarks]))


def _outputs(model: "oscjax.Result", points: np.ndarray, extrapolate: bool) -> dict[str, np.ndarray]:
    """Each output at `[inputs, n]` points. A batch of fitted signals has one for each, such as y[0]."""
    try:
        values = model(*points, extrapolate=extrapolate)
    except ValueError as error:
        raise ValueError(str(error).replace("extrapolate=True", "--extrapolate")) from error
    if isinstance(model, oscjax.Oscillation) and values.ndim > 1:
        return {f"{model.output}{list(index)}": values[index] for index in np.ndindex(values.shape[:-1])}
    return dict(zip(model.output_names(), values.reshape(points.shape[1], -1).T, strict=True))


def _counted(column: oscjax.Column, origin: float) -> np.ndarray:
    """The column's numbers, with clock times counted from the model's origin."""
    if column.clock and np.isnan(origin):
        raise ValueError(f"Column {column.name!r} holds dates or clock times, but the model was made from numbers.")
    return column.since(float(origin))


def report(settings: Settings, result: Predictions) -> oscjax.Report:
    rows = len(next(iter(result.columns.values())))
    listed = list(result.columns.items())[:_COLUMNS_SHOWN]
    shown = [
        [name, *(f"{cell:.10g}" if isinstance(cell, float) else cell for cell in column[:_ROWS_SHOWN])]
        for name, column in listed
    ]
    aligned = [[cell.rjust(max(map(len, cells))) for cell in cells] for cells in shown]
    gaps = f", {result.incomplete:,} of them NaN for a missing input" if result.incomplete else ""
    lines = [result.reading, *map("  ".join, zip(*aligned, strict=True)), f"predictions.csv has {rows:,} rows{gaps}."]
    return oscjax.Report(
        summary="\n".join(lines),
        metrics={"rows": rows, "incomplete_rows": result.incomplete},
        tables={"predictions": result.columns},
    )
