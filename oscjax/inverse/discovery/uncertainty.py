"""The covariance of a fit's coefficients, and the variance of its trajectory, to first order."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from oscjax.inverse.discovery.fitting import Fit
from oscjax.inverse.discovery.grid import States
from oscjax.inverse.discovery.noise import redundancy
from oscjax.inverse.discovery.objective import Objective
from oscjax.inverse.discovery.regression import free_motions, regression_at
from oscjax.optimize.covariance import noise_gain, whitening


class Uncertainty(NamedTuple):
    """The coefficients' `covariance`, and independent changes of the states, each of one standard deviation."""

    covariance: Float[np.ndarray, "support support"]
    motions: Float[np.ndarray, "motions nodes state"]

    @property
    def variances(self) -> States:
        """Those of the states."""
        return np.sum(self.motions**2, axis=0)


def uncertainty_of(objective: Objective, fit: Fit) -> Uncertainty | None:
    """The sandwich estimate, with each channel's noise modelled on its residuals as in `identify`.

    It takes the choice of terms as given. None without terms, or if the regression is not finite.
    """
    grid = objective.grid
    observations = grid.observations
    count = len(fit.equation.support)
    regression = regression_at(objective, fit.equation, fit.x, fit.steps, fit.equation.support)
    if regression is None or not count:
        return None

    residuals = objective.residuals(fit.x)
    values = len(residuals)
    residuals *= np.sqrt(values / max(values - count - len(grid.first_nodes) * fit.x.shape[1], 1))
    basis, root, _ = whitening(regression.residuals[1:].T)
    middle = np.zeros((count, count))
    variances = []
    for own in observations.channels():
        own_basis = whitening(basis[own]).basis
        t = grid.t[observations.node[own]] - grid.t[grid.first_nodes][grid.recording[observations.node[own]]]
        gain = noise_gain(own_basis, residuals[own], grid.observed(fit.x)[own], t)
        influence = own_basis.T @ basis[own]
        # Data that are more exact than the steps resolve keep their assumed noise, which covers the steps' error.
        is_assumed = observations.has_error_bars or objective.is_exact[own].all()
        variances.append(1.0 if is_assumed else np.mean(residuals[own] ** 2))
        middle += variances[-1] * influence.T @ gain.matrix @ influence

    squares, directions = np.linalg.eigh(middle)
    factor = root @ directions * np.sqrt(np.maximum(squares, 0))
    by_coefficients = np.tensordot(factor.T, regression.moves[1:], axes=1)
    widening = np.sqrt(redundancy(observations, residuals) * np.mean(variances))
    by_starts = widening * free_motions(objective, fit.equation, fit.steps)
    return Uncertainty(factor @ factor.T, np.concatenate([by_coefficients, by_starts]))
