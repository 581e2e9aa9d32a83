"""Sinusoids and ringdowns from samples, with no starting guess."""

import math
import operator
from typing import Any

import numpy as np

from oscjax.core import precision
from oscjax.core.errors import ConvergenceError
from oscjax.signals.batches import fit_batch
from oscjax.signals.estimates import Estimates, as_oscillation
from oscjax.signals.inputs import RawSignal, is_complex, raw_batch, window_in_seconds
from oscjax.signals.options import FitOptions, checked_options
from oscjax.signals.oscillation import Oscillation
from oscjax.signals.sensors import SharedOscillation
from oscjax.signals.sensors.api import fit_shared
from oscjax.signals.time_axis import in_window
from oscjax.signals.traced import fit_traced, is_traced

_MAX_FLOAT32_CYCLES = 2000  # From t = 0. Beyond them, float32 misplaces a phase by a thousandth of a radian.
_MAX_FLOAT32_MAGNITUDE = 1e30  # Leaves room below its overflow for sums and products.


def fit(
    t: Any,
    y: Any,
    *,
    sigma: Any = None,
    shared: bool = False,
    modes: int | None = None,
    damped: bool | None = None,
    trend: int | None = None,
    frequency_range: tuple[float, float] | None = None,
    frequencies: Any = None,
    window: tuple[Any, Any] | None = None,
    robust: bool | None = None,
    onset: bool = True,
    noise: str = "auto",
    throw: bool = True,
) -> Any:
    """Fits offset + trend + Σ amplitude · exp(-decay (t - t0)) · cos(2π frequency (t - t0) + phase) to samples.

    Args:
        t: The times, in any order and spacing: numbers, or dates and durations, which count in seconds.
        y: The values, NaN where missing. Leading axes make a batch of signals, against which `t` broadcasts.
            Complex values are a sum of complex exponentials, whose frequencies have signs.
        sigma: The standard deviation of each value, taken as absolute. Without it, the residuals set the noise.
        shared: The rows of `y` are sensors with the same frequencies and decays. Any further leading axes are a batch.
        modes: The number of modes, those of `frequencies` included. By default the data decide.
        damped: Whether all modes decay or grow, or none does. By default the data decide for each.
        trend: The degree of the polynomial trend, 0 for an offset alone. By default the data decide.
        frequency_range: The lowest and highest frequency to search, in cycles for each unit of t.
        frequencies: Frequencies that are known, and held fixed.
        window: The first and last time to fit. With dates, these are dates too, or seconds from the earliest.
        robust: True gives all outliers next to no weight, and False fits every sample. By default, only stand-ins such
            as -999, gross glitches and clipped peaks are left out.
        onset: Look for a quiet stretch before the ringing begins, unless `damped` is False.
        noise: With "auto", the standard errors allow for noise that is correlated or whose size varies, where the
            residuals show that. "white" gives the classical errors of least squares.
        throw: Raise `ConvergenceError` if a single signal's fit ends short of its optimum. Else see `converged`.

    Returns:
        An `Oscillation`; with `shared` or complex values, a `SharedOscillation`.

    >>> t = np.linspace(0, 5, 200)
    >>> ring = fit(t, 0.4 + 1.5 * np.exp(-0.35 * t) * np.cos(2 * np.pi * 1.7 * t + 0.6))
    >>> int(ring.modes), ring.frequency.round(9).tolist(), ring.decay.round(9).tolist()
    (1, [1.7], [0.35])
    """
    given = {
        "modes": modes,
        "damped": damped,
        "trend": trend,
        "frequency_range": frequency_range,
        "frequencies": frequencies,
        "window": window_in_seconds(window, t),
        "robust": robust,
        "onset": onset,
        "noise": noise,
    }
    if shared not in (True, False):
        raise ValueError(f"shared must be True or False, not {shared!r}.")
    ring: Oscillation | SharedOscillation
    if shared or is_complex(y):
        if is_traced(t, y, sigma):
            raise ValueError(
                "A fit to shared modes or complex samples cannot run inside jit, vmap or grad. Its result can."
            )
        ring = fit_shared(t, y, sigma, given, shared=bool(shared))
    elif is_traced(t, y, sigma):
        options = checked_options(**given)
        return fit_traced(t, y, sigma, options).replace(weighted=sigma is not None, robust=options.robust)
    else:
        ring = _fit_each(t, y, sigma, checked_options(**given))
    if throw and not np.ndim(ring.converged) and not ring.converged:
        raise ConvergenceError(
            "The fit did not settle at an optimum: the data do not determine so many parameters. "
            "Lower modes or trend, pass damped=False, or pass throw=False to take the best fit found.",
            ring,
        )
    return ring


def _fit_each(t: Any, y: Any, sigma: Any, options: FitOptions) -> Oscillation:
    """Real signals, each with modes of its own."""
    batch = raw_batch(t, y, sigma)
    estimates = fit_batch(batch, options, inside_trace=precision.tracing())
    is_single = not batch.batch_shape
    return as_oscillation(
        _with_batch_axes(estimates, batch.batch_shape),
        origins=None if math.isnan(batch.origin) else np.full((*batch.batch_shape, 1), batch.origin),
        needs_x64=_is_beyond_float32(batch.t, estimates),
        data=_samples_in_window(batch.signal(0), options.window) if is_single else None,
        window=None if options.window is None else np.full((*batch.batch_shape, 2), options.window),
        weighted=sigma is not None,
        robust=options.robust,
    )


def _with_batch_axes(estimates: Estimates, batch_shape: tuple[int, ...]) -> Estimates:
    """The rows in the caller's leading axes, of which a single signal has none."""
    if not batch_shape:
        return estimates.map(operator.itemgetter(0))
    return estimates.map(lambda field: field.reshape(batch_shape + field.shape[1:]))


def _samples_in_window(raw: RawSignal, window: tuple[float, float] | None) -> np.ndarray:
    samples = np.array([raw.t, raw.y])
    return samples if window is None else samples[:, in_window(raw.t, window)]


def _is_beyond_float32(t: np.ndarray, estimates: Estimates) -> bool:
    """Whether float32 would misplace the phases or the times, or cannot hold the numbers."""
    distances = abs(t[np.isfinite(t)])
    furthest = float(distances.max(initial=0))
    span = furthest - float(distances.min(initial=furthest))
    frequencies = estimates.values[:, estimates.layout.indices("frequency")]
    fastest = float(np.fmax.reduce(frequencies, axis=None, initial=0))
    largest = float(np.fmax.reduce(abs(estimates.values), axis=None, initial=furthest))
    has_fine_phases = furthest * fastest > _MAX_FLOAT32_CYCLES
    has_fine_times = furthest > _MAX_FLOAT32_CYCLES * span > 0
    return has_fine_phases or has_fine_times or largest > _MAX_FLOAT32_MAGNITUDE
