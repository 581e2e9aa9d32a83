"""Resonant frequencies and quality factors from a sweep, with no starting guess."""

from typing import Any

import numpy as np

from oscjax.core.checks import open_range, require_choice, whole_number
from oscjax.core.errors import ConvergenceError
from oscjax.core.measurements import real_array
from oscjax.core.threads import one_blas_thread
from oscjax.numerics.residual_statistics import robust_deviation
from oscjax.signals.inputs import machine_epsilon, real_or_complex_array
from oscjax.signals.resonance.conversion import result_of
from oscjax.signals.resonance.readings import select_reading
from oscjax.signals.resonance.result import Resonance
from oscjax.signals.resonance.sweep import MAX_DEGREE, MAX_RESONANCES, RawSweep, ResonanceOptions, screened
from oscjax.signals.traced import is_traced

_MAX_DECIBELS = 400.0  # Larger values are no decibels: no instrument spans 20 decades.
_NEARLY_LINEAR_DECIBELS = 3.0  # Smaller values fit about as well whether or not they are decibels.
# Noise does not bring so many values in a row so far below zero, in standard deviations of a difference of two.
_NEGATIVE_RUN = 4
_NEGATIVE_DEVIATIONS = 1.5


def fit_resonance(
    f: Any,
    h: Any,
    *,
    sigma: Any = None,
    scale: str | None = None,
    modes: int | None = None,
    background: int | bool | None = None,
    delay: bool | None = None,
    frequency_range: tuple[float, float] | None = None,
    robust: bool = True,
    noise: str = "auto",
    throw: bool = True,
) -> Resonance:
    """Fits resonances, as peaks or dips, on a smooth background to a swept measurement.

    Args:
        f: The frequencies, in any order, spacing and unit.
        h: The response, NaN where missing: complex values, or real ones on any `scale`. Rows are sensors, which share
            the resonances.
        sigma: The standard deviation of each value, or of each part of a complex one, taken as absolute.
        scale: What real values are: "linear" magnitudes, "db", or "power". By default the data decide.
        modes: The number of resonances inside the sweep. By default the data decide.
        background: The degree of the polynomial background, or False for none. By default the data decide.
        delay: Whether complex values have a cable delay. By default the data decide.
        frequency_range: The lowest and highest frequency to fit.
        robust: Leave out stand-ins such as -999, and single samples that lie far off.
        noise: With "auto", the fit allows for noise that grows with the signal, is correlated, or is shared between
            sensors, where the residuals show that. "white" gives plain least squares and its classical errors.
        throw: Raise `ConvergenceError` if there is no resonance, or if the fit ends short of its optimum.

    >>> f = np.linspace(95, 105, 201)
    >>> found = fit_resonance(f, abs(1 - 0.8 / (1 + 2j * 50 * (f / 101 - 1))))
    >>> found.frequency.round(6).tolist(), found.quality.round(6).tolist(), found.dip.tolist()
    ([101.0], [50.0], [True])
    """
    if is_traced(f, h, sigma):
        raise ValueError("fit_resonance cannot run inside jit, vmap or grad. Its result can.")
    raw = _raw_sweep(f, h, sigma)
    options = _checked_options(modes, background, delay, frequency_range, robust, noise)
    if delay is not None and not np.iscomplexobj(raw.h):
        raise ValueError("A delay turns only the phase, so it does not apply to real values. Leave out delay.")
    raw = screened(raw, options)
    with np.errstate(all="ignore"), one_blas_thread():
        best, rival_scales = select_reading(raw, _scales(raw, scale), options)
        found = result_of(best, shared=np.ndim(h) > 1)
    failure = _failure(found, options)
    found = found.replace(data=(raw.f, raw.h), rival_scales=rival_scales, converged=np.bool_(failure is None))
    if throw and failure:
        raise ConvergenceError(failure, found)
    return found


