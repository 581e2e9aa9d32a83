"""From a starting cycle to a periodic orbit with an estimate of its error.

Newton's method and the adaptation of the mesh take turns, with the coarse rule. One Newton step with the fine rule then
gives the answer. That step is the error of the coarse solution, and so a safe estimate for the fine one.
"""

import dataclasses
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from oscjax.core.accuracy import error_scales
from oscjax.core.arrays import EPS
from oscjax.dynamics.orbits import meshes
from oscjax.dynamics.orbits.collocation import (
    PARAMETER,
    STRETCH,
    Change,
    Condensed,
    Constraint,
    Evaluation,
    Jacobian,
    jacobian_of,
    jet_changes,
)
from oscjax.dynamics.orbits.cycles import NO_EVENT, Cycle, rules_for
from oscjax.dynamics.orbits.newton import Root, corrected_cycle, solve_on_mesh
from oscjax.dynamics.orbits.problem import CycleProblem
from oscjax.dynamics.orbits.switches import with_switch_edges

COLD_NEWTON_STEPS = 25  # From a rough start. What has not converged by then is rarely on its way.

_LOCAL_TOLERANCE_SHARE = 0.1  # Of the global one.
_MAX_MESH_TOLERANCE = 1e-8  # At these degrees a looser one saves few intervals, and misplaces bifurcations.
# Along a branch, a pulse that has been resolved stays so. New ones in the state are sought on intervals down to this
# share: closing in on each zero of a divisor, as in x/(1 - exp(-x)), would take a dozen intervals at every step.
_STEP_PULSE_SHARE = 0.01
_MAX_ROUNDS = 40  # Enough to close in on a singular point, such as that of abs(y)^1.5.
_EQUIDISTRIBUTED_ROUNDS = 2  # Later rounds only split.
_MAX_PLACEMENTS = 6  # Events that keep moving belong to a motion that sticks at a switch.
_MAX_HALVINGS = 3  # Of the whole mesh, for an orbit that amplifies its local errors.
_MAX_BLOCK_ENTRIES = 1 << 22  # Of the intervals' dense blocks together: 32 MB for each copy.
_MAX_INTERVALS = 4000

_ROUNDING_SAMPLES = 2
_TRUNCATION_SAFETY = 2.0  # For an orbit that is not smooth, whose fine solution is not far better than the coarse.
_LEAST_ERROR = 16 * EPS  # That of summing a series.


class Errors(NamedTuple):
    """Relative errors of a cycle.

    Attributes:
        shape: That of the orbit as a closed curve, of its period and of its parameter.
        timed: The same or, if that is larger, that of the values at given times. In a fast jump it is far larger.
    """

    shape: float
    timed: float


@dataclasses.dataclass(frozen=True)
class Solved:
    """A periodic orbit.

    Attributes:
        cycle: With the fine rule.
        jacobian: With the fine rule, at the coarse solution.
        errors: Those of the cycle.
        first: What Newton's method reached on the mesh of the start.
    """

    cycle: Cycle
    jacobian: Jacobian
    errors: Errors
    first: Cycle

    @property
    def problem(self) -> CycleProblem:
        return self.jacobian.at.problem


# From a root, and the same cycle on a new mesh, to the constraint's normal on that mesh.
NormalTransfer = Callable[[Root, Cycle], Condensed]


def solve_cycle(
    problem: CycleProblem,
    start: Cycle,
    constraint: Constraint,
    *,
    max_steps: int = COLD_NEWTON_STEPS,
    transfer: NormalTransfer | None = None,
    is_timed: bool = True,
    may_coarsen: bool = True,
) -> Solved | None:
    """The orbit that Newton's method reaches from `start`, or None. It may miss the tolerance.

    Args:
        problem: The problem.
        start: A cycle with the coarse rule.
        constraint: What picks the solution.
        max_steps: Of Newton's method on each mesh.
        transfer: It is needed if the constraint has a normal.
        is_timed: Whether the tolerance is for the `timed` error, or only for that of the shape.
        may_coarsen: Whether a mesh that is finer than it need be is replaced.
    """
    tolerance = _LOCAL_TOLERANCE_SHARE * min(problem.tol, _MAX_MESH_TOLERANCE)
    cycle = start
    first = None
    best: Solved | None = None
    placements = 0
    halvings = 0

    def error_of(solved: Solved) -> float:
        return solved.errors.timed if is_timed else solved.errors.shape

    for turn in range(_MAX_ROUNDS):
        root = _root(problem, cycle, constraint, max_steps)
        if root is None:
            return best
        first = first or root.cycle
        next_cycle = with_switch_edges(problem.model, root.cycle)
        placements += next_cycle is not None
        if next_cycle is None and not halvings:
            next_cycle = _remeshed(root, tolerance, turn - placements if may_coarsen else _EQUIDISTRIBUTED_ROUNDS)
        if next_cycle is None:
            solved = _verified(root, first)
            if solved is None or (best is not None and error_of(solved) >= error_of(best)):
                return best
            best = solved
            halvings += 1
            if error_of(best) <= problem.tol or halvings > _MAX_HALVINGS:
                return best
            next_cycle = root.cycle.split(2)

        if placements > _MAX_PLACEMENTS or len(next_cycle.shares) > max_intervals(next_cycle):
            return best
        if transfer is not None:
            constraint = constraint._replace(normal=transfer(root, next_cycle))
        cycle = next_cycle
    return best


