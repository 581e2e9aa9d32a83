"""Small networks that fit the signal and not the noise, by the evidence of a Bayesian model (MacKay, 1992).

Each group of weights has a Gaussian prior, and the samples have Gaussian noise. The evidence, the probability of the
samples with the weights integrated out, sets the variances of both and ranks networks, with no samples held back.
Inputs lie in [-1, 1] and outputs are standardised.
"""

import functools
import itertools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree

from oscjax.approximation.layers import Fit, Layers, as_layers, as_weights, flattened, shaped
from oscjax.approximation.linear import LEAST_NOISE, quick_ridge
from oscjax.approximation.samples import Samples
from oscjax.core import precision
from oscjax.core.threads import one_blas_thread
from oscjax.networks.mlp import MLP
from oscjax.optimize.levenberg import least_squares

STEPS_IN_A_ROUND = 10
_SCALES = 2.0 ** np.arange(6)  # Of the first layer's weights.
_LARGEST_VARIANCE = 1e3  # Larger weights would cancel one another, which float32 cannot follow.
_FASTEST_CHANGE = 30.0  # Of a variance in one round.


@one_blas_thread()
def start(
    networks: tuple[MLP, ...],
    choice: int,
    rows: Samples,
    random: np.random.Generator,
    relevance: Any = 1.0,
    units: int | None = None,
) -> Fit:
    """Random hidden layers of the best scale under a fitted output layer, from which to `anneal`.

    `networks` differ only in their activation and share one compilation; `choice` is the index of the one to train.
    `relevance` scales the first weights of each input. With `units`, only that many in each layer take part: the
    others have no weights in or out, hence no gradient, which gives a narrower network in the same compilation.
    """
    network, fits = networks[choice], []
    for scale in _SCALES:
        *hidden, last = _random_layers(network, scale * relevance * np.ones(rows.x.shape[1]), random)
        for (kernel, bias), (following, _) in itertools.pairwise([*hidden, last]) if units else ():
            kernel[:, units:] = bias[units:] = following[units:] = 0
        weights = as_weights([*hidden, (0 * last[0], 0 * last[1])])
        flat, head = flattened(weights), flattened(as_weights([*hidden, last])) != flattened(weights)
        _, _, total, gram, gradient = _steps(networks, choice, weights, rows, 0 * flat, 1.0, 0)
        moments = -gradient[head, None]
        found = quick_ridge(np.block([[gram[np.ix_(head, head)], moments], [moments.T, total]]), 1, rows.y.size)
        flat[head] = found.weights[:, 0]
        fits.append(Fit(network, shaped(flat, weights), found.score[0], found.noise[0]))
    best = min(fits, key=lambda fit: fit.score)
    return start_at(network, best.weights, best.noise / 10)


def start_at(network: MLP, weights: Any, noise: float = 1e-3) -> Fit:
    """Given weights from which to `anneal`, under priors that are wide enough for them."""
    groups = _groups(weights)
    variances = np.bincount(groups, flattened(weights) ** 2) / np.bincount(groups, flattened(weights) != 0).clip(1)
    return Fit(network, weights, np.inf, noise, np.maximum(variances, 0.05)[groups])


@one_blas_thread()
def anneal(networks: tuple[MLP, ...], fit: Fit, rows: Samples, rounds: int, rival: float = np.inf) -> Fit:
    """The best of up to `rounds` rounds of Levenberg-Marquardt, each followed by new estimates of the variances.

    It stops early when the score has stopped falling, or falls too slowly to reach a `rival`'s.
    """
    groups, count, damping = _groups(fit.weights), rows.y.size, 1e-4
    best, history = fit._replace(score=np.inf), []
    weights, noise, variances = fit.weights, fit.noise, fit.variances
    for done in range(1, rounds + 1):
        penalties = noise / variances
        weights, damping, total, gram, _ = _steps(
            networks, networks.index(fit.network), weights, rows, penalties, min(damping, 1e-3), STEPS_IN_A_ROUND
        )
        flat = flattened(weights)
        values, vectors = np.linalg.eigh(gram / np.sqrt(np.outer(penalties, penalties)))
        values = np.where(values > 1e-16 * values.max(), values, 0)
        score = np.log(noise) + (total / noise + (flat**2 / variances).sum() + np.log1p(values).sum()) / count
        if score < best.score:
            best = Fit(fit.network, weights, score, noise, variances)
        history.append(best.score)
        if done > 3:
            pace = (history[-4] - best.score) / 3
            if pace * count < 0.3 or (done > 5 and best.score - 2 * pace * (rounds - done) > rival):
                break
        settled = vectors**2 @ (values / (1 + values))  # How far the samples determine each weight, from 0 to 1.
        noise = max(total / max(count - settled.sum(), 1), noise / _FASTEST_CHANGE, LEAST_NOISE)
        wanted = (np.bincount(groups, flat**2) / np.maximum(np.bincount(groups, settled), 1e-9))[groups]
        variances = wanted.clip(variances / _FASTEST_CHANGE, variances * _FASTEST_CHANGE).clip(1e-14, _LARGEST_VARIANCE)
    return best


