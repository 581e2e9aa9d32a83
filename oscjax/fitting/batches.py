"""Many signals in one call."""

from oscjax.fitting.estimates import Estimates, gathered
from oscjax.fitting.options import Options
from oscjax.fitting.recording import TooFewSamples
from oscjax.fitting.signals import Signals
from oscjax.fitting.thorough import fit_one


def fit_all(given: Signals, options: Options) -> Estimates:
    """A row for each signal. In a batch, one with too few samples gets NaN and is not `converged`."""
    if not given.batch:
        return fit_one(*given.row(0), options, given.eps)
    parts = []
    for index in range(len(given.y)):
        try:
            parts.append((index, fit_one(*given.row(index), options, given.eps)))
        except TooFewSamples:
            continue
    return gathered(parts, len(given.y), options.trend or 0, options.modes or 0)
