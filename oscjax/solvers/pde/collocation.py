"""The equations of collocation at Gauss points on a tensor grid (de Boor and Swartz, 1973; for several dimensions,
Bialecki and Fairweather, 2001, who call it orthogonal spline collocation).

Along a direction in which an unknown has order m, the differential equation holds at the Gauss points of each element.
Further rows make the derivatives below m continuous and impose the conditions, again at the Gauss points of the other
directions. That leaves a few coefficients at each vertex of the mesh. They are fixed by continuity and by *tau rows*,
which zero the highest coefficients. So no condition is ever evaluated at a corner, where two may disagree.

For m = 1 this scheme fails where a flow changes direction or closes on itself. There the elements are joined by a
central flux: the unknown is laid out as for m = 2, with `operators.end_traces` for the second row at each break and at
an end without a condition.

The rows are laid out as the coefficients are, with a tensor for each unknown. Along each direction it holds the Gauss
points, then the continuity rows, then the conditions.
"""

import dataclasses
import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
from jaxtyping import Float
from scipy import sparse
from scipy.sparse.csgraph import min_weight_full_bipartite_matching

from oscjax.equations.analysis.forms import Term
from oscjax.equations.analysis.pointwise import PointwiseResidual, Values
from oscjax.solvers.pde import operators
from oscjax.solvers.pde.grid import Coefficients, TensorGrid
from oscjax.solvers.pde.tensor import apply_kronecker, replaced

# For each block of rows, its derivative by each of its operands. Each broadcasts to the block's tensor of rows.
Jacobian: TypeAlias = list[list[np.ndarray]]
Times: TypeAlias = Float[np.ndarray, " columns"] | None


class Operand(NamedTuple):
    """A time derivative of an unknown, with one matrix applied along each direction of space."""

    unknown: int
    time_order: int
    matrices: tuple[sparse.csr_array, ...]


class RowBlock(NamedTuple):
    """A box of rows.

    Attributes:
        owner: The unknown in whose tensor of rows it lies.
        where: Its index in that tensor.
        operands: What the rows are computed from.
        residual: The equation or condition that takes the operands. Without one, the rows are the only operand.
        normal: For rows on a face, the direction normal to that face.
    """

    owner: int
    where: tuple[slice, ...]
    operands: tuple[Operand, ...]
    residual: PointwiseResidual | None = None
    normal: int | None = None


@dataclasses.dataclass(frozen=True, eq=False)
class CollocationSystem:
    """The rows of one grid.

    Methods take `time_derivatives`, whose entry j holds the coefficients of the solution's time derivative j at
    `times`. A steady problem has only entry 0.
    """

    grid: TensorGrid

    @functools.cached_property
    def blocks(self) -> list[RowBlock]:
        """First the equations, one for each unknown; then the faces' rows; then the continuity rows."""
        blocks = list(_equation_blocks(self.grid))
        for direction in range(self.grid.dimension):
            blocks += _face_blocks(self.grid, direction)
        return blocks + list(_continuity_blocks(self.grid))

    def residuals(self, time_derivatives: Sequence[Coefficients], times: Times = None) -> Coefficients:
        """The values of all rows."""
        rows = np.empty_like(time_derivatives[0])
        tensors = self.grid.unpack(rows)
        for block, values in self._operand_values(time_derivatives):
            if block.residual is None:
                tensors[block.owner][block.where] = values[0]
            else:
                tensors[block.owner][block.where] = block.residual(self._coordinates(block, times), values)
        return rows

    def jacobian(self, time_derivatives: Sequence[Coefficients], times: Times = None) -> Jacobian:
        """The linearisation of `residuals`. Each entry has a last axis for the columns, perhaps of length 1."""
        jacobian = []
        for block, values in self._operand_values(time_derivatives):
            partials = block.residual.partials(self._coordinates(block, times), values) if block.residual else [1.0]
            jacobian.append([np.array(partial, ndmin=self.grid.dimension + 1) for partial in partials])
        return jacobian

    def jacobian_product(self, jacobian: Jacobian, time_derivatives: Sequence[Coefficients]) -> Coefficients:
        """The linearised rows for a change in the solution."""
        rows = np.empty_like(time_derivatives[0])
        tensors = self.grid.unpack(rows)
        for partials, (block, values) in zip(jacobian, self._operand_values(time_derivatives), strict=True):
            tensors[block.owner][block.where] = sum(map(np.multiply, partials, values))
        return rows

    def _operand_values(self, time_derivatives: Sequence[Coefficients]) -> Iterator[tuple[RowBlock, list[np.ndarray]]]:
        """Each block with the values of its operands. One that several blocks share is computed once."""
        tensors = [self.grid.unpack(coefficients) for coefficients in time_derivatives]
        computed: dict[tuple[int, ...], np.ndarray] = {}
        for block in self.blocks:
            values = []
            for unknown, time_order, matrices in block.operands:
                key = (unknown, time_order, *map(id, matrices))
                if key not in computed:
                    computed[key] = apply_kronecker(matrices, tensors[time_order][unknown])
                values.append(computed[key])
            yield block, values

    def _coordinates(self, block: RowBlock, times: Times) -> list[Values]:
        space: Sequence[Values] = self.grid.gauss_coordinates
        if block.normal is not None:  # A condition knows its own place along the normal, and ignores this one.
            space = replaced(space, block.normal, np.nan)
        return self.grid.with_time(space, times)


