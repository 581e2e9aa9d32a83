"""`solve(..., method="pinn")`."""

import math
from collections.abc import Sequence
from typing import Any

from oscjax.core import precision
from oscjax.core.checks import require_choice
from oscjax.core.errors import ConvergenceError
from oscjax.equations.problem import Problem
from oscjax.networks.mlp import MLP
from oscjax.pinn import losses
from oscjax.pinn.accuracy import measured, require_solvable
from oscjax.pinn.optimizers import stages_of, trained
from oscjax.pinn.solution import PinnSolution


def solve_pinn(
    problem: Problem,
    *,
    tol: float | None = None,
    throw: bool = True,
    seed: Any = 0,
    network: Any = None,
    widths: Sequence[int] | None = None,
    activation: str | None = None,
    optimizer: Any = "lm",
    steps: int | Sequence[int] | None = None,
    learning_rate: float | None = None,
    **options: Any,
) -> PinnSolution:
    """Trains all the weights of one network on a problem, in float64, and then measures its error.

    Args:
        problem: The problem.
        tol: The error to require after training. It does not change the training.
        throw: Raise `ConvergenceError` if that is missed, or if the problem has no single solution.
        seed: For the starting weights.
        network: A Flax module from `[axes]` to `[unknowns]`.
        widths: Without `network`, the hidden layers of an `MLP`.
        activation: Without `network`, that MLP's activation.
        optimizer: "adam", "lbfgs", "bfgs", "lm" (Levenberg-Marquardt) or an Optax optimiser, or several in turn.
        steps: For all optimisers, or for each.
        learning_rate: Adam's first rate, which then falls along a cosine.
        **options: `trial`, `points`, `data`, `learn`, `scale`, `condition_weight` and `data_weight`; see `loss`.
    """
    for name in options:
        require_choice("option", name, {*solve_pinn.__kwdefaults__, *losses.loss.__kwdefaults__})  # type: ignore[misc]
    if tol is not None and not 0 < tol < math.inf:
        raise ValueError(f"tol must be positive and finite, not {tol}.")
    if widths is not None or activation is not None:
        if network is not None:
            raise ValueError("widths and activation describe the default network, so they cannot go with network.")
        layers = losses.WIDTHS if widths is None else widths
        network = MLP(layers, len(problem.unknowns), activation or losses.ACTIVATION, "torch")
    stages = stages_of(optimizer, steps, learning_rate)
    with precision.float64():
        loss = losses.loss(problem, network, **options)
        reference = None if len(loss.data[0]) or loss.learnt else require_solvable(loss.problem, throw)
        weights, failure = trained(loss, loss.init(seed), stages)
        solution = measured(loss.solution(weights), loss.problem, reference)
    if not failure and tol is not None and not solution.error <= tol:
        failure = (
            f"The network's error is {solution.error:.1e}, which misses tol = {tol:g}. "
            "Try more steps, more points, another network or the default method."
            if math.isfinite(solution.error)
            else "The network's error cannot be measured for this problem, so tol cannot be checked. Leave tol out."
        )
    solution = solution.replace(converged=solution.converged & (not failure))
    if failure and throw:
        raise ConvergenceError(failure, solution)
    return solution
