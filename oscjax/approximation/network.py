"""Approximation by multi-layer perceptrons: the result, and the choice of networks and optimiser."""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from oscjax.approximation import evidence
from oscjax.approximation.base import Approximation, shared_fields
from oscjax.approximation.samples import Samples, Task, standard, to_unit
from oscjax.errors import require_choice
from oscjax.networks import MLP
from oscjax.records import static

OPTIMIZERS = {"lm": "Levenberg-Marquardt", "lbfgs": "L-BFGS", "adam": "Adam", "soap": "SOAP", "momentum": "momentum"}
MARGIN = 0.05  # Of each input's range: how far outside its samples a network answers.
MOST_FEATURES = 30
MOST_ACTIVATIONS = 5 * 10**8  # Numbers that training holds at once.
_SEARCHED_ROWS, _FINAL_ROWS = 4096, 32768
_FEW_INPUTS, _FEW_OUTPUTS, _FEW_WEIGHTS, _MOST_LM_WEIGHTS = 32, 16, 600, 5000
_EXACT = 3e-7  # An error, relative to the output's spread, that leaves no reason to try other networks.
_ROUNDS = 16
_LOSSES_KEPT = 1000


class Network(Approximation):
    """One `MLP`, or one for each output. The scaling of features and outputs is part of the weights.

    Attributes:
        networks: The modules. Their outputs, side by side, are the result's.
        weights: The weights of each.
        features: The networks see the powers 1 to `features` of each input, all inputs' first powers first.
        optimizer: What trained them.
        losses: `[starts, steps]`, the training MSE at up to 1,000 even steps, where an Optax optimiser was used.
    """

    networks: tuple[MLP, ...] = static()
    weights: tuple[Any, ...]
    features: int = static(default=1)
    optimizer: str = static()
    losses: Any = None

    def on_unit_box(self, points: jax.Array) -> jax.Array:
        seen = _powers(points, self.features, jnp)
        weights = jax.tree.map(lambda leaf: jnp.asarray(leaf, points.dtype), self.weights)
        return jnp.concatenate([one.apply(own, seen) for one, own in zip(self.networks, weights, strict=True)], axis=1)

    def described(self) -> str:
        kinds = dict.fromkeys(f"{'-'.join(map(str, one.widths)) or 'no'} {one.activation}" for one in self.networks)
        each = " for each output" if len(self.networks) > 1 else ""
        return f"Network{each} ({' or '.join(kinds)} units, by {self.optimizer})"


@dataclasses.dataclass(frozen=True)
class Options:
    """The settings of `method="mlp"`, which `approximate` describes. None leaves the choice to the method."""

    widths: Sequence[int] | None = None
    activation: str | None = None
    initialisation: str | None = None
    features: int | None = None
    optimizer: str | None = None
    steps: int | None = None
    learning_rate: float | None = None
    starts: int | None = None

    def __post_init__(self) -> None:
        for name, most in (("features", MOST_FEATURES), ("steps", 10**7), ("starts", 10**4)):
            if (value := getattr(self, name)) is not None and not (1 <= value <= most and value == int(value)):
                raise ValueError(f"{name} must be a whole number from 1 to {most:,}, but is {value}.")
        if self.optimizer is not None:
            require_choice("optimizer", self.optimizer, OPTIMIZERS)
        if self.learning_rate is not None and not 0 < self.learning_rate < np.inf:
            raise ValueError(f"learning_rate must be positive, but is {self.learning_rate}.")
        if self.learning_rate is not None and self.optimizer in ("lm", "lbfgs"):
            raise ValueError(f"The optimizer {self.optimizer} has no learning_rate.")


