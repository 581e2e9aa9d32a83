"""The meaning of a solution's `error`, which is the same for every method.

It is the largest error of any unknown, relative to that unknown's largest magnitude over the domain. An unknown that
vanishes has no magnitude of its own, so it is measured against the largest of the others; if all vanish, the error is
absolute.
"""

from jaxtyping import Bool, Float

from oscjax.core.arrays import AnyArray, namespace


def error_scales(
    magnitudes: Float[AnyArray, " unknowns"], vanishes: Bool[AnyArray, " unknowns"] | bool = False
) -> Float[AnyArray, " unknowns"]:
    """What each unknown's error is divided by.

    Args:
        magnitudes: Each unknown's largest magnitude.
        vanishes: The unknowns that a method cannot tell from zero. One whose magnitude is exactly zero always counts.

    >>> import numpy as np
    >>> error_scales(np.array([2.0, 0.0, 5.0])).tolist(), error_scales(np.zeros(1)).tolist()
    ([2.0, 5.0, 5.0], [1.0])
    """
    xp = namespace(magnitudes, vanishes)
    has_magnitude = (magnitudes > 0) & xp.logical_not(vanishes)
    largest = xp.where(has_magnitude, magnitudes, 0).max()
    substitute = xp.where(has_magnitude.any(), largest, 1.0)
    return xp.where(has_magnitude, magnitudes, substitute)
