"""The wanted modes of a boundary problem, to a tolerance.

A *survey* first takes the whole spectrum of a coarse grid, which tells its shape: its mirror symmetry, and whether it
has a lowest value. Each round then finds the wanted modes on one grid, and cuts the elements in which their series
have large tails. An unresolved value stays among the wanted until it is resolved or has moved away, so none is skipped.
A value counts only once a grid of lower degree agrees with it, so none is spurious.
"""

import dataclasses
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from oscjax.core.formatting import counted
from oscjax.dynamics.eigenvalues import contour, polynomial, refinement, truncation
from oscjax.dynamics.eigenvalues.ends import ModalGrid, modal_box
from oscjax.dynamics.eigenvalues.inverses import SingularMatrix
from oscjax.dynamics.eigenvalues.pencil import Pencil, unit_columns
from oscjax.dynamics.eigenvalues.potential import potentials
from oscjax.dynamics.eigenvalues.selection import (
    Eigenvalues,
    Spectrum,
    Target,
    is_mirrored,
    matched,
    relative_scales,
    reported,
)
from oscjax.dynamics.eigenvalues.statement import EigenProblem
from oscjax.equations.analysis.continuity import require_continuous
from oscjax.solvers.pde import Breakdown, Budget, element_tails, fixed_mesh

DEFAULT_COUNT = 6

_MAX_WORK = 40.0  # Roughly seconds. A refusal should come within a minute.
_MAX_ROUNDS = 80

_SURVEY_POINTS = {1: 24, 2: 9, 3: 5}  # By the number of axes.
_MIN_SURVEY_POINTS = 4
_MAX_SURVEY_SIZE = 600
_ONE_SIDED = 0.9  # The share of a survey's outer half that lies on one side, if the spectrum ends on the other.
_NEARLY_REAL = 1e-3  # Relative imaginary parts up to this may be a survey's error.

_SAFETY = 2.0  # At a singular point the finer grid's error is a good part of the coarser one's.
_WORTH_COMPARING = 1e-3  # With a larger tail no value is near the tolerance, so the second grid is saved.
_SHAPE_TOLERANCE = 10.0  # Times tol: the tail to aim for. An eigenvalue's error is about the square of that.
_SHAPE_ROUNDS = {1: 3, 2: 1, 3: 0}  # Spent on the shapes alone, once the values are good enough...
_MAX_WORK_FOR_SHAPES = 0.5  # ...unless the search has been costly.
_CUT_SHARE = 0.02  # An element with a tail below this share of the largest waits, since that may be only an echo.
_PATIENCE = 4  # Comparisons in a row that may fail to halve the error.

_DECAYED = 1e-3  # Times the root of tol: the amplitude that a mode may have near an open end.
_TAIL_ECHO = 10.0  # An unresolved mode rings far out with an amplitude of up to this many tails.
_WIDENINGS = (1.5, 2.0, 4.0, 16.0)  # In turn, and then always the last. A steep potential needs little more room.
_CONTINUUM = 1e-8  # A mode that does not decay, and moves by less than this when given room, is no bound state.


class Modes(NamedTuple):
    """The wanted modes of one pencil, in the order in which they are reported.

    Attributes:
        pencil: The grid on which they were found.
        spectrum: Their values of μ, and their vectors.
        scales: What the errors of μ are measured against.
        eigenvalues: The values and errors to report.
        tail: The largest of any mode, relative to its largest coefficient.
    """

    pencil: Pencil
    spectrum: Spectrum
    scales: Float[np.ndarray, " modes"]
    eigenvalues: Eigenvalues
    tail: float


class Outcome(NamedTuple):
    """The best modes found, if any; why they miss the tolerance, if they do; and why there are no more, if so."""

    modes: Modes | None
    failure: str | None = None
    shortage: str | None = None


