"""The Jacobian of the collocation equations, solved by condensation of parameters (Bader and Ascher, 1987).

In each interval, a small dense solve gives the values at the nodes in terms of the state at its start. That leaves a
sparse system for the states alone, which has the form of the matrix of multiple shooting.
"""

import dataclasses

import numpy as np
from jaxtyping import Float

from oscjax.core.arrays import EPS, TINY
from oscjax.equations.analysis.system import state_indices
from oscjax.solvers.bvp.evaluation import BvpResiduals, SplineEvaluation
from oscjax.solvers.bvp.sparse import EquilibratedLu, SparseBlock, factor_sparse
from oscjax.solvers.bvp.spline import ENDS, DataColumns, SplineData
from oscjax.solvers.ode.collocation import END

_MIN_UNKNOWN_SCALE = 1e-30  # Relative to the largest unknown. It keeps the scaled matrix clear of underflow.


@dataclasses.dataclass(frozen=True)
class CondensedJacobian:
    """The collocation equations, linearised and factored. Here `nodal` stands for nodes times unknowns.

    Attributes:
        at: Where they were linearised.
        blocks: The Jacobian of each interval's residuals at the nodes by its data.
        nodal_inverses: The inverse of each block's square part, which belongs to the values at the nodes.
        fundamental: Each interval's fundamental solution: the data that solve the homogeneous equations from a unit
            change of each entry of the state at its start.
        state_system: The condensed system, for the state at the start of every interval.
    """

    at: SplineEvaluation
    blocks: Float[np.ndarray, "intervals nodal entries unknowns"]
    nodal_inverses: Float[np.ndarray, "intervals nodal nodal"]
    fundamental: Float[np.ndarray, "intervals entries unknowns state"]
    state_system: EquilibratedLu

    @property
    def is_singular(self) -> bool:
        """Whether the condensed system is exactly singular. Corrections are then the shortest in least squares."""
        return self.state_system.is_singular

    def correction(self, residuals: BvpResiduals) -> SplineData:
        """The change of the data that cancels `residuals`, to first order."""
        return self.corrections(residuals.as_column())[..., 0]

    def corrections(self, residuals: BvpResiduals) -> DataColumns:
        """The same for several columns of residuals."""
        local = self.local_corrections(residuals.nodes)
        states = self.state_system.solve(self._condensed_right_sides(residuals, local))
        intervals, _, _, columns = local.shape
        return local + self.fundamental @ states.reshape(intervals, 1, -1, columns)

    def local_corrections(self, residuals: Float[np.ndarray, "intervals nodes unknowns columns"]) -> DataColumns:
        """In each interval by itself, the change that cancels residuals at its nodes and keeps its starting state."""
        return _local_corrections(self.at, self.nodal_inverses, residuals)

    def can_cancel(self, residuals: BvpResiduals) -> bool:
        """Whether some correction cancels `residuals`, though the Jacobian is singular or nearly so."""
        residuals = residuals.as_column()
        local = self.local_corrections(residuals.nodes)
        return self.state_system.is_consistent(self._condensed_right_sides(residuals, local))

    def product_roundoff(self, data: SplineData) -> BvpResiduals:
        """A bound on the rounding error of this Jacobian times `data`."""
        at = self.at
        intervals, nodal, _, _ = self.blocks.shape
        at_nodes = abs(self.blocks).reshape(intervals, nodal, -1) @ abs(data).reshape(intervals, -1, 1)
        at_ends = abs(at.to_jets[:, ENDS]) @ abs(data[:, None])
        return BvpResiduals(
            nodes=EPS * at_nodes.reshape(intervals, at.node_count, -1),
            continuity=EPS * _states_at_inner_edges(at, at_ends),
            conditions=EPS * abs(at.condition_jacobian) @ at_ends[at.terms],
        )

    def _condensed_right_sides(self, residuals: BvpResiduals, local: DataColumns) -> Float[np.ndarray, "size columns"]:
        """Minus what is left of the residuals of continuity and of the conditions after the `local` corrections."""
        at = self.at
        at_ends = at.jets_of(local, ENDS)
        continuity = residuals.continuity + _states_at_inner_edges(at, at_ends)
        conditions = residuals.conditions + at.condition_jacobian @ at_ends[at.terms]
        return -np.vstack([continuity.reshape(-1, local.shape[-1]), conditions])


