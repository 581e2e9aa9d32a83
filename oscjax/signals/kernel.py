"""The compiled fit of one mode to many evenly sampled signals, with the statistics that say whether one is enough.

    y = c + exp(a - g x) cos(2π f x + φ), with x in records from t0

An FFT under each of a few envelopes gives the start, and Levenberg-Marquardt the optimum.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from oscjax.core.compiling import jit_for_host
from oscjax.networks.activations import sine
from oscjax.optimize.levenberg import least_squares

OVERSAMPLING = 3


class Lattice(NamedTuple):
    """What the signals share, padded to one of a few lengths.

    Attributes:
        x: `[n]`, the time of each place.
        steps: The places in one record.
        band: The lowest and highest frequency.
        decays: `[envelopes]`, the first being 0.
        envelopes: `[envelopes, n]`.
        polynomials: `[degree, n]`, the terms of a trend to test for.
    """

    x: Any
    steps: Any
    band: Any
    decays: Any
    envelopes: Any
    polynomials: Any


class Found(NamedTuple):
    """One signal's fit. The gains are falls in the sum of squares.

    Attributes:
        params: c, f, a, φ and, if damped, g.
        inverse: (JᵀJ)⁻¹.
        total: The sum of squares about the mean.
        energy: That of the mode.
        peaks: `[envelopes]`, the gain of the best further mode.
        extras: The gain of each term of the trend in turn and then, if not damped, that of a decay.
        correlation: That of each residual with the next.
        largest: The largest squared residual.
    """

    params: Any
    inverse: Any
    converged: Any
    cost: Any
    total: Any
    energy: Any
    peaks: Any
    extras: Any
    correlation: Any
    largest: Any


def _gains(lattice: Lattice, weights: jax.Array, residuals: jax.Array) -> jax.Array:
    """`[envelopes, bins]`: the plain periodogram, which is right away from 0 and the Nyquist frequency."""
    shaped = (lattice.envelopes * weights[None]).astype(jnp.float32)
    z = jnp.fft.rfft(shaped * residuals.astype(jnp.float32)[None], OVERSAMPLING * len(weights))
    return 2 * (z.real**2 + z.imag**2) / (jnp.sum(shaped**2, axis=1, keepdims=True) + 1e-30)


def _start(lattice: Lattice, y: jax.Array, weights: jax.Array, damped: bool) -> jax.Array:
    """The parameters at the highest peak, for weighted values `y` that hold no offset."""
    lattice = lattice if damped else lattice._replace(envelopes=lattice.envelopes[:1])
    gains, step = _gains(lattice, weights, y), lattice.steps / (OVERSAMPLING * len(y))
    grid = step * jnp.arange(gains.shape[1])
    inside = (grid > lattice.band[0] - step) & (grid < lattice.band[1] + step)
    allowed = jnp.where(inside[None], gains, 0).ravel()  # Two vectorised maxima are faster than one argmax.
    best = jnp.max(jnp.where(allowed == allowed.max(), jnp.arange(len(allowed), dtype=jnp.float32), 0))
    row, place = jnp.divmod(best.astype(int), len(grid))
    left, middle, right = jnp.log(gains[row, jnp.clip(place + jnp.arange(-1, 2), 0, len(grid) - 1)].astype(y.dtype))
    frequency = step * (place + jnp.clip((right - left) / (2 * (2 * middle - left - right)), -1, 1))
    decay, angle = lattice.decays[row], 2 * np.pi * frequency * lattice.x
    shaped = weights * jnp.exp(jnp.minimum(-decay * lattice.x, 300)) if damped else weights
    a, b = (2 * jnp.sum(shaped * y * sine(angle + shift)) / jnp.sum(shaped**2) for shift in (np.pi / 2, 0))
    return jnp.array([0, frequency, jnp.log(a * a + b * b) / 2, jnp.arctan2(-b, a), decay][: 4 + damped])


def _factor(columns: list[jax.Array]) -> jax.Array:
    """The Cholesky factor of the columns' products with each other."""
    rows = jnp.stack(columns)
    return jax.lax.linalg.cholesky(jnp.einsum("in,jn->ij", rows, rows), symmetrize_input=False)


def _fit(lattice: Lattice, y: jax.Array, weights: jax.Array, damped: bool) -> Found:
    x, size = lattice.x, 4 + damped
    mean = jnp.sum(weights**2 * y) / jnp.sum(weights**2)
    y = weights * (y - mean)

    def wave(p: jax.Array, shift: float) -> jax.Array:
        return weights * jnp.exp(p[2] - p[4] * x if damped else p[2]) * sine(2 * np.pi * p[1] * x + p[3] + shift)

    def residuals(p: jax.Array) -> jax.Array:
        return weights * p[0] + wave(p, np.pi / 2) - y

    def columns(p: jax.Array) -> list[jax.Array]:
        cos, sin = wave(p, np.pi / 2), wave(p, 0)
        return [weights, -2 * np.pi * x * sin, cos, -sin, -x * cos]

    def linearize(p: jax.Array) -> tuple[jax.Array, jax.Array]:
        lower = _factor([*columns(p)[:size], residuals(p)])
        return lower[-1, :-1], lower[:-1, :-1].T

    end = least_squares(
        residuals,
        _start(lattice, y, weights, damped),
        linearize=linearize,
        steps=16 if damped else 8,
        tol=1e-4 / lattice.steps,
        damping=1e-6,
        solver="cholesky",
    )
    r, own = residuals(end.params), columns(end.params)
    lower = _factor([*own[:size], *(weights[None] * lattice.polynomials), *own[size:], r])
    root = jax.scipy.linalg.solve_triangular(lower[:size, :size], jnp.eye(size), lower=True)
    return Found(
        params=end.params.at[0].add(mean),
        inverse=root.T @ root,
        converged=end.converged,
        cost=end.cost,
        total=jnp.sum(y * y),
        energy=jnp.sum(own[2] ** 2),
        peaks=_gains(lattice, weights, r).max(axis=1),
        extras=lower[-1, size:-1] ** 2,
        correlation=jnp.sum(r[1:] * r[:-1]) / end.cost,
        largest=jnp.max(r * r),
    )


@functools.partial(jit_for_host, static=(3,), effort=2)
def fit_many(lattice: Lattice, y: jax.Array, weights: jax.Array, damped: bool) -> Found:
    """The fits of `[signals, n]` values. `weights` has that shape or `[n]`, and is 0 where there is no sample."""
    return jax.vmap(functools.partial(_fit, lattice, damped=damped), (0, 0 if weights.ndim > 1 else None))(y, weights)
