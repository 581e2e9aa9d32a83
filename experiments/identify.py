"""Estimate an equation's constants and initial values from a table, with no starting guess.

    oscjax identify --data=swing.csv --equation="y'' + c*y' + k*sin(y) = 0" --signal=angle
    oscjax identify --data=train.csv --equation="y'' + c*y' + k*y = b*u" --input=u=force --validate=test.csv

Prints each value ± its standard error, and writes constants.csv, fit.csv and a figure of data, solution and residuals.
"""

import dataclasses
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

import oscjax
from oscjax import Column, setting

_MAX_RECORDINGS_LISTED = 12
_MAX_COLUMNS_LISTED = 4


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
    input: dict[str, str] | str | None = setting(
        None, """Each measured input's column, "u=force; v=3", or none. Default: columns named as free names."""
    )
    hold: dict[str, str] | str = setting(
        "smooth", """An input between its samples: smooth (band-limited), linear or step; or for each, "u=step"."""
    )
    validate: Path | None = setting(None, "Another table with the same columns, on which the error is measured.")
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
    functions: tuple[str, ...] = setting((), "The names of unknown functions in the equation, such as f for f(y).")
    budget: float = setting(120.0, "The seconds after which it stops, with the best result so far.")


class Outcome(NamedTuple):
    """The best fit, how the equation and the table were read, and why the fit is not good enough, if so.

    `validation` is the same equation on the table of --validate.
    """

    found: "oscjax.Identified"
    reading: str
    failure: str | None
    validation: "oscjax.Identified | None" = None


class Columns(NamedTuple):
    """The times, and the values and error bars by the name of what was measured, and the inputs by theirs."""

    time: Column
    signals: dict[str, Column]
    error_bars: dict[str, Column]
    inputs: dict[str, Column]


class Recordings(NamedTuple):
    """The `labels` of a table's recordings, and its `Columns` as lists with an array for each."""

    labels: list[str]
    t: list[np.ndarray]
    signals: dict[str, list[np.ndarray]]
    error_bars: dict[str, list[np.ndarray]]
    inputs: dict[str, list[np.ndarray]]


def run(settings: Settings) -> Outcome:
    table = settings.table()
    problem = problem_for_names(table, settings)
    named = named_inputs(settings.input, problem)
    unknowns = tuple(name for name in problem.unknowns if name not in named)
    keys = named if settings.input is not None else inputs_by_column_name(table, settings, problem)
    columns = chosen_columns(table, settings, unknowns, keys)
    fitted = recordings_of(table, settings, columns)
    # The second table is read first, so that a mistake in it costs no fit.
    held_out = settings.validate and held_out_recordings(settings, unknowns, keys, columns.time.origin)

    found, failure = oscjax.attempt(
        oscjax.identify,
        settings.equation,
        fitted.t,
        fitted.signals,
        inputs=fitted.inputs,
        hold=settings.hold,
        functions=settings.functions,
        sigma=fitted.error_bars or None,
        conditions=settings.conditions,
        axis=settings.axis,
        params=settings.params,
        guess=settings.guess,
        bounds={name: parsed_bounds(name, text) for name, text in settings.bounds.items()},
        noise=settings.noise,
        starts=settings.starts,
        seed=settings.seed,
        budget=settings.budget,
    )
    validation = None
    if held_out and not failure:
        validation, failure = validation_on(held_out, found)
    elif failure:
        failure += unused_columns(table, columns)
    origins = None if columns.time.origin is None else np.array([columns.time.origin])
    understood = settings.equation if settings.functions else problem.equation
    how_read = f"Equation: {understood}\n{reading(columns, fitted.labels)}"
    return Outcome(found.replace(origins=origins), how_read, failure, validation)


def problem_for_names(table: oscjax.Table, settings: Settings) -> "oscjax.Problem":
    """The equation, read only for its names. An input may be written u(t), which is no way to write a parameter."""

    def without_call(call: re.Match[str]) -> str:
        is_named = isinstance(settings.input, dict) and call[1] in settings.input
        is_function = call[1] in ("sin", "cos", "tan", "exp", "log", "sqrt", "abs")
        may_be_input = is_named or settings.input == call[1] or table.match(call[1]) is not None
        return f"({call[1]})" if may_be_input and not is_function else call[0]

    def as_builtin(call: re.Match[str]) -> str:
        """With sin for an unknown function, and a sum for its arguments, the text has the same other names."""
        return "sin(" + call[1].replace(",", "+")

    equation = re.sub(rf"([^\W\d]\w*)\(\s*{re.escape(settings.axis)}\s*\)(?!\s*=)", without_call, settings.equation)
    for name in settings.functions:
        equation = re.sub(rf"\b{re.escape(name)}\s*\(([^()]*)", as_builtin, equation)
    return oscjax.Problem(equation, None, {settings.axis: (0, 1)}, settings.params)


