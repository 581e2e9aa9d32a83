"""The box on which a problem is solved, with a full set of conditions.

A user may leave out the conditions at two kinds of end. At infinity the unknowns then vanish. At a singular end the
series in the last element loses a degree instead, which only the regular solution can meet (the tau method of Lanczos).
"""

import dataclasses
import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np
from jaxtyping import Bool, Float
from scipy.sparse import csr_array

from oscjax.dynamics.eigenvalues.potential import along_line, drift, pure_derivative
from oscjax.dynamics.eigenvalues.statement import EigenProblem
from oscjax.equations.analysis.forms import Term
from oscjax.equations.analysis.infinity import stand_in_bounds
from oscjax.equations.analysis.pointwise import PointwiseResidual, residual_of, residuals_of
from oscjax.equations.analysis.structure import condition_terms, face_axis, fixed_coordinates, initial_point
from oscjax.numerics.sampling import golden_fractions
from oscjax.solvers.pde import (
    BoxProblem,
    TensorGrid,
    conditions_by_axis,
    element_tails,
    operators,
    require_count,
    with_periodic_derivatives,
)

# An end is singular if a coefficient, over that of the highest derivative, has a pole there: between these two
# distances from the end, in lengths of the axis, it then grows a thousandfold or more. An integrable one grows less.
_POLE_DISTANCES = np.array([1e-6, 1e-9])
_POLE_GROWTH = 300
_WEIGHT_DECAY = 10.0  # A weight that falls faster than the distance to twice this power falls exponentially.
_PLATE_ORDER = 4


@dataclasses.dataclass(frozen=True, eq=False)
class StatedCondition(PointwiseResidual):
    """One of the user's conditions, with its `number` among them from 0. Any other has constant coefficients."""

    number: int


@dataclasses.dataclass(frozen=True, eq=False)
class ModalBox(BoxProblem):
    """A steady problem on a finite box, of which the ends that are `is_open` stand for infinity.

    At those of them that `may_grow`, no solution decays, as in Hermite's equation. They count as singular ends.
    """

    is_open: Bool[np.ndarray, "axes 2"]
    may_grow: Bool[np.ndarray, "axes 2"]
    anchor: Float[np.ndarray, " axes"]

    @property
    def origin(self) -> Float[np.ndarray, " axes"]:  # type: ignore[override]
        """Offsets count from a point that stays when the open ends move, and near which floats are dense."""
        return self.anchor

    @property
    def has_central_flux(self) -> Bool[np.ndarray, "unknowns axes"]:  # type: ignore[override]
        """Nowhere, since a central flux adds spurious modes of low frequency."""
        return np.zeros(self.orders.shape, bool)

    def resized(self, bounds: Float[np.ndarray, "axes 2"]) -> "ModalBox":
        """With other bounds, to which the conditions on the ends move."""
        moves = [
            dict(zip(old, new, strict=True)) for old, new in zip(self.bounds.tolist(), bounds.tolist(), strict=True)
        ]

        def moved(condition: PointwiseResidual) -> PointwiseResidual:
            terms = [
                term._replace(point=tuple(map(dict.get, moves, term.point, term.point))) for term in condition.terms
            ]
            return dataclasses.replace(condition, terms=tuple(terms))

        conditions = tuple(tuple(map(moved, along_axis)) for along_axis in self.conditions)
        return dataclasses.replace(self, bounds=bounds, conditions=conditions)


