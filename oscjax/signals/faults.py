"""Samples that an instrument plainly got wrong: overload codes and gross spikes, and peaks cut off at its range."""

import numpy as np

_FEWEST = 20  # Samples, and levels of the signal, from which faults can be told.
_GAP = 8.0  # A glitch lies this many times further from the median than any good sample.
_DROPOUT_GAP = 2.5  # The same for one value that comes again and again, such as a logger's 0.
_PILE = 6.0  # A rail holds this many times the samples of the levels beside it. A sine's own peak holds under 4.


def faulty(y: np.ndarray) -> np.ndarray:
    """Which of some finite values, in the order of time, are glitches or clipped."""
    if len(y) < _FEWEST:
        return np.zeros(len(y), bool)
    y = y / 2  # So that differences cannot overflow.
    found = _glitches(y)
    found[~found] = _clipped(y[~found])
    return found


def _glitches(y: np.ndarray) -> np.ndarray:
    """Up to a fifth of the samples, if a wide gap parts them from the rest and they do not ring themselves."""
    sizes = abs(y - np.median(y))
    largest = np.sort(sizes)[-1 - len(y) // 5 :]
    for gap in np.flatnonzero((largest[1:] / _DROPOUT_GAP > largest[:-1]) & (largest[:-1] > 0)):
        far = sizes > largest[gap]
        levels, isolated = len(np.unique(y[far])), (far[1:] & far[:-1]).sum() < far.sum() / 2
        if (largest[gap + 1] / _GAP > largest[gap] and (isolated or levels <= 2)) or (levels == 1 and far.sum() >= 3):
            return far
    return np.zeros(len(y), bool)


def _clipped(y: np.ndarray) -> np.ndarray:
    """Samples piled up at the highest or lowest value, in flat tops of which there are several."""
    found = np.zeros(len(y), bool)
    rails = [rail for rail in (y == y.min(), y == y.max()) if rail.sum() >= 5]
    if not rails or not (span := y.max() - y.min()):
        return found
    counts = np.unique(np.round((y - y.min()) / span, 6), return_counts=True)[1]
    for rail in rails * (len(counts) >= _FEWEST):
        beside = counts[1:4] if y[rail][0] == y.min() else counts[-4:-1]
        tops = np.count_nonzero(np.diff(rail, prepend=False) & rail)
        if rail.sum() > _PILE * beside.mean() and 2 <= tops <= rail.sum() / 2:
            found |= rail
    return found & (found.mean() < 0.6)
