"""A whole diagram: the branches through some starting solutions, and those that begin at their bifurcations."""

import dataclasses
import enum
import itertools
import math
from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np

from oscjax.core.errors import ConvergenceError
from oscjax.dynamics.orbits.bifurcations import BranchArc, Located, meets_parent, scanned
from oscjax.dynamics.orbits.cycle_points import CyclePoint
from oscjax.dynamics.orbits.points import RANGE_IN_UNITS, BranchPoint, Offshoot, same_parameter, same_solution
from oscjax.numerics.continuation import arcs_from

MAX_STEPS = 2000  # On one branch.
MAX_BRANCHES = 40

# A branch is taken to have no bound once its scales have grown by the first factor; or by the second, if by then
# rounding errors take up a share of the tolerance, as they do on the way to an undamped resonance.
_MAX_GROWTH = 1e14
_LARGE_GROWTH = 1e4
_UNBOUNDED_ERROR_SHARE = 0.1
_SHRUNK = 0.01  # A cycle that shrinks to this share of its greatest size has reached its Hopf point.
_MIN_SPEED = 1e-4  # In sizes for each period. A slower cycle lingers at an equilibrium.
_LINGERING_SLOPE = 0.01
_NEAR_BIFURCATION = 0.05  # In the units of a metric.

# The first point of a new branch lies as far from its bifurcation as these allow, or up to twenty times nearer.
_BIRTH_PARAMETER_CHANGE = 2e-3  # Of the range.
_BIRTH_PERIOD_CHANGE = 0.02
_BIRTH_MULTIPLIER_CHANGE = 0.1
_MIN_BIRTH_CHANGE = 0.05
_BIRTH_TRIALS = 14
_BIRTH_RATIOS = (4.0, 100.0)  # The least and the most by which one trial's distance differs from the last.
_DEGENERATE_CHANGE = 1e-9


class Ending(enum.Enum):
    """Why a branch ends. Those that a user should know of have a text."""

    BOUND = enum.auto()
    LOOP = enum.auto()
    PARENT = enum.auto()
    HOPF = "shrinks to an equilibrium"
    HOMOCLINIC = "runs into an equilibrium, as at a homoclinic orbit, so that its period grows without bound"
    UNBOUNDED = "grows beyond what float64 can follow"
    TOO_LONG = f"was left after {MAX_STEPS:,} steps"
    STALLED = "cannot be continued, as where a motion sticks at a switch or the equation has no real value"


class Branch(NamedTuple):
    """One curve of solutions.

    Attributes:
        arcs: Its steps, split at the bifurcations.
        found: Those bifurcations.
        ending: Why it ends.
        birth: The bifurcation of another branch at which it begins, if it does.
        death: The Hopf point at which it ends, if it does.
        generation: How many bifurcations lie between it and a starting solution.
    """

    arcs: list[BranchArc]
    found: list[Located]
    ending: Ending
    birth: Located | None = None
    death: Located | None = None
    generation: int = 0

    @property
    def points(self) -> list[BranchPoint]:
        return [self.arcs[0].start.point, *(arc.end.point for arc in self.arcs)]

    @property
    def span(self) -> tuple[float, float]:
        """The least and the greatest value of the parameter on it."""
        values = [point.parameter for point in self.points]
        return min(values), max(values)


