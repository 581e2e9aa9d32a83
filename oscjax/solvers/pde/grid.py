"""The tensor product of one mesh for each axis of space, and how a solution's coefficients are laid out on it.

A *cell* is the product of one element of each mesh. Along a direction in which an unknown has order m, each element
holds `points + m` Chebyshev coefficients of it.
"""

import dataclasses
import functools
import itertools
import math
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.sparse import csr_array

from oscjax.equations.analysis.forms import Term
from oscjax.equations.analysis.pointwise import Values
from oscjax.solvers.pde import operators
from oscjax.solvers.pde.box import BoxProblem
from oscjax.solvers.pde.mesh import AxisMesh, Nodes
from oscjax.solvers.pde.tensor import apply_along, apply_kronecker, with_block_length

# Each unknown's tensor of coefficients, flattened, one after another. The columns are independent, such as the stages
# of a time step. The rows of the collocation equations have the same layout.
Coefficients: TypeAlias = Float[np.ndarray, "size columns"]
PerUnknown: TypeAlias = Float[np.ndarray, " unknowns"]
PerCell: TypeAlias = Float[np.ndarray, "*elements"]


@dataclasses.dataclass(frozen=True, eq=False)
class TensorGrid:
    """Space made discrete, with `points` Gauss points in each element of each of `meshes`."""

    problem: BoxProblem
    meshes: tuple[AxisMesh, ...]
    points: int
    _matrices: dict[tuple, csr_array] = dataclasses.field(default_factory=dict, init=False, repr=False)

    def with_meshes(self, meshes: Sequence[AxisMesh]) -> "TensorGrid":
        """The grid of the same degree on other meshes."""
        return TensorGrid(self.problem, tuple(meshes), self.points)

    def with_points(self, points: int) -> "TensorGrid":
        """The grid of another degree on the same meshes."""
        return TensorGrid(self.problem, self.meshes, points)

    @property
    def dimension(self) -> int:
        """The number of directions in space."""
        return len(self.meshes)

    @functools.cached_property
    def has_central_flux(self) -> Bool[np.ndarray, "unknowns directions"]:
        """Where elements are joined by a central flux; see `operators.end_traces`."""
        return self.problem.has_central_flux[:, self.problem.space_axes]

    @functools.cached_property
    def orders(self) -> Int[np.ndarray, "unknowns directions"]:
        """The traces that agree at each break: the equation's order, and one more for a central flux."""
        return self.problem.orders[:, self.problem.space_axes] + self.has_central_flux

    @functools.cached_property
    def modes(self) -> Int[np.ndarray, "unknowns directions"]:
        """The coefficients in each element."""
        return self.points + self.orders

    @functools.cached_property
    def element_counts(self) -> Int[np.ndarray, " directions"]:
        """The elements of each mesh."""
        return np.array([mesh.element_count for mesh in self.meshes])

    @functools.cached_property
    def shapes(self) -> list[tuple[int, ...]]:
        """The shape of each unknown's tensor of coefficients."""
        return [tuple(shape) for shape in (self.modes * self.element_counts).tolist()]

    @functools.cached_property
    def sizes(self) -> list[int]:
        """The number of each unknown's coefficients."""
        return list(map(math.prod, self.shapes))

    @functools.cached_property
    def starts(self) -> list[int]:
        """Where each unknown's coefficients begin, and last where they all end."""
        return [0, *itertools.accumulate(self.sizes)]

    @property
    def size(self) -> int:
        """The number of coefficients."""
        return self.starts[-1]

    def unpack(self, coefficients: np.ndarray) -> list[np.ndarray]:
        """A view of each unknown's tensor in `[size, ...]`, with the trailing axes kept."""
        extents = zip(self.starts[:-1], self.starts[1:], self.shapes, strict=True)
        return [coefficients[start:stop].reshape(shape + coefficients.shape[1:]) for start, stop, shape in extents]

    def pack(self, tensors: Sequence[np.ndarray]) -> Coefficients:
        """The inverse of `unpack`."""
        return np.concatenate([tensor.reshape(-1, *tensor.shape[self.dimension :]) for tensor in tensors])

    def per_coefficient(self, values: np.ndarray) -> Float[np.ndarray, "size 1"]:
        """One value for each unknown, repeated for each of its coefficients."""
        return np.repeat(values, self.sizes)[:, None]

    def space_coordinates(self, nodes: Sequence[Nodes]) -> list[np.ndarray]:
        """For each direction, its `nodes` in each element. They broadcast to a tensor with a last axis for columns."""
        origin = self.problem.origin[self.problem.space_axes]
        lines = [start + mesh.mapped(own) for start, mesh, own in zip(origin, self.meshes, nodes, strict=True)]
        return [line[..., None] for line in np.ix_(*lines)]

    @functools.cached_property
    def gauss_coordinates(self) -> list[np.ndarray]:
        """The `space_coordinates` of the collocation points."""
        return self.space_coordinates([operators.gauss_nodes(self.points)] * self.dimension)

    def with_time(self, space_coordinates: Sequence[Values], times: Values | None) -> list[Values]:
        """A coordinate for each axis of the problem, in its order. A steady problem ignores `times`."""
        coordinates = list(space_coordinates)
        if self.problem.time_axis is not None:
            coordinates.insert(self.problem.time_axis, times)
        return coordinates

    def evaluation(self, unknown: int, direction: int, order: int = 0, place: float | None = None) -> csr_array:
        """From coefficients to a derivative along one direction: at the Gauss points, or at the coordinate `place`."""
        mesh = self.meshes[direction]
        modes = int(self.modes[unknown, direction])
        key = (direction, modes, order, place)
        if key not in self._matrices:
            if place is None:
                matrix = operators.evaluation(mesh, modes, operators.gauss_nodes(self.points), order)
            else:
                offset = place - self.problem.origin[self.problem.space_axes[direction]]
                matrix = operators.evaluation_at(mesh, modes, offset, order)
            self._matrices[key] = matrix
        return self._matrices[key]

    def term_matrices(self, term: Term) -> tuple[csr_array, ...]:
        """For each direction, the `evaluation` that `term` asks for."""
        return tuple(
            self.evaluation(term.unknown, direction, term.orders[axis], term.point[axis])
            for direction, axis in enumerate(self.problem.space_axes)
        )

    def gauss_values(self, unknown: int, tensor: np.ndarray) -> np.ndarray:
        """One unknown's values at the Gauss points, from its tensor of coefficients."""
        return apply_kronecker([self.evaluation(unknown, direction) for direction in range(self.dimension)], tensor)

    def magnitudes(self, coefficients: Coefficients) -> PerUnknown:
        """Each unknown's largest magnitude at the Gauss points."""
        tensors = enumerate(self.unpack(coefficients))
        return np.array([np.abs(self.gauss_values(unknown, tensor)).max() for unknown, tensor in tensors])

    def max_by_cell(self, tensor: np.ndarray) -> PerCell:
        """The largest magnitude in each cell, of a tensor with equally many entries for each element."""
        shape = []
        for count, length in zip(self.element_counts, tensor.shape[: self.dimension], strict=True):
            shape += [count, length // count]
        within_cells = (*range(1, len(shape), 2), -1)
        return np.abs(tensor).reshape(*shape, -1).max(axis=within_cells)

    def projected_from(self, other: "TensorGrid", coefficients: Coefficients) -> Coefficients:
        """Coefficients on `other` as coefficients here."""
        tensors = []
        for unknown, tensor in enumerate(other.unpack(coefficients)):
            for direction, (old, new) in enumerate(zip(other.meshes, self.meshes, strict=True)):
                old_modes = other.modes[unknown, direction]
                new_modes = self.modes[unknown, direction]
                if old is not new:
                    tensor = apply_along(operators.projection(old, old_modes, new, new_modes), tensor, direction)
                elif old_modes != new_modes:
                    tensor = with_block_length(tensor, direction, old_modes, new_modes)
            tensors.append(tensor)
        return self.pack(tensors)

    def part_vanishing_at_gauss_points(self, coefficients: Coefficients) -> Coefficients:
        """A series minus its interpolant at the Gauss points. Only continuity and the conditions fix this part."""
        gauss = operators.gauss_nodes(self.points)
        interpolants = []
        for unknown, tensor in enumerate(self.unpack(coefficients)):
            matrices = []
            for mesh, modes in zip(self.meshes, self.modes[unknown].tolist(), strict=True):
                padded_interpolation = np.eye(modes, self.points) @ operators.reference_interpolation(gauss)
                block = padded_interpolation @ operators.reference_evaluation(gauss, modes)
                matrices.append(operators.in_each_element(mesh, block))
            interpolants.append(apply_kronecker(matrices, tensor))
        return coefficients - self.pack(interpolants)
