"""Where the ringing of several sensors begins, if a quiet stretch comes first."""

import numpy as np

from oscjax.numerics.periodogram import power
from oscjax.optimize.separable import combination
from oscjax.signals.multichannel.candidates import Candidate
from oscjax.signals.sensors.model import SharedModel

_MIN_QUIET_SAMPLES = 3
_MIN_RINGING_SAMPLES = 16
_MIN_VARIANCE_RATIO = 3.0  # Of the samples after a first guess of the onset, to those before it.
_MAX_STRIKE_SHARE = 0.02  # Of the ringing. A longer rise is not a strike, but part of the modes.


def with_first_onset(model: SharedModel) -> SharedModel:
    """With the onset at which the variance rises most clearly, by the AIC picker of seismology (Maeda, 1985).

    The samples from there up to the highest are taken for the strike, until there is a fit to judge them by.
    """
    channels = model.channels
    peak = int(power(channels.values).sum(axis=0).argmax())
    count = min(2 * peak + _MIN_RINGING_SAMPLES, channels.values.shape[1])
    quiet = np.arange(_MIN_QUIET_SAMPLES, min(peak + 1, count - _MIN_RINGING_SAMPLES))
    if not quiet.size:
        return model
    sums = np.cumsum(channels.values[:, :count], axis=1)
    squares = np.cumsum(power(channels.values[:, :count]), axis=1)
    floors = channels.floors[:, None] ** 2
    before = abs(squares[:, quiet - 1] - power(sums[:, quiet - 1]) / quiet) / (quiet - 1) + floors
    after = (squares[:, -1:] - squares[:, quiet - 1]) / (count - quiet) + floors
    best = int(np.argmin(np.sum(quiet * np.log(before) + (count - quiet) * np.log(after), axis=0)))
    if np.max(after[:, best] / before[:, best]) < _MIN_VARIANCE_RATIO:
        return model
    first = int(quiet[best])
    strike = min(peak - first, int(_MAX_STRIKE_SHARE * (channels.values.shape[1] - first)))
    return SharedModel(model.recording, model.form._replace(onset=first + strike), strike)


def with_best_onset(candidate: Candidate[SharedModel]) -> SharedModel:
    """With the division into quiet, strike and ringing that suits the present fit best."""
    projection = candidate.reweighted
    model = projection.model
    terms = model.form.degree + 1
    coefficients = projection.coefficients
    detrended = model.target - combination(coefficients[:, :terms], model.basis[:, :terms])
    deviations = np.broadcast_to(projection.weighting.deviations, (1, model.target.shape[1]))

    def costs(fitted: np.ndarray, deviations: np.ndarray) -> np.ndarray:
        """The deviance of each sample."""
        whitened = projection.weighting.mixing @ ((detrended - fitted) * model.channels.weights / deviations)
        return model.channels.parts * power(whitened).sum(axis=0) + 2 * model.channels.width * np.log(deviations[0])

    last = model.target.shape[1] - _MIN_RINGING_SAMPLES
    places = np.arange(1, last)
    if_quiet = np.cumsum(costs(coefficients[:, terms, None], deviations[:, :1]))[places - 1]
    continued = deviations[:, np.maximum(np.arange(deviations.shape[1]), model.form.onset)]
    if_ringing = np.cumsum(costs(coefficients[:, terms + 1 :] @ model.waves(), continued)[::-1])[::-1][places]
    # With a quiet samples and the onset at b, the cost is if_quiet[a] + penalty (b - a) + if_ringing[b].
    by_start = if_quiet - model.term_penalty * places
    end = int(np.argmin(np.minimum.accumulate(by_start) + model.term_penalty * places + if_ringing))
    start = int(np.argmin(by_start[: end + 1]))
    return SharedModel(model.recording, model.form._replace(onset=int(places[end])), end - start)
