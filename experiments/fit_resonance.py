"""Find the resonant frequencies and Q of a swept measurement in a table, with no starting guess.

    oscjax fit_resonance --data=sweep.csv
    oscjax fit_resonance --data=sweep.csv --frequency=1 --signal=2 --imaginary=3

Prints each value ± its standard error, and writes modes.csv, fit.csv and a figure of data, fit and residuals.
"""

import dataclasses
import re
from typing import Literal, NamedTuple

import numpy as np

import oscjax
from oscjax import Column, Range, Table, setting

_OPTIONS = ("modes", "delay", "frequency_range", "robust", "noise")
_OVERALL = ("modes", "delay", "scale", "r_squared", "noise", "chi_squared", "dof", "converged", "structured", "faults")

# The words of a column's name or unit that give it a role.
_FREQUENCY = r"freq.*|f|[mkg]?hz|thz|omega|ω|detuning|rpm|wavenumber"
_IMAGINARY = r"imag.*|im|quadrature"
_PHASE = r"phase|phi|φ|theta|θ|ang|angle|arg|deg.*|°|rad|radians?"
_ERROR = r"err|error|sigma|σ|std|stderr|uncertainty"
_NO_RESPONSE = r"time|index|point|no|n|coherence"
_QUADRATURE_PAIRS = (["i", "q"], ["x", "y"])  # The outputs of a mixer and of a lock-in amplifier.


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings(oscjax.TableSettings):
    frequency: str | None = setting(None, "The column of frequencies, by name or number.")
    signal: tuple[str, ...] | None = setting(None, "The column of magnitudes or real parts; one for each sensor.")
    imaginary: tuple[str, ...] | None = setting(None, "The imaginary parts, or none. Default: a column so named.")
    phase: tuple[str, ...] | None = setting(None, "The phases, or none. Default: a column so named.")
    phase_unit: Literal["degrees", "radians"] | None = setting(None, "Default: the header's, or by the phases' size.")
    sigma: tuple[str, ...] | None = setting(None, "The error bars of the magnitudes, or of each part, or none.")
    scale: Literal["linear", "db", "power"] | None = setting(None, "That of the magnitudes. Default: detected.")
    modes: int | None = setting(None, "The number of resonances. Default: the data decide.")
    background: int | None = setting(None, "The degree of the background, -1 for none. Default: the data decide.")
    delay: bool | None = setting(None, "Whether the phase has a cable delay. Default: the data decide.")
    frequency_range: Range | None = setting(None, "The frequencies to fit, low:high, in the column's unit.")
    robust: bool = setting(True, "Leave out stand-ins such as -999, and single samples that lie far off.")
    noise: Literal["auto", "white"] = setting("auto", "Allow for noise that is not white, or give classical errors.")


class Fitted(NamedTuple):
    found: "oscjax.Resonance"
    reading: str
    failure: str | None = None


class Sweep(NamedTuple):
    """The columns of a sweep. Each list has one for each sensor, or is empty."""

    frequency: Column
    signal: list[Column]
    imaginary: list[Column]
    phase: list[Column]
    sigma: list[Column]


def run(settings: Settings) -> Fitted:
    if settings.rate is not None:
        raise ValueError("A sweep has no times, so --rate does not apply. The table needs a column of frequencies.")
    sweep = _choose_columns(settings.table(), settings)
    if settings.phase_unit and not sweep.phase:
        raise ValueError("--phase_unit needs a column of phases. Name it with --phase.")
    values = np.array([column.values for column in sweep.signal])
    sigma = np.array([column.values for column in sweep.sigma]) if sweep.sigma else None
    scale = settings.scale or ("db" if all(_is_named(column, "db.?") for column in sweep.signal) else None)
    reading = _describe(sweep)
    if sweep.imaginary:
        if scale == "db" and not settings.scale:
            raise ValueError("Decibels are no real parts. Name the phases with --phase, or pass --imaginary=none.")
        values = values + 1j * np.array([column.values for column in sweep.imaginary])
    if sweep.phase:
        unit = settings.phase_unit or _phase_unit(sweep.phase)
        scale = scale or ("db" if (values < 0).any() else "linear")
        values, sigma = _from_polar(values, sigma, scale, [column.values for column in sweep.phase], unit)
        reading += f" The magnitudes are taken as {scale}, and the phases as {unit}."
        scale = None

    rows = slice(None) if len(values) > 1 else 0
    options = {name: getattr(settings, name) for name in _OPTIONS}
    options |= {"scale": scale, "background": False if settings.background == -1 else settings.background}
    found, failure = oscjax.attempt(oscjax.fit_resonance, sweep.frequency.values, values[rows], sigma=sigma, **options)
    names = tuple(column.name for column in sweep.signal)
    named = found.replace(inputs=(sweep.frequency.name,), sensors=names, unit=sweep.frequency.unit)
    return Fitted(named, reading, failure)


def report(settings: Settings, result: Fitted) -> oscjax.Report:
    found = result.found
    modes = found.modes_table()
    return oscjax.Report(
        summary=f"{result.reading}\n{found.summary()}",
        metrics=modes | {name: getattr(found, name) for name in _OVERALL} | {"rows": found.samples},
        tables={"modes": modes, "fit": found.samples_table},
        figures={"fit": found.plot},
        models={"result": found},
        objective="chi_squared",
        failure=result.failure,
    )


