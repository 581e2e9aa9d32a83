"""The wanted modes of a boundary problem, to a tolerance.

A *survey* first takes the whole spectrum of a coarse grid, which tells its shape: its mirror symmetry, whether it is
real, and whether it has a lowest value. That settles which values are wanted, and `rounds` then resolves them.
"""

import dataclasses

import numpy as np

from oscjax.dynamics.eigenvalues import polynomial, refinement, truncation
from oscjax.dynamics.eigenvalues.ends import ModalGrid, modal_box
from oscjax.dynamics.eigenvalues.inverses import SingularMatrix
from oscjax.dynamics.eigenvalues.pencil import Pencil
from oscjax.dynamics.eigenvalues.potential import potentials
from oscjax.dynamics.eigenvalues.rounds import Modes, Outcome, resolve
from oscjax.dynamics.eigenvalues.selection import Spectrum, Target, is_mirrored, relative_scales
from oscjax.dynamics.eigenvalues.statement import EigenProblem
from oscjax.equations.analysis.continuity import require_continuous
from oscjax.equations.analysis.infinity import anchors_of
from oscjax.solvers.pde import Breakdown, Budget, fixed_mesh

_MAX_WORK = 40.0  # Roughly seconds. A refusal should come within a minute.

_SURVEY_POINTS = {1: 24, 2: 9, 3: 5}  # In each element, by the number of axes.
_SURVEY_SIZES = {1: 160, 2: 400, 3: 400}  # For a larger pencil it takes fewer points...
_MIN_SURVEY_POINTS = 4  # ...down to these, with which it may have this size.
_MAX_SURVEY_SIZE = 600
_ONE_SIDED = 0.9  # The share of a survey's outer half that lies on one side, if the spectrum ends on the other.
_RESOLVED_VALUES = 6  # So many of a survey's smallest values are roughly right...
_NEARLY_REAL = 1e-3  # ...so that a relative imaginary part above this is no error.
_REUSABLE = 1e-12  # A survey's shift was a guess. Its values serve as the first round's if it cost them no more.


def find_modes(problem: EigenProblem, count: int, near: complex | None, tol: float) -> Outcome:
    """The `count` eigenvalues nearest to `near`; without it the lowest of a real spectrum, or those nearest to zero."""
    box = modal_box(problem, anchors_of(problem.bounds), truncation.first_bounds(problem))
    if box.is_open.any():  # So far it has been checked on no particular scale.
        equation = problem.form.equation
        domain = {axis: (low, high) for axis, (low, high) in zip(box.axes, box.bounds.tolist(), strict=True)}
        require_continuous(equation.program, domain, len(equation.terms), problem.form.params)
    budget = Budget(_MAX_WORK)
    target = Target(count, complex(near or 0), problem.exponent, problem.is_real)
    try:
        pencil = Pencil(problem, refinement.first_grid(problem, box, count))
        if problem.degree is None:
            return resolve(pencil, target, tol, budget, known=np.zeros(0))
        return _surveyed_search(pencil, target, near is None, tol, budget)
    except Breakdown as breakdown:
        return Outcome(None, f"No eigenvalue was found, since {breakdown}.")
    except SingularMatrix:
        raise ValueError(
            f"The problem has solutions other than zero for every value of {problem.name}. "
            "Check that no condition or equation repeats another."
        ) from None


def _surveyed_search(pencil: Pencil, target: Target, may_take_lowest: bool, tol: float, budget: Budget) -> Outcome:
    """Only the resolved values show for certain whether a spectrum is real. If the survey erred, it searches again."""
    survey = _survey_pencil(pencil)
    shift = polynomial.first_shift(survey, target)
    whole = polynomial.whole_spectrum(survey, shift, budget)
    if not len(whole.values):
        return Outcome(None, "The problem has no eigenvalues.")
    inner, outer = np.array_split(whole.values[np.argsort(np.abs(whole.values))], 2)
    target = dataclasses.replace(target, is_mirrored=target.exponent == 1 and is_mirrored(inner, whole.values))

    def search(target: Target) -> Outcome:
        surveyed = polynomial.wanted_among(whole, survey, target, shift)
        known = surveyed.values
        if target.direction and survey.grid.meshes is not pencil.grid.meshes:  # The survey may have missed a well.
            wells = potentials(pencil.problem, pencil.grid.gauss_coordinates, 0)
            known = np.r_[known, [well.sign * well.height.min() for well in wells]]
        first = surveyed if survey is pencil and _is_reusable(surveyed) else None
        return resolve(pencil, target, tol, budget, known, first)

    direction = _open_side(survey, outer) if may_take_lowest and not target.is_mirrored else 0
    if not direction:
        return search(target)
    lowest = dataclasses.replace(target, direction=direction)
    smallest = inner[:_RESOLVED_VALUES]
    seems_real = bool(np.all(np.abs(smallest.imag) <= _NEARLY_REAL * relative_scales(smallest)))
    outcome = search(lowest if seems_real else target)
    if outcome.modes is None or _is_real(outcome.modes) == seems_real:
        return outcome
    second = search(target if seems_real else lowest)
    return second if seems_real or (second.modes and _is_real(second.modes)) else outcome


def _is_real(modes: Modes) -> bool:
    return bool(np.all(np.abs(modes.spectrum.values.imag) <= modes.spectrum.errors))


def _is_reusable(spectrum: Spectrum) -> bool:
    return bool(np.all(spectrum.errors <= _REUSABLE * relative_scales(spectrum.values)))


def _survey_pencil(pencil: Pencil) -> Pencil:
    """A pencil small enough for the QR algorithm: `pencil` itself, one of lower degree, or one without inner breaks."""
    grid = pencil.grid
    degree = pencil.problem.degree or 1
    for points in range(_SURVEY_POINTS[grid.dimension], _MIN_SURVEY_POINTS - 1, -1):
        small = ModalGrid(grid.problem, grid.meshes, points)
        most = _MAX_SURVEY_SIZE if points == _MIN_SURVEY_POINTS else _SURVEY_SIZES[grid.dimension]
        if small.size * degree <= most:
            return pencil if points == grid.points else Pencil(pencil.problem, small)
    meshes = tuple(fixed_mesh(mesh.breaks[[0, -1]]) for mesh in grid.meshes)
    points = _SURVEY_POINTS[grid.dimension] if len(grid.shapes) == 1 else _MIN_SURVEY_POINTS
    return Pencil(pencil.problem, ModalGrid(grid.problem, meshes, points))


def _open_side(survey: Pencil, outer: np.ndarray) -> int:
    """1 if the spectrum runs off to the right alone, -1 if to the left, and otherwise 0.

    Where each unknown has a potential, their signs tell. Elsewhere the survey's `outer` values do.
    """
    if survey.problem.degree != 1 or not len(outer):
        return 0
    signs = [potential.sign for potential in potentials(survey.problem, survey.grid.gauss_coordinates, 0)]
    for direction in (1, -1):
        if signs == [direction] * len(survey.grid.shapes):
            return direction
        if np.mean(direction * outer.real > np.abs(outer.imag)) >= _ONE_SIDED:
            return direction
    return 0