def condense(at: SplineEvaluation) -> CondensedJacobian:
    """Linearises and factors. Raises `np.linalg.LinAlgError` if the equations of one interval are singular."""
    nodes = at.node_count
    intervals, entries, unknowns = at.spline.data.shape
    by_data = at.to_jets[:, :nodes, None].swapaxes(3, 4) @ at.jacobians[:, :nodes]  # The chain rule, through the jets.
    blocks = by_data.reshape(intervals, nodes * unknowns, entries, unknowns)
    nodal_inverses = _equilibrated_inverses(blocks[:, :, :nodes].reshape(intervals, nodes * unknowns, -1))

    state_rows, state_unknowns = state_indices(at.problem.orders)
    state_entries = nodes + state_rows - 1
    fundamental = _local_corrections(at, nodal_inverses, blocks[:, :, state_entries, state_unknowns])
    fundamental[:, state_entries, state_unknowns, np.arange(len(state_rows))] = 1

    state_system = factor_sparse(_shooting_blocks(at, fundamental), _state_scales(at).ravel())
    return CondensedJacobian(at, blocks, nodal_inverses, fundamental, state_system)


def _equilibrated_inverses(matrices: Float[np.ndarray, "intervals n n"]) -> Float[np.ndarray, "intervals n n"]:
    row_scales = abs(matrices).max(axis=2, keepdims=True)
    inverses = np.linalg.inv(matrices / row_scales) / row_scales.swapaxes(1, 2)
    if not np.isfinite(inverses).all():
        raise np.linalg.LinAlgError("The equations of an interval are singular.")
    return inverses


def _local_corrections(
    at: SplineEvaluation,
    nodal_inverses: Float[np.ndarray, "intervals nodal nodal"],
    residuals: Float[np.ndarray, "intervals ... columns"],
) -> DataColumns:
    intervals, entries, unknowns = at.spline.data.shape
    columns = residuals.shape[-1]
    at_nodes = -(nodal_inverses @ residuals.reshape(intervals, -1, columns))
    corrections = np.zeros((intervals, entries, unknowns, columns))
    corrections[:, : at.node_count] = at_nodes.reshape(intervals, at.node_count, unknowns, columns)
    return corrections


def _states_at_inner_edges(
    at: SplineEvaluation, jets: Float[np.ndarray, "intervals _ rows unknowns ..."]
) -> Float[np.ndarray, "intervals-1 state ..."]:
    """The state at the end of every interval but the last."""
    rows, unknowns = state_indices(at.problem.orders)
    return jets[:-1, END][:, rows, unknowns]


def _shooting_blocks(
    at: SplineEvaluation, fundamental: Float[np.ndarray, "intervals entries unknowns state"]
) -> list[SparseBlock]:
    """The condensed matrix: a block row for continuity at each inner edge, and a last one for the conditions."""
    at_ends = at.jets_of(fundamental, ENDS)
    intervals, _, _, state_size = fundamental.shape
    index = np.arange(intervals * state_size).reshape(intervals, state_size)
    continuity_rows = index[:-1]
    condition_rows = index[-1]

    propagators = SparseBlock(continuity_rows[:, :, None], index[:-1, None], _states_at_inner_edges(at, at_ends))
    next_states = SparseBlock(continuity_rows, index[1:], -1.0)
    condition, term = np.nonzero(at.condition_jacobian)
    conditions = SparseBlock(
        rows=condition_rows[condition, None],
        columns=index[at.terms.intervals[term]],
        values=at.condition_jacobian[condition, term, None] * at_ends[at.terms][term],
    )
    return [propagators, next_states, conditions]


def _state_scales(at: SplineEvaluation) -> Float[np.ndarray, "intervals state"]:
    """The natural size of each entry of the state: its unknown's magnitude, over a local width for each derivative."""
    orders = np.array(at.problem.orders)
    rows, unknowns = state_indices(at.problem.orders)
    magnitudes = abs(at.jets[:, :, orders, np.arange(len(orders))]).max(axis=(0, 1))
    if magnitudes.all():
        unknown_scales = np.maximum(magnitudes / (magnitudes.max() + TINY), _MIN_UNKNOWN_SCALE)
    else:
        unknown_scales = np.ones(len(orders))
    widths = at.spline.widths
    wider_neighbour = np.maximum(widths, np.append(0, widths[:-1]))
    derivative_orders = orders[unknowns] - rows
    return unknown_scales[unknowns] * wider_neighbour[:, None] ** -derivative_orders
