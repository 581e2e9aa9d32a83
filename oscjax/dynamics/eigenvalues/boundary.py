"""The eigenvalues of a boundary problem, as a `Job`."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from oscjax.core import precision
from oscjax.dynamics.eigenvalues import sensitivities
from oscjax.dynamics.eigenvalues.jobs import Answer, Request, blank_result
from oscjax.dynamics.eigenvalues.result import Eigenmodes
from oscjax.dynamics.eigenvalues.rounds import Modes
from oscjax.dynamics.eigenvalues.search import find_modes
from oscjax.dynamics.eigenvalues.sensitivities import Inputs
from oscjax.dynamics.eigenvalues.shapes import cell_series
from oscjax.dynamics.eigenvalues.statement import EigenProblem
from oscjax.solvers.pde import Breakdown

DEFAULT_COUNT = 6


@dataclasses.dataclass(frozen=True)
class BoundaryJob:
    """See `Job`."""

    problem: EigenProblem
    request: Request

    @property
    def inputs(self) -> Inputs:
        form = self.problem.form
        return Inputs(form.equation.program, form.conditions.program, form.params)

    @property
    def blank(self) -> Eigenmodes:
        """Damping, a complex coefficient or a complex `near` make the values complex."""
        problem = self.problem
        is_real = problem.is_real and problem.degree == 1 and not isinstance(self.request.near, complex)
        count = self.request.count or DEFAULT_COUNT
        return blank_result(problem.problem.axes, problem.problem.unknowns, problem.name, count, is_real)

    def solve(self, inputs: Inputs) -> Answer:
        count, near, tol = dataclasses.astuple(self.request)
        modes, failure, shortage = find_modes(self._problem_with(inputs), count or DEFAULT_COUNT, near, tol)
        if modes is None:
            return Answer(None, failure)
        if count and shortage and not failure:
            failure = f"Only {len(modes.scales)} of the {count} eigenvalues were found: {shortage}. Lower count."

        def slopes(wanted: Sequence[int]) -> list[np.ndarray]:
            leaves, structure = jax.tree.flatten(inputs)

            def values_for(moved: list[Any]) -> np.ndarray:
                result = self.solve(jax.tree.unflatten(structure, moved)).result
                return np.zeros(0) if result is None else result.values

            try:
                found = jax.tree.leaves(sensitivities.slopes_of(modes))
                needs_differences = sensitivities.inputs_that_move_jumps(self.problem)
            except Breakdown:  # The left eigenvectors take an LU factorisation, which on three axes may not fit.
                needs_differences = [True] * len(leaves)
            values = modes.eigenvalues.values
            return [
                sensitivities.difference_quotients(values_for, leaves, index, values)
                if needs_differences[index]
                else found[index]
                for index in wanted
            ]

        return Answer(_packed(modes, converged=failure is None), failure, slopes)

    def _problem_with(self, inputs: Inputs) -> EigenProblem:
        form = self.problem.form
        equation = form.equation._replace(program=inputs.equation)
        conditions = form.conditions._replace(program=inputs.conditions)
        filled = form._replace(equation=equation, conditions=conditions, params=dict(inputs.params))
        return dataclasses.replace(self.problem, form=filled)


def _packed(modes: Modes, converged: bool) -> Eigenmodes:
    problem = modes.pencil.problem
    grid = modes.pencil.grid
    box = grid.problem
    has_real_shapes = not modes.spectrum.vectors.imag.any()
    return Eigenmodes(
        inputs=box.axes,
        bounds=box.bounds,
        needs_x64=precision.beyond_float32(*box.bounds.T),
        names=box.names,
        eigenvalue=problem.name,
        values=modes.eigenvalues.values,
        errors=modes.eigenvalues.errors,
        error=np.float64(modes.eigenvalues.error),
        shape_error=np.float64(modes.shape_error),
        converged=np.bool_(converged),
        breaks=tuple(mesh.breaks for mesh in grid.meshes),
        origin=box.anchor,
        is_open=box.is_open & ~box.may_grow,
        coefficients=cell_series(modes.pencil, modes.spectrum, has_real_shapes),
    )
