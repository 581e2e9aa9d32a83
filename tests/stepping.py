"""A user's own experiment with a loop and a Flax module of its own, whose history is known in closed form."""

import dataclasses
import functools
import os
import signal

import jax
import numpy as np

import oscjax
from oscjax.launcher import checkpoints

checkpoints.INTERVAL = 0  # The runs here are over in less than the usual second.
checkpoints._MAX_SHARE_OF_TIME = float("inf")
STAGES = 6


@dataclasses.dataclass(frozen=True)
class Settings:
    rate: float = oscjax.setting(0.5, vmap=True)
    size: int = oscjax.setting(1, vmap=True)  # Wrongly so, since it is a shape.
    label: str = "plain"
    reported: bool = False
    saved: bool = False


@functools.cache
def line():
    """A model with a user's own module. It is made once, and only the runs that save it wait for Flax's import."""
    import flax.linen as nn

    class Line(nn.Module):
        @nn.compact
        def __call__(self, x):
            return nn.Dense(1)(x)

    return oscjax.Model.of(Line(), {"x": (0, 1)})


def history(state, done):
    """At the stage $AT of a run with the rate $RATE, this sends the process $SIGNAL."""
    if done == int(os.environ.get("AT", -1)) and state[0] == float(os.environ["RATE"]):
        os.kill(os.getpid(), getattr(signal, os.environ["SIGNAL"]))
    return {"step": np.arange(1, done + 1), "loss": np.asarray(state)[:done]}


def run(settings):
    """Twice over, the powers of the rate."""

    def advance(powers, stage):
        return powers.at[stage].set(settings.rate ** (stage + 1.0))

    blank = jax.numpy.zeros(STAGES) * jax.numpy.ones(settings.size).mean()
    for _ in range(2):
        powers = oscjax.resumable("decay", advance, blank, STAGES, history=history, traceable=True)
    return powers


def report(settings, powers):
    return oscjax.Report(
        metrics={"loss": powers[-1]},
        models={"result": line().replace(scale=np.asarray(settings.rate))} if settings.saved else {},
        history={"step": [10, 20], "error": powers[:2]} if settings.reported else None,
        objective="loss",
    )
