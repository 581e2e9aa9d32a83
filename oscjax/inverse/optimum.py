"""From the search's trajectories to least-squares optima of the true solution."""

from typing import NamedTuple

import numpy as np

from oscjax.core.errors import ConvergenceError
from oscjax.equations.analysis.instrumented import switching_parameters
from oscjax.inverse.budget import Budget
from oscjax.inverse.gauss_newton import with_jumps_closed
from oscjax.inverse.integrators import integrator_for
from oscjax.inverse.measured_data import MeasuredData
from oscjax.inverse.multiple_shooting import MultipleShooting, ShootingIterate, descend
from oscjax.inverse.nodes import NodeGrid
from oscjax.inverse.ode_model import ConstantMask, Theta
from oscjax.inverse.penalised_collocation import Trajectory
from oscjax.inverse.search import MultistartResult
from oscjax.inverse.segments import Segmentation, even_segmentation, segmentation, stretch_along
from oscjax.inverse.shooting import Shooter
from oscjax.inverse.standard_errors import VariableErrors, sandwich_errors, white_noise_errors

_MAX_STEPS = 60  # Of Levenberg-Marquardt, in one descent. A fit that needs more is drifting.
_HOPELESS_STEPS = 5  # Enough for a figure that shows what is wrong.
_MAX_SEGMENTATIONS = 4  # Attempts to do with fewer cuts. Each costs a short descent.
_STEPS_BETWEEN_SEGMENTATIONS = 6  # They give a truer trajectory, which needs fewer cuts.
_MAX_MULTIPLIER_UPDATES = 6  # Each costs a descent, and shrinks the jumps by about the same factor.
_CLOSED_JUMP = 1e-7  # Beside the state's size: the aim of those updates.
_MAX_JUMP = 1e-4  # The most that a converged fit may be left with.
_TORN_JUMP = 0.3  # Twice what ends a segment, so only the shortest segments leave one so large.
_MIN_PATCHWORK_JOINS = 10  # Fewer may all lie at sudden turns of a true solution.
_MIN_SCALE = 1e-2  # Of its natural scale: the size given to a constant that is near zero.

# Trial constants can make the solution far faster than the data, so the solver's steps are limited.
_SOLVER_STEPS_PER_NODE = 10
_SPARE_SOLVER_STEPS = 2000

# A constant that moves a switch puts kinks in the cost, with false minima beside them. Hops look to either side.
_MIN_HOP_COST = 1.3  # Beside what the noise would leave. A lower cost is the true minimum.
_HOP = 0.12  # Of a constant's value.
_MAX_HOPPED_CONSTANTS = 4  # Each costs two more fits.


class ShootingOptimum(NamedTuple):
    """A local minimum.

    Attributes:
        problem: The segments.
        iterate: The variables, with their shots and Jacobians.
        trajectory: The same solution on the search's grid.
        errors: The uncertainty of the variables.
        jump: The largest that is left between two segments, beside the state's size.
        converged: Whether the descent came to rest, with the jumps closed.
        is_patchwork: Whether it is only short pieces of solutions, which did not join.
    """

    problem: MultipleShooting
    iterate: ShootingIterate
    trajectory: Trajectory
    errors: VariableErrors
    jump: float
    converged: bool
    is_patchwork: bool

    @property
    def theta(self) -> Theta:
        """The constants."""
        return self.trajectory.theta

    @property
    def theta_covariance(self) -> np.ndarray:
        """The covariance of the constants."""
        return self.errors.matrix[: len(self.theta), : len(self.theta)]

    @property
    def at_bounds(self) -> ConstantMask:
        """The constants that lie on a bound."""
        model = self.problem.shooter.model
        return (self.theta == model.low) | (self.theta == model.high)

    @property
    def cost(self) -> float:
        """The sum of the data's squared residuals."""
        return float(sum(np.sum(shot.residuals**2) for shot in self.iterate.shots))

    @property
    def variance(self) -> float:
        """The mean variance of a residual, which is the cost of one unit of χ²."""
        data = self.problem.shooter.data
        return max(self.errors.variances @ data.counts / data.value_count, self.problem.residual_floor**2)

    def with_modelled_noise(self) -> "ShootingOptimum":
        """The same, with errors that allow for the correlation and the varying size that the residuals show."""
        return self._replace(errors=sandwich_errors(self.problem, self.iterate, self.errors))