@dataclasses.dataclass(frozen=True)
class _Scaling:
    """Takes a task's samples to those that networks are trained on, and trained networks to a result."""

    task: Task
    features: int
    inputs: tuple[Any, Any]  # The mean and spread of the features, and then of the outputs.
    outputs: tuple[np.ndarray, np.ndarray]

    def __call__(self, rows: Samples) -> Samples:
        seen = _powers(to_unit(rows.x, self.task.domain), self.features, np)
        return Samples((seen - self.inputs[0]) / self.inputs[1], (rows.y - self.outputs[0]) / self.outputs[1])

    def result(self, trained: Sequence[tuple[MLP, Any]], optimizer: str) -> Network:
        weights, first = [], 0
        for network, own in trained:
            layers = evidence.as_layers(own)
            kernel = layers[0][0] / np.reshape(self.inputs[1], (-1, 1))
            layers[0] = kernel, layers[0][1] - self.inputs[0] * np.ones(len(kernel)) @ kernel
            mean, spread = (part[first : first + network.outputs] for part in self.outputs)
            layers[-1] = layers[-1][0] * spread, layers[-1][1] * spread + mean
            weights.append(evidence.as_weights(layers))
            first += network.outputs
        networks = tuple(network for network, _ in trained)
        fields = shared_fields(self.task) | {"features": self.features, "optimizer": optimizer}
        return Network(**fields, networks=networks, weights=tuple(weights))


def learn(task: Task, options: Options, seed: int, margin: float) -> Network:
    """The network that `options` describe, or without any, the best of several."""
    small = len(task.inputs) <= _FEW_INPUTS and len(task.names) <= _FEW_OUTPUTS
    if dataclasses.replace(options, starts=None) != Options() or not small:
        model = _as_told(task, options, seed)
    else:
        model = _searched(task, options.starts or 1, seed)
        if len(task.train) > _SEARCHED_ROWS and _relative_error(model, task) > _EXACT:
            model = min(
                model, _as_told(task, Options(optimizer="soap"), seed), key=lambda one: _relative_error(one, task)
            )
    return model.replace(bounds=task.domain + margin * np.ptp(task.domain, axis=1, keepdims=True) * [-1, 1])


def _relative_error(model: Network, task: Task) -> float:
    return float(np.mean(model.mean_error / standard(task.train.y)[1]))


def _powers(unit: Any, count: int, xp: Any) -> Any:
    return xp.concatenate([unit**power for power in range(1, count + 1)], axis=1)


def _scaling(task: Task, features: int = 1, standardise: bool = False) -> _Scaling:
    inputs = standard(_powers(to_unit(task.train.x, task.domain), features, np)) if standardise else (0.0, 1.0)
    return _Scaling(task, features, inputs, standard(task.train.y))


def _small_widths(rows: int) -> tuple[int, int]:
    return (10, 6) if rows <= 128 else (12, 10) if rows <= 1024 else (18, 12)


def _searched(task: Task, starts: int, seed: int) -> Network:
    """For each output, the best by evidence of a layer of fixed sines and of small sine and tanh networks."""
    scaling, random = _scaling(task), np.random.default_rng(seed)
    rows, inputs = scaling(task.train[:_SEARCHED_ROWS]), len(task.inputs)
    networks = tuple(MLP(_small_widths(len(rows)), activation=name) for name in ("sine", "tanh"))
    fits = []
    for output in range(len(task.names)):
        own = Samples(rows.x, rows.y[:, [output]])
        best = evidence.fixed_sines(own, min(4 * len(rows), 128 if inputs == 1 else 384), random)
        for _, choice in itertools.product(range(starts * (2 if inputs > 1 and len(rows) <= 256 else 1)), (0, 1)):
            if best.noise > _EXACT**2:
                fit = evidence.anneal(networks, evidence.start(networks, choice, own, random), own, _ROUNDS, best.score)
                best = min(best, fit, key=lambda fit: fit.score)
        fits.append(best)
    return _finished(scaling, networks, fits)


