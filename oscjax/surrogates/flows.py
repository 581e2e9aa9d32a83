"""The trial solution in one window, which starts from any given state.

U is the number of unknowns, M the highest order and S the size of a state. In a window of signed length h, at the
fraction s, an unknown of order n is its state's Taylor polynomial plus hⁿ times the n-fold integral of a Legendre
series in s. A network gives the `TERMS` coefficients of each series. A *flow* is the state followed by the series.
"""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.polynomial import Legendre, Polynomial

from oscjax.equations.derivatives import d
from oscjax.numerics.quadrature import gauss_legendre

TERMS = 10
NODES = (gauss_legendre(TERMS)[0] + 1) / 2


def values(orders: tuple[int, ...], h: jax.Array, s: jax.Array, flows: jax.Array) -> jax.Array:
    """`[U, N]`: the unknowns of N flows, `[S + U * TERMS, N]`, each with its own `h` and `s`."""
    unknowns = []
    for index, order in enumerate(orders):
        own = flows[_entries(orders, index)]
        parts = _basis(order, s) * own
        total = parts[order:].sum(axis=0)
        for lower in reversed(range(order)):
            total = total * h + parts[lower]
        unknowns.append(total)
    return jnp.stack(unknowns)


def grids(orders: tuple[int, ...], h: Any, s: Any) -> jax.Array:
    """`[len(s), M + 1, U, S + U * TERMS]`: from a flow to its derivatives in time, as a `System` takes them."""
    s = jnp.asarray(s, jnp.result_type(h))
    table = jnp.zeros((len(s), max(orders) + 1, len(orders), sum(orders) + len(orders) * TERMS), s.dtype)
    for index, order in enumerate(orders):
        powers = np.minimum(np.arange(order + TERMS), order)
        for count in range(order + 1):
            slopes = d(functools.partial(_basis, order), *"s" * count)(s).T
            scales = jnp.stack([h ** max(power - count, 0) for power in powers.tolist()])
            table = table.at[:, order - count, index, _entries(orders, index)].set(slopes * scales[None])
    return table


def _entries(orders: tuple[int, ...], index: int) -> np.ndarray:
    """Where one unknown's state and series lie in a flow."""
    return np.r_[sum(orders[:index]) + np.arange(orders[index]), sum(orders) + index * TERMS + np.arange(TERMS)]


def _basis(order: int, s: jax.Array) -> jax.Array:
    """`[order + TERMS, len(s)]`: sᵏ/k! for each k below `order`, then the integrated Legendre polynomials."""
    powers = [jnp.ones_like(s)]
    for _ in range(order + TERMS - 1):
        powers.append(powers[-1] * (2 * s - 1))
    return jnp.matmul(_coefficients(order).astype(s.dtype), jnp.stack(powers), precision="highest")


@functools.cache
def _coefficients(order: int) -> np.ndarray:
    """`_basis` in powers of 2s - 1."""
    taylor = [Polynomial([0.5, 0.5]) ** k / math.factorial(k) for k in range(order)]
    series = [Legendre(row).integ(order, lbnd=-1).convert(kind=Polynomial) / 2**order for row in np.eye(TERMS)]
    return np.array([np.pad(part.coef, (0, order + TERMS - len(part.coef))) for part in taylor + series])
