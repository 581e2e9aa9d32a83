"""Sinusoids and ringdowns from samples, with no starting guess."""

import math
from typing import Any

import numpy as np

from oscjax.core import precision
from oscjax.core.errors import ConvergenceError
from oscjax.signals import batches
from oscjax.signals.estimates import Estimates, oscillation
from oscjax.signals.options import checked
from oscjax.signals.oscillation import Oscillation
from oscjax.signals.signals import in_seconds, signals


def fit(
    t: Any,
    y: Any,
    *,
    sigma: Any = None,
    modes: int | None = None,
    damped: bool | None = None,
    trend: int | None = None,
    frequency_range: tuple[float, float] | None = None,
    frequencies: Any = None,
    window: tuple[Any, Any] | None = None,
    robust: bool | None = None,
    onset: bool = True,
    throw: bool = True,
) -> Oscillation:
    """Fits offset + trend + Σ amplitude · exp(-decay (t - t0)) · cos(2π frequency (t - t0) + phase) to samples.

    Args:
        t: The times, in any order and spacing: numbers, or dates and durations, which count in seconds.
        y: The values, NaN where missing. Leading axes make a batch of signals, against which `t` broadcasts.
        sigma: The standard deviation of each value, taken as absolute. Without it, the residuals set the noise.
        modes: The number of modes, those of `frequencies` included. By default the data decide.
        damped: Whether all modes decay or grow, or none does. By default the data decide for each.
        trend: The degree of the polynomial trend, 0 for an offset alone. By default the data decide.
        frequency_range: The lowest and highest frequency to search, in cycles for each unit of t.
        frequencies: Frequencies that are known, and held fixed.
        window: The first and last time to fit. With dates, these are dates too, or seconds from the earliest.
        robust: True gives all outliers next to no weight, and False fits every sample. By default, only gross glitches
            and clipped peaks are left out.
        onset: Look for a quiet stretch before the ringing begins, unless `damped` is False.
        throw: Raise `ConvergenceError` if a single signal's fit ends short of its optimum. Else see `converged`.

    >>> t = np.linspace(0, 5, 200)
    >>> ring = fit(t, 0.4 + 1.5 * np.exp(-0.35 * t) * np.cos(2 * np.pi * 1.7 * t + 0.6))
    >>> int(ring.modes), ring.frequency.round(9).tolist(), ring.decay.round(9).tolist()
    (1, [1.7], [0.35])
    """
    options = checked(modes, damped, trend, frequency_range, frequencies, in_seconds(window, t), robust, onset)
    flags = {"weighted": sigma is not None, "robust": options.robust}
    if precision.tracing():
        from oscjax.signals.traced import fit_traced, is_traced

        if is_traced(t, y, sigma):
            return fit_traced(t, y, sigma, options).replace(**flags)
    given = signals(t, y, sigma)
    rows = batches.fit_all(given, options, compiled=not precision.tracing())
    shaped = Estimates(*(field.reshape(given.batch + field.shape[1:])[()] for field in rows))
    ring = oscillation(
        shaped,
        origins=None if math.isnan(given.origin) else np.full((*given.batch, 1), given.origin),
        needs_x64=_too_fine(given.t, rows),
        data=None if given.batch else np.array([given.t[0], given.y[0]]),
        **flags,
    )
    if throw and not given.batch and not ring.converged:
        raise ConvergenceError(
            "The fit did not settle at an optimum: the data do not determine so many parameters. "
            "Lower modes or trend, pass damped=False, or pass throw=False to take the best fit found.",
            ring,
        )
    return ring


def _too_fine(t: np.ndarray, rows: Estimates) -> bool:
    """Whether float32 would misplace a phase by a thousandth of a radian, or cannot hold the numbers."""
    (degree, modes), sizes = rows.sizes, abs(t[np.isfinite(t)])
    reach = float(sizes.max(initial=0))
    span = reach - float(sizes.min(initial=reach))
    fastest = float(np.fmax.reduce(rows.values[:, degree + 2 : degree + 2 + modes], axis=None, initial=0))
    largest = float(np.fmax.reduce(abs(rows.values), axis=None, initial=0))
    return reach * fastest > 2000 or reach > 2000 * span > 0 or max(largest, reach) > 1e30
