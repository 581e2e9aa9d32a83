"""Find the differential equation itself from a table of measurements, or rank some that you give.

    oscjax discover --data=swing.csv
    oscjax discover --data=rig.csv --signal=position --input=u=force --terms="y; y'; y^3; u"
    oscjax discover --data=swing.csv --equations="y'' = -k*y - c*y' | y'' = -k*sin(y) - c*y'"

Prints the equation with each constant ± its standard error, and any others that the data cannot tell from it. Writes
constants.csv, ranking.csv, a figure of error against the number of terms, and one of the fit.
"""

import dataclasses
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

import oscjax
from oscjax import Column, setting

Flag = dict[str, str] | str | None  # Columns by name, as in "h=hare; l=lynx", or bare, as in "hare,lynx".


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings(oscjax.TableSettings):
    time: str | None = setting(None, "The column of times, by name or number. Dates and clock times count in seconds.")
    signal: Flag = setting(None, 'The unknowns\' columns: "hare,lynx" or "h=hare; l=lynx". Default: all the others.')
    sigma: Flag = setting(None, "The column of error bars, one for each name, or none. Default: those named like them.")
    input: Flag = setting(None, 'The columns of what drives the system: "force" or "u=force; v=3".')
    hold: dict[str, str] | str = setting("smooth", "An input between its samples: smooth, linear or step; or by name.")
    recording: str | None = setting(None, "The column that tells recordings apart. Default: detected.")
    trial: str | None = setting(None, "The one recording to use, by its label. Default: all.")
    order: dict[str, int] | int | None = setting(None, 'That of every equation, or "x=2; z=1". Default: 1 or 2.')
    terms: str = setting("", "The candidates, separated by ';'. Default: cubics, and at order 2 sin and friction.")
    equations: str = setting("", "Whole equations to rank in place of a search, separated by '|'.")
    axis: str = setting("t", "The name of the time in the equation.")
    budget: float = setting(120.0, "The seconds after which it stops, with the best result so far.")


class Outcome(NamedTuple):
    """The best equation, how the table was read, and why that equation is no answer, if so."""

    law: "oscjax.Discovered"
    reading: str
    failure: str | None


def run(settings: Settings) -> Outcome:
    table = settings.table()
    inputs = by_name(table, settings.input, "--input", "u") if settings.input else {}
    signals = by_name(table, settings.signal or remaining_columns(table, settings, inputs), "--signal", "y")
    time = table.time(settings.time, [number_of(column) for column in signals.values()])
    bars = error_bars(table, settings, signals)
    places = [column.places for column in (time, *signals.values(), *inputs.values())]
    if len(set(places)) < len(places):
        raise ValueError("--time, --signal and --input must be different columns.")
    trials = table.trials(
        time, [*signals.values(), *inputs.values()], recording=settings.recording, trial=settings.trial
    )

    def by_recording(columns: Mapping[str, Column]) -> dict[str, list[np.ndarray]] | None:
        return {name: [column.values[own.rows] for own in trials.values()] for name, column in columns.items()} or None

    law, failure = oscjax.attempt(
        oscjax.discover,
        [own.times for own in trials.values()],
        by_recording(signals),
        order=settings.order,
        terms=listed(settings.terms, ";"),
        equations=listed(settings.equations, "|"),
        inputs=by_recording(inputs),
        hold=settings.hold,
        sigma=by_recording(bars),
        axis=settings.axis,
        budget=settings.budget,
    )
    roles = {"Time": time, **signals}
    roles |= {f"Errors of {name}": column for name, column in bars.items()}
    roles |= {f"Input {name}": column for name, column in inputs.items()}
    reading = " ".join(f"{role}: {column.name!r}. {column.remark}".strip() for role, column in roles.items())
    return Outcome(law.replace(origins=None if time.origin is None else np.array([time.origin])), reading, failure)


def listed(text: str, separator: str) -> list[str] | None:
    """The parts of a flag's text, if it has any."""
    return [part for part in text.split(separator) if part.strip()] or None


def number_of(column: Column) -> int:
    """Its place in the table, from 1."""
    return column.places[0] + 1


