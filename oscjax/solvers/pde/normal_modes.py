"""A linear problem on one grid, integrated exactly in time by superposing its normal modes.

With one axis of space, and coefficients that do not change in time, collocation leaves

    mass (c'' + damping c') + stiffness c = f(t),    constraints c = g(t)

for the coefficients c, or the same with c' in place of the bracket. In the eigenvectors this falls apart into scalar
equations z' = rate z + F(t). Over a span on which F is a polynomial, z is a polynomial plus a multiple of exp(rate t),
its *free vibration*. So a mode costs no more for being fast. See Clough and Penzien, Dynamics of Structures, on mode
superposition.
"""

import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Complex, Float, Inexact, Int

from oscjax.equations.analysis.forms import Term
from oscjax.numerics import chebyshev
from oscjax.solvers.pde import operators
from oscjax.solvers.pde.budget import Budget
from oscjax.solvers.pde.collocation import CollocationSystem, Jacobian
from oscjax.solvers.pde.fast_diagonalization import equilibrated_inverse
from oscjax.solvers.pde.grid import TensorGrid
from oscjax.solvers.pde.initial_state import initial_state
from oscjax.solvers.pde.slab import Slab, Span

FORCING_MODES = 16  # Of the data's series over a span.
_TIME_MODES = 24  # Of the solution's, which resolve exp(rate t) to rounding...
_SLOW = 5.0  # ...while the rate times half the span is below this. Above it, a polynomial solution loses few digits.

_SPECTRAL_RANGE = 1e10  # The largest eigenvalue over the shift: low modes keep most digits, and the highest a few.
_MIN_SEPARATION = 1e-5  # Of a mode's rates, times the duration. Parting a rigid motion's errs by the square of this.
_OSCILLATING = 1e-3  # A frequency times the duration, above which a rate is surely one of a conjugate pair.

_WORK_PER_SIZE_CUBED = 1.5e-9
_WORK_PER_SPAN = 2e-3
_WORK_PER_SPAN_AND_SIZE_SQUARED = 2e-8


class Forcing(NamedTuple):
    """The right side of every row, as a Chebyshev series over one span."""

    span: Span
    series: Float[np.ndarray, "size forcing_modes"]


class Vibrations(NamedTuple):
    """Each mode moves as the real part of its amplitude times exp(rate t), times its shape."""

    rates: Complex[np.ndarray, " modes"]
    shapes: Float[np.ndarray, "size modes"]


class ModalSlab(NamedTuple):
    """The solution over one span: a polynomial, plus free vibrations with these amplitudes at its start."""

    polynomial: Slab
    vibrations: Vibrations
    amplitudes: Complex[np.ndarray, " modes"]

    @property
    def span(self) -> Span:
        """That of the polynomial."""
        return self.polynomial.span

    def motions(self, times: Float[np.ndarray, " times"], order: int = 0) -> Float[np.ndarray, "modes times"]:
        """A time derivative of what multiplies each shape."""
        rates = self.vibrations.rates[:, None]
        return (self.amplitudes[:, None] * rates**order * np.exp(rates * (times - self.span.start))).real

    def on_lattice(self, term: Term, lines: Sequence[Float[np.ndarray, " _"]]) -> Float[np.ndarray, "*lines"]:
        """As for a `Slab`."""
        grid = self.polynomial.grid
        time = grid.problem.time
        (space,) = grid.problem.space_axes
        modes = int(grid.modes[term.unknown, 0])
        evaluation = operators.evaluation_at(grid.meshes[0], modes, lines[space], term.orders[space])
        shapes = evaluation @ grid.unpack(self.vibrations.shapes)[term.unknown]
        free = shapes @ self.motions(lines[time], term.orders[time])
        return self.polynomial.on_lattice(term, lines) + np.moveaxis(free, -1, time)