def operand_for(grid: TensorGrid, term: Term) -> Operand:
    """How to get the values of `term` from the coefficients."""
    time_axis = grid.problem.time_axis
    time_order = 0 if time_axis is None else term.orders[time_axis]
    return Operand(term.unknown, time_order, grid.term_matrices(term))


def continuity_rows(grid: TensorGrid, unknown: int, direction: int, with_tau: bool = False) -> sparse.csr_array:
    """The jumps along one direction. `with_tau` appends tau rows, as many as there are rows on its faces."""
    mesh = grid.meshes[direction]
    modes = int(grid.modes[unknown, direction])
    order = int(grid.orders[unknown, direction])
    jumps = operators.continuity_rows(mesh, modes, order, bool(grid.has_central_flux[unknown, direction]))
    return sparse.vstack([jumps, operators.tau_rows(mesh, modes, order)], "csr") if with_tau else jumps


def _gauss_index(grid: TensorGrid) -> tuple[slice, ...]:
    """Where the rows at the Gauss points lie, in each unknown's tensor of rows."""
    return tuple(slice(count) for count in (grid.points * grid.element_counts).tolist())


def _equation_blocks(grid: TensorGrid) -> Iterator[RowBlock]:
    for unknown, equation in enumerate(grid.problem.equations):
        operands = tuple(operand_for(grid, term) for term in equation.terms)
        yield RowBlock(unknown, _gauss_index(grid), operands, equation)


def _face_blocks(grid: TensorGrid, direction: int) -> Iterator[RowBlock]:
    """The last rows along `direction`: each unknown's flux closures, if any, and after them its conditions."""
    conditions = grid.problem.conditions[grid.problem.space_axes[direction]]
    with_flux = np.flatnonzero(grid.has_central_flux[:, direction]).tolist()
    closures = {unknown: _flux_closures(grid, unknown, direction) for unknown in with_flux}

    free_rows = []  # The owner and the position of each row that a condition can take.
    for unknown, shape in enumerate(grid.shapes):
        closure_count = closures[unknown].shape[0] if unknown in closures else 0
        free_count = grid.orders[unknown, direction] - closure_count
        free_rows += [(unknown, shape[direction] - 1 - back) for back in range(free_count)]

    # As far as possible a condition goes to an unknown that it involves, which fast diagonalisation relies on.
    assigned = _assignment(tuple(tuple(owner in own.unknowns for owner, _ in free_rows) for own in conditions))
    for condition, choice in zip(conditions, assigned, strict=True):
        owner, row = free_rows[choice]
        index = replaced(_gauss_index(grid), direction, slice(row, row + 1))
        operands = tuple(operand_for(grid, term) for term in condition.terms)
        yield RowBlock(owner, index, operands, condition, direction)

    for unknown, closure in closures.items():
        if closure.shape[0]:
            first_row = grid.shapes[unknown][direction] - grid.orders[unknown, direction]
            index = replaced(_gauss_index(grid), direction, slice(first_row, first_row + closure.shape[0]))
            values = [grid.evaluation(unknown, other) for other in range(grid.dimension)]
            operand = Operand(unknown, 0, replaced(values, direction, closure))
            yield RowBlock(unknown, index, (operand,), normal=direction)


@functools.lru_cache(maxsize=64)
def _assignment(is_preferred: tuple[tuple[bool, ...], ...]) -> list[int]:
    """A different column for each row of a square table, with as many preferred pairs as can be."""
    if all(map(all, is_preferred)):
        return list(range(len(is_preferred)))
    _, columns = min_weight_full_bipartite_matching(sparse.csr_array(np.where(is_preferred, 1, 2)))
    return columns.tolist()


def _flux_closures(grid: TensorGrid, unknown: int, direction: int) -> sparse.csr_array:
    """The central flux at the ends of an axis: shared by periodic ends, and one-sided at an end with no condition."""
    problem = grid.problem
    axis = problem.space_axes[direction]
    if problem.is_periodic[unknown, axis]:
        combinations = np.array([[1.0, -1.0]])
    else:
        is_bare = [end not in problem.condition_places(axis) for end in problem.bounds[axis]]
        combinations = np.eye(2)[is_bare]
    traces = operators.flux_traces_at_ends(grid.meshes[direction], int(grid.modes[unknown, direction]))
    return sparse.csr_array(combinations) @ traces


def _continuity_blocks(grid: TensorGrid) -> Iterator[RowBlock]:
    """For each set of directions, the jumps along those at the Gauss points of the others."""
    gauss_counts = (grid.points * grid.element_counts).tolist()
    choices = [choice for choice in itertools.product((False, True), repeat=grid.dimension) if any(choice)]
    for unknown, takes_jump in itertools.product(range(len(grid.shapes)), choices):
        is_at_vertices = sum(takes_jump) > 1
        matrices = []
        index = []
        for direction, gauss_count in enumerate(gauss_counts):
            if takes_jump[direction]:
                matrices.append(continuity_rows(grid, unknown, direction, with_tau=is_at_vertices))
                index.append(slice(gauss_count, gauss_count + matrices[-1].shape[0]))
            else:
                matrices.append(grid.evaluation(unknown, direction))
                index.append(slice(gauss_count))
        if all(matrix.shape[0] for matrix in matrices):
            yield RowBlock(unknown, tuple(index), (Operand(unknown, 0, tuple(matrices)),))
