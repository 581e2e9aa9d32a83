"""The columns of a swept measurement: its frequencies, and each sensor's response in one or two parts."""

import re
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from oscjax.io.tables.column import Column, with_rows
from oscjax.io.tables.columns import Columns
from oscjax.io.tables.vectors import Values

Keys = Sequence[str | int] | None

# The words of a column's name or unit that give it a role. The first role that matches is taken.
_ROLE_WORDS = {
    "sigma": r"err|error|sigma|σ|std|stdev|stderr|uncertainty",
    "phase": r"phase|phi|φ|theta|θ|ang|angle|arg|deg|degrees?|°|rad|radians?",
    "imaginary": r"imag|imaginary|im|quadrature",
    "real": r"real|re|inphase",
    "magnitude": r"db.?|mag|magnitude|logmag|linmag|abs|amp|ampl|amplitude|gain|r",
}
_FREQUENCY = r"freq.*|f|[mkgt]?hz|omega|ω|detuning|rpm|wavenumber|wavelength"
_NO_RESPONSE = r"time|timestamp|index|point|no|n|coherence"
_FILLERS = r"log|lin|linear|part|[munpk]?v(?:rms)?|u"  # They do not say which trace a column belongs to.
_QUADRATURE_PAIRS = (("i", "q"), ("x", "y"))  # The outputs of a mixer and of a lock-in amplifier.
_PHASE_UNITS = {"degrees": r"deg|degrees?|°", "radians": r"rad|radians?"}
_FULL_TURN = 2 * np.pi + 0.01  # With room for rounding.
_MAX_ROUGHENING = 2.0  # Repeats of one sweep are no rougher in order of frequency than in the order of their rows.


class SweptResponse(NamedTuple):
    """The columns of a sweep. Each tuple has one for each sensor, or is empty.

    Attributes:
        signal: The magnitudes, or the real parts if there are `imaginary` ones.
    """

    frequency: Column
    signal: tuple[Column, ...]
    imaginary: tuple[Column, ...]
    phase: tuple[Column, ...]
    sigma: tuple[Column, ...]

    @property
    def is_in_decibels(self) -> bool:
        """Whether the header says so."""
        return all(_is_named(column, "db.?") for column in self.signal)

    @property
    def phase_units(self) -> tuple[str, ...]:
        """Those that the header names, or else those that the size of the phases allows."""
        for unit, words in _PHASE_UNITS.items():
            if all(_is_named(column, words) for column in self.phase):
                return (unit,)
        largest = max(np.nanmax(abs(column.values)) for column in self.phase)
        return ("radians", "degrees") if largest <= _FULL_TURN else ("degrees", "radians")

    def describe(self) -> str:
        """Which columns were taken for what."""
        labels = ("Frequency", "Signal", "Imaginary part", "Phase", "Errors")
        roles = zip(labels, ([self.frequency], *self[1:]), strict=True)
        named = {label: ", ".join(repr(column.name) for column in columns) for label, columns in roles}
        return " ".join(f"{label}: {names}." for label, names in named.items() if names)


