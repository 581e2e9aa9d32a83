"""Small changes to a model that its linearised fit makes worth refining."""

from collections.abc import Iterator

import numpy as np

from oscjax.optimize.covariance import covariance
from oscjax.signals import onsets
from oscjax.signals.evidence import Scored, mode_penalty, parameter_penalty
from oscjax.signals.options import Options
from oscjax.signals.projection import Mode, Shape
from oscjax.signals.recording import LONG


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
        explained = np.cumsum(np.asarray(np.linalg.qr(both, "r"))[:-1, -1] ** 2)
    else:
        explained = (both[:, -1] @ both[:, :-1]) ** 2 / ((both[:, :-1] ** 2).sum(axis=0) + 1e-300)
    return -current.count * np.log(np.maximum(1 - explained / (fit.cost + current.floor), 1e-30))


def revisions(current: Scored, options: Options, grow: bool) -> Iterator[Shape]:
    """Models with another onset, a parameter less that was barely needed, or one more. `grow` allows all of them."""
    fit, shape = current.fit, current.shape
    if not shape.modes and not shape.degree:
        return
    noise = current.variance * (100 if current.perfect else current.inflation)
    variances = np.full(len(fit.kept), 1e-300)
    variances[fit.kept] += noise * covariance(fit.jacobian, rcond=1e-15).matrix.diagonal()
    needs = np.r_[fit.coefficients, fit.rates.ravel()] ** 2 / variances  # Wald's χ².
    doubtful = needs < 1.5 * parameter_penalty(current.count)
    if options.onset and shape.modes:
        if not current.exact and (start := onsets.best_start(fit)) != shape.start:
            yield shape._replace(start=start)
        if shape.start and (shape.start < 100 or current.count < LONG):
            yield shape._replace(start=0)
    if options.trend is None and shape.degree and doubtful[shape.degree]:
        needed = np.flatnonzero(~doubtful[: shape.degree]).max(initial=0)
        yield from (shape._replace(degree=degree) for degree in dict.fromkeys([int(needed), shape.degree - 1]))
    if options.modes is None and grow:
        yield from _fewer_modes(current, options, variances[shape.baseline : fit.linear].reshape(2, -1).sum(axis=0))
    if options.damped is None and shape.modes:
        yield from _other_decays(current, doubtful[-len(shape.modes) :])
    yield from _at_edges(current, options, np.sqrt(variances[fit.linear :]))
    if grow:
        yield from trends(current, options)


def _fewer_modes(current: Scored, options: Options, variances: np.ndarray) -> Iterator[Shape]:
    """Without a weak mode, with a trend for a very slow one, or with one damped mode for two close ones."""
    fit, shape = current.fit, current.shape
    strengths = (fit.cosines**2 + fit.sines**2) / variances
    searched = {index: mode for index, mode in enumerate(shape.modes) if not mode.fixed}
    for index in sorted(searched, key=lambda index: strengths[index])[:3]:
        if strengths[index] < mode_penalty(fit.record.times, searched[index].frequency):
            yield shape.without(index)
    for index, mode in searched.items():
        if options.trend is None and mode.frequency < 0.8 and abs(mode.decay) < 3:
            for degree in range(max(shape.degree, 1), min(max(shape.degree + 1, 3), options.degree) + 1):
                yield shape.without(index)._replace(degree=degree)
        for later, other in searched.items():
            close = later > index and abs(other.frequency - mode.frequency) < 0.7
            if close and options.damped is not False and not (mode.damped and other.damped):
                middle = np.average(fit.rates[:, [index, later]], 1, current.energies[[index, later]] + 1e-300)
                yield shape.changing(index, Mode(middle[0], middle[1], damped=True)).without(later)


def _other_decays(current: Scored, doubtful: np.ndarray) -> Iterator[Shape]:
    """Without all doubtful decays, without each, or with a promising one."""
    fit, shape = current.fit, current.shape
    spare = [index for index, mode in enumerate(shape.modes) if mode.damped and doubtful[index] and mode.frequency]
    for group in [spare] * (len(spare) > 1) + [[index] for index in spare]:
        steady = (m._replace(decay=0.0, damped=False) if i in group else m for i, m in enumerate(shape.modes))
        yield shape._replace(modes=tuple(steady))
    if not current.perfect:
        gains = _gains(current, fit.slopes[fit.linear :, len(shape.modes) :], nested=False)
        for index in np.argsort(-gains)[:3]:
            if not shape.modes[index].damped and gains[index] > 0.6 * parameter_penalty(current.count):
                yield shape.changing(index, shape.modes[index]._replace(damped=True))


def _at_edges(current: Scored, options: Options, errors: np.ndarray) -> Iterator[Shape]:
    """With a mode at exactly 0 or the Nyquist frequency, beside which its amplitude and phase are undetermined."""
    shape, times = current.shape, current.fit.record.times
    for index, mode in enumerate(shape.modes):
        if mode.fixed or mode.real:
            continue
        reach = 3 * errors[index] + 0.06
        if mode.damped and mode.frequency < reach and not options.frequency_range:
            yield shape.changing(index, mode._replace(frequency=0.0, real=True))
        if times.band[1] == times.steps / 2 and times.band[1] - mode.frequency < reach:
            yield shape.changing(index, mode._replace(frequency=times.band[1], real=True))