class ModalGrid(TensorGrid):
    """A grid on which the "derivative" of order -n at an end is the nth highest coefficient of the element there."""

    problem: ModalBox

    def evaluation(self, unknown: int, direction: int, order: int = 0, place: float | None = None) -> csr_array:
        if order >= 0:
            return super().evaluation(unknown, direction, order, place)
        count = self.meshes[direction].element_count
        element = 0 if place == self.problem.bounds[direction, 0] else count - 1
        if count == 1 and place == self.problem.bounds[direction, 1]:  # The low end may have taken the highest.
            order -= _tau_count(self.problem, unknown, direction, self.problem.bounds[direction, 0])
        return operators.element_rows(np.array([element]), np.eye(self.modes[unknown, direction])[[order]], count)

    def tails(self, vectors: np.ndarray) -> list[Float[np.ndarray, " elements"]]:
        """Along each axis, each element's largest last coefficients, but for those that a singular end zeroes."""
        shifted = np.abs(vectors).max(axis=1, keepdims=True)
        for unknown, tensor in enumerate(self.unpack(shifted)):
            for axis, count in enumerate(self.element_counts):
                by_element = np.moveaxis(tensor, axis, 0)
                terms = self.modes[unknown, axis]
                for end, first in zip(self.problem.bounds[axis], (0, (count - 1) * terms), strict=True):
                    if zeroed := _tau_count(self.problem, unknown, axis, end):
                        by_element[first : first + terms] = np.roll(by_element[first : first + terms], zeroed, axis=0)
        return element_tails(self, shifted, np.ones(len(self.shapes)), np.ones(self.element_counts))


def modal_box(
    problem: EigenProblem, anchor: Float[np.ndarray, " axes"], bounds: Float[np.ndarray, "axes 2"]
) -> ModalBox:
    """The problem within finite `bounds`. Raises `ValueError` unless its conditions can single out eigenvalues."""
    form = problem.form
    stated = problem.problem
    normals = [face_axis(terms) for terms in condition_terms(form)]
    conditions = []
    for axis, residuals in enumerate(conditions_by_axis(stated, form)):
        numbers = [number for number, normal in enumerate(normals) if normal == axis]
        pairs = zip(residuals, numbers, strict=True)
        conditions.append(tuple(StatedCondition(own.terms, own.watched, own.axes, number) for own, number in pairs))
    box = ModalBox(
        axes=stated.axes,
        names=stated.unknowns,
        bounds=stand_in_bounds(problem.bounds),
        equations=tuple(residuals_of(form.equation, form.params)),
        conditions=tuple(conditions),
        orders=np.array(form.orders),
        time_axis=None,
        is_open=np.isinf(problem.bounds),
        may_grow=np.zeros(bounds.shape, bool),
        anchor=anchor,
    ).resized(bounds)
    box = dataclasses.replace(box, may_grow=_growing_ends(problem, box))
    _require_boundary_problem(problem, box)
    _require_supported_corners(box)
    return dataclasses.replace(box, conditions=tuple(_completed(problem, box, axis) for axis in range(len(bounds))))


def _growing_ends(problem: EigenProblem, box: ModalBox) -> Bool[np.ndarray, "axes 2"]:
    """The open ends without a condition at which the weight of a Sturm-Liouville problem dies away."""
    if not box.is_open[0].any():
        return box.may_grow
    is_bare = [not _conditions_at(box.conditions[0], 0, end) for end in box.bounds[0]]
    exponents = drift(problem, box.bounds[0]) * (box.bounds[0] - box.anchor[0])
    return box.is_open & is_bare & (exponents < -_WEIGHT_DECAY)


def _require_boundary_problem(problem: EigenProblem, box: ModalBox) -> None:
    for axis, name in enumerate(box.axes):
        if not box.orders[:, axis].any():
            raise ValueError(f"The equation has no derivative along {name}, so leave {name} out of the domain.")
    is_complete = len(box.axes) == 1 and len(box.conditions[0]) == box.orders.sum()
    if is_complete and initial_point(problem.form) is not None:
        raise ValueError(
            f"All conditions are at one value of {box.axes[0]}, so they start a motion and single out no eigenvalues. "
            "Give conditions at both ends."
        )


def _require_supported_corners(box: ModalBox) -> None:
    """Where two free edges of a plate meet, the corner needs a condition of its own (Kirchhoff's, of no force)."""
    for unknown, orders in enumerate(box.orders):
        free_edges = [
            (axis, end)
            for axis in np.flatnonzero(orders >= _PLATE_ORDER).tolist()
            for end in box.bounds[axis].tolist()
            if _is_free_edge(
                [own for own in _conditions_at(box.conditions[axis], axis, end) if unknown in own.unknowns]
            )
        ]
        for first, second in itertools.combinations(free_edges, 2):
            if first[0] != second[0]:
                raise ValueError(
                    f"The free edges {box.place_text(*first)} and {box.place_text(*second)} meet in a corner, which "
                    "needs a condition at a point. That is not supported: one of any two adjacent edges must be held."
                )


