"""Which of the compiled fits of one mode can stand as they are.

Each test is one that the full search makes, with a margin, so that a signal which passes would get the same model
there. A signal that fails one loses only time.
"""

import numpy as np
from jaxtyping import Bool, Int

from oscjax.signals.kernel import DECAY, FREQUENCY, OneModeFit
from oscjax.signals.options import FitOptions
from oscjax.signals.penalties import (
    CORRELATION_PENALTY,
    frequency_penalty,
    outlier_threshold,
    parameter_penalty,
    trend_penalty,
)
from oscjax.signals.time_axis import MIN_FILLED_SHARE, TimeAxis
from oscjax.signals.whiteness import ResidualTests

MIN_SAMPLES = 16  # With fewer, the full search's small-sample corrections decide.
_MIN_EDGE_DISTANCE = 0.75  # In cycles. Nearer to 0 or the Nyquist frequency, a peak overlaps its mirror image.
_EDGE_DISTANCE_PER_E_FOLDING = 0.25  # A decay widens the peak by 1 / 2π on each side; this has a margin.
_MIN_COST_SHARE = 1e-10  # Of the total. Smaller residuals are beyond the normal equations, and may be rounding.
# A briefer mode may be a few outliers, which only the full search can tell.
_MAX_DECAY = 100.0  # E-foldings in the record.
_MIN_STEPS_PER_E_FOLDING = 8

# The margins. First factors on a penalty or a gain, then differences in χ² or standard deviations.
_MODE_FACTOR = 1.2
_RIVAL_FACTOR = 2.0
_TREND_FACTOR = 0.95
_NEEDED_DECAY_FACTOR = 2.0
_NEEDLESS_DECAY_FACTOR = 0.6
_STEADY_PEAK_MARGIN = -2.0
_DECAYING_PEAK_MARGIN = 3.0  # Positive, since such a mode would pay for its decay as well.
_OUTLIER_MARGIN = 0.5


def is_accepted(
    fits: OneModeFit,
    residuals: ResidualTests,
    samples: Int[np.ndarray, " signals"],
    times: TimeAxis,
    options: FitOptions,
) -> Bool[np.ndarray, " signals"]:
    """For each signal, whether it is plainly one mode in white noise. `samples` counts its complete samples."""
    parameter_count = fits.params.shape[1]
    damped = parameter_count > DECAY
    variance = fits.cost / (samples - parameter_count)
    for_decay = parameter_penalty(len(times.x))
    for_frequency = frequency_penalty(times)
    mode_gain = (samples - parameter_count - 1) * np.log(fits.total / fits.cost)
    tests = [
        fits.converged,
        (samples >= MIN_SAMPLES) & (samples > MIN_FILLED_SHARE * times.steps),
        _is_well_inside_limits(fits, times),
        fits.cost > _MIN_COST_SHARE * fits.total,
        fits.energy > _RIVAL_FACTOR * fits.peak_gains[:, 0],
        mode_gain > _MODE_FACTOR * (for_frequency + (for_decay if damped else 0)),
        residuals.max_square < (outlier_threshold(len(times.x)) - _OUTLIER_MARGIN) ** 2 * variance,
        _needs_no_trend(fits, samples),
    ]
    if options.modes is None:
        tests.append(fits.peak_gains[:, 0] < (for_frequency + _STEADY_PEAK_MARGIN) * variance)
        tests.append(fits.peak_gains.max(axis=1) < (for_frequency + _DECAYING_PEAK_MARGIN) * variance)
    if options.modes is None or options.may_decay:
        tests.append(samples * residuals.correlation**2 < CORRELATION_PENALTY)
    if options.damped is None and damped:
        wald = fits.params[:, DECAY] ** 2 / (variance * fits.unit_covariance[:, DECAY, DECAY])
        tests.append(wald > _NEEDED_DECAY_FACTOR * for_decay)
    elif options.damped is None:
        tests.append(fits.decay_gain < _NEEDLESS_DECAY_FACTOR * for_decay * variance)
    return np.logical_and.reduce(tests)


def _is_well_inside_limits(fits: OneModeFit, times: TimeAxis) -> Bool[np.ndarray, " signals"]:
    """Whether the frequency is inside the band and clear of the lattice's edges, and the decay is moderate."""
    frequency = fits.params[:, FREQUENCY]
    decay = abs(fits.params[:, DECAY:]).sum(axis=1)  # 0 for a steady mode.
    edge_distance = np.minimum(frequency, times.steps / 2 - frequency)
    is_clear = edge_distance > _MIN_EDGE_DISTANCE + _EDGE_DISTANCE_PER_E_FOLDING * decay
    is_moderate = decay < min(times.steps / _MIN_STEPS_PER_E_FOLDING, _MAX_DECAY)
    return is_clear & is_moderate & (frequency > times.band[0]) & (frequency < times.band[1])


def _needs_no_trend(fits: OneModeFit, samples: Int[np.ndarray, " signals"]) -> Bool[np.ndarray, " signals"]:
    """Whether a trend of each degree would lower n log(cost) by less than its penalty."""
    gains = -samples[:, None] * np.log1p(-fits.trend_gains.cumsum(axis=1) / fits.cost[:, None])
    degrees = np.arange(1, gains.shape[1] + 1)
    return (gains < _TREND_FACTOR * trend_penalty(samples.min(), degrees)).all(axis=1)
