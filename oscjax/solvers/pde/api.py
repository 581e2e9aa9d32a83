"""`solve` for two or three axes."""

from typing import Any

import numpy as np

from oscjax.core import precision
from oscjax.core.errors import ConvergenceError
from oscjax.core.threads import one_blas_thread
from oscjax.equations.guess import as_guess
from oscjax.equations.problem import Problem
from oscjax.solvers.pde.budget import Budget
from oscjax.solvers.pde.corners import find_corners
from oscjax.solvers.pde.data_mesh import data_meshes
from oscjax.solvers.pde.diagnosis import known_difficulties
from oscjax.solvers.pde.error_estimate import PassResult
from oscjax.solvers.pde.marching import march
from oscjax.solvers.pde.packing import packed_solution
from oscjax.solvers.pde.passes import best_pass
from oscjax.solvers.pde.settings import PassSettings
from oscjax.solvers.pde.solution import PdeSolution
from oscjax.solvers.pde.steady import solve_steady
from oscjax.solvers.pde.validation import box_problem


@one_blas_thread()
def solve_pde(problem: Problem, *, tol: float, guess: Any = None, throw: bool = True) -> PdeSolution:
    """Solves `problem` to `tol`, relative to each unknown's largest magnitude. See `oscjax.solve`.

    The method is collocation at Gauss points on an adaptive tensor mesh in space (`collocation`), and Radau IIA
    collocation in time (`radau`).
    """
    if precision.tracing():
        raise ValueError(
            "solve cannot be traced for a problem with several axes, since its mesh adapts to the solution. "
            "Solve outside jit, vmap and grad; the solution itself works under all of them."
        )
    with precision.float64(host=True), np.errstate(all="ignore"):
        solution, failure = _best_solution(problem, tol, guess)
    if solution is None or (throw and not solution.converged):
        raise ConvergenceError(failure, solution)
    return solution


def _best_solution(problem: Problem, tol: float, guess: Any) -> tuple[PdeSolution | None, str]:
    """The best solution found, if any, and why it is not good enough, in case it is not."""
    box = box_problem(problem)
    if guess is not None and box.time_axis is not None:
        raise ValueError("guess= chooses among the solutions of a steady problem; initial conditions fix this one.")
    meshes = data_meshes(box)
    corners = find_corners(box, meshes.switches, tol)
    start = None if guess is None else as_guess(guess, problem)

    def run_pass(local_tol: float, budget: Budget) -> PassResult:
        settings = PassSettings(box, meshes, corners, local_tol, budget)
        return solve_steady(settings, start) if box.time_axis is None else march(settings)

    best, failure = best_pass(run_pass, box, tol, known_difficulties(box, meshes))
    return (packed_solution(box, best, corners, tol) if best.slabs else None), failure