def refit(networks: tuple[MLP, ...], fit: Fit, rows: Samples) -> Fit:
    """`fit` carried on to more samples."""
    return anneal(networks, fit, rows, 6 if len(rows) <= 1024 else 2 if len(rows) <= 4096 else 1)


def _random_layers(network: MLP, scales: np.ndarray, random: np.random.Generator) -> Layers:
    sizes = (len(scales), *network.widths, network.outputs)
    layers = [
        (random.normal(size=shape) / np.sqrt(shape[0]), 0.3 * random.normal(size=shape[1]))
        for shape in zip(sizes, sizes[1:], strict=False)
    ]
    kernel = scales[:, None] * layers[0][0]
    centred = -(kernel * random.uniform(-1, 1, kernel.shape)).sum(axis=0)  # Each unit turns inside the domain.
    return [(kernel, random.uniform(-np.pi, np.pi, sizes[1]) if network.activation == "sine" else centred), *layers[1:]]


def _groups(weights: Any) -> np.ndarray:
    """A group for each kernel and bias. Each input has its own, so that one that does not matter is switched off."""
    layers = as_layers(weights)
    inputs = len(layers[0][0])
    numbers = [
        (0 * kernel + inputs + 2 * at - 1, 0 * bias + inputs + 2 * at) for at, (kernel, bias) in enumerate(layers)
    ]
    numbers[0] = (0 * layers[0][0] + np.arange(inputs)[:, None], numbers[0][1])
    return flattened(as_weights(numbers)).astype(int)


def _steps(
    networks: tuple[MLP, ...], choice: int, weights: Any, rows: Samples, penalties: np.ndarray, damping: Any, steps: int
) -> Any:
    """The weights and damping after `steps` steps; and there the sum of squared errors, JᵀJ and Jᵀr, unpenalised."""
    padding = (0, precision.padded_size(len(rows), 128) - len(rows))
    x, y = (np.pad(array, (padding, (0, 0))) for array in (rows.x, rows.y))
    used = np.pad(np.ones(len(rows)), padding)
    return precision.on_host(
        _compiled(networks, choice, weights, x, y, used, np.sqrt(penalties), float(damping), steps)
    )


@functools.partial(jax.jit, static_argnums=0)
def _compiled(
    networks: tuple[MLP, ...],
    choice: Any,
    weights: Any,
    x: Any,
    y: Any,
    used: Any,
    roots: Any,
    damping: Any,
    steps: Any,
) -> Any:
    flat, unravel = ravel_pytree(weights)

    def errors(network: MLP, flat: jax.Array) -> jax.Array:
        return ((network.apply(unravel(flat), x) - y) * used[:, None]).ravel()

    def jacobian(network: MLP, flat: jax.Array) -> jax.Array:
        blocks = jax.vmap(jax.jacrev(network.apply), (None, 0))(unravel(flat), x)
        columns = jnp.concatenate([block.reshape(*y.shape, -1) for block in jax.tree.leaves(blocks)], axis=-1)
        return (columns * used[:, None, None]).reshape(y.size, -1)

    def chosen(function: Any, flat: jax.Array) -> jax.Array:
        return jax.lax.switch(choice, [functools.partial(function, network) for network in networks], flat)

    def residuals(flat: jax.Array) -> jax.Array:
        return jnp.concatenate([chosen(errors, flat), roots * flat])

    def linearize(flat: jax.Array) -> tuple[jax.Array, jax.Array]:
        return residuals(flat), jnp.concatenate([chosen(jacobian, flat), jnp.diag(roots)])

    found = least_squares(
        residuals, flat, steps=steps, tol=1e-6, damping=damping, scale=False, solver="cholesky", linearize=linearize
    )
    r, matrix = chosen(errors, found.params), chosen(jacobian, found.params)
    return unravel(found.params), found.damping, r @ r, matrix.T @ matrix, r @ matrix
