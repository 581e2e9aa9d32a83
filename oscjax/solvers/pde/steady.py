"""Problems without a time axis: solve, refine the mesh where the tails are large, and solve again."""

import itertools

import numpy as np

from oscjax.equations.guess import Guess
from oscjax.solvers.pde import adaptivity, operators
from oscjax.solvers.pde.box import BoxProblem
from oscjax.solvers.pde.budget import Breakdown
from oscjax.solvers.pde.defects import HiddenErrors, hidden_errors
from oscjax.solvers.pde.error_estimate import EXTRA_POINTS, PassResult, discrepancy_between
from oscjax.solvers.pde.grid import Coefficients, TensorGrid
from oscjax.solvers.pde.scales import uniform_sensitivities
from oscjax.solvers.pde.settings import PassSettings
from oscjax.solvers.pde.slab import Slab
from oscjax.solvers.pde.state_jumps import jump_crossed
from oscjax.solvers.pde.steady_newton import SteadyIterate, newton_solution
from oscjax.solvers.pde.tensor import apply_kronecker
from oscjax.solvers.pde.uniqueness import require_unique

_MAX_FIRST_GRIDS = {2: 3, 3: 2}  # By dimension, how many ever finer grids are searched for a first solution.
_COARSENING_DECAY = 0.9  # The bound for joining falls with each level, so that no element is joined and cut for ever.
_FACE_SAMPLES = 9  # Along each axis, for the mean of a face's values.
_NO_SOLUTION = "Newton's method finds no solution. There may be none; if there is, pass a rough one as guess="


def solve_steady(settings: PassSettings, guess: Guess | None) -> PassResult:
    """Refines the embedded solution until its tails meet the tolerance, then solves once more at a higher degree."""
    try:
        embedded, hidden_error = _embedded_solution(settings, guess)
        fine = embedded.grid.with_points(embedded.grid.points + EXTRA_POINTS)
        solution = _solved(settings, embedded.projected_on(fine))
    except Breakdown as breakdown:
        return PassResult([], [], uniform_sensitivities(settings.problem), settings.corners, breakdown)
    slab = Slab(fine, solution.coefficients)
    discrepancy = discrepancy_between(slab, Slab(embedded.grid, embedded.coefficients), settings.corners)
    with_algebraic_error = discrepancy.outside + solution.algebraic_error * embedded.scales
    discrepancy = discrepancy._replace(outside=with_algebraic_error).at_least(hidden_error * embedded.scales)
    return PassResult(
        [slab], [discrepancy], solution.sensitivities, settings.corners, safety_factor=settings.min_safety_factor
    )


def _embedded_solution(settings: PassSettings, guess: Guess | None) -> tuple[SteadyIterate, float]:
    """The solution that meets the local tolerance, and the largest of the `hidden_errors` that it still has.

    A linear problem is checked for uniqueness before any other work; a nonlinear one, at its solution.
    """
    problem = settings.problem
    grid = TensorGrid(problem, settings.data_meshes.permanent, settings.points)
    adaptivity.require_memory(grid)
    iterate = SteadyIterate(grid, np.zeros((grid.size, 1)), uniform_sensitivities(problem))
    if problem.is_linear:
        iterate = require_unique(settings, iterate)
    iterate = _first_solution(settings, iterate, [guess] if guess else _constant_guesses(problem))
    for level in itertools.count(1):
        finer = _grid_for_tails(settings, iterate, level)
        if finer is None:
            hidden = _errors_between_nodes(settings, iterate)
            if hidden.largest <= settings.local_tol:
                break
            cuts = adaptivity.cuts_for(iterate.grid, hidden.in_space, settings.local_tol)
            finer = adaptivity.refined(iterate.grid, cuts)
        iterate = _solved(settings, iterate.projected_on(finer))
    if not problem.is_linear:
        iterate = require_unique(settings, iterate)
    return iterate, hidden.largest


