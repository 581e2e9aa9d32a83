"""Pseudo-arclength continuation on the host (Keller, 1977; Allgower and Georg, Numerical Continuation Methods).

A *branch* is a curve of solutions of equations with one parameter. From a point on it, a step goes along the tangent,
and Newton's method then returns to the branch within the hyperplane normal to that tangent. Unlike a step in the
parameter, this passes round folds.

The points own that linear algebra, as the iterates of `newton` do, so that a point may change its discretisation. Here
are the control of the step length, and the search for places along a step. Lengths are in a norm in which a change of 1
makes a different solution.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterator
from typing import Generic, NamedTuple, Protocol, Self, TypeVar

import scipy.optimize

from oscjax.core.errors import ConvergenceError

_FIRST_LENGTH = 0.02
_MAX_LENGTH = 0.15
_MIN_LENGTH = 1e-9  # Where no step this long succeeds, the branch ends.
CORNER_LENGTH = 1e-6  # A step this short that is still strained turns a corner, and is accepted.
_MAX_STRAIN = 2.0  # A step with more is taken again, shorter.
_SAFETY = 0.9
_MAX_LENGTH_RATIO = 2.0  # Of one step to the next, either way.
_SINGULAR_LENGTH = 1e-4  # A bound at which the equations are singular is approached to within this.
ROOT_TOLERANCE = 1e-12  # In length.


class Point(Protocol):
    """A solution on a branch, with a unit tangent that points the way."""

    @property
    def parameter(self) -> float: ...

    @property
    def slope(self) -> float:
        """The tangent's component along the parameter."""

    @property
    def reach(self) -> float:
        """The longest step that may be taken from here."""

    def step(self, length: float) -> tuple[Self, float] | None:
        """The point at this pseudo-arclength, or None if Newton's method fails; and the step's *strain*.

        That is how much the branch bent or changed on the way, over what is wanted of one step.
        """


P = TypeVar("P", bound=Point)


class Place(NamedTuple, Generic[P]):
    """A point of an arc, at its pseudo-arclength from the arc's origin."""

    length: float
    point: P


@dataclasses.dataclass(frozen=True)
class Arc(Generic[P]):
    """The part of a branch between two places that single steps from `origin` reach."""

    origin: P
    start: Place[P]
    end: Place[P]

    @property
    def length(self) -> float:
        return self.end.length - self.start.length

    def at(self, length: float) -> Place[P]:
        """The place at this pseudo-arclength.

        Raises `ConvergenceError`, with the length as its result, if Newton's method fails there. Between two points
        that it has reached, that means a singular point.
        """
        for known in (self.start, self.end):
            if length == known.length:
                return known
        step = self.origin.step(length)
        if step is None:
            raise ConvergenceError(
                f"Newton's method failed between two points, near {self.origin.parameter:.8g}.", length
            )
        return Place(length, step[0])

    def root(self, function: Callable[[P], float], tolerance: float = ROOT_TOLERANCE) -> Place[P]:
        """Where a function that has opposite signs at the two ends is zero, by Brent's method."""
        places = {}

        def value(length: float) -> float:
            places[length] = self.at(length)
            return function(places[length].point)

        return places[scipy.optimize.brentq(value, self.start.length, self.end.length, xtol=tolerance)]

    def split(self, place: Place[P]) -> tuple["Arc[P]", "Arc[P]"]:
        """The parts before and after a place."""
        return Arc(self.origin, self.start, place), Arc(self.origin, place, self.end)

    @property
    def turns(self) -> bool:
        """Whether the parameter moves in opposite directions at the two ends."""
        return (self.start.point.slope > 0) != (self.end.point.slope > 0)


def arcs_from(start: P, low: float, high: float) -> Iterator[Arc[P]]:
    """The steps along a branch, until its parameter leaves the range from `low` to `high`.

    The last arc ends on that bound, or just before it if the equations are singular there. Raises `ConvergenceError`
    where no further step succeeds.
    """
    point = start
    length = _FIRST_LENGTH
    while True:
        length = min(length, point.reach)
        if length < _MIN_LENGTH:
            raise ConvergenceError(f"no step beyond {point.parameter:.8g} succeeds, however short")
        following, strain = point.step(length) or (None, math.inf)
        is_strained = strain > _MAX_STRAIN and length > CORNER_LENGTH
        if following is None or is_strained:
            length /= _MAX_LENGTH_RATIO
            continue

        arc = Arc(point, Place(0.0, point), Place(length, following))
        try:
            leaving = _exit(arc, low, high)
        except ConvergenceError:  # Near a singular point, Newton's method needs a closer start.
            if length < _SINGULAR_LENGTH:
                return
            length /= _MAX_LENGTH_RATIO
            continue
        if leaving is not None:
            yield arc.split(leaving)[0]
            return
        yield arc
        point = following
        shrinkage = min(max(strain / _SAFETY, 1 / _MAX_LENGTH_RATIO), _MAX_LENGTH_RATIO)
        length = min(length / shrinkage, _MAX_LENGTH)


def _exit(arc: Arc[P], low: float, high: float) -> Place[P] | None:
    """Where an arc first leaves the range, if it does. It may do so and come back round a fold."""
    parts = [arc]
    if _may_turn_outside(arc, low, high):
        parts = list(arc.split(arc.root(lambda point: point.slope, CORNER_LENGTH)))
    for part in parts:
        reached = part.end.point.parameter
        if not low < reached < high:
            bound = low if reached <= low else high
            return part.root(functools.partial(_beyond, bound))
    return None


def _beyond(bound: float, point: Point) -> float:
    return point.parameter - bound


def _may_turn_outside(arc: Arc[P], low: float, high: float) -> bool:
    """Whether the arc turns, and either its end or the tangent at its start goes beyond a bound."""
    start = arc.start.point
    reached = (start.parameter + start.slope * arc.length, arc.end.point.parameter)
    return arc.turns and not low < min(reached) <= max(reached) < high
