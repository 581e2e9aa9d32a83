"""The compiled fit of one mode to many evenly sampled signals, with the statistics that say whether one is enough.

    y = c + exp(a - g x) cos(2π f x + φ), with x in records from t0

A zero-padded FFT under each of a few envelopes gives the start, and Levenberg-Marquardt the optimum. That is the
maximum-likelihood estimate of Rife and Boorstyn (1974), with a decay.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from oscjax.core.arrays import AnyArray, Flag, Scalar
from oscjax.core.compiling import jit_for_host
from oscjax.networks.activations import sine
from oscjax.numerics.periodogram import parabolic_peak, power
from oscjax.optimize.levenberg import least_squares

OFFSET, FREQUENCY, LOG_AMPLITUDE, PHASE, DECAY = range(5)  # The parameters. A steady mode has no last one.

_OVERSAMPLING = 3  # Of the FFT. With a parabola through the peak, that starts well inside the optimum's basin.
_MAX_STEADY_STEPS = 8  # A chunk takes as many steps as its slowest signal, which the full search would serve better.
_MAX_DAMPED_STEPS = 16
_TOLERANCE = 1e-3  # In χ², for a step that is still taken. It leaves under a hundredth of a standard error.
_FIRST_DAMPING = 1e-6  # Next to none, since the start is good.
_MAX_EXPONENT = 300  # So that an envelope's square cannot overflow.
_TINY_FLOAT32 = 1e-30


class Lattice(NamedTuple):
    """What the signals share, padded to one of a few lengths.

    Attributes:
        x: The time of each point.
        steps: The number of steps in one record.
        band: The lowest and highest frequency.
        decays: Those of the `envelopes`. The first is 0.
        polynomials: The terms of a trend to test for.
    """

    x: Float[AnyArray, " points"]
    steps: Scalar
    band: Float[AnyArray, " 2"]
    decays: Float[AnyArray, " envelopes"]
    envelopes: Float[AnyArray, "envelopes points"]
    polynomials: Float[AnyArray, "degrees points"]


class OneModeFit(NamedTuple):
    """One signal's fit. A gain is a fall in the sum of squares.

    Attributes:
        unit_covariance: (JᵀJ)⁻¹.
        cost: The residuals' sum of squares. `total` is the signal's about its mean, and `energy` the mode's.
        peak_gains: That of the best further mode under each envelope.
        trend_gains: That of each term of the trend in turn.
        decay_gain: That of a decay after those, or 0 if the mode has one.
        residuals: The weighted data less the model, and `ringing` the unweighted mode. Both are 0 without a sample.
            They serve only for tests, so float32 is enough.
    """

    params: Float[AnyArray, " parameters"]
    unit_covariance: Float[AnyArray, "parameters parameters"]
    converged: Flag
    cost: Scalar
    total: Scalar
    energy: Scalar
    peak_gains: Float[AnyArray, " envelopes"]
    trend_gains: Float[AnyArray, " degrees"]
    decay_gain: Scalar
    residuals: Float[AnyArray, " points"]
    ringing: Float[AnyArray, " points"]


def _periodograms(
    envelopes: Float[Array, "envelopes points"], weights: Float[Array, " points"], residuals: Float[Array, " points"]
) -> Float[Array, "envelopes bins"]:
    """Schuster's periodogram, which is a mode's gain away from 0 and the Nyquist frequency. Float32 is enough."""
    windows = (envelopes * weights[None]).astype(jnp.float32)
    sums = jnp.fft.rfft(windows * residuals.astype(jnp.float32)[None], _OVERSAMPLING * len(weights))
    return 2 * power(sums) / (jnp.sum(windows**2, axis=1, keepdims=True) + _TINY_FLOAT32)


def _index_of_maximum(values: Float[Array, " n"]) -> Array:
    """`argmax`, by two maxima, which XLA vectorises on a CPU."""
    indices = jnp.arange(len(values), dtype=jnp.float32)
    return jnp.max(jnp.where(values == values.max(), indices, 0)).astype(int)


def _initial_guess(
    lattice: Lattice, y: Float[Array, " points"], weights: Float[Array, " points"], damped: bool
) -> Float[Array, " parameters"]:
    """The parameters at the highest peak, for weighted values `y` that hold no offset."""
    gains = _periodograms(lattice.envelopes if damped else lattice.envelopes[:1], weights, y)
    bins = gains.shape[1]
    spacing = lattice.steps / (_OVERSAMPLING * len(y))
    frequencies = spacing * jnp.arange(bins)
    in_band = (frequencies > lattice.band[0] - spacing) & (frequencies < lattice.band[1] + spacing)
    envelope, peak = jnp.divmod(_index_of_maximum(jnp.where(in_band[None], gains, 0).ravel()), bins)
    around_peak = gains[envelope, jnp.clip(peak + jnp.arange(-1, 2), 0, bins - 1)]
    offset, _ = parabolic_peak(*jnp.log(around_peak.astype(y.dtype)))
    frequency = spacing * (peak + jnp.clip(offset, -1, 1))

    decay = lattice.decays[envelope]
    window = weights * jnp.exp(jnp.minimum(-decay * lattice.x, _MAX_EXPONENT)) if damped else weights
    angle = 2 * np.pi * frequency * lattice.x
    a = 2 * jnp.sum(window * y * sine(angle + np.pi / 2)) / jnp.sum(window**2)
    b = 2 * jnp.sum(window * y * sine(angle)) / jnp.sum(window**2)
    steady = [0, frequency, jnp.log(a * a + b * b) / 2, jnp.arctan2(-b, a)]
    return jnp.array([*steady, decay] if damped else steady)


def _gram_cholesky(columns: list[Float[Array, " points"]]) -> Float[Array, "columns columns"]:
    """Rᵀ of the columns' QR factorisation, from the normal equations."""
    rows = jnp.stack(columns)
    return jax.lax.linalg.cholesky(jnp.einsum("in,jn->ij", rows, rows), symmetrize_input=False)


