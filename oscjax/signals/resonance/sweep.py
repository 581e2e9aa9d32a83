"""The options of `fit_resonance`, and the samples of a sweep ready for the search.

Inside the search, frequency is u, from -1 at the lowest sample to 1 at the highest.
"""

import dataclasses
import functools
import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Inexact

from oscjax.core.stand_ins import stand_ins
from oscjax.optimize.channel_noise import real_rows
from oscjax.signals.inputs import Unfittable
from oscjax.signals.multichannel.channels import Channels, rounding_of, scaled_channels, select_rows
from oscjax.signals.time_axis import in_window

MAX_RESONANCES = 40
MAX_CHOSEN_RESONANCES = 20
MAX_DEGREE = 12
MAX_CHOSEN_DEGREE = 6
NEPERS_PER_DECIBEL = math.log(10) / 20
MIN_SAMPLES = 6  # One more than the parameters of a line on a background, and its noise.


class ResonanceOptions(NamedTuple):
    """None leaves a choice to the data. A `background` of -1 is none."""

    modes: int | None
    background: int | None
    delay: bool | None
    frequency_range: tuple[float, float] | None
    robust: bool
    white_noise: bool


class RawSweep(NamedTuple):
    """The caller's arrays, with a row for each sensor, and the relative rounding errors of their number types.

    `screened` keeps the samples inside the range, with NaN for each value that is unusable, and counts the `faults`.
    """

    f: Float[np.ndarray, " samples"]
    h: Inexact[np.ndarray, "sensors samples"]
    sigma: Float[np.ndarray, "sensors samples"] | None
    f_eps: float
    h_eps: float
    faults: int = 0


@dataclasses.dataclass(frozen=True, eq=False)
class Sweep:
    """The samples in order of frequency, f = centre + half_span · u. Decibels have become magnitudes.

    Attributes:
        scale: "complex", "linear", "db" or "power".
        log_jacobian: What turns a deviance of the channels into one of the caller's values, so that scales compare.
    """

    channels: Channels
    u: Float[np.ndarray, " samples"]
    centre: float
    half_span: float
    scale: str
    log_jacobian: float
    faults: int
    options: ResonanceOptions

    @property
    def carrier(self) -> float:
        """The centre in units of u, from zero frequency."""
        return self.centre / self.half_span

    @functools.cached_property
    def polynomials(self) -> Float[np.ndarray, "degrees samples"]:
        return np.polynomial.legendre.legvander(self.u, max(self.options.background or 0, MAX_CHOSEN_DEGREE)).T

    @functools.cached_property
    def smoothed(self) -> Float[np.ndarray, "sensors samples"]:
        """The mean magnitude of each value and its two neighbours."""
        padded = np.pad(abs(self.channels.values), ((0, 0), (1, 1)), "edge")
        return (padded[:, :-2] + padded[:, 1:-1] + padded[:, 2:]) / 3

    @functools.cached_property
    def finest_step(self) -> float:
        steps = np.diff(self.u)
        return float(steps[steps > 0].min())


def screened(raw: RawSweep, options: ResonanceOptions) -> RawSweep:
    """Raises `Unfittable` if too few samples are left."""
    inside = in_window(raw.f, options.frequency_range)
    f = raw.f[inside]
    h = raw.h[:, inside]
    sigma = None if raw.sigma is None else raw.sigma[:, inside]
    is_complete = np.isfinite(h) if sigma is None else np.isfinite(h) & np.isfinite(sigma)
    _require_samples(min(len(np.unique(f[present])) for present in is_complete), raw.f, options)
    is_faulty = np.zeros(h.shape, bool)
    for sensor, present in enumerate(is_complete) if options.robust else ():
        for part in real_rows(h[None, sensor, present]):
            is_faulty[sensor, present] |= stand_ins(part, f[present])
    return raw._replace(f=f, h=np.where(is_complete & ~is_faulty, h, np.nan), sigma=sigma, faults=int(is_faulty.sum()))


def sweep_of(raw: RawSweep, scale: str, options: ResonanceOptions) -> Sweep:
    """The `screened` samples, read on this `scale`."""
    rows, is_present = select_rows(raw.f, raw.h, np.isfinite(raw.h))
    f = raw.f[rows]
    h = raw.h[:, rows]
    sigma = None if raw.sigma is None else raw.sigma[:, rows]
    rounding = np.array([rounding_of(row[present], raw.h_eps) for row, present in zip(h, is_present, strict=True)])

    slopes = np.ones(h.shape)  # Of the fitted values by the caller's.
    if scale == "db":
        h = np.exp(NEPERS_PER_DECIBEL * h)
        slopes = np.where(is_present, NEPERS_PER_DECIBEL * h, 1)
        rounding = rounding * np.mean(slopes, axis=1, where=is_present)
        if sigma is not None or options.white_noise:
            sigma = slopes * (1 if sigma is None else sigma)
    channels = scaled_channels(h, sigma, is_present, rounding, is_white=options.white_noise)

    centre = float(f[0] / 2 + f[-1] / 2)
    half_span = float(f[-1] / 2 - f[0] / 2)
    # An error in a frequency acts as one in the value, in proportion to the slope.
    steepness = np.sqrt(np.mean(abs(np.diff(channels.values)) ** 2, axis=1)) * len(f) / (2 * half_span)
    floors = np.maximum(channels.floors, raw.f_eps * abs(f).max() * steepness)
    channels = dataclasses.replace(channels, floors=floors, sigmas=None if raw.sigma is None else channels.sigmas)
    stretches = channels.scales[:, None] / slopes / np.where(is_present, channels.weights, 1)
    log_jacobian = 2 * channels.parts * float(np.sum(np.log(stretches), where=is_present))
    u = (f - centre) / half_span
    return Sweep(channels, u, centre, half_span, scale, log_jacobian, raw.faults, options)


def _require_samples(count: int, f: np.ndarray, options: ResonanceOptions) -> None:
    if count >= MIN_SAMPLES:
        return
    where = ""
    known = f[np.isfinite(f)]
    if options.frequency_range and known.size:
        where = f" inside frequency_range (the sweep runs from {known.min():.10g} to {known.max():.10g})"
    raise Unfittable(f"There are values at only {count} frequencies{where}, but a resonance needs {MIN_SAMPLES}.")
