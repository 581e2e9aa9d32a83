"""The free ringing of an oscillator whose damping and frequency depend on its amplitude a.

To first order of averaging (Krylov and Bogoliubov; Nayfeh and Mook, Nonlinear Oscillations, chapters 2 and 3),

    da/dt = -D(a) = -(d0 + d1 a + d2 a²),      dφ/dt = 2π (f0 + f1 a + … + f4 a⁴),

and the motion is a cos φ with harmonics. d0 comes from dry friction, d1 from viscous damping and d2 from quadratic
drag. The frequency as a function of the amplitude is the backbone curve.

All of this runs in NumPy or in JAX. Coefficients lie along a last axis, and the other axes broadcast.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from oscjax.core.arrays import AnyArray, namespace
from oscjax.numerics.quadrature import gauss_legendre

DAMPING_TERMS = ("dry friction", "viscous", "quadratic drag")
VISCOUS = DAMPING_TERMS.index("viscous")
FREQUENCY_TERMS = 5  # Enough for a pendulum that swings to 170°.
BACKBONES = ((), (2,), (1,), (2, 4), (1, 2), (1, 2, 3), (1, 2, 3, 4))  # The sets of powers of a that are tried.
# Multiples of the phase. 0 shifts the centre. The halves belong to a signal that follows the square of the motion, such
# as an energy or a radial acceleration. A sharper waveform leaves its higher harmonics in the residuals.
HARMONIC_ORDERS = (0, 2, 3, 0.5, 1.5, 4, 5, 6, 7, 8, 9)
HARMONIC_POWERS = 4  # A harmonic's complex amplitude is a polynomial of this degree in a, with no constant term.

_NODES = 6  # Gauss's rule is then exact for viscous damping or dry friction, and within about 1e-4 for any mixture.
_MAX_TANGENT_ANGLE = np.pi / 2 - 1e-6  # The amplitude has reached 0 before the tangent's pole.
_MIN_DENOMINATOR = 0.1  # Backward in time, drag makes the amplitude infinite. This stops it at ten times the first.


class Trajectory(NamedTuple):
    """The `amplitude` at each time, and the integrals over time of its powers from the first up, along a first axis."""

    amplitude: Float[AnyArray, "*times"]
    integrals: Float[AnyArray, "powers ..."]


def polynomial(coefficients: Float[AnyArray, "*#times terms"], a: Float[AnyArray, "*times"]) -> AnyArray:
    """Σ coefficients[j] a^j, by Horner's rule."""
    value = coefficients[..., -1]
    for term in reversed(range(coefficients.shape[-1] - 1)):
        value = value * a + coefficients[..., term]
    return value


def trajectory(first: AnyArray, damping: Float[AnyArray, "*#times 3"], tau: AnyArray, powers: int = 0) -> Trajectory:
    """The decay from the amplitude `first`, a time `tau` later, with the integrals of so many `powers`.

    The amplitude obeys Riccati's equation, whose solution is a Möbius map of `first`. It stays at 0 once it gets there.
    An integral over time is one over amplitude, ∫ a^p da / D(a), which is smooth however fast the decay.

    >>> found = trajectory(2.0, np.array([0.0, 0.5, 0.0]), np.array([2 * np.log(2)]), powers=1)
    >>> found.amplitude.round(9).tolist(), found.integrals.round(9).tolist()
    ([1.0], [[2.0]])
    """
    xp = namespace(tau, damping)
    tiny = np.finfo(tau.dtype).tiny ** 0.5
    dry, viscous, drag = (damping[..., term] for term in range(len(DAMPING_TERMS)))
    discriminant = viscous**2 / 4 - dry * drag
    rate = xp.sqrt(abs(discriminant) + tiny**2)
    angle = rate * tau
    tangent = xp.where(
        discriminant >= 0, xp.tanh(angle), xp.tan(xp.clip(angle, -_MAX_TANGENT_ANGLE, _MAX_TANGENT_ANGLE))
    )
    at_rest = first / (abs(dry + viscous * first / 2) + tiny)
    warped = xp.minimum(tangent / rate, at_rest)
    duration = warped / xp.maximum(1 + (viscous / 2 + drag * first) * warped, _MIN_DENOMINATOR)
    first_speed = polynomial(damping, first) + tiny
    fall = first_speed * duration  # So `duration` is the time that this fall would take at the first speed.
    amplitude = xp.where(warped < at_rest, xp.maximum(first - fall, 0), 0)
    if not powers:
        return Trajectory(amplitude, xp.zeros((0, *amplitude.shape), tau.dtype))

    nodes, weights = (part.astype(tau.dtype).reshape(-1, *(1,) * fall.ndim) for part in gauss_legendre(_NODES))
    passed = first - fall * (1 + nodes) / 2
    integrand = weights / 2 * first_speed / (polynomial(damping, passed) + tiny)
    integrals = []
    for _ in range(powers):
        integrand = integrand * passed
        integrals.append(duration * integrand.sum(axis=0))
    return Trajectory(amplitude, xp.stack(integrals))


def shift_in_cycles(frequency: Float[AnyArray, "*#times terms"], path: Trajectory) -> AnyArray:
    """The cycles that the dependence on amplitude has added to f0 τ."""
    return sum(frequency[..., power + 1] * integral for power, integral in enumerate(path.integrals))


def waveform(harmonics: Float[AnyArray, "*#times orders powers 2"], amplitude: AnyArray, phase: AnyArray) -> AnyArray:
    """a cos φ + Σ a^(p+1) (harmonics[j, p, 0] cos kφ + harmonics[j, p, 1] sin kφ), for k = `HARMONIC_ORDERS`[j]."""
    xp = namespace(phase, harmonics)
    value = xp.cos(phase)
    for index in range(harmonics.shape[-3]):
        if xp is np and not harmonics[..., index, :, :].any():
            continue
        angle = HARMONIC_ORDERS[index] * phase
        value = value + polynomial(harmonics[..., index, :, 0], amplitude) * xp.cos(angle)
        value = value + polynomial(harmonics[..., index, :, 1], amplitude) * xp.sin(angle)
    return amplitude * value
