"""A user's own experiment, for the launcher's tests."""

import dataclasses
import os
import signal
from pathlib import Path

import jax
import jax.numpy as jnp
import optax

import oscjax
from oscjax.launcher import checkpoints

checkpoints.INTERVAL = 0  # The runs here are over in less than the usual second.


@dataclasses.dataclass(frozen=True)
class Settings:
    width: int = oscjax.setting(4, "Hidden units.")
    label: str = "plain"
    epochs: int = 100
    learning_rate: float = oscjax.setting(0.05, vmap=True)
    seed: int = oscjax.setting(0, vmap=True)


def tick():
    """Counts calls in the file $TICKS, and sends this process $SIGNAL at the count $AT."""
    if "TICKS" in os.environ:
        with open(path := Path(os.environ["TICKS"]), "a") as file:
            file.write(".")
        if path.stat().st_size == int(os.environ.get("AT", 0)):
            os.kill(os.getpid(), getattr(signal, os.environ["SIGNAL"]))


def run(settings):
    x = jnp.linspace(-1, 1, 16)[:, None]
    model = oscjax.Model.of(oscjax.MLP((settings.width,)), {"x": (-1, 1)}, seed=settings.seed)

    def loss(weights, x):
        if "IN_TRAINING" in os.environ:
            jax.debug.callback(tick)
        return jnp.mean((model.network.apply(weights, x) - x**2) ** 2)

    momentum = optax.sgd(settings.learning_rate, momentum=0.5)
    weights = jax.tree.map(lambda leaf: leaf.astype(float), model.weights)
    done = oscjax.train(loss, weights, x, epochs=settings.epochs, optimizer=momentum, batch_size=8, seed=settings.seed)
    return model.replace(weights=done.params), done.train_loss[-1]


def report(settings, result):
    tick()
    return oscjax.Report(metrics={"loss": result[1]}, models={"result": result[0]}, objective="loss")
