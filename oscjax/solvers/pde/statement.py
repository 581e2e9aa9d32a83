"""Sorts a problem's conditions by face, finds its time axis, and names what is missing."""

import dataclasses
import functools
import math
from collections import Counter
from collections.abc import Sequence

import numpy as np

from oscjax.equations.analysis.forms import Term, form_of
from oscjax.equations.analysis.pointwise import Residual, residual_of, residuals_of
from oscjax.equations.analysis.structure import face_axis, fixed_coordinates, is_named_time, time_axis
from oscjax.equations.problem import Problem

MAX_SPATIAL_ORDER = 6


@dataclasses.dataclass(frozen=True, eq=False)
class Statement:
    """A problem with as many conditions as it needs.

    Attributes:
        conditions: For each axis, those at fixed places along it.
        orders: `[unknowns, axes]`, the highest derivatives in the equations.
        time: The axis to march along, or None.
    """

    axes: tuple[str, ...]
    names: tuple[str, ...]
    bounds: np.ndarray
    equations: tuple[Residual, ...]
    conditions: tuple[tuple[Residual, ...], ...]
    orders: np.ndarray
    time: int | None

    @property
    def space(self) -> list[int]:
        """The axes other than time."""
        return [axis for axis in range(len(self.axes)) if axis != self.time]

    @property
    def lengths(self) -> np.ndarray:
        """The extent of the box along each axis."""
        return self.bounds[:, 1] - self.bounds[:, 0]

    @property
    def origin(self) -> np.ndarray:
        """Where offsets count from: the low end of each axis, and the initial time."""
        return np.array([self.places(a)[0] if a == self.time else low for a, (low, _) in enumerate(self.bounds)])

    @property
    def linear(self) -> bool:
        """Whether the equations and the conditions in space are linear."""
        return all(r.linear for r in (*self.equations, *(r for axis in self.space for r in self.conditions[axis])))

    @functools.cached_property
    def periodic(self) -> np.ndarray:
        """`[unknowns, axes]`: whether an unknown's conditions along an axis say just that it is periodic."""
        found = np.zeros(self.orders.shape, bool)
        for unknown, axis in np.ndindex(found.shape):
            own = [r for r in self.conditions[axis] if any(term.unknown == unknown for term in r.terms)]
            values = any(not any(r.terms[0].orders) for r in own)
            found[unknown, axis] = values and all(_is_periodic(self, r, axis) for r in own)
        return found

    @functools.cached_property
    def carried(self) -> list[int]:
        """The axes along which a flow carries the only unknown. Each end needs a condition where that flow enters."""
        if len(self.names) > 1 or self.time is None or self.orders[0, self.time] != 1:
            return []
        return [
            axis
            for axis in self.space
            if self.orders[0, axis] == 1
            and all(sum(term.orders) == 1 for term in self.equations[0].terms if term.orders[axis])
            and all(len(fixed_coordinates(r.terms, axis)) == 1 for r in self.conditions[axis])
            and len(set(self.places(axis)) & set(self.bounds[axis])) == len(self.conditions[axis])
        ]

    @functools.cached_property
    def averaged(self) -> np.ndarray:
        """`[unknowns, axes]`: where an unknown is of first order, and periodic or carried. See `grid`."""
        return (self.orders == 1) & (self.periodic | np.isin(np.arange(len(self.axes)), self.carried))

    def places(self, axis: int) -> list[float]:
        """Where along `axis` there are conditions."""
        return sorted(
            {place for residual in self.conditions[axis] for place in fixed_coordinates(residual.terms, axis)}
        )

    def spelled(self, unknown: int, axis: int, order: int, place: float) -> str:
        """A term of a condition as a user would type it, such as `u_t(x,0)`."""
        point = ",".join(f"{place:.12g}" if a == axis else name for a, name in enumerate(self.axes))
        return f"{self.names[unknown]}{'_' * (order > 0)}{self.axes[axis] * order}({point})"

    def face(self, axis: int, place: float, digits: int = 12) -> str:
        """Such as `x = 1`, to `digits` of the axis's length."""
        offset = round(math.log10(max(np.abs(self.bounds[axis]).max() / self.lengths[axis], 1)))
        return f"{self.axes[axis]} = {place:.{digits + offset}g}"


def statement_of(problem: Problem) -> Statement:
    """Raises `ValueError` unless the conditions are of a kind and number that can fix one solution."""
    if len(problem.axes) > 3:
        raise ValueError(f"The domain has {len(problem.axes)} axes; the limit is three.")
    form = form_of(problem)
    by_axis: list[list[Residual]] = [[] for _ in problem.axes]
    for number, residual in enumerate(residuals_of(form.conditions, form.params), start=1):
        if (axis := face_axis(residual.terms)) is None:
            raise ValueError(
                f"Condition {number} must hold over a whole face: each unknown in it takes a number for one axis, "
                f"the same axis throughout, as in {problem.unknowns[0]}(0,{','.join(problem.axes[1:])})."
            )
        by_axis[axis].append(residual)
    stated = Statement(
        axes=problem.axes,
        names=problem.unknowns,
        bounds=np.array(list(problem.domain.values())),
        equations=tuple(residuals_of(form.equation, form.params)),
        conditions=tuple(map(tuple, by_axis)),
        orders=np.array(form.orders),
        time=time_axis(form, problem.axes),
    )
    if (order := stated.orders[:, stated.space].max()) > MAX_SPATIAL_ORDER:
        raise ValueError(f"A derivative has order {order}; with several axes the limit is {MAX_SPATIAL_ORDER}.")
    stated = dataclasses.replace(stated, conditions=tuple(_completed(stated, a) for a in range(len(by_axis))))
    for axis in range(len(by_axis)):
        if axis not in stated.carried:
            _require_count(stated, axis)
    if stated.time is not None:
        _require_initial(stated, stated.time)
    return stated


