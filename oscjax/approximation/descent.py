"""Training a network by an Optax optimiser, from one start or from several at once."""

import dataclasses
import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from oscjax.approximation.samples import Samples
from oscjax.core import precision
from oscjax.core.errors import ConvergenceError
from oscjax.networks.mlp import MLP
from oscjax.optimize.optimizers import optimizer_named
from oscjax.optimize.training import train

RATES = {"momentum": 1e-2, "adam": 3e-3, "soap": 3e-3, "lbfgs": None}
_STEPS = {"momentum": 5000, "adam": 6000, "soap": 4000, "lbfgs": 1000}
_BATCH = 512
WATCHED = 4096


@dataclasses.dataclass(frozen=True)
class Descent:
    """How to train. None stands for the optimiser's own default."""

    optimizer: str
    steps: int | None = None
    learning_rate: float | None = None
    starts: int = 1


@functools.partial(jax.jit, static_argnums=(0, 2))
def initial_weights(network: MLP, point: Any, starts: int, seed: Any) -> Any:
    """The network's own initial weights, with a first axis of starts, in the precision of `point`."""
    return jax.vmap(network.init, (0, None))(jax.random.split(jax.random.key(seed), starts), point)


def descend(network: MLP, rows: Samples, plan: Descent, seed: int, watch: Samples | None) -> tuple[Any, np.ndarray]:
    """The weights of the start with the lowest loss, and the `[starts, epochs]` losses.

    If the loss on `watch` was clearly lower part of the way, the network is trained again for only that long.
    """
    kind = np.float64 if plan.optimizer == "lbfgs" else np.float32
    data = (rows.x.astype(kind), rows.y.astype(kind))
    test = (watch.x.astype(kind), watch.y.astype(kind)) if watch else None
    batches = len(rows) // _BATCH if plan.optimizer in ("adam", "soap") and len(rows) >= 2 * _BATCH else 1
    weights = initial_weights(network, data[0][0], plan.starts, seed)

    def trained(epochs: int) -> Any:
        optimizer = optimizer_named(plan.optimizer, epochs * batches, plan.learning_rate)
        size = _BATCH if batches > 1 else None
        options = {"epochs": epochs, "optimizer": optimizer, "batch_size": size, "seed": seed, "name": plan.optimizer}
        if plan.starts > 1:
            return precision.on_host(_together(network, weights, data, test, **options))
        one = train(_loss_of(network), jax.tree.map(lambda leaf: leaf[0], weights), data, test=test, **options)
        return jax.tree.map(lambda leaf: np.asarray(leaf)[None], one)

    steps = plan.steps or _STEPS[plan.optimizer] * min(max(batches // 256, 1), 4)  # More samples can teach more.
    epochs = math.ceil(steps / batches)
    done = trained(epochs)
    if watch and np.nanmin(done.test_loss[:, -1]) > 1.05 * np.nanmin(done.test_loss):
        shorter = trained(int(np.nanmin(done.test_loss, axis=0).argmin()) + 1)
        done = min(done, shorter, key=lambda training: np.nanmin(training.test_loss[:, -1]))
    if not done.converged.any():
        raise ConvergenceError("The loss stopped being finite from every start. Lower learning_rate.")
    best = np.where(done.converged, done.train_loss[:, -1], np.inf).argmin()
    return jax.tree.map(lambda leaf: leaf[best].astype(float), done.params), done.train_loss


@functools.lru_cache(maxsize=32)
def _loss_of(network: MLP) -> Partial:
    return Partial(lambda weights, batch: jnp.mean((network.apply(weights, batch[0]) - batch[1]) ** 2))


@functools.partial(jax.jit, static_argnames=("network", "epochs", "optimizer", "batch_size", "name"))
def _together(network: MLP, weights: Any, data: Any, test: Any, **options: Any) -> Any:
    return jax.vmap(lambda start: train(_loss_of(network), start, data, test=test, **options))(weights)
