"""One equation's coefficients and trajectory, by the constrained Gauss-Newton method (Bock, 1983)."""

import dataclasses
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from oscjax.inverse.discovery.grid import States
from oscjax.inverse.discovery.objective import Objective
from oscjax.inverse.discovery.regression import regression_at
from oscjax.inverse.discovery.steps import Equation, Steps, local_errors, midpoints, steps_along, term_shares

_MAX_ITERATIONS = 20  # From a good proposal three are enough. An equation that needs more is far from the data.
_MAX_HALVINGS = 6
# The iteration ends when a step promises less than so much of χ², plus a share of the χ² that is beyond the noise.
_TOLERANCE = 0.05
_MISFIT_TOLERANCE = 1e-3
_PENALTY_MARGIN = 1.5  # An exact penalty needs weights above the multipliers.

_MAX_BISECTIONS = 3  # Of a step, in one round.
_MAX_NODES_PER_SAMPLE = 16
_ITERATIONS_ON_NEW_GRID = 2  # The new nodes start within the old steps' error.


class Fit(NamedTuple):
    """An equation with its trajectory `x`. The `cost` is that of the objective, or infinite where it is not known.

    The `shares` are those of `term_shares`.
    """

    equation: Equation
    x: States
    steps: Steps
    cost: float
    shares: Float[np.ndarray, " support"] = np.zeros(0)


def fitted(objective: Objective, equation: Equation, x: States, max_iterations: int = _MAX_ITERATIONS) -> Fit:
    """The local optimum from these coefficients and states.

    Steps are halved until they lower the cost plus an exact penalty on the defects that have no slack (Han, 1977).
    """
    grid = objective.grid
    is_constrained = objective.memory == np.inf
    steps = steps_along(equation, grid, x)
    penalties = np.zeros_like(steps.defects)
    for _ in range(max_iterations):
        regression = regression_at(objective, equation, x, steps, equation.support)
        if regression is None:
            return Fit(equation, x, steps, np.inf)
        weights, _ = regression.best_weights(range(len(equation.support)))
        predicted = np.sum((weights @ regression.residuals) ** 2)
        move = np.tensordot(weights, regression.moves, axes=1)
        multipliers = np.tensordot(weights, regression.multipliers, axes=1)
        penalties = 2 * _PENALTY_MARGIN * abs(multipliers) * (objective.slack == 0)

        merit = _merit(objective, x, steps, penalties)
        tolerance = _TOLERANCE + _MISFIT_TOLERANCE * max(predicted - len(objective.deviations), 0)
        for fraction in 0.5 ** np.arange(_MAX_HALVINGS):
            trial = equation._replace(coefficients=equation.coefficients + fraction * weights[1:])
            trial_x = x + fraction * move
            trial_steps = steps_along(trial, grid, trial_x)
            if _merit(objective, trial_x, trial_steps, penalties) < merit + tolerance:
                break
        else:
            break
        equation, x, steps = trial, trial_x, trial_steps
        if abs(merit - predicted) < tolerance:
            return Fit(equation, x, steps, predicted, term_shares(equation, grid, steps))

    # The merit bounds the cost of the solution nearby, provided that the defects are a small part of it.
    merit = _merit(objective, x, steps, penalties)
    is_solved = not is_constrained or merit < 2 * np.sum(objective.residuals(x) ** 2)
    return Fit(equation, x, steps, merit if is_solved else np.inf, term_shares(equation, grid, steps))


def refined(objective: Objective, fit: Fit) -> tuple[Objective, Fit]:
    """With the steps bisected whose errors, added up over a recording, would show beside the noise."""
    samples = len(np.unique(objective.grid.observations.node))
    tolerance = objective.units * len(objective.grid.first_nodes) / samples
    for _ in range(_MAX_BISECTIONS):
        grid = objective.grid
        coarse = np.flatnonzero((local_errors(fit.equation, grid, fit.x) > tolerance).any(axis=1))
        if not len(coarse) or len(grid.t) + len(coarse) > _MAX_NODES_PER_SAMPLE * samples:
            break
        objective = dataclasses.replace(objective, grid=grid.bisected(coarse))
        x = np.insert(fit.x, coarse + 1, midpoints(grid, fit.steps)[coarse], axis=0)
        fit = fitted(objective, fit.equation, x, _ITERATIONS_ON_NEW_GRID)
    return objective, fit


def _merit(objective: Objective, x: States, steps: Steps, penalties: Float[np.ndarray, "steps state"]) -> float:
    has_slack = objective.slack > 0
    cost = np.sum(objective.residuals(x) ** 2) + np.sum(steps.defects[has_slack] ** 2 / objective.slack[has_slack])
    return float(np.nan_to_num(cost + np.sum(penalties * abs(steps.defects)), nan=np.inf))
