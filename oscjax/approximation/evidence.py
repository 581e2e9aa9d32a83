"""Small networks that fit the signal and not the noise, by MacKay's evidence framework (A practical Bayesian framework
for backpropagation networks, 1992; with Levenberg-Marquardt as in Foresee and Hagan, 1997).

Each group of weights has a Gaussian prior, and the samples have Gaussian noise. The evidence (see `ridge`), in
Laplace's approximation, sets the variances of both and ranks networks, with no samples held back. A *round* is some
steps on the weights, and then a new estimate of the variances. Inputs lie in [-1, 1], and outputs are standardised.
"""

import itertools
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from oscjax.approximation.penalised import Linearisation, penalised_steps
from oscjax.approximation.ridge import MIN_NOISE_VARIANCE, ridge_from_gram
from oscjax.approximation.samples import Samples
from oscjax.approximation.weights import DenseLayer, as_layers, as_weights, flattened, unflattened
from oscjax.core.arrays import PyTree
from oscjax.networks.mlp import MLP

STEPS_PER_ROUND = 10  # More would polish weights whose penalties are about to change.
DEFAULT_ROUNDS = 16

# Starting a network.
_FIRST_LAYER_SCALES = 2.0 ** np.arange(6)  # From units that span the domain to units that turn in a thirtieth of it.
_BIAS_SPREAD = 0.3  # In the later layers. It breaks the symmetry of an odd activation, and saturates no unit.
_EXPECTED_NOISE_DROP = 10.0  # How far below that of the random hidden layers the noise variance is first put.
_FIRST_NOISE_VARIANCE = 1e-3  # For given weights. A low guess lets the network fit before the priors prune it.
_MIN_FIRST_VARIANCE = 0.05  # Of a prior, so that a group which starts at zero is free to move.

# Updating the variances.
_MIN_PRIOR_VARIANCE = 1e-14  # The group is switched off, and its penalty stays finite.
_MAX_PRIOR_VARIANCE = 1e3  # Larger weights would cancel one another, which float32 cannot follow.
_MAX_VARIANCE_RATIO = 30.0  # From one round to the next. The estimates hold only near the present weights.
_MIN_DETERMINED = 1e-9  # Of a group's number of well-determined weights, which is divided by.
_MIN_RELATIVE_EIGENVALUE = 1e-16  # Smaller ones are rounding errors.
_FIRST_DAMPING = 1e-4
_MAX_CARRIED_DAMPING = 1e-3  # A round that ends at a minimum leaves a large damping, which would stall the next.

# Stopping.
_PACE_ROUNDS = 3  # The score's fall is averaged over so many.
_MIN_PACE = 0.3  # Of -2 log evidence in a round. Differences below 1 mean nothing.
_MIN_ROUNDS_TO_CONCEDE = 6  # Early rounds are no guide to how far a network will get.
_OPTIMISM = 2.0  # It concedes if this multiple of its pace would not reach the rival's score.
_REFIT_ROUNDS = ((1024, 6), (4096, 2), (np.inf, 1))  # Up to so many samples, so many rounds: about equal in cost.


class BayesianFit(NamedTuple):
    """A network with its weights, its score, and the variances of the noise and of each weight's prior."""

    network: MLP
    weights: PyTree
    score: float
    noise_variance: float
    prior_variances: Float[np.ndarray, " weights"]


class _OutputLayerFit(NamedTuple):
    weights: PyTree
    score: float
    noise_variance: float


def random_start(
    compiled_together: tuple[MLP, ...],
    network: MLP,
    samples: Samples,
    random: np.random.Generator,
    relevance: Float[np.ndarray, " inputs"] | float = 1.0,
    active_units: int | None = None,
) -> BayesianFit:
    """Random hidden layers of the scale with the best evidence, under a fitted output layer.

    Args:
        compiled_together: As for `penalised_steps`.
        network: The one of them to start.
        samples: What it is to learn.
        random: For the hidden layers.
        relevance: A factor on each input's first weights.
        active_units: If given, only so many units of each layer take part. The others have no weights in or out, and
            so no gradient. That gives a narrower network with no further compilation.
    """
    fits = []
    for scale in _FIRST_LAYER_SCALES:
        layers = _random_layers(network, scale * relevance * np.ones(samples.inputs), random)
        if active_units is not None:
            layers = _narrowed(layers, active_units)
        fits.append(_fit_output_layer(compiled_together, network, layers, samples))
    best = min(fits, key=lambda fit: fit.score)
    return start_at(network, best.weights, best.noise_variance / _EXPECTED_NOISE_DROP)


