"""What each part of a model must gain, in units of χ², to be taken for real and not for noise."""

import math

from oscjax.core.arrays import AnyArray
from oscjax.signals.model import Mode, SignalModel
from oscjax.signals.time_axis import TimeAxis

CORRELATION_PENALTY = 8.0  # For the coefficient of AR(1) noise. White noise gains as much once in 200 records.

_MIN_PARAMETER_PENALTY = 10.0  # 3.2 standard errors.
_FIRST_TREND_PENALTY = 3.0  # More for a trend's first term, since any of several degrees may bring a trend in.

_FALSE_ALARM_RATE = 0.005  # The share of records of pure noise in which a mode is found.
_TRIALS_PER_CYCLE = 3.5  # The independent chances that noise has of a peak, for each cycle of the band searched.
_MIN_BAND_SHARE = 0.01  # Of a band that lies above the Nyquist frequency: the part that has no surcharge.
# Past the usual Nyquist frequency the penalty steps up and keeps rising, so that the lowest of equal aliases wins.
_ALIAS_STEP = 4.0
_ALIAS_SLOPE = 3.0  # For each e-fold of the band. The number of trials alone would give 2.
_ALIAS_FROM = 1.001  # In units of the usual band, which leaves room for rounding at its edge.
_COSINE_ONLY_DISCOUNT = 5.0  # Such a mode has neither a frequency nor a phase to choose.
_PARABOLIC_CYCLES = 0.7  # A slower mode resembles a parabola.
_OVER_PARABOLA = 7.0  # What it must gain beyond one.

_MIN_STRUCTURE_CHI_SQUARED = 11.0  # Of a lag-one correlation. White noise reaches it once in 1,000 records.
_MIN_STRUCTURE_CORRELATION = 0.02  # A smaller one is harmless, however certain a long record makes it.
_STRUCTURE_PEAK_MARGIN = 3.0  # Beyond a mode's penalty, for a like rate of false alarms.

_MIN_OUTLIER_DEVIATION = 5.0
_OUTLIER_MARGIN = 1.5  # Standard deviations beyond the expected largest of n normal values, √(2 log n).


def parameter_penalty(count: float) -> float:
    """For a decay or a term of the trend, in `count` samples: at least log n, the criterion of Schwarz (1978)."""
    return max(_MIN_PARAMETER_PENALTY, math.log(count))


def trend_penalty(count: float, degree: AnyArray) -> AnyArray:
    """For a whole trend."""
    return degree * parameter_penalty(count) + _FIRST_TREND_PENALTY * (degree > 0)


def frequency_penalty(times: TimeAxis, frequency: float = 0.0) -> float:
    """For a steady mode whose frequency was searched: the false-alarm level of a periodogram (Scargle, 1982).

    In white noise each trial's gain is χ² with two degrees of freedom, so the highest of M exceeds 2 log(M / p) with
    the probability p.
    """
    low, high = times.band
    least_band = _MIN_BAND_SHARE * (high - low) if low > times.nyquist else 1.0
    usual_band = min(max(times.nyquist - low, least_band), high - low)
    penalty = 2 * math.log((_TRIALS_PER_CYCLE * usual_band + 1) / _FALSE_ALARM_RATE)
    bands_out = (frequency - low) / usual_band
    if bands_out > _ALIAS_FROM:
        penalty += _ALIAS_STEP + _ALIAS_SLOPE * math.log(bands_out)
    return penalty


def onset_penalty(count: float) -> float:
    """For an onset, which has two parameters: its time, and the level before it."""
    return 2 * parameter_penalty(count)


def model_penalty(times: TimeAxis, count: float, model: SignalModel) -> float:
    """For a whole model."""
    penalty = trend_penalty(count, model.degree)
    if model.onset:
        penalty += onset_penalty(count)
    return penalty + sum(mode_penalty(times, count, mode) for mode in model.modes)


def mode_penalty(times: TimeAxis, count: float, mode: Mode) -> float:
    """For a mode's frequency and its decay."""
    for_decay = parameter_penalty(count) if mode.damped else 0.0
    if mode.fixed:
        return for_decay
    for_frequency = frequency_penalty(times, mode.frequency)
    if mode.cosine_only:
        for_frequency -= _COSINE_ONLY_DISCOUNT
    elif mode.frequency < _PARABOLIC_CYCLES:
        for_frequency = max(for_frequency, trend_penalty(count, 2) + _OVER_PARABOLA)
    return for_frequency + for_decay


def is_structured(
    times: TimeAxis, count: AnyArray, correlation: AnyArray, peak: AnyArray, frequency: float = 0.0
) -> AnyArray:
    """Whether residuals are clearly not white, by their lag-one `correlation` or their highest `peak`, in χ²."""
    is_certain = count * correlation**2 > _MIN_STRUCTURE_CHI_SQUARED
    is_correlated = is_certain & (abs(correlation) > _MIN_STRUCTURE_CORRELATION)
    return is_correlated | (peak > frequency_penalty(times, frequency) + _STRUCTURE_PEAK_MARGIN)


def outlier_threshold(count: float) -> float:
    """A deviation, in standard deviations, that normal noise seldom reaches in `count` samples."""
    return max(_MIN_OUTLIER_DEVIATION, math.sqrt(2 * math.log(count)) + _OUTLIER_MARGIN)
