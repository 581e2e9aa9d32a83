"""Fit sinusoids and ringdowns to a table, with no starting guess.

    oscjax fit --data=ring.csv --time=t --signal=angle
    oscjax fit --data=hammer.csv --signal=ax,ay,az --rate=2000
    oscjax fit --data=echo.csv --signal=I --imaginary=Q

Prints each value ± its standard error, and writes modes.csv, fit.csv and a figure of the data, the fit and residuals.
A mode that changes with its amplitude also gets backbone.csv and a figure of that.
"""

import dataclasses
from typing import Any, Literal, NamedTuple

import numpy as np

import oscjax
from oscjax import Range, setting

_PER_MODE = ("frequency", "period", "omega", "amplitude", "phase", "sine_phase", "decay", "quality", "damping_ratio")
_OVERALL = (
    *("modes", "offset", "trend", "t0", "r_squared", "noise", "chi_squared", "dof", "converged"),
    *("structured", "correlated", "heteroscedastic", "outliers", "faults", "alias"),
)
_SECONDS_IN = {"d": 86400, "h": 3600, "min": 60}
_OPTIONS = ("modes", "damped", "trend", "frequency_range", "frequencies", "window", "robust", "onset", "noise")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings(oscjax.TableSettings):
    time: str | None = setting(None, "The column of times, by name or number. Dates and clock times count in seconds.")
    signal: str | None = setting(None, "The column of values; or several, as in ax,ay,az, which share their modes.")
    imaginary: str | None = setting(None, "For complex samples, the column of each signal's imaginary part.")
    sigma: str | None = setting(None, "Each signal's column of error bars, or none. Default: one that is named so.")
    recording: str | None = setting(None, "The column that tells trials apart. Default: detected.")
    trial: str | None = setting(None, "Which of several trials to fit, by its label; or all, as one signal.")
    modes: int | None = setting(None, "The number of modes, fixed ones included. Default: the data decide.")
    damped: bool | None = setting(None, "Whether modes decay or grow. Default: the data decide for each.")
    trend: int | None = setting(None, "The degree of a polynomial trend, 0 for none. Default: the data decide.")
    frequency_range: Range | None = setting(None, "The frequencies to search, low:high, in cycles per unit of time.")
    frequencies: tuple[float, ...] | None = setting(None, "Known frequencies to hold fixed, such as 50,1/12.")
    window: Range | None = setting(None, "The times to fit, first:last.")
    robust: bool | None = setting(None, "Set all outliers aside, or none. Default: only glitches and clipped peaks.")
    onset: bool = setting(True, "Look for a quiet stretch before the ringing begins.")
    noise: Literal["auto", "white"] = setting(
        "auto", "Allow for correlated or varying noise, or give classical errors."
    )


class Signals(NamedTuple):
    """A series for each sensor, all on the same rows, and for complex samples one for each imaginary part."""

    real: tuple[oscjax.Series, ...]
    imaginary: tuple[oscjax.Series, ...] = ()


class Fitted(NamedTuple):
    ring: "oscjax.Oscillation | oscjax.SharedOscillation"
    signals: Signals
    failure: str | None = None

    @property
    def series(self) -> oscjax.Series:
        """That of the first sensor, which has the times of all."""
        return self.signals.real[0]


def run(settings: Settings) -> Fitted:
    signals = _read_signals(settings)
    time = signals.real[0].time
    values = np.array([series.signal.values for series in signals.real])
    if signals.imaginary:
        values = values + 1j * np.array([series.signal.values for series in signals.imaginary])
    sigma = _error_bars(signals.real)
    shared = len(values) > 1
    if not shared:
        values = values[0]
        sigma = None if sigma is None else sigma[0]

    options = {name: getattr(settings, name) for name in _OPTIONS}
    ring, failure = oscjax.attempt(oscjax.fit, time.values, values, sigma=sigma, shared=shared, **options)
    ring = ring.replace(inputs=(time.name,), origins=None if time.origin is None else np.array([time.origin]))
    if isinstance(ring, oscjax.Oscillation):
        signal = signals.real[0].signal
        return Fitted(ring.replace(output=signal.name, units=(time.unit, signal.unit)), signals, failure)
    return Fitted(ring.replace(sensors=_sensor_names(signals), unit=time.unit), signals, failure)


