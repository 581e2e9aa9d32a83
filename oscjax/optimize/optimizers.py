"""Optimisers by name. Every verb that trains a network takes these names, and means the same by them."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import optax
from jax.tree_util import Partial

from oscjax.core.arrays import PyTree, Scalar
from oscjax.optimize.bfgs import MAX_WEIGHTS, bfgs, self_scaled_broyden
from oscjax.optimize.gauss_newton import gauss_newton
from oscjax.optimize.soap import soap


class Method(NamedTuple):
    """What a verb needs to know of an optimiser.

    Attributes:
        title: Its name in a summary.
        learning_rate: The default rate. None for a method that finds its own step length, and so needs a loss that
            stays the same from step to step, in float64.
        needs_residuals: Whether it takes a sum of squares apart, and so needs more than a loss and its gradient.
        max_weights: The most weights that it takes, if its memory grows as their square.
        steps: How many steps it typically needs to fit a network to samples.
        suits_minibatches: Whether it copes with the noise of a fresh minibatch at each step.
    """

    title: str
    learning_rate: float | None = None
    needs_residuals: bool = False
    max_weights: int | None = None
    steps: int = 1000
    suits_minibatches: bool = False


METHODS = {
    "momentum": Method("momentum", 1e-2, steps=5000),
    "adam": Method("Adam", 3e-3, steps=6000, suits_minibatches=True),
    "soap": Method("SOAP", 3e-3, steps=4000, suits_minibatches=True),
    "lbfgs": Method("L-BFGS"),
    "bfgs": Method("BFGS", max_weights=MAX_WEIGHTS),
    "ssbroyden": Method("self-scaled Broyden", max_weights=MAX_WEIGHTS),
    "gauss_newton": Method("Gauss-Newton", needs_residuals=True, steps=160),
    "lm": Method("Levenberg-Marquardt", needs_residuals=True, steps=160),  # Another name for damped Gauss-Newton.
}

_WARM_UP_SHARE = 0.02  # Of the steps. Adam's and SOAP's first estimates of the gradient's size are poor.
_LBFGS_MEMORY = 20  # Pairs of vectors. Each adds to the time of a step.


def momentum(learning_rate: Scalar) -> optax.GradientTransformation:
    """Steps along a moving average of the gradients, with decay 0.9, at a rate of learning_rate · 0.995^(step/500)."""
    decay = optax.scale_by_schedule(optax.exponential_decay(1.0, 500, 0.995))
    return optax.chain(optax.ema(0.9, debias=False), decay, optax.scale(-learning_rate))


def optimizer_named(name: str, steps: int, learning_rate: Scalar = None) -> optax.GradientTransformationExtraArgs:
    """One of `METHODS`, for a training of `steps` steps.

    The rate of Adam and SOAP rises to `learning_rate` and then falls to zero along a cosine. The optimiser is a pytree
    with that rate as its leaf, so `train` compiles nothing for a new rate.
    """
    rate = METHODS[name].learning_rate if learning_rate is None else learning_rate
    init, update = _functions_of_rate(name, steps)
    return optax.GradientTransformationExtraArgs(Partial(init, rate), Partial(update, rate))


@functools.lru_cache(maxsize=64)  # The same functions let `train` reuse its compilation.
def _functions_of_rate(name: str, steps: int) -> tuple[Callable[..., Any], Callable[..., Any]]:
    def init(rate: Scalar, params: PyTree) -> PyTree:
        return _build(name, steps, rate).init(params)

    def update(rate: Scalar, *args: Any, **extras: Any) -> tuple[PyTree, PyTree]:
        return optax.with_extra_args_support(_build(name, steps, rate)).update(*args, **extras)

    return init, update


def _build(name: str, steps: int, rate: Scalar) -> optax.GradientTransformation:
    if METHODS[name].needs_residuals:
        return gauss_newton()
    if name == "lbfgs":
        return optax.lbfgs(memory_size=_LBFGS_MEMORY)
    if name == "bfgs":
        return bfgs()
    if name == "ssbroyden":
        return self_scaled_broyden()
    if name == "momentum":
        return momentum(rate)
    shape = optax.warmup_cosine_decay_schedule(0, 1, int(_WARM_UP_SHARE * steps), steps + 1)
    return (soap if name == "soap" else optax.adam)(lambda count: rate * shape(count))
