"""The prior under which the data are likeliest: MacKay's evidence framework (Bayesian interpolation, 1992).

The fit is linearised in its variables. Those that are no weights are integrated out under a flat prior, and the weights
under their Gaussian one. What is left, the marginal likelihood, rewards a close fit and charges for each weight that
the data had to move. So it needs no held-out data.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from scipy.linalg import solve_triangular
from scipy.optimize import approx_fprime, minimize

from oscjax.inverse.functions.priors import Hyperparameters, PriorFamily

Weights = Float[np.ndarray, " weights"]

_MAX_STEPS = 40  # Of L-BFGS-B, from each start.
_TOLERANCE = 1e-4  # Of the criterion. Its optimum is broad, so the function hardly depends on the last digits.


class Regression(NamedTuple):
    """The data as `target` = `design` @ weights + noise of unit variance."""

    design: Float[np.ndarray, "weights weights"]
    target: Weights


class Posterior(NamedTuple):
    """The weights under one prior.

    Attributes:
        criterion: Minus twice the logarithm of the evidence, but for a constant.
        gradient: Its derivatives by the logarithms of the prior's deviations.
        effective_count: How many weights the data determine, rather than the prior.
    """

    criterion: float
    gradient: Weights
    effective_count: float


def regression_on_weights(
    rows: Float[np.ndarray, "rows variables+1"], variables: np.ndarray, is_weight: Bool[np.ndarray, " variables"]
) -> Regression:
    """From the `rows` of a Jacobian at these `variables`, with their residuals appended, in units of the noise."""
    others = np.count_nonzero(~is_weight)
    of_weights = rows[:, :-1][:, is_weight]
    target = of_weights @ variables[is_weight] - rows[:, -1]
    ordered = np.column_stack([rows[:, :-1][:, ~is_weight], of_weights, target])
    padded = np.vstack([ordered, np.zeros((ordered.shape[1], ordered.shape[1]))])
    upper = np.asarray(np.linalg.qr(padded, "r"))[others:-1, others:]
    return Regression(upper[:, :-1], upper[:, -1])


def posterior(regression: Regression, log_deviations: Weights) -> Posterior:
    """By the QR factorisation of the ridge regression for the weights over their deviations."""
    count = len(log_deviations)
    of_data = np.column_stack([regression.design * np.exp(log_deviations), regression.target])
    upper = np.asarray(np.linalg.qr(np.vstack([of_data, np.eye(count, count + 1)]), "r"))
    root = solve_triangular(upper[:-1, :-1], np.eye(count), check_finite=False)
    means = root @ upper[:-1, -1]
    variances = np.sum(root**2, axis=1)
    criterion = upper[-1, -1] ** 2 + 2 * np.sum(np.log(abs(upper.diagonal()[:-1])))
    return Posterior(criterion, 2 * (1 - variances - means**2), count - variances.sum())


def likeliest(regression: Regression, family: PriorFamily, starts: np.ndarray) -> Hyperparameters:
    """The best of the evidence's maxima near these `starts`."""

    def objective(hyperparameters: Hyperparameters) -> tuple[float, Hyperparameters]:
        criterion, gradient, _ = posterior(regression, family.log_deviations(hyperparameters))
        return criterion, gradient @ approx_fprime(hyperparameters, family.log_deviations)

    options = {"maxiter": _MAX_STEPS, "ftol": _TOLERANCE}
    found = [
        minimize(objective, start, method="L-BFGS-B", jac=True, bounds=family.bounds, options=options)
        for start in starts
    ]
    return min(found, key=lambda optimum: optimum.fun).x