def local_optima(search: MultistartResult, data: MeasuredData, hopeless: bool, budget: Budget) -> list[ShootingOptimum]:
    """The optima near the search's trajectories. A `hopeless` best one gets only a few steps."""
    shooter = _shooter(search, data)
    first = _optimum_near(search, shooter, search.best, _HOPELESS_STEPS if hopeless else _MAX_STEPS, budget)
    others = list(search.rivals)
    noise_squares = search.noise_variance * first.trajectory.grid.value_count
    if search.best.stalled and not hopeless and first.trajectory.cost > _MIN_HOP_COST * noise_squares:
        others += _hops(search, first.trajectory)

    optima = [first]
    for trajectory in others:
        if budget.is_spent:
            break
        try:
            optima.append(_optimum_near(search, shooter, trajectory, _MAX_STEPS, budget))
        except ConvergenceError:
            continue  # Constants with no solution over the record are no rival.
    return optima


def _hops(search: MultistartResult, trajectory: Trajectory) -> list[Trajectory]:
    """The trajectory with one constant raised or lowered, for the first few that move a switch, but no instant."""
    layout = search.model.layout
    moves_switch = np.isin(layout.names, list(switching_parameters(search.model.system)))[layout.owners]
    hops = _HOP * np.eye(len(trajectory.theta))[moves_switch & ~search.scales.is_instant][:_MAX_HOPPED_CONSTANTS]
    thetas = search.model.clipped(trajectory.theta * (1 + np.vstack([hops, -hops])))
    return [trajectory._replace(theta=theta) for theta in thetas]


def _theta_scales(search: MultistartResult, theta: Theta) -> Theta:
    magnitudes = np.maximum(abs(theta), _MIN_SCALE * search.theta_scales)
    return np.where(search.scales.is_instant, search.theta_scales, magnitudes)


def _shooter(search: MultistartResult, data: MeasuredData) -> Shooter:
    """With the integrator that suits the best trajectory."""
    best = search.best
    sizes = search.state_sizes * best.grid.envelope
    stretches = [stretch_along(best, sizes, first, last) for first, last in best.grid.node_ranges]
    max_steps = _SPARE_SOLVER_STEPS + _SOLVER_STEPS_PER_NODE * len(best.x)
    integrator = integrator_for(search.model, stretches, _theta_scales(search, best.theta), max_steps)
    return Shooter(search.model, data, integrator)


def _optimum_near(
    search: MultistartResult, shooter: Shooter, start: Trajectory, max_steps: int, budget: Budget
) -> ShootingOptimum:
    """Multiple shooting from `start`, with at most `max_steps` between updates of the multipliers."""
    model = search.model
    problem, iterate = _segmented(search, shooter, _straightened(search, shooter, start, budget), max_steps, budget)
    is_patchwork = _is_patchwork(problem, iterate)
    if is_patchwork:
        max_steps = min(max_steps, _HOPELESS_STEPS)

    shifts = np.zeros_like(problem.jump_sizes)
    for _ in range(_MAX_MULTIPLIER_UPDATES):
        iterate, converged = descend(problem, iterate, shifts, max_steps, budget)
        largest_jump = problem.largest_jump(iterate.shots)
        if largest_jump < _CLOSED_JUMP or not converged:
            break
        shifts = shifts + problem.jumps(iterate.shots)

    theta, states = np.split(iterate.variables, [len(model.names)])
    iterate = iterate._replace(variables=np.concatenate([model.clipped(theta), states]))
    return ShootingOptimum(
        problem=problem,
        iterate=iterate,
        trajectory=_on_grid(problem, iterate, start.grid),
        errors=white_noise_errors(problem, iterate),
        jump=largest_jump,
        converged=converged and largest_jump < _MAX_JUMP,
        is_patchwork=is_patchwork and not largest_jump < _MAX_JUMP,
    )


