"""Solving a problem that must first be put into standard form, and giving the solution in the stated terms."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from oscjax.core.errors import ConvergenceError, NonstandardForm
from oscjax.core.solutions import Solution
from oscjax.equations.analysis.placement import beyond_faces
from oscjax.equations.problem import Problem
from oscjax.solvers.ode.solution import OdeSolution

Solver: TypeAlias = Callable[[Problem, Any], Solution]  # From a problem and a guess, which may be None.


def solve_in_standard_form(solver: Solver, problem: Problem, guess: Any, *, layered: bool) -> Solution:
    """`solver(problem, guess)`, with the problem restated if the solver asks for that. See `standard_form`."""
    try:
        return solver(problem, guess)
    except NonstandardForm as error:
        refusal = error
    if obstacle := beyond_faces(problem):
        raise ValueError(
            f"{refusal} (Jumps, point loads and values at fixed places need a box with conditions on its faces, and "
            f"this problem has {obstacle}.)"
        ) from None
    from oscjax.equations.standard_form.api import standard_form  # These are late, since most problems need neither.
    from oscjax.solvers.mapped import MappedSolution

    standard = standard_form(problem, layered=layered)
    if standard is None:
        raise refusal
    names = standard.stated.unknowns

    def as_stated(solution: Solution) -> Solution:
        if standard.problem.unknowns == names:
            return solution
        if isinstance(solution, OdeSolution):
            return solution.first_unknowns(len(names))
        bounds = np.array(solution.bounds)
        axis, edges = standard.layers or (None, None)
        if edges is not None:
            bounds[axis] = edges[0], edges[-1]
        return MappedSolution.around(solution, names=names, bounds=bounds, layer_axis=axis, layer_edges=edges)

    try:
        return as_stated(solver(standard.problem, None if guess is None else standard.guess(guess)))
    except ConvergenceError as error:
        error.result = error.result and as_stated(error.result)
        raise
