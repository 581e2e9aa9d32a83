"""Evaluate a saved result at the rows of a table.

    oscjax predict --model=result.oscjax --data=points.csv

Writes predictions.csv, with the inputs and the outputs for each row of the table.
"""

import dataclasses
from pathlib import Path
from typing import NamedTuple

import numpy as np

import oscjax
from oscjax import setting

# Of the predictions, in the summary on the console.
_ROWS_SHOWN = 5
_COLUMNS_SHOWN = 12


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings(oscjax.TableSettings):
    model: Path = setting(help="A saved result, such as a run's result.oscjax.")
    columns: tuple[str, ...] | None = setting(None, "The column of each input, in the model's order. Default: by name.")
    extrapolate: bool = setting(False, "Answer outside the range that the model learnt, with no known error.")


class Predictions(NamedTuple):
    """The columns of predictions.csv, how many of its rows lack an input, and how the table was read."""

    columns: dict[str, np.ndarray]
    incomplete_rows: int
    description: str


def run(settings: Settings) -> Predictions:
    model = _load_model(settings.model)
    table = settings.table()
    inputs = table.inputs(model.inputs, settings.columns)
    _require_no_other_drive(model, table, inputs)
    origins = np.full(len(inputs), np.nan) if model.origins is None else model.origins
    points = np.array([_since_origin(column, origin) for column, origin in zip(inputs, origins, strict=True)])
    is_complete = np.isfinite(points).all(axis=0)
    if not is_complete.any():
        raise ValueError(f"No row has a value for each of {', '.join(model.inputs)}.")

    columns = _clock_cells(table, inputs)
    for name, values in zip(model.inputs, points, strict=True):
        heading = f"{name} (s)" if name in columns else name
        columns[heading] = values
    for name, values in _outputs(model, points[:, is_complete], settings.extrapolate).items():
        heading = f"{name} (predicted)" if name in columns else name
        columns[heading] = np.full(len(table), np.nan)
        columns[heading][is_complete] = values
    return Predictions(columns, int((~is_complete).sum()), _describe(model, inputs))


def _load_model(path: Path) -> "oscjax.Result":
    model = oscjax.load(path)
    if not isinstance(model, oscjax.Result):
        raise ValueError(f"{path} holds a {type(model).__name__}, not a result that can be evaluated.")
    if isinstance(model, oscjax.ComplexSolution):  # A table's columns are real.
        model = model.parts
    if np.ndim(model.bounds) > 2:
        raise ValueError(f"{path} holds a batch of results from vmap. Save one of them on its own.")
    return model


def _require_no_other_drive(model: "oscjax.Result", table: oscjax.Table, inputs: tuple[oscjax.Column, ...]) -> None:
    """A driven equation's solution is that for the input of its fit, whatever further columns the table has."""
    drives = ", ".join(getattr(model, "input_names", ()))
    if drives and table.others(*inputs):
        raise ValueError(
            f"This result is the solution for the {drives} of its fit, so predict takes a table of times alone. "
            f"For another {drives}, use identify --validate, or result.simulate in Python."
        )


def _since_origin(column: oscjax.Column, origin: float) -> np.ndarray:
    """The column's numbers, with clock times counted from the model's origin."""
    if column.clock and np.isnan(origin):
        raise ValueError(f"Column {column.name!r} holds dates or clock times, but the model was made from numbers.")
    return column.since(float(origin))


def _clock_cells(table: oscjax.Table, inputs: tuple[oscjax.Column, ...]) -> dict[str, np.ndarray]:
    """The inputs' dates and clock times as the table has them, to stand beside their seconds."""
    positions = [position for column in inputs if column.clock for position in column.places]
    return {table.names[position]: table.text(position + 1) for position in positions}


def _outputs(model: "oscjax.Result", points: np.ndarray, extrapolate: bool) -> dict[str, np.ndarray]:
    """Each output at `[inputs, n]` points. A batch of fitted signals has one for each, such as y[0]."""
    try:
        values = model(*points, extrapolate=extrapolate)
    except ValueError as error:
        raise ValueError(str(error).replace("extrapolate=True", "--extrapolate")) from error
    if isinstance(model, oscjax.Oscillation) and values.ndim > 1:
        return {f"{model.output}{list(index)}": values[index] for index in np.ndindex(values.shape[:-1])}
    if isinstance(model, oscjax.SharedOscillation | oscjax.Resonance):
        if np.ndim(model.modes):
            raise ValueError("This result is a batch of fits. Save one of them on its own.")
        return model.columns_of(values)
    by_output = values.reshape(points.shape[1], -1).T
    return dict(zip(model.output_names(), by_output, strict=True))


def _describe(model: "oscjax.Result", inputs: tuple[oscjax.Column, ...]) -> str:
    sources = ", ".join(f"{name} from {column.name!r}" for name, column in zip(model.inputs, inputs, strict=True))
    sentences = [f"Inputs: {sources}."]
    sentences += [column.remark for column in inputs if column.remark]
    if not np.all(getattr(model, "converged", True)):
        sentences.append("This result had not converged when it was saved.")
    return " ".join(sentences)


def report(settings: Settings, result: Predictions) -> oscjax.Report:
    rows = len(next(iter(result.columns.values())))
    gaps = f", {result.incomplete_rows:,} of them NaN for a missing input" if result.incomplete_rows else ""
    lines = [result.description, *_preview(result.columns), f"predictions.csv has {rows:,} rows{gaps}."]
    return oscjax.Report(
        summary="\n".join(lines),
        metrics={"rows": rows, "incomplete_rows": result.incomplete_rows},
        tables={"predictions": result.columns},
    )


def _preview(columns: dict[str, np.ndarray]) -> list[str]:
    """The top left corner of a table, as lines with the columns aligned."""
    aligned_columns = []
    for name in list(columns)[:_COLUMNS_SHOWN]:
        cells = [name, *map(_cell_text, columns[name][:_ROWS_SHOWN])]
        width = max(map(len, cells))
        aligned_columns.append([cell.rjust(width) for cell in cells])
    return ["  ".join(row) for row in zip(*aligned_columns, strict=True)]


def _cell_text(cell: float | str) -> str:
    return cell if isinstance(cell, str) else f"{cell:.10g}"
