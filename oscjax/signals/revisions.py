"""Small changes to a model that its linearised fit makes worth refining.

A parameter may go if its Wald statistic, (value / standard error)², is near its penalty, and one may come if its score
test is. The margins allow for the error of linearising. They decide only what is tried: the score decides what is kept.
"""

from collections.abc import Iterator

import numpy as np
from jaxtyping import Bool, Float

from oscjax.core.arrays import TINY
from oscjax.optimize.covariance import covariance
from oscjax.signals import onsets
from oscjax.signals.candidates import Candidate
from oscjax.signals.model import Mode, SignalModel
from oscjax.signals.options import FitOptions
from oscjax.signals.penalties import frequency_penalty, parameter_penalty

# The margins, as shares of a parameter's penalty.
_DOUBTFUL_BELOW = 1.5
_TREND_PROMISING_ABOVE = 0.7
_DECAY_PROMISING_ABOVE = 0.6
_MAX_MODES_TRIED = 3  # The weakest modes to drop, or the most promising to give a decay.

_ROUNDING_INFLATION = 100.0  # Of the variance of a perfect fit, whose residuals are rounding errors and not random.
_RCOND = 1e-15  # Nearly undetermined parameters must keep their large variances, which mark them as doubtful.
_MIN_UNEXPLAINED_SHARE = 1e-30  # Keeps a logarithm finite.
_SHORT_QUIET_SAMPLES = 100  # In a long record, only a quiet stretch shorter than this is put in doubt again.

# A mode that is this slow in cycles and in e-foldings may be a polynomial of about this degree.
_POLYNOMIAL_CYCLES = 0.8
_POLYNOMIAL_DECAY = 3.0
_POLYNOMIAL_DEGREE = 3
_UNRESOLVED_CYCLES = 0.7  # Two modes this close make one slow beat, which may be a decay.
# A mode may be at an edge of the band if it is within these standard errors, and cycles, of it.
_EDGE_STANDARD_ERRORS = 3.0
_EDGE_CYCLES = 0.06  # Just above the slowest frequency that is searched.


def with_higher_degree(current: Candidate, options: FitOptions) -> Iterator[SignalModel]:
    """The model with the higher degree that promises most, and with the lowest one that promises enough."""
    projection = current.projection
    if options.trend is not None or not projection.further_degrees or current.is_perfect:
        return
    columns = _off_tangent_plane(current, projection.further_polynomials)
    explained = np.cumsum(np.asarray(np.linalg.qr(columns, "r"))[:-1, -1] ** 2)
    added_degrees = np.arange(1, len(explained) + 1)
    net_gains = _gain(current, explained) - _TREND_PROMISING_ABOVE * parameter_penalty(current.count) * added_degrees
    if net_gains.max() > 0:
        for index in sorted({int(net_gains.argmax()), int((net_gains > 0).argmax())}):
            yield current.model._replace(degree=current.model.degree + 1 + index)


def _off_tangent_plane(current: Candidate, columns: Float[np.ndarray, "rows new"]) -> Float[np.ndarray, "rows new+1"]:
    """New columns and, last, the residuals, less what a change of the free rates can follow."""
    projection = current.projection
    both = np.column_stack([columns, projection.reduced_residuals])
    tangents = projection.reduced_jacobian[:, current.model.is_free_rate]
    if not tangents.size:
        return both
    basis = np.linalg.qr(tangents)[0]
    return both - basis @ (basis.T @ both)


def _gain(current: Candidate, explained: np.ndarray) -> np.ndarray:
    """The fall in n log(cost) if the cost falls by `explained`."""
    unexplained_share = 1 - explained / (current.cost + current.rounding_cost)
    return -current.count * np.log(np.maximum(unexplained_share, _MIN_UNEXPLAINED_SHARE))


def revisions(current: Candidate, options: FitOptions, *, may_resize: bool) -> Iterator[SignalModel]:
    """Models with another onset, without a parameter that was barely needed, or with one more.

    Only with `may_resize` do they drop modes or raise the degree.
    """
    model = current.model
    if not model.modes and not model.degree:
        return
    variances = _parameter_variances(current)
    wald = np.concatenate([current.projection.coefficients, model.rates]) ** 2 / variances
    is_doubtful = wald < _DOUBTFUL_BELOW * parameter_penalty(current.count)
    if options.onset and model.modes:
        yield from _with_other_onset(current)
    if options.trend is None:
        yield from _with_lower_degree(model, is_doubtful)
    if options.modes is None and may_resize:
        amplitude_variances = variances[model.baseline_count : model.linear_count].reshape(2, -1).sum(axis=0)
        yield from _without_weak_mode(current, amplitude_variances)
        yield from _with_mode_absorbed(current, options)
    if options.damped is None and model.modes:
        yield from _without_decays(model, is_doubtful[-len(model.modes) :])
        yield from _with_another_decay(current)
    yield from _with_mode_at_edge(current, options, np.sqrt(variances[model.linear_count :]))
    if may_resize:
        yield from with_higher_degree(current, options)


def _parameter_variances(current: Candidate) -> Float[np.ndarray, " linear+rates"]:
    """Cautious variances: the noise is taken at the highest level of its spectrum."""
    projection = current.projection
    inflation = _ROUNDING_INFLATION if current.is_perfect else current.max_noise_spectrum
    unit_variances = covariance(projection.jacobian, rcond=_RCOND).matrix.diagonal()
    variances = np.full(len(projection.is_fitted), TINY)
    variances[projection.is_fitted] += inflation * current.variance * unit_variances
    return variances


