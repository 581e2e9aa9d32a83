"""`solve` for a problem with one axis."""

from typing import Any, cast

import numpy as np

from oscjax.core import precision
from oscjax.core.checks import whole_number
from oscjax.core.errors import ConvergenceError
from oscjax.equations.analysis.array_unknowns import with_scalar_unknowns
from oscjax.equations.analysis.deltas import deltas_in
from oscjax.equations.analysis.explicit_form import is_smooth_and_explicit
from oscjax.equations.analysis.forms import Form, form_of, require_no_deltas
from oscjax.equations.analysis.screening import require_understood
from oscjax.equations.analysis.structure import initial_point, is_linear, require_ode_conditions
from oscjax.equations.analysis.system import system_of
from oscjax.equations.guess import Guess, as_guess
from oscjax.equations.problem import Problem
from oscjax.equations.settling import understood_equation
from oscjax.solvers.ivp import tracing
from oscjax.solvers.ivp.deferred import DeferredSolution
from oscjax.solvers.ivp.driver import solve_implicitly, solve_initial
from oscjax.solvers.ivp.hybrid.api import solve_hybrid
from oscjax.solvers.ivp.statement import InitialValueProblem, state_function
from oscjax.solvers.ode.solution import OdeSolution


def solve_ode(
    problem: Problem, *, tol: float, guess: Any, throw: bool, windows: int | None, explicit: bool = True
) -> OdeSolution:
    """Solves an initial- or boundary-value problem; see `oscjax.solve`. Without `explicit`, that path is skipped."""
    if windows is not None:
        windows = whole_number("windows", windows)
    precision.require_x64("solve")
    with precision.float64(host=True), np.errstate(all="ignore"):  # Thousands of tiny steps are slow on an accelerator.
        solution, failure = _of_any_kind(problem, tol, guess, windows, explicit)
    if not isinstance(solution, DeferredSolution):
        solution = solution.replace(equation=understood_equation(problem))
    if failure and throw:
        raise ConvergenceError(failure, solution)
    return solution


def _of_any_kind(
    problem: Problem, tol: float, guess: Any, windows: int | None, explicit: bool
) -> tuple[OdeSolution, str | None]:
    """The solution, and why it fails, if that can be told."""
    form = None if problem.is_hybrid else form_of(problem, arrays=True, deltas=True, infinite=True)
    if form is None or _has_impulses_in_time(problem, form):
        if guess is not None:
            raise ValueError("A problem with events, delays or impulses in time takes no guess.")
        return solve_hybrid(problem, tol, windows)
    require_no_deltas(form)
    require_ode_conditions(form, problem.unknowns)
    require_understood(form)
    checked_guess = None if guess is None else as_guess(guess, problem)
    start = initial_point(form)
    if start is None or problem.is_infinite:
        return _boundary_value(problem, form, tol, checked_guess, windows)
    return _initial_value(problem, form, start, tol, checked_guess, windows, explicit)


def _has_impulses_in_time(problem: Problem, form: Form) -> bool:
    """Whether the equation has delta functions, and sets out from initial values at the low end of its domain."""
    ((low, _),) = problem.domain.values()
    has_deltas = bool(deltas_in(form.equation.program.code)) and not problem.is_infinite
    return has_deltas and initial_point(form) == low


def _boundary_value(
    problem: Problem, form: Form, tol: float, guess: Guess | None, windows: int | None
) -> tuple[OdeSolution, str | None]:
    """The solution, and why it fails, if that can be told. These imports are late, since they load SciPy."""
    from oscjax.solvers.bvp.driver import solve_boundary
    from oscjax.solvers.bvp.infinite import solve_infinite
    from oscjax.solvers.bvp.tracing import solve_traced

    if problem.has_arrays:
        problem = with_scalar_unknowns(problem)
        form = form_of(problem, infinite=True)
    if precision.tracing():
        return solve_traced(problem, form, system_of(form), tol, guess, windows), None
    solve = solve_infinite if problem.is_infinite else solve_boundary
    return solve(problem, form, system_of(form), tol, guess, windows)


def _initial_value(
    problem: Problem, form: Form, start: float, tol: float, guess: Guess | None, windows: int | None, explicit: bool
) -> tuple[OdeSolution, str | None]:
    """The solution, and why it fails, if that can be told."""
    system = system_of(form)
    if guess and not system.implicit and is_linear(form.conditions):
        raise ValueError("This initial-value problem has only one solution, so it has no use for guess.")
    if not precision.tracing():
        return (solve_initial if explicit else solve_implicitly)(problem, form, system, start, tol, guess, windows)
    if guess or not is_smooth_and_explicit(system):
        return tracing.solve_traced(problem, form, system, start, tol, guess, windows), None
    stated = InitialValueProblem(system, start, state_function(form, None))
    deferred = DeferredSolution(problem, stated, tol, windows or tracing.WINDOWS)
    return cast(OdeSolution, deferred), None
