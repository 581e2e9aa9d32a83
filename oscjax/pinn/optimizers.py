"""Training a `Loss` with one optimiser after another."""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
import optax
from jax.tree_util import Partial

from oscjax.core.checks import require_choice
from oscjax.core.progress import resumable
from oscjax.optimize.bfgs import MAX_WEIGHTS, bfgs
from oscjax.optimize.levenberg import LeastSquares, least_squares
from oscjax.optimize.training import train
from oscjax.pinn.losses import Loss

STEPS = {"adam": 5000, "lbfgs": 2000, "bfgs": 2000, "lm": 300}
LEARNING_RATE = 1e-2
MAX_JACOBIAN = 10**8  # Entries, of 8 bytes; a step holds a few copies.
_DAMPING = 1e-4
_STRIDE = 10  # Levenberg-Marquardt steps between progress reports.


class Stage(NamedTuple):
    """One optimiser, "lm" or an Optax one, and how many steps it takes."""

    name: str
    optimizer: Any
    steps: int


def stages_of(optimizer: Any, steps: Any, learning_rate: float | None) -> list[Stage]:
    """The options of `solve_pinn`, checked."""
    optimizers = [optimizer] if isinstance(optimizer, str) or hasattr(optimizer, "update") else list(optimizer)
    counts = list(steps) if np.ndim(steps) else [steps] * len(optimizers)
    counts = counts * len(optimizers) if len(counts) == 1 else counts
    if not optimizers or len(counts) != len(optimizers):
        raise ValueError(f"steps has {len(counts)} numbers for {len(optimizers)} optimisers; give one, or one each.")
    if learning_rate is not None and ("adam" not in optimizers or not 0 < learning_rate < math.inf):
        raise ValueError("learning_rate must be positive, and is used only by optimizer='adam'.")
    stages = []
    for choice, count in zip(optimizers, counts, strict=True):
        own = hasattr(choice, "update")
        if not own:
            require_choice("optimizer", choice, STEPS)
        count = STEPS["adam" if own else choice] if count is None else count
        if not isinstance(count, int | np.integer) or count < 1:
            raise ValueError(f"steps must be whole numbers, at least 1, not {count!r}.")
        built = choice if own or choice == "lm" else _optax(choice, int(count), learning_rate or LEARNING_RATE)
        stages.append(Stage("training" if own else choice, built, int(count)))
    return stages


def trained(loss: Loss, weights: Any, stages: Sequence[Stage]) -> tuple[Any, str]:
    """The weights after every stage, and why the training broke down, if it did."""
    rows = (len(loss.points) + len(loss.data[0])) * len(loss.problem.unknowns)
    size = sum(leaf.size for leaf in jax.tree.leaves(weights))
    if any(stage.name == "lm" for stage in stages) and rows * size > MAX_JACOBIAN:
        raise ValueError(
            f"{rows:,} residuals of {size:,} weights pass the limit of {MAX_JACOBIAN:,} entries in the Jacobian. "
            "Use fewer points, a smaller network, or optimizer=('adam', 'lbfgs')."
        )
    if any(stage.name == "bfgs" for stage in stages) and size > MAX_WEIGHTS:
        raise ValueError(f"{size:,} weights pass the limit of {MAX_WEIGHTS:,} for bfgs. Use optimizer='lbfgs'.")
    for index, (name, optimizer, steps) in enumerate(stages):
        if name == "lm":
            found = _levenberg(loss, weights, steps, spreading=index == 0 and loss.start is not None)
            weights, finite = found.params, np.isfinite(found.cost)
        else:
            done = train(
                Partial(Loss.__call__, loss), weights, epochs=steps, optimizer=optimizer, name=name, throw=False
            )
            weights, finite = done.params, done.converged
        if not finite:
            return weights, (
                f"The loss stopped being finite in {name}. Check that the equation is defined at the points and for "
                "any value of its unknowns, or lower learning_rate."
            )
    return weights, ""


@functools.lru_cache(maxsize=32)  # The same object lets `train` reuse its compilation.
def _optax(name: str, steps: int, learning_rate: float) -> Any:
    if name == "bfgs":
        return bfgs()
    if name == "lbfgs":
        return optax.lbfgs(memory_size=50)
    return optax.adam(optax.cosine_decay_schedule(learning_rate, steps, 1e-3), b2=0.99)


def _levenberg(loss: Loss, weights: Any, steps: int, spreading: bool) -> LeastSquares:
    """If `spreading`, the points start near the initial values and cover the domain after two thirds of the steps.

    Trained on all of it at once, a network settles on another orbit of a nonlinear equation, far from the start.
    """
    growing = 2 * steps // _STRIDE // 3 if spreading else 0

    def advance(state: LeastSquares, stage: int) -> LeastSquares:
        count = min(_STRIDE, steps - stage * _STRIDE)
        if stage < growing:
            near = loss.replace(points=loss.start + (loss.points - loss.start) * (stage + 1) / (growing + 1))
            found = _search(near, state.params, state.damping, count)
            return found.replace(converged=np.False_, damping=np.float64(_DAMPING))
        return state if state.converged else _search(loss, state.params, state.damping, count)

    def describe(state: LeastSquares, done: int) -> str:
        return f"step {min(done * _STRIDE, steps)}/{steps}, loss {float(state.cost):.2e}"

    start = LeastSquares(
        params=weights, cost=np.float64(np.inf), steps=np.int32(0), converged=np.False_, damping=np.float64(_DAMPING)
    )
    return resumable("lm", advance, start, math.ceil(steps / _STRIDE), describe)


@jax.jit
def _search(loss: Loss, weights: Any, damping: jax.Array, steps: int) -> LeastSquares:
    return least_squares(loss.residuals, weights, steps=steps, damping=damping, scale=False, linearize=loss.linearize)
