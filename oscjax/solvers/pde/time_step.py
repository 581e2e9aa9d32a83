"""One step of Radau IIA collocation.

The stage equations are solved by a simplified Newton iteration with Anderson acceleration. In the eigenvectors of the
Radau matrix the frozen Jacobian falls apart into one complex system for each pair of stages (Hairer and Wanner II,
section IV.8). Its factors are kept for as long as the grid, the step size and the rate of convergence stay.
"""

import dataclasses
import functools
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from oscjax.numerics import chebyshev
from oscjax.solvers.pde.anderson import AndersonResult, anderson
from oscjax.solvers.pde.collocation import CollocationSystem
from oscjax.solvers.pde.grid import Coefficients, PerUnknown
from oscjax.solvers.pde.initial_state import TimeState
from oscjax.solvers.pde.preconditioner import Preconditioner, preconditioner_for
from oscjax.solvers.pde.radau import RadauTables, radau_tables
from oscjax.solvers.pde.scales import Sensitivities, sensitivities_of, unknown_scales
from oscjax.solvers.pde.settings import PassSettings
from oscjax.solvers.pde.slab import Slab, Span
from oscjax.solvers.pde.sparse_lu import SingularJacobian

_MAX_ATTEMPTS = 3  # With the old Jacobian, with a new one, and with one from a better iterate or by sparse LU.
_MAX_SEPARABLE_ITERATIONS = 60  # Fast diagonalisation is approximate but cheap...
_MAX_DIRECT_ITERATIONS = 25  # ...while slow convergence with sparse LU means that the step is too long.
_EXTRA_ITERATIONS = 3  # A Jacobian that needs more than so many beyond its first count is renewed.
_SAME_STEP_SIZE = 1e-9  # The relative difference that rounding can make between equal steps.
_USABLE_ITERATE = 1e-2  # An iterate with a smaller relative error is worth linearising about.

# Iteration errors add up over the steps, so each step aims at its share of the tolerance, within these limits.
_MIN_SHARE = 1e-4
_MAX_SHARE = 1e-2
_MIN_TARGET = 1e-14  # Rounding is not far below.
_ACCEPTABLE_SHARE = 0.1  # Suffices where rounding halts the iteration.

# The last stage stays just short of the step's end, where the data may switch.
_LAST_STAGE_MARGIN_IN_FLOATS = 4
_MAX_LAST_STAGE_MARGIN = 1e-3  # Of the step.

_WORK_PER_ITERATION = 5e-4
_WORK_PER_INCREMENT = 1e-7


class FrozenJacobian(NamedTuple):
    """The factors for one system and signed step size, and the iterations that they took when they were new."""

    system: CollocationSystem
    step_size: float
    preconditioner: Preconditioner
    first_iterations: int = 0


class Stepper(NamedTuple):
    """A number of stages, and what one step hands on to the next."""

    stages: int
    sensitivities: Sensitivities
    try_separable: bool = True
    frozen: FrozenJacobian | None = None


class Step(NamedTuple):
    """A solved step: the values at its stages, its series in time, and the state at its end."""

    stage_values: Coefficients
    slab: Slab
    end: TimeState


@dataclasses.dataclass(frozen=True, eq=False)
class _StageEquations:
    """The collocation equations of one step, as a function of the increments."""

    system: CollocationSystem
    start: TimeState
    span: Span
    tables: RadauTables

    @functools.cached_property
    def times(self) -> Float[np.ndarray, " stages"]:
        problem = self.start.grid.problem
        size = self.span.length
        times = problem.origin[problem.time] + self.span.start + size * self.tables.fractions
        margin = min(_LAST_STAGE_MARGIN_IN_FLOATS * np.spacing(abs(times[-1])), _MAX_LAST_STAGE_MARGIN * abs(size))
        times[-1] -= np.sign(size) * margin
        return times

    @functools.cached_property
    def time_orders(self) -> np.ndarray:
        problem = self.start.grid.problem
        return problem.orders[:, problem.time]

    @property
    def is_differential(self) -> np.ndarray:
        """For each coefficient, whether its unknown has a time derivative."""
        return self.start.grid.per_coefficient(self.time_orders > 0)

    def time_derivatives(self, increments: Coefficients, highest: int | None = None) -> list[Coefficients]:
        """At the stages, up to the equations' order or to `highest`. Each is the derivative of the one before."""
        differentiation = self.tables.differentiation / self.span.length
        derivatives = [self.start.values + increments, increments @ differentiation]
        for order in range(1, self.time_orders.max() if highest is None else highest):
            derivatives.append((derivatives[-1] - self.start.derivatives[:, order, None]) @ differentiation)
        return derivatives

    def scales(self, increments: Coefficients, magnitudes: PerUnknown, sensitivities: Sensitivities) -> PerUnknown:
        reached = self.start.grid.magnitudes(self.start.values + increments[:, -1:])
        return unknown_scales(np.fmax(magnitudes, reached), sensitivities)


