"""A step from 0 to 1 is sampled at its start and at Radau's nodes. The samples lie along a last axis."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from oscjax.core.arrays import AnyArray
from oscjax.core.kernels import fused_max, fused_sum
from oscjax.numerics import chebyshev
from oscjax.numerics.quadrature import radau_nodes

NODES = 12  # An even number, so that the eigenvalues of the Runge-Kutta matrix come in complex pairs.
POINTS = np.append(0, (radau_nodes(NODES) + 1) / 2)
MIDDLE = NODES // 2

TO_SERIES = chebyshev.interpolation(2 * POINTS - 1)
TO_SLOPES = 2 * chebyshev.vandermonde(2 * POINTS - 1, len(POINTS), order=1) @ TO_SERIES

_DECAY_SPAN = 4  # The decay of a series is measured over so many degrees.


def transformed(matrix: Float[np.ndarray, "targets points"], values: jax.Array) -> jax.Array:
    """`matrix` times `values` along their last axis, as a loop that a kernel can hold."""
    table = matrix.T.reshape(*[1] * (values.ndim - 1), *matrix.T.shape)
    return fused_sum(values[..., None] * table, [values.ndim - 1])


def largest(values: jax.Array) -> jax.Array:
    """The largest magnitude along the last axis."""
    return fused_max(abs(values), [values.ndim - 1])


def series_of_change(samples: jax.Array) -> jax.Array:
    """The Chebyshev series of the change since the start, whose rounding errors are those of that change alone."""
    return transformed(TO_SERIES, samples - samples[..., :1])


def whole_series(samples: jax.Array) -> jax.Array:
    """The Chebyshev series through the samples."""
    return series_of_change(samples) + jnp.pad(samples[..., :1], [(0, 0)] * (samples.ndim - 1) + [(0, NODES)])


def values_at(first: AnyArray, series: jax.Array, fractions: AnyArray) -> jax.Array:
    """`first` plus the change that a `series_of_change` gives at these fractions. It is exactly `first` at 0."""
    by_term = jnp.moveaxis(series, -1, 0)
    if np.ndim(fractions):
        first = first[..., None]
        by_term = by_term[..., None]
    x = jnp.broadcast_to(2 * fractions - 1, np.broadcast_shapes(by_term.shape[1:], np.shape(fractions)))
    return first + (chebyshev.series(by_term, x) - chebyshev.series(by_term, -jnp.ones_like(by_term[0])))


def tail_and_decay(series: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The size of the last two terms, one of which symmetry may cancel, and its ratio to that of two earlier ones."""
    tail = abs(series[..., -1]) + abs(series[..., -2])
    earlier = abs(series[..., -1 - _DECAY_SPAN]) + abs(series[..., -2 - _DECAY_SPAN])
    return tail, jnp.where(tail < earlier, tail / earlier, 1)
