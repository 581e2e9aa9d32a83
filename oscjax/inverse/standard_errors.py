"""The covariance of the variables at a multiple-shooting optimum."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from oscjax.inverse.multiple_shooting import MultipleShooting, ShootingIterate
from oscjax.optimize.covariance import covariance

_RCOND = 3e-7  # Central differences blur smaller singular values.
_JUMP_STIFFENING = 3.0  # More weight on the jumps than the fit gave them, since at the optimum they are constraints.
_MIN_EFFECT = (
    1e-9  # Of the signal. A variable whose whole scale changes the residuals less is lost in the solver's error.
)
_MIN_DEGREES_OF_FREEDOM = 3  # A channel with fewer takes the variance of all channels together.


class WhiteNoiseErrors(NamedTuple):
    """The uncertainty of the variables if the noise is white.

    Attributes:
        variances: Each channel's noise, in the units of its residuals.
        inverse_normal: A⁻¹, for the normal matrix A = JᵀJ of all channels and the jumps.
        matrix: The covariance, A⁻¹ (Σ variance JᵀJ) A⁻¹ with the sum over channels. It is right whatever their noises.
        free: The variables that can move without changing the fit.
    """

    variances: Float[np.ndarray, " channels"]
    inverse_normal: Float[np.ndarray, "variables variables"]
    matrix: Float[np.ndarray, "variables variables"]
    free: Bool[np.ndarray, " variables"]


def white_noise_errors(problem: MultipleShooting, optimum: ShootingIterate) -> WhiteNoiseErrors:
    """For an `optimum` that is linearised."""
    count = len(optimum.variables)
    variances = _channel_variances(problem, optimum)
    of_channels = [problem.channel_rows(optimum, channel)[:, :-1] for channel in range(len(variances))]
    of_jumps = problem.jump_rows(optimum, np.zeros_like(problem.jump_sizes))[:, :-1]
    padding = np.zeros((count, count))  # `covariance` needs at least as many rows as columns.
    jacobian = np.vstack([*of_channels, _JUMP_STIFFENING * of_jumps, padding])

    effects = np.linalg.norm(jacobian, axis=0) * problem.scales
    is_unseen = effects < _MIN_EFFECT * np.sqrt(problem.signal_squares * problem.shooter.data.value_count)
    inverse_normal, free = covariance(jacobian * ~is_unseen, rcond=_RCOND)
    noisy_rows = np.vstack([np.sqrt(variance) * rows for variance, rows in zip(variances, of_channels, strict=True)])
    root = noisy_rows @ inverse_normal
    return WhiteNoiseErrors(variances, inverse_normal, root.T @ root, free)


def _channel_variances(problem: MultipleShooting, optimum: ShootingIterate) -> Float[np.ndarray, " channels"]:
    """1 with error bars. Otherwise from the residuals, with the degrees of freedom shared out by the counts."""
    data = problem.shooter.data
    if data.has_error_bars:
        return np.ones(len(data.channels))
    squares = np.sum([np.sum(shot.residuals**2, axis=0) for shot in optimum.shots], axis=0)
    estimated = problem.shooter.model.variable_count(len(data.recordings))
    freedom = data.counts * (1 - estimated / data.value_count)
    return np.where(freedom >= _MIN_DEGREES_OF_FREEDOM, squares / freedom, squares.sum() / freedom.sum())
