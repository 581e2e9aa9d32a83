"""A cycle's collocation equations on one mesh, solved by the damped Newton method of `numerics.newton`."""

import itertools
import math
from typing import NamedTuple

import numpy as np

from oscjax.core.accuracy import error_scales
from oscjax.dynamics.equilibria import CANCELLED
from oscjax.dynamics.orbits.collocation import (
    PARAMETER,
    STRETCH,
    Change,
    Constraint,
    Evaluation,
    Jacobian,
    jacobian_of,
    jet_changes,
    moved,
)
from oscjax.dynamics.orbits.cycles import Cycle, PerUnknown
from oscjax.dynamics.orbits.problem import CycleProblem
from oscjax.numerics.newton import Converged, Correction, damped_newton

# Convergence is quadratic, and a step with the fine rule follows, which measures what this one leaves.
_NEGLIGIBLE_CORRECTION = 1e-7
_CHORD_CORRECTION = 1e-4  # After a smaller one, the old Jacobian errs by about this share of the next.
_STALLED = 0.1  # A correction above this share of the last is not converging quadratically.
_STALLED_ROUNDOFFS = 1e3  # Residuals within this many times their rounding error are then as small as they get.
_FAINT = 1e-9  # An unknown below this share of the largest is compared with the effect of rounding on it.
_NOISE_MARGIN = 100.0
_COLLAPSED = 1e-3  # An autonomous cycle that shrinks to this share of its start is heading for an equilibrium.


class Root(NamedTuple):
    """A cycle that solves the collocation equations on its mesh, and the last Jacobian on the way to it."""

    cycle: Cycle
    jacobian: Jacobian


def solve_on_mesh(problem: CycleProblem, start: Cycle, constraint: Constraint, max_steps: int) -> Root | None:
    """The root that Newton's method reaches from `start` in this many steps, or None."""
    steps = itertools.count(1)
    jacobians: list[Jacobian] = []  # The latest.

    def linearize(at: Evaluation | None, last_size: float) -> Correction[Evaluation | None] | Converged[Root] | None:
        assert at is not None  # Such a trial is rejected.
        has_collapsed = not problem.is_driven and (at.cycle.swings <= _COLLAPSED * start.swings).all()
        if has_collapsed or next(steps) > max_steps:
            return None
        try:
            if last_size < _CHORD_CORRECTION and (root := _by_chord(jacobians[0], at)):
                return Converged(root)
            jacobians[:] = [jacobian_of(at, constraint)]
            return _correction(jacobians[0], last_size)
        except np.linalg.LinAlgError:
            return None

    first: Evaluation | None = Evaluation(problem, start)
    return damped_newton(linearize, first)


def _by_chord(jacobian: Jacobian, at: Evaluation) -> Root | None:
    """The root, if a negligible correction with the Jacobian of the step before reaches it. That saves factoring."""
    change = jacobian.correction(at)
    if not _length(jacobian, change, at.cycle.values_of(at.cycle.sizes)) < _NEGLIGIBLE_CORRECTION:
        return None
    cycle = moved(at.problem, at.cycle, change)
    return None if cycle is None else Root(cycle, jacobian)


def _correction(jacobian: Jacobian, last_size: float) -> Correction[Evaluation | None] | Converged[Root] | None:
    at = jacobian.at
    change = jacobian.correction(at)
    if not np.isfinite(change.data).all():
        return None
    corrected = corrected_cycle(jacobian, change)
    scales = at.cycle.values_of((corrected or at.cycle).sizes)
    if at.cycle.magnitudes.any():
        scales = np.maximum(scales, np.where(at.cycle.magnitudes > 0, at.cycle.values_of(at.cycle.sizes), 0))
    size = _length(jacobian, change, scales)
    has_stalled = size > _STALLED * last_size and _is_at_roundoff(at)
    if corrected is not None and (size < _NEGLIGIBLE_CORRECTION or has_stalled):
        return Converged(Root(corrected, jacobian))

    def advance(damping: float) -> Evaluation | None:
        cycle = corrected if damping == 1 else moved(at.problem, at.cycle, change.times(damping))
        return None if cycle is None else Evaluation(at.problem, cycle)

    def contraction(trial: Evaluation | None) -> float:
        if trial is None:
            return math.nan
        ratio = _length(jacobian, jacobian.correction(trial), scales) / size
        return 0.0 if ratio > _STALLED and _is_at_roundoff(trial) else ratio

    return Correction(size, advance, contraction)


def corrected_cycle(jacobian: Jacobian, change: Change) -> Cycle | None:
    """The cycle after a full step, with exact zeros for any unknown that is only rounding error.

    Such an unknown is no scale for its own errors: no iteration would settle it, and no mesh resolve it.
    """
    before = jacobian.at.cycle
    after = moved(jacobian.at.problem, before, change)
    if after is None:
        return None
    vanishes = after.magnitudes <= CANCELLED * before.magnitudes
    is_faint = (after.magnitudes > 0) & (after.magnitudes < _FAINT * after.magnitudes.max())
    if is_faint.any():
        scales = error_scales(before.magnitudes)
        from_solving = CANCELLED * scales * (_largest_changes(before, change) / scales).max()
        from_residuals = _NOISE_MARGIN * _largest_changes(before, jacobian.rounding_response(0))
        vanishes |= is_faint & (after.magnitudes < from_solving + from_residuals)
    return after.replace(data=np.where(vanishes, 0, after.data)) if vanishes.any() else after


def _largest_changes(cycle: Cycle, change: Change) -> PerUnknown:
    return abs(cycle.values_of(jet_changes(cycle, change))).max(axis=(0, 1))


def _length(jacobian: Jacobian, change: Change, scales: PerUnknown) -> float:
    """The root mean square of a change's relative effects on the values, the mesh, the period and the parameter."""
    cycle = jacobian.at.cycle
    values = (cycle.values_of(jet_changes(cycle, change)) / scales).ravel()
    slides = change.slides
    parameter = change.condensed[PARAMETER] / jacobian.constraint.parameter_scale
    mean_squares = values @ values / len(values) + slides @ slides / len(slides)
    return math.sqrt(mean_squares + change.condensed[STRETCH] ** 2 + parameter**2)


def _is_at_roundoff(at: Evaluation) -> bool:
    pairs = zip(at.residuals, at.roundoff, strict=True)
    return all((abs(residuals) <= _STALLED_ROUNDOFFS * roundoff).all() for residuals, roundoff in pairs)
