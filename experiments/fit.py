"""Fit sinusoids and ringdowns to a table, with no starting guess.

    oscjax fit --data=ring.csv --time=t --signal=angle

Prints each value ± its standard error, and writes modes.csv, fit.csv and a figure of data, fit, residuals and spectrum.
"""

import dataclasses
from typing import Any, Literal, NamedTuple

import numpy as np

import oscjax
from oscjax import Range, setting

_PER_MODE = ("frequency", "period", "omega", "amplitude", "phase", "sine_phase", "decay", "quality")
_OVERALL = ("modes", "offset", "t0", "r_squared", "noise", "chi_squared", "dof", "converged", "structured", "outliers")
_SECONDS_IN = {"d": 86400, "h": 3600, "min": 60}
_OPTIONS = ("modes", "damped", "trend", "frequency_range", "frequencies", "window", "robust", "onset", "noise")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings(oscjax.TableSettings):
    time: str | None = setting(None, "The column of times, by name or number. Dates and clock times count in seconds.")
    signal: str | None = setting(None, "The column of values.")
    sigma: str | None = setting(None, "The column of error bars, or none. Default: one that is named like them.")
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


class Fitted(NamedTuple):
    ring: "oscjax.Oscillation"
    series: oscjax.Series
    failure: str | None = None


def run(settings: Settings) -> Fitted:
    series = settings.table().series(
        settings.time, settings.signal, settings.sigma, recording=settings.recording, trial=settings.trial
    )
    options = {name: getattr(settings, name) for name in _OPTIONS}
    sigma = series.sigma.values if series.sigma else None
    ring, failure = oscjax.attempt(oscjax.fit, series.time.values, series.signal.values, sigma=sigma, **options)
    origins = None if series.time.origin is None else np.array([series.time.origin])
    named = ring.replace(inputs=(series.time.name,), output=series.signal.name, origins=origins)
    return Fitted(named, series, failure)


def report(settings: Settings, result: Fitted) -> oscjax.Report:
    ring = result.ring
    modes = _modes_table(ring)
    leading = {name: getattr(ring, name) for name in ("frequency", "amplitude", "decay")}
    overall = {name: getattr(ring, name) for name in _OVERALL}
    others = {
        "offset_stderr": ring.stderr.offset,
        "trend": ring.trend,
        "faults": ring.faults,
        "alias": ring.alias,
        "correlated": ring.correlated,
        "heteroscedastic": ring.heteroscedastic,
        "rows": ring.samples,
        "skipped_rows": result.series.skipped,
    }
    return oscjax.Report(
        summary=_summary(ring, result.series),
        metrics=leading | overall | modes | others,
        tables={"modes": modes, "fit": lambda: _samples_table(ring)},
        figures={"fit": ring.plot},
        models={"result": ring},
        objective="noise",
        failure=result.failure,
    )


def _modes_table(ring: "oscjax.Oscillation") -> dict[str, Any]:
    table = {}
    for name in _PER_MODE:
        table[name] = getattr(ring, name)
        table[f"{name}_stderr"] = getattr(ring.stderr, name)
    return table | {"wander": ring.wander}


def _samples_table(ring: "oscjax.Oscillation") -> dict[str, Any]:
    assert ring.data is not None  # Only a batch holds none.
    t, y = ring.data
    fitted = ring(t)
    return {"time": t, "data": y, "fit": fitted, "residual": y - fitted}


def _summary(ring: "oscjax.Oscillation", series: oscjax.Series) -> str:
    lines = [series.describe(), ring.summary()]
    periods = [_duration(period) for period in ring.period[~ring.wander] if np.isfinite(period)]
    if series.time.clock and periods:
        lines.append(f"Frequencies and decays are per second. Periods: {', '.join(periods)}.")
    return "\n".join(lines)


def _duration(seconds: float) -> str:
    """In the largest unit of which it holds at least two."""
    for unit, size in _SECONDS_IN.items():
        if seconds >= 2 * size:
            return f"{seconds / size:.6g} {unit}"
    return f"{seconds:.6g} s"