def _is_free_edge(conditions: Sequence[PointwiseResidual]) -> bool:
    """Whether there are conditions, and none of them holds just the value or a slope."""
    return bool(conditions) and all(any(sum(term.orders) > 1 for term in own.terms) for own in conditions)


def _conditions_at(conditions: Sequence[PointwiseResidual], axis: int, end: float) -> list[PointwiseResidual]:
    return [condition for condition in conditions if end in fixed_coordinates(condition.terms, axis)]


def _tau_count(box: ModalBox, unknown: int, axis: int, end: float) -> int:
    terms = [condition.terms[0] for condition in _conditions_at(box.conditions[axis], axis, end)]
    return sum(term.unknown == unknown and term.orders[axis] < 0 for term in terms)


def _completed(problem: EigenProblem, box: ModalBox, axis: int) -> tuple[PointwiseResidual, ...]:
    """The conditions along one axis, with those that go without saying. Raises `ValueError` if the count is wrong."""
    needed = int(box.orders[:, axis].sum())
    conditions = list(box.conditions[axis])
    if len(conditions) < needed:
        conditions = list(with_periodic_derivatives(box, axis))
    bare_ends = list(_ends_that_need_no_condition(problem, box, axis)) if len(conditions) < needed else []

    def given_at(side: int) -> list[PointwiseResidual]:
        return _conditions_at(conditions, axis, box.bounds[axis, side])

    def surplus(unknown: int) -> int:
        return sum(unknown in condition.unknowns for condition in conditions) - box.orders[unknown, axis]

    while len(conditions) < needed:
        with_room = [(side, unknown) for side, unknown in bare_ends if len(given_at(side)) < math.ceil(needed / 2)]
        if not with_room:
            break
        side, unknown = min(with_room, key=lambda choice: (len(given_at(choice[0])), surplus(choice[1])))
        conditions.append(_implied_condition(box, unknown, axis, side, given_at(side)))
    try:
        require_count(dataclasses.replace(box, conditions=(tuple(conditions),) * len(box.axes)), axis)
    except ValueError as error:
        note = " That count includes those which an infinite or singular end implies." if bare_ends else ""
        raise ValueError(f"{error}{note}") from None
    return tuple(conditions)


def _implied_condition(
    box: ModalBox, unknown: int, axis: int, side: int, given: Sequence[PointwiseResidual]
) -> PointwiseResidual:
    """Zeroes the lowest derivative that is still free at infinity, or the highest coefficient at a singular end."""
    taken = {term.orders[axis] for condition in given for term in condition.terms if term.unknown == unknown}
    candidates = itertools.count(0) if (box.is_open & ~box.may_grow)[axis, side] else itertools.count(-1, -1)
    order = next(order for order in candidates if order not in taken)
    axes = range(len(box.axes))
    term = Term(
        unknown,
        orders=tuple(order if other == axis else 0 for other in axes),
        point=tuple(float(box.bounds[axis, side]) if other == axis else None for other in axes),
    )
    return residual_of(lambda point, values: values[0], [term])


def _ends_that_need_no_condition(problem: EigenProblem, box: ModalBox, axis: int) -> Iterator[tuple[int, int]]:
    """Each as its side, 0 or 1, and an unknown for which it is infinite or singular."""
    generic_point = box.bounds[:, 0] + box.lengths * golden_fractions(len(box.axes))
    unknowns = np.flatnonzero(box.orders[:, axis]).tolist()
    for side, inward in enumerate((1, -1)):
        if box.is_open[axis, side]:
            yield from ((side, unknown) for unknown in unknowns)
            continue
        places = box.bounds[axis, side] + inward * box.lengths[axis] * _POLE_DISTANCES
        sizes = np.abs(problem.coefficients(problem.form.equation, along_line(generic_point, axis, places)))
        for unknown in unknowns:
            highest = pure_derivative(problem, unknown, axis, box.orders[unknown, axis])
            if highest is not None:
                ratios = sizes / sizes[..., [highest]].max(axis=0)
                if np.any(ratios[:, :, -1] > _POLE_GROWTH * ratios[:, :, 0]):
                    yield side, unknown
