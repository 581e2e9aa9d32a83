"""The collocation equations on one mesh, solved by the damped Newton method of `numerics.newton`."""

import math
from typing import NamedTuple

import numpy as np

from oscjax.core.arrays import TINY
from oscjax.numerics.newton import Converged, Correction, damped_newton
from oscjax.solvers.bvp.condensation import CondensedJacobian, condense
from oscjax.solvers.bvp.evaluation import SplineEvaluation, evaluate
from oscjax.solvers.bvp.problem import BoundaryProblem
from oscjax.solvers.bvp.spline import Spline

# Convergence is quadratic, so once a correction of this relative size is applied, the next would be below rounding.
_NEGLIGIBLE_CORRECTION = 1e-11
# For a linear problem, further steps are iterative refinement. It ends when a step is over this share of the last.
_STALLED_REFINEMENT = 0.5
# In the monotonicity test an unknown counts as at least this share of the largest, lest its rounding noise decide.
_MIN_RELATIVE_SCALE = 1e-8


class CollocationRoot(NamedTuple):
    """A spline that solves the collocation equations on its mesh, and the Jacobian of Newton's last step to it."""

    spline: Spline
    jacobian: CondensedJacobian


def solve_on_mesh(problem: BoundaryProblem, start: Spline) -> CollocationRoot | None:
    """The root that Newton's method reaches from `start`, or None if it fails."""
    return damped_newton(_newton_correction, evaluate(problem, start))


def _newton_correction(
    at: SplineEvaluation, last_size: float
) -> Correction[SplineEvaluation] | Converged[CollocationRoot] | None:
    """One linearisation, as `damped_newton` asks for it. Sizes are relative to each unknown's largest magnitude."""
    problem = at.problem
    if not at.is_finite:
        return None
    try:
        jacobian = condense(at)
    except np.linalg.LinAlgError:
        return None

    correction = jacobian.correction(at.residuals)
    corrected = at.spline.plus(correction)
    changes = at.magnitudes_of(correction).max(axis=0)
    magnitudes = at.magnitudes_of(corrected.data).max(axis=0)
    size = (changes / (magnitudes + TINY)).max()

    is_negligible = size < _NEGLIGIBLE_CORRECTION and not jacobian.is_singular
    has_stalled = problem.is_linear and size >= _STALLED_REFINEMENT * last_size
    if at.is_at_roundoff or is_negligible or has_stalled:
        return Converged(CollocationRoot(corrected, jacobian))

    scales = np.maximum(magnitudes, changes) + _MIN_RELATIVE_SCALE * magnitudes.max() + TINY

    def advance(damping: float) -> SplineEvaluation:
        return evaluate(problem, at.spline.plus(damping * correction))

    def contraction(trial: SplineEvaluation) -> float:
        if problem.is_linear or trial.is_at_roundoff:
            return 0.0
        simplified = at.magnitudes_of(jacobian.correction(trial.residuals)).max(axis=0)
        return (simplified / scales).max() / (changes / scales).max()

    # A step from zero has the size 1 however good it is, so it says nothing of stalling.
    from_zero = not at.spline.data.any()
    return Correction(math.inf if from_zero else size, advance, contraction)
