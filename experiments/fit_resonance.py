"""Find the resonant frequencies and Q of a swept measurement in a table, with no starting guess.

    oscjax fit_resonance --data=sweep.csv
    oscjax fit_resonance --data=sweep.csv --frequency=1 --signal=2 --imaginary=3

Prints each value ± its standard error, and writes modes.csv, fit.csv and a figure of data, fit and residuals.
"""

import dataclasses
from typing import Literal, NamedTuple

import numpy as np

import oscjax
from oscjax import Column, Range, SweptResponse, setting

_OPTIONS = ("modes", "delay", "frequency_range", "robust", "noise")
_OVERALL = ("modes", "delay", "scale", "r_squared", "noise", "chi_squared", "dof", "converged", "structured", "faults")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings(oscjax.TableSettings):
    frequency: str | None = setting(None, "The column of frequencies, by name or number.")
    signal: tuple[str, ...] | None = setting(None, "The column of magnitudes or real parts; one for each sensor.")
    imaginary: tuple[str, ...] | None = setting(None, "The imaginary parts, or none. Default: a column so named.")
    phase: tuple[str, ...] | None = setting(None, "The phases, or none. Default: a column so named.")
    phase_unit: Literal["degrees", "radians"] | None = setting(None, "Default: the header's, or the data decide.")
    sigma: tuple[str, ...] | None = setting(None, "The error bars of the magnitudes, or of each part, or none.")
    trial: int | Literal["all"] | None = setting(None, "Which of several sweeps to fit, from 1; or all, together.")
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


def run(settings: Settings) -> Fitted:
    if settings.rate is not None:
        raise ValueError("A sweep has no times, so --rate does not apply. The table needs a column of frequencies.")
    parts = {name: getattr(settings, name) for name in ("imaginary", "phase", "sigma")}
    sweep = oscjax.swept_response(settings.table(), settings.frequency, settings.signal, **parts, trial=settings.trial)
    if settings.phase_unit and not sweep.phase:
        raise ValueError("--phase_unit needs a column of phases. Name it with --phase.")
    values = _rows(sweep.signal)
    sigma = _rows(sweep.sigma) if sweep.sigma else None
    scale = settings.scale or ("db" if sweep.is_in_decibels else None)
    if sweep.phase:
        return _fit_polar(settings, sweep, values, sigma, scale or ("db" if (values < 0).any() else "linear"))
    if sweep.imaginary:
        if sweep.is_in_decibels:
            raise ValueError("Decibels are no real parts. Name the phases with --phase, or pass --imaginary=none.")
        values = values + 1j * _rows(sweep.imaginary)
    return _fit(settings, sweep, values, sigma, scale)


def _rows(columns: tuple[Column, ...]) -> np.ndarray:
    return np.array([column.values for column in columns])


def _fit(
    settings: Settings, sweep: SweptResponse, values: np.ndarray, sigma: np.ndarray | None, scale: str | None = None
) -> Fitted:
    options = {name: getattr(settings, name) for name in _OPTIONS}
    options |= {"sigma": sigma, "scale": scale}
    options["background"] = False if settings.background == -1 else settings.background
    h = values if len(values) > 1 else values[0]
    found, failure = oscjax.attempt(oscjax.fit_resonance, sweep.frequency.values, h, **options)
    names = tuple(column.name for column in sweep.signal)
    named = found.replace(inputs=(sweep.frequency.name,), sensors=names, unit=sweep.frequency.unit)
    return Fitted(named, sweep.describe(), failure)


def _fit_polar(
    settings: Settings, sweep: SweptResponse, values: np.ndarray, sigma: np.ndarray | None, scale: str
) -> Fitted:
    """If the phases' unit is not stated, and the likelier gives no plain fit, the other is tried too."""
    magnitudes, slopes = _linear_magnitudes(values, scale)
    fits = []
    for unit in [settings.phase_unit] if settings.phase_unit else sweep.phase_units:
        angles = np.radians(_rows(sweep.phase)) if unit == "degrees" else _rows(sweep.phase)
        fitted = _fit(settings, sweep, magnitudes * np.exp(1j * angles), None if sigma is None else sigma * slopes)
        fits.append(fitted._replace(reading=f"{fitted.reading} Magnitudes are taken as {scale}, and phases as {unit}."))
        if not (fitted.failure or fitted.found.structured or fitted.found.modes > 1):
            break
    return min(fits, key=lambda fitted: (fitted.failure is not None, _schwarz_criterion(fitted.found)))


def _linear_magnitudes(values: np.ndarray, scale: str) -> tuple[np.ndarray, np.ndarray]:
    """With their derivatives by the values."""
    if scale == "db":
        magnitudes = 10 ** (values / 20)
        return magnitudes, magnitudes * np.log(10) / 20
    if (values < 0).any():
        raise ValueError("Some magnitudes are negative. If they are decibels, pass --scale=db.")
    return (np.sqrt(values), 0.5 / np.sqrt(values)) if scale == "power" else (values, np.ones_like(values))


def _schwarz_criterion(found: "oscjax.Resonance") -> float:
    """Of the magnitudes alone, which are the same in whatever unit the phases are read."""
    f, h = found.samples_or(None, None)
    misfit = np.nanmean((abs(h) - abs(found(f))) ** 2)
    return float(h.size * np.log(misfit) + np.log(h.size) * len(found.parameters))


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
