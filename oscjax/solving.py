"""`solve`: one entry for ordinary and partial differential equations."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from oscjax import solvers
from oscjax.core.checks import nearest, relative_tolerance, require_choice
from oscjax.core.errors import ConvergenceError
from oscjax.core.solutions import Solution
from oscjax.equations.analysis.complex_unknowns import IN_PARTS, real_parameters, samples_of_parts, with_real_unknowns
from oscjax.equations.analysis.forms import as_problem, require_parameters_used
from oscjax.equations.analysis.placement import beyond_faces, placed
from oscjax.equations.faces import MAX_AXES
from oscjax.equations.guess import function_of_parts
from oscjax.equations.problem import Problem, require_not_hybrid
from oscjax.equations.settling import settled, understood_equation

Options: TypeAlias = dict[str, Any]

TOLERANCE = 1e-8

_OF_UNKNOWNS = ("reference", "data", "trial", "network")  # A network's options that a restated problem may not fit.


def solve(
    equation: Any,
    conditions: Any = None,
    domain: Mapping[str, Sequence[float]] | None = None,
    params: Mapping[str, Any] | None = None,
    *,
    events: Any = None,
    history: Any = None,
    region: Any = None,
    tol: float | None = None,
    method: str | None = None,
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
        events: What resets the state of an ODE or stops it, such as `"when y = 0: y' = -0.8*y'"`; see `Problem`. The
            solution then has `event_times`.
        history: The unknowns of an ODE with delays before the domain, such as `"y = 1"`; see `Problem`.
        region: The part of the domain in which a PDE holds, such as `"x^2 + y^2 < 1"`; see `Problem`.
        tol: The largest error allowed, relative to each unknown's largest magnitude. The default is 1e-8, or 1e-4
            for `method="pinn"`.
        method: "spectral" is collocation with piecewise polynomials, or explicit steps where those are faster.
            "pinn" trains a network. The default is "spectral" wherever it applies: on a box of up to three axes, with
            conditions on its faces.
        guess: Picks one solution of a nonlinear problem that has several: a number, a formula, a function or an earlier
            solution, or a list or dict of them with one for each unknown.
        throw: Whether a missed tolerance raises. If not, and under a trace, read the solution's `converged`.
        windows: The most windows for an ODE. Under `jit`, `vmap` or `grad` it fixes the solution's shape; values
            at given times of a smooth problem that is not stiff need none. For
            `method="pinn"`, the number of equal windows of time.
        seed: For the network of `method="pinn"`. The spectral method gives the same answer for every seed.
        **options: For `method="pinn"`; see `oscjax.pinn.solve_pinn`.

    Returns:
        A `Solution`: call it on coordinates, and read its `error`. Its values are complex if an unknown is.

    Raises:
        ValueError: The problem is badly stated.
        ConvergenceError: The tolerance was missed, or there is no single solution. Its `result` is the best found.

    >>> spring = solve("y'' + 4*y = 0", "y(0) = 0; y'(0) = 2", {"t": (0, 10)})
    >>> print(round(spring(0.25), 8), spring.error < 1e-8)
    0.47942554 True
    """
    if method is not None:
        require_choice("method", method, ("spectral", "pinn"))
    tol = None if tol is None else relative_tolerance(tol)
    has_defaults = method != "pinn" and guess is None and windows is None and not options
    is_plain = has_defaults and events is None and history is None and region is None
    repeat = solvers.as_repeat(equation, conditions, domain, params) if is_plain else None
    if repeat and (repeated := repeat.solved(tol or TOLERANCE)) is not None:
        return repeated

    hybrid = {"events": events, "history": history}
    given = as_problem(equation, conditions, domain, params, arrays=method != "pinn", hybrid=hybrid, region=region)
    stated = placed(settled(given, _learnt(options)))
    method = _method_for(stated, method)
    require_parameters_used(stated, guess=guess, trial=options.get("trial"))
    real = with_real_unknowns(stated)
    if real is not stated:
        guess = None if guess is None else function_of_parts(guess, stated, real)
        options = _options_for_parts(options, stated, real)

    def as_stated(solution: Solution) -> Solution:
        """With the equations as their text was understood, for the summary to show, and with any parts joined."""
        understood = understood_equation(stated)
        if solution.equation != understood:  # Any change would make a deferred solution keep all its steps.
            solution = solution.replace(equation=understood)
        return solution if real.unknowns == stated.unknowns else solvers.complex_solution(solution, stated, real)

    try:
        if method == "pinn":
            solution = _by_network(real, tol, guess, throw, windows, seed, options)
        else:
            solution = _by_collocation(real, tol or TOLERANCE, guess, throw, windows, not repeat, options)
    except ConvergenceError as error:
        error.result = error.result and as_stated(error.result)
        raise
    except ValueError as error:
        if real.unknowns != stated.unknowns:
            error.args = (f"{error} {IN_PARTS}",)
        raise
    return as_stated(solution)