def _finished(scaling: _Scaling, networks: tuple[MLP, ...], fits: list[evidence.Fit]) -> Network:
    """The result of `fits`, measured on the test samples and then carried on to those that it has not seen."""
    task = scaling.task

    def carried_on(fits: list[evidence.Fit], samples: Samples) -> list[evidence.Fit]:
        rows = scaling(samples[: _FINAL_ROWS // fits[0].network.outputs])
        parts = np.split(rows.y, len(fits), axis=1)
        return [evidence.refit(networks, fit, Samples(rows.x, y)) for fit, y in zip(fits, parts, strict=True)]

    def result(fits: list[evidence.Fit]) -> Network:
        annealed = any(len(fit.variances) for fit in fits)
        return scaling.result([fit[:2] for fit in fits], OPTIMIZERS["lm"] if annealed else "linear least squares")

    if len(task.train) > _SEARCHED_ROWS:
        fits = carried_on(fits, task.train)
    predicted = result(fits).at_rows(task.test.x)
    if task.held_out and len(task.train) <= _SEARCHED_ROWS:
        fits = carried_on(fits, task.everything())
    return result(fits).with_errors(task, predicted)


def _as_told(task: Task, options: Options, seed: int) -> Network:
    """One network for all outputs, with whatever `options` leave open chosen by its size."""
    from oscjax.approximation import descent  # It imports Optax, which the default rarely needs.

    features, starts, outputs = options.features or 1, options.starts or 1, len(task.names)
    first_order = options.optimizer not in (None, "lm") or options.learning_rate is not None
    large = first_order or len(task.inputs) > _FEW_INPUTS or outputs > _FEW_OUTPUTS
    widths = ((64, 64, 64) if large else _small_widths(len(task.train))) if options.widths is None else options.widths
    activation = options.activation or ("silu" if large and options.widths is None else "tanh")
    initialisation = options.initialisation or ("he" if activation == "relu" else "lecun")
    network = MLP(widths, outputs, activation, initialisation)
    sizes = (features * len(task.inputs), *network.widths, outputs)
    count = sum((before + 1) * after for before, after in itertools.pairwise(sizes))
    optimizer = options.optimizer or ("soap" if large or count > _FEW_WEIGHTS else "lm")
    at_once = {"lm": min(len(task.train), _SEARCHED_ROWS) * outputs * count, "adam": 0, "soap": 0}
    if at_once.get(optimizer, starts * len(task.train) * sum(sizes)) + 10 * starts * count > MOST_ACTIVATIONS or (
        optimizer == "lm" and count > _MOST_LM_WEIGHTS
    ):
        raise ValueError(
            f"{count:,} weights on {len(task.train):,} samples are too many for {OPTIMIZERS[optimizer]}. "
            "Use optimizer='soap' or 'adam', narrower widths, or fewer starts."
        )
    scaling = _scaling(task, features, standardise=optimizer != "lm" or features > 1)
    if optimizer == "lm":
        rows, random = scaling(task.train[:_SEARCHED_ROWS]), np.random.default_rng(seed)
        given = options.initialisation or not network.widths
        initial = jax.device_get(descent.initial_weights(network, rows.x[0], starts, seed)) if given else None
        rounds = -(-options.steps // evidence.STEPS_IN_A_ROUND) if options.steps else _ROUNDS
        points = [jax.tree.map(lambda leaf, at=at: leaf[at], initial) for at in range(starts)]
        fits = [
            evidence.anneal((network,), evidence.start((network,), 0, rows, random, at), rows, rounds) for at in points
        ]
        return _finished(scaling, (network,), [min(fits, key=lambda fit: fit.score)])
    rows, watch = scaling(task.train), None
    if options.steps is None and (kept := min(len(rows) // 10, 4096)) >= 3:  # The data then decide when to stop.
        rows, watch = rows[:-kept], rows[-kept:]
    plan = descent.Descent(optimizer, options.steps, options.learning_rate, starts)
    weights, losses = descent.descend(network, rows, plan, seed, watch)
    kept_losses = losses[:, np.linspace(0, losses.shape[1] - 1, min(losses.shape[1], _LOSSES_KEPT)).astype(int)]
    model = scaling.result([(network, weights)], OPTIMIZERS[optimizer])
    model = model.replace(losses=kept_losses * np.mean(scaling.outputs[1] ** 2))
    return model.with_errors(task, model.at_rows(task.test.x))
