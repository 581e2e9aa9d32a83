"""Estimate an equation's constants and initial values from a table, with no starting guess.

    oscjax identify --data=swing.csv --equation="y'' + c*y' + k*sin(y) = 0" --signal=angle

Prints each value ± its standard error, and writes constants.csv, fit.csv and a figure of data, solution and residuals.
"""

import dataclasses
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

import numpy as np

import oscjax
from oscjax import Column, setting

_MAX_RECORDINGS_LISTED = 12


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings(oscjax.TableSettings):
    equation: str = setting(help="One equation for each unknown, separated by ';'. Names with no value are estimated.")
    time: str | None = setting(None, "The column of times, by name or number. Dates and clock times count in seconds.")
    signal: dict[str, str] | str | None = setting(
        None, """The measured column, or one for each name: "h=hare; l=lynx". Default: those named as unknowns."""
    )
    sigma: dict[str, str] | str | None = setting(
        None, "The column of error bars, one for each name, or none. Default: those that are named like them."
    )
    recording: str | None = setting(None, "The column that tells recordings apart. Default: detected.")
    trial: str | None = setting(None, "The one recording to use, by its label. Default: all, with shared constants.")
    params: dict[str, float] = setting({}, 'The parameters that are known: "m=0.2; g=9.81".')
    conditions: str = setting("", """The initial values that are known: "y'(0) = 0".""")
    guess: dict[str, float] = setting({}, 'Where to look first: "k=4".')
    bounds: dict[str, str] = setting({}, 'Limits on constants, where an end may be left open: "c=0:; k=1:10".')
    noise: Literal["auto", "absolute", "relative", "white"] = setting(
        "auto",
        "relative: fit logarithms, for errors in proportion to the values. white: classical standard errors.",
    )
    axis: str = setting("t", "The name of the time in the equation.")
    starts: int = setting(60, "The most starting points to try.")
    seed: int = setting(0, "For the random ones among them.")


class Outcome(NamedTuple):
    """The best fit, how the equation and the table were read, and why the fit is not good enough, if so."""

    found: "oscjax.Identified"
    reading: str
    failure: str | None


class Columns(NamedTuple):
    """The times, and the values and error bars by the name of what was measured."""

    time: Column
    signals: dict[str, Column]
    error_bars: dict[str, Column]


def run(settings: Settings) -> Outcome:
    table = settings.table()
    problem = oscjax.Problem(settings.equation, None, {settings.axis: (0, 1)}, settings.params)
    columns = chosen_columns(table, settings, problem.unknowns)
    signals = list(columns.signals.values())
    recordings = table.trials(columns.time, signals, recording=settings.recording, trial=settings.trial)

    def by_recording(column: Column) -> list[np.ndarray]:
        return [column.values[rows[np.isfinite(times)]] for rows, times in recordings.values()]

    found, failure = oscjax.attempt(
        oscjax.identify,
        settings.equation,
        [times[np.isfinite(times)] for _, times in recordings.values()],
        {name: by_recording(column) for name, column in columns.signals.items()},
        sigma={name: by_recording(column) for name, column in columns.error_bars.items()} or None,
        conditions=settings.conditions,
        axis=settings.axis,
        params=settings.params,
        guess=settings.guess,
        bounds={name: parsed_bounds(name, text) for name, text in settings.bounds.items()},
        noise=settings.noise,
        starts=settings.starts,
        seed=settings.seed,
    )
    origins = None if columns.time.origin is None else np.array([columns.time.origin])
    how_read = f"Equation: {problem.equation}\n{reading(columns, list(recordings))}"
    return Outcome(found.replace(origins=origins), how_read, failure)


def signal_keys(table: oscjax.Table, settings: Settings, unknowns: tuple[str, ...]) -> Mapping[str, str | None]:
    """By the name of what was measured, its column, or None for the table's only signal."""
    if isinstance(settings.signal, dict):
        return settings.signal
    named_as_unknowns = {name: name for name in unknowns if table.match(name) is not None}
    if settings.signal is None and named_as_unknowns:
        return named_as_unknowns
    if len(unknowns) > 1:
        raise ValueError(
            f'Say which column holds each measured unknown, as in --signal="{unknowns[0]}=2; {unknowns[1]}=3". '
            f"The columns are {', '.join(table.numeric)}."
        )
    return {unknowns[0]: settings.signal}


