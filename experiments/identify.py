"""Estimate an equation's constants and initial values from a table, with no starting guess.

    oscjax identify --data=swing.csv --equation="y'' + c*y' + k*sin(y) = 0" --signal=angle

Prints each value ± its standard error, and writes constants.csv, fit.csv and a figure of data, solution and residuals.
"""

import dataclasses
from typing import Any, Literal, NamedTuple

import numpy as np

import oscjax
from oscjax import Column, setting

_LEAST_ROWS = 5  # Of a recording that is told by its times alone.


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
    recording: str | None = setting(None, "The column that tells recordings apart. Default: the times start again.")
    params: dict[str, float] = setting({}, 'The parameters that are known: "m=0.2; g=9.81".')
    conditions: str = setting("", """The initial values that are known: "y'(0) = 0".""")
    guess: dict[str, float] = setting({}, 'Where to look first: "k=4".')
    bounds: dict[str, str] = setting({}, 'Limits on constants, where an end may be left open: "c=0:; k=1:10".')
    noise: Literal["absolute", "relative"] = setting("absolute", "relative: errors in proportion to the values.")
    axis: str = setting("t", "The name of the time in the equation.")
    starts: int = setting(60, "The most starting points to try.")
    seed: int = setting(0, "For the random ones among them.")


class Outcome(NamedTuple):
    """The best fit, how the table was read, and why the fit is not good enough, if so."""

    found: "oscjax.Identified"
    reading: str
    failure: str | None


def run(settings: Settings) -> Outcome:
    table = settings.table()
    unknowns = oscjax.Problem(settings.equation, None, {settings.axis: (0, 1)}, settings.params).unknowns
    time, signals, bars = columns(table, settings, unknowns)
    groups = recordings(table, settings.recording, time)
    options = {name: getattr(settings, name) for name in ("conditions", "axis", "params", "guess", "noise", "starts")}
    found, failure = oscjax.attempt(
        oscjax.identify,
        settings.equation,
        [time.values[rows] for rows in groups.values()],
        {name: [column.values[rows] for rows in groups.values()] for name, column in signals.items()},
        sigma={name: [column.values[rows] for rows in groups.values()] for name, column in bars.items()} or None,
        bounds={name: ends(name, text) for name, text in settings.bounds.items()},
        seed=settings.seed,
        **options,
    )
    parts = [f"Time: {time.name!r}" + f", in seconds from {time.start}" * bool(time.start) + "."]
    parts += [
        f"{name}: {column.name!r}" + (f" ± {bars[name].name!r}." if bars else ".") for name, column in signals.items()
    ]
    parts += [f"Recordings: {', '.join(list(groups)[:12])}{', ...' * (len(groups) > 12)}."] * (len(groups) > 1)
    parts += [column.remark for column in (time, *signals.values(), *bars.values()) if column.remark]
    origins = None if time.origin is None else np.array([time.origin])
    return Outcome(found.replace(origins=origins), " ".join(parts), failure)


def columns(
    table: oscjax.Table, settings: Settings, unknowns: tuple[str, ...]
) -> tuple[Column, dict[str, Column], dict[str, Column]]:
    """The times, and the values and error bars by the name of what was measured."""
    keys: Any = settings.signal
    if keys is None:
        keys = {name: name for name in unknowns if table.match(name) is not None} or None
    if not isinstance(keys, dict):
        if len(unknowns) > 1:
            raise ValueError(
                f'Say which column holds each measured unknown, as in --signal="{unknowns[0]}=2; {unknowns[1]}=3". '
                f"The columns are {', '.join(table.numeric)}."
            )
        keys = {unknowns[0]: keys}
    sigma = settings.sigma if isinstance(settings.sigma, dict) else dict.fromkeys(keys, settings.sigma)
    if not keys or sigma.keys() != keys.keys():
        raise ValueError("--signal must name at least one unknown, and --sigma the same ones.")
    series = {name: table.series(settings.time, key, sigma[name]) for name, key in keys.items()}
    places = next(iter(series.values())).time.places  # A series leaves rows out, so its columns are taken afresh.
    signals = {name: table.column(one.signal.places[0] + 1) for name, one in series.items()}
    bars = {name: table.column(one.sigma.places[0] + 1) for name, one in series.items() if one.sigma}
    if bars and (bare := [name for name in signals if name not in bars]):
        raise ValueError(f"{bare[0]} has no error bars, but others do. Give all of them with --sigma, or --sigma=none.")
    return table.time(settings.time or (places[0] + 1 if places else None)), signals, bars


def recordings(table: oscjax.Table, key: str | None, time: Column) -> dict[str, np.ndarray]:
    """The rows of each recording, by its label."""
    rows = np.flatnonzero(np.isfinite(time.values))
    if key is not None:
        labels = np.array(table.text(table.find(key, "--recording") + 1)[rows].tolist(), str)
        names, firsts = np.unique(labels, return_index=True)
        if len(names) > len(rows) / 2:
            raise ValueError(f"--recording={key} has another value in almost every row, so it labels no recordings.")
        return {str(name): rows[labels == name] for name in names[np.argsort(firsts)]}
    parts = np.split(rows, np.flatnonzero(np.diff(time.values[rows]) < 0) + 1)
    times = [time.values[part] for part in parts]
    if all(len(t) >= _LEAST_ROWS for t in times) and all(
        b[0] < a.mean() for a, b in zip(times, times[1:], strict=False)
    ):
        return {f"from line {table.lines[part[0]]}": part for part in parts}
    return {"all": rows}


def ends(name: str, text: str) -> list[float | None]:
    """The bounds written `low:high`."""
    try:
        low, high = (float(end) if end.strip() else None for end in text.split(":"))
    except ValueError:
        raise ValueError(f"--bounds takes numbers low:high, such as {name}=0:10 or {name}=0:, not {text!r}.") from None
    return [low, high]


def report(settings: Settings, result: Outcome) -> oscjax.Report:
    found, several = result.found, len(result.found.solutions) > 1
    rows = [(name, found.params[name], found.stderr[name]) for name in found.names]
    for name, values in found.initial.items():
        for index, pair in enumerate(zip(np.ravel(values), np.ravel(found.initial_stderr[name]), strict=True), 1):
            rows.append((f"initial {name}" + f" of recording {index}" * several, *pair))

    def samples() -> dict[str, Any]:
        table = {"recording": found.recording + 1} if several else {}
        table[found.inputs[0]] = found.t
        for name, *arrays in zip(found.channels, found.values.T, found.fitted.T, found.residuals.T, strict=True):
            table |= dict(zip((name, f"{name} fit", f"{name} residual"), arrays, strict=True))
        return table

    metrics = {name: getattr(found, name) for name in ("params", "stderr", "initial", "initial_stderr", "cost")}
    metrics["r_squared"] = dict(zip(found.channels, found.r_squared, strict=True))
    return oscjax.Report(
        summary=f"{result.reading}\n{found.summary()}",
        metrics=metrics | {"names": found.names, "correlation": found.correlation, "converged": found.converged},
        tables={
            "constants": dict(zip(("name", "value", "stderr"), zip(*rows, strict=True), strict=True)),
            "fit": samples,
        },
        figures={"fit": found.plot},
        models={"result": found},
        objective="cost",
        failure=result.failure,
    )