def _raw_sweep(f: Any, h: Any, sigma: Any) -> RawSweep:
    frequencies = real_array(f, "f")
    values = real_or_complex_array(h, "h")
    if frequencies.ndim != 1 or values.ndim not in (1, 2) or values.shape[-1:] != frequencies.shape or not values.size:
        hint = " Frequency runs along the last axis: transpose h." if values.shape[:1] == frequencies.shape else ""
        raise ValueError(
            f"f must have the shape [samples], and h [samples] or [sensors, samples], but they have "
            f"{frequencies.shape} and {values.shape}.{hint if values.size else ''}"
        )
    values = np.atleast_2d(values)
    if sigma is not None:
        sigma = real_array(sigma, "sigma")
        if (sigma <= 0).any():
            raise ValueError(f"sigma must be positive, but holds {np.nanmin(sigma):g}. Mark a value to skip with NaN.")
        try:
            sigma = np.broadcast_to(sigma, values.shape)
        except ValueError:
            raise ValueError(f"sigma has the shape {sigma.shape}, which does not broadcast to that of h.") from None
    return RawSweep(frequencies, values, sigma, machine_epsilon(np.asarray(f)), machine_epsilon(np.real(np.asarray(h))))


def _checked_options(
    modes: Any, background: Any, delay: Any, frequency_range: Any, robust: Any, noise: Any
) -> ResonanceOptions:
    require_choice("noise", noise, ("auto", "white"))
    if delay not in (None, True, False):
        raise ValueError(f"delay must be True, False or None, not {delay!r}. Its size is always fitted.")
    if robust not in (True, False):
        raise ValueError(f"robust must be True or False, not {robust!r}.")
    if background is True:
        raise ValueError("background is a degree, such as 0 for a constant, or False for none.")
    if background is not None:
        background = -1 if background is False else whole_number("background", background, 0, MAX_DEGREE)
    return ResonanceOptions(
        modes=None if modes is None else whole_number("modes", modes, 1, MAX_RESONANCES),
        background=background,
        delay=None if delay is None else bool(delay),
        frequency_range=None if frequency_range is None else open_range("frequency_range", frequency_range),
        robust=bool(robust),
        white_noise=noise == "white",
    )


def _scales(raw: RawSweep, scale: str | None) -> list[str]:
    """The readings of the values that are possible, in the order of preference."""
    if np.iscomplexobj(raw.h):
        if scale is not None:
            raise ValueError("scale says what real values are, so it does not apply to complex ones. Leave it out.")
        return ["complex"]
    rows = [row[np.isfinite(row)] for row in raw.h[:, np.argsort(raw.f)]]
    largest = max(abs(row).max() for row in rows)
    is_negative = any(map(_is_clearly_negative, rows))
    if scale is None:
        possible = ["db", "power"] if is_negative else ["linear", "power", "db"]
        has_both_signs = is_negative and any(_is_clearly_negative(-row) for row in rows)
        if has_both_signs and largest < _NEARLY_LINEAR_DECIBELS:  # Likelier one output of a lock-in amplifier.
            possible = ["power", "db"]
        return [name for name in possible if name != "db" or largest < _MAX_DECIBELS]
    require_choice("scale", scale, ("linear", "db", "power"))
    if scale == "db" and largest >= _MAX_DECIBELS:
        raise ValueError(f"Values of {largest:.3g} are no decibels. Pass scale='linear' or 'power'.")
    if scale == "linear" and is_negative:
        raise ValueError("Values lie well below zero, so they are no magnitudes. Pass scale='db' or 'power'.")
    return [scale]


def _is_clearly_negative(values: np.ndarray) -> bool:
    """Whether some neighbouring values are further below zero than noise that is added to a magnitude would go."""
    noise = robust_deviation(np.diff(values))
    neighbours = np.lib.stride_tricks.sliding_window_view(values, min(_NEGATIVE_RUN, len(values)))
    return bool(neighbours.max(axis=1).min() < -_NEGATIVE_DEVIATIONS * noise)


def _failure(found: Resonance, options: ResonanceOptions) -> str | None:
    low, high = found.searched
    if not found.modes:
        cause = "nothing stands out from the noise and a smooth background"
        if len(found.outer_frequency):
            cause = "the response peaks outside that range, or is too broad for it. Widen the sweep"
        elif found.structured:
            cause += ". If it holds a peak of another shape than a resonance's, set modes"
        elif found.faults:
            cause += ". Single samples lie far off: if one is a resonance, sweep it more finely"
        return f"There is no resonance from {low:.10g} to {high:.10g}: {cause}."
    if options.modes not in (None, found.modes):
        return f"The sweep holds {found.modes} resonances, and no fit with {options.modes} was found. Change modes."
    if not found.converged:
        return "The fit did not settle at an optimum. Fit a narrower frequency_range, or lower modes or background."
    return None
