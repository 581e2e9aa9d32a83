"""Gross spikes: a few samples that lie far outside the range of all the others."""

import numpy as np
from jaxtyping import Bool, Float

MIN_SAMPLES = 20  # Fewer say too little about what a good sample is.

_MAX_GLITCH_SHARE = 0.2  # More far samples are taken to be the signal's own.
_MIN_GLITCH_RATIO = 8.0  # A glitch lies this many times further from the median than any good sample.
_MIN_DROPOUT_RATIO = 2.5  # The same for one value that comes again and again, such as a logger's 0.
_MIN_DROPOUTS = 3  # Two equal values are a common coincidence in rounded data.
_MAX_CODES = 2  # Far samples that follow one another are the signal's own, unless they hold so few values.


def glitches(y: Float[np.ndarray, " samples"]) -> Bool[np.ndarray, " samples"]:
    """The samples furthest from the median, if a wide gap parts them from the rest and they do not ring themselves."""
    distances = abs(y - np.median(y))
    largest = np.sort(distances)[-1 - int(_MAX_GLITCH_SHARE * len(y)) :]
    before_gap = (largest[1:] / _MIN_DROPOUT_RATIO > largest[:-1]) & (largest[:-1] > 0)
    for index in np.flatnonzero(before_gap):
        is_far = distances > largest[index]
        levels = len(np.unique(y[is_far]))
        mostly_isolated = np.sum(is_far[1:] & is_far[:-1]) < is_far.sum() / 2
        is_gross = largest[index + 1] / _MIN_GLITCH_RATIO > largest[index]
        are_glitches = is_gross and (mostly_isolated or levels <= _MAX_CODES)
        are_dropouts = levels == 1 and is_far.sum() >= _MIN_DROPOUTS
        if are_glitches or are_dropouts:
            return is_far
    return np.zeros(len(y), bool)


def have_flanks(y: Float[np.ndarray, " samples"], is_far: Bool[np.ndarray, " samples"]) -> bool:
    """Whether the samples beside the far ones also stand clear of the rest, as in a fast transient sampled coarsely."""
    distances = abs(y - np.median(y))
    is_beside = (np.convolve(is_far, [1, 1, 1], "same") > 0) & ~is_far
    rest = distances[~is_far & ~is_beside].max(initial=0)
    return bool(distances[is_beside].max(initial=0) > _MIN_DROPOUT_RATIO * rest)
