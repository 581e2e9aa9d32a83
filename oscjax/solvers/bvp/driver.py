"""From a boundary-value problem to a solution with a verdict.

For each starting spline in turn (`initial_guess`), the mesh is adapted with a coarse rule (`refinement`). The problem
is then solved again on that mesh with more nodes, and the change is part of the error (`global_error`).
"""

import functools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from oscjax.core.errors import ConvergenceError
from oscjax.core.threads import one_blas_thread
from oscjax.equations.analysis.forms import Form
from oscjax.equations.analysis.system import System
from oscjax.equations.guess import Guess
from oscjax.equations.problem import Problem
from oscjax.solvers.bvp.evaluation import SplineEvaluation, evaluate
from oscjax.solvers.bvp.global_error import absolute_errors, has_free_mode
from oscjax.solvers.bvp.initial_guess import starting_splines
from oscjax.solvers.bvp.newton import CollocationRoot, solve_on_mesh
from oscjax.solvers.bvp.problem import BoundaryProblem, boundary_problem
from oscjax.solvers.bvp.refinement import AdaptedRoot, probed_error_ratios, solve_adaptively
from oscjax.solvers.bvp.spline import Spline, fine_rule, prolong
from oscjax.solvers.ode.solution import OdeSolution, assemble_solution, relative_errors

# By default the intervals are limited by the memory of their dense blocks: 64 MB for each copy.
_MAX_BLOCK_ENTRIES = 1 << 23
_MIN_INTERVAL_LIMIT = 16

# The local tolerance, as a share of the global one. The later shares are for problems that amplify local errors.
_LOCAL_TOLERANCE_SHARES = (0.1, 1e-4, 1e-7)
_MAX_MESH_TOLERANCE = 1e-8  # At these degrees a looser one saves few intervals, and its estimates are less reliable.
_MIN_LOCAL_TOLERANCE = 1e-15  # A few roundings.

_NEAR_LIMIT = 0.25  # A mesh that is unresolved with less than this share of the limit was not stopped by the limit.


class BvpOutcome(NamedTuple):
    """A solution, its relative error, why it is no answer, if so, and its absolute errors, if it is the only one."""

    at: SplineEvaluation
    error: float
    failure: str | None
    errors: Float[np.ndarray, "intervals unknowns"] | None = None


def solve_boundary(
    problem: Problem, form: Form, system: System, tol: float, guess: Guess | None, limit: int | None
) -> tuple[OdeSolution, str | None]:
    """The solution on at most `limit` intervals, and why it misses `tol`, if it does."""
    (axis,) = problem.axes
    outcome = best_outcome(boundary_problem(form, system, problem.domain[axis]), tol, guess, limit)
    return as_solution(problem, outcome, tol), outcome.failure


def as_solution(problem: Problem, outcome: BvpOutcome, tol: float) -> OdeSolution:
    """An outcome as the user gets it."""
    orders = outcome.at.problem.orders
    spline = outcome.at.spline
    rule = spline.rule
    check_points = spline.edges[:-1, None] + spline.widths[:, None] * rule.check_points
    defects = abs(outcome.at.equation.residual[:, rule.count :]).max(axis=2)
    residuals = np.stack([check_points, defects], axis=-1)
    coefficients = rule.coefficients(orders, spline.widths, spline.data)
    labels = {"inputs": problem.axes, "names": problem.unknowns, "orders": orders}
    return assemble_solution(labels, spline.edges, coefficients, residuals, outcome.error, tol)


@one_blas_thread()
def best_outcome(problem: BoundaryProblem, tol: float, guess: Guess | None, limit: int | None) -> BvpOutcome:
    """The first solution that meets `tol`, or else the most accurate. Raises `ConvergenceError` if there is none."""
    max_intervals = limit or default_interval_limit(problem.orders)
    best = None
    for start in starting_splines(problem, guess, max_intervals):
        for outcome in outcomes_from(problem, start, tol, max_intervals):
            if best is None or outcome.error <= best.error:
                best = outcome
        if best is not None and (best.failure is None or problem.is_linear):
            break
    if best is not None:
        return best
    if problem.is_linear:
        raise ConvergenceError(
            "No solution was found: somewhere in the domain the equation is not finite, or does not determine its "
            "highest derivative."
        )
    raise ConvergenceError(
        "No solution was found. Either the conditions cannot be met, or Newton's method needs a guess that is nearer "
        "to the solution."
    )