def find_modes(problem: EigenProblem, count: int, near: complex | None, tol: float) -> Outcome:
    """The `count` eigenvalues nearest to `near`; without it the lowest of a real spectrum, or those nearest to zero."""
    box = modal_box(problem, truncation.anchor_of(problem), truncation.first_bounds(problem))
    if box.is_open.any():  # So far it has been checked only between the stand-ins for infinity.
        equation = problem.form.equation
        domain = dict(zip(box.axes, map(tuple, box.bounds.tolist()), strict=True))
        require_continuous(equation.program, domain, len(equation.terms), problem.form.params)
    budget = Budget(_MAX_WORK)
    target = Target(count, complex(near or 0), problem.exponent, problem.is_real)
    try:
        pencil = Pencil(problem, refinement.first_grid(problem, box, count))
        if problem.degree is None:
            return _Rounds(pencil, target, tol, budget).run(None)
        return _polynomial_search(pencil, target, near is None, tol, budget)
    except Breakdown as breakdown:
        return Outcome(None, f"No eigenvalue was found, since {breakdown}.")
    except SingularMatrix:
        raise ValueError(
            f"The problem has solutions other than zero for every value of {problem.name}. "
            "Check that no condition or equation repeats another."
        ) from None


def _polynomial_search(pencil: Pencil, target: Target, may_take_lowest: bool, tol: float, budget: Budget) -> Outcome:
    """Surveys the spectrum and searches it. Only the resolved values show for certain whether it is real."""
    survey = _survey_pencil(pencil, target.count)
    shift = polynomial.first_shift(survey, target)
    whole = polynomial.whole_spectrum(survey, shift, budget)
    if not len(whole.values):
        return Outcome(None, "The problem has no eigenvalues.")
    inner, outer = np.array_split(whole.values[np.argsort(np.abs(whole.values))], 2)
    target = dataclasses.replace(target, is_mirrored=target.exponent == 1 and is_mirrored(inner, whole.values))

    def search(target: Target) -> Outcome:
        surveyed = polynomial.wanted_among(whole, survey, target, shift)
        if survey is pencil and _is_well_placed(shift, surveyed, target):
            return _Rounds(pencil, target, tol, budget).run(surveyed.values, surveyed)
        known = surveyed.values
        if target.direction and survey.grid.meshes is not pencil.grid.meshes:  # The survey may have missed a well.
            wells = potentials(pencil.problem, pencil.grid.gauss_coordinates, 0)
            known = np.r_[known, [well.sign * well.height.min() for well in wells]]
        return _Rounds(pencil, target, tol, budget).run(known)

    direction = _open_side(outer) if may_take_lowest and pencil.problem.degree == 1 else 0
    if not direction or target.is_mirrored:
        return search(target)
    lowest = dataclasses.replace(target, direction=direction)
    first_few = inner[:DEFAULT_COUNT]
    seems_real = bool(np.all(np.abs(first_few.imag) <= _NEARLY_REAL * relative_scales(first_few)))
    outcome = search(lowest if seems_real else target)
    if outcome.modes is None or _is_real(outcome.modes) == seems_real:
        return outcome
    second = search(target if seems_real else lowest)
    return second if seems_real or (second.modes and _is_real(second.modes)) else outcome


def _is_real(modes: Modes) -> bool:
    return bool(np.all(np.abs(modes.spectrum.values.imag) <= modes.spectrum.errors))


def _is_well_placed(shift: polynomial.Shift, spectrum: Spectrum, target: Target) -> bool:
    """Whether a shift has cost the wanted values no more than about three digits."""
    relative_errors = spectrum.errors / relative_scales(spectrum.values)
    return bool(np.all(relative_errors[: target.count] <= 1e-12))


def _survey_pencil(pencil: Pencil, count: int) -> Pencil:
    """A pencil small enough for the QR algorithm: `pencil` itself, one of lower degree, or one without inner breaks."""
    grid = pencil.grid
    degree = pencil.problem.degree or 1
    for points in range(_SURVEY_POINTS[grid.dimension], _MIN_SURVEY_POINTS - 1, -1):
        small = ModalGrid(grid.problem, grid.meshes, points)
        if small.size * degree <= _MAX_SURVEY_SIZE:
            return pencil if points == grid.points else Pencil(pencil.problem, small)
    meshes = tuple(fixed_mesh(mesh.breaks[[0, -1]]) for mesh in grid.meshes)
    points = _SURVEY_POINTS[grid.dimension] if len(grid.shapes) == 1 else _MIN_SURVEY_POINTS
    return Pencil(pencil.problem, ModalGrid(grid.problem, meshes, points))


