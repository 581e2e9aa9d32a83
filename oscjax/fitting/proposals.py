"""The changes to a model that are worth refining, picked by periodograms and by the linearised fit."""

from collections.abc import Iterator

import numpy as np

from oscjax.fitting import onsets
from oscjax.fitting.evidence import Scored, mode_penalty, parameter_penalty
from oscjax.fitting.options import Options
from oscjax.fitting.projection import Mode, Shape
from oscjax.fitting.recording import LONG
from oscjax.fitting.spectrum import Peak, Periodogram, Spectra
from oscjax.optimize.covariance import covariance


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


def trends(current: Scored, options: Options) -> Iterator[Shape]:
    """The model with the higher degree that promises most, and with the next one that promises enough."""
    fit = current.fit
    if options.trend is not None or not fit.spare or current.perfect:
        return
    gains = _gains(current, fit.upper[fit.linear :, -1 - fit.spare : -1], nested=True)
    net = gains - 0.7 * parameter_penalty(current.count) * np.arange(1, len(gains) + 1)
    if net.max() > 0:
        for more in {int(net.argmax()), int((net > 0).argmax())}:
            yield current.shape._replace(degree=current.shape.degree + 1 + more)


def _gains(current: Scored, columns: np.ndarray, nested: bool) -> np.ndarray:
    """The fall in n log(cost) from adding each column, alone or with those before it, to the linearised fit."""
    fit = current.fit
    searched = fit.slopes[fit.linear :, fit.shape.free]
    both = np.column_stack([columns, fit.left])
    if searched.size:
        basis = np.linalg.qr(searched)[0]
        both = both - basis @ (basis.T @ both)
    if nested:
        explained = np.cumsum(np.linalg.qr(both, "r")[:-1, -1] ** 2)
    else:
        explained = (both[:, -1] @ both[:, :-1]) ** 2 / ((both[:, :-1] ** 2).sum(axis=0) + 1e-300)
    return -current.count * np.log(np.maximum(1 - explained / (fit.cost + current.floor), 1e-30))


def revisions(current: Scored, options: Options, grow: bool) -> Iterator[Shape]:
    """Models with a parameter less that was barely needed, or with a decay more or another onset."""
    fit, shape = current.fit, current.shape
    count, penalty, times = len(shape.modes), parameter_penalty(current.count), fit.record.times
    if not count and not shape.degree:
        return
    jacobian = np.column_stack([fit.upper[:, : fit.linear], fit.slopes[:, shape.free]])
    variances = np.zeros(fit.linear + 2 * count)
    variances[np.r_[np.ones(fit.linear, bool), shape.free]] = covariance(jacobian, rcond=1e-15).matrix.diagonal()
    noise = current.variance * current.inflation if not current.perfect else 100 * current.variance
    needs = np.r_[fit.coefficients, fit.rates.ravel()] ** 2 / (noise * variances + 1e-300)  # Wald's χ².
    amplitudes = (fit.cosines**2 + fit.sines**2) / (
        noise * variances[shape.baseline : fit.linear].reshape(2, -1).sum(axis=0) + 1e-300
    )
    if options.onset and count and not current.exact and (start := onsets.best_start(fit)) != shape.start:
        yield shape._replace(start=start)
    if shape.start and count and (shape.start < 100 or len(times.x) < LONG):
        yield shape._replace(start=0)
    if options.trend is None and shape.degree and needs[shape.degree] < 1.5 * penalty:
        kept = np.flatnonzero(needs[1 : shape.degree] > 1.5 * penalty)
        for degree in dict.fromkeys([int(kept[-1]) + 1 if len(kept) else 0, shape.degree - 1]):
            yield shape._replace(degree=degree)
    for index in np.argsort(amplitudes)[:3] if options.modes is None and grow else ():
        if not shape.modes[index].fixed and amplitudes[index] < mode_penalty(times, shape.modes[index].frequency):
            yield shape.without(index)
    if options.damped is None:
        doubtful = [i for i, mode in enumerate(shape.modes) if mode.damped and needs[i - count] < 1.5 * penalty]
        for group in [doubtful] * (len(doubtful) > 1) + [[i] for i in sorted(doubtful, key=lambda i: needs[i - count])]:
            steady = (m._replace(decay=0.0, damped=False) if i in group else m for i, m in enumerate(shape.modes))
            yield shape._replace(modes=tuple(steady))
        if count and not current.perfect:
            gains = _gains(current, fit.slopes[fit.linear :, count:], nested=False)
            for index in np.argsort(-gains)[:3]:
                if not shape.modes[index].damped and gains[index] > 0.6 * penalty:
                    yield shape.changing(index, shape.modes[index]._replace(damped=True))
    for index, mode in enumerate(shape.modes):
        if (
            options.trend is None
            and options.modes is None
            and not mode.fixed
            and mode.frequency < 0.8 > abs(mode.decay) / 4
        ):
            for degree in range(max(shape.degree, 1), min(max(shape.degree + 1, 3), options.degree) + 1):
                yield shape.without(index)._replace(degree=degree)
        if mode.fixed or mode.real:
            continue
        spread = 3 * np.sqrt(noise * variances[fit.linear + index]) + 0.06
        if mode.damped and mode.frequency < spread and not options.frequency_range:
            yield shape.changing(index, mode._replace(frequency=0.0, real=True))
        if times.band[1] == times.steps / 2 and times.band[1] - mode.frequency < spread:
            yield shape.changing(index, mode._replace(frequency=times.band[1], real=True))
    if grow:
        yield from trends(current, options)
