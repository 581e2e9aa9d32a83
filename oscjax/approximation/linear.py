"""Linear least squares on features of the inputs, with the ridge that has the best evidence."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from oscjax.approximation.samples import Samples

LEAST_NOISE = 1e-22
_LARGEST_NORM = 10.0  # Larger weights would cancel one another, which float32 cannot follow.
_RIDGES = 10.0 ** np.arange(-22, 6, 0.25)
_NUMBERS_AT_ONCE = 1 << 22


class Ridge(NamedTuple):
    """The weights that minimise |features · weights - y|² + penalty · |weights|², with `score` and `noise` as in `Fit`.

    `factor` times its transpose is the inverse of the penalised normal matrix, on the span of the features.
    """

    weights: np.ndarray
    penalty: float
    score: float
    noise: float
    factor: np.ndarray


def triangle(features: Callable[[np.ndarray], np.ndarray], rows: Samples) -> np.ndarray:
    """R of the QR factors of `[features(x), y]`, which is all that least squares needs, in bounded memory."""
    upper = np.zeros((0, features(rows.x[:1]).shape[1] + rows.y.shape[1]))
    step = max(_NUMBERS_AT_ONCE // upper.shape[1], 4 * upper.shape[1])
    for first in range(0, len(rows), step):
        part = rows[first : first + step]
        upper = np.linalg.qr(np.vstack([upper, np.hstack([features(part.x), part.y])]), mode="r")
    return upper


def precise_ridge(upper: np.ndarray, count: int) -> Ridge:
    """The best ridge for one output, from the `triangle` of `count` samples."""
    u, singular, vt = np.linalg.svd(upper[:, :-1], full_matrices=False)
    along = upper[:, -1] @ u
    return _best(singular, vt.T, along, np.sum((upper[:, -1] - u @ along) ** 2), count)


def quick_ridge(gram: np.ndarray, moments: np.ndarray, total: float, count: int) -> Ridge:
    """The same from ΦᵀΦ, Φᵀy and yᵀy, which is faster, but cannot see errors below 1e-5."""
    values, vectors = np.linalg.eigh(gram)
    singular = np.sqrt(np.maximum(values, 1e-13 * values.max() + 1e-300))
    along = moments @ vectors / singular
    return _best(singular, vectors, along, max(total - along @ along, 1e-10 * total), count)


def _best(singular: np.ndarray, vectors: np.ndarray, along: np.ndarray, rest: float, count: int) -> Ridge:
    """`along` holds y's components along the left singular vectors, and `rest` the squared norm of its others."""
    ridges = _RIDGES[:, None]
    solutions = singular * along / (singular**2 + ridges)
    noises = np.maximum((rest + (along**2 * ridges / (singular**2 + ridges)).sum(axis=1)) / count, LEAST_NOISE)
    scores = 1 + np.log(noises) + np.log1p(singular**2 / ridges).sum(axis=1) / count
    best = np.where(np.linalg.norm(solutions, axis=1) <= _LARGEST_NORM, scores, np.inf).argmin()
    factor = vectors / np.sqrt(singular**2 + _RIDGES[best])
    return Ridge(vectors @ solutions[best], _RIDGES[best], scores[best], noises[best], factor)
