"""A trained network's error, measured against the default method. A small loss does not prove a small error."""

import numpy as np

from oscjax import solvers
from oscjax.core.errors import ConvergenceError
from oscjax.core.solutions import Solution
from oscjax.equations.analysis.forms import form_of
from oscjax.equations.derivatives import d
from oscjax.equations.problem import Problem
from oscjax.pinn.points import spread
from oscjax.pinn.solution import PinnSolution

MAX_AXES = 3  # Of the default method.
_PROBES = 16384
_MARGIN = 30  # How much finer than the network the reference is made, where it can be.


def require_solvable(problem: Problem, throw: bool) -> Solution | None:
    """A first reference, so that a problem with no single solution is refused before any training."""
    if len(problem.axes) > MAX_AXES:
        return None
    try:
        return _collocation(problem, _first_tol(problem))
    except ConvergenceError as error:
        usable = error.result is not None and error.result.error < 0.1
        if throw and not usable:
            raise ConvergenceError(str(error)) from None
        return error.result if usable else None


def measured(solution: PinnSolution, problem: Problem, reference: Solution | None = None) -> PinnSolution:
    """`solution` with its `error`: the largest distance from the default method's solution, plus that one's error.

    The error is NaN, and `converged` false, where the default method has no answer.

    Args:
        solution: From `Loss.solution`.
        problem: The problem. Its parameters are taken from `solution`.
        reference: The default method's solution, if it is already at hand.
    """
    problem = _anchored(problem.replace(params=solution.params), solution)
    reference = reference or _reference(problem, _first_tol(problem))
    error = _distance(solution, reference)
    if reference is not None and reference.converged and error < _MARGIN * reference.error:
        error = np.fmin(error, _distance(solution, _reference(problem, max(error / _MARGIN**2, 1e-12))))
    if not error < 1e-2 and len(problem.axes) == 1 and _spans(problem):  # It may be near another branch.
        error = np.fmin(error, _distance(solution, _reference(problem, _first_tol(problem), guess=solution)))
    return solution.replace(error=np.float64(error), converged=np.isfinite(error))


def _collocation(problem: Problem, tol: float, guess: Solution | None = None) -> Solution:
    if len(problem.axes) > 1:
        return solvers.solve_pde(problem, tol=tol, guess=guess)
    return solvers.solve_ode(problem, tol=tol, guess=guess, throw=True, windows=None)


def _first_tol(problem: Problem) -> float:
    return 1e-8 if len(problem.axes) == 1 else 1e-3


def _reference(problem: Problem, tol: float, guess: Solution | None = None) -> Solution | None:
    try:
        return _collocation(problem, tol, guess)
    except ConvergenceError as error:
        return error.result
    except ValueError:  # Data may stand in for conditions, and a network takes more axes.
        return None


def _distance(solution: PinnSolution, reference: Solution | None) -> float:
    if reference is None or not reference.error < 0.1 or not np.array_equal(reference.bounds, solution.bounds):
        return np.nan
    points = np.concatenate([spread(solution.bounds, _PROBES), solution.bounds.T]).T
    ours, truth = (function(*points).reshape(points.shape[1], -1) for function in (solution, reference))
    sizes = abs(truth).max(axis=0)
    sizes = np.where(sizes > 0, sizes, sizes.max() or 1.0)
    return float((abs(ours - truth) / sizes).max() + reference.error)


def _spans(problem: Problem) -> bool:
    """Whether the conditions are at more than one point."""
    return len({term.point for term in form_of(problem).conditions.terms}) > 1


def _anchored(problem: Problem, solution: PinnSolution) -> Problem:
    """An ODE with too few conditions, for which data stood in, or too many, for `learn`, starts as the network does."""
    form, axis = form_of(problem), problem.axes[0]
    if len(problem.axes) > 1 or len(form.conditions.uses) == sum(order for (order,) in form.orders):
        return problem
    start = problem.domain[axis][0]
    values = [
        (unknown, order, np.ravel(d(solution, *[axis] * order)(start))[unknown])
        for unknown, (highest,) in enumerate(form.orders)
        for order in range(highest)
    ]
    return problem.replace(
        conditions=lambda *fields: [d(fields[unknown], *[axis] * order)(start) - x for unknown, order, x in values]
    )
