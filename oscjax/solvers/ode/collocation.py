"""One window's polynomials, as tables.

In a window of length h, each unknown's highest derivative is the polynomial through its values at K nodes, and the
lower derivatives are its integrals from the state at the window's start. A window's *data* is `[K + M, U]`: those
values, then rows 1 to M of the grid at the start. Every row of the grid, anywhere in the window, is linear in the data.
"""

import dataclasses
import functools
from typing import Any

import jax
import numpy as np
from numpy.polynomial import chebyshev, legendre

from oscjax.numerics.quadrature import gauss_legendre, radau_nodes

INSET = 1e-9  # Keeps Radau's last node off the window's end, where the equation may be singular or have a kink.


@dataclasses.dataclass(frozen=True, eq=False)
class Rule:
    """Tables for a window from 0 to 1.

    Attributes:
        count: K.
        points: `[2K + 2]`: the nodes, a check point before each node, then 0 and 1.
        series: `[M + 1, K + M, K + M]`: for each row of the grid, from data to Chebyshev coefficients.
        values: `[points, M + 1, K + M]`: from data to the grid at each point.
        powers: `[M + 1, K + M]`: the power of h that multiplies each column of those two tables.
        projection: `[K, K]`: from a function that is zero at the nodes, given at the check points, to the nodal values
            of the nearest polynomial of degree K - 1.
    """

    count: int
    points: np.ndarray
    series: np.ndarray
    values: np.ndarray
    powers: np.ndarray
    projection: np.ndarray

    def scales(self, h: Any) -> Any:
        """`[*h.shape, M + 1, K + M]`: h to each of `powers`."""
        return h[..., None, None] ** self.powers.reshape((1,) * h.ndim + self.powers.shape)

    def to_jets(self, h: Any) -> Any:
        """`values` for windows of length h, with h's shape first."""
        return self.scales(h)[..., None, :, :] * self.values[(None,) * h.ndim]

    def coefficients(self, orders: tuple[int, ...], h: Any, data: Any) -> Any:
        """`[windows, K + M, U]`: the Chebyshev coefficients of the unknowns."""
        rows = np.array(orders)
        scaled = self.scales(h)[:, rows].transpose(1, 0, 2) * data.transpose(2, 0, 1)[: len(orders)]
        return (scaled @ self.series[rows].transpose(0, 2, 1)).transpose(1, 2, 0)


jax.tree_util.register_static(Rule)


@functools.cache
def radau_rule(count: int, order: int) -> Rule:
    """Nodes for marching: the last is at the end, which damps stiff modes, and the end is accurate to order 2K - 1."""
    return _rule(np.minimum((radau_nodes(count) + 1) / 2, 1 - INSET), order)


@functools.cache
def gauss_rule(count: int, order: int) -> Rule:
    """Nodes for boundary-value problems, which favour neither direction."""
    return _rule((gauss_legendre(count)[0] + 1) / 2, order)


def _rule(nodes: np.ndarray, order: int) -> Rule:
    """The tables are worked out in extended precision, since their rounding would add up over many windows."""
    count, size = len(nodes), len(nodes) + order
    angles = np.arccos(1 - 2 * np.append(0, nodes))
    points = np.concatenate([nodes, (1 - np.cos((angles[1:] + angles[:-1]) / 2)) / 2, [0, 1]])
    basis = chebyshev.chebvander(2 * points.astype(np.longdouble) - 1, size - 1)
    inverse = np.linalg.inv(basis[:count, :count].astype(float))
    series, powers = np.zeros((order + 1, size, size), np.longdouble), np.zeros((order + 1, size))
    series[0, :count, :count] = inverse + inverse @ (np.eye(count) - basis[:count, :count] @ inverse)
    for row in range(1, order + 1):
        series[row] = chebyshev.chebint(series[row - 1], lbnd=-1, scl=0.5)[:size]
        series[row, 0, count + row - 1] = 1
        powers[row, : count + row - 1] = powers[row - 1, : count + row - 1] + 1
    values = (basis @ series).transpose(1, 0, 2).astype(float)
    values[-2, 1:] = np.eye(size)[count:]
    orthogonal = legendre.legvander(2 * points[:-2] - 1, 2 * count - 1)
    projection = orthogonal[:count, :count] @ np.linalg.inv(orthogonal)[:count, count:]
    return Rule(count, points, series.astype(float), values, powers, projection)
