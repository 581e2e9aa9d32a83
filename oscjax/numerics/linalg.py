"""Least squares on more rows than fit in memory at once."""

from collections.abc import Iterable

import numpy as np
from jaxtyping import Float


def triangular_factor(blocks: Iterable[Float[np.ndarray, "rows columns"]]) -> Float[np.ndarray, "_ columns"]:
    """R of the QR factorisation of `blocks` stacked on one another, taking one block at a time (sequential TSQR).

    With the right side as a last column, R is all that a least-squares problem needs.
    """
    factor = None
    for block in blocks:
        stacked = block if factor is None else np.vstack([factor, block])
        factor = np.linalg.qr(stacked, mode="r")
    return np.asarray(factor)
