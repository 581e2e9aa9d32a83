"""Equations and conditions as operators that act on any JAX function, such as a network."""

from collections.abc import Callable, Mapping, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from oscjax.core.arrays import Parameters
from oscjax.core.records import Record, static
from oscjax.equations.analysis.forms import Relation, Term
from oscjax.equations.analysis.programs import Program
from oscjax.equations.analysis.taylor_mode import Orders, partial_derivatives
from oscjax.pinn.points import Points

Function = Callable[..., Float[jax.Array, " unknowns"]]  # Of one scalar for each axis.
Point = Float[jax.Array, " axes"]
PointOrColumns = Float[jax.Array, "axes *points"]  # One point, or one in each column.
Place = tuple[float | None, ...]  # A point with None for each coordinate that runs.


class DifferentialOperator(Record):
    """Residuals at one point as a function of some derivatives. Its numbers are leaves: new ones compile nothing.

    Attributes:
        terms: The derivatives.
        uses: For each residual, the terms that it reads.
        programs: The residuals' program for each precision, by its bits. If empty, the residuals are the terms.
    """

    terms: tuple[Term, ...] = static()
    uses: tuple[tuple[int, ...], ...] = static()
    programs: dict[int, Program]

    @classmethod
    def of_relations(cls, by_bits: Mapping[int, Relation]) -> "DifferentialOperator":
        """From one relation as it was traced in each precision."""
        first = next(iter(by_bits.values()))
        programs = {bits: relation.program for bits, relation in by_bits.items()}
        return cls(terms=first.terms, uses=first.uses, programs=programs)

    @classmethod
    def of_terms(cls, terms: Sequence[Term]) -> "DifferentialOperator":
        """The operator that only takes these derivatives."""
        return cls(terms=tuple(terms), uses=tuple((index,) for index in range(len(terms))), programs={})

    def only(self, rows: Sequence[int]) -> "DifferentialOperator":
        """The operator with just these residuals."""
        programs = {
            bits: program.sliced([program.code.outputs[row] for row in rows]) for bits, program in self.programs.items()
        }
        return self.replace(uses=tuple(self.uses[row] for row in rows), programs=programs)

    def __call__(self, function: Function, point: Point, params: Parameters) -> Float[jax.Array, " residuals"]:
        return self.of_values(self.term_values(function, point), point, params)

    def at_points(self, function: Function, points: Points, params: Parameters) -> Float[jax.Array, "points residuals"]:
        """The same as a call for each of `points`. All go through `function` together, which is twice as fast."""
        values = self.term_values(function, points.T)
        return jax.vmap(self.of_values, (0, 0, None))(values, points, params)

    def term_values(self, function: Function, point: PointOrColumns) -> list[jax.Array]:
        """Each term of `function`, by its own method `terms_at` if it has one, and otherwise by `differentiate`."""
        if hasattr(function, "terms_at"):
            return function.terms_at(self.replace(programs={}), point)
        return self.differentiate(function, point)

    def differentiate(self, function: Function, point: PointOrColumns) -> list[jax.Array]:
        """The terms, from one Taylor-mode pass for all their places. A term that nothing reads is zero."""
        used = {self.terms[index] for uses in self.uses for index in uses}
        places = sorted({term.point for term in used}, key=str)
        orders = sorted({term.orders for term in used})
        at_place = dict(zip(places, _derivatives_at(function, point, places, orders), strict=True))
        zero = jnp.zeros(point.shape[1:], point.dtype)
        return [at_place[term.point][term.orders][term.unknown] if term in used else zero for term in self.terms]

    def of_values(
        self, values: Sequence[jax.Array], point: Point, params: Parameters
    ) -> Float[jax.Array, " residuals"]:
        """The residuals where the terms have `values`. A condition on one face is given the point on that face."""
        if not self.programs:
            return jnp.stack(list(values))
        program = self.programs[8 * point.dtype.itemsize]
        faces = [_common_place([self.terms[index] for index in uses]) for uses in self.uses]
        on_face = {face: program(list(moved(point, face)), list(values), dict(params)) for face in set(faces)}
        return jnp.stack([on_face[face][row] for row, face in enumerate(faces)])

    def jacobian(self, function: Function, point: Point, params: Parameters) -> Float[jax.Array, "residuals terms"]:
        """The residuals' derivatives by the terms, about `function`: the coefficients of the linearised operator."""
        values = jnp.stack(self.term_values(function, point))
        return jax.jacfwd(lambda values: self.of_values(list(values), point, params))(values)


def _derivatives_at(
    function: Function, point: PointOrColumns, places: Sequence[Place], orders: Sequence[Orders]
) -> list[dict[Orders, jax.Array]]:
    """The derivatives with `point` moved to each of `places`."""
    points = [moved(point, place) for place in places]
    if len(places) == 1:
        return [partial_derivatives(function, points[0], orders)]
    if point.ndim > 1:
        found = partial_derivatives(function, jnp.concatenate(points, axis=1), orders)
        by_place = {key: jnp.split(values, len(places), axis=-1) for key, values in found.items()}
    else:
        found = jax.vmap(lambda point: partial_derivatives(function, point, orders))(jnp.stack(points))
        by_place = {key: list(values) for key, values in found.items()}
    return [{key: by_place[key][index] for key in orders} for index in range(len(places))]


def moved(point: PointOrColumns, place: Place) -> PointOrColumns:
    """`point` with the coordinates that `place` fixes."""
    is_fixed = np.array([coordinate is not None for coordinate in place])
    if not is_fixed.any():
        return point
    column = (-1,) + (1,) * (point.ndim - 1)
    coordinates = jnp.array([coordinate or 0.0 for coordinate in place], point.dtype)
    return jnp.where(is_fixed.reshape(column), coordinates.reshape(column), point)


def _common_place(terms: Sequence[Term]) -> Place:
    """The coordinates that all `terms` fix alike."""
    by_axis = zip(*(term.point for term in terms), strict=True)
    return tuple(coordinates[0] if len(set(coordinates)) == 1 else None for coordinates in by_axis)
