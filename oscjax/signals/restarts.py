"""Which searches to run: a cautious one, and others from new beginnings where its answer looks wrong."""

import contextlib
import dataclasses
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from oscjax.numerics.matrix_pencil import matrix_pencil
from oscjax.signals import onsets
from oscjax.signals.candidates import Candidate, has_structured_residuals
from oscjax.signals.evidence import shortest
from oscjax.signals.model import Mode, SignalModel
from oscjax.signals.options import MAX_CHOSEN_MODES, FitOptions
from oscjax.signals.refinement import Effort, refine
from oscjax.signals.scaling import ScaledSignal, thinned
from oscjax.signals.search import ModelSearch, WorkBudget
from oscjax.signals.spectrum import PeriodogramCache

_WORK = 1.5e9  # See `WorkBudget`. It takes a few seconds.
_MIN_WORK_PER_SAMPLE = 1500  # Leaves the longest records some tens of projections.
_SIDE_SEARCH_SHARE = 1 / 3  # Of the work that is left.

_RESTART_DEGREES = (2, 0)  # Low, so that the trend cannot take the place of slow modes.
_RESTART_EXTRA_MODES = 6  # Beyond those already found. More would only spend the budget on correlated noise.
_DECISIVE_COST_RATIO = 1 / 16  # A restart whose residuals are still correlated must leave a quarter of their size.
_FAINT_CHI_SQUARED = 25.0  # A mode this faint may be what a trend has left of a larger one.

# The matrix pencil is tried from so many modes on, or in a short record of whose variance this share is left.
_CROWD = 3
_PAUSE_AT_MODES = 6  # Up to here the greedy search costs no more than the pencil.
_SHORT_RECORD = 256
_UNEXPLAINED = 0.05
_SAMPLES_PER_MODE = 4.5  # It has four parameters.
_FROM_PENCIL = Effort(tolerance=1.0, max_steps=3)
_MIN_PENCIL_CYCLES = 0.5  # A slower exponent is the baseline's.

_MAX_ONSET_TREND_DEGREE = 2  # A higher degree would follow the onset itself.
_MIN_CONVINCING_QUIET_SAMPLES = 20  # A shorter quiet stretch must also beat a search without an onset.
_NYQUIST_TOLERANCE = 1e-6  # In cycles. A fixed frequency this near to Nyquist's has no sine.

_STRONG_OVER_MEDIAN = 100.0  # Peaks of a long record's periodogram that a thinned record will still show.
_MEDIAN_STRIDE = 7  # Neighbours on the oversampled grid add nothing to a median.
_BAND_MARGIN = 1.2  # Of the thinned record's band, beyond the last such peak.


class Selection(NamedTuple):
    """The best model found, and the search that can go on from it."""

    search: ModelSearch
    best: Candidate

    @property
    def is_structured(self) -> bool:
        return has_structured_residuals(self.best, self.search.spectra)


def select_model(
    signal: ScaledSignal,
    options: FitOptions,
    max_modes: int = MAX_CHOSEN_MODES,
    work: float = _WORK,
    *,
    stops_at_overlap: bool = False,
) -> Selection:
    """The model of a signal, of at most `max_modes` where the data decide."""
    budget = WorkBudget(max(work, _MIN_WORK_PER_SAMPLE * len(signal.y)))
    search = ModelSearch(PeriodogramCache(signal), options, max_modes, budget, stops_at_overlap)
    if signal.is_long:
        sketch = _model_of_thinned_record(search)
        if sketch.modes:
            return Selection(search, search.grow(sketch))
    best = _first_model(search)
    degrees = _RESTART_DEGREES if options.trend is None else (options.trend,)
    for degree in degrees:
        if budget.is_spent or options.modes == 0 or not _may_hide_slow_modes(best, options):
            break
        start = _grow_assuming_white_noise(search, best, degree)
        if start.correlation and start.cost >= _DECISIVE_COST_RATIO * best.cost and not options.modes:
            break  # More modes leave the residuals as they were, so these are noise.
        if start.model.modes:
            found = search.grow(start.model)
            if found.score < best.score and len(found.model.modes) >= (options.modes or 0):
                best = found
    return Selection(search, best)


def _first_model(search: ModelSearch) -> Candidate:
    """By the greedy search and by the matrix pencil. The first is slow for many modes, so it pauses for the second."""
    few = _grow_with_and_without_onset(dataclasses.replace(search, max_modes=min(search.max_modes, _PAUSE_AT_MODES)))
    best = _with_modes_of_pencil(search, few)
    was_paused = search.options.modes is None and _PAUSE_AT_MODES <= len(few.model.modes) < search.max_modes
    is_settled = best is not few and (len(best.model.modes) >= search.max_modes or not best.correlation)
    if not was_paused or is_settled:
        return best
    greedy = search.grow(few.model)
    return greedy if best is few else shortest(greedy, best)


