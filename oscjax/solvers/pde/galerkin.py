"""One step of a hyperbolic system on a moving mesh, by the discontinuous Galerkin method in space and time.

See van der Vegt and van der Ven (2002), and for the nodal form, Hesthaven and Warburton, Nodal Discontinuous Galerkin
Methods. Each cell lies between two paths, and may start or end in a point. It is mapped to a square, on which each
component is a polynomial, held by its values at the Gauss points. A jump across a side acts on the cell downwind of it,
so a front that moves with its break stays perfectly sharp.

The equations are solved by Anderson's iteration. Its approximate inverse sweeps each family downwind.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np
from jaxtyping import Float
from scipy.linalg import lapack

from oscjax.numerics.quadrature import gauss_legendre
from oscjax.solvers.pde import operators
from oscjax.solvers.pde.budget import Breakdown, Budget
from oscjax.solvers.pde.fronts import Paths
from oscjax.solvers.pde.hyperbolic import Derivative, HyperbolicSystem, Jet, Matrices
from oscjax.solvers.pde.mesh import Nodes
from oscjax.solvers.pde.sparse_lu import MAX_FILL

Field: TypeAlias = Float[np.ndarray, "components cells space_nodes time_nodes"]
OnBreaks: TypeAlias = Float[np.ndarray, "components breaks time_nodes"]

ENDS = (-1.0, 1.0)  # Of the reference interval.

_STILL = 1e-7  # Of the greatest speed: a slower flow through a break counts as none.
_WORK_PER_BLOCK = 2e-4
_WORK_PER_BLOCK_CUBED = 4e-11
_WORK_PER_SWEEP = 4e-4
_WORK_PER_BLOCK_IN_A_SWEEP = 8e-5


class _Upwinding(NamedTuple):
    """At each break and time: from the jump, the value above less that below, to its push on each neighbour.

    `entering` has the eigenvectors of the waves that enter through the ends, for the low end's components and then the
    high end's.
    """

    upward: Float[np.ndarray, "breaks times components components"]
    downward: Float[np.ndarray, "breaks times components components"]
    entering: Float[np.ndarray, "times 2*components conditions"]
    greatest_speed: float


@dataclasses.dataclass(frozen=True, eq=False)
class StepEquations:
    """The equations of one step, with `points` Gauss points along each side of each cell.

    Attributes:
        system: What to solve.
        paths: Those of the breaks.
        points: The number of modes, too.
        start: The components as the step begins.
        anchors: The `integrated` unknowns then, at the low end of the axis.
    """

    system: HyperbolicSystem
    paths: Paths
    points: int
    start: Float[np.ndarray, "components cells space_nodes"]
    anchors: Float[np.ndarray, " integrated"]

    @property
    def nodes(self) -> Nodes:
        """The Gauss points."""
        return operators.gauss_nodes(self.points)

    @functools.cached_property
    def times(self) -> Float[np.ndarray, " time_nodes"]:
        """Those of the Gauss points."""
        return self.paths.times(self.nodes)

    @functools.cached_property
    def places(self) -> Float[np.ndarray, "cells space_nodes time_nodes"]:
        """Those of the Gauss points."""
        return across_cells(self.paths.places(self.nodes), self.nodes)

    @functools.cached_property
    def principal_part(self) -> tuple[Matrices, Matrices]:
        """The system's, at the Gauss points."""
        return self.system.principal_part(self.places, self.times)

    def resampled(self, field: np.ndarray, space_nodes: Nodes, time_nodes: Nodes) -> np.ndarray:
        """From values at the Gauss points, along the last two axes, to those at other nodes."""
        return self._to(space_nodes) @ field @ self._to(time_nodes).T

    def integrals(self, field: Field, space_nodes: Nodes, time_nodes: Nodes) -> Field:
        """The `integrated` unknowns: their velocities summed along the low end, and then their slopes across."""
        system = self.system
        velocities = self._to(ENDS)[0] @ field[system.integrated, 0]
        at_low_end = self.anchors[:, None] + velocities @ self._to(time_nodes, -1).T * self.paths.span.length / 2
        slopes = field[len(system.time_orders) :] @ self._to(time_nodes).T * self.paths.gaps(time_nodes)[:, None] / 2
        rises = self._to(ENDS, -1)[1] @ slopes
        at_low_sides = at_low_end[:, None] + np.cumsum(rises, axis=1) - rises
        return at_low_sides[:, :, None] + self._to(space_nodes, -1) @ slopes

    def unknowns(self, field: Field, nodes: Nodes) -> Float[np.ndarray, "unknowns cells nodes nodes"]:
        """The problem's own."""
        values = self.resampled(field[: len(self.system.time_orders)], nodes, nodes)
        values[self.system.integrated] = self.integrals(field, nodes, nodes)
        return values

    def jet(self, field: Field) -> Jet:
        """At the Gauss points."""
        return self.system.jet(field, *self._derivatives(field), self.integrals(field, self.nodes, self.nodes))

    def rows(self, field: Field) -> Field:
        """The residuals: the system's, times M^-1 and half the cell's width, and the pushes of all jumps."""
        system = self.system
        rates, gradients = self._derivatives(field)
        jet = system.jet(field, rates, gradients, self.integrals(field, self.nodes, self.nodes))
        compatibility = rates[len(system.time_orders) :] - gradients[system.integrated]
        residuals = np.array([*system.residuals(self.places, self.times, jet), *compatibility])
        inverse_mass, _ = self.principal_part
        rows = _product(inverse_mass, residuals) * self._half_widths

        low_lift, high_lift = _lifts(self.points)
        from_start = field @ self._to(ENDS)[0] - self.start
        rows += (self._start_weights[:, None] * from_start)[..., None] * low_lift
        jumps = self.jumps(field)
        rows += _product(self._upwinding.upward, jumps)[:, :-1, None] * low_lift[:, None]
        rows += _product(self._upwinding.downward, jumps)[:, 1:, None] * high_lift[:, None]
        return rows

    def jumps(self, field: Field) -> OnBreaks:
        """The value above each break less that below.

        Beyond an end lies the state that meets the conditions, and differs only by waves that enter.
        """
        sides = self._to(ENDS) @ field
        inner = sides[:, 1:, 0] - sides[:, :-1, 1]
        excess = np.einsum("tac,ct->at", self._boundary_gains, self._boundary_residuals(field))
        at_low_end, at_high_end = np.split(excess[:, None], 2)
        return np.concatenate([at_low_end, inner, -at_high_end], axis=1)

    def displacement_errors(self, field: Field) -> Float[np.ndarray, " unknowns"]:
        """By how much in all each unknown misses those conditions that are imposed only by their derivatives."""
        system = self.system
        errors = np.zeros(len(system.time_orders))
        at_ends = self._at_ends(field)
        for condition in filter(system.is_displacement, system.problem.boundary_conditions):
            values = [at_ends[self._end_of(term.point)][system.derivative_of(term)] for term in condition.terms]
            coefficients = sum(map(np.abs, condition.partials(self._end_coordinates, values)))
            error = np.abs(condition(self._end_coordinates, values) / coefficients).max()
            errors[list(condition.unknowns)] += error
        return errors

    def sweep(self, budget: Budget) -> Callable[[Field], Field]:
        """The inverse of the equations, but for their terms of lower order and for reflections."""
        blocks = self.start.shape[0] * self.start.shape[1]
        if blocks * self.points**4 > MAX_FILL:
            raise Breakdown("the linear equations would need too much memory")
        budget.spend(blocks * (_WORK_PER_BLOCK + _WORK_PER_BLOCK_CUBED * self.points**6))

        middle = self.points // 2
        vectors = self.system.characteristics(self.places[:, middle, middle], self.times[middle]).vectors
        right_vectors = np.broadcast_to(vectors, (len(self.places), *vectors.shape[-2:]))
        left_vectors = np.linalg.inv(right_vectors)
        families = [
            self._family_solver(left_vectors[:, family], right_vectors[..., family])
            for family in range(len(self.start))
        ]

        def solve(rows: Field) -> Field:
            budget.spend(_WORK_PER_SWEEP + _WORK_PER_BLOCK_IN_A_SWEEP * blocks)
            correction = np.zeros_like(rows)
            for with_family in families:
                correction = with_family(rows, correction)
            return correction

        return solve

    def _family_solver(
        self, left: Float[np.ndarray, "cells components"], right: Float[np.ndarray, "cells components"]
    ) -> Callable[[Field, Field], Field]:
        """For the family with these eigenvectors: from the rows and a correction, to that with this family's added."""
        upwinding = self._upwinding
        from_below = np.einsum("ea,etab->ebt", left, upwinding.upward[:-1])
        from_above = -np.einsum("ea,etab->ebt", left, upwinding.downward[1:])
        low_inflows = np.einsum("ebt,eb->et", from_below, right)
        high_inflows = np.einsum("ebt,eb->et", from_above, right)
        _, matrices = self.principal_part
        speeds = (left[:, None, None, None] @ matrices @ right[:, None, None, :, None])[..., 0, 0]
        blocks = self._transport_blocks(speeds - self._mesh_velocities, low_inflows, high_inflows)
        factors = [lapack.dgetrf(block.T, overwrite_a=True)[:2] for block in blocks]

        # A cell that nothing enters from above needs only those below it. The others then follow from the top down.
        is_fed_from_above = high_inflows.max(axis=1) > _STILL * upwinding.greatest_speed
        downwind = [*np.flatnonzero(~is_fed_from_above), *np.flatnonzero(is_fed_from_above)[::-1]]
        low_lift, high_lift = _lifts(self.points)
        at_low_side, at_high_side = self._to(ENDS)

        def with_family(rows: Field, earlier: Field) -> Field:
            correction = earlier.copy()
            sources = np.einsum("ea,aest->est", left, rows)
            for cell in downwind:
                source = sources[cell]
                if cell > 0:
                    inflow = (from_below[cell] * (at_high_side @ correction[:, cell - 1])).sum(axis=0)
                    source = source + low_lift[:, None] * inflow
                if cell < len(downwind) - 1:
                    inflow = (from_above[cell] * (at_low_side @ correction[:, cell + 1])).sum(axis=0)
                    source = source + high_lift[:, None] * inflow
                amplitudes, _ = lapack.dgetrs(*factors[cell], source.ravel(), trans=1)
                correction[:, cell] += right[cell, :, None, None] * amplitudes.reshape(source.shape)
            return correction

        return with_family

    def _transport_blocks(
        self,
        relative_speeds: Float[np.ndarray, "cells space_nodes time_nodes"],
        low_inflows: Float[np.ndarray, "cells time_nodes"],
        high_inflows: Float[np.ndarray, "cells time_nodes"],
    ) -> Float[np.ndarray, "cells nodes nodes"]:
        """Each cell's matrix for a single quantity that is carried along."""
        differentiation = self._to(self.nodes, 1)
        low_penalty, high_penalty = _lifts(self.points)[:, :, None] * self._to(ENDS)[:, None]
        in_time = self._half_widths.swapaxes(1, 2) * differentiation * 2 / self.paths.span.length
        in_time += self._start_weights[:, None, None] * low_penalty
        in_space = relative_speeds.swapaxes(1, 2)[..., None] * differentiation
        in_space += low_inflows[..., None, None] * low_penalty + high_inflows[..., None, None] * high_penalty

        blocks = np.zeros((len(in_time), *[self.points] * 4))
        for node in range(self.points):
            blocks[:, node, :, node, :] += in_time
            blocks[:, :, node, :, node] += in_space[:, node]
        return blocks.reshape(len(blocks), self.points**2, -1)

    def _to(self, nodes: Nodes, order: int = 0) -> Float[np.ndarray, "nodes points"]:
        return operators.from_gauss_points(self.points, nodes, order)

    @functools.cached_property
    def _half_widths(self) -> Float[np.ndarray, "cells 1 time_nodes"]:
        return self.paths.gaps(self.nodes)[:, None] / 2

    @functools.cached_property
    def _start_weights(self) -> Float[np.ndarray, " cells"]:
        """Of the jump from `start`. A cell that starts in a point takes nothing from there."""
        return np.diff(self.paths.starts) / self.paths.span.length

    @functools.cached_property
    def _mesh_velocities(self) -> Float[np.ndarray, "cells space_nodes time_nodes"]:
        return across_cells(self.paths.velocities(self.nodes), self.nodes)

    def _derivatives(self, field: Field) -> tuple[Field, Field]:
        """In time, at a fixed place; and in space."""
        differentiation = self._to(self.nodes, 1)
        gradients = differentiation @ field / self._half_widths
        rates = field @ differentiation.T * (2 / self.paths.span.length) - self._mesh_velocities * gradients
        return rates, gradients

    @functools.cached_property
    def _upwinding(self) -> _Upwinding:
        """By the Riemann problem at each break. Where coefficients jump, each wave is that of the side it enters."""
        system = self.system
        nudge = system.nudge(system.space)
        places = self.paths.places(self.nodes)
        below, above = (
            system.characteristics(np.clip(places + side, nudge, system.length - nudge), self.times)
            for side in (-nudge, nudge)
        )
        velocities = self.paths.velocities(self.nodes)[..., None]
        goes_down = below.speeds < velocities
        speeds = np.where(goes_down, below.speeds, above.speeds) - velocities
        vectors = np.where(goes_down[..., None, :], below.vectors, above.vectors)
        strengths = np.linalg.inv(vectors)
        greatest_speed = np.abs(speeds + velocities).max()

        count = len(system.components)
        enters = np.concatenate([speeds[0], -speeds[-1]], axis=1) > _STILL * greatest_speed
        if np.any(enters.sum(axis=1) != len(system.problem.boundary_conditions)):
            raise Breakdown("the conditions are not those of the waves that enter")
        at_ends = np.zeros((self.points, 2 * count, 2 * count))
        at_ends[:, :count, :count] = vectors[0]
        at_ends[:, count:, count:] = vectors[-1]
        return _Upwinding(
            upward=vectors * np.maximum(speeds, 0)[..., None, :] @ strengths,
            downward=vectors * np.minimum(speeds, 0)[..., None, :] @ strengths,
            entering=np.array([own[:, is_chosen] for own, is_chosen in zip(at_ends, enters, strict=True)]),
            greatest_speed=greatest_speed,
        )

    @functools.cached_property
    def _end_coordinates(self) -> list:
        return self.system.coordinates(np.nan, self.times)  # A condition knows its own place.

    def _end_of(self, point: tuple[float | None, ...]) -> int:
        space = self.system.space
        return operators.LOW_END if point[space] == self.system.problem.bounds[space, 0] else operators.HIGH_END

    def _at_ends(self, field: Field) -> list[Jet]:
        """The components and the `integrated` unknowns, at the low end and at the high."""
        system = self.system
        names = [*system.components, *map(Derivative, system.integrated)]
        sides = np.concatenate([self._to(ENDS) @ field, self.integrals(field, ENDS, self.nodes)])
        return [dict(zip(names, sides[:, end, end], strict=True)) for end in (0, -1)]

    def _boundary_residuals(self, field: Field) -> Float[np.ndarray, "conditions time_nodes"]:
        system = self.system
        at_ends = self._at_ends(field)
        conditions = system.problem.boundary_conditions
        residuals = np.zeros((len(conditions), self.points))
        for row, condition in enumerate(conditions):
            sources = [(at_ends[self._end_of(term.point)], system.derivative_of(term)) for term in condition.terms]
            values = [jet[derivative] for jet, derivative in sources]
            if system.is_displacement(condition):
                velocities = [jet[derivative.along_time()] for jet, derivative in sources]
                through_terms = sum(map(np.multiply, condition.partials(self._end_coordinates, values), velocities))
                residuals[row] = condition.axis_partials(self._end_coordinates, values)[system.problem.time]
                residuals[row] += through_terms
            else:
                residuals[row] = condition(self._end_coordinates, values)
        return residuals

    @functools.cached_property
    def _boundary_gains(self) -> Float[np.ndarray, "times 2*components conditions"]:
        """From the conditions' residuals to the entering waves that would cause them."""
        system = self.system
        conditions = system.problem.boundary_conditions
        jacobian = np.zeros((self.points, len(conditions), 2, len(system.components)))
        for row, condition in enumerate(conditions):
            partials = condition.partials(self._end_coordinates, [0.0] * len(condition.terms))
            for term, partial in zip(condition.terms, partials, strict=True):
                derivative = system.derivative_of(term)
                read = derivative.along_time() if system.is_displacement(condition) else derivative
                if read in system.components:
                    jacobian[:, row, self._end_of(term.point), system.components.index(read)] += partial
        entering = self._upwinding.entering
        return entering @ np.linalg.inv(jacobian.reshape(self.points, len(conditions), entering.shape[1]) @ entering)


def across_cells(
    on_breaks: Float[np.ndarray, "breaks times"], nodes: Nodes
) -> Float[np.ndarray, "cells space_nodes times"]:
    """Interpolates linearly between each two breaks."""
    fractions = (np.array(nodes)[:, None] + 1) / 2
    return on_breaks[:-1, None] + fractions * np.diff(on_breaks, axis=0)[:, None]


@functools.cache
def _lifts(points: int) -> Float[np.ndarray, "2 points"]:
    """A unit impulse at each end of the reference interval, projected on the polynomials, at the Gauss points."""
    _, weights = gauss_legendre(points)
    return operators.from_gauss_points(points, ENDS) / weights


def _product(matrices: Matrices, vectors: Field | OnBreaks) -> np.ndarray:
    return np.einsum("...ab,b...->a...", matrices, vectors)
