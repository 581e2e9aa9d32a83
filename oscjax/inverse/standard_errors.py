"""The covariance of the variables at a multiple-shooting optimum.

To first order, the variables' error is A⁻¹ Jᵀ times the noise, where A = JᵀJ is the normal matrix of all channels and
the jumps. So the covariance is the sandwich A⁻¹ Jᵀ Σ J A⁻¹. The noise's covariance Σ has a block for each channel.
A prior on weights counts as one more channel, which makes this the covariance of their posterior.
"""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from oscjax.inverse.multiple_shooting import MultipleShooting, ShootingIterate
from oscjax.optimize.covariance import covariance, noise_gain, whitening

_RCOND = 3e-7  # The solver's error blurs smaller singular values.
_JUMP_STIFFENING = 3.0  # More weight on the jumps than the fit gave them, since at the optimum they are constraints.
# Of the signal. A variable whose whole scale changes the residuals less is lost in the solver's error.
_MIN_EFFECT = 1e-9
_MIN_DEGREES_OF_FREEDOM = 3  # A channel with fewer takes the variance of all channels together.
_MIN_POOL = 100  # Values that share one model of the noise. Shorter recordings are pooled until they have so many.


class VariableErrors(NamedTuple):
    """The uncertainty of the variables.

    Attributes:
        variances: Each channel's noise, in the units of its residuals.
        inverse_normal: A⁻¹.
        matrix: The covariance, and `white_matrix` the classical one. `prior_matrix` is any prior's part of both.
        free: The variables that can move without changing the fit.
        correlated: Whether it allows for noise that is correlated in time.
        heteroscedastic: Whether it allows for noise whose size varies with the signal or with time.
    """

    variances: Float[np.ndarray, " channels"]
    inverse_normal: Float[np.ndarray, "variables variables"]
    matrix: Float[np.ndarray, "variables variables"]
    white_matrix: Float[np.ndarray, "variables variables"]
    prior_matrix: Float[np.ndarray, "variables variables"]
    free: Bool[np.ndarray, " variables"]
    correlated: bool = False
    heteroscedastic: bool = False


class _SegmentRows(NamedTuple):
    """One channel's measured values in one segment. The Jacobian is by the variables in `columns`."""

    t: Float[np.ndarray, " values"]
    fitted: Float[np.ndarray, " values"]
    residuals: Float[np.ndarray, " values"]
    jacobian: Float[np.ndarray, "values own"]
    columns: Int[np.ndarray, " own"]


class _Pool(NamedTuple):
    """The rows that share one model of the noise, and the variables `reported` for their recordings."""

    rows: list[_SegmentRows]
    reported: list[int]

    @property
    def size(self) -> int:
        return sum(len(rows.t) for rows in self.rows)


def white_noise_errors(problem: MultipleShooting, optimum: ShootingIterate) -> VariableErrors:
    """The classical errors at an `optimum`: each channel has white noise of its own variance."""
    count = len(optimum.variables)
    variances = _channel_variances(problem, optimum)
    of_channels = [problem.channel_rows(optimum, channel)[:, :-1] for channel in range(len(variances))]
    of_jumps = problem.jump_rows(optimum, np.zeros_like(problem.jump_sizes))[:, :-1]
    of_prior = problem.prior_rows(optimum)[:, :-1]
    padding = np.zeros((count, count))  # `covariance` needs at least as many rows as columns.
    jacobian = np.vstack([*of_channels, _JUMP_STIFFENING * of_jumps, of_prior, padding])

    effects = np.linalg.norm(jacobian, axis=0) * problem.scales
    is_unseen = effects < _MIN_EFFECT * np.sqrt(problem.signal_squares * problem.shooter.data.value_count)
    inverse_normal, free = covariance(jacobian * ~is_unseen, rcond=_RCOND)
    noisy_rows = np.vstack([np.sqrt(variance) * rows for variance, rows in zip(variances, of_channels, strict=True)])
    root = noisy_rows @ inverse_normal
    model = problem.shooter.model
    prior_root = model.prior.noise * of_prior @ inverse_normal
    prior_matrix = prior_root.T @ prior_root
    matrix = root.T @ root + prior_matrix
    is_weight = np.pad(model.is_weight, (0, count - len(model.names)))
    return VariableErrors(variances, inverse_normal, matrix, matrix, prior_matrix, free & ~is_weight)


