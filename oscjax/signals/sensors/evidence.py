"""Two fits to the same sensors compared by description length, as `signals.evidence` compares those to one signal.

The score of a search takes the noise for a short autoregression. That misses narrow bands of noise, which so pass for
modes, and it predicts a sinusoid of any envelope, which so passes for noise. A piecewise spectrum does neither.
"""

from typing import Any

import numpy as np

from oscjax.optimize.channel_noise import real_rows
from oscjax.signals.evidence import noise_floor, noise_length
from oscjax.signals.multichannel.candidates import Candidate

_MODE_PARAMETERS = 4  # As for one signal. The penalty allows for the other sensors.


def saving(larger: Candidate[Any], smaller: Candidate[Any]) -> float:
    """By how much the residuals of the `larger` model are shorter to describe, in χ², on the samples that it fits."""
    recording = larger.model.recording
    rows = np.isin(smaller.model.recording.times.x, recording.times.x)
    weighting = larger.noise.weighting
    weights = larger.model.weights / weighting.deviations
    misfits = (larger.projection.misfit(), smaller.projection.misfit()[:, rows])
    of_larger, of_smaller = (real_rows(weighting.mixing @ (misfit * weights)) for misfit in misfits)
    total = 0.0
    for pair in np.stack([of_larger, of_smaller], axis=1):
        lengths = noise_length(pair, min(noise_floor(residuals, recording.axis) for residuals in pair))
        total += float(lengths[1] - lengths[0])
    return total


def is_evident(larger: Candidate[Any], smaller: Candidate[Any], share: float = 1.0) -> bool:
    """Whether the `larger` model saves this `share` of its further penalty, and of its further modes' Occam factors."""
    saved = saving(larger, smaller)
    further_modes = max(larger.model.mode_count - smaller.model.mode_count, 0)
    occam = _MODE_PARAMETERS * further_modes * np.log1p(max(saved, 0))
    return bool(saved > share * (larger.model.penalty - smaller.model.penalty + occam))
