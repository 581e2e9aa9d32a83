"""`solve` for a problem with one axis."""

import numbers
from typing import Any

import jax
import numpy as np

from oscjax.core import precision
from oscjax.core.errors import ConvergenceError
from oscjax.equations.analysis.forms import Form, form_of
from oscjax.equations.analysis.structure import initial_point, is_linear, require_ode_conditions
from oscjax.equations.analysis.system import System, initial_state, state_indices, system_of
from oscjax.equations.guess import Guess, as_guess
from oscjax.equations.problem import Problem
from oscjax.solvers.ivp import tracing
from oscjax.solvers.ivp.driver import solve_initial
from oscjax.solvers.ode.guess import jet_at
from oscjax.solvers.ode.solution import OdeSolution


def solve_ode(problem: Problem, *, tol: float, guess: Any, throw: bool, windows: int | None) -> OdeSolution:
    """Solves an initial- or boundary-value problem. See `oscjax.solve`."""
    if windows is not None and (not isinstance(windows, numbers.Integral) or windows < 1):
        raise ValueError(f"windows must be a whole number from 1, not {windows!r}.")
    precision.require_x64("solve")
    with precision.float64(host=True), np.errstate(all="ignore"):  # Thousands of tiny steps are slow on an accelerator.
        form = form_of(problem)
        require_ode_conditions(form, problem.unknowns)
        system, start = system_of(form), initial_point(form)
        near = None if guess is None else as_guess(guess, problem)
        if near and start is not None and not system.implicit and is_linear(form.conditions):
            raise ValueError("This initial-value problem has only one solution, so it has no use for guess.")
        if start is None:
            from oscjax.solvers.bvp import driver as boundary
            from oscjax.solvers.bvp import tracing as boundary_tracing  # These need SciPy's sparse matrices.

            if precision.tracing():
                return boundary_tracing.solve_traced(problem, form, system, tol, near, windows)
            solution, trouble = boundary.solve_boundary(problem, form, system, tol, near, windows)
        elif precision.tracing():
            return _traced(problem, form, system, start, tol, near, windows or tracing.WINDOWS)
        else:
            solution, trouble = solve_initial(problem, form, system, start, tol, near, windows)
    if trouble and throw:
        raise ConvergenceError(trouble, solution)
    return solution


def _traced(
    problem: Problem, form: Form, system: System, start: float, tol: float, guess: Guess | None, windows: int
) -> OdeSolution:
    (axis,), orders = problem.axes, system.orders
    with jax.ensure_compile_time_eval():
        near = jet_at(guess, orders, start, problem.domain[axis]) if guess else None
    state = initial_state(form, form.params, None if near is None else near[state_indices(orders)])
    options: dict[str, Any] = {"names": problem.unknowns, "axis": axis, "tol": tol, "windows": windows}
    highest = None if near is None else near[0]
    return tracing.trajectory(system, start, state, problem.domain[axis], highest=highest, **options)