@dataclasses.dataclass(frozen=True)
class Diagram:
    """The branches that are known so far.

    Attributes:
        bounds: The range of the parameter.
        follow: The kinds of bifurcation whose new branches are followed.
        depth: The last generation.
        branches: In the order in which they were followed.
        left: The bifurcations whose new branches were not followed, each with the reason.
        nonsmooth: The values of the parameter at which an equilibrium was passed over, since it has no linearisation.
    """

    bounds: tuple[float, float]
    follow: Collection[str]
    depth: int
    branches: tuple[Branch, ...] = ()
    left: tuple[tuple[Located, str], ...] = ()
    nonsmooth: tuple[float, ...] = ()

    def points_at(self, value: float) -> Iterator[BranchPoint]:
        """The known solutions at one value of the parameter. Where two arcs meet, one may come twice."""
        for arc in itertools.chain.from_iterable(branch.arcs for branch in self.branches):
            ends = (arc.start.point, arc.end.point)
            at_value = [point for point in ends if same_parameter(point, value)]
            if at_value:
                yield at_value[0]
            elif (ends[0].parameter < value) != (ends[1].parameter < value):
                try:
                    yield arc.root(lambda point: point.parameter - value).point
                except ConvergenceError:
                    continue

    def reaches(self, value: float) -> bool:
        """Whether some branch has a solution at this value."""
        return any(branch.span[0] <= value <= branch.span[1] for branch in self.branches)

    def has(self, point: BranchPoint) -> bool:
        return any(same_solution(point, known) for known in self.points_at(point.parameter))

    def passing_over(self, value: float) -> "Diagram":
        """With a record of an equilibrium at this value that has no linearisation."""
        return dataclasses.replace(self, nonsmooth=tuple(sorted({*self.nonsmooth, value})))

    def with_seed(self, seed: BranchPoint) -> "Diagram":
        """With the branch through a solution that faces up the range, and its descendants, unless it is known."""
        if self.has(seed):
            return self
        low, high = self.bounds
        diagram = self
        for start, bound in ((seed, high), (seed.reversed(), low)):
            if not same_parameter(seed, bound):
                diagram = diagram._with_branch(start, None, 0)
                if diagram.branches and diagram.branches[-1].ending is Ending.LOOP:
                    break
        return diagram._with_descendants(len(self.branches))

    def _with_descendants(self, first: int) -> "Diagram":
        """Follows the offshoots of the branches from number `first` on, generation by generation."""
        diagram = self
        index = first
        while index < len(diagram.branches):
            parent = diagram.branches[index]
            for located in parent.found:
                diagram = diagram._with_offshoots(located, parent.generation + 1)
            index += 1
        return diagram

    def _with_offshoots(self, located: Located, generation: int) -> "Diagram":
        if located.kind not in self.follow or any(branch.death is located for branch in self.branches):
            return self
        if located.place.point.problem.model.is_linear:
            return self._leaving(located, "in a linear equation it has every amplitude at that one value")
        if generation > self.depth:
            return self._leaving(located, f"it lies deeper than depth = {self.depth}")
        if len(self.branches) >= MAX_BRANCHES:
            return self._leaving(located, f"the limit is {MAX_BRANCHES} branches")
        starts = [
            _first_point(offshoot, located) for offshoot in located.place.point.offshoots(located.kind, located.shift)
        ]
        if not any(starts):
            return self._leaving(located, "it is degenerate, as in a conservative equation")
        diagram = self
        for start in filter(None, starts):
            if self.bounds[0] < start.parameter < self.bounds[1] and not diagram.has(start):
                diagram = diagram._with_branch(start, located, generation)
        return diagram

    def _leaving(self, located: Located, reason: str) -> "Diagram":
        return dataclasses.replace(self, left=(*self.left, (located, reason)))

    def _with_branch(self, start: BranchPoint, birth: Located | None, generation: int) -> "Diagram":
        arcs, ending = _traced(start, self.bounds, has_parent=birth is not None and birth.kind != "hopf")
        if not arcs:
            return self if birth is None else self._leaving(birth, "no step along it succeeds")
        arcs, found = scanned(arcs)
        if ending is Ending.PARENT and found:  # Beyond the tip, it would only retrace itself or its mirror image.
            arcs = _up_to(arcs, found[-1])
        known = [located for branch in self.branches for located in branch.found]
        found = [located for located in found if not any(_is_same_branch_point(located, other) for other in known)]
        death = None
        if ending is Ending.HOPF:
            hopf_points = (located for located in known if located.kind == "hopf" and located is not birth)
            death = next((located for located in hopf_points if _is_near(arcs[-1].end.point, located)), None)
        return dataclasses.replace(
            self, branches=(*self.branches, Branch(arcs, found, ending, birth, death, generation))
        )


def _traced(start: BranchPoint, bounds: tuple[float, float], has_parent: bool) -> tuple[list[BranchArc], Ending]:
    arcs: list[BranchArc] = []
    try:
        for arc in arcs_from(start, *bounds):
            closing = _closing_arc(start, arc) if arcs else None
            arcs.append(closing or arc)
            ending = Ending.LOOP if closing else _ending(start, arc, has_parent)
            if ending is not None or len(arcs) >= MAX_STEPS:
                return arcs, ending or Ending.TOO_LONG
    except ConvergenceError:
        return arcs, Ending.STALLED
    return arcs, Ending.BOUND


def _closing_arc(start: BranchPoint, arc: BranchArc) -> BranchArc | None:
    """The part of an arc up to the branch's own start, if it passes that."""
    sense = math.copysign(1, start.slope)
    if not sense * arc.start.point.parameter < sense * start.parameter <= sense * arc.end.point.parameter:
        return None
    place = arc.root(lambda point: point.parameter - start.parameter)
    return arc.split(place)[0] if same_solution(place.point, start) else None


