"""Models with one more mode, which the periodograms of the residuals make worth refining.

Refining costs far more than a periodogram, so the constants here trade time against the chance of missing a mode.
They decide only what is tried: the score decides what is kept.
"""

from collections.abc import Iterator

import numpy as np
from jaxtyping import Float

from oscjax.core.arrays import TINY
from oscjax.signals.candidates import Candidate
from oscjax.signals.model import Mode, SignalModel
from oscjax.signals.options import FitOptions
from oscjax.signals.penalties import frequency_penalty
from oscjax.signals.spectrum import Peak, Periodogram, PeriodogramCache

_PEAKS = 2  # Taken from each periodogram.
_PEAKS_AMONG_ALIASES = 5
_DECAYING_PEAKS = 3  # Taken from all the envelopes together.
# The least gain of a peak that is tried, as a share of the best.
_MIN_SHARE = 0.85
_MIN_STEADY_SHARE = 0.5  # Lower, since a steady mode has a smaller penalty.
_MIN_SHARE_BELOW_NYQUIST = 0.4  # Likewise.

_BLOCK = 160  # Frequencies whose median is the level of the spectrum there.
_MIN_BLOCKS = 3
_MEDIAN_STRIDE = 4  # Neighbours on the oversampled grid add nothing to a median.
_MIN_LINE_HEIGHT = 30.0  # Over that level. Noise reaches it at one frequency in 2^30.

_DECAY_SURCHARGE = 5.0  # In χ²: half a decay's penalty, since an envelope on the grid is not the best one.
_MAX_SHORTFALL = 6.0  # In χ²: what refining may add to a peak's gain.
_MIN_FIRST_PEAK_SHARE = 0.4  # Of its penalty. The first peak gets more credit, since other modes may hide its gain.

_SLOW_CYCLES_PER_DEGREE = 0.25  # A polynomial follows a sinusoid through about this many cycles for each degree.
_FIRST_EXPONENTIAL_DECAY = 2.0


def _peak_width(decay: float) -> float:
    """Half a Fourier bin, and about the half width that a decay adds to a peak."""
    return 0.5 + abs(decay) / 8


def _sidelobe_reach(decay: float) -> float:
    """How far from a mode the residuals peak if it is really two."""
    return 2.5 + abs(decay) / 3


def _splitting(decay: float) -> float:
    """How far to each side the halves of a split mode start: well inside its peak."""
    return 0.25 + abs(decay) / 20


def with_another_mode(current: Candidate, spectra: PeriodogramCache, options: FitOptions) -> Iterator[SignalModel]:
    """Models with one more mode: at a peak of the residuals, beside another mode, or in the place of the trend."""
    peaks = _promising(_residual_peaks(current, spectra, options), current, options)
    for peak in peaks:
        yield current.model.with_mode(Mode(peak.frequency, peak.decay, damped=bool(options.damped or peak.decay)))
    yield from _with_split_mode(current, peaks)
    yield from _with_mode_for_trend(current, options)


def _residual_peaks(current: Candidate, spectra: PeriodogramCache, options: FitOptions) -> list[Peak]:
    """The best peaks under all envelopes."""
    onset = current.model.onset
    steady = _peaks_of(spectra.at(onset), current)
    if not options.may_decay:
        return steady
    decaying = [peak for decay in spectra.decays(onset) for peak in _peaks_of(spectra.at(onset, decay), current)]
    best_gain = max((peak.gain for peak in steady + decaying), default=0)
    peaks = [peak for peak in steady if peak.gain > _MIN_STEADY_SHARE * best_gain or current.correlation]
    peaks += [peak for peak in sorted(decaying, reverse=True)[:_DECAYING_PEAKS] if peak.gain > _MIN_SHARE * best_gain]
    if current.correlation and decaying:
        peaks.append(max(decaying, key=lambda peak: peak.gain / current.noise_spectrum(peak.frequency)))
    return peaks


