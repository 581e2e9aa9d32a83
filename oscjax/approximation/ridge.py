"""Ridge regression on features of the inputs, with the penalty that has the best evidence for each output.

The *evidence* is the probability of the samples under a Gaussian prior on the weights and Gaussian noise, with the
weights integrated out (MacKay, Bayesian interpolation, 1992). Throughout this package, a *score* is -2 log evidence for
each number fitted, less a constant. Low is good, and scores of different models on the same samples can be compared.
Outputs are standardised.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from oscjax.approximation.samples import Samples
from oscjax.numerics.linalg import triangular_factor

Features = Callable[[Float[np.ndarray, "samples inputs"]], Float[np.ndarray, "samples features"]]

MIN_NOISE_VARIANCE = 1e-22  # Below this, the evidence would reward fitting the rounding errors.
MIN_VARIANCE_FOR_GRAM = 1e-8  # The normal equations cannot tell lower noise from their own rounding.

_PENALTIES = 10.0 ** np.arange(-22, 8, 0.25)[:, None]  # From the least noise, to where no weight is left.
_MAX_WEIGHT_NORM = 10.0  # Larger weights would cancel one another, which float32 cannot follow.
_BLOCK_NUMBERS = 1 << 21  # Features are worked out for a block of samples at a time, in 16 MB.
_MIN_BLOCK_ASPECT = 4  # Rows over columns of a block, so that carrying the triangular factor along costs little.

# The rounding of a Gram matrix: relative to its largest eigenvalue, or to the outputs' sum of squares.
_MIN_RELATIVE_EIGENVALUE = 1e-13
_MIN_RELATIVE_PENALTY = 10 * _MIN_RELATIVE_EIGENVALUE
_MIN_RELATIVE_RESIDUAL = 1e-10


class RidgeFit(NamedTuple):
    """The weights that minimise |Φ weights - y|² + penalty |weights|², where Φ holds the features.

    Attributes:
        weights: For each feature and output.
        penalty: For each output, the one with the best evidence.
        score: The evidence there.
        noise_variance: The estimate that goes with it.
        singular_values: Those of Φ.
        right_vectors: Its right singular vectors, as columns.
    """

    weights: Float[np.ndarray, "features outputs"]
    penalty: Float[np.ndarray, " outputs"]
    score: Float[np.ndarray, " outputs"]
    noise_variance: Float[np.ndarray, " outputs"]
    singular_values: Float[np.ndarray, " rank"]
    right_vectors: Float[np.ndarray, "features rank"]

    @property
    def needs_qr(self) -> bool:
        """Whether the penalty or the noise is so small that the normal equations are too coarse."""
        penalty_is_lost = self.penalty.min() < _MIN_RELATIVE_PENALTY * self.singular_values.max() ** 2
        return bool(penalty_is_lost or self.noise_variance.min() < MIN_VARIANCE_FOR_GRAM)


def qr_factor(features: Features, samples: Samples) -> Float[np.ndarray, "_ features+outputs"]:
    """R of the QR factorisation of [Φ, y], which is all that least squares needs, in bounded memory."""
    return triangular_factor(_blocks(features, samples))


def gram_matrix(features: Features, samples: Samples) -> Float[np.ndarray, "features+outputs features+outputs"]:
    """The inner products of the columns of [Φ, y], in bounded memory."""
    return np.asarray(sum(block.T @ block for block in _blocks(features, samples)))


def ridge_from_qr(factor: Float[np.ndarray, "_ features+outputs"], outputs: int, count: int) -> RidgeFit:
    """The best ridge fit, from the `qr_factor` of `count` samples."""
    targets = factor[:, -outputs:]
    left_vectors, singular_values, right_transposed = np.linalg.svd(factor[:, :-outputs], full_matrices=False)
    components = left_vectors.T @ targets
    unreachable = np.sum((targets - left_vectors @ components) ** 2, axis=0)
    return _best_fit(singular_values, right_transposed.T, components, unreachable, count)


def ridge_from_gram(gram: Float[np.ndarray, "features+outputs features+outputs"], outputs: int, count: int) -> RidgeFit:
    """The same from their `gram_matrix`, which is faster, but cannot see errors below 1e-5."""
    eigenvalues, right_vectors = np.linalg.eigh(gram[:-outputs, :-outputs])
    floor = _MIN_RELATIVE_EIGENVALUE * eigenvalues.max() + np.finfo(float).tiny
    singular_values = np.sqrt(np.maximum(eigenvalues, floor))
    components = (right_vectors / singular_values).T @ gram[:-outputs, -outputs:]
    sums_of_squares = gram.diagonal()[-outputs:]
    unreachable = np.maximum(sums_of_squares - (components**2).sum(axis=0), _MIN_RELATIVE_RESIDUAL * sums_of_squares)
    return _best_fit(singular_values, right_vectors, components, unreachable, count)


def _blocks(features: Features, samples: Samples) -> Iterator[Float[np.ndarray, "rows features+outputs"]]:
    columns = features(samples.x[:1]).shape[1] + samples.outputs
    rows = max(_BLOCK_NUMBERS // columns, _MIN_BLOCK_ASPECT * columns)
    for first in range(0, len(samples), rows):
        block = samples[first : first + rows]
        yield np.hstack([features(block.x), block.y])


def _best_fit(
    singular_values: Float[np.ndarray, " rank"],
    right_vectors: Float[np.ndarray, "features rank"],
    components: Float[np.ndarray, "rank outputs"],
    unreachable: Float[np.ndarray, " outputs"],
    count: int,
) -> RidgeFit:
    """Scans all penalties at once, from the singular value decomposition of Φ.

    `components` are those of y along the left singular vectors, and `unreachable` is the squared norm of the rest of y.
    """
    squares = singular_values**2
    gains = singular_values / (squares + _PENALTIES)  # From a component of y to that of the weights.
    penalised_sums = unreachable + _PENALTIES / (squares + _PENALTIES) @ components**2
    noise_variances = np.maximum(penalised_sums / count, MIN_NOISE_VARIANCE)
    occam_terms = np.log1p(squares / _PENALTIES).sum(axis=1, keepdims=True)
    scores = 1 + np.log(noise_variances) + occam_terms / count

    has_small_weights = gains**2 @ components**2 <= _MAX_WEIGHT_NORM**2
    best = np.where(has_small_weights, scores, np.inf).argmin(axis=0)
    outputs = np.arange(len(best))
    return RidgeFit(
        weights=right_vectors @ (gains[best].T * components),
        penalty=_PENALTIES[best, 0],
        score=scores[best, outputs],
        noise_variance=noise_variances[best, outputs],
        singular_values=singular_values,
        right_vectors=right_vectors,
    )
