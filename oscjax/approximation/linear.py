"""Linear least squares on features of the inputs, with the ridge that has the best evidence for each output."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from oscjax.approximation.samples import Samples
from oscjax.numerics.linalg import triangular_factor

Features = Callable[[np.ndarray], np.ndarray]

LEAST_NOISE = 1e-22
_LARGEST_NORM = 10.0  # Larger weights would cancel one another, which float32 cannot follow.
_RIDGES = 10.0 ** np.arange(-22, 8, 0.25)[:, None]
_NUMBERS_AT_ONCE = 1 << 21


class Ridge(NamedTuple):
    """The `[features, outputs]` weights that minimise |Φ · weights - y|² + penalty · |weights|².

    `penalty`, `score` and `noise` hold a number for each output, the last two as in `Fit`. `singular` and `vectors` are
    the singular values and right singular vectors of Φ.
    """

    weights: np.ndarray
    penalty: np.ndarray
    score: np.ndarray
    noise: np.ndarray
    singular: np.ndarray
    vectors: np.ndarray

    @property
    def needs_precision(self) -> bool:
        """Whether the ridge or the noise is so small that the normal equations are too coarse."""
        return bool(self.penalty.min() < 1e-12 * self.singular.max() ** 2 or self.noise.min() < 1e-8)


def triangle(features: Features, rows: Samples) -> np.ndarray:
    """R of the QR factors of `[features(x), y]`, which is all that least squares needs, in bounded memory."""
    return triangular_factor(_blocks(features, rows))


def products(features: Features, rows: Samples) -> np.ndarray:
    """The inner products of the columns of `[features(x), y]`, in bounded memory."""
    return np.asarray(sum(block.T @ block for block in _blocks(features, rows)))


def precise_ridge(upper: np.ndarray, outputs: int, count: int) -> Ridge:
    """The best ridge, from the `triangle` of `count` samples."""
    u, singular, vt = np.linalg.svd(upper[:, :-outputs], full_matrices=False)
    along = u.T @ upper[:, -outputs:]
    return _best(singular, vt.T, along, np.sum((upper[:, -outputs:] - u @ along) ** 2, axis=0), count)


def quick_ridge(inner: np.ndarray, outputs: int, count: int) -> Ridge:
    """The same from their `products`, which is faster, but cannot see errors below 1e-5."""
    values, vectors = np.linalg.eigh(inner[:-outputs, :-outputs])
    singular = np.sqrt(np.maximum(values, 1e-13 * values.max() + 1e-300))
    along, totals = (vectors / singular).T @ inner[:-outputs, -outputs:], inner.diagonal()[-outputs:]
    return _best(singular, vectors, along, np.maximum(totals - (along**2).sum(axis=0), 1e-10 * totals), count)


def _blocks(features: Features, rows: Samples) -> Iterator[np.ndarray]:
    width = features(rows.x[:1]).shape[1] + rows.y.shape[1]
    step = max(_NUMBERS_AT_ONCE // width, 4 * width)
    for first in range(0, len(rows), step):
        part = rows[first : first + step]
        yield np.hstack([features(part.x), part.y])


def _best(singular: np.ndarray, vectors: np.ndarray, along: np.ndarray, rest: np.ndarray, count: int) -> Ridge:
    """`along` holds y's components along the left singular vectors, and `rest` the squared norm of its others."""
    gains = singular / (singular**2 + _RIDGES)
    noises = np.maximum((rest + _RIDGES / (singular**2 + _RIDGES) @ along**2) / count, LEAST_NOISE)
    scores = 1 + np.log(noises) + np.log1p(singular**2 / _RIDGES).sum(axis=1, keepdims=True) / count
    best = np.where(gains**2 @ along**2 <= _LARGEST_NORM**2, scores, np.inf).argmin(axis=0)
    chosen = best, np.arange(len(best))
    return Ridge(vectors @ (gains[best].T * along), _RIDGES[best, 0], scores[chosen], noises[chosen], singular, vectors)