def local_tolerance(tol: float, share: float = _LOCAL_TOLERANCE_SHARES[0]) -> float:
    """The relative error that one interval may make, for a global error of `tol`."""
    return max(share * min(tol, _MAX_MESH_TOLERANCE), _MIN_LOCAL_TOLERANCE)


def default_interval_limit(orders: tuple[int, ...]) -> int:
    """The most intervals, unless the user says otherwise."""
    block_size = fine_rule(orders).count * len(orders)
    return max(_MAX_BLOCK_ENTRIES // block_size**2, _MIN_INTERVAL_LIMIT)


def outcomes_from(problem: BoundaryProblem, start: Spline, tol: float, max_intervals: int) -> Iterator[BvpOutcome]:
    """Solutions at ever tighter local tolerances, for as long as a finer mesh may bring the error down to `tol`."""
    spline = start
    for share in _LOCAL_TOLERANCE_SHARES:
        error_ratios = functools.partial(probed_error_ratios, tolerance=local_tolerance(tol, share))
        adapted = solve_adaptively(problem, spline, error_ratios, max_intervals)
        if adapted is None:
            return
        outcome = _verified(problem, adapted, tol, max_intervals)
        if outcome is None:
            return
        yield outcome
        if outcome.failure is None or not adapted.is_resolved or outcome.error == math.inf:
            return
        spline = adapted.root.spline


def _verified(problem: BoundaryProblem, adapted: AdaptedRoot, tol: float, max_intervals: int) -> BvpOutcome | None:
    """Solves again with the fine rule, and judges that solution. None if Newton's method fails."""
    edges = adapted.root.spline.edges
    coarse = prolong(adapted.root.spline, fine_rule(problem.orders), edges)
    fine = solve_on_mesh(problem, coarse)
    if fine is None:
        return None
    at = evaluate(problem, fine.spline)
    if adapted.is_resolved and has_free_mode(fine.jacobian):
        return BvpOutcome(at, math.inf, _free_mode_message(problem, fine))

    errors = absolute_errors(fine.jacobian, at, coarse)
    error = float(relative_errors(errors, at.magnitudes_of(fine.spline.data), adapted.is_resolved).max())
    if not adapted.is_resolved:  # Whatever the estimate says, it cannot be trusted to be within the tolerance.
        return BvpOutcome(at, max(error, 2 * tol), _unresolved_message(len(edges), max_intervals), errors)
    if error <= tol:
        return BvpOutcome(at, error, None, errors)
    return BvpOutcome(
        at,
        error,
        f"The error is about {error:.1e}, above the tolerance {tol:g}: the solution is singular, or so sensitive that "
        "rounding errors grow to that size, as near a resonance. Raise tol; throw=False returns it as it is.",
        errors,
    )


def _unresolved_message(edge_count: int, max_intervals: int) -> str:
    if edge_count < _NEAR_LIMIT * max_intervals:
        return "The solution needs a mesh that does not settle, since it is singular or sticks at a switch."
    return (
        f"The solution needs more than the limit of {max_intervals:,} windows. "
        "Raise it with windows, or shorten the domain."
    )


def _free_mode_message(problem: BoundaryProblem, root: CollocationRoot) -> str:
    """Fredholm's alternative: a linear problem with a free mode has either no solution or infinitely many."""
    if problem.is_linear:
        zero = root.spline._replace(data=np.zeros_like(root.spline.data))
        inhomogeneity = evaluate(problem, zero).residuals
        if not root.jacobian.can_cancel(inhomogeneity):
            return (
                "The conditions cannot be met: the equation has a free mode that they do not feel, as at a resonance, "
                "and no solution satisfies them all. Change a condition or the domain."
            )
    return (
        "The conditions do not fix one solution: a free mode of the equation can be added to it without changing them, "
        "as far as float64 can tell. Replace a condition with one that fixes that mode."
    )