def _peaks_of(periodogram: Periodogram, current: Candidate) -> list[Peak]:
    """The highest peaks, the highest below the usual Nyquist frequency, and the highest above coloured noise."""
    gains = periodogram.gains(current.projection.residuals)
    times = current.projection.signal.times
    count = _PEAKS if times.alias_free or periodogram.decay else _PEAKS_AMONG_ALIASES
    peaks = periodogram.peaks(gains, count, _MIN_SHARE)
    if not times.alias_free:
        below_nyquist = periodogram.peaks_below(gains, times.nyquist)
        peaks += [peak for peak in below_nyquist if peak.gain > _MIN_SHARE_BELOW_NYQUIST * peaks[0].gain]
    if current.correlation:
        for peak in periodogram.peaks(gains / current.noise_spectrum(periodogram.frequencies)):
            peaks.append(peak._replace(gain=peak.gain * float(current.noise_spectrum(peak.frequency))))
        peaks += _line_beside_broad_band(periodogram, gains)
    return peaks


def _line_beside_broad_band(periodogram: Periodogram, gains: Float[np.ndarray, " frequencies"]) -> list[Peak]:
    """The peak that stands highest over the spectrum around it, if it stands clear."""
    blocks = gains[: len(gains) // _BLOCK * _BLOCK].reshape(-1, _BLOCK)
    if len(blocks) < _MIN_BLOCKS:
        return []
    heights = blocks.max(axis=1) / (np.median(blocks[:, ::_MEDIAN_STRIDE], axis=1) + TINY)
    if not heights.max() > _MIN_LINE_HEIGHT:
        return []
    index = heights.argmax() * _BLOCK + blocks[heights.argmax()].argmax()
    return [Peak(gains[index], periodogram.frequencies[index], periodogram.decay)]


def _promising(peaks: list[Peak], current: Candidate, options: FitOptions) -> list[Peak]:
    """Those of `peaks` that are distinct and may gain their penalty, highest first. `modes` waives the penalty."""
    signal = current.projection.signal
    taken: list[Peak] = []
    for peak in sorted(peaks, reverse=True):
        if any(_repeats(peak, higher) for higher in taken):
            continue
        promised = peak.gain / current.variance / min(current.noise_spectrum(peak.frequency), 1)
        penalty = frequency_penalty(signal.times, peak.frequency) + (_DECAY_SURCHARGE if peak.decay else 0)
        needed = penalty - _MAX_SHORTFALL if taken or signal.is_long else _MIN_FIRST_PEAK_SHARE * penalty
        if options.modes is not None or promised > needed:
            taken.append(peak)
    return taken


def _repeats(peak: Peak, higher: Peak) -> bool:
    """Whether `peak` would lead to the same optimum. A decaying peak does not repeat a steady one."""
    is_close = abs(peak.frequency - higher.frequency) < _peak_width(peak.decay)
    return is_close and bool(higher.decay or not peak.decay)


def _with_split_mode(current: Candidate, peaks: list[Peak]) -> Iterator[SignalModel]:
    """With two close modes in the place of one that has a peak beside it."""
    low, high = current.projection.signal.times.band
    for index, mode in enumerate(current.model.modes):
        has_sidelobe = any(abs(peak.frequency - mode.frequency) < _sidelobe_reach(mode.decay) for peak in peaks)
        if mode.has_free_frequency and has_sidelobe:
            lower = mode._replace(frequency=mode.frequency - _splitting(mode.decay))
            higher = mode._replace(frequency=mode.frequency + _splitting(mode.decay))
            if lower.frequency > low and higher.frequency < high:
                yield current.model.replacing_mode(index, lower).with_mode(higher)


def _with_mode_for_trend(current: Candidate, options: FitOptions) -> Iterator[SignalModel]:
    """With a slow mode or an exponential for a curved trend. The periodogram cannot see what the trend has taken."""
    model = current.model
    low, _ = current.projection.signal.times.band
    if low >= 1 or model.degree < 2:
        return
    slow = Mode(max(low, _SLOW_CYCLES_PER_DEGREE * model.degree), damped=bool(options.damped))
    if options.trend is not None:
        yield model.with_mode(slow)
        return
    yield model._replace(degree=0).with_mode(slow)
    yield model._replace(degree=1).with_mode(slow)
    if options.may_decay and not options.frequency_range:
        yield model._replace(degree=0).with_mode(Mode(0.0, _FIRST_EXPONENTIAL_DECAY, damped=True, cosine_only=True))
