"""Points that fill an interval or a cube evenly, with no regular grid for a function to hide from."""

import math

import numpy as np
from jaxtyping import Float

_GOLDEN_FRACTION = (math.sqrt(5) - 1) / 2
_MAX_ROBERTS_AXES = 4  # With more, Roberts' sequence leaves stripes between some pairs of axes.


def golden_fractions(count: int) -> Float[np.ndarray, " count"]:
    """The fractional parts of the first multiples of the golden ratio: places in (0, 1) that nobody names by chance.

    >>> golden_fractions(3).round(3).tolist()
    [0.618, 0.236, 0.854]
    """
    return np.arange(1, count + 1) * _GOLDEN_FRACTION % 1


def low_discrepancy(count: int, axes: int) -> Float[np.ndarray, "count axes"]:
    """The first points of a low-discrepancy sequence in the unit cube, the same at every call.

    Adding a random point to all of them, modulo 1, gives another set that is as even (Cranley and Patterson, 1976).

    Up to four axes this is Roberts' sequence (2018), the multiples of the inverse powers of the root of
    x^(axes + 1) = x + 1; it is as good as Sobol's there, and spares the import of `scipy.stats`. Beyond, it is Sobol's.
    """
    if axes > _MAX_ROBERTS_AXES:
        from scipy.stats import qmc

        return qmc.Sobol(axes, seed=0).random_base2((count - 1).bit_length())[:count]
    polynomial = np.zeros(axes + 2)  # From the highest power down.
    polynomial[0] = 1
    polynomial[-2:] = -1
    root = np.roots(polynomial).real.max()
    increments = root ** -np.arange(1.0, axes + 1)
    return np.outer(np.arange(count), increments) % 1
