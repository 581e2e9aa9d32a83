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

_ROWS_SHOWN = 5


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
    table = settings.table()
    columns = table.inputs(model.inputs, settings.columns)
    origins = np.full(len(columns), np.nan) if model.origins is None else model.origins
    points = np.array([_counted(column, origin) for column, origin in zip(columns, origins, strict=True)])
    complete = np.isfinite(points).all(axis=0)
    if not complete.any():
        raise ValueError(f"No row has a value for each of {', '.join(model.inputs)}.")
    try:
        values = model(*points[:, complete], extrapolate=settings.extrapolate).reshape(complete.sum(), -1)
    except ValueError as error:
        raise ValueError(str(error).replace("extrapolate=True", "--extrapolate")) from error
    outputs = np.full((len(table), values.shape[1]), np.nan)
    outputs[complete] = values

    written = {
        table.names[place]: table.text(place + 1) for column in columns if column.clock for place in column.places
    }
    for name, row in zip(model.inputs, points, strict=True):
        written[f"{name} (s)" if name in written else name] = row
    for name, output in zip(model.output_names(), outputs.T, strict=True):
        written[f"{name} (predicted)" if name in written else name] = output
    taken = ", ".join(f"{name} from {column.name!r}" for name, column in zip(model.inputs, columns, strict=True))
    reading = " ".join([f"Inputs: {taken}.", *(column.remark for column in columns if column.remark)])
    return Predictions(written, int((~complete).sum()), reading)


def _counted(column: oscjax.Column, origin: float) -> np.ndarray:
    """The column's numbers, with clock times counted from the model's origin."""
    if column.clock and np.isnan(origin):
        raise ValueError(f"Column {column.name!r} holds dates or clock times, but the model was made from numbers.")
    return column.since(float(origin))


def report(settings: Settings, result: Predictions) -> oscjax.Report:
    rows = len(next(iter(result.columns.values())))
    shown = [
        [name, *(f"{cell:.10g}" if isinstance(cell, float) else cell for cell in column[:_ROWS_SHOWN])]
        for name, column in result.columns.items()
    ]
    aligned = [[cell.rjust(max(map(len, cells))) for cell in cells] for cells in shown]
    gaps = f", {result.incomplete:,} of them NaN for a missing input" if result.incomplete else ""
    lines = [result.reading, *map("  ".join, zip(*aligned, strict=True)), f"predictions.csv has {rows:,} rows{gaps}."]
    return oscjax.Report(
        summary="\n".join(lines),
        metrics={"rows": rows, "incomplete_rows": result.incomplete},
        tables={"predictions": result.columns},
    )
