"""The shape of one resonance's line, in NumPy or JAX.

With ρ = f / f₀ and the detuning d = Q (ρ² - 1), a damped oscillator responds as ρ^j / (ρ + i d). The order j is 0 for
its displacement, 1 for its velocity and 2 for its acceleration. Near a sharp resonance all three are the Lorentzian
1 / (1 + i d) with d = 2 Q (ρ - 1), which also suits a frequency that counts from a carrier.

By partial fractions, the squared magnitude of a sum of such lines and a constant is a constant plus, for each line,
(A + C d) ρ^2j / (ρ² + d²). A is the symmetric part and C is Fano's asymmetry, which comes from interference. A sum of
powers without interference, such as a noise spectrum, has C = 0.

A line that inhomogeneity or an analyser's filter has broadened is Gaussian instead, with the power 2^(-d²) for the
Lorentzian's d. It has no complex form here.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from oscjax.core.arrays import AnyArray, namespace

LORENTZIAN = "lorentzian"
GAUSSIAN = "gaussian"
NARROW_SHAPES = (LORENTZIAN, GAUSSIAN)  # They depend on f - f₀ alone.
ORDERS = {LORENTZIAN: 0, "displacement": 0, "velocity": 1, "acceleration": 2}


class Lines(NamedTuple):
    """Some resonances at some frequencies. The arrays broadcast, and are in any one unit.

    Attributes:
        shape: `GAUSSIAN`, or a key of `ORDERS`.
        offset: f - f₀.
        natural: The undamped frequency f₀.
        half_width: f₀ / 2Q.
    """

    shape: str
    offset: AnyArray
    natural: AnyArray
    half_width: AnyArray

    def _ratio_and_detuning(self) -> tuple[AnyArray, AnyArray]:
        if self.shape in NARROW_SHAPES:
            return 1.0, self.offset / self.half_width
        ratio = 1 + self.offset / self.natural
        return ratio, self.offset * (1 + ratio) / (2 * self.half_width)

    def responses(self) -> AnyArray:
        """The complex lines, which are 1 at f₀ and whose phase falls through it."""
        ratio, detuning = self._ratio_and_detuning()
        return ratio ** ORDERS[self.shape] / (ratio + 1j * detuning)

    def powers(self) -> AnyArray:
        """The symmetric and the asymmetric part of their squared magnitudes, along a new first axis."""
        ratio, detuning = self._ratio_and_detuning()
        if self.shape == GAUSSIAN:
            symmetric = 2.0 ** -(detuning**2)
        else:
            symmetric = ratio ** (2 * ORDERS[self.shape]) / (ratio**2 + detuning**2)
        return namespace(symmetric).stack([symmetric, detuning * symmetric])

    def _logarithmic_slopes(self) -> tuple[np.ndarray, np.ndarray]:
        """The derivatives by f₀ and by the logarithm of the half width: those of log `responses`, and of d."""
        ratio, detuning = self._ratio_and_detuning()
        of_log_ratio = 0.0 if self.shape == LORENTZIAN else -1 / self.natural
        of_detuning = np.stack(np.broadcast_arrays(-(1 + ratio**2) / (2 * self.half_width), -detuning))
        if self.shape == GAUSSIAN:
            return -np.log(2) * detuning * of_detuning, of_detuning
        of_log_line = -1j * of_detuning
        of_log_line[0] -= ratio * of_log_ratio
        of_log_line /= ratio + 1j * detuning
        of_log_line[0] += ORDERS[self.shape] * of_log_ratio
        return of_log_line, of_detuning

    def response_slopes(self, responses: np.ndarray) -> np.ndarray:
        """The derivatives by f₀ and by the logarithm of the half width, along a new first axis."""
        return self._logarithmic_slopes()[0] * responses

    def power_slopes(self, powers: np.ndarray) -> np.ndarray:
        """The same for `powers`, or for its symmetric part alone."""
        of_log_line, of_detuning = self._logarithmic_slopes()
        slopes = 2 * of_log_line.real[:, None] * powers
        slopes[:, 1:] += of_detuning[:, None] * powers[0]
        return slopes


def signed_root(powers: AnyArray) -> AnyArray:
    """The magnitude for a power, continued below 0, where the fit to a deep notch in noise may stray."""
    xp = namespace(powers)
    return xp.sign(powers) * xp.sqrt(abs(powers))


def ripple_waves(ripples: Float[AnyArray, "... ripples 3"], u: Float[AnyArray, "... samples"]) -> AnyArray:
    """exp(-i rate u) for each ripple, which is (rate, real part, imaginary part)."""
    return namespace(ripples, u).exp(-1j * ripples[..., :1] * u)


def ripple_exponent(ripples: Float[AnyArray, "... ripples 3"], u: Float[AnyArray, "... samples"]) -> AnyArray:
    """The logarithm of the factor that standing waves put on a complex response. Real values get its real part.

    An echo of relative size c, delayed in proportion to the rate, multiplies it by about 1 + c exp(-i rate u).
    """
    return ((ripples[..., 1:2] + 1j * ripples[..., 2:]) * ripple_waves(ripples, u)).sum(axis=-2)
