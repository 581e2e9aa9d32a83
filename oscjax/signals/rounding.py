"""How coarsely numbers were rounded before they reached `fit`. Rounding has harmonics, which must not become modes."""

import numpy as np
from jaxtyping import Float

RMS_PER_STEP = 0.33  # The RMS error of rounding to whole steps, 1/√12, with a margin.
_MIN_VALUES = 16  # Fewer may all be round by chance.
_PROBED_VALUES = 100  # Enough to rule out chance, and quick for any length.
_MAX_DECIMALS = 12  # Beyond about 12 digits, float64 cannot show that a product is whole.
_WHOLE = 1e-15  # The relative distance from a whole number that parsing and scaling leave.
_SAME_LEVEL = 1e-13  # Of the range: values this near are one level of a digitiser.
_LEVEL_TOLERANCE = 0.01  # Of a step.


def last_printed_digit(values: Float[np.ndarray, " samples"]) -> float:
    """The power of ten, from 1 down, to which values were rounded when printed, or 0.

    >>> last_printed_digit(np.sin(np.arange(50.0)).round(3))
    0.001
    """
    probed = values[:: 1 + len(values) // _PROBED_VALUES]
    largest = abs(probed).max()
    if len(probed) < _MIN_VALUES or not 0 < largest < 10.0**_MAX_DECIMALS:
        return 0.0
    factors = 10.0 ** np.arange(_MAX_DECIMALS + 1)
    factors = factors[factors * largest < 10.0**_MAX_DECIMALS]
    scaled = probed * factors[:, None]
    all_whole = (abs(scaled - np.rint(scaled)) <= _WHOLE * abs(scaled)).all(axis=1)
    return float(1 / factors[all_whole.argmax()]) if all_whole.any() else 0.0


def quantisation_step(ordered: Float[np.ndarray, " samples"]) -> float:
    """The step between a digitiser's levels, for sorted values of about unit range, or 0 if they show none."""
    gaps = np.diff(ordered)
    gaps = gaps[gaps > _SAME_LEVEL]
    if len(gaps) < _MIN_VALUES:
        return 0.0
    multiples = gaps / gaps.min()
    on_levels = abs(multiples - np.rint(multiples)).max() < _LEVEL_TOLERANCE
    skips_a_level = np.rint(multiples.max()) > 1  # Otherwise the values may be an exact ramp.
    return float(gaps.min()) if on_levels and skips_a_level else 0.0
