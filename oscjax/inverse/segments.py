"""Where to cut the recordings into shooting segments, so that each true solution stays near the search's trajectory.

Most need no cut. A chaotic one is cut wherever a small perturbation has grown by a fixed factor, and any other where
the trajectory's own errors have added up. A long one of regular motion is first cut evenly, for `gauss_newton`.
"""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from oscjax.core.errors import ConvergenceError
from oscjax.inverse.integrators import Stretch
from oscjax.inverse.measured_data import MAX_VARIABLES
from oscjax.inverse.ode_model import States, StateSizes
from oscjax.inverse.penalised_collocation import Trajectory
from oscjax.inverse.shooting import Shooter, ShootingSegment

_MAX_DEPARTURE = 0.15  # Of a solution from the trajectory, beside its size. Within it the fit is nearly linear.
_PERTURBATION = 1e-6  # Beside the state's size: well above the solver's error, and still linear once it has grown.
_MAX_AMPLIFICATION = 30.0  # Within one chaotic segment. More means fewer variables, and a worse condition number.
_MAX_DRIFT_PER_NODE = 3.0  # Orbits of different periods part too, but only in proportion to the time.
_FINAL_NODES = 20  # Over a cycle's worth, on which the amplification at the end is judged.
_MIN_SEGMENT_STEPS = 2
_LOOKAHEAD = 4  # A segment is sought up to this multiple of the length of the one before.
_DELAY_STEPS = 2  # In a sudden turn, a delay of so many steps opens a gap that closes again.

_MIN_LONG_STEPS = 1000  # Of the grid, or about 70 cycles. One shot does as well over a shorter recording.
_EVEN_STEPS = 100  # In a segment that is cut evenly, unless they would need more than so many variables:
_MAX_EVEN_VARIABLES = 1500  # each Gauss-Newton step factorises them densely.


class Segmentation(NamedTuple):
    """The segments, and the `variables` with which they follow a trajectory.

    It is `final` unless a better trajectory might need fewer cuts.
    """

    segments: tuple[ShootingSegment, ...]
    variables: Float[np.ndarray, " variables"]
    final: bool


class _Tracking(NamedTuple):
    """At each node, how far a solution has left the trajectory, and how much a perturbation of it has grown."""

    departures: Float[np.ndarray, " nodes"]
    amplifications: Float[np.ndarray, " nodes"]

    @property
    def is_chaotic(self) -> bool:
        regular = _MAX_AMPLIFICATION + _MAX_DRIFT_PER_NODE * len(self.amplifications)
        return bool(np.median(self.amplifications[-_FINAL_NODES:]) > regular)


def segmentation(shooter: Shooter, trajectory: Trajectory, sizes: StateSizes) -> Segmentation:
    """For a `trajectory` whose entries vary by about `sizes`."""
    local_sizes = sizes * trajectory.grid.envelope
    found = [_cuts(shooter, trajectory, local_sizes, first, last) for first, last in trajectory.grid.node_ranges]
    final = all(is_chaotic or len(cuts) == 2 for cuts, is_chaotic in found)
    return _cut_at(shooter, trajectory, local_sizes, [cuts for cuts, _ in found], final)


def even_segmentation(shooter: Shooter, trajectory: Trajectory, sizes: StateSizes) -> Segmentation | None:
    """Segments of a few cycles each. None if no recording is long, or if the motion is chaotic."""
    local_sizes = sizes * trajectory.grid.envelope
    ranges = trajectory.grid.node_ranges
    first, last = max(ranges, key=lambda ends: ends[1] - ends[0])
    if last - first < _MIN_LONG_STEPS or _tracking(shooter, trajectory, local_sizes, first, last).is_chaotic:
        return None
    steps = max(_EVEN_STEPS, len(trajectory.x) * len(sizes) / _MAX_EVEN_VARIABLES)
    all_cuts = [
        np.linspace(first, last, 1 + math.ceil((last - first) / steps), dtype=int).tolist() for first, last in ranges
    ]
    return _cut_at(shooter, trajectory, local_sizes, all_cuts, final=False)


