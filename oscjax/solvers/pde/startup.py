"""Before the first time step: resolving the initial state, and checking that the problem is well posed."""

from typing import NamedTuple

import numpy as np

from oscjax.solvers.pde import adaptivity, well_posedness
from oscjax.solvers.pde.collocation import CollocationSystem, Times
from oscjax.solvers.pde.grid import Coefficients, PerUnknown, TensorGrid
from oscjax.solvers.pde.initial_state import TimeState, initial_state
from oscjax.solvers.pde.scales import uniform_sensitivities, unknown_scales
from oscjax.solvers.pde.settings import PassSettings
from oscjax.solvers.pde.well_posedness import WaveTerm

EXTRA_STAGES = 2  # Of the solution, beyond the embedded one's.
_PERTURBATION = 3e-16  # About one rounding error.
_JUST_AFTER_START = 1e-9  # Of the duration: the equations are examined here, as data may be singular at the start.
_MAX_E_FOLDINGS = 2  # Of the fastest instability, in a step that nothing has yet controlled.


class Startup(NamedTuple):
    """What the march starts from.

    Attributes:
        state: The embedded solution's initial state, on a grid that resolves it.
        magnitudes: The unknowns' at the start.
        max_first_step: A limit, since an L-stable method would damp a growing mode in one long step.
        wave_terms: Those of the equations.
        carries_waves: Whether fine ripples travel on undamped, so that a kink is never smoothed.
    """

    state: TimeState
    magnitudes: PerUnknown
    max_first_step: float
    wave_terms: list[WaveTerm]
    carries_waves: bool


def start_up(settings: PassSettings, end: float) -> Startup:
    """For a march to the offset `end`. Raises `ValueError` if the problem is ill-posed in that direction of time."""
    problem = settings.problem
    time_sign = np.sign(end)
    state = _resolved_initial_state(settings, abs(end))
    system = CollocationSystem(state.grid)
    times = np.array([problem.origin[problem.time] + _JUST_AFTER_START * end])
    _require_finite(system, state, times)

    time_derivatives = _with_highest_derivative(state, 0.0)
    jacobian = system.jacobian(time_derivatives, times)
    growth_rate, carries_waves = well_posedness.plane_waves(state.grid, jacobian, time_sign)
    well_posedness.require_conditions_where_waves_enter(state.grid, jacobian, time_sign, growth_rate)
    fault = well_posedness.inflow_fault(state.grid, time_derivatives, times[0], time_sign, settings.local_tol)
    if fault:
        raise ValueError(f"The conditions are on the wrong faces: {fault}.")
    return Startup(
        state=perturbed(state),
        magnitudes=state.grid.magnitudes(state.values),
        max_first_step=_MAX_E_FOLDINGS / growth_rate if growth_rate else np.inf,
        wave_terms=well_posedness.wave_terms(problem, jacobian),
        carries_waves=carries_waves,
    )


def perturbed(state: TimeState) -> TimeState:
    """Off by a few roundings, with no symmetry, so that the two solutions part if the problem amplifies rounding."""
    grid = state.grid
    derivatives = state.derivatives.copy()
    relative_middles = np.ix_(*(mesh.mapped((0.0,)) / mesh.length for mesh in grid.meshes))
    for tensor, modes in zip(grid.unpack(derivatives[:, 0]), grid.modes, strict=True):
        constant_modes = tuple(slice(None, None, count) for count in modes)
        tensor[constant_modes] += _PERTURBATION * grid.max_by_cell(tensor) * (1 + sum(relative_middles))
    return TimeState(grid, derivatives)


def _resolved_initial_state(settings: PassSettings, duration: float) -> TimeState:
    problem = settings.problem
    columns = settings.stages + EXTRA_STAGES
    grid = TensorGrid(
        problem, tuple(settings.data_meshes.initial[axis] for axis in problem.space_axes), settings.points
    )
    adaptivity.require_memory(grid, columns)
    while True:
        state = initial_state(grid)
        cuts = adaptivity.cuts_for(grid, _initial_tails(settings, state, duration), settings.local_tol)
        if not any(map(np.any, cuts)):
            return state
        grid = adaptivity.refined(grid, cuts, columns)


def _initial_tails(settings: PassSettings, state: TimeState, duration: float) -> adaptivity.PerElement:
    """The largest over the time derivatives. One too small to move the values within `duration` counts for little."""
    grid = state.grid
    weights = adaptivity.cell_weights(grid, settings.corners)
    value_magnitudes = grid.magnitudes(state.values)
    tails = []
    for order, coefficients in enumerate(state.columns):
        magnitudes = grid.magnitudes(coefficients) + value_magnitudes / duration**order if order else value_magnitudes
        scales = unknown_scales(magnitudes, uniform_sensitivities(settings.problem))
        tails.append(adaptivity.element_tails(grid, coefficients, scales, weights))
    return [np.max(along_direction, axis=0) for along_direction in zip(*tails, strict=True)]


def _with_highest_derivative(state: TimeState, value: float) -> list[Coefficients]:
    """The state's time derivatives, and after them a made-up one, since the equations have yet to give that."""
    return [*state.columns, np.full_like(state.values, value)]


def _require_finite(system: CollocationSystem, state: TimeState, times: Times) -> None:
    """Two made-up values are tried, since either might be a pole of the equation."""
    residuals = (system.residuals(_with_highest_derivative(state, value), times) for value in (0.0, 1.0))
    if not any(np.isfinite(own).all() for own in residuals):
        raise ValueError("The equation or a condition is not finite over part of the domain from the start.")
