"""`solve` for two or three axes: passes over the domain until the tolerance is met, or a refusal that says why."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from oscjax.core import precision
from oscjax.core.errors import ConvergenceError
from oscjax.equations.guess import as_guess
from oscjax.equations.problem import Problem
from oscjax.solvers.pde.accuracy import Run
from oscjax.solvers.pde.budget import Budget
from oscjax.solvers.pde.corners import corners_of
from oscjax.solvers.pde.marching import march
from oscjax.solvers.pde.packing import packed
from oscjax.solvers.pde.solution import PdeSolution
from oscjax.solvers.pde.statement import Statement, statement_of
from oscjax.solvers.pde.steady import solve_steady
from oscjax.solvers.pde.survey import survey

_FINEST = 3e-14  # The least goal for a series' last coefficients; rounding is not far below.
_LOOSE = 1e-4  # A looser tolerance is bettered to this where that is cheap.
_ROUGH_WORK = 15.0  # For finding a rougher answer where the tolerance is out of reach.


def solve_pde(problem: Problem, *, tol: float, guess: Any = None, throw: bool = True) -> PdeSolution:
    """Solves `problem` to `tol`, relative to each unknown's largest magnitude. See `oscjax.solve`."""
    if precision.tracing():
        raise ValueError(
            "solve cannot be traced for a problem with several axes, since its mesh adapts to the solution. "
            "Solve outside jit, vmap and grad; the solution itself works under all of them."
        )
    with precision.float64(host=True), np.errstate(all="ignore"):
        stated = statement_of(problem)
        if guess is not None and stated.time is not None:
            raise ValueError("guess= chooses among the solutions of a steady problem; initial conditions fix this one.")
        seen = survey(stated)
        corners = corners_of(stated, seen.switches, tol)
        start = None if guess is None else as_guess(guess, problem)
        driver = march if stated.time is not None else functools.partial(solve_steady, guess=start)
        run, reason = _best(functools.partial(driver, stated, seen, corners), stated, tol)
        solution = packed(stated, run, corners, tol) if run.pieces else None
    if solution is None or (throw and not solution.converged):
        raise ConvergenceError(reason, solution)
    return solution


def _best(attempt: Callable[[float, Budget], Run], stated: Statement, tol: float) -> tuple[Run, str]:
    """The best run, and why it is not good enough, if it is not."""
    if tol > _LOOSE and (run := attempt(_LOOSE / 4, Budget(_ROUGH_WORK / 5))).meets(tol):
        return run, ""
    budget, goal = Budget(), max(min(tol, 1e-3) / 4, _FINEST)
    best = last = attempt(goal, budget)
    idle = 0  # Passes that did not halve the error. Past a kink one may be unlucky.
    while idle < 2 and not last.stuck and (error := best.errors.max()) > tol and goal > _FINEST:
        goal = max(goal * tol / error / 3, _FINEST)
        if not (last := attempt(goal, budget)).stuck:
            best, idle = last if last.errors.max() < error else best, idle + (last.errors.max() > error / 2)
    if not (stuck := best.stuck):
        return best, _missed(stated, best, tol, last)
    if stuck.final:
        return best, _stopped(stated, best, tol)
    budget, rough = Budget(_ROUGH_WORK), 1e-2
    while rough > 3 * goal and not best.meets(tol) and not (last := attempt(rough, budget)).stuck:
        best, rough = last if best.stuck or last.errors.max() < best.errors.max() else best, rough / 10
    if best.stuck:
        return best, f"{_stopped(stated, best, tol)} It may blow up or form a shock, or the domain may be too long."
    return best, (
        f"tol = {tol:g} is out of reach: {stuck}. That happens where the solution has a jump or a kink, as a wave has "
        f"if its data do. A rougher pass over the whole domain has an error of {best.errors.max():.1e}: raise tol."
    )


def _stopped(stated: Statement, run: Run, tol: float) -> str:
    why = str(run.stuck)
    if stated.time is None:
        final = run.stuck and run.stuck.final
        return f"{why[0].upper()}{why[1:]}." if final else f"tol = {tol:g} is out of reach: {why}."
    end = stated.face(stated.time, stated.origin[stated.time] + (run.pieces[-1].span[1] if run.pieces else 0), 6)
    return f"At tol = {tol:g}, the solution cannot be continued past {end}: {why}.{_holds(stated, run, tol)}"


def _missed(stated: Statement, run: Run, tol: float, last: Run) -> str:
    why = f"to do better, {last.stuck}" if last.stuck else "a finer mesh does not lower it"
    return f"The error is {run.errors.max():.1e}, above tol = {tol:g}, and {why}.{_holds(stated, run, tol)} Raise tol."


def _holds(stated: Statement, run: Run, tol: float) -> str:
    """Up to which time the tolerance is met, if it is at first and not to the end."""
    if stated.time is None or not run.pieces or not (first := int(np.argmax(run.errors > tol))):
        return ""
    until = stated.origin[stated.time] + run.pieces[first].span[0]
    return f" The tolerance holds only up to {stated.face(stated.time, until, 6)}: end the domain there."
