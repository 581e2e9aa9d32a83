"""An equation or a condition at points of a slab other than its collocation points."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from oscjax.core.arrays import TINY, finite_or_zero
from oscjax.equations.analysis.pointwise import PointwiseResidual, Values
from oscjax.numerics.quadrature import gauss_legendre, radau_nodes
from oscjax.solvers.pde import operators
from oscjax.solvers.pde.grid import PerCell, PerUnknown
from oscjax.solvers.pde.mesh import AxisMesh, fixed_mesh
from oscjax.solvers.pde.slab import Slab
from oscjax.solvers.pde.tensor import apply_kronecker

# A *sliver* is the gap between an element's end and its outermost collocation point.
_SLIVER_FRACTIONS = np.array([1e-6, 1e-4, 1e-2, 0.1, 0.5])  # Where it is checked: graded towards the end.
_END_MARGIN_IN_FLOATS = 32  # Checks keep this far from the end, where the data may switch.
_SPREADING_LENGTHS = 0.25 ** np.arange(20)  # Of an axis: the distances over which an equation may spread a defect.


class AxisChecks(NamedTuple):
    """The points along one axis of a slab, as offsets. Time is an axis with one element.

    Attributes:
        mesh: The elements.
        points: How many collocation points each has.
        nodes: As many Gauss points, which in space are the same.
        checks: A point between each two collocation points, and some in each sliver.
        thicknesses: The width that each check stands for.
        is_interior: For the checks of one element, whether each lies between two nodes.
    """

    mesh: AxisMesh
    points: int
    nodes: Float[np.ndarray, " nodes"]
    checks: Float[np.ndarray, " checks"]
    thicknesses: Float[np.ndarray, " checks"]
    is_interior: Bool[np.ndarray, " checks_per_element"]


@dataclasses.dataclass(frozen=True, eq=False)
class ResidualOnSlab:
    """`residual` for the solution `slab`, whose unknowns have `scales`."""

    residual: PointwiseResidual
    slab: Slab
    scales: PerUnknown

    @functools.cached_property
    def axes(self) -> dict[int, AxisChecks]:
        """The points along each *free* axis: all of an equation's, and all but the normal of a condition's face."""
        places = self.residual.terms[0].point
        return {axis: _axis_checks(self.slab, axis) for axis, place in enumerate(places) if place is None}

    @functools.cached_property
    def extents(self) -> Float[np.ndarray, " axes"]:
        """The slab's length along each axis."""
        problem = self.slab.grid.problem
        is_time = np.arange(len(problem.axes)) == problem.time_axis
        return np.where(is_time, abs(self.slab.span.length), problem.lengths)

    def arguments(self, lines: Mapping[int, np.ndarray], wanted: Sequence[int] | None = None) -> list[Values]:
        """The coordinates and the terms' values, or the `wanted` ones, on the product of a line for each free axis."""
        origin = self.slab.grid.problem.origin
        shape = tuple(map(len, lines.values()))
        offsets = dict(zip(lines, np.ix_(*lines.values()), strict=True))

        def argument(index: int) -> Values:
            if index < self.residual.axes:
                return np.broadcast_to(origin[index] + offsets.get(index, 0.0), shape)
            term = self.residual.terms[index - self.residual.axes]
            own_lines = [
                lines[axis] if place is None else np.array([place - origin[axis]])
                for axis, place in enumerate(term.point)
            ]
            return self.slab.on_lattice(term, own_lines).reshape(shape)

        return list(map(argument, range(self.residual.axes + len(self.residual.terms)) if wanted is None else wanted))

    def at_checks(self, wanted: Sequence[int] | None = None) -> list[Values]:
        """The `arguments` on the lattice of all checks."""
        return self.arguments({axis: own.checks for axis, own in self.axes.items()}, wanted)

    def defects(self, arguments: Sequence[Values]) -> np.ndarray:
        """The residual, from all of its arguments."""
        return finite_or_zero(self.residual(arguments[: self.residual.axes], arguments[self.residual.axes :]))

    def coefficient_growth(self, coordinates: Sequence[Values]) -> np.ndarray:
        """By how much the coefficients exceed their median, as at a polar origin, where a defect does less harm."""
        terms = self.residual.terms
        typical = [self.scales[term.unknown] / np.prod(self.extents**term.orders) for term in terms]
        partials = self.residual.partials(coordinates, typical)
        total = sum(np.abs(partial) * size for partial, size in zip(partials, typical, strict=True))
        return np.maximum(total / (np.median(total) + TINY), 1)

    def cell_shares(self, points: Mapping[int, int]) -> Float[np.ndarray, "*free_elements"]:
        """What each cell adds to the mean of the defect, by Gauss quadrature with so many points along each axis."""
        lines = {}
        rules = []
        for axis, own in self.axes.items():
            _, weights = gauss_legendre(points[axis])
            lines[axis] = own.mesh.mapped(operators.gauss_nodes(points[axis]))
            rules.append(operators.in_each_element(own.mesh, weights[None] / 2, own.mesh.widths / own.mesh.length))
        return apply_kronecker(rules, self.defects(self.arguments(lines)))

    def cells_of(self, boxes: Int[np.ndarray, "boxes free_axes"]) -> tuple[Int[np.ndarray, " boxes"], ...]:
        """For boxes of the lattice of checks, the element along each free axis."""
        along_axes = zip(self.axes.values(), boxes.T, strict=True)
        return tuple(indices // len(own.is_interior) for own, indices in along_axes)

    def in_space(self, cells: Float[np.ndarray, "*free_elements"]) -> PerCell:
        """A value for each cell of the free axes as one for each cell of the grid. A face's goes to all behind it."""
        grid = self.slab.grid
        along_axes = zip(grid.problem.space_axes, grid.element_counts, strict=True)
        shape = [count if axis in self.axes else 1 for axis, count in along_axes]
        return np.broadcast_to(cells.reshape(shape), tuple(grid.element_counts))

    def response(self, lengths: Float[np.ndarray, "*batch axes"]) -> Float[np.ndarray, "*batch"]:
        """The relative error that a defect of 1 makes, if it extends over `lengths`, by dimensional analysis."""
        orders = np.array([term.orders for term in self.residual.terms])
        return 1 / (np.prod(lengths[..., None, :] ** -orders, axis=-1) @ self._term_sizes + TINY)

    def sheet_response(self, axis: int, thicknesses: Float[np.ndarray, " sheets"]) -> Float[np.ndarray, " sheets"]:
        """The same for a defect in a sheet across `axis`. In space it is spread over the distance that is worst."""
        extents = self.extents
        distances = extents[axis] * (np.ones(1) if axis == self.slab.grid.problem.time_axis else _SPREADING_LENGTHS)
        lengths = np.where(np.arange(len(extents)) == axis, distances[:, None], extents)
        shares = np.minimum(thicknesses[:, None] / distances, 1)
        return (shares * self.response(lengths)).max(axis=1)

    @functools.cached_property
    def _term_sizes(self) -> Float[np.ndarray, " terms"]:
        """Each term's median coefficient, times its unknown's scale."""
        arguments = self.arguments({axis: own.nodes for axis, own in self.axes.items()})
        partials = self.residual.partials(arguments[: self.residual.axes], arguments[self.residual.axes :])
        unknowns = [term.unknown for term in self.residual.terms]
        return np.array([np.median(np.abs(partial)) for partial in partials]) * self.scales[unknowns]


def _axis_checks(slab: Slab, axis: int) -> AxisChecks:
    problem = slab.grid.problem
    if axis == problem.time_axis:
        mesh = fixed_mesh(slab.span)
        points = slab.time_modes - 1
        collocation = np.sort(np.sign(slab.span.length) * radau_nodes(points))
    else:
        mesh = slab.grid.meshes[problem.space_axes.index(axis)]
        points = slab.grid.points
        collocation, _ = gauss_legendre(points)
    sliver = 1 - min(-collocation[0], collocation[-1])  # A time step has one at its start alone.
    from_end = sliver * _SLIVER_FRACTIONS
    between_nodes = (collocation[:-1] + collocation[1:]) / 2
    reference_checks = np.r_[from_end - 1, between_nodes, 1 - from_end[::-1]]
    to_next_check = np.r_[from_end[1:], sliver]
    reference_thicknesses = np.r_[to_next_check, np.diff(collocation), to_next_check[::-1]]

    margins = np.minimum(_END_MARGIN_IN_FLOATS * problem.float_spacing(axis), mesh.widths / 4)[:, None]
    checks = mesh.mapped(tuple(reference_checks)).reshape(mesh.element_count, -1)
    return AxisChecks(
        mesh=mesh,
        points=points,
        nodes=mesh.mapped(operators.gauss_nodes(points)),
        checks=np.clip(checks, mesh.breaks[:-1, None] + margins, mesh.breaks[1:, None] - margins).ravel(),
        thicknesses=np.outer(mesh.widths / 2, reference_thicknesses).ravel(),
        is_interior=np.isin(reference_checks, between_nodes),
    )
