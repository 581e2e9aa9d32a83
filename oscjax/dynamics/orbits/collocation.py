"""The collocation equations of a cycle on a moving mesh, and their Jacobian.

As in `solvers.bvp`, the equation holds at every node and the state is continuous at every edge, and the values at the
nodes are condensed away interval by interval. But here the period, a parameter and the phase of every edge are unknowns
too, and each edge has one more equation:

- At a switch of the equation, it is that the event function is zero.
- At any other edge, it is that a correction is orthogonal to a slide of that edge along the orbit. So the mesh moves
  with the orbit's features, much as in multiple shooting between Poincaré sections (Guckenheimer and Meloon, 2000), and
  the jump of a relaxation oscillator stays in its narrow intervals. Springs between neighbouring edges decide where the
  orbit is too slow to. For an autonomous equation, the sum of these conditions is the usual phase condition.

The *condensed* unknowns are the changes of each edge's state and phase, then of the period's logarithm, then of the
parameter. An interval depends on these *columns*: its first state, the phases of its two edges, and those last two.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np
from jaxtyping import Complex, Float, Int
from scipy.linalg import lapack

from oscjax.core.arrays import EPS, TINY
from oscjax.dynamics.orbits.cycles import END, NO_EVENT, START, Cycle, Data, apply
from oscjax.dynamics.orbits.problem import CycleProblem
from oscjax.dynamics.systems import Linearization
from oscjax.equations.analysis.system import state_indices
from oscjax.solvers import SparseBlock, factor_sparse

Condensed: TypeAlias = Float[np.ndarray, " condensed"]

# The last columns of an interval, and the last two condensed unknowns.
_OWN_EDGE = -4
_NEXT_EDGE = -3
STRETCH = -2
PARAMETER = -1

_SPRING = 0.25  # On an even mesh over a circle, stretching an interval then costs about as much as not sliding.
_DRIVEN_ANCHORING = 150.0  # Four times the squared speed on a circle: a driven mesh follows only fast features.
_MAX_DENSE_SIZE = 160  # Up to here, LAPACK is quicker than building a sparse matrix.
_ANCHORED_RCOND = 1e-12


class Change(NamedTuple):
    """A change of a cycle, such as Newton's correction or a tangent."""

    data: Data
    condensed: Condensed

    def times(self, factor: float) -> "Change":
        return Change(factor * self.data, factor * self.condensed)

    @property
    def slides(self) -> Float[np.ndarray, " edges"]:
        """The changes of the edges' phases."""
        return self.condensed[:STRETCH].reshape(len(self.data), -1)[:, -1]

    @property
    def share_changes(self) -> Float[np.ndarray, " intervals"]:
        return following(self.slides) - self.slides


class Anchor(NamedTuple):
    """The values that some entries of the state must have at the first edge, which pick one of a family of cycles."""

    entries: Int[np.ndarray, " chosen"]
    values: Float[np.ndarray, " chosen"]


class Constraint(NamedTuple):
    """What makes the solution unique.

    Attributes:
        normal: Corrections are orthogonal to this. None holds the parameter.
        parameter_scale: A typical change of the parameter.
        anchor: For a conservative system. The equations are then one too many, and are solved in least squares.
        is_pinned: For a driven equation, whether the edges keep their phases, but for those at events.
    """

    normal: Condensed | None = None
    parameter_scale: float = 1.0
    anchor: Anchor | None = None
    is_pinned: bool = False


class Residuals(NamedTuple):
    """A value for each equation: at the nodes; the jump at each interval's end; and the event at its start."""

    nodes: Float[np.ndarray, "intervals nodes unknowns"]
    jumps: Float[np.ndarray, "intervals state"]
    events: Float[np.ndarray, " intervals"]


