"""A user's guess at the solution of an ODE, as the data of windows."""

import numpy as np
from numpy.polynomial import chebyshev as series

from oscjax.equations.guess import Guess
from oscjax.numerics import chebyshev


def jets_of(guess: Guess, orders: tuple[int, ...], edges: np.ndarray, fractions: np.ndarray) -> np.ndarray:
    """`[windows, fractions, M + 1, U]`: the derivatives of a polynomial through the guess in each window."""
    nodes, h = chebyshev.roots(max(orders) + 6), np.diff(edges)
    values = guess((edges[:-1, None] + h[:, None] * (nodes + 1) / 2).ravel()).reshape(len(h), len(nodes), -1)
    coefficients = np.einsum("kj,wju->kwu", chebyshev.interpolation(nodes), values)
    grids = np.zeros((len(h), len(fractions), max(orders) + 1, len(orders)))
    for unknown, order in enumerate(orders):
        for lower in range(order + 1):
            derivative = series.chebval(2 * fractions - 1, series.chebder(coefficients[..., unknown], lower))
            grids[:, :, order - lower, unknown] = derivative * (2 / h[:, None]) ** lower
    return grids


def jet_at(guess: Guess, orders: tuple[int, ...], start: float, domain: tuple[float, float]) -> np.ndarray:
    """The guess's derivatives at one point of the domain."""
    toward = domain[start < domain[1]]
    return jets_of(guess, orders, np.array([start, start + 1e-2 * (toward - start)]), np.zeros(1))[0, 0]
