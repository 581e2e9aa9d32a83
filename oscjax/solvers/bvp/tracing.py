"""Boundary-value problems inside `jit`, `vmap` and `grad`.

The host finds the mesh and the solution, through a callback. Derivatives come from `implicit`.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np

from oscjax.core.errors import ConvergenceError
from oscjax.equations.analysis.forms import Form
from oscjax.equations.analysis.instrumented import switches_of
from oscjax.equations.analysis.system import System
from oscjax.equations.guess import Guess
from oscjax.equations.problem import Problem
from oscjax.numerics.derivatives import moving_jvp
from oscjax.solvers.bvp.callback import call_on_host
from oscjax.solvers.bvp.driver import best_outcome
from oscjax.solvers.bvp.evaluation import SplineEvaluation
from oscjax.solvers.bvp.implicit import PaddedSpline, as_implicit_function
from oscjax.solvers.bvp.problem import BoundaryProblem, boundary_problem
from oscjax.solvers.bvp.spline import fine_rule
from oscjax.solvers.ode.solution import OdeSolution

_DEFAULT_CAPACITY = 64  # Intervals. A derivative factors a dense matrix, whose cost grows as the cube of this.


def solve_traced(
    problem: Problem, form: Form, system: System, tol: float, guess: Guess | None, windows: int | None
) -> OdeSolution:
    """The solution, with room for `windows` intervals. Where none is found, it is NaN and not `converged`."""
    (axis,) = problem.axes
    bvp = boundary_problem(form, system, problem.domain[axis])
    capacity = windows or _DEFAULT_CAPACITY
    on_host = functools.partial(_solve_padded, tol=tol, guess=guess, capacity=capacity)
    found = _differentiable(bvp, call_on_host(on_host, bvp, like=_no_solution(bvp, capacity)))
    widths = jnp.where(found.is_used, jnp.diff(found.edges), 1)
    return OdeSolution(
        inputs=problem.axes,
        names=problem.unknowns,
        orders=system.orders,
        bounds=np.array([bvp.domain]),
        error=found.error,
        converged=found.error <= tol,
        edges=found.edges,
        coefficients=fine_rule(system.orders).coefficients(system.orders, widths, found.data),
    )


@jax.custom_jvp
def _differentiable(problem: BoundaryProblem, found: PaddedSpline) -> PaddedSpline:
    """`found`. The equations of which it is a root are traced only if a derivative is asked for."""
    return found


_differentiable.defjvp(functools.partial(moving_jvp, as_implicit_function), symbolic_zeros=True)


def _solve_padded(problem: BoundaryProblem, tol: float, guess: Guess | None, capacity: int) -> PaddedSpline:
    try:
        outcome = best_outcome(problem, tol, guess, capacity)
    except ConvergenceError:
        return _no_solution(problem, capacity)
    return _padded(outcome.at, outcome.error, capacity)


def _padded(at: SplineEvaluation, error: float, capacity: int) -> PaddedSpline:
    spare = capacity - len(at.spline.data)
    if spare < 0:
        return _no_solution(at.problem, capacity)
    modes_in_the_middle = at.equation.modes[:, at.node_count // 2]
    return PaddedSpline(
        edges=np.pad(at.spline.edges, (0, spare), mode="edge"),
        data=np.pad(at.spline.data, ((0, spare), (0, 0), (0, 0))),
        modes=np.pad(modes_in_the_middle, ((0, spare), (0, 0))),
        error=error,
    )


def _no_solution(problem: BoundaryProblem, capacity: int) -> PaddedSpline:
    """NaN, in one interval that spans the domain."""
    low, high = problem.domain
    entries = fine_rule(problem.orders).count + max(problem.orders)
    return PaddedSpline(
        edges=np.append(low, np.full(capacity, high)),
        data=np.full((capacity, entries, len(problem.orders)), np.nan),
        modes=np.zeros((capacity, len(switches_of(problem.system).time_only))),
        error=np.inf,
    )
