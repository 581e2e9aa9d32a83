"""What any fit to several channels says of its quality, as fields of a `ChannelFit` and in words."""

import math
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Inexact

from oscjax.core.arrays import TINY
from oscjax.core.formatting import counted, with_error
from oscjax.numerics.periodogram import power
from oscjax.numerics.residual_statistics import robust_deviation
from oscjax.optimize.channel_noise import channel_noise, real_rows
from oscjax.signals.multichannel.candidates import AnyModel, Candidate, widened
from oscjax.signals.multichannel.result import ChannelFit
from oscjax.signals.multichannel.uncertainty import Uncertainty, chi_squared
from oscjax.signals.penalties import outlier_threshold, parameter_penalty

_CHI_SQUARED_DEVIATIONS = 5  # Beyond so many of its standard deviations, χ² says that the error bars are too small.
_MAX_LISTED_SENSORS = 16  # More would bury the modes in a summary.
_CHANCE_SNR = 4.3  # What noise reaches at its highest peak, in one sensor.


class SensorValues(NamedTuple):
    label: str
    values: Inexact[np.ndarray, " sensors"]
    errors: Inexact[np.ndarray, " sensors"]


def diagnostics(
    best: Candidate[AnyModel], uncertainty: Uncertainty, modes: Iterable[Inexact[np.ndarray, "channels samples"]]
) -> dict[str, Any]:
    """`modes` are the scaled contributions of each to the channels. `noise` and `r_squared` have a sensors' axis."""
    channels = best.model.channels
    projection = best.projection
    weighting = projection.weighting
    residuals = projection.residuals * weighting.deviations
    costs = power(residuals).sum(axis=1)
    squared_weights = np.broadcast_to(channels.weights**2, residuals.shape)
    means = np.average(channels.values, axis=1, weights=squared_weights, keepdims=True)
    totals = np.vecdot(squared_weights, power(channels.values - means))
    energies = [power(weighting.mixing @ (mode * projection.weights)).sum() for mode in modes]
    serial = best.noise.serial
    if channels.is_white:
        serial = channel_noise(residuals, channels.is_present, channels.floors, np.zeros_like(channels.weights)).serial
    return {
        "converged": np.bool_(best.converged),
        "r_squared": np.maximum(1 - costs / (totals + TINY), 0),
        "noise": channels.scales * np.sqrt(costs / channels.counts * channels.size / channels.parts / max(best.dof, 1)),
        "chi_squared": np.float64(chi_squared(best)),
        "samples": np.int64(residuals.shape[1]),
        "dof": np.int64(best.dof),
        "snr": np.sqrt(channels.parts * np.array(energies)),
        "structured": np.bool_(serial.gain > parameter_penalty(channels.size)),
        "correlated": np.bool_(uncertainty.correlated),
        "heteroscedastic": np.bool_(uncertainty.heteroscedastic),
        "shared_noise": np.bool_(weighting.factors > 0),
        "outliers": np.int64(_count_outliers(best)),
        "weighted": channels.sigmas is not None,
    }


def _count_outliers(best: Candidate[AnyModel]) -> int:
    channels = best.model.channels
    is_outlier = np.zeros(channels.values.shape[1], bool)
    floors = np.tile(channels.floors, channels.parts)
    for residuals, floor in zip(real_rows(best.projection.residuals), floors, strict=True):
        if residuals.any():
            deviation = max(robust_deviation(residuals[residuals != 0]), floor)
            is_outlier |= abs(residuals) > outlier_threshold(channels.size) * deviation
    return int(is_outlier.sum())


def headline(result: ChannelFit, noun: str) -> str:
    """How many modes, here called by `noun`, were found in what."""
    text = counted(int(result.modes), noun) if result.modes else f"No {noun}s"
    text += f" in {int(result.samples):,} samples"
    if result.shared:
        text += f" of {counted(len(result.sensors), 'sensor')}"
    text += f": R² = {_extent(result.r_squared, '.6g')}, residual noise {_extent(result.noise, '.3g')}"
    if result.weighted and result.dof > 0:
        text += f", χ²/dof = {float(result.chi_squared / result.dof):.3g}"
    return text


def _extent(values: Any, form: str) -> str:
    low, high = (format(float(end), form) for end in (np.min(values), np.max(values)))
    return low if low == high else f"{low} to {high}"


def sensor_lines(result: ChannelFit, quantities: Iterable[SensorValues]) -> Iterator[str]:
    """Each quantity of each sensor, with its error."""
    listed = list(quantities)
    for sensor, name in enumerate(result.sensors[:_MAX_LISTED_SENSORS]):
        if result.shared:
            yield f"Sensor {name}"
        for label, values, errors in listed:
            text = with_error(values[sensor].real, errors[sensor].real)
            if np.iscomplexobj(values):
                text = f"{text} + i ({with_error(values[sensor].imag, errors[sensor].imag)})"
            yield f"  {label:<14}{text}"
    if len(result.sensors) > _MAX_LISTED_SENSORS:
        yield f"The other {counted(len(result.sensors) - _MAX_LISTED_SENSORS, 'sensor')} are not listed."


def remarks_on_weak_modes(result: ChannelFit, noun: str) -> Iterator[str]:
    chance = math.sqrt(widened(_CHANCE_SNR**2, 2, 2 * len(result.sensors)))
    for mode in np.flatnonzero(result.snr < chance):
        yield f"{noun} {mode + 1} may be noise: it is no stronger than a chance peak."


def remarks_on_noise(result: ChannelFit) -> Iterator[str]:
    if result.structured:
        yield "The residuals still have structure: the noise is not white, or the model is incomplete."
    kinds = {
        "is correlated": result.correlated,
        "varies in size": result.heteroscedastic,
        "is shared between the sensors": result.shared_noise,
    }
    found = [kind for kind, applies in kinds.items() if applies]
    if found:
        yield f"The errors allow for noise that {' and '.join(found)}."
    dof = max(int(result.dof), 1)
    if result.weighted and result.chi_squared > dof + _CHI_SQUARED_DEVIATIONS * math.sqrt(2 * dof):
        factor = math.sqrt(result.chi_squared / dof)
        yield f"The residuals are {factor:.3g} times the error bars, so the errors are too small by as much."
    if result.faults:
        yield f"Left out: {counted(int(result.faults), 'faulty value')}. With robust off, every sample is fitted."
    if result.outliers:
        yield f"Far from the fit, but not left out: {counted(int(result.outliers), 'sample')}."
