"""A mesh whose breaks follow the characteristics along which a solution may have a kink: *front tracking*.

A *line* is such a front, or else stands still, at an end of the axis or at a break that the data need. Lines part the
axis into *regions*. Other breaks keep their fraction of their region. A step ends when two lines meet, at a *junction*.
So no front ever crosses a cell.

Nothing here decides the accuracy. A front that is missed only makes the tails large, and the mesh fine.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from oscjax.solvers.pde import operators
from oscjax.solvers.pde.hyperbolic import HyperbolicSystem
from oscjax.solvers.pde.mesh import AxisMesh, Nodes
from oscjax.solvers.pde.slab import Span

STATIONARY = -1  # In place of a family.

_SAME_PLACE = 1e-12  # Of the axis: lines that are closer have met. Rounding adds up to less over thousands of steps.
_SAME_SPEED = 1e-9  # Of the greatest speed.
_PATH_TOL = 1e-2  # Of the distance at which lines have met.
_MAX_PICARD_ITERATIONS = 30  # Enough unless a speed changes by orders of magnitude along its path.
_MAX_NEWTON_ITERATIONS = 10  # For the time of a meeting. One suffices for constant speeds.


class Junction(NamedTuple):
    """A place from which fronts of some families set out, and whether a line stands still there."""

    place: float
    is_stationary: bool
    families: frozenset[int]


class Lines(NamedTuple):
    """The lines at the start of a step, in rising order. Those that leave one junction share a place."""

    places: Float[np.ndarray, " lines"]
    families: Int[np.ndarray, " lines"]


class Paths(NamedTuple):
    """Some lines or breaks over one step: where they start, and how far they have moved, as Chebyshev series in time.

    Kept apart, these two stay exact in a tiny step. Methods take `nodes` of the step, from -1 to 1.
    """

    span: Span
    starts: Float[np.ndarray, " paths"]
    displacements: Float[np.ndarray, "paths modes"]

    def times(self, nodes: Nodes) -> Float[np.ndarray, " nodes"]:
        """As offsets."""
        return self.span.start + self.span.length * (np.array(nodes) + 1) / 2

    def places(self, nodes: Nodes) -> Float[np.ndarray, "paths nodes"]:
        """As offsets."""
        return self.starts[:, None] + self._moved(nodes)

    def gaps(self, nodes: Nodes) -> Float[np.ndarray, "paths-1 nodes"]:
        """The distances between neighbours."""
        return np.diff(self.starts)[:, None] + np.diff(self._moved(nodes), axis=0)

    def velocities(self, nodes: Nodes) -> Float[np.ndarray, "paths nodes"]:
        """In the problem's units."""
        return self._moved(nodes, order=1) * 2 / self.span.length

    def with_breaks(self, regions: AxisMesh) -> "Paths":
        """From the lines' paths to those of all breaks. In `regions`, line k lies at k."""
        below = np.minimum(regions.breaks.astype(int), len(self.starts) - 2)
        fractions = (regions.breaks - below)[:, None]
        displacements = (1 - fractions) * self.displacements[below] + fractions * self.displacements[below + 1]
        return Paths(self.span, places_of(regions, self.starts), displacements)

    def _moved(self, nodes: Nodes, order: int = 0) -> Float[np.ndarray, "paths nodes"]:
        return self.displacements @ operators.reference_evaluation(nodes, self.displacements.shape[1], order).T


def places_of(regions: AxisMesh, line_places: Float[np.ndarray, " lines"]) -> Float[np.ndarray, " breaks"]:
    """Where the breaks of `regions` are, when the lines are at `line_places`."""
    return np.interp(regions.breaks, np.arange(len(line_places)), line_places)


def regions_of(lines: Lines, breaks: Float[np.ndarray, " _"]) -> AxisMesh:
    """The mesh in which line k lies at k, and which has `breaks` besides."""
    numbers = np.arange(len(lines.places))
    between = np.interp(np.setdiff1d(breaks, lines.places), lines.places, numbers)
    all_breaks = np.union1d(numbers, between)
    return AxisMesh(all_breaks, np.isin(all_breaks, numbers))


def meeting_distance(system: HyperbolicSystem) -> float:
    """Lines that are closer than this have met."""
    return _SAME_PLACE * system.length + system.nudge(system.space)


def lines_from(system: HyperbolicSystem, junctions: Sequence[Junction], time: float) -> Lines:
    """Those that leave `junctions` at `time`, within the axis. Families of one speed share a line."""
    places = np.array([junction.place for junction in junctions])
    beside = _inside(system, places[:, None] + system.nudge(system.space) * np.array([-1, 1]), 0.0, system.length)
    speeds = system.characteristics(beside, time + system.nudge(system.problem.time)).speeds
    speeds = np.broadcast_to(speeds, (*beside.shape, len(system.components)))
    still = _SAME_SPEED * np.abs(speeds).max()

    lines = []
    for junction, (speeds_below, speeds_above) in zip(junctions, speeds, strict=True):
        leaving = [(0.0, STATIONARY)] if junction.is_stationary else []
        for family in sorted(junction.families):
            if speeds_below[family] < -still and junction.place > 0:
                leaving.append((speeds_below[family], family))
            is_in_the_way = junction.is_stationary and speeds_above[family] <= still
            if speeds_above[family] >= -still and junction.place < system.length and not is_in_the_way:
                leaving.append((speeds_above[family], family))
        last_speed = -np.inf
        for speed, family in sorted(leaving):
            if speed - last_speed > still:
                lines.append((junction.place, family))
            last_speed = speed
    return Lines(*map(np.array, zip(*lines, strict=True)))