def named_inputs(flag: dict[str, str] | str | None, problem: "oscjax.Problem") -> dict[str, str]:
    """By each input's name, the column that --input gives it. Bare names, as in u,v, are those of both."""
    if isinstance(flag, dict):
        return flag
    if flag is None or flag.lower() == "none":
        return {}
    names = [name.strip() for name in re.split("[,;]", flag)]
    in_equation = (*problem.unknowns, *getattr(problem.equation, "parameters", ()))
    if len(names) == 1 and names[0] not in in_equation and "u" in in_equation and "u" not in problem.params:
        return {"u": flag}
    for name in names:
        if name not in in_equation:
            raise ValueError(
                f'Say which name in the equation the column {name!r} is, as in --input="NAME={name}". '
                f"The equation has {', '.join(in_equation)}."
            )
    return {name: name for name in names}


def inputs_by_column_name(table: oscjax.Table, settings: Settings, problem: "oscjax.Problem") -> dict[str, str]:
    """The names without a value, guess or bounds that are also those of columns with no other use."""
    used = [settings.time, settings.recording, *problem.unknowns, settings.axis]
    for flag in (settings.signal, settings.sigma):
        used += flag.values() if isinstance(flag, dict) else [flag]
    taken = {int(key) - 1 if key.isdigit() else table.match(key) for key in used if key}
    constants = {*settings.params, *settings.guess, *settings.bounds}
    free = [name for name in getattr(problem.equation, "parameters", ()) if name not in constants]

    keys = {}
    for name in sorted(free, key=lambda name: name not in table.names):  # Of v and V, the exact one comes first.
        position = table.match(name)
        if position is not None and position not in taken:
            taken.add(position)
            keys[name] = str(position + 1) if table.names.count(table.names[position]) > 1 else table.names[position]
    return keys


def recordings_of(table: oscjax.Table, settings: Settings, columns: Columns) -> Recordings:
    """The `columns`, split into the recordings that the flags choose."""
    measured = [*columns.signals.values(), *columns.inputs.values()]
    trials = table.trials(columns.time, measured, recording=settings.recording, trial=settings.trial)

    def split(by_name: Mapping[str, Column]) -> dict[str, list[np.ndarray]]:
        return {
            name: [column.values[rows[np.isfinite(times)]] for rows, times in trials.values()]
            for name, column in by_name.items()
        }

    times = [times[np.isfinite(times)] for _, times in trials.values()]
    return Recordings(list(trials), times, split(columns.signals), split(columns.error_bars), split(columns.inputs))


def held_out_recordings(
    settings: Settings, unknowns: tuple[str, ...], inputs: Mapping[str, str], origin: float | None
) -> Recordings:
    """All recordings in the table of --validate. Clock times count from the fit's `origin`, as its equation does."""
    assert settings.validate is not None
    own = dataclasses.replace(settings, data=settings.validate, lines=None, trial=None)
    table = own.table()
    try:
        columns = chosen_columns(table, own, unknowns, inputs)
        if origin is not None and columns.time.clock:
            columns = columns._replace(time=dataclasses.replace(columns.time, values=columns.time.since(origin)))
        return recordings_of(table, own, columns)
    except ValueError as error:
        raise ValueError(f"In the table of --validate: {error}") from error


def validation_on(held_out: Recordings, found: "oscjax.Identified") -> tuple["oscjax.Identified | None", str | None]:
    """The fitted equation on other recordings, or why it has no solution there."""
    try:
        return found.validate(held_out.t, held_out.signals, held_out.inputs), None
    except oscjax.ConvergenceError as error:
        return None, f"On the table of --validate: {error}"


def unused_columns(table: oscjax.Table, columns: Columns) -> str:
    """A sentence for the message of a failure, if the table holds what might be a missing input."""
    used = [columns.time, *columns.signals.values(), *columns.error_bars.values(), *columns.inputs.values()]
    names = [repr(column.name) for column in table.others(*used)][:_MAX_COLUMNS_LISTED]
    return f" Columns that were not used: {', '.join(names)}. If one drives the system, use --input." if names else ""