def _grid_for_tails(settings: PassSettings, iterate: SteadyIterate, level: int) -> TensorGrid | None:
    """The grid for the next level, with some elements joined and others cut; None if all tails are small."""
    scales = iterate.scales
    grid = iterate.grid
    weights = adaptivity.cell_weights(grid, settings.corners)
    tails = adaptivity.element_tails(grid, iterate.coefficients, scales, weights)
    if adaptivity.largest(tails) <= settings.local_tol:
        return None
    bound = settings.local_tol * _COARSENING_DECAY**level
    coarse = adaptivity.coarsened(grid, iterate.coefficients, scales, weights, max_tail=bound, max_loss=bound)
    if coarse is not grid:
        weights = adaptivity.cell_weights(coarse, settings.corners)
        tails = adaptivity.element_tails(coarse, iterate.projected_on(coarse).coefficients, scales, weights)
    return adaptivity.refined(coarse, adaptivity.cuts_for(coarse, tails, settings.local_tol))


def _errors_between_nodes(settings: PassSettings, iterate: SteadyIterate) -> HiddenErrors:
    """What the tails do not show. Raises `Breakdown` if the solution crosses a jump."""
    watched = settings.data_meshes.watched
    slab = Slab(iterate.grid, iterate.coefficients)
    scales = iterate.scales
    weights = adaptivity.cell_weights(iterate.grid, settings.corners)
    jump = jump_crossed(watched, slab, scales, weights, settings.local_tol)
    if jump is not None:
        raise Breakdown(jump, is_final=True)
    return hidden_errors(watched, slab, scales, weights)


def _solved(settings: PassSettings, start: SteadyIterate) -> SteadyIterate:
    solution = newton_solution(settings, start)
    if solution is None:
        raise Breakdown(_NO_SOLUTION, is_final=True)
    return solution


def _first_solution(settings: PassSettings, blank: SteadyIterate, guesses: list[Guess]) -> SteadyIterate:
    """A solution from one of `guesses` on the grid of `blank`, or on a finer one if that is too coarse to have any."""
    grid = blank.grid
    for _ in range(_MAX_FIRST_GRIDS[grid.dimension]):
        for guess in guesses:
            solution = newton_solution(settings, blank._replace(grid=grid, coefficients=_interpolated(grid, guess)))
            if solution is not None:
                return solution
        grid = adaptivity.halved(grid)
    raise Breakdown(_NO_SOLUTION, is_final=True)


def _constant_guesses(problem: BoxProblem) -> list[Guess]:
    """The mean of the values given on the faces; and another constant, in case the equation degenerates at that."""
    inner_points = np.ix_(*(np.linspace(low, high, _FACE_SAMPLES + 2)[1:-1] for low, high in problem.bounds))
    face_means: list[list[float]] = [[] for _ in problem.names]
    for condition in problem.boundary_conditions:
        is_dirichlet = len(condition.terms) == 1 and not any(condition.terms[0].orders)
        if is_dirichlet:
            values = -condition(inner_points, [0.0]) / condition.partials(inner_points, [0.0])[0]
            face_means[condition.terms[0].unknown].append(np.nan_to_num(values, posinf=0, neginf=0).mean())
    means = np.array([np.mean(own) if own else 0.0 for own in face_means])
    others = np.where(means == 0, 1, 2 * means)
    return [lambda *point: means, lambda *point: others]


def _interpolated(grid: TensorGrid, guess: Guess) -> Coefficients:
    tensors = []
    for unknown, modes in enumerate(grid.modes.tolist()):
        nodes = [operators.interpolation_nodes(count) for count in modes]
        coordinates = [line[..., 0] for line in grid.space_coordinates(nodes)]
        values = np.broadcast_to(guess(*coordinates)[..., unknown, None], (*grid.shapes[unknown], 1))
        tensors.append(apply_kronecker(list(map(operators.interpolation, grid.meshes, nodes)), values))
    return grid.pack(tensors)
