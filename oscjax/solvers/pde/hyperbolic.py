"""A hyperbolic problem with one axis of space, as a system of first order: M w_t + B w_x + f(x, t, w) = 0.

An unknown of first order in time is one of the *components* w. One of second order gives two, its velocity and its
slope, and adds the equation (u_x)_t = (u_t)_x; the unknown itself is the integral of those. The eigenvalues of M^-1 B
are the speeds of the characteristics. Sorted, they number the *families* of those. See LeVeque, Finite Volume Methods
for Hyperbolic Problems, chapter 2.

Places and times are offsets from the problem's origin.
"""

import dataclasses
import functools
from collections.abc import Mapping
from typing import NamedTuple, TypeAlias

import numpy as np
from jaxtyping import Float

from oscjax.equations.analysis.forms import Term
from oscjax.equations.analysis.pointwise import PointwiseResidual, Values
from oscjax.solvers.pde.box import BoxProblem
from oscjax.solvers.pde.budget import Breakdown
from oscjax.solvers.pde.tensor import replaced

Matrices: TypeAlias = Float[np.ndarray, "*#points components components"]  # Constant ones have no axes of points.

_NUDGE_IN_FLOATS = 32  # How far beside a switch the data are read, so as to get their one-sided limit.
_REAL_SPEED = 1e-9  # A relative imaginary part below this is rounding.


class Derivative(NamedTuple):
    """An unknown, and how often it is differentiated."""

    unknown: int
    in_time: int = 0
    in_space: int = 0

    def along_time(self) -> "Derivative":
        """Its derivative in time."""
        return self._replace(in_time=self.in_time + 1)

    def along_space(self) -> "Derivative":
        """Its derivative in space."""
        return self._replace(in_space=self.in_space + 1)


Jet: TypeAlias = Mapping[Derivative, Values]


class Characteristics(NamedTuple):
    """The rising speeds at some points, and their eigenvectors in columns."""

    speeds: Float[np.ndarray, "*#points components"]
    vectors: Matrices