def swept_response(
    table: Columns,
    frequency: str | int | None = None,
    signal: Keys = None,
    *,
    imaginary: Keys = None,
    phase: Keys = None,
    sigma: Keys = None,
    trial: int | Literal["all"] | None = None,
) -> SweptResponse:
    """The columns that are given, by name or number. The others are chosen by their names, where that is clear.

    The key "none" leaves a role empty. Of several sweeps that differ, `trial` chooses one, from 1, or is "all".
    """
    keys = {"signal": signal, "imaginary": imaginary, "phase": phase, "sigma": sigma}
    chosen = {role: [table.column(key, f"--{role}") for key in keys[role] or () if key != "none"] for role in keys}
    given = [column for columns in chosen.values() for column in columns]
    frequencies = _frequency_column(table, frequency, given)
    if len({column.places for column in (frequencies, *given)}) <= len(given):
        raise ValueError("A column can have only one role. Check --frequency, --signal, --imaginary and --phase.")

    free = [column for column in table.others(frequencies, *given) if _may_be_response(column)]
    roles = _roles([*chosen["signal"], *free])
    if not chosen["signal"]:
        wanted = "magnitude" if phase is not None or (imaginary and not chosen["imaginary"]) else "real"
        chosen["signal"] = [_only_signal(free, roles, wanted, table.others(frequencies))]
    if any(roles[column] == "phase" and _is_phase(column) for column in chosen["signal"]):
        raise ValueError("A phase alone cannot be fitted. Give the magnitudes as --signal, and the phases as --phase.")
    if imaginary is None and phase is None:
        for role, excluded in (("imaginary", "magnitude"), ("phase", "real")):
            if not chosen["imaginary"] and all(roles[column] != excluded for column in chosen["signal"]):
                chosen[role] = _partners(chosen["signal"], roles, role)
    if sigma is None:
        chosen["sigma"] = _partners(chosen["signal"], roles, "sigma")

    if chosen["imaginary"] and chosen["phase"]:
        raise ValueError("Give --imaginary or --phase, not both.")
    for role, columns in chosen.items():
        if columns and len(columns) != len(chosen["signal"]):
            raise ValueError(f"--{role} needs one column for each of the {len(chosen['signal'])} in --signal.")
    rows = _trial_rows(frequencies.values, chosen["signal"][0].values, trial)
    parts = {role: tuple(with_rows(column, rows) for column in columns) for role, columns in chosen.items()}
    return SweptResponse(with_rows(frequencies, rows), **parts)


def _words(column: Column) -> list[str]:
    """Those of its name and unit, in lower case. S21dB has s21 and db, and ReS11 has re and s11."""
    spaced = re.sub(
        r"(?<=[A-Za-z][a-z])(?=[A-Z])|(?<=\d)(?=[A-Za-z])|(?<=dB)(?=S)|(?=°)", " ", f"{column.name} {column.unit}"
    )
    return re.findall(r"[^\W_]+|°", spaced.lower())


def _is_named(column: Column, words: str) -> bool:
    return any(re.fullmatch(f"(?:{words})\\d*", word) for word in _words(column))


def _is_phase(column: Column) -> bool:
    """Surely so: an angle may be the amplitude of a swing, and "in phase" is a real part."""
    return _is_named(column, "phase") and not _is_named(column, "in")


def _role(column: Column) -> str:
    """By its own name. The amplitude of a swing is a magnitude, although its unit is that of a phase."""
    role = next((role for role, words in _ROLE_WORDS.items() if _is_named(column, words)), "")
    is_swing = role == "phase" and _is_named(column, "amplitude") and not _is_phase(column)
    return "magnitude" if is_swing else role


def _roles(columns: Sequence[Column]) -> dict[Column, str]:
    """A key of `_ROLE_WORDS` for each, or "" for a response of no stated kind."""
    roles = {column: _role(column) for column in columns}
    for pair in _QUADRATURE_PAIRS:
        reals, imaginaries = ([column for column in columns if _is_named(column, word)] for word in pair)
        are_axes = any(_is_named(column, "z") for column in columns)
        if len(reals) == len(imaginaries) and not are_axes and not any(roles[each] for each in reals + imaginaries):
            roles |= dict.fromkeys(reals, "real") | dict.fromkeys(imaginaries, "imaginary")
    return roles


def _trace(column: Column) -> set[str]:
    """What its name says besides its role, such as s21."""
    of_roles = "|".join([*_ROLE_WORDS.values(), _FILLERS, *(word for pair in _QUADRATURE_PAIRS for word in pair)])
    return {re.sub(rf"^(?:{of_roles})(?=\d*$)", "", word) for word in _words(column)} - {""}


