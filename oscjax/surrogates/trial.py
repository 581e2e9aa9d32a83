"""The trial solution in one window, which meets any given initial state exactly (as in Lagaris et al., 1998).

In a window of signed length h, at the fraction s of it, an unknown of order n is the Taylor polynomial of its state
plus hⁿ times the n-fold integral of a Legendre series in s. So the series is the unknown's highest derivative.

The trial solution is linear in its *coefficients*: the state, followed by `TERMS` numbers for each unknown's series.
A network supplies the series.
"""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int
from numpy.polynomial import Legendre, Polynomial

from oscjax.core.arrays import AnyArray, Scalar
from oscjax.equations.derivatives import d
from oscjax.numerics.quadrature import gauss_legendre

TERMS = 10  # More terms allow longer windows, but give a network more outputs to learn.
NODES = (gauss_legendre(TERMS)[0] + 1) / 2  # The fractions of a window at which the residual is taken.


def values(
    orders: tuple[int, ...],
    lengths: Float[jax.Array, " points"],
    fractions: Float[jax.Array, " points"],
    coefficients: Float[jax.Array, "coefficients points"],
) -> Float[jax.Array, "unknowns points"]:
    """The unknowns at points that each have their own window length, fraction of it, and coefficients."""
    unknowns = []
    for unknown, order in enumerate(orders):
        terms = _basis(order, fractions) * coefficients[_entries(orders, unknown)]
        total = terms[order:].sum(axis=0)
        for derivative in reversed(range(order)):  # Horner's rule in the length.
            total = total * lengths + terms[derivative]
        unknowns.append(total)
    return jnp.stack(unknowns)


def jet_matrices(
    orders: tuple[int, ...], length: Scalar, fractions: Float[AnyArray, " points"]
) -> Float[jax.Array, "points rows unknowns coefficients"]:
    """The linear maps from the coefficients to the jet at each of these fractions of one window."""
    fractions = jnp.asarray(fractions, jnp.result_type(length))
    size = sum(orders) + len(orders) * TERMS
    matrices = jnp.zeros((len(fractions), max(orders) + 1, len(orders), size), fractions.dtype)
    for unknown, order in enumerate(orders):
        length_powers = [*range(order), *[order] * TERMS]  # The power of h that multiplies each basis function.
        for derivative in range(order + 1):
            by_fraction = d(functools.partial(_basis, order), *["s"] * derivative)(fractions).T
            factors = jnp.stack([length ** max(power - derivative, 0) for power in length_powers])
            by_time = by_fraction * factors[None]
            matrices = matrices.at[:, order - derivative, unknown, _entries(orders, unknown)].set(by_time)
    return matrices


def _entries(orders: tuple[int, ...], unknown: int) -> Int[np.ndarray, " basis"]:
    """Where one unknown's state and series lie among the coefficients."""
    state = sum(orders[:unknown]) + np.arange(orders[unknown])
    series = sum(orders) + unknown * TERMS + np.arange(TERMS)
    return np.concatenate([state, series])


def _basis(order: int, s: Float[jax.Array, " points"]) -> Float[jax.Array, "basis points"]:
    """sᵏ/k! for each k below `order`, and then the Legendre polynomials integrated `order` times from s = 0."""
    powers = [jnp.ones_like(s)]
    for _ in range(order + TERMS - 1):
        powers.append(powers[-1] * (2 * s - 1))
    return jnp.matmul(_monomial_form(order).astype(s.dtype), jnp.stack(powers), precision="highest")


@functools.cache
def _monomial_form(order: int) -> Float[np.ndarray, "basis powers"]:
    """The coefficients of `_basis` on the powers of 2s - 1."""
    s = Polynomial([0.5, 0.5])
    taylor = [s**k / math.factorial(k) for k in range(order)]
    integrals = [Legendre.basis(k).integ(order, lbnd=-1) / 2**order for k in range(TERMS)]
    polynomials = taylor + [integral.convert(kind=Polynomial) for integral in integrals]
    return np.array([np.pad(one.coef, (0, order + TERMS - len(one.coef))) for one in polynomials])
