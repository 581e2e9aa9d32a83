"""`periodic` and `response`."""

from collections.abc import Collection, Mapping
from typing import Any

from oscjax.core.arrays import Parameters
from oscjax.core.checks import finite_range, relative_tolerance, require_choice, whole_number
from oscjax.core.errors import ConvergenceError
from oscjax.dynamics.orbits.assembly import periodic_orbit
from oscjax.dynamics.orbits.branches import Diagram
from oscjax.dynamics.orbits.curve import ResponseCurve
from oscjax.dynamics.orbits.found import Found
from oscjax.dynamics.orbits.guesses import orbit_guess
from oscjax.dynamics.orbits.orbit import PeriodicOrbit, SteadyState
from oscjax.dynamics.orbits.problem import CycleProblem, Period, cycle_problem, on_host
from oscjax.dynamics.orbits.reporting import FOLLOWABLE, nonsmooth_note, response_curve
from oscjax.dynamics.orbits.search import find_orbit
from oscjax.dynamics.orbits.seeds import grown_from_guess, grown_without_guess
from oscjax.dynamics.systems import dynamical_system, guess_for, time_problem
from oscjax.equations.analysis.forms import require_parameters_used
from oscjax.equations.problem import Problem, Statements

TOLERANCE = 1e-8
_GENERIC_FRACTION = 0.4488  # Of the range. A wrong `period` that fits both ends is unlikely to fit there too.
_MAX_DEPTH = 8  # Each period doubling doubles the mesh.


def periodic(
    equation: Statements | Problem,
    params: Parameters | None = None,
    *,
    period: Period | None = None,
    guess: Any = None,
    tol: float = TOLERANCE,
    throw: bool = True,
) -> PeriodicOrbit:
    """Finds a periodic orbit of a self-excited or driven equation, with its Floquet multipliers.

    Args:
        equation: Text in the time t, a Python function as `Problem` takes, or a `Problem`, whose conditions go unused.
        params: `{name: value}`.
        period: That of the forcing, or a multiple of it: a number, a formula such as `"2*pi/w"`, or a function of the
            parameters. It is given if, and only if, the equation depends on time.
        guess: Picks the orbit that passes nearest to a state: a number, or a dict such as `{"y": 2, "y'": 0}`. In a
            conservative system the orbit passes through it. It may also be a formula, a function or an earlier result.
            Without it, a stable orbit is preferred.
        tol: The largest error allowed, relative to each unknown's largest magnitude and to the period.
        throw: Whether a missed tolerance raises. If not, read the orbit's `converged`.

    Raises:
        ValueError: The problem is badly stated.
        ConvergenceError: No orbit was found, there is a whole family of them, or the tolerance was missed.

    >>> orbit = periodic("y'' = mu*(1 - y^2)*y' - y", {"mu": 1})
    >>> print(round(orbit.period, 8), round(orbit(0), 8), orbit.stable)
    6.66328686 2.00861986 True
    """
    tol = relative_tolerance(tol)
    with on_host("periodic"):
        stated = time_problem(equation, params)
        require_parameters_used(stated, guess=[guess, period])
        model = dynamical_system(stated)
        guess = guess_for(model, stated, guess)
        problem = cycle_problem(model, period, tol, [0.0])
        found = find_orbit(problem, 0.0, None if guess is None else orbit_guess(guess, model))
        notes = _orbit_notes(problem, found, has_guess=guess is not None)
        solved = found.solved
        orbit = periodic_orbit(problem, solved.cycle, solved.errors.timed, is_anchored=found.is_in_family, notes=notes)
    if throw and not orbit.converged:
        raise ConvergenceError(
            f"The error is about {orbit.error:.1e}, above the tolerance {tol:g}: the orbit is so sensitive, or its "
            "jumps are so brief, that rounding errors grow to that size. Raise tol; throw=False returns it as it is.",
            orbit,
        )
    return orbit