@dataclasses.dataclass(frozen=True)
class Evaluation:
    """A problem's equations along one cycle."""

    problem: CycleProblem
    cycle: Cycle

    @functools.cached_property
    def equation(self) -> Linearization:
        """At each interval's nodes, and last at its start."""
        cycle = self.cycle
        times = cycle.period * (cycle.phases[:-1, None] + cycle.shares[:, None] * cycle.fractions[:END])
        return self.problem.model.at(cycle.parameter).linearize(times, cycle.jets[:, :END], cycle.modes[:, None])

    @functools.cached_property
    def residuals(self) -> Residuals:
        cycle = self.cycle
        values = self.equation.values
        jumps = cycle.states_of(cycle.jets[:, END] - following(cycle.jets[:, START]))
        return Residuals(values.residual[:, :-1], jumps, self.of_events(values.event_values))

    @functools.cached_property
    def roundoff(self) -> Residuals:
        """A bound on the residuals' rounding errors."""
        jet_sizes = abs(self.cycle.jets).max(axis=1)
        values = self.equation.values
        from_jets = (abs(self.equation.residuals.by_jet) * jet_sizes[:, None, None]).sum(axis=(3, 4))
        return Residuals(
            nodes=EPS * (values.roundoff + from_jets)[:, :-1],
            jumps=EPS * self.cycle.states_of(jet_sizes + following(jet_sizes)),
            events=EPS * self.of_events(values.event_roundoff),
        )

    def of_events(self, array: Float[np.ndarray, "intervals samples switches ..."]) -> Float[np.ndarray, "edges ..."]:
        """The part for each edge's own event, or zero where it has none."""
        picked = np.zeros((len(array), *array.shape[3:]))
        edges = np.flatnonzero(self.cycle.events != NO_EVENT)
        picked[edges] = array[edges, -1, self.cycle.events[edges]]
        return picked

    @functools.cached_property
    def exponents(self) -> Complex[np.ndarray, "intervals 3 state"]:
        """The rates of the modes with frozen coefficients at three nodes of each interval, times its width."""
        nodes = self.cycle.rule.count
        by_jet = self.equation.residuals.by_jet[:, [0, nodes // 2, nodes - 1]]
        rates = np.linalg.eigvals(self.problem.model.state_matrices(by_jet))
        return rates * self.cycle.widths[:, None, None]

    @functools.cached_property
    def intervals(self) -> "Intervals":
        """Raises `np.linalg.LinAlgError` if the equations of one interval are singular."""
        return _linearized_intervals(self)

    def local_corrections(self, residuals: Residuals) -> tuple[np.ndarray, Float[np.ndarray, "intervals state"]]:
        """The changes at the nodes that cancel the residuals there from fixed first states, and the jumps then left."""
        count, nodes, unknowns = residuals.nodes.shape
        at_nodes = -(self.intervals.inverses @ residuals.nodes.reshape(count, -1, 1)).reshape(count, nodes, unknowns)
        return at_nodes, residuals.jumps + self.cycle.states_of(self.cycle.to_jets[:, END, :, :nodes] @ at_nodes)


class Intervals(NamedTuple):
    """Each interval's linearised equations, solved by themselves. Here `nodal` stands for nodes times unknowns.

    Attributes:
        inverses: Of the Jacobian of the residuals at the nodes by the values there.
        responses: The change of the data that keeps those residuals as they are, for a unit change of each column.
        end_states: The change of the state at the interval's end that comes with it.
    """

    inverses: Float[np.ndarray, "intervals nodal nodal"]
    responses: Float[np.ndarray, "intervals entries unknowns columns"]
    end_states: Float[np.ndarray, "intervals state columns"]


def _linearized_intervals(at: Evaluation) -> Intervals:
    cycle = at.cycle
    count, entries, unknowns = cycle.data.shape
    nodes = cycle.rule.count
    by_jet, by_time, by_parameter = (slopes[:, :nodes] for slopes in at.equation.residuals)
    by_data = cycle.to_jets[:, :nodes, None].swapaxes(3, 4) @ by_jet  # The chain rule, through the jets.
    blocks = by_data.reshape(count, nodes * unknowns, entries, unknowns)

    row_scales = (abs(by_jet) * cycle.sizes).sum(axis=(3, 4)).reshape(count, -1, 1)
    inverses = np.linalg.inv(blocks[:, :, :nodes].reshape(count, nodes * unknowns, -1) / row_scales)
    inverses /= row_scales.swapaxes(1, 2)

    width_changes, start_changes = _edge_motions(cycle)
    by_width = (by_jet * cycle.jets_by_width[:, :nodes, None]).sum(axis=(3, 4))
    by_width += by_time * (cycle.widths[:, None] * cycle.fractions[:nodes])[..., None]
    by_last = by_width.reshape(count, -1, 1) * width_changes + by_time.reshape(count, -1, 1) * start_changes
    by_last[:, :, PARAMETER] = by_parameter.reshape(count, -1)

    rows, columns = state_indices(cycle.orders)
    state_entries = nodes + rows - 1
    forces = np.concatenate([blocks[:, :, state_entries, columns], by_last], axis=2)
    responses = np.zeros((count, entries, unknowns, forces.shape[-1]))
    responses[:, :nodes] = -(inverses @ forces).reshape(count, nodes, unknowns, -1)
    responses[:, state_entries, columns, np.arange(len(rows))] = 1

    end_states = apply(cycle.to_jets[:, END], responses)[:, rows, columns]
    end_states[:, :, _OWN_EDGE:] += cycle.states_of(cycle.jets_by_width[:, END])[..., None] * width_changes
    if not np.isfinite(end_states).all():
        raise np.linalg.LinAlgError("The equations of an interval are singular.")
    return Intervals(inverses, responses, end_states)


def _edge_motions(cycle: Cycle) -> Float[np.ndarray, "2 intervals 1 4"]:
    """The derivatives of the logarithm of each interval's width, and of its starting time, by the last four columns."""
    motions = np.zeros((2, len(cycle.shares), 4))
    width, start = motions
    width[:, _OWN_EDGE] = -1 / cycle.shares
    width[:, _NEXT_EDGE] = 1 / cycle.shares
    width[:, STRETCH] = 1
    start[:, _OWN_EDGE] = cycle.period
    start[:, STRETCH] = cycle.period * cycle.phases[:-1]
    return motions[:, :, None]


@dataclasses.dataclass(frozen=True)
class Jacobian:
    """The collocation equations with a constraint, linearised at `at` and factored.

    `solve` takes a value for each edge's equations, for the period's, for the constraint, and for any anchor.
    """

    at: Evaluation
    constraint: Constraint
    solve: Callable[[np.ndarray], Condensed]

    def correction(self, trial: Evaluation) -> Change:
        """The change that cancels the residuals of a cycle on a like mesh, to first order."""
        anchor = self.constraint.anchor
        first_state = trial.cycle.states_of(trial.cycle.jets[0, START])
        misses = [] if anchor is None else first_state[anchor.entries] - anchor.values
        return self.cancelling(trial.residuals, np.append([0.0, 0.0], misses))

    def tangent(self) -> Change:
        """The change that keeps the equations solved, and whose product with the constraint's normal is 1."""
        unchanged = Residuals(*map(np.zeros_like, self.at.residuals))
        return self.cancelling(unchanged, np.array([0.0, -1.0]))

    def rounding_response(self, seed: int) -> Change:
        """The effect of rounding errors of random sign: statistical condition estimation (Kenney and Laub, 1994)."""
        errors = Residuals(*(bound * _random_signs(bound.shape, seed) for bound in self.at.roundoff))
        anchor = self.constraint.anchor
        return self.cancelling(errors, np.zeros(2 if anchor is None else 2 + len(anchor.entries)))

    def cancelling(self, residuals: Residuals, last_residuals: np.ndarray) -> Change:
        """The change that cancels `residuals`, and those of the equations that follow the edges'."""
        intervals = self.at.intervals
        at_nodes, jumps = self.at.local_corrections(residuals)
        condensed = self.solve(-np.append(np.column_stack([jumps, residuals.events]), last_residuals))

        own_columns = condensed[_column_indices(*jumps.shape)]
        data = (intervals.responses @ own_columns[:, None, :, None])[..., 0]
        data[:, : at_nodes.shape[1]] += at_nodes
        return Change(data, condensed)


def jacobian_of(at: Evaluation, constraint: Constraint) -> Jacobian:
    """Linearises and factors. Raises `np.linalg.LinAlgError` if the equations are singular."""
    cycle = at.cycle
    count, state_size = at.residuals.jumps.shape
    columns = _column_indices(count, state_size)
    own = columns[:, :_NEXT_EDGE]  # Each edge's unknowns, and so the rows of its equations.
    size = own.size + 2
    # A cycle that is far too small, such as one that has not yet felt a narrow pulse, is no scale for its correction.
    _, jumps = at.local_corrections(at.residuals)
    sizes = np.fmax(cycle.states_of(cycle.sizes), abs(jumps).max(axis=0))

    blocks = [
        SparseBlock(own[:, :-1, None], columns[:, None], at.intervals.end_states),
        SparseBlock(own[:, :-1], following(own[:, :-1]), -1.0),
        *_edge_conditions(at, columns, sizes, constraint),
        _period_condition(at, size),
    ]
    if constraint.normal is None:
        blocks.append(SparseBlock(np.array(size - 1), np.array(size - 1), 1.0))
    else:
        blocks.append(SparseBlock(np.array(size - 1), np.arange(size), constraint.normal))
    anchored = np.zeros(0, int) if constraint.anchor is None else constraint.anchor.entries
    blocks.append(SparseBlock(size + np.arange(len(anchored)), anchored, 1.0))

    edge_scales = np.append(sizes, 1)
    scales = np.append(np.tile(edge_scales, count), [1, constraint.parameter_scale])
    return Jacobian(at, constraint, _factored(blocks, scales, size + len(anchored)))


def _edge_conditions(
    at: Evaluation,
    columns: Int[np.ndarray, "edges columns"],
    sizes: Float[np.ndarray, " state"],
    constraint: Constraint,
) -> list[SparseBlock]:
    """The last equation of each edge: its event, or else the condition on its slide. An anchored edge needs none."""
    cycle = at.cycle
    springs = _SPRING * len(cycle.shares) / cycle.shares
    springs_before = np.roll(springs, 1)
    sliding = np.zeros(columns.shape)
    sliding[:, :_OWN_EDGE] = cycle.period * cycle.velocities_of(cycle.jets[:, START]) / sizes**2
    sliding[:, _OWN_EDGE] = springs + springs_before + (_DRIVEN_ANCHORING if at.problem.is_driven else 0)
    sliding[:, _NEXT_EDGE] = -springs
    slides = cycle.events == NO_EVENT
    slides[0] &= constraint.anchor is None
    if constraint.is_pinned:
        sliding[:, :_OWN_EDGE] = 0
    conditions = sliding * slides[:, None]

    if (cycle.events != NO_EVENT).any():
        by_jet, by_time, by_parameter = map(at.of_events, at.equation.events)
        conditions[:, :_OWN_EDGE] += cycle.states_of(by_jet)
        conditions[:, _OWN_EDGE:] += by_time[:, None] * _edge_motions(cycle)[1, :, 0]
        conditions[:, PARAMETER] += by_parameter
    rows = columns[:, _OWN_EDGE]
    return [
        SparseBlock(rows[:, None], columns, conditions),
        SparseBlock(rows, np.roll(rows, 1), -springs_before * slides),
    ]


def _period_condition(at: Evaluation, size: int) -> SparseBlock:
    """A driven cycle keeps the period of its forcing. An autonomous one keeps the phase of its first edge instead."""
    row = np.array(size + STRETCH)
    if not at.problem.is_driven:
        return SparseBlock(row, np.array(at.residuals.jumps.shape[1]), 1.0)
    period, slope = at.problem.period_at(at.cycle.parameter)
    return SparseBlock(row, size + np.array([STRETCH, PARAMETER]), np.array([1, -slope / period]))


def _factored(blocks: list[SparseBlock], scales: Condensed, equations: int) -> Callable[[np.ndarray], Condensed]:
    """A solver for the matrix of `blocks`, no two of which overlap. `scales` are the unknowns' natural sizes."""
    size = len(scales)
    if equations == size > _MAX_DENSE_SIZE:
        sparse = factor_sparse(blocks, scales)
        return lambda right_side: sparse.solve(right_side[:, None])[:, 0]

    matrix = np.zeros((equations, size))
    for block in blocks:
        matrix[block.rows, block.columns] = block.values
    matrix *= scales
    row_weights = 1 / (abs(matrix).max(axis=1) + TINY)
    matrix *= row_weights[:, None]
    if equations > size:
        inverse = np.linalg.pinv(matrix, _ANCHORED_RCOND)
        return lambda right_side: scales * (inverse @ (row_weights * right_side))
    factors, pivots, zero_pivot = lapack.dgetrf(matrix)
    if zero_pivot:
        raise np.linalg.LinAlgError("The collocation equations are singular.")
    return lambda right_side: scales * lapack.dgetrs(factors, pivots, row_weights * right_side)[0]


def moved(problem: CycleProblem, cycle: Cycle, change: Change) -> Cycle | None:
    """The cycle plus a change, or None if that leaves some interval without a length."""
    parameter = cycle.parameter + change.condensed[PARAMETER]
    period = problem.period_at(parameter)[0] if problem.is_driven else cycle.period * (1 + change.condensed[STRETCH])
    shares = cycle.shares + change.share_changes
    if not (0 < period < np.inf and shares.min() > 0):
        return None
    return cycle.replace(
        period=period,
        parameter=parameter,
        offset=cycle.offset + change.slides[0],
        shares=shares / shares.sum(),
        data=cycle.data + change.data,
    )


def jet_changes(cycle: Cycle, change: Change) -> Float[np.ndarray, "intervals points rows unknowns"]:
    """What a change does to the jets at the points, which move with the mesh, to first order."""
    width_changes = change.share_changes / cycle.shares + change.condensed[STRETCH]
    return apply(cycle.to_jets, change.data) + cycle.jets_by_width * width_changes[:, None, None, None]


def following(per_interval: np.ndarray) -> np.ndarray:
    """For each interval, the entry of the next one round the cycle."""
    return np.concatenate([per_interval[1:], per_interval[:1]])


@functools.lru_cache(maxsize=64)
def _column_indices(intervals: int, state_size: int) -> Int[np.ndarray, "intervals columns"]:
    """Which condensed unknown each of an interval's columns is."""
    own = np.arange(intervals * (state_size + 1)).reshape(intervals, -1)
    last_two = np.tile(own.size + np.arange(2), (intervals, 1))
    return np.column_stack([own, following(own[:, -1]), last_two])


@functools.lru_cache(maxsize=64)
def _random_signs(shape: tuple[int, ...], seed: int) -> np.ndarray:
    return 2.0 * np.random.default_rng(seed).integers(2, size=shape) - 1
