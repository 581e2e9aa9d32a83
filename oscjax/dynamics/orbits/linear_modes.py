"""Starting cycles from the modes of an equilibrium, with the amplitudes at which the equation becomes nonlinear.

Nothing tells the units of the unknowns, so each mode is probed at amplitudes that span many decades.
"""

import dataclasses
import functools

import numpy as np
from jaxtyping import Complex, Float

from oscjax.dynamics.equilibria import Equilibrium, rest_jets
from oscjax.dynamics.orbits.cycles import Cycle
from oscjax.dynamics.orbits.problem import CycleProblem
from oscjax.dynamics.systems import DynamicalSystem
from oscjax.equations.analysis.system import state_indices
from oscjax.numerics.linalg import unit_columns

MAX_MODES = 3  # Of each equilibrium, from which cycles are started.

_AMPLITUDES = np.logspace(-15, 12, 82)  # Three to a decade.
_ANGLES = 2 * np.pi * (np.arange(6) + 0.3) / 6  # Exact for the first harmonic of a cubic. None lies on an axis.
_MIN_AMPLITUDE_SHARE = 1e-5  # Of the equilibrium's own size. Smaller probes would measure rounding errors.
_NEUTRAL_SHARE = 1e-9  # A rate of growth below this share of the frequency is none.
_VANISHING_SHARE = 1e-14  # An eigenvalue below this share of the largest is zero.
_NONLINEAR_CHANGE = 0.3  # The equation counts as nonlinear where the mode's eigenvalue has moved by this share.


@dataclasses.dataclass(frozen=True)
class LinearMode:
    """A small motion about an equilibrium: the real part of `shape` exp(`rate` t).

    Attributes:
        model: The equations.
        rest: The equilibrium.
        rate: The eigenvalue.
        shape: Its eigenvector, whose largest entry is 1.
        adjoint: The left eigenvector, whose product with `shape` is 1.
    """

    model: DynamicalSystem
    rest: Equilibrium
    rate: complex
    shape: Complex[np.ndarray, " state"]
    adjoint: Complex[np.ndarray, " state"]

    @property
    def is_centre(self) -> bool:
        """Whether it oscillates without growth or decay."""
        return abs(self.rate.real) < _NEUTRAL_SHARE * abs(self.rate.imag)

    @functools.cached_property
    def centre(self) -> Float[np.ndarray, " state"]:
        return rest_jets(self.model.orders, self.rest.values)[state_indices(self.model.orders)]

    def state(self, amplitude: float) -> Float[np.ndarray, " state"]:
        return self.centre + amplitude * self.shape.real

    def ellipse(self, problem: CycleProblem, parameter: float, amplitude: complex, frequency: float = 0.0) -> Cycle:
        """The harmonic oscillation with this complex amplitude, by default at the mode's own angular frequency."""
        phasors = amplitude * self.model.values_in(self.shape)
        return problem.harmonic_cycle(self.rest.values, phasors, 2 * np.pi / (frequency or self.rate.imag), parameter)

    def balanced(self) -> list[tuple[float, float]]:
        """The amplitudes at which the first harmonic neither grows nor decays, each with its angular frequency.

        This is harmonic balance with one term: the method of averaging of Krylov and Bogoliubov.
        """
        amplitudes = self._amplitudes
        turns = np.exp(1j * _ANGLES)
        velocities, _ = self._probe(amplitudes[:, None] * turns)
        rates = 2 * (velocities @ self.adjoint / turns).mean(axis=1) / amplitudes
        is_clear = abs(rates.real) > _NEUTRAL_SHARE * abs(rates)
        found = []
        for low in np.flatnonzero((rates.real[:-1] * rates.real[1:] < 0) & is_clear[:-1] & is_clear[1:]):
            share = rates[low].real / (rates[low] - rates[low + 1]).real
            amplitude = np.sqrt(np.interp(share, [0, 1], amplitudes[low : low + 2] ** 2))  # Exact for a cubic.
            found.append((amplitude, np.interp(share, [0, 1], rates[low : low + 2].imag)))
        return [(amplitude, frequency) for amplitude, frequency in found if frequency > 0]

    @functools.cached_property
    def nonlinear_amplitude(self) -> float:
        """The least amplitude at which the Jacobian no longer has an eigenvalue near `rate`, or 1 if there is none."""
        amplitudes = self._amplitudes
        _, by_jet = self._probe(amplitudes[:, None] * np.exp(1j * _ANGLES[::2]))
        eigenvalues = np.linalg.eigvals(self.model.state_matrices(by_jet))
        changes = abs(eigenvalues - self.rate).min(axis=2).max(axis=1)
        has_changed = changes > _NONLINEAR_CHANGE * abs(self.rate)
        return float(amplitudes[has_changed.argmax()]) if has_changed.any() and self.rate else 1.0

    @property
    def _amplitudes(self) -> Float[np.ndarray, " amplitudes"]:
        offset = abs(self.centre[abs(self.shape).argmax()])
        return _AMPLITUDES[_MIN_AMPLITUDE_SHARE * offset < _AMPLITUDES]

    def _probe(self, phasors: Complex[np.ndarray, "amplitudes angles"]) -> tuple[np.ndarray, np.ndarray]:
        """The vector field, and the residuals' Jacobian by the jet, where the mode has these complex amplitudes."""
        orders = self.model.orders
        rows, unknowns = state_indices(orders)
        jets = np.tile(rest_jets(orders, self.rest.values), (*phasors.shape, 1, 1))
        jets[..., rows, unknowns] += (phasors[..., None] * self.shape).real
        at = self.model.linearize(0.0, jets)
        by_jet = at.residuals.by_jet.copy()
        is_singular = ~np.isfinite(np.linalg.slogdet(by_jet[..., 0, :])[1])
        by_jet[is_singular, :, 0] = np.eye(len(orders))  # Far probes may leave the equation's domain.
        jets[..., 0, :] -= np.linalg.solve(by_jet[..., 0, :], at.values.residual[..., None])[..., 0]
        return jets[..., rows - 1, unknowns], by_jet


def linear_modes(model: DynamicalSystem, rest: Equilibrium) -> list[LinearMode]:
    """The modes with one of each conjugate pair, the least stable first."""
    rates, shapes = np.linalg.eig(rest.matrix)
    shapes = unit_columns(shapes)
    adjoints = np.linalg.pinv(shapes, 0)
    kept = [index for index in np.argsort(-rates.real, kind="stable") if rates[index].imag >= 0]
    return [LinearMode(model, rest, complex(rates[k]), shapes[:, k] + 0j, adjoints[k] + 0j) for k in kept]


def oscillating(modes: list[LinearMode]) -> list[LinearMode]:
    """The first few of the modes that have a frequency."""
    return [mode for mode in modes if mode.rate.imag > 0][:MAX_MODES]


def typical_rate(eigenvalues: Complex[np.ndarray, " modes"]) -> float:
    """The geometric mean of the moduli that are not zero, or 1: an oscillator's frequency, however damped."""
    moduli = abs(eigenvalues)
    moduli = moduli[moduli > _VANISHING_SHARE * moduli.max()]
    return float(np.exp(np.log(moduli).mean())) if len(moduli) else 1.0