def _cut_at(
    shooter: Shooter, trajectory: Trajectory, local_sizes: States, all_cuts: Sequence[list[int]], final: bool
) -> Segmentation:
    """`all_cuts` has, for each recording, the nodes that bound its segments."""
    grid = trajectory.grid
    theta_columns = np.arange(len(trajectory.theta))
    is_given = np.isin(np.arange(local_sizes.shape[1]), shooter.model.given)

    segments = []
    variables = list(trajectory.theta)
    for index, (recording, cuts) in enumerate(zip(shooter.data.recordings, all_cuts, strict=True)):
        rows = [*np.searchsorted(recording.t, grid.t[cuts[:-1]]), len(recording.t)]
        for place, (first, last) in enumerate(itertools.pairwise(cuts)):
            free = ~is_given if place == 0 else np.ones_like(is_given)
            segment = ShootingSegment(
                recording=index,
                start=grid.t[first],
                end=grid.t[last],
                samples=recording.part(slice(rows[place], rows[place + 1])),
                free=free,
                columns=np.append(theta_columns, len(variables) + np.arange(free.sum())),
                sizes=local_sizes[first],
                least_sizes=local_sizes[first : last + 1].min(axis=0),
            )
            segments.append(segment)
            variables.extend(trajectory.x[first, free])
    return Segmentation(tuple(segments), np.array(variables), final)


def stretch_along(trajectory: Trajectory, sizes: States, first: int, last: int) -> Stretch:
    """From node `first` to node `last`, where the state has these `sizes` at each node."""
    grid = trajectory.grid
    least_sizes = sizes[first : last + 1].min(axis=0)
    return Stretch(
        trajectory.theta, trajectory.x[first], grid.recording[first], grid.t[first], grid.t[last], least_sizes
    )


def _cuts(shooter: Shooter, trajectory: Trajectory, sizes: States, first: int, last: int) -> tuple[list[int], bool]:
    """The nodes that bound one recording's segments, from `first` to `last`, and whether its motion is chaotic."""
    tracking = _tracking(shooter, trajectory, sizes, first, last)
    is_chaotic = tracking.is_chaotic
    cuts = [first]
    while True:
        steps = _steps_tracked(tracking, is_chaotic)
        cuts.append(min(cuts[-1] + steps, last))
        if cuts[-1] == last:
            return cuts, is_chaotic
        if len(cuts) * sizes.shape[1] > MAX_VARIABLES:
            raise ConvergenceError("The solutions part too quickly to be followed this far. Use a shorter record.")
        tracking = _tracking(shooter, trajectory, sizes, cuts[-1], min(cuts[-1] + _LOOKAHEAD * steps, last))


def _steps_tracked(tracking: _Tracking, is_chaotic: bool) -> int:
    """How many steps of the grid one segment can span."""
    is_near = tracking.departures < _MAX_DEPARTURE
    if is_chaotic:
        is_near &= tracking.amplifications < _MAX_AMPLIFICATION
    if is_near.all():
        return len(is_near) - 1
    return max(int(is_near.argmin()) - 1, _MIN_SEGMENT_STEPS)


def _tracking(shooter: Shooter, trajectory: Trajectory, sizes: States, first: int, last: int) -> _Tracking:
    """Follows the solution from node `first` to node `last`, and a perturbed one."""
    nodes = slice(first, last + 1)
    t = trajectory.grid.t[nodes]
    x = trajectory.x[nodes]
    direction = np.cos(np.arange(x.shape[1]) + 0.5)  # Any will do that is not special.
    stretch = stretch_along(trajectory, sizes, first, last)
    entries = np.arange(x.shape[1])
    states, _, end, _ = shooter.integrator.sampled(stretch, t, entries)
    if end < t[: _MIN_SEGMENT_STEPS + 1].max():
        (axis,) = shooter.model.problem.axes
        raise ConvergenceError(
            f"With the best constants found, the solution cannot be continued past {axis} = {end:.6g}: "
            "it becomes infinite there, or leaves the values for which the equation is defined. End the record before "
            "that, or give bounds."
        )
    perturbed = stretch._replace(state=x[0] + _PERTURBATION * sizes[first] * direction)
    perturbed_states = shooter.integrator.sampled(perturbed, t, entries).values
    scales = sizes[nodes] + _DELAY_STEPS * abs(np.gradient(x, axis=0))
    return _Tracking(
        departures=(abs(states - x) / scales).max(axis=1),
        amplifications=(abs(perturbed_states - states) / scales).max(axis=1) / _PERTURBATION,
    )