def start_at(network: MLP, weights: PyTree, noise_variance: float = _FIRST_NOISE_VARIANCE) -> BayesianFit:
    """A start at given weights, under priors that are wide enough for them."""
    groups = _prior_groups(weights)
    flat = flattened(weights)
    mean_squares = np.bincount(groups, flat**2) / np.maximum(np.bincount(groups, flat != 0), 1)
    return BayesianFit(network, weights, np.inf, noise_variance, np.maximum(mean_squares, _MIN_FIRST_VARIANCE)[groups])


def maximise_evidence(
    compiled_together: tuple[MLP, ...], fit: BayesianFit, samples: Samples, rounds: int, rival_score: float = np.inf
) -> BayesianFit:
    """The best of up to `rounds` rounds from `fit`. They end once the score stalls, or cannot reach a rival's."""
    count = samples.y.size
    groups = _prior_groups(fit.weights)
    damping = _FIRST_DAMPING
    best = fit._replace(score=np.inf)
    best_scores = []
    for done in range(1, rounds + 1):
        penalties = fit.noise_variance / fit.prior_variances
        found = penalised_steps(
            compiled_together, fit.network, fit.weights, samples, penalties, damping, STEPS_PER_ROUND
        )
        damping = min(found.damping, _MAX_CARRIED_DAMPING)
        score, determined = _laplace(fit, found, count)
        fit = fit._replace(weights=found.weights, score=score)
        best = min(best, fit, key=lambda fit: fit.score)
        best_scores.append(best.score)
        if _has_stalled(best_scores, count, rounds - done, rival_score):
            break
        fit = _with_new_variances(fit, found.sum_of_squares, determined, groups, count)
    return best


def refit(compiled_together: tuple[MLP, ...], fit: BayesianFit, samples: Samples) -> BayesianFit:
    """`fit` carried on to more samples."""
    rounds = next(rounds for max_samples, rounds in _REFIT_ROUNDS if len(samples) <= max_samples)
    return maximise_evidence(compiled_together, fit, samples, rounds)


def _laplace(fit: BayesianFit, found: Linearisation, count: int) -> tuple[float, Float[np.ndarray, " weights"]]:
    """The score of the weights `found` under the variances of `fit`, and how far the samples determine each, 0 to 1."""
    penalties = fit.noise_variance / fit.prior_variances
    eigenvalues, vectors = np.linalg.eigh(found.gram / np.sqrt(np.outer(penalties, penalties)))
    eigenvalues = np.where(eigenvalues > _MIN_RELATIVE_EIGENVALUE * eigenvalues.max(), eigenvalues, 0)
    misfit = found.sum_of_squares / fit.noise_variance
    prior_term = (flattened(found.weights) ** 2 / fit.prior_variances).sum()
    occam_term = np.log1p(eigenvalues).sum()
    score = np.log(fit.noise_variance) + (misfit + prior_term + occam_term) / count
    return score, vectors**2 @ (eigenvalues / (1 + eigenvalues))