def _only_signal(free: Sequence[Column], roles: dict[Column, str], wanted: str, listed: Sequence[Column]) -> Column:
    """The one response. Of a trace that is given both ways, as by a lock-in's X, Y, R and θ, it is that `wanted`."""
    responses = [column for column in free if roles[column] in ("real", "magnitude", "")]
    if len(responses) == 1:
        return responses[0]
    by_role = {roles[column]: column for column in responses}
    if len(responses) == 2 and by_role.keys() == {"real", "magnitude"} and _trace(responses[0]) == _trace(responses[1]):
        return by_role[wanted]
    names = ", ".join(repr(column.name) for column in listed) or "none"
    raise ValueError(f"Choose the response with --signal, and --imaginary or --phase. The columns are: {names}.")


def _partners(signals: Sequence[Column], roles: dict[Column, str], role: str) -> list[Column]:
    """For each signal, the column of this role that has its trace, or that can belong to no other. Else none at all."""
    offered = [column for column in roles if roles[column] == role and column not in signals]
    responses = {*signals, *(column for column in roles if roles[column] in ("real", "magnitude", ""))}
    if len(offered) == len(responses) == 1:
        return offered
    matches = [[column for column in offered if _trace(column) == _trace(signal)] for signal in signals]
    partners = [found[0] for found in matches if len(found) == 1]
    return partners if len(set(partners)) == len(signals) else []


def _may_be_response(column: Column) -> bool:
    known = column.values[np.isfinite(column.values)]
    is_error_of_phase = _is_named(column, _ROLE_WORDS["sigma"]) and _is_named(column, _ROLE_WORDS["phase"])
    return not (column.clock or is_error_of_phase or _is_named(column, _NO_RESPONSE)) and len(np.unique(known)) > 1


def _frequency_column(table: Columns, key: str | int | None, taken: Sequence[Column]) -> Column:
    """The one that is named so, or else the first, if it runs in order and does not merely count the rows."""
    if key is not None:
        return table.column(key, "--frequency")
    columns = table.others(*taken)
    named = [column for column in columns if _is_named(column, _FREQUENCY)]
    if named and not any(map(_runs_in_order, named[1:])):
        return named[0]
    if not named and columns and _runs_in_order(columns[0]) and _may_be_response(columns[0]):
        counts_rows = np.all(np.diff(columns[0].values) == 1)
        if not (counts_rows and any(map(_runs_in_order, columns[1:]))):
            return columns[0]
    raise ValueError(f"Choose the column of frequencies with --frequency. The columns are: {', '.join(table.numeric)}.")


def _runs_in_order(column: Column) -> bool:
    steps = np.diff(column.values[np.isfinite(column.values)])
    return bool((steps >= 0).all() or (steps <= 0).all())


def _trial_rows(f: Values, values: Values, trial: int | Literal["all"] | None) -> np.ndarray:
    """Sweeps that repeat one another are fitted together. Those that differ, as at several powers, need a choice."""
    rows = np.flatnonzero(np.isfinite(f) & np.isfinite(values))
    sweeps = np.split(rows, _turning_points(f[rows]))
    if trial is None and len(sweeps) > 1:
        within_sweeps = np.concatenate([np.diff(values[sweep]) for sweep in sweeps])
        by_frequency = np.diff(values[rows[np.argsort(f[rows], kind="stable")]])
        if np.linalg.norm(by_frequency) > _MAX_ROUGHENING * np.linalg.norm(within_sweeps):
            raise ValueError(
                f"The table holds {len(sweeps)} sweeps that differ. Choose one with --trial=1, or pass --trial=all."
            )
    if trial is None or trial == "all":
        return np.arange(len(f))
    if not 1 <= trial <= len(sweeps):
        raise ValueError(f"--trial counts the sweeps from 1 to {len(sweeps)}, so it cannot be {trial}.")
    return sweeps[trial - 1]


def _turning_points(f: Values) -> list[int]:
    """The first row of each sweep after the first. A sweep ends where the frequency turns or jumps back."""
    firsts = []
    direction = 0.0
    for row, step in enumerate(np.sign(np.diff(f)).tolist(), start=1):
        if step * direction < 0:
            firsts.append(row)
            direction = 0.0
        else:
            direction = direction or step
    return firsts
