"""Locating where a function with discrete values changes, by bisection on the host."""

from collections.abc import Callable

import numpy as np
from jaxtyping import Bool, Float

Points = Float[np.ndarray, " brackets"]

_HALVINGS = 64  # Takes a bracket as wide as its distance from zero, or 2,000 times wider, to neighbouring floats.


def bisect(
    has_changed: Callable[[Points], Bool[np.ndarray, " brackets"]], before: Points, after: Points
) -> tuple[Points, Points]:
    """Narrows many brackets at once, and returns their new ends.

    Args:
        has_changed: For one point in each bracket, whether the function differs there from its value at `before`.
        before: The end of each bracket at which `has_changed` is false.
        after: The end at which it is true.

    >>> _, after = bisect(lambda x: x >= 0.3, np.array([0.0]), np.array([1.0]))
    >>> after.tolist()
    [0.3]
    """
    for _ in range(_HALVINGS):
        middle = (before + after) / 2
        if np.all((middle == before) | (middle == after)):
            break
        changed = has_changed(middle)
        before = np.where(changed, before, middle)
        after = np.where(changed, middle, after)
    return before, after
