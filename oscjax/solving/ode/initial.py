"""Initial-value problems from the host: marching for as long as it takes, and saying why when that fails."""

import functools
from typing import Any, NamedTuple

import jax
import numpy as np

from oscjax.equations.forms import Form
from oscjax.equations.problem import Problem
from oscjax.errors import ConvergenceError
from oscjax.solving.ode import march
from oscjax.solving.ode.compiling import quickly
from oscjax.solving.ode.guess import Guess, grid_at
from oscjax.solving.ode.solution import OdeSolution, assembled, relative_errors
from oscjax.solving.ode.system import System, as_grid, highest_derivatives, state_from, state_places
from oscjax.solving.ode.tracing import joined

MOST_NUMBERS = 1 << 26  # The default limit on windows is this over the numbers that each one takes.
_STEADY = 20_000  # After this many windows, an even pace is taken to go on.

_march = quickly(march.march, static=(3,))
_initial_state = quickly(state_from, effort=0)
_highest = quickly(
    lambda system, t, state, starts: jax.vmap(functools.partial(highest_derivatives, system, t, state))(starts)
)


class _Leg(NamedTuple):
    """A march in one direction, and why it stopped short, if it did."""

    windows: march.Windows
    trouble: str | None


def solve_initial(
    problem: Problem, form: Form, system: System, start: float, tol: float, guess: Guess | None, limit: int | None
) -> tuple[OdeSolution, str | None]:
    """The solution, and why it misses `tol`, if it does."""
    (axis,), (low, high) = problem.axes, problem.domain[problem.axes[0]]
    grid = _first_grid(problem, form, system, start, guess)
    ends = [end for end in (low, high) if end != start]
    for careful in (False, True):
        legs = [_leg(system, start, grid, march.aim_at(end, high - low, tol, careful), limit, axis) for end in ends]
        windows = march.Windows(*map(np.concatenate, zip(*(leg.windows for leg in legs), strict=True)))
        trouble = next((leg.trouble for leg in legs if leg.trouble), None)
        if not len(windows.start):
            raise ConvergenceError(trouble or "")
        relative = relative_errors(windows.errors, windows.sizes, careful)
        if trouble or relative.max() <= tol:
            break
    rule = march.rule_for(system)
    edges, coefficients, order = joined(system.orders, rule, windows.start, windows.end, windows.data)
    places = windows.start[:, None] + (windows.end - windows.start)[:, None] * rule.points[rule.count : -2]
    labels = {"inputs": problem.axes, "names": problem.unknowns, "orders": system.orders}
    residuals = np.stack([places, windows.defect], axis=-1)[order]
    solution = assembled(labels, edges, coefficients, residuals, relative.max(), -1 if trouble else tol)
    if not trouble and not solution.converged:
        trouble = _missed(axis, start, windows, relative, tol)
    return solution, trouble


def _first_grid(problem: Problem, form: Form, system: System, start: float, guess: Guess | None) -> np.ndarray:
    """The state at the start, with the highest derivatives from which Newton's method sets out."""
    (axis,), orders = problem.axes, system.orders
    near = grid_at(guess, orders, start, problem.domain[axis]) if guess else None
    state = np.nan
    if len(form.conditions.terms) == sum(orders):
        state = _initial_state(
            form.conditions.program, form.params, None if near is None else near[state_places(orders)]
        )
    if not np.isfinite(state).all():
        raise ConvergenceError(
            f"The conditions do not fix one solution, or cannot be met: they must give one finite value at {axis} = "
            f"{start:.12g} to each unknown and to each of its derivatives below the highest."
        )
    if not system.implicit:
        return as_grid(orders, state, np.zeros(len(orders)))
    sizes = np.repeat([0, 1, 1e-3, 1e3, 1e-8, 1e8], 4)[:, None]
    signs = np.vstack([np.ones((1, len(orders))), np.random.RandomState(0).uniform(-1, 1, (1, len(orders)))])
    starts = sizes * np.tile(np.vstack([signs, -signs]), (6, 1))
    roots = _highest(system, start, state, starts if near is None else 0 * starts + near[0])
    roots = roots[np.isfinite(roots).all(axis=1)]
    others = roots[(abs(roots - roots[:1]) > 1e-6 * abs(roots[:1]).max(initial=0) + 1e-30).any(axis=1)]
    if len(others):
        which = int(np.argmax(abs(others[0] - roots[0])))
        name = problem.unknowns[which] + "'" * orders[which]
        raise ConvergenceError(
            f"The conditions do not fix one solution: at {axis} = {start:.12g} the equation allows {name} = "
            f"{roots[0, which]:.6g} and {name} = {others[0, which]:.6g}. Pass a guess that starts on the branch you want."
        )
    return as_grid(orders, state, roots[0] if len(roots) else starts[4] if near is None else near[0])


def _leg(system: System, start: float, grid: np.ndarray, aim: march.Aim, limit: int | None, axis: str) -> _Leg:
    width = march.row_width(system)
    most, capacity = limit or MOST_NUMBERS // width, max(16, min(256, 16_384 // width))
    front = march.first_front(system, start, aim.end - start, grid)
    parts: list[np.ndarray] = []
    reached, count, trouble = [start], 0, None
    while not trouble and front.t != aim.end:
        front, kept, rows = _march(system, front, aim, capacity)
        parts.append(rows[: min(int(kept), most - count)])
        reached.append(float(front.t))
        count += int(kept)
        if front.t != aim.end and front.strain >= march.MOST_STRAIN:
            trouble = _dead_end(axis, float(front.t))
        elif count > most or (not limit and count > _STEADY and _forecast(reached, aim.end) * capacity > 10 * most):
            trouble = (
                f"The solution needs more than the limit of {most:,} windows: {count:,} reach only {axis} = "
                f"{front.t:.10g}. Shorten the domain, or raise the limit with windows."
            )
    return _Leg(march.unpacked(system, np.concatenate(parts)), trouble)


def _forecast(reached: list[float], end: Any) -> float:
    """How many more batches of windows the end will take, if the pace has been even; otherwise 0."""
    half = len(reached) // 2
    early, late = abs(reached[half] - reached[0]), abs(reached[-1] - reached[half])
    return half * abs(end - reached[-1]) / late if 0 < late < 1.05 * early else 0


def _dead_end(axis: str, t: float) -> str:
    return (
        f"The solution cannot be continued past {axis} = {t:.10g}: there it becomes infinite, the equation has no real "
        "solution, or its switches chatter. End the domain before that point."
    )


def _missed(axis: str, start: float, windows: march.Windows, relative: np.ndarray, tol: float) -> str:
    """Says how far the tolerance holds."""
    bad = np.flatnonzero(relative > tol)
    first = bad[np.argmin(abs(windows.start[bad] - start))]
    shortest = abs(windows.end - windows.start) < 1e-14 * abs(windows.start)
    if (singular := shortest & (relative > 1e-3)).any() and abs(
        windows.start[singular][0] - windows.start[first]
    ) < 1e-3 * abs(windows.start[first] - start):
        return _dead_end(axis, windows.start[singular][0])
    reach = "down" if windows.end[first] < start else "up"
    advice = (
        f"Shorten the domain, or set tol above {relative.max():.1e}" if relative.max() < 0.1 else "Shorten the domain"
    )
    return (
        f"The tolerance {tol:g} holds only {reach} to {axis} = {windows.start[first]:.6g}: rounding errors, grown along "
        f"the solution, reach {min(relative.max(), 1):.1e} of its size. {advice}; throw=False returns it as it is."
    )
