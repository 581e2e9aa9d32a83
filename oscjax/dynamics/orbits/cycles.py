"""Closed piecewise polynomials, among which collocation looks for a periodic orbit.

The *phase* is the time over the period. A cycle keeps its intervals' shares of the period, not its edges: the jumps of
a relaxation oscillator are so brief that differences of edges would lose half of their digits.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from jaxtyping import Float, Int

from oscjax.core.accuracy import error_scales
from oscjax.equations.analysis.system import state_indices
from oscjax.numerics import chebyshev
from oscjax.solvers import Rule, radau_rule

Data: TypeAlias = Float[np.ndarray, "intervals entries unknowns"]
Jets: TypeAlias = Float[np.ndarray, "intervals points rows unknowns"]
Phases: TypeAlias = Float[np.ndarray, "*places"]
PerUnknown: TypeAlias = Float[np.ndarray, " unknowns"]

# The places of an interval's two ends among a cycle's `points`, which begin with the nodes.
START = -2
END = -1
NO_EVENT = -1
MIN_INTERVALS = 4  # With fewer, an edge's two neighbours would be too closely related to tell a change of shape.

# The nodes of the rule with which a cycle is found, and of that with which it is checked. An interval's dense solve
# costs the cube of nodes times unknowns, so larger systems do better with more intervals of a lower degree.
_NODES_BY_UNKNOWNS = {2: (14, 18), 6: (11, 14)}  # By the most unknowns for which they are used.
_NODES_FOR_MANY = (8, 11)

_MIN_SWING = 1e-4  # Of an unknown's magnitude. A smaller variation is too near to rounding to be a scale for errors.
_PEAK_SAMPLES = 33  # In each interval: about two for each term of its series.
_PEAK_NEWTON_STEPS = 3


def rules_for(orders: tuple[int, ...]) -> tuple[Rule, Rule]:
    """The coarse and the fine rule. Radau's nodes damp the stiff modes that Gauss's would carry round the cycle."""
    fitting = (nodes for most, nodes in _NODES_BY_UNKNOWNS.items() if len(orders) <= most)
    coarse, fine = next(fitting, _NODES_FOR_MANY)
    return radau_rule(coarse, max(orders)), radau_rule(fine, max(orders))


@dataclasses.dataclass(frozen=True, kw_only=True)
class Cycle:
    """A polynomial for each unknown in each interval of one period. They join up once the collocation equations hold.

    Attributes:
        rule: The nodes and tables of every interval.
        orders: The order of each unknown's highest derivative.
        period: Its length in time.
        parameter: The value of the parameter that is varied, if one is.
        offset: The phase of the first edge.
        shares: Each interval's share of the period.
        data: In each interval, the highest derivatives at the nodes, and then the state at the start.
        modes: Those in which each interval holds the equation's switches, or NaN where they are free.
        events: For the edge at each interval's start, the switch whose event it is, or `NO_EVENT`.
    """

    rule: Rule
    orders: tuple[int, ...]
    period: float
    parameter: float
    offset: float
    shares: Float[np.ndarray, " intervals"]
    data: Data
    modes: Float[np.ndarray, "intervals switches"]
    events: Int[np.ndarray, " intervals"]

    def replace(self, **changes: Any) -> "Cycle":
        return dataclasses.replace(self, **changes)

    @functools.cached_property
    def phases(self) -> Float[np.ndarray, " edges+1"]:
        """Those of the edges. The last is the first again, a period later."""
        return self.offset + np.append(0, self.shares.cumsum())

    @property
    def widths(self) -> Float[np.ndarray, " intervals"]:
        return self.period * self.shares

    @functools.cached_property
    def to_jets(self) -> Float[np.ndarray, "intervals points rows entries"]:
        """The linear map from an unknown's data to its jets at the nodes, the start and the end."""
        return self.rule.scales(self.widths)[:, None] * _own_points(self.rule)[1]

    @property
    def fractions(self) -> Float[np.ndarray, " points"]:
        """How far through an interval each of those points is."""
        return _own_points(self.rule)[0]

    @functools.cached_property
    def jets(self) -> Jets:
        return apply(self.to_jets, self.data)

    @functools.cached_property
    def jets_by_width(self) -> Jets:
        """The jets' derivative by the logarithm of their interval's width, with the data held."""
        return apply(self.to_jets * self.rule.powers, self.data)

    def values_of(self, jets: Float[np.ndarray, "... rows unknowns"]) -> Float[np.ndarray, "... unknowns"]:
        """The unknowns themselves."""
        return jets[..., self.orders, np.arange(len(self.orders))]

    def states_of(self, jets: Float[np.ndarray, "... rows unknowns"]) -> Float[np.ndarray, "... state"]:
        rows, unknowns = state_indices(self.orders)
        return jets[..., rows, unknowns]

    def velocities_of(self, jets: Float[np.ndarray, "... rows unknowns"]) -> Float[np.ndarray, "... state"]:
        """The state's derivative."""
        rows, unknowns = state_indices(self.orders)
        return jets[..., rows - 1, unknowns]

    @functools.cached_property
    def magnitudes(self) -> PerUnknown:
        """Each unknown's largest magnitude at the points."""
        return abs(self.values_of(self.jets)).max(axis=(0, 1))

    @functools.cached_property
    def swings(self) -> Float[np.ndarray, "rows unknowns"]:
        """Half of the range of each entry of the jet at the points."""
        return np.ptp(self.jets, axis=(0, 1)) / 2

    @functools.cached_property
    def sizes(self) -> Float[np.ndarray, "rows unknowns"]:
        """The swings, with a positive stand-in for that of a constant: the scales of errors and of corrections."""
        derivatives = np.array(self.orders) - np.arange(max(self.orders) + 1)[:, None]
        least = _MIN_SWING * error_scales(self.magnitudes) * (2 * np.pi / self.period) ** derivatives
        return np.maximum(self.swings, least)

    @functools.cached_property
    def series(self) -> Float[np.ndarray, "intervals terms rows unknowns"]:
        """The Chebyshev coefficients of the jet."""
        scaled_data = self.rule.scales(self.widths)[..., None] * self.data[:, None]
        return (self.rule.series @ scaled_data).swapaxes(1, 2)

    def jets_in(
        self, intervals: Int[np.ndarray, " chosen"], fractions: Float[np.ndarray, "chosen places"]
    ) -> Float[np.ndarray, "chosen places rows unknowns"]:
        """The jets at `fractions` of the way through each of some intervals."""
        series = self.series[intervals]
        chosen, terms, *jet_shape = series.shape
        flat = _polynomials(2 * fractions - 1, terms) @ series.reshape(chosen, terms, -1)
        return flat.reshape(*fractions.shape, *jet_shape)

    def locate(self, phases: Phases) -> tuple[Int[np.ndarray, "*places"], Phases]:
        """The interval of each phase in any period, and the fraction of the way through it."""
        wrapped = self.offset + (phases - self.offset) % 1
        intervals = np.searchsorted(self.phases[1:-1], wrapped, side="right")
        return intervals, (wrapped - self.phases[intervals]) / self.shares[intervals]

    def jets_at(self, phases: Phases) -> Float[np.ndarray, "*places rows unknowns"]:
        intervals, fractions = self.locate(np.ravel(phases))
        return self.jets_in(intervals, fractions[:, None]).reshape(np.shape(phases) + self.sizes.shape)

    def with_rule(self, rule: Rule) -> "Cycle":
        """The same functions on the same mesh, interpolated at other nodes."""
        return self.replace(rule=rule, data=converted(self.data, self.rule, rule))

    def pieces(self, parents: Int[np.ndarray, " pieces"], starts: Phases, ends: Phases) -> "Cycle":
        """The same functions on a finer mesh, whose intervals lie between these fractions of their `parents`."""
        fractions = starts[:, None] + (ends - starts)[:, None] * self.fractions[:END]
        return self.replace(
            offset=self.phases[parents[0]] + starts[0] * self.shares[parents[0]],
            shares=(ends - starts) * self.shares[parents],
            data=data_of(self.jets_in(parents, fractions)),
            modes=self.modes[parents],
            events=np.where(starts == 0, self.events[parents], NO_EVENT),
        )

    def split(self, parts: Int[np.ndarray, " intervals"] | int) -> "Cycle":
        """The same with each interval cut into that many equal parts."""
        counts = np.broadcast_to(parts, self.shares.shape)
        parents = np.repeat(np.arange(len(counts)), counts)
        ranks = np.arange(len(parents)) - (counts.cumsum() - counts)[parents]
        return self.pieces(parents, ranks / counts[parents], (ranks + 1) / counts[parents])

    def on_mesh(self, phases: Float[np.ndarray, " edges+1"]) -> "Cycle":
        """The interpolant on another mesh, with its switches free."""
        return sampled_cycle(self.jets_at, phases, self.orders, self.period, self.parameter, self.modes.shape[1])

    def released(self) -> "Cycle":
        """The same with its switches free."""
        return self.replace(modes=np.full_like(self.modes, np.nan), events=np.full_like(self.events, NO_EVENT))

    def peaks(self, sign: float = 1.0) -> tuple[PerUnknown, PerUnknown]:
        """Each unknown's largest value and the phase at which it has it; for a `sign` of -1, its least.

        In every interval, the best of some samples is improved by Newton's method on the derivative.
        """
        series = sign * self.values_of(self.series).swapaxes(1, 2)  # The axes are intervals, unknowns and terms.
        terms = series.shape[-1]
        samples, at_samples, differentiation = _peak_tables(terms)
        slopes = series @ differentiation
        curvatures = slopes @ differentiation
        x = samples[(series @ at_samples).argmax(axis=2)]
        for _ in range(_PEAK_NEWTON_STEPS):
            polynomials = _polynomials(x, terms)
            slope = (slopes * polynomials).sum(axis=2)
            curvature = (curvatures * polynomials).sum(axis=2)
            step = np.where(curvature < 0, -slope / curvature, 0)
            x = np.clip(x + step, -1, 1)

        values = (series * _polynomials(x, terms)).sum(axis=2)
        best = values.argmax(axis=0)
        unknowns = np.arange(len(best))
        extremes = sign * values[best, unknowns] + 0.0  # The sum turns a negative zero into zero.
        return extremes, self.phases[best] + self.shares[best] * (x[best, unknowns] + 1) / 2


