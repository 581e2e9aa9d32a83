"""Polynomial collocation on one interval, as tables (Ascher, Mattheij and Russell, Numerical Solution of Boundary Value
Problems for Ordinary Differential Equations, chapter 5).

An equation of higher order is not reduced to first order. On an interval of length h, each unknown's highest derivative
is the polynomial through its values at K nodes, and its lower derivatives are integrals of that from the state at the
interval's start. This is spectral integration (Greengard, 1991), which stays well conditioned as K grows.

An interval's *data* are those K nodal values, followed by the M rows of the jet at the start that hold the state, where
M is the highest order. The jet anywhere in the interval is linear in the data.

The axes in shapes are `nodes` (K), `rows` (M + 1), `data` (K + M) and `terms` (K + M Chebyshev coefficients).
"""

import dataclasses
import functools
from typing import TypeAlias

import jax
import numpy as np
from jaxtyping import Float
from numpy.polynomial import chebyshev, legendre

from oscjax.core.arrays import AnyArray
from oscjax.numerics.quadrature import gauss_legendre, radau_nodes

Data: TypeAlias = Float[AnyArray, "data unknowns"]

# The places of an interval's two ends among a rule's `points`.
START = -2
END = -1

_LAST_NODE_INSET = 1e-9  # Keeps Radau's last node off the end, where the equation may be singular or have a kink.


@dataclasses.dataclass(frozen=True, eq=False)
class Rule:
    """The tables of a collocation method on the interval from 0 to 1.

    Attributes:
        count: K, the number of nodes.
        points: The nodes, then a check point before each node, at which the defect is measured, then 0 and 1.
        series: For each row of the jet, the map from data to its Chebyshev coefficients.
        values: For each of `points`, the map from data to the jet there.
        powers: The power of h that multiplies each column of those two tables on an interval of length h.
        projection: From a function that is zero at the nodes, given at the check points, to the nodal values of the
            polynomial of degree K - 1 that is nearest to it in the L2 norm.
    """

    count: int
    points: Float[np.ndarray, " points"]
    series: Float[np.ndarray, "rows terms data"]
    values: Float[np.ndarray, "points rows data"]
    powers: Float[np.ndarray, "rows data"]
    projection: Float[np.ndarray, "nodes nodes"]

    @property
    def check_points(self) -> Float[np.ndarray, " nodes"]:
        """The points between the nodes at which the defect is measured."""
        return self.points[self.count : START]

    @property
    def to_check_points(self) -> Float[np.ndarray, "nodes nodes"]:
        """The matrix that interpolates from the nodes to the check points."""
        return self.values[self.count : START, 0, : self.count]

    def scales(self, h: Float[AnyArray, "*intervals"]) -> Float[AnyArray, "*intervals rows data"]:
        """h to each of `powers`."""
        return h[..., None, None] ** self.powers[(None,) * h.ndim]

    def to_jets(self, h: Float[AnyArray, "*intervals"]) -> Float[AnyArray, "*intervals points rows data"]:
        """`values` for intervals of length h."""
        return self.scales(h)[..., None, :, :] * self.values[(None,) * h.ndim]

    def coefficients(
        self, orders: tuple[int, ...], h: Float[AnyArray, " intervals"], data: Float[AnyArray, "intervals data _"]
    ) -> Float[AnyArray, "intervals terms unknowns"]:
        """The Chebyshev coefficients of the unknowns themselves. Columns of `data` beyond `orders` are left out."""
        own_rows = np.array(orders)  # An unknown is its highest derivative integrated `order` times.
        # The unknowns go first, so that each takes one matrix product for all intervals.
        scales = self.scales(h)[:, own_rows].transpose(1, 0, 2)
        scaled_data = scales * data.transpose(2, 0, 1)[: len(orders)]
        by_unknown = scaled_data @ self.series[own_rows].transpose(0, 2, 1)
        return by_unknown.transpose(1, 2, 0)


jax.tree_util.register_static(Rule)


@functools.cache
def radau_rule(count: int, order: int, reduced: bool = False) -> Rule:
    """Radau IIA collocation, for equations up to `order` (Hairer and Wanner II, section IV.5).

    The last node is at the end of the interval, which damps stiff modes. The end is accurate to order 2 count - 1.

    A `reduced` rule is that of the equivalent system of first order. It integrates each row of the jet through its
    nodal values alone, so at the nodes m integrations are the m-th power of one matrix, and every row has degree K.
    """
    nodes = (radau_nodes(count) + 1) / 2
    return _rule(np.minimum(nodes, 1 - _LAST_NODE_INSET), order, reduced)


@functools.cache
def gauss_rule(count: int, order: int) -> Rule:
    """Gauss collocation, which favours neither direction. The end is accurate to order 2 count."""
    nodes, _ = gauss_legendre(count)
    return _rule((nodes + 1) / 2, order)


def _rule(nodes: Float[np.ndarray, " nodes"], order: int, reduced: bool = False) -> Rule:
    """The tables are worked out in extended precision, since their rounding would add up over many intervals."""
    count = len(nodes)
    size = count + order
    points = np.concatenate([nodes, _check_points(nodes), [0, 1]])
    vandermonde = chebyshev.chebvander(2 * points.astype(np.longdouble) - 1, size - 1)

    series = np.zeros((order + 1, size, size), np.longdouble)
    powers = np.zeros((order + 1, size))
    series[0, :count, :count] = _refined_inverse(vandermonde[:count, :count])
    for row in range(1, order + 1):
        start_value = count + row - 1  # The entry of the data that is this row's constant of integration.
        integrand = series[row - 1]
        if reduced and row > 1:
            integrand = series[0, :, :count] @ (vandermonde[:count] @ integrand)
        series[row] = chebyshev.chebint(integrand, lbnd=-1, scl=0.5)[:size]
        series[row, 0, start_value] = 1
        powers[row, :start_value] = powers[row - 1, :start_value] + 1

    values = (vandermonde @ series).transpose(1, 0, 2).astype(float)
    values[START, 1:] = np.eye(size)[count:]  # The state at the start is exactly that of the data.
    return Rule(count, points, series.astype(float), values, powers, _projection(points[:START]))


def _check_points(nodes: Float[np.ndarray, " nodes"]) -> Float[np.ndarray, " nodes"]:
    """The point halfway in angle before each node, which is about where the defect peaks."""
    angles = np.arccos(1 - 2 * np.append(0, nodes))
    halfway = (angles[1:] + angles[:-1]) / 2
    return (1 - np.cos(halfway)) / 2


def _refined_inverse(matrix: Float[np.ndarray, "n n"]) -> Float[np.ndarray, "n n"]:
    """The inverse in extended precision, which LAPACK lacks: that in float64, after one Newton-Schulz step."""
    inverse = np.linalg.inv(matrix.astype(float))
    return inverse + inverse @ (np.eye(len(matrix)) - matrix @ inverse)


def _projection(points: Float[np.ndarray, " 2*nodes"]) -> Float[np.ndarray, "nodes nodes"]:
    """Interpolates at the nodes and check points, and keeps the lower half of the Legendre series."""
    count = len(points) // 2
    vandermonde = legendre.legvander(2 * points - 1, 2 * count - 1)
    return vandermonde[:count, :count] @ np.linalg.inv(vandermonde)[:count, count:]
