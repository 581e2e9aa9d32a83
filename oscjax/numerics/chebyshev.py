"""Chebyshev polynomials T_0 ... T_(count-1) on [-1, 1]: points and matrices in NumPy, and evaluation in JAX."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float
from numpy.polynomial import chebyshev
from numpy.typing import ArrayLike

from oscjax.core.arrays import AnyArray


def extrema(count: int) -> Float[np.ndarray, " count"]:
    """The extrema of T_(count-1), rising from -1 to 1."""
    return np.sin(np.pi / 2 * np.linspace(-1, 1, count))


def roots(count: int) -> Float[np.ndarray, " count"]:
    """The roots of T_count, rising. They leave out the ends, where an equation may be singular."""
    return np.sin(np.pi / 2 * (2 * np.arange(count) + 1 - count) / count)


def vandermonde(points: ArrayLike, count: int, order: int = 0) -> Float[np.ndarray, "points count"]:
    """The matrix from coefficients to the values of a derivative.

    A negative `order` gives the repeated integral from -1.

    >>> vandermonde([0.5], 3, order=1).tolist()
    [[0.0, 1.0, 2.0]]
    """
    identity = np.eye(count)
    series = chebyshev.chebder(identity, order) if order >= 0 else chebyshev.chebint(identity, -order, lbnd=-1)
    return chebyshev.chebvander(np.asarray(points, float), len(series) - 1) @ series


def interpolation(points: ArrayLike) -> Float[np.ndarray, "points points"]:
    """The matrix from values at `points` to the coefficients of the polynomial through them."""
    return np.linalg.inv(vandermonde(points, np.size(points)))


def basis(x: Float[jax.Array, "*points"], count: int) -> Float[jax.Array, "*points count"]:
    """Each polynomial at `x`. Unlike cos(k arccos x), it differentiates at the ends too."""
    terms = [jnp.ones_like(x), x]
    for k in range(2, count):  # T_(m+n) = 2 T_m T_n - T_(m-n), with m near n, keeps the chain of operations short.
        terms.append(2 * terms[k // 2] * terms[k - k // 2] - terms[k % 2])
    return jnp.stack(terms[:count], axis=-1)


def series(coefficients: Float[AnyArray, "terms ..."], x: AnyArray) -> AnyArray:
    """The sum of `coefficients[k]` T_k(x) over the first axis, by Clenshaw's recurrence, in JAX or NumPy.

    >>> float(series(jnp.array([1.0, 0.0, 1.0]), jnp.array(0.5)))
    0.5
    """
    one_above = 0 * x  # The recurrence's b_(k+1) and b_(k+2).
    two_above = one_above
    twice_x = 2 * x
    for k in range(len(coefficients) - 1, 0, -1):
        current = coefficients[k] + twice_x * one_above - two_above
        two_above = one_above
        one_above = current
    return coefficients[0] + x * one_above - two_above
