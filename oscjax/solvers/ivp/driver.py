"""Initial-value problems from the host: marching for as long as it takes, and saying why when that fails."""

from typing import Any, NamedTuple

import numpy as np

from oscjax.core.arrays import EPS
from oscjax.core.compiling import jit_for_host
from oscjax.core.errors import ConvergenceError
from oscjax.equations.analysis.forms import Form
from oscjax.equations.analysis.system import System, state_indices
from oscjax.equations.guess import Guess
from oscjax.equations.problem import Problem
from oscjax.solvers.ivp import march
from oscjax.solvers.ivp import state as fronts
from oscjax.solvers.ivp.start import first_grid, free_power
from oscjax.solvers.ivp.tracing import joined
from oscjax.solvers.ode.guess import jet_at
from oscjax.solvers.ode.solution import OdeSolution, assemble_solution, relative_errors

MOST_NUMBERS = 1 << 26  # The default limit on windows is this over the numbers that each one takes.
_STEADY = 20_000  # After this many windows, an even pace is taken to go on.

_march = jit_for_host(march.march, static=(3,))


class _Leg(NamedTuple):
    """A march in one direction, and why it stopped short, if it did.

    A march that spares small unknowns stops `astray` if their errors grow, and a careful one takes its place.
    """

    windows: fronts.Windows
    trouble: str | None
    astray: bool = False


def solve_initial(
    problem: Problem, form: Form, system: System, start: float, tol: float, guess: Guess | None, limit: int | None
) -> tuple[OdeSolution, str | None]:
    """The solution, and why it misses `tol`, if it does."""
    (axis,), (low, high) = problem.axes, problem.domain[problem.axes[0]]
    grid = first_grid(problem, form, system, start, jet_at(guess, system.orders, start, (low, high)) if guess else None)
    ends = [end for end in (low, high) if end != start]
    if power := free_power(system, start, ends[-1], grid):
        raise ConvergenceError(
            f"The conditions do not fix one solution: the equation is singular at {axis} = {start:.12g}, and a "
            f"mode that grows as the power {power:.3g} of the distance from there can be added. "
            "Give a condition at another point."
        )
    for careful in (False, True):
        legs = [_leg(system, start, grid, fronts.aim_at(end, high - low, tol, careful), limit, axis) for end in ends]
        windows = fronts.Windows(*map(np.concatenate, zip(*(leg.windows for leg in legs), strict=True)))
        trouble = next((leg.trouble for leg in legs if leg.trouble), None)
        trouble = _jump_at_start(problem, system, windows) or trouble
        if not len(windows.start):
            raise ConvergenceError(trouble or "")
        relative = relative_errors(windows.errors, windows.sizes, careful)
        if not any(leg.astray for leg in legs) and (relative.max() <= tol or (trouble and len(system.orders) == 1)):
            break
    rule = fronts.rule_for(system)
    edges, coefficients, order = joined(system.orders, rule, windows.start, windows.end, windows.data)
    places = windows.start[:, None] + (windows.end - windows.start)[:, None] * rule.points[rule.count : -2]
    labels = {"inputs": problem.axes, "names": problem.unknowns, "orders": system.orders}
    residuals = np.stack([places, windows.defect], axis=-1)[order]
    solution = assemble_solution(labels, edges, coefficients, residuals, relative.max(), -1 if trouble else tol)
    if not trouble and not solution.converged:
        trouble = _missed(axis, start, windows, relative, tol)
    return solution, trouble


def _leg(system: System, start: float, grid: np.ndarray, aim: fronts.Aim, limit: int | None, axis: str) -> _Leg:
    width = fronts.row_width(system)
    most, capacity = limit or MOST_NUMBERS // width, max(16, min(256, 16_384 // width))
    front = fronts.first_front(system, start, aim.end - start, grid)
    parts: list[np.ndarray] = []
    reached, count, trouble = [start], 0, None
    while not trouble:
        front, kept, rows = _march(system, front, aim, capacity)
        parts.append(rows[: min(int(kept), most - count)])
        reached.append(float(front.t))
        count += int(kept)
        if front.t == aim.end and count <= most:
            break
        pace = abs(reached[-1] - reached[-2]) / capacity
        if front.strain >= march.MOST_STRAIN or pace < 30 * EPS * abs(front.t):
            trouble = _dead_end(axis, float(front.t))
        elif aim.slack and len(system.orders) > 1 and _astray(fronts.unpacked(system, parts[-1])):
            return _Leg(fronts.unpacked(system, np.concatenate(parts)), None, astray=True)
        elif pace < 1e-9 * abs(aim.end - front.t) and _at_rest(system, parts[-1]):
            trouble = (
                f"The conditions do not fix one solution: from {axis} = {reached[-2]:.6g} it rests where the "
                "equation's slope is infinite, as that of sqrt(y) is at 0, and it can leave at any time. "
                "Start it beside that point."
            )
        elif count > most or (not limit and count > _STEADY and _forecast(reached, aim.end) * capacity > 10 * most):
            last = fronts.unpacked(system, parts[-1]).end[-1] if len(parts[-1]) else reached[-2]
            trouble = (
                f"The solution needs more than the limit of {most:,} windows: {min(count, most):,} reach only "
                f"{axis} = {last:.10g}. Shorten the domain, or raise the limit with windows."
            )
    return _Leg(fronts.unpacked(system, np.concatenate(parts)), trouble)


def _astray(windows: fronts.Windows) -> bool:
    """Whether the errors have outgrown the solution."""
    return windows.errors.max(initial=0) > windows.sizes.max(initial=0) + 1e-200


def _at_rest(system: System, rows: np.ndarray) -> bool:
    """Whether nothing moves in these windows, though they are not lengthening."""
    windows = fronts.unpacked(system, rows)
    steady = len(rows) > 1 and abs(windows.end - windows.start)[-1] < 100 * abs(windows.end - windows.start)[0]
    return steady and not windows.data[:, : fronts.rule_for(system).count].any()


def _jump_at_start(problem: Problem, system: System, windows: fronts.Windows) -> str | None:
    """Says so if the state leaves its initial values at once, as when they do not suit a singular point."""
    if len(windows.start) < 10:
        return None
    start, length = windows.start[0], abs(windows.end[0] - windows.start[0])
    if length > max(2e-40 * np.ptp(problem.domain[problem.axes[0]]), 16 * EPS * abs(start)):
        return None
    rows, columns = state_indices(system.orders)
    states = windows.data[:, fronts.rule_for(system).count + rows - 1, columns]
    allowed = 1e-3 * abs(states[0]) + np.where(states[0] == 0, 0.1, 1e-9) * abs(states).max(axis=0)
    if not (jumps := abs(states[3] - states[0]) > allowed).any():
        return None
    unknown, row = columns[jumps][-1], rows[jumps][-1]
    name = problem.unknowns[unknown] + "'" * (system.orders[unknown] - row)
    return (
        f"The conditions cannot be met: the equation is singular at {problem.axes[0]} = {start:.12g}, and no solution "
        f"has {name} = {states[0][jumps][-1]:.6g} there. Change that value, or start beside that point."
    )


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


def _missed(axis: str, start: float, windows: fronts.Windows, relative: np.ndarray, tol: float) -> str:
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
        f"The tolerance holds only {reach} to {axis} = {windows.start[first]:.6g}: rounding errors, grown "
        f"along the solution, reach {min(relative.max(), 1):.1e} of its size. {advice}; "
        "throw=False returns it as it is."
    )