def chosen_columns(table: oscjax.Table, settings: Settings, unknowns: tuple[str, ...]) -> Columns:
    """The columns that the flags name, or that the table's reader picks."""
    keys = signal_keys(table, settings, unknowns)
    sigma_keys = settings.sigma if isinstance(settings.sigma, dict) else dict.fromkeys(keys, settings.sigma)
    if not keys or sigma_keys.keys() != keys.keys():
        raise ValueError("--signal must name at least one unknown, and --sigma the same ones.")
    series = {
        name: table.series(settings.time, key, sigma_keys[name], recording=settings.recording, trial="all")
        for name, key in keys.items()
    }

    # A series leaves out its incomplete rows, so the columns that it chose are taken afresh, by their numbers.
    signals = {name: table.column(one.signal.places[0] + 1) for name, one in series.items()}
    error_bars = {name: table.column(one.sigma.places[0] + 1) for name, one in series.items() if one.sigma}

    without_bars = [name for name in signals if name not in error_bars]
    if error_bars and without_bars:
        raise ValueError(
            f"{without_bars[0]} has no error bars, but others do. Give all of them with --sigma, or --sigma=none."
        )
    time = table.time(settings.time, [column.places[0] + 1 for column in signals.values()])
    return Columns(time, signals, error_bars)


def parsed_bounds(name: str, text: str) -> list[float | None]:
    """The bounds written `low:high`."""
    try:
        low, high = (float(end) if end.strip() else None for end in text.split(":"))
    except ValueError:
        raise ValueError(f"--bounds takes numbers low:high, such as {name}=0:10 or {name}=0:, not {text!r}.") from None
    return [low, high]


def reading(columns: Columns, recordings: list[str]) -> str:
    """How the table was read, in a line."""
    time, signals, error_bars = columns
    clock = f", in seconds from {time.start}" if time.start else ""
    sentences = [f"Time: {time.name!r}{clock}."]
    for name, column in signals.items():
        bars = f" ± {error_bars[name].name!r}" if error_bars else ""
        sentences.append(f"{name}: {column.name!r}{bars}.")
    if len(recordings) > 1:
        more = ", ..." if len(recordings) > _MAX_RECORDINGS_LISTED else ""
        sentences.append(f"Recordings: {', '.join(recordings[:_MAX_RECORDINGS_LISTED])}{more}.")
    sentences += [column.remark for column in (time, *signals.values(), *error_bars.values()) if column.remark]
    return " ".join(sentences)


def constants_table(found: "oscjax.Identified") -> dict[str, Any]:
    """A row for each constant and each initial value."""
    names = list(found.names)
    values = [found.params[name] for name in names]
    errors = [found.stderr[name] for name in names]
    count = len(found.solutions)
    suffixes = [f" of recording {number}" for number in range(1, count + 1)] if count > 1 else [""]
    for name in found.initial:
        names.extend(f"initial {name}{suffix}" for suffix in suffixes)
        values.extend(np.ravel(found.initial[name]))
        errors.extend(np.ravel(found.initial_stderr[name]))
    return {"name": names, "value": values, "stderr": errors}


def fit_table(found: "oscjax.Identified") -> dict[str, Any]:
    """A row for each sample, with the data, the fit and the residual of each measured quantity."""
    table = {"recording": found.recording + 1} if len(found.solutions) > 1 else {}
    table[found.inputs[0]] = found.t
    residuals = found.residuals
    for index, name in enumerate(found.channels):
        table[name] = found.values[:, index]
        table[f"{name} fit"] = found.fitted[:, index]
        table[f"{name} residual"] = residuals[:, index]
    return table


def report(settings: Settings, result: Outcome) -> oscjax.Report:
    found = result.found
    return oscjax.Report(
        summary=f"{result.reading}\n{found.summary()}",
        metrics={
            "params": found.params,
            "stderr": found.stderr,
            "initial": found.initial,
            "initial_stderr": found.initial_stderr,
            "cost": found.cost,
            "r_squared": dict(zip(found.channels, found.r_squared, strict=True)),
            "names": found.names,
            "correlation": found.correlation,
            "converged": found.converged,
        },
        tables={"constants": constants_table(found), "fit": lambda: fit_table(found)},
        figures={"fit": found.plot},
        models={"result": found},
        objective="cost",
        failure=result.failure,
    )