def _is_patchwork(problem: MultipleShooting, iterate: ShootingIterate) -> bool:
    """Whether the segments outnumber the values, or most of them end far from the next.

    An equation that is far faster than the data lets such pieces follow any data at all.
    """
    jumps = abs(problem.jumps(iterate.shots) / problem.jump_sizes).max(axis=1)
    if len(jumps) < _MIN_PATCHWORK_JOINS:
        return False
    return len(jumps) > problem.shooter.data.value_count or bool(np.median(jumps) > _TORN_JUMP)


def _straightened(search: MultistartResult, shooter: Shooter, trajectory: Trajectory, budget: Budget) -> Trajectory:
    """A long trajectory of regular motion, made into one true solution. Any other is returned as it is."""
    short = even_segmentation(shooter, trajectory, search.state_sizes)
    if short is None:
        return trajectory
    problem, start = _posed(search, shooter, short)
    if not np.isfinite(problem.residuals(start.shots, np.zeros_like(problem.jump_sizes))).all():
        return trajectory
    closed = with_jumps_closed(problem, start, budget)
    return trajectory if closed is start else _on_grid(problem, closed, trajectory.grid)


def _posed(search: MultistartResult, shooter: Shooter, cut: Segmentation) -> tuple[MultipleShooting, ShootingIterate]:
    """The problem on these segments, and its first iterate."""
    theta_scales = _theta_scales(search, cut.variables[: len(search.model.names)])
    scales = np.concatenate([theta_scales, *(segment.sizes[segment.free] for segment in cut.segments)])
    problem = MultipleShooting(shooter, cut.segments, scales)
    return problem, ShootingIterate(cut.variables, problem.shots(cut.variables))


def _segmented(
    search: MultistartResult, shooter: Shooter, trajectory: Trajectory, max_steps: int, budget: Budget
) -> tuple[MultipleShooting, ShootingIterate]:
    """The problem with as few segments as the trajectory allows, and its first iterate."""
    for attempt in range(1, _MAX_SEGMENTATIONS + 1):
        cut = segmentation(shooter, trajectory, search.state_sizes)
        problem, iterate = _posed(search, shooter, cut)
        no_shifts = np.zeros_like(problem.jump_sizes)
        if not np.isfinite(problem.residuals(iterate.shots, no_shifts)).all():
            raise ConvergenceError("With the best constants found, the equation has no solution over the whole record.")
        is_beyond_repair = attempt > 1 and _is_patchwork(problem, iterate)
        if cut.final or is_beyond_repair or attempt == _MAX_SEGMENTATIONS or budget.is_spent:
            break
        improved, _ = descend(problem, iterate, no_shifts, min(max_steps, _STEPS_BETWEEN_SEGMENTATIONS), budget)
        trajectory = _on_grid(problem, improved, trajectory.grid)
    return problem, iterate


def _on_grid(problem: MultipleShooting, iterate: ShootingIterate, grid: NodeGrid) -> Trajectory:
    """The shots' solutions at the nodes."""
    model = problem.shooter.model
    columns = np.append(np.arange(len(model.entries)), model.channel_columns)
    table = np.empty((len(grid.t), len(columns)))
    for segment, shot in zip(problem.segments, iterate.shots, strict=True):
        nodes = (grid.recording == segment.recording) & (segment.start <= grid.t) & (grid.t <= segment.end)
        table[nodes] = problem.shooter.integrator.sampled(shot.stretch, grid.t[nodes], columns).values
    x, fitted = np.hsplit(table, [len(model.entries)])
    residuals = grid.weights * (fitted - grid.values)
    theta = model.clipped(iterate.variables[: len(model.names)])
    return Trajectory(grid, x, theta, np.sum(residuals**2), residuals)
