"""`solve`: one entry for ordinary and partial differential equations."""

from collections.abc import Mapping, Sequence
from typing import Any

from oscjax import solvers
from oscjax.core.checks import nearest, relative_tolerance, require_choice
from oscjax.core.solutions import Solution
from oscjax.equations.analysis.forms import as_problem, require_parameters_used
from oscjax.equations.problem import Problem
from oscjax.equations.settling import settled, understood_equation

TOLERANCE = 1e-8


def solve(
    equation: Any,
    conditions: Any = None,
    domain: Mapping[str, Sequence[float]] | None = None,
    params: Mapping[str, Any] | None = None,
    *,
    tol: float | None = None,
    method: str = "spectral",
    guess: Any = None,
    throw: bool = True,
    windows: int | None = None,
    seed: int = 0,
    **options: Any,
) -> Any:
    """Solves a differential equation to a tolerance, with an estimate of its error.

    Args:
        equation: Text such as `"y'' + k*y = 0"`, a Python function as `Problem` takes, or a `Problem`.
        conditions: Initial or boundary conditions, such as `"y(0) = 1; y'(0) = 0"`.
        domain: `{axis: (low, high)}`. Several axes make a partial differential equation.
        params: `{name: value}`. Beside a `Problem`, these three arguments replace its own.
        tol: The largest error allowed, relative to each unknown's largest magnitude. The default is 1e-8, or 1e-4
            for `method="pinn"`.
        method: "spectral" is collocation with piecewise polynomials, or explicit steps where those are faster.
            "pinn" trains a network.
        guess: Picks one solution of a nonlinear problem that has several: a number, a formula, a function or an earlier
            solution, or a list or dict of them with one for each unknown.
        throw: Whether a missed tolerance raises. If not, and under a trace, read the solution's `converged`.
        windows: The most windows for an ODE. Under `jit`, `vmap` or `grad` it fixes the solution's shape; values
            at given times of a smooth problem that is not stiff need none. For
            `method="pinn"`, the number of equal windows of time.
        seed: For the network of `method="pinn"`. The spectral method gives the same answer for every seed.
        **options: For `method="pinn"`; see `oscjax.pinn.solve_pinn`.

    Returns:
        A `Solution`: call it on coordinates, and read its `error`.

    Raises:
        ValueError: The problem is badly stated.
        ConvergenceError: The tolerance was missed, or there is no single solution. Its `result` is the best found.

    >>> spring = solve("y'' + 4*y = 0", "y(0) = 0; y'(0) = 2", {"t": (0, 10)})
    >>> print(round(spring(0.25), 8), spring.error < 1e-8)
    0.47942554 True
    """
    require_choice("method", method, ("spectral", "pinn"))
    tol = None if tol is None else relative_tolerance(tol)
    has_defaults = method == "spectral" and guess is None and windows is None and not options
    repeat = solvers.as_repeat(equation, conditions, domain, params) if has_defaults else None
    if repeat and (solution := repeat.solved(tol or TOLERANCE)) is not None:
        return solution

    problem = settled(as_problem(equation, conditions, domain, params, arrays=method == "spectral"))
    require_parameters_used(problem, guess=guess, trial=options.get("trial"))
    if method == "pinn":
        from oscjax.pinn import solve_pinn

        if guess is not None:
            raise ValueError('method="pinn" takes no guess. Build one into its trial solution, with trial.')
        return _with_equation(problem, solve_pinn(problem, tol=tol, throw=throw, seed=seed, windows=windows, **options))
    if windows is not None and len(problem.domain) > 1:
        raise ValueError('windows applies only to ordinary differential equations, or to method="pinn".')
    if options:
        name = next(iter(options))
        hint = nearest(name, ("conditions", "domain", "params", "tol", "method", "guess", "throw", "windows"))
        raise ValueError(f'The spectral method has no option {name}, though method="pinn" may. {hint}')
    if len(problem.domain) > 1:
        return _with_equation(problem, solvers.solve_pde(problem, tol=tol or TOLERANCE, guess=guess, throw=throw))
    return solvers.solve_ode(
        problem, tol=tol or TOLERANCE, guess=guess, throw=throw, windows=windows, explicit=not repeat
    )


def _with_equation(problem: Problem, solution: Solution) -> Solution:
    """For its summary to show how the text was understood."""
    return solution.replace(equation=understood_equation(problem))