def radau_step(
    settings: PassSettings,
    stepper: Stepper,
    start: TimeState,
    span: Span,
    magnitudes: PerUnknown,
    predictor: Slab | None = None,
) -> tuple[Step | None, Stepper]:
    """The step from `start` over `span`, or None if the iteration fails; and the stepper for the next one.

    Args:
        settings: Those of the pass.
        stepper: As the last step left it.
        start: The state at the start of `span`.
        span: The step to take.
        magnitudes: The unknowns' largest magnitudes so far.
        predictor: A rougher solution of the same step, from which to start the iteration.
    """
    frozen = stepper.frozen
    system = frozen.system if frozen and frozen.system.grid is start.grid else CollocationSystem(start.grid)
    if frozen and (frozen.system is not system or abs(frozen.step_size / span.length - 1) > _SAME_STEP_SIZE):
        frozen = None
    equations = _StageEquations(system, start, span, radau_tables(stepper.stages))
    increments = _predicted_increments(equations, predictor)

    for attempt in range(_MAX_ATTEMPTS):
        is_new = frozen is None
        if frozen is None:
            frozen, stepper = _linearized(settings, stepper, equations, increments, magnitudes)
        if frozen is None:
            break
        result = _iterated(settings, equations, frozen.preconditioner, increments, magnitudes, stepper.sensitivities)
        if is_new:
            frozen = frozen._replace(first_iterations=result.iterations)
        if result.error <= _ACCEPTABLE_SHARE * settings.local_tol:
            has_slowed = result.iterations > frozen.first_iterations + _EXTRA_ITERATIONS
            return _finished_step(equations, result.value), stepper._replace(frozen=None if has_slowed else frozen)

        is_usable = result.error < _USABLE_ITERATE
        if is_new and settings.problem.is_linear and stepper.try_separable and np.isfinite(result.error):
            stepper = stepper._replace(try_separable=False)  # The Jacobian was exact, so its inverse is at fault.
        elif is_new and (attempt > 0 or not is_usable):
            break
        if is_usable:
            increments = result.value
        frozen = None
    return None, stepper._replace(frozen=None)


def _predicted_increments(equations: _StageEquations, predictor: Slab | None) -> Coefficients:
    """From `predictor`, or else by Euler's method."""
    start = equations.start
    fractions = equations.tables.fractions
    if predictor is None:
        return start.velocities * equations.is_differential * (equations.span.length * fractions)
    stage_values = predictor.coefficients @ chebyshev.vandermonde(2 * fractions - 1, predictor.time_modes).T
    return start.grid.projected_from(predictor.grid, stage_values) - start.values


def _linearized(
    settings: PassSettings,
    stepper: Stepper,
    equations: _StageEquations,
    increments: Coefficients,
    magnitudes: PerUnknown,
) -> tuple[FrozenJacobian | None, Stepper]:
    """The factors of the Jacobian at `increments`, or None if it is singular; and the stepper with what was learnt."""
    system = equations.system
    step_size = equations.span.length
    jacobian = system.jacobian(equations.time_derivatives(increments), equations.times)
    stepper = stepper._replace(sensitivities=sensitivities_of(system, jacobian), frozen=None)
    scales = equations.scales(increments, magnitudes, stepper.sensitivities)
    shifts = equations.tables.eigenvalues / step_size
    try:
        preconditioner = preconditioner_for(system, jacobian, shifts, scales, settings.budget, stepper.try_separable)
    except SingularJacobian:
        return None, stepper
    frozen = FrozenJacobian(system, step_size, preconditioner)
    return frozen, stepper._replace(try_separable=preconditioner.is_separable)


def _iterated(
    settings: PassSettings,
    equations: _StageEquations,
    preconditioner: Preconditioner,
    increments: Coefficients,
    magnitudes: PerUnknown,
    sensitivities: Sensitivities,
) -> AndersonResult:
    tables = equations.tables

    def correction(increments: Coefficients) -> Coefficients:
        settings.budget.spend(_WORK_PER_ITERATION + _WORK_PER_INCREMENT * increments.size)
        residuals = equations.system.residuals(equations.time_derivatives(increments), equations.times)
        return (preconditioner.solve(residuals @ tables.to_eigenbasis) @ tables.from_eigenbasis).real

    def scales(increments: Coefficients) -> Coefficients:
        return equations.start.grid.per_coefficient(equations.scales(increments, magnitudes, sensitivities))

    duration = settings.problem.lengths[settings.problem.time]
    share = np.clip(abs(equations.span.length) / duration, _MIN_SHARE, _MAX_SHARE)
    return anderson(
        correction,
        increments,
        scales,
        target=max(share * settings.local_tol, _MIN_TARGET),
        acceptable=_ACCEPTABLE_SHARE * settings.local_tol,
        max_iterations=_MAX_SEPARABLE_ITERATIONS if preconditioner.is_separable else _MAX_DIRECT_ITERATIONS,
    )


def _finished_step(equations: _StageEquations, increments: Coefficients) -> Step:
    start = equations.start
    tables = equations.tables
    series = np.where(equations.is_differential, increments @ tables.to_series, increments @ tables.to_algebraic_series)
    series[:, :1] += start.values

    at_stages = equations.time_derivatives(increments, highest=start.derivatives.shape[1] - 1)
    at_end = np.column_stack([derivative[:, -1] for derivative in at_stages])
    if equations.time_orders.max() > 1:
        at_end[:, 1:2] += _velocity_correction(equations, increments, at_end[:, 1:2])
    return Step(at_stages[0], Slab(start.grid, series, equations.span), TimeState(start.grid, at_end))


def _velocity_correction(equations: _StageEquations, increments: Coefficients, velocity: Coefficients) -> Coefficients:
    """Removes from the final velocity what is only the repair of a change of mesh.

    After a projection on a new mesh the state is not quite continuous. The first stage restores continuity at once,
    by changing the part of the series that vanishes at the Gauss points. That jump is no velocity, but a later mesh
    would take it for one. So for that part the velocity is the slope of the polynomial through the stages alone.
    """
    to_series = equations.tables.to_algebraic_series
    end_slopes = np.arange(to_series.shape[1]) ** 2  # Of the Chebyshev polynomials at 1.
    to_final_slope = to_series @ end_slopes * 2 / equations.span.length
    return equations.start.grid.part_vanishing_at_gauss_points((increments @ to_final_slope)[:, None] - velocity)