def _ending(start: BranchPoint, arc: BranchArc, has_parent: bool) -> Ending | None:
    point = arc.end.point
    if has_parent and meets_parent(arc):
        return Ending.PARENT
    growth = (point.metric.scales / start.metric.scales).max()
    is_losing_digits = point.row.error > _UNBOUNDED_ERROR_SHARE * point.problem.tol
    if growth > _MAX_GROWTH or (growth > _LARGE_GROWTH and is_losing_digits):
        return Ending.UNBOUNDED
    if not isinstance(point, CyclePoint) or point.problem.is_driven:
        return None
    cycle = point.solved.cycle
    if point.growth < 0 and (cycle.states_of(cycle.swings) < _SHRUNK * point.metric.scales).all():
        return Ending.HOPF
    speeds = cycle.period * abs(cycle.velocities_of(cycle.jets)) / cycle.states_of(cycle.sizes)
    is_level = abs(point.slope) < _LINGERING_SLOPE * point.metric.parameter_scale
    is_slowing = cycle.period > arc.start.point.row.period
    return Ending.HOMOCLINIC if speeds.max(axis=2).min() < _MIN_SPEED and is_level and is_slowing else None


def _up_to(arcs: list[BranchArc], located: Located) -> list[BranchArc]:
    ends = [arc.end.point is located.place.point for arc in arcs]
    return arcs[: ends.index(True) + 1] if any(ends) else arcs[:-1] or arcs


def _is_near(point: BranchPoint, located: Located) -> bool:
    """Whether a point is close to a bifurcation, whatever their periods."""
    row = point.row
    differences = np.maximum(abs(row.minimum - located.row.minimum), abs(row.maximum - located.row.maximum))
    scales = np.maximum(point.unknown_scales, located.place.point.unknown_scales)
    is_level = abs(row.parameter - located.row.parameter) < _NEAR_BIFURCATION * point.metric.parameter_scale
    return is_level and bool((differences < _NEAR_BIFURCATION * scales).all())


def _is_same_branch_point(located: Located, other: Located) -> bool:
    """Both branches through a branch point find it, and a doubled orbit finds the period doubling at which it ends."""
    point = located.place.point
    allowed = 10 * (located.row.error + other.row.error) + _DEGENERATE_CHANGE * point.metric.parameter_scale
    return (
        located.kind == "branch"
        and abs(located.row.parameter - other.row.parameter) < allowed
        and _is_near(point, other)
    )


def _first_point(offshoot: Offshoot, birth: Located) -> BranchPoint | None:
    """A point of a new branch that is near its start, yet clear of it. None if the branch has no such point.

    How far that is depends on the unknowns' units, so the distance is sought on a logarithmic scale.
    """
    too_near = 0.0
    too_far = math.inf
    distance = 1.0
    best = None
    for _ in range(_BIRTH_TRIALS):
        point = offshoot(distance)
        change = math.inf if point is None else _change_from_birth(point, birth)
        if change <= 1:
            best = point
            too_near = distance
        else:
            too_far = distance
        if _MIN_BIRTH_CHANGE <= change <= 1 or too_far < 2 * too_near:
            break
        misfit = max(change, 1 / (change + _DEGENERATE_CHANGE))
        ratio = np.clip(math.sqrt(misfit), *_BIRTH_RATIOS)  # The change goes as the square of the distance.
        if too_near and too_far < math.inf:
            distance = math.sqrt(too_near * too_far)
        else:
            distance *= ratio if too_near else 1 / ratio

    if best is None:
        return None
    has_moved = abs(best.slope) > _DEGENERATE_CHANGE * best.metric.parameter_scale
    return best if has_moved or abs(best.spectrum.offsets).min() > _DEGENERATE_CHANGE else None


def _change_from_birth(point: BranchPoint, birth: Located) -> float:
    """How far a point is from the bifurcation at which its branch begins, over how far the first point may be."""
    whole_range = RANGE_IN_UNITS * point.metric.parameter_scale
    change = abs(point.parameter - birth.row.parameter) / (_BIRTH_PARAMETER_CHANGE * whole_range)
    if not isinstance(point, CyclePoint):
        return change
    stretch = abs(math.log(point.row.period / birth_period(birth))) / _BIRTH_PERIOD_CHANGE
    return max(change, stretch, abs(point.spectrum.offsets).min() / _BIRTH_MULTIPLIER_CHANGE)


def birth_period(located: Located) -> float:
    """The period of the orbits that begin at a bifurcation."""
    if located.kind != "hopf":
        return located.row.period * (2 if located.kind == "period_doubling" else 1)
    return 2 * math.pi / located.place.point.critical_mode.rate.imag  # type: ignore[attr-defined]
