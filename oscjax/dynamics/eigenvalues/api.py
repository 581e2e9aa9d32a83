"""`eigen`: the arguments, and the choice between a boundary problem and an equilibrium."""

import cmath
import numbers
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from oscjax.core import precision
from oscjax.core.checks import relative_tolerance, whole_number
from oscjax.core.errors import ConvergenceError
from oscjax.core.threads import one_blas_thread
from oscjax.dynamics.eigenvalues.boundary import BoundaryJob
from oscjax.dynamics.eigenvalues.equilibrium import EquilibriumJob
from oscjax.dynamics.eigenvalues.jobs import Job, Request
from oscjax.dynamics.eigenvalues.result import Eigenmodes
from oscjax.dynamics.eigenvalues.statement import eigen_problem, statements_of
from oscjax.dynamics.eigenvalues.tracing import solve_traced
from oscjax.dynamics.systems import dynamical_system, guess_for, time_problem
from oscjax.equations.analysis.forms import parameters_of, require_parameters_used
from oscjax.equations.problem import Problem, Statements, require_not_hybrid

MAX_COUNT = 500  # The work grows as the cube of the count, and here takes most of a minute.


def eigen(
    equation: Statements | Problem,
    conditions: Statements | None = None,
    domain: Mapping[str, Sequence[float]] | None = None,
    params: Mapping[str, Any] | None = None,
    *,
    count: int | None = None,
    near: complex | None = None,
    eigenvalue: str | None = None,
    tol: float = 1e-8,
    guess: Any = None,
    throw: bool = True,
) -> Eigenmodes:
    """The eigenvalues and mode shapes of a linear boundary problem, or without a domain, those about an equilibrium.

    A real spectrum comes lowest first, and any other by distance from `near`. Of a ± pair or a conjugate pair, the
    positive one is given. Under `jit`, `vmap` and `grad` the result has values alone, with first derivatives.

    Args:
        equation: Text, a Python function or a `Problem`, as for `solve`. A bare `i` or `j` without a value is √-1.
        conditions: As for `solve`. A singular end needs none, and at an infinite one the modes decay.
        domain: `{axis: (low, high)}` for one to three axes. An end may be infinite.
        params: `{name: value}`, real or complex. The eigenvalue is the one name without a value.
        count: How many values. By default six, or all if there are fewer; about an equilibrium, all.
        near: Asks for the values nearest to this real or complex number.
        eigenvalue: The eigenvalue's name, where it has a value in `params` or in the `Problem`.
        tol: The largest relative error of any value.
        guess: Picks one of several equilibria: a value for each unknown.
        throw: Whether a miss raises `ConvergenceError`. If not, the best result comes with `converged` false.

    >>> eigen("y'' + lambda*y = 0", "y(0) = 0; y(pi) = 0", {"x": (0, np.pi)}, count=3).values.round(9).tolist()
    [1.0, 4.0, 9.0]
    """
    request = Request(
        count=None if count is None else whole_number("count", count, most=MAX_COUNT),
        near=_checked_near(near),
        tol=relative_tolerance(tol),
    )
    precision.require_x64("eigen")
    with precision.float64(host=True), np.errstate(all="ignore"), one_blas_thread():
        job = _job(equation, conditions, domain, dict(params or {}), eigenvalue, guess, request)
        if precision.tracing():
            return solve_traced(job)
        result, failure, _ = job.solve(job.inputs)
    if result is None or (failure and throw):
        raise ConvergenceError(str(failure), result)
    return result


def _checked_near(near: Any) -> complex | None:
    if near is None:
        return None
    if not isinstance(near, numbers.Complex) or not cmath.isfinite(near):
        raise ValueError(f"near must be a finite real or complex number, not {near!r}.")
    return float(near) if isinstance(near, numbers.Real) else complex(near)


def _job(
    equation: Statements | Problem,
    conditions: Statements | None,
    domain: Mapping[str, Sequence[float]] | None,
    params: dict[str, Any],
    eigenvalue: str | None,
    guess: Any,
    request: Request,
) -> Job:
    """A `Problem` always has a domain. It is about an equilibrium if it has a value for every name."""
    if isinstance(equation, Problem):
        require_not_hybrid(equation)
        if equation.region is not None:
            raise ValueError("eigen takes a box, and no region. State a disc or a ball in polar coordinates.")
        has_free_name = eigenvalue is not None or not set(parameters_of(equation)) <= {*equation.params, *params}
        is_boundary_problem = has_free_name or domain is not None or conditions is not None
    else:
        is_boundary_problem = domain is not None

    if not is_boundary_problem:
        if conditions or eigenvalue is not None:
            raise ValueError("A problem with conditions or an eigenvalue needs a domain, such as {'x': (0, 1)}.")
        problem = time_problem(equation, params)
        require_parameters_used(problem, guess=guess)
        model = dynamical_system(problem)
        return EquilibriumJob(model, guess_for(model, problem, guess), request)

    if guess is not None:
        raise ValueError("guess picks an equilibrium, so it has no use with a domain. To pick eigenvalues, give near.")
    unknowns = None
    if isinstance(equation, Problem):
        stated = equation
        equation, own_conditions = statements_of(stated)
        conditions = own_conditions if conditions is None else conditions
        domain = stated.domain if domain is None else domain
        params = {**stated.params, **params}
        unknowns = dict(zip(stated.unknowns, stated.shapes, strict=True))
    assert domain is not None
    return BoundaryJob(eigen_problem(equation, conditions, domain, params, unknowns, eigenvalue), request)
