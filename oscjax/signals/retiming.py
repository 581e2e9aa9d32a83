"""Times that were rounded, or stamped a little late, for samples that were taken evenly.

A fit to such times sees sidebands or noise that are not in the signal. But uneven stamps may also be true, so the data
decide between the two sets of times.
"""

import dataclasses

import numpy as np
from jaxtyping import Float

from oscjax.signals.evidence import noise_floor, noise_length
from oscjax.signals.inputs import RawSignal
from oscjax.signals.model import Mode, SignalModel
from oscjax.signals.options import FitOptions
from oscjax.signals.penalties import parameter_penalty
from oscjax.signals.refinement import refine
from oscjax.signals.rounding import last_printed_digit
from oscjax.signals.scaling import ScaledSignal, scaled_signal
from oscjax.signals.spectrum import Periodogram
from oscjax.signals.time_axis import time_axis

_MIN_SAMPLES = 20  # Fewer times lie near some even ones by chance.
_MIN_ERROR = 1e-4  # Of a step. Times that are nearer to even ones count as even already.
_MAX_ERROR = 1.0  # Of a step, or of the clock's tick if that is longer.
_PROBED_SAMPLES = 20_000  # They decide for a longer record.


def even_times(t: Float[np.ndarray, " samples"]) -> Float[np.ndarray, " samples"] | None:
    """The even times, perhaps with some missing, that sorted times are near to but are not. None if there are none.

    >>> np.diff(even_times(np.round(np.arange(31) / 30, 2)))[:3].round(3).tolist()
    [0.033, 0.033, 0.033]
    """
    gaps = np.diff(t)
    if len(t) < _MIN_SAMPLES:
        return None
    mean_step = (t[-1] - t[0]) / len(gaps)
    tick = gaps[gaps > 0].min()
    steps_in_gaps = [np.ones(len(gaps)), np.maximum(np.rint(gaps / max(np.median(gaps), tick)), 1)]
    lines = [_line_through(t - t[0], np.cumulative_sum(steps, include_initial=True)) for steps in steps_in_gaps]
    nearest = min(lines, key=lambda line: abs(line - (t - t[0])).max())
    error = abs(nearest - (t - t[0])).max()
    step = min(mean_step, np.diff(nearest).min())
    return t[0] + nearest if _MIN_ERROR * step < error < _MAX_ERROR * max(step, tick) else None


def _line_through(t: Float[np.ndarray, " samples"], indices: Float[np.ndarray, " samples"]) -> np.ndarray:
    centred = indices - indices.mean()
    return t.mean() + centred * (centred @ t / (centred @ centred))


def best_timed(signal: ScaledSignal, options: FitOptions) -> ScaledSignal:
    """`signal`, at even times if its strongest mode fits clearly better there, or as well and its own look rounded."""
    given = signal.times.t
    even = even_times(given)
    if even is None:
        return signal
    probed = slice(_PROBED_SAMPLES)
    plain = FitOptions(trend=0, frequency_range=options.frequency_range, drop_faults=False)
    at_even, at_given = (scaled_signal(RawSignal(t[probed], signal.y[probed]), plain) for t in (even, given))
    periodogram = Periodogram(at_even)
    (peak,) = periodogram.peaks(periodogram.gains(at_even.y - at_even.y.mean()) * periodogram.frequencies)
    found = refine(at_even, SignalModel((Mode(peak.frequency, damped=True),))).projection
    residuals = np.array([found.residuals, refine(at_given, found.model).projection.residuals])
    if_even, if_given = noise_length(residuals, min(noise_floor(each, at_even) for each in residuals))
    digit = last_printed_digit(given)
    looks_rounded = abs(even - given).max() < digit < np.diff(given).min() / 2
    if not if_even - if_given < parameter_penalty(len(given)) * (1 if looks_rounded else -1):
        return signal
    times = dataclasses.replace(time_axis(even, options), t=given, is_retimed=True)
    polynomials = np.polynomial.legendre.legvander(2 * times.x - 1, options.max_degree).T
    return dataclasses.replace(signal, times=times, polynomials=polynomials)
