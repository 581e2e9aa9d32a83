"""Penalised collocation: a trajectory that fits the data and nearly obeys the equation.

The state at every node is a variable, as are the constants. The cost is the sum of the squared residuals of the data
and of the weighted Hermite-Simpson defects. This is the penalty of Ramsay, Hooker, Campbell and Cao (2007), minimised
over states and constants together, as in weak-constraint 4D-Var. Nothing is integrated, so nothing blows up on the way.

The `penalty` is scaled to be a phase: the trajectory follows the equation for about so many radians before the data
pull it away. A small one is gradient matching, which has few false minima; a large one asks for a true solution.
"""

import dataclasses
import functools
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from oscjax.inverse.bordered import BorderedJacobian, bordered_jacobian
from oscjax.inverse.hermite_simpson import SimpsonSteps, StepInputs, defect_jacobian, simpson_steps, step_inputs
from oscjax.inverse.nodes import NodeGrid
from oscjax.inverse.ode_model import GivenState, OdeModel, States, StateSizes, Theta
from oscjax.optimize.levenberg import least_squares

MAX_STEPS = 30  # Of Levenberg-Marquardt, which stops at a relative gain of `_TOLERANCE`. Shooting finishes the fit.
_TOLERANCE = 1e-4
_FIRST_DAMPING = 1e-2  # Beside what the data add to a column of the Jacobian; the defects add far more.
_STRICTER = 10.0  # The extra weight on what noise cannot excuse: a hidden unknown's defect, y' - dy/dt, a condition.
_MIN_RADIANS = 1e-3  # A shorter step is weighted as one of this length, which bounds the weights.


class Trajectory(NamedTuple):
    """A state on a grid, with constants.

    Attributes:
        grid: The nodes, and the data there.
        x: The state at each node.
        theta: The constants.
        cost: Its whole sum of squares, or infinity if it has not been fitted.
        data_residuals: The weighted residuals of the data, which are part of that.
        stalled: Whether it obeys the equation only loosely. Its cost then serves only to rank it.
    """

    grid: NodeGrid
    x: States
    theta: Theta
    cost: float = np.inf
    data_residuals: Float[np.ndarray, "nodes channels"] = np.zeros(0)
    stalled: bool = False

    @property
    def data_cost(self) -> float:
        """The data's part of the cost."""
        return np.sum(self.data_residuals**2)


class _Evaluation(NamedTuple):
    """The residuals at one iterate, and what their Jacobian needs. `theta` is not clipped to the bounds."""

    theta: Theta
    steps: SimpsonSteps
    given: GivenState
    residuals: Float[np.ndarray, "nodes rows"]


@dataclasses.dataclass(frozen=True)
class _CollocationProblem:
    """The residuals of each node are its step's defects, then its data's, then those of any conditions there."""

    model: OdeModel
    grid: NodeGrid
    inputs: StepInputs | None
    defect_weights: Float[np.ndarray, "steps state"]
    condition_nodes: Int[np.ndarray, " recordings"]
    condition_weights: Float[np.ndarray, "recordings given"]

    @property
    def size(self) -> int:
        return len(self.model.entries)

    @property
    def data_rows(self) -> slice:
        return slice(self.size, self.size + len(self.model.channels))

    @property
    def condition_rows(self) -> slice:
        return slice(self.data_rows.stop, None)

    def unpacked(self, variables: Float[np.ndarray, " variables"]) -> tuple[States, Theta]:
        states = len(self.grid.t) * self.size
        return variables[:states].reshape(-1, self.size), variables[states:]

    def evaluate(self, variables: Float[np.ndarray, " variables"]) -> _Evaluation:
        model = self.model
        grid = self.grid
        x, theta = self.unpacked(variables)
        steps = simpson_steps(model, grid.t, grid.is_step, x, model.clipped(theta), self.inputs)
        given = model.given_state(model.clipped(theta))
        columns = np.hstack([x, steps.at_nodes.rates]) if steps.at_nodes else x
        fitted = columns[:, model.channel_columns]
        initial = x[self.condition_nodes][:, list(model.given)]

        residuals = np.zeros((len(x), self.data_rows.stop + len(model.given)))
        residuals[:-1, : self.size] = self.defect_weights * steps.defects
        residuals[:, self.data_rows] = grid.weights * (fitted - grid.values)
        residuals[self.condition_nodes, self.condition_rows] = self.condition_weights * (initial - given.values)
        return _Evaluation(theta, steps, given, residuals)

    def jacobian(self, at: _Evaluation, hold_constants: bool) -> BorderedJacobian:
        size = self.size
        by_theta = slice(2 * size, None)
        blocks = np.zeros((*at.residuals.shape, 2 * size + len(at.theta)))
        blocks[:-1, :size] = self.defect_weights[..., None] * defect_jacobian(at.steps)
        for channel, column in enumerate(self.model.channel_columns):
            rows = blocks[:, size + channel]
            weights = self.grid.weights[:, channel]
            if column < size:
                rows[:, column] = weights
            else:  # The channel is a highest derivative, an entry of f.
                assert at.steps.at_nodes
                rows[:, :size] = weights[:, None] * at.steps.at_nodes.by_state[:, column - size]
                rows[:, by_theta] = weights[:, None] * at.steps.at_nodes.by_theta[:, column - size]
        conditions = np.hstack([np.eye(size, 2 * size)[list(self.model.given)], -at.given.by_theta])
        blocks[self.condition_nodes, self.condition_rows] = self.condition_weights[..., None] * conditions
        blocks[~np.isfinite(blocks)] = 0  # As for the derivative of sqrt at zero.

        gradient = np.einsum("nrc,nr->c", blocks[..., by_theta], at.residuals)
        blocks[..., by_theta] *= ~(hold_constants | self.model.active_bounds(at.theta, gradient))
        return bordered_jacobian(blocks, size, self.model.prior.stiffness)