class _Modes(NamedTuple):
    """The solution is `shapes` a + `lifting` g, for modal coordinates a and the constraints' data g.

    Attributes:
        dynamic: The rows that have a time derivative.
        constrained: Those that have none, and may have data.
        rates: For each mode, as many as the order in time.
        damping: The ratio of the coefficient of c' to that of c''.
        shift: The lifting is the response at rest, once so much mass is added to the stiffness.
        shapes: The eigenvectors, as coefficients.
        lifting: A column for each of the `constrained` rows.
        to_modes: From the `dynamic` rows to the modes' forces.
        projection: From coefficients to modal coordinates. It reads only what has mass.
    """

    dynamic: Int[np.ndarray, " modes"]
    constrained: Int[np.ndarray, " constraints"]
    rates: Complex[np.ndarray, "order modes"]
    damping: float
    shift: float
    shapes: Inexact[np.ndarray, "size modes"]
    lifting: Float[np.ndarray, "size constraints"]
    to_modes: Inexact[np.ndarray, "modes modes"]
    projection: Inexact[np.ndarray, "modes size"]


def modal_slabs(
    system: CollocationSystem, jacobian: Jacobian, forcings: Sequence[Forcing], budget: Budget
) -> Iterator[ModalSlab]:
    """The solution over each span of `forcings`, which follow one another from the initial time."""
    grid = system.grid
    work_per_span = _WORK_PER_SPAN + _WORK_PER_SPAN_AND_SIZE_SQUARED * grid.size**2
    budget.spend(_WORK_PER_SIZE_CUBED * grid.size**3 + work_per_span * len(forcings))
    modes = _modes_of(system, jacobian)
    order = len(modes.rates)
    vibrations, sources, factors = _real_vibrations(grid, modes)
    lifted = modes.projection @ modes.lifting
    at_ends = np.array([operators.reference_evaluation((-1.0, 1.0), _TIME_MODES, lower) for lower in range(order)])

    # The state is the solution's projection and its time derivatives. It is continuous even where the data switch.
    state = (modes.projection @ initial_state(grid).derivatives[:, :order]).T
    for span, series in forcings:
        series = np.pad(series, ((0, 0), (0, _TIME_MODES - FORCING_MODES)))
        data = series[modes.constrained]
        differentiation = _calculus(1) * 2 / span.length
        data_rate = data @ differentiation
        inertia = data_rate if order == 1 else data_rate @ differentiation + modes.damping * data_rate
        forces = modes.to_modes @ series[modes.dynamic] + lifted @ (modes.shift * data - inertia)
        per_time = (2 / span.length) ** np.arange(order)[:, None, None]
        lifted_start, lifted_end = np.moveaxis(at_ends * per_time @ data.T @ lifted.T, 1, 0)

        starts, weights = _decoupled(modes.rates, state - lifted_start)
        half_rates = modes.rates * span.length / 2
        polynomials, amplitudes = _responses(half_rates, starts, weights[..., None] * forces * span.length / 2)
        ends = polynomials.sum(axis=-1) + amplitudes * np.exp(2 * half_rates)
        state = np.array([(modes.rates**lower * ends).sum(axis=0) for lower in range(order)]) + lifted_end

        coefficients = (modes.shapes @ polynomials.sum(axis=0)).real + modes.lifting @ data
        yield ModalSlab(Slab(grid, coefficients, span), vibrations, amplitudes.ravel()[sources] * factors)


def _modes_of(system: CollocationSystem, jacobian: Jacobian) -> _Modes:
    """By shift and invert, which also removes the constraints."""
    problem = system.grid.problem
    order = int(problem.orders[:, problem.time].max())
    duration = problem.lengths[problem.time]
    identity = np.eye(system.grid.size)
    stiffness, *friction, mass = (
        system.jacobian_product(jacobian, [identity * (other == wanted) for other in range(order + 1)])
        for wanted in range(order + 1)
    )
    has_mass = mass.any(axis=1)
    dynamic = np.flatnonzero(has_mass)
    has_data = np.zeros(system.grid.size, bool)
    for block in system.blocks:
        system.grid.unpack(has_data)[block.owner][block.where] = block.residual is not None
    constrained = np.flatnonzero(has_data & ~has_mass)

    largest_eigenvalue = np.max(np.abs(stiffness[dynamic]).sum(axis=1) / np.abs(mass[dynamic]).sum(axis=1))
    shift = max(largest_eigenvalue / _SPECTRAL_RANGE, duration**-order)
    inverse = equilibrated_inverse(stiffness + shift * mass)
    reciprocals, vectors = np.linalg.eig(mass[dynamic] @ inverse[:, dynamic])
    eigenvalues = (1 / reciprocals - shift).astype(complex)
    to_modes = np.linalg.inv(vectors)

    damping = 0.0
    rates = -eigenvalues[None]
    if order == 2:
        damping = np.vdot(friction[0], mass) / np.vdot(mass, mass)
        separations = np.sqrt(damping**2 / 4 - eigenvalues)
        separations[np.abs(separations) < _MIN_SEPARATION / duration] = _MIN_SEPARATION / duration
        rates = -damping / 2 + np.array([separations, -separations])
    shapes = inverse[:, dynamic] @ vectors / reciprocals
    projection = to_modes @ mass[dynamic]
    return _Modes(dynamic, constrained, rates, damping, shift, shapes, inverse[:, constrained], to_modes, projection)