def _fit_one_mode(
    lattice: Lattice, y: Float[Array, " points"], weights: Float[Array, " points"], damped: bool
) -> OneModeFit:
    x = lattice.x
    size = DECAY + 1 if damped else DECAY
    mean = jnp.sum(weights**2 * y) / jnp.sum(weights**2)
    centred = weights * (y - mean)

    def wave(params: Array, shift: float) -> Array:
        """The weighted mode, with a sine for its cosine and `shift` added to its phase."""
        exponent = params[LOG_AMPLITUDE] - params[DECAY] * x if damped else params[LOG_AMPLITUDE]
        return weights * jnp.exp(exponent) * sine(2 * np.pi * params[FREQUENCY] * x + params[PHASE] + shift)

    def residuals(params: Array) -> Array:
        return weights * params[OFFSET] + wave(params, np.pi / 2) - centred

    def jacobian_columns(params: Array) -> list[Array]:
        """For all five parameters, even if the mode is steady."""
        cos = wave(params, np.pi / 2)
        sin = wave(params, 0)
        return [weights, -2 * np.pi * x * sin, cos, -sin, -x * cos]

    def linearize(params: Array) -> tuple[Array, Array]:
        lower = _gram_cholesky([*jacobian_columns(params)[:size], residuals(params)])
        return lower[-1, :-1], lower[:-1, :-1].T

    end = least_squares(
        residuals,
        _initial_guess(lattice, centred, weights, damped),
        linearize=linearize,
        steps=_MAX_DAMPED_STEPS if damped else _MAX_STEADY_STEPS,
        tol=_TOLERANCE / lattice.steps,
        damping=_FIRST_DAMPING,
        solver="cholesky",
    )
    r = residuals(end.params)
    columns = jacobian_columns(end.params)
    lower = _gram_cholesky([*columns[:size], *(weights[None] * lattice.polynomials), *columns[size:], r])
    inverse_factor = jax.scipy.linalg.solve_triangular(lower[:size, :size], jnp.eye(size), lower=True)
    further_gains = lower[-1, size:-1] ** 2
    return OneModeFit(
        params=end.params.at[OFFSET].add(mean),
        unit_covariance=inverse_factor.T @ inverse_factor,
        converged=end.converged,
        cost=end.cost,
        total=jnp.sum(centred**2),
        energy=jnp.sum(columns[LOG_AMPLITUDE] ** 2),
        peak_gains=_periodograms(lattice.envelopes, weights, r).max(axis=1),
        trend_gains=further_gains[: len(lattice.polynomials)],
        decay_gain=further_gains[len(lattice.polynomials) :].sum(),
        residuals=-r.astype(jnp.float32),
        ringing=(columns[LOG_AMPLITUDE] / jnp.where(weights > 0, weights, 1)).astype(jnp.float32),
    )


@functools.partial(jit_for_host, static=(3,), effort=2)
def fit_chunk(
    lattice: Lattice, y: Float[Array, "signals points"], weights: Float[Array, "*signals points"], damped: bool
) -> OneModeFit:
    """The fit of each signal. `weights` may be shared by all, and is 0 where there is no sample."""
    weights_axis = 0 if weights.ndim > 1 else None
    return jax.vmap(functools.partial(_fit_one_mode, lattice, damped=damped), (0, weights_axis))(y, weights)