def _open_side(outer: np.ndarray) -> int:
    """1 if a spectrum with these larger values runs off to the right alone, -1 if to the left, and otherwise 0."""
    for direction in (1, -1):
        if len(outer) and np.mean(direction * outer.real > np.abs(outer.imag)) >= _ONE_SIDED:
            return direction
    return 0


class _Rounds:
    """The state of one search. It lives only as long as one call of `run`."""

    def __init__(self, pencil: Pencil, target: Target, tol: float, budget: Budget) -> None:
        self.problem = pencil.problem
        self.pencil = pencil
        self.target = target
        self.tol = tol
        self.budget = budget
        self.unit = pencil.balance.eigenvalue  # A typical eigenvalue of the first box.
        self.best: Modes | None = None
        self.errors: list[float] = []  # Of each comparison.
        self.widenings = 0
        self.before_widening: np.ndarray | None = None  # The values in the last box that was too small.
        self.is_undecayed = False
        self.shortage: str | None = None

    def run(self, known: np.ndarray | None, spectrum: Spectrum | None = None) -> Outcome:
        """`known` are estimates of the wanted values, and `spectrum` is that of the first pencil if it is at hand."""
        cause = "the mesh was refined as often as is allowed"
        try:
            for _ in range(_MAX_ROUNDS):
                spectrum = spectrum or self.solve(self.pencil, known)
                known = spectrum.values
                grid = self.next_grid(spectrum) if len(known) else None
                if grid is None:
                    return self.outcome(None)
                self.pencil = Pencil(self.problem, grid)
                spectrum = None
        except Breakdown as breakdown:
            cause = str(breakdown)
        return self.outcome(cause)

    def solve(self, pencil: Pencil, known: np.ndarray | None) -> Spectrum:
        if known is None or self.problem.degree is None:
            radius = contour.radius_for(known, pencil, self.target)
            return contour.nearest_spectrum(pencil, self.target, radius, self.budget)
        shift = polynomial.shift_for(known, self.target, self.unit)
        return polynomial.wanted_spectrum(pencil, self.target, shift, self.budget)

    def next_grid(self, spectrum: Spectrum) -> ModalGrid | None:
        """Examines one round's modes, and returns the grid for the next, or None if the search is over."""
        grid = self.pencil.grid
        wanted = spectrum.take(slice(self.target.count))
        vectors = unit_columns(wanted.vectors)
        tails = element_tails(grid, vectors, np.ones(len(grid.shapes)), np.ones(grid.element_counts))
        tail = max(float(own.max()) for own in tails)
        marks = refinement.hidden_wells(self.problem, grid, wanted.values)
        shape_tol = _SHAPE_TOLERANCE * self.tol

        if grid.problem.is_open.any():
            amplitudes = truncation.outer_amplitudes(grid, vectors)
            is_undecayed = amplitudes > max(_DECAYED * np.sqrt(self.tol), _TAIL_ECHO * tail)
            bound_count = self.bound_count(spectrum, is_undecayed.any(axis=(0, 1)))
            if bound_count < len(wanted.values):
                self.keep_only(bound_count)
                return self.next_grid(spectrum) if bound_count else None
            reaches = self.next_reaches(wanted.values, is_undecayed.any(axis=2))
            if np.any(reaches > truncation.reaches_of(grid.problem)):
                self.before_widening = spectrum.values
                return refinement.wider(refinement.finer(grid, tails, _WORTH_COMPARING / 10, marks), reaches)

        if tail <= _WORTH_COMPARING and not any(own.any() for own in marks):
            self.compare(spectrum, tail)
            good_rounds = sum(error <= self.tol for error in self.errors)
            may_go_on = good_rounds <= _SHAPE_ROUNDS[grid.dimension] and self.budget.spent <= _MAX_WORK_FOR_SHAPES
            if self.errors[-1] <= self.tol and (tail <= shape_tol or not may_go_on):
                return None
            if len(self.errors) > _PATIENCE and min(self.errors[-_PATIENCE:]) > min(self.errors[:-_PATIENCE]) / 2:
                raise Breakdown(self.cause_of_stall(tails))
        return refinement.finer(grid, tails, max(_CUT_SHARE * tail, min(shape_tol, tail / 2)), marks)

    def compare(self, spectrum: Spectrum, tail: float) -> None:
        """Estimates the errors from a coarser grid, and keeps the modes if they are the best so far."""
        wanted = spectrum.take(slice(self.target.count))
        coarse = self.solve(Pencil(self.problem, refinement.coarser(self.pencil.grid)), spectrum.values)
        errors = wanted.errors + _SAFETY * np.abs(wanted.values - matched(wanted.values, coarse.values))
        scales = relative_scales(spectrum.values)[: self.target.count]
        if np.all(np.abs(spectrum.values) <= errors.max()):  # No value has a size of its own.
            scales = np.maximum(scales, self.unit)
        eigenvalues = reported(wanted.values, errors, scales, self.target)
        self.errors.append(eigenvalues.error)
        if self.best is None or eigenvalues.error <= max(self.best.eigenvalues.error, self.tol):
            in_order = wanted._replace(errors=errors).take(eigenvalues.order)
            self.best = Modes(self.pencil, in_order, scales[eigenvalues.order], eigenvalues, tail)

    def bound_count(self, spectrum: Spectrum, is_undecayed: np.ndarray) -> int:
        """How many of the wanted modes come before the edge of a continuum."""
        if self.before_widening is None or not is_undecayed.any():
            return len(is_undecayed)
        first = int(is_undecayed.argmax())
        move = np.abs(spectrum.values[first] - self.before_widening).min()
        scale = max(np.abs(spectrum.values[: first + 1] - spectrum.values[first]).max(), self.unit)
        last_move = np.abs(spectrum.values[len(is_undecayed) - 1] - self.before_widening[: len(is_undecayed)][-1])
        return first if max(move, last_move) <= _CONTINUUM * scale else len(is_undecayed)

    def keep_only(self, count: int) -> None:
        self.target = dataclasses.replace(self.target, count=count)
        self.shortage = "the rest of the spectrum is continuous"
        self.best = None
        self.errors = []

    def next_reaches(self, values: np.ndarray, is_undecayed: np.ndarray) -> Float[np.ndarray, "axes 2"]:
        """How far out the open ends should be, given at which of them some mode has not decayed."""
        box = self.pencil.grid.problem
        self.is_undecayed = bool(is_undecayed.any())
        if not self.is_undecayed:
            return truncation.reaches_for_all_wells(self.problem, box, values)
        growth = _WIDENINGS[min(self.widenings, len(_WIDENINGS) - 1)]
        self.widenings += 1
        return truncation.reaches_of(box) * np.where(is_undecayed, growth, 1.0)

    def cause_of_stall(self, tails: list[np.ndarray]) -> str:
        grid = self.pencil.grid
        axis = int(np.argmax([own.max() for own in tails]))
        element = tails[axis].argmax()
        mesh = grid.meshes[axis]
        if mesh.widths[element] > mesh.widths.max() / 100:
            return "rounding limits them: a finer mesh does not help, so the problem is ill-conditioned"
        place = grid.problem.point_text({axis: grid.problem.anchor[axis] + mesh.breaks[element]})
        return f"the modes are singular at {place}"

    def outcome(self, cause: str | None) -> Outcome:
        """`cause` is why the rounds had to stop, if they did."""
        best = self.best
        if self.is_undecayed and cause:
            cause = f"the modes do not decay towards infinity, as in a continuous spectrum, and then {cause}"
        if best is None and cause:
            return Outcome(None, f"The eigenvalues did not settle, since {cause}.")
        shortage = self.shortage
        if shortage is None and (best is None or len(best.scales) < self.target.count):
            shortage = "the problem has no more"
            if self.problem.degree is None:
                shortage = f"no others lie in a disc round near = {self.target.centre:g} in which the problem is analytic"
        if best is None:
            return Outcome(None, f"No eigenvalue was found: {shortage.replace('the rest of ', '').replace('no others', 'none')}.")
        if best.eigenvalues.error <= self.tol:
            return Outcome(best, None, shortage)
        failure = (
            f"The {counted(len(best.scales), 'eigenvalue')} reached an error of {best.eigenvalues.error:.1e}, not "
            f"tol = {self.tol:g}, since {cause}. Raise tol, or ask for fewer."
        )
        return Outcome(best, failure, shortage)
