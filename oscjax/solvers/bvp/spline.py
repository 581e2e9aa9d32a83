"""The piecewise polynomials among which collocation looks for a solution."""

from typing import NamedTuple, TypeAlias

import numpy as np
from jaxtyping import Float, Int

from oscjax.numerics import chebyshev
from oscjax.solvers.ode.collocation import START, Rule, gauss_rule

Edges: TypeAlias = Float[np.ndarray, " edges"]
SplineData: TypeAlias = Float[np.ndarray, "intervals entries unknowns"]
DataColumns: TypeAlias = Float[np.ndarray, "intervals entries unknowns columns"]

# Slices of an interval's points: the nodes and check points, and its own two ends.
SAMPLES = slice(START)
ENDS = slice(START, None)

# The nodes in an interval, by the most unknowns for which they are used. An interval's dense solve costs the cube of
# nodes times unknowns, so larger systems do better with more intervals of a lower degree.
_NODES_BY_UNKNOWNS = {4: 20, 12: 15}
_MIN_NODES = 10
_COARSE_SHARE = 0.8  # Of the nodes, while the mesh is sought. What the other nodes then change estimates the error.


class Spline(NamedTuple):
    """A polynomial for each unknown in each interval. They join up only once the collocation equations hold.

    Attributes:
        rule: The nodes and tables of every interval.
        edges: The mesh, rising.
        data: In each interval, the highest derivatives at the nodes, and then the state at the start.
    """

    rule: Rule
    edges: Edges
    data: SplineData

    @property
    def widths(self) -> Float[np.ndarray, " intervals"]:
        return np.diff(self.edges)

    def plus(self, change: SplineData) -> "Spline":
        """The sum of this spline and another on the same mesh, given by its data."""
        return self._replace(data=self.data + change)

    def jet_series(self, intervals: Int[np.ndarray, " chosen"]) -> Float[np.ndarray, "degrees chosen rows unknowns"]:
        """The Chebyshev coefficients of the jet in some intervals."""
        scaled_data = self.rule.scales(self.widths[intervals])[..., None] * self.data[intervals, None]
        return (self.rule.series @ scaled_data).transpose(2, 0, 1, 3)

    def jets_at(
        self, intervals: Int[np.ndarray, " chosen"], fractions: Float[np.ndarray, "chosen places"]
    ) -> Float[np.ndarray, "chosen places rows unknowns"]:
        """The jets at `fractions` of the way through each of some intervals."""
        return chebyshev.series(self.jet_series(intervals)[:, :, None], 2 * fractions[..., None, None] - 1)


def fine_rule(orders: tuple[int, ...]) -> Rule:
    """The rule of the solution that is returned."""
    return gauss_rule(_node_count(len(orders)), max(orders))


def coarse_rule(orders: tuple[int, ...]) -> Rule:
    """The rule with which the mesh is found."""
    return gauss_rule(round(_COARSE_SHARE * _node_count(len(orders))), max(orders))


def _node_count(unknowns: int) -> int:
    for most_unknowns, nodes in _NODES_BY_UNKNOWNS.items():
        if unknowns <= most_unknowns:
            return nodes
    return _MIN_NODES


def data_fractions(rule: Rule) -> Float[np.ndarray, " nodes+1"]:
    """The fractions of an interval at which its data are taken: the nodes, then the start."""
    return np.append(rule.points[: rule.count], 0)


def spline_from_jets(rule: Rule, edges: Edges, jets: Float[np.ndarray, "intervals nodes+1 rows unknowns"]) -> Spline:
    """The spline that has these jets at `data_fractions(rule)`."""
    highest_at_nodes = jets[:, :-1, 0]
    state_at_start = jets[:, -1, 1:]
    return Spline(rule, edges, np.concatenate([highest_at_nodes, state_at_start], axis=1))


def prolong(spline: Spline, rule: Rule, edges: Edges) -> Spline:
    """The same functions, with a rule of at least as many nodes, on a mesh that has at least the same edges."""
    parents = np.searchsorted(spline.edges, edges[:-1], side="right") - 1
    start_offsets = edges[:-1] - spline.edges[parents]
    offsets = start_offsets[:, None] + np.diff(edges)[:, None] * data_fractions(rule)
    jets = spline.jets_at(parents, offsets / spline.widths[parents, None])
    return spline_from_jets(rule, edges, jets)
