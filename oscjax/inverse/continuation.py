"""Continuation in the penalty: from a trajectory that follows the data to one that solves the equation.

Each stage starts from the minimum of the one before, which keeps a long record out of the false minima that a direct
fit would meet. The grid is refined on the way.
"""

import numpy as np
from jaxtyping import Float

from oscjax.inverse.budget import Budget
from oscjax.inverse.nodes import MAX_NODES, NodeGrid
from oscjax.inverse.ode_model import OdeModel, StateSizes
from oscjax.inverse.penalised_collocation import MAX_STEPS, Trajectory, bisect_steps, fit_trajectory
from oscjax.inverse.state_estimate import StateEstimate, variations

# Penalties are in radians; see `penalised_collocation`.
_WARM_UP_PENALTY = 0.5  # At first the states alone move, for a few steps, so that hidden ones suit the constants.
_WARM_UP_STEPS = 4
_FIRST_PENALTY = 1.0
_PENALTY_GROWTH = 5.0  # The most from stage to stage. Less is surer, and slower.
_LAST_PENALTY_IN_RECORDS = 30  # The last stage follows the equation for so many times the record's length.
MAX_PENALTY = 3e4  # Beyond it the normal equations lose their precision.
_MIN_BINDING_PENALTY = 3.0  # Under about half a cycle, defects are the data's doing and say nothing of the grid.
_MAX_STEPS_WITH_HIDDEN = 80  # A hidden unknown starts far from its trajectory.

_MAX_REFINEMENTS = 4  # In one stage.
_LOCAL_TOLERANCE = 1e-3  # Of each step, beside the state's size: near enough for shooting to take over.
_MAX_NODE_GROWTH = 4  # The grid may grow by this factor, and by `_SPARE_NODES`.
_SPARE_NODES = 500
_MAX_REFINED_COST = 3.0  # Beside the ceiling. A finer grid will not save a trajectory that costs more.

_MAX_DEFECT_RATIO = 10.0  # A cost of so many times the data's part means that the grid cannot follow the equation.
# A stalled trajectory's cost is multiplied by a factor, and raised by a share of the data's total sum of squares.
_STALLED_FACTOR = 2.0
_STALLED_SHARE = 0.05


def continue_to_solution(
    model: OdeModel,
    estimate: StateEstimate,
    sizes: StateSizes,
    start: Trajectory,
    budget: Budget,
    ceiling: float = np.inf,
    *,
    first_penalty: float | None = None,
    max_penalty: float = MAX_PENALTY,
) -> Trajectory:
    """The trajectory at the largest penalty. The cost only rises on the way, so one that passes `ceiling` stops there.

    Where the grid cannot follow a switch or a sudden turn, the defects stay and swamp the data. The stage before that
    is then returned as `stalled`, for shooting to finish. So is the stage at which the `budget` is spent.
    With a `first_penalty`, the looser stages are left out, so that the constants adapt to the states of `start`.
    """
    omega = estimate.omega
    hidden = estimate.hidden
    steps = _MAX_STEPS_WITH_HIDDEN if hidden.any() else MAX_STEPS
    max_nodes = min(_MAX_NODE_GROWTH * len(start.x) + _SPARE_NODES, MAX_NODES)

    trajectory = start
    if first_penalty is None:
        first_penalty = _FIRST_PENALTY
        trajectory = fit_trajectory(
            model, start, sizes, omega, _WARM_UP_PENALTY, steps=_WARM_UP_STEPS, hold_constants=True
        )
    present_sizes = sizes
    for penalty in _penalties(start.grid, omega, first_penalty, max_penalty):
        previous = trajectory
        trajectory = fit_trajectory(model, previous, present_sizes, omega, penalty, steps=steps)
        present_sizes = np.where(hidden, variations(trajectory.x, sizes), sizes)
        if penalty > _MIN_BINDING_PENALTY:
            if trajectory.cost < _MAX_REFINED_COST * ceiling:
                trajectory = _on_finer_grid(model, trajectory, present_sizes, omega, penalty, max_nodes)
            if _defects_dominate(trajectory, estimate.noise_variance):
                return _stalled(previous)
        if not trajectory.cost < ceiling:
            break
        if budget.is_spent:
            return _stalled(trajectory)
    return trajectory


def geometric_stages(first: float, last: float, max_growth: float) -> Float[np.ndarray, " stages"]:
    """From `first` to `last` in equal ratios below `max_growth`."""
    return np.geomspace(first, last, int(np.log(last / first) / np.log(max_growth)) + 2)


def _penalties(grid: NodeGrid, omega: float, first: float, most: float) -> Float[np.ndarray, " stages"]:
    radians = omega * np.diff(grid.t)[grid.is_step].sum()
    return geometric_stages(first, min(_LAST_PENALTY_IN_RECORDS * radians, most), _PENALTY_GROWTH)


def _on_finer_grid(
    model: OdeModel, trajectory: Trajectory, sizes: StateSizes, omega: float, penalty: float, max_nodes: int
) -> Trajectory:
    """Bisects the inaccurate steps and fits again, for as long as there are any."""
    for _ in range(_MAX_REFINEMENTS):
        finer = bisect_steps(model, trajectory, sizes, _LOCAL_TOLERANCE)
        if not len(trajectory.x) < len(finer.x) <= max_nodes:
            break
        trajectory = fit_trajectory(model, finer, sizes, omega, penalty)
    return trajectory


def _defects_dominate(trajectory: Trajectory, noise_variance: float) -> bool:
    noise_squares = noise_variance * trajectory.grid.value_count
    return not trajectory.cost < _MAX_DEFECT_RATIO * (trajectory.data_cost + noise_squares)


def _stalled(trajectory: Trajectory) -> Trajectory:
    """With a cost that ranks it behind any trajectory that explains the data outright."""
    cost = _STALLED_FACTOR * trajectory.cost + _STALLED_SHARE * trajectory.grid.total_squares
    return trajectory._replace(cost=cost, stalled=True)