def sampled_cycle(
    jets_at: Callable[[Phases], np.ndarray],
    phases: Float[np.ndarray, " edges+1"],
    orders: tuple[int, ...],
    period: float,
    parameter: float,
    switches: int,
) -> Cycle:
    """The cycle with the coarse rule on this mesh that interpolates a function of the phase. Its switches are free."""
    rule, _ = rules_for(orders)
    shares = np.diff(phases)
    return Cycle(
        rule=rule,
        orders=orders,
        period=float(period),
        parameter=parameter,
        offset=float(phases[0]),
        shares=shares,
        data=data_of(jets_at(phases[:-1, None] + shares[:, None] * _own_points(rule)[0][:END])),
        modes=np.full((len(shares), switches), np.nan),
        events=np.full(len(shares), NO_EVENT),
    )


def data_of(jets: Float[np.ndarray, "intervals nodes+1 rows unknowns"]) -> Data:
    """The data of the polynomials that have these jets at the nodes and then at the start."""
    return np.concatenate([jets[:, :-1, 0], jets[:, -1, 1:]], axis=1)


def converted(data: Data, source: Rule, target: Rule) -> Data:
    """Data for the rule `source`, as data for `target`."""
    return np.concatenate([_between_nodes(source, target) @ data[:, : source.count], data[:, source.count :]], axis=1)


