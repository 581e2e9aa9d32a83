"""Whether a steady problem has one solution, judged by its linearisation's response to a smooth source.

A singular operator is never exactly singular once it is discrete. Its response is then huge, and is the reciprocal of a
rounding or truncation error, so it differs between two degrees. That of a merely sensitive problem does not.
"""

import numpy as np

from oscjax.solvers.pde import adaptivity
from oscjax.solvers.pde.budget import Breakdown
from oscjax.solvers.pde.collocation import CollocationSystem
from oscjax.solvers.pde.error_estimate import EXTRA_POINTS
from oscjax.solvers.pde.grid import Coefficients, PerUnknown
from oscjax.solvers.pde.preconditioner import preconditioner_for
from oscjax.solvers.pde.scales import Sensitivities, sensitivities_of
from oscjax.solvers.pde.settings import PassSettings
from oscjax.solvers.pde.sparse_lu import SingularJacobian
from oscjax.solvers.pde.steady_newton import NO_SHIFT, SteadyIterate, linearized_root, steady_residuals

# The *gain* is the response relative to the unknowns' scales, for a source as large as the equations' own terms.
_HARMLESS_GAIN = 100  # Below this, a second degree is not tried.
_SINGULAR_GAIN = 1e9  # Above this, the gain may be the reciprocal of a rounding error.
_AGREEMENT = 0.01  # Responses at two degrees that differ by less are the operator's own.
_RESPONSE_TOL = 1e-4  # Of the linear solves: well below `_AGREEMENT`.
_MAX_GRIDS = 4  # Between the two gains, finer grids tell a resonance from poor resolution...
_MAX_SIZE_TO_REFINE = 5000  # ...while they are cheap.
_EXCITED = 1e-4  # Data with this share of a generic source's gain have a part along the null space.
_SOURCE_SLOPE = 1.3  # Plus the axis's number: it differs between axes, so that the source has no symmetry.

_ADVICE = (
    "Without its sources the problem has a solution other than zero, as at a resonance or with only derivatives given "
    "on the faces. Give the value itself on some face, or move off the resonance"
)


def require_unique(settings: PassSettings, iterate: SteadyIterate) -> SteadyIterate:
    """Raises `Breakdown` if the linearisation about `iterate` is singular. Returns `iterate`, with what was learnt."""
    system = CollocationSystem(iterate.grid)
    iterate = iterate._replace(sensitivities=sensitivities_of(system, system.jacobian([iterate.coefficients])))
    has_data = steady_residuals(system, iterate.coefficients, settings.budget).any()
    try:
        try_separable = _check_responses(settings, iterate, _HARMLESS_GAIN if has_data else 0)
    except SingularJacobian:
        raise Breakdown(f"the conditions do not fix one solution. {_ADVICE}", is_final=True) from None
    return iterate._replace(try_separable=try_separable)


def _check_responses(settings: PassSettings, iterate: SteadyIterate, harmless_gain: float) -> bool:
    """Compares responses on ever finer grids until they decide. Returns whether fast diagonalisation served."""
    scales = iterate.scales
    for _ in range(_MAX_GRIDS):
        grid = iterate.grid
        response = _response(settings, iterate, scales)
        iterate = iterate._replace(try_separable=response.try_separable)
        gain = (grid.magnitudes(response.coefficients) / scales).max()
        if gain < harmless_gain:
            break

        fine = grid.with_points(grid.points + EXTRA_POINTS)
        fine_response = _response(settings, iterate.projected_on(fine), scales)
        iterate = iterate._replace(try_separable=fine_response.try_separable)
        difference = fine_response.coefficients - response.projected_on(fine).coefficients
        if np.all(fine.magnitudes(difference) <= _AGREEMENT * fine.magnitudes(fine_response.coefficients)):
            break
        if not gain < _SINGULAR_GAIN:
            raise Breakdown(_why_singular(settings, iterate, gain), is_final=True)
        if grid.size > _MAX_SIZE_TO_REFINE:
            break
        iterate = iterate.projected_on(adaptivity.halved(grid))
    return iterate.try_separable


def _response(settings: PassSettings, iterate: SteadyIterate, scales: PerUnknown) -> SteadyIterate:
    """The solution of the equations linearised about `iterate`, for the generic source."""
    system = CollocationSystem(iterate.grid)
    jacobian = system.jacobian([iterate.coefficients])
    source = _generic_source(system, iterate.sensitivities, scales)
    preconditioner = preconditioner_for(system, jacobian, NO_SHIFT, scales, settings.budget, iterate.try_separable)
    rough = iterate._replace(coefficients=preconditioner.solve(source), try_separable=preconditioner.is_separable)
    if not np.all(iterate.grid.magnitudes(rough.coefficients) < _SINGULAR_GAIN * scales):
        return rough
    zero = rough._replace(coefficients=np.zeros_like(source))
    response, _ = linearized_root(settings, system, zero, jacobian, -source, _RESPONSE_TOL)
    return response


def _generic_source(system: CollocationSystem, sensitivities: Sensitivities, scales: PerUnknown) -> Coefficients:
    """Rows for a smooth source as large as the equations' own terms. It has no symmetry, so it excites every mode."""
    grid = system.grid
    problem = grid.problem
    ramp = sum(
        (_SOURCE_SLOPE + axis) * (coordinate - problem.origin[axis]) / problem.lengths[axis]
        for axis, coordinate in enumerate(grid.gauss_coordinates)
    )
    source = np.zeros((grid.size, 1))
    for unknown, rows in enumerate(grid.unpack(source)):
        rows[system.blocks[unknown].where] = sensitivities[unknown] @ scales / (1 + unknown + ramp)
    return source


def _why_singular(settings: PassSettings, iterate: SteadyIterate, gain: float) -> str:
    """The Fredholm alternative: if the data excite the null space, there is no solution; otherwise there are many."""
    grid = iterate.grid
    budget = settings.budget
    system = CollocationSystem(grid)
    residuals = steady_residuals(system, iterate.coefficients, budget)
    jacobian = system.jacobian([iterate.coefficients])
    tensors = grid.unpack(residuals)
    block_sensitivities = sensitivities_of(system, jacobian).sum(axis=1)
    data_size = max(
        np.abs(tensors[block.owner][block.where]).max() / sensitivity
        for block, sensitivity in zip(system.blocks, block_sensitivities, strict=True)
        if sensitivity
    )
    preconditioner = preconditioner_for(system, jacobian, NO_SHIFT, iterate.scales, budget, iterate.try_separable)
    response_size = np.abs(preconditioner.solve(residuals)).max()
    if settings.problem.is_linear and response_size > _EXCITED * gain * data_size:
        return f"the conditions cannot be met. {_ADVICE}"
    return f"the conditions do not fix one solution. {_ADVICE}"