def _method_for(problem: Problem, asked: str | None) -> str:
    obstacle = beyond_faces(problem) or (len(problem.axes) > MAX_AXES and f"more than {MAX_AXES} axes")
    if obstacle and asked == "spectral":
        raise ValueError(f'The problem has {obstacle}, which the spectral method does not take. Use method="pinn".')
    return asked or ("pinn" if obstacle else "spectral")


def _by_network(
    problem: Problem, tol: float | None, guess: Any, throw: bool, windows: int | None, seed: int, options: Options
) -> Solution:
    from oscjax.pinn import solve_pinn

    require_not_hybrid(problem)
    if guess is not None:
        raise ValueError('method="pinn" takes no guess. Build one into its trial solution, with trial.')

    def solver(standard: Problem, _: None) -> Solution:
        if standard.unknowns != problem.unknowns and (unfit := [name for name in _OF_UNKNOWNS if name in options]):
            raise ValueError(f"With jumps, point loads or values at fixed places, a network takes no {unfit[0]}.")
        return solve_pinn(standard, tol=tol, throw=throw, seed=seed, windows=windows, **options)

    return solvers.solve_in_standard_form(solver, problem, None, layered=True)


def _by_collocation(
    problem: Problem, tol: float, guess: Any, throw: bool, windows: int | None, explicit: bool, options: Options
) -> Solution:
    """An ODE tries `explicit` steps first, unless they have failed already."""
    if windows is not None and len(problem.domain) > 1:
        raise ValueError('windows applies only to ordinary differential equations, or to method="pinn".')
    if options:
        name = next(iter(options))
        hint = nearest(name, ("conditions", "domain", "params", "tol", "method", "guess", "throw", "windows"))
        raise ValueError(f'The spectral method has no option {name}, though method="pinn" may. {hint}')
    if len(problem.domain) > 1:
        return solvers.solve_any_pde(problem, tol=tol, guess=guess, throw=throw)

    def solver(standard: Problem, guess: Any) -> Solution:
        return solvers.solve_ode(standard, tol=tol, guess=guess, throw=throw, windows=windows, explicit=explicit)

    return solvers.solve_in_standard_form(solver, problem, guess, layered=False)


def _learnt(options: Options) -> tuple[str, ...]:
    """The parameters that a network is to learn."""
    learn = options.get("learn", ())
    return (learn,) if isinstance(learn, str) else tuple(learn)


def _options_for_parts(options: Options, stated: Problem, real: Problem) -> Options:
    """A network's options that speak of the `stated` unknowns and parameters, for the `real` ones."""
    changed: Options = {}
    for name in ("reference", "data"):
        given = options.get(name)
        if isinstance(given, tuple | list) and given:
            changed[name] = (*given[:-1], samples_of_parts(given[-1], stated, real, name))
        elif name == "reference" and given is not None:
            changed[name] = function_of_parts(given, stated, real)
    if names := _learnt(options):
        starts = options["learn"] if isinstance(options["learn"], Mapping) else stated.params
        changed["learn"] = real_parameters({name: starts.get(name, 1.0) for name in names})
    return options | changed