def apply(
    to_jets: Float[np.ndarray, "intervals ... entries"], data: Float[np.ndarray, "intervals entries ..."]
) -> Float[np.ndarray, "intervals ..."]:
    """Contracts the entries, as one matrix product for each interval."""
    intervals, entries = data.shape[:2]
    product = to_jets.reshape(intervals, -1, entries) @ data.reshape(intervals, entries, -1)
    return product.reshape(to_jets.shape[:-1] + data.shape[2:])


def _polynomials(x: np.ndarray, count: int) -> Float[np.ndarray, "... count"]:
    """The first Chebyshev polynomials, in three array operations, where a recurrence would take dozens."""
    return np.cos(np.arccos(np.clip(x, -1, 1))[..., None] * np.arange(count))


@functools.cache
def _own_points(rule: Rule) -> tuple[Float[np.ndarray, " points"], Float[np.ndarray, "points rows entries"]]:
    """A rule's `points` and `values` without its check points."""
    kept = [*range(rule.count), START, END]
    return rule.points[kept], rule.values[kept]


@functools.cache
def _between_nodes(source: Rule, target: Rule) -> Float[np.ndarray, "target source"]:
    at_target = chebyshev.vandermonde(2 * target.points[: target.count] - 1, source.count)
    return at_target @ source.series[0, : source.count, : source.count]


@functools.cache
def _peak_tables(terms: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Samples of an interval, and the matrices from a row of coefficients to its values there and to its derivative."""
    samples = chebyshev.extrema(_PEAK_SAMPLES)
    differentiation = np.pad(np.polynomial.chebyshev.chebder(np.eye(terms)), ((0, 1), (0, 0)))
    return samples, chebyshev.vandermonde(samples, terms).T, differentiation.T
