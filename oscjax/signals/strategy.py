"""Which searches to run: a cautious one, and others from new beginnings where its answer looks wrong."""

import dataclasses

import numpy as np

from oscjax.signals import onsets
from oscjax.signals.evidence import Scored
from oscjax.signals.options import MOST_FOUND_MODES, Options
from oscjax.signals.projection import Mode, Shape
from oscjax.signals.recording import LONG, Recording, thinned
from oscjax.signals.selection import Search
from oscjax.signals.spectrum import Spectra

_WORK = 1.5e9  # See `Search`. It takes a few seconds.


def best_model(
    record: Recording, options: Options, most: int = MOST_FOUND_MODES, work: float = _WORK
) -> tuple[Search, Scored]:
    """The best model found, and the search that can go on from it."""
    search = Search(Spectra(record), options, most, max(work, 1500 * len(record.y)))
    if len(record.y) > LONG and (sketch := _sketch(search)).modes:
        return search, search.grown(sketch)
    found = _from_any_start(search)
    for trend in (2, 0) if options.trend is None else (options.trend,):
        if search.work < 0 or options.modes == 0 or not _doubtful(found, options):
            break
        room = options.modes or min(len(found.shape.modes) + 6, most)
        hope = Scored(search.aside(room, True, _from_any_start, modes=None, trend=trend).fit)
        if hope.shape.modes and (not hope.correlation or hope.fit.cost < found.fit.cost / 16 or options.modes):
            hope = search.grown(hope.shape)
            found = hope if hope.score < found.score and len(hope.shape.modes) >= (options.modes or 0) else found
    return search, found


def _doubtful(found: Scored, options: Options) -> bool:
    """Whether residuals are correlated, or the trend may have taken the place of a mode."""
    modes, degree = found.shape.modes, found.shape.degree if options.trend is None else 0
    slow = any(mode.frequency < max(degree / 2, 1) for mode in modes)
    faint = bool(modes) and found.energies.min() < 25 * found.variance
    return bool(
        found.correlation > 0
        or (degree > 2 and not found.perfect)
        or found.contrived
        or (degree > 0 and (slow or faint))
    )


def _from_any_start(search: Search) -> Scored:
    """The better of the models with and without a quiet start."""
    options, record = search.options, search.record
    cycles, steps = record.times.span * np.array(options.frequencies), record.times.steps
    real = abs(cycles % max(steps, 1) - steps / 2) < 1e-6 * bool(steps)
    fixed = (Mode(f, 0.0, bool(options.damped), True, bool(r)) for f, r in zip(cycles, real, strict=True))
    shape = Shape(tuple(fixed), options.trend or 0)
    start = onsets.first_guess(record, min(options.degree, 2)) if options.onset and options.modes != 0 else 0
    found = search.grown(shape._replace(start=start))
    if not (start or found.shape.start):
        return found
    convincing = not 0 < found.shape.start < 20 and not Scored(found.fit).correlation
    if found.shape.modes and (convincing or search.work < 0):
        return found
    plain = search.aside(search.most, search.hopeful, lambda other: other.grown(shape), onset=False)
    return found if found.shape.modes and found.score < plain.score else plain


def _sketch(search: Search) -> Shape:
    """The model that a part of a long record shows, which leaves only faint or brief modes to the whole."""
    record, options, periodogram = search.record, search.options, search.spectra.at(0.0, 0)
    gains = periodogram.gains(record.weights * (record.y - np.average(record.y, weights=record.weights**2)))
    strong = np.flatnonzero(gains > 100 * np.median(gains[::7]))
    part, rows = thinned(record, 1.2 * periodogram.frequencies[strong[-1]] if len(strong) else 0)
    most = MOST_FOUND_MODES if options.modes is None else options.modes
    shape = best_model(part, dataclasses.replace(options, modes=None), most, _WORK / 2)[1].shape
    return shape._replace(start=int(record.times.x.searchsorted(record.times.x[rows[shape.start]])))