def _decoupled(
    rates: Complex[np.ndarray, "order modes"], state: Inexact[np.ndarray, "order modes"]
) -> tuple[Inexact[np.ndarray, "order modes"], Inexact[np.ndarray, "order modes"]]:
    """Each modal coordinate is a sum of one z for each of its rates: their values, and their shares of its force."""
    if len(rates) == 1:
        return state, np.ones(rates.shape)
    value, velocity = state
    other_rates = rates[::-1]
    weights = 1 / (rates - other_rates)
    return (velocity - other_rates * value) * weights, weights


def _responses(
    rates: Complex[np.ndarray, "*modes"], starts: Inexact[np.ndarray, "*modes"], forces: Inexact[np.ndarray, "*modes k"]
) -> tuple[Complex[np.ndarray, "*modes k"], Complex[np.ndarray, "*modes"]]:
    """Solves z' = rate z + force on [-1, 1]: the series of its polynomial part, and its free vibration's amplitude."""
    is_slow = np.abs(rates) < _SLOW
    polynomials = np.zeros(forces.shape, complex)

    integrated = (forces[is_slow] @ _calculus(-1)).astype(complex)
    integrated[:, 0] += starts[is_slow]
    volterra = np.eye(_TIME_MODES) - rates[is_slow][:, None, None] * _calculus(-1).T
    polynomials[is_slow] = np.linalg.solve(volterra, integrated[..., None])[..., 0]

    particular = polynomials[~is_slow]
    for _ in range(FORCING_MODES):  # Each round fixes one more coefficient, from the highest down.
        particular = (particular @ _calculus(1) - forces[~is_slow]) / rates[~is_slow][:, None]
    polynomials[~is_slow] = particular
    at_start = polynomials @ (-1) ** np.arange(_TIME_MODES)
    return polynomials, np.where(is_slow, 0, starts - at_start)


@functools.cache
def _calculus(order: int) -> Float[np.ndarray, "time_modes time_modes"]:
    """Multiplies a row of Chebyshev coefficients: 1 differentiates, and -1 integrates from -1."""
    identity = np.eye(_TIME_MODES)
    if order < 0:
        nodes = chebyshev.extrema(_TIME_MODES)
        return (chebyshev.interpolation(nodes) @ chebyshev.vandermonde(nodes, _TIME_MODES, order)).T
    return np.pad(np.polynomial.chebyshev.chebder(identity, axis=1), ((0, 0), (0, 1)))


def _real_vibrations(grid: TensorGrid, modes: _Modes) -> tuple[Vibrations, Int[np.ndarray, " _"], np.ndarray]:
    """The same motions with real shapes; for each, its index among the flat `rates`, and the factor on that amplitude.

    One of a conjugate pair stands for both. A complex shape becomes two real ones.
    """
    rates = modes.rates.ravel()
    turns = rates.imag * grid.problem.lengths[grid.problem.time]
    kept = np.flatnonzero(turns >= -_OSCILLATING)
    factors = np.where(turns[kept] > _OSCILLATING, 2.0, 1.0)
    shapes = modes.shapes[:, kept % len(modes.dynamic)]
    is_complex = shapes.imag.any(axis=0)
    sources = np.r_[kept, kept[is_complex]]
    real_shapes = np.column_stack([shapes.real, shapes.imag[:, is_complex]])
    return Vibrations(rates[sources], real_shapes), sources, np.r_[factors, 1j * factors[is_complex]]