def signal_keys(
    table: oscjax.Table, settings: Settings, unknowns: tuple[str, ...], inputs: Sequence[Column] = ()
) -> Mapping[str, str | None]:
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
    if settings.signal is None and inputs:
        others = table.others(table.time(settings.time), *inputs)
        if len(others) == 1:
            return {unknowns[0]: str(others[0].places[0] + 1)}
    return {unknowns[0]: settings.signal}


def chosen_columns(
    table: oscjax.Table, settings: Settings, unknowns: tuple[str, ...], input_keys: Mapping[str, str] | None = None
) -> Columns:
    """The columns that the flags name, or that the table's reader picks. `input_keys` are the inputs' columns."""
    inputs = {name: table.column(key, "--input") for name, key in (input_keys or {}).items()}
    keys = signal_keys(table, settings, unknowns, list(inputs.values()))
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
    for name, column in inputs.items():
        if any(column.places == signal.places for signal in signals.values()):
            raise ValueError(f"Column {column.name!r} is both the input {name} and the signal. Give --signal.")
    return Columns(time, signals, error_bars, inputs)


def parsed_bounds(name: str, text: str) -> list[float | None]:
    """The bounds written `low:high`."""
    try:
        low, high = (float(end) if end.strip() else None for end in text.split(":"))
    except ValueError:
        raise ValueError(f"--bounds takes numbers low:high, such as {name}=0:10 or {name}=0:, not {text!r}.") from None
    return [low, high]


def reading(columns: Columns, recordings: list[str]) -> str:
    """How the table was read, in a line."""
    time, signals, error_bars, inputs = columns
    clock = f", in seconds from {time.start}" if time.start else ""
    sentences = [f"Time: {time.name!r}{clock}."]
    for name, column in signals.items():
        bars = f" ± {error_bars[name].name!r}" if error_bars else ""
        sentences.append(f"{name}: {column.name!r}{bars}.")
    sentences += [f"Input {name}: {column.name!r}." for name, column in inputs.items()]
    if len(recordings) > 1:
        more = ", ..." if len(recordings) > _MAX_RECORDINGS_LISTED else ""
        sentences.append(f"Recordings: {', '.join(recordings[:_MAX_RECORDINGS_LISTED])}{more}.")
    read = (time, *signals.values(), *error_bars.values(), *inputs.values())
    sentences += [column.remark for column in read if column.remark]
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


def rms_residuals(found: "oscjax.Identified") -> dict[str, float]:
    """By the name of what was measured."""
    return dict(zip(found.channels, np.sqrt(np.nanmean(found.residuals**2, axis=0)).tolist(), strict=True))


def r_squared(found: "oscjax.Identified") -> dict[str, float]:
    """Likewise."""
    return dict(zip(found.channels, found.r_squared, strict=True))


def report(settings: Settings, result: Outcome) -> oscjax.Report:
    found, how_read, failure, validation = result
    lines = [how_read, found.summary()]
    metrics: dict[str, Any] = {
        "params": found.params,
        "stderr": found.stderr,
        "initial": found.initial,
        "initial_stderr": found.initial_stderr,
        "cost": found.cost,
        "rms": rms_residuals(found),
        "r_squared": r_squared(found),
        "names": found.names,
        "correlation": found.correlation,
        "converged": found.converged,
    }
    tables: dict[str, Any] = {"constants": constants_table(found), "fit": lambda: fit_table(found)}
    figures = {"fit": found.plot}
    for name, function in found.functions.items():
        tables[f"function_{name}"] = function.table
        figures[f"function_{name}"] = function.plot
    if validation is not None:
        errors = rms_residuals(validation)
        shares = r_squared(validation)
        lines.append(f"Simulated on {settings.validate}, with only the initial values fitted:")
        lines += [f"  {name}: R² {shares[name]:.4f}, RMS error {errors[name]:.3g}" for name in errors]
        metrics |= {"validation_rms": errors, "validation_r_squared": shares}
        tables["validation"] = lambda: fit_table(validation)
        figures["validation"] = validation.plot
    return oscjax.Report(
        summary="\n".join(lines),
        metrics=metrics,
        tables=tables,
        figures=figures,
        models={"result": found},
        objective="cost",
        failure=failure,
    )