def max_intervals(cycle: Cycle) -> int:
    """The limit on a mesh, which bounds the memory."""
    block_size = rules_for(cycle.orders)[1].count * len(cycle.orders)
    return min(max(_MAX_BLOCK_ENTRIES // block_size**2, 32), _MAX_INTERVALS)


def _root(problem: CycleProblem, cycle: Cycle, constraint: Constraint, max_steps: int) -> Root | None:
    """Newton's method, with two ways out where moving edges mislead it.

    On a mesh that does not yet resolve the forcing, they would move the nodes off a pulse. And the events that a cycle
    holds may have ceased to happen.
    """
    root = solve_on_mesh(problem, cycle, constraint, max_steps)
    if root is None and problem.is_driven and constraint.normal is None:
        root = solve_on_mesh(problem, cycle, constraint._replace(is_pinned=True), max_steps)
    if root is None and (cycle.events != NO_EVENT).any():
        root = solve_on_mesh(problem, cycle.released(), constraint, max_steps)
    return root


def _remeshed(root: Root, tolerance: float, earlier_rounds: int) -> Cycle | None:
    """The cycle on a better mesh, or None if its own is good."""
    at = root.jacobian.at
    is_autonomous_step = root.jacobian.constraint.normal is not None and not at.problem.is_driven
    loads = meshes.loads_of(root.cycle, at, tolerance, _STEP_PULSE_SHARE if is_autonomous_step else meshes.MIN_SHARE)
    if loads.max() <= 1 and (earlier_rounds or not meshes.is_wasteful(root.cycle, loads)):
        return None
    if earlier_rounds < _EQUIDISTRIBUTED_ROUNDS:
        return meshes.equidistributed(root.cycle, loads)
    return meshes.refined(root.cycle, loads)


def _verified(root: Root, first: Cycle) -> Solved | None:
    at = Evaluation(root.jacobian.at.problem, root.cycle.with_rule(rules_for(root.cycle.orders)[1]))
    try:
        jacobian = jacobian_of(at, root.jacobian.constraint)
    except np.linalg.LinAlgError:
        return None
    change = jacobian.correction(at)
    cycle = corrected_cycle(jacobian, change)
    if cycle is None:
        return None

    from_rounding = [_errors_of(jacobian, jacobian.rounding_response(seed)) for seed in range(_ROUNDING_SAMPLES)]
    errors = _TRUNCATION_SAFETY * np.array(_errors_of(jacobian, change)) + np.max(from_rounding, axis=0)
    errors += _LEAST_ERROR
    if jacobian.constraint.anchor is not None:  # Least squares leave a gap in a motion that does not close.
        gaps = Evaluation(at.problem, cycle).residuals.jumps / cycle.states_of(cycle.sizes)
        errors += abs(gaps).max(axis=1).sum()
    shape, timed = np.nan_to_num(errors, nan=math.inf).tolist()
    return Solved(cycle, jacobian, Errors(shape, timed), first)


def _errors_of(jacobian: Jacobian, change: Change) -> Errors:
    """The errors of a cycle that is `change` away from the truth."""
    cycle = jacobian.at.cycle
    scales = error_scales(cycle.magnitudes)
    moving_with_mesh = cycle.values_of(jet_changes(cycle, change)) / scales
    stretch = change.condensed[STRETCH]
    parameter = change.condensed[PARAMETER] / max(jacobian.constraint.parameter_scale, abs(cycle.parameter))
    shape = max(abs(moving_with_mesh).max(), abs(stretch), abs(parameter))

    orders = np.array(cycle.orders)
    speeds = cycle.period * cycle.jets[:, :, orders - 1, np.arange(len(orders))] * (orders > 0) / scales
    phases = cycle.phases[:-1, None] + cycle.shares[:, None] * cycle.fractions
    delays = change.slides[:, None] + change.share_changes[:, None] * cycle.fractions + stretch * phases
    if not jacobian.at.problem.is_driven:  # Its phase is free, so the two are lined up where it is fastest.
        delays -= delays.flat[abs(speeds).max(axis=2).argmax()]
    at_fixed_times = abs(moving_with_mesh - speeds * delays[..., None]) + EPS * abs(speeds)
    return Errors(shape, max(shape, at_fixed_times.max()))