def _with_new_variances(
    fit: BayesianFit,
    sum_of_squares: float,
    determined: Float[np.ndarray, " weights"],
    groups: Int[np.ndarray, " weights"],
    count: int,
) -> BayesianFit:
    """MacKay's fixed-point update: each sum of squares over its degrees of freedom."""
    noise_variance = sum_of_squares / max(count - determined.sum(), 1)
    noise_variance = max(noise_variance, fit.noise_variance / _MAX_VARIANCE_RATIO, MIN_NOISE_VARIANCE)

    determined_in_group = np.maximum(np.bincount(groups, determined), _MIN_DETERMINED)
    variances = (np.bincount(groups, flattened(fit.weights) ** 2) / determined_in_group)[groups]
    variances = variances.clip(fit.prior_variances / _MAX_VARIANCE_RATIO, fit.prior_variances * _MAX_VARIANCE_RATIO)
    variances = variances.clip(_MIN_PRIOR_VARIANCE, _MAX_PRIOR_VARIANCE)
    return fit._replace(noise_variance=noise_variance, prior_variances=variances)


def _has_stalled(best_scores: list[float], count: int, rounds_left: int, rival_score: float) -> bool:
    if len(best_scores) <= _PACE_ROUNDS:
        return False
    pace = (best_scores[-1 - _PACE_ROUNDS] - best_scores[-1]) / _PACE_ROUNDS
    hoped_score = best_scores[-1] - _OPTIMISM * pace * rounds_left
    concedes = len(best_scores) >= _MIN_ROUNDS_TO_CONCEDE and hoped_score > rival_score
    return pace * count < _MIN_PACE or concedes


def _random_layers(network: MLP, scales: Float[np.ndarray, " inputs"], random: np.random.Generator) -> list[DenseLayer]:
    """LeCun's normal weights, with those from each input multiplied by its scale."""
    layers = []
    for fan_in, fan_out in itertools.pairwise((len(scales), *network.widths, network.outputs)):
        kernel = random.normal(size=(fan_in, fan_out)) / np.sqrt(fan_in)
        layers.append(DenseLayer(kernel, _BIAS_SPREAD * random.normal(size=fan_out)))
    kernel = scales[:, None] * layers[0].kernel
    centres = random.uniform(-1, 1, kernel.shape)  # Each unit turns at a point inside the domain.
    bias = -(kernel * centres).sum(axis=0)
    if network.activation == "sine":
        bias = random.uniform(-np.pi, np.pi, len(bias))
    return [DenseLayer(kernel, bias), *layers[1:]]


def _narrowed(layers: list[DenseLayer], units: int) -> list[DenseLayer]:
    """`layers` with no weights into or out of a hidden unit past the first `units` of its layer."""
    copies = [DenseLayer(layer.kernel.copy(), layer.bias.copy()) for layer in layers]
    for layer, following in itertools.pairwise(copies):
        layer.kernel[:, units:] = 0
        layer.bias[units:] = 0
        following.kernel[units:] = 0
    return copies


def _fit_output_layer(
    compiled_together: tuple[MLP, ...], network: MLP, layers: list[DenseLayer], samples: Samples
) -> _OutputLayerFit:
    """Ridge regression for the nonzero weights of the last layer. Where they are zero, J holds their features."""
    *hidden, last = layers
    weights = as_weights([*hidden, last.filled(0, 0)])
    flat = flattened(weights)
    is_fitted = flattened(as_weights(layers)) != flat
    at_zero = penalised_steps(compiled_together, network, weights, samples, np.zeros_like(flat), damping=1.0, steps=0)

    moments = -at_zero.gradient[is_fitted, None]
    gram = np.block([[at_zero.gram[np.ix_(is_fitted, is_fitted)], moments], [moments.T, at_zero.sum_of_squares]])
    fit = ridge_from_gram(gram, 1, samples.y.size)
    flat[is_fitted] = fit.weights[:, 0]
    return _OutputLayerFit(unflattened(flat, weights), fit.score[0], fit.noise_variance[0])


def _prior_groups(weights: PyTree) -> Int[np.ndarray, " weights"]:
    """A group for each kernel and bias. Each input has its own, so that one that does not matter is switched off."""
    first, *later = as_layers(weights)
    inputs = len(first.kernel)
    numbers = itertools.count(inputs)
    labels = [first.filled(np.arange(inputs)[:, None], next(numbers))]
    labels += [layer.filled(next(numbers), next(numbers)) for layer in later]
    return flattened(as_weights(labels)).astype(int)
