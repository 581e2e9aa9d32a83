"""Boundary-value problems: Newton's method on a mesh that adapts, and a verdict on what it found.

The error is the difference between two solutions of different degree, plus the response to rounding errors.
"""

from typing import NamedTuple

import numpy as np

from oscjax.core.arrays import EPS
from oscjax.core.errors import ConvergenceError
from oscjax.equations.analysis.forms import Form
from oscjax.equations.analysis.system import System, jet_indices_of
from oscjax.equations.guess import Guess
from oscjax.equations.problem import Problem
from oscjax.solvers.bvp import mesh
from oscjax.solvers.bvp.initial_guess import starts
from oscjax.solvers.bvp.newton import Found, adapted, all_linear, newton, node_count, window_sizes
from oscjax.solvers.bvp.pieces import Evaluation, Misses, Statement, evaluate
from oscjax.solvers.ode.residuals import PERTURBATIONS
from oscjax.solvers.ode.solution import OdeSolution, assemble_solution, relative_errors

MOST_ENTRIES = 1 << 23  # The default limit on windows is this over the entries of each one's matrix.
_FREE = 1e-4  # A problem whose response changes by this fraction under rounding errors has a free mode.


class Judged(NamedTuple):
    """The pieces to return, with their evaluation, their error, and why they are no answer, if so."""

    at: Evaluation
    error: float
    trouble: str | None


def statement_of(form: Form, system: System) -> Statement:
    """The problem, for the functions of this module."""
    rows, columns = np.array(jet_indices_of(form.conditions, system.orders)).T
    points = np.array([term.point[0] for term in form.conditions.terms])
    return Statement(system, form.conditions.program, points, (rows, columns))


def solve_boundary(
    problem: Problem, form: Form, system: System, tol: float, guess: Guess | None, limit: int | None
) -> tuple[OdeSolution, str | None]:
    """The solution, and why it misses `tol`, if it does."""
    at, error, trouble = solved(statement_of(form, system), problem.domain[problem.axes[0]], tol, guess, limit)
    (rule, edges, data), h = at.pieces, np.diff(at.pieces.edges)
    places = edges[:-1, None] + h[:, None] * rule.points[rule.count : -2]
    residuals = np.stack([places, abs(at.reading.residual[:, rule.count :]).max(axis=2)], axis=-1)
    labels = {"inputs": problem.axes, "names": problem.unknowns, "orders": system.orders}
    return assemble_solution(labels, edges, rule.coefficients(system.orders, h, data), residuals, error, tol), trouble


def solved(
    statement: Statement, domain: tuple[float, float], tol: float, guess: Guess | None, limit: int | None
) -> Judged:
    """Raises `ConvergenceError` if there is nothing to return."""
    system = statement.system
    most = limit or max(MOST_ENTRIES // (node_count(system) * len(system.orders)) ** 2, 16)
    best = None
    for pieces in starts(statement, domain, guess, most):
        for share in (0.1, 1e-4, 1e-7):
            found, complete = adapted(statement, pieces, max(min(tol, 1e-8) * share, 1e-15), most)
            if not found or not (judged := _judged(statement, found, tol, complete, most)):
                break
            best, pieces = judged if not best or judged.error <= best.error else best, found.pieces
            if not judged.trouble or not complete or judged.error == np.inf:
                break
        if best and (not best.trouble or all_linear(statement)):
            break
    if best:
        return best
    if all_linear(statement):
        raise ConvergenceError(
            "No solution was found: somewhere in the domain the equation is not finite, or does not determine its "
            "highest derivative."
        )
    raise ConvergenceError(
        "No solution was found. Either the conditions cannot be met, or Newton's method needs a guess that is nearer "
        "to the solution."
    )


def _shaken(noise: Misses) -> Misses:
    """Columns of rounding errors with random signs."""
    random = np.random.RandomState(0)
    return Misses(*(part[..., None] * random.choice([-0.5, 0.5], (*part.shape, PERTURBATIONS)) for part in noise))


def _judged(statement: Statement, found: Found, tol: float, complete: bool, most: int) -> Judged | None:
    """Solves again with more nodes, and estimates that solution's error."""
    system, edges = statement.system, found.pieces.edges
    coarse = mesh.moved(found.pieces, edges, node_count(system))
    if not (fine := newton(statement, coarse)):
        return None
    at, linear = evaluate(statement, fine.pieces), fine.linear
    if complete and (trouble := _freedom(statement, fine)):
        return Judged(at, np.inf, trouble)
    shaken = _shaken(at.noise)
    highest = at.slopes[:, : linear.count, :, 0] @ fine.pieces.data[:, : linear.count, :, None]
    shaken.nodes[..., :1] = EPS * highest  # A coefficient's rounding has one sign throughout.
    errors = 1.5 * window_sizes(statement, linear, linear.solve(shaken))
    errors += window_sizes(
        statement, linear, np.stack([fine.pieces.data - coarse.data, linear.step(at.misses)], axis=-1)
    )
    errors += 2 * mesh.solution_errors(linear, at)[:, system.orders, np.arange(len(system.orders))]
    error = float(relative_errors(errors, window_sizes(statement, linear, fine.pieces.data), complete).max())
    if not complete:
        cause = f"more than the limit of {most:,} windows. Raise it with windows, or shorten the domain"
        if len(edges) < most / 4:
            cause = "a mesh that does not settle, since it is singular or sticks at a switch"
        return Judged(at, max(error, 2 * tol), f"The solution needs {cause}.")
    if error <= tol:
        return Judged(at, error, None)
    return Judged(
        at,
        error,
        f"The error is about {error:.1e}, above the tolerance {tol:g}: the solution is singular, or so sensitive that "
        "rounding errors grow to that size, as near a resonance. Raise tol; throw=False returns it as it is.",
    )


def _freedom(statement: Statement, found: Found) -> str | None:
    """Why there is no single solution, if the linearised problem is singular as far as float64 can tell."""
    linear = found.linear
    if not linear.singular:
        response = mesh.response(linear)[0]
        shaken = linear.solve(_shaken(linear.rounding(response)))
        if window_sizes(statement, linear, shaken).max() <= _FREE * window_sizes(statement, linear, response).max():
            return None
    at_zero = evaluate(statement, found.pieces._replace(data=0 * found.pieces.data))
    if all_linear(statement) and not linear.can_cancel(at_zero.misses):
        return (
            "The conditions cannot be met: the equation has a free mode that they do not feel, as at a resonance, and "
            "no solution satisfies them all. Change a condition or the domain."
        )
    return (
        "The conditions do not fix one solution: a free mode of the equation can be added to it without changing them, "
        "as far as float64 can tell. Replace a condition with one that fixes that mode."
    )