def _with_other_onset(current: Candidate) -> Iterator[SignalModel]:
    model = current.model
    if not current.is_exact:
        onset = onsets.best_for_modes(current.projection)
        if onset != model.onset:
            yield model._replace(onset=onset)
    if model.onset and (model.onset < _SHORT_QUIET_SAMPLES or not current.projection.signal.is_long):
        yield model._replace(onset=0)


def _with_lower_degree(model: SignalModel, is_doubtful: Bool[np.ndarray, " linear+rates"]) -> Iterator[SignalModel]:
    """Without all the doubtful terms at the top of the trend, or without only the last."""
    if not model.degree or not is_doubtful[model.degree]:
        return
    highest_needed = int(np.flatnonzero(~is_doubtful[: model.degree]).max(initial=0))
    yield model._replace(degree=highest_needed)
    if highest_needed < model.degree - 1:
        yield model._replace(degree=model.degree - 1)


def _without_weak_mode(current: Candidate, amplitude_variances: Float[np.ndarray, " modes"]) -> Iterator[SignalModel]:
    projection = current.projection
    modes = current.model.modes
    wald = (projection.cosines**2 + projection.sines**2) / amplitude_variances
    searched = [index for index, mode in enumerate(modes) if not mode.fixed]
    for index in sorted(searched, key=lambda index: wald[index])[:_MAX_MODES_TRIED]:
        if wald[index] < frequency_penalty(projection.signal.times, modes[index].frequency):
            yield current.model.without_mode(index)


def _with_mode_absorbed(current: Candidate, options: FitOptions) -> Iterator[SignalModel]:
    """With a trend for a very slow mode, or with one damped mode for two close ones."""
    model = current.model
    for index, mode in enumerate(model.modes):
        if mode.fixed:
            continue
        if options.trend is None and mode.frequency < _POLYNOMIAL_CYCLES and abs(mode.decay) < _POLYNOMIAL_DECAY:
            highest = min(max(model.degree + 1, _POLYNOMIAL_DEGREE), options.max_degree)
            for degree in range(max(model.degree, 1), highest + 1):
                yield model.without_mode(index)._replace(degree=degree)
        if options.may_decay:
            yield from _with_later_mode_merged(current, index)


def _with_later_mode_merged(current: Candidate, index: int) -> Iterator[SignalModel]:
    model = current.model
    mode = model.modes[index]
    for later, other in enumerate(model.modes[index + 1 :], index + 1):
        is_close = abs(other.frequency - mode.frequency) < _UNRESOLVED_CYCLES
        if is_close and not other.fixed and not (mode.damped and other.damped):
            weights = current.energies[[index, later]] + TINY
            frequency = np.average([mode.frequency, other.frequency], weights=weights)
            decay = np.average([mode.decay, other.decay], weights=weights)
            yield model.replacing_mode(index, Mode(float(frequency), float(decay), damped=True)).without_mode(later)


def _without_decays(model: SignalModel, is_doubtful: Bool[np.ndarray, " modes"]) -> Iterator[SignalModel]:
    """Without all doubtful decays, and then without each."""
    doubtful = [
        index for index, mode in enumerate(model.modes) if mode.damped and mode.frequency and is_doubtful[index]
    ]
    if len(doubtful) > 1:
        modes = (mode.steady() if index in doubtful else mode for index, mode in enumerate(model.modes))
        yield model._replace(modes=tuple(modes))
    for index in doubtful:
        yield model.replacing_mode(index, model.modes[index].steady())


def _with_another_decay(current: Candidate) -> Iterator[SignalModel]:
    if current.is_perfect:
        return
    model = current.model
    columns = _off_tangent_plane(current, current.projection.reduced_jacobian[:, len(model.modes) :])
    by_decay = columns[:, :-1]
    residuals = columns[:, -1]
    gains = _gain(current, (residuals @ by_decay) ** 2 / ((by_decay**2).sum(axis=0) + TINY))
    for index in np.argsort(-gains)[:_MAX_MODES_TRIED]:
        mode = model.modes[index]
        if not mode.damped and gains[index] > _DECAY_PROMISING_ABOVE * parameter_penalty(current.count):
            yield model.replacing_mode(index, mode._replace(damped=True))


def _with_mode_at_edge(
    current: Candidate, options: FitOptions, rate_errors: Float[np.ndarray, " rates"]
) -> Iterator[SignalModel]:
    """With a mode at exactly 0 or the Nyquist frequency, beside which its amplitude and phase are undetermined."""
    model = current.model
    times = current.projection.signal.times
    _, highest = times.band
    for index, mode in enumerate(model.modes):
        if not mode.has_free_frequency:
            continue
        reach = _EDGE_STANDARD_ERRORS * rate_errors[index] + _EDGE_CYCLES
        if mode.damped and mode.frequency < reach and not options.frequency_range:
            yield model.replacing_mode(index, mode._replace(frequency=0.0, cosine_only=True))
        if highest == times.steps / 2 and highest - mode.frequency < reach:
            yield model.replacing_mode(index, mode._replace(frequency=highest, cosine_only=True))