def _completed(stated: Statement, axis: int) -> tuple[Residual, ...]:
    """An axis's conditions. An unknown that is only said to be periodic gets that for each order below its own."""
    conditions, ends = list(stated.conditions[axis]), stated.bounds[axis].tolist()
    for unknown, order in enumerate(stated.orders[:, axis]):
        if stated.periodic[unknown, axis]:
            conditions = [r for r in conditions if r.terms[0].unknown != unknown]
            for lower in range(order):
                orders = tuple(lower * (a == axis) for a in range(len(stated.axes)))
                points = [tuple(end if a == axis else None for a in range(len(orders))) for end in ends]
                terms = [Term(unknown, orders, point) for point in points]
                conditions.append(residual_of(lambda point, values: values[0] - values[1], terms))
    return tuple(conditions)


def _is_periodic(stated: Statement, residual: Residual, axis: int) -> bool:
    """Whether `residual` says that one term is the same at both ends of `axis`."""
    terms = residual.terms
    if len(terms) != 2 or terms[0][:2] != terms[1][:2] or fixed_coordinates(terms, axis) != set(stated.bounds[axis]):
        return False
    point = np.random.default_rng(0).uniform(stated.bounds[:, :1], stated.bounds[:, 1:], (len(stated.axes), 4096))
    return residual.linear and not any(np.any(residual(point, [value, value])) for value in (0.0, 1.0))


def _require_count(stated: Statement, axis: int) -> None:
    name, conditions, orders = stated.axes[axis], stated.conditions[axis], stated.orders[:, axis]
    needed, given = orders.sum(), len(conditions)
    have = Counter(place for residual in conditions for place in fixed_coordinates(residual.terms, axis))
    counted = f"Along {name} the equation needs {needed} condition{'s' * int(needed != 1)} and has {given}."
    mentions = Counter(u for residual in conditions for u in {term.unknown for term in residual.terms})
    if given > needed:
        spare = [stated.names[u] for u in mentions if not orders[u]]
        why = f" {spare[0]} has no derivative along {name}, so it takes none there." if spare else ""
        raise ValueError(f"{counted}{why} Remove {given - needed} of those at {_faces(stated, axis, sorted(have))}.")
    if given == needed:
        return
    unknown = max(range(len(orders)), key=lambda u: orders[u] - mentions[u])
    low, high = stated.bounds[axis]
    timelike = axis == stated.time or (is_named_time(name) and len(have) < 2)
    place = next(iter(have), low) if timelike else min((low, high), key=lambda end: have[end])
    taken = {t.orders[axis] for r in conditions for t in r.terms if t.unknown == unknown and t.point[axis] == place}
    order = min(set(range(len(taken) + 1)) - taken)
    example = f"{stated.spelled(unknown, axis, order, place)} = 0"
    if timelike:
        what = ("value", "velocity", "derivative")[min(order, 2)]
        raise ValueError(
            f"{counted} The initial {what} at {stated.face(axis, place)} is missing: add one, as in {example}."
        )
    bare = [end for end in (low, high) if not have[end]]
    lacking = (
        f"There is none at {_faces(stated, axis, bare)}"
        if bare
        else f"The face {stated.face(axis, place)} needs another"
    )
    if needed == 1:
        example += ", on the side where the flow enters"
    elif len(have) == 1 and stated.time is None and axis == len(stated.axes) - 1:
        example += f" (or, if {name} is time, the initial velocity)"
    raise ValueError(f"{counted} {lacking}: add one, as in {example}.")


def _faces(stated: Statement, axis: int, places: Sequence[float]) -> str:
    return " and ".join(stated.face(axis, place) for place in places)


def _require_initial(stated: Statement, time: int) -> None:
    """The initial conditions must give each unknown and its rates below the equation's, and no condition more."""
    start, orders = stated.origin[time], stated.orders[:, time]
    for axis, conditions in enumerate(stated.conditions):
        for term in (term for residual in conditions for term in residual.terms):
            if term.orders[time] > orders[term.unknown] - (axis == time):
                raise ValueError(
                    f"A condition at {stated.face(axis, term.point[axis] or 0)} uses a derivative of order "
                    f"{term.orders[time]} along {stated.axes[time]}, but the equation has {stated.names[term.unknown]} "
                    f"only to order {orders[term.unknown]}, and itself fixes that derivative."
                )
    terms = [term for residual in stated.conditions[time] for term in residual.terms]
    given = {(term.unknown, term.orders[time]) for term in terms if sum(term.orders) == term.orders[time]}
    for unknown, order in enumerate(orders):
        for lower in range(order):
            if (unknown, lower) not in given:
                raise ValueError(
                    f"All conditions along {stated.axes[time]} are at {stated.face(time, start)}, as for a start in "
                    f"time, but none gives {stated.spelled(unknown, time, lower, start)}. Give that, or move one to "
                    "the other face."
                )
