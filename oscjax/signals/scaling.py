"""One signal as the search sees it: complete samples, in order of time, scaled to unit size."""

import dataclasses
import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from oscjax.signals.faults import faulty
from oscjax.signals.inputs import RawSignal, Unfittable
from oscjax.signals.options import FitOptions
from oscjax.signals.rounding import RMS_PER_STEP, last_printed_digit, quantisation_step
from oscjax.signals.time_axis import TimeAxis, in_window, time_axis

LONG_RECORD = 40_000  # Samples from which each pass over them costs so much that the search economises.
_THINNED_SAMPLES = 12_000  # What is kept of a long record for a first search.
_MIN_THINNED_BAND = 1000  # Cycles. So narrow a search costs next to nothing.
_MIN_ROUNDING = 1e-14  # Of the scaled values: what the arithmetic of a fit itself leaves.
_MAX_QUANTISATION_STEP = 1 / 16  # Coarser levels are the signal's own, as in a square wave.


@dataclasses.dataclass(frozen=True, eq=False)
class ScaledSignal:
    """A signal, centre + scale · y, with a weight for each residual.

    Attributes:
        sigma: The error bar of y where the weight is 1, or None if the residuals are to set it.
        rounding: The error of y that rounding alone explains.
        count: The number of samples, less those that a robust fit has set aside.
        polynomials: Legendre's polynomials of 2x - 1, up to the highest degree allowed.
        fault_times: The times of the faulty samples, which are left out.
    """

    times: TimeAxis
    y: Float[np.ndarray, " samples"]
    weights: Float[np.ndarray, " samples"]
    centre: float
    scale: float
    sigma: float | None
    rounding: float
    count: float
    polynomials: Float[np.ndarray, "degrees samples"]
    fault_times: Float[np.ndarray, " faults"]

    @property
    def is_long(self) -> bool:
        return len(self.y) > LONG_RECORD


class ScreenedRows(NamedTuple):
    """The complete samples inside the window, in order of time."""

    good: Int[np.ndarray, " good"]
    faulty: Int[np.ndarray, " faulty"]