def _read_signals(settings: Settings) -> Signals:
    table = settings.table()
    trials = {"recording": settings.recording, "trial": settings.trial}
    if settings.signal is None:
        if settings.imaginary is not None:
            raise ValueError("--imaginary needs --signal, the column of the real part.")
        return Signals((table.series(settings.time, None, settings.sigma, **trials),))

    real = table.keys_in(settings.signal)
    imaginary = [] if settings.imaginary is None else table.keys_in(settings.imaginary)
    if imaginary and len(imaginary) != len(real):
        raise ValueError("--imaginary must name one column for each of --signal.")
    sigmas = [settings.sigma] if settings.sigma is None else table.keys_in(settings.sigma)
    if len(sigmas) == 1:  # One choice holds for all.
        sigmas = [*sigmas] * len(real)
    series = table.channels(settings.time, real + imaginary, [*sigmas, *["none"] * len(imaginary)], **trials)
    return Signals(series[: len(real)], series[len(real) :])


def _error_bars(sensors: tuple[oscjax.Series, ...]) -> np.ndarray | None:
    bars = [series.sigma.values for series in sensors if series.sigma]
    if 0 < len(bars) < len(sensors):
        name = next(series.signal.name for series in sensors if not series.sigma)
        raise ValueError(f"{name!r} has no error bars, but others do. Give all of them with --sigma, or --sigma=none.")
    return np.array(bars) if bars else None


def _sensor_names(signals: Signals) -> tuple[str, ...]:
    """The columns' names, or their numbers where names repeat."""
    names = tuple(series.signal.name for series in signals.real)
    if len(set(names)) < len(names):
        return tuple(f"column {series.signal.places[0] + 1}" for series in signals.real)
    return names


def report(settings: Settings, result: Fitted) -> oscjax.Report:
    ring = result.ring
    tables: dict[str, Any]
    figures: dict[str, Any] = {"fit": ring.plot}
    if isinstance(ring, oscjax.Oscillation):
        tables = {"modes": _modes_table(ring), "fit": lambda: _samples_table(ring)}
        if ring.nonlinear.any():
            tables["backbone"] = ring.backbone
            figures["backbone"] = ring.plot_backbone
    else:
        tables = {"modes": ring.modes_table(), "fit": ring.samples_table}

    leading = {name: getattr(ring, name) for name in ("frequency", "amplitude", "decay")}
    overall = {name: getattr(ring, name) for name in _OVERALL} | {"offset_stderr": ring.stderr.offset}
    rows = {"rows": ring.samples, "skipped_rows": result.series.skipped}
    return oscjax.Report(
        summary=_summary(result),
        metrics=_in_real_parts(leading | overall) | tables["modes"] | rows,
        tables=tables,
        figures=figures,
        models={"result": ring},
        objective="noise" if np.ndim(ring.noise) == 0 else "chi_squared",
        failure=result.failure,
    )


def _in_real_parts(metrics: dict[str, Any]) -> dict[str, Any]:
    parts: dict[str, Any] = {}
    for name, value in metrics.items():
        parts |= {f"{name}_real": value.real, f"{name}_imag": value.imag} if np.iscomplexobj(value) else {name: value}
    return parts


def _modes_table(ring: "oscjax.Oscillation") -> dict[str, Any]:
    table = {}
    for name in _PER_MODE:
        table[name] = getattr(ring, name)
        table[f"{name}_stderr"] = getattr(ring.stderr, name)
    return table | {name: getattr(ring, name) for name in ("wander", "harmonic", "nonlinear", "damping_law")}


def _samples_table(ring: "oscjax.Oscillation") -> dict[str, Any]:
    assert ring.data is not None  # Only a batch holds none.
    t, y = ring.data
    fitted = ring(t)
    low, high = ring.band(t)
    return {"time": t, "data": y, "fit": fitted, "residual": y - fitted, "low": low, "high": high}


def _summary(result: Fitted) -> str:
    ring = result.ring
    first, *others = (*result.signals.real, *result.signals.imaginary)
    lines = [first.describe(*others), ring.summary()]
    periods = ring.period[~ring.wander] if isinstance(ring, oscjax.Oscillation) else ring.period
    durations = [_duration(period) for period in periods if np.isfinite(period)]
    if first.time.clock and durations:
        lines.append(f"Frequencies and decays are per second. Periods: {', '.join(durations)}.")
    return "\n".join(lines)


def _duration(seconds: float) -> str:
    """In the largest unit of which it holds at least two."""
    for unit, size in _SECONDS_IN.items():
        if seconds >= 2 * size:
            return f"{seconds / size:.6g} {unit}"
    return f"{seconds:.6g} s"