def response(
    equation: Statements | Problem,
    params: Mapping[str, Any],
    *,
    period: Period | None = None,
    guess: Any = None,
    follow: str | Collection[str] = "hopf",
    depth: int = 4,
    tol: float = TOLERANCE,
    throw: bool = True,
) -> ResponseCurve:
    """Follows periodic orbits or equilibria through a range of one parameter, and locates their bifurcations.

    Args:
        equation: As for `periodic`.
        params: `{name: value}`, with a range `(low, high)` for exactly one.
        period: That of the forcing, as for `periodic`. Without it, the equilibria are followed, and their cycles.
        guess: Follows only the branch through the solution near this, and what begins on it. Without it, the branches
            start from the solutions that are found at both ends of the range.
        follow: The bifurcations at which new branches are followed: any of "hopf", "branch" and "period_doubling";
            or "all" or "none".
        depth: The most such bifurcations between a branch and a starting solution.
        tol: The largest relative error allowed in the extremes, the periods and the bifurcations.
        throw: Whether a missed tolerance or a lost branch raises. If not, read the curve's `converged`.

    Raises:
        ValueError: The problem is badly stated.
        ConvergenceError: No solution was found, a branch was lost, or the tolerance was missed.

    >>> curve = response("x' = r - x^2", {"r": (-1, 1)})
    >>> print([(each.kind, abs(round(float(each.parameter), 9))) for each in curve.bifurcations], len(curve.at(0.25)))
    [('fold', 0.0)] 2
    """
    tol = relative_tolerance(tol)
    name, (low, high) = _varied(params)
    diagram = Diagram((low, high), _kinds(follow), whole_number("depth", depth, 0, _MAX_DEPTH))
    with on_host("response"):
        stated = time_problem(equation, {**params, name: low})
        require_parameters_used(stated, guess=[guess, period])
        model = dynamical_system(stated, name)
        guess = guess_for(model, stated, guess)
        problem = cycle_problem(model, period, tol, [low, low + _GENERIC_FRACTION * (high - low), high])
        if guess is None:
            diagram = grown_without_guess(problem, diagram)
        else:
            own_value = guess.params.get(name) if isinstance(guess, PeriodicOrbit | SteadyState) else None
            diagram = grown_from_guess(problem, diagram, orbit_guess(guess, model), own_value)
        if not diagram.branches:
            sought = "periodic orbit" if problem.is_driven else "isolated equilibrium or stable cycle"
            advice = "Give a guess near one." if guess is None else "Try another guess, or none."
            if diagram.nonsmooth:
                advice = f"{nonsmooth_note(diagram, name)} Smooth that term, or give an orbit from periodic as guess."
            raise ConvergenceError(
                f"No {sought} was found to start from, for {name} from {low:g} to {high:g}. {advice}"
            )
        curve, failure = response_curve(stated, problem, diagram, period, has_guess=guess is not None)
    if throw and failure:
        raise ConvergenceError(failure, curve)
    return curve


def _orbit_notes(problem: CycleProblem, found: Found, has_guess: bool) -> tuple[str, ...]:
    if found.is_in_family:
        return ("It is one of a family, with an orbit for each amplitude.",)
    if problem.model.is_linear:
        return ()
    if has_guess:
        return ("It is the nearest to guess of the orbits that were found. There may be others.",)
    if found.is_stable:
        return ("Other orbits were not looked for: guess picks one.",)
    return (
        "No stable orbit was found, so motions may come to rest, stick at a switch or never repeat. This is the "
        "shortest of the unstable orbits that were found: guess picks another.",
    )


def _varied(params: Any) -> tuple[str, tuple[float, float]]:
    """The parameter that has a range. An array of two values is a vector, and only a tuple or a list is a range."""
    items = params.items() if isinstance(params, Mapping) else ()
    ranges = {name: value for name, value in items if isinstance(value, tuple | list) and len(value) == 2}
    if len(ranges) != 1:
        raise ValueError(
            f"params must give a range to exactly one parameter, as {{'w': (0.5, 2)}} or w=0.5:2 does, but gives one "
            f"to {' and '.join(ranges) or 'none'}."
        )
    ((name, ends),) = ranges.items()
    return name, finite_range(name, ends)


def _kinds(follow: str | Collection[str]) -> tuple[str, ...]:
    if not isinstance(follow, Collection):
        raise ValueError(f'follow must be "all", "none" or some of {", ".join(FOLLOWABLE)}, not {follow!r}.')
    kinds = (follow,) if isinstance(follow, str) else tuple(follow)
    for kind in kinds:
        require_choice("kind of branch to follow", kind, (*FOLLOWABLE, "all", "none"))
    return FOLLOWABLE if "all" in kinds else kinds