def _with_modes_of_pencil(search: ModelSearch, best: Candidate) -> Candidate:
    """`best`, or what grows from the matrix pencil's modes if that is better.

    Where many modes crowd a record, each is lost among the others, and no single one gains its penalty. The pencil
    finds them all at once, in even samples.
    """
    signal = search.signal
    options = search.options
    times = signal.times
    is_crowded = len(best.model.modes) >= _CROWD
    if len(signal.y) <= _SHORT_RECORD:  # Here the modes that are left may look like white noise.
        is_crowded = is_crowded or bool(best.cost > _UNEXPLAINED * signal.y.var() * best.count)
    elif is_crowded:
        is_crowded = has_structured_residuals(best, search.spectra)
    is_even = times.steps == len(signal.y) - 1 and times.alias_free
    if best.is_exact or options.frequencies or not (is_even and is_crowded):
        return best
    max_modes = 2 * search.max_modes if options.modes is None else options.modes
    onset = best.model.onset or _first_onset(signal, options)
    pencil = matrix_pencil(signal.y[onset:], 2 * max_modes + 1, times.band[1] / times.steps)
    exponents = times.steps * pencil.exponents(None if options.modes is None else 2 * max_modes + 1)
    modes = [
        Mode(exponent.imag / (2 * np.pi), -exponent.real * options.may_decay, damped=options.may_decay)
        for exponent in exponents.tolist()
        if max(times.band[0], _MIN_PENCIL_CYCLES) < exponent.imag / (2 * np.pi) < times.band[1]
    ]
    if not max(len(best.model.modes), _CROWD, options.modes or 0) <= len(modes) < signal.count / _SAMPLES_PER_MODE:
        return best
    model = SignalModel(tuple(modes), options.trend or 0, onset)
    start = Candidate(refine(signal, model, _FROM_PENCIL).projection)
    if not np.isfinite(start.cost) or shortest(best, start) is best:  # The pencil takes a band of noise for modes too.
        return best
    with _side_search(search, options, search.max_modes, assume_white=False) as side:
        found = side.grow(start.model, may_shrink=True)
    return best if found.is_degenerate else shortest(best, found)


@contextlib.contextmanager
def _side_search(search: ModelSearch, options: FitOptions, max_modes: int, assume_white: bool) -> Iterator[ModelSearch]:
    """A search under other settings, which is lent a share of the budget of `search`."""
    loan = _SIDE_SEARCH_SHARE * max(search.budget.remaining, 0)
    budget = WorkBudget(loan)
    yield ModelSearch(search.spectra, options, max_modes, budget, search.stops_at_overlap, assume_white)
    search.budget.spend(loan - budget.remaining)


def _may_hide_slow_modes(best: Candidate, options: FitOptions) -> bool:
    """Whether residuals are correlated, or the trend may have taken the place of a mode."""
    if best.correlation > 0 or best.is_degenerate:
        return True
    modes = best.model.modes
    degree = best.model.degree
    if options.trend is not None or not degree:
        return False
    is_wavy = degree > 2 and not best.is_perfect
    has_slow_mode = any(mode.frequency < max(degree / 2, 1) for mode in modes)
    has_faint_mode = bool(modes) and best.energies.min() < _FAINT_CHI_SQUARED * best.variance
    return is_wavy or has_slow_mode or has_faint_mode


def _grow_assuming_white_noise(search: ModelSearch, best: Candidate, degree: int) -> Candidate:
    """A model with a few more modes than `best`, which are chosen as if the noise were white."""
    max_modes = search.options.modes or min(len(best.model.modes) + _RESTART_EXTRA_MODES, search.max_modes)
    options = dataclasses.replace(search.options, modes=None, trend=degree)
    with _side_search(search, options, max_modes, assume_white=True) as side:
        return Candidate(_grow_with_and_without_onset(side).projection)


def _grow_with_and_without_onset(search: ModelSearch) -> Candidate:
    """The better of the models with and without a quiet start."""
    options = search.options
    start = _smallest_model(search.signal, options)
    onset = _first_onset(search.signal, options)
    found = search.grow(start._replace(onset=onset))
    if not (onset or found.model.onset):
        return found
    is_brief = 0 < found.model.onset < _MIN_CONVINCING_QUIET_SAMPLES
    is_convincing = not is_brief and not Candidate(found.projection).correlation
    if found.model.modes and (is_convincing or search.budget.is_spent):
        return found
    with _side_search(search, dataclasses.replace(options, onset=False), search.max_modes, search.assume_white) as side:
        without_onset = side.grow(start)
    return found if found.model.modes and found.score < without_onset.score else without_onset


def _first_onset(signal: ScaledSignal, options: FitOptions) -> int:
    if not options.onset or options.modes == 0:
        return 0
    return onsets.first_guess(signal, min(options.max_degree, _MAX_ONSET_TREND_DEGREE))


def _smallest_model(signal: ScaledSignal, options: FitOptions) -> SignalModel:
    """The fixed frequencies and the trend that the caller has asked for."""
    steps = signal.times.steps
    modes = []
    for frequency in options.frequencies:
        cycles = frequency * signal.times.span
        at_nyquist = steps > 0 and abs(cycles % steps - steps / 2) < _NYQUIST_TOLERANCE
        modes.append(Mode(cycles, damped=bool(options.damped), fixed=True, cosine_only=at_nyquist))
    return SignalModel(tuple(modes), options.trend or 0)


def _model_of_thinned_record(search: ModelSearch) -> SignalModel:
    """The model that a part of a long record shows, which leaves only faint or brief modes to the whole."""
    signal = search.signal
    options = search.options
    periodogram = search.spectra.at(onset=0)
    gains = periodogram.gains(signal.weights * (signal.y - np.average(signal.y, weights=signal.weights**2)))
    is_strong = gains > _STRONG_OVER_MEDIAN * np.median(gains[::_MEDIAN_STRIDE])
    part, rows = thinned(signal, _BAND_MARGIN * periodogram.frequencies[is_strong].max(initial=0))
    max_modes = search.max_modes if options.modes is None else options.modes
    model = select_model(
        part, dataclasses.replace(options, modes=None), max_modes, _WORK / 2, stops_at_overlap=search.stops_at_overlap
    ).best.model
    x = signal.times.x
    return model._replace(onset=int(x.searchsorted(x[rows[model.onset]])))