def _is_named(column: Column, words: str) -> bool:
    spaced = re.sub(r"(?<=[a-z]{2})(?=[A-Z])", " ", f"{column.name} {column.unit}").lower()
    return any(re.fullmatch(words, word) for word in re.findall(r"[^\W\d_]+|°", spaced))


def _choose_columns(table: Table, settings: Settings) -> Sweep:
    """Those that the flags name. The others are chosen by their names, where these leave no doubt."""
    keys = {role: getattr(settings, role) for role in Sweep._fields[1:]}
    chosen = {role: [table.column(key, f"--{role}") for key in keys[role] or () if key != "none"] for role in keys}
    given = [column for columns in chosen.values() for column in columns]
    frequency = _frequency_column(table, settings.frequency, given)
    if len({column.places for column in (frequency, *given)}) <= len(given):
        raise ValueError("A column can have only one role. Check --frequency, --signal, --imaginary and --phase.")

    free = [column for column in table.others(frequency, *given) if _may_be_response(column)]
    roles = {"sigma": _ERROR, "phase": _PHASE, "imaginary": _IMAGINARY}
    if [column.name.split()[0].lower() for column in (*chosen["signal"], *free)] in _QUADRATURE_PAIRS:
        roles["imaginary"] = "q|y"
    named: dict[str, list[Column]] = {role: [] for role in keys}
    for column in free:
        named[next((role for role, words in roles.items() if _is_named(column, words)), "signal")].append(column)
    if not chosen["signal"]:
        if len(named["signal"]) != 1:
            names = ", ".join(repr(column.name) for column in table.others(frequency)) or "none"
            raise ValueError(
                f"Choose the response with --signal, and --imaginary or --phase. The columns are: {names}."
            )
        chosen["signal"] = [named["signal"].pop()]
    if not named["signal"] and len(chosen["signal"]) == 1:  # Every other column can belong only to this signal.
        for role in ("imaginary", "phase", "sigma"):
            is_complete = role != "sigma" and (keys["imaginary"] or keys["phase"] or chosen["imaginary"])
            if keys[role] is None and len(named[role]) == 1 and not is_complete:
                chosen[role] = named[role]

    if chosen["imaginary"] and chosen["phase"]:
        raise ValueError("Give --imaginary or --phase, not both.")
    for role, columns in chosen.items():
        if columns and len(columns) != len(chosen["signal"]):
            raise ValueError(f"--{role} needs one column for each of the {len(chosen['signal'])} in --signal.")
    return Sweep(frequency, **chosen)


def _may_be_response(column: Column) -> bool:
    known = column.values[np.isfinite(column.values)]
    return not (column.clock or _is_named(column, _NO_RESPONSE)) and len(np.unique(known)) > 1


def _frequency_column(table: Table, key: str | None, taken: list[Column]) -> Column:
    """The one that is named so, or else the first, if it runs in order and does not merely count the rows."""
    if key is not None:
        return table.column(key, "--frequency")
    columns = table.others(*taken)
    named = [column for column in columns if _is_named(column, _FREQUENCY)]
    if len(named) == 1 or (named and not any(_runs_in_order(column) for column in named[1:])):
        return named[0]
    if not named and columns and _runs_in_order(columns[0]) and _may_be_response(columns[0]):
        counts_rows = np.array_equal(columns[0].values - np.arange(len(table)), [columns[0].values[0]] * len(table))
        if not (counts_rows and any(map(_runs_in_order, columns[1:]))):
            return columns[0]
    raise ValueError(f"Choose the column of frequencies with --frequency. The columns are: {', '.join(table.numeric)}.")


def _runs_in_order(column: Column) -> bool:
    steps = np.diff(column.values[np.isfinite(column.values)])
    return bool((steps >= 0).all() or (steps <= 0).all())


def _phase_unit(phases: list[Column]) -> str:
    for unit, words in {"degrees": "deg.*|°", "radians": "rad|radians?"}.items():
        if all(_is_named(column, words) for column in phases):
            return unit
    largest = max(np.nanmax(abs(column.values)) for column in phases)
    if largest > 360:  # An unwrapped phase could be either.
        raise ValueError("The phases could be degrees or radians. Say which with --phase_unit.")
    return "degrees" if largest > 2 * np.pi else "radians"


def _from_polar(
    magnitudes: np.ndarray, sigma: np.ndarray | None, scale: str, phases: list[np.ndarray], unit: str
) -> tuple[np.ndarray, np.ndarray | None]:
    """The complex values, and the error bars of their parts."""
    slopes = np.ones_like(magnitudes)
    if scale == "db":
        magnitudes = 10 ** (magnitudes / 20)
        slopes = magnitudes * np.log(10) / 20
    elif (magnitudes < 0).any():
        raise ValueError("Some magnitudes are negative. If they are decibels, pass --scale=db.")
    elif scale == "power":
        magnitudes = np.sqrt(magnitudes)
        slopes = 0.5 / magnitudes
    angles = np.radians(phases) if unit == "degrees" else np.array(phases)
    return magnitudes * np.exp(1j * angles), None if sigma is None else sigma * slopes


def _describe(sweep: Sweep) -> str:
    labels = ("Frequency", "Signal", "Imaginary part", "Phase", "Errors")
    roles = zip(labels, ([sweep.frequency], *sweep[1:]), strict=True)
    return " ".join(
        f"{label}: {', '.join(repr(each.name) for each in columns)}." for label, columns in roles if columns
    )
