"""Small networks that fit the signal and not the noise, by the evidence of a Bayesian model (MacKay, 1992).

Each group of weights has a Gaussian prior, and the samples have Gaussian noise. The evidence, the probability of the
samples with the weights integrated out, sets the variances of both and ranks networks, with no samples held back.
Inputs lie in [-1, 1] and outputs are standardised. A `score` is -2 log evidence for each number fitted, so low is good.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree

from oscjax import precision
from oscjax.approximation.polynomial import triangle
from oscjax.approximation.samples import Samples
from oscjax.networks import MLP
from oscjax.optimize.levenberg import least_squares

STEPS_IN_A_ROUND = 10
_SCALES = 2.0 ** np.arange(-1, 9)  # Of the first layer's weights.
_LARGEST_VARIANCE = 1e3  # Larger weights would cancel one another, which float32 cannot follow.
_LARGEST_NORM = 10.0
_LEAST_NOISE = 1e-22
_FASTEST_CHANGE = 30.0  # Of a variance in one round.


class Fit(NamedTuple):
    """A network's weights, with the variance of the noise and of each weight's prior, in `flattened` order."""

    network: MLP
    weights: Any
    score: float
    noise: float
    variances: np.ndarray


def flattened(weights: Any) -> np.ndarray:
    """All weights in one vector."""
    return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(weights)])


def as_weights(layers: list[tuple[Any, Any]]) -> Any:
    """An `MLP`'s weights from each layer's kernel and bias."""
    return {"params": {f"Dense_{at}": {"bias": bias, "kernel": kernel} for at, (kernel, bias) in enumerate(layers)}}


def as_layers(weights: Any) -> list[tuple[Any, Any]]:
    """The kernel and bias of each layer of an `MLP`."""
    layers = [weights["params"][f"Dense_{at}"] for at in range(len(weights["params"]))]
    return [(layer["kernel"], layer["bias"]) for layer in layers]


def fixed_sines(rows: Samples, units: int, random: np.random.Generator) -> Fit:
    """One layer of random sines, of the best scale, under an output layer found by ridge regression. For one output."""
    directions = random.normal(size=(rows.x.shape[1], units)) / np.sqrt(rows.x.shape[1])
    phases = random.uniform(-np.pi, np.pi, units)
    fits: list[Fit] = []
    for scale in _SCALES:
        fits.append(_on_sines(rows, scale * directions, phases))
        if len(fits) > 2 and fits[-3].noise < 0.01 and fits[-3].score < fits[-2].score < fits[-1].score:
            break
    return min(fits, key=lambda fit: fit.score)


def _on_sines(rows: Samples, kernel: np.ndarray, phases: np.ndarray) -> Fit:
    upper = triangle(lambda x: np.sin(x @ kernel + phases), rows)
    u, singular, vt = np.linalg.svd(upper[:, :-1], full_matrices=False)
    along = u.T @ upper[:, -1]
    head, score, noise = _ridge(singular, along, np.sum((upper[:, -1] - u @ along) ** 2), len(rows))
    weights = as_weights([(kernel, phases), ((head @ vt)[:, None], np.zeros(1))])
    return Fit(MLP((len(phases),), activation="sine"), weights, score, noise, np.zeros(0))


def _ridge(singular: np.ndarray, along: np.ndarray, rest: float, count: int) -> tuple[np.ndarray, float, float]:
    """The ridge solution with the best evidence, along the singular vectors; its score; and the noise's variance.

    `along` holds the targets' components along the left singular vectors, and `rest` the squared norm of the others.
    """
    ridges = 10.0 ** np.arange(-22, 6, 0.25)[:, None]
    solutions = singular * along / (singular**2 + ridges)
    noises = np.maximum((rest + (along**2 * ridges / (singular**2 + ridges)).sum(axis=1)) / count, _LEAST_NOISE)
    scores = 1 + np.log(noises) + np.log1p(singular**2 / ridges).sum(axis=1) / count
    best = np.where(np.linalg.norm(solutions, axis=1) <= _LARGEST_NORM, scores, np.inf).argmin()
    return solutions[best], scores[best], noises[best]


def start(
    networks: tuple[MLP, ...], choice: int, rows: Samples, random: np.random.Generator, weights: Any = None
) -> Fit:
    """Where `anneal` starts: at `weights`, or at random hidden layers of the best scale under a fitted output layer.

    `networks` differ only in their activation and share one compilation; `choice` is the index of the one to train.
    """
    network, fits = networks[choice], []
    for scale in _SCALES[1:7] if weights is None else ():
        layers = _random_layers(network, rows.x.shape[1], scale, random)
        head = flattened(as_weights([(0 * kernel, 0 * bias) for kernel, bias in layers[:-1]] + [layers[-1]])) != 0
        layers[-1] = (0 * layers[-1][0], 0 * layers[-1][1])
        flat = flattened(as_weights(layers))
        _, _, total, gram, gradient = _steps(networks, choice, as_weights(layers), rows, 0 * flat, 1.0, 0)
        values, vectors = np.linalg.eigh(gram[np.ix_(head, head)])
        singular = np.sqrt(np.maximum(values, 1e-12 * values.max()))
        along = -gradient[head] @ vectors / singular
        solution, score, noise = _ridge(singular, along, max(total - along @ along, 1e-8 * total), rows.y.size)
        flat[head] = vectors @ solution
        fits.append(Fit(network, _shaped(flat, as_weights(layers)), score, noise / 10, flat))
    best = min(fits, key=lambda fit: fit.score) if fits else Fit(network, weights, np.inf, 1e-3, np.zeros(0))
    groups = _groups(best.weights)
    variances = np.bincount(groups, flattened(best.weights) ** 2) / np.bincount(groups)
    return best._replace(score=np.inf, variances=np.maximum(variances, 0.05)[groups])


def anneal(networks: tuple[MLP, ...], fit: Fit, rows: Samples, rounds: int, rival: float = np.inf) -> Fit:
    """The best of up to `rounds` rounds of Levenberg-Marquardt, each followed by new estimates of the variances.

    It stops early when the score has stopped falling, or falls too slowly to reach a `rival`'s.
    """
    groups, count, damping = _groups(fit.weights), rows.y.size, 1e-4
    best, history = fit._replace(score=np.inf), []
    _, weights, _, noise, variances = fit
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
        noise = max(total / max(count - settled.sum(), 1), noise / _FASTEST_CHANGE, _LEAST_NOISE)
        wanted = (np.bincount(groups, flat**2) / np.maximum(np.bincount(groups, settled), 1e-9))[groups]
        variances = wanted.clip(variances / _FASTEST_CHANGE, variances * _FASTEST_CHANGE).clip(1e-14, _LARGEST_VARIANCE)
    return best


def refit(networks: tuple[MLP, ...], fit: Fit, rows: Samples) -> Fit:
    """`fit` carried on to more samples."""
    if not len(fit.variances):
        return _on_sines(rows, *as_layers(fit.weights)[0])
    return anneal(networks, fit, rows, 6 if len(rows) <= 1024 else 2 if len(rows) <= 4096 else 1)


def _random_layers(network: MLP, inputs: int, scale: float, random: np.random.Generator) -> list[tuple[Any, Any]]:
    sizes = (inputs, *network.widths, network.outputs)
    layers = [
        (random.normal(size=shape) / np.sqrt(shape[0]), 0.3 * random.normal(size=shape[1]))
        for shape in zip(sizes, sizes[1:], strict=False)
    ]
    kernel = scale * layers[0][0]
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


def _shaped(flat: np.ndarray, like: Any) -> Any:
    leaves, structure = jax.tree.flatten(like)
    parts = np.split(flat, np.cumsum([leaf.size for leaf in leaves])[:-1])
    return structure.unflatten([part.reshape(leaf.shape) for part, leaf in zip(parts, leaves, strict=True)])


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
