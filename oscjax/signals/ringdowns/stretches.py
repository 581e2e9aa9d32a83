"""Where each stretch of free ringing starts and stops, to the sample.

The fitted curve is carried on beyond its stretch for as long as it follows the data, by Page's cumulative sum (1954).
"""

import numpy as np
from jaxtyping import Bool, Float

from oscjax.core.arrays import TINY
from oscjax.numerics.residual_statistics import lag_one_correlation, robust_deviation
from oscjax.signals.onsets import running_scatter
from oscjax.signals.options import FitOptions
from oscjax.signals.penalties import onset_penalty
from oscjax.signals.ringdowns.envelope import MIN_PEAK_SHARE
from oscjax.signals.ringdowns.fields import Oscillators
from oscjax.signals.ringdowns.fitting import RingdownFit, RingdownModel, mode_curves, motion
from oscjax.signals.ringdowns.start import whole_model

_LEAVING_COST = 3.0  # Of a sample, in variances: it is left out if the curve misses it by more, on average.
_OUTLIER_ALLOWANCE = 9.0  # In variances. One sample counts for at most so much more than its neighbours.
_MIN_STRIKE = 0.2  # Of the amplitude after it. Noise in the envelope makes smaller ones.
_NEAR_CYCLES = 4.0  # Most of them ring freely even where a stretch reaches too far.
_MIN_NEAR_SAMPLES = 20


def with_better_stretches(fit: RingdownFit, options: FitOptions, slack: float = 0.0) -> RingdownModel | None:
    """The model with its stretches moved, or None if they stay. The curve may also miss by `slack` times its size."""
    stretches = fit.model.stretches.copy()
    middles = stretches.sum(axis=1) // 2
    count = len(fit.signal.y)
    for stretch, earliest in enumerate([0, *middles[:-1] + 1]):
        outward = np.arange(middles[stretch] - 1, earliest - 1, -1)
        kept = _ringing_count(fit, stretch, outward, slack) if options.onset or stretch else len(outward)
        stretches[stretch, 0] = middles[stretch] - kept
    for stretch, latest in enumerate([*stretches[1:, 0], count]):
        outward = np.arange(middles[stretch] + 1, latest)
        stretches[stretch, 1] = middles[stretch] + 1 + _ringing_count(fit, stretch, outward, slack)
    if np.array_equal(stretches, fit.model.stretches):
        return None
    x = fit.signal.times.x
    return _restarted(fit.model, x[stretches[:, 0]] - x[fit.model.stretches[:, 0]])._replace(stretches=stretches)


def with_merged_stretches(fit: RingdownFit) -> RingdownModel | None:
    """The model without the starts at which the first mode only carries on as before, or None if it has none."""
    model = fit.model
    values = model.values
    carried = motion(values, 0, np.arange(len(model.stretches) - 1), np.diff(fit.signal.times.x[model.stretches[:, 0]]))
    jumps = abs(carried.path.amplitude * np.exp(1j * (carried.phase - values.phase[0, 1:])) - values.amplitude[0, 1:])
    is_kept = np.append(True, jumps > _MIN_STRIKE * values.amplitude[0, 1:])
    if is_kept.all():
        return None
    stretches = np.column_stack([model.stretches[is_kept, 0], model.stretches[np.roll(is_kept, -1), 1]])
    return RingdownModel(stretches, _in_stretches(values, is_kept), _in_stretches(model.is_free, is_kept))


def without_faint_stretches(fit: RingdownFit, options: FitOptions) -> RingdownModel | None:
    """The model without the stretches in which no mode rings, or None if it has none.

    The slope of a slow pull leaks into the envelope, where it looks like a weak strike. Only the fit tells them apart.
    """
    model = fit.model
    sizes = model.values.amplitude.max(axis=0)
    is_kept = sizes > MIN_PEAK_SHARE * sizes.max()
    if is_kept.all():
        return None
    values = _in_stretches(model.values, is_kept)
    flat = whole_model(fit.signal, model.stretches[is_kept], values, options)  # The trend had followed the pull.
    is_free = _in_stretches(model.is_free, is_kept).replace(baseline=flat.is_free.baseline, level=flat.is_free.level)
    return flat._replace(is_free=is_free)


def _in_stretches(each: Oscillators, is_kept: Bool[np.ndarray, " stretches"]) -> Oscillators:
    return each.replace(level=each.level[is_kept], amplitude=each.amplitude[:, is_kept], phase=each.phase[:, is_kept])


def _restarted(model: RingdownModel, delays: Float[np.ndarray, " stretches"]) -> RingdownModel:
    """The same curves, with each amplitude and phase taken so much later."""
    motions = [motion(model.values, mode, np.arange(len(delays)), delays) for mode in range(model.mode_count)]
    amplitude = np.array([each.path.amplitude for each in motions])
    phase = np.array([each.phase for each in motions])
    return model._replace(values=model.values.replace(amplitude=amplitude, phase=phase))


def _ringing_count(fit: RingdownFit, stretch: int, outward: np.ndarray, slack: float) -> int:
    """How many of the samples `outward`, which lead away from the middle of a stretch, belong to it.

    The others cost `_LEAVING_COST` each, or their scatter about one level of rest if that is less.
    """
    if not len(outward):
        return 0
    signal = fit.signal
    start, stop = fit.model.stretches[stretch]
    weights = signal.weights[outward]
    data = fit.off_baseline[outward] - fit.model.values.level[stretch]
    curve = mode_curves(fit.model.values, stretch, signal.times.x[outward] - signal.times.x[start]).sum(axis=0)
    variance = _variance_near(fit, stretch, at_start=outward[-1] < (start + stop) // 2)
    in_reverse_time = slice(None) if outward[-1] < outward[0] else slice(None, None, -1)
    size = np.maximum.accumulate(abs(curve)[in_reverse_time])[in_reverse_time]  # The envelope, which falls with time.
    squares = (weights * (data - curve)) ** 2 / (variance + (slack * weights * size) ** 2)
    padded = np.pad(squares, 1)
    squares = np.minimum(squares, np.maximum(padded[:-2], padded[2:]) + _OUTLIER_ALLOWANCE)

    at_rest = running_scatter(data[::-1], weights[::-1] ** 2)[::-1] / variance
    leaving = np.minimum(_LEAVING_COST * np.arange(len(outward), 0, -1), at_rest)
    if outward[-1] in (0, len(signal.y) - 1) and curve[-1]:  # Here the ringing could do without an event.
        correlation = abs(lag_one_correlation(fit.residuals))
        leaving += onset_penalty(signal.count) * (1 + correlation) / (1 - correlation + TINY)
    return int(np.argmin(np.cumulative_sum(squares, include_initial=True) + np.append(leaving, 0)))


def _variance_near(fit: RingdownFit, stretch: int, *, at_start: bool) -> float:
    """That of the residuals in the cycles at one end of a stretch. Noise and misfit may change with the amplitude."""
    is_inside = fit.samples.stretch == stretch
    residuals = fit.residuals[is_inside]
    cycles = fit.samples.tau[is_inside] * fit.model.values.frequency[0, 0]
    count = max(int(np.sum(cycles < _NEAR_CYCLES)), _MIN_NEAR_SAMPLES)
    near = robust_deviation(residuals[:count] if at_start else residuals[-count:])
    return max(near**2, float(np.mean(residuals**2)), fit.signal.rounding**2)
