"""The numbers of Gauss collocation, in the form of `ode.collocation`, with check points of Lobatto's rule."""

import functools
import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from numpy.polynomial import legendre

from oscjax.numerics import chebyshev
from oscjax.solvers.ode.collocation import END, Rule, gauss_rule

NODES = 16
# Lobatto's nine points lie about halfway between Gauss's sixteen, where the defect peaks. They include both ends.
CHECKS = 9
_HARMLESS_DEGREES = 5  # So many Legendre polynomials, from degree NODES on, are taken to leave no error at the end.


class Tables(NamedTuple):
    """For a step from 0 to 1. The first six map data to each row of the jet, without the powers of the step size.

    Attributes:
        to_nodes: Gives the jet at the nodes.
        to_checks: At the check points.
        to_samples: At the rising `samples`, among which no pulse may hide.
        to_end: At the end.
        to_series: Gives its Chebyshev coefficients.
        among_checks: Lobatto IIIA collocation: from data at the check points to the jet there.
        lasting: From the defects to the part of them whose effect may outlast the step, times Lobatto's weights.
    """

    to_nodes: Float[np.ndarray, "rows nodes data"]
    to_checks: Float[np.ndarray, "rows checks data"]
    to_samples: Float[np.ndarray, "rows samples data"]
    to_end: Float[np.ndarray, "rows 1 data"]
    to_series: Float[np.ndarray, "rows terms data"]
    among_checks: Float[np.ndarray, "rows checks checks+rows-1"]
    lasting: Float[np.ndarray, "checks checks"]
    nodes: Float[np.ndarray, " nodes"]
    checks: Float[np.ndarray, " checks"]
    samples: Float[np.ndarray, " samples"]


def rule_of(order: int) -> Rule:
    """The collocation rule for equations up to `order`."""
    return gauss_rule(NODES, order)


@functools.cache
def tables_of(order: int) -> Tables:
    """The tables for equations up to `order`."""
    rule = rule_of(order)
    values = rule.values.transpose(1, 0, 2)
    checks, weights = _lobatto(CHECKS)
    rising = np.argsort(rule.points)
    return Tables(
        to_nodes=values[:, :NODES],
        to_checks=chebyshev.vandermonde(checks, NODES + order) @ rule.series,
        to_samples=values[:, rising],
        to_end=values[:, END:],
        to_series=rule.series,
        among_checks=_among(checks, order),
        lasting=weights[:, None] / 2 * _without_harmless_part(checks),
        nodes=rule.points[:NODES],
        checks=(checks + 1) / 2,
        samples=rule.points[rising],
    )


def _lobatto(count: int) -> tuple[Float[np.ndarray, " count"], Float[np.ndarray, " count"]]:
    """The points and weights of Lobatto's quadrature on [-1, 1]."""
    polynomial = legendre.Legendre.basis(count - 1)
    points = np.concatenate([[-1], polynomial.deriv().roots().real, [1]])
    return points, 2 / (count * (count - 1) * polynomial(points) ** 2)


def _among(points: Float[np.ndarray, " points"], order: int) -> Float[np.ndarray, "rows points data"]:
    """Collocation at these points of [-1, 1]."""
    count = len(points)
    table = np.zeros((order + 1, count, count + order))
    for row in range(order + 1):
        table[row, :, :count] = chebyshev.vandermonde(points, count, -row) @ chebyshev.interpolation(points) / 2**row
        for power in range(row):
            table[row, :, count + row - 1 - power] = ((points + 1) / 2) ** power / math.factorial(power)
    return table


def _without_harmless_part(points: Float[np.ndarray, " points"]) -> Float[np.ndarray, "points points"]:
    """Projects out the leading terms of a resolved defect. They are orthogonal to every polynomial of lower degree."""
    harmless = legendre.legvander(points, NODES + _HARMLESS_DEGREES - 1)[:, NODES:]
    return np.eye(len(points)) - harmless @ np.linalg.pinv(harmless)
