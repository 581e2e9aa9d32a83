"""`solve` for two or three axes."""

import functools
from typing import Any

import numpy as np

from oscjax.core import precision
from oscjax.core.errors import ConvergenceError
from oscjax.core.threads import one_blas_thread
from oscjax.equations.guess import Guess, as_guess
from oscjax.equations.problem import Problem
from oscjax.solvers.pde.box import BoxProblem
from oscjax.solvers.pde.budget import Budget
from oscjax.solvers.pde.corners import find_corners, no_corners
from oscjax.solvers.pde.data_mesh import DataMeshes, data_meshes
from oscjax.solvers.pde.diagnosis import failure_message
from oscjax.solvers.pde.error_estimate import PassResult
from oscjax.solvers.pde.front_tracking import can_track_fronts, track_fronts
from oscjax.solvers.pde.marching import march
from oscjax.solvers.pde.modal import has_normal_modes, modal_solutions
from oscjax.solvers.pde.packing import packed_solution
from oscjax.solvers.pde.passes import Methods, best_pass
from oscjax.solvers.pde.progress_check import WaveLimits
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
        box = box_problem(problem)
        if guess is not None and box.time_axis is not None:
            raise ValueError("guess= chooses among the solutions of a steady problem; initial conditions fix this one.")
        meshes = data_meshes(box)
        outcome = best_pass(_methods_for(box, meshes, None if guess is None else as_guess(guess, problem)), tol)
        solution = packed_solution(box, outcome.best, tol) if outcome.best.slabs else None
    if solution is None or (throw and not solution.converged):
        raise ConvergenceError(failure_message(box, meshes, outcome, tol), solution)
    return solution


def _methods_for(box: BoxProblem, meshes: DataMeshes, guess: Guess | None) -> Methods:
    def collocation(wave_limits: WaveLimits, local_tol: float, budget: Budget) -> PassResult:
        corners = find_corners(box, meshes.switches, local_tol)
        settings = PassSettings(box, meshes, corners, local_tol, budget, wave_limits)
        return solve_steady(settings, guess) if box.time_axis is None else march(settings)

    def front_tracking(wave_limits: WaveLimits, local_tol: float, budget: Budget) -> PassResult:
        return track_fronts(PassSettings(box, meshes, no_corners(box), local_tol, budget, wave_limits))

    return Methods(
        box.is_linear,
        collocation,
        front_tracking if can_track_fronts(box, meshes) else None,
        functools.partial(modal_solutions, box, meshes) if has_normal_modes(box, meshes) else None,
    )
