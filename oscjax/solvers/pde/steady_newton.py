"""A steady problem on one grid: the damped Newton method, with Anderson acceleration for its linear equations."""

import functools
from typing import NamedTuple

import numpy as np

from oscjax.numerics.newton import Converged, Correction, damped_newton
from oscjax.solvers.pde.anderson import anderson
from oscjax.solvers.pde.budget import Breakdown, Budget
from oscjax.solvers.pde.collocation import CollocationSystem, Jacobian
from oscjax.solvers.pde.grid import Coefficients, PerUnknown, TensorGrid
from oscjax.solvers.pde.preconditioner import Preconditioner, preconditioner_for
from oscjax.solvers.pde.scales import Sensitivities, sensitivities_of, unknown_scales
from oscjax.solvers.pde.settings import PassSettings
from oscjax.solvers.pde.sparse_lu import SingularJacobian

NO_SHIFT = np.zeros(1)  # A steady problem has one column, and no time derivative.

_ROUNDING = 1e-13  # A relative correction this small is rounding.
_UNDAMPED_BELOW = 1e-6  # A correction this small is taken whole, since rounding could fail the monotonicity test.
_ACCEPTABLE_SHARE = 0.1  # Of the tolerance: suffices where rounding halts an iteration.
_LINEAR_SLACK = 10  # A linear solve may stall this far above its target, and a correction within this of it is noise.

# The forcing term of an inexact Newton method: the linear solves' target falls as the last correction squared.
_FORCING = 1e-3
_MAX_LINEAR_TARGET = 1e-4

_MAX_SEPARABLE_ITERATIONS = 200  # Worth trying, since sparse LU may be unaffordable.
_MAX_DIRECT_ITERATIONS = 10  # With sparse LU they are only iterative refinement.
_WORK_PER_EVALUATION = 1e-3
_WORK_PER_COEFFICIENT = 2e-7


class SteadyIterate(NamedTuple):
    """An approximate solution, and what was learnt on the way to it.

    Attributes:
        grid: Where it lives.
        coefficients: One column.
        sensitivities: Those of the last linearisation.
        try_separable: Whether fast diagonalisation has served so far.
        algebraic_error: How far, relatively, it may be from solving the collocation equations.
    """

    grid: TensorGrid
    coefficients: Coefficients
    sensitivities: Sensitivities
    try_separable: bool = True
    algebraic_error: float = 0.0

    @property
    def scales(self) -> PerUnknown:
        """What each unknown's error is measured against."""
        return unknown_scales(self.grid.magnitudes(self.coefficients), self.sensitivities)

    def projected_on(self, grid: TensorGrid) -> "SteadyIterate":
        """The same function on another grid."""
        return self._replace(grid=grid, coefficients=grid.projected_from(self.grid, self.coefficients))


def newton_solution(settings: PassSettings, start: SteadyIterate) -> SteadyIterate | None:
    """The solution on the grid of `start`, or None if the iteration fails."""
    return damped_newton(functools.partial(_linearized, settings, CollocationSystem(start.grid)), start)


def steady_residuals(system: CollocationSystem, coefficients: Coefficients, budget: Budget) -> Coefficients:
    """The rows of `system`, paid for."""
    _pay_for_evaluation(system, budget)
    return system.residuals([coefficients])


def linearized_root(
    settings: PassSettings,
    system: CollocationSystem,
    iterate: SteadyIterate,
    jacobian: Jacobian,
    residuals: Coefficients,
    target: float,
) -> tuple[SteadyIterate, Preconditioner]:
    """The y for which residuals + jacobian (y - iterate) = 0, to the relative `target`; and the inverse that served.

    Fast diagonalisation gives way to sparse LU if it does not get there. Raises `SingularJacobian`.
    """
    grid = iterate.grid
    budget = settings.budget
    iterate = iterate._replace(sensitivities=sensitivities_of(system, jacobian))
    preconditioner = preconditioner_for(system, jacobian, NO_SHIFT, iterate.scales, budget, iterate.try_separable)

    def correction(coefficients: Coefficients) -> Coefficients:
        _pay_for_evaluation(system, budget)
        change = system.jacobian_product(jacobian, [coefficients - iterate.coefficients])
        return preconditioner.solve(residuals + change)

    def scales(coefficients: Coefficients) -> Coefficients:
        return grid.per_coefficient(iterate._replace(coefficients=coefficients).scales)

    acceptable = max(_LINEAR_SLACK * target, _ACCEPTABLE_SHARE * settings.local_tol)
    limit = _MAX_SEPARABLE_ITERATIONS if preconditioner.is_separable else _MAX_DIRECT_ITERATIONS
    result = anderson(
        correction, iterate.coefficients, scales, target=target, acceptable=acceptable, max_iterations=limit
    )
    if preconditioner.is_separable and not result.error <= acceptable:
        return linearized_root(settings, system, iterate._replace(try_separable=False), jacobian, residuals, target)
    root = iterate._replace(
        coefficients=result.value, try_separable=preconditioner.is_separable, algebraic_error=result.error
    )
    return root, preconditioner


def _linearized(
    settings: PassSettings, system: CollocationSystem, iterate: SteadyIterate, last_size: float
) -> Correction[SteadyIterate] | Converged[SteadyIterate] | None:
    """One linearisation, as `damped_newton` asks for it."""
    is_linear = settings.problem.is_linear
    residuals = steady_residuals(system, iterate.coefficients, settings.budget)
    if not np.isfinite(residuals).all():
        if is_linear:
            raise Breakdown("the equation or a condition is not finite somewhere in the domain", is_final=True)
        return None
    target = _ROUNDING if is_linear else max(_ROUNDING, min(_MAX_LINEAR_TARGET, _FORCING * last_size**2))
    jacobian = system.jacobian([iterate.coefficients])
    try:
        root, preconditioner = linearized_root(settings, system, iterate, jacobian, residuals, target)
    except SingularJacobian:
        return None
    if is_linear and np.isfinite(root.algebraic_error):
        return Converged(root)

    scales = iterate.grid.per_coefficient(root.scales)
    step = root.coefficients - iterate.coefficients
    size = np.abs(step / scales).max()
    if _has_converged(size, last_size, root.algebraic_error, settings.local_tol):
        return Converged(root._replace(algebraic_error=max(root.algebraic_error, size)))
    norm = np.linalg.norm(preconditioner.solve(residuals) / scales)

    def advance(damping: float) -> SteadyIterate:
        return root._replace(coefficients=iterate.coefficients + damping * step)

    def contraction(trial: SteadyIterate) -> float:
        if size < _UNDAMPED_BELOW:
            return 0.0
        simplified = preconditioner.solve(steady_residuals(system, trial.coefficients, settings.budget))
        return float(np.linalg.norm(simplified / scales) / norm)

    return Correction(size, advance, contraction)


def _has_converged(size: float, last_size: float, linear_error: float, local_tol: float) -> bool:
    """Whether a correction is lost in rounding or in the linear solve's error, or has stalled within the tolerance."""
    is_noise = size <= _ROUNDING or (linear_error < local_tol and size <= _LINEAR_SLACK * linear_error)
    has_stalled = last_size / 2 < size < _ACCEPTABLE_SHARE * local_tol
    return is_noise or has_stalled


def _pay_for_evaluation(system: CollocationSystem, budget: Budget) -> None:
    budget.spend(_WORK_PER_EVALUATION + _WORK_PER_COEFFICIENT * system.grid.size)
