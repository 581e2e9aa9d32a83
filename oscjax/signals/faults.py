"""Samples that an instrument plainly got wrong: stand-ins, gross spikes, and peaks cut off at its range."""

import numpy as np
from jaxtyping import Bool, Float

from oscjax.core.glitches import MIN_SAMPLES, glitches
from oscjax.core.stand_ins import stand_ins

_MIN_LEVELS = 20  # A signal with fewer different values switches between levels, and its flat tops are its own.
_LEVEL_DECIMALS = 6  # Values that agree to this many decimals of the range are one level.
_MIN_CLIPPED = 5  # Fewer samples at an extreme may be equal by rounding.
_LEVELS_BESIDE = 3  # The levels that a rail is compared with.
_MIN_PILE_RATIO = 6.0  # A rail holds this many times the samples of those levels. A sine's own peak holds under 4.
_MAX_CLIPPED_SHARE = 0.6  # With more, the signal is a square wave.


def faulty(y: Float[np.ndarray, " samples"]) -> Bool[np.ndarray, " samples"]:
    """Which of some finite values, in the order of time, are stand-ins for missing ones, glitches or clipped."""
    found = stand_ins(y, np.arange(len(y), dtype=float))
    halved = y / 2  # So that differences cannot overflow.
    for find in (glitches, _clipped):
        if np.count_nonzero(~found) >= MIN_SAMPLES:
            found[~found] = find(halved[~found])
    return found


def _clipped(y: Float[np.ndarray, " samples"]) -> Bool[np.ndarray, " samples"]:
    """Samples piled up at the highest or lowest value, in flat tops of which there are several."""
    none = np.zeros(len(y), bool)
    at_bottom = y == y.min()
    at_top = y == y.max()
    if max(at_bottom.sum(), at_top.sum()) < _MIN_CLIPPED or at_top.all():
        return none
    _, counts = np.unique(np.round((y - y.min()) / np.ptp(y), _LEVEL_DECIMALS), return_counts=True)
    if len(counts) < _MIN_LEVELS:
        return none
    found = (at_bottom & _is_rail(at_bottom, counts)) | (at_top & _is_rail(at_top, counts[::-1]))
    return found if found.mean() < _MAX_CLIPPED_SHARE else none


def _is_rail(at_extreme: Bool[np.ndarray, " samples"], counts: np.ndarray) -> bool:
    """Whether an extreme value is the limit of an instrument. `counts` are those of the levels, from it inwards."""
    count = at_extreme.sum()
    flat_tops = np.count_nonzero(np.diff(at_extreme, prepend=False) & at_extreme)
    is_piled_up = count >= _MIN_CLIPPED and count > _MIN_PILE_RATIO * counts[1 : 1 + _LEVELS_BESIDE].mean()
    return bool(is_piled_up and 2 <= flat_tops <= count / 2)