@dataclasses.dataclass(frozen=True, eq=False)
class HyperbolicSystem:
    """`problem` in that form, if it `is_semilinear`."""

    problem: BoxProblem

    @property
    def space(self) -> int:
        """The axis of space."""
        return self.problem.space_axes[0]

    @property
    def length(self) -> float:
        """That axis's."""
        return self.problem.lengths[self.space]

    @functools.cached_property
    def time_orders(self) -> list[int]:
        """Each unknown's."""
        return self.problem.orders[:, self.problem.time].tolist()

    @functools.cached_property
    def integrated(self) -> list[int]:
        """The unknowns of second order."""
        return [unknown for unknown, order in enumerate(self.time_orders) if order == 2]

    @functools.cached_property
    def components(self) -> list[Derivative]:
        """First each unknown or its velocity, at that unknown's index; then the slopes."""
        leading = [Derivative(unknown, in_time=order - 1) for unknown, order in enumerate(self.time_orders)]
        return leading + [Derivative(unknown, in_space=1) for unknown in self.integrated]

    @functools.cached_property
    def component_problem(self) -> BoxProblem:
        """A stand-in whose unknowns are the components, with no derivatives, so that its grids hold broken series."""
        return dataclasses.replace(
            self.problem,
            names=tuple(map(str, self.components)),
            equations=(),
            conditions=replaced(self.problem.conditions, self.space, ()),
            orders=np.zeros((len(self.components), 2), int),
        )

    @property
    def is_semilinear(self) -> bool:
        """Whether the problem has this form with M and B free of the unknowns, and linear conditions on the ends."""
        if not set(self.time_orders) <= {1, 2}:
            return False
        for equation in self.problem.equations:
            for term, reads in zip(equation.terms, equation.coefficient_reads, strict=True):
                excess = sum(term.orders) - self.time_orders[term.unknown]
                if excess > 0 or (excess == 0 and max(reads, default=0) >= equation.axes):
                    return False
        ends = self.problem.bounds[self.space]
        return all(
            condition.is_linear and term.point[self.space] in ends and sum(term.orders) < self.time_orders[term.unknown]
            for condition in self.problem.boundary_conditions
            for term in condition.terms
        )

    def has_coefficients_along(self, axis: int) -> bool:
        """Whether any coefficient of the equations varies along `axis`, rather than their sources alone."""
        return any(axis in reads for equation in self.problem.equations for reads in equation.coefficient_reads)

    def nudge(self, axis: int) -> float:
        """A distance that just clears a switch."""
        return _NUDGE_IN_FLOATS * self.problem.float_spacing(axis)

    def derivative_of(self, term: Term) -> Derivative:
        """What `term` names."""
        return Derivative(term.unknown, term.orders[self.problem.time], term.orders[self.space])

    def coordinates(self, places: Values, times: Values) -> list[Values]:
        """From offsets to the coordinates in the problem's order."""
        offsets = (places, times) if self.space == 0 else (times, places)
        return [start + offset for start, offset in zip(self.problem.origin, offsets, strict=True)]

    def jet(self, components: np.ndarray, rates: np.ndarray, gradients: np.ndarray, integrals: np.ndarray) -> Jet:
        """All that the equations may read: from w, w_t, w_x and the `integrated` unknowns, each along a first axis."""
        jet = {Derivative(unknown): integral for unknown, integral in zip(self.integrated, integrals, strict=True)}
        for index, component in enumerate(self.components):
            jet[component] = components[index]
            jet[component.along_space()] = gradients[index]
            if not component.in_space:
                jet[component.along_time()] = rates[index]
        return jet

    def residuals(self, places: Values, times: Values, jet: Jet) -> list[Values]:
        """Those of the problem's own equations."""
        coordinates = self.coordinates(places, times)
        return [
            equation(coordinates, [jet[self.derivative_of(term)] for term in equation.terms])
            for equation in self.problem.equations
        ]

    def principal_part(self, places: Values, times: Values) -> tuple[Matrices, Matrices]:
        """M^-1 and M^-1 B. The rows of M and B are the problem's equations, and then (u_x)_t - (u_t)_x."""
        coordinates = self.coordinates(places, times)
        coefficients = {}
        for row, equation in enumerate(self.problem.equations):
            partials = equation.partials(coordinates, [0.0] * len(equation.terms))
            for term, partial in zip(equation.terms, partials, strict=True):
                if sum(term.orders) == self.time_orders[term.unknown]:
                    coefficients[row, self.derivative_of(term)] = partial

        count = len(self.components)
        unknowns = len(self.time_orders)
        shape = np.broadcast_shapes(*map(np.shape, coefficients.values()))
        mass, flux = np.zeros((2, *shape, count, count))
        for row, column in np.ndindex(unknowns, count):
            component = self.components[column]
            flux[..., row, column] = coefficients.get((row, component.along_space()), 0.0)
            if column < unknowns:
                mass[..., row, column] = coefficients.get((row, component.along_time()), 0.0)
        for slope, velocity in enumerate(self.integrated, start=unknowns):
            mass[..., slope, slope] = 1
            flux[..., slope, velocity] = -1
        inverse_mass = np.linalg.inv(mass)
        return inverse_mass, inverse_mass @ flux

    def characteristics(self, places: Values, times: Values) -> Characteristics:
        """Raises `Breakdown` unless the speeds are real."""
        _, matrices = self.principal_part(places, times)
        speeds, vectors = np.linalg.eig(matrices)
        if np.abs(speeds.imag).max() > _REAL_SPEED * np.abs(speeds).max():
            raise Breakdown("the equations are not hyperbolic")
        rising = np.argsort(speeds.real, axis=-1)
        return Characteristics(
            np.take_along_axis(speeds.real, rising, -1), np.take_along_axis(vectors.real, rising[..., None, :], -1)
        )

    def is_displacement(self, condition: PointwiseResidual) -> bool:
        """Whether `condition` reads no component, as at a fixed end. Its derivative in time is then imposed."""
        return not any(self.derivative_of(term) in self.components for term in condition.terms)
