"""The sensors' samples on their common times, ready for the search. Time is x, as in `time_axis`."""

import dataclasses
import functools
import math
from typing import Any, NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Complex, Float, Inexact, Int

from oscjax.core.checks import open_range
from oscjax.core.measurements import real_array
from oscjax.numerics.periodogram import power
from oscjax.optimize.channel_noise import real_rows
from oscjax.signals.evidence import cosine_transform
from oscjax.signals.faults import faulty
from oscjax.signals.inputs import RawSignal, Unfittable
from oscjax.signals.multichannel.channels import Channels, rounding_of, scaled_channels, select_rows
from oscjax.signals.options import MAX_MODES, FitOptions, checked_options
from oscjax.signals.retiming import best_timed
from oscjax.signals.scaling import ScaledSignal, scaled_signal, with_rows
from oscjax.signals.time_axis import TimeAxis, in_window, time_axis


class RawSensors(NamedTuple):
    """As `RawSignal`, with a row for each sensor."""

    t: Float[np.ndarray, " samples"]
    y: Inexact[np.ndarray, "sensors samples"]
    sigma: Float[np.ndarray, "sensors samples"] | None
    t_eps: float
    y_eps: float


@dataclasses.dataclass(frozen=True, eq=False)
class Recording:
    """The measurements are `centres` plus the channels.

    Attributes:
        axis: The times and the mean weights, in the form that periodograms take.
        carrier: The middle of the band of complex samples, from which the frequencies of `axis` count; else 0.
        start: The time of the first sample in the window, even if it is faulty.
    """

    channels: Channels
    centres: Inexact[np.ndarray, " sensors"]
    axis: ScaledSignal
    carrier: float
    start: float
    faults: int
    options: FitOptions

    @property
    def times(self) -> TimeAxis:
        return self.axis.times

    @property
    def is_complex(self) -> bool:
        return self.channels.parts == 2

    @property
    def band(self) -> tuple[float, float]:
        """The lowest and highest frequency of a mode."""
        low, high = self.times.band
        return (self.carrier - high, self.carrier + high) if self.is_complex else (low, high)

    def complex_factors(self, of_waves: Inexact[np.ndarray, "... columns"]) -> Complex[np.ndarray, "... waves"]:
        """The factors on complex waves, from the coefficients; for real samples, those of the cosines and the sines."""
        if self.is_complex:
            return of_waves
        cosines, sines = np.split(of_waves, 2, axis=-1)
        return cosines - 1j * sines

    def with_rows(self, rows: Int[np.ndarray, " kept"]) -> Self:
        """Some of the samples, in the same coordinates."""
        channels = self.channels
        part = dataclasses.replace(channels, values=channels.values[:, rows], weights=channels.weights[:, rows])
        return dataclasses.replace(self, channels=part, axis=with_rows(self.axis, rows))

    @functools.cached_property
    def trends(self) -> Float[np.ndarray, "samples degrees"]:
        """Weighted polynomials of rising degree, made orthonormal."""
        return np.linalg.qr((self.axis.polynomials * self.axis.weights).T).Q


def signed_options(given: dict[str, Any]) -> FitOptions:
    """The options of `fit` for complex samples, whose frequencies may be negative."""
    options = checked_options(**given | {"frequency_range": None, "frequencies": None})
    band = None if given["frequency_range"] is None else open_range("frequency_range", given["frequency_range"])
    fixed = [] if given["frequencies"] is None else real_array(given["frequencies"], "frequencies").ravel().tolist()
    most = MAX_MODES if options.modes is None else options.modes
    if not all(map(math.isfinite, fixed)) or len(set(fixed)) < len(fixed) or len(fixed) > most:
        raise ValueError(f"frequencies must be finite, all different, and no more than {most} modes, not {fixed}.")
    return dataclasses.replace(options, frequency_range=band, frequencies=tuple(fixed))