def scaled_signal(raw: RawSignal, options: FitOptions) -> ScaledSignal:
    """The samples of one signal that are to be fitted. Raises `Unfittable` if they are too few."""
    rows, faulty_rows = screened_rows(raw, options)
    times = time_axis(raw.t[rows], options, raw.t_eps)
    distinct_times = 1 + np.count_nonzero(np.diff(times.x))
    if distinct_times < options.min_parameters:
        raise Unfittable(f"There are only {distinct_times} different times. Ask for fewer modes or a lower trend.")

    y = raw.y[rows]
    ordered = np.sort(y)
    centre = float(ordered[len(y) // 2])
    magnitude = float(abs(y).max())
    scale = float(abs(y - centre).max()) or magnitude or 1.0
    rounding = max(2 * raw.y_eps * magnitude / scale, _MIN_ROUNDING)
    step = max(quantisation_step((ordered - centre) / scale), last_printed_digit(y) / scale)
    if step < _MAX_QUANTISATION_STEP:
        rounding = max(rounding, RMS_PER_STEP * step)

    weights = np.ones(len(y))
    sigma = None
    if raw.sigma is not None:
        weights, typical_sigma = _unit_weights(raw.sigma[rows])
        sigma = typical_sigma / scale
    return ScaledSignal(
        times=times,
        y=(y - centre) / scale,
        weights=weights,
        centre=centre,
        scale=scale,
        sigma=sigma,
        rounding=rounding,
        count=len(y),
        polynomials=np.polynomial.legendre.legvander(2 * times.x - 1, options.max_degree).T,
        fault_times=raw.t[faulty_rows],
    )


def screened_rows(raw: RawSignal, options: FitOptions) -> ScreenedRows:
    """Which samples to fit. Raises `Unfittable` if they are too few."""
    min_samples = max(options.min_parameters + (raw.sigma is None), 2)  # Without sigma, the noise is a parameter too.
    rows = _complete_rows(raw, options, min_samples)
    if not options.drop_faults:
        return ScreenedRows(rows, rows[:0])
    is_faulty = faulty(raw.y[rows])
    if np.count_nonzero(~is_faulty) < min_samples:
        raise Unfittable(
            f"{is_faulty.sum()} of the {len(rows)} samples are faulty or stand in for missing values, and this fit "
            f"needs {min_samples} good ones. Give more samples, or pass robust=False to fit them all."
        )
    return ScreenedRows(rows[~is_faulty], rows[is_faulty])


def _complete_rows(raw: RawSignal, options: FitOptions, min_samples: int) -> Int[np.ndarray, " kept"]:
    """The samples inside the window that have a time, a value and an error bar, in order of time."""
    is_complete = in_window(raw.t, options.window) & np.isfinite(raw.y)
    if raw.sigma is not None:
        is_complete &= np.isfinite(raw.sigma)
    rows = np.flatnonzero(is_complete)
    if len(rows) >= min_samples:
        return rows[np.argsort(raw.t[rows], kind="stable")]

    where = ""
    cure = "Give more samples"
    if options.window:
        known = raw.t[np.isfinite(raw.t)]
        extent = f"the times run from {known.min():.10g} to {known.max():.10g}" if known.size else "no time is known"
        where = " inside the window"
        cure = f"Widen the window ({extent})"
    if min_samples > 2:
        cure += ", or ask for fewer modes or a lower trend"
    raise Unfittable(f"There are {len(rows)} complete samples{where}, but this fit needs {min_samples}. {cure}.")


def _unit_weights(sigma: Float[np.ndarray, " samples"]) -> tuple[Float[np.ndarray, " samples"], float]:
    """Weights in proportion to 1 / sigma, whose mean square is 1, and the sigma that has the weight 1."""
    smallest = float(sigma.min())
    weights = smallest / sigma  # At most 1, so that the squares cannot overflow.
    rms = math.sqrt(np.mean(weights**2))
    return weights / rms, smallest / rms


def thinned(signal: ScaledSignal, highest: float) -> tuple[ScaledSignal, Int[np.ndarray, " kept"]]:
    """Some samples of a long signal, to search up to the frequency `highest`, and their indices in it.

    One is drawn from each of equal strata, so that a higher frequency turns into noise and not into an alias. The seed
    is fixed, so that a fit can be repeated.
    """
    strata = np.linspace(0, len(signal.y), _THINNED_SAMPLES + 1).astype(int)
    rows = np.random.default_rng(0).integers(strata[:-1], strata[1:])
    rows[0] = 0
    rows[-1] = len(signal.y) - 1
    part = with_rows(signal, rows)

    low, high = signal.times.band
    high = min(high, max(highest, low + _MIN_THINNED_BAND))
    nyquist = min(_THINNED_SAMPLES / len(signal.y) * signal.times.nyquist, high)
    return dataclasses.replace(part, times=dataclasses.replace(part.times, band=(low, high), nyquist=nyquist)), rows


def with_rows(signal: ScaledSignal, rows: Int[np.ndarray, " kept"]) -> ScaledSignal:
    """Some samples of a signal, in its own coordinates."""
    return dataclasses.replace(
        signal,
        times=dataclasses.replace(signal.times, t=signal.times.t[rows], x=signal.times.x[rows]),
        y=signal.y[rows],
        weights=signal.weights[rows],
        polynomials=signal.polynomials[:, rows],
        count=len(rows) / len(signal.y) * signal.count,
    )


def part_of(signal: ScaledSignal, rows: Int[np.ndarray, " kept"], values: Float[np.ndarray, " kept"]) -> ScaledSignal:
    """`values` at some of a signal's times, as a signal of its own, whose t is the other's x.

    It is searched within the other's band, and no higher than the usual Nyquist frequency unless that band is.
    """
    low, high = signal.times.band
    band = (low, high if low > signal.times.nyquist else min(high, signal.times.nyquist))
    options = FitOptions(trend=0, frequency_range=band, drop_faults=False)
    return scaled_signal(RawSignal(signal.times.x[rows], values), options)
