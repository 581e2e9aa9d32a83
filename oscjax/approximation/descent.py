"""Training a network by an Optax optimiser, from one start or from several at once, with early stopping."""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Float

from oscjax.approximation.samples import Samples
from oscjax.core import precision
from oscjax.core.arrays import AnyArray, Integer, PyTree, Scalar
from oscjax.core.errors import ConvergenceError
from oscjax.networks.mlp import MLP
from oscjax.optimize.optimizers import METHODS, optimizer_named
from oscjax.optimize.training import Training, train

MAX_VALIDATION_SAMPLES = 4096  # Their loss is worked out after every epoch.
_MIN_VALIDATION_SAMPLES = 3  # The loss on fewer says nothing of when to stop.
_SAMPLES_PER_VALIDATION_SAMPLE = 10
_OVERFIT_RATIO = 1.05  # Of the last validation loss to the lowest. Less is not worth a second training.

_BATCH_SIZE = 512
# More samples can teach more, so the optimiser's usual steps are taken once for each so many batches, up to a limit.
_BATCHES_PER_STEP_MULTIPLE = 256
_MAX_STEP_MULTIPLE = 4

Batch = tuple[Float[AnyArray, "samples inputs"], Float[AnyArray, "samples outputs"]]


class Plan(NamedTuple):
    """How to train. None stands for the optimiser's own default. Given `steps` are all taken, with no early stop."""

    optimizer: str
    steps: int | None
    learning_rate: float | None
    starts: int


def descend(network: MLP, samples: Samples, plan: Plan, seed: int) -> tuple[PyTree, Float[np.ndarray, "starts epochs"]]:
    """The weights of the start with the lowest loss, and the training losses of all starts.

    If the validation loss was clearly lower part of the way, the network is trained again for only that long. Stopping
    there would not do, since the learning rate falls to zero at the planned end.
    """
    method = METHODS[plan.optimizer]
    dtype = np.float64 if method.learning_rate is None else np.float32  # A line search needs the precision.
    data, validation = _split(samples, dtype, stops_early=plan.steps is None)
    batches = max(len(data[0]) // _BATCH_SIZE, 1) if method.suits_minibatches else 1
    weights = _initial_weights(network, data[0][0], plan.starts, seed)

    def trained(epochs: int) -> Training:
        """The training of every start, along a first axis."""
        options = {
            "epochs": epochs,
            "optimizer": optimizer_named(plan.optimizer, epochs * batches, plan.learning_rate),
            "batch_size": _BATCH_SIZE if batches > 1 else None,
            "seed": seed,
            "name": plan.optimizer,
        }
        if plan.starts > 1:
            return precision.on_host(_train_together(network, weights, data, validation, **options))
        return _train_alone(network, weights, data, validation, **options)

    multiple = min(max(batches // _BATCHES_PER_STEP_MULTIPLE, 1), _MAX_STEP_MULTIPLE)
    training = trained(math.ceil((plan.steps or multiple * method.steps) / batches))
    if validation and _last_validation_loss(training) > _OVERFIT_RATIO * np.nanmin(training.test_loss):
        best_epoch = int(np.nanmin(training.test_loss, axis=0).argmin()) + 1
        training = min(training, trained(best_epoch), key=_last_validation_loss)

    if not training.converged.any():
        raise ConvergenceError("The loss stopped being finite from every start. Lower learning_rate.")
    best = np.where(training.converged, training.train_loss[:, -1], np.inf).argmin()
    return jax.tree.map(lambda leaf: leaf[best].astype(float), training.params), training.train_loss


def _split(samples: Samples, dtype: type, stops_early: bool) -> tuple[Batch, Batch | None]:
    """The samples to train on, and those that decide when to stop, if any."""
    x: np.ndarray = samples.x.astype(dtype)
    y: np.ndarray = samples.y.astype(dtype)
    count = min(len(samples) // _SAMPLES_PER_VALIDATION_SAMPLE, MAX_VALIDATION_SAMPLES)
    if not stops_early or count < _MIN_VALIDATION_SAMPLES:
        return (x, y), None
    return (x[:-count], y[:-count]), (x[-count:], y[-count:])


def _last_validation_loss(training: Training) -> float:
    return np.nanmin(training.test_loss[:, -1])


@functools.partial(jax.jit, static_argnums=(0, 2))
def _initial_weights(network: MLP, point: Float[AnyArray, " inputs"], starts: int, seed: Integer) -> PyTree:
    """The network's own initial weights, with a first axis of starts, in the precision of `point`."""
    keys = jax.random.split(jax.random.key(seed), starts)
    return jax.vmap(network.init, (0, None))(keys, point)


@functools.lru_cache(maxsize=32)  # The same object lets `train` reuse its compilation.
def _mean_squared_error(network: MLP) -> Partial:
    def loss(weights: PyTree, batch: Batch) -> Scalar:
        x, y = batch
        return jnp.mean((network.apply(weights, x) - y) ** 2)

    return Partial(loss)


def _train_alone(network: MLP, weights: PyTree, data: Batch, validation: Batch | None, **options: Any) -> Training:
    """A single start is trained outside any trace, where it shows progress and can resume."""
    start = jax.tree.map(lambda leaf: leaf[0], weights)
    training = train(_mean_squared_error(network), start, data, test=validation, **options)
    return jax.tree.map(lambda leaf: np.asarray(leaf)[None], training)


@functools.partial(jax.jit, static_argnames=("network", "epochs", "batch_size", "name"))
def _train_together(network: MLP, weights: PyTree, data: Batch, validation: Batch | None, **options: Any) -> Training:
    loss = _mean_squared_error(network)
    return jax.vmap(lambda start: train(loss, start, data, test=validation, **options))(weights)
