"""The nodes of Gauss's and Radau's quadrature on [-1, 1] (Hairer and Wanner II, section IV.5).

The arrays are cached, and so read-only.
"""

import functools

import numpy as np
from jaxtyping import Float
from numpy.polynomial import legendre


@functools.cache
def gauss_legendre(count: int) -> tuple[Float[np.ndarray, " count"], Float[np.ndarray, " count"]]:
    """The rising nodes and the weights of the rule that is exact up to degree 2 count - 1."""
    nodes, weights = legendre.leggauss(count)
    return _read_only(nodes), _read_only(weights)


@functools.cache
def radau_nodes(count: int) -> Float[np.ndarray, " count"]:
    """The rising nodes of the rule that ends at 1 and is exact up to degree 2 count - 2.

    They are the roots of P_count - P_(count-1), with P the Legendre polynomials.

    >>> radau_nodes(2).round(6).tolist()
    [-0.333333, 1.0]
    """
    polynomial = legendre.Legendre.basis(count) - legendre.Legendre.basis(count - 1)
    nodes = polynomial.roots().real
    nodes -= polynomial(nodes) / polynomial.deriv()(nodes)  # A Newton step polishes the companion matrix's roots.
    nodes[-1] = 1.0
    return _read_only(nodes)


def _read_only(array: np.ndarray) -> np.ndarray:
    array.flags.writeable = False
    return array