def by_name(table: oscjax.Table, flag: dict[str, str] | str, label: str, letter: str) -> dict[str, Column]:
    """The columns that a flag chooses, by their names in the equation.

    Bare columns keep their headers where those are plain words. But a single one with a long header is `letter`.
    """
    if isinstance(flag, dict):
        return {name: table.column(key, label) for name, key in flag.items()}
    keys = [flag] if table.match(flag) is not None else re.split("[,;]", flag)
    columns = [table.column(key.strip(), label) for key in keys]
    words = [re.sub(r"\s*[(\[].*", "", column.name) for column in columns]
    if len(columns) == 1:
        return {words[0] if re.fullmatch(r"[^\W\d]\d?", words[0]) else letter: columns[0]}
    if len(set(words)) < len(words) or not all(word.rstrip("'").isidentifier() for word in words):
        words = [f"{letter}{number}" for number in range(1, len(columns) + 1)]
    return dict(zip(words, columns, strict=True))


def remaining_columns(table: oscjax.Table, settings: Settings, inputs: Mapping[str, Column]) -> str:
    """The numbers of all columns but for times, inputs, error bars, row counters and labels."""
    time = table.time(settings.time)
    others = table.others(time, *inputs.values())
    trials = table.trials(time, others, recording=settings.recording).values()

    def is_signal(column: Column) -> bool:
        steps = np.concatenate([np.diff(column.values[own.rows]) for own in trials])
        return not (column.clock or (steps == 0).all() or (steps == 1).all())

    signals = [column for column in others if is_signal(column)]
    if isinstance(settings.sigma, dict):
        bars = [table.column(key, "--sigma") for key in settings.sigma.values()]
    elif settings.sigma not in (None, "none"):
        bars = [table.column(str(settings.sigma), "--sigma")]
    else:
        bars = [bar for column in signals if (bar := bars_of(table, settings, column, None))]
    numbers = [str(number_of(column)) for column in signals if all(column.places != bar.places for bar in bars)]
    if not numbers:
        raise ValueError(f"The table has times, {time.name!r}, but no column of values. Choose one with --signal.")
    return ",".join(numbers)


def bars_of(table: oscjax.Table, settings: Settings, signal: Column, key: str | None) -> Column | None:
    """The whole column `key`, or else the one that is named as the error of `signal`."""
    found = table.series(settings.time, number_of(signal), key, recording=settings.recording, trial="all").sigma
    return found and table.column(number_of(found))


def error_bars(table: oscjax.Table, settings: Settings, signals: Mapping[str, Column]) -> dict[str, Column]:
    """By the name of each signal that has some."""
    keys = settings.sigma if isinstance(settings.sigma, dict) else dict.fromkeys(signals, settings.sigma)
    if keys.keys() != signals.keys():
        raise ValueError(f"--sigma must name the same unknowns as --signal: {', '.join(signals)}.")
    return {name: bars for name, key in keys.items() if (bars := bars_of(table, settings, signals[name], key))}


def ranking_table(law: "oscjax.Discovered") -> dict[str, Any]:
    """A row for each equation that was judged, best first."""
    rivals = {other.equation for other in law.alternatives}
    return {
        "equation": [one.equation for one in law.ranking],
        "params": ["; ".join(f"{name}={value:.10g}" for name, value in one.params.items()) for one in law.ranking],
        "size": [one.size for one in law.ranking],
        "error": [float(one.error) for one in law.ranking],
        "score": [float(one.score) for one in law.ranking],
        "alternative": [one.equation in rivals for one in law.ranking],
    }


def report(settings: Settings, result: Outcome) -> oscjax.Report:
    law, reading, failure = result
    constants = {
        "name": list(law.names),
        "value": [law.params[name] for name in law.names],
        "stderr": [law.stderr[name] for name in law.names],
    }
    return oscjax.Report(
        summary=f"{reading}\n{law.summary()}",
        metrics={
            "equation": law.equation,
            "params": law.params,
            "stderr": law.stderr,
            "terms": law.terms,
            "alternatives": [other.equation for other in law.alternatives],
            "size": law.ranking[0].size,
            "error": law.ranking[0].error,
            "converged": law.converged,
        },
        tables={"constants": constants, "ranking": lambda: ranking_table(law)},
        figures={"terms": law.plot, "fit": law.plot_fit},
        models={"result": law},
        objective="error",
        failure=failure,
    )
