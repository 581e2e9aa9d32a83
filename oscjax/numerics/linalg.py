"""Dense linear algebra: least squares on more rows than fit in memory at once, and distances between rows."""

from collections.abc import Iterable

import numpy as np
from jaxtyping import Float, Inexact

from oscjax.core.arrays import AnyArray


def triangular_factor(blocks: Iterable[Float[np.ndarray, "rows columns"]]) -> Float[np.ndarray, "_ columns"]:
    """R of the QR factorisation of `blocks` stacked on one another, taking one block at a time (sequential TSQR).

    With the right side as a last column, R is all that a least-squares problem needs.
    """
    factor = None
    for block in blocks:
        stacked = block if factor is None else np.vstack([factor, block])
        factor = np.linalg.qr(stacked, mode="r")
    return np.asarray(factor)


def squared_distances(a: Float[AnyArray, "a columns"], b: Float[AnyArray, "b columns"]) -> Float[AnyArray, "a b"]:
    """|a|² + |b|² - 2 a·b for all pairs of rows, in NumPy or JAX. Rounding may leave one just below zero."""
    squares = a @ (-2 * b.T)
    squares += (a**2).sum(axis=1)[:, None]
    squares += (b**2).sum(axis=1)[None]
    return squares


def unit_columns(vectors: Inexact[np.ndarray, "rows columns"]) -> Inexact[np.ndarray, "rows columns"]:
    """Each column over its entry of largest magnitude, as eigenvectors are scaled."""
    return vectors / np.take_along_axis(vectors, np.abs(vectors).argmax(axis=0)[None], axis=0)