def recording_of(raw: RawSensors, options: FitOptions, is_outlier: Bool[np.ndarray, "sensors samples"]) -> Recording:
    """The samples that are to be fitted. Raises `Unfittable` if they are too few."""
    is_inside = in_window(raw.t, options.window)
    if not is_inside.any():
        raise Unfittable("There are no samples inside the window." if options.window else "No time is known.")
    is_complete = is_inside & np.isfinite(raw.y)
    if raw.sigma is not None:
        is_complete &= np.isfinite(raw.sigma)
    is_faulty = is_complete & is_outlier
    if options.drop_faults:
        is_faulty |= _faults(raw, is_complete)
    rows, is_present = select_rows(raw.t, raw.y, is_complete & ~is_faulty)
    t = raw.t[rows]
    y = raw.y[:, rows]
    sigma = None if raw.sigma is None else raw.sigma[:, rows]

    known = [values[present] for values, present in zip(y, is_present, strict=True)]
    centres = np.array([np.sort(values)[len(values) // 2] for values in known])
    rounding = np.array([rounding_of(values, raw.y_eps) for values in known])
    channels = scaled_channels(y - centres[:, None], sigma, is_present, rounding, is_white=options.white_noise)
    mean_sigma = 1 / np.sqrt(np.mean(channels.weights**2, axis=0))
    carrier, band = _around_carrier(t, options, raw.t_eps) if np.iscomplexobj(y) else (0.0, options.frequency_range)
    axis_options = FitOptions(trend=options.trend, frequency_range=band, drop_faults=False)
    clearest = channels.values[clearest_sensor(channels)].real
    axis = scaled_signal(RawSignal(t, clearest, mean_sigma, raw.t_eps), axis_options)
    if channels.is_present.all():
        axis = best_timed(axis, axis_options)

    # An error in a time acts as one in the value, in proportion to the slope.
    slopes = np.sqrt(np.mean(abs(np.diff(channels.values)) ** 2, axis=1)) * len(t)
    channels = dataclasses.replace(channels, floors=np.maximum(channels.floors, slopes * axis.times.rounding))
    start = float(raw.t[is_complete.any(axis=0)].min())
    return Recording(channels, centres, axis, carrier * axis.times.span, start, int(is_faulty.sum()), options)


def clearest_sensor(channels: Channels) -> int:
    """The one whose signal stands highest above its noise, which is the median level of its spectrum."""
    spectra = power(cosine_transform(real_rows(channels.values))).reshape(channels.parts, len(channels.values), -1)
    spectra = spectra.sum(axis=0)[:, 1:]
    return int(np.argmax(spectra.sum(axis=1) / (np.median(spectra, axis=1) + channels.floors**2)))


def _faults(raw: RawSensors, is_complete: Bool[np.ndarray, "sensors samples"]) -> Bool[np.ndarray, "sensors samples"]:
    found = np.zeros(raw.y.shape, bool)
    order = np.argsort(raw.t, kind="stable")
    for sensor, values in enumerate(raw.y):
        rows = order[is_complete[sensor, order]]
        for part in real_rows(values[None, rows]) if len(rows) else ():
            found[sensor, rows] |= faulty(part)
    return found


def _around_carrier(
    t: Float[np.ndarray, " samples"], options: FitOptions, eps: float
) -> tuple[float, tuple[float, float] | None]:
    """The middle of a signed frequency range, and the range of the distances from it."""
    if options.frequency_range is None:
        return 0.0, None
    times = time_axis(t, FitOptions(), eps)
    reach = times.band[1] / times.span
    low, high = options.frequency_range
    low = -reach if math.isinf(low) else low
    high = reach if math.isinf(high) else high
    if not low < high:
        raise ValueError(f"These samples show frequencies from {-reach:g} to {reach:g}. Give frequency_range two ends.")
    if times.steps and high - low > times.steps / times.span:  # It holds aliases. Keep those nearest to 0.
        low = float(np.clip(-times.steps / times.span / 2, low, high - times.steps / times.span))
        high = low + times.steps / times.span
    return (low + high) / 2, (0.0, (high - low) / 2)