def junctions_at_end(system: HyperbolicSystem, lines: Lines, paths: Paths) -> tuple[list[Junction], np.ndarray]:
    """Where the lines have got to, each with the families that arrive; and for each line, its junction's index."""
    ends = paths.places((1.0,))[:, 0]
    indices = np.r_[0, np.cumsum(np.diff(ends) > meeting_distance(system))]
    junctions = []
    for index in range(indices[-1] + 1):
        members = indices == index
        standing = lines.places[members & (lines.families == STATIONARY)]
        families = frozenset(lines.families[members].tolist()) - {STATIONARY}
        junctions.append(Junction(standing[0] if len(standing) else ends[members].mean(), len(standing) > 0, families))
    return junctions, indices


def scattered(system: HyperbolicSystem, junctions: Iterable[Junction], places: Iterable[float]) -> list[Junction]:
    """With all families leaving from those junctions that lie at `places`."""
    every_family = frozenset(range(len(system.components)))
    chosen = set(places)
    return [own._replace(families=every_family) if own.place in chosen else own for own in junctions]


def paths_until_meeting(system: HyperbolicSystem, lines: Lines, longest: Span, points: int) -> Paths | None:
    """The paths over `longest`, or until two lines meet, by Newton's method for that time. None if that fails."""
    distance = meeting_distance(system)
    speeds = _speeds(
        system, lines, lines.places[:, None], np.array([longest.start + system.nudge(system.problem.time)])
    )
    duration = _time_to_meeting(np.diff(lines.places), speeds[:, 0])
    for _ in range(_MAX_NEWTON_ITERATIONS):
        is_at_stop = (longest.length - duration) * np.abs(speeds).max() <= distance / 4
        span = longest if is_at_stop or duration == np.inf else Span(longest.start, longest.start + duration)
        paths = paths_over(system, lines, span, points) if span.length > 0 else None
        if paths is None:
            return None
        gaps = paths.gaps((1.0,))[:, 0]
        if gaps.min() >= -distance and (span is longest or gaps.min() <= distance):
            return paths if paths.gaps(operators.gauss_nodes(points)).min() > 0 else None
        duration = span.length + _time_to_meeting(gaps, paths.velocities((1.0,))[:, 0])
    return None


def _time_to_meeting(gaps: Float[np.ndarray, " lines-1"], speeds: Float[np.ndarray, " lines"]) -> float:
    """At these speeds. It is negative if two lines have crossed."""
    closing = -np.diff(speeds)
    return float(np.min(gaps[closing > 0] / closing[closing > 0], initial=np.inf))


def paths_over(system: HyperbolicSystem, lines: Lines, span: Span, points: int) -> Paths | None:
    """By Picard's iteration at `points` Gauss points, or None if that does not converge."""
    nodes = operators.gauss_nodes(points)
    closed = operators.closed_nodes(points + 1)
    integration = operators.reference_interpolation(closed) @ operators.from_gauss_points(points, closed, order=-1)
    paths = Paths(span, lines.places, np.zeros((len(lines.places), points + 1)))
    for _ in range(_MAX_PICARD_ITERATIONS):
        speeds = _speeds(system, lines, paths.places(nodes), paths.times(nodes))
        displacements = speeds @ integration.T * span.length / 2
        change = np.abs(displacements - paths.displacements).max()
        paths = paths._replace(displacements=displacements)
        if change <= _PATH_TOL * meeting_distance(system):
            return paths
    return None


def _speeds(
    system: HyperbolicSystem, lines: Lines, places: Float[np.ndarray, "lines times"], times: Float[np.ndarray, " times"]
) -> Float[np.ndarray, "lines times"]:
    """Each line's own. A front is kept between the stationary lines round it, across which the speeds may jump."""
    is_stationary = lines.families == STATIONARY
    walls_below = np.maximum.accumulate(np.where(is_stationary, lines.places, 0))
    walls_above = np.minimum.accumulate(np.where(is_stationary, lines.places, system.length)[::-1])[::-1]
    confined = _inside(system, places, walls_below[:, None], walls_above[:, None])
    speeds = system.characteristics(_inside(system, confined, 0.0, system.length), times).speeds
    speeds = np.broadcast_to(speeds, (*places.shape, len(system.components)))
    return np.where(is_stationary[:, None], 0.0, speeds[np.arange(len(places)), :, lines.families])


def _inside(
    system: HyperbolicSystem, places: np.ndarray, low: np.ndarray | float, high: np.ndarray | float
) -> np.ndarray:
    nudge = system.nudge(system.space)
    return np.clip(places, low + nudge, high - nudge)
