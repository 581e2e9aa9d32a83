"""Optimisers by name. Every verb that trains a network takes these names, and means the same by them."""

import functools
from typing import NamedTuple

import optax

from oscjax.core.arrays import Scalar
from oscjax.optimize.bfgs import bfgs
from oscjax.optimize.soap import soap


class Method(NamedTuple):
    """What a verb needs to know of an optimiser.

    Attributes:
        title: Its name in a summary.
        learning_rate: The default rate. None for a method that finds its own step length, and so needs a loss that
            stays the same from step to step, in float64.
    """

    title: str
    learning_rate: float | None = None


METHODS = {
    "momentum": Method("momentum", 1e-2),
    "adam": Method("Adam", 3e-3),
    "soap": Method("SOAP", 3e-3),
    "lbfgs": Method("L-BFGS"),
    "bfgs": Method("BFGS"),
    "lm": Method("Levenberg-Marquardt"),  # It needs residuals, not a loss: see `least_squares`.
}

_WARM_UP_SHARE = 0.02  # Of the steps. Adam's and SOAP's first estimates of the gradient's size are poor.
_LBFGS_MEMORY = 20


def momentum(learning_rate: Scalar) -> optax.GradientTransformation:
    """Steps along a moving average of the gradients, with decay 0.9, at a rate of learning_rate · 0.995^(step/500)."""
    decay = optax.scale_by_schedule(optax.exponential_decay(1.0, 500, 0.995))
    return optax.chain(optax.ema(0.9, debias=False), decay, optax.scale(-learning_rate))


@functools.lru_cache(maxsize=32)  # The same object lets `train` reuse its compilation.
def optimizer_named(name: str, steps: int, learning_rate: float | None = None) -> optax.GradientTransformation:
    """One of `METHODS` other than "lm", for a training of `steps` steps.

    The rate of Adam and SOAP rises to `learning_rate` and then falls to zero along a cosine.
    """
    if name == "lbfgs":
        return optax.lbfgs(memory_size=_LBFGS_MEMORY)
    if name == "bfgs":
        return bfgs()
    rate = learning_rate or METHODS[name].learning_rate
    assert rate is not None
    if name == "momentum":
        return momentum(rate)
    schedule = optax.warmup_cosine_decay_schedule(0, rate, int(_WARM_UP_SHARE * steps), steps + 1)
    return soap(schedule) if name == "soap" else optax.adam(schedule)
