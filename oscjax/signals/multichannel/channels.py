"""The samples of several channels as a fit sees them: in order, scaled to unit size, with a weight for each."""

import dataclasses
import functools
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Inexact, Int

from oscjax.core.arrays import TINY
from oscjax.numerics.periodogram import power
from oscjax.optimize.channel_noise import real_rows
from oscjax.signals.inputs import Unfittable
from oscjax.signals.rounding import RMS_PER_STEP, last_printed_digit

MAX_SENSORS = 256  # The correlation matrix of the parameters grows with the square of their number.
MIN_FLOOR = 1e-11  # Of the scaled values: what the normal equations of a fit themselves leave.
_MAX_PRINTED_STEP = 1 / 16  # Of the scaled values. Coarser levels are the signal's own.
_MAX_INCOMPLETE_SHARE = 0.04  # Of the samples and of their energy. Dropping so much widens the errors by 2%.


@dataclasses.dataclass(frozen=True, eq=False)
class Channels:
    """The measurements are `scales` times `values`, with 0 for the value and the weight of a missing one.

    Attributes:
        weights: In proportion to one over the error bars, if there are any, with a mean square of 1.
        sigmas: The error bar of each real part of a value whose weight is 1, or None if the residuals are to set it.
        floors: The error of a value that rounding alone explains.
        is_white: Whether the noise is to be taken as white, and as independent between the channels.
    """

    values: Inexact[np.ndarray, "channels samples"]
    weights: Float[np.ndarray, "#channels samples"]
    scales: Float[np.ndarray, " channels"]
    sigmas: Float[np.ndarray, " channels"] | None
    floors: Float[np.ndarray, " channels"]
    is_white: bool

    @property
    def parts(self) -> int:
        """The real numbers in one value."""
        return 2 if np.iscomplexobj(self.values) else 1

    @property
    def width(self) -> int:
        """The real numbers in one sample of all channels."""
        return self.parts * len(self.values)

    @functools.cached_property
    def is_present(self) -> Bool[np.ndarray, "#channels samples"]:
        return self.weights > 0

    @functools.cached_property
    def counts(self) -> Int[np.ndarray, " channels"]:
        return np.broadcast_to(self.is_present.sum(axis=1), len(self.values))

    @functools.cached_property
    def size(self) -> int:
        """The real numbers in all the samples."""
        return self.parts * int(self.counts.sum())


class Selection(NamedTuple):
    """The `rows` to fit, in order, and which channels have a value in each."""

    rows: Int[np.ndarray, " samples"]
    is_present: Bool[np.ndarray, "channels samples"]


def select_rows(
    positions: Float[np.ndarray, " given"],
    values: Inexact[np.ndarray, "channels given"],
    is_usable: Bool[np.ndarray, "channels given"],
) -> Selection:
    """The samples that some channel can use. Those that not all can are dropped too, if that loses little.

    Channels with the same samples share their columns, which is much quicker.
    """
    if len(values) > MAX_SENSORS:
        raise ValueError(
            f"There are {len(values):,} sensors, but the limit is {MAX_SENSORS}. Samples run along the last axis."
        )
    if not is_usable.any(axis=1).all():
        raise Unfittable(f"Sensor {is_usable.any(axis=1).argmin() + 1} has no sample to fit.")
    rows = np.flatnonzero(is_usable.any(axis=0))
    rows = rows[np.argsort(positions[rows], kind="stable")]
    is_present = is_usable[:, rows]
    is_complete = is_present.all(axis=0)
    if not is_complete.all():
        known = np.ma.masked_array(values[:, rows], ~is_present)
        swings = abs(known - known.mean(axis=1, keepdims=True)).filled(0)
        energies = (swings / (swings.max(axis=1, keepdims=True) + TINY)) ** 2
        lost_energy = np.max(energies[:, ~is_complete].sum(axis=1) / (energies.sum(axis=1) + TINY))
        if max(np.mean(~is_complete), lost_energy) <= _MAX_INCOMPLETE_SHARE:
            return Selection(rows[is_complete], is_present[:, is_complete])
    return Selection(rows, is_present)


def scaled_channels(
    values: Inexact[np.ndarray, "channels samples"],
    sigma: Float[np.ndarray, "channels samples"] | None,
    is_present: Bool[np.ndarray, "channels samples"],
    rounding: Float[np.ndarray, " channels"],
    *,
    is_white: bool,
) -> Channels:
    """`rounding` is that of the values, in their own units."""
    values = np.where(is_present, values, 0)
    scales = abs(values).max(axis=1)
    scales[scales == 0] = 1
    weights = is_present.astype(float)
    sigmas = None
    if sigma is not None:
        sigma = np.where(is_present, sigma, np.inf)
        smallest = sigma.min(axis=1)
        weights = smallest[:, None] / sigma  # At most 1, so that the squares cannot overflow.
        rms = np.sqrt(power(weights).sum(axis=1) / is_present.sum(axis=1))
        weights /= rms[:, None]
        sigmas = smallest / rms / scales
    if np.allclose(weights, weights[0], rtol=MIN_FLOOR, atol=0):
        weights = weights[:1]
    floors = np.maximum(rounding / scales, MIN_FLOOR)
    return Channels(values / scales[:, None], weights, scales, sigmas, floors, is_white)


def rounding_of(values: Inexact[np.ndarray, " samples"], eps: float) -> float:
    """The error of one channel's values that comes from their number type, whose precision is `eps`, or from print."""
    parts = real_rows(values[None])
    step = max(map(last_printed_digit, parts))
    printed = RMS_PER_STEP * step * len(parts) ** 0.5 if step < _MAX_PRINTED_STEP * np.ptp(parts, axis=1).max() else 0.0
    return max(printed, 2 * eps * float(abs(values).max()))
