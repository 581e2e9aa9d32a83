"""`solve` for two or three axes: passes over the domain until the tolerance is met, or a refusal that says why."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from oscjax import precision
from oscjax.equations.problem import Problem
from oscjax.equations.text import formula
from oscjax.errors import ConvergenceError
from oscjax.results import Result, real_array
from oscjax.solving.pde.accuracy import Run
from oscjax.solving.pde.budget import Budget
from oscjax.solving.pde.corners import corners_of
from oscjax.solving.pde.marching import march
from oscjax.solving.pde.packing import packed
from oscjax.solving.pde.solution import PdeSolution
from oscjax.solving.pde.statement import Statement, statement_of
from oscjax.solving.pde.steady import Guess, solve_steady
from oscjax.solving.pde.survey import survey

_FINEST = 3e-14  # The least goal for a series' last coefficients; rounding is not far below.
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
        start = None if guess is None else _guess(problem, guess)
        driver = march if stated.time is not None else functools.partial(solve_steady, guess=start)
        run, reason = _best(functools.partial(driver, stated, seen, corners), stated, tol)
        solution = packed(stated, run, corners, tol) if run.pieces else None
    if solution is None or (throw and not solution.converged):
        raise ConvergenceError(reason, solution)
    return solution


def _best(attempt: Callable[[float, Budget], Run], stated: Statement, tol: float) -> tuple[Run, str]:
    """The best run, and why it is not good enough, if it is not."""
    budget, goal = Budget(), max(min(tol, 1e-4) / 4, _FINEST)
    best = last = attempt(goal, budget)
    while last is best and last.pieces and not last.stuck and (error := last.errors.max()) > tol and goal > _FINEST:
        goal = max(goal * tol / error / 5, _FINEST)
        last = attempt(goal, budget)
        if not last.stuck and last.errors.max() < max(error / 2, tol):
            best = last
    if not best.stuck:
        return best, _missed(stated, best, tol, last)
    reason = _stopped(stated, best, tol)
    if best.stuck.final:
        return best, reason
    budget = Budget(_ROUGH_WORK)
    for rough in (rough for rough in (1e-2, 1e-3, 1e-4, 1e-6, 1e-9, 1e-11) if rough > 3 * goal):
        if (last := attempt(rough, budget)).stuck:
            break
        best = last if best.stuck or last.errors.max() < best.errors.max() else best
    if best.stuck or best.errors.max() > 0.03:
        return best, f"{reason} It may blow up or form a shock, or the domain may be too long."
    return best, f"{reason} A rougher pass over the whole domain has an error of {best.errors.max():.1e}: raise tol."


def _stopped(stated: Statement, run: Run, tol: float) -> str:
    why = str(run.stuck)
    if not run.pieces or stated.time is None:
        return (
            f"{why[0].upper()}{why[1:]}." if run.stuck and run.stuck.final else f"tol = {tol:g} is out of reach: {why}."
        )
    end = f"{stated.axes[stated.time]} = {stated.origin[stated.time] + run.pieces[-1].span[1]:.6g}"
    return f"At tol = {tol:g}, the solution cannot be continued past {end}: {why}.{_holds(stated, run, tol)}"


def _missed(stated: Statement, run: Run, tol: float, last: Run) -> str:
    why = f"to do better, {last.stuck}" if last.stuck else "a finer mesh does not lower it"
    return f"The error is {run.errors.max():.1e}, above tol = {tol:g}, and {why}.{_holds(stated, run, tol)} Raise tol."


def _holds(stated: Statement, run: Run, tol: float) -> str:
    """Up to which time the tolerance is met, if it is at first and not to the end."""
    if stated.time is None or not (first := int(np.argmax(run.errors > tol))):
        return ""
    until = stated.origin[stated.time] + run.pieces[first].span[0]
    return f" The tolerance holds only up to {stated.axes[stated.time]} = {until:.6g}: end the domain there."


def _guess(problem: Problem, guess: Any) -> Guess:
    """From a formula, a function of one point, a solution, or a number for each unknown."""
    if isinstance(guess, str):
        guess = formula(guess, problem.axes, problem.params)

    def values(*point: np.ndarray) -> np.ndarray:
        shape, flat = np.broadcast_shapes(*map(np.shape, point)), [x.ravel() for x in np.broadcast_arrays(*point)]
        if isinstance(guess, Result):
            found = guess(*flat)
        elif callable(guess):
            found = jax.vmap(lambda *point: jax.numpy.asarray(guess(*point)))(*flat)
        else:
            found = np.tile(real_array(guess, "guess"), (len(flat[0]), 1))
        found = np.reshape(found, (*shape, -1))
        if found.shape[-1] not in (1, len(problem.unknowns)) or not np.isfinite(found).all():
            raise ValueError(f"guess must give one finite number for each of {', '.join(problem.unknowns)}.")
        return np.broadcast_to(found, (*shape, len(problem.unknowns)))

    return values