def sandwich_errors(problem: MultipleShooting, optimum: ShootingIterate, white: VariableErrors) -> VariableErrors:
    """The errors with each channel's noise modelled on its residuals, in each recording or pool of short ones.

    For one recording with white residuals they are the `white` ones. The matrix holds for θ and for the first state of
    each recording, but not for the states at which later segments start.
    """
    has_error_bars = problem.shooter.data.has_error_bars
    matrix = white.prior_matrix.copy()
    correlated = False
    heteroscedastic = False
    for channel, channel_variance in enumerate(white.variances):
        pools = _pools(problem, optimum, channel)
        mean_square = _mean_square([rows for pool in pools for rows in pool.rows])
        for pool in pools:
            basis, influence = _influence_basis(pool, white.inverse_normal)
            gain = noise_gain(
                basis,
                np.concatenate([rows.residuals for rows in pool.rows]),
                np.concatenate([rows.fitted for rows in pool.rows]),
                np.concatenate([rows.t for rows in pool.rows]),
            )
            share = 1.0 if has_error_bars or mean_square == 0 else _mean_square(pool.rows) / mean_square
            matrix += share * channel_variance * influence.T @ gain.matrix @ influence
            correlated |= bool(gain.correlated)
            heteroscedastic |= bool(gain.heteroscedastic)
    return white._replace(matrix=matrix, correlated=correlated, heteroscedastic=heteroscedastic)


def _influence_basis(
    pool: _Pool, inverse_normal: Float[np.ndarray, "variables variables"]
) -> tuple[Float[np.ndarray, "values basis"], Float[np.ndarray, "basis variables"]]:
    """An orthonormal basis Q of the pool's influence J A⁻¹ on its reported variables, and Qᵀ J A⁻¹.

    It reaches other recordings' initial values only through θ, so Q spans its influence on those too.
    """
    influence = [rows.jacobian @ inverse_normal[rows.columns][:, pool.reported] for rows in pool.rows]
    basis = whitening(np.vstack(influence)).basis
    blocks = np.split(basis, np.cumsum([len(rows.t) for rows in pool.rows])[:-1])
    pairs = zip(blocks, pool.rows, strict=True)
    return basis, np.sum([block.T @ rows.jacobian @ inverse_normal[rows.columns] for block, rows in pairs], axis=0)


def _pools(problem: MultipleShooting, optimum: ShootingIterate, channel: int) -> list[_Pool]:
    """One channel's recordings, with each short one joined to its neighbours."""
    pools: list[_Pool] = []
    for recording in _recordings(problem, optimum, channel):
        if pools and pools[-1].size < _MIN_POOL:
            pools[-1] = _merged(pools[-1], recording)
        else:
            pools.append(recording)
    if len(pools) > 1 and pools[-1].size < _MIN_POOL:
        return [*pools[:-2], _merged(*pools[-2:])]
    return pools


def _merged(first: _Pool, second: _Pool) -> _Pool:
    return _Pool(first.rows + second.rows, sorted({*first.reported, *second.reported}))


def _recordings(problem: MultipleShooting, optimum: ShootingIterate, channel: int) -> Iterator[_Pool]:
    """A pool for each recording in which the channel was measured. Times count from the recording's start."""
    parts = zip(problem.segments, optimum.shots, optimum.jacobians, strict=True)
    for _, group in itertools.groupby(parts, key=lambda part: part[0].recording):
        own = list(group)
        first_segment = own[0][0]
        rows = []
        for segment, shot, jacobian in own:
            measured = ~np.isnan(segment.samples.values[:, channel])
            t = segment.samples.t[measured]
            rows.append(
                _SegmentRows(
                    t=t - first_segment.start,
                    fitted=shot.fitted[measured, channel],
                    residuals=shot.residuals[measured, channel],
                    jacobian=jacobian.residuals[measured, channel],
                    columns=segment.columns,
                )
            )
        pool = _Pool(rows, first_segment.columns.tolist())
        if pool.size:
            yield pool


def _mean_square(segments: list[_SegmentRows]) -> float:
    return float(np.mean(np.concatenate([rows.residuals for rows in segments]) ** 2))


def _channel_variances(problem: MultipleShooting, optimum: ShootingIterate) -> Float[np.ndarray, " channels"]:
    """1 with error bars. Otherwise from the residuals, with the degrees of freedom shared out by the counts."""
    data = problem.shooter.data
    if data.has_error_bars:
        return np.ones(len(data.channels))
    squares = np.sum([np.sum(shot.residuals**2, axis=0) for shot in optimum.shots], axis=0)
    estimated = problem.shooter.model.variable_count(len(data.recordings))
    freedom = data.counts * (1 - estimated / data.value_count)
    return np.where(freedom >= _MIN_DEGREES_OF_FREEDOM, squares / freedom, squares.sum() / freedom.sum())
