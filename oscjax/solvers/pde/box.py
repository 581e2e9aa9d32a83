"""A problem on a box, with its conditions sorted by face."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Mapping

import numpy as np
from jaxtyping import Bool, Float, Int

from oscjax.equations.analysis.pointwise import PointwiseResidual
from oscjax.equations.analysis.structure import fixed_coordinates

_PERIODICITY_SAMPLES = 4096  # Points of a face at which a condition must prove to be plain periodicity.
_POINT_DIGITS = 4  # Of each axis's length, in a message that places a feature.


@dataclasses.dataclass(frozen=True, eq=False)
class BoxProblem:
    """Equations and conditions on a product of intervals. `validation.box_problem` makes one.

    Attributes:
        axes: The names of the coordinates.
        names: The names of the unknowns.
        bounds: The low and high end of each axis.
        equations: One for each unknown.
        conditions: For each axis, those at fixed places along it.
        orders: The highest derivatives in the equations.
        time_axis: The axis to march along, or None for a steady problem.
    """

    axes: tuple[str, ...]
    names: tuple[str, ...]
    bounds: Float[np.ndarray, "axes 2"]
    equations: tuple[PointwiseResidual, ...]
    conditions: tuple[tuple[PointwiseResidual, ...], ...]
    orders: Int[np.ndarray, "unknowns axes"]
    time_axis: int | None

    @functools.cached_property
    def space_axes(self) -> list[int]:
        """The axes other than time. A *direction* is an index into this list."""
        return [axis for axis in range(len(self.axes)) if axis != self.time_axis]

    @property
    def time(self) -> int:
        """The time axis, for code that runs only where there is one."""
        assert self.time_axis is not None
        return self.time_axis

    @functools.cached_property
    def lengths(self) -> Float[np.ndarray, " axes"]:
        """The extent of the box along each axis."""
        return self.bounds[:, 1] - self.bounds[:, 0]

    @functools.cached_property
    def origin(self) -> Float[np.ndarray, " axes"]:
        """Where *offsets* count from: the low end of each axis of space, and the initial time."""
        origin = self.bounds[:, 0].astype(float)
        if self.time_axis is not None:
            origin[self.time_axis] = self.condition_places(self.time_axis)[0]
        return origin

    @property
    def boundary_conditions(self) -> list[PointwiseResidual]:
        """The conditions on the faces of space."""
        return [condition for axis in self.space_axes for condition in self.conditions[axis]]

    @property
    def initial_conditions(self) -> tuple[PointwiseResidual, ...]:
        """The conditions at the initial time. A steady problem has none."""
        return () if self.time_axis is None else self.conditions[self.time_axis]

    @property
    def is_linear(self) -> bool:
        """Whether the equations and the boundary conditions are linear."""
        return all(residual.is_linear for residual in itertools.chain(self.equations, self.boundary_conditions))

    @functools.cached_property
    def is_periodic(self) -> Bool[np.ndarray, "unknowns axes"]:
        """Whether an unknown's conditions along an axis say just that it is periodic."""
        periodic = np.zeros(self.orders.shape, bool)
        for unknown, axis in np.ndindex(periodic.shape):
            own = [condition for condition in self.conditions[axis] if unknown in condition.unknowns]
            includes_value = any(not any(condition.terms[0].orders) for condition in own)
            periodic[unknown, axis] = includes_value and all(self._joins_ends(condition, axis) for condition in own)
        return periodic

    @functools.cached_property
    def transport_axes(self) -> list[int]:
        """The axes along which a flow carries the only unknown. Each end needs a condition where that flow enters."""
        if len(self.names) > 1 or self.time_axis is None or self.orders[0, self.time_axis] != 1:
            return []
        return [axis for axis in self.space_axes if self._is_transport_axis(axis)]

    @functools.cached_property
    def has_central_flux(self) -> Bool[np.ndarray, "unknowns axes"]:
        """Where an unknown is of first order, and periodic or transported. See `collocation`."""
        is_transported = np.isin(np.arange(len(self.axes)), self.transport_axes)
        return (self.orders == 1) & (self.is_periodic | is_transported)

    def condition_places(self, axis: int) -> list[float]:
        """Where along `axis` there are conditions."""
        terms = [term for condition in self.conditions[axis] for term in condition.terms]
        return sorted(fixed_coordinates(terms, axis))

    def float_spacing(self, axis: int) -> float:
        """The widest gap between neighbouring floats along `axis`."""
        return float(np.spacing(np.abs(self.bounds[axis]).max()))

    def term_text(self, unknown: int, axis: int, order: int, place: float) -> str:
        """A term of a condition as a user would type it, such as `u_t(x,0)`."""
        arguments = list(self.axes)
        arguments[axis] = f"{place:.12g}"
        subscript = "_" + self.axes[axis] * order if order else ""
        return f"{self.names[unknown]}{subscript}({','.join(arguments)})"

    def place_text(self, axis: int, place: float, digits: int = 12) -> str:
        """Such as `x = 1`, to `digits` of the axis's length."""
        distance_from_zero = np.abs(self.bounds[axis]).max() / self.lengths[axis]
        leading_digits = round(math.log10(max(distance_from_zero, 1)))
        return f"{self.axes[axis]} = {place:.{digits + leading_digits}g}"

    def point_text(self, coordinates: Mapping[int, float]) -> str:
        """Such as `x = 0.37, t = 0`, for a point that is known only roughly."""
        texts = []
        for axis, coordinate in sorted(coordinates.items()):
            decimals = _POINT_DIGITS - math.ceil(math.log10(self.lengths[axis]))
            texts.append(self.place_text(axis, round(coordinate, decimals) + 0.0))  # Adding zero turns -0 into 0.
        return ", ".join(texts)

    def _is_transport_axis(self, axis: int) -> bool:
        conditions = self.conditions[axis]
        has_mixed_derivative = any(term.orders[axis] and sum(term.orders) > 1 for term in self.equations[0].terms)
        each_on_one_face = all(len(fixed_coordinates(condition.terms, axis)) == 1 for condition in conditions)
        ends_with_condition = set(self.condition_places(axis)) & set(self.bounds[axis])
        at_most_one_per_end = each_on_one_face and len(ends_with_condition) == len(conditions)
        return self.orders[0, axis] == 1 and not has_mixed_derivative and at_most_one_per_end

    def _joins_ends(self, condition: PointwiseResidual, axis: int) -> bool:
        """Whether `condition` says that one derivative of one unknown is the same at both ends of `axis`."""
        if len(condition.terms) != 2 or not condition.is_linear:
            return False
        first, second = condition.terms
        if (first.unknown, first.orders) != (second.unknown, second.orders):
            return False
        if fixed_coordinates(condition.terms, axis) != set(self.bounds[axis]):
            return False
        shape = (len(self.axes), _PERIODICITY_SAMPLES)
        points = np.random.default_rng(0).uniform(self.bounds[:, :1], self.bounds[:, 1:], shape)
        return not any(np.any(condition(points, [value, value])) for value in (0.0, 1.0))
