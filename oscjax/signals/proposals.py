"""New modes, and new frequencies for old ones, that the periodograms make worth refining."""

from collections.abc import Iterator

import numpy as np

from oscjax.signals.evidence import Scored, mode_penalty
from oscjax.signals.options import Options
from oscjax.signals.projection import Mode, Shape
from oscjax.signals.recording import LONG
from oscjax.signals.spectrum import Peak, Periodogram, Spectra

_BLOCK = 160  # Frequencies whose median is the level of the spectrum there.


def new_modes(current: Scored, spectra: Spectra, options: Options) -> Iterator[Shape]:
    """Models with one more mode: at a peak of the residuals, beside another mode, or in the place of the trend."""
    shape, record, residuals = current.shape, current.fit.record, current.fit.residuals
    damped, forced = bool(options.damped), options.modes is not None
    steady = spectra.at(0.0, shape.start)
    peaks = _peaks(steady, residuals, current, forced)
    if options.damped is not False:
        others = [spectra.at(decay, shape.start) for decay in spectra.decays(shape.start)]
        fading = [peak for other in others for peak in _peaks(other, residuals, current, forced)]
        best = max((peak.gain for peak in peaks + fading), default=0)
        clear = [peak for peak in sorted(fading, reverse=True) if peak.gain > 0.85 * best]
        peaks = [peak for peak in peaks if peak.gain > 0.5 * best or current.correlation] + clear[:3]
        if current.correlation and fading:
            peaks.append(max(fading, key=lambda peak: peak.gain / _colour(current, peak.frequency)))
    taken: list[Peak] = []
    for peak in sorted(peaks, reverse=True):
        width = 0.5 + abs(peak.decay) / 8
        if any(abs(peak.frequency - p.frequency) < width and (p.decay or not peak.decay) for p in taken):
            continue
        promise = peak.gain / current.variance / min(_colour(current, peak.frequency), 1)
        needed = mode_penalty(record.times, peak.frequency) + 5 * bool(peak.decay)
        if forced or promise > (needed - 6 if taken or len(residuals) > LONG else 0.4 * needed):
            taken.append(peak)
            yield shape.plus(Mode(peak.frequency, peak.decay, damped or bool(peak.decay)))
    for index, mode in enumerate(shape.modes):
        reach = 2.5 + abs(mode.decay) / 3
        if not (mode.fixed or mode.real) and any(abs(peak.frequency - mode.frequency) < reach for peak in taken):
            gap = 0.25 + abs(mode.decay) / 20
            lower, higher = (mode._replace(frequency=mode.frequency + side * gap) for side in (-1, 1))
            if lower.frequency > record.times.band[0] and higher.frequency < record.times.band[1]:
                yield shape.changing(index, lower).plus(higher)
    low = record.times.band[0]
    if low < 1 and shape.degree >= 2:  # The periodogram cannot see what the trend has taken.
        for degree in (0, 1) if options.trend is None else (shape.degree,):
            yield shape._replace(degree=degree).plus(Mode(max(low, 0.25 * shape.degree), 0.0, damped))
        if options.damped is not False and options.trend is None and not options.frequency_range:
            yield shape._replace(degree=0).plus(Mode(0.0, 2.0, damped=True, real=True))


def _peaks(periodogram: Periodogram, residuals: np.ndarray, current: Scored, forced: bool) -> list[Peak]:
    """The highest peaks, the highest below the usual Nyquist frequency, and the highest above coloured noise."""
    gains, times = periodogram.gains(residuals), current.fit.record.times
    peaks = periodogram.peaks(gains, 2 if times.unambiguous or periodogram.decay else 5, 0.85)
    if not times.unambiguous:
        low = periodogram.peaks(gains[: periodogram.frequencies.searchsorted(times.nyquist)], 1)
        peaks += [peak for peak in low if peak.gain > 0.4 * peaks[0].gain]
    if current.correlation:
        for peak in periodogram.peaks(gains / _colour(current, periodogram.frequencies), 1):
            peaks.append(peak._replace(gain=peak.gain * float(_colour(current, peak.frequency))))
    if current.correlation and len(blocks := gains[: len(gains) // _BLOCK * _BLOCK].reshape(-1, _BLOCK)) > 2:
        heights = blocks.max(axis=1) / (np.median(blocks[:, ::4], axis=1) + 1e-300)  # A line beside a broad band.
        if heights.max() > 30:
            place = heights.argmax() * _BLOCK + blocks[heights.argmax()].argmax()
            peaks.append(Peak(gains[place], periodogram.frequencies[place], periodogram.decay))
    return peaks


def _colour(current: Scored, frequency: np.ndarray | float) -> np.ndarray | float:
    """The spectrum of AR(1) noise with the residuals' correlation, over its mean."""
    rho = current.correlation
    if not rho:
        return 1.0
    angle = np.pi * np.minimum(frequency / current.fit.record.times.nyquist, 1)
    return (1 - rho**2 + 1e-15) / ((1 - rho) ** 2 + 4 * rho * np.sin(angle / 2) ** 2 + 1e-30)


def rivals(current: Scored, index: int, spectra: Spectra, options: Options) -> Iterator[Shape]:
    """Models with one mode at another frequency that explains nearly as much."""
    fit, shape = current.fit, current.shape
    mode, record = shape.modes[index], fit.record
    clear = current.energies[index] > 200 * current.variance and current.energies[index] > 3 * fit.cost
    long = len(record.y) > 5000
    if mode.fixed or mode.real or (record.times.unambiguous and (clear or long)):
        return
    if len(record.y) > LONG and index and not record.times.clustered:  # Each search takes a second.
        return
    alone = record.weights * fit.ringing(index)
    alone[: shape.start] = 0
    alone -= record.weights * (record.weights @ alone) / (record.weights @ record.weights)
    decays = [0.0, *spectra.decays(shape.start)] if mode.damped else [0.0]
    periodogram = spectra.at(
        min(decays, key=lambda g: abs(np.arcsinh(g / 3) - np.arcsinh(mode.decay / 3))), shape.start
    )
    gains = periodogram.gains(fit.residuals + alone)
    near = abs(periodogram.frequencies - mode.frequency) < 0.5
    own = max(gains[near].max(initial=0), gains[abs(periodogram.frequencies - mode.frequency).argmin()])
    peaks = periodogram.peaks(gains, 5, 0.5)
    peaks += periodogram.peaks(gains[: periodogram.frequencies.searchsorted(record.times.nyquist)], 1)
    if record.times.clustered:  # The fringes beside this one, which the grid is too coarse to rank.
        fringes = periodogram.peaks(gains, 1000, 0.9)
        peaks += sorted(fringes, key=lambda peak: abs(peak.frequency - mode.frequency))[:3]
    for peak in dict.fromkeys(peaks):
        apart = abs(peak.frequency - mode.frequency) > 0.6 + abs(periodogram.decay) / 8
        if apart and peak.gain > min(0.9 * own, own - 12 * current.variance) - 0.2 * own * (len(shape.modes) > 1):
            yield shape.changing(index, mode._replace(frequency=peak.frequency))