def fit_trajectory(
    model: OdeModel,
    start: Trajectory,
    sizes: StateSizes,
    omega: float,
    penalty: float,
    *,
    steps: int = MAX_STEPS,
    hold_constants: bool = False,
) -> Trajectory:
    """The minimum near `start`, for a state whose entries vary by about `sizes` at the angular frequency `omega`."""
    radians = np.maximum(np.diff(start.grid.t) * omega, _MIN_RADIANS)[:, None]
    problem = _weighted_problem(model, start.grid, sizes, omega, radians, penalty)

    @functools.lru_cache(maxsize=1)  # The Jacobian is wanted where the residuals were last found.
    def evaluate(variables: bytes) -> _Evaluation:
        return problem.evaluate(np.frombuffer(variables))

    def residuals(variables: np.ndarray) -> np.ndarray:
        at = evaluate(variables.tobytes())
        return np.append(at.residuals, model.prior.residuals(at.theta))

    def linearize(variables: np.ndarray) -> tuple[np.ndarray, BorderedJacobian]:
        return residuals(variables), problem.jacobian(evaluate(variables.tobytes()), hold_constants)

    first = np.concatenate([start.x.ravel(), start.theta])
    damping = _FIRST_DAMPING * (np.median(radians) / (_STRICTER * penalty)) ** 2
    found = least_squares(
        residuals, first, linearize=linearize, host=True, steps=steps, tol=_TOLERANCE, damping=damping
    )
    x, theta = problem.unpacked(found.params)
    return Trajectory(
        grid=start.grid,
        x=x,
        theta=model.clipped(theta),
        cost=float(np.nan_to_num(found.cost, nan=np.inf)),
        data_residuals=evaluate(found.params.tobytes()).residuals[:, problem.data_rows],
    )


def _weighted_problem(
    model: OdeModel,
    grid: NodeGrid,
    sizes: StateSizes,
    omega: float,
    radians: Float[np.ndarray, "steps 1"],
    penalty: float,
) -> _CollocationProblem:
    """Weights under which the defects over `penalty` radians count as much as the data there.

    Defects are weighted as the increments of a random walk, by one over the square root of the step.
    """
    channel_sizes = np.hstack([sizes * grid.envelope, omega * sizes * grid.envelope])[:, model.channel_columns]
    information = np.sum((grid.weights * channel_sizes) ** 2) / len(model.channels)
    information_per_radian = information / radians[grid.is_step].sum()

    measured = {channel.unknown for channel in model.channels}
    is_measured = np.array([entry.unknown in measured for entry in model.entries])
    strictness = np.where(is_measured & model.is_top_entry, 1, _STRICTER)
    weights = penalty * np.sqrt(information_per_radian) * strictness / sizes

    given = list(model.given)
    condition_nodes = grid.first_nodes[grid.t[grid.first_nodes] == model.origin]
    return _CollocationProblem(
        model=model,
        grid=grid,
        inputs=step_inputs(model, grid),
        defect_weights=weights / grid.envelope[1:] / np.sqrt(radians) * grid.is_step[:, None],
        condition_nodes=condition_nodes,
        condition_weights=_STRICTER * weights[given] / grid.envelope[condition_nodes][:, given],
    )


def bisect_steps(model: OdeModel, trajectory: Trajectory, sizes: StateSizes, tol: float) -> Trajectory:
    """The same trajectory, with each step halved whose local error is over `tol` of `sizes`.

    The error is estimated by step doubling: how the two halves' defects differ from each other and from the whole's.
    """
    grid = trajectory.grid
    whole = simpson_steps(model, grid.t, grid.is_step, trajectory.x, trajectory.theta, step_inputs(model, grid))
    places = np.arange(1, len(grid.t))
    doubled = grid.part(np.arange(2 * len(grid.t) - 1) // 2)  # Each middle copies the node before it, without data.
    doubled = doubled._replace(
        t=np.insert(grid.t, places, whole.middle_times), weights=np.insert(grid.weights, places, 0, axis=0)
    )
    x = np.insert(trajectory.x, places, whole.middle_states, axis=0)

    halves = simpson_steps(model, doubled.t, doubled.is_step, x, trajectory.theta, step_inputs(model, doubled)).defects
    left = halves[::2]
    right = halves[1::2]
    errors = np.maximum(abs(left - right) / 2, abs(left + right - whole.defects))
    is_split = grid.is_step & (errors / (sizes * grid.envelope[1:]) > tol).any(axis=1)
    kept = np.insert(np.ones(len(grid.t), bool), places, is_split)
    return trajectory._replace(grid=doubled.part(kept), x=x[kept])
